"""A file of any kind that `tritlab run` takes, as a batch in a program's input shape."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tritlab.data import features
from tritlab.data.arrays import read_idx, read_numpy
from tritlab.data.images import read_image
from tritlab.errors import InputError

if TYPE_CHECKING:
    from tritlab.ir.preprocessing import Preprocessing


def is_array(path: Path) -> bool:
    """Tell a NumPy or IDX file by its name."""
    return path.name.lower().endswith((".npy", ".npz", "ubyte", "ubyte.gz", ".idx", ".idx.gz"))


def read_inputs(
    path: Path, shape: tuple[int, ...], how: "Preprocessing", table: Mapping[str, Any] | None = None
) -> np.ndarray:
    """Read a NumPy file, an IDX file, a table or an image. Only an image is scaled."""
    columns = features.Features.of(how)
    if path.suffix.lower() in (".npy", ".npz"):
        arrays = read_numpy(path)
        names = sorted(arrays.keys() & {"x", "x_test"})[:1] or list(arrays)
        if len(names) != 1:
            raise InputError(f"{path} needs one array, or one named x, but holds: {', '.join(arrays)}.")
        return as_batch(arrays[names[0]], shape, str(path))
    if is_array(path):
        return as_batch(read_idx(path), shape, str(path))
    if features.is_table(path) or (columns and features.may_be_table(path)):
        if columns is None:
            raise InputError(f"{path} is a table, but the program was not trained on one, and knows no columns.")
        return features.encode(features.read(path, columns.columns, table or {}), columns)
    return how.from_pixels(read_image(path, shape, how.crop, resampling=how.resampling)[None])


def as_batch(x: np.ndarray, shape: tuple[int, ...], source: str) -> np.ndarray:
    """Give one input its batch axis, and add or drop axes of length 1. Any other shape is refused."""

    def essence(sizes: tuple[int, ...]) -> list[int]:
        return [size for size in sizes if size != 1]

    if essence(shape) not in (essence(x.shape[1:]), essence(x.shape)) or x.size == 0:
        raise InputError(f"{source} has the shape {x.shape}, but the program takes inputs of shape {shape}.")
    return x.reshape(-1, *shape)
