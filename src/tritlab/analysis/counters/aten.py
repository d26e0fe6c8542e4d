"""The work and steps of torch's operators, from the shapes of their operands."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from tritlab.analysis.costs import Cost, dot_steps, reduction_steps

Formula = Callable[[Sequence[Any], Tensor], Cost]

_MOVES = """
    _to_copy _unsafe_index cat channel_shuffle clone constant_pad_nd copy diag_embed embedding fill flip gather im2col
    index index_copy index_put index_select lift_fresh_copy masked_fill masked_select native_channel_shuffle
    pixel_shuffle pixel_unshuffle reflection_pad1d reflection_pad2d reflection_pad3d repeat repeat_interleave
    replication_pad1d replication_pad2d replication_pad3d resize roll scatter select_scatter slice_scatter squeeze stack
    t take transpose tril triu unsqueeze upsample_nearest1d upsample_nearest2d upsample_nearest3d where zero
    _upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d max_unpool2d max_unpool3d
    _local_scalar_dense _pack_padded_sequence detach as_strided
"""
_COMPARISONS = "relu threshold clamp_min clamp_max maximum minimum eq ne lt le gt ge sign sgn abs heaviside nonzero"

#: These take only a shape from their operand.
CONSTANTS = frozenset(
    "empty_like full_like ones_like rand_like randn_like zeros_like new_empty new_full new_ones new_zeros".split()  # noqa: SIM905
)


def formula(operator: Any) -> Formula | None:
    """Return the function of an operator's arguments and first result that gives its cost, if there is one."""
    if operator.namespace != "aten":
        return None
    name = name_of(operator)
    if name in ("max", "min") and operator._overloadname == "other":
        name = "maximum"
    return _FORMULAS.get(name) or (_pointwise if torch.Tag.pointwise in operator.tags else None)


def name_of(operator: Any) -> str:
    """Return an operator's name, alike for its in-place form."""
    return str(operator.overloadpacket.__name__).removesuffix("_")


def is_pointwise(operator: Any) -> bool:
    """Tell whether an operator's result could be written over its operand."""
    name = name_of(operator)
    return torch.Tag.pointwise in operator.tags or name in _IN_PLACE or "batch_norm" in name


def transposed_fan_in(weight: Tensor, stride: Sequence[int], dilation: Sequence[int], groups: int) -> int:
    """Return the most terms of one output. An input meets a whole filter, but an output only some taps."""
    stride, dilation = ((list(each) * 3)[: weight.dim() - 2] for each in (stride, dilation))
    sides = zip(weight.shape[2:], stride, dilation, strict=True)
    return len(weight) // groups * math.prod(-(-size * math.gcd(s, d) // s) for size, s, d in sides)


def _products(left: Tensor, right: Tensor, macs: int, fan_in: int, additions: int) -> Cost:
    return Cost(
        macs=macs,
        other_operations=additions,
        steps=dot_steps(fan_in) + bool(additions),
        input_bits=8 * left.element_size(),
        weight_bits=8 * right.element_size(),
        arithmetic="float" if left.is_floating_point() or left.is_complex() else "int8",
    )


def _matrix_product(biased: bool, arguments: Sequence[Any], y: Tensor) -> Cost:
    left, right = arguments[1:3] if biased else arguments[:2]
    fan_in = left.shape[-1] * (len(left) if left.dim() > max(y.dim(), 2) else 1)  # addbmm sums over the batch too
    return _products(left, right, y.numel() * fan_in, fan_in, y.numel() if biased else 0)


def _convolution(arguments: Sequence[Any], y: Tensor) -> Cost:
    x, weight, bias, stride, _, dilation, transposed, _, groups = arguments[:9]
    fan_in = math.prod(weight.shape[1:])
    macs = (x if transposed else y).numel() * fan_in
    if transposed:
        fan_in = transposed_fan_in(weight, stride, dilation, groups)
    return _products(x, weight, macs, fan_in, 0 if bias is None else y.numel())


def _bilinear(arguments: Sequence[Any], y: Tensor) -> Cost:
    x, weight = arguments[:2]
    if [list(axes) for axes in arguments[3:7]] != [[1, 3], [0], [1, 2], [2, 3]]:
        return Cost(uncounted=("aten._trilinear",))
    _, first, second = weight.shape
    return _products(x, weight, y.numel() * second * (first + 1), first * second, 0)


def _attention(arguments: Sequence[Any], y: Tensor) -> Cost:
    query, key, value = arguments[:3]
    keys, depth = key.shape[-2:]
    scores = query.numel() // depth * keys
    return Cost(
        macs=scores * (depth + value.shape[-1]),
        comparisons=scores,
        other_operations=5 * scores,
        steps=dot_steps(depth) + 2 * reduction_steps(keys) + 4 + dot_steps(keys),
        input_bits=8 * query.element_size(),
        weight_bits=8 * key.element_size(),
    )


def _each(comparisons: int, others: int, steps: int, _: Sequence[Any], y: Tensor) -> Cost:
    return Cost(comparisons=comparisons * y.numel(), other_operations=others * y.numel(), steps=steps)


_pointwise = partial(_each, 0, 1, 1)


def _clamp(arguments: Sequence[Any], y: Tensor) -> Cost:
    return _each(max(1, sum(bound is not None for bound in arguments[1:3])), 0, 1, arguments, y)


