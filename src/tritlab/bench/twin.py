"""The float baseline, or `Twin`: a program's topology as the float network that one would deploy, for the peers.

Norms and scales are left out, since an exporter folds them into the weights, and each clamp or layer's quantizer
becomes a ReLU, which peers fuse into the layer before it. A function that peers have an operator for becomes that
operator. The weights are random: they do not change a peer's speed.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tritlab.bench.folding import Form, choose
from tritlab.bench.natives import Native, in_primitives
from tritlab.ir import compounds, ops
from tritlab.ir.builder import Value, apply, constant
from tritlab.ir.graph import Graph
from tritlab.ir.types import TensorType
from tritlab.ir.weights import Weights

T = TypeVar("T")

_OPERATORS = {"add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "sqrt": "Sqrt", "abs": "Abs"}
_OPERATORS |= {"floor": "Floor", "max": "Max", "min": "Min"}
_COMPARISONS = {"less": "Less", "equal": "Equal"}
_LARGEST_QUANTIZED = 5e3  # a constant past this is a mask, which is -10,000 in some models


class Port(NamedTuple):
    """An input or an output. Its shape is without the batch."""

    name: str
    shape: tuple[int, ...]
    dtype: str


@dataclass(frozen=True)
class Twin:
    """Operations with ONNX's names and attributes, and a few that `onnx_twin` spells out. Tensors are named."""

    inputs: list[Port] = field(default_factory=list)
    outputs: list[Port] = field(default_factory=list)
    nodes: list[tuple[str, list[str], str, dict[str, Any]]] = field(default_factory=list)  # with output and attributes
    constants: dict[str, np.ndarray] = field(default_factory=dict)
    in_float: set[str] = field(default_factory=set)  # the outputs of the nodes that int8 peers leave in float


def feed_of(inputs: Sequence[T]) -> dict[str, T]:
    """Return a program's inputs by the names that its float baseline has for them."""
    return {f"x{index or ''}": x for index, x in enumerate(inputs)}


def _no_size(_op: ops.Op, x: Value) -> Value:
    return constant(np.ones((1,) * x.rank))


# A float network has no scale for each token. Its layer norms are found again among the primitives, as others are.
_WITHOUT_TOKEN_SCALES: dict[type[ops.Op], Callable[..., Value]] = {
    **dict.fromkeys([compounds.Peak, compounds.Magnitude], _no_size),
    compounds.QuantizeTokens: lambda op, x: apply(ops.Quantize(1.0, op.levels), x),
    compounds.Standardize: lambda op, x: op.formula(x),
    ops.Slice: lambda op, x: apply(op.as_select(), x),
}


def twin_of(graph: Graph) -> Twin:
    """Return the float baseline of a graph."""
    primitives, outputs = in_primitives(compounds.rewritten(graph, _WITHOUT_TOKEN_SCALES))
    writer, types = _Writer(), primitives.types
    inputs = [value for value, node in enumerate(primitives.nodes) if type(node.op) is ops.Input]
    names = {value: name for name, value in feed_of(inputs).items()}
    writer.twin.inputs.extend(_port(name, types[value]) for value, name in names.items())
    for value, (form, sources) in choose(primitives, outputs).items():
        if value in names:
            continue
        op, y, first = primitives.nodes[value].op, types[value], len(writer.twin.nodes)
        operands = [_Tensor(names[source], types[source]) for source in sources]
        if isinstance(form, Native):
            names[value] = writer.native(form, y, *operands)
        elif form is Form.NOTHING:
            names[value] = operands[0].name
        elif form is Form.RELU:
            names[value] = writer.relu(operands[0].name)
        else:
            names[value] = ops.handler(_RULES, op, "the float baseline")(writer, op, y, *operands)
        if form is Form.FORMULA:
            writer.twin.in_float.update(output for _, _, output, _ in writer.twin.nodes[first:])
    for value in outputs:
        is_taken = any(port.name == names[value] for port in (*writer.twin.inputs, *writer.twin.outputs))
        name = writer.add("Identity", names[value]) if is_taken else names[value]
        writer.twin.outputs.append(_port(name, types[value]))
    writer.twin.in_float.update(_masked(writer.twin))
    return writer.twin


