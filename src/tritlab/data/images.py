"""An image file as a network's input, the same way in training and in `tritlab run`."""

import math
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tritlab.disk import file_errors
from tritlab.errors import Error, FileError, InputError

if TYPE_CHECKING:
    from PIL.Image import Image, Transpose
    from PIL.ImageFile import ImageFile

_ASPECT = 4 / 3  # the most that a random part is stretched by
_OVERSHOOT = 0.05  # past black and white, as resampling leaves it
_BITS, _PHOTOMETRIC, _ORIENTATION, _WHITE_IS_ZERO = 258, 262, 274, 0  # TIFF's tags, and a value of the second
_TURNS = {2: "FLIP_LEFT_RIGHT", 3: "ROTATE_180", 4: "FLIP_TOP_BOTTOM", 5: "TRANSPOSE", 6: "ROTATE_270"}
_TURNS |= {7: "TRANSVERSE", 8: "ROTATE_90"}
_MALFORMED = (SyntaxError, ValueError, TypeError, LookupError, ArithmeticError, struct.error)


def formats() -> list[str]:
    """Return the formats that Pillow decodes itself. For EPS it would run the file as a program, in Ghostscript."""
    from PIL import Image

    Image.init()
    return [name for name in Image.ID if name != "EPS"]


def endings() -> tuple[str, ...]:
    """Return how the names of files in those formats end."""
    from PIL import Image

    readable = formats()
    return tuple(ending for ending, kind in Image.registered_extensions().items() if kind in readable)


@contextmanager
def opened(path: Path) -> Iterator["ImageFile"]:
    """Open an image. What fails while it is decoded is reported as the file's fault."""
    from PIL import Image, UnidentifiedImageError

    with file_errors("read", path):
        try:
            with Image.open(path, formats=formats()) as stored:
                yield stored
        except UnidentifiedImageError as error:
            raise FileError(f"{path} is not an image that can be read.") from error
        except Error:
            raise
        except (Image.DecompressionBombError, EOFError, *_MALFORMED) as error:
            raise FileError(f"cannot read {path}: {error}.") from error


def upright(image: "Image", stored: "Image", path: Path) -> "Image":
    """Return a copy of an image, turned as the EXIF data of its loaded file says."""
    turn = _turn(stored, path)
    return image.copy() if turn is None else image.transpose(turn)


def upright_size(path: Path) -> tuple[int, int]:
    """Return an image's height and width as `read_image` sees it, mostly without decoding it."""
    with opened(path) as stored:
        if stored.format == "TIFF":
            stored.load()
        turn = _turn(stored, path)
        is_on_its_side = turn is not None and turn.name in ("TRANSPOSE", "TRANSVERSE", "ROTATE_90", "ROTATE_270")
        return stored.size if is_on_its_side else (stored.height, stored.width)


def read_image(
    path: Path,
    shape: tuple[int, ...],
    crop: float | None = None,
    area: float = 1.0,
    random: np.random.Generator | None = None,
    resampling: str = "bilinear",
) -> np.ndarray:
    """Return an image upright and on white, as bytes of shape (channels, height, width).

    Args:
        path: Any file that Pillow reads.
        shape: With one channel for grey, or three for RGB.
        crop: None stretches the whole image. A share takes that much of the largest centre box of the right shape.
        area: With `random`, and below 1: a random part of at least this share of the area is taken instead.
        random: The source of that part.
        resampling: One of Pillow's filters.
    """
    from PIL import Image

    with opened(path) as stored:
        # A JPEG decodes several times faster at a fraction of its size. Twice what is needed loses nothing.
        least = math.ceil(2 * max(shape[1:], default=1) / min(crop or 1, math.sqrt(area)))
        stored.draft(None, (least, least))
        stored.load()  # which turns a TIFF upright, and takes its orientation away
        image = upright(_in_bytes(stored, path), stored, path)
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        if image.mode == "LAB":  # which Pillow does not turn straight to grey
            image = image.convert("RGB")
        image = image.convert("L" if shape[:1] == (1,) else "RGB")
    if len(shape) != 3 or shape[0] not in (1, 3):
        raise InputError(f"{path} is an image, but the program takes inputs of shape {shape}.")
    channels, height, width = shape
    box = _box(np.array(image.size, float), np.array([width, height]), crop, area, random)
    image = image.resize((width, height), Image.Resampling[resampling.upper()], box)
    return np.asarray(image).reshape(height, width, channels).transpose(2, 0, 1)


def size_of(path: Path) -> tuple[int, int]:
    """Return an image's height and width as it is stored. One that `read_image` will refuse has none."""
    from PIL import Image

    try:
        with Image.open(path, formats=formats()) as stored:
            return stored.height, stored.width
    except (OSError, Image.DecompressionBombError, *_MALFORMED):
        return 0, 0


def _turn(image: "Image", path: Path) -> "Transpose | None":
    """Return what sets an image upright. `ImageOps.exif_transpose` writes all tags again, and fails on a bad one."""
    from PIL.Image import Transpose

    try:
        tag = image.getexif().get(_ORIENTATION) or 1
        name = _TURNS.get(tag[0] if isinstance(tag, tuple | bytes) else int(tag))
    except _MALFORMED:
        warnings.warn(f"{path}: its EXIF orientation cannot be read, so it is taken as it is stored.", stacklevel=3)
        return None
    return Transpose[name] if name else None


def _in_bytes(image: "Image", path: Path) -> "Image":
    """Return a grey image of more than 8 bits scaled to 8. Pillow's conversion would clip it."""
    from PIL import Image

    if image.mode != "F" and not image.mode.startswith("I"):
        return image
    values, tags = np.asarray(image), getattr(image, "tag_v2", {})
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format in ("PPM", "PNG")):
        white = 2 ** tags.get(_BITS, (16,))[0] - 1
    else:
        white = _white(values, path)
    grey = (values * (255 / white)).clip(0, 255).round().astype(np.uint8)
    grey = 255 - grey if tags.get(_PHOTOMETRIC) == _WHITE_IS_ZERO else grey
    return Image.fromarray(np.where(values == image.info.get("transparency", np.nan), np.uint8(255), grey))


def _white(values: np.ndarray, path: Path) -> int:
    """Return white for floats or wide integers, whose files do not state it."""
    low, high = float(values.min()), float(values.max())
    for white in (1, 255) if values.dtype.kind == "f" else (255,):
        # Fractions that reach only a few times 1 are a bright scene, rather than bytes that are nearly black.
        is_dim = white == 255 and high < 16 and bool((values != values.round()).any())
        if -_OVERSHOOT * white <= low and high <= (1 + _OVERSHOOT) * white and not is_dim:
            return white
    raise FileError(
        f"{path} holds values from {low:g} to {high:g}, and does not say which is white. "
        "Save it with 8 or 16 unsigned bits, or as floats from 0 to 1."
    )


def _box(
    whole: np.ndarray, wanted: np.ndarray, crop: float | None, area: float, random: np.random.Generator | None
) -> tuple[float, float, float, float]:
    size = whole if crop is None else wanted * (whole / wanted).min()
    if random is None or area == 1:
        size, place = size * (crop or 1), np.full(2, 0.5)
    else:
        stretch = _ASPECT ** (random.uniform(-0.5, 0.5) * np.array([1, -1]))
        size, place = size * stretch * math.sqrt(random.uniform(area, 1) * whole.prod() / size.prod()), random.random(2)
    size = np.minimum(size, whole)
    corner = (whole - size) * place
    (left, top), (right, bottom) = corner.tolist(), np.minimum(corner + size, whole).tolist()
    return left, top, right, bottom
