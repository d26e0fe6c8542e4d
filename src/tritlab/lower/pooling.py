"""torch's max-pooling. Where it also gives the places of the maxima, a program has the maxima alone."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from tritlab.functions.averages import adaptive_spans
from tritlab.ir import ops
from tritlab.ir.builder import Value, apply
from tritlab.ir.types import check
from tritlab.ir.window import Window
from tritlab.lower.layers import pair
from tritlab.lower.movement import Shape


def _max_pool(axes: int, shape: Shape, x: Value, size: Sequence[int], *options: Sequence[int]) -> Value:
    stride, padding, dilation, _ceil_mode = options
    check(len(shape) == axes + 2, "it pools across channels")
    top, left = pair(padding, axes, 0)
    window = Window(pair(size, axes, 1), pair(stride or size, axes, 1), pair(dilation, axes, 1))
    # The far sides get what padding the output's size calls for, which also covers ceil_mode.
    counts, sides = pair(shape[2:], axes, 1), x.type.map[1:]

    def padding_after(axis: int, before: int) -> int:
        reach = (counts[axis] - 1) * window.stride[axis] + (window.size[axis] - 1) * window.dilation[axis] + 1
        return max(0, reach - sides[axis] - before)

    bottom, right = padding_after(0, top), padding_after(1, left)
    return apply(ops.MaxPool(replace(window, padding=(top, left, bottom, right))), x.to("float32"))


def _adaptive_max_pool(_shape: Shape, x: Value, counts: Sequence[int]) -> Value:
    """Uneven windows are first picked out side by side, the shorter ones with their last entry repeated."""
    check(x.rank == len(counts) + 2, "it pools across channels")
    sizes = []
    for axis, count in enumerate(counts, start=2):
        begins, ends = np.array(adaptive_spans(x.shape[axis], count)).T
        sizes.append(int((ends - begins).max()))
        x = x.take(axis, np.minimum(begins[:, None] + np.arange(sizes[-1]), ends[:, None] - 1).ravel())
    size = pair(sizes, len(counts), 1)
    return apply(ops.MaxPool(Window(size, stride=size)), x.to("float32"))


RULES: dict[str, Callable[..., Value]] = {
    **dict.fromkeys(["max_pool1d", "max_pool1d_with_indices"], partial(_max_pool, 1)),
    **dict.fromkeys(["max_pool2d", "max_pool2d_with_indices"], partial(_max_pool, 2)),
    **dict.fromkeys(["adaptive_max_pool1d", "adaptive_max_pool2d"], _adaptive_max_pool),
}