def _reduction(compares: bool, passes: int, last: int, arguments: Sequence[Any], y: Tensor) -> Cost:
    """`passes` operations on each element, two to a tree of sums, and `last` more on each result."""
    size = arguments[0].numel()
    work = max(passes * size - y.numel(), 0) + last * y.numel()
    steps = -(-passes // 2) * reduction_steps(size // max(y.numel(), 1)) + passes // 2 + last
    return Cost(comparisons=work, steps=steps) if compares else Cost(other_operations=work, steps=steps)


def _standardised(size: int, terms: int) -> Cost:
    """A sum for the mean, a difference, its square and their sum, a division, a gain and a shift."""
    return Cost(other_operations=7 * size, steps=2 * reduction_steps(terms) + 8)


def _batch_norm(arguments: Sequence[Any], y: Tensor) -> Cost:
    if any(argument is True for argument in arguments):  # it takes this input's own statistics
        return _standardised(y.numel(), y.numel() // y.shape[1])
    return _each(0, 2, 2, arguments, y)


def _softmax(arguments: Sequence[Any], y: Tensor) -> Cost:
    terms = y.shape[arguments[1]] if y.dim() else 1
    return Cost(comparisons=y.numel(), other_operations=4 * y.numel(), steps=2 * reduction_steps(terms) + 3)


def _running(arguments: Sequence[Any], y: Tensor) -> Cost:
    return Cost(other_operations=y.numel(), steps=reduction_steps(y.shape[arguments[1]] if y.dim() else 1))


def _bag(arguments: Sequence[Any], y: Tensor) -> Cost:
    weight, indices = arguments[:2]
    return Cost(other_operations=indices.numel() * weight.shape[1], steps=dot_steps(indices.numel() // len(y)))


def _pool(axes: int, largest: bool, adaptive: bool, arguments: Sequence[Any], y: Tensor) -> Cost:
    if adaptive:
        sides = zip(arguments[0].shape[-axes:], y.shape[-axes:], strict=True)
        spans = [[-(-(i + 1) * side // count) - i * side // count for i in range(count)] for side, count in sides]
        terms, taps = math.prod(y.shape[:-axes]) * math.prod(map(sum, spans)), math.prod(map(max, spans))
    else:
        taps = math.prod((list(arguments[1]) * axes)[:axes])
        terms = taps * y.numel()
    if largest:
        return Cost(comparisons=terms - y.numel(), steps=reduction_steps(taps))
    return Cost(other_operations=terms, steps=reduction_steps(taps) + 1)


def _named(names: str, function: Formula) -> dict[str, Formula]:
    return dict.fromkeys(names.split(), function)


_IN_PLACE = "hardswish hardsigmoid hardtanh leaky_relu _prelu_kernel log_sigmoid_forward gelu elu softplus".split()  # noqa: SIM905

_FORMULAS: dict[str, Formula] = {
    **dict.fromkeys(_IN_PLACE, _pointwise),
    **_named(_MOVES, partial(_each, 0, 0, 0)),
    **_named(_COMPARISONS, partial(_each, 1, 0, 1)),
    **_named("hardtanh", partial(_each, 2, 0, 1)),
    **_named("leaky_relu _prelu_kernel", partial(_each, 1, 1, 1)),
    **_named("glu", partial(_each, 0, 2, 2)),
    **_named("clamp", _clamp),
    **_named("mm bmm mv dot vdot _int_mm", partial(_matrix_product, False)),
    **_named("addmm baddbmm addbmm addmv", partial(_matrix_product, True)),
    **_named("convolution _convolution", _convolution),
    **_named("_trilinear", _bilinear),
    **_named("_scaled_dot_product_flash_attention_for_cpu", _attention),
    **_named("native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_no_training", _batch_norm),
    "native_layer_norm": lambda arguments, y: _standardised(y.numel(), math.prod(arguments[1])),
    "native_group_norm": lambda arguments, y: _standardised(y.numel(), y.numel() // len(y) // arguments[6]),
    **_named("_softmax _log_softmax _safe_softmax", _softmax),
    **_named("_embedding_bag _embedding_bag_forward_only", _bag),
    **_named("cumsum cumprod", _running),
    **_named("sum nansum prod", partial(_reduction, False, 1, 0)),
    **_named("mean", partial(_reduction, False, 1, 1)),
    **_named("linalg_vector_norm logsumexp", partial(_reduction, False, 2, 1)),
    **_named("var std var_mean std_mean", partial(_reduction, False, 4, 2)),
    **_named("amax amin max min argmax argmin any all", partial(_reduction, True, 1, 0)),
    # An interpolated value is a dot product with its neighbours. torch's counter leaves these out of its products.
    **{
        f"upsample_{name}": partial(_each, 0, 2 * taps - 1, dot_steps(taps))
        for name, taps in {"linear1d": 2, "bilinear2d": 4, "trilinear3d": 8, "bicubic2d": 16}.items()
    },
    **{f"max_pool{axes}d_with_indices": partial(_pool, axes, True, False) for axes in (2, 3)},
    **{f"avg_pool{axes}d": partial(_pool, axes, False, False) for axes in (2, 3)},
    **{f"adaptive_max_pool{axes}d": partial(_pool, axes, True, True) for axes in (2, 3)},
    **{f"_adaptive_avg_pool{axes}d": partial(_pool, axes, False, True) for axes in (2, 3)},
}
