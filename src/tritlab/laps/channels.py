"""From laps as DataFrames to one array of the channels that a model uses."""

import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from tritlab.data.names import fold
from tritlab.errors import InputError, unknown
from tritlab.laps import behaviour, names
from tritlab.laps.tracks import Track, resampled


def lap_name(frame: pd.DataFrame, position: int) -> str:
    """Name a lap for a message: by its file and number, or else by its place in the list."""
    file, lap = frame.attrs.get("file"), frame.attrs.get("lap")
    if not file:
        return f"laps[{position}]"
    return f"{file}, lap {lap}" if lap else str(file)


@dataclass(frozen=True)
class Lap:
    """A lap's columns of numbers at equally spaced rows, and their units, both by the names that `fold` gives."""

    name: str
    spellings: dict[str, str]
    channels: dict[str, np.ndarray]
    units: dict[str, str]
    track: Track

    @classmethod
    def of(cls, table: Any, position: int) -> "Lap":
        """Take a lap from `read`, or any table. One that has a distance column is respaced by it."""
        if not isinstance(table, pd.DataFrame) and np.ndim(table) != 2:
            raise InputError(f"laps[{position}] is not a table of waypoints by channels.")
        frame = pd.DataFrame(table)
        notes = getattr(table, "attrs", {})
        name = lap_name(table if hasattr(table, "attrs") else frame, position)
        if len(frame) < 2:
            raise InputError(f"{name} has fewer than two rows.")
        numbers = frame.infer_objects().select_dtypes(["number", "bool"])
        columns, values = list(map(str, numbers.columns)), numbers.to_numpy(float, na_value=np.nan)
        if len(set(columns)) < len(columns):
            raise InputError(f"{name} has two channels named {max(columns, key=columns.count)!r}. Rename one.")
        ruler = names.find("distance", columns)
        if ruler and frame.index.name != "position":
            along = values[:, columns.index(ruler)]
            if not ((np.diff(along) >= 0).all() and along[-1] > along[0]):
                raise InputError(f"{name}: {ruler!r} does not rise through the lap. Cut laps with tritlab.laps.read.")
            values, notes = resampled(values, len(values), along), {"length": float(np.ptp(along)), **notes}
        keys: dict[str, str] = {}
        for column in columns:
            # Names that differ in case alone stay apart.
            keys[fold(column) if fold(column) not in keys else f"{fold(column)} ({len(keys)})"] = column
        spellings = {key: column if key == fold(column) else key for key, column in keys.items()}
        units = {key: notes.get("units", {}).get(column, "") for key, column in keys.items()}
        track = Track.of(name, dict(zip(columns, values.T, strict=True)), notes)
        return cls(name, spellings, dict(zip(keys, values.T, strict=True)), units, track)


def check_laps(laps: Any) -> list[Lap]:
    """Return a user's list of laps in the model's terms."""
    if isinstance(laps, pd.DataFrame | str) or not hasattr(laps, "__iter__"):
        raise InputError("laps must be a list of DataFrames, as tritlab.laps.read returns. Put one lap in a list.")
    checked = [Lap.of(table, position) for position, table in enumerate(laps)]
    if not checked:
        raise InputError("there are no laps.")
    return checked


def usual_channels(laps: Sequence[Lap]) -> list[str]:
    """Return the channels that describe the car: those that change within some lap, less clocks, GPS and the like."""
    found: dict[str, str] = {}
    for lap in laps:
        for key, values in lap.channels.items():
            if key not in found and np.fmax.reduce(values) > np.fmin.reduce(values):
                found[key] = lap.spellings[key]
    found = {key: name for key, name in found.items() if not names.is_bookkeeping(name)}
    traces = {name: [lap.channels[key] for lap in laps if key in lap.channels] for key, name in found.items()}
    units = {name: next(lap.units[key] for lap in laps if key in lap.units) for key, name in found.items()}
    others = behaviour.bookkeeping(traces, units)
    if all(name in others or names.is_control(name) for name in traces):  # there would be nothing left
        return list(traces)
    if others:
        listed = ", ".join(f"{name!r} ({kind})" for name, kind in others.items())
        warnings.warn(
            f"left out, by how they behave: {listed}. To use one, name the channels (--channel).", stacklevel=5
        )
    return [name for name in traces if name not in others]


