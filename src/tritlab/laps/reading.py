"""From a logger's file to complete laps on equally spaced waypoints."""

import warnings
from collections import defaultdict
from contextlib import suppress
from numbers import Integral, Real
from pathlib import Path

import numpy as np
import pandas as pd

from tritlab.data.tables.cells import as_text
from tritlab.disk import StrPath
from tritlab.errors import InputError
from tritlab.laps.cutting import Piece, cut
from tritlab.laps.loggers import Log, read_log
from tritlab.laps.odometer import Odometer

WAYPOINTS = 400

_LONGEST_BRIDGE = 0.02


def read(
    path: StrPath,
    *,
    waypoints: int = WAYPOINTS,
    lap: str | None = None,
    time: str | None = None,
    distance: str | None = None,
    lap_length: float | None = None,
    line: str | tuple[float, float] | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    header_row: int | None = None,
) -> list[pd.DataFrame]:
    """Return the complete laps in a plain table, in a VBO file, or in the export of a logger such as MoTeC's or AiM's.

    A lap has a row for each waypoint, indexed by its position from 0 to 1, and a column for each channel. Its `attrs`
    hold `file`, `lap`, `units`, `length`, `length_unit`, `seconds`, `facts` such as the driver, and `written`: the
    text of each channel that is constant in the lap. Whatever is left out or filled in draws a warning.

    Args:
        path: the file.
        waypoints: how many equally spaced points a lap is interpolated at. The first and the last lie on the line.
        lap: the column of lap numbers. By default it is found by its name.
        time: the column of time. By default it is found by its name.
        distance: the column of distance. By default it is found by its name.
        lap_length: cut a lap each time the distance has grown by this much, in metres if the file states its units.
        line: the latitude and longitude of the start and finish, such as "44.344,11.717", for a file that has GPS and
            nothing else to mark its laps. By default a fast place is chosen, and kept in `attrs` under `line`.
        separator: the character between cells, or "tab". It is detected unless given.
        decimal: the decimal mark, "." or ",". It is detected unless given.
        encoding: the text encoding. It is detected unless given.
        sheet: the name of a workbook's sheet. It is detected unless given.
        header_row: the row of column names, counted from 1. It is detected unless given.
    """
    if not isinstance(waypoints, Integral) or waypoints < 2:
        raise InputError(f"waypoints must be a whole number from 2, not {waypoints!r}.")
    if lap_length is not None and not (isinstance(lap_length, Real) and 0 < lap_length < np.inf):
        raise InputError(f"the lap length must be above 0, not {lap_length!r}.")
    options = {"separator": separator, "decimal": decimal, "encoding": encoding, "sheet": sheet}
    log = read_log(path, lap, time, distance, header_row=header_row, **options)
    odometer = Odometer.of(log, time, distance)
    if lap_length is not None and np.ptp(odometer.along(np.arange(len(log.table)))) > lap_length * len(log.table) / 2:
        raise InputError(f"{log.source}: a lap length of {lap_length:g} leaves a lap no rows. Is it in metres?")
    pieces = cut(odometer, lap, lap_length, None if line is None else _place(line))
    numeric = set(log.columns.values())
    texts = {name: log.table.text(name) for name in log.table.columns if name not in numeric}

    laps = []
    for piece in pieces:
        if piece.fault or (frame := _resample(odometer, piece, waypoints)) is None:
            continue
        said = {name: set(cells[piece.rows]) - {""} for name, cells in texts.items()}
        seconds = None
        if odometer.time is not None:
            seconds = float(np.ptp(np.interp([piece.start, piece.stop], piece.along, odometer.time[piece.rows])))
        frame.attrs = {
            "file": str(Path(path)),
            "lap": piece.name,
            "units": dict(log.units),
            "length": None if odometer.unit == "lap" else float(piece.length),
            "length_unit": "m" if odometer.unit == "m" else "",
            "seconds": seconds,
            "facts": log.facts | {name: values.pop() for name, values in said.items() if len(values) == 1},
            "written": _constants(log, piece.rows),
        }
        if log.line:
            frame.attrs["line"] = log.line
        laps.append(frame)

    if faulty := [piece for piece in pieces if piece.fault]:
        reasons = []
        for piece in faulty:
            name = f"lap {piece.name}, " if piece.name else ""
            first, last = log.table.rows[piece.rows[[0, -1]]]
            reasons.append(f"{name}rows {first} to {last}: {piece.fault}")
        count = f"{len(laps)} complete laps" if len(laps) > 1 else f"{len(laps) or 'no'} complete lap"
        warnings.warn("\n  left out ".join([f"{log.source} holds {count}.", *reasons]), stacklevel=2)
    return laps


