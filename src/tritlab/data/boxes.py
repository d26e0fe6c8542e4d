"""Images with boxes around their objects.

A target has a row for each box: its class; its left, top, right and bottom, as shares of the image; and 1 if it is
optional. Rows of the class -1 fill it up.
"""

import os
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np

from tritlab.data import annotated, box_formats, images
from tritlab.data.box_formats import Box, Labels
from tritlab.data.layouts import part_in
from tritlab.data.names import composed
from tritlab.data.sets import Readers, Reading
from tritlab.data.split import Split
from tritlab.errors import FileError

CLASS, CORNERS, OPTIONAL = 0, slice(1, 5), 5

_PROPORTION_SLACK = 0.02


@dataclass(frozen=True)
class _Found:
    labels: dict[Path, Labels]  # by image
    parts: dict[Path, str]
    names: Sequence[str] | None = None  # of the classes, where the format gives them an order


def read_set(source: Path, reading: Reading) -> Readers:
    """Return the parts of a folder in any of the formats, or of one COCO file and the images around it."""
    is_file = source.suffix.lower() == ".json" and source.is_file()
    root = source.absolute().parent if is_file else source
    root = root.parent if is_file and annotated.LABEL_FOLDER.fullmatch(root.name) else root
    files = annotated.everything_in(root)
    pictures = annotated.images_among(files)
    # Pictures beside a folder of images are masks or previews.
    pictures = [path for path in pictures if annotated.is_under(path, root, annotated.IMAGE_FOLDER)] or pictures
    if not pictures:
        raise FileError(f"{root} holds no images.")
    found = _coco(root, pictures, [source.absolute()] if is_file else files) or _voc(root, pictures, files)
    found = found or _yolo(root, pictures, files, reading.classes)
    labelled = [picture for picture, labels in found.labels.items() if labels.boxes and picture in found.parts]
    if not labelled:
        raise FileError(f"{source} holds no boxes: no Pascal VOC, YOLO or COCO file has one for any of its images.")
    parts = annotated.without_unlabelled(found.parts, labelled, "boxes")
    sizes = {picture: images.upright_size(picture) for picture in parts}
    annotated.choose_shape(reading, sizes.values())
    boxes = [list(_checked(found.labels[p], p, size)) if p in found.labels else [] for p, size in sizes.items()]
    return annotated.readers(root, parts, *_targets(boxes, found.names, reading.classes, source), reading)


def _ending(files: Sequence[Path], suffix: str) -> list[Path]:
    return [path for path in files if path.suffix.lower() == suffix]


def _voc(root: Path, pictures: list[Path], files: list[Path]) -> _Found | None:
    read = {path: own for path in _ending(files, ".xml") if (own := box_formats.read_voc(path))}
    if not read:
        return None
    pairs, orphans = annotated.paired(root, pictures, read)
    annotated.warn_of(orphans, "as boxes of no image")
    labels = {picture: read[path] for picture, path in pairs.items()}
    return _Found(labels, annotated.parts_of(root, pictures, files, "Main"))


def _yolo(root: Path, pictures: list[Path], files: list[Path], known: Sequence[str] | None) -> _Found:
    pairs, orphans = annotated.paired(root, pictures, _ending(files, ".txt"))
    stray = (path for path in orphans if annotated.is_under(path, root, annotated.LABEL_FOLDER))
    annotated.warn_of([path for path in stray if not annotated.listed_names([path])], "as boxes of no image")
    names = box_formats.yolo_names(files) or known
    labels = {picture: box_formats.read_yolo(path, names) for picture, path in pairs.items()}
    return _Found(labels, annotated.parts_of(root, pictures, files, "Main"), names)


