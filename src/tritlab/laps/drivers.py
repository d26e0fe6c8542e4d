"""Each driver's own offset in scoring: a random effect, which is shrunk as far as the drivers seem alike."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from tritlab.data.names import fold
from tritlab.data.tables.cells import as_text
from tritlab.errors import InputError


def drivers_of(laps: Sequence[Any], given: Any = None) -> np.ndarray:
    """Return each lap's driver, or "": those given, one for all laps, or else the fact in each lap's `attrs`."""
    if given is None:
        facts = (getattr(lap, "attrs", {}).get("facts", {}) for lap in laps)
        given = [next((value for name, value in own.items() if fold(name) == "driver"), "") for own in facts]
    given = [given] * len(laps) if np.ndim(given) == 0 else list(given)
    if len(given) != len(laps):
        raise InputError(f"there are {len(laps)} laps and {len(given)} drivers.")
    return np.array(["" if pd.isna(name) else fold(as_text(name)) for name in given], object)


def codes_of(drivers: np.ndarray) -> np.ndarray | None:
    """Return a number for each driver, and for each lap without one; or None if no offset could be told from noise."""
    codes = pd.factorize(np.array([name or at for at, name in enumerate(drivers)], object))[0]
    return codes if len(set(drivers) - {""}) > 1 and len(codes) - codes.max() > 2 else None


def means_by(values: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Return for each lap the mean of its driver's, less that of all."""
    members = np.eye(codes.max() + 1)[codes]
    return np.tensordot((members / members.sum(axis=0)) @ members.T, values - values.mean(axis=0), 1)


def offsets_of(residuals: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Return the offset of each lap's driver. The variances come from a one-way analysis of variance."""
    means, counts = means_by(residuals, codes), np.bincount(codes)
    within = np.sum((residuals - residuals.mean() - means) ** 2) / (len(codes) - len(counts))
    usual_count = (len(codes) - counts @ counts / len(codes)) / (len(counts) - 1)
    between = max(0.0, (means @ means / (len(counts) - 1) - within) / usual_count)
    return means * between / (between + within / counts[codes] + 1e-300)
