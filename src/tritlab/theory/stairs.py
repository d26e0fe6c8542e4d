"""How steep a stair is once noise has smoothed it (Theorem 5)."""

import math
from typing import NamedTuple

import torch

from tritlab.errors import InputError
from tritlab.quant.levels import check_levels, grid
from tritlab.quant.noise import Noise, pdf
from tritlab.quant.stair import Stair, expected_slope
from tritlab.theory.arguments import whole

_MAX_LEVELS = 256


class Steepness(NamedTuple):
    """The smoothed stair's Lipschitz constant, and Theorem 5's bound on it."""

    lipschitz: float
    bound: float


def signed_stair(levels: str | int) -> Stair:
    """Return the stair of a named set of levels, or of so many levels, one apart and centred on 0."""
    if isinstance(levels, str):
        if check_levels(levels) == "float":
            raise InputError("'float' has no stair. Name a set of levels, such as 'ternary'.")
        return Stair.uniform(*grid(levels, signed=True))
    if whole("levels", levels, 2) > _MAX_LEVELS:
        raise InputError(f"a stair has at most {_MAX_LEVELS} levels, not {levels}.")
    values = tuple(level - (levels - 1) / 2 for level in range(levels))
    return Stair(values, tuple(value + 0.5 for value in values[:-1]))


def stair_lipschitz(noise: Noise, levels: str | int = "ternary") -> Steepness:
    """Return the largest slope of `E[stair(x + noise)]`, beside the bound `max|q| |D mu|(R)`.

    The stair is a quantizer with the levels q. The noise's density mu rises to one peak and falls again, so its total
    variation `|D mu|(R)` is twice that peak.

    Args:
        noise: a `tritlab.methods.Noise`.
        levels: a name that `quantize` takes, such as "ternary", or a number of levels.
    """
    if not isinstance(noise, Noise):
        raise InputError(f"the noise must be a tritlab.methods.Noise, such as Noise('gaussian', 0.2), not {noise!r}.")
    stair = signed_stair(levels)
    if noise.std < 1e-9:
        raise InputError(f"the noise's std is {noise.std:g}: without noise a stair jumps, and no slope bounds it.")
    thresholds = torch.tensor(stair.thresholds, dtype=torch.float64)
    if noise.family == "uniform":
        # The slope is a sum of windows, so it is greatest just inside the lower end of one.
        x = thresholds - noise.std * math.sqrt(3) * stair.spacing * (1 - 1e-6)
    else:
        x = torch.linspace(stair.levels[0], stair.levels[-1], 32 * len(thresholds) + 1, dtype=torch.float64)
        for width in 32, 32**2, 32**3:
            best = x[expected_slope(x, stair, noise).argmax()]
            x = best + torch.arange(-32, 33, dtype=x.dtype) / 32 * stair.spacing / width
    peak = pdf(noise, x.new_zeros(()), 0.0, stair.spacing, is_top=True)
    return Steepness(float(expected_slope(x, stair, noise).max()), max(map(abs, stair.levels)) * 2 * float(peak))
