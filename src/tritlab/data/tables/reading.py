"""From a file as people save it to a `Table`."""

import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from tritlab.data.tables import formats, layout
from tritlab.data.tables.cells import TEXT, as_text, is_number
from tritlab.data.tables.table import Table
from tritlab.disk import StrPath
from tritlab.errors import FileError, InputError

_BLOCK = 500
_MAX_COLUMNS = 200_000
# The empty cells that short rows may leave out, under a header that ends in columns without a name.
_PADDING, _PADDING_A_ROW = 5_000_000, 100


def read_table(
    path: StrPath,
    *,
    expect: Sequence[str] = (),
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    header_row: int | None = None,
    comment: str | None = None,
    units: bool = False,
    repeats: bool = False,
) -> Table:
    """Read delimited text (plain, .gz, .bz2 or .xz), an xlsx workbook or a Parquet file.

    Args:
        path: the file.
        expect: names that the header is likely to hold. They help to find it, and none is required.
        separator: the character between cells, or "tab"; found unless given.
        decimal: the decimal mark, "." or ","; found unless given.
        encoding: the text encoding; found unless given.
        sheet: the name of a workbook's sheet; found unless given.
        header_row: the header's row, counted from 1; found unless given.
        comment: lines of a text file that start with this are passed over.
        units: rows of settings above the header and of units under it are expected, and draw no warning.
        repeats: a name may recur, and becomes "speed", "speed (2)" and so on. Otherwise that is an error.
    """
    path = Path(path)
    separator = {"tab": "\t", "\\t": "\t"}.get(separator or "", separator)
    if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
        raise InputError(f"the separator must be one character or 'tab', not {separator!r}.")
    if decimal not in (None, ".", ","):
        raise InputError(f"the decimal mark must be '.' or ',', not {decimal!r}.")

    suffix = path.suffix.lower()
    if suffix in (".xls", ".xlsb", ".ods", ".numbers"):
        raise FileError(f"{path}: {suffix} workbooks are not read. Save it as xlsx or CSV.")
    if suffix in (".parquet", ".pq"):
        header, columns = formats.parquet_columns(path)
        if not columns or not len(columns[0]):
            raise InputError(f"{path} has no rows of data.")
        cells = dict(zip(_names(str(path), header, repeats), columns, strict=True))
        table = Table(str(path), cells, np.arange(1, len(columns[0]) + 1))
    elif suffix in (".xlsx", ".xlsm"):
        values, sheet = formats.workbook_rows(path, expect, sheet)
        table = _cut(f"{path}, sheet {sheet!r}", iter(values), object, expect, header_row, units, repeats)
    else:
        rows, separator = formats.text_rows(path, expect, separator, encoding, comment)
        table = _cut(str(path), rows, TEXT, expect, header_row, units, repeats)
        # Semicolons are what spreadsheets write where 1.234 means more than a thousand.
        table.likely_decimal = None if separator == ";" else "."
    table.decimal = decimal
    return table


def table_of(source: str, rows: Iterator[list[str]], *, header_row: int, units: bool, repeats: bool) -> Table:
    """Return the table in rows of text that the caller has split. The keywords are `read_table`'s."""
    return _cut(source, rows, TEXT, (), header_row, units, repeats)


