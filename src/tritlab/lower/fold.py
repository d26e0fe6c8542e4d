"""Fold what lies between an integer sum and the next quantizer into integer thresholds.

Scale, bias, norm, clamp and leak are each monotone in a channel, rounding included, and so is the quantizer. The sum at
which each level begins is found by bisecting that very function; a closed form would be off by one on ties. SiLU, GELU
and their like are not monotone in float32, so they fold only where every sum that can occur has been checked.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise

import numpy as np

from tritlab.ir import ops
from tritlab.ir.graph import Graph, Node, pruned
from tritlab.ir.types import EXACT_INTEGERS, Levels
from tritlab.ir.weights import Weights
from tritlab.lower.monotone import Link, slope_of

# A sum is compared with every threshold. Past this many, working the floats out costs less.
_MAX_LEVELS = 16
_MAX_CHECKED = 2**23  # sums times channels, for a function that is not known to be monotone


def fold(graph: Graph) -> Graph:
    """Return a graph with the same outputs, in which every quantizer that can be is part of the layer before it."""
    nodes = list(graph.nodes)
    renamed: dict[int, int] = {}
    readers = _readers(graph)
    for value, node in enumerate(graph.nodes):
        if isinstance(node.op, ops.Quantize) and node.op.levels.count <= _MAX_LEVELS:
            path = _path_from_layer(graph, value, readers)
            if path and (replacements := _folded(graph, path)):
                last = graph.nodes[path[0]].inputs[0]
                for step, op in replacements.items():
                    nodes[step], last = Node(op, (last,), graph.nodes[step].name), step
                renamed[value] = last
    rewired = [replace(node, inputs=tuple(renamed.get(x, x) for x in node.inputs)) for node in nodes]
    kept, outputs = pruned(rewired, graph.outputs)
    return replace(graph, nodes=kept, outputs=outputs)


def _readers(graph: Graph) -> np.ndarray:
    """Return how many nodes and outputs read each value."""
    read = [*(x for node in graph.nodes for x in set(node.inputs)), *(y.value for y in graph.outputs)]
    return np.bincount(read, minlength=len(graph.nodes))


def _path_from_layer(graph: Graph, quantizer: int, readers: np.ndarray) -> list[int] | None:
    """Return the values from an integer layer to this quantizer, if they are a chain that nothing else reads."""
    path = [quantizer]
    while True:
        value, *others = {x for x in graph.nodes[path[0]].inputs if not graph.types[x].constant}
        node = graph.nodes[value]
        if others or readers[value] > 1 or graph.types[value].element != "float32":
            return None
        path.insert(0, value)
        if isinstance(node.op, ops.Layer):
            return path if graph.types[node.inputs[0]].levels else None
        if not isinstance(node.op, ops.Pointwise | ops.MaxPool | ops.Reshape | ops.Permute):
            return None


def _folded(graph: Graph, path: list[int]) -> dict[int, ops.Op] | None:
    """Return the operations that stay of a path, by their values, or None if it does not fold."""
    layer, quantizer = graph.nodes[path[0]].op, graph.nodes[path[-1]].op
    inputs = graph.types[graph.nodes[path[0]].inputs[0]].levels
    assert isinstance(layer, ops.Layer)
    assert isinstance(quantizer, ops.Quantize)
    assert inputs is not None
    bound, channels = layer.weights.largest_sum(inputs), layer.weights.shape[0]
    links = _links(graph, path) if bound <= EXACT_INTEGERS else None
    if links is None:
        return None

    def quantized(sums: np.ndarray) -> np.ndarray:
        x = np.broadcast_to(sums.astype(np.float32), (len(sums), channels))
        for link in links.values():
            x = link(x)
        return quantizer.apply(x)

    # `slopes` tells for each value how the quantizer's result moves with it.
    slopes = dict.fromkeys(path, np.ones(channels, np.int8))
    ends = np.array([[-bound], [bound]], np.float32)
    for value, link in links.items():
        ends, own = link(ends), slope_of(link, ends)
        slopes |= {earlier: slopes[earlier] * own for earlier in path[: path.index(value)]}
    pools = [value for value in path if isinstance(graph.nodes[value].op, ops.MaxPool)]
    sign = slopes[path[0]]
    if not sign.all():
        reach = layer.weights.largest_norm * inputs.peak
        if (2 * reach + 1) * channels > _MAX_CHECKED or pools:
            return None
        bound, rises = reach, np.diff(quantized(np.arange(-reach, reach + 1)[:, None]), axis=0)
        if ((rises > 0).any(axis=0) & (rises < 0).any(axis=0)).any():
            return None
        sign = np.where((rises < 0).any(axis=0), -1, 1)

    # With the weights of a falling channel negated, the result rises with the sum in every channel.
    weights = layer.weights
    if (sign < 0).any():
        weights = Weights.pack((weights.unpack().T * sign.astype(np.int8)).T, weights.levels)
    thresholds = _bisect(lambda sums: quantized(sums * sign), quantizer.levels, channels, bound)
    kept: dict[int, ops.Op] = {path[0]: replace(layer, weights=weights, thresholds=thresholds, levels=quantizer.levels)}
    for value in path[1:-1]:
        op, falls = graph.nodes[value].op, slopes[value] < 0
        if isinstance(op, ops.MaxPool):
            # Where the rest falls, the largest value has the smallest level.
            kept[value] = ops.MaxPool(op.window, falls if falls.any() else None)
        elif value not in links:
            kept[value] = op
    return kept


def _channel_axis(graph: Graph, path: list[int], last: int) -> int | None:
    """Return the axis of a value on the path that is still the layer's channels, if one is."""
    layer = graph.nodes[path[0]].op
    assert isinstance(layer, ops.Layer)
    axis: int | None = layer.channel_axis % len(graph.types[path[0]].shape)
    for before, value in pairwise(path[: path.index(last) + 1]):
        op, old, new = graph.nodes[value].op, graph.types[before].shape, graph.types[value].shape
        if axis is not None and isinstance(op, ops.Permute):
            axis = op.axes.index(axis)
        elif axis is not None and isinstance(op, ops.Reshape):
            wanted = np.prod(old[:axis]), old[axis]
            axis = next((a for a in range(1, len(new)) if (np.prod(new[:a]), new[a]) == wanted), None)
    return axis


