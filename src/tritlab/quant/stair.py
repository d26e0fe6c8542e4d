"""The K-step stair (5.17) and its expectation under additive noise (Theorem 5). These are the definitions."""

from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor

from tritlab.errors import InputError
from tritlab.quant.noise import Noise, cdf, pdf


@dataclass(frozen=True)
class Stair:
    """K + 1 rising levels, and the K rising thresholds between them. A value equal to a threshold goes up."""

    levels: tuple[float, ...]
    thresholds: tuple[float, ...]

    def __post_init__(self) -> None:
        if not self.thresholds or len(self.levels) != len(self.thresholds) + 1:
            raise InputError("a stair needs one or more thresholds, and one level more than it has thresholds.")
        if not all(a < b for points in (self.levels, self.thresholds) for a, b in pairwise(points)):
            raise InputError("a stair's levels and thresholds must rise strictly.")

    @classmethod
    def uniform(cls, low: int, high: int, spacing: int = 1) -> "Stair":
        """Return the stair that rounds to the nearest of low, low + spacing, ..., high."""
        levels = tuple(range(low, high + 1, spacing))
        return cls(levels, tuple(level + spacing / 2 for level in levels[:-1]))

    @property
    def spacing(self) -> float:
        """The mean jump, which is the unit of a noise's standard deviation."""
        return (self.levels[-1] - self.levels[0]) / len(self.thresholds)


def hard_stair(x: Tensor, stair: Stair) -> Tensor:
    """Return q0 + sum_k dq_k * [x >= theta_k]."""
    passed = x.unsqueeze(-1) >= x.new_tensor(stair.thresholds)
    return x.new_tensor(stair.levels)[passed.sum(-1)]


def expected_stair(x: Tensor, stair: Stair, noise: Noise) -> Tensor:
    """Return E[stair(x + noise)] = q0 + sum_k dq_k * F(x - theta_k)."""
    if noise.std == 0:
        return hard_stair(x, stair)
    passed = cdf(noise, x.unsqueeze(-1), x.new_tensor(stair.thresholds), stair.spacing)
    return stair.levels[0] + (passed * x.new_tensor(stair.levels).diff()).sum(-1)


def expected_slope(x: Tensor, stair: Stair, noise: Noise) -> Tensor:
    """Return d/dx E[stair(x + noise)] = sum_k dq_k * f(x - theta_k)."""
    if noise.std == 0:
        return torch.zeros_like(x)
    thresholds = x.new_tensor(stair.thresholds)
    density = pdf(noise, x.unsqueeze(-1), thresholds, stair.spacing, is_top=thresholds == thresholds[-1])
    return (density * x.new_tensor(stair.levels).diff()).sum(-1)
