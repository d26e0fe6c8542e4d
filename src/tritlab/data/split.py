"""Labelled inputs, in memory or read on demand, and the ways to divide them."""

import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from tritlab.data.names import composed, essence, respelled
from tritlab.errors import InputError

_MAX_CLASSES = 2**20
_MOST_CHANNELS = 4  # of an image
_RANGES = 10  # of numeric targets, each of which is divided in proportion


class Stream(Protocol):
    """Inputs that are read when they are needed."""

    @property
    def shape(self) -> tuple[int, ...]:
        """As an array's: the count, and then the shape of one input."""

    def take(self, rows: np.ndarray) -> "Stream":
        """Return some of the inputs, still unread."""

    def read(self, batches: Iterable[np.ndarray], area: float = 1.0, seed: int = 0) -> Iterator[np.ndarray]:
        """Yield the inputs of each array of rows. With `area` below 1, an image is a random part at least so large."""


@dataclass(frozen=True)
class Split:
    """Inputs, channels first, and each one's target: the index of its class, a number, a mask or some boxes."""

    x: np.ndarray | Stream
    y: np.ndarray
    classes: tuple[str, ...] | None = None
    origins: np.ndarray | None = None  # each input's file or row, for a report

    def __len__(self) -> int:
        return len(self.y)

    @property
    def holds_classes(self) -> bool:
        return self.y.ndim == 1 and self.y.dtype.kind != "f"

    def origin(self, row: int) -> str:
        return f"input {row}" if self.origins is None else str(self.origins[row])

    def take(self, rows: np.ndarray | Sequence[int]) -> "Split":
        rows = np.asarray(rows, np.intp)
        x = self.x[rows] if isinstance(self.x, np.ndarray) else self.x.take(rows)
        return replace(self, x=x, y=self.y[rows], origins=None if self.origins is None else self.origins[rows])

    def read(self, batches: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """Yield the inputs of each array of rows."""
        x = self.x
        return (x[rows] for rows in batches) if isinstance(x, np.ndarray) else x.read(batches)

    def in_order(self, size: int) -> list[np.ndarray]:
        """Return all rows, in batches of at most `size`."""
        return np.split(np.arange(len(self)), range(size, len(self), size)) if len(self) else []

    def divided(self, share: float) -> tuple["Split", "Split"]:
        """Return the rest, and `share` of the inputs with every class in proportion. The choice is always the same."""
        rank = np.argsort(_dealt(self._strata()))
        is_held = np.floor((rank + 1) * share) > np.floor(rank * share)
        if self.holds_classes:  # a class keeps its last input, or nothing could be learned of it
            kept = np.bincount(self.y[~is_held], minlength=self.y.max() + 1)
            _, first = np.unique(self.y, return_index=True)
            is_held[first[kept[self.y[first]] == 0]] = False
        return self.take(np.flatnonzero(~is_held)), self.take(np.flatnonzero(is_held))

    def fold(self, index: int, count: int) -> tuple["Split", "Split"]:
        """Return the rest, and one of `count` folds with every class in proportion."""
        held = _dealt(self._strata())[index::count]
        return self.take(np.setdiff1d(np.arange(len(self)), held)), self.take(np.sort(held))

    def _strata(self) -> np.ndarray:
        if self.holds_classes:
            return self.y
        if self.y.ndim > 1:
            return np.zeros(len(self), int)
        return self.y.argsort(kind="stable").argsort() * _RANGES // len(self)

    def for_program(self, classes: Sequence[str] | None, source: object) -> "Split":
        """Match the classes to a program's by name; or by position, if they are as many and share no name."""
        if not classes or not self.classes:
            return self
        is_foreign = set(map(composed, classes)).isdisjoint(map(composed, self.classes))
        if is_foreign and len(classes) == len(self.classes):
            places = _places(self.classes, classes)
            if None in places or len(set(places)) < len(places):
                return self
        return self.named(classes, source, "the program")

    def named(self, classes: Sequence[str], source: object, reader: str) -> "Split":
        """Return the inputs with their labels as indices into `classes`, which `reader` has, matched by name."""
        if self.classes is None or self.classes == tuple(classes):
            return self
        places = _places(self.classes, classes)
        for label in np.unique(self.y):
            name, place = self.classes[label], places[label]
            if place is None:
                raise InputError(f"{source} has the class {name!r}, which {reader} lacks.")
            if essence(name) != essence(classes[place]):
                warnings.warn(f"{source}: the class {name!r} counts as {classes[place]!r} of {reader}.", stacklevel=2)
        return replace(self, y=np.array([place or 0 for place in places])[self.y], classes=tuple(classes))


def _places(names: Sequence[str], classes: Sequence[str]) -> list[int | None]:
    """Return each name's place among `classes`: by its spelling, or else by a looser form that only one class has."""
    exact = {name: place for place, name in enumerate(classes)}
    places = [exact.get(name) for name in names]
    for key in composed, essence, _value:
        if None in places:
            keys = list(map(key, classes))
            uses = Counter(keys)
            index = {own: place for place, own in enumerate(keys) if uses[own] == 1}
            places = [index.get(key(name)) if at is None else at for name, at in zip(names, places, strict=True)]
    return places


def _value(name: str) -> object:
    """Return a class as a spreadsheet saves it and an older program has it: 007 as 7, true as 1, without quotes."""
    from tritlab.data.tables.cells import as_number

    number = as_number(name, ".")
    if number is None or np.isnan(number):
        return name.strip('"')
    return number if number.is_integer() else float(np.float32(number))  # as a Parquet file may have held it


def _dealt(y: np.ndarray) -> np.ndarray:
    """Return the rows class by class, shuffled within each."""
    order = np.random.default_rng(0).permutation(len(y))
    return order[np.argsort(y[order], kind="stable")]


def checked(
    source: object, x: np.ndarray, y: np.ndarray, classes: Sequence[str] | None = None, numeric: bool = False
) -> Split:
    """Return arrays as a split. Images of one channel get its axis, and labels that are text become classes."""
    if x.dtype.kind not in "buif" or x.ndim < 2 or x.size == 0:
        raise InputError(f"the inputs in {source} must be a batch of numbers, not {x.dtype} of shape {x.shape}.")
    if x.dtype.kind == "f" and not (finite := np.isfinite(x).reshape(len(x), -1).all(axis=1)).all():
        raise InputError(f"input {finite.argmin()} in {source} holds NaN or infinity.")
    if x.ndim == 4 and x.shape[3] in (1, 3) and min(x.shape[1:3]) > _MOST_CHANNELS:
        warnings.warn(f"the images in {source} have their channels last. A program takes them first.", stacklevel=2)
        x = x.transpose(0, 3, 1, 2)
    return labelled(source, x[:, None] if x.ndim == 3 else x, y, classes, numeric)


def labelled(
    source: object, x: np.ndarray | Stream, y: np.ndarray, classes: Sequence[str] | None = None, numeric: bool = False
) -> Split:
    """Return inputs with their labels, which are class indices or names, or with `numeric` any numbers."""
    y = y[:, 0] if y.ndim == 2 and y.shape[1] == 1 else y
    if y.shape != x.shape[:1]:
        raise InputError(f"{source} holds {x.shape[0]:,} inputs, but labels of shape {y.shape}.")
    if numeric:
        if y.dtype.kind not in "buif" or not (np.abs(y.astype(float)) <= np.finfo(np.float32).max).all():
            raise InputError(f"the labels in {source} must be finite numbers.")
        return Split(x, y.astype(np.float32))
    if y.dtype.kind == "U":
        written, y = np.unique(y, return_inverse=True)
        names, merged = np.unique(respelled(written.tolist()), return_inverse=True)
        classes, y = names.tolist(), merged[y]
    limit = len(classes) if classes else _MAX_CLASSES
    if y.dtype.kind not in "buif" or not ((y >= 0) & (y <= limit - 1.0) & (y == np.floor(y))).all():
        highest = f" to {limit - 1}" if classes else ""
        raise InputError(f"the labels in {source} must be class indices: whole numbers from 0{highest}.")
    return Split(x, y.astype(np.int64), tuple(classes) if classes else None)
