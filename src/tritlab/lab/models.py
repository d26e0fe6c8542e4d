"""From a recipe to its float model, and from that to the quantized one."""

import inspect
import json
import warnings
from collections import OrderedDict
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from tritlab import nets, pretrained, store
from tritlab.compression import pipeline, students
from tritlab.data.references import is_pretrained, is_reference, resolve
from tritlab.errors import FileError, InputError, unknown
from tritlab.lab.problem import Problem
from tritlab.lab.settings import Anneal, Network, Recipe
from tritlab.lab.tasks import Task
from tritlab.progress import OnProgress
from tritlab.quant import methods, quantize
from tritlab.quant.example import run_example
from tritlab.quant.modes import trains_channels_last
from tritlab.quant.schedule import Schedule

LAYERS = nn.Conv1d, nn.Conv2d, nn.Linear

_NETWORKS = [name for name in nets.__all__ if name.islower()]
_READ_BATCH = 64
_CALIBRATION_ELEMENTS = 2**22  # of the input: 256 small images, or some thirty large ones


def as_tensor(x: np.ndarray) -> Tensor:
    """Return raw inputs as the model takes them."""
    return torch.from_numpy(np.array(x, np.float32))


class _Scores(nn.Module):
    """Takes the one tensor out of what a network returns, such as the output of a model of transformers."""

    def forward(self, output: Any) -> Any:
        while isinstance(output, tuple | list | dict) and len(output) == 1:
            output = next(iter(output.values() if isinstance(output, dict) else output))
        return output


def float_model(recipe: Recipe, problem: Problem, device_type: str = "cpu") -> nn.Module:
    """Return the network between the task's modules, so that it takes raw values and gives answers."""
    torch.manual_seed(recipe.seed)
    task, sample = problem.task, as_tensor(problem.sample()[:2])
    front = task.front() or {"normalize": nets.Normalize(*moments(recipe, problem))}
    shape = network_input(problem)
    if is_pretrained(recipe.network.name):
        found = _pretrained(recipe.network, task.outputs, shape)
        network, how = found.model, found.preprocessing
        if how and how.mean:
            mean, std = (np.multiply(each, task.how.white / how.white).tolist() for each in (how.mean, how.std))
            front = {"normalize": nets.Normalize(recipe.data.mean or mean, recipe.data.std or std)}
    else:
        network = built(recipe.network, task.outputs, shape)
    if recipe.network.weights:
        _load_weights(network, Path(recipe.network.weights))
    if recipe.network.is_foreign:
        parts = {"network": network, "scores": _Scores()}
    else:
        parts = dict(network.named_children()) if isinstance(network, nn.Sequential) else {"network": network}
    _check_outputs(run_example(nn.Sequential(OrderedDict(front | parts)), sample), recipe.network.name, task)
    model = nn.Sequential(OrderedDict(front | parts | task.back(sample.shape[1:]))).train()
    if suits_channels_last(model, recipe, device_type):
        model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    return model


def network_input(problem: Problem) -> tuple[int, ...]:
    """Return the shape of one input as it reaches the network."""
    return tuple(nn.Sequential(*problem.task.front().values())(torch.zeros(1, *problem.train.x.shape[1:])).shape[1:])


def _check_outputs(outputs: object, name: str, task: Task) -> None:
    if task.is_placed:
        rank, wanted = 4, f"{task.outputs} maps, as unet does"
    elif task.classes:
        rank, wanted = 2, f"one score for each of the {task.outputs} classes"
    else:
        rank, wanted = 2, "one number, on an axis of its own"
    if not isinstance(outputs, Tensor) or outputs.dim() != rank or outputs.shape[:2] != (2, task.outputs):
        given = f"the shape {tuple(outputs.shape)}" if isinstance(outputs, Tensor) else f"a {type(outputs).__name__}"
        raise InputError(f"{name} must give {wanted}, but for 2 inputs it gives {given}.")


