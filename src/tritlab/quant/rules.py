"""Kinds of weight quantizer that several methods share, each with its own rule after an optimizer step."""

from typing import ClassVar

from torch import Tensor

from tritlab.quant.quantizer import Quantizer
from tritlab.quant.smoothing import nearest_level
from tritlab.quant.state import widened


class StatisticalStep(Quantizer):
    """The scale follows a statistic of the latent weights. They are not clipped, and always get the gradient."""

    _only_reads_weights = True

    def __init__(self, levels: str) -> None:
        super().__init__(levels, backward_noise=None)

    def outer_level(self, weight: Tensor) -> Tensor:
        """Return, for each filter, the value that its top level stands for."""
        raise NotImplementedError

    def start(self, x: Tensor) -> None:
        self.update(x)

    def update(self, weight: Tensor) -> None:
        step = self.outer_level(widened(weight)) / self.bounds[1]
        self.fitted_step.copy_(step.where(step > 0, self.fitted_step))  # a filter of zeros keeps the scale it had


class DiscreteState(Quantizer):
    """There is no latent weight: between optimizer steps, `.weight` is exactly its integers times the scale."""

    codes: Tensor
    _wide: ClassVar[tuple[str, ...]] = (*Quantizer._wide, "codes")

    def __init__(self, levels: str) -> None:
        super().__init__(levels, backward_noise=None)

    def transition(self, weight: Tensor) -> Tensor:
        """Return the next quantized values, given the weight as the optimizer left it, with its gradient."""
        raise NotImplementedError

    def start(self, x: Tensor) -> None:
        silent = ~x.flatten(1).any(dim=1).view_as(self.step)
        self.register_buffer("codes", self.nearest(x))
        x.copy_((self.codes * self.step).masked_fill(silent, 0))

    def update(self, weight: Tensor) -> None:
        self.codes.copy_(nearest_level(self.codes, self._bounds_for(weight)))  # they may have been averaged
        self.codes.copy_(self.transition(weight))
        weight.copy_(self.codes * self.step)

    def _rescale(self, factors: Tensor) -> None:
        super()._rescale(factors)
        self.codes = self.codes * factors.sign()
