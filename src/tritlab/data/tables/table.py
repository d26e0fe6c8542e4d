"""A table whose columns are typed only when the caller says what it needs them as."""

import warnings
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from tritlab.data.names import fold
from tritlab.data.tables.cells import (
    TEXT,
    as_number,
    as_numbers,
    as_text,
    decimal_mark,
    holds,
    is_empty,
    is_number,
    split_unit,
)
from tritlab.errors import InputError, unknown


@dataclass(eq=False)
class Table:
    """The cells of a file. Columns are found whatever their letter case, and every error names file, row and column.

    Attributes:
        source: the file, as messages name it.
        cells: each column as the file holds it: text, a workbook's mixed values, or Parquet's numbers.
        rows: each row's number as a spreadsheet shows it.
        preamble: the rows above the header, such as a title or a logger's settings.
        units: for each column, its cells in the rows between header and data.
        unnamed: the columns that have values but no header, named by their position.
        decimal: the decimal mark, where the caller gave it.
        likely_decimal: the mark to assume when no cell settles it, or None if that would be a guess.
    """

    source: str
    cells: Mapping[str, np.ndarray]
    rows: np.ndarray
    preamble: list[list[str]] = field(default_factory=list)
    units: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    unnamed: tuple[str, ...] = ()
    decimal: str | None = None
    likely_decimal: str | None = "."
    _parsed: dict[str, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict, init=False, repr=False)

    @property
    def columns(self) -> list[str]:
        """The names of the columns, in the file's order."""
        return list(self.cells)

    def __len__(self) -> int:
        return len(self.rows)

    def __contains__(self, name: str) -> bool:
        return fold(name) in self._spellings

    def column(self, name: str) -> str:
        """Return the file's spelling of a column's name."""
        if name in self.cells:
            return name
        matches = self._spellings.get(fold(name), [])
        if not matches:
            raise InputError(f"{self.source}: {unknown('column', name, self.cells)}")
        if len(matches) > 1:
            raise InputError(f"{self.source}: {name!r} could be column {matches[0]!r} or {matches[1]!r}.")
        return matches[0]

    def where(self, name: str, position: int) -> str:
        """Name a cell for a message. `position` counts the table's rows from 0."""
        return f"{self.source}, row {self.rows[position]}, column {self.column(name)!r}"

    def text(self, name: str) -> np.ndarray:
        """Return a column as an object array of strings. "007" and "NA" stay as they are; an empty cell is ""."""
        cells = self.cells[self.column(name)]
        codes, distinct = pd.factorize(cells.astype(object) if cells.dtype == TEXT else cells, use_na_sentinel=False)
        return np.array([as_text(cell) for cell in distinct], object)[codes]

    def numbers(self, name: str, unit: str = "") -> np.ndarray:
        """Return a column as float64, with NaN for empty cells. Any other cell that is no finite number is an error.

        Cells may carry `unit`, and no other. 40% is 0.4, as a workbook stores it.
        """
        name = self.column(name)
        if unit:
            return self._amounts(name, unit)
        values, unread = self._parse(name)
        if unread.any():
            position = int(unread.argmax())
            cell = as_text(self.cells[name][position])
            if any(as_number(cell, mark) is not None for mark in ".,"):
                raise InputError(
                    f"{self.where(name, position)}: {cell!r} has another decimal mark than the column is read with. "
                    "Use one mark throughout."
                )
            remedy = "Give it without a unit" if split_unit(cell)[1] else "Correct the cell"
            raise InputError(
                f"{self.where(name, position)}: {cell!r} is not a finite number. {remedy} or leave it empty."
            )
        return values

    def kind(self, name: str) -> Literal["numbers", "text", "empty"]:
        """Say what most of a column's filled cells are, so that a stray word does not turn numbers into text."""
        values, unread = self._parse(self.column(name))
        read = np.count_nonzero(~np.isnan(values))
        if unread.sum() > read:
            return "text"
        return "numbers" if read else "empty"

    def unit(self, name: str) -> str:
        """Return the one unit of a column of text such as 40% or 3 kg, or "" if it is no such column.

        One that would be, but for a stray word or a second unit, draws a warning.
        """
        if self.kind(name) != "text":
            return ""
        text = self.text(name)
        cells = {cell: count for cell, count in Counter(text).items() if not is_empty(cell) and not is_number(cell)}
        units = {cell: split_unit(cell)[1] for cell in cells}
        uses: Counter[str] = Counter()
        for cell, count in cells.items():
            uses[units[cell]] += count
        if 2 * uses.pop("", 0) >= sum(cells.values()):
            return ""
        unit = max(uses, key=uses.__getitem__)
        if odd := next((cell for cell in cells if units[cell] != unit), None):
            where = self.where(name, int((text == odd).argmax()))
            warnings.warn(f"{where}: {odd!r} is not in {unit} as others are, so the column is text.", stacklevel=2)
            return ""
        return unit

    def _amounts(self, name: str, unit: str) -> np.ndarray:
        text = self.text(name)
        codes, distinct = pd.factorize(text)
        bare, units = np.array([split_unit(cell) for cell in distinct], object)[codes].T
        if (foreign := (units != unit) & (units != "")).any():
            at = int(foreign.argmax())
            raise InputError(f"{self.where(name, at)}: {text[at]!r} is not in {unit}. Convert it to that unit.")
        cells = np.where(units == "", self.cells[name].astype(object), bare)
        table = replace(self, cells={**self.cells, name: cells})
        values = table.numbers(name)
        if unit != "%":
            return values
        if (doubtful := (units == "") & (np.abs(values) > 1)).any():
            at = int(doubtful.argmax())
            warnings.warn(
                f"{self.where(name, at)}: {text[at]!r} has no percent sign, and counts as {values[at]:.0%}.",
                stacklevel=3,
            )
        return np.where(units == "", values, values / 100)

    def _parse(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        if name not in self._parsed:
            cells = self.cells[name]
            if cells.dtype.kind in "biuf":
                values, unread = cells.astype(float), np.isinf(cells)
            else:
                values, unread = as_numbers(self._written(name), self._decimal_of(name))
                if cells.dtype != TEXT:
                    stored = _is_stored_number(cells)
                    values[stored] = cells[stored]
                    unread |= np.isinf(values)
            self._parsed[name] = values, unread
        return self._parsed[name]

    def _written(self, name: str) -> np.ndarray:
        """Return the cells that the file holds as text, and "" for its numbers, which have no decimal mark."""
        cells = self.cells[name]
        if cells.dtype == TEXT:
            return cells
        return np.where(_is_stored_number(cells), "", self.text(name)).astype(TEXT)

    def _marked(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        cells = self._written(name)
        return cells, np.flatnonzero(holds(cells, ".") | holds(cells, ","))

    def _decimal_of(self, name: str) -> str:
        if self.decimal:
            return self.decimal
        # The first cells nearly always settle it, which saves searching a long column for marks.
        if self.cells[name].dtype == TEXT and (mark := decimal_mark(self.cells[name][:20])):
            return mark
        cells, marked = self._marked(name)
        if mark := decimal_mark(cells[position] for position in marked):
            return mark
        doubtful = next((position for position in marked if as_number(cells[position], ".") is not None), None)
        if doubtful is None:
            return "."
        if self.likely_decimal and not holds(cells, ",").any() and "," not in self._marks_in_file:
            return self.likely_decimal
        if len(self._marks_in_file) == 1:
            return next(iter(self._marks_in_file))
        cell = cells[doubtful]
        raise InputError(
            f"{self.where(name, doubtful)}: {cell!r} may be {as_number(cell, '.'):g} or {as_number(cell, ','):g}, "
            "and the other cells do not settle it. Name the decimal mark (--decimal)."
        )

    @cached_property
    def _spellings(self) -> dict[str, list[str]]:
        spellings: dict[str, list[str]] = {}
        for column in self.cells:
            spellings.setdefault(fold(column), []).append(column)
        return spellings

    @cached_property
    def _marks_in_file(self) -> set[str]:
        written = (self._marked(name) for name, cells in self.cells.items() if cells.dtype.kind not in "biuf")
        return {mark for cells, marked in written if (mark := decimal_mark(cells[position] for position in marked))}


def _is_stored_number(cells: np.ndarray) -> np.ndarray:
    return np.array([pd.api.types.is_number(cell) for cell in cells], bool)
