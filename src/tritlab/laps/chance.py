"""Whether a result could be luck, and how large a cause must be to show in so few laps."""

import math

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import logsumexp

from tritlab.laps.drivers import means_by
from tritlab.laps.stretches import Places

#: Folds share their training laps, so their errors are not quite independent. Hence a level stricter than is usual.
SIGNIFICANCE = 0.01
#: Up to so many observations, counting right answers is too blunt a test, and the places' evidence is tested too.
FEW = 40

_PLACES_SHARE = 0.8  # of the chance of a false finding, which two tests must share
_SHUFFLES, _AT_ONCE = 2999, 250
_SECTORS = 40


def by_unit(values: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Return the mean over the laps of each observation."""
    return pd.DataFrame(values.reshape(len(values), -1)).groupby(units).mean().to_numpy().reshape(-1, *values.shape[1:])


def of_gains(gains: np.ndarray) -> float:
    """Return how often luck would give such a sum. With no true lead, each gain could have had the other sign."""
    flips = np.random.default_rng(0).choice([-1.0, 1.0], (9999, len(gains)))
    return float(1 + np.sum(flips @ gains >= gains.sum() - 1e-9)) / 10_000


def of_places(signals: np.ndarray, targets: np.ndarray, drivers: np.ndarray | None) -> float:
    """Return how often shuffled scores have as much evidence for a place as the true ones.

    With `drivers`, scores are shuffled only among the laps of one driver.
    """
    if drivers is not None:
        signals, targets = (values - means_by(values, drivers) for values in (signals, targets))
    places = Places.of(signals - signals.mean(axis=0), np.ones(signals.shape[-1]))
    owners = np.zeros(len(targets)) if drivers is None else drivers
    targets = targets - targets.mean(axis=0)
    orders = np.empty((_SHUFFLES + 1, len(targets)), int)
    orders[:, np.argsort(owners)] = np.argsort(owners + np.random.default_rng(0).random(orders.shape), axis=1)
    orders[0] = np.arange(len(targets))
    evidence = np.concatenate(
        [
            logsumexp([logsumexp(places.judge(target[some])[0], axis=-1) for target in targets.T], axis=0)
            for some in np.split(orders, len(orders) // _AT_ONCE)
        ]
    )
    return float(np.mean(evidence >= evidence[0] - 1e-9))


def of_either(by_gains: float, by_places: float) -> float:
    """Return how often luck would pass one of the two tests, by Bonferroni's bound."""
    return min(1.0, by_gains / (1 - _PLACES_SHARE), by_places / _PLACES_SHARE)


def can_tell(counts: np.ndarray) -> bool:
    """Say whether observations with these numbers of each score could pass the test at all."""
    orders = math.factorial(counts.sum()) // math.prod(map(math.factorial, counts))
    alike = 2 if list(counts) == list(counts[::-1]) else 1  # the reverse order has the same evidence
    return of_either(1, alike / orders) < SIGNIFICANCE


def least_shift(better: int, worse: int, channels: int) -> float:
    """Return the difference between two sets of laps that shows about half of the time, in deviations between laps."""
    critical = stats.t.isf(SIGNIFICANCE / (2 * _SECTORS * channels), max(better + worse - 2, 1))
    return float(critical * math.sqrt(1 / better + 1 / worse))
