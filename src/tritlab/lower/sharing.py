"""Remove a graph's duplicates: the weights of a layer that runs again, a constant, or an operation's result."""

from collections.abc import Hashable
from dataclasses import fields, replace
from typing import Any

import numpy as np
from xxhash import xxh3_128_digest

from tritlab.ir import ops
from tritlab.ir.graph import Graph, Node
from tritlab.ir.weights import Weights


def contents(value: Any) -> Hashable:
    """Return a key for an operation, or for one of its fields. Only those that mean the same have equal keys."""
    if isinstance(value, np.ndarray):
        return value.dtype.name, value.shape, xxh3_128_digest(value.tobytes())
    if isinstance(value, ops.Op | Weights):
        parts = (getattr(value, field.name) for field in fields(value))  # type: ignore[arg-type]
        return type(value).__name__, *map(contents, parts)
    return value


def _is_long_run(indices: np.ndarray) -> bool:
    """Tell whether to store indices as a slice. Otherwise those of a recurrent network's gates would fill its file."""
    return len(indices) >= 16 and indices[0] >= 0 and bool((np.diff(indices) == 1).all())


def shared(graph: Graph) -> Graph:
    """Return a graph with the same outputs, in which no two nodes do the same, and equal weights are one object."""
    nodes: list[Node] = []
    numbers: list[int] = []
    known: dict[Hashable, int] = {}
    weights: dict[Hashable, Weights] = {}
    for value, node in enumerate(graph.nodes):
        op, inputs = node.op, tuple(numbers[x] for x in node.inputs)
        if isinstance(op, ops.Weighted):
            op = replace(op, weights=weights.setdefault(contents(op.weights), op.weights))
        if isinstance(op, ops.Select) and _is_long_run(op.indices):
            op = ops.Slice(op.axis, int(op.indices[0]), len(op.indices))
        key = value if isinstance(op, ops.Input) else (contents(op), inputs)  # inputs are never merged
        numbers.append(known.setdefault(key, len(nodes)))
        if numbers[-1] == len(nodes):
            nodes.append(Node(op, inputs, node.name))
    return replace(graph, nodes=tuple(nodes), outputs=tuple(replace(y, value=numbers[y.value]) for y in graph.outputs))
