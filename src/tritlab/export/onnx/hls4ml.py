"""QONNX as hls4ml reads it: Quant activations, fixed-point arithmetic, and feature maps in NHWC."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import TensorProto, ValueInfoProto, helper

from tritlab.errors import InputError
from tritlab.export.onnx.fixed_point import LARGEST, Fixed, FixedPoint, UnsupportedError
from tritlab.export.onnx.staircase import line_through
from tritlab.export.onnx.writer import integers
from tritlab.ir import ops
from tritlab.ir.graph import Graph
from tritlab.ir.primitives import PRIMITIVES
from tritlab.ir.types import EXACT_INTEGERS, Levels
from tritlab.ir.window import Window

CHANNELS_LAST = "qonnx.custom_op.channels_last"

_LARGEST_INPUT = 2.0**15  # unless it goes straight to a quantizer
_STEP = Levels(0, 1)

_Value = Fixed | np.ndarray


def _stored(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return the shape in which a tensor lies. A sequence is an image of one row: hls4ml misreads a 1-D pooling."""
    return (shape[0], *(1,) * (4 - len(shape)), *shape[2:], shape[1]) if len(shape) > 2 else shape


def _laid_out(array: np.ndarray) -> np.ndarray:
    """Return a constant in NHWC, as tensors are stored."""
    array = np.asarray(array, float)
    return np.moveaxis(array, 1, -1).reshape(_stored(array.shape)) if array.ndim > 2 else array


def _ports(side: str, count: int) -> list[str]:
    """Return the names that qonnx's clean-up gives. hls4ml refuses "input", and makes C++ of any other."""
    return [f"global_{side}_{place}" if place else f"global_{side}" for place in range(count)]


