"""What a model takes of a device, layer by layer: flash, RAM and time. All of it is estimated, and nothing is run."""

from dataclasses import dataclass
from typing import NamedTuple

from tritlab.analysis import kernels
from tritlab.analysis.costs import Cost, Count
from tritlab.analysis.device import Device
from tritlab.analysis.host import CALL
from tritlab.export.c import footprint as export
from tritlab.runtime import Program, graph_of

# What the least firmware adds to an export, as examples/cortex-m links it: newlib's memcpy, memmove and memset, one
# conversion from double and the start-up code; and the stack of the model's caller.
_FIRMWARE_FLASH, _FIRMWARE_STACK = 882 + 194, 256

_ROOFLINE = "the roofline, which supposes code that reaches the device's rates"


@dataclass(frozen=True)
class Footprint:
    """The memory that a model takes on a microcontroller, in all and for each layer."""

    flash_bytes: int
    ram_bytes: int
    flash_by_layer: list[tuple[str, int]]
    ram_by_layer: list[tuple[str, int]]  # what is held while the layer runs
    basis: str


class StepTime(NamedTuple):
    """A layer, or one call of a kernel, on a device."""

    name: str
    arithmetic: str
    operations: int  # of that arithmetic
    moved_bytes: int
    seconds: float
    bound: str  # by "arithmetic" or by "memory"


@dataclass(frozen=True)
class Timing:
    """The time of one input on one core."""

    seconds: float
    steps: list[StepTime]
    bytes_per_second: float  # of the memory that the model runs from
    basis: str


def program_footprint(program: Program, input_type: str) -> Footprint:
    """Return what a firmware takes that does nothing but run the C export."""
    graph = graph_of(program)
    planned = export.footprint(graph, input_type)
    inputs, outputs = [graph.types[value] for value in graph.inputs], [graph.types[y.value] for y in graph.outputs]
    ends = sum(x.size * (1 if input_type == "uint8" and x.element == "float32" else x.element_bytes) for x in inputs)
    ends += sum(y.size * y.element_bytes for y in outputs)
    return Footprint(
        planned.constant_bytes + planned.code_bytes + _FIRMWARE_FLASH,
        planned.ram_bytes + ends + export.STACK_BYTES + _FIRMWARE_STACK,
        [(step.name, step.constant_bytes) for step in planned.steps],
        [(step.name, step.ram_bytes) for step in planned.steps],
        f"the least firmware around the C export, for {input_type} inputs",
    )


def counted_footprint(count: Count) -> Footprint:
    """Return the weights and the most activations held at once, for a model that tritlab does not export."""
    flash = [(layer.name, _shipped(layer, layer.weight_bytes)) for layer in count.layers]
    ram = [(layer.name, _shipped(layer, layer.live_bytes)) for layer in count.layers]
    basis = "weights and live activations, with numbers of at most 32 bits and no code"
    return Footprint(sum(size for _, size in flash), max((size for _, size in ram), default=0), flash, ram, basis)


def program_timing(program: Program, device: Device, input_type: str) -> Timing:
    """Return a program's time by the device's costs for each kernel; where it has none, by its plain rates."""
    if device.flash:
        calls = kernels.on_microcontroller(program, input_type)
    else:
        calls = kernels.on_vectors(program, device.vector_bytes)
    working_set = sum(call.weight_bytes for call in calls) + max(call.tensor_bytes for call in calls)
    speed, steps = _speed(device, working_set), []
    for call in calls:
        moved = call.weight_bytes + call.tensor_bytes
        # Moving the tensors is part of what was fitted.
        streamed = moved if call.cycles(device.kernels) is None else call.weight_bytes
        seconds, bound = _slower(_cycles(call, device) / device.hertz, streamed / speed)
        steps.append(StepTime(call.name, call.arithmetic, call.operations, moved, seconds, bound))
    overhead = device.kernels.get(CALL, {}).get("call", 0) / device.hertz
    fitted = any(call.cycles(device.kernels) is not None for call in calls)
    basis = "the device's costs for tritlab's kernels" if fitted else _ROOFLINE
    return Timing(overhead + sum(step.seconds for step in steps), steps, speed, basis)


def counted_timing(count: Count, device: Device) -> Timing:
    """Return the roofline's time: for each layer, the longer of its arithmetic and its memory traffic."""
    footprint = counted_footprint(count)
    speed, steps = _speed(device, footprint.flash_bytes + footprint.ram_bytes), []
    for layer in count.layers:
        cycles = layer.macs * getattr(device.cycles, layer.arithmetic) + layer.other_operations * device.cycles.other
        cycles += layer.comparisons * (device.cycles.branch if layer.branching else device.cycles.other)
        kind, operations = (layer.arithmetic, layer.macs) if layer.macs else ("other", layer.operations)
        if layer.branching and layer.comparisons > layer.macs:
            kind, operations = "branch", layer.comparisons
        moved = _shipped(layer, layer.moved_bytes)
        steps.append(StepTime(layer.name, kind, operations, moved, *_slower(cycles / device.hertz, moved / speed)))
    return Timing(sum(step.seconds for step in steps), steps, speed, _ROOFLINE)


def _cycles(call: kernels.Workload, device: Device) -> float:
    cycles = call.cycles(device.kernels)
    if cycles is None:
        cycles = call.operations * getattr(device.cycles, call.arithmetic)
    return cycles + (_cycles(call.epilogue, device) if call.epilogue else 0)


def _shipped(layer: Cost, size: int) -> int:
    """scikit-learn keeps 64 bits to a number, and whoever ships such a model keeps 32."""
    return size // 2 if layer.weight_bits == 64 else size


def _speed(device: Device, working_set: int) -> float:
    return device.level_for(working_set)[1].bytes_per_cycle * device.hertz


def _slower(arithmetic: float, memory: float) -> tuple[float, str]:
    return (arithmetic, "arithmetic") if arithmetic >= memory else (memory, "memory")
