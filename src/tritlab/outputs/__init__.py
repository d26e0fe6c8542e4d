"""The one rule for what a command writes: it replaces only a file of the kind that it writes, and never an input."""

import os
from collections.abc import Iterable
from pathlib import Path

from tritlab import disk
from tritlab.errors import FileError, InputError
from tritlab.outputs.kinds import Kind


def check(inputs: Iterable[disk.StrPath | None], *outputs: tuple[disk.StrPath | None, Kind]) -> None:
    """Refuse, before any work, an output that cannot be written or would replace what is not the command's own."""
    taken = [os.path.expanduser(path) for path in inputs if path]
    for path, kind in outputs:
        if path is None:
            continue
        if any(_is_same(path, other) for other in taken):
            raise InputError(f"{path} is named twice, and would be overwritten. Give the output another name.")
        taken.append(os.fspath(path))
        kind.check_name(Path(path))
        disk.check_writable(path)
        if not may_replace(path, kind):
            raise FileError(
                f"{path} exists and is not an earlier {kind.name}, so it would be lost. "
                "Choose another name, or remove it."
            )


def may_replace(path: disk.StrPath, kind: Kind) -> bool:
    """Tell whether a path holds nothing, or an earlier output of this kind."""
    file = Path(path)
    with disk.file_errors("read", path):
        return not file.exists() or (file.is_file() and (not file.stat().st_size or kind.holds(file)))


def _is_same(first: disk.StrPath, second: disk.StrPath) -> bool:
    if os.path.exists(first) and os.path.exists(second):
        return os.path.samefile(first, second)  # which sees through hard links, and through case on macOS
    return os.path.realpath(first) == os.path.realpath(second)
