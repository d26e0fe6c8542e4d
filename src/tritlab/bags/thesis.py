"""The thesis' rule: Algorithms 2 and 3, with lines 24 and 25 of the latter as they were meant."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from tritlab.bags.clouds import Cloud, Key
from tritlab.bags.gaussian import Gaussian, Moments, Scaler, find_gaps
from tritlab.bags.rule import LevelModel, Scores

# Added to each variance, in units of the level's. A point off a flat cloud is then far from it, where a
# pseudo-inverse would measure only its shadow on the cloud.
_THICKNESS = 1e-10


@dataclass
class ThesisLevel(LevelModel):
    """Algorithm 2's statistics. The evidence for a class is minus the first moment, (m~ - m) / s."""

    PRIOR = (1.0,)
    SIGNS = 1

    rows: np.ndarray  # (classes,)
    distances: np.ndarray  # (classes, 2): m and s, the mean and deviation of the class's own Mahalanobis distances

    @classmethod
    def fit(cls, cloud: Cloud, scaler: Scaler, labels: np.ndarray, folds: np.ndarray) -> tuple[Self, Scores]:
        return cls.by_folds(lambda part: cls._learn(part, scaler, labels), cloud, labels, folds)

    @classmethod
    def _learn(cls, cloud: Cloud, scaler: Scaler, labels: np.ndarray) -> Self:
        statistics = []
        for label in range(labels.max() + 1):
            own = cloud.select(labels[cloud.bags] == label)
            rows = len(own.rows)
            mean, covariance = Moments.of(own, scaler, np.ones(len(own))).estimate()
            if rows > 1:
                covariance *= rows / (rows - 1)
            covariance += _THICKNESS * np.diag(np.maximum(covariance.diagonal(), 1))
            m, s = 0.0, 1.0
            if rows > 1:
                distances = _distances(Gaussian(mean, covariance), own, scaler)
                m, s = distances.mean(), distances.std(ddof=1)
            # With no more rows than columns + 1, all rows are equally far from their mean, and s is rounding noise.
            statistics.append((len(own), mean, covariance, rows, (m, s if s > 1e-3 else 1.0)))
        return cls(scaler, *map(np.array, zip(*statistics, strict=True)))

    def score(self, cloud: Cloud) -> Scores:
        starts = cloud.sizes.cumsum() - cloud.sizes
        mean = np.stack([np.add.reduceat(_distances(own, cloud, self.scaler), starts) for own in self.gaussians], 1)
        first = (mean / cloud.sizes[:, None] - self.distances[:, 0]) / self.distances[:, 1]
        return Scores(np.tile(self.bags > 0, (len(cloud), 1)).astype(float), -first[..., None], first[..., None])

    def alignments(self, cloud: Cloud, n_components: int) -> np.ndarray:
        """Return the second moment of each group and class: the mean |cosine| of their principal components.

        n rows have at most n - 1 components. The moment is NaN where group or class has none.
        """
        class_axes = [
            _axes(self.raw_moments(label)[1], min(n_components, rows - 1)) for label, rows in enumerate(self.rows)
        ]
        second = np.full((len(cloud), len(class_axes)), np.nan)
        for group, rows in enumerate(cloud.groups()):
            residuals = np.ma.masked_invalid(rows[:, self.scaler.columns])
            residuals = (residuals - residuals.mean(axis=0)).filled(0)
            own = _axes(residuals.T @ residuals, min(n_components, len(rows) - 1))
            for label, axes in enumerate(class_axes):
                if shared := min(len(own), len(axes)):
                    second[group, label] = np.abs((own[:shared] * axes[:shared]).sum(axis=1)).mean()
        return second


def second_moments(
    models: Mapping[Key, LevelModel], clouds: Mapping[Key, Cloud], shape: tuple[int, ...], n_components: int
) -> np.ndarray:
    """Return the second moment of each bag and class, averaged over levels (line 20); NaN where there is none."""
    total, count = np.zeros((2, *shape))
    for key, cloud in clouds.items():
        if isinstance(model := models.get(key), ThesisLevel):
            second = model.alignments(cloud, n_components)
            total[cloud.bags] += np.nan_to_num(second)
            count[cloud.bags] += ~np.isnan(second)
    return total / np.where(count > 0, count, np.nan)


def overruled(first: np.ndarray, second: np.ndarray, theta: float) -> bool:
    """Say whether the runner-up wins (lines 24 and 25), given both moments of the nearest class and of itself.

    It does when its first moment is within the relative margin `theta`, and its components align better.
    """
    return bool(first[1] - first[0] <= theta * abs(first[0]) and second[1] > second[0])


def _distances(gaussian: Gaussian, cloud: Cloud, scaler: Scaler) -> np.ndarray:
    blocks = (scaler(block) for block, _ in cloud.blocks())
    return np.concatenate([np.sqrt(gaussian.measure(rows, find_gaps(rows))[0]) for rows in blocks])


def _axes(covariance: np.ndarray, count: int) -> np.ndarray:
    variances, axes = np.linalg.eigh(covariance)
    return axes.T[variances > 0][::-1][: max(count, 0)]
