"""A plan as it lies in WebAssembly's memory, where each of its numbers and pointers takes four bytes.

The file is little-endian: `MAGIC`, the version, the place of the `tl_plan`, and the place and the count of a table of
the places that hold pointers. Places and pointers count from the start of the file, which its reader moves anywhere.
"""

import struct
from collections.abc import Iterator

import numpy as np

from tritlab.errors import InputError
from tritlab.ir.sides import Side
from tritlab.plan.steps import SLACK, Body, Formulas, Plan, Struct

MAGIC, VERSION = b"TRITWASM", 1

_MAX_BYTES = 2**31 - 1
_HEADER = struct.Struct("<8s4I")


class _Pointer(int):
    """A place in the file."""


def image_of(plan: Plan) -> bytes:
    """Return the file."""
    data = bytearray(_HEADER.size)
    pointers: list[int] = []
    places: dict[bytes, _Pointer] = {}
    if max(plan.arena_bytes, plan.output_bytes) > _MAX_BYTES:
        raise InputError("cannot export to the web: the tensors of one input take more than 2 GiB.")

    def append(contents: bytes, alignment: int) -> _Pointer:
        data.extend(bytes(-len(data) % alignment) + contents)
        if len(data) > _MAX_BYTES:
            raise InputError("cannot export to the web: the weights take more than 2 GiB.")
        return _Pointer(len(data) - len(contents))

    def place_of(value: np.ndarray | list[Struct] | Struct) -> _Pointer:
        if isinstance(value, np.ndarray):
            contents = value.tobytes()
            if contents not in places:
                places[contents] = append(contents, 16)
            return places[contents]
        words = [word for item in (value if isinstance(value, list) else [value]) for word in words_of(item)]
        start = append(
            b"".join(struct.pack("<f", x) if isinstance(x, float) else struct.pack("<I", x % 2**32) for x in words), 4
        )
        pointers.extend(start + 4 * index for index, word in enumerate(words) if isinstance(word, _Pointer))
        return start

    def words_of(structure: Struct) -> Iterator[float]:
        for _, member in structure.members():
            match member.array() if isinstance(member, Formulas) else member:
                case None:
                    yield 0
                case Side() as side:
                    yield plan.formulas.name_of(side)
                case np.ndarray() | list() | Body() as pointed_to:
                    yield place_of(pointed_to)
                case Struct() as part:
                    yield from words_of(part)
                case number:
                    yield number if isinstance(number, float) else int(number)

    start = place_of(plan)
    table = append(np.array(pointers, "<u4").tobytes(), 4)
    _HEADER.pack_into(data, 0, MAGIC, VERSION, start, table, len(pointers))
    return bytes(data) + bytes(SLACK)
