"""What every operation has, and how a consumer finds its own code for one."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, TypeVar

import numpy as np

from tritlab.errors import Error
from tritlab.ir.types import OutOfRangeError, TensorType

T = TypeVar("T")


class UnknownOperationError(Error, NotImplementedError):
    """A consumer of graphs has no code for an operation."""


class Op(ABC):
    """An operation. A subclass is a frozen dataclass, whose name and fields are its entry in a file."""

    #: The number of inputs, or None if `output` checks it.
    arity: ClassVar[int | None] = 1
    #: Whether some of its inputs may be constants. No node reads constants alone.
    takes_constants: ClassVar[bool] = False
    #: Whether it only moves or chooses elements, and computes nothing.
    only_moves: ClassVar[bool] = False
    #: Whether its `work` is multiply-adds.
    multiplies: ClassVar[bool] = False

    @abstractmethod
    def output(self, *inputs: Any) -> TensorType:
        """Check the operation against the `TensorType` of each input, and return its result's."""

    @abstractmethod
    def apply(self, *inputs: Any) -> np.ndarray:
        """Return the result for a batch of arrays. Every backend gives these bits. Quantized values are int16."""

    def work(self, *inputs: TensorType) -> float:
        """Return about how many additions one element of the result costs."""
        return 1

    def follows_length(self, *inputs: TensorType) -> bool:
        """Tell whether it must be rebuilt or checked anew, by `at`, for each length of the sequences."""
        return False

    def at(self, length: int, *inputs: TensorType) -> "Op":
        """Return this operation for sequences of one length, at which its inputs have the given types."""
        return self


def handler(table: Mapping[type[Op], T], op: Op, consumer: str) -> T:
    """Return a consumer's entry for an operation. A subclass may mean anything, so it does not get its parent's."""
    if type(op) not in table:
        raise UnknownOperationError(f"{consumer} does not know the operation {type(op).__name__}.")
    return table[type(op)]


def check_rows(indices: np.ndarray, rows: int) -> None:
    """Stop a run at an index that names no row of a table."""
    outside = indices[(indices < 0) | (indices >= rows)]
    if outside.size:
        raise OutOfRangeError(f"the index {outside[0]} lies outside its table, which has the rows 0 to {rows - 1}")


def by_channel(values: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Return a value for each channel, shaped to broadcast against the batch x."""
    return values.reshape(-1, *[1] * (x.ndim - 2))
