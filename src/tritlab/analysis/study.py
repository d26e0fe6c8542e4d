"""What takes data to find out: accuracy, a learning curve, and how costs grow with N inputs of n features each."""

import math
import statistics
import time
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import joblib  # type: ignore[import-untyped]
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone, is_classifier, is_regressor
from sklearn.metrics import r2_score
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold
from threadpoolctl import threadpool_limits

from tritlab.analysis.counters.estimators import adapted
from tritlab.analysis.deployment import Deployment
from tritlab.analysis.experience import Experience, Labelled
from tritlab.analysis.kinds import subject_of
from tritlab.analysis.subjects import Subject
from tritlab.errors import Error, InputError
from tritlab.progress import OnProgress

Fit = Callable[[Any, np.ndarray], Any]

FOLDS = 5

_SHARES = (1 / 8, 1 / 4, 1 / 2, 1)
_SAMPLE = 512  # inputs that are timed, and training inputs that are scored
_TIMED_SECONDS = 0.03
_COSTS = ("training_seconds", "inference_seconds", "inference_operations")


@dataclass(frozen=True)
class Trial:
    """One model, trained on N inputs of n features. Inference is that of one input, timed within a batch.

    Times are CPU times on one thread, because other programs would distort wall-clock times.
    """

    N: int
    n: int | None
    score: float
    training_score: float
    training_seconds: float
    inference_seconds: float | None
    inference_operations: int | None


def study(
    subject: Subject, experience: Experience, fit: Fit | None, on_progress: OnProgress, folds: int = FOLDS
) -> dict[str, Any]:
    """Return the findings, ready for JSON. Without a way to retrain the model, they are its score as it stands."""
    model = subject.model
    is_estimator = isinstance(model, BaseEstimator)
    if is_estimator and not (is_classifier(model) or is_regressor(model)):
        raise InputError(f"a {subject.kind} neither classifies nor regresses, so data cannot score it.")
    regresses = is_estimator and is_regressor(model)
    found: dict[str, Any] = {"metric": "r2" if regresses else "accuracy", "as_given": None}
    found |= dict.fromkeys(["cross_validation", "learning_curve", "growth"])
    if fit is None and is_estimator:
        fit = lambda x, y: clone(model).fit(x, y)  # noqa: E731
    if fit is None and experience.is_grouped:
        warnings.warn(
            f"the {subject.kind} is scored as it stands, without folds, so groups do not matter.", stacklevel=2
        )
    with warnings.catch_warnings(action="ignore") if fit else warnings.catch_warnings():
        # Data that can retrain a model has probably trained it, unless part of it is set apart.
        if fit is None or experience.has_test_part:
            score, inputs = _score(subject, experience.test(), regresses)
            found["as_given"] = {"score": score, "inputs": inputs}
        if fit is not None:
            data = experience.training()
            found |= _Trials(replace(data, x=adapted(model, data.x)), fit, regresses, folds, on_progress).run(subject)
    return found


def exponent(sizes: Sequence[float], costs: Sequence[float | None]) -> float | None:
    """Return the k of the power law, cost ∝ size^k, that fits best in logarithms. It takes three sizes."""
    points = [(math.log(size), math.log(cost)) for size, cost in zip(sizes, costs, strict=True) if cost]
    if len({size for size, _ in points}) < 3:
        return None
    return statistics.linear_regression(*zip(*points, strict=True)).slope


def _score(subject: Subject, batches: Iterable[Labelled], regresses: bool) -> tuple[float, int]:
    try:
        pairs = [(batch.y, subject.predict(batch.x)) for batch in batches]
    except Error:
        raise
    except (ValueError, TypeError, KeyError, RuntimeError) as error:
        raise InputError(f"the {subject.kind} does not run on the data: {error}") from error
    y, predicted = (np.concatenate(side) for side in zip(*pairs, strict=True))
    if y.size != predicted.size:
        raise InputError(f"the model's answers have the shape {predicted.shape}, but the labels {y.shape}.")
    if regresses and len(y) < 2:
        raise InputError("R² needs two inputs or more to test on.")
    if regresses:
        return float(r2_score(y, predicted.reshape(y.shape))), len(y)
    if y.dtype.kind in "UO" and predicted.dtype.kind in "iu" and isinstance(y.flat[0], str):
        names = getattr(subject.model, "classes", None)
        if not names:
            raise InputError("the labels are text, but the model's classes have no names. Give their indices.")
        predicted = np.array(names)[predicted]
    return float((predicted.reshape(y.shape) == y).reshape(len(y), -1).all(axis=1).mean()), len(y)


