"""Standard ONNX, written so that an optimizer cannot change a bit of it."""

import hashlib
import math
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from tritlab.export.onnx.special_values import signed_slots
from tritlab.export.onnx.translation import Translation, by_channel
from tritlab.export.onnx.writer import Operand
from tritlab.ir import ops
from tritlab.ir.graph import Graph
from tritlab.ir.types import EXACT_INTEGERS, Levels


def weight_bits(levels: Levels, int2: bool) -> int:
    """Return the bits that a file spends on a quantized weight."""
    if not int2 or levels.peak > 7:
        return 8
    return 2 if levels.peak == 1 else 4


class Standard(Translation):
    """Where a zero's sign can reach an output, the usual operators give way to ones that define it."""

    batch = "batch"
    keeps_signs = True
    largest_input = float(np.finfo(np.float32).max)
    max_terms = 32  # additions are the faster way, and CumSum takes fewer nodes

    def __init__(self, graph: Graph, int2: bool) -> None:
        super().__init__(graph, opset=25 if int2 else 17)
        self._int2 = int2
        self._stored: dict[tuple[Any, ...], str] = {}

    def constant(self, value: float | np.ndarray | TensorProto) -> str:
        """Store each constant once, however many nodes read it."""
        if isinstance(value, TensorProto):
            return super().constant(value)
        array = value if isinstance(value, np.ndarray) else np.array(value, np.float32)
        key = array.dtype, array.shape, hashlib.sha256(array.tobytes()).digest()
        if key not in self._stored:
            self._stored[key] = super().constant(array)
        return self._stored[key]

    def nearest_level(self, u: str, levels: Levels) -> str:
        low, spacing = float(levels.low), float(levels.spacing)
        if math.isnan(self.source_peak):
            u = self.without_nan(u, low)
        # Thresholds are whole or half numbers, so floor(2u) decides exactly. floor(u + 0.5) would round first.
        halves = self.node("Floor", self.node("Mul", self.node("Clip", u, low, float(levels.high)), 2.0))
        ranks = self.node("Floor", self.node("Mul", self.node("Add", halves, spacing - 2 * low), 0.5 / spacing))
        return self._level(ranks, levels)

    def quantized_weights(self, weights: np.ndarray, levels: Levels) -> str:
        # DequantizeLinear would let a runtime multiply in another, inexact way.
        return self.cast(self._packed(weights, levels))

    def rows(self, table: np.ndarray, levels: Levels, indices: str) -> str:
        # Only the rows become floats, so that a runtime keeps the table in bytes.
        return self.cast(self.node("Gather", self._bytes(table, levels), indices))

    def threshold(self, sums: str, thresholds: np.ndarray, levels: Levels, axis: int) -> str:
        # A whole sum reaches t just if sum - (t - 1) is 1 or more. Under -2²⁴, float32 would round t - 1 up.
        limits = np.where(thresholds > -EXACT_INTEGERS, thresholds - 1, -2 * EXACT_INTEGERS)
        sums = self.node("Round", sums)
        reached = [
            self.node("Clip", self.node("Sub", sums, by_channel(limit, self.result, axis)), 0.0, 1.0)
            for limit in limits.T
        ]
        return self._level(self.node("Sum", *reached) if len(reached) > 1 else reached[0], levels)

    def wide_sums(self, kind: str, x: str, weights: Operand, levels: Levels, **attributes: Any) -> str:
        # Both sides are unsigned, because x86 kernels for signed weights saturate at 16 bits.
        unsigned, zero_points = [], []
        for tensor, low in (x, levels.low), (weights, -128):
            unsigned.append(self.cast(self.node("Sub", tensor, float(low)), TensorProto.UINT8))
            zero_points.append(np.array(-low, np.uint8))
        return self.cast(self.node(f"{kind}Integer", *unsigned, *zero_points, **attributes))

    def sums_as_floats(self, x: str) -> str:
        x = self.node("Round", x)  # without it, the scale that follows is folded into the weights
        return self._without_minus_zero(x) if self.signed else x

    def argument_as_floats(self, x: str, place: int) -> str:
        op = self.graph.nodes[self.value].op
        assert isinstance(op, ops.Pointwise)
        return self._without_minus_zero(x) if place in signed_slots(op.as_floats, self.signed) else x

    def _without_minus_zero(self, whole: str) -> str:
        return self.cast(self.cast(whole, TensorProto.INT32))

    def _level(self, ranks: str, levels: Levels) -> str:
        if levels.spacing != 1:
            ranks = self.node("Mul", ranks, float(levels.spacing))
        return self.node("Add", ranks, float(levels.low)) if levels.low else ranks

    def _packed(self, weights: np.ndarray, levels: Levels) -> str:
        bits = weight_bits(levels, self._int2)
        if bits == 8:
            return self.constant(weights)
        fields = np.unpackbits(weights.view(np.uint8).reshape(-1, 1), axis=1, count=bits, bitorder="little")
        packed = np.packbits(fields, bitorder="little").tobytes()
        kind = TensorProto.INT2 if bits == 2 else TensorProto.INT4
        return self.constant(helper.make_tensor("", kind, weights.shape, packed, raw=True))

    def _bytes(self, weights: np.ndarray, levels: Levels) -> str:
        packed = self._packed(weights, levels)
        return packed if weight_bits(levels, self._int2) == 8 else self.cast(packed, TensorProto.INT8)