def _cut(
    source: str,
    rows: Iterator[list[Any]],
    dtype: Any,
    expect: Sequence[str],
    header_row: int | None,
    units: bool,
    repeats: bool,
) -> Table:
    """Cut the table out of a sheet's rows."""
    head = list(islice(rows, layout.HEAD + max(header_row or 0, 0)))
    if max(map(len, head), default=0) > _MAX_COLUMNS:
        raise FileError(f"{source} has more than {_MAX_COLUMNS:,} columns, which is past the limit.")
    shown = [[as_text(cell) for cell in row] for row in head]
    if not any(map(any, shown)):
        raise InputError(f"{source} is empty.")
    at = layout.find_header(shown, expect) if header_row is None else header_row - 1
    if not 0 <= at < len(shown) or not any(shown[at]):
        raise InputError(f"{source}: row {header_row} holds nothing, so it cannot be the header.")
    header = shown[at]
    if header_row is None and all(is_number(cell) for cell in header if cell):
        raise InputError(f"{source}, row {at + 1}: there are numbers where the header should be. Add a row of names.")

    grid, numbers = _grid(source, header, enumerate(chain(head[at + 1 :], rows), at + 2), dtype)
    start = layout.count_unit_rows([[as_text(cell) for cell in row] for row in grid[:20]], units)
    if not units:
        above = [number for number, row in enumerate(shown[:at], 1) if layout.is_like_data(row, header)]
        if above and header_row is None:
            warnings.warn(
                f"{source}: the header is taken to be row {at + 1} (--header-row), so row {above[0]} is not read.",
                stacklevel=3,
            )
        for number in numbers[:start]:
            warnings.warn(f"{source}: row {number} is read as units, not as data.", stacklevel=3)
    stop = len(grid)
    if stop > start + 1 and _ends_in_totals(grid):
        warnings.warn(f"{source}: row {numbers[-1]} holds totals, and is left out.", stacklevel=3)
        stop -= 1

    names = _names(source, header, repeats)
    kept = [index for index, name in enumerate(header) if name or (grid[start:stop, index] != "").any()]
    return Table(
        source,
        {names[index]: grid[start:stop, index] for index in kept},
        numbers[start:stop],
        preamble=[row for row in shown[:at] if any(row)],
        units={names[index]: tuple(map(as_text, grid[:start, index])) for index in kept},
        unnamed=tuple(names[index] for index in kept if not header[index]),
    )


def _grid(
    source: str, header: Sequence[str], rows: Iterable[tuple[int, list[Any]]], dtype: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows that are not blank as a matrix as wide as the header, and their numbers."""
    width = len(header)
    named = max(index for index, name in enumerate(header) if name) + 1

    def aligned() -> Iterator[tuple[int, list[Any]]]:
        padding = 0
        for number, row in rows:
            if len(row) == width:
                yield number, row
            elif any(map(as_text, row)):
                if len(row) < named or any(map(as_text, row[width:])):
                    cause = "A cell is missing" if len(row) < named else "A cell with the separator in it needs quotes"
                    raise InputError(
                        f"{source}, row {number} has {len(row)} cell(s), and the header {named}. "
                        f"{cause}, or the row is not part of the table."
                    )
                padding += width - len(row) - _PADDING_A_ROW
                if padding > _PADDING:
                    raise FileError(f"{source} is past the limit of empty cells. Delete the columns without a name.")
                yield number, (row + [""] * width)[:width]

    # Python's strings take four times the memory of NumPy's, so only a block of rows exists as such at a time.
    blocks, numbers, remaining = [], [], aligned()
    while batch := list(islice(remaining, _BLOCK)):
        block = np.array([row for _, row in batch], dtype)
        block = np.strings.strip(block) if dtype == TEXT else np.frompyfunc(_stripped, 1, 1)(block)
        filled = (block != "").any(axis=1)
        # Stored by column, since that is how it is read.
        blocks.append(np.asfortranarray(block if filled.all() else block[filled]))
        numbers.append(np.array([number for number, _ in batch])[filled])
    if not sum(map(len, blocks)):
        raise InputError(f"{source} has a header but no rows of data.")
    return np.concatenate(blocks), np.concatenate(numbers)


def _stripped(cell: Any) -> Any:
    return cell.strip() if isinstance(cell, str) else cell


def _ends_in_totals(grid: np.ndarray) -> bool:
    first = int((grid[-1] != "").argmax())
    return layout.is_totals_label(as_text(grid[-1, first])) and not (grid[:-1, first] == grid[-1, first]).any()


def _names(source: str, header: Sequence[str], repeats: bool) -> list[str]:
    names: dict[str, None] = {}
    seen: Counter[str] = Counter()
    for position, cell in enumerate(header, 1):
        name = stem = " ".join(cell.split()) or f"column {position}"
        seen[stem] += 1
        while name in names:
            if not repeats:
                first = list(names).index(name) + 1
                raise InputError(f"{source}: columns {first} and {position} are both named {name!r}. Rename one.")
            name = f"{stem} ({seen[stem]})"
            if name in names:
                seen[stem] += 1
        names[name] = None
    return list(names)
