"""Choosing the next token from its scores."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np

from tritlab.errors import Error, InputError


class Sampler:
    """With a temperature of 0, it takes the best token."""

    def __init__(self, temperature: Any, top_p: Any, seed: Any) -> None:
        if not isinstance(temperature, Real) or not 0 <= float(temperature) < math.inf:
            raise InputError(f"temperature must be a number, 0 or more, not {temperature!r}.")
        if not isinstance(top_p, Real) or not 0 < float(top_p) <= 1:
            raise InputError(f"top_p must be above 0, and 1 at most, not {top_p!r}.")
        if seed is not None and (not isinstance(seed, Integral) or int(seed) < 0):
            raise InputError(f"seed must be a whole number, 0 or more, not {seed!r}.")
        self._temperature, self._top_p = float(temperature), float(top_p)
        self._random = np.random.default_rng(None if seed is None else int(seed))

    def __call__(self, logits: np.ndarray) -> int:
        best = int(logits.argmax())
        if not math.isfinite(logits[best]):
            raise Error(f"the model's best score is {logits[best]}, so no token can be chosen.")
        if not self._temperature:
            return best
        with np.errstate(over="ignore", under="ignore"):
            odds = np.exp((logits.astype(np.float64) - logits[best]) / self._temperature)
        if self._top_p == 1:
            return self._drawn(odds.cumsum())
        # All tokens below this bound together are too unlikely to count, so only the others are sorted.
        total = odds.sum()
        likely = np.flatnonzero(odds >= min((1 - self._top_p) * total / len(odds), 1))
        likely = likely[np.argsort(-odds[likely], kind="stable")]
        sums = odds[likely].cumsum()
        return int(likely[self._drawn(sums[: sums.searchsorted(self._top_p * total) + 1])])

    def _drawn(self, sums: np.ndarray) -> int:
        return int(sums.searchsorted(self._random.random() * sums[-1], "right"))
