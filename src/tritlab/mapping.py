"""Tensors that stay in their file. A page takes memory from when it is read until it is dropped."""

import mmap
import os
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

_LEAST_MAPPED = 2**16  # bytes. A smaller tensor is copied
_TYPES = {"U8": "u1", "BOOL": "?", "U16": "<u2", "I16": "<i2", "I32": "<i4", "F32": "<f4"}


class _File(mmap.mmap):
    """Mapped for reading, so that dropping its pages loses nothing."""

    def drop(self, start: int, count: int) -> None:
        if sys.platform != "win32":  # which takes a file's pages back by itself
            self.madvise(mmap.MADV_DONTNEED, start - start % mmap.PAGESIZE, count + start % mmap.PAGESIZE)


def tensors_of(path: str | os.PathLike[str], header: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Return the tensors of a file that safetensors has validated. Its own reader would copy them."""
    with open(path, "rb") as file:
        mapped = _File(file.fileno(), 0, access=mmap.ACCESS_READ)
    header_bytes = int.from_bytes(mapped[:8], "little")
    data = np.frombuffer(mapped, np.uint8, offset=8 + header_bytes)
    tensors = {}
    for name in header.keys() - {"__metadata__"}:
        first, end = header[name]["data_offsets"]
        tensor = data[first:end].view(_TYPES[header[name]["dtype"]]).reshape(header[name]["shape"])
        tensors[name] = tensor if end - first >= _LEAST_MAPPED else tensor.copy()
    mapped.drop(0, len(mapped))
    return tensors


def _file_of(array: Any) -> _File | None:
    while isinstance(array, np.ndarray | memoryview):
        array = array.base if isinstance(array, np.ndarray) else array.obj
    return array if isinstance(array, _File) else None


def is_mapped(array: np.ndarray) -> bool:
    return _file_of(array) is not None


def drop(array: np.ndarray) -> None:
    """Give back the memory of a contiguous array, if it is mapped."""
    if (mapped := _file_of(array)) is not None:
        mapped.drop(array.ctypes.data - np.frombuffer(mapped, np.uint8).ctypes.data, array.nbytes)
