"""Sound files as inputs of one rate and length, the same way in training and in `tritlab run`."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from tritlab.data import layouts
from tritlab.data.annotated import lines_of
from tritlab.data.folders import Media, check_folder, list_classes
from tritlab.data.sets import Readers, Reading
from tritlab.data.split import Split
from tritlab.disk import file_errors
from tritlab.errors import FileError

SOUNDS = Media("sound", lambda: (".wav", ".wave", ".flac", ".ogg", ".aif", ".aiff", ".mp3"))

_PEAK = 2**15 - 1
_WHOLE_SHARE = 0.95  # of the training clips, which fit the input uncut
_TENTHS = 3, 30  # of a second: the least and the most that an input's length is chosen from
_HIGHEST_RATE = 768_000
_BLOCK = 2**16
# Of the Speech Commands set (Warden, 2018), and of those that copy its layout.
_LISTS = {"validation": "validation_list.txt", "test": "testing_list.txt"}
_NOISE_FOLDER = "_background_noise_"


def read_sound(path: Path, rate: int, samples: int) -> np.ndarray:
    """Return a sound as 16-bit samples of one channel, with its peak at full scale.

    A shorter one lies in the middle of silence. Of a longer one, the loudest stretch is taken.
    """
    from scipy.signal import resample_poly

    with _opened(path) as file:
        # A damaged header may announce any number of frames, so only what is there gets memory.
        blocks, own_rate = [], file.samplerate
        while len(block := file.read(_BLOCK, always_2d=True)):
            blocks.append(block.mean(axis=1))
    if not blocks:
        raise FileError(f"{path} holds no samples.")
    if not np.isfinite(x := np.concatenate(blocks)).all():
        raise FileError(f"{path} holds samples that are NaN or infinite.")
    x = resample_poly(x - x.mean(), rate, own_rate)
    if len(x) > samples:
        energy = np.concatenate([[0], np.cumsum(x**2)])
        windows = energy[samples:] - energy[:-samples]
        # Many stretches hold all of a short word. The middle one has it in its centre.
        loudest = np.flatnonzero(windows >= 0.99 * windows.max())
        x = x[loudest[len(loudest) // 2] :][:samples]
    else:
        missing = samples - len(x)
        x = np.pad(x, (missing // 2, missing - missing // 2))
    return (x * (_PEAK / (np.abs(x).max() or 1))).round().astype(np.int16)


def read_set(root: Path, reading: Reading) -> Readers:
    """Return the parts of a folder with a subfolder of sounds for each class."""
    check_folder(root)
    places = layouts.class_parts(root, reading.classes or (), SOUNDS)
    if reading.test_share is not None and isinstance(places.get("test"), FileError):
        del places["test"]  # training holds a part out instead

    @cache
    def listed(place: Path | FileError) -> Split:
        if isinstance(place, FileError):
            raise place
        return _without_noise(list_classes(place, root, SOUNDS))

    def read(place: Path | FileError, part: str | None = None) -> Split:
        split = listed(place)
        assert isinstance(place, Path)
        if part:
            split = split.take([row for row, name in enumerate(_names(split)) if named.get(name, "train") == part])
        return _decoded(place, split, reading)

    only = places["train"] if len(places) == 1 else None
    lists = {part: only / name for part, name in _LISTS.items() if isinstance(only, Path) and (only / name).is_file()}
    named = {Path(line): part for part, path in lists.items() for line in lines_of(path) if line}
    if only and named:
        return {part: partial(read, only, part) for part in {"train", *named.values()}}
    return {part: partial(read, place) for part, place in places.items()}


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import soundfile

    with file_errors("read", path), path.open("rb") as stream:
        try:
            with soundfile.SoundFile(stream.fileno(), closefd=False) as file:
                if not 1000 <= file.samplerate <= _HIGHEST_RATE:
                    raise FileError(f"{path} has {file.samplerate:,} samples a second, which no sound has.")
                yield file
        except soundfile.LibsndfileError as error:
            raise FileError(f"{path} is not a sound that can be read: {error.error_string}") from error


def _names(split: Split) -> list[Path]:
    return [Path(os.fsdecode(name)) for name in np.asarray(split.x)]


def _without_noise(split: Split) -> Split:
    if not split.classes or _NOISE_FOLDER not in split.classes:
        return split
    words = split.take(np.flatnonzero(split.y != split.classes.index(_NOISE_FOLDER)))
    return words.named([name for name in split.classes if name != _NOISE_FOLDER], "", "")


def _decoded(folder: Path, split: Split, reading: Reading) -> Split:
    paths = [folder / name for name in _names(split)]
    if reading.samples is None:
        tenths = math.ceil(10 * np.quantile(list(map(_seconds, paths)), _WHOLE_SHARE))
        reading.samples = int(np.clip(tenths, *_TENTHS)) * reading.sample_rate // 10
    x = np.empty((len(paths), reading.samples), np.int16)
    for row, path in zip(x, paths, strict=True):
        row[:] = read_sound(path, reading.sample_rate, reading.samples)
    return replace(split, x=x, origins=np.array([name.decode(errors="replace") for name in np.asarray(split.x)]))


def _seconds(path: Path) -> float:
    with _opened(path) as file:
        return float(file.frames / file.samplerate)
