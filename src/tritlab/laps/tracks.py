"""The track that laps were driven on, and the check that it is one track."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tritlab.errors import InputError
from tritlab.laps import names

LENGTH_TOLERANCE = 0.1
ROUGH_TOLERANCE = 0.3
"""For laps that a beacon or GPS vouches for: by a phone's speed, two real laps can differ in length by a fifth."""

_DEGREE = 111_195.0  # metres along a meridian
POINTS = 200
_APART, _CLEARLY_APART = 0.03, 0.12  # of the track's length


def path_of(channels: Mapping[str, np.ndarray]) -> np.ndarray | None:
    """Return (latitude, longitude) at each row, or None where there is no GPS."""
    pair = [names.find(role, channels) for role in ("latitude", "longitude")]
    if pair[0] is None or pair[1] is None:
        return None
    path = np.stack([channels[pair[0]], channels[pair[1]]], axis=1)
    if not (known := np.isfinite(path).all(axis=1)).mean() > 0.5:
        return None
    points = np.stack([bridged(np.where(known, column, np.nan)) for column in path.T], axis=1)
    # "Lat" and "Long" also name accelerations, and no track spans half a degree.
    return points if np.ptp(points, axis=0).min() > 0 and np.ptp(points, axis=0).max() < 0.5 else None


def bridged(values: np.ndarray) -> np.ndarray:
    """Return values with straight lines across their NaNs."""
    known = np.flatnonzero(~np.isnan(values))
    return np.interp(np.arange(len(values)), known, values[known])


def in_metres(path: np.ndarray, origin: np.ndarray) -> np.ndarray:
    """Return (east, north) of `origin`, on a flat earth."""
    return ((path - origin) * [_DEGREE, _DEGREE * np.cos(np.radians(origin[0]))])[:, ::-1]


def path_length(points: np.ndarray) -> float:
    """Return the length of the line through `points`."""
    return float(np.hypot(*np.diff(points, axis=0).T).sum())


def resampled(values: np.ndarray, count: int, along: np.ndarray | None = None) -> np.ndarray:
    """Return `count` equally spaced rows of a matrix, whose own rows lie at `along` or are equally spaced."""
    if along is None and len(values) == count:
        return values
    along = np.arange(len(values)) if along is None else along
    places = np.linspace(along[0], along[-1], count)
    return np.stack([np.interp(places, along, column) for column in values.T], axis=1)


@dataclass(frozen=True)
class Track:
    """What one lap tells of its track. Any part may be unknown.

    Attributes:
        lap: that lap, as messages name it.
        path: the latitude and longitude at equally spaced points.
        speeds: the speed at those points.
    """

    lap: str
    name: str
    length: float | None
    length_unit: str
    path: list[list[float]] | None
    speeds: list[float] | None

    @classmethod
    def of(cls, lap: str, channels: Mapping[str, np.ndarray], notes: Mapping[str, Any]) -> "Track":
        """Describe the track of a lap whose rows are equally spaced, given what `read` noted of it."""
        path, speed = path_of(channels), names.find("speed", channels)
        length, unit = notes.get("length"), notes.get("length_unit", "")
        if path is not None and unit != "m":
            length, unit = path_length(in_metres(path, path[0])), "m"
        speeds = None
        if speed and np.isfinite(channels[speed]).all() and np.ptp(channels[speed]) > 0:
            speeds = resampled(channels[speed][:, None], POINTS)[:, 0].tolist()
        name = notes.get("facts", {}).get("track", "")
        return cls(lap, name, length, unit, None if path is None else resampled(path, POINTS).tolist(), speeds)

    @cached_property
    def degrees(self) -> np.ndarray:
        """The path as an array."""
        return np.array(self.path)

    @classmethod
    def shared(cls, tracks: Sequence["Track"]) -> "Track":
        """Return the track that most laps agree with, after checking that all do."""
        # A tie goes to the lap of the most usual length, which is not one that came through the pits.
        usual = np.median([track.length or 0 for track in tracks])
        tried = sorted(tracks, key=lambda track: abs((track.length or 0) - usual))[:: len(tracks) // 4 + 1]
        best = min(tried, key=lambda one: sum(bool(one._proof(other) or one._doubt(other)) for other in tracks))
        best.check(tracks)
        return best

    def check(self, others: Sequence["Track"]) -> None:
        """Refuse a lap that is from another track, and warn of one that seems to be."""
        for other in others:
            if proof := self._proof(other):
                raise InputError(
                    f"{other.lap} is from another track than {self.lap}: {proof}. A model holds for one track."
                )
        for other in others:
            if doubt := self._doubt(other):
                warnings.warn(f"{other.lap} may be from another track than {self.lap}: {doubt}.", stacklevel=4)

    def _proof(self, other: "Track") -> str:
        if not (self.path and other.path):
            return self._other_length(other, LENGTH_TOLERANCE)
        return self._other_path(other, _CLEARLY_APART) or self._other_length(other, ROUGH_TOLERANCE)

    def _doubt(self, other: "Track") -> str:
        if self.path and other.path:
            found = self._other_path(other, _APART) or self._other_length(other, LENGTH_TOLERANCE)
            return f"{found}. Poor GPS has the same effect" if found else ""
        if self.name and other.name and self.name.casefold() != other.name.casefold():
            return f"its track is named {other.name!r}, not {self.name!r}"
        if self.speeds and other.speeds and np.corrcoef(self.speeds, other.speeds)[0, 1] < 0.4:
            return "it is slow and fast in other places"
        return ""

    def _other_path(self, other: "Track", tolerance: float) -> str:
        paths = np.stack([self.degrees, other.degrees])
        ours, theirs = (in_metres(path, paths[0, 0]) for path in paths)
        if np.hypot(*(ours.mean(axis=0) - theirs.mean(axis=0))) > path_length(ours) / 2:
            return "by GPS it lies at {:.3f}, {:.3f}, not at {:.3f}, {:.3f}".format(*paths[1, 0], *paths[0, 0])
        if (apart := np.quantile(np.hypot(*(ours - theirs).T), 0.75)) > tolerance * path_length(ours):
            return f"by GPS their waypoints lie {apart:,.0f} m apart, as with another layout, direction or start"
        return ""

    def _other_length(self, other: "Track", tolerance: float) -> str:
        if self.length_unit != other.length_unit or not self.length or not other.length:
            return ""
        unit = f" {self.length_unit}".rstrip()
        differs = abs(other.length / self.length - 1) > tolerance
        return f"it is {other.length:,.5g}{unit} long, not {self.length:,.5g}{unit}" if differs else ""
