"""A linear discriminant on each column's mean and deviation. Of all evidence it needs the fewest bags."""

import numpy as np

from tritlab.bags.clouds import Cloud
from tritlab.bags.gaussian import Scaler

_LEAST_SPREAD = 0.05  # Of a summary between bags, in the level's own deviations.
_IMAGINED_BAGS = 3  # That vary within their class as much as all bags do.
_RIDGE = 0.1


def of(cloud: Cloud, scaler: Scaler) -> np.ndarray:
    """Return each group's mean and deviation in each standardised column, as (groups, 2, columns), or NaN."""
    sums = np.zeros((len(cloud), 3 * len(scaler.columns)))
    for block, groups in cloud.blocks():
        rows = scaler(block)
        filled = ~np.isnan(rows)
        rows[~filled] = 0
        cloud.average_into(sums, groups, np.hstack([filled, rows, rows**2]))
    share, first, second = np.hsplit(sums, 3)
    share[share == 0] = np.nan
    deviation = np.sqrt((second / share - (first / share) ** 2).clip(0))
    return np.stack([first / share, np.where(share * cloud.sizes[:, None] > 1.5, deviation, np.nan)], axis=1)


def discriminant(summaries: np.ndarray, members: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the usual summaries, and each class's slopes and intercept on the differences from those."""
    counts = (~np.isnan(summaries)).sum(axis=0).clip(1)
    usual = np.nansum(summaries, axis=0) / counts
    centred = np.nan_to_num(summaries - usual)
    spread = np.sqrt((centred**2).sum(axis=0) / counts + _LEAST_SPREAD**2)
    standard = (centred / spread).reshape(len(members), -1)
    centres = members.T @ standard / members.sum(axis=0).clip(1)[:, None]
    residuals = standard - members @ centres
    freedom = len(members) - np.count_nonzero(members.any(axis=0)) + _IMAGINED_BAGS
    within = residuals.T @ residuals / freedom + np.eye(centres.shape[1]) * (_RIDGE + _IMAGINED_BAGS / freedom)
    slopes = np.linalg.solve(within, centres.T)
    return usual, slopes.reshape(*usual.shape, -1) / spread[..., None], -(centres * slopes.T).sum(axis=1) / 2
