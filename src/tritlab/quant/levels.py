"""The named sets of levels. Each is an evenly spaced grid of integers, with a signed and an unsigned form."""

from typing import NamedTuple

from tritlab.errors import unknown

_COUNTED = {"ternary": 3, "quinary": 5, "nonary": 9}
LEVELS = ("binary", *_COUNTED, *(f"int{bits}" for bits in range(2, 9)), "float")


class Grid(NamedTuple):
    """The integer levels `low, low + spacing, ..., high`."""

    low: int
    high: int
    spacing: int = 1


def check_levels(name: str) -> str:
    """Return `name` if it names a set of levels."""
    if name not in LEVELS:
        raise unknown("levels", name, LEVELS)
    return name


def grid(name: str, signed: bool) -> Grid:
    """Return the grid of a named set. Signed grids are symmetric, so that a channel's integers can be negated."""
    if name == "binary":
        return Grid(-1, 1, 2) if signed else Grid(0, 1)
    if name == "int2" and signed:  # with a level at zero, it would only be ternary
        return Grid(-3, 3, 2)
    count = _COUNTED[name] if name in _COUNTED else 2 ** int(name.removeprefix("int"))
    top = count - 1
    return Grid(-(top // 2), top // 2) if signed else Grid(0, top)


def named(levels: Grid) -> str | None:
    """Return the name of the set that has this grid, if there is one."""
    return next((name for name in LEVELS if name != "float" and grid(name, levels.low < 0) == levels), None)
