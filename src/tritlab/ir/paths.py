"""What lies between an integer layer and a later operation, as a function of each channel's sum."""

import math
from collections.abc import Iterable
from itertools import pairwise

import numpy as np

from tritlab.ir import ops
from tritlab.ir.graph import Graph
from tritlab.ir.monotone import Link, slope_of

MAX_CHECKED = 2**23  # sums times channels, for a function that is not known to be monotone


def reader_counts(graph: Graph) -> np.ndarray:
    """Return how many nodes and outputs read each value."""
    read = [*(x for node in graph.nodes for x in set(node.inputs)), *(y.value for y in graph.outputs)]
    return np.bincount(read, minlength=len(graph.nodes))


def path_from_layer(graph: Graph, end: int, readers: np.ndarray) -> list[int] | None:
    """Return the values from an integer layer to `end`, if they are a chain that nothing else reads."""
    path = [end]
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
            wanted = math.prod(old[:axis]), old[axis]
            axis = next((a for a in range(1, len(new)) if (math.prod(new[:a]), new[a]) == wanted), None)
    return axis


def links_of(graph: Graph, path: list[int]) -> dict[int, Link] | None:
    """Return the pointwise operations on a path, if each element's result depends only on its sum and its channel."""
    links = {}
    for before, value in pairwise(path[:-1]):
        node, axis = graph.nodes[value], _channel_axis(graph, path, value)
        if isinstance(node.op, ops.MaxPool) and axis != 1:
            return None
        if not isinstance(node.op, ops.Pointwise):
            continue
        sources = [graph.nodes[x].op for x in node.inputs]
        if any(isinstance(op, ops.Constant) and op.shape for op in sources):  # it follows the length
            return None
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


def through(links: Iterable[Link], sums: np.ndarray, channels: int) -> np.ndarray:
    """Return what the links make of some rows of sums, which have a column for each channel or one for all."""
    x = np.broadcast_to(sums.astype(np.float32), (len(sums), channels))
    for link in links:
        x = link(x)
    return x


def slopes_along(path: list[int], links: dict[int, Link], bound: int, channels: int) -> dict[int, np.ndarray]:
    """Return for each value how the path's end moves with it, in each channel: 1, -1, or 0 if that is not known."""
    slopes = dict.fromkeys(path, np.ones(channels, np.int8))
    ends = np.array([[-bound], [bound]], np.float32)
    for value, link in links.items():
        own = slope_of(link, ends)
        ends = link(ends)
        slopes |= {earlier: slopes[earlier] * own for earlier in path[: path.index(value)]}
    return slopes
