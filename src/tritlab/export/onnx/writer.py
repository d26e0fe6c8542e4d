"""A growing list of ONNX nodes and constants, and the small patterns that several operations are made of."""

from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from tritlab.ir.sides import Side, vary

Operand = str | float | np.ndarray  # a tensor's name, or a constant


def integers(*values: int) -> np.ndarray:
    return np.array(values, np.int64)


def valid_text(name: str) -> str:
    """Return a name that a protocol buffer can hold."""
    return name.encode(errors="replace").decode()


class Writer:
    """Adds nodes for a batch of any size. Shapes are those of `TensorType`, which begin with the rows of one input."""

    def __init__(self, opset: int, reserved: Iterable[str]) -> None:
        self.opset = opset
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self.label = ""  # what new names begin with
        self.sequence = ""  # an input whose axis 1 is the length
        self._reserved = set(reserved)
        self._numbers: dict[tuple[int, ...], str] = {}

    def node(self, kind: str, *operands: Operand, **attributes: Any) -> str:
        """Add a node, and return the name of its output."""
        inputs = [x if isinstance(x, str) else self.constant(x) for x in operands]
        name = f"{self.label}/{kind}_{len(self.nodes)}"
        output = self.unreserved(f"{name}_out")
        self.nodes.append(helper.make_node(kind, inputs, [output], name, **attributes))
        return output

    def constant(self, value: float | np.ndarray | TensorProto) -> str:
        if not isinstance(value, TensorProto):
            value = numpy_helper.from_array(value if isinstance(value, np.ndarray) else np.array(value, np.float32))
        value.name = self.unreserved(f"{self.label}/constant_{len(self.constants)}")
        self.constants.append(value)
        return value.name

    def unreserved(self, name: str) -> str:
        while name in self._reserved:
            name += "_"
        return name

    def numbers(self, *values: int) -> Operand:
        """Return a list of integers, which is worked out at run time if some follow the length."""
        if not vary(values):
            return integers(*values)
        if values not in self._numbers:
            terms = zip_longest(*(x.coefficients if isinstance(x, Side) else (x,) for x in values), fillvalue=0)
            length = self.node("Shape", self.sequence, start=1, end=2)
            highest, *others = reversed(list(terms))
            total: Operand = integers(*highest)
            for coefficients in others:
                total = self.node("Add", self.node("Mul", total, length), integers(*coefficients))
            self._numbers[values] = str(total)
        return self._numbers[values]

    def sliced(self, x: Operand, axis: int, start: int, count: int, step: int = 1) -> str:
        """Return `count` entries along an axis. The start and the count may follow the length."""
        if step > 0:
            return self.node("Slice", x, *map(self.numbers, (start, start + count * step, axis, step)))
        places = self.node("Range", np.array(0), self.node("Squeeze", self.numbers(count)), np.array(1))
        indices = self.node("Add", self.node("Mul", places, integers(step)), self.numbers(start))
        return self.node("Gather", x, indices, axis=axis)

    def cast(self, x: Operand, to: int = TensorProto.FLOAT) -> str:
        return self.node("Cast", x, to=to)

    def reshape(self, x: str, shape: Sequence[int], keeps_rows: bool = True) -> str:
        return self.node("Reshape", x, self.numbers(0 if keeps_rows else -1, *shape[1:]))

    def expand(self, x: Operand, shape: Sequence[int], like: str) -> str:
        """Broadcast x to a shape, with as many rows as the tensor `like` has."""
        rows = self.node("Shape", like, end=1)
        sides = self.node("Concat", rows, self.numbers(*shape[1:]), axis=0) if shape[1:] else rows
        return self.node("Expand", x, sides)

    def extend(self, x: str, rank: int, axis: int, fill: float = 0.0, count: int = 1) -> str:
        """Append constant entries along an axis."""
        pads = (count if place == rank + axis else 0 for place in range(2 * rank))
        return self.node("Pad", x, integers(*pads), fill)

    def take(self, x: str, axis: int, indices: Sequence[int] | np.ndarray) -> str:
        steps = set(np.diff(indices).tolist()) or {1}
        if len(steps) == 1 and (step := steps.pop()) > 0:
            return self.node("Slice", x, *(integers(n) for n in (indices[0], indices[-1] + 1, axis, step)))
        return self.node("Gather", x, np.asarray(indices, np.int64), axis=axis)

    def largest(self, x: str, axis: int) -> str:
        if self.opset < 18:
            return self.node("ReduceMax", x, axes=[axis])
        return self.node("ReduceMax", x, integers(axis))

    def plus_zero(self, x: Operand) -> str:
        """Return x + 0, which makes +0 of -0. An optimizer would drop the addition."""
        return self.node("Where", self.node("Equal", x, 0.0), 0.0, x)

    def without_nan(self, x: str, replacement: float) -> str:
        return self.node("Where", self.node("IsNaN", x), replacement, x)