def _links(graph: Graph, path: list[int]) -> dict[int, Link] | None:
    """Return the pointwise operations on a path, if each element's result depends only on its sum and its channel."""
    links = {}
    for before, value in pairwise(path[:-1]):
        node, axis = graph.nodes[value], _channel_axis(graph, path, value)
        if isinstance(node.op, ops.MaxPool) and axis != 1:
            return None
        if not isinstance(node.op, ops.Pointwise):
            continue
        sources = [graph.nodes[x].op for x in node.inputs]
        constants = [op.array if isinstance(op, ops.Constant) else None for op in sources]
        for array in constants:
            if array is not None and array.size != (1 if axis is None else array.shape[axis]):
                return None
        if graph.types[value].shape != graph.types[before].shape:
            return None
        links[value] = Link(
            node.op, [None if array is None else array.astype(np.float32).ravel() for array in constants]
        )
    return links


def _bisect(quantized: Callable[[np.ndarray], np.ndarray], levels: Levels, channels: int, bound: int) -> np.ndarray:
    """Return, by channel and level, the least sum that reaches the level, or bound + 1 if none does."""
    wanted = np.arange(levels.low + levels.spacing, levels.high + 1, levels.spacing)[:, None]
    too_low = np.full((len(wanted), channels), -bound - 1)
    enough = np.full_like(too_low, bound + 1)
    while (open_gap := enough - too_low > 1).any():
        middle = (too_low + enough) // 2
        reaches = quantized(middle) >= wanted
        enough = np.where(open_gap & reaches, middle, enough)
        too_low = np.where(open_gap & ~reaches, middle, too_low)
    return np.ascontiguousarray(enough.T, np.int32)
