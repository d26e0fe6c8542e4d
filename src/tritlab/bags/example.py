"""A synthetic example, so that the commands run without a file."""

import numpy as np
import pandas as pd

from tritlab.bags.files import BagSet

TITLE = "a synthetic example"
LEVEL = "format"

_COLUMNS = ["thickness_um", "tensile_mpa", "gloss_gu"]
_SPREAD = np.array([2.0, 3.0, 4.0])
_FORMATS = {"pouch": [60, 42, 70], "sleeve": [45, 55, 82], "lid": [80, 36, 64]}
# For each resin: its shift in each format, in deviations, and the correlation of thickness and strength.
_RESINS: dict[str, tuple[list[list[float]], float]] = {
    "virgin": ([[0, 0, 0], [0, 0, 0], [0, 0, 0]], 0.7),
    "recycled": ([[0, -1.2, -1.0], [0.8, 0, -1.0], [0, 0, 0]], 0.0),
    "filled": ([[1.0, 0, 0], [-1.0, 0.8, 0], [0, 0, -1.2]], -0.6),
    "blended": ([[0, 0, 0], [0, -0.8, 0.8], [1.0, 0, 0.6]], 0.3),
}


def synthetic_films(batches: int = 15, seed: int = 0) -> BagSet:
    """Return made-up `batches` of film for each of four resins, each measured a few times in two or three formats."""
    random = np.random.default_rng(seed)
    bags = []
    for shifts, correlation in _RESINS.values():
        covariance = np.array([[1, correlation, 0], [correlation, 1, 0], [0, 0, 1]])
        for _ in range(batches):
            drift = random.normal(0, 0.25, 3)
            parts = []
            for (name, centre), shift in zip(_FORMATS.items(), shifts, strict=True):
                rows = random.multivariate_normal(shift + drift, covariance, random.integers(5, 15), method="cholesky")
                parts.append(pd.DataFrame((centre + _SPREAD * rows).round(2), columns=_COLUMNS).assign(**{LEVEL: name}))
            if random.random() < 0.25:
                del parts[random.integers(len(parts))]
            bags.append(pd.concat(parts, ignore_index=True))
    return BagSet([f"batch {index + 1:03}" for index in range(len(bags))], bags, np.repeat(list(_RESINS), batches))