def _place(line: str | tuple[float, float]) -> tuple[float, float]:
    with suppress(ValueError, TypeError):
        latitude, longitude = map(float, line.split(",") if isinstance(line, str) else line)
        if abs(latitude) <= 90 and abs(longitude) <= 180:
            return latitude, longitude
    raise InputError(f"the line must be a latitude and a longitude in degrees, such as 44.344,11.717, not {line!r}.")


def _constants(log: Log, rows: np.ndarray) -> dict[str, str]:
    """Return the text of each channel that has one value in a lap, since that may be a label such as 007."""
    written = {}
    for name, column in log.columns.items():
        values = log.channels[name][rows]
        if len(known := np.flatnonzero(~np.isnan(values))) and np.ptp(values[known]) == 0:
            written[name] = as_text(log.table.cells[column][rows[known[0]]])
    return written


def _resample(odometer: Odometer, piece: Piece, waypoints: int) -> pd.DataFrame | None:
    """Interpolate each channel at the waypoints (4.34). A lap that cannot be placed gets a fault instead."""
    log, rows = odometer.log, piece.rows
    where = f"{log.source}, lap {piece.name}" if piece.name else log.source
    positions = np.linspace(0, 1, waypoints)
    share = (piece.along - piece.start) / (piece.length or 1)
    notes: dict[str, list[str]] = defaultdict(list)

    def span(before: int, after: int) -> str:
        return f"between rows {log.table.rows[rows[before]]} and {log.table.rows[rows[after]]}"

    clock = share if odometer.time is None else odometer.time[rows]
    steps = np.diff(clock)
    jumps = np.flatnonzero(steps > 5 * np.median(steps[steps > 0])) if (steps > 0).any() else np.array([], int)
    # A jump that passes over no waypoint loses nothing.
    if len(jumps) and (widest := np.diff(share)[jumps].max()) > 1 / waypoints:
        at = jumps[np.diff(share)[jumps].argmax()]
        gap = f"there is a gap of {widest:.1%} of the lap {span(at, at + 1)}"
        if widest > _LONGEST_BRIDGE:
            piece.fault = gap
            return None
        warnings.warn(f"{where}: {gap}, which is bridged with a straight line.", stacklevel=3)

    # Of rows at one distance, as when it is logged in whole metres, the first is the one that reached it.
    reached = np.flatnonzero(np.diff(share, prepend=-np.inf) > 0)
    places = np.interp(positions, share[reached], reached)
    columns = {}
    for name, values in log.channels.items():
        known = np.flatnonzero(~np.isnan(values[rows]))
        if not len(known):
            columns[name] = np.full(waypoints, np.nan)
            notes["is empty"].append(name)
            continue
        columns[name] = np.interp(places, known, values[rows[known]])
        for before, after in _gaps(known, len(rows)):
            if share[after] - share[before] <= _LONGEST_BRIDGE or after - before <= 2:
                note = "has a gap {}, which is bridged with a straight line"
            elif name in odometer.sources:
                piece.fault = f"{name!r}, which gives the distance, has a gap {span(before, after)}"
                return None
            else:
                columns[name][(places >= before) & (places <= after)] = np.nan
                note = "has a gap {}, which is too long to bridge and stays empty"
            notes[note.format(span(before, after))].append(name)
    if notes:
        lines = [f"channel {', '.join(map(repr, channels))} {note}" for note, channels in notes.items()]
        more = f"; and {len(lines) - 3} more" if len(lines) > 3 else ""
        lines.sort(key=lambda line: "bridged" in line)  # the gaps that stay empty come first
        warnings.warn(f"{where}: {'; '.join(lines[:3])}{more}.", stacklevel=3)
    return pd.DataFrame(columns, pd.Index(positions, name="position"))


def _gaps(known: np.ndarray, count: int) -> list[tuple[int, int]]:
    """Return the rows on either side of each gap. The empty cells of a channel with a lower rate are not gaps."""
    edges = np.concatenate([[-1], known, [count]])
    steps = np.diff(edges)
    usual = np.median(steps) if len(known) > 10 else 1
    wide = np.flatnonzero(steps > (1 if usual == 1 else 3 * usual))
    return [(max(edges[at], 0), min(edges[at + 1], count - 1)) for at in wide]
