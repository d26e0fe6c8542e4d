"""The multiple-instance rule: one class has only ordinary rows, and a single row can put a bag in any other.

That is the setting of Dietterich, Lathrop and Lozano-Pérez (1997), which section 2.1 of the thesis starts from.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from tritlab.bags.clouds import Cloud
from tritlab.bags.gaussian import Gaussian, Moments, Scaler, densities
from tritlab.bags.rule import LevelModel, Scores

_ROUNDS = 3


@dataclass
class InstanceLevel(LevelModel):
    """The negative class's moments are those of its rows. Any other's are those of its *witnesses*, one row a bag.

    The evidence for a class is the largest log ratio of a row's density under the two. Two more terms, 1 for the
    positive classes and 1 for the negative one, let held-out bags set the threshold.
    """

    PRIOR = (1.0, 1.0, 4.0)
    SIGNS = 1
    BY_LARGEST = True

    negative: np.ndarray  # (classes,): 1 for that class

    @classmethod
    def variants(cls, classes: int) -> Iterator[dict[str, Any]]:
        """Any class may be the negative one."""
        return ({"negative": label} for label in range(classes))

    @classmethod
    def fit(
        cls, cloud: Cloud, scaler: Scaler, labels: np.ndarray, folds: np.ndarray, negative: int = 0
    ) -> tuple[Self, Scores]:
        return cls.by_folds(lambda part: cls._learn(part, scaler, labels, negative), cloud, labels, folds)

    @classmethod
    def _learn(cls, cloud: Cloud, scaler: Scaler, labels: np.ndarray, negative: int) -> Self:
        parts = [cloud.select(labels[cloud.bags] == label) for label in range(labels.max() + 1)]
        ordinary = parts[negative] if len(parts[negative]) else cloud
        centre, spread = Moments.of(ordinary, scaler, np.ones(len(ordinary))).estimate()
        columns = len(centre)
        doubt = max(0.02, columns / (columns + len(ordinary.rows)))
        spread = (1 - doubt) * spread + doubt * np.diag(spread.diagonal() + doubt**2)
        background = Gaussian(centre, spread)

        def of_witnesses(part: Cloud) -> tuple[np.ndarray, np.ndarray]:
            """Start from each bag's strangest row, and then take the one that is most like the others'."""
            usual = _densities([background], part, scaler)[0]
            merit = -usual
            for _ in range(_ROUNDS):
                rows = part.values[part.rows[_best_rows(merit, part)]]
                mean, scatter = Moments.of(Cloud.of([rows]), scaler, np.ones(1)).estimate()
                covariance = (len(rows) * scatter + (columns + 2) * spread) / (len(rows) + columns + 2)
                merit = _densities([Gaussian(mean, covariance)], part, scaler)[0] - usual
            return mean, covariance

        moments = [
            of_witnesses(part) if len(part) and label != negative else (centre, spread)
            for label, part in enumerate(parts)
        ]
        means, covariances = map(np.array, zip(*moments, strict=True))
        return cls(scaler, np.array(list(map(len, parts))), means, covariances, np.eye(len(parts))[negative])

    def score(self, cloud: Cloud) -> Scores:
        starts = cloud.sizes.cumsum() - cloud.sizes
        ratios, usual = self._ratios(cloud)
        largest = np.maximum.reduceat(ratios, starts, axis=1).T
        evidence = np.stack(np.broadcast_arrays(largest, 1 - self.negative, self.negative), axis=-1)
        strangeness = np.broadcast_to((-np.add.reduceat(usual, starts) / cloud.sizes)[:, None], largest.shape)
        return Scores(np.ones(largest.shape), evidence, strangeness[..., None])

    def deciding(self, cloud: Cloud, classes: list[int]) -> Cloud:
        chosen = {int(self._ratios(cloud)[0][label].argmax()) for label in classes if not self.negative[label]}
        return Cloud.of([cloud.values[cloud.rows[sorted(chosen)]]])

    def _ratios(self, cloud: Cloud) -> tuple[np.ndarray, np.ndarray]:
        """Return each class's and row's log ratio, and each row's density in the negative class."""
        own = _densities(self.gaussians, cloud, self.scaler)
        return own - own[self.negative.argmax()], own[self.negative.argmax()]


def _densities(gaussians: list[Gaussian], cloud: Cloud, scaler: Scaler) -> np.ndarray:
    return np.concatenate([densities(gaussians, scaler(block))[0] for block, _ in cloud.blocks()], axis=1)


def _best_rows(merit: np.ndarray, cloud: Cloud) -> np.ndarray:
    return np.lexsort((merit, np.repeat(np.arange(len(cloud)), cloud.sizes)))[cloud.sizes.cumsum() - 1]
