"""The loss, the optimizer and its learning rates."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from tritlab.lab.settings import Recipe
from tritlab.lab.tasks import Task
from tritlab.quant.groups import latent_weights

_MANY_LEVELS_TOP = 7  # of int4


def loss_of(task: Task, outputs: Tensor, targets: Tensor, taught: Tensor | None, recipe: Recipe) -> Tensor:
    """Return the loss on the targets, mixed with the divergence from a teacher's outputs if there are any."""
    loss = task.loss(outputs, targets, recipe)
    return loss if taught is None else loss.lerp(task.divergence(outputs, taught, recipe), recipe.distill)


def rate_factor(progress: float, recipe: Recipe) -> float:
    """Return the share of the peak learning rate at a fraction of a stage."""
    if recipe.schedule == "cosine":
        return (1 + math.cos(math.pi * progress)) / 2
    return 0.1 if recipe.schedule == "drop" and progress >= recipe.drop_at else 1.0


def build_optimizer(model: nn.Module, recipe: Recipe, from_scratch: bool = False) -> torch.optim.Optimizer:
    """Return the optimizer. Each group has its `peak` rate, and the `setting` that gave it.

    Latent weights keep their float units, so a layer's rate is multiplied by its scale, which makes it a rate in
    levels. The parameters that a weight is computed from have units of their own, and take the plain rate.
    """
    # Adam and RMSprop move by the rate itself. Plain descent moves by it times a gradient that is in 1 / scale.
    power = 1 if recipe.optimizer in ("adam", "rmsprop") else 2
    units = _latent_units(model, from_scratch)
    rates = {weight: recipe.shadow_learning_rate * unit**power for weight, unit in units.items()}
    rest = [parameter for parameter in model.parameters() if parameter not in rates]
    groups: list[dict[str, Any]] = [
        {"params": [weight], "peak": rate, "setting": "shadow_learning_rate"} for weight, rate in rates.items()
    ]
    for is_weight in True, False:
        parameters = [p for p in rest if (p.dim() > 1 and p[0].numel() > 1) == is_weight]
        if parameters:
            groups.append(
                {"params": parameters, "peak": recipe.learning_rate, "setting": "learning_rate", "decays": is_weight}
            )
    if recipe.optimizer == "adam":
        return torch.optim.Adam(groups, fused=True)
    if recipe.optimizer == "rmsprop":
        return torch.optim.RMSprop(groups)
    return torch.optim.SGD(groups, momentum=0.9 if recipe.optimizer == "momentum" else 0)


def _latent_units(model: nn.Module, from_scratch: bool) -> dict[Tensor, float]:
    """Return each latent weight with the unit that its learning rate is in, which is usually its mean scale.

    Weights that learn `from_scratch` must cross their whole range. With many levels their unit is a quarter of that
    range, which is about what a ternary weight's scale is.
    """
    units = {}
    for weight, quantizer in latent_weights(model).items():
        scale, top = quantizer.step.mean().item(), quantizer.grid.high
        units[weight] = scale * (top / 2) if from_scratch and top >= _MANY_LEVELS_TOP else scale
    return units


@torch.no_grad()
def prepare_step(optimizer: torch.optim.Optimizer, factor: float, recipe: Recipe) -> None:
    """Set the rates, and apply decoupled weight decay. Gains and biases do not decay."""
    for group in optimizer.param_groups:
        group["lr"] = group["peak"] * factor
        if recipe.weight_decay and group.get("decays", True):
            for weight in group["params"]:
                if weight.requires_grad:
                    weight.mul_(1 - recipe.learning_rate * factor * recipe.weight_decay)


@contextmanager
def perturbed(model: nn.Module, amount: float) -> Iterator[None]:
    """Add Gaussian noise to the weights for a while: `amount` of each tensor's root mean square."""
    clean = {p: p.detach().clone() for p in model.parameters() if p.dim() > 1} if amount else {}
    for parameter, values in clean.items():
        parameter.detach().add_(torch.randn_like(values) * (amount * values.square().mean().sqrt()))
    try:
        yield
    finally:
        for parameter, values in clean.items():
            parameter.detach().copy_(values)
