"""A table's column of labels. A class is a name, even where it looks like a number."""

import re
import warnings
from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from tritlab.data.names import essence, fold
from tritlab.errors import InputError

if TYPE_CHECKING:
    from tritlab.data.tables import Table

_DIGITS = re.compile(r"([+-]?)(\d*)(?:\.(\d*))?")


def spelt_alike(table: "Table", column: str) -> np.ndarray:
    """Return a column's text, with each word in its commonest spelling."""
    cells = table.text(column)
    usual: dict[str, str] = {}
    spelling = {cell: usual.setdefault(essence(cell), cell) for cell, _ in Counter(cells).most_common()}
    return np.array([spelling[cell] for cell in cells], object)


def numeral(cell: str, value: float) -> str:
    """Return a label that is a number, without what only programs and locales add: 1.0 is 1, and 3,10 is 3.10.

    Zeros before the digits and at the end of a fraction stay, since they tell 007 from 7 and 3.10 from 3.1.
    """
    text = re.sub("[ '’]", "", fold(cell).replace("−", "-"))
    if re.search("e[+-]", text):  # as NumPy writes every number
        return _shortest(value)
    for plain in text.replace(",", ""), text.replace(".", "").replace(",", "."):
        if (match := _DIGITS.fullmatch(plain)) and float(plain) == value:
            whole, fraction = match[2] or "0", match[3] or ""
            sign = "-" if value < 0 else ""
            return f"{sign}{whole}.{fraction}" if fraction.strip("0") else f"{sign}{whole}"
    return cell


def scores(cells: Iterable[str], values: np.ndarray, source: str) -> np.ndarray:
    """Return the labels' `values`. If that would merge two labels, as 3.1 and 3.10, return names (None if empty)."""
    pairs = zip(cells, values.tolist(), strict=True)
    names = [None if np.isnan(value) else numeral(cell, value) for cell, value in pairs]
    distinct = {(value, name) for value, name in zip(values.tolist(), names, strict=True) if name}
    return np.array(names, object) if _warn_of_twins(distinct, source) else values


def classes_in(table: "Table", column: str, by_value: bool = False) -> tuple[np.ndarray, tuple[str, ...]]:
    """Return each row's class index, and the classes. Those that are numbers are in their order.

    With `by_value`, numbers that are equal are one class.
    """
    text = spelt_alike(table, column)
    if (text == "").any():
        raise InputError(f"{table.where(column, int((text == '').argmax()))}: the class is missing.")
    try:
        values = table.numbers(column)
    except InputError:
        values = np.array([np.nan])
    if np.isnan(values).any():
        words, y = np.unique(text, return_inverse=True)
        return y, tuple(words)
    cells, first, codes = np.unique(text, return_index=True, return_inverse=True)
    pairs = zip(cells, values[first].tolist(), strict=True)
    keys = [(value, _shortest(value) if by_value else numeral(cell, value)) for cell, value in pairs]
    places = {key: place for place, key in enumerate(sorted(set(keys)))}
    _warn_of_twins(places, f"{table.source}, column {column!r}")
    return np.array([places[key] for key in keys])[codes], tuple(name for _, name in places)


def amounts_in(table: "Table", column: str, unit: str) -> np.ndarray:
    """Return a column of numbers to be predicted, whose cells may carry `unit`."""
    if not unit and table.kind(column) == "text":
        raise InputError(
            f"{table.source}: the column {column!r} holds text, so it cannot be predicted as a number. "
            "Name another with --label, or classify it with the recipe table."
        )
    values = table.numbers(column, unit)
    if (missing := np.isnan(values)).any():
        raise InputError(f"{table.where(column, int(missing.argmax()))}: the number to predict is missing.")
    check_fits_float32(table, column, values)
    return values.astype(np.float32)


def check_fits_float32(table: "Table", column: str, values: np.ndarray) -> None:
    """Refuse a column's first number that is too large."""
    if (huge := np.abs(values) > np.finfo(np.float32).max).any():
        raise InputError(f"{table.where(column, int(huge.argmax()))}: the number is too large for float32.")


def _shortest(value: float) -> str:
    return np.format_float_positional(value + 0.0, trim="-")


def _warn_of_twins(labels: Iterable[tuple[float, str]], source: str) -> bool:
    """Say whether two of the distinct labels have one value, and warn if so."""
    first: dict[float, str] = {}
    for value, name in sorted(labels):
        if first.setdefault(value, name) != name:
            warnings.warn(
                f"{source}: {name!r} is kept apart from {first[value]!r}. If they are one, spell them alike.",
                stacklevel=3,
            )
            return True
    return False
