"""Made-up inputs on which any program can be timed."""

from typing import Any

import numpy as np

from tritlab.ir import ops
from tritlab.ir.graph import Graph
from tritlab.runtime import Program, graph_of


def sample_arrays(graph: Graph, batch: int, length: int | None = None) -> list[np.ndarray]:
    """Return a batch of each input: pixel values for floats, and rows of its table for an embedding's indices.

    Other integers and booleans are ones, since a mask of zeros would leave nothing to work on. Sequences have
    the `length`, or else their longest.
    """
    graph = graph.at(length)
    random, rows, arrays = np.random.default_rng(0), _table_rows(graph), []
    for value in graph.inputs:
        element, shape = str(graph.types[value].element), (batch, *graph.types[value].shape[1:])
        if element == "float32":
            arrays.append(random.integers(256, size=shape, dtype=np.uint8).astype(element))
        elif value in rows:
            arrays.append(random.integers(rows[value], size=shape, dtype=np.int32))
        else:
            arrays.append(np.ones(shape, element))
    return arrays


def as_given(graph: Graph, arrays: list[np.ndarray]) -> Any:
    """Return a batch of each input as `Program.run` takes them."""
    return arrays[0] if len(arrays) == 1 else graph.input_structure.build(iter(arrays))


def sample_input(program: Program, batch: int) -> Any:
    """Return a batch for `program.run`."""
    return as_given(graph_of(program), sample_arrays(graph_of(program), batch))


def _table_rows(graph: Graph) -> dict[int, int]:
    """Return the rows of the smallest table that a value's elements index as they are."""
    rows: dict[int, int] = {}
    for value, node in reversed(list(enumerate(graph.nodes))):
        limit = rows.get(value) if node.op.only_moves else None
        if isinstance(node.op, ops.Embedding):
            limit = node.op.weights.shape[0]
        if limit:
            rows |= {source: min(limit, rows.get(source, limit)) for source in node.inputs}
    return rows
