"""The fingerprint classifier, as a scikit-learn estimator over lists of DataFrames."""

import math
import warnings
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.exceptions import NotFittedError
from threadpoolctl import ThreadpoolController

from tritlab import disk, store
from tritlab.bags import explanation, stored, thesis
from tritlab.bags.blend import BlendLevel
from tritlab.bags.calibration import Calibration, caution, inner_folds
from tritlab.bags.clouds import Cloud, Key, Schema, check_bags, check_labels, level_name
from tritlab.bags.gaussian import Scaler
from tritlab.bags.instances import InstanceLevel
from tritlab.bags.multiset import Level
from tritlab.bags.rule import LevelModel, Scores
from tritlab.data.names import respelled
from tritlab.errors import Error, InputError, unknown

NONE_OF_THESE = "none of these"

_RULES: dict[str, type[LevelModel]] = {
    "blend": BlendLevel,
    "thesis": thesis.ThesisLevel,
    "multiple-instance": InstanceLevel,
}
_KIND, _VERSION = "fingerprint model", 2
_BLAS = ThreadpoolController().select(user_api="blas")
_MOST_WITHHELD = 8  # classes, to see what "none of these" catches
_THREADED_ROWS = 200_000


class UnfittedError(Error, NotFittedError):
    """An estimator was used before `fit`."""


class BagClassifier(ClassifierMixin, BaseEstimator):
    """What all classifiers of bags share: the columns and classes that `fit` saw."""

    level: Level
    classes_: np.ndarray

    def _begin_fit(self, bags: Iterable[Any], labels: Any) -> tuple[dict[Key, Cloud], np.ndarray]:
        frames = check_bags(bags)
        classes, indices = check_labels(labels, len(frames))
        schema, clouds = Schema.learn(frames, self.level)
        if not clouds:
            raise InputError("the bags hold no measurement: every cell is empty.")
        self.classes_, self.schema_ = classes, schema
        return clouds, indices

    def _begin_predict(self, bags: Iterable[Any]) -> tuple[dict[Key, Cloud], int]:
        self._check_fitted()
        frames = check_bags(bags)
        return self.schema_.clouds(frames), len(frames)

    def _check_fitted(self) -> None:
        if not hasattr(self, "levels_"):
            raise UnfittedError(f"this {type(self).__name__} is not fitted yet. Call fit(bags, labels) first.")


