"""Files of boxes: Pascal VOC's XML, YOLO's text and COCO's JSON."""

import json
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

from tritlab.data.annotated import lines_of, listed_names
from tritlab.data.names import composed
from tritlab.disk import file_errors
from tritlab.errors import FileError

_MAX_CLASSES = 10_000


class Box(NamedTuple):
    name: str
    corners: tuple[float, ...]  # left, top, right and bottom
    is_optional: bool  # difficult, or a crowd: to find it or not counts neither way
    place: str  # for a message


@dataclass
class Labels:
    """An image's boxes, and the height and width that they are measured in. None means the image's own."""

    source: Path
    size: tuple[float, float] | None
    boxes: list[Box] = field(default_factory=list)


def read_voc(path: Path) -> Labels | None:
    """Return None for XML of another kind."""
    try:
        with file_errors("read", path):
            root = ElementTree.parse(path).getroot()
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise FileError(f"{path} is not XML that can be read: {error}.") from error
    if root.tag != "annotation":
        return None
    sides = [root.findtext(f"size/{side}") or 0 for side in ("height", "width")]
    labels = Labels(path, _size(sides, f"{path}, its size"))
    for number, entry in enumerate(root.findall("object"), start=1):
        place, name = f"{path}, object {number}", composed(entry.findtext("name") or "").strip()
        if not name:
            raise FileError(f"{place} has no name.")
        corners = _numbers([entry.findtext(f"bndbox/{key}") for key in ("xmin", "ymin", "xmax", "ymax")], place)
        is_difficult = (entry.findtext("difficult") or "").strip().lower() in ("1", "true")
        labels.boxes.append(Box(name, corners, is_difficult, place))
    return labels


def read_yolo(path: Path, names: Sequence[str] | None) -> Labels:
    """A line holds a class's number, and a box's centre and sides or an outline's points, as shares of the image."""
    labels = Labels(path, (1, 1))
    for number, line in enumerate(lines_of(path), start=1):
        if not line:
            continue
        place = f"{path}, line {number}"
        index, *values = _numbers(line.split(), place)
        if len(values) < 4 or len(values) % 2:
            raise FileError(f"{place} has {len(values) + 1} numbers. A box is a class, then x, y, width and height.")
        count = len(names) if names else _MAX_CLASSES
        if not index.is_integer() or not 0 <= index < count:
            raise FileError(f"{place}: the class {index:g} is not one of 0 to {count - 1}.")
        if max(values) > 2:
            raise FileError(f"{place}: YOLO's places and sides are shares of the image, from 0 to 1, not pixels.")
        across, down = values[::2], values[1::2]
        if len(values) == 4:
            x, y, width, height = values
            corners = x - width / 2, y - height / 2, x + width / 2, y + height / 2
        else:
            corners = min(across), min(down), max(across), max(down)
        labels.boxes.append(Box(names[int(index)] if names else str(int(index)), corners, False, place))
    return labels


def yolo_names(files: Sequence[Path]) -> list[str] | None:
    """Return the `names` of a YAML file such as data.yaml, or else those of a list."""
    import yaml

    for path in files:
        if path.suffix.lower() not in (".yaml", ".yml"):
            continue
        try:
            with file_errors("read", path):
                # This loader leaves every value text, so a class named no or 007 keeps its name.
                table = yaml.load(path.read_bytes(), yaml.BaseLoader)
        except (yaml.YAMLError, RecursionError) as error:
            raise FileError(f"{path} is not YAML that can be read: {' '.join(str(error).split())}.") from error
        if isinstance(table, dict) and (names := table.get("names")):
            names = [names.get(str(index)) for index in range(len(names))] if isinstance(names, dict) else names
            if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
                raise FileError(f"{path}: names must be a list, or have a name for each number from 0.")
            return list(map(composed, names))
    return listed_names(files)


def read_coco(path: Path) -> tuple[dict[str, Labels], list[str]] | None:
    """Return the labels of each image's name, and the classes; or None for JSON of another kind."""
    try:
        with file_errors("read", path):
            table = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise FileError(f"{path} is not JSON that can be read: {error}.") from error
    if not isinstance(table, dict) or not table.keys() >= {"images", "annotations", "categories"}:
        return None
    try:
        names = {entry["id"]: _coco_name(path, entry) for entry in table["categories"]}
        by_id = {entry["id"]: _coco_image(path, entry) for entry in table["images"]}
        for image, box in _coco_boxes(path, table["annotations"], names):
            if image not in by_id:
                raise FileError(f"{box.place}: no image has the id {image!r}.")
            by_id[image][1].boxes.append(box)
    except KeyError as error:
        raise FileError(f"{path} is not in COCO's format: an entry lacks {error}.") from error
    except (TypeError, AttributeError) as error:
        raise FileError(f"{path} is not in COCO's format: {error}.") from error
    return dict(by_id.values()), list(names.values())


def _coco_name(path: Path, category: dict[str, Any]) -> str:
    name = "" if category["name"] is None else composed(str(category["name"])).strip()
    if not name:
        raise FileError(f"{path}: the category {category['id']!r} has no name.")
    return name


def _coco_image(path: Path, entry: dict[str, Any]) -> tuple[str, Labels]:
    name = composed(entry["file_name"]).replace("\\", "/")
    return name, Labels(path, _size([entry.get(side) or 0 for side in ("height", "width")], f"{path}, image {name}"))


def _coco_boxes(path: Path, entries: Iterable[dict[str, Any]], names: dict[Any, str]) -> Iterator[tuple[Any, Box]]:
    for number, entry in enumerate(entries, start=1):
        place = f"{path}, annotation {entry.get('id', number)}"
        if entry["category_id"] not in names:
            raise FileError(f"{place}: no category has the id {entry['category_id']!r}.")
        if not isinstance(entry.get("bbox"), list) or len(entry["bbox"]) != 4:
            raise FileError(f"{place} needs a bbox of four numbers: left, top, width and height.")
        left, top, width, height = _numbers(entry["bbox"], place)
        corners = left, top, left + width, top + height
        yield entry["image_id"], Box(names[entry["category_id"]], corners, bool(entry.get("iscrowd")), place)


def _size(sides: Sequence[Any], place: str) -> tuple[float, float] | None:
    """Some tools write 0 for a size that they do not know."""
    height, width = _numbers(sides, place)
    return (height, width) if min(height, width) > 0 else None


def _numbers(cells: Iterable[Any], place: str) -> tuple[float, ...]:
    numbers = []
    for cell in cells:
        if cell is None:
            raise FileError(f"{place} lacks a side of its box.")
        try:
            numbers.append(float(str(cell).replace(",", ".")))
        except ValueError:
            numbers.append(math.nan)
        if not math.isfinite(numbers[-1]):
            raise FileError(f"{place}: {cell!r:.40} is not a number.")
    return tuple(numbers)
