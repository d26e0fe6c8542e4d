"""Standardised columns, moments and Mahalanobis distances, all of rows that may have empty cells."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from tritlab.bags.clouds import Cloud

_FARTHEST = 1e8  # In standard deviations. Squares of it stay finite in float32.
_DEGREES = 30  # Of freedom, of Student's t.
_SOLVE_CELLS = 2_000_000


@dataclass(frozen=True)
class Scaler:
    """The columns that vary at a level, with their means and standard deviations."""

    columns: np.ndarray
    centre: np.ndarray
    spread: np.ndarray

    @classmethod
    def of(cls, cloud: Cloud) -> "Scaler":
        """Measure a cloud."""
        low = np.full(cloud.values.shape[1], np.nan)
        high, count, total, squares = low.copy(), np.zeros(len(low)), np.zeros(len(low)), np.zeros(len(low))
        for block, _ in cloud.blocks():
            low, high = np.fmin(low, np.fmin.reduce(block)), np.fmax(high, np.fmax.reduce(block))
            count += (~np.isnan(block)).sum(axis=0)
            total += np.nansum(block, axis=0)
        centre = total / np.maximum(count, 1)
        for block, _ in cloud.blocks():
            squares += np.nansum((block - centre) ** 2, axis=0)
        # A range within rounding of the values, as between 0.3 and 0.1 + 0.2, is no variation.
        columns = np.flatnonzero((high - low > 1e-14 * np.abs(centre)) & (squares > 0))
        return cls(columns, centre[columns], np.sqrt(squares[columns] / count[columns]))

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        scaled = rows.take(self.columns, axis=1)
        scaled -= self.centre
        scaled /= self.spread
        return scaled.clip(-_FARTHEST, _FARTHEST, out=scaled)


@dataclass
class Moments:
    """Weighted sums of products of x, zero where empty, and m, one where filled. Those of a subset can be taken off."""

    xx: np.ndarray
    xm: np.ndarray
    mm: np.ndarray

    @classmethod
    def of(cls, cloud: Cloud, scaler: Scaler, weights: np.ndarray) -> "Moments":
        """Sum over a cloud, in which each row has the weight of its group."""
        xx, xm, mm = np.zeros((3, len(scaler.columns), len(scaler.columns)))
        for block, groups in cloud.blocks():
            x, w = scaler(block), weights[groups, None]
            empty = np.isnan(x)
            if empty.any():
                x[empty] = 0
                filled = w * ~empty
                xm += x.T @ filled
                mm += (~empty).T @ filled
            else:
                xm += x.T @ w
                mm += w.sum()
            xx += x.T @ (w * x)
        return cls(xx, xm, mm)

    def __add__(self, other: "Moments") -> "Moments":
        return Moments(self.xx + other.xx, self.xm + other.xm, self.mm + other.mm)

    def __sub__(self, other: "Moments") -> "Moments":
        return Moments(self.xx - other.xx, self.xm - other.xm, self.mm - other.mm)

    def estimate(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the covariance. A column without a value gets the level's: mean 0 and variance 1.

        An empty cell counts as no deviation, and each column is scaled by its own weight of filled cells. Unlike a
        covariance over complete pairs, the result cannot have a negative eigenvalue.
        """
        seen = self.mm.diagonal() > 1e-9
        weight = np.where(seen, self.mm.diagonal(), np.inf)
        mean = self.xm.diagonal() / weight
        cross = self.xm * mean
        scatter = self.xx - cross - cross.T + self.mm * np.outer(mean, mean)
        return mean, scatter / np.sqrt(np.outer(weight, weight)) + np.diag(~seen)


class Gaussian:
    """Distances from a mean, in the metric of a positive definite covariance."""

    def __init__(self, mean: np.ndarray, covariance: np.ndarray) -> None:
        root = linalg.cholesky(covariance, lower=True)
        self.mean = mean
        self.log_volume = np.log(root.diagonal()).sum()
        self.whitener = linalg.solve_triangular(root, np.eye(len(mean)), lower=True).T
        self.precision = self.whitener @ self.whitener.T

    def measure(self, rows: np.ndarray, gaps: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's squared Mahalanobis distance, and half the log determinant of its covariance.

        Both are of the marginal over a row's filled cells o. With P the precision, giving the empty cells e their
        conditional mean -inv(P_ee) P_eo r_o yields that distance, and det(S_oo) = det(S) det(P_ee).
        """
        residual = rows - self.mean
        log_volume = np.full(len(rows), self.log_volume)
        for at, empty in gaps:
            residual[at, empty] = 0
            pull = np.take_along_axis(residual[at[:, 0]] @ self.precision, empty, axis=1)
            corner = self.precision[empty[:, :, None], empty[:, None, :]]
            residual[at, empty] = -np.linalg.solve(corner, pull[..., None])[..., 0]
            log_volume[at[:, 0]] += np.linalg.slogdet(corner)[1] / 2
        whitened = residual @ self.whitener
        return np.einsum("ij,ij->i", whitened, whitened), log_volume


def densities(gaussians: list[Gaussian], rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return, by class and row, the log density under Student's t and the squared distance for each filled cell."""
    gaps, filled = find_gaps(rows), rows.shape[1] - np.isnan(rows).sum(axis=1)
    squared, log_volume = np.stack([gaussian.measure(rows, gaps) for gaussian in gaussians], axis=1)
    return -log_volume - (_DEGREES + filled) / 2 * np.log1p(squared / _DEGREES), squared / filled.clip(1)


def find_gaps(rows: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the empty cells, as batches of rows (n, 1) with equally many, and their columns (n, k)."""
    empty = np.isnan(rows)
    if not empty.any():
        return []
    counts = empty.sum(axis=1)
    gaps = []
    for count in np.unique(counts[counts > 0]):
        alike = np.flatnonzero(counts == count)
        for at in np.array_split(alike, 1 + len(alike) * count**2 // _SOLVE_CELLS):
            gaps.append((at[:, None], empty[at].nonzero()[1].reshape(len(at), count)))
    return gaps
