"""Operations that are formulas of the others, and that have kernels of their own because transformers spend time there.

The formula defines the result. A backend or export that has no code for these works on the `expanded` graph.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tritlab.ir import ops
from tritlab.ir.builder import Builder, Value, apply, constant, pointwise, positions
from tritlab.ir.expression import Term
from tritlab.ir.graph import Graph, pruned
from tritlab.ir.language import MAX_CONTEXT
from tritlab.ir.types import ACROSS_BATCH, EXACT_INTEGERS, Levels, TensorType, check, check_float32

#: The least magnitude that a token is scaled by, so that a token of all zeros is not divided by zero.
LEAST_PEAK = 2.0**-40

# csrc/kernels/scalar/heads.h has the same numbers.
_ROUNDER = 1.5 * 2**23  # a sum with this has no bits for a fraction
_VALUE_PEAK, _WEIGHT_TOTAL = 511, 2**14
_MAX_KEYS = MAX_CONTEXT  # each may round up by a half, and the sums must stay below 2²⁴
_CUTOFF = -30.0  # as a power of two: a key that is this much less likely than the best counts for nothing
_EXP2 = (0.99992803, 0.69326097, 0.24261137, 0.055171775)  # 2ʳ for r from -½ to ½, good to 8e-5
_LARGEST = float(np.finfo(np.float32).max)


class Compound(ops.Op):
    """An operation that `formula` defines."""

    @abstractmethod
    def formula(self, *inputs: Any) -> Value:
        """Return the result for a `Value` of each input, by other operations."""

    def apply(self, *inputs: np.ndarray) -> np.ndarray:
        return np.asarray(self.formula(*map(constant, inputs)).array)


def _check_tokens(x: TensorType) -> None:
    x.check_floats()
    x.check_axis(len(x.shape) - 1)


def _along_last(kind: str, x: Value) -> Value:
    return apply(ops.Reduce(kind, x.rank - 1), x)


def _peak(x: Value) -> Value:
    return _along_last("max", abs(x)).at_least(LEAST_PEAK)


@dataclass(frozen=True, eq=False)
class Standardize(Compound):
    """A layer norm along the last axis, without its gain and shift."""

    eps: float

    def output(self, x: TensorType) -> TensorType:
        _check_tokens(x)
        check_float32("eps", self.eps)
        check(type(x.shape[-1]) is int, "it normalizes along the sequence")
        return x

    def formula(self, x: Value) -> Value:
        width = x.shape[-1]
        difference = x - _along_last("sum", x) / width
        squares = _along_last("sum", difference * difference)
        return difference * pointwise(lambda squares: 1 / (squares / width + self.eps).sqrt(), squares)

    def work(self, *inputs: TensorType) -> float:
        return 6


@dataclass(frozen=True, eq=False)
class Peak(Compound):
    """The largest magnitude along the last axis, and at least `LEAST_PEAK`."""

    def output(self, x: TensorType) -> TensorType:
        _check_tokens(x)
        return x.with_side(len(x.shape) - 1, 1)

    def formula(self, x: Value) -> Value:
        return _peak(x)

    def work(self, *inputs: TensorType) -> float:
        return inputs[0].shape[-1]


@dataclass(frozen=True, eq=False)
class Magnitude(Peak):
    """The sum of the magnitudes along the last axis, and at least `LEAST_PEAK`. It has no kernel."""

    def formula(self, x: Value) -> Value:
        return _along_last("sum", abs(x)).at_least(LEAST_PEAK)


@dataclass(frozen=True, eq=False)
class QuantizeTokens(Compound):
    """Floats to the nearest level, on the scale at which their `Peak` is the highest level."""

    levels: Levels

    def output(self, x: TensorType) -> TensorType:
        _check_tokens(x)
        check(isinstance(self.levels, Levels) and self.levels.spacing == 1, "it needs levels that are 1 apart")
        return replace(x, element=self.levels)

    def formula(self, x: Value) -> Value:
        return apply(ops.Quantize(1.0, self.levels), x * (self.levels.high / _peak(x)))

    def work(self, *inputs: TensorType) -> float:
        return 3


@dataclass(frozen=True, eq=False)
class WholeMatMul(ops.MatMul):
    """A product of integers whose sums float32 holds, so they may be added in any order. For formulas only."""

    @np.errstate(all="ignore")
    def apply(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return a @ b + np.float32(0)


@dataclass(frozen=True, eq=False)
class Attention(Compound):
    """softmax(scale · q kᵀ + mask) v on integers, for tensors of (rows, heads, tokens, width). The mask may be absent.

    Each token of each head has its own scale, and those of v are folded into the softmax' weights. So a token that
    is masked changes no bit of the others' results, and a query that sees nothing gives zeros. A run of neighbouring
    heads may share its keys and values. If it is `causal`, query i sees the keys up to i.
    """

    scale: float
    causal: bool = False

    arity = None
    takes_constants = True
    multiplies = True

    def output(self, *inputs: TensorType) -> TensorType:
        check(len(inputs) in (3, 4) and all(len(x.shape) == 4 for x in inputs), "it takes tensors of four axes")
        check_float32("scale", self.scale)
        check(type(self.causal) is bool, "it is either causal or not")
        q, k, v, *masks = inputs
        rows, scores = max(x.shape[0] for x in inputs), (*q.shape[1:3], k.shape[2])
        for x in inputs:
            x.check_floats()
            check(x.constant or x.shape[0] == rows, ACROSS_BATCH)
        check(all(type(x.shape[axis]) is int for x in (q, k, v) for axis in (1, 3)), "its heads follow the length")
        fits = q.shape[3] == k.shape[3] and k.shape[1:3] == v.shape[1:3] and q.shape[1] % k.shape[1] == 0
        fits &= all(side in (1, whole) for x in masks for side, whole in zip(x.shape[1:], scores, strict=True))
        check(fits, f"the shapes {' and '.join(str(x.shape) for x in inputs)} do not fit together")
        check(k.shape[2] <= _MAX_KEYS, f"it has more than {_MAX_KEYS:,} keys")
        check(max(q.shape[3], v.shape[3]) <= 4096, "its heads are wider than 4,096")
        return TensorType((rows, *q.shape[1:3], v.shape[3]), constant=all(x.constant for x in inputs))

    @staticmethod
    def key_peak(width: int) -> int:
        """Return the largest integer of a query or a key: 511 for 64 wide. float32 holds their sums of products."""
        return math.isqrt((EXACT_INTEGERS - 1) // width)

    def score_scale(self, width: int) -> float:
        return float(np.float32(self.scale / self.key_peak(width) ** 2))

    def formula(self, q: Value, k: Value, v: Value, mask: Value | None = None) -> Value:
        shared = np.arange(q.shape[1]) // (q.shape[1] // k.shape[1])
        shared_keys, largest = k.take(1, shared), self.key_peak(q.shape[3])
        queries, query_peaks = _whole(q, largest)
        keys, key_peaks = _whole(shared_keys, largest)
        values, value_peaks = _whole(v.take(1, shared), _VALUE_PEAK)
        sums = apply(WholeMatMul(), queries, _across(keys))
        scores = pointwise(
            lambda x, a, b: x * a * b, sums, _across(key_peaks), query_peaks * self.score_scale(q.shape[3])
        )
        if mask is not None:
            scores = scores + mask
        if self.causal:
            places = positions(q.shape[2]).reshape((q.shape[2], 1)), positions(k.shape[2])
            scores = pointwise(lambda x, query, key: (query < key).select(-math.inf, x), scores, *places)
        top = _along_last("max", scores).at_least(-_LARGEST)
        exponents = pointwise(lambda x, top: (x - top) * math.log2(math.e), scores, top)
        powers = pointwise(_exp2, exponents)
        weights = pointwise(
            lambda t, e, peak: (t < _CUTOFF).select(0.0, e * peak), exponents, powers, _across(value_peaks)
        )
        total = _along_last("sum", powers).at_least(0.5)
        weight = _along_last("sum", weights).at_least(LEAST_PEAK / 2)
        shares = pointwise(lambda x, factor: _nearest(x * factor), weights, _WEIGHT_TOTAL / weight)
        return apply(WholeMatMul(), shares, values) * (weight / (total * (_WEIGHT_TOTAL * _VALUE_PEAK)))

    def work(self, *inputs: TensorType) -> float:
        q, k, v = inputs[:3]
        return int(k.shape[2]) * (q.shape[3] + v.shape[3]) / v.shape[3]


def _across(x: Value) -> Value:
    return x.permute([0, 1, 3, 2])


def _nearest(x: Term) -> Term:
    return x + _ROUNDER - _ROUNDER


def _whole(x: Value, top: int) -> tuple[Value, Value]:
    """Return each token as whole numbers of up to `top`, and its peak. NaN takes the lowest."""
    peak = _peak(x)
    return pointwise(lambda x, factor: _nearest(Term.of(-top).at_least(x * factor)), x, top / peak), peak


def _exp2(t: Term) -> Term:
    n = _nearest(t)
    r = t - n
    return (t < _CUTOFF).select(0.0, (((r * _EXP2[3] + _EXP2[2]) * r + _EXP2[1]) * r + _EXP2[0]) * n.power())


KINDS = frozenset[type[Compound]]({Standardize, Peak, Magnitude, QuantizeTokens, Attention})


def expanded(graph: Graph, kinds: Iterable[type[Compound]] = KINDS) -> Graph:
    """Return a graph with the same bits, in which formulas stand for the compound operations of these kinds."""
    return rewritten(graph, dict.fromkeys(kinds, lambda op, *inputs: op.formula(*inputs)))


def rewritten(graph: Graph, rules: Mapping[type[ops.Op], Callable[..., Value]]) -> Graph:
    """Return a graph in which each operation that has a rule is replaced by `rule(op, *inputs)`."""
    if not any(type(node.op) in rules for node in graph.nodes):
        return graph
    builder, values = Builder(), list[Value]()
    for node in graph.nodes:
        builder.name = node.name
        op, operands = node.op, [values[value] for value in node.inputs]
        if type(op) in rules or (operands and all(x.type.constant for x in operands)):
            values.append(rules.get(type(op), apply)(op, *map(_known, operands)))
        else:
            values.append(builder.add(op, *operands))
    nodes, outputs = pruned(builder.nodes, (replace(y, value=values[y.value].index) for y in graph.outputs))
    return replace(graph, nodes=nodes, outputs=outputs)


def _known(x: Value) -> Value:
    """Return a constant as its array, so that what depends on it alone is worked out."""
    op = x.builder.nodes[x.index].op if x.builder else None
    return Value(x.type, op.apply()) if isinstance(op, ops.Constant) and op.is_prefix else x
