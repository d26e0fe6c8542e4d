"""What the file of a fingerprint model must hold before it is used. Its checksum alone proves nothing."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import numpy as np
from pydantic import Field

from tritlab.bags.calibration import Calibration
from tritlab.bags.rule import LevelModel
from tritlab.records import Record

_Name = str | int | float | bool
_NEWER_ARRAYS = 4  # of a level of the default rule, which format 1 lacks together with their term
_LARGEST = 1e30  # of anything in standardised units


class _Schema(Record):
    levels: list[_Name]
    columns: list[_Name] = Field(min_length=1)


class _Notes(Record):
    bag: str = "bag"
    units: dict[str, str] = {}


class _Body(Record):
    classes: list[str] | list[int | float | bool] = Field(min_length=1)
    names: _Schema = Field(alias="schema")
    levels: list[list[str]] = Field(min_length=1)
    notes: _Notes


def check(body: Mapping[str, Any], calibration: Calibration, levels: list[LevelModel]) -> None:
    """Raise `ValueError` unless the description and all arrays fit together."""
    known = _Body.model_validate(body)
    names = known.names.levels + known.names.columns
    if len(set(names)) < len(names) or len(set(known.classes)) < len(known.classes):
        raise ValueError("a column or a class is named twice")
    sides = {"k": len(known.classes), "s": levels[0].SIGNS, "2": 2, "v": len(levels)}
    _check_arrays({name: array for name, array in vars(calibration).items() if array is not None}, dict(sides))
    if calibration.trust is not None and not ((calibration.trust > 0) & (calibration.trust <= 1)).all():
        raise ValueError("its trust is no share")
    for level in levels:
        arrays = level.arrays()
        _check_arrays(arrays, dict(sides))
        lacking = len(fields(level)) + len(fields(level.scaler)) - 1 - len(arrays)
        terms = len(level.PRIOR) - 1 if lacking else len(level.PRIOR)
        if lacking not in (0, _NEWER_ARRAYS) or len(calibration.weights) != terms:
            raise ValueError("its terms of evidence do not fit their weights")
        columns, spread = level.scaler.columns, level.scaler.spread
        if not len(columns) or columns[0] < 0 or (np.diff(columns, append=len(known.names.columns)) <= 0).any():
            raise ValueError("a level's columns are not among the model's")
        if (spread <= 0).any() or any(np.abs(each.precision).max() > _LARGEST for each in level.gaussians):
            raise ValueError("a level has no spread")


# Each array's axes: k classes, c columns, l landmarks, n known bags, v levels, and terms of evidence and strangeness.
_AXES = {"log_prior": "k", "weights": "e", "sign_weights": "s", "known": "n", "columns": "c", "centre": "c"}
_AXES |= {"spread": "c", "bags": "k", "means": "kc", "covariances": "kcc", "rows": "k", "distances": "k2"}
_AXES |= {"presence": "k", "stretch": "c", "landmarks": "lc", "coefficients": "lk", "offsets": "k"}
_AXES |= {"say": "", "usual": "2c", "slopes": "2ck", "intercepts": "k", "negative": "k", "trust": "v"}


def _check_arrays(arrays: Mapping[str, np.ndarray], sides: dict[str, int]) -> None:
    for name, array in arrays.items():
        wanted = [sides.setdefault(axis, side) for axis, side in zip(_AXES[name], array.shape, strict=True)]
        if list(array.shape) != wanted or array.dtype.kind != ("i" if name in ("columns", "bags", "rows") else "f"):
            raise ValueError(f"{name} has the wrong shape or type")
        if not (np.abs(array, dtype=float) < (np.inf if name in ("centre", "spread") else _LARGEST)).all():
            raise ValueError(f"{name} is out of range")
