"""What flows along a graph's edges: float32 tensors and tensors of small integer codes."""

import math
from dataclasses import dataclass

import numpy as np

from tritlab.errors import Error

#: Past this, float32 no longer holds every integer, so torch's sums would not be exact.
MAX_SUM = 2**24
MAX_ELEMENTS = 2**28  # in one input's tensor
MAX_RANK = 8


class InvalidGraphError(Error):
    """A graph breaks a rule. The compiler and the loader each report it in their own terms."""


def check(condition: object, problem: str) -> None:
    """Raise `InvalidGraphError` unless `condition` holds."""
    if not condition:
        raise InvalidGraphError(problem)


def check_integers(name: str, values: object, count: int | None, low: int, high: int) -> None:
    """Require a tuple of integers within bounds, and `count` of them unless that is None."""
    check(
        isinstance(values, tuple)
        and count in (None, len(values))
        and all(type(value) is int and low <= value <= high for value in values),
        f"its {name} must be {count or 'some'} integers from {low} to {high}, not {values!s:.80}",
    )


def check_array(name: str, array: object, dtype: type, *shapes: tuple[int, ...]) -> None:
    """Require a finite array of one type, in one of the given shapes."""
    check(
        isinstance(array, np.ndarray) and array.dtype == dtype and array.shape in shapes,
        f"its {name} must be {np.dtype(dtype)} of shape {' or '.join(map(str, shapes))}",
    )
    check(dtype is not np.float32 or np.isfinite(np.asarray(array)).all(), f"its {name} holds NaN or infinity")


@dataclass(frozen=True)
class Levels:
    """The integers low, low + spacing, ..., high. They lie around zero and span at most a byte."""

    low: int
    high: int
    spacing: int = 1

    def __post_init__(self) -> None:
        check_integers("levels", (self.low, self.high, self.spacing), 3, -128, 255)
        span = self.high - self.low
        check(self.low <= 0 < self.high and span <= 255, "its levels must lie around zero and span at most 255")
        check(self.spacing in (1, 2) and span % self.spacing == 0, "its levels must be 1 or 2 apart")

    @property
    def count(self) -> int:
        return (self.high - self.low) // self.spacing + 1

    @property
    def peak(self) -> int:
        """The largest magnitude."""
        return max(-self.low, self.high)

    def __str__(self) -> str:
        return {2: "binary", 3: "ternary"}.get(self.count, f"int{(self.count - 1).bit_length()}")


@dataclass(frozen=True)
class TensorType:
    """A tensor of one input, channels first. It holds codes on `levels`, or float32 if that is None."""

    shape: tuple[int, ...]
    levels: Levels | None = None

    def __post_init__(self) -> None:
        check_integers("shape", self.shape, None, 1, MAX_ELEMENTS)
        check(len(self.shape) <= MAX_RANK, f"a tensor may have {MAX_RANK} axes at most")
        check(self.size <= MAX_ELEMENTS, f"the shape {self.shape} is past the limit of {MAX_ELEMENTS:,} elements")
        check(self.levels is None or isinstance(self.levels, Levels), "its levels are malformed")

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def channels(self) -> int:
        return self.shape[0] if self.shape else 1

    @property
    def map(self) -> tuple[int, int, int]:
        """The shape as channels, height and width. A sequence is one row, and a vector one pixel."""
        return self.channels, math.prod(self.shape[1:-1]), self.shape[-1] if len(self.shape) > 1 else 1
