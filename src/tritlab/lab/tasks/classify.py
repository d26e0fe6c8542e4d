"""One class for each input."""

from collections import Counter
from typing import TYPE_CHECKING, Any

import numpy as np

from tritlab.data.split import Split
from tritlab.lab.tasks import metrics
from tritlab.lab.tasks.base import Answer, Run, Section, Size, Task, finite

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from torch import Tensor

    from tritlab.lab.settings import Recipe

_MAX_MISTAKES, _SHOWN = 15, 12


class Classify(Task):
    """A mark is the true class, the predicted one, and by how much the latter's score leads."""

    name, metric = "classify", metrics.ACCURACY

    def loss(self, outputs: "Tensor", y: "Tensor", recipe: "Recipe") -> "Tensor":
        from torch.nn import functional

        if recipe.loss == "squared-hinge":
            signs = 2 * functional.one_hot(y, outputs.shape[1]) - 1
            return (1 - signs * outputs).relu().square().mean()
        return functional.cross_entropy(outputs, y, label_smoothing=recipe.label_smoothing)

    @np.errstate(invalid="ignore")
    def marks(self, outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
        lead = outputs.max(axis=1) - outputs[np.arange(len(y)), y]
        return np.stack([y, outputs.argmax(axis=1), lead], axis=1).astype(np.float32)

    def score(self, marks: np.ndarray) -> float:
        return float(np.mean(marks[:, 0] == marks[:, 1]))

    def details(self, marks: np.ndarray) -> dict[str, Any]:
        return {"right": int(np.sum(marks[:, 0] == marks[:, 1]))}

    def answer(self, outputs: np.ndarray, size: Size, threshold: float | None) -> Answer:
        scores = outputs.ravel()
        best = int(scores.argmax())
        name = self.classes[best] if len(self.classes) == len(scores) else str(best)
        return Answer([(name, f"{scores[best]:.4g}")], {"class": name, "scores": list(map(finite, scores.tolist()))})

    def sections(self, test: Split, marks: np.ndarray, run: Run) -> list[Section]:
        from tritlab.lab.tasks import pictures

        truth, predicted = marks[:, :2].T.astype(int)
        wrong = np.flatnonzero(truth != predicted)
        table = []
        if len(self.classes) > pictures.MAX_NAMED_CLASSES and len(wrong):
            pairs = Counter(zip(truth[wrong].tolist(), predicted[wrong].tolist(), strict=True))
            table = [(self.classes[a], self.classes[b], str(n)) for (a, b), n in pairs.most_common(_MAX_MISTAKES)]
            table.insert(0, ("true class", "taken for", "times"))
        sections = [Section("Confusion on the test set", pictures.confusion(self.classes, truth, predicted), "", table)]
        worst = wrong[np.argsort(-marks[wrong, 2], kind="stable")][:_SHOWN]
        captions = [f"{self.classes[truth[row]]:.18}\ntaken for {self.classes[predicted[row]]:.12}" for row in worst]
        if len(worst) and (figure := self._gallery(test, worst, captions)):
            sections.append(Section("The worst cases", figure, "The mistakes that the program is surest of."))
        return sections

    def _gallery(self, test: Split, rows: np.ndarray, captions: list[str]) -> "Figure | None":
        from tritlab.lab.tasks import pictures

        is_image = len(test.x.shape) == 4 and test.x.shape[1] in (1, 3)
        return pictures.photos(next(test.read([rows])), captions, columns=6) if is_image else None
