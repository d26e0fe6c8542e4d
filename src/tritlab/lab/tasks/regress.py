"""One number for each input."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from tritlab.data import sets
from tritlab.data.split import Split
from tritlab.errors import InputError
from tritlab.lab.tasks import metrics
from tritlab.lab.tasks.base import Answer, Run, Section, Size, Task, finite

if TYPE_CHECKING:
    from torch import Tensor, nn

    from tritlab.lab.settings import Recipe

_SHOWN = 10


@dataclass(frozen=True)
class Regress(Task):
    """The network learns standardised labels, and the program ends by undoing that. A mark is truth and prediction."""

    name, metric = "regress", metrics.R2

    mean: float = 0.0
    std: float = 1.0

    @classmethod
    def find(cls, source: str, reading: sets.Reading) -> sets.LabelledSet:
        reading.numeric = True
        found = sets.find(source, reading)
        if found["test"].holds_classes:
            raise InputError(f"{source} has classes. To predict a number, pass a table or a .npz file.")
        return found

    def fitted(self, train: Split) -> Self:
        if train.y.min() == train.y.max():
            raise InputError(f"every training label is {train.y[0]:g}, so there is nothing to learn.")
        return replace(self, mean=float(train.y.mean(dtype=float)), std=float(train.y.std(dtype=float)))

    @property
    def outputs(self) -> int:
        return 1

    def back(self, input_shape: Sequence[int]) -> dict[str, "nn.Module"]:
        from tritlab.nets.normalize import Rescale

        return {"rescale": Rescale(self.mean, self.std)}

    def loss(self, outputs: "Tensor", y: "Tensor", recipe: "Recipe") -> "Tensor":
        return ((outputs[:, 0] - y) / self.std).square().mean()

    def divergence(self, outputs: "Tensor", taught: "Tensor", recipe: "Recipe") -> "Tensor":
        return self.loss(outputs, taught[:, 0], recipe)

    def marks(self, outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.stack([y, outputs[:, 0]], axis=1)

    def score(self, marks: np.ndarray) -> float:
        return metrics.r_squared(*marks.T)

    def details(self, marks: np.ndarray) -> dict[str, Any]:
        errors = np.diff(marks.astype(float))
        return {"rmse": float(np.sqrt(np.square(errors).mean())), "mae": float(np.abs(errors).mean())}

    def answer(self, outputs: np.ndarray, size: Size, threshold: float | None) -> Answer:
        value = float(outputs.item())
        return Answer([(self._shown(value),)], {"label": self.how.label, "value": finite(value)})

    def sections(self, test: Split, marks: np.ndarray, run: Run) -> list[Section]:
        from tritlab.lab.tasks import pictures

        truth, predicted = marks.T
        worst = np.argsort(-np.abs(predicted - truth), kind="stable")[:_SHOWN]
        rows = [(test.origin(row), self._shown(truth[row]), self._shown(predicted[row])) for row in worst]
        note = f"The mean absolute error is {self._shown(self.details(marks)['mae'], digits=3)}."
        return [
            Section("Predictions on the test set", pictures.agreement(truth, predicted, self.how.label), note),
            Section("The worst cases", table=[("input", "true", "predicted"), *rows]),
        ]

    def _shown(self, value: float, digits: int = 7) -> str:
        """Return a value with its unit. float32 holds seven digits."""
        unit = self.how.label_unit
        text = np.format_float_positional(value * 100 if unit == "%" else value, digits, fractional=False, trim="-")
        return f"{text}{unit}" if unit in ("", "%") else f"{text} {unit}"
