"""A program: a directed acyclic graph of operations, checked as it is built."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from tritlab.ir import limits
from tritlab.ir.language import Language
from tritlab.ir.ops import Constant, Dense, Input, Layer, Op, weights_of
from tritlab.ir.preprocessing import Preprocessing
from tritlab.ir.sides import Side, at, vary
from tritlab.ir.structure import TENSOR, Structure
from tritlab.ir.types import InvalidGraphError, TensorType, check, check_integers


@dataclass(frozen=True)
class Node:
    """An operation on earlier values. Value i is the result of node i."""

    op: Op
    inputs: tuple[int, ...]
    name: str  # the path of the module that it came from

    def output(self, types: list[TensorType]) -> TensorType:
        """Check this node against the types of the values before it, and return its own."""
        check(isinstance(self.name, str), "its name must be text")
        check_integers("inputs", self.inputs, self.op.arity, 0, len(types) - 1)
        inputs = [types[value] for value in self.inputs]
        constants = [x.constant for x in inputs].count(True)
        check(not constants or (self.op.takes_constants and constants < len(inputs)), "it is applied to a constant")
        output = self.op.output(*inputs)
        limits.check_size(output)
        return output


@dataclass(frozen=True)
class Output:
    """A value that the caller gets, and its NumPy type there. An int32 value may be given as "int64"."""

    value: int
    dtype: str = "float32"
    batch_axis: int = 0  # where the caller gets the batch, as of a recurrent layer's last state


@dataclass(frozen=True, eq=False)
class Graph:
    """Nodes in an order in which they can run. Inputs and outputs are in the order of their structures."""

    nodes: tuple[Node, ...]
    outputs: tuple[Output, ...]
    input_structure: Structure = TENSOR
    output_structure: Structure = TENSOR
    classes: tuple[str, ...] | None = None  # along axis 1 of the first output
    preprocessing: Preprocessing | None = None  # of the first input
    #: The modules in which the model called torch's own function, where the program has tritlab's definition.
    inexact: tuple[str, ...] = ()
    #: The shortest and the longest sequence, if some inputs may have any length between those along axis 1.
    lengths: tuple[int, int] | None = None
    language: Language | None = None
    types: list[TensorType] = field(init=False, repr=False)  # of each value
    inputs: list[int] = field(init=False, repr=False)  # the values of the `Input` nodes

    def __post_init__(self) -> None:
        limits.check_count(len(self.nodes))
        types: list[TensorType] = []
        for node in self.nodes:
            try:
                types.append(node.output(types))
            except InvalidGraphError as error:
                raise InvalidGraphError(f"{node.name!s:.200} ({type(node.op).__name__}): {error}") from None
        object.__setattr__(self, "types", types)
        object.__setattr__(self, "inputs", [i for i, node in enumerate(self.nodes) if isinstance(node.op, Input)])
        computed = ((node, y) for node, y in zip(self.nodes, types, strict=True) if node.inputs)
        limits.check_work(sum(node.op.work(*self.sources(node)) * int(y.size) for node, y in computed))
        limits.check_repeats(self._repeated_weights())
        operands = (self.nodes[value].op for node in self.nodes for value in node.inputs)
        limits.check_tables(op.array.size for op in operands if isinstance(op, Constant))
        self._check_ports()
        self._check_lengths()
        check(len(self.uses().keys() | self.inputs) == len(self.nodes), "a node's result is never used")
        check(isinstance(self.inexact, tuple) and all(isinstance(n, str) for n in self.inexact), "a name must be text")
        if self.preprocessing and self.preprocessing.columns:
            columns = (1, len(self.preprocessing.columns))
            check(types[self.inputs[0]].shape == columns, "its table columns do not fit its input")
        if self.preprocessing and len(self.preprocessing.mean) > 1:
            check(self.input_shape[:1] == (len(self.preprocessing.mean),), "its mean does not fit its input")
        task = self.preprocessing.task if self.preprocessing else "classify"
        if self.classes is not None:
            check(isinstance(self.classes, tuple), "class names must be a list")
            check(all(isinstance(name, str) for name in self.classes), "class names must be text")
            check(
                self.output_shape[:1] == (len(self.classes) + (4 if task == "detect" else 0),),  # and a box
                f"there are {len(self.classes)} class names for an output of shape {self.output_shape}",
            )
        if self.preprocessing and task != "classify":
            self.preprocessing.check_task(self.input_shape, self.output_shape, self.classes or ())

    def _check_ports(self) -> None:
        for structure, count in (self.input_structure, len(self.inputs)), (self.output_structure, len(self.outputs)):
            check(isinstance(structure, Structure), "its structure is malformed")
            check(0 < count == len(structure.paths()), "its inputs and outputs do not fit their structures")
        limits.check_ports(len(self.inputs) + len(self.outputs))
        for output in self.outputs:
            check_integers("output", (output.value,), 1, 0, len(self.nodes) - 1)
            y = self.types[output.value]
            check(not y.levels, "an output cannot be quantized values")
            check(
                output.dtype == y.element or (output.dtype, y.element) == ("int64", "int32"),
                "an output's type is wrong",
            )
            check(not y.constant, "an output does not depend on the input")
            check(y.shape[0] == 1, "an output changes the batch axis, and must have one row for each input")
            check_integers("batch axis", (output.batch_axis,), 1, 0, len(y.shape) - 1)

    def _check_lengths(self) -> None:
        """Sides grow with the length, and slices evenly, so what holds at both ends holds for all lengths between."""
        if self.lengths is None:
            return
        check_integers("lengths", self.lengths, 2, 1, 2**24)
        shapes = [self.types[value].shape for value in self.inputs]
        is_plain = all(not vary(shape) or (_is_length(shape[1]) and not vary(shape[2:])) for shape in shapes)
        check(is_plain and self.sequences and self.lengths[0] < self.lengths[1], "its sequences are malformed")
        shortest, sides = self.lengths[0], {side for x in self.types for side in x.shape}
        growing = (side for side in sides if isinstance(side, Side))
        check(all(at(side, shortest) < at(side, shortest + 1) for side in growing), "a side shrinks with the length")
        self._nodes_at(shortest)

    def _repeated_weights(self) -> int:
        """Return how many weights are packed again for a further node. Plain products of one shape share theirs."""
        layers = [(node, node.op) for node in self.nodes if isinstance(node.op, Layer)]
        packed = {
            (op.weights, self.types[node.inputs[0]] if isinstance(op, Dense) and not op.levels else op)
            for node, op in layers
        }
        distinct = {weights for weights, _ in packed}
        return sum(weights.size for weights, _ in packed) - sum(weights.size for weights in distinct)

    def sources(self, node: Node) -> list[TensorType]:
        """Return the types of a node's inputs."""
        return [self.types[value] for value in node.inputs]

    @property
    def sequences(self) -> list[int]:
        """The places, among the inputs, of those whose axis 1 is the length."""
        return [place for place, value in enumerate(self.inputs) if vary(self.types[value].shape)]

    def at(self, length: int | None = None) -> "Graph":
        """Return the graph for sequences of one length, by default the longest. Its shapes are plain numbers."""
        if self.lengths is None:
            return self
        return replace(self, nodes=self._nodes_at(length or self.lengths[1]), lengths=None)

    def _nodes_at(self, length: int) -> tuple[Node, ...]:
        """Return the nodes at a length. Those that pick along an axis are checked against its side there."""
        nodes, shapes = list(self.nodes), dict[tuple[int, ...], tuple[int, ...]]()
        for value, node in enumerate(self.nodes):
            try:
                if (shape := self.types[value].shape) not in shapes:
                    shapes[shape] = TensorType(tuple(at(side, length) for side in shape), constant=True).shape
                if node.op.follows_length(*self.sources(node)):
                    inputs = [replace(x, shape=shapes[x.shape]) for x in self.sources(node)]
                    nodes[value] = Node(node.op.at(length, *inputs), node.inputs, node.name)
                    nodes[value].op.output(*inputs)
            except InvalidGraphError as error:
                place = f"{node.name:.200} ({type(node.op).__name__}), at length {length}"
                raise InvalidGraphError(f"{place}: {error}") from None
        return tuple(nodes)

    @property
    def input_shape(self) -> tuple[int, ...]:
        """The first input's shape, without the batch."""
        return self.types[self.inputs[0]].shape[1:]

    @property
    def output_shape(self) -> tuple[int, ...]:
        """The first output's shape, without the batch."""
        return self.types[self.outputs[0].value].shape[1:]

    @property
    def is_flat(self) -> bool:
        """Whether there is one input and one output, both of floats, of fixed shapes that begin with the batch."""
        elements = [self.types[value].element for value in self.inputs] + [output.dtype for output in self.outputs]
        return elements == ["float32", "float32"] and not self.lengths and not self.outputs[0].batch_axis

    def uses(self) -> Counter[int]:
        """Return how many times each value is read, by a node or by the caller."""
        return Counter([*(value for node in self.nodes for value in node.inputs), *(y.value for y in self.outputs)])

    def float_layers(self) -> list[str]:
        """Return the names of the layers that sum floats, in an order that need not be torch's."""
        return [n.name for n in self.nodes if isinstance(n.op, Layer) and self.types[n.inputs[0]].levels is None]

    def macs(self, value: int) -> int:
        """Return the multiply-adds that one input costs in the node that makes `value`."""
        node = self.nodes[value]
        return round(node.op.work(*self.sources(node)) * int(self.types[value].size)) if node.op.multiplies else 0

    @property
    def weight_count(self) -> int:
        return sum(weights.size for weights in {weights_of(node.op) for node in self.nodes} if weights)


def _is_length(side: int) -> bool:
    return isinstance(side, Side) and side.coefficients == (0, 1)


def pruned(nodes: Sequence[Node], outputs: Iterable[Output]) -> tuple[tuple[Node, ...], tuple[Output, ...]]:
    """Return the inputs and the nodes that the outputs depend on, and the outputs, renumbered to match."""
    outputs = tuple(outputs)
    needed = {output.value for output in outputs}
    for value in reversed(range(len(nodes))):
        if value in needed or isinstance(nodes[value].op, Input):
            needed.update((value, *nodes[value].inputs))
    numbers = {value: number for number, value in enumerate(sorted(needed))}
    kept = (replace(nodes[value], inputs=tuple(numbers[x] for x in nodes[value].inputs)) for value in numbers)
    return tuple(kept), tuple(replace(output, value=numbers[output.value]) for output in outputs)
