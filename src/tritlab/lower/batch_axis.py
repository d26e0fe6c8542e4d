"""Tensors whose batch is not their first axis, such as sequences first, or queries, keys and values in one stack.

A graph has the batch first. So such a tensor is held as one input's part of it, under a new first axis, and the place
of the batch is followed from call to call until it is first again. Counted from the end, its axes keep their numbers.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

from tritlab.functions import DEFINITIONS
from tritlab.functions.products import ATTENTION
from tritlab.ir.builder import Value
from tritlab.ir.types import ACROSS_BATCH, check
from tritlab.lower.movement import RESHAPES, UNCHANGED


class Place(NamedTuple):
    """The axis that holds the batch, and how many times the batch repeats along it."""

    axis: int = 0
    outer: int = 1


FIRST = Place()
_PERMUTES = ("permute", "transpose", "t")
#: Operations that treat all but this many of the last axes alike.
_ON_LAST_AXES = {**dict.fromkeys([*UNCHANGED, "expand", "copy", "fill"], 0), "linear": 1}
_ON_LAST_AXES |= dict.fromkeys(["bmm", "baddbmm", ATTENTION], 2)


@dataclass(frozen=True, eq=False)
class Shifted(Value):
    """A value of the shape (1, *one input's part of a tensor)."""

    place: Place = FIRST


def placed(x: Value, place: Place) -> Value:
    """Return what stands for a tensor, given one input's part of it under a new first axis."""
    return x.reshape(x.shape[1:]) if place == FIRST else Shifted(x.type, None, x.builder, x.index, place)


def lifted(x: Value) -> Value:
    """Return one input's part of a tensor under a new first axis. It undoes `placed`."""
    return Value(x.type, None, x.builder, x.index) if isinstance(x, Shifted) else x.reshape((1, *x.shape))


def along_last_axis(function: Callable[[Value], Value], x: Value) -> Value:
    """Apply a function that treats all other axes alike."""
    if not isinstance(x, Shifted):
        return function(x)
    check(x.place.axis < x.rank - 2 or x.type.element == "int32", ACROSS_BATCH)  # an index gets a new last axis
    return placed(function(lifted(x)), x.place)


def _place(x: Value) -> Place:
    return x.place if isinstance(x, Shifted) else FIRST


def _shape(x: Value) -> tuple[int, ...]:
    """Return the shape of one input's part."""
    return x.shape[1:] if isinstance(x, Shifted) else x.shape


class Call(NamedTuple):
    """An ATen call on one input's parts. Its results have the batch at `place`."""

    arguments: list[Any]
    shape: tuple[int, ...]
    place: Place


def shifted_call(name: str, arguments: dict[str, Any], result: Sequence[int], batch: int) -> Call | None:
    """Return a call with a result of this shape, or None if the batch is first in its operands and stays there."""
    live = [x for x in tree_leaves(arguments) if isinstance(x, Value)]
    if not any(isinstance(x, Shifted) for x in live) and not _moves_batch(name, arguments, live, result):
        return None
    arguments, x, rank = dict(arguments), live[0], len(result)
    given_rank, (axis, outer) = len(_shape(x)), _place(x)
    # `einsum` puts the batch among a product's rows or columns if the other operand, a constant, has no such axis.
    is_by_constant = name == "bmm" and len(live) == 1 and axis == (1 if arguments["self"] is x else 2)
    if name in RESHAPES:
        place = _after_reshape(math.prod(_shape(x)[:axis]) * outer, result, batch)
    elif name in _PERMUTES:
        order = _order(name, arguments, rank)
        place = Place(order.index(axis), outer)
        if name == "permute":
            arguments["dims"] = [0, *(each + 1 for each in order)]
        else:
            first, second = [each - rank for each in range(rank) if order[each] != each] or [-1, -1]
            arguments |= {"dim0": first, "dim1": second}
    elif key := next((key for key in ("dim", "dims") if key in arguments), None):
        check(all(_place(each) == _place(x) for each in live), ACROSS_BATCH)
        if name == "slice" and arguments[key] % rank == axis and result[axis] == batch * _shape(x)[axis]:
            return Call([lifted(x), -1, None, None, 1], lifted(x).shape, _place(x))
        place = Place(_after_dims(arguments, key, axis, given_rank, rank), outer)
    elif name == "embedding" or is_by_constant:
        place = _place(x)
    else:
        place = Place(axis + rank - given_rank, outer)
        check(all(_place(y) == (place.axis - rank + len(_shape(y)), outer) for y in live), ACROSS_BATCH)
        check(place.axis < rank - _last_axes(name, arguments), ACROSS_BATCH)
        given_rank = rank
    check(place.axis < rank and result[place.axis] % (place.outer * batch) == 0, ACROSS_BATCH)

    def own_part(y: Any) -> Any:
        if isinstance(y, Value):
            return lifted(y).reshape((1,) * (1 + given_rank - len(_shape(y))) + _shape(y))
        if not isinstance(y, Tensor) or name in ("embedding", "linear", "index_select"):
            return y
        part = y if is_by_constant else _constant_part(y, axis - len(_shape(x)), outer, batch)
        return part[None] if part.dim() == given_rank > 2 or name in ("cat", "stack") else part

    shape = (1, *(side // batch if each == place.axis else side for each, side in enumerate(result)))
    return Call(list(tree_map(own_part, arguments).values()), shape, place)


def _moves_batch(name: str, arguments: dict[str, Any], live: list[Value], result: Sequence[int]) -> bool:
    if name in _PERMUTES:
        return bool(result) and _order(name, arguments, len(result))[0] != 0
    if name == "stack":
        return bool(arguments["dim"] % len(result) == 0)
    if name in RESHAPES:
        return len(result) > 1 and result[0] == 1
    broadcasts = name == "expand" or (name in DEFINITIONS and DEFINITIONS[name].is_pointwise)
    return broadcasts and any(x.rank < len(result) for x in live)


def _order(name: str, arguments: dict[str, Any], rank: int) -> list[int]:
    if name == "permute":
        return [dim % rank for dim in arguments["dims"]]
    order, first, second = list(range(rank)), arguments.get("dim0", 0), arguments.get("dim1", -1)
    order[first], order[second] = order[second], order[first]
    return order


def _after_reshape(repeats: int, result: Sequence[int], batch: int) -> Place:
    """Return the place of a batch that repeats this many times in the whole tensor."""
    for axis, side in enumerate(result):
        if side % (repeats * batch) == 0:
            return Place(axis, repeats)
        check(repeats % side == 0, ACROSS_BATCH)
        repeats //= side
    return Place(len(result))


def _after_dims(arguments: dict[str, Any], key: str, axis: int, given_rank: int, rank: int) -> int:
    """Return the batch's axis after an operation along others, and count those from the end in the arguments."""
    given, larger = arguments[key], max(given_rank, rank)
    dims = [dim % larger for dim in ([given] if isinstance(given, int) else given or ())]
    check(dims and (rank > given_rank or axis not in dims), ACROSS_BATCH)
    arguments[key] = dims[0] - larger if isinstance(given, int) else [dim - larger for dim in dims]
    if rank > given_rank:
        return axis + 1 if dims[0] <= axis else axis
    return axis - sum(dim < axis for dim in dims) if rank < given_rank else axis


def _last_axes(name: str, arguments: dict[str, Any]) -> int:
    if name == "native_layer_norm":
        return len(arguments["normalized_shape"])
    if name in ("matmul", "mm"):
        other = arguments.get("other", arguments.get("mat2"))
        return 1 if isinstance(other, Tensor) and other.dim() == 2 else 2
    if name in DEFINITIONS and DEFINITIONS[name].is_pointwise:
        return 0
    check(name in _ON_LAST_AXES, "it needs the batch as its first axis")
    return _ON_LAST_AXES[name]


def _constant_part(x: Tensor, from_end: int, outer: int, batch: int) -> Tensor:
    """Return one input's part of a constant that may be written out along the batch's axis."""
    if x.dim() < -from_end or x.shape[from_end] == 1:
        return x
    axis = x.dim() + from_end
    check(x.shape[axis] % (outer * batch) == 0, ACROSS_BATCH)
    parts = x.unflatten(axis, (outer, batch, -1)).unbind(axis + 1)
    is_alike = all(((part == parts[0]) | (part.isnan() & parts[0].isnan())).all() for part in parts)
    check(is_alike, "its constant differs from one input of the batch to the next")
    return parts[0].flatten(axis, axis + 1)
