"""An expression as ONNX nodes, one primitive at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from onnx import TensorProto

from tritlab.export.onnx.special_values import signed_slots
from tritlab.export.onnx.writer import Operand, Writer
from tritlab.ir.expression import Expression
from tritlab.ir.ops import UnknownOperationError
from tritlab.ir.primitives import PRIMITIVES
from tritlab.ir.types import TensorType

#: 2ⁿ at index n, from -127 to 128. Gather counts a negative index from the end.
_POWERS = PRIMITIVES["power"].apply(np.roll(np.arange(-127, 129, dtype=np.float32), -127))


@dataclass(eq=False)
class _Slot:
    """A value of the expression. Its nodes wait until it is read, since a reader may have a use for its parts."""

    write: Callable[[], Operand]
    shape: tuple[int, ...] = ()
    array: np.ndarray | None = None  # if it is a constant
    has_rows: bool = False  # whether it has those of the whole batch
    condition: str | None = None  # the bool tensor that it is 1 or 0 for
    raised: tuple[Operand, float] | None = None  # x and low, if it is Clip(x, low, infinity)

    @classmethod
    def of(cls, x: str | np.ndarray, shape: tuple[int, ...] = ()) -> _Slot:
        return cls(lambda: x, shape) if isinstance(x, str) else cls(lambda: x, x.shape, x)

    @cached_property
    def tensor(self) -> Operand:
        return self.write()

    @property
    def number(self) -> float | None:
        """The value of a constant of one element, or None."""
        return self.array.item() if self.array is not None and self.array.size == 1 else None


def translate(
    writer: Writer,
    expression: Expression,
    arguments: Sequence[str | np.ndarray],
    types: Sequence[TensorType],
    like: str,
    signed: bool,
) -> str:
    """Return an expression of float tensors and constants, with the rows of `like`, which is one of those tensors.

    Its zeros have the right sign if `signed` is set.
    """
    shape = _broadcast(*(x.shape for x in types))
    slots = [
        replace(_Slot.of(x, own.shape), has_rows=not own.constant) for x, own in zip(arguments, types, strict=True)
    ]
    primitives = _Primitives(writer, expression, signed)
    result = expression.interpret(
        slots,
        lambda literal: _Slot.of(np.full((1,) * len(shape), literal)),
        primitives.apply,
    )
    y = result.tensor
    if not isinstance(y, str):
        # Nothing is below -infinity. The comparison ties y to an input, or QONNX's clean-up would fold an output away.
        y = writer.node("Where", writer.node("Less", like, -np.inf), 0.0, y)
    # An argument that the result does not depend on still counts for its shape.
    return y if result.shape == shape and result.has_rows else writer.expand(y, shape, like)


def _broadcast(*shapes: tuple[int, ...]) -> tuple[int, ...]:
    """NumPy's own would forget that a side follows the length."""
    return tuple(map(max, zip(*shapes, strict=True)))


def _is_minus_zero(number: float) -> bool:
    return number == 0 and bool(np.signbit(number))


