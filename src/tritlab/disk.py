"""Writing files atomically, and reporting what the file system refuses."""

import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from tritlab.errors import FileError

StrPath = str | os.PathLike[str]

_held_back: ContextVar[dict[StrPath, bytes] | None] = ContextVar("held_back", default=None)


@contextmanager
def file_errors(action: str, path: StrPath) -> Iterator[None]:
    """Turn the system's refusal to `action` ("read", "write") a path into a `FileError`."""
    try:
        yield
    except OSError as error:
        raise FileError(f"cannot {action} {path}: {error.strerror or error}.") from error


def check_writable(path: StrPath) -> None:
    """Refuse a path that `write_atomic` could not write to, however much room there is."""
    with file_errors("write", path):
        target = Path(os.path.realpath(path))
        if target.exists() and not target.is_file():  # replacing it would remove a device or a pipe
            raise FileError(f"cannot write {path}: it is not an ordinary file.")
        if target.exists() and not _may(target, os.W_OK):  # a rename would not ask
            raise FileError(f"cannot write {path}: it is read-only.")
        if not target.parent.is_dir():
            raise FileError(f"cannot write {path}: there is no folder {Path(path).parent} (No such file or directory).")
        if not _may(target.parent, os.W_OK | os.X_OK):
            raise FileError(f"cannot write {path}: its folder is read-only.")


def _may(path: Path, access: int) -> bool:
    return os.access(path, access, effective_ids=os.access in os.supports_effective_ids)


def write_atomic(path: StrPath, data: bytes) -> None:
    """Write `data` so that `path` holds either what it held before or all of `data`, whatever interrupts."""
    if (files := _held_back.get()) is not None:
        files[path] = data
    else:
        _write_all({path: data})


@contextmanager
def together() -> Iterator[None]:
    """Hold the block's atomic writes back until its end. If it fails, or one of them does, none takes place."""
    files: dict[StrPath, bytes] = {}
    token = _held_back.set(files)
    try:
        yield
    finally:
        _held_back.reset(token)
    _write_all(files)


def _write_all(files: Mapping[StrPath, bytes]) -> None:
    with ExitStack() as drafts:
        moves = []
        for path, data in files.items():
            check_writable(path)
            with file_errors("write", path):
                target = Path(os.path.realpath(path))
                draft = target.parent / f".{secrets.token_hex(6)}.tmp"
                with draft.open("xb") as file:
                    drafts.callback(draft.unlink, missing_ok=True)
                    with suppress(FileNotFoundError):
                        draft.chmod(target.stat().st_mode & 0o777)
                    file.write(data)
                    file.flush()
                    os.fsync(file.fileno())
            moves.append((path, draft, target))
        for path, draft, target in moves:
            with file_errors("write", path):
                draft.replace(target)
