"""One graph for sequences of any length, from the graphs of two lengths.

The two must be alike but for their numbers. A side that differs is taken to grow evenly with the length, and a constant
that differs must be a part of the longer graph's. `compile` then holds the result to the model at other lengths.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from tritlab.ir import ops, sides
from tritlab.ir.builder import Builder, Value
from tritlab.ir.expression import Expression
from tritlab.ir.graph import Graph, Node
from tritlab.ir.types import InvalidGraphError, TensorType, check
from tritlab.lower.sharing import contents

_DIFFERS = "it does other things at other lengths"


def for_any_length(long: Graph, short: Graph, longest: int, other: int) -> Graph:
    """Return the graph that is `long` at the `longest` length, and `short` at the `other` one."""
    builder, values = Builder(), list[Value]()
    unifier = _Unifier(builder, longest, other)
    for node, twin in zip(long.nodes, short.nodes, strict=False):
        builder.name = node.name
        try:
            check((type(node.op), node.inputs) == (type(twin.op), twin.inputs), _DIFFERS)
            values.append(unifier.add(node, twin, [values[value] for value in node.inputs]))
            for length, graph in (longest, long), (other, short):
                found = tuple(sides.at(side, length) for side in values[-1].shape)
                check(found == graph.types[len(values) - 1].shape, _DIFFERS)
        except InvalidGraphError as error:
            raise InvalidGraphError(f"{node.name}: {error}") from None
    same_ends = (len(long.nodes), long.outputs, long.output_structure)
    check(same_ends == (len(short.nodes), short.outputs, short.output_structure), _DIFFERS)
    outputs = tuple(replace(y, value=values[y.value].index) for y in long.outputs)
    return _from_the_shortest(
        lambda n: replace(long, nodes=tuple(builder.nodes), outputs=outputs, lengths=(n, longest)), other
    )


def _from_the_shortest(graph_from: Callable[[int], Graph], enough: int) -> Graph:
    """Return the graph from the least length at which it is valid: a window, for one, needs its own size."""
    too_short, length = 0, 1
    while enough - too_short > 1:
        try:
            graph = graph_from(length)
        except InvalidGraphError:
            too_short = length
        else:
            enough = length
            if length == too_short + 1:
                return graph
        length = (too_short + enough) // 2
    return graph_from(enough)


class _Unifier:
    def __init__(self, builder: Builder, longest: int, other: int) -> None:
        self._builder, self._longest, self._other = builder, longest, other

    def add(self, node: Node, twin: Node, inputs: list[Value]) -> Value:
        """Add a node. A rule may change the list of `inputs`."""
        op, short = node.op, twin.op
        if isinstance(op, ops.AveragePool) and sides.vary(inputs[0].shape[2:]):
            is_mean = contents(op) == contents(ops.Mean.as_pool(inputs[0].type))
            op = ops.Mean() if is_mean else op
        elif contents(op) != contents(short):
            check(type(op) in _RULES, _DIFFERS)
            op = _RULES[type(op)](self, op, short, inputs)
        return self._builder.add(op, *inputs)

    def _even(self, long: float, short: float) -> int:
        """Return the number that grows evenly with the length, from its two values."""
        slope, rest = divmod(long - short, self._longest - self._other)
        check(not rest and long == int(long), "a number in it does not grow evenly with the length")
        return sides.polynomial((int(long) - int(slope) * self._longest, int(slope)), self._longest)

    def _shape(self, long: Sequence[int], short: Sequence[int]) -> tuple[int, ...]:
        check(len(long) == len(short), _DIFFERS)
        return tuple(map(self._even, long, short))

    def input(self, op: ops.Input, short: ops.Input, _inputs: list[Value]) -> ops.Op:
        return replace(op, shape=self._shape(op.shape, short.shape))

    def reshape(self, op: ops.Reshape, short: ops.Reshape, inputs: list[Value]) -> ops.Op:
        """One side may hold the length twice, as a flattened map of attention does. It is inferred from the others."""
        shape, size = self._shape(op.shape, short.shape), inputs[0].type.size
        for axis in range(len(shape)):
            others = math.prod(shape[:axis] + shape[axis + 1 :])
            if not size % others:
                return ops.Reshape((*shape[:axis], size // others, *shape[axis + 1 :]))
        raise InvalidGraphError(_DIFFERS)

    def constant(self, op: ops.Constant, short: ops.Constant, _inputs: list[Value]) -> ops.Op:
        """Along each axis, the shorter array may be the longer one's beginning, its end, or evenly between them."""
        shape = self._shape(op.array.shape, short.array.shape)
        TensorType(shape)
        missing = self._longest - sides.polynomial((0, 1), self._longest)
        slopes = (side.coefficients[1] if isinstance(side, sides.Side) else 0 for side in shape)
        for shifts in product(*({0, slope // 2, slope} for slope in slopes)):
            part = ops.Constant(op.array, shape, tuple(missing * shift for shift in shifts))
            if contents(part.at(self._other)) == contents(short):
                return part
        raise InvalidGraphError("it uses a constant whose values change with the length")

    def select(self, op: ops.Select, short: ops.Select, inputs: list[Value]) -> ops.Op:
        side = inputs[0].shape[op.axis]
        padding = op.padding(int(side))
        if padding and padding == short.padding(sides.at(side, self._other)) and op.fill == short.fill:
            before, after = ([self._fill(inputs[0], op, count)] if count else [] for count in padding)
            inputs[:] = *before, inputs[0], *after
            return ops.Concat(op.axis)
        steps = {*np.diff(op.indices).tolist(), *np.diff(short.indices).tolist()} or {1}
        is_slice = op.axis == short.axis and len(steps) == 1 and min(op.indices.min(), short.indices.min()) >= 0
        check(is_slice, "it shuffles the sequence")
        start = self._even(int(op.indices[0]), int(short.indices[0]))
        return ops.Slice(op.axis, start, self._even(len(op.indices), len(short.indices)), steps.pop())

    def _fill(self, x: Value, op: ops.Select, count: int) -> Value:
        shape = x.type.with_side(0, 1).with_side(op.axis, count).shape
        return self._builder.add(ops.Constant(np.full(shape, op.fill_value), shape, (0,) * x.rank))

    def pointwise(self, op: ops.Pointwise, short: ops.Pointwise, inputs: list[Value]) -> ops.Op:
        """A literal that grows with the length, such as the count of a mean, becomes a further input."""
        expression, literals = op.expression, (op.expression.literals, short.expression.literals)
        check(len(literals[0]) == len(literals[1]), _DIFFERS)
        check(replace(short.expression, literals=literals[0]) == expression and op.dtype == short.dtype, _DIFFERS)
        places = {}
        longs, others = np.array(literals, np.uint32).view(np.float32).tolist()
        for bits, long, other in zip(literals[0], longs, others, strict=True):
            if long != other and not np.isnan(long):
                places[bits] = len(inputs)
                inputs.append(self._counted(self._even(long, other), inputs[0].rank))

        def traced(*terms: Any) -> Any:
            def literal(number: np.float32) -> Any:
                place = places.get(int(number.view(np.uint32)))
                return terms[0].of(float(number)) if place is None else terms[place]

            return expression.interpret(terms[: expression.arity], literal, terms[0].primitive)

        return ops.Pointwise(Expression.trace(traced, len(inputs)), op.dtype)

    def _counted(self, number: int, rank: int) -> Value:
        """Return a constant that is this number at each length. It is one entry of a table of all its values."""
        table = np.array([sides.at(number, length + 1) for length in range(self._longest)], np.float32)
        start = sides.polynomial((-1, 1), self._longest)
        return self._builder.add(
            ops.Constant(table.reshape(*[1] * (rank - 1), -1), (1,) * rank, (*[0] * (rank - 1), start))
        )


_RULES: dict[type[ops.Op], Callable[..., ops.Op]] = {
    ops.Input: _Unifier.input,
    ops.Reshape: _Unifier.reshape,
    ops.Constant: _Unifier.constant,
    ops.Select: _Unifier.select,
    ops.Pointwise: _Unifier.pointwise,
}
