"""Steps as C structures in this process' memory."""

import ctypes
from dataclasses import fields
from functools import cache
from typing import Any, get_origin, get_type_hints

import numpy as np

from tritlab.ir.sides import Side
from tritlab.plan.steps import Bits, Body, Count, Formulas, Offset, Plan, Struct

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
    if get_origin(hint) or hint in (np.ndarray, Formulas) or issubclass(hint, Body):
        return ctypes.c_void_p
    return layout(hint) if issubclass(hint, Struct) else ctypes.c_int


@cache
def _writers(kind: Any) -> list[tuple[str, str]]:
    """Return each of C's fields in order, and how it is written: as a "number", a "count", a "struct", and so on."""
    hints = get_type_hints(kind, include_extras=True)

    def way(hint: Any) -> str:
        if hint == Count:
            return "count"
        if get_origin(hint) is list:
            return "list"
        member = _member(hint)
        if member is ctypes.c_void_p:
            return "pointer"
        return "struct" if hasattr(member, "_fields_") else "number"

    return [(each.name, way(hints[each.name])) for each in fields(kind) if each.metadata.get("in_c", True)]


def encode(plan: Plan) -> Any:
    """Return a plan as C reads it. Its attribute `owned` keeps alive all that it points to."""
    owned: list[Any] = []
    structures: dict[Struct, Any] = {}
    addresses: dict[int, int | None] = {}  # by the id of what the plan holds

    def structure(struct: Struct) -> Any:
        if struct not in structures:
            structures[struct] = new_structure(struct)
        return structures[struct]

    def new_structure(struct: Struct) -> Any:
        kind: Any = type(struct)
        members = []
        for name, way in _writers(kind):
            value = getattr(struct, name)
            if type(value) is Side:
                assert way == "count", name
                value = plan.formulas.name_of(value)
            elif way == "struct":
                value = structure(value)
            elif way in ("list", "pointer") and value is not None:
                if id(value) not in addresses:
                    addresses[id(value)] = address(value)
                members += [addresses[id(value)], len(value)] if way == "list" else [addresses[id(value)]]
                continue
            members.append(value)
        return layout(kind)(*members)

    def address(value: Any) -> int | None:
        if isinstance(value, Formulas):
            return None if (table := value.array()) is None else address(table)
        if isinstance(value, np.ndarray):
            owned.append(value if value.flags.c_contiguous and value.flags.aligned else value.copy())
            return owned[-1].ctypes.data
        items = [structure(item) for item in (value if isinstance(value, list) else [value])]
        owned.append((type(items[0]) * len(items))(*items))
        return ctypes.addressof(owned[-1])

    encoded = structure(plan)
    encoded.owned = owned
    return encoded
