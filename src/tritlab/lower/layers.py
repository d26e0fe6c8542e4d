"""Each kind of product as a program's layers, and the rules of torch's own products, which sum floats."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from torch.nn import functional

from tritlab.functions.norms import affine, instance_norm
from tritlab.ir import ops
from tritlab.ir.builder import Value, apply
from tritlab.ir.types import Levels, check
from tritlab.ir.weights import Weights
from tritlab.ir.window import Window
from tritlab.lower.movement import Shape, picked
from tritlab.quant.products import Convolution, Lookup, Product, TransposedConvolution

Padding = tuple[int, int, int, int]  # top, left, bottom, right


def pair(values: Sequence[int], axes: int, neutral: int) -> tuple[int, int]:
    """Return a 1-D or 2-D option as (height, width). torch lets one number stand for both."""
    return (neutral, values[0]) if axes == 1 else (values[0], values[-1])


def sums(x: Value, filters: np.ndarray, levels: Levels | None, product: Product, more: Padding = (0, 0, 0, 0)) -> Value:
    """Return a product's sums. A convolution gets `more` zero padding than its own."""
    if isinstance(product, Lookup):
        return apply(ops.Embedding(weights=Weights.pack(filters, levels)), x)
    if not isinstance(product, Convolution | TransposedConvolution):
        return apply(ops.Dense(weights=Weights.pack(filters, levels)), x)
    axes = filters.ndim - 2
    check(axes <= 2, "it convolves along three axes")
    check(x.rank == filters.ndim, "its input has no batch axis")
    filters = filters if axes == 2 else filters[:, :, None]
    if isinstance(product, TransposedConvolution):
        return _transposed(x, filters, levels, product, axes)
    if product.border:
        x = picked(x, partial(functional.pad, pad=product.border[0], mode=product.border[1]))
    size, dilation = (filters.shape[2], filters.shape[3]), pair(product.dilation, axes, 1)
    if isinstance(product.padding, str):
        # For "same", torch puts the odd pixel after the input.
        tall, wide = 0, 0
        if product.padding == "same":
            tall, wide = ((k - 1) * d for k, d in zip(size, dilation, strict=True))
        own = tall // 2, wide // 2, tall - tall // 2, wide - wide // 2
    else:
        own = (*pair(product.padding, axes, 0), *pair(product.padding, axes, 0))
    top, left, bottom, right = (a + b for a, b in zip(own, more, strict=True))
    window = Window(size, pair(product.stride, axes, 1), dilation, (top, left, bottom, right))
    return apply(ops.Conv(weights=Weights.pack(filters, levels), window=window, groups=product.groups), x)


def _transposed(
    x: Value, filters: np.ndarray, levels: Levels | None, product: TransposedConvolution, axes: int
) -> Value:
    """Return a transposed convolution as a plain one, with a set of output channels for each place within a stride.

    Input i and tap k meet at i * stride + k * dilation. So the output at q * stride + r sums the inputs q - j with the
    taps that lie at j * stride + r. Where there is no such tap, the weight is zero.
    """
    stride, dilation = np.array(pair(product.stride, axes, 1)), np.array(pair(product.dilation, axes, 1))
    padding, extra = np.array(pair(product.padding, axes, 0)), np.array(pair(product.output_padding, axes, 0))
    outputs, inputs, *size = filters.shape
    groups, sides = product.groups, np.array(x.type.map[1:])
    reach = (np.array(size) - 1) * dilation + 1
    taps, wanted = -(-reach // stride), (sides - 1) * stride + reach + extra - 2 * padding

    spread = np.zeros((outputs, inputs, *(taps * stride)), filters.dtype)
    spread[:, :, : reach[0] : dilation[0], : reach[1] : dilation[1]] = filters
    by_place = spread.reshape(groups, outputs // groups, inputs, taps[0], stride[0], taps[1], stride[1])
    weights = by_place[:, :, :, ::-1, :, ::-1].transpose(0, 4, 6, 1, 2, 3, 5).reshape(-1, inputs, *taps)
    if levels and levels.spacing == 2 and not weights.all():
        levels = replace(levels, spacing=1)
    counts = -(-(padding + wanted) // stride)
    after = np.maximum(counts - sides, 0)
    window = Window(tuple(taps.tolist()), padding=(*(taps - 1).tolist(), *after.tolist()))
    y = apply(ops.Conv(weights=Weights.pack(weights, levels), window=window, groups=groups), x)

    rows = x.shape[0]
    height, width = y.type.map[1:]
    down, across = stride.tolist()
    y = y.reshape((rows, groups, down, across, outputs // groups, height, width)).permute([0, 1, 4, 5, 2, 6, 3])
    y = y.reshape((rows, outputs, height * down, width * across))
    y = y.take(2, padding[0] + np.arange(wanted[0])).take(3, padding[1] + np.arange(wanted[1]))
    return y.reshape((rows, outputs, *y.shape[4 - axes :]))


def by_channel(values: Value | None, product: Product, y: Value) -> Value | None:
    """Return a number for each output channel, or one for all, shaped to broadcast against a product's result."""
    if values is None:
        return None
    is_convolution = isinstance(product, Convolution | TransposedConvolution)
    spatial = [1] * (y.rank - 2) if is_convolution else []
    return values.reshape((values.type.size, *spatial))


def _on_floats(x: Value, weight: Value, bias: Value | None, product: Product) -> Value:
    check(weight.array is not None, "its weights depend on the input")
    filters = np.asarray(weight.array)
    if isinstance(product, TransposedConvolution):
        filters = filters.reshape(product.groups, -1, *filters.shape[1:]).swapaxes(1, 2)
        filters = filters.reshape(-1, *filters.shape[2:])
    y = sums(x, filters, None, product)
    return affine(y, None, by_channel(bias, product, y))


def _convolution(_shape: Shape, x: Value, weight: Value, bias: Value | None, *options: Any) -> Value:
    stride, padding, dilation, groups = options
    return _on_floats(x, weight, bias, Convolution(groups, stride, padding, dilation))


def _transposed_convolution(_shape: Shape, x: Value, weight: Value, bias: Value | None, *options: Any) -> Value:
    stride, padding, output_padding, groups, dilation = options
    return _on_floats(x, weight, bias, TransposedConvolution(groups, stride, padding, dilation, output_padding))


def _matmul(_shape: Shape, x: Value, y: Value) -> Value:
    return _on_floats(x, y.permute([1, 0]), None, Product())


RULES: dict[str, Callable[..., Value]] = {
    "linear": lambda _shape, x, weight, bias: _on_floats(x, weight, bias, Product()),
    **dict.fromkeys(["conv1d", "conv2d"], _convolution),
    **dict.fromkeys(["conv_transpose1d", "conv_transpose2d"], _transposed_convolution),
    **dict.fromkeys(["matmul", "mm"], _matmul),
    "embedding": lambda _shape, weight, x, *_: _on_floats(x, weight, None, Lookup()),
    "instance_norm": lambda _shape, *args: instance_norm(*args[:8]),
}
