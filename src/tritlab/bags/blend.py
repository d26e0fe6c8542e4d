"""The default rule: a heavy-tailed likelihood, the cloud's shape and summaries, and which levels a bag has."""

from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np

from tritlab.bags import kernel, summaries
from tritlab.bags.clouds import Cloud
from tritlab.bags.gaussian import Moments, Scaler, densities
from tritlab.bags.rule import LevelModel, Scores

_POOLED_BAGS = 3  # The covariance pooled over classes counts as this many of a class's own bags.
_DIAGONAL = 0.02  # The least share of the diagonal in a covariance.
_HALF_WEIGHT_ROWS = 4  # A level with this many rows in a bag counts half.
_LONE_SAY = 0.1  # Of a level at which no class has two bags, and which so shows nothing of the spread between bags.
_LEAST_LEAD = 0.01


@dataclass
class BlendLevel(LevelModel):
    """Four terms of evidence for a class.

    1. The rows' mean log density under Student's t, with the class's mean and shrunk covariance.
    2. The kernel regression of `tritlab.bags.kernel`, which sees clusters and skew.
    3. The log of the share of the class's bags that have this level.
    4. The discriminant of `tritlab.bags.summaries`. Models of format 1 lack it.

    Rows are strange when their Mahalanobis distances are long, and when the regression does not claim them.
    """

    PRIOR = (2.0, 1.0, 1.0, 2.5)
    SIGNS = 2

    presence: np.ndarray  # (classes,)
    stretch: np.ndarray  # (columns,)
    landmarks: np.ndarray  # (landmarks, columns)
    coefficients: np.ndarray  # (landmarks, classes)
    offsets: np.ndarray  # (classes,)
    say: np.ndarray | None = None  # (): a factor on the level's weight
    usual: np.ndarray | None = None  # (2, columns): the groups' mean summaries
    slopes: np.ndarray | None = None  # (2, columns, classes)
    intercepts: np.ndarray | None = None  # (classes,)

    @classmethod
    def prior(cls, held_out: Scores) -> np.ndarray:
        """Few bags cannot correct the weights. So all terms but the third start out in units of their usual lead."""
        lead = (held_out.evidence.max(axis=1) - np.median(held_out.evidence, axis=1)).mean(axis=0)
        return cls.PRIOR / np.where([True, True, False, True], lead.clip(_LEAST_LEAD), 1)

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
        summed = summaries.of(cloud, scaler)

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
            model.say = np.array(1.0 if bags.max() > 1 else _LONE_SAY)
            model.usual, model.slopes, model.intercepts = summaries.discriminant(summed[chosen], members[chosen])
            return model, embeddings @ slopes + offsets

        held_out = Scores.zeros(len(cloud), len(moments), cls)
        for fold in np.unique(folds[cloud.bags]):
            inside = folds[cloud.bags] == fold
            if not inside.all():
                rest = [whole - part for whole, part in zip(moments, moments_of(inside), strict=True)]
                model, shape = learn(folds != fold, rest)
                held_out.put(inside, model._score(cloud.select(inside), shape[inside], summed[inside]))
        return learn(np.ones(len(labels), bool), moments)[0], held_out

    def score(self, cloud: Cloud) -> Scores:
        embeddings = kernel.embed(cloud, self.scaler, self.stretch, self.landmarks)
        return self._score(cloud, embeddings @ self.coefficients + self.offsets, summaries.of(cloud, self.scaler))

    def _score(self, cloud: Cloud, shape: np.ndarray, summed: np.ndarray) -> Scores:
        classes = len(self.means)
        means = np.zeros((len(cloud), 2 * classes))
        for block, groups in cloud.blocks():
            density, squared = densities(self.gaussians, self.scaler(block))
            cloud.average_into(means, groups, np.vstack([density, np.log1p(squared)]).T)
        density, distance = np.hsplit(means, 2)
        terms = [density, shape, np.broadcast_to(self.presence, shape.shape)]
        if self.slopes is not None:
            terms.append(np.tensordot(np.nan_to_num(summed - self.usual), self.slopes) + self.intercepts)
        strangeness = np.stack([distance, -shape], axis=-1)
        weight = cloud.sizes / (cloud.sizes + _HALF_WEIGHT_ROWS) * (1 if self.say is None else self.say)
        return Scores(np.tile(weight[:, None], classes), np.stack(terms, axis=-1), strangeness)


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
