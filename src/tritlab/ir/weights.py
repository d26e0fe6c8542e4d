"""Weights as they are stored, alike for every processor: five trits or eight bits to a byte."""

import math
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from tritlab.ir.types import EXACT_INTEGERS, Levels, check, check_array, check_integers

_MAX_SIDE = 2**24


def digits_per_byte(levels: Levels) -> int:
    """Return how many quantized values one byte holds."""
    return max(digits for digits in range(1, 9) if levels.count**digits <= 256)


def byte_base(levels: Levels) -> int:
    """Return how many of a byte's 256 patterns encode quantized values."""
    return int(levels.count ** digits_per_byte(levels))


def digit_table(levels: Levels) -> np.ndarray:
    """Return the quantized values that each byte holds, as int8 of shape (256, digits)."""
    places = levels.count ** np.arange(digits_per_byte(levels))
    return (levels.low + np.arange(256)[:, None] // places % levels.count * levels.spacing).astype(np.int8)


def largest_reachable_sum(filters: np.ndarray, inputs: Levels) -> int:
    """Return the largest magnitude that the sum of any row of `filters` can reach, on these inputs or on padding."""
    ups, downs = (np.maximum(signed, 0).sum(axis=1, dtype=np.int64) for signed in (filters, -filters))
    low, high = inputs.low, inputs.high  # padding is 0, which lies between them
    return int(np.maximum(ups * high - downs * low, downs * high - ups * low).max())


@cache
def _byte_norms(levels: Levels) -> np.ndarray:
    return np.abs(digit_table(levels)).sum(axis=1, dtype=np.uint8)


@dataclass(frozen=True, eq=False)
class Weights:
    """A layer's weights in torch's order, output channels first.

    Without `levels`, `data` is the flat float32 array. With them, each byte of `data` is a number in base
    `levels.count`, least significant digit first, and the digit d stands for the value low + d * spacing.
    """

    shape: tuple[int, ...]
    levels: Levels | None
    data: np.ndarray

    def __post_init__(self) -> None:
        check_integers("weights' shape", self.shape, None, 1, _MAX_SIDE)
        check(len(self.shape) in (2, 4), "its weights must have two or four axes")
        check(self.fan_in <= _MAX_SIDE, f"its fan-in of {self.fan_in:,} is past the limit of {_MAX_SIDE:,}")
        if self.levels is None:
            check_array("weight", self.data, np.float32, (self.size,))
            return
        check(isinstance(self.levels, Levels) and self.levels.low == -self.levels.high, "its weights must be symmetric")
        digits = digits_per_byte(self.levels)
        check_array("weight", self.data, np.uint8, (-(-self.size // digits),))
        check(int(self.data.max()) < byte_base(self.levels), "its weights hold a byte that encodes no quantized values")

    @classmethod
    def pack(cls, values: np.ndarray, levels: Levels | None) -> "Weights":
        """Store quantized values on `levels`, or floats if that is None."""
        if levels is None:
            return cls(values.shape, None, values.astype(np.float32).ravel())
        digits = digits_per_byte(levels)
        ranks = np.zeros(-(-values.size // digits) * digits, np.uint8)
        ranks[: values.size] = (values.ravel().astype(np.int16) - levels.low) // levels.spacing
        data = np.zeros(len(ranks) // digits, np.uint8)
        for place in range(digits):
            data += ranks[place::digits] * np.uint8(levels.count**place)
        return cls(values.shape, levels, data)

    def unpack(self) -> np.ndarray:
        """Return the quantized values as int8, or the floats."""
        if self.levels is None:
            return self.data.reshape(self.shape)
        return digit_table(self.levels).take(self.data, axis=0).ravel()[: self.size].reshape(self.shape)

    def with_signs(self, signs: np.ndarray) -> "Weights":
        """Return the weights with each filter multiplied by its sign, 1 or -1."""
        return Weights.pack((self.unpack().T * signs.astype(np.int8)).T, self.levels) if (signs < 0).any() else self

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def fan_in(self) -> int:
        return math.prod(self.shape[1:])

    def largest_sum(self, inputs: Levels) -> int:
        """Return a bound on the magnitude of any sum, which is tight where it would pass `EXACT_INTEGERS`."""
        assert self.levels is not None
        bound = self.fan_in * self.levels.peak * inputs.peak
        return bound if bound <= EXACT_INTEGERS else self.largest_norm * inputs.peak

    @cached_property
    def norm_bound(self) -> int:
        """A bound on `largest_norm` from the bytes alone. It counts all digits of those that a filter shares."""
        assert self.levels is not None
        digits, starts = digits_per_byte(self.levels), np.arange(self.shape[0] + 1) * self.fan_in
        norms = _byte_norms(self.levels).take(self.data)
        shared = norms.take(starts[1:] // digits, mode="clip")
        return int((np.add.reduceat(norms, starts[:-1] // digits, dtype=np.int64) + shared).max())

    @cached_property
    def largest_norm(self) -> int:
        """The largest sum of magnitudes in one filter."""
        return int(np.abs(self.unpack()).reshape(self.shape[0], -1).sum(axis=1, dtype=np.int64).max())
