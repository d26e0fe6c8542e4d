"""torch's operations that only move elements: reshapes, changes of axes, slices, padding and concatenation."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tritlab.ir.builder import Value, concatenate, constant, pointwise
from tritlab.ir.types import ACROSS_BATCH, check

Shape = tuple[int, ...]

_COPIES = "alias", "clone", "contiguous", "detach", "_to_copy", "lift_fresh_copy"
_DROPOUTS = "dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout"
UNCHANGED = *_COPIES, *_DROPOUTS
RESHAPES = "view", "flatten", "unflatten", "_unsafe_view", "reshape", "squeeze", "unsqueeze"

#: Each of these picks entries along some axes, whatever the others hold.
SELECTING = {
    *("constant_pad_nd", "reflection_pad1d", "reflection_pad2d", "replication_pad1d", "replication_pad2d", "pad"),
    *("index_select", "flip", "roll", "repeat", "channel_shuffle"),
    *("upsample_nearest1d", "upsample_nearest2d", "_upsample_nearest_exact1d", "_upsample_nearest_exact2d"),
}


def selection(operation: Any, args: Sequence[Any], batch: int) -> Value:
    """Return the value of an operation of `SELECTING`, whose first argument is a value."""
    x, *rest = args
    options = dict(zip((argument.name for argument in operation._schema.arguments[1:]), rest, strict=True))
    fill = options.pop("value", None)
    return picked(x, lambda coordinates: operation(coordinates, **options), batch, fill or 0.0)


def picked(x: Value, operation: Callable[[Tensor], Tensor], batch: int = 1, fill: float = 0.0) -> Value:
    """Return what a function of tensors makes of x, if it only picks entries and pads with zeros.

    Running it on each axis' own coordinates shows which entries it picks, so torch's rules are not written again.
    """
    shape = (batch * x.shape[0], *x.shape[1:])
    for axis, coordinates in enumerate(torch.meshgrid(*(torch.arange(1.0, side + 1) for side in shape), indexing="ij")):
        places = operation(coordinates.contiguous())
        check(places.dim() == len(shape), "it adds axes")
        lines = places.movedim(axis, 0).reshape(places.shape[axis], -1)
        picks = lines.amax(dim=1)
        check(((lines == picks[:, None]) | (lines == 0)).all(), "it does not treat each axis alone")
        indices = picks.numpy().astype(np.int32) - 1
        if axis or x.type.constant:
            x = (x.to("float32") if (indices < 0).any() else x).take(axis, indices, fill)
        else:
            check(np.array_equal(indices, np.arange(shape[0])), ACROSS_BATCH)
    return x


def _same(_shape: Shape, x: Value, *_: Any, **_options: Any) -> Value:
    return x


def _reshape(shape: Shape, x: Value, *_: Any) -> Value:
    return x.reshape(shape)


def _view(shape: Shape, x: Value, sides: Any) -> Value:
    check(not isinstance(sides, torch.dtype), "it reads the bits of one type as another")
    return x.reshape(shape)


def _dropout(_shape: Shape, x: Value, p: float, train: bool) -> Value:
    check(not (train and p), "it is active in eval mode; pass training=self.training to it")
    return x


def _transpose(_shape: Shape, x: Value, first: int = 0, second: int = -1) -> Value:
    axes = list(range(x.rank))
    axes[first], axes[second] = axes[second], axes[first]
    return x.permute(axes)


def _expand(shape: Shape, x: Value, *_: Any, **_options: Any) -> Value:
    check(x.rank == len(shape) and x.shape[0] == shape[0], ACROSS_BATCH)
    for axis, side in enumerate(shape):
        x = x if x.shape[axis] == side else x.take(axis, [0] * side)
    return x


def _slice(shape: Shape, x: Value, dim: int, start: int | None, end: int | None, step: int) -> Value:
    if dim % x.rank == 0:
        check(shape == x.shape, ACROSS_BATCH)
        return x
    return x.take(dim % x.rank, range(x.shape[dim])[start:end:step])


def _select(shape: Shape, x: Value, dim: int, index: int) -> Value:
    x.type.check_axis(dim % x.rank)
    return x.take(dim % x.rank, [index % x.shape[dim]]).reshape(shape)


def _unbind(shape: Shape, x: Value, dim: int) -> list[Value]:
    return [_select(shape, x, dim, index) for index in range(x.shape[dim])]


def _split(_shape: Shape, x: Value, sizes: int | Sequence[int], dim: int) -> list[Value]:
    axis, side = dim % x.rank, x.shape[dim]
    x.type.check_axis(axis)
    starts = list(range(0, side, sizes) if isinstance(sizes, int) else accumulate(sizes[:-1], initial=0))
    return [x.take(axis, range(start, end)) for start, end in zip(starts, [*starts[1:], side], strict=True)]


def _cat(_shape: Shape, parts: Sequence[Value], dim: int) -> Value:
    elements = {part.type.element for part in parts}
    return concatenate([part if len(elements) == 1 else part.to("float32") for part in parts], dim % parts[0].rank)


def _stack(shape: Shape, parts: Sequence[Value], dim: int) -> Value:
    axis = dim % len(shape)
    check(axis, ACROSS_BATCH)
    return _cat(shape, [part.reshape((*part.shape[:axis], 1, *part.shape[axis:])) for part in parts], axis)


def _copy(shape: Shape, destination: Value, source: Value, *_: Any) -> Value:
    """Return what is written over a tensor, in that tensor's shape."""
    if source.builder:
        return _expand(shape, source)
    return pointwise(lambda _old, new: new, destination, source)


