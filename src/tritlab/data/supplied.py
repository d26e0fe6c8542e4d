"""The data that a user's function returns."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tritlab.data.references import resolve
from tritlab.data.split import Split, checked, labelled
from tritlab.errors import InputError

_PARTS = ("train", "validation", "test")


@dataclass(frozen=True)
class _Items:
    """A `Stream` over a sequence of (input, label), such as a torch Dataset. One thread reads it, so seeds hold."""

    items: Any
    rows: np.ndarray
    item_shape: tuple[int, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.rows), *self.item_shape

    def take(self, rows: np.ndarray) -> "_Items":
        return replace(self, rows=self.rows[rows])

    def read(self, batches: Iterable[np.ndarray], area: float = 1.0, seed: int = 0) -> Iterator[np.ndarray]:
        if area < 1:
            raise InputError("augment.area does not apply to a Dataset. Crop inside it, and set augment.area=1.")
        for rows in batches:
            yield np.stack(
                [np.asarray(self.items[row][0]).reshape(self.item_shape) for row in self.rows[rows].tolist()]
            )


def call(reference: str, numeric: bool = False) -> dict[str, Split]:
    """Return the parts that the function gives, as a mapping or as (train, test). Each is (x, y), or a Dataset."""
    returned = resolve(reference)()
    parts = dict(zip(("train", "test"), returned, strict=False)) if _is_pair(returned) else returned
    if not isinstance(parts, Mapping) or "train" not in parts or not set(parts) <= {*_PARTS, "classes"}:
        raise InputError(
            f"{reference} must return (train, test), or a dict with train and any of validation, test and classes."
        )
    classes = [str(name) for name in parts["classes"]] if "classes" in parts else None
    given = (name for name in _PARTS if name in parts)
    return {name: _split(f"the {name} part of {reference}", parts[name], classes, numeric) for name in given}


def _is_pair(value: object) -> bool:
    return isinstance(value, tuple | list) and len(value) == 2


def _split(source: str, part: Any, classes: list[str] | None, numeric: bool) -> Split:
    if _is_pair(part) and hasattr(part[0], "shape"):
        return checked(source, np.asarray(part[0]), np.asarray(part[1]), classes, numeric)
    if hasattr(part, "shape") or not hasattr(part, "__getitem__") or not len(part) or not _is_pair(part[0]):
        raise InputError(f"{source} must be a pair of arrays (x, y), or a Dataset of (input, label).")
    shapes, labels = [], []
    for row in range(len(part)):
        x, y = part[row]
        shapes.append(np.shape(x))
        labels.append(np.asarray(y))
    if len(set(shapes)) > 1:
        odd = next(row for row, shape in enumerate(shapes) if shape != shapes[0])
        raise InputError(
            f"input {odd} in {source} has the shape {tuple(shapes[odd])}, but the first {tuple(shapes[0])}."
        )
    return labelled(source, _Items(part, np.arange(len(part)), tuple(shapes[0])), np.array(labels), classes, numeric)
