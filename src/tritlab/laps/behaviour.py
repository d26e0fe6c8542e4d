"""Recognising clocks and coordinates by their values, under any name. With few laps, they would pass for causes."""

from collections.abc import Mapping
from itertools import combinations

import numpy as np

from tritlab.laps import names

_MOST_JUMPS = 4  # steps, for a wrap or two, which interpolation can each spread over two
_LEAST_STEPS = 19


def bookkeeping(channels: Mapping[str, list[np.ndarray]], units: Mapping[str, str]) -> dict[str, str]:
    """Return the channels that are a "clock or counter" or a "position", given each one's values along some laps."""
    steps = {
        name: [np.diff(values) for values in laps if np.isfinite(values).all() and len(values) > _LEAST_STEPS]
        for name, laps in channels.items()
        if not names.is_of_the_car(name)
    }
    found = {name: "clock or counter" for name, laps in steps.items() if _counts(laps)}
    lengths = [name for name, laps in steps.items() if laps and name not in found and names.may_be_length(units[name])]
    for pair in combinations([name for name in lengths if all(map(_is_smooth, steps[name]))], 2):
        if _trace_a_path(*(steps[name] for name in pair)):
            siblings = {names.key(own)[:-1] + end for own in pair for end in "xyz"}
            heights = [name for name in channels if names.key(name) in siblings]
            found |= dict.fromkeys([*pair, *heights], "position")
    return found


def _counts(laps: list[np.ndarray]) -> bool:
    """Tell whether a channel only rises, or only falls, in nearly every lap. One that keeps running may wrap."""

    def runs(steps: np.ndarray) -> bool:
        against, along = np.sum(steps < 0), np.sum(steps > 0)
        return bool(against == 0 or (against <= _MOST_JUMPS and along >= 8 * against))

    moving = [steps for steps in laps if steps.any()]
    return bool(moving) and any(np.mean([runs(sign * steps) for steps in moving]) >= 0.9 for sign in (1, -1))


def _is_smooth(steps: np.ndarray) -> bool:
    return bool(np.abs(np.diff(steps)).mean() < 0.5 * np.abs(steps).mean())


def _trace_a_path(first: list[np.ndarray], second: list[np.ndarray]) -> bool:
    """Between waypoints a car covers equal distances, so two coordinates' steps lie on an ellipse."""
    if list(map(len, first)) != list(map(len, second)):
        return False
    errors = []
    for pair in zip(first, second, strict=True):
        squares = np.stack(pair, axis=1) ** 2
        squares /= squares.mean(axis=0)
        factors = np.linalg.lstsq(squares, np.ones(len(squares)), rcond=None)[0]
        errors.append(np.abs(squares @ factors - 1).mean() if factors.min() > 0.1 else 1)
    return bool(np.quantile(errors, 0.75) < 0.15)
