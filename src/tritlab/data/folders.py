"""Files in one folder a class. Images are decoded by worker threads a few batches ahead of their use."""

import csv
import os
import warnings
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tritlab.cores import available_threads
from tritlab.data import images
from tritlab.data.images import read_image
from tritlab.data.names import composed
from tritlab.data.split import Split
from tritlab.disk import file_errors
from tritlab.errors import FileError

_AHEAD = 2  # batches
_CLUTTER = {"thumbs.db", "desktop.ini", "__macosx"}
_NAMES = "classes.tsv"


class Media(NamedTuple):
    """A kind of input file: its name in messages, and how its files' names end."""

    noun: str
    endings: Callable[[], tuple[str, ...]]


IMAGES = Media("image", images.endings)


@dataclass(frozen=True)
class ImageFiles:
    """A `Stream` of images. Only their paths are held. Pillow decodes and resizes without the GIL."""

    folder: Path
    paths: np.ndarray  # within the folder, in the file system's bytes
    image_shape: tuple[int, ...]
    crop: float | None
    workers: int | None
    resampling: str = "bilinear"
    held: dict[bytes, np.ndarray] | None = field(default=None, repr=False)  # with one, each image is decoded once

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.paths), *self.image_shape

    def take(self, rows: np.ndarray) -> "ImageFiles":
        return replace(self, paths=self.paths[rows])

    def read(self, batches: Iterable[np.ndarray], area: float = 1.0, seed: int = 0) -> Iterator[np.ndarray]:
        def decode(row: int) -> np.ndarray:
            held = self.held if self.held is not None and area == 1 else {}
            if (name := self.paths[row]) not in held:
                # An image's draw depends on its row alone, not on which worker gets to it when.
                random, path = np.random.default_rng([seed, row]), self.folder / os.fsdecode(name)
                held[name] = read_image(path, self.image_shape, self.crop, area, random, self.resampling)
            return held[name]

        pool = ThreadPoolExecutor(self.workers or available_threads())
        pending: deque[list[Future[np.ndarray]]] = deque()
        try:
            for rows in batches:
                pending.append([pool.submit(decode, row) for row in rows.tolist()])
                if len(pending) > _AHEAD:
                    yield np.stack([image.result() for image in pending.popleft()])
            while pending:
                yield np.stack([image.result() for image in pending.popleft()])
        finally:
            pool.shutdown(cancel_futures=True)


def check_folder(path: Path) -> None:
    """Refuse a set's path that is no folder."""
    if not path.is_dir():
        raise FileError(f"{path} is not a folder." if path.exists() else f"{path} does not exist.")


def entries(folder: Path) -> list[os.DirEntry[str]]:
    """Return what a folder holds, by name, without what file managers leave in it."""
    with file_errors("read", folder), os.scandir(folder) as found:
        return sorted(filter(_is_visible, found), key=lambda entry: entry.name)


def _is_visible(entry: os.DirEntry[str]) -> bool:
    return not entry.name.startswith(".") and entry.name.lower() not in _CLUTTER


def class_folders(folder: Path, media: Media = IMAGES) -> list[Path]:
    """Return the subfolders that have an input somewhere under them."""
    endings, seen = media.endings(), {folder.resolve()}
    inside = (Path(entry.path) for entry in entries(folder) if os.path.isdir(entry))
    return [path for path in inside if _has_input(path, endings, seen.copy())]


def _has_input(folder: Path, endings: tuple[str, ...], seen: set[Path]) -> bool:
    """Look no further than the first input, since a class may have thousands."""
    if (place := folder.resolve()) in seen or not os.access(folder, os.R_OK | os.X_OK):
        return False
    seen.add(place)
    with file_errors("read", folder), os.scandir(folder) as found:
        for entry in filter(_is_visible, found):
            if os.path.isdir(entry):
                if _has_input(Path(entry.path), endings, seen):
                    return True
            elif entry.name.lower().endswith(endings):
                return True
    return False


def holds_loose_inputs(folder: Path, media: Media = IMAGES) -> bool:
    """Say whether a folder has more inputs of its own than it has subfolders."""
    endings, inside = media.endings(), entries(folder)
    return sum(entry.name.lower().endswith(endings) for entry in inside) > sum(map(os.path.isdir, inside))


