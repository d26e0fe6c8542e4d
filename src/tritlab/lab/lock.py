"""One writer for a folder at a time. The system lets go of the lock when its process ends, however that happens."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from tritlab.disk import file_errors
from tritlab.errors import FileError

NAME = ".tritlab.lock"


def is_writer() -> bool:
    """Tell whether this process uses folders. Of those that `torchrun` starts, only the first does."""
    return int(os.environ.get("WORLD_SIZE", "1")) == 1 or os.environ.get("RANK", "0") == "0"


@contextmanager
def holding(folder: Path, is_new: bool = False) -> Iterator[None]:
    """Create a folder and lock it, or raise `BusyError` if another process has it.

    With `is_new`, the folder must not exist yet, so only one of several racing processes gets it. Folders that were
    created here, and are still empty at the end, are removed.
    """
    with ExitStack() as stack:
        if is_writer():
            with file_errors("write to", folder):
                if folder.exists() and not folder.is_dir():
                    raise FileError(f"{folder} is a file, not a folder. Choose another --out.")
                missing = [path for path in (folder, *folder.parents) if not path.exists()]
                try:
                    folder.mkdir(parents=True, exist_ok=not is_new)
                    stack.callback(_remove_empty, missing)
                    stack.enter_context(FileLock(folder / NAME, timeout=0))
                except (Timeout, FileExistsError) as error:
                    if not folder.is_dir():
                        raise
                    raise BusyError(
                        f"{folder} is in use by another tritlab command. Wait for its end, or choose another --out."
                    ) from error
            # The file is removed while it is still locked. filelock tries again if it has locked a file that is gone.
            if sys.platform != "win32":  # where an open file cannot be removed, and filelock does it afterwards
                stack.callback((folder / NAME).unlink, missing_ok=True)
        yield


class BusyError(FileError):
    """Another process has the folder."""


def _remove_empty(folders: list[Path]) -> None:
    with suppress(OSError):
        for folder in folders:
            folder.rmdir()
