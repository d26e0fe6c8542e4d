"""The operations without inputs."""

from dataclasses import dataclass

import numpy as np

from tritlab.ir.ops.base import Op
from tritlab.ir.types import DTYPES, EXACT_INTEGERS, TensorType, check


@dataclass(frozen=True, eq=False)
class Input(Op):
    """One of the caller's tensors. `shape` begins with the batch axis, as 1."""

    shape: tuple[int, ...]
    dtype: str = "float32"

    arity = 0

    def output(self) -> TensorType:
        check(self.dtype in DTYPES, "its type of element is unknown")
        output = TensorType(self.shape, self.dtype)
        check(self.shape[0] == 1, "an input has one row of the batch")
        return output

    def apply(self) -> np.ndarray:
        raise TypeError("an input's value is the caller's")


@dataclass(frozen=True, eq=False)
class Constant(Op):
    """An array that is the same for every input. Floats may be infinite, as in a mask."""

    array: np.ndarray

    arity = 0

    def output(self) -> TensorType:
        check(isinstance(self.array, np.ndarray), "it needs an array")
        output = TensorType(self.array.shape, self.array.dtype.name, constant=True)
        check(self.array.shape[:1] == (1,), "a constant has one row, which serves the whole batch")
        is_exact = output.element != "int32" or np.abs(self.array.astype(np.int64)).max() < EXACT_INTEGERS
        check(is_exact, f"it holds an integer of {EXACT_INTEGERS:,} or more")
        return output

    def apply(self) -> np.ndarray:
        return self.array
