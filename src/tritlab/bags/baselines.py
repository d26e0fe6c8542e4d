"""The two kinds of system that chapter 2 argues against, with the interface of the fingerprint classifier."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.metaestimators import available_if

from tritlab.bags.classifier import BagClassifier
from tritlab.bags.clouds import Cloud, Key
from tritlab.bags.multiset import Level
from tritlab.errors import InputError


class _Wrapper(BagClassifier):
    def __init__(self, estimator: Any = None, *, level: Level = None) -> None:
        self.estimator = estimator
        self.level = level

    def _fit(self, default: Any, features: np.ndarray, labels: np.ndarray) -> Self:
        if len(np.unique(labels)) < 2:
            raise InputError(f"{type(self).__name__} needs measurements of two classes or more.")
        self.imputer_ = SimpleImputer(keep_empty_features=True)
        self.estimator_ = clone(default if self.estimator is None else self.estimator)
        self.estimator_.fit(self.imputer_.fit_transform(features), labels)
        return self


class VoteClassifier(_Wrapper):
    """Classify each row, and give a bag the class that most of its rows get (2.8).

    Args:
        estimator: any scikit-learn classifier; by default a random forest. It sees the measurements, with the
            training mean in empty cells, and one indicator for each level.
        level: the categorical column or columns.
    """

    def fit(self, bags: Iterable[Any], labels: Any) -> Self:
        """Train on all rows, each with the label of its bag."""
        clouds, indices = self._begin_fit(bags, labels)
        self.levels_ = list(clouds)
        rows, owners = self._rows(clouds)
        return self._fit(RandomForestClassifier(random_state=0), rows, indices[owners])

    def predict_proba(self, bags: Iterable[Any]) -> np.ndarray:
        """Return each class's share of the votes."""
        clouds, count = self._begin_predict(bags)
        votes = np.zeros((count, len(self.classes_)))
        if clouds:
            rows, owners = self._rows(clouds)
            np.add.at(votes, (owners, self.estimator_.predict(self.imputer_.transform(rows))), 1)
        votes[~votes.any(axis=1)] = 1
        return votes / votes.sum(axis=1, keepdims=True)

    def predict(self, bags: Iterable[Any]) -> np.ndarray:
        """Return the class with most votes; on a tie, the first of `classes_`."""
        winners = self.predict_proba(bags).argmax(axis=1)
        return self.classes_[winners]

    def _rows(self, clouds: Mapping[Key, Cloud]) -> tuple[np.ndarray, np.ndarray]:
        rows = []
        for key, cloud in clouds.items():
            indicators = [key == known for known in self.levels_] if self.schema_.levels else []
            rows.append(np.hstack([cloud.values[cloud.rows], np.tile(indicators, (len(cloud.rows), 1))]))
        return np.vstack(rows), np.concatenate([np.repeat(cloud.bags, cloud.sizes) for cloud in clouds.values()])


class SummaryClassifier(_Wrapper):
    """Classify a bag by the mean and the standard deviation of each column at each level.

    Args:
        estimator: any scikit-learn classifier; by default logistic regression on standardised summaries. A summary
            that a bag lacks is the training mean.
        level: the categorical column or columns.
    """

    def fit(self, bags: Iterable[Any], labels: Any) -> Self:
        """Train on one row of summaries for each bag."""
        clouds, indices = self._begin_fit(bags, labels)
        self.levels_ = list(clouds)
        default = make_pipeline(StandardScaler(), LogisticRegression(max_iter=5000))
        return self._fit(default, self._summaries(clouds, len(indices)), indices)

    @available_if(lambda self: self.estimator is None or hasattr(self.estimator, "predict_proba"))
    def predict_proba(self, bags: Iterable[Any]) -> np.ndarray:
        """Return the estimator's probabilities."""
        summaries = self._summaries(*self._begin_predict(bags))
        return self.estimator_.predict_proba(self.imputer_.transform(summaries))

    def predict(self, bags: Iterable[Any]) -> np.ndarray:
        """Return the estimator's class for each bag."""
        summaries = self._summaries(*self._begin_predict(bags))
        return self.classes_[self.estimator_.predict(self.imputer_.transform(summaries))]

    def _summaries(self, clouds: Mapping[Key, Cloud], count: int) -> np.ndarray:
        summaries = np.full((count, len(self.levels_), 2, len(self.schema_.columns)), np.nan)
        for at, key in enumerate(self.levels_):
            if key in clouds:
                summaries[clouds[key].bags, at] = np.stack(clouds[key].summaries(), axis=1)
        return summaries.reshape(count, -1)
