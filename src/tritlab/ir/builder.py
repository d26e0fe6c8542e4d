"""Writing a graph as formulas on values. An operation on constants is worked out at once.

So one formula serves twice: on a `Builder`'s inputs it adds nodes, and on constants it computes what they would.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np

from tritlab.ir import ops
from tritlab.ir.expression import Arithmetic, Expression, Term
from tritlab.ir.graph import Graph, Node, Output, pruned
from tritlab.ir.sides import vary
from tritlab.ir.types import ACROSS_BATCH, EXACT_INTEGERS, TensorType, check

#: The function that evaluates an operation on constants. A replacement must give the same bits as `Op.apply`.
evaluator: ContextVar[Callable[..., np.ndarray]] = ContextVar("evaluator", default=lambda op, *x: op.apply(*x))


@dataclass(frozen=True, eq=False)
class Value(Arithmetic):
    """A constant with its `array`, or a value of the graph that a `builder` is making."""

    type: TensorType
    array: np.ndarray | None = None
    builder: Builder | None = None
    index: int = -1

    @property
    def shape(self) -> tuple[int, ...]:
        return self.type.shape

    @property
    def rank(self) -> int:
        return len(self.type.shape)

    def primitive(self, name: str, *operands: Any) -> Value:
        return pointwise(lambda *terms: Term(name, tuple(map(Term.of, terms))), *operands)

    def to(self, dtype: str) -> Value:
        return self if self.type.element == dtype else pointwise(lambda x: x, self, dtype=dtype)

    def reshape(self, shape: Sequence[int]) -> Value:
        return self if tuple(shape) == self.shape else apply(ops.Reshape(tuple(shape)), self)

    def permute(self, axes: Sequence[int]) -> Value:
        return self if list(axes) == sorted(axes) else apply(ops.Permute(tuple(axes)), self)

    def take(self, axis: int, indices: Sequence[int] | np.ndarray, fill: float = 0.0) -> Value:
        """Return the entries that `indices` name along an axis, and `fill` where one is -1."""
        chosen = np.array(indices, np.int32)
        if np.array_equal(chosen, np.arange(self.shape[axis])):
            return self
        return apply(ops.Select(axis, chosen, Term.of(fill).number), self)


def constant(values: Any) -> Value:
    """Return an array or a number as a constant of float32, int32 or bool."""
    array = np.asarray(values)
    if array.dtype.kind in "iu":
        fits = not array.size or (array.min() > -EXACT_INTEGERS and array.max() < EXACT_INTEGERS)
        check(fits, f"it takes an integer of {EXACT_INTEGERS:,} or more")
    dtype = {"b": "bool", "i": "int32", "u": "int32"}.get(array.dtype.kind, "float32")
    with np.errstate(over="ignore"):
        return Value(TensorType(array.shape, dtype, constant=True), array.astype(dtype, copy=False))


def positions(count: int) -> Value:
    """Return the floats from 0 to below a count, which may follow the length."""
    return Value(TensorType((count,), constant=True), np.arange(count, dtype=np.float32))


def apply(op: ops.Op, *inputs: Value) -> Value:
    """Return an operation's result: a new node, or a constant if all inputs are."""
    builder = next((x.builder for x in inputs if x.builder), None)
    if builder:
        return builder.add(op, *inputs)
    return Value(op.output(*(x.type for x in inputs)), np.asarray(evaluator.get()(op, *(x.array for x in inputs))))


