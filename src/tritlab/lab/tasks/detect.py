"""A box and a class for each object in an image."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tritlab.data import boxes, sets
from tritlab.data.boxes import CLASS, CORNERS, OPTIONAL
from tritlab.data.split import Split
from tritlab.lab.tasks import metrics
from tritlab.lab.tasks.base import Answer, Run, Section, Size, Task, examples

if TYPE_CHECKING:
    from torch import Tensor, nn

    from tritlab.lab.settings import Recipe

#: The least score of a box that is shown.
THRESHOLD = 0.35

_SCORE = 5  # a found box's column after its class and its corners
_LEAST_SCORED, _MOST_SCORED, _MOST_CANDIDATES = 0.02, 300, 3000
_OVERLAP = 0.5  # at which two boxes are of one object
_SHOWN = 6


class Detect(Task):
    """Each place of a grid has a logit for every class, and a box.

    A mark counts each class's objects. It then lists the boxes found: their class, their score, and 1 if right.
    """

    name, metric, is_placed = "detect", metrics.MAP50, True

    @classmethod
    def find(cls, source: str, reading: sets.Reading) -> sets.LabelledSet:
        return sets.with_test_part(boxes.read_set(Path(source).expanduser(), reading), reading)

    @property
    def outputs(self) -> int:
        return len(self.classes) + 4

    def back(self, input_shape: Sequence[int]) -> dict[str, "nn.Module"]:
        from tritlab.nets.dense import Boxes

        return {"boxes": Boxes()}

    def moved(self, y: "Tensor", moves: "Tensor") -> "Tensor":
        from tritlab.lab.tasks import box_losses

        return box_losses.moved_boxes(y, moves)

    def loss(self, outputs: "Tensor", y: "Tensor", recipe: "Recipe") -> "Tensor":
        from tritlab.lab.tasks import box_losses

        return box_losses.loss(outputs, y)

    def divergence(self, outputs: "Tensor", taught: "Tensor", recipe: "Recipe") -> "Tensor":
        from tritlab.lab.tasks import box_losses

        return box_losses.divergence(outputs, taught)

    def marks(self, outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
        counts = np.zeros((len(y), len(self.classes)), np.float32)
        listed = np.full((len(y), _MOST_SCORED, 3), -1, np.float32)
        for row, (own, truth) in enumerate(zip(outputs, y, strict=True)):
            truth, found = truth[truth[:, CLASS] >= 0], found_in(own, _LEAST_SCORED, _MOST_SCORED)
            counts[row] = np.bincount(truth[truth[:, OPTIONAL] == 0, CLASS].astype(int), minlength=len(self.classes))
            verdicts = np.column_stack([found[:, [CLASS, _SCORE]], _verdicts(found, truth)])
            verdicts = verdicts[~np.isnan(verdicts[:, 2])]
            listed[row, : len(verdicts)] = verdicts
        return np.hstack([counts, listed.reshape(len(y), -1)])

    def score(self, marks: np.ndarray) -> float:
        return metrics.mean_of_defined(self._precisions(marks))

    def details(self, marks: np.ndarray) -> dict[str, Any]:
        return {"ap50": self._by_class(self._precisions(marks))}

    def _precisions(self, marks: np.ndarray) -> np.ndarray:
        counts = marks[:, : len(self.classes)].sum(axis=0)
        classes, scores, verdicts = self._listed(marks)
        own = (classes == index for index in range(len(counts)))
        return np.array(
            [metrics.average_precision(scores[at], verdicts[at], int(n)) for at, n in zip(own, counts, strict=True)]
        )

    def _listed(self, marks: np.ndarray) -> np.ndarray:
        return marks[:, len(self.classes) :].reshape(len(marks), -1, 3).transpose(2, 0, 1)

    def answer(self, outputs: np.ndarray, size: Size, threshold: float | None) -> Answer:
        lines: list[tuple[str, ...]] = []
        listed = []
        for row in found_in(outputs, THRESHOLD if threshold is None else threshold):
            name = self.classes[int(row[CLASS])]
            corners = (row[CORNERS] * (size[1], size[0], size[1], size[0])).round(1).tolist()
            lines.append((name, f"{row[_SCORE]:.2f}", " ".join(f"{side:.0f}" for side in corners)))
            listed.append({"class": name, "score": float(row[_SCORE]), "box": corners})
        return Answer(lines or [("no boxes",)], {"width": size[1], "height": size[0], "boxes": listed})

    def sections(self, test: Split, marks: np.ndarray, run: Run) -> list[Section]:
        from tritlab.lab.tasks import pictures

        _, scores, verdicts = self._listed(marks)
        right, wrong = (((scores >= THRESHOLD) & (verdicts == value)).sum(axis=1) for value in (1, 0))
        missed = marks[:, : len(self.classes)].sum(axis=1).astype(int) - right
        note = f"Solid boxes are the program's, from a score of {THRESHOLD}. Dotted ones are the truth."
        sections = [self._class_table("average precision", self._precisions(marks))]
        for title, rows in examples(test, -(missed + wrong), _SHOWN).items():
            x = next(test.read([rows]))
            captions = [f"{test.origin(row)[-32:]}\n{missed[row]} missed, {wrong[row]} false" for row in rows]
            found = [found_in(own, THRESHOLD) for own in run(x)]
            sections.append(Section(title, pictures.boxes(x, found, test.y[rows], self.classes, captions), note))
        return sections


def found_in(outputs: np.ndarray, threshold: float, most: int = _MOST_CANDIDATES) -> np.ndarray:
    """Return a row of class, corners and score for each object, best first, after non-maximum suppression."""
    scores = (1 + np.tanh(outputs[:-4].reshape(len(outputs) - 4, -1).astype(float) / 2)) / 2
    classes, places = np.nonzero(scores >= threshold)
    corners = outputs[-4:].reshape(4, -1).T[places].clip(0, 1)
    rows = np.column_stack([classes, corners, scores[classes, places]])
    rows = rows[(corners[:, 2:] > corners[:, :2]).all(axis=1)]
    rows = rows[np.argsort(-rows[:, _SCORE], kind="stable")[:_MOST_CANDIDATES]]
    # Moved apart by their classes, boxes overlap only within one.
    left, top, right, bottom = (rows[:, CORNERS] + 2 * rows[:, CLASS, None]).T.copy()
    areas, is_left = (right - left) * (bottom - top), np.ones(len(rows), bool)
    kept: list[int] = []
    while is_left.any() and len(kept) < most:
        best = int(is_left.argmax())
        kept.append(best)
        across = np.maximum(np.minimum(right, right[best]) - np.maximum(left, left[best]), 0)
        shared = across * (np.minimum(bottom, bottom[best]) - np.maximum(top, top[best]))
        is_left &= shared <= _OVERLAP * (areas + areas[best] - shared)
        is_left[best] = False
    return np.asarray(rows[kept])


def _verdicts(found: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Return 1 for each box that is the first on an object, NaN for one within an optional box, and otherwise 0."""
    is_optional = truth[:, OPTIONAL] > 0
    overlaps = metrics.overlaps(found[:, CORNERS], truth[:, CORNERS], of_first=is_optional)
    overlaps *= (found[:, None, CLASS] == truth[:, CLASS]) & (overlaps >= _OVERLAP)
    verdicts, is_free = np.zeros(len(found)), ~is_optional
    for row in np.flatnonzero(overlaps.any(axis=1)):
        if (free := overlaps[row] * is_free).any():
            verdicts[row], is_free[free.argmax()] = 1, False
        elif overlaps[row, is_optional].any():
            verdicts[row] = np.nan
    return verdicts
