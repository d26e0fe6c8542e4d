"""Fuse the layers that give attention its queries, keys and values from the same tokens into one.

A table of sums then serves all three. No bit changes, since each output channel is worked out alone.
"""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from tritlab.ir import compounds, ops
from tritlab.ir.builder import Builder, Value, apply, constant
from tritlab.ir.graph import Graph, pruned
from tritlab.ir.paths import reader_counts
from tritlab.ir.weights import Weights


def merged(graph: Graph) -> Graph:
    """Return a graph with the same outputs. Its nodes must be `shared`, so that equal tokens are one value."""
    families = {members[0]: members for members in _families(graph) if len(members) > 1}
    if not families:
        return graph
    builder, values = Builder(), dict[int, Value]()
    for value, node in enumerate(graph.nodes):
        builder.name = node.name
        if value in families:
            values |= zip(families[value], _together(graph, families[value], values), strict=True)
        elif value not in values:
            values[value] = builder.add(node.op, *(values[x] for x in node.inputs))
    nodes, outputs = pruned(builder.nodes, (replace(y, value=values[y.value].index) for y in graph.outputs))
    return replace(graph, nodes=nodes, outputs=outputs)


def _families(graph: Graph) -> list[list[int]]:
    """Return the values that attention reads, in groups that differ only in their weights and constants."""
    families, readers = defaultdict[Hashable, set[int]](set), reader_counts(graph)
    for value in (x for node in graph.nodes if isinstance(node.op, compounds.Attention) for x in node.inputs[:3]):
        while isinstance(graph.nodes[value].op, ops.Reshape | ops.Permute):
            value = graph.nodes[value].inputs[0]
        node = graph.nodes[value]
        layer = graph.nodes[node.inputs[0]] if node.inputs else node
        if not isinstance(node.op, ops.Pointwise) or not isinstance(layer.op, ops.Dense) or layer.op.levels:
            continue
        outputs, live = layer.op.weights.shape[0], [x for x in node.inputs[1:] if not graph.types[x].constant]
        constants = [graph.nodes[x].op for x in node.inputs[1:] if x not in live]
        by_channel = all(
            isinstance(c, ops.Constant) and not c.shape and c.array.size == c.array.shape[-1] == outputs
            for c in constants
        )
        if by_channel and readers[node.inputs[0]] == 1 and all(graph.types[x].shape[-1] == 1 for x in live):
            others = tuple(x if x in live else None for x in node.inputs[1:])
            families[layer.inputs, layer.op.weights.levels, node.op.expression, node.op.dtype, others].add(value)
    return [sorted(members) for members in families.values()]


def _together(graph: Graph, members: list[int], values: dict[int, Value]) -> list[Value]:
    def own(value: int, field: str) -> Any:
        return getattr(graph.nodes[value].op, field)

    first = graph.nodes[members[0]]
    layers, *operands = zip(*(graph.nodes[member].inputs for member in members), strict=True)
    parts: list[Weights] = [own(layer, "weights") for layer in layers]
    weights = Weights.pack(np.concatenate([part.unpack() for part in parts]), parts[0].levels)
    sums = apply(ops.Dense(weights=weights), values[graph.nodes[layers[0]].inputs[0]])
    inputs = (
        constant(np.concatenate([own(x, "array") for x in each], -1))
        if graph.types[each[0]].constant
        else values[each[0]]
        for each in operands
    )
    y, ends = apply(first.op, sums, *inputs), np.cumsum([0, *(part.shape[0] for part in parts)])
    return [apply(ops.Slice(y.rank - 1, start, end - start), y) for start, end in pairwise(ends.tolist())]
