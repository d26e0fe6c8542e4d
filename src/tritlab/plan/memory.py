"""Placing the buffers of a plan in one arena, each in room that nothing else needs while it is alive.

On the host, an expression's result takes the place of a source that it is the last to read, so a shortcut's map is
updated where it lies. On a microcontroller, a step's result may lie over the part of its source that it
has finished with. A layer then takes little more than the larger of the two, not their sum.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from tritlab.ir.limits import MAX_ARENA_BYTES
from tritlab.ir.types import check
from tritlab.plan.steps import Buffer, Geometry, LayerStep, Lead, Map, Offset, PointwiseStep, Step
from tritlab.plan.target import Target

_STARTS = 4  # of the fullest steps, from each of which a placement is tried


@dataclass(frozen=True)
class Placement:
    """The arena's size for one input. The two lists are filled for a target whose scratch memory lies in the arena."""

    size: int
    scratches: list[int]  # where each step's scratch memory begins
    used: list[int]  # by the buffers that are alive during each step


def aligned(count: int, target: Target) -> int:
    return -(-int(count) // target.alignment) * target.alignment


def sliding_lead(
    source: Map, result: Map, pixel_bytes: int, window: Geometry, pool: tuple[int, int], ahead: int
) -> int:
    """Return the lead of a step that may write some pixels `ahead` of the first whose window it still reads."""
    y = (np.arange(result.height) * pool[0] * window.stride_y - window.top).clip(0, source.height - 1)
    x = (np.arange(result.width) * pool[1] * window.stride_x - window.left).clip(0, source.width - 1)
    first_read = (y[:, None] * source.width + x).ravel() * source.pixel_bytes
    still_needed = np.minimum.accumulate(first_read[::-1])[::-1]
    written = np.minimum(np.arange(result.pixels) + ahead, result.pixels)
    return int((written * pixel_bytes - still_needed).max())


def place(steps: Sequence[Step], target: Target) -> Placement:
    """Set the offset of every buffer in the arena. To save memory, a few greedy placements are tried."""
    lives = _Lives(steps, target)
    by_size = np.argsort(-lives.sizes, kind="stable").tolist()
    if target.for_speed:
        offsets = lives.greedy(by_size, upwards=False)
        placement = Placement(int((offsets + lives.sizes).max(initial=target.alignment)), [], [])
        check(
            placement.size <= MAX_ARENA_BYTES,
            f"the tensors of one input are past the limit of {MAX_ARENA_BYTES:,} bytes at a time",
        )
    else:
        alive = [np.flatnonzero((lives.first <= step) & (step <= lives.last)) for step in range(len(steps))]
        fullest = sorted(range(len(steps)), key=lambda step: -lives.sizes[alive[step]].sum())[:_STARTS]
        born = [int((lives.first <= step).sum()) for step in fullest]
        # From a full step, go back to the first buffer and then on to the last.
        orders = [by_size, *([*reversed(range(count)), *range(count, len(by_size))] for count in born)]
        attempts = (lives.greedy(order, upwards) for order in orders for upwards in (False, True))
        scratches = [aligned(step.scratch, target) for step in steps]
        placed = ((_with_scratch(scratches, alive, offsets, lives.sizes, target), offsets) for offsets in attempts)
        placement, offsets = min(placed, key=lambda attempt: attempt[0].size)
    for buffer, offset in zip(lives.buffers, offsets.tolist(), strict=True):
        buffer.offset = Offset(offset)
    for heir, owner in lives.heirs.items():
        heir.offset = owner.offset
    return placement


def _spent(step: Step) -> list[Buffer]:
    body = step.body
    if isinstance(body, LayerStep) and body.epilogue:
        return [buffer for buffer in body.epilogue.spent if buffer is not body.source]
    return body.spent if isinstance(body, PointwiseStep) else []


def _saving(overlap: Lead) -> int:
    result, source, lead = overlap
    return min(result.bytes, source.bytes) - lead


class _Lives:
    """The arena's buffers in the order of their first writing, each with its size and its first and last step."""

    def __init__(self, steps: Sequence[Step], target: Target) -> None:
        first: dict[Buffer, int] = {}
        last: dict[Buffer, int] = {}
        for index, step in enumerate(steps):
            for buffer in (*step.body.writes(), *step.body.reads()):
                if buffer.in_arena:
                    first.setdefault(buffer, index)
                    last[buffer] = index
        #: For a result that takes a source's very place, the buffer that had that place first.
        self.heirs: dict[Buffer, Buffer] = {}
        for index, step in enumerate(steps):
            spent = [buffer for buffer in _spent(step) if last[buffer] == index]
            if spent:
                result = step.body.writes()[0]
                owner = self.heirs[result] = self.heirs.get(spent[0], spent[0])
                last[owner] = last[result]
                del first[result]
        self.buffers = list(first)
        self.first, self.last = (np.array([ends[buffer] for buffer in first], np.int64) for ends in (first, last))
        self.sizes = np.array([aligned(buffer.bytes, target) + target.slack for buffer in first], np.int64)

        numbers = {buffer: number for number, buffer in enumerate(first)}
        # For a result that may lie over a source: that source, and how far after the result it must begin.
        self._over = np.full(len(first), -1)
        self._leads = self.sizes.copy()
        for index, step in enumerate(steps):
            # The overlaps that save most are taken first, and a buffer takes part in one at most.
            paired = set[Buffer]()
            for result, source, lead in sorted(step.leads, key=_saving, reverse=True):
                if result.in_arena and last.get(source) == index and not paired & {result, source}:
                    paired |= {result, source}
                    at = numbers[result]
                    self._over[at] = numbers[source]
                    self._leads[at] = min(self.sizes[at], aligned(max(0, lead), target))

    def greedy(self, order: Iterable[int], upwards: bool) -> np.ndarray:
        """Return offsets, each chosen in turn to widen the arena least: the lowest such, or the highest."""
        offsets, is_placed = np.zeros(len(self.sizes), np.int64), np.zeros(len(self.sizes), bool)
        low = high = 0
        for own in order:
            size = int(self.sizes[own])
            others = np.flatnonzero(is_placed & (self.first <= self.last[own]) & (self.first[own] <= self.last))
            # This buffer may not begin strictly between a `begin` and its `end`.
            begins = offsets[others] - np.where(others == self._over[own], self._leads[own], size)
            ends = offsets[others] + np.where(self._over[others] == own, self._leads[others], self.sizes[others])
            candidates = np.concatenate([[low, high - size], begins, ends])
            barring = np.searchsorted(np.sort(begins), candidates) - np.searchsorted(np.sort(ends), candidates, "right")
            free = candidates[barring <= 0]
            widths = np.maximum(high, free + size) - np.minimum(low, free)
            best = free[widths == widths.min()]
            at = int(best.max() if upwards else best.min())
            offsets[own], is_placed[own] = at, True
            low, high = min(low, at), max(high, at + size)
        return offsets - low


def _with_scratch(
    scratches: list[int], alive: list[np.ndarray], offsets: np.ndarray, sizes: np.ndarray, target: Target
) -> Placement:
    """Give each step the widest gap between its buffers. The last gap ends where the memory does."""
    gaps: list[tuple[int, int]] = []  # of each step, the widest inner one's size and start
    ends, used = [], []
    for buffers in alive:
        widest, end, total = (0, 0), 0, 0
        for begin, size in sorted(zip(offsets[buffers].tolist(), sizes[buffers].tolist(), strict=True)):
            widest = max(widest, (begin - end, end))
            total += max(0, begin + size - max(begin, end))
            end = max(end, begin + size)
        gaps.append(widest)
        ends.append(end)
        used.append(total)
    needs = zip(scratches, gaps, ends, strict=True)
    size = max(end if scratch <= room else end + scratch for scratch, (room, _), end in needs)
    best = [max(gap, (size - end, end)) for gap, end in zip(gaps, ends, strict=True)]
    # Kernels read whole words, and so a little past the last buffer.
    return Placement(size + target.alignment, [at for _, at in best], used)
