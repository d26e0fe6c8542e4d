"""The cells of each kind of file, before anything is known of their meaning."""

import csv
import io
import warnings
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, Any
from zipfile import BadZipFile

import chardet
import numpy as np
import pandas as pd

from tritlab.data import packed
from tritlab.data.names import fold
from tritlab.data.tables.cells import as_text
from tritlab.data.tables.layout import HEAD, find_separator, names_found
from tritlab.disk import file_errors
from tritlab.errors import FileError, InputError, require, unknown

# Among all code pages, the few accents of a numeric table are not enough to tell which one it is.
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "cp1252"]
_MAX_CELLS = 50_000_000  # of a sheet
_ROW_CELLS = 32  # what a row counts for at least; the 2²⁰ of a full sheet then keep within the limit


def text_lines(path: Path, encoding: str | None = None, comment: str | None = None) -> Callable[[], Iterator[str]]:
    """Return a function that yields a text file's lines from the top, with a comment as an empty line."""
    with packed.unpacked(path) as file:
        data = file.read()
    if not data:
        raise InputError(f"{path} is empty.")
    encoding = encoding or chardet.detect(data, max_bytes=len(data), include_encodings=_ENCODINGS)["encoding"]
    if encoding is None:
        raise FileError(f"{path} is not a text table. Save it as CSV, xlsx or Parquet, with that ending.")

    def lines() -> Iterator[str]:
        try:
            for line in io.TextIOWrapper(io.BytesIO(data), encoding, newline=""):
                yield "\n" if comment and line.startswith(comment) else line.removeprefix("\ufeff")
        except (UnicodeError, LookupError) as error:
            raise InputError(
                f"{path} cannot be read as {encoding} ({error}). Name its encoding (--encoding)."
            ) from error

    return lines


def text_rows(
    path: Path, expect: Sequence[str], separator: str | None, encoding: str | None, comment: str | None
) -> tuple[Iterator[list[str]], str]:
    """Return the rows of a delimited text file, with a comment as an empty row, and its separator."""
    lines = text_lines(path, encoding, comment)

    def rows() -> Iterator[list[str]]:
        done = 0
        try:
            for row in csv.reader(lines(), delimiter=chosen, skipinitialspace=True, strict=True):
                yield row
                done += 1
        except csv.Error as error:
            raise InputError(f"{path}, row {done + 1}: a quotation mark is misplaced or unclosed ({error}).") from error

    chosen = separator or find_separator([line[: csv.field_size_limit()] for line in islice(lines(), HEAD)], expect)
    return rows(), chosen


def workbook_rows(path: Path, expect: Sequence[str], sheet: str | None) -> tuple[list[list[Any]], str]:
    """Return the values on a workbook's sheet, in rows of one length, and the sheet's name."""
    openpyxl = require("openpyxl", "tables")
    with file_errors("read", path):
        data = path.read_bytes()
    try:
        packed.check_zip(path, "save it as CSV")
        with warnings.catch_warnings():
            # openpyxl warns of styles and extensions that it would lose on saving.
            warnings.filterwarnings("ignore", module="openpyxl")
            book, formulas = (
                openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=values) for values in (True, False)
            )
            for page in book.worksheets + formulas.worksheets:
                # Some programs record a wrong size, which would cut rows off.
                page.reset_dimensions()
            name = _choose_sheet(path, book, expect, sheet)
            rows = [list(row) for row in _bounded(path, book[name].values)]
            if any(None in row for row in rows):
                _refuse_uncomputed(path, book[name], formulas[name])
    except InputError:
        raise
    except (BadZipFile, zlib.error, EOFError, LookupError, OSError, SyntaxError, ValueError, TypeError) as error:
        raise FileError(f"{path} is not an xlsx workbook, or is damaged or locked by a password ({error}).") from error
    # A cell that was only formatted, perhaps in the sheet's far corner, is no part of the table.
    widths = [max((at + 1 for at, cell in enumerate(row) if cell is not None), default=0) for row in rows]
    width = max(widths, default=0)
    rows = rows[: max((at + 1 for at, own in enumerate(widths) if own), default=0)]
    if len(rows) * width > _MAX_CELLS:
        raise _too_many_cells(path)
    return [["" if cell is None else cell for cell in row[:width]] + [""] * (width - len(row)) for row in rows], name


