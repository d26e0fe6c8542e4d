"""Cutting a log into laps, by beacon, lap number, distance or GPS, and telling which of them are complete."""

import warnings
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd

from tritlab.errors import InputError
from tritlab.laps import gates, names, tracks
from tritlab.laps.odometer import Odometer

# A lap that the file's start or end cuts short differs from a whole one by nothing but its length.
_EDGE_TOLERANCE = 0.03
_RACING_PACE = 0.85  # of the best lap's mean speed. A slower lap may have gone through the pits, and is not the norm


@dataclass
class Piece:
    """The rows between two crossings of the line, or between one and an end of the file.

    Attributes:
        name: the lap's number, or "" if the file is one lap.
        along: each row's distance.
        start: the distance at which the lap begins.
        stop: the distance at which it ends.
        inner: the file shows both crossings.
        fault: why this is no complete lap, or "".
    """

    name: str
    rows: np.ndarray
    along: np.ndarray
    start: float
    stop: float
    inner: bool
    fault: str = ""

    @property
    def length(self) -> float:
        """The distance covered."""
        return self.stop - self.start


def cut(odometer: Odometer, lap: str | None, lap_length: float | None, line: gates.Line | None) -> list[Piece]:
    """Return all pieces of a log in order, each incomplete one with its fault."""
    log = odometer.log
    rows = np.arange(len(log.table))
    column = lap or names.find("lap", log.table.columns)
    labels = log.table.text(column) if column else np.array([""], object)
    if lap_length is not None:
        along = odometer.along(rows)
        count = int((along[-1] - along[0]) / lap_length + 0.005)
        pieces = _between(along, along, along[0] + lap_length * np.arange(count + 1), "the last whole lap")
    elif log.beacons and odometer.time is not None and not lap:
        step = 1.5 * np.ptp(odometer.time) / len(rows)
        seen = [time for time in log.beacons if odometer.time[0] - step <= time <= odometer.time[-1] + step]
        pieces = _between(odometer.along(rows), odometer.time, np.array(seen), "the last beacon in the data")
    elif len(set(labels)) > 1:
        pieces = _by_label(odometer, labels)
    elif not len(odometer.resets()) and (passes := _by_gps(odometer, line)):
        pieces = passes
    else:
        # A lap counter that never moves marks nothing, though it names a file's only lap.
        parts = np.split(rows, odometer.resets())
        # A few rows from the laps before and after often frame an export of one lap.
        kept = [at for at, part in enumerate(parts) if len(part) > len(rows) / len(parts) / 50]
        pieces = [
            _piece(odometer, str(number) if len(kept) > 1 else labels[0], parts[at], 0 < at < len(parts) - 1)
            for number, at in enumerate(kept, 1)
        ]
        if log.outing and len(parts) == 1 and labels[0] in ("", "0"):
            pieces[0].fault = "nothing marks the laps of this outing (--lap or --lap-length)"
    for piece in pieces:
        if not piece.fault and any(mask[piece.rows[1:-1]].any() for mask in log.in_pits):
            piece.fault = "it goes through the pit lane"
    _judge(odometer, [piece for piece in pieces if not piece.fault])
    return pieces


def _piece(odometer: Odometer, name: str, rows: np.ndarray, inner: bool) -> Piece:
    along = odometer.along(rows)
    return Piece(name, rows, along, float(along[0]), float(along[-1]), inner)


def _by_gps(odometer: Odometer, given: gates.Line | None) -> list[Piece]:
    """Cut at the logger's line, the user's, or a likely one. Return nothing if the path is no more than a lap."""
    log, path = odometer.log, tracks.path_of(odometer.log.channels)
    if path is None:
        return []
    rows, line = np.arange(len(path)), log.line or given
    along = odometer.along(rows)
    marks = gates.crossings(path, line) if line else np.empty(0)
    if not len(marks):
        line = gates.likeliest_line(path, np.gradient(along) if odometer.speed is None else odometer.speed)
        if line is None:
            return []
        marks = gates.crossings(path, line)
        cause = "the car never passes the line that was given" if log.line or given else "nothing marks the laps"
        place = f"{line[0]},{line[1]}"
        warnings.warn(f"{log.source}: {cause}, so laps are cut at {place}. Give another --line.", stacklevel=4)
    elif len(marks) < 2 and not log.outing:
        return []
    log.line, log.outing = line, True
    return _between(along, rows, marks, "the last crossing of the line", "crossing of the line")


def _between(along: np.ndarray, clock: np.ndarray, marks: np.ndarray, last: str, mark: str = "beacon") -> list[Piece]:
    """Cut where `clock` passes each mark. A lap takes the row on either side, so that its ends can be interpolated."""
    pieces = []
    for number, (begin, end) in enumerate(pairwise([-np.inf, *marks, np.inf])):
        first, final = np.searchsorted(clock, [begin, end])
        rows = np.arange(max(first - 1, 0), min(final + 1, len(clock)))
        start, stop = np.interp([begin, end], clock, along)
        inner = 0 < number < len(marks)
        fault = ""
        if not inner:
            fault = f"it follows {last}" if number else f"it ends at the first {mark}"
        if inner or len(rows) > 3:
            pieces.append(Piece(str(number), rows, along[rows], start, stop, inner, fault))
    if not len(marks):
        for piece in pieces:
            piece.fault = "no beacon lies within the data"
    return pieces


