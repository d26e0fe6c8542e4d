"""Counting an estimator, or any other object that has a counter, on a copy."""

import copy
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import check_is_fitted

from tritlab.analysis import registry
from tritlab.analysis.costs import Count, Family
from tritlab.analysis.subjects import Subject
from tritlab.errors import InputError

_METHODS = ("predict", "transform", "__call__")


class EstimatorSubject(Subject):
    """A fitted estimator. Images are flattened for it, and an array takes the names of its columns."""

    @classmethod
    def of(cls, original: Any, example: Any) -> "EstimatorSubject":
        _load_counters()
        name, is_estimator = type(original).__name__, isinstance(original, BaseEstimator)
        if isinstance(original, type):
            raise InputError(f"{original.__name__} is a class. Pass a fitted model of it.")
        if not is_estimator and not registry.find(original):
            raise InputError(
                f"cannot analyse a {name}. Pass a torch module, a program or a fitted scikit-learn estimator, "
                "or add a counter for it with tritlab.analysis.register."
            )
        try:
            if is_estimator:
                check_is_fitted(original)
            model = copy.deepcopy(original)
        except NotFittedError as error:
            raise InputError(f"this {name} is not fitted, so there is nothing to count. Call fit first.") from error
        except (TypeError, RuntimeError) as error:
            raise InputError(f"tritlab works on a copy of the model, and cannot make one: {error}") from error
        subject = cls(model, name, Count([], 0, Family("")), None)
        subject._try(example)
        subject.count = registry.count_of(model, subject.one)
        return subject

    @property
    def engine(self) -> str:
        return "scikit-learn" if type(self.model).__module__.startswith("sklearn.") else super().engine

    @property
    def can_run(self) -> bool:
        return super().can_run and any(hasattr(self.model, name) for name in _METHODS)

    def run(self, x: Any) -> Any:
        return getattr(self.model, next(name for name in _METHODS if hasattr(self.model, name)))(x)

    def predict(self, x: Any) -> np.ndarray:
        return np.asarray(self.run(adapted(self.model, x)))

    def _try(self, example: Any) -> None:
        """Keep one input that the model runs on: the example's first, or else one that is made up."""
        x = _made_up(self.model) if example is None else example
        if x is not None and hasattr(x, "__getitem__"):
            if example is not None and getattr(x, "ndim", 2) == 1 and x.dtype.kind in "buif":
                raise InputError(f"the example must be a batch of inputs, not of shape {x.shape}. Use x[None].")
            if not (x.shape[0] if hasattr(x, "shape") else len(x)):
                raise InputError("the example must be a batch of one or more inputs, but it is empty.")
            x = [x] if _takes_bags(self.model) and isinstance(x, pd.DataFrame) else x
            x = adapted(self.model, _safe_indexing(x.tocsr() if hasattr(x, "tocsr") else _plain(x), [0]))
        self.one = x
        if not self.can_run:
            self.notes.append("it was not timed: that needs an example, and a predict or transform method")
            return
        try:
            with warnings.catch_warnings(action="ignore"):
                self.run(x)
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            if example is not None:
                raise InputError(f"the {self.kind} does not run on the example: {error}") from error
            self.one = None
            self.notes.append("it was not timed: it does not run on zeros, and there is no example")
        if example is None and _takes_bags(self.model):
            self.notes.append("with no example, its input is a bag of one row at each level")


def adapted(model: Any, x: Any) -> Any:
    """Return a batch as a scikit-learn estimator takes it."""
    x = _plain(x)
    if not isinstance(x, np.ndarray) or not isinstance(model, BaseEstimator):
        return x
    if x.ndim > 2 and hasattr(model, "n_features_in_") and x[0].size == model.n_features_in_:
        x = x.reshape(len(x), -1)
    names: Sequence[str] = getattr(model, "feature_names_in_", ())
    return pd.DataFrame(x, columns=names) if x.shape[1:] == (len(names),) else x


def _plain(x: Any) -> Any:
    return x.detach().cpu().numpy() if hasattr(x, "detach") else x


def _takes_bags(model: Any) -> bool:
    bags = sys.modules.get("tritlab.bags.classifier")
    return bags is not None and isinstance(model, bags.BagClassifier)


def _made_up(model: Any) -> Any:
    if _takes_bags(model):
        from tritlab.analysis.counters.fingerprints import smallest_bag

        return [smallest_bag(model)] if registry.find(model) else None
    return np.zeros((1, model.n_features_in_)) if hasattr(model, "n_features_in_") else None


def _load_counters() -> None:
    """Register tritlab's own counters. Only an estimator pays for importing all that they know of."""
    from tritlab.analysis.counters import composites, predictors, transformers, trees  # noqa: F401

    if "tritlab.bags.classifier" in sys.modules:
        from tritlab.analysis.counters import fingerprints  # noqa: F401
