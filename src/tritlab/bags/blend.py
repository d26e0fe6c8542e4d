"""The default rule: a heavy-tailed likelihood, the shape of the cloud, and how usual the level is in the class."""

from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np

from tritlab.bags import kernel
from tritlab.bags.clouds import Cloud
from tritlab.bags.gaussian import Moments, Scaler, find_gaps
from tritlab.bags.rule import LevelModel, Scores

_DEGREES = 30  # Of freedom, of Student's t.
_POOLED_BAGS = 3  # The covariance pooled over classes counts as this many of a class's own bags.
_DIAGONAL = 0.02  # The least share of the diagonal in a covariance.
_HALF_WEIGHT_ROWS = 4  # A level with this many rows in a bag counts half.


@dataclass
class BlendLevel(LevelModel):
    """Three terms of evidence for a class.

    1. The rows' mean log density under Student's t, with the class's mean and shrunk covariance.
    2. The kernel regression of `tritlab.bags.kernel`, which sees clusters and skew.
    3. The log of the share of the class's bags that have this level.

    Rows are strange when their Mahalanobis distances are long, and when the regression does not claim them.
    """

    PRIOR = (0.3, 6.0, 1.0)
    SIGNS = 2

    presence: np.ndarray  # (classes,)
    stretch: np.ndarray  # (columns,)
    landmarks: np.ndarray  # (landmarks, columns)
    coefficients: np.ndarray  # (landmarks, classes)
    offsets: np.ndarray  # (classes,)

    @classmethod
    def fit(cls, cloud: Cloud, scaler: Scaler, labels: np.ndarray, folds: np.ndarray) -> tuple["BlendLevel", Scores]:
        everyone = labels[:, None] == np.arange(labels.max() + 1)
        members = everyone[cloud.bags]

        def moments_of(chosen: np.ndarray) -> list[Moments]:
            # Rows of one bag are alike, so a bag counts once however many it has.
            parts = (cloud.select(chosen & own) for own in members.T)
            return [Moments.of(part, scaler, 1 / part.sizes) for part in parts]

        moments = moments_of(np.ones(len(cloud), bool))
        stretch = kernel.stretch_for(_shrunk(moments, members.sum(axis=0), len(cloud.rows))[2])
        landmarks = kernel.choose_landmarks(cloud, scaler, stretch)
        whitener = kernel.whitener_for(landmarks)
        embeddings = kernel.embed(cloud, scaler, stretch, landmarks) @ whitener

        def learn(training: np.ndarray, sums: list[Moments]) -> tuple["BlendLevel", np.ndarray]:
            """Return the model of the bags in `training`, and its kernel term for all groups."""
            chosen = training[cloud.bags]
            bags = members[chosen].sum(axis=0)
            means, covariances, _ = _shrunk(sums, bags, cloud.sizes[chosen].sum())
            # One imagined bag of the average class keeps a level that a class never showed from ruling it out.
            presence = np.log((bags + chosen.sum() / training.sum()) / (everyone[training].sum(axis=0) + 1))
            centre, slopes = kernel.regress(embeddings[chosen], members[chosen])
            coefficients, offsets = whitener.astype(float) @ slopes, -centre @ slopes
            model = cls(scaler, bags, means, covariances, presence, stretch, landmarks, coefficients, offsets)
            return model, embeddings @ slopes + offsets

        held_out = Scores.zeros(len(cloud), len(moments), cls)
        for fold in np.unique(folds[cloud.bags]):
            inside = folds[cloud.bags] == fold
            if not inside.all():
                rest = [whole - part for whole, part in zip(moments, moments_of(inside), strict=True)]
                model, shape = learn(folds != fold, rest)
                held_out.put(inside, model._score(cloud.select(inside), shape[inside]))
        return learn(np.ones(len(labels), bool), moments)[0], held_out

    def score(self, cloud: Cloud) -> Scores:
        embeddings = kernel.embed(cloud, self.scaler, self.stretch, self.landmarks)
        return self._score(cloud, embeddings @ self.coefficients + self.offsets)

    def _score(self, cloud: Cloud, shape: np.ndarray) -> Scores:
        classes, columns = self.means.shape
        means = np.zeros((len(cloud), 2 * classes))
        for block, groups in cloud.blocks():
            rows = self.scaler(block)
            gaps = find_gaps(rows)
            filled = columns - np.isnan(rows).sum(axis=1)
            squared, log_volume = np.stack([gaussian.measure(rows, gaps) for gaussian in self.gaussians], axis=1)
            density = -log_volume - (_DEGREES + filled) / 2 * np.log1p(squared / _DEGREES)
            cloud.average_into(means, groups, np.vstack([density, np.log1p(squared / filled.clip(1))]).T)
        density, distance = np.hsplit(means, 2)
        evidence = np.stack([density, shape, np.broadcast_to(self.presence, shape.shape)], axis=-1)
        strangeness = np.stack([distance, -shape], axis=-1)
        weight = cloud.sizes / (cloud.sizes + _HALF_WEIGHT_ROWS)
        return Scores(np.tile(weight[:, None], classes), evidence, strangeness)


def _shrunk(moments: list[Moments], bags: np.ndarray, rows: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each class's mean and covariance, and the columns' variance within classes.

    A covariance is drawn towards the one pooled over classes, and then towards that one's diagonal. A class that
    lacks the level gets the moments of all classes together.
    """
    overall = reduce(add, moments)
    estimates = [(own if count else overall).estimate() for own, count in zip(moments, bags, strict=True)]
    means, covariances = map(np.array, zip(*estimates, strict=True))
    pooled = np.tensordot(bags / bags.sum(), covariances, 1)
    borrowed = np.where(bags > 0, _POOLED_BAGS / (_POOLED_BAGS + bags), 0)[:, None, None]
    # With no row to spare after the means nothing is known of the spread, and the level's own, 1, stands in.
    doubt = 1 / (1 + rows - np.count_nonzero(bags))
    within = pooled.diagonal() + doubt**2 + 1e-6
    diagonal = max(_DIAGONAL, doubt)
    return (
        means,
        (1 - diagonal) * ((1 - borrowed) * covariances + borrowed * pooled) + diagonal * np.diag(within),
        within,
    )