def read_folder(
    folder: Path,
    root: Path,
    shape: tuple[int, ...],
    crop: float | None,
    workers: int | None,
    compose: bool = True,
    resampling: str = "bilinear",
) -> Split:
    """List the images under each subfolder, which is a class. `root` is the set's own folder."""
    listed = list_classes(folder, root, IMAGES, compose)
    assert isinstance(listed.x, np.ndarray)
    return replace(listed, x=ImageFiles(folder, listed.x, shape, crop, workers, resampling))


def list_classes(folder: Path, root: Path, media: Media, compose: bool = True) -> Split:
    """Return a split whose inputs are paths within the folder, as bytes.

    With `compose`, the classes and their order do not depend on how the file system stores accents.
    """
    endings, spell = media.endings(), composed if compose else str
    classes: dict[str, list[bytes]] = {}
    skipped: list[str] = []
    for entry in sorted(entries(folder), key=lambda entry: spell(entry.name)):
        if not os.path.isdir(entry):
            if entry.name.lower().endswith(endings):
                skipped.append(entry.path)
            continue
        files = list(files_under(Path(entry.path), {folder.resolve()}))
        found = [os.fsencode(os.path.relpath(file, folder)) for file in files if file.lower().endswith(endings)]
        skipped += [file for file in files if not file.lower().endswith(endings)]
        if found:
            classes.setdefault(spell(entry.name), []).extend(found)
    if not classes:
        others = "no IDX or CIFAR-10 files, no train and test tables, and " if media is IMAGES else ""
        raise FileError(f"{folder} holds no labelled set: {others}no subfolders of {media.noun}s, one for each class.")
    if skipped:
        warnings.warn(
            f"left out as no {media.noun} of a known kind, or in no class's folder: {skipped[0]}"
            + (f", and {len(skipped) - 1:,} more." if len(skipped) > 1 else "."),
            stacklevel=2,
        )
    y = np.repeat(np.arange(len(classes)), [len(paths) for paths in classes.values()])
    x = np.concatenate([np.array(paths) for paths in classes.values()])
    names = _class_names([folder, folder.parent, root])
    keys = [os.fsencode(name).decode(errors="replace") for name in classes]
    return Split(x, y, tuple(names.get(composed(key), key) for key in keys))


def images_under(folder: Path) -> list[Path]:
    """Return all images in a folder and its subfolders, of whatever class."""
    endings = images.endings()
    found = [Path(file) for file in files_under(folder, set()) if file.lower().endswith(endings)]
    if not found:
        raise FileError(f"{folder} holds no images.")
    return found


def files_under(folder: Path, seen: set[Path]) -> Iterator[str]:
    """Yield the files under a folder. A folder that several links lead to is listed once."""
    if (place := folder.resolve()) not in seen:
        seen.add(place)
        for entry in entries(folder):
            yield from files_under(Path(entry.path), seen) if os.path.isdir(entry) else [entry.path]


def _class_names(places: Iterable[Path]) -> dict[str, str]:
    """Return the name for each folder that the first `classes.tsv` in these places lists."""
    path = next((place / _NAMES for place in places if (place / _NAMES).is_file()), None)
    if path is None or not path.stat().st_size:
        return {}
    from tritlab.data.tables.formats import text_lines

    rows = [tab_cells(composed(line.strip("\r\n"))) for line in text_lines(path)()]
    names = {row[0].strip(): row[1].strip() for row in rows if len(row) > 1 and row[1].strip()}
    if not names:
        warnings.warn(f"{path} is not used: no line has a folder's name, a tab and a name.", stacklevel=3)
    # ImageNet has two cranes, and labels are matched by name.
    uses = Counter(names.values())
    return {key: name if uses[name] == 1 else f"{name} ({key})" for key, name in names.items()}


def tab_cells(line: str) -> list[str]:
    """Split a line at its tabs."""
    try:
        return next(csv.reader([line], delimiter="\t", skipinitialspace=True, strict=True), [])
    except csv.Error:  # the quotation mark is part of the text
        return line.split("\t")
