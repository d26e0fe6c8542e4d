"""Cross-validation over whole bags: of the rules beside their baselines, and of "none of these"."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import binomtest
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.model_selection import StratifiedKFold

from tritlab.bags.baselines import SummaryClassifier, VoteClassifier
from tritlab.bags.classifier import FingerprintClassifier
from tritlab.bags.multiset import Level
from tritlab.errors import InputError

Splits = Sequence[tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class Share:
    """A count out of a total."""

    count: int
    total: int

    @classmethod
    def of(cls, hits: Any) -> "Share":
        """Count the true ones."""
        return cls(int(np.sum(hits)), len(hits))

    @property
    def rate(self) -> float:
        """The share, from 0 to 1."""
        return self.count / self.total

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95% interval."""
        low, high = binomtest(self.count, self.total).proportion_ci(method="wilson")
        return float(low), float(high)


def rivals(level: Level) -> dict[str, Any]:
    """Return the baselines that a result should stand beside."""
    return {
        "random forest on rows, majority vote": VoteClassifier(level=level),
        "logistic regression on summaries": SummaryClassifier(level=level),
        "always the commonest class": DummyClassifier(),
    }


def stratified(labels: np.ndarray, folds: int, seed: int) -> Splits:
    """Return the training and test bags of each fold. There are no more folds than the largest class has bags."""
    classes, counts = np.unique(labels, return_counts=True)
    if np.count_nonzero(counts > 1) < 2:
        raise InputError("cross-validation needs two classes that have two or more bags each.")
    if counts.min() == 1:
        lonely = ", ".join(map(repr, classes[counts == 1].tolist()))
        warnings.warn(f"class {lonely} has one bag, which cannot be recognised while it is held out.", stacklevel=2)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", category=UserWarning, module="sklearn")  # of classes with few members
        return list(
            StratifiedKFold(min(folds, int(counts.max())), shuffle=True, random_state=seed).split(labels, labels)
        )


def held_out_answers(estimator: Any, bags: Sequence[pd.DataFrame], labels: np.ndarray, splits: Splits) -> pd.Series:
    """Return the answer for each test bag, indexed by its position."""
    answers = [
        pd.Series(clone(estimator).fit(_take(bags, train), labels[train]).predict(_take(bags, test)), test)
        for train, test in splits
    ]
    return pd.concat(answers).sort_index()


def withhold_each_class(
    model: FingerprintClassifier, bags: Sequence[pd.DataFrame], labels: np.ndarray, splits: Splits
) -> dict[Any, tuple[Share, Share]]:
    """Train without each class in turn. Return how often its bags, and the others, get "none of these"."""
    outcomes = {}
    for withheld in np.unique(labels).tolist():
        caught, false = [], []
        for train, test in splits:
            known = train[labels[train] != withheld]
            fitted = clone(model).set_params(false_alarm=None).fit(_take(bags, known), labels[known])
            fitted.set_params(false_alarm=model.false_alarm)  # only now, so that `fit` withholds no class itself
            alarms = ~np.isin(fitted.predict(_take(bags, test)), fitted.classes_)
            caught += alarms[labels[test] == withheld].tolist()
            false += alarms[labels[test] != withheld].tolist()
        outcomes[withheld] = Share.of(caught), Share.of(false)
    return outcomes


def _take(bags: Sequence[pd.DataFrame], positions: np.ndarray) -> list[pd.DataFrame]:
    return [bags[position] for position in positions]
