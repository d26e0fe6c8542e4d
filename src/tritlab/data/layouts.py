"""Which of a folder's contents are a set's parts, and which are its classes."""

import re
import warnings
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from tritlab.data import features
from tritlab.data.folders import IMAGES, Media, class_folders, entries, holds_loose_inputs
from tritlab.data.names import essence
from tritlab.errors import FileError

PART_NAMES = {"train": "train", "training": "train", "test": "test", "testing": "test"}
PART_NAMES |= dict.fromkeys(["val", "valid", "validation"], "validation")

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_JOINED = re.compile(r"(set|data|images)$")
_MAX_WRAPPERS = 4  # a link can lead back to its own folder


def named_parts(paths: Iterable[Path]) -> dict[str, Path]:
    """Return the paths with a part's plain name, such as train or val.csv. Of two for one part, the later counts."""
    return {part: path for path in paths if (part := PART_NAMES.get(path.name.lower().partition(".")[0]))}


def table_parts(folder: Path, only_usual: bool = False) -> dict[str, Path]:
    """Return a folder's tables by their parts, if one is for training."""
    tables = [Path(entry.path) for entry in entries(folder) if features.is_table(Path(entry.path))]
    usual = named_parts(filter(features.is_usual_table, tables))
    if "train" in usual:
        return usual if only_usual else named_parts(tables) | usual
    # Beside folders of images, a file such as train_list.txt is no set of its own.
    parts = _parts(sorted(tables, key=features.is_usual_table))
    return parts if "train" in parts and not class_folders(folder) else {}


def class_parts(root: Path, classes: Collection[str], media: Media = IMAGES) -> dict[str, Path | FileError]:
    """Return, for each part, the folder that holds its class folders, or else why the part cannot be read.

    A lone subfolder is looked into, as archives wrap their contents in one, unless it is one of `classes`.
    """
    folder = _unwrapped(root, classes, media)
    inside = class_folders(folder, media)
    parts = _parts(inside)
    others = [path for path in inside if path not in parts.values()]
    are_classes = all(_is_among(path, classes) and not class_folders(path, media) for path in parts.values())
    if are_classes or not _are_parts(parts, others, media):
        _warn_if_parts(folder, inside, media)
        return {"train": folder}

    found: dict[str, Path | FileError] = {}
    remedy = f"Move each class's {media.noun}s into a subfolder of its name."
    if is_trained := "train" in parts:
        train = _unwrapped(parts.pop("train"), classes, media)
        if not (known := [path.name for path in class_folders(train, media)]):
            raise FileError(f"{train} holds {media.noun}s, but no subfolder for each class. {remedy}")
        found["train"], classes = train, known
    else:
        found["train"] = FileError(f"{folder} has no part to train on. Put one in a folder named train.")
    if others:
        warnings.warn(
            f"{folder} is read as a set in parts, so {_listed(others)} is left out. "
            "If the folders are classes, move them all into one new folder named train.",
            stacklevel=2,
        )
    unlabelled = []
    for part, path in parts.items():
        inner = _unwrapped(path, classes, media)
        own = class_folders(inner, media)
        if len(own) > 1 or (own and (_is_among(own[0], classes) or not is_trained)):
            found[part] = inner
        else:
            unlabelled.append(path)
    if unlabelled:
        problem = f"the {media.noun}s in {_listed(unlabelled)} lie in no class's folder"
        warnings.warn(f"{folder}: {problem}, and are left out. {remedy}", stacklevel=2)
        if len(found) == 1:
            found["test"] = FileError(f"{folder} has nothing to test on: {problem}. {remedy}")
    return found


def part_in(name: str) -> str | None:
    """Return the one part among the words of a name such as seg_train, TestSet or val2017."""
    parts = {PART_NAMES.get(_JOINED.sub("", word.lower())) for word in _WORD.findall(name)} - {None}
    return parts.pop() if len(parts) == 1 else None


def _parts(paths: list[Path]) -> dict[str, Path]:
    """Return the path that is named just as each part is, or else the only one with that part in its name."""
    worded: dict[str, list[Path]] = {}
    for path in paths:
        if part := part_in(path.name):
            worded.setdefault(part, []).append(path)
    return {part: own[0] for part, own in worded.items() if len(own) == 1} | named_parts(paths)


def _are_parts(parts: Mapping[str, Path], others: list[Path], media: Media) -> bool:
    """Tell parts from classes that are named like them, such as train, bullet train and test tube."""
    if "train" not in parts:
        return bool(parts) and not others and all(class_folders(path, media) for path in parts.values())
    is_plain = bool(named_parts([parts["train"]]))
    if not class_folders(parts["train"], media):
        return not others and (is_plain or any(part_in(path.name) == "test" for path in parts.values()))
    if is_plain:
        return len(parts) > 1 or not others or not holds_loose_inputs(parts["train"], media)
    return len(parts) > max(1, len(others))


def _unwrapped(folder: Path, classes: Collection[str], media: Media) -> Path:
    for _ in range(_MAX_WRAPPERS):
        inside = class_folders(folder, media)
        if len(inside) != 1 or _is_among(inside[0], classes) or not class_folders(inside[0], media):
            break
        if holds_loose_inputs(inside[0], media) or (named_parts(inside) and inside[0].name != folder.name):
            break
        folder = inside[0]
    return folder


def _is_among(folder: Path, classes: Collection[str]) -> bool:
    return any(essence(folder.name) == essence(name) for name in classes)


def _warn_if_parts(folder: Path, classes: list[Path], media: Media) -> None:
    """Warn of class folders that have the same subfolders: either they or those may be the parts."""
    shared: set[str] | None = None
    for path in classes:
        own = {inner.name for inner in class_folders(path, media)}
        shared = own if shared is None else shared & own
        if len(shared) < 2:
            return
    if shared and len(classes) > 1:
        warnings.warn(
            f"{folder}: {_listed(classes)} are read as the classes, though each holds {_listed(sorted(shared))}. "
            f"If that is wrong, arrange the {media.noun}s as train/CLASS and test/CLASS.",
            stacklevel=3,
        )


def _listed(paths: Collection[Path | str]) -> str:
    first = ", ".join(repr(Path(path).name) for path in list(paths)[:3])
    return f"{first}, …" if len(paths) > 3 else first
