"""Checking the arrays that a caller gives a program."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tritlab.errors import InputError
from tritlab.ir.graph import Graph
from tritlab.ir.sides import vary
from tritlab.ir.types import EXACT_INTEGERS, TensorType

_PIECE = 1 << 20  # elements that are converted at a time, so that memory does not grow with the batch
_KINDS = {"float32": ("buif", "real numbers"), "int32": ("bui", "integers"), "bool": ("b", "booleans")}


def checked(graph: Graph, given: Any) -> list[np.ndarray]:
    """Return a batch of each input, in order. A program of one input takes it bare, and reads a tuple as a batch."""
    is_bare = len(graph.inputs) == 1 and not (isinstance(given, Mapping) and graph.input_structure.kind == "dict")
    values = [given] if is_bare else graph.input_structure.flatten(given)
    names = _names(graph)
    arrays = [_array(x, graph.types[i], name) for x, i, name in zip(values, graph.inputs, names, strict=True)]
    for array, name in zip(arrays, names, strict=True):
        if len(array) != len(arrays[0]):
            raise InputError(f"the batches differ: {names[0]} has {len(arrays[0])} rows, and {name} has {len(array)}.")
    if graph.lengths:
        _check_lengths({names[place]: arrays[place].shape[1] for place in graph.sequences}, *graph.lengths)
    return arrays


def _check_lengths(lengths: dict[str, int], shortest: int, longest: int) -> None:
    (first, length), *others = lengths.items()
    for name, other in others:
        if other != length:
            raise InputError(f"the sequences differ in length: {first} has {length} entries, and {name} has {other}.")
    if length > longest:
        raise InputError(
            f"{first} has the length {length}, and the program was compiled with max_length={longest}. "
            "Cut the input, or compile with a larger max_length."
        )
    if length < shortest:
        raise InputError(f"{first} has the length {length}, and the program needs at least {shortest}.")


def pieces(graph: Graph, arrays: Sequence[np.ndarray], elements: int) -> Iterator[tuple[slice, list[np.ndarray]]]:
    """Yield the batch in pieces of the graph's own types, each with its rows. One row takes `elements` of memory."""
    size = max(1, _PIECE // elements)
    for start in range(0, len(arrays[0]), size):
        rows = slice(start, start + size)
        inputs = zip(arrays, graph.inputs, _names(graph), strict=True)
        yield rows, [_converted(array[rows], graph.types[value], start, name) for array, value, name in inputs]


def _names(graph: Graph) -> list[str]:
    if len(graph.inputs) == 1:
        return ["the input"]
    return ["the input" + "".join(f"[{key!r}]" for key in path) for path in graph.input_structure.paths()]


def _array(x: Any, tensor: TensorType, name: str) -> np.ndarray:
    try:
        array = np.asarray(x)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{name} is not an array of numbers: {error}") from error
    kinds, noun = _KINDS[str(tensor.element)]
    if array.dtype.kind not in kinds:
        raise InputError(f"{name} must hold {noun}, not {array.dtype}.")
    shape = tensor.shape[1:]
    free = int(vary(shape))  # the length is checked later
    if array.ndim != len(tensor.shape) or array.shape[1 + free :] != shape[free:]:
        hint = ""
        if array.ndim == len(shape) and array.shape[free:] == shape[free:]:
            hint = " For one input, add the batch axis: x[None]."
        elif array.ndim == 4 and (array.shape[3], *array.shape[1:3]) == shape:
            hint = " Channels come first: x.transpose(0, 3, 1, 2)."
        expected = ", ".join(["batch", *map(repr, shape)])
        where = "" if name == "the input" else f" for {name}"
        raise InputError(f"the program takes the shape ({expected}){where}, not {array.shape}.{hint}")
    return array


def _converted(array: np.ndarray, tensor: TensorType, start: int, name: str) -> np.ndarray:
    with np.errstate(over="ignore"):
        piece = np.array(array, str(tensor.element), order="C")
    if tensor.element == "int32":
        fits, problem = np.abs(array.astype(np.float64)) < EXACT_INTEGERS, f"an integer of {EXACT_INTEGERS:,} or more"
    else:
        fits, problem = np.isfinite(piece), "NaN, infinity or a number too large for float32"
    if not fits.all():
        row = start + fits.reshape(len(piece), -1).all(axis=1).argmin()
        where = f"input {row}" if name == "the input" else f"row {row} of {name}"
        raise InputError(f"{where} holds {problem}.")
    return piece
