"""The alternating direction method of multipliers."""

from dataclasses import dataclass

import torch
from torch import Tensor

from tritlab.errors import InputError
from tritlab.quant.methods.base import Method, check_end
from tritlab.quant.quantizer import Quantizer
from tritlab.quant.schedule import Schedule

_PROJECTION_ROUNDS = 3
_GROWTH = 100  # of the pull, from the first step to `end`


class _Splitting(Quantizer):
    target: Tensor  # G: the projection on the levels
    dual: Tensor  # the scaled multiplier
    _wide = (*Quantizer._wide, "target", "dual")

    def __init__(self, levels: str, pull: float, rounds: int, end: float) -> None:
        super().__init__(levels, schedule=Schedule(end=end, windows="together"))
        self.pull, self.rounds, self.end = pull, rounds, end

    @property
    def _is_soft(self) -> bool:
        return bool(self.shares[0] > 0)

    def start(self, x: Tensor) -> None:
        self.register_buffer("target", self.nearest(x) * self.step.detach())
        self.register_buffer("dual", torch.zeros_like(self.target))

    def _rescale(self, factors: Tensor) -> None:
        super()._rescale(factors)
        self.target, self.dual = self.target * factors, self.dual * factors

    def update(self, weight: Tensor) -> None:
        if self.progress >= self.end:
            weight.copy_(self.target)
            return
        # The proximal step of the penalty, which needs no access to the loss.
        pull = self.pull * _GROWTH ** (self.progress / self.end - 1)
        weight.lerp_((self.target - self.dual).to(weight.dtype), pull / (1 + pull))
        done, planned = self.clock.tolist()
        if done % max(1, int(planned * self.end / self.rounds)) == 0:
            self.dual += weight
            self._project(self.dual)
            self.dual -= self.target

    def _project(self, point: Tensor) -> None:
        filters = tuple(range(1, point.dim()))
        for _ in range(_PROJECTION_ROUNDS):
            codes = self.nearest(point)
            step = (point * codes).sum(filters, keepdim=True) / codes.square().sum(filters, keepdim=True)
            self.fitted_step.copy_(step.where(step > 0, self.fitted_step))
        self.target.copy_(self.nearest(point) * self.step)

    def forward(self, x: Tensor, gain: float = 1.0) -> Tensor:
        hard = super().forward(x, gain)
        return (x / self.step).where(self.shares[0] > 0, hard) if self.training else hard


@dataclass(frozen=True, kw_only=True)
class ADMM(Method):
    """Train float weights W under an elastic pull towards their projection G on the levels.

    Three updates alternate: descend on `loss + rho/2 * |W - G + u|²`; project `W + u` to get G, with a scale for each
    filter; add `W - G` to u. At `end` W becomes G and stays there. Activations stay in float. The optimizer's own step
    takes the place of the paper's extragradient.

    C. Leng, H. Li, S. Zhu and R. Jin, *Extremely Low Bit Neural Network*, AAAI 2018.

    Args:
        pull: rho times the learning rate, at `end`. It grows a hundredfold on the way there.
        rounds: How many times G and u are updated.
        end: The fraction of the run at which the weights are fixed.
    """

    activations = "float"

    pull: float = 0.5
    rounds: int = 30
    end: float = 0.8

    def __post_init__(self) -> None:
        super().__post_init__()
        check_end(self.end)
        if not (self.pull > 0 and self.rounds >= 1):
            raise InputError("ADMM needs a pull above zero, and one round or more.")

    def quantizer(self, levels: str, role: str) -> Quantizer:
        return _Splitting(levels, self.pull, self.rounds, self.end) if role == "weight" else Quantizer(levels)
