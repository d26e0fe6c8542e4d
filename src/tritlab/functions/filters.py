"""Small products with constants, in one order of sums: an anti-aliased network's blur, or a box decoder's bins."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tritlab.functions.definition import Definition
from tritlab.functions.norms import by_channel
from tritlab.functions.reductions import total
from tritlab.ir.builder import Value
from tritlab.ir.types import check

_MAX_TAPS = 49
_MAX_MATRIX = 1024  # elements

#: `matmul` calls one of these, and which one depends on the memory layout.
MATRIX_PRODUCTS = frozenset({"mm", "mv", "bmm"})


def is_small_filter(shape: Sequence[int], groups: int) -> bool:
    """Tell whether a convolution with a weight of this shape has a definition here."""
    return tuple(shape[:2]) == (groups, 1) and int(np.prod(shape[2:])) <= _MAX_TAPS


def _applies(_x: Any, weight: Any, _bias: Any, *options: Any) -> bool:
    *_, is_transposed, _output_padding, groups = options
    return not is_transposed and is_small_filter(weight.shape, groups)


def convolution(x: Value, weight: Value, bias: Value | None, *options: Any) -> Value:
    check(_applies(x, weight, bias, *options) and weight.type.constant, "it is no small fixed filter")
    sizes = weight.shape[2:]
    stride, padding, dilation = (np.broadcast_to(option, len(sizes)).tolist() for option in options[:3])
    for axis, pad in enumerate(padding, start=2):
        x = x.take(axis, np.pad(np.arange(x.shape[axis]), pad, constant_values=-1))
    terms, taps = [], weight.reshape((weight.shape[0], int(np.prod(sizes))))
    for number, tap in enumerate(np.ndindex(sizes)):
        seen = x
        for axis, (place, size, step, gap) in enumerate(zip(tap, sizes, stride, dilation, strict=True), start=2):
            seen = seen.take(axis, range(place * gap, x.shape[axis] - (size - 1 - place) * gap, step))
        terms.append(by_channel(seen, taps.take(1, [number]), None))
    return by_channel(sum(terms[1:], terms[0]), None, bias)


def is_small_matrix(_x: Any, matrix: Any) -> bool:
    return int(np.prod(matrix.shape[-2:])) <= _MAX_MATRIX


def matrix_product(x: Value, matrix: Value) -> Value:
    check(is_small_matrix(x, matrix) and matrix.type.constant, "it is no product with a small constant")
    if matrix.rank == 1:
        return total(x * matrix, -1)
    return total(x.reshape((*x.shape, 1)) * matrix.reshape((*matrix.shape[:-2], 1, *matrix.shape[-2:])), -2)


ROWS = {
    "convolution": Definition(convolution, replaces=_applies),
    **dict.fromkeys(MATRIX_PRODUCTS, Definition(matrix_product, replaces=is_small_matrix)),
}