def suits_channels_last(model: nn.Module, recipe: Recipe, device_type: str = "cpu") -> bool:
    """Tell whether a network can train in the faster layout. A user's may `view` its maps, which that forbids."""
    return not recipe.network.is_foreign and trains_channels_last(model, device_type)


def prefix_of(model: nn.Module) -> str:
    """Return what stands before the network's own names of its modules, in a model from `float_model`."""
    return "network." if hasattr(model, "network") else ""


def quantised(model: nn.Module, recipe: Recipe, problem: Problem) -> nn.Module:
    """Return the quantized copy of a float model. A float baseline gets float levels, so that it can be compiled."""
    sample, settings = problem.sample(), recipe.quantize
    example = as_tensor(sample[: max(8, _CALIBRATION_ELEMENTS // sample[0].size)])
    if recipe.is_float:
        return quantize(model, example, weights="float", activations="float")
    if recipe.compresses:  # only the structure of what `compressed` returns, to load its state into
        return students.pair_of(model, example)[1]
    prefix, overrides = prefix_of(model), dict(problem.task.overrides)
    if settings.ends != "auto":
        overrides |= {name: {"weights": settings.ends} for name in _ends(model, example[:2])}
    for pattern, entry in settings.overrides.items():
        overrides[prefix + pattern] = {**overrides.pop(prefix + pattern, {}), **entry}
    return quantize(
        model,
        example,
        method=method_of(recipe),
        weights=settings.weights,
        activations=settings.activations,
        input_bits=settings.input_bits,
        keep_float=[prefix + pattern for pattern in settings.keep_float],
        overrides=overrides,
    )


def _ends(model: nn.Module, example: Tensor) -> list[str]:
    """Return the names of the first and the last layer that learns, in the order of their calls."""
    called: list[str] = []
    with ExitStack() as hooks:
        for name, layer in model.named_modules():
            if isinstance(layer, LAYERS) and layer.weight.requires_grad:
                hooks.enter_context(layer.register_forward_pre_hook(lambda *_, name=name: called.append(name)))
        run_example(model, example)
    return called[:1] + called[-1:]


def compressed(model: nn.Module, recipe: Recipe, problem: Problem, on_progress: OnProgress) -> nn.Module:
    """Return a trained float model after `compress` on the training inputs."""
    rows = np.random.default_rng(0).permutation(len(problem.train))
    batches = map(as_tensor, problem.train.read(np.array_split(rows, -(-len(rows) // _READ_BATCH))))
    assert recipe.quantize.bits
    spare = len(json.dumps([problem.classes, problem.preprocessing.as_record()]))
    settings = pipeline.Settings(
        recipe.quantize.bits, recipe.quantize.distill_steps, recipe.quantize.activations, spare
    )
    return pipeline.carry_out(model, batches, settings, None, on_progress).model


def method_of(recipe: Recipe) -> methods.Method:
    """Return the method that a recipe names, with its options."""
    settings, anneal = recipe.quantize, recipe.anneal
    shared: dict[str, Any] = {"steps": settings.steps, "init": settings.init}
    if is_reference(settings.method):
        method = resolve(settings.method)(**settings.options)
        if not isinstance(method, methods.Method):
            raise InputError(f"{settings.method} must return a tritlab.methods.Method, not {type(method).__name__}.")
        changed = {key: value for key, value in shared.items() if value != getattr(methods.Method, key)}
        return replace(method, **changed) if changed else method
    if settings.method not in methods.BY_NAME:
        raise unknown("method", settings.method, [*methods.BY_NAME, "float"])
    if issubclass(methods.BY_NAME[settings.method], methods.STE):
        shared["backward_noise"] = anneal.backward_noise or anneal.noise
        if settings.method == "auto" and anneal != Anneal(noise=anneal.noise, backward_noise=anneal.backward_noise):
            warnings.warn('the default method does not anneal. Set quantize.method="ana" for that.', stacklevel=2)
    elif methods.BY_NAME[settings.method] is methods.ANA:
        shared |= anneal.model_dump(include={"noise", "backward_noise", "synchronous", "forward"})
        shared["schedule"] = Schedule(anneal.schedule, anneal.delay, anneal.end, anneal.windows)
        shared["anneal_activations"] = anneal.activations
    return methods.resolve(settings.method, **shared | settings.options)


def function_of(name: str) -> Any:
    """Return the function that builds a network which is not pretrained."""
    if name not in _NETWORKS and not is_reference(name):
        raise unknown("network", name, _NETWORKS)
    return getattr(nets, name) if name in _NETWORKS else resolve(name)


def built(settings: Network, classes: int, input_shape: tuple[int, ...]) -> nn.Module:
    """Call the network's function with the recipe's options, and with those facts of the data that it asks for."""
    name, function = settings.name, function_of(settings.name)
    signature = inspect.signature(function)
    offered: dict[str, Any] = {"classes": classes, "input_shape": input_shape}
    if name in _NETWORKS:
        offered["activation"] = "relu"
    arguments = {key: value for key, value in offered.items() if key in signature.parameters}
    arguments |= settings.model_dump(include={"width", "activation", "dropout"}, exclude_none=True) | settings.options
    try:
        signature.bind(**arguments)
    except TypeError as error:
        raise InputError(f"cannot build {name}({', '.join(signature.parameters)}): {error}.") from error
    network = function(**arguments)
    if not isinstance(network, nn.Module):
        raise InputError(f"{name} must return a torch.nn.Module, not {type(network).__name__}.")
    return network


def _pretrained(settings: Network, classes: int, input_shape: tuple[int, ...]) -> pretrained.Pretrained:
    """Return a trained network with a new last layer."""
    if unused := [key for key in ("width", "activation", "dropout", "options") if getattr(settings, key)]:
        warnings.warn(f"{settings.name} has its own shape, so network.{unused[0]} is not used.", stacklevel=2)
    if len(input_shape) != 3 or input_shape[0] != 3:
        raise InputError(f"{settings.name} takes RGB images, and the data has the shape {input_shape}.")
    return pretrained.find(settings.name, classes, input_shape[1:])


def _load_weights(network: nn.Module, path: Path) -> None:
    """Load a float `state_dict`. A last layer made for another number of classes starts afresh."""
    try:
        state = safetensors.torch.load(store.read_state_dict(path))
    except safetensors.SafetensorError as error:
        raise FileError(f"{path} is not a safetensors file. Write one with safetensors.torch.save_file.") from error
    own = network.state_dict()
    matrices = [index for index, tensor in enumerate(own.values()) if tensor.dim() > 1]
    head = set(list(own)[matrices[-1] :] if matrices else ())
    if any(key in state and state[key].shape != own[key].shape for key in head):
        state |= {key: own[key] for key in head}
    try:
        network.load_state_dict(state)
    except RuntimeError as error:
        raise InputError(f"{path} does not fit the network: {str(error).splitlines()[1].strip():.300}") from error


def moments(recipe: Recipe, problem: Problem) -> tuple[list[float], list[float]]:
    """Return the mean and deviation by which a model normalises each channel."""
    data = recipe.data
    x = problem.train.x if isinstance(problem.train.x, np.ndarray) else problem.sample()
    for key, given in ("mean", data.mean), ("std", data.std):
        if given is not None and len(given) not in (1, x.shape[1]):
            raise InputError(f"data.{key} has {len(given)} values, but the inputs have {x.shape[1]} channels.")
    some = x[:: max(1, x.size >> 24)]  # so that the float64 temporaries stay small
    by_channel = [some[:, channel] for channel in range(x.shape[1])]
    mean = data.mean or [float(values.mean(dtype=np.float64)) for values in by_channel]
    std = data.std or [float(values.std(dtype=np.float64)) or 1.0 for values in by_channel]
    return mean, std
