"""exp, log and erf from correctly rounded primitives, each within a few ulp of the true value."""

import math
from collections.abc import Sequence

from tritlab.ir.expression import Term

# ln 2 in two parts. The first has nine bits, so its product with an exponent is exact.
_LN2_HIGH = 355 / 512
_LN2_LOW = math.log(2) - _LN2_HIGH
_ROUNDER = 1.5 * 2**23  # a sum with this has no bits for a fraction

# exp(a²) erfc(a) / t as a polynomial in t - 1/2, where t = 1 / (1 + a / 2). A fit on 0 ≤ a ≤ 10, good to 6e-8.
_SCALED_ERFC = (
    *(0.510791361, 0.68716085, 0.558939159, 0.14574942, -0.171870947),
    *(-0.103142478, 0.09547057, 0.049011115, -0.0601079427),
)


def polynomial(x: Term, coefficients: Sequence[float]) -> Term:
    """Return c0 + c1 x + c2 x² + ... by Horner's rule."""
    total = x * coefficients[-1] + coefficients[-2]
    for coefficient in reversed(coefficients[:-2]):
        total = total * x + coefficient
    return total


def with_sign(magnitude: Term, x: Term) -> Term:
    return (x < 0).select(-magnitude, magnitude)


def _reduced(x: Term) -> tuple[Term, Term]:
    """Return a whole n and an r of at most ln 2 / 2, with x = n ln 2 + r. Past the clamp, exp is 0 or infinite."""
    x = x.at_least(-104.0).at_most(89.0)
    n = x * (1 / math.log(2)) + _ROUNDER - _ROUNDER
    return n, n * -_LN2_LOW + (n * -_LN2_HIGH + x)


def exp(x: Term) -> Term:
    """Return 2 exp(r) 2ⁿ⁻¹, since n can be 128. It is 0 where it would be below 2⁻¹²⁵·⁵, and so never denormal."""
    n, r = _reduced(x)
    return polynomial(r, [2 / math.factorial(k) for k in range(8)]) * (n - 1).power()


def expm1(x: Term) -> Term:
    """Return 2ⁿ (exp(r) - 1) + 2ⁿ - 1, which loses no digits near 0."""
    n, r = _reduced(x)
    half = (n - 1).power()
    return ((r * polynomial(r, [1 / math.factorial(k + 1) for k in range(8)])) * half + (half - 0.5)) * 2.0


def log_near_one(excess: Term, terms: int) -> Term:
    """Return log(1 + excess) = 2 (s + s³/3 + s⁵/5 + ...), where s = excess / (2 + excess)."""
    s = excess / (excess + 2)
    return s * polynomial(s * s, [2 / (2 * k + 1) for k in range(terms)])


def log(x: Term) -> Term:
    """Return n ln 2 + log m, where x = 2ⁿ m and m lies between √½ and √2."""
    is_tiny = x < 2.0**-100
    y = is_tiny.select(x * 2.0**50, x)
    n = (y * math.sqrt(2)).exponent()
    m = y * 0.25 * (2 - n).power()
    n = is_tiny * -50.0 + n
    finite = n * _LN2_HIGH + (n * _LN2_LOW + log_near_one(m - 1, terms=5))
    return (x > 0).select(x.equals(math.inf).select(x, finite), x.equals(0).select(-math.inf, math.nan))


def log1p(x: Term) -> Term:
    """Return log(u) x / (u - 1), where u is 1 + x as rounded. The quotient makes up for that rounding."""
    u = x + 1
    return u.equals(1).select(x, log(u) * (x < 2.0**24).select(x / (u - 1), 1.0))


def tanh(x: Term) -> Term:
    e = expm1(abs(x) * -2.0)
    return with_sign(abs(e) / (e + 2), x)


def _erfc_of_magnitude(a: Term) -> Term:
    t = 1 / (a * 0.5 + 1)
    return exp(-(a * a)) * (t * polynomial(t - 0.5, _SCALED_ERFC))


def erf(x: Term) -> Term:
    series = [2 / math.sqrt(math.pi) * (-1) ** k / (math.factorial(k) * (2 * k + 1)) for k in range(7)]
    return (abs(x) < 0.5).select(x * polynomial(x * x, series), with_sign(1 - _erfc_of_magnitude(abs(x)), x))


def power(base: Term | float, exponent: Term | float) -> Term:
    """Return a power: by products for a whole exponent, and else as exp(y log x), which is good to |y log x| ulp."""
    base = Term.of(base)
    if not isinstance(exponent, Term) and abs(exponent) == 0.5:
        return base.sqrt() if exponent > 0 else 1 / base.sqrt()
    if not isinstance(exponent, Term) and abs(exponent) <= 64 and exponent == int(exponent):
        return _whole_power(base, int(exponent)) if exponent >= 0 else 1 / _whole_power(base, -int(exponent))
    y = Term.of(exponent)
    magnitude = exp(y * log(abs(base)))
    is_whole, is_even = y.equals(y.floor()), (y * 0.5).equals((y * 0.5).floor())
    of_negative = is_whole.select(is_even.select(magnitude, -magnitude), math.nan)
    return y.equals(0).select(1.0, (base < 0).select(of_negative, magnitude))


def _whole_power(base: Term, exponent: int) -> Term:
    if exponent <= 1:
        return base if exponent else Term.of(1.0)
    root = _whole_power(base, exponent // 2)
    return root * root * base if exponent % 2 else root * root
