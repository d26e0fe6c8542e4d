"""Keeping a shortcut as the integers that it came from, where memory is short. No bit changes.

A *chain* is the pointwise operations on an integer layer's sums, such as its scale, its norm and a ReLU. Its floats
take twice the memory of those sums, so it is worked out just before each reader. A layer that costs little, and whose
input is far smaller than its sums, is itself run again: a first layer often is one.
"""

from dataclasses import replace

from tritlab.ir import ops
from tritlab.ir.fold import fold
from tritlab.ir.graph import Graph, Node

_MAX_COST = 8  # of a chain that is worked out for several readers, in additions
_MAX_SHARE = 1 / 16  # of all multiply-adds, in a layer that is run again
_LEAST_GAIN = 3  # its sums for each element of its input


def with_shortcuts_as_sums(graph: Graph) -> Graph:
    """Return a graph in which chains come just before their readers, and the layers that are run again before those."""
    chains, repeated = _postponed(graph)
    if not chains:
        return graph
    nodes: list[Node] = []
    numbers: dict[int, int] = {}

    def add(value: int) -> None:
        node = graph.nodes[value]
        nodes.append(replace(node, inputs=tuple(numbers[x] for x in node.inputs)))
        numbers[value] = len(nodes) - 1

    waiting, fresh = chains | repeated, set[int]()
    for value, node in enumerate(graph.nodes):
        if value in waiting:
            continue
        needed, asked = set[int](), list(node.inputs)
        while asked:
            x = asked.pop()
            if x in waiting and x not in fresh and x not in needed:
                needed.add(x)
                asked += graph.nodes[x].inputs
        for x in (*sorted(needed, key=lambda x: (x in chains, x)), value):
            add(x)
        fresh = fresh | needed if isinstance(node.op, ops.Pointwise | ops.Quantize | ops.Constant) else set()
    outputs = tuple(replace(y, value=numbers[y.value]) for y in graph.outputs)
    result = replace(graph, nodes=tuple(nodes), outputs=outputs)
    return fold(result) if repeated else result


def _postponed(graph: Graph) -> tuple[set[int], set[int]]:
    """Return the values of the chains that can wait for their readers, and the layers that can."""
    readers: list[list[int]] = [[] for _ in graph.nodes]
    for value, node in enumerate(graph.nodes):
        for x in set(node.inputs):
            readers[x].append(value)
    outputs = {y.value for y in graph.outputs}

    def is_read_in_step(value: int) -> bool:
        tensor = graph.types[value]
        in_step = all(
            isinstance(graph.nodes[y].op, ops.Pointwise | ops.Quantize) and graph.types[y].shape == tensor.shape
            for y in readers[value]
        )
        return in_step and tensor.element == "float32" and value not in outputs

    origins: dict[int, tuple[int, float]] = {}  # the layer, and the cost from there
    for value, node in enumerate(graph.nodes):
        sources = {x for x in node.inputs if not graph.types[x].constant}
        if len(sources) != 1 or not is_read_in_step(value):
            continue
        (source,) = sources
        if isinstance(node.op, ops.Layer) and graph.types[source].levels:
            origins[value] = value, 0.0
        elif isinstance(node.op, ops.Pointwise) and source in origins:
            layer, cost = origins[source]
            cost += node.op.expression.cost
            if cost <= _MAX_COST:
                origins[value] = layer, cost
    most = _MAX_SHARE * sum(map(graph.macs, range(len(graph.nodes))))
    branching = {layer for value, (layer, _) in origins.items() if len(readers[value]) > 1}
    repeated = {
        layer
        for layer in branching
        if graph.macs(layer) <= most
        and graph.types[layer].size >= _LEAST_GAIN * graph.types[graph.nodes[layer].inputs[0]].size
    }
    return {value for value, (layer, _) in origins.items() if value != layer}, repeated