def pointwise(function: Callable[..., Term | float], *operands: Any, dtype: str = "float32") -> Value:
    """Return `function` of the operands, as one operation. Values broadcast as in torch. Others pass as they are."""
    values = list(dict.fromkeys(x for x in operands if isinstance(x, Value)))
    rank = max(x.rank for x in values)
    live = [x for x in values if x.builder]
    check(all(x.rank == rank for x in live), ACROSS_BATCH)
    tensors = {x: x if x.builder else x.reshape((1,) * (rank - x.rank) + x.shape) for x in values}
    rows = live[0].shape[0] if live else 1
    if rows > 1 and any(differs_by_row(x) for x in tensors.values()):
        unfolded = {x: as_one_row(y, rows) for x, y in tensors.items()}
        y = pointwise(function, *(unfolded[x] if isinstance(x, Value) else x for x in operands), dtype=dtype)
        return y.reshape(y.shape[1:])
    tensors = {x: y if y.builder else _beside(y, live) for x, y in tensors.items()}
    literals = {
        x: Term.of(y.array.item()) for x, y in tensors.items() if live and y.array is not None and y.array.size == 1
    }
    arguments = [x for x in values if x not in literals]

    def traced(*terms: Term) -> Term | float:
        known = literals | dict(zip(arguments, terms, strict=True))
        return function(*(known[x] if isinstance(x, Value) else x for x in operands))

    return apply(ops.Pointwise(Expression.trace(traced, len(arguments)), dtype), *(tensors[x] for x in arguments))


def concatenate(parts: Sequence[Value], axis: int) -> Value:
    """Return the parts one after another along an axis."""
    if any(part.builder for part in parts):
        parts = [part if part.builder else one_row(part) for part in parts]
    return parts[0] if len(parts) == 1 else apply(ops.Concat(axis), *parts)


def _beside(x: Value, live: Sequence[Value]) -> Value:
    """Return a constant without the repeats that broadcasting against the `live` values would restore."""
    if not live:
        return x
    x = one_row(x)
    for axis in range(1, x.rank):
        if any(y.shape[axis] == x.shape[axis] for y in live) and _is_uniform(x, axis):
            x = x.take(axis, [0])
    return x


def differs_by_row(x: Value) -> bool:
    """Tell whether a value is a constant that is not alike in all rows, as a mask for each window of an image is."""
    return x.array is not None and not _is_uniform(x, 0)


def as_one_row(x: Value, rows: int) -> Value:
    """Return a value with the `rows` that an input takes as a new axis 1. A constant has them for the whole batch."""
    if x.builder or x.shape[0] == 1:
        return x.reshape((1, *x.shape))
    check(x.shape[0] % rows == 0, ACROSS_BATCH)
    return one_row(x.reshape((x.shape[0] // rows, rows, *x.shape[1:])))


def one_row(x: Value) -> Value:
    """Return the first row of a constant, whose rows must all be equal."""
    check(_is_uniform(x, 0), "its constant differs from one input of the batch to the next")
    return x.take(0, [0])


def _is_uniform(x: Value, axis: int) -> bool:
    assert x.array is not None
    bits = x.array.view(f"u{x.array.itemsize}")
    return bool((bits == bits.take([0], axis)).all())


class Builder:
    """Collects nodes, each checked at once, so that an error can name the operation that caused it."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.types: list[TensorType] = []
        self.name = "input"  # of the module that new nodes come from

    def input(self, shape: Sequence[int], dtype: str = "float32") -> Value:
        """Add an input. Its shape is given without the batch."""
        return self.add(ops.Input((1, *shape), dtype))

    def add(self, op: ops.Op, *inputs: Value) -> Value:
        """Add a node, and before it the constants that it reads."""
        node = Node(op, tuple(map(self._index, inputs)), self.name)
        self.types.append(node.output(self.types))
        self.nodes.append(node)
        return self.value(len(self.nodes) - 1)

    def value(self, index: int) -> Value:
        return Value(self.types[index], builder=self, index=index)

    def graph(self, *outputs: Value | Output, **details: Any) -> Graph:
        """Return the graph of all that the outputs depend on. `details` are the other fields of `Graph`."""
        ports = (y if isinstance(y, Output) else Output(self._index(y), str(y.type.element)) for y in outputs)
        return Graph(*pruned(self.nodes, ports), **details)

    def _index(self, x: Value) -> int:
        if x.array is None:
            return x.index
        array = np.array(x.array, np.float32 if x.type.levels else None, order="C")
        op = ops.Constant(array, x.shape, (0,) * x.rank) if vary(x.shape) else ops.Constant(array)
        return self.add(op).index