class FingerprintClassifier(BagClassifier):
    """Classify a bag by comparing its point cloud at each level with each class's (Spallanzani, section 2.3).

    Args:
        level: the categorical column, or columns, that split a bag into clouds. All other columns are measurements.
        rule: "blend" weighs a heavy-tailed likelihood, the clouds' shape and summaries, and the levels present.
            "thesis" is Algorithms 2 and 3. With "multiple-instance", one row can put a bag in any class but one.
        false_alarm: if given, `predict` answers `none_label` for bags unlike any class, and for about this share of
            the bags that do belong to one.
        none_label: the answer for such a bag. By default it is "none of these" among text labels, and -1 among numbers.
        theta: for the rule "thesis", the relative margin within which principal components decide between two classes.
        n_components: for the rule "thesis", the number of principal components.

    Attributes:
        classes_: the labels, in the order of `predict_proba`'s columns.
        catch_rate_: with `false_alarm`, the share of a withheld class's bags that "none of these" caught; else None.
    """

    catch_rate_: float | None = None

    def __init__(
        self,
        level: Level = None,
        *,
        rule: str = "blend",
        false_alarm: float | None = None,
        none_label: Any = None,
        theta: float = 0.1,
        n_components: int = 2,
    ) -> None:
        self.level = level
        self.rule = rule
        self.false_alarm = false_alarm
        self.none_label = none_label
        self.theta = theta
        self.n_components = n_components

    def fit(self, bags: Iterable[Any], labels: Any) -> Self:
        """Learn each class's fingerprint from a list of DataFrames, and one label for each."""
        self._check_settings()
        self.__dict__.pop("levels_", None)
        bags = check_bags(bags)
        clouds, indices = self._begin_fit(bags, labels)
        fits = (self._fit_variant(clouds, indices, own) for own in _RULES[self.rule].variants(len(self.classes_)))
        _, self.calibration_, levels = max(fits, key=lambda fit: fit[0])
        self.levels_: dict[Key, LevelModel] = levels
        self.catch_rate_ = self._catch_rate(bags, indices)
        if self.catch_rate_ is not None and self.catch_rate_ < 0.5:
            warnings.warn(
                f'"none of these" will catch little here. With one class withheld at a time, it caught '
                f"{self.catch_rate_:.0%} of that class's bags, at {self.false_alarm or 0:.0%} false alarms.",
                stacklevel=2,
            )
        return self

    def _fit_variant(
        self, clouds: dict[Key, Cloud], indices: np.ndarray, keywords: dict[str, Any]
    ) -> tuple[float, Calibration, dict[Key, LevelModel]]:
        """Return the held-out bags' mean probability of their own class, and the model."""
        rule, folds = _RULES[self.rule], inner_folds(indices)

        def fit_level(cloud: Cloud) -> tuple[LevelModel, Scores] | None:
            scaler = Scaler.of(cloud)
            return rule.fit(cloud, scaler, indices, folds, **keywords) if len(scaler.columns) else None

        # The products are small, so BLAS threads cost more than they give. Large levels run side by side instead.
        workers = 2 if sum(len(cloud.rows) for cloud in clouds.values()) >= _THREADED_ROWS else 1
        with _BLAS.limit(limits=1), ThreadPoolExecutor(workers) as pool:
            fits = {key: fit for key, fit in zip(clouds, pool.map(fit_level, clouds.values()), strict=True) if fit}
        if not fits:
            raise InputError("no column varies within a level, so there is nothing to tell the classes by.")
        held_out = [(clouds[key].bags, scores) for key, (_, scores) in fits.items()]
        pooled = Scores.pool(held_out, Scores.zeros(len(indices), len(self.classes_), rule), rule.BY_LARGEST)
        # The thesis' rule takes no account of how common a class is.
        sizes = np.ones(len(self.classes_)) if rule is thesis.ThesisLevel else np.bincount(indices)
        calibration = Calibration.fit(pooled, indices, np.log(sizes / sizes.sum()), rule.prior(pooled))
        merit = softmax(calibration.logits(pooled), axis=1)[np.arange(len(indices)), indices].mean()
        if rule is not thesis.ThesisLevel:  # whose odds stay in proportion to its moments
            calibration = calibration.with_trust(pooled, indices, [bags for bags, _ in held_out])
        return merit, calibration, {key: model for key, (model, _) in fits.items()}

    def _catch_rate(self, bags: list[pd.DataFrame], indices: np.ndarray) -> float | None:
        """Return the mean share of a class's bags that a model of the other classes finds too strange."""
        count = len(self.classes_)
        if self.false_alarm is None or count < 2 or 1 / (len(self.calibration_.known) + 1) > self.false_alarm:
            return None
        shares = []
        for label in np.unique(np.linspace(0, count - 1, _MOST_WITHHELD).round()):
            known = [bags[at] for at in np.flatnonzero(indices != label)]
            withheld = [bags[at] for at in np.flatnonzero(indices == label)]
            # The fit fails if no column varies among the other classes.
            with warnings.catch_warnings(action="ignore"), suppress(InputError):
                model = clone(self).set_params(false_alarm=None).fit(known, indices[indices != label])
                least = max(self.false_alarm, 1 / (len(model.calibration_.known) + 1))
                shares.append(np.mean(model.typicality(withheld) <= least) if len(model.calibration_.known) else 0)
        return float(np.mean(shares)) if shares else None

    def predict(self, bags: Iterable[Any]) -> np.ndarray:
        """Return each bag's likeliest class; with `false_alarm`, `none_label` for a bag that is too strange."""
        logits, typicality, _ = self._assess(*self._begin_predict(bags))
        answers = self.classes_[logits.argmax(axis=1)]
        if self.false_alarm is None:
            return answers
        worded = self.classes_.dtype.kind == "U"
        none = self.none_label
        if none is None:
            none = NONE_OF_THESE if worded else -1
        if none in self.classes_.tolist():
            raise InputError(f"{none!r} is a class, so it cannot also mean none of them. Give another none_label.")
        if isinstance(none, str) != worded:
            answers = answers.astype(object)
        return np.where(self._alarms(typicality), np.array(none), answers)

    def predict_proba(self, bags: Iterable[Any]) -> np.ndarray:
        """Return the probability of each of `classes_`, assuming that each bag belongs to one of them."""
        return softmax(self._assess(*self._begin_predict(bags))[0], axis=1)

    def typicality(self, bags: Iterable[Any]) -> np.ndarray:
        """Return each bag's p-value for belonging to a known class: the share of training bags as unusual or more."""
        return self._assess(*self._begin_predict(bags))[1]

    def explain(self, bag: Any, *, label: Any = None, rival: Any = None) -> pd.DataFrame:
        """Return why one bag is `label` and not `rival`, by default its likeliest class and the next.

        Each row is a level and column. Its `evidence` is its part of the natural log of the odds, and the bag's and
        both classes' means and deviations follow. `attrs` names the two classes.
        """
        clouds, count = self._begin_predict([bag])
        classes = self.classes_.tolist()
        if len(classes) < 2:
            raise InputError("an explanation compares two classes, and this model has one.")
        label, rival = respelled([label, rival], classes)
        for name in (label, rival):
            if name is not None and name not in classes:
                raise unknown("class", name, map(str, classes))
        logits, _, factors = self._assess(clouds, count)
        ranked = [classes[at] for at in np.argsort(-logits[0], kind="stable")]
        label = next(name for name in ranked if name != rival) if label is None else label
        rival = next(name for name in ranked if name != label) if rival is None else rival
        pair = [classes.index(label), classes.index(rival)]
        table = explanation.explain(self.schema_, self.levels_, self.calibration_, clouds, pair, factors[0])
        table.attrs.update(label=label, rival=rival)
        return table

    def save(self, path: disk.StrPath) -> None:
        """Write the model, without pickle."""
        self._save(path, {})

    @classmethod
    def load(cls, path: disk.StrPath) -> Self:
        """Read a model that `save` or `tritlab bags fit` wrote."""
        return cls._load(path)[0]

    def _save(self, path: disk.StrPath, notes: Mapping[str, Any]) -> None:
        self._check_fitted()
        rule = next(name for name, rule in _RULES.items() if isinstance(next(iter(self.levels_.values())), rule))
        body = {
            "settings": self.get_params() | {"rule": rule},
            "classes": self.classes_,
            "schema": vars(self.schema_),
            "levels": list(self.levels_),
            "notes": notes,
        }
        tensors = {name: array for name, array in vars(self.calibration_).items() if array is not None}
        for index, model in enumerate(self.levels_.values()):
            tensors |= {f"{index}.{name}": array for name, array in model.arrays().items()}
        body = _plain(body)
        with store.body_errors("what would be saved", _KIND):  # so that no file is written that would not load
            stored.check(body, self.calibration_, list(self.levels_.values()))
        store.save(path, _KIND, _VERSION, body, tensors)

    @classmethod
    def _load(cls, path: disk.StrPath) -> tuple[Self, dict[str, Any]]:
        contents = store.load(path, _KIND, _VERSION)
        body = contents.body
        parts: dict[str, dict[str, np.ndarray]] = {}
        for name, tensor in contents.tensors.items():
            owner, _, field = name.rpartition(".")
            parts.setdefault(owner, {})[field] = tensor
        with store.body_errors(path, _KIND):
            model = cls(**body["settings"])
            model._check_settings()
            model.classes_, model.schema_ = np.array(body["classes"]), Schema(**body["schema"])
            model.calibration_ = Calibration(**parts[""])
            rule = _RULES[model.rule]
            model.levels_ = {tuple(key): rule.from_arrays(parts[str(at)]) for at, key in enumerate(body["levels"])}
            stored.check(body, model.calibration_, list(model.levels_.values()))
        return model, body["notes"]

    def _check_settings(self) -> None:
        if self.rule not in _RULES:
            raise unknown("rule", self.rule, _RULES)
        rate: Any = self.false_alarm
        if rate is not None and not (isinstance(rate, Real) and 0 < float(rate) < 1):
            raise InputError(f"the false-alarm rate must lie between 0 and 1, such as 0.05, not {rate!r}.")
        if not (isinstance(self.theta, Real) and self.theta >= 0):
            raise InputError(f"theta must be 0 or more, not {self.theta!r}.")
        if not (isinstance(self.n_components, Integral) and self.n_components >= 1):
            raise InputError(f"n_components must be a whole number from 1, not {self.n_components!r}.")

    def _assess(self, clouds: Mapping[Key, Cloud], count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the bags' logits, their typicality, and the factor by which caution has shrunk the logits."""
        self._check_settings()
        rule = type(next(iter(self.levels_.values())))
        if new := [level_name(key) for key in clouds if key not in self.levels_]:
            names = ", ".join(map(repr, new[:5])) + (", …" if len(new) > 5 else "")
            warnings.warn(f"rows of level {names} do not count: training had no varying rows of it.", stacklevel=3)
        levels = ((cloud.bags, self.levels_[key].score(cloud)) for key, cloud in clouds.items() if key in self.levels_)
        scores = Scores.pool(
            levels, Scores.zeros(count, len(self.classes_), rule, len(self.calibration_.weights)), rule.BY_LARGEST
        )
        if blank := np.count_nonzero(~scores.weight.any(axis=1)):
            warnings.warn(f"{blank} bag(s) have no measurement at a known level; their class is a guess.", stacklevel=3)
        logits, trust = self.calibration_.logits(scores), np.zeros(count)
        for at, key in enumerate(self.levels_):
            if key in clouds and self.calibration_.trust is not None:
                trust[clouds[key].bags] = np.maximum(trust[clouds[key].bags], self.calibration_.trust[at])
        factors = caution(logits, np.where(trust > 0, trust, 1))
        logits *= factors[:, None]
        if rule is thesis.ThesisLevel and len(self.classes_) > 1:
            first = np.where(scores.weight > 0, -scores.evidence[..., 0], np.inf)
            second = thesis.second_moments(self.levels_, clouds, first.shape, self.n_components)
            for bag, pair in enumerate(np.argsort(first, axis=1, kind="stable")[:, :2]):
                are_compared = np.isfinite(first[bag, pair]).all()
                if are_compared and thesis.overruled(first[bag, pair], second[bag, pair], self.theta):
                    # The two change places, so that the answer is the likeliest class even on a tie.
                    logits[bag, pair] = logits[bag, pair[::-1]] + [0, 1e-9]
        return logits, self.calibration_.typicality(scores), factors

    def _alarms(self, typicality: np.ndarray) -> np.ndarray:
        """Return which bags are none of the classes."""
        self._check_false_alarm()
        return typicality <= (self.false_alarm or 0)

    def _check_false_alarm(self) -> None:
        known = len(self.calibration_.known)
        if self.false_alarm is not None and 1 / (known + 1) > self.false_alarm:
            raise InputError(
                f"a false-alarm rate of {self.false_alarm:g} needs {math.ceil(1 / self.false_alarm) - 1} training bags "
                f"in classes of two or more, and there were {known}. Allow a higher rate, or train on more bags."
            )


def _plain(value: Any) -> Any:
    """Return `value` in the types that JSON holds."""
    if isinstance(value, Mapping):
        return {name: _plain(part) for name, part in value.items()}
    if pd.api.types.is_list_like(value):
        return [_plain(part) for part in value]
    value = value.item() if isinstance(value, np.generic) else value
    if not isinstance(value, str | int | float | None):
        raise InputError(f"cannot save {value!r}: labels and column names must be text or numbers.")
    return value
