"""Writing a folder whole or not at all, and over nothing but the unchanged files of an earlier export."""

import hashlib
import json
import os
import secrets
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tritlab import disk, store
from tritlab.errors import FileError
from tritlab.export.stand_in import set_aside

MANIFEST = "tritlab-export.json"
_VERSION = 1


def write(path: disk.StrPath, files: Mapping[str, bytes]) -> None:
    """Write the files, and remove those of an earlier export that are not among them. Other files stay."""
    hashes = {name: _hash(data) for name, data in sorted(files.items())}
    with disk.file_errors("write", path):
        folder = Path(os.path.realpath(path))
        if folder.exists() and not folder.is_dir():
            raise FileError(f"cannot write the folder {path}: a file has that name.")
        earlier = _untouched(folder)
        changes: list[tuple[str, bytes | None]] = [*files.items(), (MANIFEST, _manifest(files=hashes))]
        for name, data in changes:
            there = folder / name
            if os.path.lexists(there) and name not in earlier and not (there.is_file() and there.read_bytes() == data):
                raise FileError(
                    f"{Path(path, name)} is not as an export left it, and would be lost. "
                    "Move it away, or choose another folder."
                )
        if not folder.exists():
            with _draft(folder.parent) as draft:
                _apply(draft / "new", draft, changes)
                (draft / "new").rename(folder)
            return
        # Where the folder cannot be set aside, a kill leaves old and new files. The next export must know both.
        stale = [name for name in earlier if name not in files and name != MANIFEST]
        interim = MANIFEST, _manifest(files=hashes, replaced=earlier)
        with set_aside(folder) as place, _draft(place) as draft:
            _apply(place, draft, [interim, *((name, None) for name in stale), *changes])
            for parent in sorted({parent for name in stale for parent in Path(name).parents[:-1]}, reverse=True):
                with suppress(OSError):  # unless it is empty
                    (place / parent).rmdir()


@contextmanager
def _draft(parent: Path) -> Iterator[Path]:
    draft = parent / f".{secrets.token_hex(6)}.tmp"
    draft.mkdir()
    try:
        yield draft
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _manifest(**hashes: dict[str, str]) -> bytes:
    return json.dumps({"version": _VERSION, **hashes}, indent=2).encode() + b"\n"


def _untouched(folder: Path) -> dict[str, str]:
    """Return the hash of each file that an earlier export wrote and nobody has changed."""
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        version = manifest["version"]
        known = [*manifest["files"].items(), *manifest.get("replaced", {}).items()]
    except (FileNotFoundError, ValueError, TypeError, KeyError, AttributeError, RecursionError):
        return {}
    store.check_version(folder / MANIFEST, version, _VERSION)
    inside = ((name, digest) for name, digest in known if _stays_inside(folder, name) and (folder / name).is_file())
    return {name: digest for name, digest in inside if _hash((folder / name).read_bytes()) == digest} | {MANIFEST: ""}


def _stays_inside(folder: Path, name: str) -> bool:
    return name.isprintable() and Path(os.path.realpath(folder / name)).is_relative_to(folder)


def _apply(folder: Path, draft: Path, changes: list[tuple[str, bytes | None]]) -> None:
    """Give each file its bytes, or remove it for None. All are written first, and if any step fails, all are undone."""
    for index, (_, data) in enumerate(changes):
        if data is not None:
            disk.write_atomic(draft / f"{index}.new", data)
    with ExitStack() as undo:
        for index, (name, data) in enumerate(changes):
            there = folder / name
            for parent in reversed(there.parents):
                if not parent.exists():
                    parent.mkdir()
                    undo.callback(parent.rmdir)
            if there.exists():
                undo.callback(Path(shutil.copy2(there, draft / f"{index}.old")).replace, there)
            else:
                undo.callback(there.unlink, missing_ok=True)
            if data is None:
                there.unlink()
            else:
                (draft / f"{index}.new").replace(there)
        undo.pop_all()
