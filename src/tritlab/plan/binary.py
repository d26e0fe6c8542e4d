"""Steps as C structures in this process' memory."""

import ctypes
from dataclasses import fields
from functools import cache
from typing import Any, get_origin, get_type_hints

import numpy as np

from tritlab.plan.steps import Bits, Body, Offset, Struct

_NUMBERS: dict[Any, Any] = {Offset: ctypes.c_ssize_t, Bits: ctypes.c_uint32, float: ctypes.c_float}


@cache
def layout(kind: Any) -> Any:
    """Return the ctypes structure of a subclass of `Struct`."""
    hints = get_type_hints(kind)
    members: list[tuple[str, Any]] = []
    for member in fields(kind):
        if member.metadata.get("in_c", True):
            members.append((member.name.rstrip("_"), _member(hints[member.name])))
            if get_origin(hints[member.name]) is list:
                members.append((f"{member.name}_count", ctypes.c_int))
    return type(kind.c_name, (ctypes.Structure,), {"_fields_": members})


def _member(hint: Any) -> Any:
    if hint in _NUMBERS:
        return _NUMBERS[hint]
    if get_origin(hint) or hint is np.ndarray or issubclass(hint, Body):
        return ctypes.c_void_p
    return layout(hint) if issubclass(hint, Struct) else ctypes.c_int


def encode(root: Struct) -> Any:
    """Return a structure as C reads it. Its attribute `owned` keeps alive all that it points to."""
    owned: list[Any] = []

    def structure(struct: Struct) -> Any:
        kind: Any = type(struct)
        return layout(kind)(*(member(value) for _, value in struct.members()))

    def member(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            owned.append(np.require(value, requirements=["C", "ALIGNED"]))
            return owned[-1].ctypes.data
        if isinstance(value, list | Body):
            items = [structure(item) for item in (value if isinstance(value, list) else [value])]
            owned.append((type(items[0]) * len(items))(*items))
            return ctypes.addressof(owned[-1])
        return structure(value) if isinstance(value, Struct) else value

    encoded = structure(root)
    encoded.owned = owned
    return encoded
