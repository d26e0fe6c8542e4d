"""Average pooling and means, with one order of sums: along each row from +0, and then down the rows."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tritlab.functions.definition import Definition
from tritlab.functions.reductions import Dims, axes_of
from tritlab.ir import ops
from tritlab.ir.builder import Value, apply
from tritlab.ir.types import ACROSS_BATCH, check

Spans = list[tuple[int, int]]


def _averaged(x: Value, rows: Spans, columns: Spans, divisors: np.ndarray | None = None) -> Value:
    """Return the average over each span of the last two axes. The divisors are the spans' areas, unless given."""
    tall, wide = np.array(rows, np.int32), np.array(columns, np.int32)
    if divisors is None:
        divisors = np.outer(np.diff(tall), np.diff(wide))
    maps = x if x.rank == 4 else x.reshape((x.shape[0], 1, *x.shape[1:]))
    means = apply(ops.AveragePool(tall, wide, divisors.astype(np.float32)), maps)
    return means.reshape((*x.shape[:-2], len(rows), len(columns)))


def _pair(option: Sequence[int] | int) -> tuple[int, int]:
    return (option, option) if isinstance(option, int) else (option[0], option[-1])


def average_pool(
    x: Value,
    size: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] | int = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Value:
    spans, counts = [], []
    for side, length, step, pad in zip(x.shape[-2:], _pair(size), _pair(stride or size), _pair(padding), strict=True):
        # With ceil_mode the last window may hang over the padding, but it must begin before the input ends.
        begins = range(-pad, min(side, side + pad - length + (step if ceil_mode else 1)), step)
        spans.append([(max(begin, 0), min(begin + length, side)) for begin in begins])
        counts.append([min(begin + length, side + pad) - begin for begin in begins])
    check(all(spans), "its window is larger than its input")
    areas = np.outer(counts[0], counts[1])
    if divisor_override:
        divisors = np.full_like(areas, divisor_override)
    elif count_include_pad:
        divisors = areas
    else:
        divisors = None
    return _averaged(x, spans[0], spans[1], divisors)


def average_along_depth(
    x: Value, size: Sequence[int], stride: Sequence[int], padding: Sequence[int], *rest: Any
) -> Value:
    """Return a 3-D average whose window lies along the depth alone, as a local response norm's does."""
    size, stride, padding = (np.broadcast_to(option, 3).tolist() for option in (size, stride or size, padding))
    check(x.rank == 5 and [*size[1:], *stride[1:], *padding[1:]] == [1, 1, 1, 1, 0, 0], "it averages along three axes")
    y = average_pool(x.reshape((*x.shape[:3], x.shape[3] * x.shape[4])), size[:2], stride[:2], padding[:2], *rest)
    return y.reshape((*y.shape[:3], *x.shape[3:]))


def adaptive_spans(side: int, count: int) -> Spans:
    """Return the windows into which adaptive pooling cuts an axis."""
    return [(i * side // count, -(-(i + 1) * side // count)) for i in range(count)]


def adaptive_average_pool(x: Value, counts: Sequence[int]) -> Value:
    return _averaged(x, adaptive_spans(x.shape[-2], counts[0]), adaptive_spans(x.shape[-1], counts[1]))


def mean(x: Value, dims: Dims = None, keepdim: bool = False) -> Value:
    """Return a mean within each input. The last of its axes are the rows, and all others lie down the map."""
    axes = axes_of(x, dims)
    if x.array is not None and axes[:1] == [0]:  # the batch may be another axis, as where sequences come first
        y = mean(x.reshape((1, *x.shape)), [axis + 1 for axis in axes], keepdim)
        return y.reshape(y.shape[1:])
    check(axes and axes[0], ACROSS_BATCH)
    kept = [axis for axis in range(x.rank) if axis not in axes]
    height, width = math.prod(x.shape[axis] for axis in axes[:-1]), x.shape[axes[-1]]
    channels = math.prod(x.shape[axis] for axis in kept[1:])
    maps = x.to("float32").permute([*kept, *axes]).reshape((x.shape[0], channels, height, width))
    shape = [1 if axis in axes else side for axis, side in enumerate(x.shape) if keepdim or axis in kept]
    return _averaged(maps, [(0, height)], [(0, width)]).reshape(shape)


ROWS = {
    "avg_pool2d": Definition(average_pool),
    "avg_pool3d": Definition(average_along_depth),
    "_adaptive_avg_pool2d": Definition(adaptive_average_pool),
    "mean": Definition(mean),
}
