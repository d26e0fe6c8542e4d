"""The training loop: Adam on cross-entropy, with a cosine schedule."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from tritlab.errors import Error
from tritlab.lab.augment import augment
from tritlab.lab.problem import Problem, as_tensor
from tritlab.lab.recipe import Recipe
from tritlab.quant import attach
from tritlab.quant.example import evaluating
from tritlab.quant.layers import QuantLayer
from tritlab.quant.norms import reestimate

_EVAL_BATCH = 128
_NORM_BATCHES = 16


@dataclass(frozen=True)
class Epoch:
    """What one epoch reached. Training figures are the noisy network's, and validation the hard one's."""

    loss: float
    train_accuracy: float
    validation_accuracy: float | None


class Trainer:
    """An epoch depends on the model, the optimiser and its own number alone, so those are all that resuming needs."""

    def __init__(self, model: nn.Module, recipe: Recipe, problem: Problem) -> None:
        self.model = model
        self.history: list[Epoch] = []
        self._recipe = recipe
        self._problem = problem
        self._batch_size = min(recipe.batch_size, len(problem.train))
        self.steps_per_epoch = len(problem.train) // self._batch_size
        self.steps = self.steps_per_epoch * recipe.epochs
        groups = _parameter_groups(model, recipe)
        self._peak_rates = [rate for _, rate in groups]
        self.optimizer = torch.optim.Adam([{"params": parameters} for parameters, _ in groups], fused=True)
        attach(model, self.optimizer, steps=self.steps)

    def train_epoch(self, on_step: Callable[[int], None]) -> None:
        """Train the next epoch and add it to `history`. `on_step` gets the steps taken so far."""
        train, first_step = self._problem.train, len(self.history) * self.steps_per_epoch
        random = np.random.default_rng([self._recipe.seed, len(self.history)])
        torch.manual_seed(int(random.integers(2**63)))
        batches = random.permutation(len(train))[: self.steps_per_epoch * self._batch_size].reshape(
            -1, self._batch_size
        )
        total_loss = right = 0.0
        self.model.train()
        for step, rows in enumerate(batches, start=first_step):
            for group, peak in zip(self.optimizer.param_groups, self._peak_rates, strict=True):
                group["lr"] = peak * (1 + math.cos(math.pi * step / self.steps)) / 2
            labels = torch.from_numpy(train.y[rows])
            scores = self.model(augment(as_tensor(train.x[rows]), self._recipe.augment))
            loss = functional.cross_entropy(scores, labels, label_smoothing=self._recipe.label_smoothing)
            if not loss.isfinite():
                raise Error(f"the loss is {loss.item()} in epoch {len(self.history) + 1}. Lower learning_rate.")
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()
            total_loss += loss.item()
            right += (scores.argmax(1) == labels).sum().item()
            on_step(step + 1)
        self.history.append(Epoch(total_loss / len(batches), right / batches.size, self._validate(batches)))

    def _validate(self, batches: np.ndarray) -> float | None:
        validation = self._problem.validation
        if len(validation) or len(self.history) + 1 == self._recipe.epochs:
            reestimate(self.model, [as_tensor(self._problem.train.x[rows]) for rows in batches[:_NORM_BATCHES]])
        return float((predict(self.model, validation.x).argmax(1) == validation.y).mean()) if len(validation) else None


def predict(model: nn.Module, x: np.ndarray) -> np.ndarray:
    """Return the model's scores in eval mode."""
    with torch.no_grad(), evaluating(model):
        return torch.cat([model(as_tensor(x[i : i + _EVAL_BATCH])) for i in range(0, len(x), _EVAL_BATCH)]).numpy()


def _parameter_groups(model: nn.Module, recipe: Recipe) -> list[tuple[list[torch.Tensor], float]]:
    """Shadow weights keep their float units, so each layer's rate is scaled by its step to be a rate in levels."""
    groups: list[tuple[list[torch.Tensor], float]] = [
        ([layer.weight], recipe.shadow_learning_rate * layer.weight_quantizer.step.mean().item())
        for layer in model.modules()
        if isinstance(layer, QuantLayer) and layer.weight_quantizer
    ]
    shadows = {id(parameters[0]) for parameters, _ in groups}
    return [*groups, ([p for p in model.parameters() if id(p) not in shadows], recipe.learning_rate)]
