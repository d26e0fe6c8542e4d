"""Finding the parts of a graph for which peers have one operator, by what those parts compute.

A program holds SiLU or a softmax as primitives, in whatever formula suits it. A peer that got those would be far slower
than it is in use. So each part that depends on one tensor alone is evaluated, and compared with the peers' operators.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from tritlab.functions import DEFINITIONS
from tritlab.ir import ops
from tritlab.ir.builder import Builder, Value, constant
from tritlab.ir.graph import Graph

_MOST_NODES, _MOST_SOURCES = 400, 12  # of one part, and how many parts that end in one value are tried
_SEEN_THROUGH = (ops.Pointwise, ops.Reduce, ops.Reshape, ops.Select)
_RESIZINGS_2D = {"linear": "upsample_bilinear2d", "cubic": "upsample_bicubic2d"}
_POINTS = np.concatenate([np.linspace(-9, 9, 145) + 1 / 64, [-70, -30, 0, 30, 70]]).astype(np.float32)


@dataclass(frozen=True)
class Native:
    """An operator of the float baseline, and what it computes."""

    kind: str
    meaning: Callable[[np.ndarray], np.ndarray]
    options: dict[str, Any] = field(default_factory=dict)


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-x))


def _hard_sigmoid(x: np.ndarray) -> np.ndarray:
    return np.clip(x / 6 + 0.5, 0, 1)


def _erf(x: np.ndarray) -> np.ndarray:
    return np.array([math.erf(number) for number in x])


_ACTIVATIONS = [
    Native("Relu", lambda x: np.maximum(x, 0)),
    Native("Sigmoid", _sigmoid),
    Native("Swish", lambda x: x * _sigmoid(x)),
    Native("HardSigmoid", _hard_sigmoid, {"alpha": 1 / 6, "beta": 0.5}),
    Native("HardSwish", lambda x: x * _hard_sigmoid(x)),
    Native("Gelu", lambda x: x * (1 + _erf(x / math.sqrt(2))) / 2, {"approximate": "none"}),
    Native("Gelu", lambda x: x * _sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)), {"approximate": "tanh"}),
    Native("Mish", lambda x: x * np.tanh(np.logaddexp(0, x))),
    Native("Softplus", lambda x: np.logaddexp(0, x)),
    Native("Elu", lambda x: np.where(x > 0, x, np.expm1(x))),
    Native("Selu", lambda x: 1.05070099 * np.where(x > 0, x, 1.67326324 * np.expm1(x))),
    Native("Tanh", np.tanh),
    Native("Erf", _erf),
    Native("Exp", np.exp),
    Native("Log", np.log),
]
with np.errstate(all="ignore"):
    _EXPECTED = [native.meaning(_POINTS.astype(np.float64)) for native in _ACTIVATIONS]


def in_primitives(graph: Graph) -> tuple[Builder, list[int]]:
    """Return the graph with a node for each primitive and each conversion of an expression, and its outputs' values."""
    builder, values = Builder(), list[Value]()
    for node in graph.nodes:
        op, operands = node.op, [values[value] for value in node.inputs]
        if type(op) is ops.Constant:
            values.append(constant(op.array))
        elif type(op) is ops.Pointwise:
            floats = [x.to("float32") for x in operands]
            y = op.expression.interpret(floats, constant, lambda name, *x: x[0].primitive(name, *x))
            if not y.builder or y.shape != op.output(*(x.type for x in operands)).shape:  # it ignores an operand
                y = sum((x * 0.0 if x.builder else constant(np.zeros(x.shape)) for x in floats), y)
            values.append(y.to(op.dtype))
        else:
            values.append(builder.add(op, *operands))
    return builder, [values[output.value].index for output in graph.outputs]


def recognise(graph: Builder, value: int) -> tuple[Native, int] | None:
    """Return an operator that gives this value, and the value that it takes. Of several, the one that does the most."""
    for source, part in reversed(list(_parts(graph, value))):
        families = {type(graph.nodes[member].op) for member in part}
        x, y = graph.types[source].shape, graph.types[value].shape
        if families == {ops.Pointwise} and x == y:
            found = _evaluated(graph, source, part, _POINTS, flat=True)
            matches = (native for native, known in zip(_ACTIVATIONS, _EXPECTED, strict=True) if _agree(found, known))
        elif candidates := list(_candidates(graph, part, x, y)):
            # So wide a spread hides a norm's epsilon.
            sample = np.random.default_rng(0).normal(1, 8, x).astype(np.float32)
            found = _evaluated(graph, source, part, sample, flat=False)
            matches = (native for native in candidates if _agree(found, _meaning(native, sample)))
        else:
            continue
        if native := next(matches, None):
            return native, source
    return None


