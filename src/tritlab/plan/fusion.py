"""Pointwise operations that run as one step, and how that step reads its sources."""

from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

from tritlab.ir.expression import MAX_INSTRUCTIONS, Expression
from tritlab.ir.sides import vary
from tritlab.plan.instructions import Outline, instructions
from tritlab.plan.steps import MAX_SOURCES, NO_PORT, SLACK, SUMS, Axis, Buffer, PointwiseStep, Result, Source, Type
from tritlab.plan.target import Target
from tritlab.plan.views import Order, View, merged, nest_of

_BLOCK = 128  # elements, a multiple of those that any vector backend takes at once
_LONGEST_PIECE = 768  # elements that a step takes at a time
_REPEATED = 1536  # short rows are taken together up to this many elements


class Fusion:
    """Expressions over `size` elements. Each source has its own walk, so their shapes need not be alike.

    Every fused operation gets a buffer, but only those that another step reads are stored.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self.results: dict[Buffer, int] = {}  # each with the place of its expression
        self._expressions: list[tuple[Expression, tuple[int, ...]]] = []
        self._sources: list[Source] = []
        self._instructions = 0

    def can_take(self, expression: Expression, operands: Sequence[View], order: Order) -> bool:
        """Tell whether an expression can be fused. It must read this step's results in the order they are made."""
        inside = [view for view in operands if view.buffer in self.results]
        return (
            all(view.is_dense(order) and not view.buffer.levels.spacing for view in inside)
            and len(self._sources) + len(operands) - len(inside) <= MAX_SOURCES
            and self._instructions + len(expression.instructions) <= MAX_INSTRUCTIONS
        )

    def add(self, expression: Expression, operands: Sequence[View], order: Order, result: Buffer) -> None:
        """Compute `result` from operands of its shape, with their axes walked in `order`."""
        places = tuple(self.results[x.buffer] if x.buffer in self.results else self._read(x, order) for x in operands)
        self.results[result] = len(self._expressions)
        self._expressions.append((expression, places))
        self._instructions += len(expression.instructions)

    def step(self, is_read: Callable[[Buffer], bool], target: Target) -> PointwiseStep:
        """Return the step. Integers are always stored, since that is where their range is checked."""
        kept = {
            b: place for b, place in self.results.items() if is_read(b) or b.port != NO_PORT or b.type == Type.INT32
        }
        if target.for_speed:
            row, piece = self._pieces()
            placed = [_placed(source, row, piece) for source in self._sources]
        else:
            row = piece = self.size
            placed = self._sources
        given = tuple((source.buffer.port == SUMS, source.target >= 0) for source in placed)
        stored = tuple((place, buffer.type, buffer.levels.as_levels()) for buffer, place in kept.items())
        found = instructions(Outline(tuple(self._expressions), given, stored, target.for_speed))
        for place, register in found.targets.items():
            placed[place].target = register
        buffers, first = [placed[place].buffer for place in found.targets], next(iter(kept))
        spent = (placed[place] for place in found.targets if place in found.overwritable)
        return PointwiseStep(
            sources=[placed[place] for place in found.targets],
            literals=found.literals,
            literals_count=0 if found.literals is None else len(found.literals),
            code=found.code,
            instructions=0 if found.code is None else len(found.code),
            results=list(map(Result, kept, found.slots)),
            row=row,
            piece=piece,
            links=found.links,
            registers=found.registers,
            spent=[x.buffer for x in spent if _lies_like(x, first) and buffers.count(x.buffer) == 1],
            work=found.work,
        )

    def reads(self) -> list[Buffer]:
        return [source.buffer for source in self._sources]

    def _read(self, view: View, order: Order) -> int:
        self._sources.append(
            Source(view.buffer, view.start, _walk(view.batch_stride, view.shape, view.strides, order), 0)
        )
        return -len(self._sources)

    def _pieces(self) -> tuple[int, int]:
        """Return a row, which is the shortest run of any source, and the elements to take at a time."""
        nested = [source for source in self._sources if len(source.axes) > 1]
        runs = (s.axes[-1].side for s in nested if not _is_periodic(s))
        # A source whose runs follow the length is loaded into a register, which suits any piece.
        row = min((run for run in runs if not vary([run])), default=_LONGEST_PIECE if vary([self.size]) else self.size)
        if row <= _REPEATED:
            # Each constant is repeated to a piece's length, so a small step takes few inputs at a time.
            lengths = range(row, min(_REPEATED, max(int(self.size), row, 2 * _BLOCK)) + 1, row)
            return row, min(lengths, key=lambda length: (length % _BLOCK + _BLOCK / 4) / length)
        return row, _LONGEST_PIECE


@lru_cache(maxsize=1024)
def _walk(batch_stride: int, shape: tuple[int, ...], strides: tuple[int, ...], order: Order) -> list[Axis]:
    (_, outermost), *inner = merged([(2, batch_stride), *nest_of(shape, strides, order)])
    return [Axis(1, outermost), *(Axis(*axis) for axis in inner)]


def _is_periodic(source: Source) -> bool:
    """Tell whether a source reads a whole constant again and again."""
    buffer, last = source.buffer, source.axes[-1]
    return buffer.constant is not None and len(source.axes) == 2 and (last.side, last.stride) == (buffer.size, 1)


def _lies_like(source: Source, result: Buffer) -> bool:
    """Tell whether each element of a source would be in the place of the result's."""
    buffer, strides = source.buffer, [axis.stride for axis in source.axes]
    are_floats = all(b.in_arena and b.type == Type.FLOAT32 for b in (buffer, result))
    return are_floats and (buffer.size, source.start, strides) == (result.size, 0, [1])


def _placed(source: Source, row: int, piece: int) -> Source:
    """Return a source with the target -1 if it needs no register. A constant is repeated to that end."""
    buffer, last = source.buffer, source.axes[-1]
    if buffer.port != NO_PORT or buffer.type != Type.FLOAT32 or last.stride != 1:
        return source
    if len(source.axes) == 1 or (piece <= row and last.side % row == 0):
        reach = buffer.size
    elif _is_periodic(source):
        reach = piece if piece >= row and row % last.side == 0 else last.side + piece - 1
    else:
        return source
    if buffer.constant is not None:
        copies, rest = divmod(reach + SLACK // 4, buffer.size)
        repeated = np.concatenate([*[buffer.constant] * copies, buffer.constant[:rest]])
        buffer = Buffer(constant=repeated, size=buffer.size)
    return Source(buffer, source.start, source.axes, -1)


def scratch_bytes(step: PointwiseStep) -> int:
    """Return the room for a step's registers and its slots' addresses. A microcontroller's maps need none."""
    if step.links is None:
        return 0
    slots = len(step.sources) + len(step.results) + step.registers
    return step.registers * -(-4 * step.piece // SLACK) * SLACK + 8 * slots + SLACK
