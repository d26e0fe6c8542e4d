"""Tables of tokens, a few rows at a time: floats become 8 bits, and GGUF's blocks keep their integers."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tritlab.errors import FileError
from tritlab.ir.ops import Table
from tritlab.ir.ops.tables import ROUND, STRIP

_ELEMENTS = 2**21  # that are worked on at once


class Blocks(NamedTuple):
    """A block type of GGUF. `codes` are the bytes of its integers. Filled with `extremes`, they give their range."""

    codes: slice
    bits: int
    zero: int | None  # None if each block has an offset
    size: int = 32  # of a run with one scale
    extremes: tuple[int, int] = (0x00, 0xFF)
    top: int | None = None  # the integer at the upper end, unless that is all ones


GGUF_TYPES = {
    "Q8_0": Blocks(slice(2, None), 8, 128, extremes=(0x80, 0x7F)),
    "Q6_K": Blocks(slice(192), 6, 32, 16),
    "Q5_K": Blocks(slice(16, None), 5, None),
    "Q5_1": Blocks(slice(4, None), 5, None),
    "Q5_0": Blocks(slice(2, None), 5, 16),
    "Q4_K": Blocks(slice(16, None), 4, None),
    "Q4_1": Blocks(slice(4, None), 4, None),
    "Q4_0": Blocks(slice(2, None), 4, 8),
    "Q3_K": Blocks(slice(96), 3, 4, 16),
    "Q2_K": Blocks(slice(16, 80), 2, None, 16),
    "TQ2_0": Blocks(slice(64), 2, 1, 256),
    "TQ1_0": Blocks(slice(52), 2, 1, 256, top=2),
}


def by_rows(shape: tuple[int, ...], part: Callable[[int, int], Table]) -> Table:
    """Build a table in pieces. `part(first, end)` gives the rows from `first` to just before `end`."""
    step = max(1, _ELEMENTS // shape[1] // STRIP) * STRIP
    return Table.joined([part(first, min(first + step, shape[0])) for first in range(0, shape[0], step)])


def of_floats(name: str, weights: np.ndarray) -> Table:
    """Return rows in 8 bits, with a scale for each block of up to 128."""
    check_finite(name, weights)
    padded = np.pad(weights, [(0, 0), (0, -weights.shape[1] % ROUND)])
    blocks = padded.reshape(len(weights), -1, math.gcd(padded.shape[1], 128))
    scales = np.abs(blocks).max(axis=2) / 127
    codes = np.rint(blocks / np.where(scales, scales, 1)[:, :, None]).clip(-127, 127) + 128
    return Table.pack(codes.astype(np.uint8).reshape(padded.shape)[:, : weights.shape[1]], 8, 128, scales, None)


def of_blocks(name: str, blocks: np.ndarray, kind: Blocks, dequantize: Callable[[np.ndarray], Any]) -> Table:
    """Return rows of (rows, blocks, bytes) with their own integers.

    The library gives only floats. So it also reads the blocks with their lowest and their highest integers throughout,
    and the scales and integers follow from the three.
    """

    def floats(fill: int | None) -> np.ndarray:
        data = blocks.copy()
        if fill is not None:
            data[:, :, kind.codes] = fill
        return np.reshape(dequantize(data.reshape(len(data), -1)), (len(data), -1, kind.size))

    weights = floats(None)
    lows, highs = (floats(fill)[:, :, 0] for fill in kind.extremes)
    check_finite(name, weights)
    top = kind.top or 2**kind.bits - 1
    scales = (highs - lows) / top
    codes = np.rint((weights - lows[:, :, None]) / np.where(scales, scales, 1)[:, :, None]).clip(0, top)
    offsets = lows if kind.zero is None else None
    return Table.pack(codes.astype(np.uint8).reshape(len(blocks), -1), kind.bits, kind.zero or 0, scales, offsets)


def check_finite(name: str, weights: np.ndarray) -> None:
    """Refuse a tensor that holds NaN or infinity."""
    if not np.isfinite(weights).all():
        raise FileError(f"{name} holds NaN or infinity.")
