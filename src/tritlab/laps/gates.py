"""Where a GPS path crosses the start and finish line, and choosing that line for a log that has none."""

import numpy as np

from tritlab.laps.tracks import in_metres

Line = tuple[float, float]  # the latitude and longitude of a point on it

_FARTHEST, _WIDTH = 30.0, 15.0  # metres: from the point to the nearest pass, and from that to the others
_SHORTEST_LAP = 100.0
_CANDIDATES = 60


def crossings(path: np.ndarray, line: Line) -> np.ndarray:
    """Return the places among the rows, with their fractions, where the car passes a point in the usual direction."""
    points = in_metres(path, np.array(line))
    steps = np.diff(points, axis=0)
    lengths = np.hypot(*steps.T)
    shares = -(points[:-1] * steps).sum(axis=1) / lengths.clip(1e-9) ** 2
    apart = np.hypot(*(points[:-1] + shares.clip(0, 1)[:, None] * steps).T)
    # A parked car's fixes wander, and a receiver that is slower than its logger repeats them.
    moving = lengths > np.quantile(lengths[lengths > 0], 0.9) / 10
    if (nearest := apart[moving].min()) > _FARTHEST:
        return np.empty(0)
    near = np.flatnonzero(moving & (apart <= nearest + _WIDTH))
    headings = steps[near] / lengths[near, None]
    near = near[headings @ headings[apart[near].argmin()] > 0.5]
    passes = np.split(near, np.flatnonzero(np.diff(lengths.cumsum()[near]) > _SHORTEST_LAP) + 1)
    rows = np.array([rows[apart[rows].argmin()] for rows in passes])
    # A file may begin just after the line, or end just before it.
    first, last = np.flatnonzero(moving)[[0, -1]]
    rows = rows[~((rows == first) & (shares[rows] < -1)) & ~((rows == last) & (shares[rows] > 2))]
    return rows + shares[rows].clip(0, 1)


def likeliest_line(path: np.ndarray, speeds: np.ndarray) -> Line | None:
    """Return the fastest of the points that give most whole laps, or None if the path is hardly longer than a lap."""
    along = np.concatenate([[0], np.hypot(*np.diff(in_metres(path, path[0]), axis=0).T).cumsum()])

    def merit(row: int) -> tuple[int, float]:
        laps = np.diff(np.interp(crossings(path, tuple(path[row])), np.arange(len(along)), along))
        if not len(laps) or along[-1] < 1.2 * np.median(laps):
            return 0, 0.0
        return int(np.sum(np.abs(laps / np.median(laps) - 1) < 0.1)), float(speeds[row])

    parts = np.split(np.arange(len(path)), np.searchsorted(along, np.linspace(0, along[-1], _CANDIDATES + 1)[1:-1]))
    merits = {row: merit(row) for row in (int(rows[speeds[rows].argmax()]) for rows in parts if len(rows))}
    best = max(merits, key=merits.__getitem__)
    return (round(float(path[best, 0]), 6), round(float(path[best, 1]), 6)) if merits[best][0] else None