def _bounded(path: Path, rows: Iterable[Sequence[Any]]) -> Iterator[Sequence[Any]]:
    """Stop a sheet whose few cells lie so far apart that the empty ones between them have no end."""
    cells = 0
    for row in rows:
        cells += max(len(row), _ROW_CELLS)
        if cells > _MAX_CELLS:
            raise _too_many_cells(path)
        yield row


def _too_many_cells(path: Path) -> FileError:
    return FileError(
        f"{path}: the sheet spans more than {_MAX_CELLS:,} cells, which is past the limit. "
        "Delete any stray cells far from the table, or save it as CSV."
    )


def _choose_sheet(path: Path, book: Any, expect: Sequence[str], sheet: str | None) -> str:
    pages = {page.title: page for page in book.worksheets}
    if sheet is not None:
        for name in pages:
            if fold(name) == fold(sheet):
                return name
        raise InputError(f"{path}: {unknown('sheet', sheet, pages)}")
    heads = {
        name: [[as_text(cell) for cell in row] for row in islice(page.values, HEAD)] for name, page in pages.items()
    }
    merits = {name: (names_found(head, expect), any(map(any, head))) for name, head in heads.items()}
    most = max(merits.values())
    best = [name for name, merit in merits.items() if merit == most]
    if len(best) > 1 and merits[best[0]][1]:
        raise InputError(f"{path}: the table may be on sheet {' or '.join(map(repr, best))}. Name one (--sheet).")
    return best[0]


def _refuse_uncomputed(path: Path, values: Any, formulas: Any) -> None:
    for shown, written in zip(values.rows, formulas.rows, strict=True):
        for value, cell in zip(shown, written, strict=True):
            # A formula whose result is "" has no value either, but is typed as text.
            if cell.data_type == "f" and value.value is None and value.data_type == "n":
                raise InputError(
                    f"{path}, sheet {values.title!r}, cell {cell.coordinate}: the formula has no stored result. "
                    "Open the workbook in a spreadsheet program and save it."
                )


def parquet_columns(path: Path) -> tuple[list[str], list[np.ndarray]]:
    """Return the names and the columns of a Parquet file."""
    arrow = require("pyarrow", "tables")
    try:
        with file_errors("read", path), path.open("rb") as file:
            _check_parquet(path, file)
            # Without the nullable types, a column of long identifiers with one gap would be rounded to floats.
            frame = pd.read_parquet(file, dtype_backend="numpy_nullable")
    except arrow.ArrowException as error:
        raise FileError(f"{path} is not a Parquet file, or is damaged or cut short ({error}).") from error
    frame = frame.reset_index([name for name in frame.index.names if name is not None and name not in frame])
    return [as_text(name) for name in frame.columns], [_plain(column) for _, column in frame.items()]


def _check_parquet(path: Path, file: IO[bytes]) -> None:
    """Refuse a bomb: of compressed pages, of runs of one value, or of many copies of one long word."""
    from pyarrow import compute, parquet

    facts, size = parquet.read_metadata(file), 0
    for group in map(facts.row_group, range(facts.num_row_groups)):
        chunks = map(group.column, range(group.num_columns))
        size += sum(max(chunk.total_uncompressed_size, 8 * chunk.num_values) for chunk in chunks)
    check = partial(packed.check_growth, path, path.stat().st_size, way_out="save it as CSV")
    check(size)
    worded = [column.path for column in facts.schema if column.physical_type == "BYTE_ARRAY"]
    for batch in parquet.ParquetFile(file, read_dictionary=worded).iter_batches(columns=worded):
        for column in batch.columns:
            if hasattr(column, "dictionary"):
                size += compute.sum(compute.binary_length(column.dictionary).take(column.indices)).as_py() or 0
        check(size)


def _plain(column: pd.Series) -> np.ndarray:
    if column.dtype.kind == "f":
        return column.to_numpy(column.dtype.type, na_value=np.nan)
    if column.dtype.kind in "biu" and not column.hasnans:
        return column.to_numpy(column.dtype.type)
    cells = column.to_numpy(object, na_value="")
    if column.dtype != object:
        return cells
    return np.array(
        [cell if np.ndim(cell) == 0 and not isinstance(cell, dict) else str(cell) for cell in cells], object
    )
