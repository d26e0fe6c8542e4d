"""Which operations a float network keeps of a program's, once an exporter has folded its scales and norms away."""

from collections import Counter
from enum import Enum, auto
from typing import NamedTuple

from tritlab.bench.natives import Native, recognise
from tritlab.ir import ops
from tritlab.ir.builder import Builder
from tritlab.ir.expression import Expression

_NORMS = ("LayerNormalization", "GroupNormalization")
#: Functions that are not finite on some of the numbers that they could meet without the scale before them.
_PARTIAL = ("Exp", "Log")


class Form(Enum):
    """What stands for a node, unless a native operator does."""

    ITSELF = auto()
    #: A primitive of a function that no peer has. No exporter would quantize its operands.
    FORMULA = auto()
    NOTHING = auto()
    RELU = auto()


class Choice(NamedTuple):
    form: Form | Native
    inputs: tuple[int, ...]


def choose(graph: Builder, outputs: list[int]) -> dict[int, Choice]:
    """Return what becomes of each value that the outputs still need, in order. The graph is `in_primitives`.

    A scale or a shift is dropped where the layer before it can absorb it, or where nothing after it needs it. A
    formula does need it: without its epsilon, a norm would divide by zero.
    """
    uses = Counter([*outputs, *(value for node in graph.nodes for value in node.inputs)])
    # Whether no such formula depends on the value, so that it may lose its scale.
    is_free = {value: graph.types[value].element == "float32" for value in outputs}
    choices = {}
    for value in reversed(range(len(graph.nodes))):
        if value in is_free:
            choices[value], frees = _choice(graph, value, is_free[value], uses)
            is_free |= {source: frees and is_free.get(source, True) for source in choices[value].inputs}
    return dict(reversed(choices.items()))


def _primitive_of(expression: Expression) -> str | None:
    """Return the one primitive of a node, or None for a conversion."""
    return expression.instructions[0][0] if expression.instructions else None


def _choice(graph: Builder, value: int, is_free: bool, uses: Counter[int]) -> tuple[Choice, bool]:
    """Return a node's form, and whether its inputs may lose their scales."""
    node = graph.nodes[value]
    if found := recognise(graph, value):
        native, source = found
        return Choice(native, (source,)), is_free and native.kind not in _PARTIAL
    if type(node.op) is not ops.Pointwise:
        return Choice(Form.ITSELF, node.inputs), is_free or isinstance(node.op, ops.Layer | ops.Quantize)
    primitive, operand = _primitive_of(node.op.expression), _lone_operand(graph, value)
    if operand is not None and _is_affine(graph, value):
        by_channel = all(graph.types[x].size == max(graph.types[x].shape) for x in node.inputs if x != operand)
        if (is_free and by_channel) or _follows_weights(graph, operand, uses, by_channel):
            return Choice(Form.NOTHING, (operand,)), is_free
    if is_free and operand is not None and primitive in ("max", "min", "leak"):
        return Choice(Form.RELU, (operand,)), True
    if is_free and primitive in ("add", "subtract", "multiply"):
        return Choice(Form.ITSELF, node.inputs), True
    return Choice(Form.FORMULA, node.inputs), is_free and primitive is None and node.op.dtype == "float32"


def _lone_operand(graph: Builder, value: int) -> int | None:
    """Return what a primitive reads once, if all else is constant."""
    node = graph.nodes[value]
    assert isinstance(node.op, ops.Pointwise)
    slots = [slot for _, *operands in node.op.expression.instructions for slot in operands]
    operands = [node.inputs[slot] for slot in slots if slot < len(node.inputs)]
    live = [x for x in operands if not graph.types[x].constant]
    return live[0] if len(live) == 1 and graph.types[live[0]].shape == graph.types[value].shape else None


def _is_affine(graph: Builder, value: int) -> bool:
    node = graph.nodes[value]
    if type(node.op) is not ops.Pointwise or _lone_operand(graph, value) is None:
        return False
    primitive, first, *_ = node.op.expression.instructions[0]
    is_dividend = first < len(node.inputs) and not graph.types[node.inputs[first]].constant
    return primitive in ("add", "subtract", "multiply") or (primitive == "divide" and is_dividend)


def _follows_weights(graph: Builder, value: int, uses: Counter[int], by_channel: bool) -> bool:
    """Tell whether a layer or a norm, whose weights can take in a scale, leads to this value and nowhere else."""
    while uses[value] == 1 and _is_affine(graph, value):
        value = next(x for x in graph.nodes[value].inputs if not graph.types[x].constant)
    if uses[value] > 1:
        return False
    if isinstance(graph.nodes[value].op, ops.Weighted):
        return by_channel
    found = recognise(graph, value)
    return found is not None and found[0].kind in _NORMS
