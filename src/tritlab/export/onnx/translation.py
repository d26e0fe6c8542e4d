"""What ONNX and QONNX share. Quantized values, integers and bools all travel as floats of the same value."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from onnx import TensorProto, ValueInfoProto, helper

from tritlab.export.onnx import pointwise, reductions, special_values
from tritlab.export.onnx.writer import Operand, Writer, integers, valid_text
from tritlab.ir import compounds, ops
from tritlab.ir.graph import Graph
from tritlab.ir.sides import vary
from tritlab.ir.types import EXACT_INTEGERS, Levels, TensorType
from tritlab.ir.weights import Weights
from tritlab.ir.window import Window

_ELEMENTS = {
    "float32": TensorProto.FLOAT,
    "int32": TensorProto.INT32,
    "int64": TensorProto.INT64,
    "bool": TensorProto.BOOL,
}


def by_channel(values: np.ndarray, x: TensorType, axis: int = 1) -> np.ndarray:
    """Return a value for each channel, shaped to broadcast against x."""
    shape = [1] * len(x.shape)
    shape[axis] = -1
    return values.astype(np.float32).reshape(shape)


def _port_names(graph: Graph) -> tuple[list[str], list[str]]:
    """Return the names of the inputs and of the outputs, which must all differ."""
    names: list[str] = []
    for name in map(valid_text, [*graph.input_structure.names("input"), *graph.output_structure.names("output")]):
        while name in names:
            name += "_"
        names.append(name)
    return names[: len(graph.inputs)], names[len(graph.inputs) :]


class Translation(Writer, ABC):
    """The nodes, constants, inputs and outputs of a graph."""

    batch: ClassVar[int | str]  # the first side of each input and output
    keeps_signs: ClassVar[bool]  # of the zeros in its outputs
    largest_input: ClassVar[float]  # up to which it overflows just as the program does
    max_terms: ClassVar[float]  # of an average pool's span or a product's sum that is written out as additions

    def __init__(self, graph: Graph, opset: int) -> None:
        self._input_names, self._output_names = _port_names(graph)
        super().__init__(opset, self._input_names + self._output_names)
        self.graph = graph = compounds.expanded(graph)
        self.sequence = self._input_names[graph.sequences[0]] if graph.lengths else ""
        self.inputs: list[ValueInfoProto] = []
        self.outputs: list[ValueInfoProto] = []
        self.tensors: list[str | np.ndarray] = []  # each value's name, or its array if it is a constant
        self.value = 0  # the one being translated
        self._signed = special_values.signed_values(graph, [y.value for y in graph.outputs if self.keeps_signs])
        self._peaks = special_values.peaks(graph, self.largest_input)

    def translate(self) -> None:
        for node in self.graph.nodes:
            self.value, self.label = len(self.tensors), valid_text(node.name)
            operation = ops.handler(_OPERATIONS, node.op, "the ONNX export")
            self.tensors.append(operation(self, node.op, *(self.tensors[value] for value in node.inputs)))
        for name, output in zip(self._output_names, self.graph.outputs, strict=True):
            self.outputs.append(self._port(name, output.dtype, self.graph.types[output.value], output.batch_axis))
            x = self.tensors[output.value]
            assert isinstance(x, str)
            if output.batch_axis:
                others = range(1, len(self.graph.types[output.value].shape))
                x = self.node("Transpose", x, perm=[*others[: output.batch_axis], 0, *others[output.batch_axis :]])
            if output.dtype != "float32":
                x = self.cast(x, _ELEMENTS[output.dtype])
            elif len(self.graph.outputs) > 1 or not self.nodes or self.nodes[-1].output[0] != x:
                x = self.node("Identity", x)
            self.nodes[-1].output[0] = name

    @property
    def result(self) -> TensorType:
        return self.graph.types[self.value]

    @property
    def sources(self) -> list[TensorType]:
        return [self.graph.types[value] for value in self.graph.nodes[self.value].inputs]

    @property
    def signed(self) -> bool:
        """Whether the sign of a zero in the result matters."""
        return self.value in self._signed

    @property
    def source_peak(self) -> float:
        """A bound on the first input's magnitude, or NaN if it can be NaN."""
        return self._peaks[self.graph.nodes[self.value].inputs[0]]

    @abstractmethod
    def nearest_level(self, u: str, levels: Levels) -> str:
        """Return the level nearest to u. A tie goes up, and NaN takes the lowest."""

    @abstractmethod
    def quantized_weights(self, weights: np.ndarray, levels: Levels) -> str:
        """Return a float tensor of integer weights."""

    @abstractmethod
    def threshold(self, sums: str, thresholds: np.ndarray, levels: Levels, axis: int) -> str:
        """Return the quantized values of integer sums, whose channels lie along `axis`."""

    @abstractmethod
    def wide_sums(self, kind: str, x: str, weights: Operand, levels: Levels, **attributes: Any) -> str:
        """Return a Conv or MatMul of x on `levels` whose sums float32 cannot hold, rounded once."""

    @abstractmethod
    def sums_as_floats(self, x: str) -> str:
        """Return integer sums as floats that later arithmetic must round as written."""

    @abstractmethod
    def argument_as_floats(self, x: str, place: int) -> str:
        """Return an argument of the current `Pointwise`, which is quantized values or integers, as floats."""

    def mirrored_back(self, x: str, levels: Levels) -> str:
        """Return quantized values whose signs were flipped for a pooling, and have been flipped back."""
        return x

    def rows(self, table: np.ndarray, levels: Levels, indices: str) -> str:
        """Return rows of a table of integer weights, as floats."""
        return self.sums_as_floats(self.node("Gather", self.quantized_weights(table, levels), indices))

    def _port(self, name: str, dtype: str, x: TensorType, batch_axis: int = 0) -> ValueInfoProto:
        sides: list[int | str] = [repr(side) if vary([side]) else side for side in x.shape[1:]]
        return helper.make_tensor_value_info(
            name, _ELEMENTS[dtype], [*sides[:batch_axis], self.batch, *sides[batch_axis:]]
        )

    def _with_rows(self, *inputs: str | np.ndarray) -> str:
        """Return one of the inputs that is no constant."""
        return next(str(x) for x, source in zip(inputs, self.sources, strict=True) if not source.constant)

    def _input(self, op: ops.Input) -> str:
        name = self._input_names[len(self.inputs)]
        self.inputs.append(self._port(name, "int64" if op.dtype == "int32" else op.dtype, self.result))
        return name if op.dtype == "float32" else self.cast(name)

    def _constant(self, op: ops.Constant) -> str | np.ndarray:
        x: Any = op.array.astype(np.float32, copy=False)
        for axis, (start, side) in enumerate(zip(op.starts or (), op.shape or (), strict=True)):
            if (start, side) != (0, op.array.shape[axis]):
                x = self.sliced(x, axis, start, side)
        return x

    def _pointwise(self, op: ops.Pointwise, *inputs: str | np.ndarray) -> str:
        arguments = [
            self.argument_as_floats(x, place) if isinstance(x, str) and source.element != "float32" else x
            for place, (x, source) in enumerate(zip(inputs, self.sources, strict=True))
        ]
        return pointwise.translate(self, op.as_floats, arguments, self.sources, self._with_rows(*inputs), self.signed)

    def _quantize(self, op: ops.Quantize, x: str) -> str:
        return self.nearest_level(self.node("Div", x, op.scale), op.levels)

    def _dense(self, op: ops.Dense, x: str) -> str:
        return self._finish(op, self._sums("MatMul", x, op.weights, op.weights.unpack().T))

    def _conv(self, op: ops.Conv, x: str) -> str:
        x, geometry = self._sliding(x, op.window)
        filters = op.weights.unpack().reshape(*op.weights.shape[:2], *geometry["kernel_shape"])
        sums = self._sums("Conv", x, op.weights, filters, group=op.groups, **geometry)
        return self._finish(op, self._unfolded(sums, geometry))

    def _sums(self, kind: str, x: str, weights: Weights, array: np.ndarray, **attributes: Any) -> str:
        array, levels = np.ascontiguousarray(array), self.sources[0].levels
        stored = self.quantized_weights(array, weights.levels) if weights.levels else array
        if levels and weights.largest_sum(levels) > EXACT_INTEGERS:
            return self.wide_sums(kind, x, stored, levels, **attributes)
        return self.node(kind, x, stored, **attributes)

    def _finish(self, op: ops.Layer, sums: str) -> str:
        if op.thresholds is not None and op.levels is not None:
            return self.threshold(sums, op.thresholds, op.levels, op.channel_axis)
        return self.sums_as_floats(sums) if self.sources[0].levels else sums

    def _embedding(self, op: ops.Embedding, x: str) -> str:
        # Gather would count a negative index from the end. One past the table stops the run, as in a program.
        checked = self.node("Where", self.node("Less", x, 0.0), float(op.weights.shape[0]), x)
        indices, table = self.cast(checked, TensorProto.INT64), op.weights.unpack()
        if op.weights.levels:
            return self.rows(table, op.weights.levels, indices)
        return self.node("Gather", table, indices)

    def _sliding(self, x: str, window: Window) -> tuple[str, dict[str, Any]]:
        """Return a window's input and attributes. A sequence becomes an image if the window has rows of padding."""
        source = self.sources[0]
        first = int(len(source.shape) == 3 and window.size[0] == 1 and window.padding[0] == 0)
        geometry = {
            "kernel_shape": window.size[first:],
            "strides": window.stride[first:],
            "dilations": window.dilation[first:],
            "pads": window.padding[first :: first + 1],
        }
        if len(source.shape) == 3 and not first:
            x = self.reshape(x, (source.shape[0], *source.map))
        return x, geometry

    def _unfolded(self, x: str, geometry: dict[str, Any]) -> str:
        return self.reshape(x, self.result.shape) if len(self.result.shape) < 2 + len(geometry["strides"]) else x

    def _max_pool(self, op: ops.MaxPool, x: str) -> str:
        levels = self.result.levels
        if levels is None:
            return self._pool(self.without_nan(x, -np.inf) if math.isnan(self.source_peak) else x, op.window, -np.inf)
        if op.smallest is None:
            return self._pool(x, op.window, float(levels.low))
        sign = by_channel(np.where(op.smallest, -1, 1), self.result)
        pooled = self._pool(self.node("Mul", x, sign), op.window, float(-levels.peak))
        return self.mirrored_back(self.node("Mul", pooled, sign), levels)

    def _pool(self, x: str, window: Window, lowest: float) -> str:
        x, geometry = self._sliding(x, window)
        pads, size = geometry["pads"], geometry["kernel_shape"]
        if any(pad >= side for pad, side in zip(pads, size * 2, strict=True)):  # which ONNX Runtime refuses
            x = self.node("Pad", x, integers(0, 0, *pads[: len(size)], 0, 0, *pads[len(size) :]), lowest)
            geometry["pads"] = (0,) * len(pads)
        pooled = self.node("MaxPool", x, **geometry)
        if self.signed or not math.isfinite(self.source_peak):
            # Asked for indices, a runtime takes a window's values in order and keeps the first largest.
            # ONNX Runtime's other kernel starts from the lowest finite float, which it gives in place of -infinity.
            self.nodes[-1].output.append(self.unreserved(f"{pooled}_indices"))
        return self._unfolded(pooled, geometry)

    def _average_pool(self, op: ops.AveragePool, x: str) -> str:
        source = self.sources[0]
        passes = [(3, op.columns), (2, op.rows)] if len(source.shape) == 4 else [(2, op.columns)]
        for axis, spans in passes:
            x = reductions.span_sums(self, x, source.shape, axis, spans, self.max_terms)
            source = source.with_side(axis, len(spans))
        return self.node("Div", self.plus_zero(x) if self.signed else x, op.divisors.reshape(self.result.shape[2:]))

    def _mean(self, _op: ops.Mean, x: str) -> str:
        sums = reductions.sum_in_turn(self, reductions.sum_in_turn(self, x, 3), 2)
        area = self.cast(self.numbers(math.prod(self.sources[0].shape[2:])))
        return self.node("Div", self.plus_zero(sums) if self.signed else sums, area)

    def _matmul(self, _op: ops.MatMul, a: str | np.ndarray, b: str | np.ndarray) -> str:
        zeros = self.expand(0.0, self.result.shape, self._with_rows(a, b))
        return reductions.product_in_turn(self, a, b, zeros, self.sources[0].shape[3], self.max_terms)

    def _whole_matmul(self, _op: ops.MatMul, a: str | np.ndarray, b: str | np.ndarray) -> str:
        sums = self.node("MatMul", a, b)
        return self.plus_zero(sums) if self.signed else sums

    def _reduce(self, op: ops.Reduce, x: str) -> str:
        match op.kind:
            case "sum":
                x = reductions.lane_sum(self, x, self.sources[0].shape, op.axis)
            case "max":
                x = reductions.maximum(self, x, op.axis, math.isnan(self.source_peak))
            case "argmax":
                x = reductions.argmax(self, x, op.axis, math.isnan(self.source_peak))
            case _:
                raise ops.UnknownOperationError(f"the ONNX export does not know the reduction {op.kind}.")
        return self.plus_zero(x) if self.signed else x

    def _reshape(self, op: ops.Reshape, x: str) -> str:
        return self.reshape(x, op.shape, keeps_rows=op.shape[0] == self.sources[0].shape[0])

    def _permute(self, op: ops.Permute, x: str) -> str:
        return self.node("Transpose", x, perm=op.axes)

    def _select(self, op: ops.Select, x: str) -> str:
        shape = self.sources[0].shape
        if (op.indices < 0).any():
            x = self.extend(x, len(shape), op.axis, float(op.fill_value))
            if vary([shape[op.axis]]):  # Gather counts -1 from the end
                return self.node("Gather", x, op.indices, axis=op.axis)
        return self.take(x, op.axis, np.where(op.indices < 0, shape[op.axis], op.indices))

    def _slice(self, op: ops.Slice, x: str) -> str:
        return self.sliced(x, op.axis, op.start, op.count, op.step)

    def _concat(self, op: ops.Concat, *parts: str | np.ndarray) -> str:
        like, rows = self._with_rows(*parts), self.result.shape[0]
        given = zip(parts, self.sources, strict=True)
        whole = [self.expand(x, (rows, *own.shape[1:]), like) if own.constant else x for x, own in given]
        return self.node("Concat", *whole, axis=op.axis)


_OPERATIONS: dict[type[ops.Op], Callable[..., str | np.ndarray]] = {
    ops.Input: Translation._input,
    ops.Constant: Translation._constant,
    ops.Pointwise: Translation._pointwise,
    ops.Quantize: Translation._quantize,
    ops.Conv: Translation._conv,
    ops.Dense: Translation._dense,
    ops.Embedding: Translation._embedding,
    ops.MaxPool: Translation._max_pool,
    ops.AveragePool: Translation._average_pool,
    ops.Reduce: Translation._reduce,
    ops.Reshape: Translation._reshape,
    ops.Permute: Translation._permute,
    ops.Select: Translation._select,
    ops.Slice: Translation._slice,
    ops.Mean: Translation._mean,
    ops.MatMul: Translation._matmul,
    compounds.WholeMatMul: Translation._whole_matmul,
    ops.Concat: Translation._concat,
}
