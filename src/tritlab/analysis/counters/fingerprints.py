"""Counting the fingerprint classifier. Its work grows with a bag's rows, so the example's own are counted."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from tritlab.analysis import families
from tritlab.analysis.costs import Cost, Count, dot_steps, reduction_steps
from tritlab.analysis.counters.pieces import affine, choice, piece
from tritlab.analysis.registry import counts
from tritlab.bags.blend import BlendLevel
from tritlab.bags.classifier import FingerprintClassifier
from tritlab.bags.clouds import Cloud, level_name
from tritlab.bags.rule import LevelModel
from tritlab.bags.thesis import ThesisLevel


def smallest_bag(model: FingerprintClassifier) -> pd.DataFrame:
    """Return a bag with one row at each level, at that level's mean."""
    rows = []
    for key, level in model.levels_.items():
        values = np.zeros(len(model.schema_.columns))
        values[level.scaler.columns] = level.scaler.centre
        rows.append([*key, *values])
    return pd.DataFrame(rows, columns=model.schema_.levels + model.schema_.columns)


@counts(families.FINGERPRINTS, FingerprintClassifier)
def _fingerprints(model: FingerprintClassifier, x: Any) -> Count:
    clouds = model.schema_.clouds([smallest_bag(model)] if x is None else list(x))
    # With several levels, each row's cell decides which model it meets.
    branching = len(model.levels_) > 1
    levels = [
        replace(
            _level(level, clouds.get(key)), name=f"level {level_name(key)}" if key else "cloud", branching=branching
        )
        for key, level in model.levels_.items()
    ]
    classes, first = len(model.classes_), next(iter(model.levels_.values()))
    terms = len(levels) * len(first.PRIOR)
    stored = sum(array.size for array in vars(model.calibration_).values() if array is not None)
    after = [
        replace(affine("evidence", terms, classes), parameters=stored, weight_bytes=0, read_bytes=0),
        choice(classes),
    ]
    if isinstance(first, ThesisLevel):
        missing = ("the eigenvectors of each level's covariance in the bag",)
        after.append(Cost("tie-break", branching=True, uncounted=missing))
    steps = max(level.steps for level in levels) + sum(layer.steps for layer in after)
    return Count(levels + after, steps, families.FINGERPRINTS)


def _level(level: LevelModel, cloud: Cloud | None) -> Cost:
    """Each row is standardised, and for each class centred, whitened, squared and turned into a score."""
    classes, columns = level.means.shape
    stored = sum(array.size for array in level.arrays().values())
    if cloud is None:
        return piece("", 0, 0, parameters=stored)
    rows = len(cloud.rows)
    macs = rows * classes * (columns**2 + columns)
    others = rows * (2 * columns + classes * (columns + 8))
    steps = 3 + 2 * dot_steps(columns) + 4 + dot_steps(rows)
    if isinstance(level, BlendLevel):
        # Beside that, each row's closeness to each landmark, and a regression on the means.
        landmarks = len(level.landmarks)
        macs += rows * landmarks * (columns + 2) + landmarks * classes
        others += rows * (3 * columns + 2 * landmarks)
        steps = max(
            steps, 3 + dot_steps(columns) + dot_steps(columns + 2) + 2 + reduction_steps(rows) + dot_steps(landmarks)
        )
        if level.slopes is not None:  # each column's mean and deviation, and a discriminant on them
            macs += rows * columns + level.slopes.size
            others += (rows + 6) * columns
    has_gaps = np.isnan(cloud.values[cloud.rows][:, level.scaler.columns]).any()
    work = {"macs": macs, "other_operations": others, "steps": steps, "comparisons": 2 * rows * columns}
    missing = ("the linear systems for its empty cells",) if has_gaps else ()
    return piece("", rows * columns, classes * len(level.PRIOR), parameters=stored, uncounted=missing, **work)
