"""The frozen reader of program files of version 1, which had one float input, one output, and no batch axis.

Each of its operations becomes the nodes that give the same bits.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from tritlab.ir import ops
from tritlab.ir.builder import Builder, Value, constant, pointwise
from tritlab.ir.expression import Term
from tritlab.ir.graph import Graph
from tritlab.ir.preprocessing import Preprocessing
from tritlab.ir.types import InvalidGraphError, Levels, check, check_array, check_float32, check_integers
from tritlab.ir.weights import Weights
from tritlab.ir.window import Window

_PARTS = {"levels": Levels, "weights": Weights, "window": Window, "preprocessing": Preprocessing}
_MAX_NODES = 10_000


def upgrade(body: dict[str, Any], tensors: dict[str, np.ndarray]) -> Graph:
    """Return the graph of a file's body and tensors, both of which it uses up."""
    entries = body.pop("nodes")
    check(len(entries) <= _MAX_NODES, f"its {len(entries):,} operations are past the limit of {_MAX_NODES:,}")
    details = _fields(body, tensors)
    check_integers("shape", details["input_shape"], None, 1, 2**62)
    builder = Builder()
    values = [builder.input(details.pop("input_shape"))]
    used: set[int] = set()
    for entry in map(dict, entries):
        kind = entry.pop("op")
        builder.name = entry.pop("name")
        inputs = tuple(entry.pop("inputs"))
        check(kind in _OPERATIONS, f"it holds the operation {kind!r:.80}, which this tritlab does not know")
        try:
            check_integers("inputs", inputs, 2 if kind in ("Add", "Concat") else 1, 0, len(values) - 1)
            values.append(_OPERATIONS[kind](*(values[value] for value in inputs), **_fields(entry, tensors)))
        except InvalidGraphError as error:
            raise InvalidGraphError(f"{builder.name!s:.200} ({kind}): {error}") from None
        used.update(inputs)
    check(values[-1].type.levels is None, "the output must be floats")
    check(len(used) == len(entries), "a node's result is never used")
    check(details.keys() <= {"classes", "preprocessing"}, "it holds an entry that version 1 does not have")
    return builder.graph(values[-1], **details)


def _fields(entry: dict[str, Any], tensors: dict[str, np.ndarray]) -> dict[str, Any]:
    def part(key: str, value: Any) -> Any:
        if isinstance(value, dict):
            return _PARTS[key](**_fields(value, tensors)) if key in _PARTS else tensors.pop(value["tensor"])
        check(key not in _PARTS or value is None, f"its {key} entry is malformed")
        return tuple(value) if isinstance(value, list) else value

    return {key: part(key, value) for key, value in entry.items()}


def _add(op: ops.Op, *inputs: Value) -> Value:
    assert inputs[0].builder
    return inputs[0].builder.add(op, *inputs)


def _by_channel(name: str, values: np.ndarray, x: Value) -> Value:
    x.type.check_floats()
    check_array(name, values, np.float32, (x.type.map[0],), (1,))
    return constant(values.reshape((-1, *[1] * (x.rank - 2)) if x.rank > 1 else ()))


def _affine(x: Value, scale: np.ndarray, shift: np.ndarray) -> Value:
    return pointwise(lambda x, a, b: x * a + b, x, _by_channel("scale", scale, x), _by_channel("shift", shift, x))


def _divide(x: Value, divisor: np.ndarray) -> Value:
    quotient = x / _by_channel("divisor", divisor, x)
    check(divisor.all(), "it divides by zero")
    return quotient


def _clamp(x: Value, low: float | None, high: float | None) -> Value:
    def clamp(x: Term) -> Term:
        raised = x if low is None else x.at_least(low)
        return raised if high is None else raised.at_most(high)

    x.type.check_floats()
    for bound in low, high:
        if bound is not None:
            check_float32("bound", bound)
    check(low is None or high is None or low <= high, "its lower bound is above its upper one")
    return pointwise(clamp, x)


def _sum(x: Value, y: Value) -> Value:
    check(x.shape == y.shape, f"it adds tensors of different shapes, {x.shape[1:]} and {y.shape[1:]}")
    x.type.check_floats()
    y.type.check_floats()
    return x + y


def _cast(x: Value) -> Value:
    check(x.type.levels, "it takes quantized values, not floats")
    return x.to("float32")


def _select(x: Value, axis: int, indices: np.ndarray, fill: float = 0.0) -> Value:
    check_float32("fill", fill)
    return _add(ops.Select(axis + 1, indices, Term.of(fill).number), x)


_OPERATIONS: dict[str, Callable[..., Value]] = {
    "Quantize": lambda x, step, levels: _add(ops.Quantize(step, levels), x),
    "Cast": _cast,
    "Conv": lambda x, **fields: _add(ops.Conv(**fields), x),
    "Dense": lambda x, **fields: _add(ops.Dense(**fields), x),
    "MaxPool": lambda x, **fields: _add(ops.MaxPool(**fields), x),
    "AveragePool": lambda x, **fields: _add(ops.AveragePool(**fields), x),
    "Affine": _affine,
    "Divide": _divide,
    "Clamp": _clamp,
    "Leaky": lambda x, slope: x.leak(_by_channel("slope", slope, x)),
    "Add": _sum,
    "Reshape": lambda x, shape: _add(ops.Reshape((1, *shape)), x),
    "Permute": lambda x, axes: _add(ops.Permute((0, *(axis + 1 for axis in axes))), x),
    "Select": _select,
    "Concat": lambda x, y, axis: _add(ops.Concat(axis + 1), x, y),
}
