"""Reading compressed files, with a limit on their growth that stops a decompression bomb."""

import bz2
import gzip
import io
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from tritlab.disk import file_errors
from tritlab.errors import FileError

OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".tgz": gzip.open, ".xz": lzma.open, ".bz2": bz2.open}

_FREE_BYTES, _RATIO = 2**26, 200
_BLOCK = 2**20


def check_growth(path: Path, packed: int, unpacked: int, way_out: str) -> None:
    """Refuse bytes that unpack to far more than any real data's do."""
    if unpacked > _FREE_BYTES + _RATIO * packed:
        raise FileError(
            f"{path} unpacks to more than {_RATIO} times its size, which is past the limit. If you trust it, {way_out}."
        )


def check_zip(path: Path, way_out: str) -> None:
    """Hold a zip file to that limit. `zipfile` unpacks no more of a member than the directory announces."""
    with zipfile.ZipFile(path) as archive:
        check_growth(path, path.stat().st_size, sum(member.file_size for member in archive.infolist()), way_out)


@contextmanager
def unpacked(path: Path) -> Iterator[IO[bytes]]:
    """Open a file for reading, through the decompressor that its name asks for."""
    with file_errors("read", path), path.open("rb") as file:
        opener = OPENERS.get(path.suffix.lower())
        try:
            yield io.BufferedReader(_Metered(path, file, opener(file))) if opener else file
        except (EOFError, zlib.error, lzma.LZMAError, tarfile.TarError, OSError) as error:
            if isinstance(error, OSError) and error.errno:  # without one, it is a decompressor's
                raise
            raise FileError(f"{path} is damaged or cut short ({error}).") from error


def read_up_to(file: IO[bytes], count: int) -> bytearray:
    """Return at most `count` bytes. Unlike `read`, this sets no memory aside for those that are not there."""
    data = bytearray()
    while block := file.read(min(_BLOCK, count - len(data))):
        data += block
    return data


class _Metered(io.RawIOBase):
    """A decompressor's output, compared at each read with what it has taken in so far."""

    def __init__(self, path: Path, packed: IO[bytes], stream: IO[bytes]) -> None:
        self._path, self._packed, self._stream = path, packed, stream

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        block = self._stream.read(min(len(buffer), _BLOCK))
        check_growth(self._path, self._packed.tell(), self._stream.tell(), "unpack it first")
        buffer[: len(block)] = block
        return len(block)
