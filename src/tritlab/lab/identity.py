"""Hashes of a run's data. They stay the same if the data is moved, and change if an input or a label does."""

import hashlib
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from tritlab.data.folders import ImageFiles
from tritlab.data.split import Split
from tritlab.disk import file_errors
from tritlab.errors import InputError
from tritlab.lab.problem import Problem
from tritlab.lab.settings import Recipe
from tritlab.records import Record

_BATCH = 256


class Part(Record):
    """A part's size, and hashes of its labels and inputs. `inputs` is None if a Dataset has random transforms."""

    count: int
    labels: str
    inputs: str | None


class Identity(Record):
    """A run's classes and parts, and a hash of the weights that it starts from."""

    classes: list[str]
    training: Part
    validation: Part
    test: Part
    weights: str | None

    @classmethod
    def of(cls, problem: Problem, recipe: Recipe) -> "Identity":
        """Read all of the data. Image files are hashed as they are, since decoders differ in the last bit."""
        weights = recipe.network.weights
        return cls(
            classes=[str(name) for name in problem.classes],
            training=_part(problem.train),
            validation=_part(problem.validation),
            test=_part(problem.test),
            weights=_of_file(Path(weights)).hex() if weights and os.path.exists(weights) else None,
        )

    def differences(self, now: "Identity") -> Iterator[str]:
        """Yield the differences between a run's data and what it is given now, the most obvious first."""
        for name in sorted(set(self.classes) - set(now.classes)):
            yield f"it has the class {name!r}, and this data has not"
        for name in sorted(set(now.classes) - set(self.classes)):
            yield f"it lacks the class {name!r}"
        if self.classes != now.classes:
            yield "its classes are in another order"
        parts = [(name, getattr(self, name), getattr(now, name)) for name in ("training", "validation", "test")]
        for name, old, new in parts:
            if old.count != new.count:
                yield f"it had {old.count:,} {name} inputs, and now there are {new.count:,}"
        for name, old, new in parts:
            if old.labels != new.labels:
                yield f"its {name} labels were others, or in another order"
            if old.inputs and new.inputs and old.inputs != new.inputs:
                yield f"its {name} inputs were others, or in another order"
        if self.weights and now.weights and self.weights != now.weights:
            yield "it began from other network.weights"


def refuse(folder: Path, differences: Iterator[str]) -> None:
    """Refuse a run's folder for the first difference in its data, if there is one."""
    for difference in differences:
        raise InputError(
            f"{folder} was trained on other data: {difference}. "
            "Give it the data that it began with, or choose another --out."
        )


def _part(split: Split) -> Part:
    stored = "<i8" if split.holds_classes else split.y.dtype.newbyteorder("<")
    labels = hashlib.sha256(split.y.astype(stored).tobytes()).hexdigest()
    return Part(count=len(split), labels=labels, inputs=_inputs(split))


def _inputs(split: Split) -> str | None:
    x, batches = split.x, split.in_order(_BATCH)
    digest = hashlib.sha256(repr(tuple(x.shape)).encode())
    if isinstance(x, ImageFiles):
        with ThreadPoolExecutor(x.workers) as pool:
            for rows in batches:
                digest.update(b"".join(pool.map(_of_file, (x.folder / os.fsdecode(path) for path in x.paths[rows]))))
        return digest.hexdigest()
    for rows in batches:
        values = _bytes(split, rows)
        if not isinstance(x, np.ndarray) and values != _bytes(split, rows):  # a Dataset with random transforms
            return None
        digest.update(values)
    return digest.hexdigest()


@np.errstate(over="ignore")
def _bytes(split: Split, rows: np.ndarray) -> bytes:
    """Return inputs as the model sees them, whatever type they are stored in."""
    return next(split.read([rows])).astype("<f4").tobytes()


def _of_file(path: Path) -> bytes:
    with file_errors("read", path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
