"""Incremental network quantization."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from tritlab.errors import InputError
from tritlab.quant.methods.base import Method, check_end
from tritlab.quant.quantizer import Quantizer

_THROUGHOUT = 0.999  # in an average of states, a weight is frozen if it was in all of them


class _Freezing(Quantizer):
    frozen: Tensor  # 1 or 0
    codes: Tensor  # of the frozen weights
    _wide = (*Quantizer._wide, "frozen", "codes")
    _count = 0  # of the weights that are known to be frozen, so that no accelerator has to be asked

    def __init__(self, levels: str, portions: tuple[float, ...], end: float) -> None:
        super().__init__(levels)
        self.portions, self.end = portions, end

    @property
    def _is_frozen(self) -> Tensor:
        return self.frozen > _THROUGHOUT

    @property
    def _is_soft(self) -> bool:
        return bool(self._is_frozen.any() and not self._is_frozen.all())

    def start(self, x: Tensor) -> None:
        for name in "frozen", "codes":
            self.register_buffer(name, torch.zeros_like(x, dtype=self.step.dtype))

    def update(self, weight: Tensor) -> None:
        stages = len(self.portions) - 1
        wanted = round(self.portions[min(int(self.progress / self.end * stages), stages)] * weight.numel())
        if wanted > self._count:
            self._count, before = wanted, self._is_frozen
            largest = weight.abs().masked_fill(before, math.inf).flatten().topk(wanted).indices
            chosen = before.new_zeros(weight.numel()).index_fill_(0, largest, True).view(weight.shape)
            self.codes.copy_(self.nearest(weight).where(chosen & ~before, self.codes.round()))
            self.frozen.copy_(before | chosen)
        # Momentum and weight decay move a weight that has no gradient.
        weight.copy_((self.codes * self.step).where(self._is_frozen, weight))

    def forward(self, x: Tensor, gain: float = 1.0) -> Tensor:
        if not self.training:
            return super().forward(x, gain)
        # Frozen weights stay in the graph, with a gradient of zero: DDP waits for every parameter.
        frozen = self._is_frozen
        free = (x / self.step).where(frozen.any(), super().forward(x, gain))
        return self.codes.to(free.dtype).where(frozen, free)

    def _rescale(self, factors: Tensor) -> None:
        super()._rescale(factors)
        self.codes = self.codes * factors.sign()

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        super()._load_from_state_dict(*args, **kwargs)
        self._count = 0


@dataclass(frozen=True, kw_only=True)
class INQ(Method):
    """Round and freeze the largest weights first, and let the rest, still in float, make up for them.

    Activations stay in float. The levels are ternary, where the paper's are powers of two.

    A. Zhou, A. Yao, Y. Guo, L. Xu and Y. Chen, *Incremental Network Quantization*, ICLR 2017.

    Args:
        portions: The share of each layer that is frozen at each of some evenly spaced stages, rising to 1. The default
            is the paper's for five bits. Its ternary ones are (0.2, 0.4, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 0.975, 1).
        end: The fraction of the run at which the last stage comes. The first comes after one step.
    """

    activations = "float"

    portions: tuple[float, ...] = (0.5, 0.75, 0.875, 1.0)
    end: float = 0.75

    def __post_init__(self) -> None:
        super().__post_init__()
        check_end(self.end)
        portions = list(self.portions or ())
        if not portions or portions != sorted(portions) or not portions[0] > 0 or portions[-1] != 1:
            raise InputError(f"portions must rise from above 0 to 1, not {self.portions}.")

    def quantizer(self, levels: str, role: str) -> Quantizer:
        return _Freezing(levels, tuple(self.portions), self.end) if role == "weight" else Quantizer(levels)
