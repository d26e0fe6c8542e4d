"""Where -0, infinity and NaN can matter. Elsewhere ONNX's usual operators are exact, and they are the faster ones."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tritlab.ir import ops
from tritlab.ir.expression import Expression
from tritlab.ir.graph import Graph
from tritlab.ir.types import EXACT_INTEGERS, TensorType

#: Far above any activation, and far enough below the largest float32 that scales and sums of it do not overflow.
MODERATE = 2.0**64

_BLIND_TO_SIGNS = ("abs", "less", "equal", "power", "exponent")
_BLIND_OPERATIONS = (ops.Weighted, ops.AveragePool, ops.Mean, ops.MatMul, ops.Reduce)


def signed_slots(expression: Expression, result_is_signed: bool) -> set[int]:
    """Return the slots in which -0 and +0 lead to different results."""
    signed = {expression.result} if result_is_signed else set()
    first = expression.arity + len(expression.literals)
    for slot, (name, *operands) in reversed(list(enumerate(expression.instructions, first))):
        if name == "divide":
            signed.add(operands[1])  # it is the sign of an infinite quotient
        if slot in signed and name not in _BLIND_TO_SIGNS:
            signed.update(operands[1:] if name == "select" else operands)
    return signed


def signed_values(graph: Graph, outputs: Iterable[int]) -> set[int]:
    """Return the floats in which -0 and +0 lead to different values, or to different zeros in the given outputs."""
    signed = set(outputs)
    for value, node in reversed(list(enumerate(graph.nodes))):
        if graph.types[value].element != "float32":
            signed.discard(value)
        if isinstance(node.op, ops.Pointwise):
            slots = signed_slots(node.op.as_floats, value in signed)
            signed.update(source for slot, source in enumerate(node.inputs) if slot in slots)
        elif value in signed and not isinstance(node.op, _BLIND_OPERATIONS):
            signed.update(node.inputs)
    return signed


class _Magnitudes(NamedTuple):
    """Bounds on a tensor's magnitudes. `peak` is NaN if the tensor can hold NaN."""

    peak: np.float32
    least: np.float32 = np.float32(0)

    @classmethod
    def of(cls, values: np.ndarray | float | np.float32) -> "_Magnitudes":
        magnitudes = np.abs(np.asarray(values, np.float32))
        return cls(magnitudes.max(), magnitudes.min())


@np.errstate(all="ignore")
def peaks(graph: Graph, largest_input: float) -> list[float]:
    """Return a bound on each value's magnitude, or NaN for a value that can be NaN.

    Rounding is monotonic, so a bound that is worked out in float32 holds, and overflows wherever the value can.
    """
    found: list[_Magnitudes] = []
    for node, result in zip(graph.nodes, graph.types, strict=True):
        inputs = [found[value] for value in node.inputs]
        if isinstance(node.op, ops.Constant):
            found.append(_Magnitudes.of(node.op.array))
            continue
        if result.element != "float32":
            peak = result.levels.peak if result.levels else float(EXACT_INTEGERS)
        elif isinstance(node.op, ops.Input):
            peak = largest_input
        else:
            peak = _operation_peak(node.op, graph.types[node.inputs[0]], inputs)
        found.append(_Magnitudes(np.float32(peak)))
    return [float(x.peak) for x in found]


def _operation_peak(op: ops.Op, source: TensorType, inputs: Sequence[_Magnitudes]) -> float:
    peak = np.max([x.peak for x in inputs])
    match op:
        case ops.Pointwise():
            return float(op.as_floats.interpret(inputs, _Magnitudes.of, _primitive).peak)
        case ops.Layer() if source.levels:
            return op.weights.largest_sum(source.levels)
        case ops.Layer():
            # A sum of floats is inexact in any case, so nothing is spent on its overflow.
            return np.nan if np.isnan(peak) else MODERATE
        case ops.Embedding():
            return op.weights.levels.peak if op.weights.levels else float(np.abs(op.weights.data).max())
        case ops.Reduce(kind="sum") | ops.AveragePool():
            # An addition errs by no more than its addend. Sums that overflow both ways meet as NaN.
            total = peak * np.float32(2 * op.work(source))
            divisor = np.abs(op.divisors).min() if isinstance(op, ops.AveragePool) else 1
            return float(total / divisor) if np.isfinite(total) else np.nan
        case ops.Select() if (op.indices < 0).any():
            return float(np.maximum(peak, np.abs(op.fill_value)))
    return float(peak) if op.only_moves or isinstance(op, ops.MaxPool | ops.Reduce) else np.nan


def _primitive(name: str, a: _Magnitudes, *others: _Magnitudes) -> _Magnitudes:
    b = others[-1] if others else a
    infinity_meets_zero = (np.isinf(a.peak) and not b.least) or (np.isinf(b.peak) and not a.least)
    peak: float | np.float32 = np.nan
    match name:
        case "add" | "subtract" if np.isfinite(a.peak) or np.isfinite(b.peak):
            peak = a.peak + b.peak
        case "multiply" if not infinity_meets_zero:
            peak = a.peak * b.peak
        case "leak" if not infinity_meets_zero:
            peak = np.maximum(a.peak, a.peak * b.peak)
        case "divide" if b.least and np.isfinite(b.peak):
            peak = a.peak / b.least
        case "abs" | "floor":
            peak = np.ceil(a.peak)
        case "max" | "min":
            peak = np.maximum(a.peak, b.peak)
        case "select":
            peak = np.maximum(others[0].peak, b.peak)
        case "less" | "equal":
            peak = 1
    return _Magnitudes(np.float32(peak))