class _Trials:
    def __init__(self, data: Labelled, fit: Fit, regresses: bool, folds: int, on_progress: OnProgress) -> None:
        if len(data) < 2 * folds:
            raise InputError(f"cross-validation needs {2 * folds} inputs or more, and there are {len(data)}.")
        self._data, self._fit, self._regresses = data, fit, regresses
        self._on_progress, self._done = on_progress, 0
        self._order = _interleaved(data.y, regresses)
        self._fold_of = _folds(data, self._order, regresses, folds)
        self._folds = int(self._fold_of.max()) + 1
        self._features: list[Any] = []

    def run(self, subject: Subject) -> dict[str, Any]:
        self._features = _features(self._data.x, subject.model)
        folds = range(self._folds)
        whole = [self._trial(fold, 1, 1) for fold in folds]
        # A part of the data may be too small for the model, as for more components than there are columns.
        by_size = [self._attempts([(fold, share, 1) for fold in folds]) for share in _SHARES[:-1]] + [whole]
        narrower = _SHARES[:-1] if self._features else ()
        by_width = [self._attempts([(0, 1, share)]) for share in narrower] + [whole]
        self._on_progress(1, 1, "retrained")
        groups = None if self._data.groups is None else int(self._data.groups.max()) + 1
        return {
            "cross_validation": {"folds": self._folds, "inputs": len(self._data), "groups": groups, **_spread(whole)},
            "learning_curve": [
                {"N": trials[0].N, **_spread(trials), "training": statistics.mean(t.training_score for t in trials)}
                for trials in by_size
                if trials
            ],
            "growth": {"N": _growth("N", by_size), "n": _growth("n", by_width)},
        }

    def _attempts(self, plans: list[tuple[int, float, float]]) -> list[Trial]:
        try:
            return [self._trial(*plan) for plan in plans]
        except InputError:
            return []

    def _trial(self, fold: int, rows: float, columns: float) -> Trial:
        self._on_progress(self._done, len(_SHARES) * (self._folds + 1) - 1, "retraining")
        self._done += 1
        held = self._fold_of[self._order] == fold
        rest = self._order[~held]
        width = max(1, round(len(self._features) * columns)) if self._features else None
        train = self._data.take(rest[: max(2, round(len(rest) * rows))])
        test = self._data.take(self._order[held])
        if columns < 1:
            train, test = (Labelled(_without(part.x, self._features[width:]), part.y) for part in (train, test))
        with threadpool_limits(1), joblib.parallel_config("sequential"):
            start = time.process_time()
            try:
                model = self._fit(train.x, train.y)
            except (ValueError, TypeError, KeyError, IndexError, RuntimeError) as error:
                raise InputError(f"the model cannot be retrained on {len(train):,} of the inputs: {error}") from error
            seconds = time.process_time() - start
            subject = subject_of(model, test.take(np.arange(min(2, len(test)))).x)
            seen = train.take(np.arange(min(len(train), _SAMPLE)))
            held_out, in_training = (_score(subject, part.batches(), self._regresses)[0] for part in (test, seen))
            inference = (None, None) if fold else _inference(subject, test)
        return Trial(len(train), width, held_out, in_training, seconds, *inference)


def _inference(subject: Subject, test: Labelled) -> tuple[float, int | None]:
    shipped, batch = Deployment(subject).shipped, test.take(np.arange(min(_SAMPLE, len(test))))
    with shipped.on_one_thread():
        calls, spent, start = 0, 0.0, time.process_time()
        while spent < _TIMED_SECONDS:
            shipped.predict(batch.x)
            calls += 1
            spent = time.process_time() - start
    seconds = spent / calls / len(batch)
    return seconds, None if shipped.count.uncounted else shipped.count.total("operations")


def _folds(data: Labelled, order: np.ndarray, regresses: bool, count: int) -> np.ndarray:
    """Return each input's fold. Each has every class in proportion, as far as whole groups allow."""
    folds = np.empty(len(data), int)
    if data.groups is None:
        if data.y.ndim == 1:
            order = order[np.argsort(data.y[order], kind="stable")]
        folds[order] = np.arange(len(data)) % count
        return folds
    count = min(count, int(data.groups.max()) + 1)
    if count < 2:
        raise InputError("cross-validation needs two groups or more, and all inputs are of one.")
    by_class = not regresses and data.y.ndim == 1 and np.unique(data.y, return_counts=True)[1].max() >= count
    splitter = (StratifiedGroupKFold if by_class else GroupKFold)(count)
    for fold, (_, test) in enumerate(splitter.split(folds, data.y, data.groups)):
        folds[test] = fold
    return np.unique(folds, return_inverse=True)[1]


def _interleaved(y: np.ndarray, regresses: bool) -> np.ndarray:
    """Return the rows shuffled so that each beginning of them has every class in proportion."""
    order = np.random.default_rng(0).permutation(len(y))
    if regresses or y.ndim > 1:
        return order
    classes = pd.Series(y[order]).groupby(y[order])
    return order[np.argsort((classes.cumcount() / classes.transform("size")).to_numpy(), kind="stable")]


def _features(x: Any, model: Any) -> list[Any]:
    """Return the places or names of the columns that can be left out, shuffled. Images and texts have none."""
    if hasattr(model, "schema_"):
        names = list(model.schema_.columns)
    else:
        names = list(range(x.shape[1])) if getattr(x, "ndim", 0) == 2 else []
    return [names[place] for place in np.random.default_rng(0).permutation(len(names))]


def _without(x: Any, features: list[Any]) -> Any:
    if isinstance(x, list):
        return [bag.drop(columns=features) for bag in x]
    kept = np.setdiff1d(np.arange(x.shape[1]), features)
    return x.iloc[:, kept] if isinstance(x, pd.DataFrame) else x[:, kept]


def _spread(trials: list[Trial]) -> dict[str, float]:
    scores = [trial.score for trial in trials]
    return {"score": statistics.mean(scores), "spread": statistics.stdev(scores)}


def _growth(size: str, groups: list[list[Trial]]) -> dict[str, Any] | None:
    """Return each size's costs, and their exponents. Of several training times, the least is the least disturbed."""
    points = []
    for trials in filter(None, groups):
        point = {"size": getattr(trials[0], size)}
        for cost in _COSTS:
            point[cost] = min(filter(None, (getattr(trial, cost) for trial in trials)), default=None)
        points.append(point)
    if len({point["size"] for point in points}) < 3:
        return None
    sizes: list[Any] = [point["size"] for point in points]
    return {"points": points, "exponents": {cost: exponent(sizes, [p[cost] for p in points]) for cost in _COSTS}}
