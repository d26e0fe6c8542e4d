"""What a layer on the host does with its integer sums, in place of later passes over floats. No bit changes."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tritlab.ir import ops, paths
from tritlab.ir.expression import Expression
from tritlab.ir.graph import Graph, Node
from tritlab.ir.monotone import Link
from tritlab.ir.sides import vary
from tritlab.ir.types import Levels

_MAX_LEVELS = 8  # a sum is compared with two thresholds for each
_MAX_SUMS_A_PIXEL = 16  # that are checked at load, which bounds that work by the layer's own
_AT_ONCE = 2**14  # sums: a long function holds many arrays of them

# A product alone would turn a sum of 0 into -0.
_WITH_SIGN = ops.Pointwise(Expression.trace(lambda x, sign: x * sign + 0.0, 2))


class Pool(NamedTuple):
    value: int
    op: ops.MaxPool


class Valley(NamedTuple):
    """A quantized value counts the `rises` that a sum reaches and the `falls` that it misses, by channel and level."""

    path: list[int]
    rises: np.ndarray
    falls: np.ndarray


class _Path(NamedTuple):
    values: list[int]
    layer: ops.Layer
    links: dict[int, Link]
    inputs: Levels


def _pointwise_paths(graph: Graph, ends: list[int]) -> list[_Path]:
    """Return the paths from an integer layer to one of `ends` that have only pointwise operations in between."""
    readers, found = paths.reader_counts(graph), []
    for end in ends:
        values = paths.path_from_layer(graph, end, readers)
        links = paths.links_of(graph, values) if values else None
        if values and links is not None and len(links) == len(values) - 2:
            first = graph.nodes[values[0]]
            inputs = graph.types[first.inputs[0]].levels
            assert isinstance(first.op, ops.Layer)
            assert inputs is not None
            found.append(_Path(values, first.op, links, inputs))
    return found


def _pooled_paths(graph: Graph) -> list[_Path]:
    pools = [value for value, node in enumerate(graph.nodes) if isinstance(node.op, ops.MaxPool)]
    fixed = [value for value in pools if not vary(graph.types[value].shape)]
    return [path for path in _pointwise_paths(graph, fixed) if isinstance(path.layer, ops.Conv)]


def pools_of_sums(graph: Graph) -> dict[int, Pool]:
    """Return the max-pool of each integer convolution whose sums nothing else reads."""
    direct = {path.values[0]: path.values[1] for path in _pooled_paths(graph) if not path.links}
    return {x: Pool(y, op) for x, y in direct.items() if isinstance(op := graph.nodes[y].op, ops.MaxPool)}


def with_sums_pooled(graph: Graph) -> Graph:
    """Return a graph in which max-pools come straight after their convolutions, where all between them is monotone.

    A falling channel has its weights negated, and gets its sign back after the pooling.
    """
    moved = {}
    for path in _pooled_paths(graph):
        bound, channels = path.layer.weights.largest_sum(path.inputs), path.layer.weights.shape[0]
        signs = paths.slopes_along(path.values, path.links, bound, channels)[path.values[0]]
        if path.links and signs.all() and not _may_give_negative_zero(path.links):
            moved[path.values[0]] = path, signs
    if not moved:
        return graph
    nodes: list[Node] = []
    numbers: list[int] = []
    pools = {path.values[-1] for path, _ in moved.values()}

    def add(op: ops.Op, name: str, *inputs: int) -> int:
        nodes.append(Node(op, inputs, name))
        return len(nodes) - 1

    for value, node in enumerate(graph.nodes):
        inputs = [numbers[x] for x in node.inputs]
        if value in moved:
            path, signs = moved[value]
            pool = graph.nodes[path.values[-1]]
            sums = add(replace(path.layer, weights=path.layer.weights.with_signs(signs)), node.name, *inputs)
            last = add(pool.op, pool.name, sums)
            if (signs < 0).any():
                by_channel = signs.astype(np.float32).reshape(1, -1, *[1] * (len(graph.types[value].shape) - 2))
                last = add(_WITH_SIGN, node.name, last, add(ops.Constant(by_channel), node.name))
            numbers.append(last)
        else:
            numbers.append(inputs[0] if value in pools else add(node.op, node.name, *inputs))
    return replace(graph, nodes=tuple(nodes), outputs=tuple(replace(y, value=numbers[y.value]) for y in graph.outputs))


def _may_give_negative_zero(links: dict[int, Link]) -> bool:
    """Of 0 and -0, a pool keeps whichever it meets first, and that need not have come from the larger sum."""

    def constant(x: np.ndarray | np.float32) -> bool:
        return bool(((x == 0) & np.signbit(x)).any())

    def primitive(name: str, *operands: bool) -> bool:
        known = {"add": all(operands), "subtract": operands[0], "max": any(operands), "min": any(operands)}
        return known.get(name, True)

    may = False
    for link in links.values():
        arguments = [may if operand is None else constant(operand) for operand in link.operands]
        may = link.op.as_floats.interpret(arguments, constant, primitive)
    return may


def valleys(graph: Graph) -> dict[int, Valley]:
    """Return the layers whose quantized result first falls with the sum and then rises, as after SiLU or hard-swish.

    Every sum that can occur is checked.
    """
    quantizers = {value: n.op for value, n in enumerate(graph.nodes) if isinstance(n.op, ops.Quantize)}
    found = {}
    for path in _pointwise_paths(graph, [value for value, op in quantizers.items() if op.levels.count <= _MAX_LEVELS]):
        quantizer, weights = quantizers[path.values[-1]], path.layer.weights
        reach = weights.largest_norm * path.inputs.peak
        checked = (2 * reach + 1) * weights.shape[0]
        limit = min(paths.MAX_CHECKED, _MAX_SUMS_A_PIXEL * graph.types[path.values[0]].size)
        if checked > limit:
            continue
        pieces = np.array_split(np.arange(-reach, reach + 1)[:, None], min(2 * reach + 1, 1 + checked // _AT_ONCE))
        floats = (paths.through(path.links.values(), sums, weights.shape[0]) for sums in pieces)
        values = np.concatenate([quantizer.apply(x).astype(np.int16) for x in floats])
        # The sums under a level are one range. Where there are none, the level's rise is below all sums.
        rises, falls = np.full((2, weights.shape[0], quantizer.levels.count - 1), -reach, np.int32)
        for level in range(quantizer.levels.count - 1):
            under = values <= quantizer.levels.low + level * quantizer.levels.spacing
            begins, count = under.argmax(axis=0), under.sum(axis=0)
            ends = len(under) - under[::-1].argmax(axis=0)
            if ((count > 0) & (begins + count != ends)).any():
                break
            falls[:, level] += begins
            rises[:, level] += begins + count
        else:
            found[path.values[0]] = Valley(path.values, rises, falls)
    return found
