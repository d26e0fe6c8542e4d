"""Counting estimators that are made of others: pipelines, searches and ensembles."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from sklearn import calibration, compose, ensemble, linear_model, multiclass, multioutput, pipeline
from sklearn.base import is_classifier
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.tree import BaseDecisionTree
from sklearn.utils import _safe_indexing

from tritlab.analysis import families
from tritlab.analysis.costs import Cost, Count, Family, reduction_steps, together
from tritlab.analysis.counters.pieces import choice, piece
from tritlab.analysis.families import ENSEMBLE, TRANSFORM
from tritlab.analysis.registry import count_of, counts

_ABSENT = (None, "passthrough", "drop")


def _part(name: str, model: Any, x: Any) -> Count:
    """Return a part's count, with its layers named after it."""
    count = count_of(model, x)
    own = (name if len(count.layers) == 1 else f"{name}.{layer.name}" for layer in count.layers)
    return replace(count, layers=[replace(layer, name=new) for layer, new in zip(count.layers, own, strict=True)])


def _joined(parts: Sequence[Count], family: Family, *, side_by_side: bool = False) -> Count:
    steps = [part.steps for part in parts]
    return Count(
        [layer for part in parts for layer in part.layers] or [Cost()],
        max(steps, default=0) if side_by_side else sum(steps),
        family,
        all(part.space_is_known for part in parts),
    )


def _members(models: Iterable[Any], inputs: Iterable[Any]) -> Count:
    """Return many estimators of one kind, side by side, as a single layer."""
    models = list(models)
    count = _joined([count_of(*pair) for pair in zip(models, inputs, strict=False)], ENSEMBLE, side_by_side=True)
    return replace(count, layers=[together("members", type(models[0]).__name__, count.layers, count.steps)])


def _voted(model: Any, members: Count, voters: int, family: Family) -> Count:
    outputs = len(model.classes_) if is_classifier(model) else 1
    votes = piece("votes", outputs, outputs, other_operations=2 * voters * outputs, steps=1 + reduction_steps(voters))
    after = [votes, choice(outputs)] if is_classifier(model) else [votes]
    return _joined([members, Count.in_turn(after, family)], family)


def _transformed(step: Any, x: Any) -> Any:
    with warnings.catch_warnings(action="ignore"):
        return None if x is None else step.transform(x)


@counts(ENSEMBLE, pipeline.Pipeline)
def _pipeline(model: Any, x: Any) -> Count:
    parts = []
    for index, (name, step) in enumerate(model.steps, start=1):
        if step not in _ABSENT:
            parts.append(_part(name, step, x))
            x = _transformed(step, x) if index < len(model.steps) else None
    family = parts[-1].family if parts else TRANSFORM
    if len(parts) > 1 and family is not TRANSFORM:
        known = f"of the transformed input, {family.approximates}"
        family = replace(family, space=f"{family.space}, after a transformation", approximates=known)
    return _joined(parts, family)


@counts(TRANSFORM, pipeline.FeatureUnion)
def _union(model: Any, x: Any) -> Count:
    parts = [_part(name, step, x) for name, step in model.transformer_list if step not in _ABSENT]
    return _joined(parts, TRANSFORM, side_by_side=True)


@counts(TRANSFORM, compose.ColumnTransformer)
def _columns(model: Any, x: Any) -> Count:
    parts = [
        _part(name, step, None if x is None else _safe_indexing(x, columns, axis=1))
        for name, step, columns in model.transformers_
        if step not in _ABSENT and model.output_indices_[name].stop > model.output_indices_[name].start
    ]
    return _joined(parts, TRANSFORM, side_by_side=True)


@counts(ENSEMBLE, GridSearchCV, RandomizedSearchCV, FrozenEstimator, linear_model.RANSACRegressor)
def _wrapped(model: Any, x: Any) -> Count:
    if isinstance(model, FrozenEstimator):
        return count_of(model.estimator, x)
    inner = getattr(model, "best_estimator_", None) if hasattr(model, "cv_results_") else model.estimator_
    if inner is None:
        return Count([Cost(uncounted=("its best estimator, which was not refitted",))], 0, ENSEMBLE, False)
    return count_of(inner, x)


@counts(ENSEMBLE, ensemble.VotingClassifier, ensemble.VotingRegressor)
def _voting(model: Any, x: Any) -> Count:
    parts = [_part(name, member, x) for name, member in model.named_estimators_.items() if member not in _ABSENT]
    return _voted(model, _joined(parts, ENSEMBLE, side_by_side=True), len(parts), ENSEMBLE)


@counts(ENSEMBLE, ensemble.StackingClassifier, ensemble.StackingRegressor)
def _stacking(model: Any, x: Any) -> Count:
    parts = [_part(name, member, x) for name, member in model.named_estimators_.items() if member not in _ABSENT]
    final = _part("final", model.final_estimator_, _transformed(model, x))
    return _joined([_joined(parts, ENSEMBLE, side_by_side=True), final], ENSEMBLE)


@counts(ENSEMBLE, calibration.CalibratedClassifierCV)
def _calibrated(model: Any, x: Any) -> Count:
    """Each member's scores pass through a sigmoid, or through a search among the knots of an isotonic fit."""
    pairs = model.calibrated_classifiers_
    members, classes = _members([pair.estimator for pair in pairs], [x] * len(pairs)), len(model.classes_)
    knots = [len(getattr(each, "X_thresholds_", [0])) for pair in pairs for each in pair.calibrators]
    work = {"comparisons": sum(map(reduction_steps, knots)), "steps": reduction_steps(max(knots)) + 5}
    curves = piece("calibration", classes, classes, other_operations=5 * len(knots), parameters=2 * sum(knots), **work)
    family = count_of(pairs[0].estimator, x).family
    return _voted(model, _joined([members, Count.in_turn([curves], family)], family), len(pairs), family)


@counts(families.BOOSTING, ensemble.AdaBoostClassifier, ensemble.AdaBoostRegressor)
def _adaptive(model: Any, x: Any) -> Count:
    voters = len(model.estimators_)
    return _voted(model, _members(model.estimators_, [x] * voters), voters, families.BOOSTING)


@counts(ENSEMBLE, ensemble.BaggingClassifier, ensemble.BaggingRegressor)
def _bagging(model: Any, x: Any) -> Count:
    plain = x.to_numpy() if hasattr(x, "to_numpy") else x
    inputs = (None if x is None else _safe_indexing(plain, kept, axis=1) for kept in model.estimators_features_)
    family = families.FOREST if isinstance(model.estimators_[0], BaseDecisionTree) else ENSEMBLE
    return _voted(model, _members(model.estimators_, inputs), len(model.estimators_), family)


@counts(
    ENSEMBLE,
    multiclass.OneVsRestClassifier,
    multiclass.OneVsOneClassifier,
    multioutput.MultiOutputClassifier,
    multioutput.MultiOutputRegressor,
)
def _one_each(model: Any, x: Any) -> Count:
    members = _members(model.estimators_, [x] * len(model.estimators_))
    family = count_of(model.estimators_[0], x).family
    chooses = isinstance(model, multiclass.OneVsRestClassifier | multiclass.OneVsOneClassifier)
    after = [choice(len(model.estimators_))] if chooses else []
    return _joined([members, Count.in_turn(after, family)], family)