def _parts(graph: Builder, value: int) -> Iterator[tuple[int, list[int]]]:
    """Yield the earlier values on which alone this one depends, nearest first, each with the nodes in between."""
    pending, part, sources = {value}, list[int](), 0
    while len(part) < _MOST_NODES and sources < _MOST_SOURCES:
        latest = max(pending)
        if type(graph.nodes[latest].op) not in _SEEN_THROUGH or graph.types[latest].element == "int32":
            return
        part.insert(0, latest)
        pending = pending - {latest} | {x for x in graph.nodes[latest].inputs if not graph.types[x].constant}
        if len(pending) == 1 and graph.types[min(pending)].element == "float32":
            sources += 1
            yield min(pending), list(part)


def _evaluated(graph: Builder, source: int, part: list[int], x: np.ndarray, flat: bool) -> np.ndarray:
    """Return a part's result. If x is `flat`, it has none of the part's axes, and the constants must be numbers."""
    arrays = {source: x}
    for value in part:
        node = graph.nodes[value]
        if flat and any(graph.types[operand].constant for operand in node.inputs):
            return np.full_like(x, np.nan)
        arrays[value] = node.op.apply(*(arrays[v] if v in arrays else graph.nodes[v].op.apply() for v in node.inputs))
    return arrays[part[-1]]


@np.errstate(all="ignore")
def _meaning(native: Native, x: np.ndarray) -> np.ndarray:
    return native.meaning(x.astype(np.float64))


def _agree(found: np.ndarray, expected: np.ndarray) -> bool:
    """The two forms of GELU differ by 5e-4, and must not be taken for each other."""
    return bool(np.allclose(found, expected, rtol=3e-5, atol=3e-5, equal_nan=True))


def _candidates(graph: Builder, part: list[int], x: tuple[int, ...], y: tuple[int, ...]) -> Iterator[Native]:
    """Yield the operators along axes that a part from the shape x to the shape y could be."""
    nodes = [graph.nodes[value] for value in part]
    reductions = [(node.op.axis, graph.types[node.inputs[0]].shape) for node in nodes if type(node.op) is ops.Reduce]
    if reductions and x == y:
        axis, shape = min(axis for axis, _ in reductions), reductions[0][1]
        if shape == x:
            yield Native("Softmax", lambda x: np.exp(_log_softmax(x, axis)), {"axis": axis})
            yield Native("LogSoftmax", lambda x: _log_softmax(x, axis), {"axis": axis})
            for axes in dict.fromkeys([tuple(range(axis, len(x))), (axis,)]):
                yield Native("LayerNormalization", partial(_standardised, axes=axes), {"axes": axes})
        elif len(x) > 2 and shape[0] == x[0] and x[1] % shape[1] == 0:
            grouped = (x[0], shape[1], -1)
            options = {"num_groups": shape[1]}
            yield Native("GroupNormalization", lambda x: _standardised(x.reshape(grouped), (2,)).reshape(y), options)
    elif not reductions and len(x) == len(y) in (3, 4) and x[:2] == y[:2] and x != y:
        yield from _resizings(x[2:], y[2:])


def _log_softmax(x: np.ndarray, axis: int) -> np.ndarray:
    lowered = x - x.max(axis, keepdims=True)
    return lowered - np.log(np.exp(lowered).sum(axis, keepdims=True))


def _standardised(x: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def _resizings(given: tuple[int, ...], sides: tuple[int, ...]) -> Iterator[Native]:
    def nearest(x: np.ndarray) -> np.ndarray:
        for axis, (old, side) in enumerate(zip(given, sides, strict=True), start=2):
            x = x.take(np.arange(side) * old // side, axis)
        return x

    def interpolated(name: str, align_corners: bool, x: np.ndarray) -> np.ndarray:
        return DEFINITIONS[name].formula(constant(x), sides, align_corners, *[None] * len(sides)).array

    if all(side >= old for old, side in zip(given, sides, strict=True)):  # fewer entries are a slice
        options = {"mode": "nearest", "nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric"}
        yield Native("Resize", nearest, options)
    names = {"linear": "upsample_linear1d"} if len(sides) == 1 else _RESIZINGS_2D
    for (mode, name), align_corners in itertools.product(names.items(), (False, True)):
        options = {"mode": mode, "coordinate_transformation_mode": "align_corners" if align_corners else "half_pixel"}
        yield Native("Resize", partial(interpolated, name, align_corners), options)
