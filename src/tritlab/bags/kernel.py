"""The shape of a cloud beyond its first two moments: its kernel mean embedding, and a ridge regression on that.

A group is embedded as its mean closeness exp(-|x - landmark|²) to some training rows. These landmarks stand in for
all rows (Nyström's method), which keeps the cost linear in their number.
"""

import numpy as np
from sklearn.linear_model import ridge_regression

from tritlab.bags.clouds import Cloud
from tritlab.bags.gaussian import Scaler

_LANDMARKS = 384
_WIDTH = 0.5  # The stretched columns' total variance, so two rows lie at a squared distance of about 1.
_RIDGE = 0.1  # In units of an embedding's mean squared length.


def stretch_for(within: np.ndarray) -> np.ndarray:
    """Return the factor for each standardised column, given its variance within classes: the tighter, the larger."""
    return np.sqrt(_WIDTH / within / (1 / within).sum())


def choose_landmarks(cloud: Cloud, scaler: Scaler, stretch: np.ndarray) -> np.ndarray:
    """Return rows evenly spaced along one oblique direction: a sample that does not depend on the order of rows."""
    direction = np.cos(np.arange(len(stretch)) + 1.0)
    position = np.concatenate([np.nan_to_num(scaler(block)) @ direction for block, _ in cloud.blocks()])
    order = np.argsort(position)
    if len(order) > _LANDMARKS:
        # Each bag has the same say, however many rows it has. The offset keeps targets off the steps.
        share = np.repeat(1 / cloud.sizes, cloud.sizes)[order].cumsum()
        order = order[np.searchsorted(share, (np.arange(_LANDMARKS) + np.sqrt(0.3)) * share[-1] / _LANDMARKS)]
    return np.unique(np.nan_to_num(scaler(cloud.values[cloud.rows[order]])), axis=0) * stretch


def embed(cloud: Cloud, scaler: Scaler, stretch: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
    """Return each group's mean closeness to each landmark. An empty cell stands at the level's mean."""
    means = np.zeros((len(cloud), len(landmarks)), np.float32)
    for block, groups in cloud.blocks():
        rows = scaler(block) * stretch
        rows[np.isnan(rows)] = 0
        cloud.average_into(means, groups, _closeness(rows, landmarks, np.float32))
    return means


def whitener_for(landmarks: np.ndarray) -> np.ndarray:
    """Return the matrix after which dot products of embeddings are the mean kernel between two groups' rows."""
    variances, axes = np.linalg.eigh(_closeness(landmarks, landmarks, np.float64))
    return (axes / np.sqrt(variances.clip(0) + 1e-5)).astype(np.float32)


def regress(embeddings: np.ndarray, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Regress class membership (groups, classes) on whitened embeddings, which are overwritten.

    Return the centre c and the coefficients W: (embedding - c) @ W is a class's excess over its share of the groups.
    """
    centre = embeddings.mean(axis=0)
    embeddings -= centre
    ridge = _RIDGE * float(np.einsum("ij,ij->i", embeddings, embeddings).mean()) + 1e-6
    excess = (members - members.mean(axis=0)).astype(np.float32)
    return centre, ridge_regression(embeddings, excess, ridge).reshape(members.shape[1], -1).T


def _closeness(rows: np.ndarray, landmarks: np.ndarray, dtype: type) -> np.ndarray:
    # -|x - l|² = (x, |x|², 1) · (2 l, -1, -|l|²), so one product gives the exponent.
    left = np.column_stack([rows, np.einsum("ij,ij->i", rows, rows), np.ones(len(rows))])
    right = np.column_stack([2 * landmarks, -np.ones(len(landmarks)), -(landmarks**2).sum(axis=1)])
    exponent: np.ndarray = left.astype(dtype) @ right.astype(dtype).T
    return np.exp(exponent, out=exponent)
