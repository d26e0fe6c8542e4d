"""What flows along a graph's edges: tensors of float32, int32, bool or quantized values."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from tritlab.errors import Error
from tritlab.ir.sides import InvalidGraphError as InvalidGraphError
from tritlab.ir.sides import Side, vary

#: float32 holds every integer up to this one. An int32 tensor's values stay below it, as they are computed in float32.
EXACT_INTEGERS = 2**24
#: The most that a sum of quantized values may reach. Kernels sum offset bytes, which can reach twice as much, in int32.
MAX_SUM = 10**9
MAX_ELEMENTS = 2**28  # in one input's tensor
MAX_RANK = 9

DTYPES = ("float32", "int32", "bool")
ACROSS_BATCH = "it works across the batch axis, and a program treats each input alone"


class OutOfRangeError(Error):
    """A run met an integer that is too large, or an index outside its table."""


def check(condition: object, problem: str) -> None:
    """Raise `InvalidGraphError` unless `condition` holds."""
    if not condition:
        raise InvalidGraphError(problem)


def check_integers(name: str, values: object, count: int | None, low: int, high: int) -> None:
    """Require a tuple of integers within bounds, and `count` of them unless that is None."""
    if isinstance(values, tuple) and count in (None, len(values)):
        for value in values:
            if type(value) is not int or not low <= value <= high:
                break
        else:
            return
    raise InvalidGraphError(f"its {name} must be {count or 'some'} integers from {low} to {high}, not {values!s:.80}")


def check_sides(name: str, values: object, count: int | None = None, low: int = 1, degree: int = 1) -> None:
    """Require a tuple of integers from `low` on, or polynomials up to a degree. From 1 on, those must grow."""
    if isinstance(values, tuple) and vary(values):
        slopes = (value.coefficients[1:] for value in values if isinstance(value, Side))
        check(
            all(len(a) <= degree and (a[-1] > 0 or low < 1) for a in slopes),
            f"its {name} must grow evenly with the length",
        )
        values = tuple(int(value) if isinstance(value, Side) else value for value in values)
    check_integers(name, values, count, low, 2**62)


def check_array(name: str, array: object, dtype: type, *shapes: tuple[int, ...]) -> None:
    """Require a finite array of one type, in one of the given shapes."""
    check(
        isinstance(array, np.ndarray) and array.dtype == dtype and array.shape in shapes,
        f"its {name} must be {np.dtype(dtype)} of shape {' or '.join(map(str, shapes))}",
    )
    check(dtype is not np.float32 or np.isfinite(np.asarray(array)).all(), f"its {name} holds NaN or infinity")


def check_float32(name: str, value: object) -> None:
    """Require a finite float that float32 holds exactly."""
    check(
        type(value) is float and abs(value) <= float(np.finfo(np.float32).max) and float(np.float32(value)) == value,
        f"its {name} must be a finite float32, not {value!r:.40}",
    )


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
        names = {2: "binary", 3: "ternary", 5: "quinary", 9: "nonary"}
        return names.get(self.count, f"int{(self.count - 1).bit_length()}")


@lru_cache(maxsize=1024)
def _check_shape(shape: tuple[int, ...]) -> None:
    check_sides("shape", shape, degree=2)
    check(len(shape) <= MAX_RANK, f"a tensor may have {MAX_RANK} axes at most")


@dataclass(frozen=True)
class TensorType:
    """A tensor's shape, with its axes in torch's order, and its element: one of `DTYPES`, or the levels it lies on.

    Axis 0 is the batch. Its side in `shape` is the rows that one input takes, which is 1 unless a model folds another
    axis into the batch. A constant has no batch, and its shape is all of it.
    """

    shape: tuple[int, ...]
    element: str | Levels = "float32"
    constant: bool = False

    def __post_init__(self) -> None:
        is_numbers = isinstance(self.shape, tuple) and {*map(type, self.shape)} <= {int, Side}
        if is_numbers:
            _check_shape(self.shape)
        else:  # the cache would take 1.0 and True for 1
            _check_shape.__wrapped__(self.shape)
        check(self.constant or self.shape, "a tensor needs a batch axis")
        check(isinstance(self.element, Levels) or self.element in DTYPES, "its type of element is unknown")

    @property
    def levels(self) -> Levels | None:
        return self.element if isinstance(self.element, Levels) else None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def element_bytes(self) -> int:
        return 4 if self.element in ("float32", "int32") else 1

    @property
    def map(self) -> tuple[int, int, int]:
        """The channels, height and width of an image. A sequence is one row, and a vector one pixel."""
        channels, *sides = self.shape[1:] or (1,)
        return channels, math.prod(sides[:-1]), sides[-1] if sides else 1

    def with_side(self, axis: int, side: int) -> "TensorType":
        return replace(self, shape=(*self.shape[:axis], side, *self.shape[axis + 1 :]))

    def check_axis(self, axis: int) -> None:
        """Require an axis that an operation may work along."""
        check_integers("axis", (axis,), 1, 0, len(self.shape) - 1)
        check(axis or self.constant, ACROSS_BATCH)

    def check_floats(self) -> None:
        check(self.element == "float32", f"it takes floats, not {self.element}")
