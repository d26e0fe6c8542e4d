"""Matching laps with their scores, from a sheet or from columns of the laps' own files."""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import pandas as pd

from tritlab.data import labels
from tritlab.data.names import fold
from tritlab.data.tables import Table, read_table
from tritlab.disk import StrPath
from tritlab.errors import InputError
from tritlab.laps import names
from tritlab.laps.channels import lap_name

_FILE = ("file", "filename", "file name", "file_name")


@dataclass(frozen=True)
class Scored:
    """Laps and what is known of each.

    Attributes:
        scores: a column for each kind.
        groups: laps of one group stay in one fold.
        verdicts: laps that were scored together, as an outing, share a number here.
        unscored: the laps that have no score.
    """

    laps: list[pd.DataFrame]
    scores: pd.DataFrame
    group: str | None = None
    groups: np.ndarray | None = None
    verdicts: np.ndarray | None = None
    unscored: Sequence[pd.DataFrame] = ()

    def shuffled(self, seed: int) -> "Scored":
        """Return the laps with each other's scores. Laps that were scored together stay so."""
        verdicts = np.arange(len(self.laps)) if self.verdicts is None else self.verdicts
        _, first, owner = np.unique(verdicts, return_index=True, return_inverse=True)
        rows = np.random.default_rng(seed).permutation(first)[owner]
        return replace(self, scores=self.scores.iloc[rows].reset_index(drop=True))


def match(
    laps: list[pd.DataFrame], path: StrPath | None, kinds: Sequence[str], group: str | None, **options: Any
) -> Scored:
    """Give each lap its scores and group. A lap without any score is set apart, with a warning."""
    table, rows = None, np.arange(len(laps))
    if path is None:
        source = ", ".join(dict.fromkeys(lap.attrs["file"] for lap in laps))
        scores = pd.DataFrame({kind: _own(laps, kind, "Give a sheet (--scores).") for kind in kinds or ["score"]})
    else:
        table = read_table(path, expect=["lap", *_FILE, "score", *kinds, *filter(None, [group])], **options)
        source, rows = table.source, _rows(laps, table)
        columns = dict.fromkeys(map(table.column, kinds or [_only_score(table, group)]))
        scores = pd.DataFrame({kind: _column(table, kind) for kind in columns}).reindex(rows)

    kept = scores.notna().any(axis=1).to_numpy()
    if not kept.any():
        raise InputError(
            f"{source} has a score for none of the laps, such as {lap_name(laps[0], 0)}. "
            "A sheet names laps in a column 'lap', a column 'file', or both."
        )
    for at in np.flatnonzero(~kept).tolist():
        warnings.warn(
            f"{lap_name(laps[at], at)} has no score in {source}, and serves only the first stages.", stacklevel=2
        )
    unscored = [lap for lap, keep in zip(laps, kept, strict=True) if not keep]
    laps, rows = [lap for lap, keep in zip(laps, kept, strict=True) if keep], rows[kept]

    if table is not None and "driver" in table:
        for lap, driver in zip(laps, table.text("driver")[rows], strict=True):
            if driver:
                others = {name: fact for name, fact in lap.attrs["facts"].items() if fold(name) != "driver"}
                lap.attrs["facts"] = others | {"driver": driver}

    groups = None
    if group and table is not None and group in table:
        groups = _one_spelling(table.text(group)[rows])
    elif group == "file" or (group is None and len(set(rows)) < len(rows)):
        # Laps that share a score would give it away to each other.
        group, groups = "file", np.array([lap.attrs["file"] for lap in laps], object)
    elif group:
        groups = _one_spelling(_own(laps, group, f"Nor has {source}." if path else ""))
    if groups is not None and pd.isna(groups).any():
        at = int(pd.isna(groups).argmax())
        raise InputError(f"{lap_name(laps[at], at)} has no {group!r} in {source}, so it belongs to no fold.")
    return Scored(laps, scores[kept].reset_index(drop=True), group, groups, rows, unscored)


def _keys(table: Table) -> tuple[str | None, str | None]:
    return next((table.column(name) for name in _FILE if name in table), None), names.find("lap", table.columns)


