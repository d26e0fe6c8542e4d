"""Images with a mask each, whose pixels hold classes as numbers or as colours."""

import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tritlab.data import annotated, images
from tritlab.data.sets import Readers, Reading
from tritlab.errors import FileError, InputError
from tritlab.outputs import plots

#: In a target, a pixel that is not scored.
IGNORED = 255

_USUAL_VOID = "255"
_MAX_VALUE = 2**16 - 1
_LOSSY = ("JPEG", "MPO")

Colour = tuple[int, int, int]


@dataclass(frozen=True)
class _Mask:
    """A file at the network's size. Each pixel is a place in `colours`, and in `indices` if it has a palette."""

    path: Path
    places: np.ndarray
    colours: list[Colour]  # a number n is the grey (n, n, n)
    indices: list[int] | None


def read_set(root: Path, reading: Reading) -> Readers:
    """Return the parts of a folder of images and masks. `reading` gets the values that they use and ignore."""
    files = annotated.everything_in(root)
    found = annotated.images_among(files)
    labels = [path for path in found if annotated.is_under(path, root, annotated.LABEL_FOLDER)]
    pictures = [path for path in found if annotated.is_under(path, root, annotated.IMAGE_FOLDER)]
    pictures = sorted(set(pictures) - set(labels))
    if not pictures or not labels:
        raise FileError(f"{root} needs a folder named images, and one named masks with a PNG file for each image.")
    pairs, orphans = annotated.paired(root, pictures, labels)
    parts = annotated.without_unlabelled(annotated.parts_of(root, pictures, files, "Segmentation"), pairs, "masks")
    for picture in parts:
        if picture not in pairs:
            raise FileError(f"{picture} has no mask. Add one of the same name, or remove the image.")
    annotated.warn_of(orphans, "as masks of no image")
    sizes = {picture: images.upright_size(picture) for picture in parts}
    annotated.choose_shape(reading, sizes.values())
    masks = [_read(pairs[picture], picture, size, reading.image_shape[1:]) for picture, size in sizes.items()]
    values = _values(masks, reading.mask_values)
    classes = reading.classes
    if reading.mask_values is None:
        classes = _choose_classes(root, set().union(*values), classes or annotated.listed_names(files), reading)
    assert classes
    y = np.stack([_target(mask, own, reading) for mask, own in zip(masks, values, strict=True)])
    return annotated.readers(root, parts, y, classes, reading)


def spelt(value: str) -> str:
    """Return a mask's value as a program holds it."""
    if re.fullmatch("#[0-9a-fA-F]{6}", value.strip()):
        return value.strip().lower()
    if not re.fullmatch("[0-9]{1,5}", value.strip()):
        raise InputError(f"a value to ignore in masks is a number, or a colour such as #000000, not {value!r}.")
    return str(int(value))


def as_png(classes: np.ndarray, values: Sequence[str], colours: np.ndarray) -> bytes:
    """Return a mask's file, with each class as its value. Where a palette can, it shows them in `colours`."""
    from PIL import Image
    from PIL.PngImagePlugin import PngInfo

    if values[0].startswith("#"):
        image = Image.fromarray(np.array([list(bytes.fromhex(value[1:])) for value in values], np.uint8)[classes])
    elif max(numbers := list(map(int, values))) > 255:
        image = Image.fromarray(np.array(numbers, np.uint16)[classes])
    else:
        image, palette = Image.fromarray(np.array(numbers, np.uint8)[classes]), np.zeros((256, 3), np.uint8)
        palette[numbers] = colours
        image.putpalette(palette.tobytes())
    file, notes = io.BytesIO(), PngInfo()
    notes.add_text(*plots.MASK_MARK)
    image.save(file, "PNG", pnginfo=notes)
    return file.getvalue()


