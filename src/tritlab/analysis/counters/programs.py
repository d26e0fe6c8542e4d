"""Counting a compiled program, node by node."""

from collections.abc import Callable
from dataclasses import fields, replace
from typing import Any

import numpy as np

from tritlab.analysis import families
from tritlab.analysis.costs import Cost, Count, dot_steps, reduction_steps
from tritlab.analysis.flow import Flow
from tritlab.ir import compounds, ops
from tritlab.ir.graph import Graph
from tritlab.ir.types import Levels, TensorType
from tritlab.ir.weights import Weights

#: The comparisons and other operations of the primitives that are not one other operation, as torch's are counted.
_PRIMITIVES = dict.fromkeys(["max", "min", "less", "equal", "abs"], (1, 0)) | {"leak": (1, 1), "select": (0, 0)}
_PRODUCTS = ops.MatMul, compounds.Attention
_SOFTMAX = 18  # operations on a score


def count(graph: Graph) -> Count:
    """Return a graph's costs. The nodes that came from one module make one layer."""
    flow, values, stored = Flow(), list[int](), set[Weights]()
    kinds = {node.name: type(node.op).__name__ for node in reversed(graph.nodes) if node.inputs}
    kinds |= {node.name: type(node.op).__name__ for node in graph.nodes if isinstance(node.op, ops.Weighted)}
    for node, result in zip(graph.nodes, graph.types, strict=True):
        counter = ops.handler(_COUNTERS, node.op, "the counter of programs")
        operands = [graph.types[value] for value in node.inputs]
        values.append(values[node.inputs[0]] if isinstance(node.op, ops.Reshape) else flow.value(_held(result)))
        if counter is None:
            continue
        if isinstance(node.op, _PRODUCTS):
            cost = _product(node.op, operands, result)
        else:
            cost = counter(node.op, operands[0] if operands else result, result)
        cost = replace(
            cost,
            name=node.name,
            kind=kinds.get(node.name, type(node.op).__name__),
            input_bytes=sum(map(_held, operands)),
            output_bytes=_held(result),
        )
        if isinstance(node.op, ops.Weighted):
            if node.op.weights in stored:  # a layer that runs again stores nothing more
                cost = replace(cost, parameters=0, weight_bytes=0, read_bytes=cost.read_bytes)
            stored.add(node.op.weights)
        is_pointwise = isinstance(node.op, ops.Pointwise | ops.Quantize)
        flow.add(cost, [values[value] for value in node.inputs], values[-1:], is_pointwise)
    return Count(*flow.finish([values[output.value] for output in graph.outputs]), families.QUANTISED_NETWORK)


def bits(levels: Levels | None) -> int:
    """Return the bits of one operand."""
    return reduction_steps(levels.count) if levels else 32


def arithmetic(weights: Levels | None, inputs: Levels | None) -> str:
    """Return the narrowest kind of multiply-add that takes both operands."""
    if weights is None or inputs is None:
        return "float"
    return {2: "binary", 3: "ternary"}.get(max(weights.count, inputs.count), "int8")


def _held(tensor: TensorType) -> int:
    """Return the bytes of an activation. A constant is stored with the weights."""
    return 0 if tensor.constant else tensor.size * tensor.element_bytes


def _stored(op: Any) -> int:
    return sum(value.nbytes for entry in fields(op) if isinstance(value := getattr(op, entry.name), np.ndarray))


def _constant(op: ops.Constant, _x: TensorType, y: TensorType) -> Cost:
    return Cost(parameters=y.size, weight_bytes=_stored(op))


def _pointwise(op: ops.Pointwise, _x: TensorType, y: TensorType) -> Cost:
    expression = op.expression
    work = [_PRIMITIVES.get(name, (0, 1)) for name, *_ in expression.instructions]
    return Cost(
        comparisons=y.size * sum(comparisons for comparisons, _ in work),
        other_operations=y.size * sum(others for _, others in work),
        steps=expression.interpret([0] * expression.arity, lambda _: 0, lambda _, *depths: 1 + max(depths)),
    )


