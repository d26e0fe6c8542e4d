"""Arithmetic in which a Quant node gives every tensor and constant its own fixed-point type."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from onnx import TensorProto, ValueInfoProto, helper

from tritlab.export.onnx.quantized import DOMAIN
from tritlab.export.onnx.writer import Writer
from tritlab.ir.types import Levels

# What is not exact in fewer bits gets this many, and more if its fraction would be shorter than this.
_BITS, _LEAST_FRACTION = 32, 20
_CONSTANT_BITS = 48
LARGEST = 2.0**100


class UnsupportedError(Exception):
    """What has no fixed-point form that hls4ml reads."""


@dataclass(frozen=True, eq=False)
class Fixed:
    """The named tensor times `gain` plus `shift`. Both are deferred, so that a chain of them is one Mul and one Add."""

    name: str
    shape: tuple[int, ...]
    peak: float  # a bound on the named tensor's magnitude
    fraction: float  # its bits after the point
    gain: np.ndarray = field(default_factory=lambda: np.ones(()))
    shift: np.ndarray = field(default_factory=lambda: np.zeros(()))

    def times(self, factor: Any) -> "Fixed":
        return replace(self, gain=self.gain * factor, shift=self.shift * factor)

    def plus(self, term: Any) -> "Fixed":
        return replace(self, shift=self.shift + term)

    @cached_property
    def reach(self) -> float:
        """A bound on the magnitude, with gain and shift."""
        return float((np.abs(self.gain) * self.peak + np.abs(self.shift)).max())


def _fraction_bits(values: np.ndarray) -> int:
    """Return the bits after the point that hold float32 values exactly."""
    return max(float(value).as_integer_ratio()[1].bit_length() - 1 for value in np.unique(values.astype(np.float32)))


def _whole_bits(peak: float) -> int:
    """Return the bits before the point, sign included. Below 1 they can be negative."""
    if not peak < LARGEST:
        raise UnsupportedError(f"values that can reach {peak:.3g}")
    return max(math.frexp(peak)[1] + 1, -_CONSTANT_BITS)


class FixedPoint(Writer):
    """hls4ml gives whatever has no Quant node the user's default type, and merges the nodes that none keeps apart."""

    def __init__(self, reserved: Iterable[str]) -> None:
        super().__init__(13, reserved)
        self._shapes: dict[str, tuple[int, ...]] = {}
        self._settled: dict[Fixed, Fixed] = {}

    def unreserved(self, name: str) -> str:
        return super().unreserved(name.lstrip("/"))  # hls4ml makes C++ names of these

    def shaped(self, kind: str, shape: tuple[int, ...], *operands: Any, **attributes: Any) -> str:
        """Add a node whose output has this shape."""
        output = self.node(kind, *operands, **attributes)
        self.nodes[-1].name = self.unreserved(self.nodes[-1].name)
        self._shapes[output] = shape
        return output

    def value_info(self) -> list[ValueInfoProto]:
        """Return the shapes of the inner tensors and of the constants."""
        inner = [(name, self._shapes[name]) for node in self.nodes for name in node.output if name in self._shapes]
        return [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in inner] + [
            helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims) for tensor in self.constants
        ]

    def narrowest(self, values: np.ndarray) -> Fixed:
        """Return a constant in the narrowest type that holds it."""
        with np.errstate(over="ignore"):
            values = values.astype(np.float32)
        peak = float(np.abs(values).max())
        whole = _whole_bits(peak)
        fraction = min(_fraction_bits(values), _CONSTANT_BITS - whole)
        name = self._quant(values, values.shape, max(whole + fraction, 2), fraction, "ROUND")
        return Fixed(name, values.shape, peak, fraction)

    def typed(
        self, kind: str, shape: tuple[int, ...], peak: float, fraction: float, *operands: Any, **attributes: Any
    ) -> Fixed:
        """Add a node, and a Quant that holds a result of this magnitude and fraction."""
        whole = _whole_bits(peak)
        bits = int(min(fraction, max(_BITS - whole, _LEAST_FRACTION)))
        result = self.shaped(kind, shape, *operands, **attributes)
        return Fixed(self._quant(result, shape, max(whole + bits, 2), bits, "FLOOR"), shape, peak, bits)

    def settled(self, x: Fixed) -> Fixed:
        """Return a value with its gain and shift worked in."""
        if x not in self._settled:
            y = self._scaled(x, math.inf)
            if x.shift.any():
                shift = self._beside(x.shift, x)
                y = self.typed("Add", x.shape, x.reach, max(y.fraction, shift.fraction), y.name, shift.name)
            self._settled[x] = y
        return self._settled[x]

    def merged(self, kind: str, a: Fixed, b: Fixed) -> Fixed:
        """Return the Add or the Mul of two values of one shape."""
        a, b = self.settled(a), self.settled(b)
        if a.name == b.name:  # qonnx's clean-up renames a tensor only where a node first reads it
            return self.merged(kind, a, b.times(-1)).times(-1) if kind == "Mul" else a.times(2)
        if kind == "Mul":
            return self.typed(kind, a.shape, a.peak * b.peak, a.fraction + b.fraction, a.name, b.name)
        return self.typed(kind, a.shape, a.peak + b.peak, max(a.fraction, b.fraction), a.name, b.name)

    def at_least(self, x: Fixed, low: Any) -> Fixed:
        above = self.settled(x.plus(-low))
        return self.typed("Relu", x.shape, above.peak, above.fraction, above.name).plus(low)

    def at_most(self, x: Fixed, high: Any) -> Fixed:
        return self.at_least(x.times(-1), -high).times(-1)

    def level(self, rank: Fixed, levels: Levels) -> Fixed:
        """Return the level whose rank, counted from 0, is a value rounded down and clipped."""
        bits = (levels.count - 1).bit_length()
        if levels.count < 2**bits - 1:
            rank = self.at_most(rank, levels.count - 1)
        # Only a signed type has an odd number of values. A signed type of one bit would mean ±1.
        is_narrow = levels.count == 2**bits - 1
        if is_narrow:
            lowest = 1 - 2 ** (bits - 1)
        elif levels == Levels(-128, 127):
            lowest = -128
        else:
            lowest = 0
        whole = self._rounded(rank.plus(lowest), bits, lowest < 0, is_narrow)
        y = replace(whole, peak=max(-lowest, lowest + levels.count - 1)).plus(-lowest).times(levels.spacing)
        if (lowest, 1) != (levels.low, levels.spacing):
            whole = self._rounded(y.plus(levels.low), levels.peak.bit_length() + (levels.low < 0), levels.low < 0)
        return replace(whole, peak=levels.peak)

    def _rounded(self, x: Fixed, bits: int, signed: bool, narrow: bool = False) -> Fixed:
        """Return a value rounded down and clipped to an integer type."""
        # The product may saturate wherever the result does, so that an input of any size is safe.
        name = self._scaled(x, float(np.abs(x.shift).max()) + 2**bits).name
        if x.shift.any():
            name = self.shaped("Add", x.shape, name, self._beside(x.shift, x).name)
        return Fixed(self._quant(name, x.shape, bits, 0, "FLOOR", signed, narrow), x.shape, 2**bits, 0)

    def _scaled(self, x: Fixed, limit: float) -> Fixed:
        if (x.gain == 1).all():
            return Fixed(x.name, x.shape, x.peak, x.fraction)
        gain = self._beside(x.gain, x)
        peak = limit if math.isinf(x.fraction) and limit < math.inf else min(x.peak * gain.peak, limit)
        return self.typed("Mul", x.shape, peak, x.fraction + gain.fraction, x.name, gain.name)

    def _beside(self, values: np.ndarray, x: Fixed) -> Fixed:
        """Return a constant that broadcasts against x. hls4ml wants it without the batch axis."""
        return self.narrowest(values[0] if values.ndim == len(x.shape) else np.atleast_1d(values))

    def _quant(
        self,
        x: Any,
        shape: tuple[int, ...],
        bits: int,
        fraction: int,
        mode: str,
        signed: bool = True,
        narrow: bool = False,
    ) -> str:
        attributes = {"domain": DOMAIN, "signed": int(signed), "narrow": int(narrow), "rounding_mode": mode}
        return self.shaped("Quant", shape, x, 2.0**-fraction, 0.0, float(bits), **attributes)