def _masked(twin: Twin) -> Iterator[str]:
    """Yield the nodes from a mask up to its softmax. Quantized beside a mask, all other values would be one level."""
    masks = {name for name, array in twin.constants.items() if array.dtype == np.float32 and _is_mask(array)}
    for kind, inputs, output, _ in twin.nodes:
        if kind not in ("Conv", "Linear") and masks.intersection(inputs):
            if kind != "Softmax":
                masks.add(output)
            yield output


def _is_mask(array: np.ndarray) -> bool:
    return not -_LARGEST_QUANTIZED <= array.min() <= array.max() <= _LARGEST_QUANTIZED


def _port(name: str, tensor: TensorType) -> Port:
    return Port(name, tensor.shape[1:], str(tensor.element))


class _Tensor(NamedTuple):
    name: str
    type: TensorType  # the program's: the baseline holds quantized values as floats


class _Writer:
    """Adds each operation's nodes to the baseline, and returns the name of its result."""

    def __init__(self) -> None:
        self.twin = Twin()
        self._random = np.random.default_rng(0)
        self._rectified: set[str] = set()
        self._shared: dict[tuple[Weights, int], tuple[str, str]] = {}  # each layer's weight and bias
        self._rounds_floats = False

    def add(self, kind: str, *inputs: str | np.ndarray, **options: Any) -> str:
        output = f"t{len(self.twin.nodes)}"
        names = [x if isinstance(x, str) else self._constant(x) for x in inputs]
        self.twin.nodes.append((kind, names, output, options))
        return output

    def relu(self, x: str) -> str:
        """Both bounds of a clamp make one ReLU."""
        y = x if x in self._rectified else self.add("Relu", x)
        self._rectified.add(y)
        return y

    def native(self, native: Native, y: TensorType, x: _Tensor) -> str:
        if native.kind == "Relu":
            return self.relu(x.name)
        if native.kind == "LayerNormalization":
            return self._layer_norm(x, native.options["axes"])
        if native.kind == "GroupNormalization":
            gain, shift = self._normal(y.shape[1]), self._normal(y.shape[1])
            return self.add(native.kind, x.name, gain, shift, **native.options, shape=y.shape[1:])
        if native.kind == "Resize":
            return self.add(native.kind, x.name, **native.options, given=x.type.shape[2:], sides=y.shape[2:])
        return self.add(native.kind, x.name, **native.options)

    def constant(self, op: ops.Constant, _y: TensorType) -> str:
        return self._constant(op.array)

    def pointwise(self, op: ops.Pointwise, _y: TensorType, *operands: _Tensor) -> str:
        if op.expression.instructions:
            return op.expression.interpret([x.name for x in operands], self._constant, self._primitive)
        (x,) = operands
        if op.dtype == "bool":  # peers disagree on how a fraction is cast
            floats = x.name if x.type.element != "int32" else self.add("Cast", x.name, to="float32")
            return self.add("Not", self.add("Equal", floats, _number(0)))
        self._rounds_floats |= op.dtype == "int32"
        return x.name if x.type.levels and op.dtype == "float32" else self.add("Cast", x.name, to=op.dtype)

    def quantize(self, _op: ops.Quantize, _y: TensorType, x: _Tensor) -> str:
        return x.name

    def layer(self, op: ops.Conv | ops.Dense, y: TensorType, x: _Tensor) -> str:
        shape, axes = op.weights.shape, len(y.shape) - 2
        key = op.weights, (axes if len(shape) == 4 else 0)
        if key not in self._shared:
            weight = self._normal(*shape[:2], *shape[4 - axes :]) if len(shape) == 4 else self._normal(*shape)
            weight *= np.float32((2 / op.weights.fan_in) ** 0.5)
            self._shared[key] = self._constant(weight), self._constant(self._normal(shape[0]))
        if isinstance(op, ops.Conv):
            sums = self.add("Conv", x.name, *self._shared[key], group=op.groups, **_geometry(op, axes))
        else:
            sums = self.add("Linear", x.name, *self._shared[key], shape=y.shape[1:])
        return self.relu(sums) if op.levels else sums

    def embedding(self, op: ops.Embedding, _y: TensorType, x: _Tensor) -> str:
        indices = x.name
        if self._rounds_floats:  # with other weights, such indices can leave the table
            indices = self.add("Clip", indices, np.array(0, np.int32), np.array(op.weights.shape[0] - 1, np.int32))
        return self.add("Embedding", self._normal(*op.weights.shape), indices)

    def max_pool(self, op: ops.MaxPool, y: TensorType, x: _Tensor) -> str:
        name, axes = x.name, len(y.shape) - 2
        geometry = _geometry(op, axes)
        pads = geometry["pads"]
        if any(2 * pad > size for pad, size in zip(pads, geometry["kernel_shape"] * 2, strict=True)):
            name = self._pad(name, (0, 0, *pads[:axes]), (0, 0, *pads[axes:]), 0.0)  # peers take no wider padding
            geometry["pads"] = (0,) * len(pads)
        return self.add("MaxPool", name, **geometry)

    def average_pool(self, _op: ops.AveragePool, y: TensorType, x: _Tensor) -> str:
        """Add the even windows that give the same output size."""
        name, sides, counts = x.name, x.type.shape[2:], y.shape[2:]
        if max(counts) == 1:
            return self.add("GlobalAveragePool", name)
        strides = [max(1, side // count) for side, count in zip(sides, counts, strict=True)]
        sizes = [side - (count - 1) * stride for side, count, stride in zip(sides, counts, strides, strict=True)]
        for axis, size in enumerate(sizes):
            if size < 1:  # adaptive pooling can enlarge a map
                name = self.add("Gather", name, np.arange(counts[axis]) % sides[axis], axis=axis + 2)
        return self.add("AveragePool", name, kernel_shape=[max(1, size) for size in sizes], strides=strides)

    def reduce(self, op: ops.Reduce, _y: TensorType, x: _Tensor) -> str:
        if op.kind == "argmax":
            return self.add("Cast", self.add("ArgMax", x.name, axis=op.axis), to="int32")
        return self.add({"sum": "ReduceSum", "max": "ReduceMax"}[op.kind], x.name, axis=op.axis)

    def matmul(self, _op: ops.MatMul, _y: TensorType, a: _Tensor, b: _Tensor) -> str:
        return self.add("MatMul", a.name, b.name)

    def attention(self, op: compounds.Attention, y: TensorType, *inputs: _Tensor) -> str:
        q, k, v, *masks = (x.name for x in inputs)
        heads, queries = y.shape[1:3]
        key_heads, keys = inputs[1].type.shape[1:3]
        if key_heads != heads:
            k, v = (self.add("Gather", x, np.arange(heads) * key_heads // heads, axis=1) for x in (k, v))
        if op.causal:
            future = self._constant(np.where(np.tri(queries, keys, dtype=bool), 0, -np.inf).astype(np.float32))
            masks = [self.add("Add", masks[0], future) if masks else future]
        scores = self.add("Mul", self.add("MatMul", q, self.add("Transpose", k, perm=(0, 1, 3, 2))), _number(op.scale))
        if masks:
            scores = self.add("Add", scores, *masks)
        return self.add("MatMul", self.add("Softmax", scores, axis=3), v)

    def reshape(self, op: ops.Reshape, _y: TensorType, x: _Tensor) -> str:
        return self.add("Reshape", x.name, np.array([-1, *op.shape[1:]], np.int64))

    def permute(self, op: ops.Permute, _y: TensorType, x: _Tensor) -> str:
        return self.add("Transpose", x.name, perm=op.axes)

    def select(self, op: ops.Select, y: TensorType, x: _Tensor) -> str:
        indices, side = op.indices.astype(np.int64), x.type.shape[op.axis]
        step = int(indices[1] - indices[0]) if len(indices) > 1 else 1
        if step > 0 and indices[0] >= 0 and (np.diff(indices) == step).all():
            return self.add("Slice", x.name, axis=op.axis, start=int(indices[0]), end=int(indices[-1]) + 1, step=step)
        if padding := op.padding(side):
            before, after = [0] * len(y.shape), [0] * len(y.shape)
            before[op.axis], after[op.axis] = padding
            return self._pad(x.name, before, after, float(op.fill_value))
        return self.add("Gather", x.name, indices.clip(0), axis=op.axis)

    def concat(self, op: ops.Concat, _y: TensorType, *parts: _Tensor) -> str:
        model = next(x.name for x in parts if not x.type.constant)
        names = [self.add("Rows", x.name, model, shape=x.type.shape[1:]) if x.type.constant else x.name for x in parts]
        return self.add("Concat", *names, axis=op.axis)

    def _constant(self, array: np.ndarray | np.float32) -> str:
        name = f"c{len(self.twin.constants)}"
        self.twin.constants[name] = np.asarray(array)
        return name

    def _normal(self, *shape: int) -> np.ndarray:
        return self._random.standard_normal(shape, np.float32)

    def _pad(self, x: str, before: Sequence[int], after: Sequence[int], fill: float) -> str:
        return self.add("Pad", x, np.array([*before, *after], np.int64), _number(fill))

    def _layer_norm(self, x: _Tensor, axes: tuple[int, ...]) -> str:
        """Peers normalise the last axes, so any others are moved there and back."""
        shape, rank = [x.type.shape[axis] for axis in axes], len(x.type.shape)
        order = [*(axis for axis in range(rank) if axis not in axes), *axes]
        name = x.name if order == sorted(order) else self.add("Transpose", x.name, perm=order)
        name = self.add("LayerNormalization", name, self._normal(*shape), self._normal(*shape), axis=rank - len(axes))
        return name if order == sorted(order) else self.add("Transpose", name, perm=np.argsort(order).tolist())

    def _primitive(self, name: str, *x: str) -> str:
        if name in _OPERATORS:
            return self.add(_OPERATORS[name], *x)
        if name in _COMPARISONS:
            return self.add("Cast", self.add(_COMPARISONS[name], *x), to="float32")
        if name == "select":
            return self.add("Where", self.add("Equal", x[0], _number(0)), x[2], x[1])
        if name == "leak":
            return self.add("Where", self.add("Less", _number(0), x[0]), x[0], self.add("Mul", *x))
        if name == "power":
            whole = self.add("Floor", self.add("Clip", x[0], _number(-127), _number(127)))
            return self.add("Exp", self.add("Mul", whole, _number(math.log(2))))
        if name == "exponent":
            logarithm = self.add("Log", self.add("Max", self.add("Abs", x[0]), _number(2.0**-126)))
            return self.add("Floor", self.add("Div", logarithm, _number(math.log(2))))
        raise ops.UnknownOperationError(f"the float baseline does not know the primitive {name}.")


def _number(value: float) -> np.ndarray:
    return np.array(value, np.float32)


def _geometry(op: ops.Conv | ops.MaxPool, axes: int) -> dict[str, tuple[int, ...]]:
    window = op.window
    return {
        "kernel_shape": window.size[-axes:],
        "strides": window.stride[-axes:],
        "dilations": window.dilation[-axes:],
        "pads": window.padding[:2][-axes:] + window.padding[2:][-axes:],
    }


_RULES: dict[type[ops.Op], Callable[..., str]] = {
    ops.Constant: _Writer.constant,
    ops.Pointwise: _Writer.pointwise,
    ops.Quantize: _Writer.quantize,
    ops.Conv: _Writer.layer,
    ops.Dense: _Writer.layer,
    ops.Embedding: _Writer.embedding,
    ops.MaxPool: _Writer.max_pool,
    ops.AveragePool: _Writer.average_pool,
    ops.Reduce: _Writer.reduce,
    ops.Reshape: _Writer.reshape,
    ops.Permute: _Writer.permute,
    ops.Select: _Writer.select,
    ops.MatMul: _Writer.matmul,
    compounds.Attention: _Writer.attention,
    ops.Concat: _Writer.concat,
}
