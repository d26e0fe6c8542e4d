"""What a program records of how its training data was read."""

import math
import re
import zlib
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from tritlab.ir.deflated import decompressed
from tritlab.ir.types import InvalidGraphError, check

RESAMPLINGS = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")  # in the order of Pillow's numbers
TASKS = ("classify", "regress", "segment", "detect", "keywords")
SAMPLE_RATES = range(1000, 192_001)

_MAX_TOKENIZER_BYTES = 2**27
_OPTIONAL = ("resampling", "mean", "std", "task", "label_unit", "mask_values", "ignored", "sample_rate")
_MASK_VALUE = re.compile("[0-9]{1,5}|#[0-9a-f]{6}")


@dataclass(frozen=True)
class Preprocessing:
    """How a file, a table's row or a text becomes an input. An image's size and channels are the input's own."""

    white: float = 255.0  # the value of a white pixel; black is 0
    crop: float | None = None  # the share of the largest fitting centre box that is kept, or None to stretch the whole
    # For each element of the input: its column, the category for which it is 1 if any, and its value for an empty cell.
    columns: tuple[str, ...] = ()
    categories: tuple[str | None, ...] = ()
    fills: tuple[float, ...] = ()
    label: str | None = None  # the column of labels
    units: tuple[str, ...] = ()  # for each element, what its cells carry beside the number, if any do. 40% is 0.4
    resampling: str = "bilinear"
    # For one channel or for each, in the units of `white`. There are none if the program normalises its input itself.
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    tokenizer: bytes | None = field(default=None, repr=False)  # a tokenizer.json, from `packed_tokenizer`
    task: str = "classify"  # which tells what the outputs mean
    label_unit: str = ""  # of a number that is predicted
    # What stands in a mask for each class, and for pixels that are not scored: a number, or a colour as #rrggbb.
    mask_values: tuple[str, ...] = ()
    ignored: tuple[str, ...] = ()
    sample_rate: int | None = None  # of a sound, in hertz

    def __post_init__(self) -> None:
        check(type(self.white) in (int, float) and 0 < self.white < 1e30, "the value of white must be above zero")
        check(self.crop is None or (type(self.crop) in (int, float) and 0 < self.crop <= 1), "its crop is not a share")
        for values, kinds in (self.columns, str), (self.categories, str | None), (self.fills, float):
            check(
                isinstance(values, tuple)
                and len(values) == len(self.columns)
                and all(isinstance(value, kinds) for value in values),
                "its table columns are malformed",
            )
        check(
            isinstance(self.units, tuple)
            and len(self.units) in (0, len(self.columns))
            and all(isinstance(unit, str) for unit in self.units),
            "its units are malformed",
        )
        check(isinstance(self.label, str | None), "its label column must be text")
        check(all(map(math.isfinite, self.fills)), "an empty cell must count as a finite number")
        check(self.resampling in RESAMPLINGS, f"its resampling is none of {', '.join(RESAMPLINGS)}")
        check(
            all(isinstance(values, tuple) and len(values) == len(self.mean) for values in (self.mean, self.std))
            and all(type(value) is float and math.isfinite(value) for value in (*self.mean, *self.std))
            and all(self.std),
            "its mean and std must be as many finite numbers, and no std may be 0",
        )
        check(isinstance(self.tokenizer, bytes | None), "its tokenizer is malformed")
        check(self.task in TASKS, f"its task is none of {', '.join(TASKS)}")
        check(isinstance(self.label_unit, str), "its label's unit must be text")
        for values in self.mask_values, self.ignored:
            check(
                isinstance(values, tuple) and all(isinstance(v, str) and _MASK_VALUE.fullmatch(v) for v in values),
                "its masks' values are malformed",
            )
        check(len({value[0] == "#" for value in self.mask_values}) < 2, "its masks mix numbers and colours")
        check(all(v[0] == "#" or int(v) < 2**16 for v in self.mask_values), "a value of its masks is too large")
        has_rate = type(self.sample_rate) is int and self.sample_rate in SAMPLE_RATES
        check(has_rate if self.task == "keywords" else self.sample_rate is None, "its sample rate is malformed")

    def check_task(self, given: tuple[int, ...], giving: tuple[int, ...], classes: tuple[str, ...]) -> None:
        """Check that a program's input shape, output shape and classes fit its task."""
        on_images = len(given) == len(giving) == 3 and len(classes) > 0
        fits = {
            "regress": giving == (1,),
            "segment": on_images and given[1:] == giving[1:] and len(self.mask_values) == len(classes) < 256,
            "detect": on_images,
            "keywords": len(given) == len(giving) == 1,
        }
        check(fits.get(self.task, True), f"its input, output or classes do not fit the task {self.task}")

    def from_pixels(self, pixels: np.ndarray) -> np.ndarray:
        """Return a batch of images, from 0 to 255, as the program takes it."""
        x = pixels * np.float32(self.white / 255)
        mean, std = (np.array(values, np.float32)[:, None, None] for values in (self.mean, self.std))
        return (x - mean) / std if self.mean else x

    def tokenizer_json(self) -> str:
        """Return the tokenizer's definition."""
        try:
            return decompressed(self.tokenizer or b"", _MAX_TOKENIZER_BYTES, "tokenizer").decode()
        except UnicodeError as error:
            raise InvalidGraphError("its tokenizer is malformed") from error

    def as_record(self) -> dict[str, Any]:
        """Return all but the tokenizer, for an export's JSON."""
        record = {}
        for entry in fields(self):
            value = getattr(self, entry.name)
            if entry.repr and (entry.name not in _OPTIONAL or value != entry.default):
                record[entry.name] = value
        return record


def packed_tokenizer(definition: str) -> bytes:
    """Return a `tokenizer.json` as a program holds it."""
    return zlib.compress(definition.encode(), 9)
