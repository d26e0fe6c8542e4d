"""Sums in a program's own order, which ReduceSum and AveragePool leave open, and maxima that propagate NaN.

A sum here starts from its first entry, and a program's from +0. The two differ only where this one gives -0.
"""

import math

import numpy as np
from onnx import TensorProto, helper

from tritlab.export.onnx.writer import Operand, Writer, integers
from tritlab.ir.ops import SUM_LANES
from tritlab.ir.sides import vary

_MAX_OVERLAP = 4  # the copies of its input that a pool may make for CumSum


def lane_sum(writer: Writer, x: str, shape: tuple[int, ...], axis: int) -> str:
    """Return the sum along an axis in the order of `Reduce`."""
    side, is_free = int(shape[axis]), vary([shape[axis]])
    lanes = min(SUM_LANES, 1 << (side - 1).bit_length())  # the others would only add zeros
    turns = -(-side // lanes)
    if is_free:
        missing = writer.node("Mod", writer.numbers(lanes * turns - shape[axis]), integers(lanes))
        at_end = np.eye(2 * len(shape), dtype=np.int64)[len(shape) + axis]
        x = writer.node("Pad", x, writer.node("Mul", missing, at_end))
    elif turns * lanes > side:
        x = writer.extend(x, len(shape), axis, count=turns * lanes - side)
    if turns > 1:
        before, after = shape[:axis], shape[axis + 1 :]
        x = writer.reshape(x, (shape[0], math.prod(before[1:]), -1 if is_free else turns, lanes * math.prod(after)))
        x = writer.reshape(sum_in_turn(writer, x, 2), (*before, lanes, *after))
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
        return sum_in_turn(writer, x, axis)
    before, after = (*shape[:axis], len(spans)), shape[axis + 1 :]
    x = writer.reshape(x, (*before, longest, *after))
    return writer.reshape(sum_in_turn(writer, x, axis + 1), (*before, *after))


def sum_in_turn(writer: Writer, x: str, axis: int) -> str:
    """Each entry of CumSum is the one before plus the next term, so its last is the sum in order."""
    sums = writer.node("CumSum", x, np.array(axis, np.int64))
    return writer.node("Slice", sums, integers(-1), integers(2**62), integers(axis))


def product_in_turn(writer: Writer, a: Operand, b: Operand, zeros: str, depth: int, max_terms: float) -> str:
    """Return `MatMul`, as `zeros` of the result's shape plus one outer product after another."""
    if depth <= max_terms and not vary([depth]):
        for k in range(depth):
            zeros = writer.node("Add", zeros, writer.node("Mul", writer.sliced(a, 3, k, 1), writer.sliced(b, 2, k, 1)))
        return zeros
    names = [writer.unreserved(f"{zeros}_{role}") for role in ("before", "column", "row", "term", "after")]
    before, column, row, _, after = (helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in names)
    nodes = helper.make_node("Mul", names[1:3], names[3:4]), helper.make_node("Add", names[0::3], names[4:])
    body = helper.make_graph(nodes, f"{zeros}_step", [before, column, row], [after])
    operands = writer.node("Unsqueeze", a, integers(4)), writer.node("Unsqueeze", b, integers(3))
    return writer.node("Scan", zeros, *operands, body=body, num_scan_inputs=2, scan_input_axes=[3, 2])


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
