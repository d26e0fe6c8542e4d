"""The labelled data on which a model is judged: given in memory, or read as that model takes it."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tritlab.analysis.subjects import ProgramSubject, Subject
from tritlab.data import features, sets
from tritlab.data.features import Features
from tritlab.data.folders import ImageFiles
from tritlab.data.names import fold
from tritlab.data.split import Split
from tritlab.errors import InputError
from tritlab.ir.preprocessing import Preprocessing
from tritlab.runtime import graph_of

_BATCH = 256


@dataclass(frozen=True)
class Labelled:
    """Inputs of any kind that rows can be taken from, and their labels or values."""

    x: Any
    y: np.ndarray
    groups: np.ndarray | None = None  # a number for each input. Those that share one stay in one fold

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: np.ndarray) -> "Labelled":
        if isinstance(self.x, list):
            return Labelled([self.x[row] for row in rows], self.y[rows])
        return Labelled(self.x.iloc[rows] if hasattr(self.x, "iloc") else self.x[rows], self.y[rows])

    def batches(self) -> Iterator["Labelled"]:
        for start in range(0, len(self), _BATCH):
            yield self.take(np.arange(start, min(start + _BATCH, len(self))))


class Experience:
    """What there is to retrain a model on, and to test it on as it stands."""

    def __init__(self, data: Any, subject: Subject, reading: sets.Reading | None = None, group: Any = None) -> None:
        self._subject, self._source = subject, data
        self._given, self._set = None, None
        self._how = Preprocessing()
        if isinstance(subject, ProgramSubject):
            if (count := len(graph_of(subject.program).inputs)) > 1:
                raise InputError(f"data can score a program of one input, and this one has {count}.")
            self._how = graph_of(subject.program).preprocessing or self._how
            if self._how.task != "classify":
                raise InputError(f"data scores only classifiers here. For the task {self._how.task}, use tritlab eval.")
        self._group, reading = group, reading or sets.Reading()
        if isinstance(group, str):
            self._group, column = _column_of(data, group, reading)
            reading = replace(reading, ignore=[*reading.ignore, column])
        if isinstance(data, str | os.PathLike):
            self._set = sets.find(os.fspath(data), self._reading(reading))
        else:
            self._given = _pair(data)

    @property
    def is_grouped(self) -> bool:
        return self._group is not None

    @property
    def has_test_part(self) -> bool:
        """Whether some of the data is set apart from training."""
        return self._set is not None and self._set["test"] is not self._set["train"]

    def training(self) -> Labelled:
        """Return the data for cross-validation, all in memory."""
        if (data := self._given) is None:
            batches = list(self._batches("train"))
            data = Labelled(np.concatenate([each.x for each in batches]), np.concatenate([each.y for each in batches]))
        if self._group is None:
            return data
        if np.shape(self._group) != (len(data),):
            raise InputError(
                f"group needs one value for each of {len(data):,} inputs, but has {np.size(self._group):,}."
            )
        codes = pd.factorize(np.asarray(self._group))[0]
        if (codes < 0).any():
            raise InputError(f"input {int(codes.argmin())} has no group, so it belongs to no fold.")
        return replace(data, groups=codes)

    def test(self) -> Iterator[Labelled]:
        """Yield the test part in batches, or all of the data if it has none."""
        return self._given.batches() if self._given is not None else self._batches("test")

    def _reading(self, given: sets.Reading) -> sets.Reading:
        how = self._how
        reading = replace(given, crop=how.crop, label=given.label or how.label, features=Features.of(how))
        reading.resampling, reading.classes = how.resampling, self._class_names()
        if len(shape := tuple(getattr(self._subject.one, "shape", ()))) == 4:
            reading.image_shape = shape[1:]
        if columns := tuple(getattr(self._subject.model, "feature_names_in_", ())):
            reading.features = Features(columns, (None,) * len(columns), (np.nan,) * len(columns))
        return reading

    def _class_names(self) -> list[str]:
        model = self._subject.model
        if isinstance(self._subject, ProgramSubject):
            return model.classes or []
        known = getattr(model, "classes_", None)
        return [] if known is None else [str(name).removesuffix(".0") for name in known]

    def _batches(self, part: str) -> Iterator[Labelled]:
        assert self._set is not None
        split = self._set[part]
        y, batches = self._labels(split), split.in_order(_BATCH)
        for rows, x in zip(batches, split.read(batches), strict=True):
            yield Labelled(self._how.from_pixels(x) if isinstance(split.x, ImageFiles) else x, y[rows])

    def _labels(self, split: Split) -> np.ndarray:
        """Return the labels in the model's own terms. Classes are matched by name, or else go by position."""
        model, theirs = self._subject.model, split.classes or ()
        if isinstance(self._subject, ProgramSubject):
            return split.for_program(model.classes, self._source).y
        known, names = getattr(model, "classes_", None), self._class_names()
        if theirs and set(theirs) <= set(names):
            return np.asarray(known)[split.named(names, self._source, "the estimator").y]
        if known is not None and not set(np.unique(split.y).tolist()) & set(np.asarray(known).tolist()):
            raise InputError(f"{self._source} has none of the estimator's classes: {', '.join(names[:10])}.")
        return split.y


def _column_of(data: Any, name: str, reading: sets.Reading) -> tuple[list[str], str]:
    """Return each row's group, and the table's spelling of their column."""
    if not isinstance(data, str | os.PathLike) or not Path(data).is_file() or not features.may_be_table(Path(data)):
        raise InputError(f"the group {name!r} names a column, so the data must be one table's file.")
    table = features.read(Path(data), [reading.label, name], reading.table)
    cells = table.text(column := table.column(name))
    if (empty := cells == "").any():
        raise InputError(f"{table.where(column, int(empty.argmax()))}: the row has no group, so it belongs to no fold.")
    return list(map(fold, cells)), column


def _pair(data: Any) -> Labelled:
    if not (isinstance(data, tuple | list) and len(data) == 2 and all(hasattr(part, "__len__") for part in data)):
        raise InputError("data must be a pair (x, y), or the name or path of a labelled set.")
    x, y = (part.detach().cpu().numpy() if hasattr(part, "detach") else part for part in data)
    if hasattr(x, "tocsr"):
        x = x.tocsr()
    elif not hasattr(x, "shape"):
        x = list(x)
        x = np.asarray(x) if x and isinstance(x[0], list | tuple) else x
    y, size = np.asarray(y), x.shape[0] if hasattr(x, "shape") else len(x)
    if not y.ndim or size != len(y) or not size:
        raise InputError(f"data needs one label for each input, but has {size:,} inputs and {y.size:,} labels.")
    return Labelled(x, y[:, 0] if y.shape[1:] == (1,) else y)
