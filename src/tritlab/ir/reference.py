"""Running a graph in NumPy, by each operation's own definition. Every backend must give these bits."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from tritlab.ir.graph import Graph
from tritlab.ir.ops import Input
from tritlab.ir.types import OutOfRangeError


def run(graph: Graph, *inputs: np.ndarray) -> list[np.ndarray]:
    """Return the outputs for a batch of each input, of the type that the graph names. All begin with the batch."""
    graph = graph.at(inputs[graph.sequences[0]].shape[1]) if graph.lengths else graph
    wanted = {output.value for output in graph.outputs}
    found = {value: array for value, array in trace(graph, *inputs) if value in wanted}
    return [found[output.value].astype(output.dtype, order="C") for output in graph.outputs]


def trace(
    graph: Graph, *inputs: np.ndarray, instead: Mapping[int, Callable[..., np.ndarray]] | None = None
) -> Iterator[tuple[int, np.ndarray]]:
    """Yield every value in turn, with its number. Some may be worked out by other functions `instead`."""
    values = dict(zip(graph.inputs, inputs, strict=True))
    uses, instead = graph.uses(), instead or {}
    for value, node in enumerate(graph.nodes):
        try:
            if not isinstance(node.op, Input):
                function = instead.get(value, node.op.apply)
                values[value] = function(*(values[source] for source in node.inputs))
        except OutOfRangeError as error:
            raise OutOfRangeError(f"in {node.name}, {error}") from None
        yield value, values[value]
        for source in node.inputs:
            uses[source] -= 1
            if not uses[source]:
                del values[source]