class Hls4ml(FixedPoint):
    """The nodes, constants, inputs and outputs of a graph."""

    def __init__(self, graph: Graph) -> None:
        self._input_names, self._output_names = _ports("in", len(graph.inputs)), _ports("out", len(graph.outputs))
        super().__init__(self._input_names + self._output_names)
        self.graph = graph
        self.inputs: list[ValueInfoProto] = []
        self.outputs: list[ValueInfoProto] = []
        self._value = 0  # the one being translated

    def translate(self) -> None:
        values: list[Any] = []
        for node, result in zip(self.graph.nodes, self.graph.types, strict=True):
            self._value = len(values)
            try:
                if not result.constant and (result.shape[0] != 1 or not 2 <= len(result.shape) <= 4):
                    raise UnsupportedError(f"tensors of the shape {result.shape}")
                if result.element in ("int32", "bool") or type(node.op) not in _OPERATIONS:
                    raise UnsupportedError("this operation")
                values.append(_OPERATIONS[type(node.op)](self, node.op, *(values[value] for value in node.inputs)))
            except UnsupportedError as error:
                raise InputError(
                    f"cannot export {node.name} ({type(node.op).__name__}) with quant activations: hls4ml gets no "
                    f"fixed-point form of {error}. Leave that part out of the model, or keep the default activations."
                ) from None
        if any(output.batch_axis for output in self.graph.outputs):
            raise InputError("cannot export with quant activations: hls4ml needs the batch first in every output.")
        for name, output in zip(self._output_names, self.graph.outputs, strict=True):
            shape = self.graph.types[output.value].shape
            y = self.settled(self._in_order(values[output.value], shape))
            y = self._reshaped(y, shape)
            if len(self.graph.outputs) > 1 or not self.nodes or self.nodes[-1].output[0] != y.name:
                self.shaped("Reshape", shape, y.name, integers(*shape))
            self.nodes[-1].output[0] = name
            self.outputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))

    @property
    def _shape(self) -> tuple[int, ...]:
        return self.graph.types[self._value].shape

    @property
    def _source(self) -> tuple[int, ...]:
        return self.graph.types[self.graph.nodes[self._value].inputs[0]].shape

    def _moved(self, kind: str, x: Fixed, shape: tuple[int, ...], *operands: Any, **attributes: Any) -> Fixed:
        """Add a node that only moves or picks the values of x, and so keeps their type."""
        if x.gain.size > 1 or x.shift.size > 1:
            x = self.settled(x)
        name = self.shaped(kind, shape, x.name, *operands, **attributes)
        return replace(x, name=name, shape=shape, gain=x.gain.reshape(()), shift=x.shift.reshape(()))

    def _reshaped(self, x: Fixed, shape: tuple[int, ...]) -> Fixed:
        return x if x.shape == shape else self._moved("Reshape", x, shape, integers(*shape))

    def _transposed(self, x: Fixed, axes: tuple[int, ...]) -> Fixed:
        shape, long = tuple(x.shape[axis] for axis in axes), [axis for axis in axes if x.shape[axis] > 1]
        if long == sorted(long):
            return self._reshaped(x, shape)
        # qonnx would move the Transpose past a later Mul, by way of an Unsqueeze that hls4ml lacks.
        return self._moved("Transpose", self.settled(x), shape, perm=axes)

    def _in_order(self, x: Fixed, shape: tuple[int, ...]) -> Fixed:
        """Return a value of this shape with its elements in torch's order."""
        return self._transposed(x, (0, 3, 1, 2)) if len(shape) > 2 else x

    def _as_result(self, x: Fixed) -> Fixed:
        """Return elements that are in torch's order, in the shape and layout of the current value."""
        if len(self._shape) == 2:
            return self._reshaped(x, self._shape)
        _, height, width, channels = _stored(self._shape)
        return self._transposed(self._reshaped(x, (1, channels, height, width)), (0, 2, 3, 1))

    def _input(self, op: ops.Input) -> Fixed:
        name = self._input_names[len(self.inputs)]
        self.inputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, self._shape))
        return self._as_result(Fixed(name, self._shape, _LARGEST_INPUT, math.inf))

    def _constant(self, op: ops.Constant) -> np.ndarray:
        return op.array

    def _pointwise(self, op: ops.Pointwise, *inputs: _Value) -> Fixed:
        shape = _stored(self._shape)
        arguments = [x if isinstance(x, Fixed) else _laid_out(x) for x in inputs]
        if any(isinstance(x, Fixed) and x.shape != shape for x in arguments):
            raise UnsupportedError("a broadcast tensor")
        y = op.as_floats.interpret(arguments, lambda literal: np.array(literal, float), self._primitive)
        if not isinstance(y, Fixed) or not y.reach < LARGEST:
            raise UnsupportedError("a result that is constant or has no bound")
        return y

    @np.errstate(all="ignore")
    def _primitive(self, name: str, *operands: _Value) -> _Value:
        if not any(isinstance(x, Fixed) for x in operands):
            return np.asarray(PRIMITIVES[name].apply(*(np.asarray(x, np.float32) for x in operands)), float)
        x, y = operands[0], operands[-1]
        if name == "subtract":
            name = "add"
            y = y.times(-1) if isinstance(y, Fixed) else np.asarray(-y)
        elif name == "abs":
            name, y = "leak", np.array(-1.0)
        if name in ("add", "multiply", "max", "min") and isinstance(y, Fixed):
            x, y = y, x
        if isinstance(x, Fixed):
            match name, y:
                case "add" | "multiply", Fixed() as other:
                    return self.merged("Add" if name == "add" else "Mul", other, x)
                case "add", np.ndarray() as c:
                    return x.plus(c)
                case "multiply" | "divide", np.ndarray() as c:
                    return x.times(c if name == "multiply" else 1 / c)
                case "max" | "min", np.ndarray() as c if np.isfinite(c).all():
                    return self.at_least(x, c) if name == "max" else self.at_most(x, c)
                case "leak", np.ndarray() as slope:
                    return self.merged("Add", self.at_least(x, 0).times(1 - slope), x.times(slope))
        raise UnsupportedError("a function that is not made of sums, products and clamps")

    def _quantize(self, op: ops.Quantize, x: Fixed) -> Fixed:
        return self.level(x.times(1 / op.scale).plus(-op.levels.low).times(1 / op.levels.spacing).plus(0.5), op.levels)

    def _dense(self, op: ops.Dense, x: Fixed) -> Fixed:
        if len(self._shape) != 2:
            raise UnsupportedError("a dense layer on more than one axis")
        return self._finish(op, self._sums("MatMul", x, op.weights.unpack().T, -1))

    def _conv(self, op: ops.Conv, x: Fixed) -> Fixed:
        filters, groups = op.weights.unpack(), op.groups
        outputs, inputs, *size = filters.shape
        # hls4ml knows no dilation, and no groups but one for each channel. Zeros among the weights stand for both.
        kept = groups if outputs == groups and inputs == 1 else 1
        spread = np.zeros((outputs, inputs * groups // kept, *((np.array(size) - 1) * op.window.dilation + 1)))
        for group, own in enumerate(np.split(np.arange(outputs), groups // kept)):
            taps = slice(None, None, op.window.dilation[0]), slice(None, None, op.window.dilation[1])
            spread[own, group * inputs : (group + 1) * inputs, *taps] = filters[own]
        return self._finish(op, self._convolved(x, spread, op.window, kept))

    def _convolved(self, x: Fixed, filters: np.ndarray, window: Window, groups: int) -> Fixed:
        geometry = {"kernel_shape": filters.shape[2:], "strides": window.stride, "pads": window.padding}
        geometry |= {"dilations": (1, 1)}
        return self._sums("Conv", x, np.moveaxis(filters, 1, -1), 0, domain=CHANNELS_LAST, group=groups, **geometry)

    def _sums(self, kind: str, x: Fixed, array: np.ndarray, axis: int, **attributes: Any) -> Fixed:
        """Return a Conv or MatMul with weights whose outputs lie along `axis`."""
        x, weights = self.settled(x), self.narrowest(array)
        norm = np.abs(np.moveaxis(array, axis, 0), dtype=float).reshape(array.shape[axis], -1).sum(axis=1).max()
        peak, fraction = x.peak * float(norm), x.fraction + weights.fraction
        return self.typed(kind, _stored(self._shape), peak, fraction, x.name, weights.name, **attributes)

    def _finish(self, op: ops.Layer, sums: Fixed) -> Fixed:
        if op.thresholds is None or op.levels is None:
            return sums
        if sums.peak >= EXACT_INTEGERS:
            raise UnsupportedError(f"thresholds on sums that can reach {EXACT_INTEGERS:,}")
        by_channel = (1,) * (len(sums.shape) - 1) + (-1,)
        lines = [line_through(thresholds, int(sums.peak)) for thresholds in op.thresholds]
        if None not in lines:
            gains, shifts = np.array(lines).T
            return self.level(sums.times(gains.reshape(by_channel)).plus(shifts.reshape(by_channel)), op.levels)
        limits = op.thresholds.T.clip(-sums.peak, sums.peak + 1)
        rank, *steps = (self.level(sums.plus(1.0 - limit.reshape(by_channel)), _STEP) for limit in limits)
        for step in steps:
            rank = self.merged("Add", rank, step)
        return self.level(rank, op.levels)

    def _max_pool(self, op: ops.MaxPool, x: Fixed) -> Fixed:
        window = op.window
        if window.dilation != (1, 1):
            raise UnsupportedError("a dilated pooling")
        sign = np.ones(()) if op.smallest is None else np.where(op.smallest, -1.0, 1.0).reshape(1, 1, 1, -1)
        x = x.times(sign)
        # hls4ml pads with zeros or not at all, by its backend. Where no value is below zero, either is right.
        lift = math.ceil(x.reach) if any(window.padding) else 0
        x = self.settled(x.plus(lift))
        if lift:
            top, left, bottom, right = window.padding
            shape = (1, x.shape[1] + top + bottom, x.shape[2] + left + right, x.shape[3])
            x = self._moved("Pad", x, shape, integers(0, top, left, 0, 0, bottom, right, 0))
        geometry = {"kernel_shape": window.size, "strides": window.stride, "pads": (0, 0, 0, 0), "dilations": (1, 1)}
        return self._moved("MaxPool", x, _stored(self._shape), domain=CHANNELS_LAST, **geometry).plus(-lift).times(sign)

    def _average_pool(self, op: ops.AveragePool, x: Fixed) -> Fixed:
        """hls4ml's own average would be rounded to its input's type. A sum with weights of one loses nothing."""
        height, down, top, bottom = _sliding(op.rows, x.shape[1])
        width, across, left, right = _sliding(op.columns, x.shape[2])
        window = Window((height, width), (down, across), padding=(top, left, bottom, right))
        sums = self._convolved(x, np.ones((x.shape[3], 1, height, width)), window, x.shape[3])
        divisors = np.unique(op.divisors).astype(float)
        return sums.times(1 / (divisors[0] if len(divisors) == 1 else op.divisors.astype(float)[None, :, :, None]))

    def _reshape(self, op: ops.Reshape, x: Fixed) -> Fixed:
        return x if _stored(op.shape) == x.shape else self._as_result(self._in_order(x, self._source))

    def _permute(self, op: ops.Permute, x: Fixed) -> Fixed:
        return self._as_result(self._transposed(self._reshaped(self._in_order(x, self._source), self._source), op.axes))

    def _select(self, op: ops.Select, x: Fixed) -> Fixed:
        padding = op.padding(self._source[op.axis])
        if padding is None or op.fill_value or op.axis == 1:
            raise UnsupportedError("a slice, or of padding other than zeros around a map")
        pads = np.zeros((2, 4), np.int64)
        pads[:, self._axis(op.axis)] = padding
        return self._moved("Pad", self.settled(x), _stored(self._shape), pads.ravel())

    def _concat(self, op: ops.Concat, *parts: _Value) -> Fixed:
        tensors = [self.settled(x) for x in parts if isinstance(x, Fixed)]
        if len({x.name for x in tensors}) < len(parts):
            raise UnsupportedError("a concatenation with a constant, or of a tensor with itself")
        axis = self._axis(op.axis)
        whole, *rest = tensors
        for x in rest:
            shape = tuple(side + x.shape[at] if at == axis else side for at, side in enumerate(whole.shape))
            peak, fraction = max(whole.peak, x.peak), max(whole.fraction, x.fraction)
            whole = self.typed("Concat", shape, peak, fraction, whole.name, x.name, axis=axis)
        return whole

    def _axis(self, axis: int) -> int:
        """Return the place in NHWC of an axis of the current value."""
        rank = len(self._shape)
        if rank == 2:
            return axis
        return 3 if axis == 1 else axis + 3 - rank


def _sliding(spans: np.ndarray, side: int) -> tuple[int, int, int, int]:
    """Return the size, the stride and the two paddings of the window that has these spans."""
    size = int(np.diff(spans).max())
    before = size - int(spans[0, 1])
    stride = int(np.diff(spans, axis=0).max()) if len(spans) > 1 else size
    begins = np.arange(len(spans)) * stride - before
    if before < 0 or not stride or not np.array_equal(np.stack([begins, begins + size], axis=1).clip(0, side), spans):
        raise UnsupportedError("an average over uneven windows")
    return size, stride, before, max(int(begins[-1]) + size - side, 0)


_OPERATIONS: dict[type[ops.Op], Callable[..., _Value]] = {
    ops.Input: Hls4ml._input,
    ops.Constant: Hls4ml._constant,
    ops.Pointwise: Hls4ml._pointwise,
    ops.Quantize: Hls4ml._quantize,
    ops.Conv: Hls4ml._conv,
    ops.Dense: Hls4ml._dense,
    ops.MaxPool: Hls4ml._max_pool,
    ops.AveragePool: Hls4ml._average_pool,
    ops.Reshape: Hls4ml._reshape,
    ops.Permute: Hls4ml._permute,
    ops.Select: Hls4ml._select,
    ops.Slice: lambda self, op, x: self._select(op.as_select(), x),
    ops.Concat: Hls4ml._concat,
}
