"""Numbers that follow the length of a program's sequences."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import zip_longest
from typing import Any

from tritlab.errors import Error


class InvalidGraphError(Error):
    """A graph breaks a rule. The compiler and the loader each report it in their own terms."""


class Side(int):
    """A polynomial in the length. As a plain number it is its value at the longest length, and it is ordered by that.

    Sums, products and exact quotients are polynomials again, and only equal polynomials are equal. So whatever is
    worked out from shapes in those ways holds for every length.
    """

    coefficients: tuple[int, ...]  # of 1, of the length, of its square, and so on. The last is not 0
    longest: int

    def __add__(self, other: Any) -> Any:
        if not isinstance(other, int):
            return NotImplemented
        return polynomial(map(sum, zip_longest(self.coefficients, _terms(other), fillvalue=0)), self.longest)

    def __mul__(self, other: Any) -> Any:
        return _product(self, other) if isinstance(other, int) else NotImplemented

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> int:
        return self * -1

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __floordiv__(self, other: int) -> int:
        return _exact_quotient(self, other, self.longest)

    def __rfloordiv__(self, other: int) -> int:
        return _exact_quotient(other, self, self.longest)

    def __mod__(self, other: int) -> int:
        """Return 0 if `other` divides this at every length, and else 1."""
        return int(_quotient(self, other) is None)

    def __rmod__(self, other: int) -> int:
        return int(other != 0)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Side) and (self.coefficients, self.longest) == (other.coefficients, other.longest)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = int.__hash__

    def __reduce__(self) -> tuple[Any, ...]:
        return polynomial, (self.coefficients, self.longest)

    def __repr__(self) -> str:
        terms = []
        for power, coefficient in enumerate(self.coefficients):
            factors = ["length"] * power
            if coefficient != 1 or not power:
                factors.insert(0, str(coefficient))
            if coefficient:
                terms.append(" * ".join(factors))
        return " + ".join(reversed(terms)).replace("+ -", "- ")


def polynomial(coefficients: Iterable[int], longest: int) -> int:
    """Return a `Side`, or a plain number if it does not depend on the length."""
    terms = list(coefficients)
    while len(terms) > 1 and not terms[-1]:
        terms.pop()
    if len(terms) == 1:
        return terms[0]
    return _side(tuple(terms), longest)


@lru_cache(maxsize=4096)  # so that equal ones are mostly the same object, which is quicker to tell
def _side(coefficients: tuple[int, ...], longest: int) -> Side:
    side = Side(_value(coefficients, longest))
    side.coefficients, side.longest = coefficients, longest
    return side


def at(number: int, length: int) -> int:
    """Return a number's value at a length."""
    return _value(number.coefficients, length) if isinstance(number, Side) else number


def vary(numbers: Iterable[int]) -> bool:
    """Tell whether any of the numbers follows the length."""
    return Side in map(type, numbers)


def _value(coefficients: Sequence[int], length: int) -> int:
    total = 0
    for coefficient in reversed(coefficients):
        total = total * length + coefficient
    return total


def _terms(number: int) -> tuple[int, ...]:
    return number.coefficients if isinstance(number, Side) else (int(number),)


@lru_cache(maxsize=4096)
def _product(side: Side, other: int) -> int:
    product = [0] * (len(side.coefficients) + len(_terms(other)))
    for i, a in enumerate(side.coefficients):
        for j, b in enumerate(_terms(other)):
            product[i + j] += a * b
    return polynomial(product, side.longest)


def _quotient(dividend: int, divisor: int) -> list[int] | None:
    """Return the coefficients of a quotient by long division, or None if there is a remainder."""
    rest, terms, quotient = list(_terms(dividend)), _terms(divisor), list[int]()
    for power in reversed(range(len(rest) - len(terms) + 1)):
        quotient.insert(0, rest[power + len(terms) - 1] // terms[-1])
        for place, term in enumerate(terms, power):
            rest[place] -= quotient[0] * term
    if any(rest):
        return None
    return quotient or [0]


@lru_cache(maxsize=4096)
def _exact_quotient(dividend: int, divisor: int, longest: int) -> int:
    quotient = _quotient(dividend, divisor)
    if quotient is None:
        raise InvalidGraphError("a side of its result grows in steps, and not with each entry of the sequence")
    return polynomial(quotient, longest)
