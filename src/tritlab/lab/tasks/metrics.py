"""The figures that tasks are scored by."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

_RECALLS = np.linspace(0, 1, 101)


@dataclass(frozen=True)
class Metric:
    """Higher is better, and 1 is best."""

    key: str  # in JSON, as in test_miou
    title: str
    is_share: bool  # and so shown in percent

    def shown(self, value: float) -> str:
        return f"{value:.2%}" if self.is_share else f"{value:.3f}"

    def shown_spread(self, value: float) -> str:
        return f"{100 * value:.2f}" if self.is_share else f"{value:.3f}"


ACCURACY = Metric("accuracy", "accuracy", is_share=True)
R2 = Metric("r2", "R²", is_share=False)
MEAN_IOU = Metric("miou", "mean IoU", is_share=True)
MAP50 = Metric("map50", "mAP at 0.5", is_share=False)
METRICS = {metric.key: metric for metric in (ACCURACY, R2, MEAN_IOU, MAP50)}


def of_result(result: Mapping[str, Any]) -> Metric | None:
    """Return the metric that a run's result holds."""
    return next((metric for key, metric in METRICS.items() if f"test_{key}" in result), None)


def r_squared(truth: np.ndarray, predicted: np.ndarray) -> float:
    """Return the share of the variance that is explained. With no variance, it is 1 if exact, and else 0."""
    truth = truth.astype(float)
    error, variance = np.square(predicted - truth).mean(), truth.var()
    return float(1 - error / variance) if variance else float(not error)


def mean_of_defined(values: np.ndarray) -> float:
    """Return the mean over the classes that occur."""
    return 0.0 if np.isnan(values).all() else float(np.nanmean(values))


def overlaps(first: np.ndarray, second: np.ndarray, of_first: np.ndarray | bool = False) -> np.ndarray:
    """Return each pair of boxes' intersection over their union, or where `of_first` holds, over the first's area."""
    first, second = first[:, None].astype(float), second[None].astype(float)
    sides = np.minimum(first[..., 2:], second[..., 2:]) - np.maximum(first[..., :2], second[..., :2])
    shared = sides.clip(min=0).prod(axis=2)
    own, other = ((boxes[..., 2:] - boxes[..., :2]).prod(axis=2) for boxes in (first, second))
    return np.asarray(shared / np.where(of_first, own, own + other - shared).clip(min=1e-30))


def average_precision(scores: np.ndarray, is_right: np.ndarray, objects: int) -> float:
    """Return the best precision at each of 101 recalls or above, averaged as COCO does. NaN if there is no object."""
    if not objects:
        return np.nan
    found = np.cumsum(is_right[np.argsort(-scores, kind="stable")])
    precisions = np.append(found / np.arange(1, len(found) + 1), 0)
    best = np.maximum.accumulate(precisions[::-1])[::-1]
    return float(best[np.searchsorted(found / objects, _RECALLS)].mean())
