"""Fold what lies between an integer sum and the next quantizer into integer thresholds.

Scale, bias, norm, clamp and leak are each monotone in a channel, rounding included, and so is the quantizer. The sum at
which each level begins is found by bisecting that very function; a closed form would be off by one on ties. SiLU, GELU
and their like are not monotone in float32, so they fold only where every sum that can occur has been checked.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tritlab.ir import ops
from tritlab.ir.graph import Graph, Node, pruned
from tritlab.ir.paths import MAX_CHECKED, links_of, path_from_layer, reader_counts, slopes_along, through
from tritlab.ir.types import EXACT_INTEGERS, Levels

#: The most levels of a quantizer that is folded. A sum is compared with every threshold, so more cost less in floats.
MAX_LEVELS = 16


def fold(graph: Graph) -> Graph:
    """Return a graph with the same outputs, in which quantizers are folded into their layers wherever possible."""
    nodes = list(graph.nodes)
    renamed: dict[int, int] = {}
    readers = reader_counts(graph)
    for value, node in enumerate(graph.nodes):
        if isinstance(node.op, ops.Quantize) and node.op.levels.count <= MAX_LEVELS:
            path = path_from_layer(graph, value, readers)
            if path and (replacements := _folded(graph, path)):
                last = graph.nodes[path[0]].inputs[0]
                for step, op in replacements.items():
                    nodes[step] = Node(op, (last,), graph.nodes[step].name)
                    last = step
                renamed[value] = last
    rewired = [replace(node, inputs=tuple(renamed.get(x, x) for x in node.inputs)) for node in nodes]
    kept, outputs = pruned(rewired, graph.outputs)
    return replace(graph, nodes=kept, outputs=outputs)


def _folded(graph: Graph, path: list[int]) -> dict[int, ops.Op] | None:
    """Return the operations that remain of a path once it is folded, by their values, or None if it does not fold."""
    layer, quantizer = graph.nodes[path[0]].op, graph.nodes[path[-1]].op
    inputs = graph.types[graph.nodes[path[0]].inputs[0]].levels
    assert isinstance(layer, ops.Layer)
    assert isinstance(quantizer, ops.Quantize)
    assert inputs is not None
    bound, channels = layer.weights.largest_sum(inputs), layer.weights.shape[0]
    links = links_of(graph, path) if bound <= EXACT_INTEGERS else None
    if links is None:
        return None

    def quantized(sums: np.ndarray) -> np.ndarray:
        return quantizer.apply(through(links.values(), sums, channels))

    slopes = slopes_along(path, links, bound, channels)
    pools = [value for value in path if isinstance(graph.nodes[value].op, ops.MaxPool)]
    sign = slopes[path[0]]
    if not sign.all():
        reach = layer.weights.largest_norm * inputs.peak
        if (2 * reach + 1) * channels > MAX_CHECKED or pools:
            return None
        bound = reach
        rises = np.diff(quantized(np.arange(-reach, reach + 1)[:, None]), axis=0)
        if ((rises > 0).any(axis=0) & (rises < 0).any(axis=0)).any():
            return None
        sign = np.where((rises < 0).any(axis=0), -1, 1)

    # With the weights of a falling channel negated, the result rises with the sum in every channel.
    weights = layer.weights.with_signs(sign)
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
