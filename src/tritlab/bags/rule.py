"""What a decision rule is: a model of each level, which scores a group of rows against each class."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from tritlab.bags.clouds import Cloud
from tritlab.bags.gaussian import Gaussian, Scaler


@dataclass
class Scores:
    """How groups, or whole bags, compare with each class. All have the shape (groups, classes, ...)."""

    weight: np.ndarray  # how much the comparison counts; 0 where none can be made
    evidence: np.ndarray  # terms that speak for the class, to be weighted and summed
    strangeness: np.ndarray  # terms that grow as the rows become unlike the class

    @classmethod
    def zeros(cls, groups: int, classes: int, rule: type["LevelModel"], terms: int | None = None) -> "Scores":
        """Return the scores of groups that were not compared."""
        shape = (groups, classes)
        return cls(np.zeros(shape), np.zeros((*shape, terms or len(rule.PRIOR))), np.zeros((*shape, rule.SIGNS)))

    @classmethod
    def pool(cls, levels: Iterable[tuple[np.ndarray, "Scores"]], total: "Scores", by_largest: bool) -> "Scores":
        """Average over the levels of each bag, into the zeros `total`. A level comes with the bag of each group.

        With `by_largest`, a bag's evidence is the largest of any level's instead.
        """
        largest = np.full(total.evidence.shape, -np.inf)
        for bags, scores in levels:
            largest[bags] = np.maximum(largest[bags], np.where(scores.weight[..., None] > 0, scores.evidence, -np.inf))
            total.weight[bags] += scores.weight
            total.evidence[bags] += scores.weight[..., None] * scores.evidence
            total.strangeness[bags] += scores.weight[..., None] * scores.strangeness
        weight = np.where(total.weight > 0, total.weight, 1)[..., None]
        return cls(
            total.weight,
            np.nan_to_num(largest, neginf=0) if by_largest else total.evidence / weight,
            total.strangeness / weight,
        )

    def put(self, chosen: np.ndarray, scores: "Scores") -> None:
        """Overwrite the chosen groups."""
        self.weight[chosen], self.evidence[chosen] = scores.weight, scores.evidence
        self.strangeness[chosen] = scores.strangeness


@dataclass
class LevelModel(ABC):
    """The classes' point clouds at one level, in the scaler's units. Every field but the scaler is an array."""

    PRIOR: ClassVar[tuple[float, ...]]
    """The weight of each term of evidence, before held-out bags have corrected it."""
    SIGNS: ClassVar[int]
    """The number of terms of strangeness."""
    BY_LARGEST: ClassVar[bool] = False
    """Whether one level decides for a bag, rather than their mean."""

    scaler: Scaler
    bags: np.ndarray  # (classes,): the training bags that have this level
    means: np.ndarray  # (classes, columns)
    covariances: np.ndarray  # (classes, columns, columns), positive definite

    @classmethod
    @abstractmethod
    def fit(cls, cloud: Cloud, scaler: Scaler, labels: np.ndarray, folds: np.ndarray) -> tuple[Self, Scores]:
        """Return the model, and each group's scores from a model that did not see its fold.

        `labels` and `folds` are those of all bags, whether they have this level or not.
        """

    @classmethod
    def variants(cls, classes: int) -> Iterator[dict[str, Any]]:
        """Yield the keywords of `fit` to try. Those that get most held-out bags right are kept."""
        yield {}

    @classmethod
    def prior(cls, held_out: Scores) -> np.ndarray:
        """Return the weights that the terms of evidence start from."""
        return np.array(cls.PRIOR)

    @classmethod
    def by_folds(
        cls, learn: Callable[[Cloud], Self], cloud: Cloud, labels: np.ndarray, folds: np.ndarray
    ) -> tuple[Self, Scores]:
        """Do `fit` by learning each fold's model afresh. That takes passes over the rows, so ten folds become five."""
        held_out, merged = Scores.zeros(len(cloud), labels.max() + 1, cls), folds[cloud.bags] % 5
        for fold in np.unique(merged):
            held_out.put(merged == fold, learn(cloud.select(merged != fold)).score(cloud.select(merged == fold)))
        return learn(cloud), held_out

    def deciding(self, cloud: Cloud, classes: list[int]) -> Cloud:
        """Return those of one group's rows that its evidence for these classes rests on."""
        return cloud

    @abstractmethod
    def score(self, cloud: Cloud) -> Scores:
        """Compare each group with each class."""

    @cached_property
    def gaussians(self) -> list[Gaussian]:
        """Each class's metric."""
        return [Gaussian(mean, covariance) for mean, covariance in zip(self.means, self.covariances, strict=True)]

    def raw_moments(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """Return a class's mean and covariance in the units of the table, for the scaler's columns."""
        spread = self.scaler.spread
        return self.scaler.centre + spread * self.means[index], self.covariances[index] * np.outer(spread, spread)

    def arrays(self) -> dict[str, np.ndarray]:
        """Return everything that `from_arrays` needs."""
        own = {field.name: getattr(self, field.name) for field in fields(self)[1:]}
        return vars(self.scaler) | {name: array for name, array in own.items() if array is not None}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        """Rebuild a model."""
        scaler = Scaler(*(arrays[field.name] for field in fields(Scaler)))
        return cls(scaler, **{field.name: arrays[field.name] for field in fields(cls)[1:] if field.name in arrays})