def _slice_scatter(
    shape: Shape, x: Value, part: Value, dim: int, start: int | None, end: int | None, step: int
) -> Value:
    axis, side = dim % x.rank, x.shape[dim]
    if axis == 0:
        check(part.builder and part.shape == shape, ACROSS_BATCH)
        return part
    written = range(side)[start:end:step]
    if step == 1:
        before = [x.take(axis, range(written.start))] if written.start > 0 else []
        after = [x.take(axis, range(written.stop, side))] if written.stop < side else []
        return _cat(shape, [*before, part, *after], axis)
    places = np.arange(side)
    places[written] = side + np.arange(len(written))
    return _cat(shape, [x, part], axis).take(axis, places)


def _select_scatter(shape: Shape, x: Value, part: Value, dim: int, index: int) -> Value:
    axis, start = dim % x.rank, index % x.shape[dim]
    check(axis, ACROSS_BATCH)
    part = part.reshape((*part.shape[:axis], 1, *part.shape[axis:]))
    return _slice_scatter(shape, x, part, axis, start, start + 1, 1)


def _pixel_shuffle(shape: Shape, x: Value, factor: int) -> Value:
    x.type.check_axis(x.rank - 3)
    blocks = x.reshape((int(np.prod(shape[:-3])), shape[-3], factor, factor, *x.shape[-2:]))
    return blocks.permute([0, 1, 4, 2, 5, 3]).reshape(shape)


def _pixel_unshuffle(shape: Shape, x: Value, factor: int) -> Value:
    x.type.check_axis(x.rank - 3)
    blocks = x.reshape((int(np.prod(shape[:-3])), x.shape[-3], shape[-2], factor, shape[-1], factor))
    return blocks.permute([0, 1, 3, 5, 2, 4]).reshape(shape)


def _unfold(shape: Shape, x: Value, dim: int, size: int, step: int) -> Value:
    axis = dim % x.rank
    x.type.check_axis(axis)
    places = np.arange(shape[axis])[:, None] * step + np.arange(size)
    windows = x.take(axis, places.ravel()).reshape((*shape[: axis + 1], size, *shape[axis + 1 : -1]))
    return windows.permute([*range(axis + 1), *range(axis + 2, len(shape)), axis + 1])


def _im2col(shape: Shape, x: Value, *window: Sequence[int]) -> Value:
    """Return `nn.Unfold`'s patches. Its size, dilation, padding and stride each have a height and a width."""
    check(x.rank == 4, ACROSS_BATCH)
    sides: list[int] = []
    for axis, (size, dilation, padding, stride) in enumerate(zip(*window, strict=True), start=2):
        starts = np.arange(-padding, x.shape[axis] + padding - (size - 1) * dilation, stride)
        places = (np.arange(size)[:, None] * dilation + starts).ravel()
        x = x.take(axis, np.where((places >= 0) & (places < x.shape[axis]), places, -1))
        sides += size, len(starts)
    return x.reshape((*x.shape[:2], *sides)).permute([0, 1, 2, 4, 3, 5]).reshape(shape)


RULES: dict[str, Callable[..., Value | list[Value]]] = {
    **dict.fromkeys(_COPIES, _same),
    **dict.fromkeys(_DROPOUTS, _dropout),
    **dict.fromkeys(RESHAPES, _reshape),
    "view": _view,
    "permute": lambda _shape, x, dims: x.permute([dim % x.rank for dim in dims]),
    **dict.fromkeys(["transpose", "t"], _transpose),
    "expand": _expand,
    "slice": _slice,
    "select": _select,
    "unbind": _unbind,
    **dict.fromkeys(["split", "split_with_sizes", "unsafe_split"], _split),
    "cat": _cat,
    "stack": _stack,
    "copy": _copy,
    "fill": lambda _shape, x, value: pointwise(lambda _old, new: new, x, value),
    "slice_scatter": _slice_scatter,
    "select_scatter": _select_scatter,
    "pixel_shuffle": _pixel_shuffle,
    "pixel_unshuffle": _pixel_unshuffle,
    "unfold": _unfold,
    "im2col": _im2col,
    "one_hot": lambda shape, x, _classes: x.reshape((*x.shape, 1)).equals(constant(np.arange(shape[-1]))),
}
