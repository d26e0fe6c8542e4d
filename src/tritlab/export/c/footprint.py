"""What a graph's C export takes of a microcontroller's flash and RAM, worked out without a compiler."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tritlab.export.c.layers import DeviceLayer
from tritlab.export.c.maps import map_of
from tritlab.export.c.plan import kernel_of, parts_of, plan
from tritlab.ir.graph import Graph
from tritlab.plan.memory import aligned
from tritlab.plan.steps import Body, PointwiseStep, Struct
from tritlab.plan.target import MICROCONTROLLER

#: The most stack that a run was seen to take on a Cortex-M, rounded up.
STACK_BYTES = 1024

# What a layer's kernel brings in besides itself.
_SHARED = {"pairs": "tiles", **dict.fromkeys(["halves", "dots", "depthwise", "floats"], "each_patch")}

# Bytes of the layers' code, as arm-none-eabi-gcc 12.2 builds them at -O2 for a Cortex-M4 with its FPU.
_CODE = {
    "pairs": 2344,
    "halves": 1800,
    "dots": 1700,
    "depthwise": 352,
    "floats": 268,
    "tiles": 1970,
    "each_patch": 2300,
}
_MAP_BYTES, _MAP_LINE_BYTES = 50, 16
_CALL_BYTES = 32


@dataclass(frozen=True)
class StepFootprint:
    """One step of the exported model. A layer's includes its pooling, and the rest of its band."""

    name: str  # of the module that it begins with
    kernel: str
    macs: int
    constant_bytes: int  # an array that several steps share counts for the first
    ram_bytes: int  # of the tensors that are alive meanwhile, and of its scratch memory


@dataclass(frozen=True)
class Footprint:
    """Flash is `constant_bytes + code_bytes`. RAM is `ram_bytes`, the input, the output and `STACK_BYTES`."""

    steps: list[StepFootprint]
    constant_bytes: int  # without the class names
    ram_bytes: int  # what the header states
    code_bytes: int  # an estimate, without the C library's memcpy and memset or any soft floats


def footprint(graph: Graph, input_type: str = "float32") -> Footprint:
    """Return what the export for inputs of "float32" or "uint8" takes, step by step."""
    planned = plan(graph, input_type)
    seen: set[Any] = set()
    steps = []
    for step, used in zip(planned.steps, planned.placement.used, strict=True):
        constant = sum(_constant_bytes(part.body, seen) for part in parts_of(step))
        ram = used + aligned(step.scratch, MICROCONTROLLER)
        steps.append(StepFootprint(step.name, kernel_of(step), step.macs, constant, ram))
    bodies = [part.body for step in planned.steps for part in parts_of(step)]
    kernels = {body.kernel for body in bodies if isinstance(body, DeviceLayer)}
    code = sum(_CODE[piece] for piece in kernels | {_SHARED[kernel] for kernel in kernels})
    code += sum(kind.code_bytes for kind in {type(body) for body in bodies} - {DeviceLayer, PointwiseStep})
    maps = {map_of(body, input_type) for body in bodies if isinstance(body, PointwiseStep)}
    code += sum(_MAP_BYTES + _MAP_LINE_BYTES * each.work for each in maps)
    constants = sum(step.constant_bytes for step in steps)
    return Footprint(steps, constants, planned.placement.size, code + _CALL_BYTES * len(bodies))


def _constant_bytes(body: Body, seen: set[Any]) -> int:
    if isinstance(body, PointwiseStep):  # of which only the arrays are kept
        arrays = [x for x in (body.literals, *(x.constant for x in body.reads())) if x is not None]
        return sum(x.nbytes for x in arrays if _is_new(_contents(x), seen))
    return _own_bytes(body) + sum(size for key, size in _pointed_to(body) if _is_new(key, seen))


def _is_new(key: Any, seen: set[Any]) -> bool:
    is_new = key not in seen
    seen.add(key)
    return is_new


def _own_bytes(struct: Struct) -> int:
    """Return a structure's size on a 32-bit processor, where every number and pointer takes four bytes."""
    values = (value for _, value in struct.members())
    return sum(
        _own_bytes(value) if isinstance(value, Struct) and not isinstance(value, Body) else 4 for value in values
    )


def _pointed_to(struct: Struct) -> Iterator[tuple[Any, int]]:
    """Yield the contents and the size of every array that a structure leads to."""
    for _, value in struct.members():
        if isinstance(value, np.ndarray):
            yield _contents(value), value.nbytes
        elif isinstance(value, list):
            yield _contents(value), sum(map(_own_bytes, value))
        for part in value if isinstance(value, list) else [value]:
            if isinstance(part, Struct):
                yield from _pointed_to(part)


def _contents(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.dtype.name, value.tobytes()
    if isinstance(value, list):
        return tuple(map(_contents, value))
    return (value.c_name, *(_contents(part) for _, part in value.members())) if isinstance(value, Struct) else value
