"""A table's rows as a network's inputs: a number as it is, and a category as one input for each of its values."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tritlab.data import images
from tritlab.data.labels import check_fits_float32, spelt_alike
from tritlab.data.names import essence
from tritlab.data.packed import OPENERS
from tritlab.errors import InputError

if TYPE_CHECKING:
    from tritlab.data.tables import Table

_USUAL_ENDINGS = (".csv", ".tsv", ".txt", ".xlsx", ".parquet")
_ENDINGS = (*_USUAL_ENDINGS, ".xlsm", ".pq", ".data", ".dat", ".tab", ".psv", ".xls", ".xlsb", ".ods", ".numbers")
_LABELS = ("label", "class", "target")
_IDENTIFIERS = ("id", "index")
_MAX_CATEGORIES = 64


class Features(NamedTuple):
    """For each input: its column, the category for which it is 1 if any, its value for an empty cell, and its unit."""

    columns: tuple[str, ...]
    categories: tuple[str | None, ...]
    fills: tuple[float, ...]
    units: tuple[str, ...] = ()  # empty if no input has one

    @classmethod
    def of(cls, preprocessing: Any) -> "Features | None":
        """Return those that a program stores, if it was trained on a table."""
        return cls(*(getattr(preprocessing, name) for name in cls._fields)) if preprocessing.columns else None


def is_table(path: Path) -> bool:
    """Tell a table by its name, where other kinds of file are as likely. It may be compressed."""
    return _ending(path) in _ENDINGS


def is_usual_table(path: Path) -> bool:
    """Tell the tables that are preferred where a folder has one in several forms."""
    return _ending(path) in _USUAL_ENDINGS


def may_be_table(path: Path) -> bool:
    """Tell a table where one is expected: delimited text can have any name that is not an image's or an array's."""
    return is_table(path) or not path.name.lower().endswith((*images.endings(), ".npy", ".zip", "ubyte", "ubyte.gz"))


def _ending(path: Path) -> str:
    return (path.with_suffix("") if path.suffix.lower() in OPENERS else path).suffix.lower()


def read(path: Path, expect: Sequence[str | None], options: Mapping[str, Any]) -> "Table":
    """Read a table whose header is likely to hold the names in `expect`."""
    from tritlab.data.tables import read_table

    return read_table(path, expect=[name for name in expect if name] or _LABELS, **options)


def label_column(table: "Table", label: str | None) -> str:
    """Return the column of labels: the one asked for, one with a usual name, or the last."""
    return table.column(label or next((name for name in _LABELS if name in table), table.columns[-1]))


def choose(table: "Table", label: str, ignore: Sequence[str], rows: np.ndarray, units: bool = True) -> Features:
    """Decide the inputs from the training `rows`. An empty cell in a column of numbers gets their median.

    Without `units`, cells such as 40% are text.
    """
    ignored = {label, *map(table.column, ignore)}
    features: list[tuple[str, str | None, float, str]] = []
    left_out = []
    most_categories = min(_MAX_CATEGORIES, max(2, len(rows) // 2))
    for column in (column for column in table.columns if column not in ignored):
        unit = table.unit(column) if units and column.casefold() not in _IDENTIFIERS else ""
        kind = "numbers" if unit else table.kind(column)
        if column.casefold() in _IDENTIFIERS or (column in table.unnamed and column == table.columns[0]):
            left_out.append(f"{column!r} (it numbers the rows)")
        elif kind == "numbers" and not np.isnan(values := table.numbers(column, unit)[rows]).all():
            features.append((column, None, float(np.nanmedian(values)), unit))
        elif kind != "text":
            left_out.append(f"{column!r} (empty)")
        elif len(seen := sorted(set(spelt_alike(table, column)[rows]))) > most_categories:
            left_out.append(f"{column!r} (text with {len(seen):,} different values)")
        else:
            features += [(column, category, 0.0, "") for category in seen]
    if left_out:
        warnings.warn(f"{table.source}: not used as inputs: {', '.join(left_out)}.", stacklevel=2)
    if not features:
        raise InputError(f"{table.source} has no column of numbers or of categories besides the labels in {label!r}.")
    chosen = Features(*zip(*features, strict=True))
    return chosen if any(chosen.units) else chosen._replace(units=())


def encode(table: "Table", features: Features) -> np.ndarray:
    """Return the inputs of all rows. Columns are found by name, and others are passed over."""
    x = np.empty((len(table), len(features.columns)), np.float32)
    by_column: dict[str, list[int]] = {}
    for place, column in enumerate(features.columns):
        by_column.setdefault(column, []).append(place)
    for column, places in by_column.items():
        if features.categories[places[0]] is None:
            values = table.numbers(column, features.units[places[0]] if features.units else "")
            check_fits_float32(table, column, values)
            odd, remedy = np.isnan(values), f"is empty, and counts as {features.fills[places[0]]:g}"
            x[:, places[0]] = np.where(odd, features.fills[places[0]], values)
        else:
            text = table.text(column)
            essences = {cell: essence(cell) for cell in set(text)}
            cells = np.array([essences[cell] for cell in text], object)
            x[:, places] = cells[:, None] == np.array([essence(features.categories[at] or "") for at in places], object)
            odd, remedy = ~x[:, places].any(axis=1), "is a category that training does not see, and counts as none"
        if odd.any():
            more = f" So do {odd.sum() - 1:,} more." if odd.sum() > 1 else ""
            warnings.warn(f"{table.where(column, int(odd.argmax()))} {remedy}.{more}", stacklevel=2)
    return x
