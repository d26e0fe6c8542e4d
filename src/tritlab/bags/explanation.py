"""Why a bag is of one class and not of another, by level and column."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from tritlab.bags.calibration import Calibration
from tritlab.bags.clouds import Cloud, Key, Schema, level_name
from tritlab.bags.rule import LevelModel

SHAPE = "(shape)"
PRIOR = "(class sizes)"

_BATCH_CELLS = 2_000_000
_FIELDS = ["level", "column", "evidence", "bag_mean", "class_mean", "rival_mean", "bag_std", "class_std", "rival_std"]


def explain(
    schema: Schema,
    models: Mapping[Key, LevelModel],
    calibration: Calibration,
    clouds: Mapping[Key, Cloud],
    pair: list[int],
    caution: float,
) -> pd.DataFrame:
    """Split one bag's log odds between two classes into a term for each level and column.

    A column is neutral when its mean and spread are moved halfway between the two classes'. Its evidence is what
    the log odds lose by that, averaged over making the columns neutral first to last and last to first. This is
    the Shapley value wherever columns interact only in pairs. What the neutral rows still say is their shape.
    """
    clouds = {key: models[key].deciding(cloud, pair) for key, cloud in clouds.items() if key in models}
    scores = {key: models[key].score(cloud) for key, cloud in clouds.items()}
    weights = {key: own.weight[0, pair] for key, own in scores.items()}
    if any(models[key].BY_LARGEST for key in scores):
        best = np.argmax([own.evidence[0, pair, 0] for own in scores.values()], axis=0)
        weights = {key: 1.0 * (best == at) for at, key in enumerate(scores)}
    total = sum(weights.values(), np.zeros(2))
    rows: list[tuple[Any, ...]] = []
    for key, weight in weights.items():
        model = models[key]
        share = weight / np.where(total > 0, total, 1) * [caution, -caution]
        points = next(clouds[key].groups())
        mean, std = (summary[0, model.scaler.columns] for summary in clouds[key].summaries())
        moments = [model.raw_moments(label) for label in pair]
        means = np.array([centre for centre, _ in moments])
        stds = np.sqrt([covariance.diagonal() for _, covariance in moments])
        neutral = points.copy()
        standard = (points[:, model.scaler.columns] - mean) / np.where(std > 1e-9 * model.scaler.spread, std, np.inf)
        neutral[:, model.scaler.columns] = means.mean(axis=0) + standard * np.sqrt(stds.prod(axis=0))

        forward, backward = (
            np.concatenate([model.score(batch).evidence[:, pair] for batch in _path(points, neutral, order)])
            @ calibration.weights
            @ share
            for order in (model.scaler.columns, model.scaler.columns[::-1])
        )
        evidence = -(np.diff(forward) + np.diff(backward)[::-1]) / 2
        absent = model.bags[pair] == 0
        means[absent] = stds[absent] = np.nan
        names = [schema.columns[at] for at in model.scaler.columns]
        facts = zip(names, evidence, mean, *means, std, *stds, strict=True)
        rows += [(level_name(key), *fact) for fact in facts]
        rows.append((level_name(key), SHAPE, forward[-1], *[np.nan] * 6))
    rows.append(("", PRIOR, calibration.log_prior[pair] @ [caution, -caution], *[np.nan] * 6))
    return pd.DataFrame(rows, columns=_FIELDS).sort_values("evidence", ascending=False, ignore_index=True)


def _path(start: np.ndarray, end: np.ndarray, order: np.ndarray) -> Iterator[Cloud]:
    """Yield, in batches, the rows on the way from `start` to `end` as one column after another is replaced."""
    steps = np.arange(len(order) + 1)
    for batch in np.array_split(steps, min(len(steps), 1 + len(steps) * start.size // _BATCH_CELLS)):
        yield Cloud.of([np.where(np.isin(np.arange(start.shape[1]), order[:step]), end, start) for step in batch])
