"""A user's TOML file: a recipe, or a device."""

import io
import re
import tomllib
from pathlib import Path
from typing import Any

from tritlab.disk import file_errors
from tritlab.errors import FileError
from tritlab.store import check_depth

_MAX_BYTES = 2**20
# A key of hundreds of parts. tomllib's time and memory grow with the square of their number.
_LONG_KEY = re.compile(rb"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){100}""")


def read_toml(path: Path) -> dict[str, Any]:
    """Read a file's table. A byte-order mark, as Windows writes one, is passed over."""
    with file_errors("read", path), path.open("rb") as file:
        data = file.read(_MAX_BYTES + 1)
    if len(data) > _MAX_BYTES:
        raise FileError(f"{path} has more than {_MAX_BYTES:,} bytes, which is past the limit for a TOML file.")
    too_deep = FileError(f"{path} nests so deeply that it is past the limit.")
    if _LONG_KEY.search(data):
        raise too_deep
    try:
        text = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read()
        table = tomllib.loads(text)
    except UnicodeDecodeError as error:
        raise FileError(f"{path} is not UTF-8 text, as TOML must be. Save it again as UTF-8.") from error
    except ValueError as error:
        raise FileError(f"{path} is not valid TOML: {error}.{_culprit(text, str(error))}") from error
    except RecursionError as error:
        raise too_deep from error
    check_depth(path, table)
    return table


def _culprit(text: str, message: str) -> str:
    """Quote the line that a message names, in ASCII, so that look-alikes of spaces and quotation marks show."""
    if not (number := re.search(r"at line (\d+)", message)):
        return ""
    line = text.split("\n")[int(number[1]) - 1]
    advice = " Write a path with backslashes in 'single quotes'." if "\\" in line else ""
    return f" It reads {line[:80]!a}.{advice}"
