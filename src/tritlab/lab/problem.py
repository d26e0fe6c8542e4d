"""From a recipe to its data."""

from dataclasses import dataclass, replace

import numpy as np

from tritlab.data import sets
from tritlab.data.folders import ImageFiles
from tritlab.data.split import Split
from tritlab.errors import InputError
from tritlab.ir.preprocessing import Preprocessing
from tritlab.lab import tasks
from tritlab.lab.settings import Augment, Data, Recipe

_SAMPLE = 256  # inputs


@dataclass(frozen=True)
class Problem:
    """A recipe's data. Nothing but the final score looks at `test`."""

    train: Split
    validation: Split
    test: Split
    task: tasks.Task
    rules: int = sets.RULES

    @property
    def classes(self) -> list[str]:
        return list(self.task.classes)

    @property
    def preprocessing(self) -> Preprocessing:
        return self.task.how

    def sample(self) -> np.ndarray:
        """Return some training inputs from all over the set, always the same ones."""
        rows = np.random.default_rng(0).permutation(len(self.train))[:_SAMPLE]
        return next(self.train.read([rows]))

    def fold(self, index: int, count: int) -> "Problem":
        """Return the problem whose test part is one fold of the training part."""
        train, held = self.train.fold(index, count)
        if len(train) < 2:
            raise InputError(f"training needs two or more inputs, and {count} folds leave {len(train)}.")
        return replace(self, train=train, test=held)


def load_problem(recipe: Recipe, workers: int | None = None, rules: int = sets.RULES) -> Problem:
    """Read the data, and set aside the parts that it does not come with."""
    data, kind = recipe.data, tasks.BY_NAME[recipe.task]
    source, reading = data.path or data.name or "", _reading(recipe, workers, rules)
    found = kind.find(source, reading)
    train = found["train"]
    others = {part: found[part] for part in ("validation", "test") if part in found}
    for name, part in others.items():
        if part.x.shape[1:] != train.x.shape[1:]:
            raise InputError(
                f"training inputs have the shape {train.x.shape[1:]}, but {name} inputs {part.x.shape[1:]}."
            )
        if train.classes:
            others[name] = part.named(train.classes, f"the {name} part of {source}", "the training part")
    if recipe.augment != Augment() and len(train.x.shape) != 4 and recipe.task != "keywords":
        raise InputError(f"augment applies to images, not to inputs of shape {train.x.shape[1:]}. Leave it out.")
    classes = _classes(data, train, *others.values()) if train.holds_classes else list(train.classes or ())
    if "validation" in others:
        validation = others["validation"]
    else:
        train, validation = train.divided(data.validation)
    test = others["test"]
    if len(train) < 2:
        raise InputError(f"training needs two or more inputs, and data.validation leaves {len(train)}.")
    if not len(test):
        raise InputError(f"{source} is too small to set a test part aside. Add inputs, or raise data.test.")
    if recipe.keep == "best" and not len(validation):
        raise InputError('keep="best" chooses on validation data, and there is none. Raise data.validation.')
    if isinstance(test.x, ImageFiles):
        for _ in test.read(test.in_order(_SAMPLE)):  # or a damaged image would only show once training is over
            pass

    problem = Problem(train, validation, test, kind(), rules)
    jitter = recipe.augment.brightness or recipe.augment.contrast or recipe.augment.saturation
    if jitter and problem.sample().min() < 0:
        raise InputError(
            f"{source} holds negative values, and changes of colour need pixels with black at 0. "
            "Pass raw pixels, or set augment.brightness, augment.contrast and augment.saturation to 0."
        )
    return replace(problem, task=kind(classes, _preprocessing(recipe, reading, problem)).fitted(train))


def _reading(recipe: Recipe, workers: int | None, rules: int) -> sets.Reading:
    data = recipe.data
    size = data.size if isinstance(data.size, list) else [data.size] * 2
    reading = sets.Reading((data.channels, *size), data.crop, workers, data.label, data.ignore, test_share=data.test)
    reading.table = data.model_dump(include={"separator", "decimal", "encoding", "sheet", "header_row"})
    reading.rules, reading.sample_rate = rules, data.rate
    reading.samples = round(data.seconds * data.rate) if data.seconds else None
    if tasks.BY_NAME[recipe.task].is_placed:
        reading.classes = data.classes
        reading.longest_side = data.size if isinstance(data.size, int) else None
    return reading


def _preprocessing(recipe: Recipe, reading: sets.Reading, problem: Problem) -> Preprocessing:
    """Return what `run` and `eval` must know to read data as it has just been read."""
    how = Preprocessing(task=recipe.task, sample_rate=reading.sample_rate if recipe.task == "keywords" else None)
    if reading.features:
        return replace(how, **reading.features._asdict(), label=reading.label, label_unit=reading.label_unit or "")
    if how.sample_rate:
        return how
    if reading.mask_values:
        return replace(how, mask_values=tuple(reading.mask_values), ignored=tuple(reading.ignore))
    if isinstance(problem.train.x, ImageFiles):
        return replace(how, crop=reading.crop)
    return replace(how, white=_white(problem))


def _classes(data: Data, *parts: Split) -> list[str]:
    own = parts[0].classes
    count = len(own) if own else max(int(part.y.max(initial=0)) for part in parts) + 1
    classes = data.classes or list(own or map(str, range(count)))
    if len(classes) < count:
        raise InputError(f"the data has {count} classes, but data.classes names {len(classes)}.")
    if len(classes) < 2:
        raise InputError(f"the data has the one class {classes[0]!r}, and a classifier needs two or more.")
    return classes


def _white(problem: Problem) -> float:
    """Return the value of a white pixel: the first of the usual scales that holds all of the values."""
    brightest = float((problem.train.x if isinstance(problem.train.x, np.ndarray) else problem.sample()).max())
    return next((scale for scale in (1.0, 16.0, 255.0) if brightest <= scale), brightest)
