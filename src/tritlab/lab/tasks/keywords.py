"""One class for each sound."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from tritlab.data import inputs, sets, sounds
from tritlab.data.split import Split
from tritlab.lab.tasks.classify import Classify

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from torch import Tensor, nn

    from tritlab.lab.settings import Augment


class Keywords(Classify):
    """The program takes samples, and works out their spectrogram itself."""

    name = "keywords"
    overrides: ClassVar[Mapping[str, Mapping[str, Any]]] = {"spectrogram": {"weights": "int8"}}

    @classmethod
    def find(cls, source: str, reading: sets.Reading) -> sets.LabelledSet:
        return sets.with_test_part(sounds.read_set(Path(source).expanduser(), reading), reading)

    @property
    def _rate(self) -> int:
        assert self.how.sample_rate
        return self.how.sample_rate

    def read_file(self, path: Path, shape: tuple[int, ...], table: Mapping[str, Any]) -> np.ndarray:
        if inputs.is_array(path):
            return super().read_file(path, shape, table)
        return sounds.read_sound(path, self._rate, shape[0])[None]

    def front(self) -> dict[str, "nn.Module"]:
        from tritlab.nets.sound import Spectrogram

        return {"spectrogram": Spectrogram(self._rate)}

    def augmented(
        self, x: "Tensor", y: "Tensor", settings: "Augment", axes: "Tensor | None"
    ) -> tuple["Tensor", "Tensor"]:
        from tritlab.lab.augment import augment_sounds

        return augment_sounds(x, settings, self._rate), y

    def _gallery(self, test: Split, rows: np.ndarray, captions: list[str]) -> "Figure":
        from tritlab.lab.tasks import pictures

        named = [f"{test.origin(row)[-24:]}\n{caption}" for row, caption in zip(rows, captions, strict=True)]
        return pictures.spectrograms(next(test.read([rows])), self._rate, named)
