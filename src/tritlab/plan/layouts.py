"""The order in memory that each value's readers would like, for the steps that are free to choose."""

from collections.abc import Callable
from typing import Any

from tritlab.ir import compounds, ops
from tritlab.ir.graph import Graph
from tritlab.ir.types import TensorType
from tritlab.plan.views import Order, channels_last, dense_strides, order_of, reshaped_strides, row_major


def wanted_orders(graph: Graph) -> dict[int, Order]:
    """Return an order for the values whose readers care. Of several readers, the first decides."""
    wanted = {y.value: row_major(len(graph.types[y.value].shape)) for y in graph.outputs}
    for value, node in reversed(list(enumerate(graph.nodes))):
        rule = _RULES.get(type(node.op))  # an operation without a rule has no preference, and may need a copy
        for source in node.inputs:
            if rule and (order := rule(node.op, graph.types[source], graph.types[value], wanted.get(value))):
                wanted[source] = order
    return wanted


def _same(_op: ops.Op, _x: TensorType, _y: TensorType, order: Order | None) -> Order | None:
    return order


def _as_maps(_op: ops.Op, x: TensorType, _y: TensorType, _order: Order | None) -> Order:
    return channels_last(len(x.shape))


def _as_rows(_op: ops.Op, x: TensorType, _y: TensorType, _order: Order | None) -> Order:
    return row_major(len(x.shape))


def _before_permute(op: ops.Permute, _x: TensorType, _y: TensorType, order: Order | None) -> Order | None:
    return tuple(op.axes[axis] for axis in order) if order else None


def _before_reshape(_op: ops.Op, x: TensorType, y: TensorType, order: Order | None) -> Order | None:
    if not order:
        return None
    strides = reshaped_strides(y.shape, dense_strides(y.shape, order), x.shape)
    return order_of(strides) if strides else None


_RULES: dict[type[ops.Op], Callable[[Any, TensorType, TensorType, Order | None], Order | None]] = {
    **dict.fromkeys([ops.Pointwise, ops.Quantize, ops.Reduce, ops.Select, ops.Slice, ops.Concat], _same),
    **dict.fromkeys([ops.Conv, ops.MaxPool, ops.AveragePool, ops.Mean], _as_maps),
    **dict.fromkeys([ops.Dense, ops.Embedding, ops.MatMul, *ops.TABLES, *compounds.KINDS], _as_rows),
    ops.Permute: _before_permute,
    ops.Reshape: _before_reshape,
}
