"""A causal model's graph, made ready to take its tokens a block at a time.

Every operation but attention must treat each token alone, and attention must see just the tokens so far. A block then
gives the bits of a whole pass, if its attention also gets the earlier keys and values. A constant that follows the
length, such as a table of positions, becomes a lookup by the tokens' positions, which are a second input.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tritlab.ir import compounds, ops, sides
from tritlab.ir.builder import Builder, Value, apply
from tritlab.ir.graph import Graph, Node
from tritlab.ir.structure import TENSOR, Structure
from tritlab.ir.types import InvalidGraphError, TensorType, check
from tritlab.ir.weights import Weights

BLOCK = 128  # tokens
INPUTS = Structure("dict", (TENSOR, TENSOR), ("input_ids", "position_ids"))

_HIDDEN = -1e30  # in a mask
_MIXES = "it mixes tokens, as only scaled_dot_product_attention may"


@dataclass(frozen=True)
class Decoder:
    """The `body` takes ids and positions. The `head` takes its states, of which a session needs only the last."""

    body: Graph
    head: Graph
    context: int

    @property
    def vocabulary(self) -> int:
        """The number of ids that it takes."""
        readers = (node.op for node in self.body.nodes if node.inputs == (self.body.inputs[0],))
        tables = filter(None, map(ops.weights_of, readers))
        return min((table.shape[0] for table in tables), default=self.head.output_shape[1])


def decoder_of(graph: Graph) -> Decoder:
    """Return a graph as a decoder. If it cannot be one, the error tells why."""
    check(graph.lengths, "it has fixed shapes. Compile it with max_length")
    assert graph.lengths
    check(graph.lengths[0] == 1, f"it needs {graph.lengths[0]} tokens at once")
    is_logits = _has_rows_of_tokens(graph.types[graph.outputs[0].value])
    check(is_logits and not graph.outputs[0].batch_axis, "its first output is no row of scores for each token")
    context = graph.language and graph.language.context
    stepper = _Stepper(graph, has_positions=bool(context))
    whole = stepper.builder.graph(stepper.values[graph.outputs[0].value], **stepper.details)
    return Decoder(*_parted(whole), context or graph.lengths[1])


def _growth(shape: Sequence[int]) -> tuple[int, int] | None:
    """Return the one axis that is a multiple of the length, and that multiple."""
    growing = [(axis, side.coefficients) for axis, side in enumerate(shape) if isinstance(side, sides.Side)]
    if len(growing) != 1:
        return None
    axis, terms = growing[0]
    return (axis, terms[1]) if len(terms) == 2 and not terms[0] else None


def _token_axis(shape: Sequence[int]) -> int | None:
    """Return the one axis that is the length."""
    found = _growth(shape)
    return found[0] if found and found[1] == 1 else None


def _has_rows_of_tokens(x: TensorType) -> bool:
    return x.element == "float32" and len(x.shape) == 3 and x.shape[0] == 1 and _token_axis(x.shape) == 1


class _Stepper:
    def __init__(self, graph: Graph, has_positions: bool) -> None:
        assert graph.lengths
        self.builder, self.values = Builder(), list[Value]()
        self._graph, self._length = graph, sides.polynomial((0, 1), BLOCK)
        self.details = {"input_structure": INPUTS, "lengths": (1, BLOCK)}
        self._ids, self._positions = (self.builder.input((self._length,), "int32") for _ in range(2))
        self._looked_up: dict[Value, Value] = {}
        #: Where tokens share an axis with heads: how many times that axis runs through them.
        self._laps: dict[Value, int] = {}
        given = self._inputs(has_positions)
        for value, node in enumerate(graph.nodes):
            self.builder.name = node.name
            try:
                self.values.append(given[value] if value in given else self._node(node, graph.types[value]))
            except InvalidGraphError as error:
                raise InvalidGraphError(f"{node.name:.200} ({type(node.op).__name__}): {error}") from None

    def _inputs(self, has_positions: bool) -> dict[int, Value]:
        graph, given = self._graph, dict[int, Value]()
        for value, name in zip(graph.inputs, graph.input_structure.names("input"), strict=True):
            x = graph.types[value]
            check(len(x.shape) == 2 and _token_axis(x.shape) == 1, f"its input {name} is no sequence")
            if name == "attention_mask":
                given[value] = Value(replace(x, constant=True), np.ones(x.shape, str(x.element)))
                continue
            check(x.element == "int32", f"its input {name} holds no integers")
            given[value] = self._positions if name == "position_ids" else self._ids
        check([*given.values()].count(self._ids) == 1, "it takes other inputs than ids, their mask and positions")
        check(not has_positions or self._positions in given.values(), "it takes no positions")
        return given

    def _node(self, node: Node, y: TensorType) -> Value:
        op, inputs = node.op, [self.values[x] for x in node.inputs]
        if isinstance(op, ops.Constant):
            check(op.is_prefix, "it counts positions from the end of the sequence")
            return Value(y, op.apply())
        if isinstance(op, compounds.Attention):
            return self._attention(op, node)
        if not any(x.builder for x in inputs):
            if not isinstance(op, ops.Pointwise | ops.Reshape | ops.Permute):
                check(_is_by_token(op, inputs[0].shape, y.shape), _MIXES)
            return apply(op, *inputs)
        first = next(x for x in node.inputs if self.values[x].builder)
        check(_is_by_token(op, self._graph.types[first].shape, y.shape), _MIXES)
        laps, *others = {self._laps.get(x, 1) for x in inputs if x.builder}
        check(not others, _MIXES)
        if isinstance(op, ops.Reshape):
            laps = _laps_after(self._graph.types[first].shape, y.shape, laps)
            op = ops.Reshape(tuple(map(self._side, op.shape)))
        result = self.builder.add(op, *map(self._live, inputs))
        self._laps[result] = laps
        return result

    @staticmethod
    def _side(side: int) -> int:
        return sides.polynomial(side.coefficients, BLOCK) if isinstance(side, sides.Side) else side

    def _live(self, x: Value) -> Value:
        if x.array is None or not sides.vary(x.shape):
            return x
        if x not in self._looked_up:
            axis = _token_axis(x.shape)
            check(axis and x.shape[0] == 1, _MIXES)
            assert axis
            rows = np.moveaxis(x.array[0], axis - 1, 0)
            found = apply(ops.Embedding(weights=Weights.pack(rows.reshape(len(rows), -1), None)), self._positions)
            order = [0, *range(2, axis + 1), 1, *range(axis + 1, x.rank)]
            self._looked_up[x] = (
                found.reshape((1, self._length, *rows.shape[1:])).permute(order).to(str(x.type.element))
            )
        return self._looked_up[x]

    def _attention(self, op: compounds.Attention, node: Node) -> Value:
        q, k, v, *masks = (self.values[x] for x in node.inputs)
        check(all(x.builder and x.shape[0] == 1 and _token_axis(x.shape) == 2 for x in (q, k, v)), _MIXES)
        for mask in masks:
            check(mask.array is not None, "its mask depends on the tokens")
            assert mask.array is not None
            sees = np.tri(int(self._graph.types[node.inputs[0]].shape[2]), dtype=bool)
            is_causal = np.where(sees, mask.array == 0, op.causal or mask.array < _HIDDEN).all()
            check(is_causal, "its mask does more, or less, than hide the future. A sliding window must span max_length")
        check(op.causal or masks, "its tokens see later ones")
        shared = [self._unrepeated(x) for x in node.inputs[1:3]]
        k, v = shared if shared[0].shape[1] == shared[1].shape[1] else (k, v)
        return self.builder.add(replace(op, causal=True), q, k, v)

    def _unrepeated(self, value: int) -> Value:
        """Return keys or values before they were repeated for each head that shares them."""
        nodes, x = self._graph.nodes, self.values[value]
        if not isinstance(nodes[value].op, ops.Reshape):
            return x
        picking = nodes[nodes[value].inputs[0]]
        if not isinstance(picking.op, ops.Select) or picking.op.axis != 2 or picking.op.indices.any():
            return x
        source = self.values[picking.inputs[0]]
        return source.reshape((*source.shape[:2], *x.shape[2:])) if source.shape[2:] == (1, *x.shape[2:]) else x


def _is_by_token(op: ops.Op, x: Sequence[int], y: Sequence[int]) -> bool:
    """Tell whether an operation treats each token alone. `x` is the shape of its first input that is no constant."""
    found = _growth(x)
    if not (found and _growth(y)):
        return False
    before = found[0]
    if isinstance(op, ops.Reduce | ops.Select | ops.Slice | ops.Concat):
        return op.axis != before
    if isinstance(op, ops.Mean | ops.AveragePool):
        return before < 2
    if isinstance(op, compounds.Compound | ops.Dense | ops.TableProduct):
        return before < len(x) - 1
    return isinstance(op, ops.Pointwise | ops.Quantize | ops.Reshape | ops.Permute | ops.Embedding | ops.TableRows)


def _laps_after(x: Sequence[int], y: Sequence[int], laps: int) -> int:
    """Return the laps after a reshape. The elements run through the tokens as often as before."""
    before, after = _growth(x), _growth(y)
    assert before
    assert after
    laps, rest = divmod(laps * math.prod(x[: before[0]]), math.prod(y[: after[0]]))
    check(not rest and after[1] % laps == 0, _MIXES)
    return laps


def _parted(graph: Graph) -> tuple[Graph, Graph]:
    """Cut a graph into body and head, at the latest state before the last layer on which alone the rest depends."""
    nodes, types = graph.nodes, graph.types
    needed, cut, has_layer = {graph.outputs[0].value}, graph.outputs[0].value, False
    while not (has_layer and needed == {cut} and _has_rows_of_tokens(types[cut])):
        op = nodes[cut].op
        check(not isinstance(op, ops.Input | compounds.Attention), "its scores come from no last layer")
        has_layer |= op.multiplies
        needed = needed - {cut} | {x for x in nodes[cut].inputs if not types[x].constant}
        cut = max(needed)
    body, head = Builder(), Builder()
    body.nodes, body.types = list(nodes), list(types)
    values = {cut: head.input(types[cut].shape[1:])}
    for value, node in enumerate(nodes):
        head.name = node.name
        if isinstance(node.op, ops.Constant):
            values[value] = Value(types[value], node.op.array)
        elif value > cut and all(x in values for x in node.inputs):
            values[value] = head.add(node.op, *(values[x] for x in node.inputs))
    return (
        body.graph(body.value(cut), input_structure=INPUTS, lengths=graph.lengths),
        head.graph(values[graph.outputs[0].value], lengths=graph.lengths),
    )
