"""The training loop: a stage in float if the recipe has one, and then quantization-aware training (QAT)."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tritlab import store
from tritlab.errors import Error, InputError
from tritlab.lab import models, objective
from tritlab.lab.feed import Feed, TrainingFeed
from tritlab.lab.problem import Problem
from tritlab.lab.settings import Recipe
from tritlab.lab.tasks.metrics import Metric
from tritlab.lab.team import Team
from tritlab.progress import OnProgress
from tritlab.quant import attach
from tritlab.quant.example import evaluating
from tritlab.quant.layers import QuantLayer
from tritlab.quant.norms import reestimate
from tritlab.quant.quantizer import Quantizer

_CHECK_EVERY = 50  # steps between looks at the loss on an accelerator, each of which makes it wait


@dataclass(frozen=True)
class Epoch:
    """What one epoch reached. Training figures are measured with the quantizers' noise, and validation without."""

    loss: float
    train_accuracy: float | None  # of a classifier
    validation_accuracy: float | None  # the task's metric, under the name that checkpoints have for it
    #: For each quantized layer, the forward noise's deviation in level spacings, and the share of zero weights.
    noise: dict[str, float] = field(default_factory=dict)
    zeros: dict[str, float] = field(default_factory=dict)

    def as_record(self, metric: Metric) -> dict[str, Any]:
        """Return the figures under the names that a result gives them."""
        return {key.replace("accuracy", metric.key): value for key, value in asdict(self).items()}


