"""A graph as a microcontroller runs it: the planner's steps, with the layers prepared ahead of time."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from tritlab.errors import InputError
from tritlab.export.c import layers
from tritlab.export.c.bands import Band, banded, leads_in_order
from tritlab.export.c.table import Table, tabulate
from tritlab.ir.graph import Graph
from tritlab.plan import memory
from tritlab.plan.schedule import schedule
from tritlab.plan.steps import Buffer, LayerStep, Offset, PointwiseStep, PoolStep, Step, Type
from tritlab.plan.target import MICROCONTROLLER

_MAX_RAM = 2**31 - 1


@dataclass(frozen=True)
class DevicePlan:
    """The steps in order, and their places in one block of RAM."""

    steps: list[Step]
    placement: memory.Placement
    input_type: str
    lent: dict[Step, Buffer]  # the kernels' scratch memory, of steps that have it in the caller's output


def plan(graph: Graph, input_type: str) -> DevicePlan:
    """Return the plan for float inputs that are given as "float32" or as "uint8"."""
    scheduled = schedule(graph, MICROCONTROLLER)
    pools = _fused_pools(scheduled)
    as_floats = {x for step in scheduled if not isinstance(step.body, PointwiseStep) for x in step.body.reads()}
    steps = []
    for step in scheduled:
        body = step.body
        if isinstance(body, LayerStep):
            steps.append(_layer(step, body, pools.get(body), body.result.in_arena and body.result not in as_floats))
        elif isinstance(body, PointwiseStep):
            table = tabulate(body) if input_type == "uint8" else None
            steps.append(replace(step, body=table) if table else replace(step, leads=leads_in_order(body, [])))
        elif not isinstance(body, PoolStep):
            steps.append(step)
        elif body not in pools.values():
            _check_reach(step.name, body)
            lead = memory.sliding_lead(body.input, body.output, body.output.pixel_bytes, body.window, (1, 1), 1)
            is_one_map = step.units == body.output.pixels
            steps.append(replace(step, leads=[(body.result, body.source, lead)] if is_one_map else []))
    steps = banded(steps)
    lent = _lend_output(steps, len(graph.inputs))
    placement = memory.place(steps, MICROCONTROLLER)
    if placement.size > _MAX_RAM:
        fullest = steps[int(np.argmax(placement.used))]
        raise _refusal(fullest.name, f"it needs {placement.size:,} bytes of RAM")
    return DevicePlan(steps, placement, input_type, lent)


def parts_of(step: Step) -> list[Step]:
    """Return a step, or those of a band."""
    band = step.body
    if not isinstance(band, Band):
        return [step]
    return [*band.layers, *(Step(body, 0, name=step.name) for body in (band.expression, band.mean) if body)]


def kernel_of(step: Step) -> str:
    """Return the name of the code that runs a step."""
    if isinstance(step.body, Band):
        return step.body.first.kernel
    if isinstance(step.body, layers.DeviceLayer):
        return step.body.kernel
    return "table" if isinstance(step.body, Table) else step.kind.name.lower()


def _refusal(name: str, reason: str) -> InputError:
    return InputError(f"cannot export {name} for a microcontroller: {reason}. The host option has no such limit.")


def _check_reach(name: str, body: LayerStep | PoolStep) -> None:
    """Kernels work out where a window lies in an int, even in the padding and a tile past the map's end."""
    window, source = body.window.window, body.input
    height, width = (
        side + sum(window.padding[axis::2]) + layers.LANES * window.stride[axis] + window.dilation[axis]
        for axis, side in enumerate((source.height, source.width))
    )
    if (height * source.width + width) * source.pixel_bytes > _MAX_RAM:
        raise _refusal(name, "with its padding and stride, its windows reach past 2 GiB")


def _fused_pools(steps: list[Step]) -> dict[LayerStep, PoolStep]:
    """Return the pools that the layer before them can take over, by that layer."""
    readers = Counter(buffer for step in steps for buffer in step.body.reads())
    writers = {step.body.result: step.body for step in steps if isinstance(step.body, LayerStep)}
    fused = {}
    for pool in (step.body for step in steps):
        if not isinstance(pool, PoolStep) or pool.source not in writers or readers[pool.source] > 1:
            continue
        layer = writers[pool.source]
        made, read = layer.output, pool.input
        is_same_map = (made.channels, made.height, made.width) == (read.channels, read.height, read.width)
        if is_same_map and read.levels.spacing and layers.can_fuse(pool.window.window):
            fused[layer] = pool
    return fused


def _layer(step: Step, body: LayerStep, pool: PoolStep | None, may_narrow: bool) -> Step:
    weights = body.op.weights
    bits = max(2, layers.digit_bits(weights.levels.count)) if weights.levels else 32
    if weights.size * bits > layers.MAX_BITS:
        raise _refusal(step.name, f"its {weights.size:,} weights take more than 256 MiB")
    _check_reach(step.name, body)
    layer = layers.prepare(body, pool, may_narrow)
    if layer.narrow:
        layer.result.type = Type.INT16
    lead = layer.lead(layer.result.bytes // layer.maps // layer.output.pixels, layer.unread)
    leads = [(layer.result, layer.source, lead)] if layer.maps == 1 else []
    return replace(step, body=layer, scratch=layer.scratch, leads=leads)


def _lend_output(steps: list[Step], inputs: int) -> dict[Step, Buffer]:
    """Move a table's result and scratch memory into the largest float output, for as long as that is free.

    A caller may give one array as the input and the output. So nothing is put there before the inputs have been read,
    except by a table, which goes through them in order.
    """
    writes = [(index, y) for index, step in enumerate(steps) for y in step.body.writes()]
    floats = [y for _, y in writes if y.port >= inputs and y.type == Type.FLOAT32]
    if not floats:
        return {}
    output = max(floats, key=lambda y: y.size)
    busy = min(index for index, y in writes if y.port == output.port)
    read = max((i for i, step in enumerate(steps) if any(0 <= x.port < inputs for x in step.body.reads())), default=0)
    table, used = steps[read].body, 0
    if (
        isinstance(table, Table)
        and table.channels == 1
        and table.result.in_arena
        and table.result.bytes + 3 <= output.bytes
    ):
        readers = [
            (i, part) for i, step in enumerate(steps) for part in parts_of(step) if table.result in part.body.reads()
        ]
        if all(index < busy and isinstance(part.body, layers.DeviceLayer) for index, part in readers):
            table.result.port = output.port
            used = memory.aligned(table.result.bytes, MICROCONTROLLER)
    lent = {}
    for step in steps[read + 1 : busy]:
        kept = step.body.spare if isinstance(step.body, Band) else 0
        if 0 < step.scratch - kept <= output.bytes - used:
            lent[step] = Buffer(offset=Offset(used), port=output.port, size=0)
            step.scratch = kept
    return lent
