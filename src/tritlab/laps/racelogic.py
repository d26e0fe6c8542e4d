"""Racelogic's VBO files: sections in square brackets, of which [data] has a row of numbers for each sample."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from tritlab.data.tables import Table
from tritlab.data.tables.formats import text_lines
from tritlab.data.tables.reading import table_of
from tritlab.errors import InputError


def is_vbo(path: Path) -> bool:
    """Say whether a file is named as one, packed or not."""
    return ".vbo" in [suffix.lower() for suffix in path.suffixes[-2:]]


def read_vbo(path: Path, encoding: str | None) -> Table:
    """Return the data. Each line of the other sections is a row of the preamble, after its section's name."""
    sections: dict[str, list[list[str]]] = defaultdict(list)
    rows: list[list[str]] = []
    section = ""
    for line in map(str.strip, text_lines(path, encoding)()):
        rows.append([])
        if line.startswith("[") and line.endswith("]"):
            section = line[1:-1].casefold()
        elif line and section == "data":
            rows[-1] = line.split()
        elif line:
            sections[section].append(line.split())
    if not sections["column names"] or not any(rows):
        raise InputError(f"{path} is no VBO file: it lacks [column names] or [data].")
    rows[0] = [name for line in sections["column names"] for name in line]
    table = table_of(str(path), iter(rows), header_row=1, units=True, repeats=True)
    table.preamble = [["format", "vbo"], *([name, *line] for name, lines in sections.items() for line in lines)]
    return table


def seconds_of(clock: np.ndarray) -> np.ndarray:
    """Return times that are written as HHMMSS.ss, in seconds that run on past midnight."""
    seconds = clock // 10_000 * 3600 + clock // 100 % 100 * 60 + clock % 100
    return seconds + 86_400 * np.cumsum(np.diff(seconds, prepend=seconds[0]) < -43_200)


def degrees_of(latitude: np.ndarray, longitude: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a position that is written in minutes of arc, with west positive."""
    return latitude / 60, -longitude / 60
