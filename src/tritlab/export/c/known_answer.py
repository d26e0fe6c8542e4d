"""Inputs and their outputs, by which an exported model checks itself wherever it is built."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from tritlab.errors import InputError
from tritlab.ir import ops, reference
from tritlab.ir.graph import Graph
from tritlab.ir.types import OutOfRangeError


def known_answer(graph: Graph, input_type: str) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Return noise of the size that spreads best over the first quantizer's levels, and the reference's outputs.

    Noise that gives NaN is the last resort, since the bits of a NaN depend on the processor.
    """
    answer = None
    for inputs in sorted(_candidates(graph, input_type), key=lambda inputs: -_spread(graph, inputs)):
        with suppress(OutOfRangeError):
            outputs = reference.run(graph, *inputs)
            answer = [x[0].astype(input_type) if x.dtype == np.float32 else x[0] for x in inputs], outputs
            if not any(np.isnan(y).any() for y in outputs):
                break
    if answer is None:
        raise InputError("cannot write the self-test: on every input that was tried, an integer is out of range.")
    return answer


def _candidates(graph: Graph, input_type: str) -> Iterator[list[np.ndarray]]:
    """Yield one row of each input. Integers, which may be indices, stay small."""
    rng = np.random.default_rng(0)
    noise = [(rng.random(graph.types[value].shape), str(graph.types[value].element)) for value in graph.inputs]
    sizes = [(top + 1.0, False) for top in (255, 16, 1)]
    if input_type == "float32":
        sizes = [(1.0, True), *sizes, *((10.0**power, True) for power in (1, -1, 2, -2, 3, -3, 4))]
    for index, (size, is_signed) in enumerate(sizes):
        floats = [(2 * u - 1) * size if is_signed else np.floor(u * size) for u, _ in noise]
        others = [np.floor(u * 2) if index % 2 == 0 else np.full(u.shape, index // 2 % 2) for u, _ in noise]
        yield [(x if t == "float32" else n).astype(t) for x, n, (_, t) in zip(floats, others, noise, strict=True)]


def _spread(graph: Graph, inputs: list[np.ndarray]) -> float:
    """Return the entropy of the first quantizer's values."""
    if any(isinstance(node.op, ops.Quantize) for node in graph.nodes):
        with suppress(OutOfRangeError):
            values = reference.trace(graph, *inputs)
            codes = next(x for value, x in values if isinstance(graph.nodes[value].op, ops.Quantize))
            shares = np.unique(codes, return_counts=True)[1] / codes.size
            return float(-(shares * np.log(shares)).sum())
    return 0.0
