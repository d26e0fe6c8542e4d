"""The model of driving perceptions, as a scikit-learn estimator over lists of DataFrames."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from numbers import Integral
from types import MappingProxyType
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from scipy.stats import spearmanr
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError
from threadpoolctl import ThreadpoolController

from tritlab import disk, store
from tritlab.errors import Error, InputError, unknown
from tritlab.laps import attribution, stored
from tritlab.laps.channels import Layout, check_laps, spelled
from tritlab.laps.drivers import codes_of, drivers_of, offsets_of
from tritlab.laps.network import Network
from tritlab.laps.reading import WAYPOINTS
from tritlab.laps.scales import Scale, check_scores
from tritlab.laps.stages import WINDOW
from tritlab.laps.training import PRESETS

_KIND, _VERSION = "perception model", 2
_POOLS = ThreadpoolController()


class UnfittedError(Error, NotFittedError):
    """The estimator was used before `fit`."""


@dataclass(frozen=True)
class Material:
    """What a model is fitted to: scored laps with their scores and drivers, laps without, and stages to take over."""

    layout: Layout
    values: np.ndarray
    table: pd.DataFrame
    drivers: np.ndarray
    unscored: np.ndarray
    stages: Network | None

    def take(self, chosen: np.ndarray) -> "Material":
        """Return it with only some of the scored laps."""
        return replace(self, values=self.values[chosen], table=self.table[chosen], drivers=self.drivers[chosen])

    @property
    def scales(self) -> list[Scale]:
        """The values of each kind of score."""
        return [Scale.of(column) for _, column in self.table.items()]


class PerceptionClassifier(ClassifierMixin, BaseEstimator):
    """Predict a driver's scores from a lap's telemetry, and tell where they were earned (Spallanzani, section 4.3).

    Args:
        preset: "thesis" is the thesis' model with its settings. "default" trains the first two stages in large
            batches, and its last stage knows track position and the order of scores.
        channels: the columns to use. By default, all that change along a lap, except clocks, GPS and the like.
        controls: the channels that the driver operates. By default, those named like a pedal or the steering.
        waypoints: how many equally spaced points the model sees of a lap; a multiple of 10.
        random_state: the seed of the first weights, the noise and the batches.

    Attributes:
        classes_: the score's values, in the order of `predict_proba`'s columns. With a table of scores, a list of
            such arrays.
        channels_: the channels in use.
        dimension_: the width of the autoencoder's code, from the states' intrinsic dimension.
        offsets_: for each graded kind of score, how much higher than others each driver scores the same lap.
    """

    classes_: Any
    channels_: list[str]
    dimension_: int
    offsets_: Mapping[str, Mapping[str, float]] = MappingProxyType({})

    def __init__(
        self,
        preset: str = "default",
        *,
        channels: Sequence[str] | None = None,
        controls: Sequence[str] | None = None,
        waypoints: int = WAYPOINTS,
        random_state: int = 0,
    ) -> None:
        self.preset = preset
        self.channels = channels
        self.controls = controls
        self.waypoints = waypoints
        self.random_state = random_state

    def fit(
        self,
        laps: Iterable[Any],
        scores: Any,
        *,
        drivers: Any = None,
        unscored: Iterable[Any] = (),
        stages: "PerceptionClassifier | None" = None,
    ) -> Self:
        """Learn from a list of laps, and a score for each, or a DataFrame with a column for each kind of score.

        Args:
            laps: a DataFrame of waypoints by channels for each lap, as `read` returns them.
            scores: a score for each lap, or a DataFrame with a row for each lap.
            drivers: who scored each lap, so that each may have an offset. By default, the `driver` among a lap's facts.
            unscored: more laps of the track, from which the first two stages and the usual lap are learned too.
            stages: a fitted model, whose channels, waypoints and first two stages are taken as they are.
        """
        material = self._prepare(laps, scores, drivers, unscored, stages)
        try:
            stored.check_limits(material.layout, material.scales)
        except InputError as error:
            warnings.warn(f"this model will predict, but cannot be saved: {error}", stacklevel=2)
        return self._fit(material, single=np.ndim(scores) == 1)

    def predict(self, laps: Iterable[Any], *, drivers: Any = None) -> Any:
        """Return each lap's likeliest score: an array, or a DataFrame if `fit` was given a table of scores.

        It is the score that the lap's driver would give if `fit` saw that driver, and otherwise an average driver's.
        """
        pairs = zip(self._of_each_kind(laps, drivers), self._scales, strict=True)
        answers = {scale.name: np.array(scale.values)[found.argmax(axis=1)] for found, scale in pairs}
        return next(iter(answers.values())) if self._single else pd.DataFrame(answers)

    def predict_proba(self, laps: Iterable[Any], *, drivers: Any = None) -> Any:
        """Return the probability of each of `classes_`; a list of such arrays if `fit` was given a table of scores."""
        found = self._of_each_kind(laps, drivers)
        return found[0] if self._single else found

    def score(self, laps: Iterable[Any], scores: Any, sample_weight: Any = None) -> float:
        """Return the share of the given scores that are predicted exactly."""
        answers = pd.DataFrame(self.predict(laps))
        table = check_scores(scores, len(answers))
        if not self._single:
            answers = answers[spelled(list(table), list(answers), "score")]
        weights = table.notna().to_numpy() * np.reshape(1 if sample_weight is None else sample_weight, (-1, 1))
        return float(np.average(answers.to_numpy(object) == table.to_numpy(object, na_value=None), weights=weights))

    def explain(self, laps: Iterable[Any], score: str | None = None, *, method: str = "score") -> pd.DataFrame:
        """Return a heatmap of waypoints by channels that sums to 1, for these laps together.

        Args:
            laps: a list of laps, as for `fit`.
            score: the kind of score, where there are several.
            method: "score" shares out how far the laps' scores lie from the usual one. "thesis" is the mean of the
                thesis' p(l, i), whose choice of channels does not depend on the score.
        """
        values, kind = self._stack(laps), self._kind(score)
        if method == "score":
            return self._frame(attribution.importance(attribution.contributions(self._network, values, kind)))
        if method == "thesis":
            return self._frame(attribution.thesis_map(self._network, values, kind).product.mean(axis=0))
        raise unknown("method", method, ["score", "thesis"])

    def contributions(self, lap: Any, score: str | None = None) -> pd.DataFrame:
        """Return what each waypoint and channel adds to one lap's score, compared with the usual lap.

        With two classes, a positive value is towards the second. With more classes that have no order, it is towards
        the predicted one.
        """
        values, kind = self._stack([lap]), self._kind(score)
        parts = attribution.contributions(self._network, values, kind)
        return self._frame(attribution.towards_answer(parts, self._probabilities(values, kind, drivers_of([lap])))[0])

    def save(self, path: disk.StrPath) -> None:
        """Write the model to a file, without pickle."""
        self._save(path, {})

    @classmethod
    def load(cls, path: disk.StrPath) -> Self:
        """Read a model that `save` or `tritlab laps fit` wrote."""
        return cls._load(path)[0]

    def _prepare(
        self, laps: Iterable[Any], scores: Any, drivers: Any, unscored: Any, stages: "PerceptionClassifier | None"
    ) -> Material:
        """Check everything that `fit` is given. Nothing here looks at how the laps' values go with their scores."""
        if self.preset not in PRESETS:
            raise unknown("preset", self.preset, PRESETS)
        if not isinstance(self.waypoints, Integral) or self.waypoints < 2 * WINDOW or self.waypoints % WINDOW:
            raise InputError(f"waypoints must be a multiple of {WINDOW}, from {2 * WINDOW}, not {self.waypoints!r}.")
        if not isinstance(self.random_state, Integral) or self.random_state < 0:
            raise InputError(f"random_state must be a whole number from 0, not {self.random_state!r}.")
        laps = _listed(laps)
        checked = check_laps(laps)
        table = check_scores(scores, len(checked))
        for at in np.flatnonzero(table.isna().any(axis=1)).tolist():
            lacking = table.columns[table.iloc[at].isna()]
            if len(lacking) == table.shape[1]:
                raise InputError(f"{checked[at].name} has no score. Give it one, or leave the lap out.")
            warnings.warn(f"{checked[at].name} has no score for {', '.join(map(repr, lacking))}.", stacklevel=3)
        for name, column in table.items():
            _check_order(str(name), Scale.of(column), column)
        if stages is None:
            layout = Layout.learn(checked, self.channels, self.controls, int(self.waypoints))
            values = layout.stack(checked)
        elif isinstance(stages, PerceptionClassifier):
            values, layout = stages._stack(laps), stages._layout
        else:
            raise InputError(f"stages must be a fitted PerceptionClassifier, not {type(stages).__name__}.")
        unscored, more = _listed(unscored), [values[:0]]
        for lap in check_laps(unscored) if len(unscored) else ():
            try:
                layout.track.check([lap.track])
                more.append(layout.stack([lap]))
            except InputError as error:
                warnings.warn(f"a lap without a score is left out: {error}", stacklevel=3)
        network = stages._network if stages else None
        return Material(layout, values, table, drivers_of(laps, drivers), np.concatenate(more), network)

    def _fit(self, material: Material, single: bool = False) -> Self:
        scales, preset, values = material.scales, PRESETS[self.preset], material.values
        labels = np.stack([scale.indices(material.table[scale.name]) for scale in scales], axis=1)
        codes = [
            codes_of(material.drivers[own >= 0]) if scale.graded and not preset.classifier else None
            for scale, own in zip(scales, labels.T, strict=True)
        ]
        laps = np.concatenate([values, material.unscored])
        padded = np.pad(labels, [(0, len(material.unscored)), (0, 0)], constant_values=-1)
        # The matrices are so small that threads only wait for each other.
        with _POOLS.limit(limits=1), torch.no_grad():
            seed, offsets = int(self.random_state), {}
            network = Network.trained(laps, padded, codes, material.layout, scales, preset, seed, material.stages)
            for kind, (scale, own, known) in enumerate(zip(scales, codes, labels.T >= 0, strict=True)):
                if own is not None:
                    estimates = network(network.inputs(values[known]), kind)[:, 0].numpy()
                    found = offsets_of(scale.points[labels[known, kind], 0] - estimates, own).tolist()
                    pairs = zip(material.drivers[known], found, strict=True)
                    offsets[scale.name] = {name: offset for name, offset in pairs if name}
        self.offsets_ = offsets
        return self._adopt(material.layout, scales, network, single)

    def _adopt(self, layout: Layout, scales: list[Scale], network: Network, single: bool) -> Self:
        self._layout, self._scales, self._network, self._single = layout, scales, network, single
        classes = [np.array(scale.values) for scale in scales]
        self.classes_ = classes[0] if single else classes
        self.channels_, self.dimension_ = list(layout.channels), network.width
        return self

    def _check_fitted(self) -> None:
        if not hasattr(self, "classes_"):
            raise UnfittedError("this PerceptionClassifier is not fitted yet. Call fit(laps, scores) first.")

    def _stack(self, laps: Iterable[Any]) -> np.ndarray:
        self._check_fitted()
        checked = check_laps(laps)
        self._layout.track.check([lap.track for lap in checked])
        return self._layout.stack(checked)

    def _of_each_kind(self, laps: Iterable[Any], drivers: Any) -> list[np.ndarray]:
        laps = _listed(laps)
        values = self._stack(laps)
        return [self._probabilities(values, kind, drivers_of(laps, drivers)) for kind in range(len(self._scales))]

    def _probabilities(self, values: np.ndarray, kind: int, drivers: np.ndarray) -> np.ndarray:
        known = self.offsets_.get(self._scales[kind].name, {})
        return self._network.probabilities(values, kind, np.array([known.get(name, 0.0) for name in drivers]))

    def _kind(self, score: str | None) -> int:
        kinds = [scale.name for scale in self._scales]
        if score is None and len(kinds) > 1:
            raise InputError(f"name the score to explain: {', '.join(kinds)}.")
        return 0 if score is None else kinds.index(spelled([score], kinds, "score")[0])

    def _frame(self, values: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(values, pd.Index(np.linspace(0, 1, len(values)), name="position"), self.channels_)

    def _save(self, path: disk.StrPath, notes: Mapping[str, Any]) -> None:
        self._check_fitted()
        body = {
            "settings": {name: np.asarray(value).tolist() for name, value in self.get_params().items()},
            "layout": asdict(self._layout),
            "scales": [asdict(scale) for scale in self._scales],
            "dimension": self.dimension_,
            "single": self._single,
            "offsets": dict(self.offsets_),
            "notes": notes,
        }
        tensors = {name: part.numpy() for name, part in self._network.state_dict().items()}
        with store.body_errors("what would be saved", _KIND):  # so that no file is written that would not load
            stored.rebuild(body, tensors, PRESETS[self.preset])
        store.save(path, _KIND, _VERSION, body, tensors)

    @classmethod
    def _load(cls, path: disk.StrPath) -> tuple[Self, dict[str, Any]]:
        contents = store.load(path, _KIND, _VERSION)
        body = contents.body
        with store.body_errors(path, _KIND):
            model = cls(**body["settings"])
            parts = stored.rebuild(body, contents.tensors, PRESETS[model.preset])
        model.offsets_ = body.get("offsets", {})
        return model._adopt(*parts, body["single"]), body["notes"]


def _listed(laps: Any) -> Any:
    """Return an iterator's laps as a list, so that they can be read twice. `check_laps` judges anything else."""
    return list(laps) if isinstance(laps, Iterator) else laps


def _check_order(name: str, scale: Scale, scores: pd.Series) -> None:
    ranks = scale.indices(scores.dropna())
    if not scale.ordered or len(ranks) <= 5:
        return
    link = spearmanr(ranks, np.arange(len(ranks)))
    if abs(link.statistic) > 0.7 and link.pvalue < 0.01:
        warnings.warn(
            f"score {name!r} follows the order of the laps (rank correlation {link.statistic:+.2f}). Whatever drifts "
            "during an outing, such as fuel or a temperature, will seem to explain it. Alternate what is compared.",
            stacklevel=4,
        )