class _Primitives:
    """Writes an expression's instructions, in their order."""

    def __init__(self, writer: Writer, expression: Expression, signed: bool) -> None:
        self.writer, self.node = writer, writer.node
        self._signed_slots = signed_slots(expression, signed)
        self._slot = expression.arity + len(expression.literals) - 1

    @property
    def signed(self) -> bool:
        return self._slot in self._signed_slots

    def apply(self, name: str, *operands: _Slot) -> _Slot:
        if name not in _PRIMITIVES:
            raise UnknownOperationError(f"the ONNX export does not know the primitive {name}.")
        self._slot += 1
        if all(x.array is not None for x in operands):
            with np.errstate(all="ignore"):
                return _Slot.of(PRIMITIVES[name].apply(*(x.array for x in operands)))
        result = _PRIMITIVES[name](self, *operands)
        result = _Slot.of(result) if isinstance(result, str) else result
        result.shape = _broadcast(*(x.shape for x in operands))
        result.has_rows = any(x.has_rows for x in operands)
        return result

    def add(self, a: _Slot, b: _Slot) -> str:
        for x, other in (a, b), (b, a):
            if self.signed and other.number == 0 and not _is_minus_zero(other.number):
                return self.writer.plus_zero(x.tensor)
        return self.node("Add", a.tensor, b.tensor)

    def subtract(self, a: _Slot, b: _Slot) -> str:
        if self.signed and b.number is not None and _is_minus_zero(b.number):
            return self.writer.plus_zero(a.tensor)
        return self.node("Sub", a.tensor, b.tensor)

    def divide(self, a: _Slot, b: _Slot) -> str:
        if a.number == 1:  # ONNX Runtime would turn (1 / b) * c into c / b, which rounds once
            return self.node("Div", -1.0, self.node("Neg", b.tensor))
        return self.node("Div", a.tensor, b.tensor)

    def max(self, a: _Slot, b: _Slot) -> str | _Slot:
        low, x = self._bound(b), a.tensor
        if low is None:
            return self._choose(self.node("Less", x, b.tensor), b, a)
        # Without an upper bound, Clip would take the largest finite float for it.
        return _Slot(lambda: self.node("Clip", x, low, np.inf) if low else self.node("Relu", x), raised=(x, low))

    def min(self, a: _Slot, b: _Slot) -> str:
        high = self._bound(b)
        if high is None:
            return self._choose(self.node("Less", b.tensor, a.tensor), b, a)
        x, low = a.raised if a.raised and a.raised[1] <= high else (a.tensor, -np.inf)
        return self.node("Clip", x, low, high)

    def compare(self, kind: str, a: _Slot, b: _Slot) -> _Slot:
        condition = self.node(kind, a.tensor, b.tensor)
        return _Slot(lambda: self.writer.cast(condition), condition=condition)

    def select(self, condition: _Slot, a: _Slot, b: _Slot) -> str:
        if condition.condition:
            return self._choose(condition.condition, a, b)
        return self._choose(self.node("Equal", condition.tensor, 0.0), b, a)

    def leak(self, x: _Slot, slope: _Slot) -> str:
        is_plain = slope.array is not None and np.isfinite(slope.array).all()
        if is_plain and not self.signed and np.broadcast_shapes(x.shape, slope.shape) == x.shape:
            return self.node("PRelu", x.tensor, slope.tensor)
        above = self.node("Greater", x.tensor, 0.0)
        return self.node("Where", above, x.tensor, self.node("Mul", x.tensor, slope.tensor))

    def power(self, n: _Slot) -> str:
        # NaN fails the comparison, and the cast of `_power_of` drops the fraction.
        raised = self.node("Where", self.node("Greater", n.tensor, -127.0), n.tensor, -127.0)
        return self._power_of(self.node("Clip", raised, -127.0, 128.0))

    def exponent(self, x: _Slot) -> str:
        # The whole number nearest to log2 |x| is the exponent or one above it, however Log errs in its last digits.
        # An exact comparison tells which. It also makes -127 of subnormals, and leaves 128 for infinity and NaN.
        floats = np.finfo(np.float32)
        size = self.node("Abs", x.tensor)
        finite = self.node("Where", self.node("Less", size, np.inf), size, float(floats.max))
        logarithm = self.node("Log", self.node("Clip", finite, float(floats.tiny), float(floats.max)))
        nearest = self.node("Floor", self.node("Add", self.node("Mul", logarithm, 1 / np.log(2)), 0.5))
        return self.node("Sub", nearest, self.writer.cast(self.node("Less", size, self._power_of(nearest))))

    def _power_of(self, n: str) -> str:
        return self.node("Gather", _POWERS, self.writer.cast(n, TensorProto.INT32))

    def _bound(self, x: _Slot) -> float | None:
        """Return x if it can be a bound of Clip, which leaves open whether -0 or +0 wins."""
        if x.number is None or np.isnan(x.number) or (self.signed and x.number == 0):
            return None
        return x.number

    def _choose(self, condition: str, a: _Slot, b: _Slot) -> str:
        """Return a where the condition holds, and b elsewhere.

        ONNX Runtime's Where is sure to keep -0 only from its last input, and only if the other is one number.
        """
        if not self.signed or (a.number is not None and not _is_minus_zero(a.number)):
            return self.node("Where", condition, a.tensor, b.tensor)
        # Its optimizer would swap the inputs of a Where that follows Not.
        opposite = self.node("Xor", condition, np.array(True))
        if b.number is not None and not _is_minus_zero(b.number):
            return self.node("Where", opposite, b.tensor, a.tensor)
        factors = self.node("Where", opposite, 1.0, a.tensor), self.node("Where", condition, 1.0, b.tensor)
        return self.node("Mul", *factors)


def _operator(kind: str) -> Callable[..., str]:
    return lambda primitives, *operands: primitives.node(kind, *(x.tensor for x in operands))


_PRIMITIVES: dict[str, Callable[..., str | _Slot]] = {
    "add": _Primitives.add,
    "subtract": _Primitives.subtract,
    "multiply": _operator("Mul"),
    "divide": _Primitives.divide,
    "sqrt": _operator("Sqrt"),
    "abs": _operator("Abs"),
    "floor": _operator("Floor"),
    "max": _Primitives.max,
    "min": _Primitives.min,
    "less": lambda primitives, a, b: primitives.compare("Less", a, b),
    "equal": lambda primitives, a, b: primitives.compare("Equal", a, b),
    "select": _Primitives.select,
    "leak": _Primitives.leak,
    "power": _Primitives.power,
    "exponent": _Primitives.exponent,
}
