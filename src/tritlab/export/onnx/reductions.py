"""Sums in a program's own order, which ReduceSum and AveragePool leave open, and maxima that NaN wins.

A sum here starts from its first entry, and a program's from +0. The two differ only where this one gives -0.
"""

import math

import numpy as np

from tritlab.export.onnx.writer import Writer
from tritlab.ir.ops import SUM_LANES

_MAX_OVERLAP = 4  # the copies of its input that a pool may make for CumSum


def lane_sum(writer: Writer, x: str, shape: tuple[int, ...], axis: int) -> str:
    """Return the sum along an axis in the order of `Reduce`."""
    side = shape[axis]
    lanes = min(SUM_LANES, 1 << (side - 1).bit_length())  # the others would only add zeros
    turns = -(-side // lanes)
    if turns * lanes > side:
        x = writer.extend(x, len(shape), axis, count=turns * lanes - side)
    if turns > 1:
        before, after = shape[:axis], shape[axis + 1 :]
        x = writer.reshape(x, (shape[0], math.prod(before[1:]), turns, lanes * math.prod(after)))
        x = writer.reshape(_sum_in_turn(writer, x, 2, turns), (*before, lanes, *after))
    while (lanes := lanes // 2) > 0:
        x = writer.node("Add", writer.take(x, axis, range(lanes)), writer.take(x, axis, range(lanes, 2 * lanes)))
    return x


def span_sums(writer: Writer, x: str, shape: tuple[int, ...], axis: int, spans: np.ndarray, max_terms: float) -> str:
    """Return the sum of each span along an axis. Spans of up to `max_terms` entries get one Add for each entry."""
    (begin, end), side = spans.T, shape[axis]
    longest = int((end - begin).max())
    if len(set(end - begin)) > 1:
        x = writer.extend(x, len(shape), axis)

    def places(k: int) -> np.ndarray:
        return np.where(begin + k < end, begin + k, side)

    if longest <= max_terms or len(spans) * longest > _MAX_OVERLAP * side:
        total = writer.take(x, axis, begin)
        for k in range(1, longest):
            total = writer.node("Add", total, writer.take(x, axis, places(k)))
        return total
    entries = np.stack([places(k) for k in range(longest)], axis=1).ravel()
    if not np.array_equal(entries, np.arange(side)):
        x = writer.take(x, axis, entries)
    if len(spans) == 1:
        return _sum_in_turn(writer, x, axis, longest)
    before, after = (*shape[:axis], len(spans)), shape[axis + 1 :]
    x = writer.reshape(x, (*before, longest, *after))
    return writer.reshape(_sum_in_turn(writer, x, axis + 1, longest), (*before, *after))


def _sum_in_turn(writer: Writer, x: str, axis: int, side: int) -> str:
    """Each entry of CumSum is the one before plus the next term, so its last is the sum in order."""
    return writer.take(writer.node("CumSum", x, np.array(axis, np.int64)), axis, [side - 1])


def maximum(writer: Writer, x: str, axis: int, may_be_nan: bool) -> str:
    largest = writer.largest(x, axis)
    if not may_be_nan:
        return largest
    _, has_nan = _find_nan(writer, x, axis)
    return writer.node("Where", has_nan, np.nan, largest)


def argmax(writer: Writer, x: str, axis: int, may_be_nan: bool) -> str:
    if may_be_nan:
        is_nan, has_nan = _find_nan(writer, x, axis)
        x = writer.node("Where", has_nan, is_nan, x)
    return writer.cast(writer.node("ArgMax", x, axis=axis))


def _find_nan(writer: Writer, x: str, axis: int) -> tuple[str, str]:
    """Return 1 at each NaN and 0 elsewhere, and whether there is any along the axis."""
    is_nan = writer.cast(writer.node("IsNaN", x))
    return is_nan, writer.node("Greater", writer.largest(is_nan, axis), 0.0)