def _quantize(op: ops.Quantize, _x: TensorType, y: TensorType) -> Cost:
    return Cost(comparisons=bits(op.levels) * y.size, steps=bits(op.levels), weight_bytes=4)


def _layer(op: ops.Layer, x: TensorType, y: TensorType) -> Cost:
    search = bits(op.levels) if op.levels else 0  # a quantizer is a binary search among its thresholds
    return Cost(
        macs=op.weights.fan_in * y.size,
        comparisons=search * y.size,
        steps=dot_steps(op.weights.fan_in) + search,
        parameters=op.weights.size + (0 if op.thresholds is None else op.thresholds.size),
        weight_bytes=op.weights.data.nbytes + _stored(op),
        weight_bits=bits(op.weights.levels),
        input_bits=bits(x.levels),
        arithmetic=arithmetic(op.weights.levels, x.levels),
    )


def _product(op: ops.Op, operands: list[TensorType], y: TensorType) -> Cost:
    """Attention multiplies 16-bit integers, and has a softmax between its two products."""
    macs = round(op.work(*operands) * y.size)
    if isinstance(op, ops.MatMul):
        return Cost(macs=macs, steps=dot_steps(operands[0].shape[3]), input_bits=32, arithmetic="float")
    keys, width = operands[1].shape[2:]
    scores, steps = y.size // y.shape[3] * keys, dot_steps(width) + 2 * reduction_steps(keys) + dot_steps(keys)
    return Cost(
        macs=macs, comparisons=scores, other_operations=_SOFTMAX * scores, steps=steps, input_bits=16, arithmetic="int8"
    )


def _embedding(op: ops.Embedding, x: TensorType, _y: TensorType) -> Cost:
    stored, rows = op.weights.data.nbytes, op.weights.shape[0]
    read = -(-stored * min(x.size, rows) // rows)
    return Cost(parameters=op.weights.size, weight_bits=bits(op.weights.levels), weight_bytes=stored, read_bytes=read)


def _extreme(op: ops.MaxPool | ops.Reduce, x: TensorType, y: TensorType) -> Cost:
    terms = int(op.work(x))
    return Cost(comparisons=(terms - 1) * y.size, steps=reduction_steps(terms), weight_bytes=_stored(op))


def _reduce(op: ops.Reduce, x: TensorType, y: TensorType) -> Cost:
    if op.kind != "sum":
        return _extreme(op, x, y)
    return Cost(other_operations=x.size - y.size, steps=reduction_steps(int(op.work(x))))


def _average(op: ops.AveragePool, _x: TensorType, y: TensorType) -> Cost:
    terms = np.diff(op.rows) * np.diff(op.columns).T
    additions = terms.sum() * (y.size // terms.size)
    return Cost(other_operations=additions, steps=reduction_steps(terms.max()) + 1, weight_bytes=_stored(op))


def _move(op: ops.Op, _x: TensorType, _y: TensorType) -> Cost:
    return Cost(weight_bytes=_stored(op))


def _by_work(op: ops.Op, x: TensorType, y: TensorType) -> Cost:
    terms = round(op.work(x))
    return Cost(other_operations=terms * y.size, steps=max(1, reduction_steps(terms)), weight_bytes=_stored(op))


#: An operation is counted by its trait `work`, unless a later row says more. None stands for no work at all.
_COUNTERS: dict[type[ops.Op], Callable[[Any, TensorType, TensorType], Cost] | None] = {
    **dict.fromkeys(ops.KINDS | compounds.KINDS, _by_work),
    **dict.fromkeys([ops.Input, ops.Reshape]),
    **dict.fromkeys([ops.Permute, ops.Select, ops.Slice, ops.Concat], _move),
    **dict.fromkeys([ops.Conv, ops.Dense], _layer),
    ops.Constant: _constant,
    ops.Pointwise: _pointwise,
    ops.Quantize: _quantize,
    ops.Embedding: _embedding,
    ops.MaxPool: _extreme,
    ops.Reduce: _reduce,
    ops.AveragePool: _average,
}
