"""A logger's file as channels with units. The shared table reader does the reading; a vendor adds what is its own."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tritlab.data.names import fold
from tritlab.data.tables import Table, read_table
from tritlab.data.tables.cells import as_number
from tritlab.data.tables.formats import text_lines
from tritlab.disk import StrPath
from tritlab.errors import InputError
from tritlab.laps import names, racelogic
from tritlab.laps.tracks import bridged

_EXPECTED = [
    "lap",
    "lap_number",
    "time",
    "elapsed_time",
    "distance",
    "dist_frac",
    "lapdistpct",
    "speed",
    "rpm",
    "throttle",
    "latitude",
]
_LARGEST = 1e50
_STANDING, _PIT_PACE = 0.1, 0.5  # of the median speed
_FACTS = {"track": ("venue", "track name", "track"), "driver": ("driver", "driver name", "racer", "user")}
_IRACING_UNITS = {
    "m/s": "speed",
    "deg": "lat lon",
    "rpm": "rpm",
    "rad": "steeringwheelangle yaw",
    "rad/s": "yawrate",
    "m/s^2": "lataccel longaccel vertaccel",
}


@dataclass
class Log:
    """One file.

    Attributes:
        channels: each column of numbers.
        units: each channel's unit, or "".
        columns: each channel's name in `table`.
        facts: what the rows above the header say of the track and the driver.
        beacons: the times at which the car crossed the line, if the logger lists them.
        outing: the logger records from the pits on, so the file's own ends do not mark a lap.
        line: a point on the start and finish line, if the logger gives one.
        in_pits: each sign that the logger gives of rows in the pit lane, as a mask.
    """

    table: Table
    channels: dict[str, np.ndarray]
    units: dict[str, str]
    columns: dict[str, str]
    facts: dict[str, str] = field(default_factory=dict)
    beacons: list[float] = field(default_factory=list)
    outing: bool = False
    line: tuple[float, float] | None = None
    in_pits: list[np.ndarray] = field(default_factory=list)

    @property
    def source(self) -> str:
        """The file, as messages name it."""
        return self.table.source

    def setting(self, name: str) -> list[str]:
        """Return the cells after `name` in the rows above the header, up to the first empty one."""
        for row in self.table.preamble:
            if fold(row[0]) == name:
                return row[1 : [*row, ""].index("", 1)]
        return []

    def channel(self, role: str, named: str | None = None) -> str | None:
        """Return the channel that the user named, or else the one whose name suits `role`."""
        if named is None:
            return names.find(role, self.channels)
        column = self.table.column(named)
        for name, own in self.columns.items():
            if own == column:
                return name
        raise InputError(f"{self.source}: column {column!r} holds no numbers, so it cannot be the {role}.")


def is_workbook(path: StrPath) -> bool:
    """Say whether a file has sheets."""
    return Path(path).suffix.lower() in (".xlsx", ".xlsm")


def read_log(path: StrPath, lap: str | None, time: str | None, distance: str | None, **options: Any) -> Log:
    """Read a plain table, or the export of any logger in `VENDORS`."""
    read = partial(read_table, path, comment="# ", units=True, repeats=True, **options)
    given = [name for name in (lap, time, distance) if name]
    # A setting such as "Time, 5:51 PM" would pass for the header beside "Time (s)". So the usual names are offered only
    # where they are needed: to choose a workbook's sheet, and to see that spaces part the columns.
    if racelogic.is_vbo(Path(path)):
        table = racelogic.read_vbo(Path(path), options.get("encoding"))
    else:
        table = read(expect=given + _EXPECTED if is_workbook(path) else given)
        if len(table.columns) == 1:
            table = read(expect=given + _EXPECTED)
    named = [name for name in table.columns if name not in table.unnamed]
    labels = table.column(lap) if lap else names.find("lap", named)
    clock = table.column(time) if time else names.find("time", named)
    log, units = Log(table, {}, {}, {}), _units(table)
    for name in named:
        unit = units.get(name) or names.split_unit(name)[1] or (name if name.casefold() in names.SPEEDS else "")
        if name == clock and table.kind(name) == "text":
            log.channels[name], unit = _clock_times(table, name), "s"
        elif name != labels and table.kind(name) == "numbers":
            log.channels[name] = _measured(table, name)
        elif name != labels and _changes_within_laps(table, name, labels) and (own := table.unit(name)):
            # Loggers count a percentage to 100.
            log.channels[name], unit = _measured(table, name, own) * (100 if own == "%" else 1), own
        else:
            continue
        log.units[name], log.columns[name] = unit, name
    for fact, spellings in _FACTS.items():
        if value := next((cells[0] for name in spellings if (cells := log.setting(name))), None):
            log.facts[fact] = value
    for recognise, amend in VENDORS.values():
        if recognise(log):
            amend(log)
    log.in_pits += [log.channels[name] == 1 for name in log.channels if names.is_pit_flag(name)]
    _blank_lost_fixes(log)
    return log


def _changes_within_laps(table: Table, name: str, labels: str | None) -> bool:
    """Tell a measurement such as 40% from a fact such as 911 GT3."""
    return len(set(table.text(name)) - {""}) > (len(set(table.text(labels))) if labels else 1)


def _measured(table: Table, name: str, unit: str = "") -> np.ndarray:
    """Return a column in a range where no product or ratio of its numbers overflows."""
    values = table.numbers(name, unit)
    if (huge := np.abs(values) > _LARGEST).any():
        raise InputError(f"{table.where(name, int(huge.argmax()))}: the number is past the limit of {_LARGEST:g}.")
    return np.where(np.abs(values) < 1 / _LARGEST, 0, values)


def _units(table: Table) -> dict[str, str]:
    """Return the row under the header that holds the most known units. Others may name sensors, or describe."""
    known = (names.SECONDS | names.METRES | names.SPEEDS).keys() - {""}
    rows = [[cell.strip("()[]") for cell in row] for row in zip(*table.units.values(), strict=True)]
    best = max(rows, key=lambda row: sum(cell.casefold() in known for cell in row), default=[])
    return dict(zip(table.units, best, strict=False))


def _clock_times(table: Table, name: str) -> np.ndarray:
    """Return seconds for times such as 1:02.5, 13:01:02.5 or 2024-09-12 13:01:02.5."""
    cells = pd.Series(table.text(name), dtype=str).str.replace(",", ".")
    moments = pd.to_timedelta(cells.str.replace(r"^(\d+:[\d.]+)$", r"0:\1", regex=True), errors="coerce")
    if moments.isna().all():
        dates = pd.to_datetime(cells, format="ISO8601", errors="coerce", utc=True)
        moments = dates - dates.min()
    if (unread := (moments.isna() & (cells != "")).to_numpy()).any():
        at = int(unread.argmax())
        raise InputError(f"{table.where(name, at)}: {cells[at]!r} is no time. Give seconds, h:mm:ss or an ISO date.")
    return moments.dt.total_seconds().to_numpy()


def _blank_lost_fixes(log: Log) -> None:
    """Receivers write 0, 0 while they have no fix."""
    latitude, longitude = log.channel("latitude"), log.channel("longitude")
    if latitude and longitude and (lost := (log.channels[latitude] == 0) & (log.channels[longitude] == 0)).any():
        for name in (latitude, longitude):
            log.channels[name] = np.where(lost, np.nan, log.channels[name])


def _times(log: Log, setting: str) -> list[float]:
    words = [word for cell in log.setting(setting) for word in re.split(r",?\s+", cell.strip(", ")) if word]
    times = [as_number(word.replace(",", "."), ".") for word in words]
    if None in times:
        raise InputError(f"{log.source}: {words[times.index(None)]!r} among the {setting} is not a time in seconds.")
    return sorted({time for time in times if time is not None and np.isfinite(time)})


def _motec(log: Log) -> None:
    log.outing = "entire" in fold(" ".join(log.setting("range")))
    log.beacons = _times(log, "beacon markers")


def _aim(log: Log) -> None:
    # The last marker is the end of the export, wherever the car then was.
    log.outing = "lap" not in fold(" ".join(log.setting("segment")))
    end = max(_times(log, "duration"), default=np.inf)
    log.beacons = [time for time in _times(log, "beacon markers") if time < end - 0.1]


def _racechrono(log: Log) -> None:
    """Name a repeated channel by its device, since the order of the columns changes with the devices that are on."""
    log.outing = True
    stems = {name: re.sub(r" \(\d+\)$", "", name) for name in log.channels}
    devices = {name: log.table.units[name][1].split(": ")[-1] for name in stems if len(log.table.units[name]) > 1}
    counts = Counter(stems.values())
    renamed: dict[str, str] = {}
    for name, stem in stems.items():
        wanted = f"{stem} ({devices[name]})" if counts[stem] > 1 and devices.get(name) else name
        renamed[name] = name if wanted in renamed.values() else wanted
    log.channels = {renamed[name]: values for name, values in log.channels.items()}
    log.units = {renamed[name]: unit for name, unit in log.units.items()}
    log.columns = {new: old for old, new in renamed.items()}


def _trackaddict(log: Log) -> None:
    log.outing = True
    _add_units(log, {"s": "time utctime", "deg": "latitude longitude heading", "G": "accelx accely accelz"})
    speed, path = log.channel("speed"), Path(log.source)
    if not speed or not path.is_file() or path.suffix.lower() in (".parquet", ".pq"):
        return
    # Its comments are ASCII. It also notes an entry when the car only passes beside the pit lane, at full speed.
    marks = [(row, line) for row, line in enumerate(text_lines(path, "latin-1")(), 1) if line.startswith("# Pit Lane")]
    speeds = bridged(log.channels[speed])
    for (first, line), (end, _) in pairwise([*marks, (np.inf, "")]):
        stay = (first < log.table.rows) & (log.table.rows < end)
        if "Entry" in line and stay.any():
            slowest_quarter, middle = np.quantile(speeds[stay], [0.25, 0.5])
            if slowest_quarter < _STANDING * np.median(speeds) or middle < _PIT_PACE * np.median(speeds):
                log.in_pits.append(stay)


def _racelogic(log: Log) -> None:
    log.outing = True
    lines = [row[1:] for row in log.table.preamble]
    named = [words for words in lines if len(words) == 2 and words[0].casefold() == "velocity"]
    _add_units(log, {"s": "time", "deg": "lat long heading", named[0][1] if named else "km/h": "velocity"})
    if clock := names.find("time", log.channels):
        log.channels[clock] = racelogic.seconds_of(log.channels[clock])
    latitude, longitude = log.channel("latitude"), log.channel("longitude")
    if latitude and longitude:
        log.channels[latitude], log.channels[longitude] = racelogic.degrees_of(
            log.channels[latitude], log.channels[longitude]
        )
    # The gate is two points a few metres apart, each with its longitude first.
    gates = (
        [as_number(word, ".") for word in row[2:6]]
        for row in log.table.preamble
        if fold(" ".join(row[:2])) == "laptiming start"
    )
    if gate := next((gate for gate in gates if len(gate) == 4 and None not in gate), None):
        north, east = racelogic.degrees_of(*np.array(gate).reshape(2, 2).mean(axis=0)[::-1])
        log.line = float(north), float(east)


def _fastf1(log: Log) -> None:
    _add_units(log, {"km/h": "speed", "m": "distance", "dm": "x y z", "%": "throttle", "rpm": "rpm"})


def _add_units(log: Log, units: dict[str, str]) -> None:
    for unit, keys in units.items():
        log.units |= {name: unit for name in log.channels if names.key(name) in keys.split() and not log.units[name]}


def _mentions(word: str) -> Callable[[Log], bool]:
    """Recognise a vendor by its name in the row that gives the format, or in the line that names the program."""
    return lambda log: any(
        word in fold(" ".join(row)) for row in log.table.preamble if fold(row[0]).startswith(("format", "this file"))
    )


VENDORS: dict[str, tuple[Callable[[Log], bool], Callable[[Log], None]]] = {
    "MoTeC": (_mentions("motec"), _motec),
    "AiM": (_mentions("aim csv"), _aim),
    "RaceChrono": (_mentions("racechrono"), _racechrono),
    "TrackAddict": (lambda log: "GPS_Update" in log.table, _trackaddict),
    "Garage 61": (lambda log: "LapDistPct" in log.table, lambda log: _add_units(log, _IRACING_UNITS)),
    "Racelogic": (_mentions("format vbo"), _racelogic),
    "RaceBox": (_mentions("racebox"), lambda log: setattr(log, "outing", True)),
    "FastF1": (lambda log: "nGear" in log.table and "DRS" in log.table, _fastf1),
}