def _rows(laps: list[pd.DataFrame], table: Table) -> np.ndarray:
    """Return each lap's row in the sheet, or -1."""
    file_column, lap_column = _keys(table)
    if not file_column and not lap_column:
        raise InputError(f"{table.source} needs a column 'lap' or 'file', to say which laps the scores are for.")
    known: dict[tuple[str, str], list[int]] = defaultdict(list)
    for at, lap in enumerate(laps):
        files, number = _spellings(lap.attrs["file"]), _number(lap.attrs["lap"])
        keys = {(file, own) for file in files for own in ("", number or "1")}
        # Without a column of files, the column of laps may name a file.
        for key in keys | {("", name) for name in [number, *map(_number, files)] if name}:
            known[key].append(at)

    cells = [table.text(column) if column else [""] * len(table) for column in (file_column, lap_column)]
    rows, unused = np.full(len(laps), -1), []
    for row, (file, number) in enumerate(zip(*cells, strict=True)):
        where = f"{table.source}, row {table.rows[row]}"
        found = known.get((fold(PureWindowsPath(file).as_posix()) if file else "", _number(number)), [])
        if len(owners := list(dict.fromkeys(laps[at].attrs["file"] for at in found))) > 1:
            raise InputError(f"{where} could mean {owners[0]} or {owners[1]}. Tell them apart in a column 'file'.")
        for at in found:
            if rows[at] >= 0:
                raise InputError(f"{where} scores {lap_name(laps[at], at)} again, after row {table.rows[rows[at]]}.")
            rows[at] = row
        if not found:
            unused.append(str(table.rows[row]))
    if unused and (rows >= 0).any():
        listed = ", ".join(unused[:10]) + (", …" if len(unused) > 10 else "")
        warnings.warn(f"{table.source}: no lap was read for row {listed}.", stacklevel=3)
    return rows


def _spellings(file: str) -> set[str]:
    """Return the ways to name a file: with any number of its folders, and with or without its endings."""
    path = Path(file).absolute()
    endings = {path, path.with_suffix(""), path.with_suffix("").with_suffix("") if path.suffix == ".gz" else path}
    return {fold(Path(*one.parts[start:]).as_posix()) for one in endings for start in range(len(one.parts))}


def _number(name: str) -> str:
    """Spreadsheets drop the zeros of 007, and some programs add them to 7.0."""
    digits = name.removesuffix(".0")
    return str(int(digits)) if digits.isdecimal() else fold(name)


def _only_score(table: Table, group: str | None) -> str:
    if "score" in table:
        return "score"
    taken = {fold(name) for name in (*_keys(table), group, "driver") if name}
    others = [name for name in table.columns if fold(name) not in taken]
    if len(others) != 1:
        raise InputError(f"{table.source}: name the columns of scores (--score) among: {', '.join(table.columns)}.")
    return others[0]


def _column(table: Table, name: str) -> np.ndarray:
    if table.kind(name) == "text":
        return _one_spelling(table.text(name))
    return labels.scores(table.text(name), table.numbers(name), f"{table.source}, column {name!r}")


def _one_spelling(cells: Any) -> np.ndarray:
    """Let "Fast" and "fast" be one value, and an empty cell none."""
    first: dict[str, Any] = {"": None}
    return np.array([first.setdefault(fold(cell), cell) if isinstance(cell, str) else cell for cell in cells], object)


def _own(laps: list[pd.DataFrame], name: str, advice: str) -> list[Any]:
    """Return the one value that each lap's own file has for `name`, or None."""
    values, written = [], []
    for at, lap in enumerate(laps):
        found = [value for fact, value in lap.attrs["facts"].items() if fold(fact) == fold(name)]
        found += [value for column in lap if fold(column) == fold(name) for value in lap[column].dropna().unique()]
        if len(set(found)) > 1:
            raise InputError(f"{lap_name(lap, at)}: {name!r} changes within the lap.")
        values.append(found[0] if found else None)
        written.append(
            next((text for own, text in lap.attrs.get("written", {}).items() if fold(own) == fold(name)), "")
        )
    if all(value is None for value in values):
        raise InputError(f"{laps[0].attrs['file']} has no column {name!r} with one value a lap. {advice}".strip())
    if all(text or value is None for text, value in zip(written, values, strict=True)):
        named = labels.scores(written, np.array(values, float), f"{laps[0].attrs['file']}, column {name!r}")
        values = list(named) if named.dtype == object else values
    return list(_one_spelling(values))
