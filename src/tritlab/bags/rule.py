"""What a decision rule is: a model of each level, which scores a group of rows against each class."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import ClassVar, Self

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
    def zeros(cls, groups: int, classes: int, rule: type["LevelModel"]) -> "Scores":
        """Return the scores of groups that were not compared."""
        shape = (groups, classes)
        return cls(np.zeros(shape), np.zeros((*shape, len(rule.PRIOR))), np.zeros((*shape, rule.SIGNS)))

    @classmethod
    def pool(cls, levels: Iterable[tuple[np.ndarray, "Scores"]], total: "Scores") -> "Scores":
        """Average over the levels of each bag, into the zeros `total`. A level comes with the bag of each group."""
        for bags, scores in levels:
            total.weight[bags] += scores.weight
            total.evidence[bags] += scores.weight[..., None] * scores.evidence
            total.strangeness[bags] += scores.weight[..., None] * scores.strangeness
        weight = np.where(total.weight > 0, total.weight, 1)[..., None]
        return cls(total.weight, total.evidence / weight, total.strangeness / weight)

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
        return vars(self.scaler) | own

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        """Rebuild a model."""
        scaler = Scaler(*(arrays[field.name] for field in fields(Scaler)))
        return cls(scaler, *(arrays[field.name] for field in fields(cls)[1:]))