def _coco(root: Path, pictures: list[Path], files: list[Path]) -> _Found | None:
    by_name: dict[str, list[Path]] = {}
    for picture in pictures:
        by_name.setdefault(composed(picture.name), []).append(picture)
    labels: dict[Path, Labels] = {}
    parts: dict[Path, str | None] = {}
    names: list[str] = []
    for path in _ending(files, ".json"):
        if path.name.startswith("person_keypoints") or not (read := box_formats.read_coco(path)):
            continue
        names += read[1]
        part = part_in(path.stem) or annotated.part_of(path, root)
        for name, own in read[0].items():
            picture = _coco_picture(name, by_name.get(PurePosixPath(name).name, []), path, part, root)
            if labels.setdefault(picture, own) is not own:
                raise FileError(f"{picture} is in {labels[picture].source} and in {path}. Pass one of them as --data.")
            parts[picture] = part or annotated.part_of(picture, root)
    if not labels:
        return None
    # Tools list categories that only group others.
    used = {box.name for own in labels.values() for box in own.boxes}
    is_alone = len({own.source for own in labels.values()}) == 1 and len(set(parts.values())) == 1
    settled = dict.fromkeys(sorted(parts), "train") if is_alone else annotated.settled(dict(sorted(parts.items())))
    return _Found(labels, settled, [name for name in names if name in used])


def _coco_picture(name: str, candidates: list[Path], source: Path, part: str | None, root: Path) -> Path:
    """Return the image of that name. Of several, prefer the name's own path, then the file's folder, then its part."""
    tests = (
        lambda path: composed(path.as_posix()).endswith(f"/{name}"),
        lambda path: os.path.commonpath([path, source]) == str(source.parent),
        lambda path: annotated.part_of(path, root) == part,
    )
    for test in tests:
        candidates = list(filter(test, candidates)) or candidates
    if len(candidates) != 1:
        found = f"could be {candidates[0]} or {candidates[1]}" if candidates else f"is not under {root}"
        raise FileError(f"{source} names the image {name}, which {found}.")
    return candidates[0]


def _checked(labels: Labels, picture: Path, size: tuple[int, int]) -> Iterator[Box]:
    """Yield the boxes as shares of the image, cut to it. Labels hold for a copy of any size with its proportions."""
    height, width = labels.size or size
    if labels.size != (1, 1) and abs(height * size[1] / (width * size[0]) - 1) > _PROPORTION_SLACK:
        raise FileError(
            f"{labels.source} is for an image of {width:g} × {height:g} pixels, "
            f"but {picture} has {size[1]} × {size[0]} when it is upright."
        )
    for box in labels.boxes:
        left, top, right, bottom = corners = np.divide(box.corners, [width, height] * 2)
        if right < left or bottom < top:
            raise FileError(f"{box.place}: the box has a negative width or height.")
        if right == left or bottom == top:
            warnings.warn(f"{box.place}: the box has no area, and is left out.", stacklevel=2)
        elif min(right, bottom) <= 0 or max(left, top) >= 1:
            raise FileError(f"{box.place}: the box lies outside {picture.name}.")
        else:
            yield box._replace(corners=tuple(corners.clip(0, 1)))


def _targets(
    boxes: list[list[Box]], names: Sequence[str] | None, known: Sequence[str] | None, source: Path
) -> tuple[np.ndarray, Sequence[str]]:
    every = [box for own in boxes for box in own]
    if not every:
        raise FileError(f"{source} holds no box that has an area.")
    used = sorted({box.name for box in every}, key=lambda name: (len(name) if name.isdecimal() else 0, name))
    places = {name: place for place, name in enumerate(dict.fromkeys(names or used))}
    indices = np.array([places[box.name] for box in every])
    classes = Split(indices, indices, tuple(places)).for_program(known, source)
    y = np.zeros((len(boxes), max(map(len, boxes)), 6), np.float32)
    y[:, :, CLASS] = -1
    is_box = np.arange(y.shape[1]) < np.array(list(map(len, boxes)))[:, None]
    y[is_box] = [(index, *box.corners, box.is_optional) for index, box in zip(classes.y, every, strict=True)]
    return y, known or tuple(places)
