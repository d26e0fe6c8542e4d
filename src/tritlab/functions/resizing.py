"""Linear and cubic resizing, an axis at a time from the last: a weighted sum of a few picked entries."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from tritlab.functions.definition import Definition
from tritlab.ir.builder import Value, constant

#: From positions in the input to, for each tap, the entries that it reads and their weights.
Kernel = Callable[[np.ndarray], list[tuple[np.ndarray, np.ndarray]]]

_SHARPNESS = -0.75  # torch's parameter of Keys' cubic


def _linear(positions: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    below, fraction = np.divmod(positions.clip(0), 1)
    return [(below, 1 - fraction), (below + 1, fraction)]


def _cubic(positions: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    def weight(d: np.ndarray) -> np.ndarray:
        near = ((_SHARPNESS + 2) * d - (_SHARPNESS + 3)) * d * d + 1
        return np.where(d <= 1, near, _SHARPNESS * (((d - 5) * d + 8) * d - 4))

    below, fraction = np.divmod(positions, 1)
    return [(below + tap, weight(np.abs(fraction - tap))) for tap in range(-1, 3)]


def resize(kernel: Kernel, x: Value, sides: Sequence[int], align_corners: bool, *factors: float | None) -> Value:
    """A scale factor that the caller gave counts instead of the ratio of the sides, as in torch."""
    for axis, side, factor in reversed(list(zip(range(2, x.rank), sides, factors, strict=True))):
        given, places = x.shape[axis], np.arange(side)
        if side == given and kernel is _linear:
            continue
        if align_corners:
            positions = places * (given - 1) / max(side - 1, 1)
        else:
            positions = (places + 0.5) * (1 / factor if factor else given / side) - 0.5
        x = _weighted(x, axis, kernel(positions))
    return x


def resize_smoothly(x: Value, sides: Sequence[int], align_corners: bool, *factors: float | None) -> Value:
    """Resize linearly with anti-aliasing: a triangle as wide as an output pixel, whose weights inside add up to 1."""
    for axis, side, factor in reversed(list(zip(range(2, x.rank), sides, factors, strict=True))):
        given = x.shape[axis]
        if side != given:
            if not align_corners:
                scale = 1 / (factor or side / given)
            elif side > 1:
                scale = (given - 1) / (side - 1)
            else:
                scale = 0.0
            centres, reach = (np.arange(side) + 0.5) * scale, max(scale, 1)
            entries = np.floor(centres - reach + 0.5) + np.arange(2 * math.ceil(reach) + 1)[:, None]
            weights = (1 - np.abs(entries + 0.5 - centres) / reach).clip(0) * (entries >= 0) * (entries < given)
            x = _weighted(x, axis, [tap for tap in zip(entries, weights / weights.sum(0), strict=True) if tap[1].any()])
    return x


def _weighted(x: Value, axis: int, taps: list[tuple[np.ndarray, np.ndarray]]) -> Value:
    first, *others = (
        x.take(axis, entries.clip(0, x.shape[axis] - 1)) * constant(weights.reshape(-1, *[1] * (x.rank - 1 - axis)))
        for entries, weights in taps
    )
    return sum(others, first)


ROWS = {
    "_upsample_bilinear2d_aa": Definition(resize_smoothly),
    "upsample_linear1d": Definition(partial(resize, _linear)),
    "upsample_bilinear2d": Definition(partial(resize, _linear)),
    "upsample_bicubic2d": Definition(partial(resize, _cubic)),
}
