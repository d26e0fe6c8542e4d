"""A ternary layer as a checkpoint has it: trits, and scales that may change along a row."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from tritlab.conversion.tables import check_finite
from tritlab.errors import FileError, InputError

_LEAST_RUN = 16  # columns. Any float matrix would be ternary with a scale for each weight


@dataclass(frozen=True)
class Trits:
    """Columns `bounds[i]` to `bounds[i + 1]` of each row have the scale `scales[row, i]`."""

    values: np.ndarray  # int8
    scales: np.ndarray
    bounds: list[int]

    @classmethod
    def with_scale(cls, name: str, values: np.ndarray, scale: np.ndarray | float) -> "Trits":
        """With one scale, or one for each row."""
        scales = np.broadcast_to(np.reshape(scale, (-1, 1)), (len(values), 1)).astype(np.float32)
        _check(name, values, scales)
        return cls(values, scales, [0, values.shape[1]])

    @classmethod
    def in_blocks(cls, name: str, values: np.ndarray, scales: np.ndarray) -> "Trits":
        """With a scale for each block of a row. Neighbours whose scales agree in all rows become one."""
        _check(name, values, scales)
        blocks = values.reshape(*scales.shape, -1)
        bounds, merged = _runs(np.where(blocks.any(axis=2), scales, 0), least=1) or ([], scales)
        return cls(values, merged, [bound * blocks.shape[2] for bound in bounds])

    @classmethod
    def of_floats(cls, name: str, weights: np.ndarray) -> "Trits":
        """From weights that are stored unpacked. A model that was trained in shards has a scale for each."""
        check_finite(name, weights)
        found = _runs(np.abs(weights), _LEAST_RUN)
        if found is None:
            raise InputError(f"the weights of {name} are not ternary. For a float model, use tritlab compress.")
        bounds, scales = found
        return cls(np.sign(weights).astype(np.int8), scales, bounds)

    def rows(self, order: np.ndarray) -> "Trits":
        return Trits(self.values[order], self.scales[order], self.bounds)

    def parts(self) -> list[tuple[int, np.ndarray, np.ndarray]]:
        """Return each run's first column, its trits and its scales."""
        return [(a, self.values[:, a:b], s) for (a, b), s in zip(pairwise(self.bounds), self.scales.T, strict=True)]


def _check(name: str, values: np.ndarray, scales: np.ndarray) -> None:
    if values.max() > 1:
        raise FileError(f"{name} holds two bits that stand for no trit.")
    if not np.isfinite(scales).all():
        raise FileError(f"a scale of {name} is NaN or infinite.")


def _runs(scales: np.ndarray, least: int) -> tuple[list[int], np.ndarray] | None:
    """Cut the columns into the fewest runs in which each row has one scale, where 0 goes with any."""
    bounds, found = [0], []
    while bounds[-1] < scales.shape[1]:
        rest = scales[:, bounds[-1] :]
        is_set = rest != 0
        first = np.take_along_axis(rest, is_set.argmax(axis=1)[:, None], 1)
        differs = (is_set & (rest != first)).any(axis=0)
        length = int(differs.argmax()) if differs.any() else rest.shape[1]
        if length < min(least, rest.shape[1]):
            return None
        bounds.append(bounds[-1] + length)
        found.append(first)
    return bounds, np.concatenate(found, 1).astype(np.float32)
