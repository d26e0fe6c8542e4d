"""Bags from a table that has one row for each measurement."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from tritlab.bags.multiset import Level, level_columns
from tritlab.data.names import fold
from tritlab.data.tables import Table, read_table
from tritlab.disk import StrPath
from tritlab.errors import InputError


@dataclass(frozen=True)
class BagSet:
    """The bags of a table, in the order of their names. A bag's index is its rows' numbers in the file."""

    names: list[str]
    bags: list[pd.DataFrame]
    labels: np.ndarray | None
    units: dict[str, str] = field(default_factory=dict)  # of the measurements whose cells carry one


def read_bags(
    path: StrPath,
    *,
    bag: str | None = "bag",
    label: str | None = "label",
    level: Level = None,
    columns: Sequence[str] | None = None,
    ignore: Sequence[str] = (),
    **options: Any,
) -> BagSet:
    """Read bags from CSV, xlsx or Parquet. Column names match whatever their letter case.

    Args:
        path: the file.
        bag: the column that says which bag a row belongs to. With None, the file is one bag.
        label: the column of classes, or None. One filled cell for each bag is enough.
        level: the categorical column or columns.
        columns: the measurements; by default every other column of numbers. A warning names those left out.
        ignore: columns that are not measurements.
        options: `separator`, `decimal`, `encoding`, `sheet` and `header_row`, to override what is detected in the file.
    """
    levels = level_columns(level)
    expect = [name for name in (bag, label, *levels, *(columns or ())) if name is not None]
    return split_table(read_table(path, expect=expect, **options), bag, label, levels, columns, level_columns(ignore))


def split_table(
    table: Table,
    bag: str | None,
    label: str | None,
    levels: Sequence[str],
    columns: Sequence[str] | None = None,
    ignore: Sequence[str] = (),
    units: Mapping[str, str] | None = None,
) -> BagSet:
    """Split a table into bags, whose columns are spelled as they are given here. `units` are found unless given."""
    roles = [table.column(name) for name in (bag, label, *levels, *(columns or ())) if name is not None]
    for name in roles:
        if roles.count(name) > 1:
            raise InputError(f"column {name!r} is named twice. It can be the bag, the label, a level or a measurement.")
    ignored = [table.column(name) for name in ignore]
    wanted = [name for name in table.columns if name not in roles] if columns is None else columns
    wanted = [name for name in wanted if table.column(name) not in ignored]
    if units is None:
        units = {name: unit for name in wanted if (unit := table.unit(name))}
    if columns is None:
        wanted = _find_measurements(table, wanted, units)
    measured = {name: table.numbers(name, units.get(name, "")) for name in wanted}
    if not measured:
        raise InputError(f"{table.source} has no column of numbers to use as measurements.")
    frame = pd.DataFrame({name: _categories(table, name) for name in levels} | measured, index=table.rows, copy=False)

    owners = np.full(len(table), table.source, object) if bag is None else _categories(table, bag)
    if bag is not None and (owners == "").any():
        where = table.where(bag, int((owners == "").argmax()))
        raise InputError(f"{where} is empty. Every row must name its bag; unmerge cells and fill the name down.")
    blank = np.logical_and.reduce([np.isnan(values) for values in measured.values()])
    if blank.any():
        warnings.warn(
            f"{table.source}: {blank.sum()} row(s) have no measurement and do not count; the first is row "
            f"{table.rows[blank.argmax()]}.",
            stacklevel=3,
        )
    codes, names = pd.factorize(owners, sort=True)
    labels = None if label is None else _labels(table, label, codes, names)
    return BagSet(list(names), [rows for _, rows in frame.groupby(codes)], labels, dict(units))


def _find_measurements(table: Table, candidates: Sequence[str], units: Mapping[str, str]) -> list[str]:
    # A column without a header is most often a row index, which gives the class away in a sorted table.
    kinds: dict[str, str] = {}
    for name in candidates:
        if name in table.unnamed:
            kinds[name] = "unnamed"
        else:
            kinds[name] = "numbers" if name in units else table.kind(name)
    for name, kind in kinds.items():
        if kind == "text":
            cells = table.text(name)
            at = int((cells != "").argmax())
            reason = f"is mostly text (row {table.rows[at]}: {cells[at]!r})"
        else:
            reason = "has no header" if kind == "unnamed" else "is empty"
        if kind != "numbers":
            warnings.warn(f"{table.source}: column {name!r} {reason}, and is not used.", stacklevel=4)
    return [name for name, kind in kinds.items() if kind == "numbers"]


def _categories(table: Table, name: str) -> np.ndarray:
    cells = table.text(name)
    spellings: dict[str, str] = {}
    for cell in pd.unique(cells):
        if (first := spellings.setdefault(fold(cell), cell)) != cell:
            where = table.where(name, int((cells == cell).argmax()))
            warnings.warn(
                f"{where}: {cell!r} is kept apart from {first!r}. If they are one, spell them alike.", stacklevel=4
            )
            break
    return cells


def _labels(table: Table, column: str, codes: np.ndarray, names: np.ndarray) -> np.ndarray:
    cells = _categories(table, column)
    filled = np.flatnonzero(cells != "")
    labelled, firsts = np.unique(codes[filled], return_index=True)
    if len(labelled) < len(names):
        at = int((~np.isin(codes, labelled)).argmax())
        raise InputError(f"{table.where(column, at)}: bag {names[codes[at]]!r} has no label.")
    firsts = filled[firsts]
    differing = filled[cells[filled] != cells[firsts[codes[filled]]]]
    if len(differing):
        at, first = differing[0], firsts[codes[differing[0]]]
        raise InputError(
            f"{table.where(column, at)}: bag {names[codes[at]]!r} is labelled {cells[at]!r} here and {cells[first]!r} "
            f"in row {table.rows[first]}. A bag has one label."
        )
    return cells[firsts].astype(str)
