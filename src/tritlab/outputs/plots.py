"""The formats that a plot is written in, and the mark by which a file is known as one of tritlab's."""

import re
from pathlib import Path

from tritlab.errors import InputError

_MARK = "Made with tritlab"
_MARK_KEYS = {"png": "Software", "svg": "Creator", "pdf": "Creator"}
#: The key and the text in a predicted mask's PNG file.
MASK_MARK = "Software", "A mask predicted by tritlab"
_MAX_BYTES = 2**26

#: The first release left Matplotlib's own mark. Its plots have these sizes in inches, and a PNG 110 dots to each.
_UNMARKED_SIZES = [(4.8, 3), (5.4, 3), (6, 3), (8, 3.2), (8.4, 2.5), (8.4, 2.8), (8.4, 3)]
_UNMARKED_SIZES += [(8, 0.5 + 1.7 * rows) for rows in range(1, 40)]
_UNMARKED_DPI = 110
_POINTS = rb'<svg [^>]*?width="(\d+\.?\d*)pt" height="(\d+\.?\d*)pt"|/MediaBox \[ 0 0 (\d+\.?\d*) (\d+\.?\d*) \]'


def format_of(path: Path) -> str:
    """Return the format that a plot's name asks for."""
    if (name := path.suffix[1:].lower()) not in _MARK_KEYS:
        raise InputError(f"cannot draw to {path}: its name must end in .png, .svg or .pdf.")
    return name


def metadata(path: Path) -> dict[str, str]:
    """Return the mark, as `savefig` takes it."""
    return {_MARK_KEYS[format_of(path)]: _MARK}


def is_ours(path: Path) -> bool:
    """Tell whether a command drew this file."""
    with path.open("rb") as file:
        data = file.read(_MAX_BYTES)
    mark = _MARK.encode()
    if any(form % mark in data for form in (b"tEXtSoftware\0%s", b"<dc:title>%s</dc:title>", b"/Creator (%s)")):
        return True
    if b"Matplotlib v" not in data:
        return False
    if data.startswith(b"\x89PNG"):
        width, height = (int.from_bytes(data[at : at + 4]) / _UNMARKED_DPI for at in (16, 20))
        is_plain = b"pHYs" + round(_UNMARKED_DPI / 0.0254).to_bytes(4) in data
    else:
        pages = [[float(side) / 72 for side in sides if side] for sides in re.findall(_POINTS, data)]
        width, height = pages[0] if pages else (0, 0)
        is_plain = len(pages) == 1
    return is_plain and any(abs(width - across) + abs(height - down) < 0.02 for across, down in _UNMARKED_SIZES)
