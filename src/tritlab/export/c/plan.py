"""A graph as a microcontroller runs it: the planner's steps, with the layers prepared ahead of time."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from tritlab.errors import InputError
from tritlab.export.c import layers
from tritlab.export.c.table import Table, tabulate
from tritlab.ir.graph import Graph
from tritlab.plan import memory
from tritlab.plan.schedule import schedule
from tritlab.plan.steps import LayerStep, PointwiseStep, PoolStep, Step, Type
from tritlab.plan.target import MICROCONTROLLER

_MAX_RAM = 2**31 - 1


@dataclass(frozen=True)
class DevicePlan:
    """The steps in order, and their places in one block of RAM."""

    steps: list[Step]
    placement: memory.Placement


def plan(graph: Graph, input_type: str) -> DevicePlan:
    """Return the plan for float inputs that are given as "float32" or as "uint8"."""
    scheduled = schedule(graph, MICROCONTROLLER)
    pools = _fused_pools(scheduled)
    steps = []
    for step in scheduled:
        body = step.body
        if isinstance(body, LayerStep):
            steps.append(_layer(step, body, pools.get(body)))
        elif isinstance(body, PointwiseStep):
            table = tabulate(body) if input_type == "uint8" else None
            steps.append(replace(step, body=table, scratch=0) if table else replace(step, lead=_lead(body)))
        elif not isinstance(body, PoolStep):
            steps.append(step)
        elif body not in pools.values():
            _check_reach(step.name, body)
            lead = memory.sliding_lead(body.input, body.output, body.window, (1, 1), 1)
            steps.append(replace(step, lead=lead if step.units == body.output.pixels else None))
    placement = memory.place(steps, MICROCONTROLLER)
    if placement.size > _MAX_RAM:
        fullest = steps[int(np.argmax(placement.used))]
        raise _refusal(fullest.name, f"it needs {placement.size:,} bytes of RAM")
    return DevicePlan(steps, placement)


def kernel_of(step: Step) -> str:
    """Return the name of the code that runs a step."""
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
    return {
        layer: pool
        for pool in (step.body for step in steps)
        if isinstance(pool, PoolStep)
        and (layer := writers.get(pool.source))
        and layers.can_fuse(pool.window.window)
        and pool.input.levels.spacing
        and (layer.output.channels, layer.output.height, layer.output.width)
        == (pool.input.channels, pool.input.height, pool.input.width)
        and readers[pool.source] == 1
    }


def _layer(step: Step, body: LayerStep, pool: PoolStep | None) -> Step:
    weights = body.op.weights
    if weights.size * (max(2, layers.digit_bits(weights.levels)) if weights.levels else 32) > layers.MAX_BITS:
        raise _refusal(step.name, f"its {weights.size:,} weights take more than 256 MiB")
    _check_reach(step.name, body)
    layer = layers.prepare(body, pool)
    lead = memory.sliding_lead(
        layer.input, layer.output, layer.window, (layer.pool_height, layer.pool_width), layer.tile
    )
    return replace(step, body=layer, scratch=layer.scratch, lead=lead if layer.maps == 1 else None)


def _lead(step: PointwiseStep) -> int | None:
    """A piece is stored when all of it has been read, so a result may lie over floats that are read in its order."""
    source = step.sources[0]
    is_dense = source.start == 0 and [axis.stride for axis in source.axes] == [1]
    return 0 if is_dense and source.buffer.type == Type.FLOAT32 else None
