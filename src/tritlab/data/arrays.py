"""Files that hold arrays: IDX, as MNIST comes in, and NumPy's own."""

import gzip
import math
import struct
import zipfile
import zlib
from pathlib import Path

import numpy as np

from tritlab.errors import FileError
from tritlab.store import file_errors

_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_BLOCK = 1 << 24


def read_idx(path: Path) -> np.ndarray:
    """Read an IDX file, which is gzipped if its name says so. No more is unpacked than its header announces."""
    with file_errors("read", path), gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        try:
            zero, code, rank = struct.unpack(">HBB", file.read(4))
            if zero or code not in _IDX_TYPES or not 1 <= rank <= 8:
                raise FileError(f"{path} is not an IDX file.")
            shape = struct.unpack(f">{rank}I", file.read(4 * rank))
            dtype = np.dtype(_IDX_TYPES[code])
            size = math.prod(shape) * dtype.itemsize
            data = bytearray()
            while len(data) <= size and (block := file.read(min(_BLOCK, size + 1 - len(data)))):
                data += block
        except (struct.error, EOFError, zlib.error) as error:
            raise FileError(f"{path} is damaged or cut short.") from error
    if len(data) != size or size == 0:
        problem = "is cut short" if len(data) < size else "has extra bytes" if data else "is empty"
        raise FileError(f"{path} {problem}: its header announces the shape {shape}.")
    return np.frombuffer(data, dtype).astype(dtype.newbyteorder("="), copy=False).reshape(shape)


def read_numpy(path: Path) -> dict[str, np.ndarray]:
    """Read the arrays of a `.npz` file, or the one of a `.npy` file under the name "x"."""
    with file_errors("read", path):
        try:
            loaded = np.load(path, mmap_mode="r", allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return {"x": loaded}
            with loaded:
                return dict(loaded)
        except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise FileError(f"{path} is damaged, or is not a NumPy file of plain numbers.") from error