def _read(path: Path, picture: Path, size: tuple[int, int], shape: Sequence[int]) -> _Mask:
    from PIL import Image

    with images.opened(path) as stored:
        if stored.format in _LOSSY:
            raise FileError(f"{path} is a JPEG, which blurs a mask's values. Save the original as PNG.")
        stored.load()
        image = images.upright(stored, stored, path)
    if (image.height, image.width) != size:
        raise FileError(f"{path} has {image.width} × {image.height} pixels, but {picture} has {size[1]} × {size[0]}.")
    image = image.resize((shape[1], shape[0]), Image.Resampling.NEAREST)
    is_number = image.mode == "F" or image.mode.startswith("I")
    if is_number:
        keys = np.asarray(image)
        if not ((keys >= 0) & (keys <= _MAX_VALUE) & (keys == keys.round())).all():
            raise FileError(f"{path} holds values that are not whole numbers from 0 to {_MAX_VALUE:,}.")
        rgb = np.stack([keys.astype(int)] * 3, axis=2)
    else:
        rgb = np.asarray(image.convert("RGBA"))[:, :, :3].astype(int)
        keys = np.asarray(image) if image.mode == "P" else rgb @ [2**16, 2**8, 1]
    distinct, first, places = np.unique(keys, return_index=True, return_inverse=True)
    if len(distinct) > IGNORED:
        raise FileError(f"{path} has {len(distinct):,} different values, so it is a picture or a smoothed mask.")
    colours = list(map(tuple, rgb.reshape(-1, 3)[first].tolist()))
    indices = distinct.tolist() if image.mode == "P" else None
    return _Mask(path, places.reshape(keys.shape).astype(np.uint8), colours, indices)


def _values(masks: Sequence[_Mask], known: Sequence[str] | None) -> list[list[str]]:
    """Return what each mask's places stand for.

    A palette's indices are the classes, as in Pascal VOC, unless it only serves to make a file smaller. Then it
    holds the greys of the other masks, or it differs from file to file.
    """
    entries = {pair for mask in masks if mask.indices for pair in zip(mask.indices, mask.colours, strict=True)}
    is_consistent = len({index for index, _ in entries}) == len(entries)
    tells_apart = all(len(set(mask.colours)) == len(mask.colours) for mask in masks)
    is_grey = all(len(set(colour)) == 1 for _, colour in entries)
    by_index = not tells_apart or (is_consistent and not is_grey)
    odd = [m for m in masks if not (by_index and m.indices) and any(len(set(colour)) > 1 for colour in m.colours)]
    is_in_colours = known[0].startswith("#") if known else bool(odd)
    if is_in_colours:
        if len(odd) * 10 < len(masks) and not known:
            raise FileError(f"{odd[0].path} is in colours, but nearly all other masks hold numbers.")
        return [["#{:02x}{:02x}{:02x}".format(*colour) for colour in mask.colours] for mask in masks]
    if odd:
        raise FileError(f"{odd[0].path} is in colours, but the program's masks hold numbers.")
    return [list(map(str, m.indices if by_index and m.indices else (c[0] for c in m.colours))) for m in masks]


def _choose_classes(root: Path, seen: set[str], names: Sequence[str] | None, reading: Reading) -> Sequence[str]:
    """Fill in the values of `reading`, and return the classes' names."""
    ignored = set(map(spelt, reading.ignore))
    if len(seen - ignored) > 2:  # beside one other value, 255 is the foreground
        ignored |= {_USUAL_VOID}
    values = sorted(seen - ignored, key=lambda value: (len(value), value))
    if names and len(names) != len(values) and values and values[0].isdecimal():
        # The names are then by value. A value past them is an error in some mask.
        values = [str(number) for number in range(len(names)) if str(number) not in ignored]
        names = [names[int(value)] for value in values]
    if names and len(names) != len(values):
        raise InputError(f"the masks in {root} have {len(values)} classes, but {len(names)} are named.")
    if not 2 <= len(values) <= IGNORED:
        raise InputError(f"the masks in {root} need 2 to {IGNORED} different values, and have {len(values)}.")
    reading.mask_values, reading.ignore = values, sorted(ignored)
    return names or values


def _target(mask: _Mask, values: list[str], reading: Reading) -> np.ndarray:
    classes = {value: index for index, value in enumerate(reading.mask_values or ())}
    classes |= dict.fromkeys(map(spelt, reading.ignore), IGNORED)
    for value in values:
        if value not in classes:
            raise InputError(
                f"{mask.path} holds the value {value}, which is no class's. Correct it, or pass --ignore {value}."
            )
    return np.array([classes[value] for value in values], np.uint8)[mask.places]
