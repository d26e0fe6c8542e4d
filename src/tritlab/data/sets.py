"""Labelled sets, by name, by path or from a user's function. Inputs keep their raw values."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tritlab.data import cifar, downloads, features, labels, layouts, supplied
from tritlab.data.arrays import read_idx, read_numpy
from tritlab.data.features import Features
from tritlab.data.folders import class_folders, entries, holds_loose_inputs, read_folder
from tritlab.data.references import is_reference
from tritlab.data.split import Split, checked
from tritlab.errors import FileError, InputError

if TYPE_CHECKING:
    from tritlab.ir.preprocessing import Preprocessing

NAMES = ("digits", *downloads.SETS)

_DEBIAN_FASHION = Path("/usr/share/datasets/fashion-mnist")
_FASHION = ("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot")
_IDX_PREFIXES = {"train": "train", "test": "t10k"}

#: The version of the rules by which data is read. A run resumes under those that it began with. In version 1, labels
#: were equal if their numbers were, cells with units were text, names kept their accents as stored, and only the
#: plain names made folders parts.
RULES = 2


@dataclass
class Reading:
    """How to read the sets that leave something open. Readers fill in what is None, from the training data."""

    image_shape: tuple[int, ...] = (3, 64, 64)
    crop: float | None = None
    workers: int | None = None
    label: str | None = None
    ignore: Sequence[str] = ()  # a table's columns, or values in masks
    features: Features | None = None
    #: The share that is held out of a set with no test part. None makes such a set its own test part.
    test_share: float | None = None
    #: The keywords of `read_table` that the user gave.
    table: Mapping[str, Any] = field(default_factory=dict)
    #: The classes of the program that the set is for. They tell a lone class's folder from one that wraps the set.
    classes: Sequence[str] | None = None
    rules: int = RULES
    resampling: str = "bilinear"
    #: Whether labels are numbers to predict, and the unit that their cells carry.
    numeric: bool = False
    label_unit: str | None = None
    #: With one, images with masks or boxes get their usual proportions, in place of those of `image_shape`.
    longest_side: int | None = None
    #: What stands for each class in a mask.
    mask_values: Sequence[str] | None = None
    #: Of sounds: the samples in a second, and in an input.
    sample_rate: int = 8000
    samples: int | None = None

    @classmethod
    def as_stored(cls, how: "Preprocessing", shape: tuple[int, ...], classes: Sequence[str] | None) -> "Reading":
        """Return how a program's training data was read."""
        reading = cls(shape, how.crop, label=how.label, ignore=how.ignored, features=Features.of(how), classes=classes)
        reading.resampling, reading.label_unit = how.resampling, how.label_unit
        reading.mask_values = how.mask_values or None
        if how.sample_rate:
            reading.sample_rate, reading.samples = how.sample_rate, shape[0]
        return reading


Readers = dict[str, Callable[[], Split]]


@dataclass(frozen=True)
class LabelledSet:
    """The parts "train", "test" and perhaps "validation", each read only when it is asked for."""

    readers: Mapping[str, Callable[[], Split]]
    _read: dict[str, Split] = field(default_factory=dict)

    def __contains__(self, part: str) -> bool:
        return part in self.readers

    def __getitem__(self, part: str) -> Split:
        if part not in self._read:
            self._read[part] = self.readers[part]()
        return self._read[part]


def load(source: str | Path, part: str) -> Split:
    """Return the "train" or "test" part of a set."""
    return find(source, Reading())[part]


def find(source: str | Path, reading: Reading) -> LabelledSet:
    """Return a set whose labels are classes or numbers."""
    return with_test_part(_readers(source, reading), reading)


def with_test_part(readers: Readers, reading: Reading) -> LabelledSet:
    """Return a set with a test part. One that has only a validation part, as ImageNet does, is tested on that."""
    if "test" not in readers and "validation" in readers:
        readers["test"] = readers.pop("validation")
    if "test" not in readers:
        share = reading.test_share
        whole = readers["train"]()
        train, test = (whole, whole) if share is None else whole.divided(share)
        readers = {"train": lambda: train, "test": lambda: test}
    return LabelledSet(readers)


def _readers(source: str | Path, reading: Reading) -> Readers:
    def both(read: Callable[[str], Split]) -> Readers:
        return {part: partial(read, part) for part in ("train", "test")}

    if source == "digits":
        return both(_digits)
    if source == "fashion-mnist":
        folder = _DEBIAN_FASHION if _DEBIAN_FASHION.is_dir() else downloads.fetch("fashion-mnist")
        return both(partial(_idx, folder, classes=_FASHION))
    if isinstance(source, str) and is_reference(source):
        parts = supplied.call(source, reading.numeric)
        return {part: partial(parts.__getitem__, part) for part in parts}
    if isinstance(source, str) and source in downloads.SETS:
        path = downloads.fetch(source)
    else:
        path = Path(source).expanduser()
    if not path.exists():
        raise FileError(f"{path} does not exist, and is not one of the named sets: {', '.join(NAMES)}.")
    if path.is_dir():
        if any(path.glob("*idx[13]-ubyte*")):
            return both(partial(_idx, path))
        if batches := cifar.find(path):
            return both(partial(cifar.read_cifar, batches))
        return _folder(path, reading)
    if path.name.lower().endswith(cifar.ARCHIVES):
        return both(partial(cifar.read_cifar, path))
    if path.suffix.lower() == ".npz":
        return _npz(path, reading.numeric)
    if features.may_be_table(path):
        return {"train": partial(_table, path, reading, reading.test_share)}
    raise InputError(
        f"{path} is not a labelled set. Pass a folder of images, IDX or CIFAR-10 files, a .npz file or a table."
    )


