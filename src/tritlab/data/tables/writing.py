"""Writing a result table in which users' text stays text."""

import io
import re
import zipfile
from pathlib import Path
from typing import Any

import pandas as pd

from tritlab.disk import StrPath, write_atomic
from tritlab.errors import InputError
from tritlab.outputs.tables import ending

_FORMULA = re.compile(r"(?![+-]\d+(\.\d+)?\Z)(\s*[=+\-@]|[\t\r])")


def write_table(path: StrPath, frame: pd.DataFrame) -> None:
    """Write `frame` atomically, as CSV, xlsx or Parquet by the ending of `path`."""
    suffix = ending(Path(path))
    data = io.BytesIO()
    if suffix == ".csv":
        # Excel reads a CSV as UTF-8 only after a byte-order mark.
        frame.astype(object).map(_defused).rename(columns=_defused).to_csv(data, index=False, encoding="utf-8-sig")
    elif suffix == ".xlsx":
        _write_workbook(path, data, frame)
    else:
        frame.to_parquet(data, index=False)
    write_atomic(path, data.getvalue())


def _defused(cell: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def _write_workbook(path: StrPath, data: io.BytesIO, frame: pd.DataFrame) -> None:
    import openpyxl
    from openpyxl.worksheet._writer import WorksheetWriter
    from openpyxl.writer.excel import ExcelWriter

    class InMemory(ExcelWriter):
        """openpyxl's own goes through a scratch file, and on a full disk fails again when it is collected."""

        def write_worksheet(self, sheet: Any) -> None:
            writer = WorksheetWriter(sheet, io.BytesIO())
            writer.write()
            archive.writestr(sheet.path[1:], writer.read())
            self.manifest.append(sheet)

    book = openpyxl.Workbook()
    try:
        for row in [frame.columns, *frame.astype(object).where(frame.notna(), None).itertuples(index=False)]:
            book.active.append(list(row))
    except openpyxl.utils.exceptions.IllegalCharacterError as error:
        raise InputError(f"cannot write {path}: xlsx cannot hold a cell's control characters. Write a CSV.") from error
    for row in book.active.rows:
        for cell in row:
            if isinstance(cell.value, str):
                cell.data_type = "s"
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        InMemory(book, archive).save()
