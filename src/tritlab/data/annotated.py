"""Images whose labels are in files of their own: which file belongs to which image, and to which part."""

import math
import os
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from tritlab.data import images
from tritlab.data.folders import ImageFiles, check_folder, files_under
from tritlab.data.layouts import PART_NAMES, part_in
from tritlab.data.names import composed
from tritlab.data.sets import Readers, Reading
from tritlab.data.split import Split
from tritlab.errors import FileError

IMAGE_FOLDER = re.compile(r"(images?|imgs?|jpegimages)", re.IGNORECASE)
LABEL_FOLDER = re.compile(r"(masks?|labels?|annotations?|segmentationclass)", re.IGNORECASE)

_NAME_FILES = ("classes.txt", "classes.names", "obj.names", "labels.txt")
_SUFFIX = re.compile(r"[_.-](mask|label|seg|gt|l)$", re.IGNORECASE)
_SIDE_UNIT, _LEAST_SIDE = 8, 32  # pixels
_HELD_BYTES = 2**29


def everything_in(root: Path) -> list[Path]:
    """Return all files under a set's folder."""
    check_folder(root)
    return list(map(Path, files_under(root, set())))


def images_among(files: Iterable[Path]) -> list[Path]:
    endings = images.endings()
    return [path for path in files if path.name.lower().endswith(endings)]


def is_under(path: Path, root: Path, folder: re.Pattern[str]) -> bool:
    """Tell whether one of the folders between a set's and a file has such a name."""
    return any(map(folder.fullmatch, path.relative_to(root).parts[:-1]))


def lines_of(path: Path) -> list[str]:
    """Return a text file's lines, stripped."""
    from tritlab.data.tables.formats import text_lines

    return [composed(line).strip() for line in text_lines(path)()] if path.stat().st_size else []


def listed_names(files: Iterable[Path]) -> list[str] | None:
    """Return the classes' names from the topmost file that has one on each line."""
    found = [path for path in files if path.name.lower() in _NAME_FILES]
    return list(filter(None, lines_of(min(found, key=lambda path: len(path.parts))))) if found else None


def paired(root: Path, pictures: Sequence[Path], labels: Iterable[Path]) -> tuple[dict[Path, Path], list[Path]]:
    """Return each image's file of labels, and the files that belong to no image.

    The two have the same name, and their paths differ only in folders such as images/ and labels/. If only one image
    has that name, the folders do not matter.
    """

    def folders(path: Path) -> tuple[str, ...]:
        names = map(composed, path.relative_to(root).parts[:-1])
        return tuple(name for name in names if not IMAGE_FOLDER.fullmatch(name) and not LABEL_FOLDER.fullmatch(name))

    index: dict[tuple[tuple[str, ...] | None, str], list[Path]] = {}
    for picture in pictures:
        for place in folders(picture), None:
            for name in picture.stem, picture.name:
                index.setdefault((place, composed(name)), []).append(picture)
    pairs: dict[Path, Path] = {}
    orphans = []
    for label in labels:
        names = composed(label.stem), _SUFFIX.sub("", composed(label.stem))
        keys = ((place, name) for place in (folders(label), None) for name in names)
        found = next((index[key] for key in keys if key in index), [])
        if len(found) > 1:
            raise FileError(f"{label} could belong to {found[0]} or to {found[1]}. Rename or remove one of them.")
        if not found:
            orphans.append(label)
        elif pairs.setdefault(found[0], label) != label:
            raise FileError(f"{found[0]} has two files of labels, {pairs[found[0]]} and {label}. Remove one of them.")
    return pairs, orphans


def warn_of(files: Sequence[Path], reason: str) -> None:
    """Name the first of some files that are left out."""
    if files:
        more = f", and {len(files) - 1:,} more" if len(files) > 1 else ""
        warnings.warn(f"left out, {reason}: {files[0]}{more}.", stacklevel=2)


def part_of(path: Path, root: Path) -> str | None:
    """Return the part that a file's folders name."""
    return next(filter(None, map(part_in, path.relative_to(root).parts[:-1])), None)


def parts_of(root: Path, pictures: Sequence[Path], files: Iterable[Path], lists: str) -> dict[Path, str]:
    """Return the part of each image that has one: by Pascal VOC's lists in ImageSets/`lists`, or by its folders."""
    found = {path.stem.lower(): path for path in files if path.parts[-3:-1] == ("ImageSets", lists)}
    names = {"trainval": "train"} | PART_NAMES  # a later list overrules an earlier one
    listed = {line: part for name, part in names.items() if name in found for line in lines_of(found[name])}
    if listed:
        parts = {path: listed.get(composed(path.stem)) or listed.get(composed(path.name)) for path in pictures}
    else:
        parts = {path: part_of(path, root) for path in pictures}
    return settled(parts)


def settled(parts: Mapping[Path, str | None]) -> dict[Path, str]:
    """Return the images that have a part. If there is no training part, the images without a part become it."""
    if "train" not in parts.values():
        return {path: part or "train" for path, part in parts.items()}
    warn_of([path for path, part in parts.items() if not part], "being in none of the parts")
    return {path: part for path, part in parts.items() if part}


def without_unlabelled(parts: Mapping[Path, str], labelled: Iterable[Path], noun: str) -> dict[Path, str]:
    """Leave out a part that has no labels at all, as a competition's test part has none."""
    kept = {"train", *(parts[path] for path in labelled if path in parts)}
    warn_of([path for path, part in parts.items() if part not in kept], f"since their part has no {noun}")
    return {path: part for path, part in parts.items() if part in kept}


def choose_shape(reading: Reading, sizes: Iterable[tuple[int, int]]) -> None:
    """Give images the proportions that most have, within the longest side. They are enlarged only if tiny."""
    if reading.longest_side:
        sides = np.median(list(sizes), axis=0)
        sides *= min(1, reading.longest_side / sides.max())
        least = min(_LEAST_SIDE, reading.longest_side)
        height, width = (max(least, round(side / _SIDE_UNIT) * _SIDE_UNIT) for side in sides.tolist())
        reading.image_shape, reading.longest_side = (reading.image_shape[0], height, width), None


def readers(root: Path, parts: Mapping[Path, str], y: np.ndarray, classes: Sequence[str], reading: Reading) -> Readers:
    """Return the parts of a set, given a target for each image of `parts`."""
    names = [os.path.relpath(path, root) for path in parts]
    fits = len(names) * math.prod(reading.image_shape) <= _HELD_BYTES
    paths = np.array(list(map(os.fsencode, names)))
    x = ImageFiles(root, paths, reading.image_shape, None, reading.workers, held={} if fits else None)
    whole = Split(x, y, tuple(classes), np.array([path.decode(errors="replace") for path in paths]))
    own = np.array(list(parts.values()))
    found: Readers = {part: partial(whole.take, np.flatnonzero(own == part)) for part in dict.fromkeys(parts.values())}

    def refuse() -> Split:
        raise FileError(f"{root} has no part to train on. Put one in a folder named train.")

    return {"train": refuse} | found
