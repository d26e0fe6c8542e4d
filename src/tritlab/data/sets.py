"""Labelled sets, by name or by path. Inputs keep their raw values."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tritlab.data.arrays import read_idx, read_numpy
from tritlab.errors import FileError, InputError

NAMES = ("digits", "fashion-mnist")

_DEBIAN_FASHION = Path("/usr/share/datasets/fashion-mnist")
_IDX_PREFIXES = {"train": "train", "test": "t10k"}
_MAX_CLASSES = 2**20


@dataclass(frozen=True)
class Split:
    """Inputs, channels first, and the index of each one's class."""

    x: np.ndarray
    y: np.ndarray

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: np.ndarray | Sequence[int]) -> "Split":
        return Split(self.x[rows], self.y[rows])


def load(source: str | Path, part: str) -> Split:
    """Return the "train" or "test" part of a named set, a folder of IDX files, or a `.npz` file."""
    if source == "digits":
        return _digits(part)
    if source == "fashion-mnist":
        if not _DEBIAN_FASHION.is_dir():
            raise FileError(
                "Fashion-MNIST is not installed. Install Debian's package dataset-fashion-mnist, "
                "or pass the folder of its four IDX files with --data."
            )
        source = _DEBIAN_FASHION
    path = Path(source).expanduser()
    if path.is_dir():
        prefix = _IDX_PREFIXES[part]
        return _checked(
            path, read_idx(_find(path, f"{prefix}-images", 3)), read_idx(_find(path, f"{prefix}-labels", 1))
        )
    if not path.exists():
        raise FileError(f"{path} does not exist, and is not one of the named sets: {', '.join(NAMES)}.")
    if path.suffix.lower() != ".npz":
        raise InputError(f"{path} is not a labelled set. Pass a folder of IDX files, or a .npz file.")
    arrays = read_numpy(path)
    for x, y in (f"x_{part}", f"y_{part}"), *[("x", "y")] * (part == "test"):
        if x in arrays and y in arrays:
            return _checked(path, arrays[x], arrays[y])
    raise InputError(f"{path} needs the arrays x_{part} and y_{part}, but holds: {', '.join(arrays)}.")


def white(x: np.ndarray) -> float:
    """Return the value of a white pixel in a set: the first of the usual scales that holds all of its values."""
    brightest = float(x.max())
    return next((scale for scale in (1.0, 16.0, 255.0) if brightest <= scale), brightest)


def _digits(part: str) -> Split:
    """Return three quarters of scikit-learn's digits, or the fourth. The split is stratified, and always the same."""
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split

    digits = load_digits()
    whole = Split(digits.images[:, None].astype(np.uint8), digits.target.astype(np.int64))
    train, test = train_test_split(np.arange(len(whole)), test_size=0.25, stratify=whole.y, random_state=0)
    return whole.take(train if part == "train" else test)


def _find(folder: Path, stem: str, rank: int) -> Path:
    # Unpacking tools, and some mirrors, turn the last dash into a dot.
    for name in f"{stem}-idx{rank}-ubyte", f"{stem}.idx{rank}-ubyte":
        for path in folder / name, folder / f"{name}.gz", folder / name / name:
            if path.is_file():
                return path
    raise FileError(f"{folder} lacks the file {stem}-idx{rank}-ubyte, plain or .gz.")


def _checked(path: Path, x: np.ndarray, y: np.ndarray) -> Split:
    y = y[:, 0] if y.ndim == 2 and y.shape[1] == 1 else y
    if x.dtype.kind not in "buif" or x.ndim < 2 or x.size == 0:
        raise InputError(f"the inputs in {path} must be a batch of numbers, not {x.dtype} of shape {x.shape}.")
    if y.shape != (len(x),):
        raise InputError(f"{path} holds {len(x):,} inputs, but labels of shape {y.shape}.")
    if y.dtype.kind not in "buif" or not ((y >= 0) & (y <= _MAX_CLASSES - 1.0) & (y == np.floor(y))).all():
        raise InputError(f"the labels in {path} must be class indices: whole numbers from 0.")
    if x.dtype.kind == "f" and not (finite := np.isfinite(x).reshape(len(x), -1).all(axis=1)).all():
        raise InputError(f"input {finite.argmin()} in {path} holds NaN or infinity.")
    return Split(x[:, None] if x.ndim == 3 else x, y.astype(np.int64))
