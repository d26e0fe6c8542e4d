"""The presets, and the loop that trains each stage."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters


@dataclass(frozen=True)
class Schedule:
    """Adam's settings for one stage. With `patience`, it stops once so many epochs have each gained under 2%."""

    rate: float
    batch: int
    epochs: int
    patience: int | None = None


@dataclass(frozen=True)
class Preset:
    """The stages' schedules. Without one for the classifier, the last stage is the attention over stretches."""

    condenser: Schedule
    analyser: Schedule
    classifier: Schedule | None


PRESETS = {
    "default": Preset(Schedule(0.01, 256, 60, patience=3), Schedule(0.05, 1024, 20, patience=2), None),
    "thesis": Preset(Schedule(0.001, 25, 500), Schedule(0.001, 10, 20), Schedule(0.001, 1, 350)),
}

Step = Callable[[np.ndarray], tuple[float, np.ndarray]]
"""Takes a batch's indices, and returns its mean loss and the gradient as one vector."""


def autograd(module: nn.Module, loss: Callable[[Tensor], Tensor]) -> Step:
    """Return the step that differentiates `loss` of a batch's indices."""
    parameters = list(module.parameters())

    @torch.enable_grad()
    def step(batch: np.ndarray) -> tuple[float, np.ndarray]:
        value = loss(torch.from_numpy(batch))
        return value.item(), parameters_to_vector(torch.autograd.grad(value, parameters)).numpy()

    return step


def flatten(module: nn.Module) -> np.ndarray:
    """Move a module's parameters into one vector, and return it. Changing the vector then changes the module."""
    vector = parameters_to_vector(module.parameters()).detach()
    vector_to_parameters(vector, module.parameters())
    return vector.numpy()


def descend(weights: np.ndarray, step: Step, count: int, schedule: Schedule, rng: np.random.Generator) -> None:
    """Minimise a loss over `count` examples with Adam, in place.

    A stage has a few hundred weights, and the thesis' settings take some 400,000 steps. On one NumPy vector an update
    costs a tenth of what torch.optim's bookkeeping does.
    """
    first, second = np.zeros_like(weights), np.zeros_like(weights)
    best, idle, steps = np.inf, 0, 0
    for _ in range(schedule.epochs):
        order, total = rng.permutation(count), 0.0
        for start in range(0, count, schedule.batch):
            batch = order[start : start + schedule.batch]
            loss, gradient = step(batch)
            total += loss * len(batch)
            steps += 1
            first += 0.1 * (gradient - first)
            second += 0.001 * (gradient * gradient - second)
            weights -= schedule.rate / (1 - 0.9**steps) * first / (np.sqrt(second / (1 - 0.999**steps)) + 1e-8)
        if total < 0.98 * best:
            best, idle = total, 0
        else:
            idle += 1
        if idle == schedule.patience:
            break
