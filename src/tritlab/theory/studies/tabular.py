"""A user's table of labelled points: whether it is separable, and what the classic learners make of it."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tritlab.data.names import fold
from tritlab.data.tables import read_table
from tritlab.errors import InputError
from tritlab.theory import cover
from tritlab.theory.studies import Study

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FOLDS = 5


class Points(NamedTuple):
    """Rows of numbers, each row's class, and the columns' names."""

    x: np.ndarray
    y: np.ndarray
    columns: list[str]

    def facts(self) -> dict[str, Any]:
        names, counts = np.unique(self.y, return_counts=True)
        classes = dict(zip(map(str, names), counts.tolist(), strict=True))
        return {"points": len(self.y), "columns": self.columns, "classes": classes}


def read_points(path: Path, label: str, ignore: Sequence[str], reading: dict[str, Any]) -> Points:
    """Read the column of classes, and every other column of numbers that is not ignored."""
    table = read_table(path, expect=[label], **reading)
    if label not in table:
        raise InputError(
            f"{table.source} has no column {label!r}. Name one of {', '.join(table.columns)} with --label."
        )
    taken = [table.column(name) for name in (label, *ignore)]
    columns = []
    for name in table.columns:
        if name not in taken and (name in table.unnamed or table.kind(name) != "numbers"):
            warnings.warn(f"{table.source}: column {name!r} lacks a header or numbers, and is not used.", stacklevel=2)
        elif name not in taken:
            columns.append(name)
    if not columns:
        raise InputError(f"{table.source} has no column of numbers beside {label!r}.")
    x, y = np.column_stack([table.numbers(name) for name in columns]), table.text(label)
    empty = np.argwhere(np.c_[np.isnan(x), y == ""])
    if len(empty):
        row, column = empty[0]
        raise InputError(f"{table.where([*columns, label][column], row)} is empty. Fill it in, or remove the row.")
    spellings: dict[str, str] = {}
    for row, cell in enumerate(y):
        if (first := spellings.setdefault(fold(cell), cell)) != cell:
            raise InputError(f"{table.where(label, row)}: {cell!r} is spelled {first!r} above. Use one spelling.")
    if len(spellings) < 2:
        raise InputError(f"{table.source}: column {label!r} holds one class. Two or more are needed.")
    return Points(x, y.astype(str), columns)


def separability(points: Points) -> dict[str, Any]:
    """Test each class against the rest, beside the chance that random labels would pass."""
    classes, tests = np.unique(points.y), []
    if len(classes) == 2:  # the second test would repeat the first
        classes = classes[:1]
    for name in classes:
        found = False
        for surface in cover.SURFACES:
            # Each kind of surface includes the one before it.
            found = found or cover.separable(points.x, points.y == name, surface)
            chance = cover.cover_probability(
                len(points.y), cover.free_parameters(len(points.columns), surface), bias=True
            )
            tests.append({"class": str(name), "surface": surface, "separable": found, "chance": chance})
    return points.facts() | {"tests": tests}


def moons() -> Points:
    """Return two interleaved half circles, which no line separates."""
    from sklearn.datasets import make_moons

    x, y = make_moons(300, noise=0.12, random_state=0)
    return Points(x, y, ["x₁", "x₂"])


def learners(points: Points) -> Study:
    """Cross-validate each learner on standardised columns."""
    from sklearn.model_selection import StratifiedKFold, cross_val_score
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    from tritlab.theory.learners import Adaline, Perceptron, ThresholdUnits

    for name, count in points.facts()["classes"].items():
        if count < _FOLDS:
            raise InputError(f"class {name!r} has {count} row(s), and {_FOLDS} folds need {_FOLDS} of each class.")
    steps: dict[str, list[Any]] = {
        "ADALINE": [Adaline(random_state=0)],
        "perceptron": [Perceptron(random_state=0)],
        "Hebbian perceptron": [Perceptron(rule="hebbian", random_state=0)],
        "PAPA, three layers": [ThresholdUnits(random_state=1), Perceptron(random_state=0)],
    }
    models = {name: make_pipeline(StandardScaler(), *parts) for name, parts in steps.items()}
    folds = StratifiedKFold(_FOLDS, shuffle=True, random_state=0)
    scores = {
        name: float(cross_val_score(model, points.x, points.y, cv=folds, error_score="raise").mean())
        for name, model in models.items()
    }

    def draw(figure: "Figure") -> None:
        from matplotlib.colors import ListedColormap

        if len(points.columns) != 2:
            axes = figure.subplots()
            axes.bar_label(axes.barh(list(scores), list(scores.values())), fmt="{:.1%}", padding=3)
            axes.set(xlim=(0, 1.1), xlabel="accuracy")
            return
        classes, codes = np.unique(points.y, return_inverse=True)
        colours = {
            "cmap": ListedColormap([f"C{code}" for code in range(len(classes))]),
            "vmin": 0,
            "vmax": len(classes) - 1,
        }
        margin = 0.1 * np.where(np.ptp(points.x, axis=0), np.ptp(points.x, axis=0), 1)
        a, b = np.meshgrid(*np.linspace(points.x.min(axis=0) - margin, points.x.max(axis=0) + margin, 100).T)
        for axes, (name, model) in zip(figure.subplots(1, len(models), sharey=True), models.items(), strict=True):
            answers = model.fit(points.x, codes).predict(np.c_[a.flat, b.flat])
            axes.pcolormesh(a, b, answers.reshape(a.shape), alpha=0.2, rasterized=True, **colours)
            axes.scatter(*points.x.T, c=codes, s=5, **colours)
            axes.set_title(f"{name}\n{scores[name]:.1%} held out", size=10)

    return Study(points.facts() | {"folds": _FOLDS, "accuracy": scores}, draw, (8.4, 2.5))
