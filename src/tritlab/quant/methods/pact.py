"""PACT for the activations, with SAWB for the weights."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor

from tritlab.errors import InputError
from tritlab.quant.levels import grid
from tritlab.quant.methods.base import Method
from tritlab.quant.quantizer import Quantizer, Term
from tritlab.quant.rules import StatisticalStep
from tritlab.quant.steps import input_step, mean_magnitudes


@cache
def sawb_coefficients(levels: str) -> tuple[float, float]:
    """Return c1 and c2 by SAWB's recipe: the line through the best outer levels of six shapes of distribution."""
    from scipy import stats

    shapes = [stats.norm(), stats.uniform(-1, 2), stats.laplace(), stats.logistic(), stats.triang(0.5, -1, 2)]
    samples = [shape.ppf((np.arange(8192) + 0.5) / 8192) for shape in shapes]
    samples.append(stats.vonmises(4).rvs(8192, random_state=0))
    values = torch.tensor(np.array(samples), dtype=torch.float32)
    best = torch.stack([input_step(row, levels, True, None)[0] for row in values]) * grid(levels, signed=True).high
    mean = values.abs().mean(dim=1)
    slope, intercept = np.polyfit(values.square().mean(dim=1).sqrt() / mean, best / mean, 1)
    return float(slope), -float(intercept)


class _SAWB(StatisticalStep):
    def outer_level(self, weight: Tensor) -> Tensor:
        c1, c2 = sawb_coefficients(self.levels)
        mean = mean_magnitudes(weight)
        # The line is fitted to bell shapes. On a filter with two peaks it would fall below the peaks themselves.
        return (c1 * mean_magnitudes(weight.square()).sqrt() - c2 * mean).maximum(mean)


class _PACT(Quantizer):
    penalty = 0.0  # for a pickle that has none

    def __init__(self, levels: str, penalty: float) -> None:
        super().__init__(levels)
        self.penalty = penalty
        self._learn_step()

    @property
    def _has_penalty(self) -> bool:
        return self.penalty > 0

    def _penalty_gradient(self) -> Tensor:
        top = self.bounds[1]
        return self.penalty * (top * self.step) * (top * self.fitted_step)  # a, times its derivative

    def forward(self, x: Tensor, gain: float = 1.0) -> Tensor:
        step = self.step * gain
        codes = self.stair(x, step.detach())
        if not (self.training and torch.is_grad_enabled()):
            return codes
        # Only clipped inputs move the clipping level. The factor's value is exactly 0.
        clipped = (x / step).abs() >= self.bounds[1]
        return codes + codes.detach() * clipped * (step / step.detach() - 1)

    def _terms(self, x: Tensor, gain: float = 1.0) -> list[Term]:
        return [Term(self(x, gain), self.step.detach())]


@dataclass(frozen=True, kw_only=True)
class PACT(Method):
    """Two-bit weights and activations by default; "int3" and "int4" are the paper's other sizes.

    Forward: x is clipped to `[0, a]` and rounded to the nearest level (5.10). Weights are rounded to levels whose
    outermost is `c1 * sqrt(E[w²]) - c2 * E|w|`, for each filter. Gradient: 1 for x within `[0, a]`, and 1 for a where x
    reaches it.

    J. Choi et al., *Accurate and Efficient 2-bit Quantized Neural Networks*, SysML 2019.

    Args:
        penalty: `attach` adds the gradient of `penalty / 2 * a²` for each clipping level. The authors set it to their
            weight decay (arXiv 1805.06085).
    """

    weights = "int2"
    activations = "int2"

    penalty: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 <= self.penalty < math.inf:
            raise InputError(f"penalty must be zero or more, not {self.penalty}.")

    def quantizer(self, levels: str, role: str) -> Quantizer:
        if role == "activation":
            return _PACT(levels, self.penalty)
        return _SAWB(levels) if role == "weight" else Quantizer(levels)
