"""Changing many files of a folder so that its path shows all of the changes or none, whenever the process is killed."""

import ctypes
import errno
import os
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_AT_FDCWD, _EXCHANGE = -100, 2  # the flag is Linux's RENAME_EXCHANGE and macOS's RENAME_SWAP


@contextmanager
def set_aside(folder: Path) -> Iterator[Path]:
    """Yield where to change the folder. Meanwhile a twin, made of hard links, stands at its path.

    The folder itself then returns, so a shell or an editor that has it open goes on. It is changed where it lies if
    the system cannot link or exchange, and if it holds the working directory, which a kill would leave hidden.
    """
    twin = folder.parent / f".{secrets.token_hex(6)}.tmp"
    made: os.stat_result | None = None
    linked: set[tuple[Path, int]] = set()

    def is_aside() -> bool:  # no flag would do: Ctrl-C can come between the exchange and the next line
        return made is not None and not os.path.samestat(twin.stat(), made)

    try:
        with suppress(OSError):
            if sys.platform != "win32" and not Path.cwd().is_relative_to(folder) and not os.path.ismount(folder):
                shutil.copytree(folder, twin, symlinks=True, copy_function=os.link)
                made, linked = twin.stat(), _inodes(twin)
                _exchange(folder, twin)
        yield twin if is_aside() else folder
    finally:
        if is_aside():
            _exchange(folder, twin)
            for name, _ in _inodes(twin) - linked:  # what was saved there meanwhile
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (twin / name).replace(folder / name)
        _remove(twin)


def _exchange(first: Path, second: Path) -> None:
    """Give two folders each other's names, in one step. `os` has no call for it."""
    libc, names = ctypes.CDLL(None, use_errno=True), (os.fsencode(first), os.fsencode(second))
    try:
        if sys.platform == "darwin":
            failed = libc.renamex_np(*names, _EXCHANGE)
        else:
            failed = libc.renameat2(_AT_FDCWD, names[0], _AT_FDCWD, names[1], _EXCHANGE)
    except AttributeError as error:
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS)) from error
    if failed:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _inodes(folder: Path) -> set[tuple[Path, int]]:
    files = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
    return {(file.relative_to(folder), file.lstat().st_ino) for file in files}


def _remove(twin: Path) -> None:
    for parent, _, _ in os.walk(twin):
        with suppress(OSError):
            os.chmod(parent, 0o700)  # a read-only folder's twin could not be emptied
    shutil.rmtree(twin, ignore_errors=True)
