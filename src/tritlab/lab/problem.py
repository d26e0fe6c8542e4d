"""From a recipe to its data and its quantised model."""

from collections import OrderedDict
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from tritlab import nets
from tritlab.data import sets
from tritlab.data.sets import Split
from tritlab.errors import InputError
from tritlab.lab.recipe import Augment, Recipe
from tritlab.quant import quantize
from tritlab.quant.methods import ANA, STE, Method
from tritlab.quant.schedule import Schedule

_CALIBRATION_INPUTS = 256


@dataclass(frozen=True)
class Problem:
    """A recipe's data. Nothing but the final score looks at `test`."""

    train: Split
    validation: Split
    test: Split
    classes: list[str]
    white: float


def load_problem(recipe: Recipe) -> Problem:
    """Read the data, and set the validation part aside."""
    source = recipe.data.path or recipe.data.name or ""
    train, test = sets.load(source, "train"), sets.load(source, "test")
    if train.x.shape[1:] != test.x.shape[1:]:
        raise InputError(f"training inputs have the shape {train.x.shape[1:]}, but test inputs {test.x.shape[1:]}.")
    if recipe.augment != Augment() and train.x.ndim != 4:
        raise InputError(f"augment applies to images, not to inputs of shape {train.x.shape[1:]}. Set its keys to 0.")
    count = int(max(train.y.max(), test.y.max())) + 1
    classes = recipe.data.classes or [str(index) for index in range(count)]
    if len(classes) < count:
        raise InputError(f"the data has {count} classes, but data.classes names {len(classes)}.")
    order = np.random.default_rng(0).permutation(len(train))  # the same validation part whatever the seed
    held = round(recipe.data.validation * len(train))
    if len(train) - held < 2:
        raise InputError(f"training needs two or more inputs, and data.validation leaves {len(train) - held}.")
    return Problem(train.take(order[held:]), train.take(order[:held]), test, classes, sets.white(train.x))


def as_tensor(x: np.ndarray) -> Tensor:
    """Return raw inputs as the model takes them."""
    return torch.from_numpy(np.array(x, np.float32))


def build_model(recipe: Recipe, problem: Problem) -> nn.Module:
    """Return the quantised model, which takes raw values and normalises them itself."""
    torch.manual_seed(recipe.seed)
    x = problem.train.x
    network = getattr(nets, recipe.network.name)(
        recipe.network.width,
        classes=len(problem.classes),
        input_shape=x.shape[1:],
        activation=recipe.network.activation,
    )
    by_channel = [x[:, channel] for channel in range(x.shape[1])]
    mean = [float(values.mean(dtype=np.float64)) for values in by_channel]
    std = [float(values.std(dtype=np.float64)) or 1.0 for values in by_channel]
    model = nn.Sequential(OrderedDict(normalize=nets.Normalize(mean, std), **dict(network.named_children())))
    settings = recipe.quantize
    return quantize(
        model.to(memory_format=torch.channels_last),  # type: ignore[call-overload]
        as_tensor(x[:_CALIBRATION_INPUTS]),
        method=_method(recipe),
        weights=settings.weights,
        activations=settings.activations,
        input_bits=settings.input_bits,
        keep_float=settings.keep_float,
    )


def _method(recipe: Recipe) -> Method:
    steps, init, anneal = recipe.quantize.steps, recipe.quantize.init, recipe.anneal
    if recipe.quantize.method == "ste":
        return STE(backward_noise=anneal.backward_noise or anneal.noise, steps=steps, init=init)
    return ANA(
        noise=anneal.noise,
        backward_noise=anneal.backward_noise,
        schedule=Schedule(anneal.schedule, anneal.delay, anneal.end),
        synchronous=anneal.synchronous,
        anneal_activations=anneal.activations,
        steps=steps,
        init=init,
    )
