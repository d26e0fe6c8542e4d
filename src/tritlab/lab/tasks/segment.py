"""One class for each pixel."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from tritlab.data import masks, sets
from tritlab.data.masks import IGNORED
from tritlab.data.split import Split
from tritlab.lab.tasks import metrics
from tritlab.lab.tasks.base import Answer, Run, Section, Size, Task, examples

if TYPE_CHECKING:
    from torch import Tensor, nn

    from tritlab.lab.settings import Recipe

_SHOWN = 4
_RARE = 0.002  # of the pixels. No class weighs more than one of this share


@dataclass(frozen=True)
class Segment(Task):
    """A mark counts, for each class, the pixels that truth and prediction share, and then those that either has."""

    name, metric, is_placed = "segment", metrics.MEAN_IOU, True

    weights: tuple[float, ...] = ()  # of each class in the loss

    @classmethod
    def find(cls, source: str, reading: sets.Reading) -> sets.LabelledSet:
        return sets.with_test_part(masks.read_set(Path(source).expanduser(), reading), reading)

    def fitted(self, train: Split) -> Self:
        """The metric counts every class alike, so the loss weighs each by the inverse root of its share of pixels."""
        counts = sum(np.bincount(mask.ravel(), minlength=IGNORED + 1) for mask in train.y)
        shares = np.asarray(counts)[: len(self.classes)] / train.y.size
        return replace(self, weights=tuple((shares + _RARE) ** -0.5))

    def back(self, input_shape: Sequence[int]) -> dict[str, "nn.Module"]:
        from tritlab.nets.dense import Enlarge

        return {"enlarge": Enlarge(input_shape[1:])}

    def moved(self, y: "Tensor", moves: "Tensor") -> "Tensor":
        from tritlab.lab.augment import moved_maps

        return moved_maps(y, moves, outside=IGNORED)

    def loss(self, outputs: "Tensor", y: "Tensor", recipe: "Recipe") -> "Tensor":
        from torch.nn import functional

        weights, is_counted = outputs.new_tensor(self.weights), y != IGNORED
        classes = y.long().where(is_counted, 0)
        losses = functional.cross_entropy(outputs, classes, reduction="none", label_smoothing=recipe.label_smoothing)
        by_pixel = weights[classes] * is_counted
        return (losses * by_pixel).sum() / by_pixel.sum().clamp(min=1)

    def marks(self, outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
        count, rows = partial(np.bincount, minlength=len(self.classes)), []
        for predicted, truth in zip(outputs.argmax(axis=1), y, strict=True):
            predicted, truth = predicted[truth != IGNORED], truth[truth != IGNORED]
            shared = count(truth[truth == predicted])
            rows.append([*shared, *(count(truth) + count(predicted) - shared)])
        return np.array(rows, np.float32)

    def score(self, marks: np.ndarray) -> float:
        return metrics.mean_of_defined(_ious(marks))

    def details(self, marks: np.ndarray) -> dict[str, Any]:
        return {"iou": self._by_class(_ious(marks))}

    def answer(self, outputs: np.ndarray, size: Size, threshold: float | None) -> Answer:
        classes = _best_at(outputs, size)
        counts = np.bincount(classes.ravel(), minlength=len(self.classes))
        present = [index for index in np.argsort(-counts, kind="stable") if counts[index]]
        pixels = {self.classes[index]: int(counts[index]) for index in present}
        return Answer(
            [(name, f"{count / classes.size:.1%}") for name, count in pixels.items()],
            {"width": size[1], "height": size[0], "pixels": pixels},
            partial(self._png, classes),
        )

    def _png(self, classes: np.ndarray) -> bytes:
        from tritlab.lab.tasks import pictures

        return masks.as_png(classes, self.how.mask_values, (255 * pictures.colours(len(self.classes))).round())

    def sections(self, test: Split, marks: np.ndarray, run: Run) -> list[Section]:
        from tritlab.lab.tasks import pictures

        sections = [self._class_table("IoU", _ious(marks))]
        merits = np.array([self.score(row[None]) if row.any() else 1 for row in marks])
        for title, rows in examples(test, merits, _SHOWN).items():
            x = next(test.read([rows]))
            captions = [f"{test.origin(row)[-24:]}: {merits[row]:.0%}" for row in rows]
            figure = pictures.masks(x, run(x).argmax(axis=1), test.y[rows], self.classes, captions)
            sections.append(Section(title, figure, "Beside each name is that image's own mean IoU."))
        return sections


@np.errstate(invalid="ignore")
def _ious(marks: np.ndarray) -> np.ndarray:
    shared, either = marks.sum(axis=0, dtype=float).reshape(2, -1)
    return np.asarray(shared / either)


def _best_at(scores: np.ndarray, size: Size) -> np.ndarray:
    """Return each pixel's class in an image of another size. One class's scores are resized at a time."""
    from PIL import Image

    best, highest = np.zeros(size, np.uint8), np.full(size, -np.inf, np.float32)
    for index, own in enumerate(scores):
        resized = np.asarray(Image.fromarray(own).resize((size[1], size[0]), Image.Resampling.BILINEAR))
        best[resized > highest] = index
        np.maximum(highest, resized, out=highest)
    return best
