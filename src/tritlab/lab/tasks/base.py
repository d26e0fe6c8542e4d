"""What the trainer, the report, `run` and `eval` ask of a task."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from tritlab.data import inputs, sets
from tritlab.data.split import Split
from tritlab.ir.preprocessing import Preprocessing
from tritlab.lab.tasks.metrics import Metric

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from torch import Tensor, nn

    from tritlab.lab.settings import Augment, Recipe

Run = Callable[[np.ndarray], np.ndarray]
Size = tuple[int, ...]


@dataclass(frozen=True)
class Answer:
    """What `run` says of one input: as lines of cells, as JSON, and perhaps as a file."""

    lines: list[tuple[str, ...]]
    record: dict[str, Any]
    png: Callable[[], bytes] | None = None


@dataclass(frozen=True)
class Section:
    """A part of the report. A table's first row is its header."""

    title: str
    figure: "Figure | None" = None
    note: str = ""
    table: Sequence[Sequence[str]] = field(default_factory=list)


@dataclass(frozen=True)
class Task(ABC):
    """A task is scored in two stages: `marks` gives a row of numbers for each input, and `score` reduces the rows.

    So batches and processes need only concatenate their rows, and the report finds its worst cases among them.
    """

    name: ClassVar[str]
    metric: ClassVar[Metric]
    #: Whether targets have places in the image, and so must move with it.
    is_placed: ClassVar[bool] = False
    #: Settings of `quantize` for the layers of `front`.
    overrides: ClassVar[Mapping[str, Mapping[str, Any]]] = {}

    classes: Sequence[str] = ()
    how: Preprocessing = field(default_factory=Preprocessing)

    @classmethod
    def find(cls, source: str, reading: sets.Reading) -> sets.LabelledSet:
        """Return the set at a path, or of a name."""
        return sets.find(source, reading)

    def fitted(self, train: Split) -> Self:
        """Return the task with what it measures on the training targets."""
        return self

    def read_file(self, path: Path, shape: tuple[int, ...], table: Mapping[str, Any]) -> np.ndarray:
        """Return a file that `run` is given, as a batch."""
        return inputs.read_inputs(path, shape, self.how, table)

    @property
    def outputs(self) -> int:
        """How many numbers, or maps, the network gives for an input."""
        return len(self.classes)

    def front(self) -> dict[str, "nn.Module"]:
        """Return the modules that take the place of normalising the input, if any do."""
        return {}

    def back(self, input_shape: Sequence[int]) -> dict[str, "nn.Module"]:
        """Return the modules that turn the network's outputs into the program's."""
        return {}

    def augmented(
        self, x: "Tensor", y: "Tensor", settings: "Augment", axes: "Tensor | None"
    ) -> tuple["Tensor", "Tensor"]:
        """Return a batch changed at random. `axes` are those of the set's colours."""
        from tritlab.lab.augment import augment

        if x.dim() != 4:
            return x, y
        x, moves = augment(x, settings, self.how.white, axes)
        return x, self.moved(y, moves)

    def moved(self, y: "Tensor", moves: "Tensor") -> "Tensor":
        """Return the targets after the same `moves` as `augment` made with their images."""
        return y

    @abstractmethod
    def loss(self, outputs: "Tensor", y: "Tensor", recipe: "Recipe") -> "Tensor":
        """Return the mean loss of a batch."""

    def divergence(self, outputs: "Tensor", taught: "Tensor", recipe: "Recipe") -> "Tensor":
        """Return the loss against a teacher's outputs. This one is for scores of classes."""
        from torch.nn import functional

        student, teacher = ((each / recipe.temperature).log_softmax(1) for each in (outputs, taught))
        total = functional.kl_div(student, teacher, reduction="sum", log_target=True)
        # Softening divides the gradient by the temperature's square (Hinton et al., 2015).
        return total / outputs[:, 0].numel() * recipe.temperature**2

    @abstractmethod
    def marks(self, outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return a row of float32 for each input, all of one length."""

    @abstractmethod
    def score(self, marks: np.ndarray) -> float:
        """Return the metric."""

    def details(self, marks: np.ndarray) -> dict[str, Any]:
        """Return the figures that stand beside the metric, for JSON."""
        return {}

    @abstractmethod
    def answer(self, outputs: np.ndarray, size: Size, threshold: float | None) -> Answer:
        """Return one input's answer. `size` is its height and width, if it is an image."""

    @abstractmethod
    def sections(self, test: Split, marks: np.ndarray, run: Run) -> list[Section]:
        """Return the report's parts on the test set. Call it inside `plot_style`."""

    def _by_class(self, values: np.ndarray) -> dict[str, float | None]:
        return {name: None if np.isnan(v) else v for name, v in zip(self.classes, values.tolist(), strict=True)}

    def _class_table(self, title: str, values: np.ndarray) -> Section:
        rows = [(name, "absent" if v is None else self.metric.shown(v)) for name, v in self._by_class(values).items()]
        return Section("Classes", table=[("class", title), *rows])


def finite(value: float) -> float | None:
    """Return a number as JSON can hold it."""
    return value if np.isfinite(value) else None


def examples(test: Split, merits: np.ndarray, count: int) -> dict[str, np.ndarray]:
    """Return the rows that a report shows, under their titles: some from all over the set, and the worst."""
    spread = np.unique(np.linspace(0, len(test) - 1, count).astype(int))
    return {"Predictions on the test set": spread, "The worst cases": np.argsort(merits, kind="stable")[:count]}
