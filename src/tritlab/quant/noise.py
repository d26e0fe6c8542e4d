"""The zero-mean noises that smooth a quantizer. Only their distribution functions and densities are used."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from tritlab.errors import InputError, unknown

Number = float | Tensor

#: The thesis' standard deviation: uniform noise this wide covers exactly one level spacing.
FULL_STD = math.sqrt(3) / 6


@dataclass(frozen=True)
class _Family:
    """A distribution in its textbook form, whose own parameter is `width_per_std` standard deviations."""

    cdf: Callable[[Tensor], Tensor]
    pdf: Callable[[Tensor], Tensor]
    width_per_std: float
    reach: float  # in widths: past it, less than 1e-7 of the mass is left


def _triangular_cdf(z: Tensor) -> Tensor:
    z = z.clamp(-1, 1)
    return 0.5 + z - z * z.abs() / 2


FAMILIES = {
    "uniform": _Family(lambda z: (z / 2).add_(0.5).clamp(0, 1), lambda z: (z.abs() <= 1) / 2, math.sqrt(3), 1),
    "triangular": _Family(_triangular_cdf, lambda z: (1 - z.abs()).clamp(min=0), math.sqrt(6), 1),
    "gaussian": _Family(torch.special.ndtr, lambda z: torch.exp(-z * z / 2) / math.sqrt(2 * math.pi), 1, 5.5),
    "logistic": _Family(torch.sigmoid, lambda z: torch.sigmoid(z) * torch.sigmoid(-z), math.sqrt(3) / math.pi, 16.5),
}


@dataclass(frozen=True)
class Noise:
    """A zero-mean noise that smooths a quantizer in training.

    Args:
        family: "uniform", "triangular", "gaussian" or "logistic".
        std: The standard deviation, in level spacings. Uniform noise with the default covers exactly one spacing.
    """

    family: str = "uniform"
    std: float = FULL_STD

    def __post_init__(self) -> None:
        if self.family not in FAMILIES:
            raise unknown("noise", self.family, FAMILIES)
        if not (math.isfinite(self.std) and self.std >= 0):
            raise InputError(f"a noise's std must be zero or more, not {self.std}.")

    @property
    def _width(self) -> float:
        # Rounded, so that the thesis' uniform windows meet exactly: sqrt(3) * sqrt(3) / 6 is not 0.5 in floats.
        return round(self.std * FAMILIES[self.family].width_per_std, 14)

    @property
    def _reach(self) -> float:
        return self._width * FAMILIES[self.family].reach


def tiles(noise: Noise) -> bool:
    """Tell whether the windows around evenly spaced thresholds meet exactly, which smooths a quantizer to a clamp."""
    return noise.family == "uniform" and noise._width == 0.5


def reach(noise: Noise) -> int:
    """Return how many thresholds on each side of the nearest level the noise can cross."""
    return math.floor(noise._reach) + 1


def cdf(noise: Noise, x: Tensor, threshold: Number, scale: Number) -> Tensor:
    """Return P[x + scale * noise >= threshold]."""
    return FAMILIES[noise.family].cdf((x - threshold) / (noise._width * scale))


def pdf(noise: Noise, x: Tensor, threshold: Number, scale: Number, is_top: bool | Tensor) -> Tensor:
    """Return the derivative of `cdf` in x.

    A uniform window is open above, or a point where two windows meet would count twice. The top threshold's window
    is closed, or a weight clipped to the top level would never get a gradient again.
    """
    width = noise._width * scale
    if noise.family == "uniform":
        end = threshold + width
        inside = (x >= threshold - width) & ((x < end) | ((x == end) & is_top))
        return inside.to(x.dtype) / (2 * width)
    return FAMILIES[noise.family].pdf((x - threshold) / width) / width
