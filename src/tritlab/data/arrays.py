"""Files that hold arrays: IDX, as MNIST comes in, and NumPy's own."""

import math
import struct
import zipfile
import zlib
from pathlib import Path
from tokenize import TokenError

import numpy as np

from tritlab.data import packed
from tritlab.disk import file_errors
from tritlab.errors import FileError, memory_errors

_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def read_idx(path: Path) -> np.ndarray:
    """Read an IDX file, which is compressed if its name says so. No more is unpacked than its header announces."""
    with packed.unpacked(path) as file:
        try:
            zero, code, rank = struct.unpack(">HBB", file.read(4))
            if zero or code not in _IDX_TYPES or not 1 <= rank <= 8:
                raise FileError(f"{path} is not an IDX file.")
            shape = struct.unpack(f">{rank}I", file.read(4 * rank))
        except struct.error as error:
            raise FileError(f"{path} is damaged or cut short.") from error
        dtype = np.dtype(_IDX_TYPES[code])
        size = math.prod(shape) * dtype.itemsize
        data = packed.read_up_to(file, size + 1)
    if len(data) != size:
        problem = "is cut short" if len(data) < size else "has extra bytes"
        raise FileError(f"{path} {problem}: its header announces the shape {shape}.")
    if not size:
        raise FileError(f"{path} is empty: its header announces the shape {shape}.")
    return np.frombuffer(data, dtype).astype(dtype.newbyteorder("="), copy=False).reshape(shape)


def read_numpy(path: Path) -> dict[str, np.ndarray]:
    """Read the arrays of a `.npz` file, or the one of a `.npy` file under the name "x"."""
    with file_errors("read", path), memory_errors(f"{path} announces arrays that are too large for this machine."):
        try:
            loaded = np.load(path, mmap_mode="r", allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return {"x": loaded}
            with loaded:
                packed.check_zip(path, "save it without compression, by numpy.savez")
                return {name: array for name, array in loaded.items() if isinstance(array, np.ndarray)}
        except (ValueError, EOFError, zipfile.BadZipFile, zlib.error, RuntimeError, TokenError) as error:
            raise FileError(f"{path} is damaged, or is not a NumPy file of plain numbers.") from error
