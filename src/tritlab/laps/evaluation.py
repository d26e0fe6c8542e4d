"""Cross-validation over whole laps, beside the baselines, with the maps of the laps that were held out."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tritlab.errors import InputError
from tritlab.laps import chance
from tritlab.laps.attribution import Maps
from tritlab.laps.channels import Layout
from tritlab.laps.classifier import PerceptionClassifier
from tritlab.laps.drivers import codes_of
from tritlab.laps.scales import Scale
from tritlab.laps.stages import WINDOW
from tritlab.laps.training import PRESETS

MODEL, LINEAR, MAJORITY, MEDIAN = "perception model", "linear on sector means", "majority class", "median score"
DRIVER = "the driver's median score"

_SECTORS = 40


@dataclass(frozen=True)
class Outcome:
    """One kind of score under cross-validation.

    Attributes:
        truth: each lap's score, as a place on the scale, or -1 if it has none.
        answers: the model's answer for each lap while it was held out, in the same form.
        methods: each method's accuracy and, for graded scores, its mean error, with their 95% intervals.
        p_value: how often luck would do as well.
        too_few: no result could have passed the test.
        least_shift: the difference that so many laps could show, in deviations between laps.
        folds: the maps of each fold's held-out laps.
    """

    scale: Scale
    truth: np.ndarray
    answers: np.ndarray
    methods: list[dict[str, Any]]
    p_value: float
    too_few: bool
    least_shift: float
    folds: list[Maps]

    @property
    def better_than_chance(self) -> bool:
        """Whether the model has shown that it learned anything."""
        return self.p_value < chance.SIGNIFICANCE


@dataclass(frozen=True)
class Validation:
    """The laps as (laps, waypoints, channels), each one's fold, and the outcome for each kind of score."""

    layout: Layout
    values: np.ndarray
    fold: np.ndarray
    outcomes: list[Outcome]


