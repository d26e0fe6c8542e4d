"""Products of two tensors, and attention."""

import math
from collections.abc import Sequence

import numpy as np

from tritlab.functions.definition import Definition
from tritlab.functions.reductions import softmax
from tritlab.ir import compounds, ops
from tritlab.ir.builder import Value, apply, as_one_row, differs_by_row, one_row, pointwise, positions
from tritlab.ir.types import ACROSS_BATCH, check

#: `matmul` calls one of these, and which one depends on the memory layout.
MATRIX_PRODUCTS = frozenset({"mm", "mv", "bmm"})
ATTENTION = "scaled_dot_product_attention"


def _aligned(operands: Sequence[Value]) -> tuple[list[Value], bool]:
    """Return stacks of matrices with one rank, of which constants have one row; and whether that took a new axis 0."""
    rank = max(3, *(x.rank for x in operands))
    live = [x for x in operands if x.builder]
    check(all(x.rank == rank for x in live), ACROSS_BATCH)
    stacks = [x.reshape((1,) * (rank - x.rank) + x.shape) for x in operands]
    if live and live[0].shape[0] > 1 and any(map(differs_by_row, stacks)):
        return [as_one_row(x, live[0].shape[0]) for x in stacks], True
    return [one_row(x) if live and not x.builder else x for x in stacks], False


def _middle(stacks: Sequence[Value]) -> tuple[int, ...]:
    """Return the sides between the rows and the matrices, broadcast."""
    return tuple(map(max, zip(*(x.shape[1:-2] for x in stacks), strict=True)))


def _with_four_axes(x: Value, middle: Sequence[int]) -> Value:
    if math.prod(x.shape[1:-2]) > 1:
        for axis, side in enumerate(middle, start=1):
            x = x if x.shape[axis] == side else x.take(axis, [0] * side)
    return x.reshape((x.shape[0], math.prod(x.shape[1:-2]), *x.shape[-2:]))


def _unstacked(y: Value, middle: Sequence[int], has_new_axis: bool) -> Value:
    """Undo `_with_four_axes` and `_aligned` on a result."""
    shape = (y.shape[0], *middle, *y.shape[2:])
    return y.reshape(shape[1:] if has_new_axis else shape)


def matmul(a: Value, b: Value) -> Value:
    """Return torch's product, in which each sum adds its terms in turn."""
    if b.rank == 1:
        return matmul(a, b.reshape((*b.shape, 1))).reshape(a.shape[:-1])
    if a.rank == 1:
        return matmul(a.reshape((1, *a.shape)), b).reshape((*b.shape[:-2], b.shape[-1]))
    if b.rank == 2:
        check(not b.builder, ACROSS_BATCH)
        rows = a.shape[0] if a.builder else 1
        tall = a.reshape((rows, 1, a.type.size // (rows * a.shape[-1]), a.shape[-1]))
        return apply(ops.MatMul(), tall, b.reshape((1, 1, *b.shape))).reshape((*a.shape[:-1], b.shape[-1]))
    stacks, has_new_axis = _aligned([a, b])
    middle = _middle(stacks)
    y = apply(ops.MatMul(), *(_with_four_axes(x, middle) for x in stacks))
    return _unstacked(y, middle, has_new_axis)


def added_product(x: Value, a: Value, b: Value, beta: float = 1, alpha: float = 1) -> Value:
    """With a `beta` of 0, x may hold anything."""
    y = matmul(a, b) * alpha
    return pointwise(lambda x, y: x * beta + y, x, y) if beta else y


def _additive(mask: Value) -> Value:
    return mask.select(0.0, -math.inf) if mask.type.element == "bool" else mask


def _simplified(mask: Value | None, is_causal: bool, scores: tuple[int, int]) -> tuple[Value | None, bool]:
    """Drop a constant mask that hides nothing, and turn a causal one into `is_causal`. That changes no bit."""
    if mask is not None and mask.array is not None:
        future = np.where(np.tri(*scores, dtype=bool), 0, -np.inf)
        if not mask.array.any() or (mask.array == future).all():
            return None, is_causal or bool(mask.array.any())
    return mask, is_causal


def _scale_for(q: Value, dropout_p: float, scale: float | None) -> float:
    check(not dropout_p, "its dropout is active in eval mode; pass dropout_p=0 unless self.training")
    return float(np.float32(q.shape[-1] ** -0.5 if scale is None else scale))


def attention(
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Value:
    """Return `scaled_dot_product_attention` as one operation. Like `float_attention`, it takes torch's arguments."""
    if mask is not None:
        mask = _additive(mask)
    mask, is_causal = _simplified(mask, is_causal, (q.shape[-2], k.shape[-2]))
    stacks, has_new_axis = _aligned([q, k, v] if mask is None else [q, k, v, mask])
    middle = _middle(stacks)
    # Heads that share their keys and values keep doing so.
    shared = (*middle[:-1], *_middle(stacks[1:3])[-1:])
    q, k, v, *masks = map(_with_four_axes, stacks, (middle, shared, shared, middle))
    q, k, v = _with_heads(q, middle), _with_heads(k, shared), _with_heads(v, shared)
    y = apply(compounds.Attention(_scale_for(q, dropout_p, scale), is_causal), q, k, v, *masks)
    return _unstacked(y, middle, has_new_axis)


def _with_heads(x: Value, sides: Sequence[int]) -> Value:
    return x if x.shape[1] == math.prod(sides) else x.take(1, [0] * math.prod(sides))


def float_attention(
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Value:
    """Return attention in floats, for a model that runs torch's own."""
    if enable_gqa:
        k, v = (x.take(x.rank - 3, np.arange(q.shape[-3]) // (q.shape[-3] // x.shape[-3])) for x in (k, v))
    scores = matmul(q, k.permute([*range(k.rank - 2), k.rank - 1, k.rank - 2])) * _scale_for(q, dropout_p, scale)
    if is_causal:
        mask = (positions(q.shape[-2]).reshape((q.shape[-2], 1)) < positions(k.shape[-2])).select(-math.inf, 0.0)
    scores = scores + _additive(mask) if mask else scores
    return matmul(pointwise(lambda x, p: x.equals(-math.inf).select(0.0, p), scores, softmax(scores, -1)), v)


ROWS = {
    **dict.fromkeys(MATRIX_PRODUCTS, Definition(matmul)),
    "baddbmm": Definition(added_product),
    ATTENTION: Definition(attention),
}
