"""The operations that make one value of many, each in one fixed order."""

from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from tritlab.ir.ops.base import Op, by_channel
from tritlab.ir.ops.movement import Select
from tritlab.ir.sides import vary
from tritlab.ir.types import EXACT_INTEGERS, TensorType, check, check_array
from tritlab.ir.window import Window

SUM_LANES = 16


@dataclass(frozen=True, eq=False)
class Reduce(Op):
    """The "sum", "max" or "argmax" of floats along an axis, which is left with a side of 1.

    A sum has 16 lanes. Lane j adds the entries j, j + 16, ... in turn, from +0. Then the upper half of the lanes is
    added to the lower half, until one is left. For the other two, NaN is the largest value and -0 counts as +0, and
    "argmax" gives the first place that holds the largest.
    """

    kind: str
    axis: int

    def output(self, x: TensorType) -> TensorType:
        check(self.kind in ("sum", "max", "argmax"), f"the reduction {self.kind!r:.40} is unknown")
        x.check_floats()
        x.check_axis(self.axis)
        if self.kind != "argmax":
            return x.with_side(self.axis, 1)
        check(x.shape[self.axis] <= EXACT_INTEGERS, f"its axis is past the limit of {EXACT_INTEGERS:,} entries")
        return replace(x.with_side(self.axis, 1), element="int32")

    @np.errstate(all="ignore")
    def apply(self, x: np.ndarray) -> np.ndarray:
        if self.kind == "argmax":
            return x.argmax(self.axis, keepdims=True).astype(np.int32)
        if self.kind == "max":
            return x.max(self.axis, keepdims=True) + np.float32(0)
        entries = np.moveaxis(x, self.axis, 0)
        lanes = np.zeros((SUM_LANES, *entries.shape[1:]), np.float32)
        for start in range(0, len(entries), SUM_LANES):
            lanes[: len(entries) - start] += entries[start : start + SUM_LANES]
        while (half := len(lanes) // 2) > 0:
            lanes = lanes[:half] + lanes[half:]
        return np.moveaxis(lanes, 0, self.axis)

    def work(self, *inputs: TensorType) -> float:
        return inputs[0].shape[self.axis]


@dataclass(frozen=True, eq=False)
class MaxPool(Op):
    """Each window's largest value, padding left out; in the channels where `smallest` is set, its smallest."""

    window: Window
    smallest: np.ndarray | None = None

    def output(self, x: TensorType) -> TensorType:
        check(isinstance(self.window, Window), "it needs a window")
        if x.levels is None:
            x.check_floats()
        output = replace(x, shape=self.window.output_shape(x, x.map[0]))
        check(self.window.always_meets(x), "with this padding and dilation, a window covers nothing but padding")
        if self.smallest is not None:
            check(x.levels is not None, "only quantized values are pooled to their smallest")
            check_array("smallest", self.smallest, np.bool_, (x.map[0],))
        return output

    def apply(self, x: np.ndarray) -> np.ndarray:
        shape = self.window.output_shape(TensorType(x.shape), x.shape[1])
        if x.dtype == np.float32:
            # Of equal values the first is kept, which decides between -0 and +0.
            best = np.full(shape, -np.inf, np.float32)
            for tap in self.window.taps(x, fill=-np.inf):
                np.copyto(best, tap.reshape(shape), where=tap.reshape(shape) > best)
            return best
        smallest = False if self.smallest is None else self.smallest
        sign = by_channel(np.where(smallest, -1, 1).astype(np.int16), x)
        return reduce(np.maximum, self.window.taps(x * sign, fill=-256)).reshape(shape) * sign

    def work(self, *inputs: TensorType) -> float:
        return self.window.size[0] * self.window.size[1]

    def follows_length(self, *inputs: TensorType) -> bool:
        return vary(inputs[0].shape)


@dataclass(frozen=True, eq=False)
class AveragePool(Op):
    """The sum over a span of rows and a span of columns, over a divisor. Each row is summed first, from +0."""

    rows: np.ndarray  # int32, (output height, 2): where each span begins, and where it ends
    columns: np.ndarray  # int32, (output width, 2)
    divisors: np.ndarray  # float32, (output height, output width)

    def output(self, x: TensorType) -> TensorType:
        x.check_floats()
        check(len(x.shape) in (3, 4), f"it takes a sequence or an image, not the shape {x.shape[1:]}")
        for spans, side in zip((self.rows, self.columns), x.map[1:], strict=True):
            check_array("spans", spans, np.int32, (np.size(spans) // 2, 2))
            check(((spans[:, 0] >= 0) & (spans[:, 0] < spans[:, 1]) & (spans[:, 1] <= side)).all(), "a span is empty")
        height, width = len(self.rows), len(self.columns)
        check_array("divisors", self.divisors, np.float32, (height, width))
        check(self.divisors.all(), "it divides by zero")
        check(not vary(x.shape[2:]), "it averages over parts of a sequence")
        check(len(x.shape) == 4 or height == 1, "its spans leave the one row of a sequence")
        return replace(x, shape=(*x.shape[:2], height, width) if len(x.shape) == 4 else (*x.shape[:2], width))

    @np.errstate(all="ignore")
    def apply(self, x: np.ndarray) -> np.ndarray:
        maps = x if x.ndim == 4 else x[:, :, None]
        means = _span_sums(_span_sums(maps, self.columns, axis=3), self.rows, axis=2) / self.divisors
        return means if x.ndim == 4 else means[:, :, 0]

    def work(self, *inputs: TensorType) -> float:
        return int((self.rows[:, 1] - self.rows[:, 0]).max()) * int((self.columns[:, 1] - self.columns[:, 0]).max())


@dataclass(frozen=True, eq=False)
class Mean(Op):
    """The `AveragePool` of a whole map, whose sides may follow the length."""

    @staticmethod
    def as_pool(x: TensorType) -> AveragePool:
        height, width = map(int, x.map[1:])
        rows, columns = np.array([[[0, height]], [[0, width]]], np.int32)
        return AveragePool(rows, columns, np.array([[height * width]], np.float32))

    def output(self, x: TensorType) -> TensorType:
        x.check_floats()
        check(len(x.shape) == 4, f"it takes an image, not the shape {x.shape[1:]}")
        return replace(x, shape=(*x.shape[:2], 1, 1))

    def apply(self, x: np.ndarray) -> np.ndarray:
        return self.as_pool(TensorType(x.shape)).apply(x)

    def work(self, *inputs: TensorType) -> float:
        return inputs[0].shape[2] * inputs[0].shape[3]

    def follows_length(self, *inputs: TensorType) -> bool:
        return True

    def at(self, length: int, *inputs: TensorType) -> Op:
        return self.as_pool(inputs[0])


def _span_sums(x: np.ndarray, spans: np.ndarray, axis: int) -> np.ndarray:
    """Add each span's entries in turn, from +0. Such a sum is never -0, so the +0 past a span's end changes no bit."""
    begin, end = spans.T
    if len(spans) == 1:
        terms = iter(np.split(x, x.shape[axis], axis)[begin[0] : end[0]])
    else:
        places = (np.where(begin + k < end, begin + k, -1) for k in range((end - begin).max()))
        terms = (Select(axis, indices).apply(x) for indices in places)
    return reduce(np.add, terms, np.zeros((), np.float32))
