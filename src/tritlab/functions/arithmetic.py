"""Arithmetic, comparisons and logic between tensors and numbers. A truth value is 0 or 1."""

import math
from collections.abc import Callable
from typing import Any

from tritlab.functions import elementary
from tritlab.functions.activations import clamp
from tritlab.functions.definition import Definition, approximate, exact
from tritlab.ir.builder import Value, pointwise
from tritlab.ir.expression import Term
from tritlab.ir.types import check

Number = Term | float


def _scaled(y: Number, alpha: float) -> Number:
    return y if alpha == 1 else Term.of(y) * alpha


def _has_alpha(_x: Any, _y: Any, alpha: float = 1) -> bool:
    """On some processors, torch fuses the product by `alpha` with the sum."""
    return alpha != 1


def _has_tensor_bounds(_x: Any, *bounds: Any) -> bool:
    """With tensors as bounds, whether torch gives +0 or -0 depends on the element's place in a vector."""
    return not all(isinstance(bound, int | float | None) for bound in bounds)


def divide(x: Number, y: Number, rounding_mode: str | None = None) -> Term:
    quotient = Term.of(x) / y
    if rounding_mode is None:
        return quotient
    return quotient.floor() if rounding_mode == "floor" else quotient.truncated()


def maximum(x: Term, y: Term) -> Term:
    return y.equals(y).select(x.at_least(y), y)


def minimum(x: Term, y: Term) -> Term:
    return y.equals(y).select(x.at_most(y), y)


def round_to_even(x: Term) -> Term:
    """Adding 2²³ leaves no bits for a fraction, and rounds as IEEE 754 does."""
    has_fraction = (abs(x) < 2.0**23) * (abs(x) > 0)
    return has_fraction.select(elementary.with_sign(abs(x) + 2.0**23 - 2.0**23, x), x)


def nan_to_num(x: Term, nan: float | None, highest: float | None, lowest: float | None) -> Term:
    largest = (2 - 2.0**-23) * 2.0**127
    x = x.equals(math.inf).select(largest if highest is None else highest, x)
    x = x.equals(-math.inf).select(-largest if lowest is None else lowest, x)
    return x.equals(x).select(x, nan or 0.0)


def logit(x: Term, eps: float | None) -> Term:
    x = x if eps is None else clamp(x, eps, 1 - eps)
    return elementary.log(x / (1 - x))


def _truth(x: Number) -> Term:
    return 1 - Term.of(x).equals(0)


def _at_most(x: Number, y: Number) -> Term:
    return (Term.of(x) < y) + Term.of(x).equals(y)


def _on_booleans(formula: Callable[..., Term]) -> Definition:
    def checked(*operands: Value | bool) -> Value:
        is_logic = all(isinstance(x, bool) or (isinstance(x, Value) and x.type.element == "bool") for x in operands)
        check(is_logic, "it works on the bits of integers")
        return pointwise(formula, *operands, dtype="bool")

    return Definition(checked)


_LOGIC: dict[str, Callable[..., Term]] = {
    "and": lambda x, y: _truth(x) * _truth(y),
    "or": lambda x, y: _truth(x).at_least(_truth(y)),
    "xor": lambda x, y: abs(_truth(x) - _truth(y)),
    "not": lambda x: x.equals(0),
}

ROWS = {
    "add": exact(lambda x, y, alpha=1: x + _scaled(y, alpha), replaces=_has_alpha),
    "sub": exact(lambda x, y, alpha=1: x - _scaled(y, alpha), replaces=_has_alpha),
    "rsub": exact(lambda x, y, alpha=1: y - _scaled(x, alpha), replaces=_has_alpha),
    "mul": exact(lambda x, y: x * y),
    "div": exact(divide, replaces=lambda *_, rounding_mode=None: rounding_mode is not None),
    "floor_divide": approximate(lambda x, y: divide(x, y, "floor")),
    "remainder": approximate(lambda x, y: x - divide(x, y, "floor") * y),
    "fmod": approximate(lambda x, y: x - divide(x, y, "trunc") * y),
    "reciprocal": exact(lambda x: 1 / x),
    "neg": exact(lambda x: -x),
    "abs": exact(abs),
    "sign": exact(lambda x: (x > 0) - (x < 0)),
    "floor": exact(Term.floor),
    "ceil": exact(lambda x: -(-x).floor()),
    "trunc": exact(Term.truncated),
    "round": exact(round_to_even),
    "addcmul": approximate(lambda x, a, b, value=1: x + _scaled(a, value) * b),
    "addcdiv": approximate(lambda x, a, b, value=1: x + _scaled(a, value) / b),
    "lerp": approximate(lambda start, end, weight: start + weight * (end - start)),
    "clamp": exact(clamp, replaces=_has_tensor_bounds),
    "clamp_min": exact(Term.at_least, replaces=_has_tensor_bounds),
    "clamp_max": exact(Term.at_most, replaces=_has_tensor_bounds),
    "maximum": approximate(maximum),
    "minimum": approximate(minimum),
    "sqrt": approximate(Term.sqrt),
    "rsqrt": approximate(lambda x: 1 / x.sqrt()),
    "pow": approximate(elementary.power),
    "exp": approximate(elementary.exp),
    "exp2": approximate(lambda x: elementary.exp(x * math.log(2))),
    "expm1": approximate(elementary.expm1),
    "log": approximate(elementary.log),
    "log2": approximate(lambda x: elementary.log(x) / math.log(2)),
    "log10": approximate(lambda x: elementary.log(x) / math.log(10)),
    "log1p": approximate(elementary.log1p),
    "logit": approximate(logit),
    "nan_to_num": exact(nan_to_num),
    "erf": approximate(elementary.erf),
    "lt": exact(lambda x, y: x < y),
    "gt": exact(lambda x, y: x > y),
    "le": exact(_at_most),
    "ge": exact(lambda x, y: _at_most(y, x)),
    "eq": exact(Term.equals),
    "ne": exact(lambda x, y: 1 - x.equals(y)),
    "isnan": exact(lambda x: 1 - x.equals(x)),
    "where": exact(Term.select),
    "masked_fill": exact(lambda x, mask, value: mask.select(value, x)),
    **{f"logical_{name}": exact(formula) for name, formula in _LOGIC.items()},
    **{f"bitwise_{name}": _on_booleans(formula) for name, formula in _LOGIC.items()},
}
