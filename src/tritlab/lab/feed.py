"""Batches on the device. A small set is held there whole, and a larger one is copied a batch at a time."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from tritlab.data.split import Split
from tritlab.lab.augment import colour_axes
from tritlab.lab.models import as_tensor
from tritlab.lab.problem import Problem
from tritlab.lab.settings import Augment

_HELD_BYTES = 2**30


class Feed:
    """One part of a problem, as float inputs and labels."""

    def __init__(self, split: Split, device: torch.device) -> None:
        self.split = split
        self._device = device
        self._labels = torch.tensor(split.y, device=device)
        self._held: Tensor | None = None
        x = split.x
        if device.type != "cpu" and isinstance(x, np.ndarray) and x.nbytes <= _HELD_BYTES:
            self._held = torch.tensor(x if x.dtype == np.uint8 else x.astype(np.float32), device=device)

    def batches(
        self, batches: Sequence[np.ndarray], area: float = 1.0, seed: int = 0
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield the inputs and labels of each array of rows. A stream takes a random part of at least `area`."""
        if not len(batches):
            return
        x = self.split.x
        read = self.split.read(batches) if isinstance(x, np.ndarray) else x.read(batches, area, seed)
        # All rows go to the device at once, so that no step waits for a copy.
        for rows in torch.tensor(np.concatenate(batches), device=self._device).split([len(b) for b in batches]):
            inputs = self._moved(next(read)) if self._held is None else self._held[rows]
            yield inputs.float(), self._labels[rows]

    def _moved(self, x: np.ndarray) -> Tensor:
        return (torch.from_numpy(x) if x.dtype == np.uint8 else as_tensor(x)).to(self._device)


class TrainingFeed(Feed):
    """The training part, augmented."""

    def __init__(self, problem: Problem, settings: Augment, device: torch.device) -> None:
        super().__init__(problem.train, device)
        self._task = problem.task
        self._axes = colour_axes(as_tensor(problem.sample())).to(device) if settings.lighting else None
        # A file is cropped while it is decoded, at its own resolution, unless its targets would have to follow.
        is_streamed = not isinstance(problem.train.x, np.ndarray) and not problem.task.is_placed
        self._area = settings.area if is_streamed else 1.0
        self._settings = settings.model_copy(update={"area": 1.0}) if is_streamed else settings

    def augmented(self, batches: Sequence[np.ndarray], seed: int) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield the batches, changed at random. Streams draw from `seed`, and all else from torch's generator."""
        for x, labels in self.batches(batches, self._area, seed):
            yield self._task.augmented(x, labels, self._settings, self._axes)
