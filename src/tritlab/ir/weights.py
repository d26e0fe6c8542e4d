"""Weights as they are stored, alike for every processor: five trits or eight bits to a byte."""

import math
from dataclasses import dataclass

import numpy as np

from tritlab.ir.types import MAX_SUM, Levels, check, check_array, check_integers


def digits_per_byte(levels: Levels) -> int:
    """Return how many codes one byte holds."""
    return max(digits for digits in range(1, 9) if levels.count**digits <= 256)


@dataclass(frozen=True, eq=False)
class Weights:
    """A layer's weights in torch's order, output channels first.

    Without `levels`, `data` is the flat float32 array. With them, each byte of `data` is a number in base
    `levels.count`, least significant digit first, and the digit d stands for the code low + d * spacing.
    """

    shape: tuple[int, ...]
    levels: Levels | None
    data: np.ndarray

    def __post_init__(self) -> None:
        check_integers("weights' shape", self.shape, None, 1, MAX_SUM)
        check(len(self.shape) in (2, 4), "its weights must have two or four axes")
        check(self.fan_in <= MAX_SUM, f"its fan-in of {self.fan_in:,} is past the limit of {MAX_SUM:,}")
        if self.levels is None:
            check_array("weight", self.data, np.float32, (self.size,))
            return
        check(isinstance(self.levels, Levels) and self.levels.low == -self.levels.high, "its weights must be symmetric")
        digits = digits_per_byte(self.levels)
        check_array("weight", self.data, np.uint8, (-(-self.size // digits),))
        check(int(self.data.max()) < self.levels.count**digits, "its weights hold a byte that stands for no codes")

    @classmethod
    def pack(cls, values: np.ndarray, levels: Levels | None) -> "Weights":
        """Store codes on `levels`, or floats if that is None."""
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
        """Return the codes as int8, or the floats."""
        if self.levels is None:
            return self.data.reshape(self.shape)
        places = self.levels.count ** np.arange(digits_per_byte(self.levels))
        table = self.levels.low + np.arange(256)[:, None] // places % self.levels.count * self.levels.spacing
        return table.astype(np.int8).take(self.data, axis=0).ravel()[: self.size].reshape(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def fan_in(self) -> int:
        return math.prod(self.shape[1:])

    def largest_sum(self, inputs: Levels) -> int:
        """Return a bound on the magnitude of any sum, which is tight where it would otherwise pass `MAX_SUM`."""
        assert self.levels is not None
        bound = self.fan_in * self.levels.peak * inputs.peak
        if bound <= MAX_SUM:
            return bound
        return int(np.abs(self.unpack()).reshape(self.shape[0], -1).sum(axis=1, dtype=np.int64).max()) * inputs.peak
