"""The float32 operations that every pointwise function is composed of, and that every backend and export knows.

Each is exact or correctly rounded, so all processors agree on its bits, but for the sign and payload of a NaN.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Primitive(NamedTuple):
    """What a primitive computes, and its traits."""

    arity: int
    apply: Callable[..., Any]
    cost: float = 1.0  # in additions, on a vector unit
    #: How the result moves with each operand while the others are held: 1 with it, -1 against it, 0 unknown.
    slopes: Callable[..., tuple[np.ndarray | int, ...]] | None = None


def _power(n: np.ndarray) -> np.ndarray:
    exponent = np.minimum(np.where(n > -127, n, np.float32(-127)), np.float32(128)).astype(np.int32)
    return np.asarray((exponent + 127) << 23, np.int32).view(np.float32)


def _exponent(x: np.ndarray) -> np.ndarray:
    return ((np.asarray(x).view(np.int32) >> 23 & 255) - 127).astype(np.float32)


def _sign(held: np.ndarray | None) -> np.ndarray | int:
    """Return the slope that a factor gives. `slopes` gets None for an operand that is not held."""
    return 0 if held is None else np.where(held < 0, -1, 1)


#: In the order of `tl_primitive` in csrc/core/steps.h.
PRIMITIVES = {
    "add": Primitive(2, np.add, slopes=lambda a, b: (1, 1)),
    "subtract": Primitive(2, np.subtract, slopes=lambda a, b: (1, -1)),
    "multiply": Primitive(2, np.multiply, slopes=lambda a, b: (_sign(b), _sign(a))),
    "divide": Primitive(2, np.divide, cost=4.0, slopes=lambda a, b: (_sign(b), 0)),
    "sqrt": Primitive(1, np.sqrt, cost=5.0),
    "abs": Primitive(1, np.abs),
    "floor": Primitive(1, np.floor, cost=2.0, slopes=lambda a: (1,)),
    # These two give their first operand on a tie, and where either is NaN.
    "max": Primitive(2, lambda a, b: np.where(a < b, b, a), slopes=lambda a, b: (1, 1)),
    "min": Primitive(2, lambda a, b: np.where(b < a, b, a), slopes=lambda a, b: (1, 1)),
    "less": Primitive(2, lambda a, b: np.less(a, b).astype(np.float32), slopes=lambda a, b: (-1, 1)),
    "equal": Primitive(2, lambda a, b: np.equal(a, b).astype(np.float32)),
    "select": Primitive(3, lambda condition, a, b: np.where(condition != 0, a, b)),
    # x where it is above zero, and x * slope elsewhere.
    "leak": Primitive(
        2, lambda x, slope: np.where(x > 0, x, x * slope), slopes=lambda x, slope: (np.maximum(_sign(slope), 0), 0)
    ),
    # 2 to the power of n's whole part. It is 0 from -127 down and for NaN, and infinite from 128 up.
    "power": Primitive(1, _power, cost=2.0, slopes=lambda n: (1,)),
    # The exponent field less its bias: floor(log2 |x|), but -127 below 2⁻¹²⁶, and 128 for infinity and NaN.
    "exponent": Primitive(1, _exponent),
}