def _folder(folder: Path, reading: Reading) -> Readers:
    def images(place: Path | FileError) -> Split:
        if isinstance(place, FileError):
            raise place
        shape, composes = reading.image_shape, reading.rules > 1
        return read_folder(place, folder, shape, reading.crop, reading.workers, composes, reading.resampling)

    plain = layouts.named_parts(Path(entry.path) for entry in entries(folder) if entry.is_dir())
    tables = layouts.table_parts(folder, only_usual=reading.rules == 1)
    if tables and not ("train" in plain and class_folders(plain["train"])):
        if "train" in plain and holds_loose_inputs(plain["train"]):
            raise FileError(
                f"{plain['train']} holds images, and their classes are not read from {tables['train'].name}. "
                "Move each class's images into a subfolder of its name."
            )
        share = reading.test_share if len(tables) == 1 else None
        return {part: partial(_table, path, reading, share) for part, path in tables.items()}
    places: dict[str, Path | FileError]
    if reading.rules == 1:
        places = {**plain} if "train" in plain else {"train": folder}
    else:
        places = layouts.class_parts(folder, reading.classes or ())
    if reading.test_share is not None and isinstance(places.get("test"), FileError):
        del places["test"]  # training holds a part out instead
    return {part: partial(images, place) for part, place in places.items()}


def _table(path: Path, reading: Reading, test_share: float | None) -> Split:
    expect = [reading.label, *(reading.features.columns if reading.features else ())]
    table = features.read(path, expect, reading.table)
    label = features.label_column(table, reading.label)
    classes = None
    if reading.numeric:
        reading.label_unit = table.unit(label) if reading.label_unit is None else reading.label_unit
        y = labels.amounts_in(table, label, reading.label_unit)
    else:
        y, classes = labels.classes_in(table, label, by_value=reading.rules == 1)
    if reading.features is None:
        if classes:
            _check_classes(path, label, classes, len(y))
        # The same division as `find` will make, so that nothing is learned from the test rows.
        rows = np.asarray(Split(np.arange(len(y)), y).divided(test_share or 0)[0].x)
        reading.label, reading.features = label, features.choose(table, label, reading.ignore, rows, reading.rules > 1)
    origins = np.strings.add("row ", table.rows.astype(str)) if reading.numeric else None
    return Split(features.encode(table, reading.features), y, classes, origins)


def _check_classes(path: Path, label: str, classes: Sequence[str], rows: int) -> None:
    if len(classes) > max(2, rows // 2):
        raise InputError(
            f"{path}: the column {label!r} has {len(classes):,} different values in {rows:,} rows, "
            "so it does not hold classes. Name the one that does with --label, or predict it with the recipe regress."
        )
    if label in classes:
        warnings.warn(
            f"{path}: the header names a column {label!r}, which is one of its classes. "
            "If the file has no header, add a row of names.",
            stacklevel=2,
        )


def _npz(path: Path, numeric: bool) -> Readers:
    arrays = read_numpy(path)
    classes = [str(name) for name in arrays["classes"].ravel()] if "classes" in arrays else None
    suffixes = {"": "train"} | {f"_{name}": part for name, part in layouts.PART_NAMES.items()}
    pairs = {part: (f"x{end}", f"y{end}") for end, part in suffixes.items() if {f"x{end}", f"y{end}"} <= set(arrays)}

    def read(part: str) -> Split:
        if part not in pairs:
            raise InputError(
                f"{path} needs the arrays x_train and y_train, or x and y, but holds: {', '.join(arrays)}."
            )
        return checked(path, arrays[pairs[part][0]], arrays[pairs[part][1]], classes, numeric)

    return {part: partial(read, part) for part in ("train", *pairs)}


def _digits(part: str) -> Split:
    """Return three quarters of scikit-learn's digits, or the fourth. The split is stratified, and always the same."""
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split

    digits = load_digits()
    whole = Split(digits.images[:, None].astype(np.uint8), digits.target.astype(np.int64))
    train, test = train_test_split(np.arange(len(whole)), test_size=0.25, stratify=whole.y, random_state=0)
    return whole.take(train if part == "train" else test)


def _idx(folder: Path, part: str, classes: Sequence[str] | None = None) -> Split:
    def find_file(stem: str, rank: int) -> Path:
        # Unpacking tools, and some mirrors, turn the last dash into a dot.
        for name in f"{stem}-idx{rank}-ubyte", f"{stem}.idx{rank}-ubyte":
            for path in folder / name, folder / f"{name}.gz", folder / name / name:
                if path.is_file():
                    return path
        raise FileError(f"{folder} lacks the file {stem}-idx{rank}-ubyte, plain or .gz.")

    prefix = _IDX_PREFIXES[part]
    x, y = read_idx(find_file(f"{prefix}-images", 3)), read_idx(find_file(f"{prefix}-labels", 1))
    return checked(folder, x, y, classes)
