"""How far along the track each row of a log lies: from a distance channel, or from speed and time."""

import re
from dataclasses import dataclass

import numpy as np
from scipy.integrate import cumulative_trapezoid

from tritlab.errors import InputError
from tritlab.laps import names
from tritlab.laps.loggers import Log
from tritlab.laps.tracks import bridged


@dataclass(frozen=True)
class Odometer:
    """A log's measure of distance.

    Attributes:
        time: each row's time in seconds, if the log has a clock.
        distance: the distance channel, if there is one. Otherwise `speed` is integrated over `time`.
        unit: "m", "lap" where distance is a share of the lap, or "" where the file does not say.
        sources: the channels that distance is taken from.
    """

    log: Log
    time: np.ndarray | None
    distance: np.ndarray | None
    speed: np.ndarray | None
    unit: str
    sources: tuple[str, ...]

    @classmethod
    def of(cls, log: Log, time: str | None, distance: str | None) -> "Odometer":
        """Use the columns that the user named, or find them by their names."""
        clock, ruler, speed = log.channel("time", time), log.channel("distance", distance), log.channel("speed")
        seconds = None
        if clock:
            seconds = bridged(log.channels[clock]) * (names.factor(log.units[clock], names.SECONDS) or 1)
        # A logger that had no source for its distance channel fills it with zeros.
        if ruler and np.ptp(values := bridged(log.channels[ruler])) > 0:
            if metres := names.factor(log.units[ruler], names.METRES):
                return cls(log, seconds, values * metres, None, "m", (ruler,))
            if log.units[ruler] == "%" or re.search("pct|percent|frac", ruler.casefold()):
                return cls(log, seconds, values / (100 if values.max() > 1.5 else 1), None, "lap", (ruler,))
            return cls(log, seconds, values, None, "", (ruler,))
        if clock and speed:
            size = names.factor(log.units[speed], names.SPEEDS)
            pace = np.abs(bridged(log.channels[speed])) * (size or 1)
            return cls(log, seconds, None, pace, "m" if size else "", (clock, speed))
        raise InputError(
            f"{log.source}: there is no distance that changes, nor both speed and time to find it from. "
            f"Name a column (--distance or --time) among: {', '.join(log.channels) or 'none that holds numbers'}."
        )

    def resets(self) -> np.ndarray:
        """Return the rows at which the distance, or else the time, starts again."""
        values = self.time if self.distance is None else self.distance
        assert values is not None
        return np.flatnonzero(np.diff(values) < -np.ptp(values) / 4) + 1

    def along(self, rows: np.ndarray) -> np.ndarray:
        """Return the distance at each of these consecutive rows. It stands still while a spinning car rolls back."""
        if self.time is not None and (back := np.diff(self.time[rows]) < -1e-3 * np.ptp(self.time[rows])).any():
            raise InputError(
                f"{self.log.source}, row {self.log.table.rows[rows[back.argmax() + 1]]}: time runs backwards within "
                "a lap. Sort the rows by time, or name the column that tells the laps apart (--lap)."
            )
        if self.distance is None:
            assert self.speed is not None
            assert self.time is not None
            return np.maximum.accumulate(cumulative_trapezoid(self.speed[rows], self.time[rows], initial=0))
        # A lap counter and a lap distance seldom start again on the very same row.
        values = self.distance[rows]
        before = np.concatenate([values[:1], values[:-1]])
        reached, span = (1.0, 1.0) if self.unit == "lap" else (before, np.ptp(values))
        restarts = before - values > span / 2
        passed = np.cumsum(reached * restarts)
        return np.maximum.accumulate(values + passed - passed[len(rows) // 2])