def _by_label(odometer: Odometer, labels: np.ndarray) -> list[Piece]:
    codes, _ = pd.factorize(labels)
    runs = np.split(np.arange(len(codes)), np.flatnonzero(np.diff(codes)) + 1)
    if len(runs) > len(codes) / 3:
        # The table is sorted by something else, such as distance.
        runs = np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1])
    elif all(len(run) == 1 for run in runs if labels[run[0]]) and not labels[-1]:
        raise InputError(f"{odometer.log.source}: only one row of each lap has its number. Fill the lap column down.")
    seen: Counter[str] = Counter()
    pieces = []
    for at, rows in enumerate(runs):
        label = labels[rows[0]]
        seen[label] += 1
        name = label if seen[label] == 1 or not label else f"{label} ({seen[label]})"
        pieces.append(_piece(odometer, name, rows, 0 < at < len(runs) - 1))
        if not label:
            pieces[-1].fault = "there is no lap number"
    if again := [label for label, count in seen.items() if label and count > 1]:
        warnings.warn(
            f"{odometer.log.source}: lap {again[0]} occurs again after other rows, and is then named '{again[0]} (2)'.",
            stacklevel=4,
        )
    return pieces


def _judge(odometer: Odometer, pieces: list[Piece]) -> None:
    """Give a fault to each piece that does not go once round the track."""
    if all(len(piece.rows) == 1 for piece in pieces):
        return
    inner = [piece for piece in pieces if piece.inner and piece.length > 0]
    if odometer.unit == "lap":
        usual = 1.0
    elif odometer.log.outing and inner:
        usual = _commonest([piece.length for piece in _at_pace(odometer, inner)], longer=False)
    else:
        usual = _commonest([piece.length for piece in _at_pace(odometer, pieces)], longer=True)
    for piece in pieces:
        # Neither the first row nor the last need lie on the line.
        slack = min(2 / len(piece.rows), 0.2)
        tolerance = _EDGE_TOLERANCE
        if piece.inner and odometer.unit != "lap":
            tolerance = tracks.ROUGH_TOLERANCE if odometer.log.outing else tracks.LENGTH_TOLERANCE
        if piece.length <= 0:
            piece.fault = "the distance does not grow"
        elif abs(piece.length / usual - 1) > tolerance + slack:
            piece.fault = f"it is {piece.length / usual:.0%} of a lap long, so incomplete or from another track"
        elif odometer.log.outing and not piece.inner and not _closes(odometer, piece):
            piece.fault = "it does not end where it began"
        elif odometer.unit == "lap" and abs(piece.start) < tolerance + slack:
            piece.start, piece.stop = 0.0, 1.0
        elif abs(piece.length / usual - 1) > tracks.LENGTH_TOLERANCE + slack:
            warnings.warn(
                f"{odometer.log.source}: lap {piece.name} runs from line to line, but measures "
                f"{piece.length / usual:.0%} of a lap. Its waypoints may be misplaced.",
                stacklevel=4,
            )


def _at_pace(odometer: Odometer, pieces: list[Piece]) -> list[Piece]:
    """Return the pieces less those between two crossings that are much slower than the best such."""
    if odometer.time is None:
        return pieces
    paces = [
        piece.length / (np.ptp(odometer.time[piece.rows]) or np.inf) if piece.inner else np.nan for piece in pieces
    ]
    typical = np.median([piece.length for piece in pieces])
    best = np.fmax.reduce(
        [pace if piece.length > typical / 2 else np.nan for pace, piece in zip(paces, pieces, strict=True)]
    )
    return [piece for pace, piece in zip(paces, pieces, strict=True) if not pace < _RACING_PACE * best]


def _commonest(lengths: list[float], longer: bool) -> float:
    """Return the length that most laps have. A file's ends make laps too short, and a missed beacon too long."""
    values = np.sort(lengths)
    first = np.searchsorted(values, values * (1 - _EDGE_TOLERANCE))
    end = np.searchsorted(values, values * (1 + _EDGE_TOLERANCE), side="right")
    say = np.concatenate([[0], np.cumsum(values ** (0.5 if longer else 0))])
    best = np.argmax(say[end] - say[first])
    return float(np.median(values[first[best] : end[best]]))


def _closes(odometer: Odometer, piece: Piece) -> bool:
    path = tracks.path_of({name: values[piece.rows] for name, values in odometer.log.channels.items()})
    if path is None:
        return True
    points = tracks.in_metres(path, path[0])
    return bool(np.hypot(*points[-1]) < _EDGE_TOLERANCE * tracks.path_length(points))
