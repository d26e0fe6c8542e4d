"""The operations that hold weights."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from tritlab.ir.ops.base import Op, by_channel, check_rows
from tritlab.ir.types import (
    EXACT_INTEGERS,
    MAX_SUM,
    Levels,
    TensorType,
    check,
    check_array,
    check_integers,
)
from tritlab.ir.weights import Weights
from tritlab.ir.window import Window


@dataclass(frozen=True, eq=False, kw_only=True)
class Weighted(Op):
    """An operation with weights."""

    weights: Weights


@dataclass(frozen=True, eq=False, kw_only=True)
class Layer(Weighted):
    """Weighted sums: exact in int32 on quantized values, and in float32 on floats.

    The output is the sums, rounded to float32. On quantized values it may instead be on `levels`: a sum that reaches k
    of its channel's `thresholds` takes the k-th level, counted from 0.
    """

    thresholds: np.ndarray | None = None  # int32, (channels, levels.count - 1), rising
    levels: Levels | None = None

    #: The axis of the channels, in the input and in the output.
    channel_axis: ClassVar[int]
    multiplies = True

    def work(self, *inputs: TensorType) -> float:
        return self.weights.fan_in

    def _output(self, x: TensorType, shape: tuple[int, ...]) -> TensorType:
        check((self.thresholds is None) == (self.levels is None), "thresholds and levels come together")
        check(isinstance(self.levels, Levels | None), "its levels are malformed")
        if x.levels is None:
            x.check_floats()
            check(self.levels is None, "thresholds apply to sums of quantized values only")
            return TensorType(shape, "float32", x.constant)
        check(self.weights.levels is not None, "float weights take floats, not quantized values")
        largest = self.weights.largest_sum(x.levels)
        limit = MAX_SUM if self.levels is None else EXACT_INTEGERS
        check(largest <= limit, f"its sums can reach {largest:,}, which is past the limit of {limit:,}")
        if self.levels is not None and self.thresholds is not None:
            check_array("thresholds", self.thresholds, np.int32, (self.weights.shape[0], self.levels.count - 1))
            check((self.thresholds[:, 1:] >= self.thresholds[:, :-1]).all(), "its thresholds must not fall")
            check((np.abs(self.thresholds.astype(np.int64)) <= limit + 1).all(), "its thresholds are out of range")
        return TensorType(shape, self.levels or "float32", x.constant)

    def _finish(self, sums: np.ndarray) -> np.ndarray:
        """Return the output for sums whose channels are axis 1."""
        if self.thresholds is None or self.levels is None:
            return sums.astype(np.float32, copy=False)
        codes = np.full(sums.shape, self.levels.low, np.int16)
        for threshold in self.thresholds.T:
            codes += (sums >= by_channel(threshold.astype(np.float64), sums)) * np.int16(self.levels.spacing)
        return codes


@dataclass(frozen=True, eq=False, kw_only=True)
class Conv(Layer):
    """A convolution with zero padding. Its weights are (outputs, inputs / groups, height, width)."""

    window: Window
    groups: int = 1

    channel_axis = 1

    def output(self, x: TensorType) -> TensorType:
        check(isinstance(self.weights, Weights) and isinstance(self.window, Window), "it needs weights and a window")
        channels = x.map[0]
        check_integers("groups", (self.groups,), 1, 1, channels)
        outputs, inputs, *size = self.weights.shape
        check(tuple(size) == self.window.size, "its weights and its window differ in size")
        check(outputs % self.groups == 0, "its groups do not divide its output channels")
        check(inputs * self.groups == channels, f"it takes {inputs * self.groups} channels, not {channels}")
        return self._output(x, self.window.output_shape(x, outputs))

    def apply(self, x: np.ndarray) -> np.ndarray:
        sums = _sums(x, self.weights.unpack(), self.window, self.groups)
        return self._finish(sums.reshape(self.window.output_shape(TensorType(x.shape), sums.shape[1])))


@dataclass(frozen=True, eq=False, kw_only=True)
class Dense(Layer):
    """A matrix product along the last axis. Its weights are (outputs, inputs)."""

    channel_axis = -1

    def output(self, x: TensorType) -> TensorType:
        check(isinstance(self.weights, Weights) and len(self.weights.shape) == 2, "it needs a matrix of weights")
        x.check_axis(len(x.shape) - 1)
        outputs, inputs = self.weights.shape
        check(x.shape[-1] == inputs, f"it takes vectors of {inputs}, not the shape {x.shape[1:]}")
        return self._output(x, (*x.shape[:-1], outputs))

    def apply(self, x: np.ndarray) -> np.ndarray:
        columns = x.reshape(-1, x.shape[-1]).T[None]
        sums = _sums(columns, self.weights.unpack()[:, :, None, None], Window((1, 1)), groups=1)
        return self._finish(sums)[0].T.reshape(*x.shape[:-1], -1)


@dataclass(frozen=True, eq=False, kw_only=True)
class Embedding(Weighted):
    """The row of the weights that each index names, as floats along a new last axis. A run stops at a bad index."""

    def output(self, indices: TensorType) -> TensorType:
        check(isinstance(self.weights, Weights) and len(self.weights.shape) == 2, "it needs a matrix of weights")
        check(indices.element == "int32", f"it takes integers, not {indices.element}")
        return TensorType((*indices.shape, self.weights.shape[1]), "float32", indices.constant)

    def apply(self, indices: np.ndarray) -> np.ndarray:
        check_rows(indices, self.weights.shape[0])
        return self.weights.unpack()[indices].astype(np.float32, copy=False)


@np.errstate(all="ignore")
def _sums(x: np.ndarray, weights: np.ndarray, window: Window, groups: int) -> np.ndarray:
    """Return the sums as (batch, outputs, positions).

    Floats are added one at a time from +0: by the window's rows, then its columns, then the channels. Integers are
    summed in a float type that holds them all, and so in any order.
    """
    outputs, inputs = weights.shape[:2]
    on_floats = x.dtype == np.float32
    fits = on_floats or weights[0].size * int(np.abs(weights).max()) * int(np.abs(x).max()) <= EXACT_INTEGERS
    dtype: Any = np.float32 if fits else np.float64
    by_tap = np.moveaxis(weights.reshape(groups, outputs // groups, inputs, -1), -1, 0)
    height, width = window.positions(TensorType(x.shape))
    total = np.zeros((len(x), groups, outputs // groups, height * width), dtype)
    for tap, packed in zip(window.taps(x, fill=0), by_tap, strict=True):
        seen = tap.astype(dtype).reshape(len(x), groups, inputs, height * width)
        w = packed.astype(dtype)
        if on_floats:
            for channel in range(inputs):
                total += w[:, :, channel, None] * seen[:, :, None, channel]
        else:
            total += w @ seen
    return total.reshape(len(x), outputs, height * width)