class Trainer:
    """An epoch depends on this object's state and on its own number alone, so those are all that resuming needs."""

    def __init__(self, recipe: Recipe, problem: Problem, team: Team) -> None:
        self.recipe, self.problem, self.team = recipe, problem, team
        self.history: list[Epoch] = []
        self.teacher: nn.Module | None = None
        self.is_quantised = False
        self.on_compressing: OnProgress = lambda *_: None
        self.best: dict[str, Tensor] = {}  # the state of the best epoch so far, if that is what is kept
        self.average: dict[str, Tensor] = {}
        self.scaler = torch.amp.GradScaler(team.device.type, enabled=recipe.precision == "float16")
        self._batch_size = min(recipe.batch_size, len(problem.train)) // team.size * team.size
        if self._batch_size < 2 * team.size:
            raise InputError(f"each of {team.size} processes needs two or more inputs of a batch. Raise batch_size.")
        self.steps_per_epoch = len(problem.train) // self._batch_size
        self.steps = self.steps_per_epoch * recipe.epochs
        self._train = TrainingFeed(problem, recipe.augment, team.device)
        self._validation = Feed(problem.validation, team.device)
        self._begin_stage(self._float_model().to(team.device), range(recipe.float_epochs))

    def _float_model(self) -> nn.Module:
        return models.float_model(self.recipe, self.problem, self.team.device.type)

    def _loss(self, outputs: Tensor, targets: Tensor, taught: Tensor | None, progress: float) -> Tensor:
        return objective.loss_of(self.problem.task, outputs, targets, taught, self.recipe)

    def quantise(self, on_progress: OnProgress | None = None) -> None:
        """End the float stage. If the recipe distils, the float model becomes the teacher.

        Compressing takes minutes. It is skipped without `on_progress`, for a model that is only inspected or loaded.
        """
        recipe = self.recipe
        torch.manual_seed(recipe.seed)
        self.model.zero_grad()
        student = models.quantised(self.model, recipe, self.problem).train()
        if recipe.compresses and on_progress:
            state = self.team.by_leader(partial(self._compressed_state, on_progress))
            assert state
            student.load_state_dict({key: torch.tensor(array) for key, array in state.tensors.items()})
        if recipe.distill and (recipe.float_epochs or recipe.network.weights):
            self.teacher = self.model.eval()
        self.is_quantised = True
        self._begin_stage(student, range(recipe.float_epochs, recipe.epochs))
        attach(student, self.optimizer, steps=len(self._stage))

    def _compressed_state(self, on_progress: OnProgress) -> store.Contents:
        state = models.compressed(self.model, self.recipe, self.problem, on_progress).state_dict()
        return store.Contents(1, {}, {key: tensor.cpu().contiguous().numpy() for key, tensor in state.items()})

    def train_epoch(self, on_step: Callable[[int], None]) -> None:
        """Train the next epoch and add it to `history`. `on_step` gets the steps taken so far."""
        recipe, team, number = self.recipe, self.team, len(self.history)
        if number == recipe.float_epochs and not self.is_quantised:
            self.quantise(self.on_compressing)
        random = np.random.default_rng([recipe.seed, number])
        seed = int(random.integers(2**62))
        torch.manual_seed(seed + team.rank)
        rows = random.permutation(len(self.problem.train))[: self.steps_per_epoch * self._batch_size]
        batches = list(rows.reshape(self.steps_per_epoch, team.size, -1)[:, team.rank])
        totals = torch.zeros(2, device=team.device)  # the loss, and the share that is right
        self._runner.train()
        for step, (x, labels) in enumerate(self._train.augmented(batches, seed), start=number * self.steps_per_epoch):
            totals += self._step(step, x, labels)
            if team.device.type == "cpu" or step % _CHECK_EVERY == 0:
                self._checked(totals)
            on_step(step + 1)
        loss, accuracy = (total / len(batches) / team.size for total in self._checked(totals))
        self._end_epoch(loss, accuracy if self.problem.train.holds_classes else None, batches)

    @property
    def kept_epoch(self) -> int:
        """The index in `history` of the epoch whose model the run keeps. Of equals it is the later."""
        if self.recipe.keep == "last":
            return len(self.history) - 1
        first = 0 if self.recipe.is_float else self.recipe.float_epochs
        candidates = reversed(range(first, len(self.history)))
        return max(candidates, key=lambda index: self.history[index].validation_accuracy or 0, default=-1)

    def finish(self) -> nn.Module:
        """Return the model that the run keeps, in eval mode."""
        if self.best:
            self.model.load_state_dict(self.best)
        for quantizer in self.model.modules():
            if isinstance(quantizer, Quantizer):
                quantizer.anneal(1, 1)  # an earlier epoch was chosen by its score without noise, so the noise goes
        return self.model.eval()

    @torch.no_grad()
    def score(self, feed: Feed) -> float:
        """Return the task's metric on a part, for the model in eval mode."""
        task, split, team = self.problem.task, feed.split, self.team
        batches = split.in_order(self._batch_size // team.size)
        own = batches[team.rank :: team.size]
        marks = []
        with evaluating(self.model):
            # A process that has no batch of its own still needs the width of a mark.
            for rows, (x, _) in zip(own or batches[:1], feed.batches(own or batches[:1]), strict=True):
                marks.append(task.marks(self.model(x).cpu().numpy(), split.y[rows]))
        joined = np.zeros((len(split), marks[0].shape[1]), np.float32)
        if own:
            joined[np.concatenate(own)] = np.concatenate(marks)
        return task.score(team.summed(joined))

    def _begin_stage(self, model: nn.Module, epochs: range) -> None:
        self.model = model
        self._is_planar = not models.suits_channels_last(model, self.recipe, self.team.device.type)
        self._stage = range(epochs.start * self.steps_per_epoch, epochs.stop * self.steps_per_epoch)
        self.optimizer = objective.build_optimizer(model, self.recipe, self.recipe.is_from_scratch)
        self._runner = self.team.wrap(model, may_skip_layers=self.recipe.network.is_foreign)
        if self.recipe.compile:
            self._runner = torch.compile(self._runner)  # type: ignore[assignment]

    def _step(self, step: int, x: Tensor, labels: Tensor) -> Tensor:
        recipe = self.recipe
        # Decoded images are NHWC in memory, and the feature maps would follow. `contiguous` ignores one-channel images.
        x = x.flatten().view(x.shape) if self._is_planar else x
        progress = self._stage.index(step) / len(self._stage)
        self.optimizer.zero_grad()
        with objective.perturbed(self.model, recipe.parameter_noise):
            with torch.autocast(x.device.type, getattr(torch, recipe.precision), recipe.precision != "float32"):
                with torch.no_grad():
                    taught = None if self.teacher is None else self.teacher(x).float()
                scores = self._runner(x)
            loss = self._loss(scores.float(), labels, taught, progress)
            self.scaler.scale(loss).backward()
        objective.prepare_step(self.optimizer, objective.rate_factor(progress, recipe), recipe)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        averaged = min(round(recipe.averaging * self.steps), len(self._stage))
        count = step + 1 - (self.steps - averaged)  # of the steps in the average so far
        if self._stage.stop == self.steps and count > 0:
            for name, parameter in self.model.named_parameters():
                self.average[name] = self.average.get(name, parameter.detach()).lerp(parameter.detach(), 1 / count)
        is_right = scores.argmax(1) == labels if self.problem.train.holds_classes else loss.new_zeros(())
        return torch.stack([loss.detach(), is_right.float().mean()])

    def _checked(self, totals: Tensor) -> list[float]:
        values = self.team.total(totals)
        if not math.isfinite(values[0]):
            raise self._diverged(f"the loss is {values[0]}")
        return values

    def _diverged(self, sign: str) -> Error:
        return Error(
            f"{sign} in epoch {len(self.history) + 1}. The checkpoint from before it is kept. Lower learning_rate, "
            "and add --resume to go on from there. If that fails too, look for inputs that are not finite."
        )

    @torch.no_grad()
    def _end_epoch(self, loss: float, accuracy: float | None, batches: list[np.ndarray]) -> None:
        recipe, validation, done = self.recipe, self._validation, len(self.history) + 1
        if done == recipe.epochs:
            self.model.load_state_dict(self.average, strict=False)
        if recipe.norm_batches and (len(validation.split) or done in (recipe.float_epochs, recipe.epochs)):
            # The weights suit the statistics of augmented inputs. A classifier hardly feels the difference.
            some = batches[: recipe.norm_batches]
            fed = self._train.batches(some) if recipe.task == "classify" else self._train.augmented(some, done)
            reestimate(self.model, (x for x, _ in fed))
        # No loss shows whether the last step diverged, and its checkpoint would replace the last good one.
        broken = [~parameter.isfinite().all() for parameter in self.model.parameters()]
        broken += [buffer.isnan().any() for buffer in self.model.buffers()]  # an infinite one may be a bound
        if self.team.total(torch.stack(broken).sum()[None])[0]:
            raise self._diverged("the weights are NaN or infinite")
        self.team.settle(self.model)
        score = self.score(validation) if len(validation.split) else None
        if score is not None and not math.isfinite(score):
            raise self._diverged(f"the validation {self.problem.task.metric.title} is {score}")
        self.history.append(Epoch(loss, accuracy, score, *_layer_states(self.model)))
        if recipe.keep == "best" and self.kept_epoch == done - 1:
            self.best = {key: tensor.clone() for key, tensor in self.model.state_dict().items()}


def _layer_states(model: nn.Module) -> tuple[dict[str, float], dict[str, float]]:
    noise, zeros = {}, {}
    with evaluating(model):
        for name, layer in model.named_modules():
            if isinstance(layer, QuantLayer) and (quantizer := layer.weight_quantizer):
                noise[name] = quantizer.noise.std * quantizer.shares[0].item()
                zeros[name] = (layer.weight_codes() == 0).float().mean().item()
    return noise, zeros
