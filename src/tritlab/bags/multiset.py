"""Bags as multisets of rows (section 2.1), and their fingerprints (Algorithm 1)."""

import operator
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import pandas as pd

from tritlab.data.names import respelled
from tritlab.errors import InputError, unknown

Level = str | Sequence[str] | None
"""No, one or several categorical columns."""


class Bag:
    """A multiset of rows: their order does not matter, and their repetitions do.

    `a | b` is the union, `a + b` the sum and `a & b` the intersection: each row occurs the larger, the summed or the
    smaller number of times. Empty cells equal each other. `rows` is anything that `pandas.DataFrame` takes.
    """

    def __init__(self, rows: Any) -> None:
        frame = as_frame(rows)
        self.columns = tuple(frame.columns)
        self._counts = Counter(_canonical(row) for row in frame.itertuples(index=False, name=None))

    def count(self, row: Sequence[Any]) -> int:
        """Return how often a row occurs: the cardinality function (2.2)."""
        return self._counts[_canonical(row)]

    def isdisjoint(self, other: "Bag") -> bool:
        """Say whether the bags share no row (2.4)."""
        return not self & other

    def to_frame(self) -> pd.DataFrame:
        """Return the rows, each as often as it occurs."""
        return pd.DataFrame(list(self), columns=list(self.columns))

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        return self._counts.elements()

    def __len__(self) -> int:
        return self._counts.total()

    def __contains__(self, row: Sequence[Any]) -> bool:
        return self.count(row) > 0

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Bag):
            return NotImplemented
        return set(self.columns) == set(respelled(other.columns, self.columns)) and self._counts == self._aligned(other)

    def __or__(self, other: "Bag") -> "Bag":
        return self._combine(operator.or_, other)

    def __add__(self, other: "Bag") -> "Bag":
        return self._combine(operator.add, other)

    def __and__(self, other: "Bag") -> "Bag":
        return self._combine(operator.and_, other)

    def __repr__(self) -> str:
        return f"Bag({len(self)} rows, {len(self._counts)} distinct, columns {list(self.columns)})"

    def _combine(self, operation: Callable[[Any, Any], Any], other: "Bag") -> "Bag":
        if not isinstance(other, Bag):
            return NotImplemented
        result = Bag(pd.DataFrame(columns=list(self.columns)))
        result._counts = operation(self._counts, self._aligned(other))
        return result

    def _aligned(self, other: "Bag") -> Counter[tuple[Any, ...]]:
        theirs = respelled(other.columns, self.columns)
        if set(self.columns) != set(theirs):
            raise InputError(f"the bags have different columns: {list(self.columns)} and {list(other.columns)}.")
        order = [theirs.index(column) for column in self.columns]
        return Counter({tuple(row[at] for at in order): count for row, count in other._counts.items()})


def fingerprint(bag: Any, level: Level = None) -> dict[Hashable, pd.DataFrame]:
    """Split a bag into one point cloud for each level (Algorithm 1).

    The key is the level column's value, a tuple of values for several columns, and None for no column or an empty
    cell. A cloud holds the other columns with its rows sorted, so that the bag's order leaves no trace.
    """
    frame = as_frame(bag)
    names = respelled(level_columns(level), frame.columns)
    for name in names:
        if name not in frame:
            raise unknown("level column", name, map(str, frame.columns))
    points = frame.drop(columns=names)
    groups: dict[Hashable, list[int]] = {}
    keys = frame[names].itertuples(index=False, name=None) if names else [(None,)] * len(frame)
    for position, key in enumerate(map(_canonical, keys)):
        groups.setdefault(key if len(key) > 1 else key[0], []).append(position)
    return {
        key: points.iloc[groups[key]].sort_values(list(points.columns), ignore_index=True)
        for key in sorted(groups, key=repr)
    }


def level_columns(level: Level) -> list[Any]:
    """Return the level columns as a list."""
    if level is None:
        return []
    return list(dict.fromkeys(level)) if pd.api.types.is_list_like(level) else [level]


def as_frame(bag: Any) -> pd.DataFrame:
    """Return a bag as a DataFrame whose columns can be told apart."""
    if isinstance(bag, Bag):
        bag = bag.to_frame()
    try:
        frame = bag if isinstance(bag, pd.DataFrame) else pd.DataFrame(bag)
    except (ValueError, TypeError) as error:
        raise InputError(f"a bag must be a DataFrame or a matrix of rows, not this {type(bag).__name__}.") from error
    if not frame.columns.is_unique:
        raise InputError(f"a bag has two columns named {frame.columns[frame.columns.duplicated()][0]!r}.")
    return frame


def _canonical(row: Sequence[Any]) -> tuple[Any, ...]:
    # NaN differs from itself, so two equal rows would count apart.
    return tuple(None if pd.isna(cell) else cell for cell in row)
