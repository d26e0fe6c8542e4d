"""A file of any kind that `tritlab run` takes, as a batch in a program's input shape."""

from pathlib import Path

import numpy as np

from tritlab.data.arrays import read_idx, read_numpy
from tritlab.errors import FileError, InputError
from tritlab.store import file_errors


def read_inputs(path: Path, shape: tuple[int, ...], white: float) -> np.ndarray:
    """Read a NumPy file, an IDX file or an image. Arrays keep their values; an image's run from 0 to `white`."""
    if path.suffix.lower() in (".npy", ".npz"):
        arrays = read_numpy(path)
        names = sorted(arrays.keys() & {"x", "x_test"})[:1] or list(arrays)
        if len(names) != 1:
            raise InputError(f"{path} needs one array, or one named x, but holds: {', '.join(arrays)}.")
        return as_batch(arrays[names[0]], shape, str(path))
    if path.name.lower().endswith(("ubyte", "ubyte.gz", ".idx", ".idx.gz")):
        return as_batch(read_idx(path), shape, str(path))
    return _read_image(path, shape, white)[None]


def as_batch(x: np.ndarray, shape: tuple[int, ...], source: str) -> np.ndarray:
    """Give one input its batch axis, and add or drop axes of length 1. Any other shape is refused."""

    def essence(sizes: tuple[int, ...]) -> list[int]:
        return [size for size in sizes if size != 1]

    if essence(shape) not in (essence(x.shape[1:]), essence(x.shape)) or x.size == 0:
        raise InputError(f"{source} has the shape {x.shape}, but the program takes inputs of shape {shape}.")
    return x.reshape(-1, *shape)


def _read_image(path: Path, shape: tuple[int, ...], white: float) -> np.ndarray:
    from PIL import Image, ImageOps, UnidentifiedImageError

    with file_errors("read", path):
        try:
            with Image.open(path) as stored:
                image = ImageOps.exif_transpose(stored)
        except UnidentifiedImageError as error:
            raise FileError(f"{path} is not an image, a .npy or .npz file, or an IDX file.") from error
        except (Image.DecompressionBombError, SyntaxError, ValueError) as error:
            raise FileError(f"cannot read {path}: {error}.") from error
    if len(shape) != 3 or shape[0] not in (1, 3):
        raise InputError(f"{path} is an image, but the program takes inputs of shape {shape}.")
    channels, height, width = shape
    if image.mode.startswith("I;16"):  # Pillow's conversion would clip it to 8 bits, not scale it
        image = Image.fromarray((np.asarray(image) / 257).round().astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("L" if channels == 1 else "RGB").resize((width, height), Image.Resampling.BILINEAR)
    return np.asarray(image, np.float32).reshape(height, width, channels).transpose(2, 0, 1) * np.float32(white / 255)
