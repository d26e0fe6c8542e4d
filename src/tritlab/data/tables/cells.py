"""What a cell's text means: a name, a number in either decimal convention, or nothing."""

import math
import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

TEXT = np.dtypes.StringDType()

_NO_VALUE = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "–", "—", "?"}
_TRUTH = {"true": 1.0, "false": 0.0}
_OTHER = {".": ",", ",": "."}
_NUMBER = {
    mark: re.compile(
        rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{other} '’]\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[+-]?\d+)?"
    )
    for mark, other in _OTHER.items()
}


def as_text(cell: Any) -> str:
    """Return a stored value as a spreadsheet shows it: 12.0 is "12", and a missing value is empty."""
    if isinstance(cell, str):
        return unicodedata.normalize("NFC", cell).strip()
    if pd.isna(cell) is True:
        return ""
    if isinstance(cell, float | np.floating) and cell.is_integer():
        return str(int(cell))
    return str(cell)


def fold(name: str) -> str:
    """Return the form in which column names are compared: without regard to case and spacing."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def as_number(cell: str, decimal: str) -> float | None:
    """Return the number that `cell` spells, NaN if it marks a missing value, and None if it is anything else."""
    cell = fold(cell).replace("−", "-")
    if cell in _NO_VALUE:
        return math.nan
    if not _NUMBER[decimal].fullmatch(cell):
        return _TRUTH.get(cell)
    value = float(re.sub(f"[{_OTHER[decimal]} '’]", "", cell).replace(",", "."))
    return value if math.isfinite(value) else None


def is_number(cell: str) -> bool:
    """Say whether `cell` spells a number in either convention."""
    return any(value is not None and not math.isnan(value) for value in (as_number(cell, mark) for mark in ".,"))


def is_empty(cell: str) -> bool:
    """Say whether `cell` is blank or marks a missing value."""
    return fold(cell) in _NO_VALUE


def holds(cells: np.ndarray, sign: str) -> np.ndarray:
    """Return which of `cells` contain `sign`."""
    return np.strings.find(cells, sign) >= 0


def decimal_mark(cells: Iterable[str]) -> str | None:
    """Return the mark of the first cell that only one convention can read: 0,5 or 1,234.5, but not 1,234."""
    for cell in cells:
        readable = [mark for mark in ".," if as_number(cell, mark) is not None]
        if len(readable) == 1:
            return readable[0]
    return None


def as_numbers(cells: np.ndarray, decimal: str) -> tuple[np.ndarray, np.ndarray]:
    """Return `as_number` of each cell, and which cells it could not read. Those are NaN."""
    # NumPy's cast is many times faster, but follows Python: it would also take 1_000 and "inf".
    if not holds(cells, "_").any() and not holds(cells, _OTHER[decimal]).any():
        with suppress(ValueError):
            plain = cells if decimal == "." else np.strings.replace(cells, ",", ".")
            values = np.full(len(cells), np.nan)
            filled = plain != ""
            values[filled] = plain[filled].astype(float)
            if not np.isinf(values).any():
                return values, np.zeros(len(cells), bool)
    codes, distinct = pd.factorize(cells.astype(object))
    read = [as_number(cell, decimal) for cell in distinct]
    return np.array(read, float)[codes], np.array([value is None for value in read], bool)[codes]