def cross_validate(
    model: PerceptionClassifier,
    laps: list[pd.DataFrame],
    scores: pd.DataFrame,
    groups: Any = None,
    *,
    verdicts: Any = None,
    unscored: Any = (),
    stages: PerceptionClassifier | None = None,
    folds: int = 10,
    seed: int = 0,
    on_progress: Callable[[int, int, str], None] = lambda *_: None,
) -> Validation:
    """Fit the model afresh in each fold. Laps that share a number in `verdicts` count as one observation."""
    material = model._prepare(laps, scores, None, unscored, stages)
    layout, values, table, scales = material.layout, material.values, material.table, material.scales
    truths = [scale.indices(table[scale.name]) for scale in scales]
    strata = np.zeros_like(truths[0]) if scales[0].graded else truths[0]
    fold = assign_folds(strata, groups, folds, seed)
    for scale, truth in zip(scales, truths, strict=True):
        if any(len(set(truth[fold != held]) - {-1}) < 2 for held in set(fold)):
            raise InputError(
                f"score {scale.name!r} cannot be cross-validated: without one fold's laps, the rest all have the same "
                "score. It needs more laps, or more groups, with other scores."
            )

    parts = np.array_split(values, min(_SECTORS, layout.waypoints), axis=1)
    sectors = np.concatenate([part.mean(axis=1) for part in parts], axis=1)
    answers: list[dict[str, np.ndarray]] = [{} for _ in scales]
    maps: list[list[Maps]] = [[] for _ in scales]
    count = int(fold.max()) + 1
    for held in range(count):
        on_progress(held, count, "cross-validating")
        fitted = clone(model)._fit(material.take(fold != held))
        for kind, (scale, truth) in enumerate(zip(scales, truths, strict=True)):
            train, test = (fold != held) & (truth >= 0), (fold == held) & (truth >= 0)
            if test.any():
                best = fitted._probabilities(values[test], kind, material.drivers[test]).argmax(axis=1)
                found = {MODEL: scale.indices(pd.Series(np.array(fitted._scales[kind].values)[best]))}
                found |= _baselines(scale, sectors[train], truth[train], sectors[test])
                if scale.graded and codes_of(material.drivers[truth >= 0]) is not None:
                    own = (np.sort(truth[train & (material.drivers == name)]) for name in material.drivers[test])
                    found[DRIVER] = np.array([ranks[len(ranks) // 2] if len(ranks) else found[MEDIAN] for ranks in own])
                for method, answer in found.items():
                    answers[kind].setdefault(method, np.full(len(fold), -1))[test] = answer
                maps[kind].append(Maps.of(fitted._network, values[test], kind))
    on_progress(count, count, "cross-validating")

    units = np.arange(len(fold)) if verdicts is None else np.asarray(verdicts)
    outcomes = []
    for scale, truth, given, found_maps in zip(scales, truths, answers, maps, strict=True):
        known = truth >= 0
        methods = [
            {"method": method} | _measures(scale, truth[known], answer[known], units[known])
            for method, answer in given.items()
        ]
        p_value = lead_over_constant(scale, truth[known], given[MODEL][known], units[known])
        if DRIVER in given:  # or the offsets alone would pass for a finding
            theirs = _losses(scale, truth[known], given[DRIVER][known])
            gains = theirs - _losses(scale, truth[known], given[MODEL][known])
            p_value = max(p_value, chance.of_gains(chance.by_unit(gains, units[known])))
        first = np.flatnonzero(known)[np.unique(units[known], return_index=True)[1]]
        if len(first) <= chance.FEW and not PRESETS[model.preset].classifier:
            # The levels know nothing of the scores, so any fold's will do.
            levels = fitted._network.inputs(values[known]).level.unflatten(1, (-1, WINDOW)).mean(dim=2).double().numpy()
            drivers = codes_of(material.drivers[first]) if DRIVER in given else None
            by_place = chance.of_places(chance.by_unit(levels, units[known]), scale.points[truth[first]], drivers)
            p_value = chance.of_either(p_value, by_place if p_value < 0.5 else 1)  # without a lead, no place counts
        counts = np.bincount(truth[first])
        lower = int(counts.cumsum()[np.abs(counts.cumsum()[:-1] - len(first) / 2).argmin()])
        shift = chance.least_shift(len(first) - lower, lower, len(layout.channels))
        outcomes.append(
            Outcome(scale, truth, given[MODEL], methods, p_value, not chance.can_tell(counts), shift, found_maps)
        )
    return Validation(layout, values, fold, outcomes)


def assign_folds(strata: np.ndarray, groups: Any, folds: int, seed: int) -> np.ndarray:
    """Return each lap's fold. No group is split, and there are no more folds than groups."""
    codes = np.arange(len(strata)) if groups is None else pd.factorize(np.asarray(groups))[0]
    folds = min(folds, codes.max() + 1)
    if folds < 2:
        raise InputError("cross-validation needs two groups or more, and all laps are of one.")
    counts = np.unique(strata, return_counts=True)[1]
    splitter = StratifiedGroupKFold if len(counts) > 1 and counts.max() >= folds else GroupKFold
    fold = np.zeros(len(strata), int)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", category=UserWarning, module="sklearn")  # of classes with few members
        splits = splitter(folds, shuffle=True, random_state=seed).split(codes, strata, codes)
        for number, (_, test) in enumerate(splits):
            fold[test] = number
    return np.unique(fold, return_inverse=True)[1]


def _baselines(scale: Scale, train: np.ndarray, truth: np.ndarray, test: np.ndarray) -> dict[str, Any]:
    majority = np.bincount(truth).argmax()
    if not scale.graded:
        linear = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
        return {LINEAR: linear.fit(train, truth).predict(test), MAJORITY: majority}
    values = scale.points[:, 0]
    estimates = make_pipeline(StandardScaler(), RidgeCV(np.logspace(-1, 5, 13))).fit(train, values[truth]).predict(test)
    nearest = np.abs(estimates[:, None] - values).argmin(axis=1)
    return {LINEAR: nearest, MAJORITY: majority, MEDIAN: np.sort(truth)[len(truth) // 2]}


def _losses(scale: Scale, truth: np.ndarray, answers: Any) -> np.ndarray:
    return np.abs(scale.points[truth, 0] - scale.points[answers, 0]) if scale.graded else (truth != answers) * 1.0


def _measures(scale: Scale, truth: np.ndarray, answers: np.ndarray, units: np.ndarray) -> dict[str, Any]:
    right, count = int(np.sum(truth == answers)), len(set(units))
    interval = stats.binomtest(round(right / len(truth) * count), count).proportion_ci(method="wilson")
    measures = {
        "right": right,
        "laps": len(truth),
        "accuracy": right / len(truth),
        "interval": list(map(float, interval)),
    }
    if scale.graded:
        losses = _losses(scale, truth, answers)
        error = float(losses.mean())
        margin = float(stats.t.ppf(0.975, count - 1) * stats.sem(chance.by_unit(losses, units)))
        measures |= {"error": error, "error_interval": [max(error - margin, 0.0), error + margin]}
    return measures


def lead_over_constant(scale: Scale, truth: np.ndarray, answers: np.ndarray, units: np.ndarray) -> float:
    """Return how often luck would give these answers their lead over the constant that is best in hindsight."""
    constant = min((_losses(scale, truth, value) for value in range(len(scale.values))), key=np.sum)
    return chance.of_gains(chance.by_unit(constant - _losses(scale, truth, answers), units))
