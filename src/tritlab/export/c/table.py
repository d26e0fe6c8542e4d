"""The step from the caller's bytes to quantized values as a table of all its results, which needs no floats."""

from dataclasses import dataclass

import numpy as np

from tritlab.ir import ops
from tritlab.plan.instructions import evaluate
from tritlab.plan.steps import Body, Buffer, Kind, PointwiseStep, Source, Type, python_only

_MAX_TABLES = 4  # of 256 bytes, past which the step's constants take less flash


@dataclass(eq=False)
class Table(Body):
    """A `tl_table` of csrc/device/device.h."""

    channels: int
    pixels: int
    tables: np.ndarray
    stride: int
    source: Buffer = python_only()
    result: Buffer = python_only()

    c_name, kind, code_bytes = "tl_table", Kind.POINTWISE, 58

    def reads(self) -> list[Buffer]:
        return [self.source]

    def writes(self) -> list[Buffer]:
        return [self.result]


def tabulate(step: PointwiseStep) -> Table | None:
    """Return the table of a step that quantizes one input by channel, or None for any other step."""
    given, *others = sorted(step.sources, key=lambda source: source.buffer.constant is not None)
    result, size = step.results[0].buffer, step.size
    levels = result.levels.as_levels()
    if given.buffer.port < 0 or given.buffer.type != Type.FLOAT32 or len(step.results) > 1 or levels is None:
        return None
    channels = size if others else 1
    if len(given.axes) > 1:
        channels = given.axes[-1].side
    is_read_by_channel = _walk(given) in ([(1, 1)], [(1, size), (size // channels, 1), (channels, size // channels)])
    by_channel = all(x.buffer.constant is not None and _walk(x) == [(1, 0), (channels, 1)] for x in others)
    count = channels if others else 1
    if not (is_read_by_channel and by_channel) or count > _MAX_TABLES:
        return None
    every_byte = np.arange(256, dtype=np.float32)[None]
    constants = (source.buffer.constant for source in step.sources)
    (values,) = evaluate(step, [every_byte if each is None else each[:channels, None] for each in constants])
    tables = ops.Quantize(1.0, levels).apply(np.broadcast_to(values, (count, 256))) - levels.low
    stride = 256 if count > 1 else 0
    return Table(channels, size // channels, tables.astype(np.uint8), stride, given.buffer, result)


def _walk(source: Source) -> list[tuple[int, int]]:
    return [(axis.side, axis.stride) for axis in source.axes]