def channels_without(tables: Any, channels: Sequence[str] | None, ignore: Sequence[str]) -> list[str]:
    """Return `channels`, or else the usual ones, less those to ignore."""
    laps = check_laps(tables)
    unwanted = set(map(fold, spelled(ignore, [name for lap in laps for name in lap.spellings.values()])))
    return [name for name in channels or usual_channels(laps) if fold(name) not in unwanted]


def spelled(wanted: Sequence[str] | str, known: Sequence[str], what: str = "channel") -> list[str]:
    """Return the names in `wanted` as `known` spells them."""
    spellings = {fold(name): name for name in reversed(known)}
    wanted = [wanted] if isinstance(wanted, str) else list(map(str, wanted))
    for name in wanted:
        if fold(name) not in spellings:
            raise unknown(what, name, dict.fromkeys(known))
    return list(dict.fromkeys(spellings[fold(name)] for name in wanted))


@dataclass(frozen=True)
class Layout:
    """What a model expects of a lap.

    Attributes:
        channels: their names, in the array's order.
        units: each channel's unit, or "".
        controls: the channels that the driver operates. The others are the states.
    """

    channels: list[str]
    units: list[str]
    controls: list[str]
    waypoints: int
    track: Track

    @classmethod
    def learn(
        cls, laps: Sequence[Lap], channels: Sequence[str] | None, controls: Sequence[str] | None, waypoints: int
    ) -> "Layout":
        """Choose the channels that the user did not name, and check that the laps share a track."""
        track = Track.shared([lap.track for lap in laps])
        known = list(dict.fromkeys(name for lap in laps for name in lap.spellings.values()))
        chosen = usual_channels(laps) if channels is None else spelled(channels, known)
        worked = list(filter(names.is_control, chosen)) if controls is None else spelled(controls, chosen + known)
        chosen += [name for name in worked if name not in chosen]
        if len(chosen) == len(worked):
            raise InputError(f"{laps[0].name} has no channel of the car's state that changes along the lap.")
        stated = [Counter(filter(None, (lap.units.get(fold(name)) for lap in laps))) for name in chosen]
        units = [max(counts, key=counts.__getitem__, default="") for counts in stated]
        return cls(chosen, units, worked, waypoints, track)

    @property
    def states(self) -> list[int]:
        """The places of the states among the channels."""
        controls = set(self.controls)
        return [at for at, name in enumerate(self.channels) if name not in controls]

    def stack(self, laps: Sequence[Lap]) -> np.ndarray:
        """Return the laps as (laps, waypoints, channels)."""
        return np.stack([self._values(lap) for lap in laps])

    def _values(self, lap: Lap) -> np.ndarray:
        for name, unit in zip(self.channels, self.units, strict=True):
            if fold(name) not in lap.channels:
                raise InputError(
                    f"{lap.name} has no channel {name!r} of numbers. Export it, or fit without that channel (--ignore)."
                )
            if not names.same_unit(unit, own := lap.units[fold(name)]):
                raise InputError(f"{lap.name} has {name!r} in {own}, and other laps in {unit}. Export it in one unit.")
        values = np.stack([lap.channels[fold(name)] for name in self.channels], axis=1)
        if not (finite := np.isfinite(values)).all():
            at = int(finite.all(axis=0).argmin())
            first, last = np.flatnonzero(~finite[:, at])[[0, -1]] / (len(values) - 1)
            raise InputError(
                f"{lap.name}: channel {self.channels[at]!r} has a gap from {first:.0%} to {last:.0%} of the lap. "
                "Leave out that lap, or fit without that channel (--ignore)."
            )
        return resampled(values, self.waypoints)
