"""Running a user's model on their example batch, without changing either."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tritlab.errors import InputError

#: A batch of a model's inputs: one tensor, a tuple of positional arguments, or a dict of keyword arguments.
Example = Tensor | np.ndarray | tuple[Any, ...] | Mapping[str, Any]


def module_names(model: nn.Module) -> dict[nn.Module, str]:
    """Return what messages call each module: its path, or for the model itself its type."""
    return {module: name or type(module).__name__ for name, module in model.named_modules()}


def example_batch(example: Tensor | np.ndarray, model: nn.Module) -> Tensor:
    """Return a copy of an example of one tensor, on the model's device and in its float type."""
    if not isinstance(example, Tensor | np.ndarray):
        raise InputError(
            f"the example must be one batch of inputs, as a tensor or array, not {type(example).__name__}."
        )
    takes_indices = any(isinstance(module, nn.Embedding) for module in model.modules())
    batch = _own_tensor(example, model, lambda x: takes_indices and not x.is_floating_point())
    if batch.dim() < (2 if batch.is_floating_point() else 1) or batch.numel() == 0:
        raise InputError(f"the example must be a batch of one or more inputs, but its shape is {tuple(batch.shape)}.")
    return batch


def own_example(example: Example, model: nn.Module) -> Example:
    """Return a copy of any example on the model's device. Floats, and bytes such as pixels, get its float type."""
    if isinstance(example, Tensor | np.ndarray):
        return example_batch(example, model)
    if not isinstance(example, tuple | Mapping):
        raise InputError(
            "the example must be one batch of inputs: a tensor or array, a tuple of the model's positional arguments, "
            f"or a dict of its keyword arguments, not {type(example).__name__}."
        )
    if isinstance(example, Mapping) and not all(isinstance(key, str) for key in example):
        raise InputError("the keys of the example must be the names of the model's arguments.")
    copied = map_tensors(
        lambda x: _own_tensor(x, model, lambda x: not x.is_floating_point() and x.dtype != torch.uint8), example
    )
    shapes = [tuple(x.shape) for x in tensors_in(copied)]
    if len({shape[:1] for shape in shapes}) != 1 or not all(shape and all(shape) for shape in shapes):
        found = f"it has the shapes {_listed(shapes)}" if shapes else "it holds none"
        raise InputError(f"the tensors of the example must be batches of the same length, one or more, but {found}.")
    return copied


def _own_tensor(given: Tensor | np.ndarray, model: nn.Module, keeps_type: Callable[[Tensor], bool]) -> Tensor:
    try:
        x = given.detach().clone() if isinstance(given, Tensor) else torch.from_numpy(native(given))
    except TypeError as error:
        raise InputError(f"the example must hold numbers, not {given.dtype}.") from error
    if not x.isfinite().all():
        raise InputError("the example holds NaN or infinity.")
    like = next(model.parameters(), torch.empty(0))
    return x.to(like.device, x.dtype if keeps_type(x) else like.dtype)


def native(array: np.ndarray) -> np.ndarray:
    """Return a copy of an array that torch can take: in this machine's byte order, and of a type that both have."""
    dtype = np.float64 if array.dtype.type is np.longdouble else array.dtype.newbyteorder("=")
    return np.array(array, dtype, order="C")


def _listed(shapes: list[tuple[int, ...]]) -> str:
    return ", ".join(map(str, shapes))


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Put a model in eval mode, and afterwards give each of its modules its own mode back."""
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        yield
    finally:
        for module, training in modes.items():
            module.training = training


def call(model: nn.Module, example: Example) -> Any:
    """Return the model's output, with the example as its arguments."""
    if isinstance(example, Mapping):
        return model(**example)
    return model(*example) if isinstance(example, tuple) else model(example)


def run_example(model: nn.Module, example: Example, on_inputs: Callable[[Example], None] = lambda _: None) -> Any:
    """Return the model's output in eval mode. It gets copies of the tensors, which `on_inputs` sees first."""
    try:
        with torch.no_grad(), evaluating(model):
            inputs = map_tensors(torch.clone, example)
            on_inputs(inputs)
            return call(model, inputs)
    except InputError:
        raise
    except (RuntimeError, ValueError, TypeError, IndexError) as error:
        shapes = _listed([tuple(x.shape) for x in tensors_in(example)])
        raise InputError(f"the model does not run on an example of shape {shapes}: {error}") from error


def map_tensors(function: Callable[[Any], Any], value: Any) -> Any:
    """Return nested tuples, lists and dicts with `function` applied to each tensor or array."""
    if isinstance(value, Tensor | np.ndarray):
        return function(value)
    if isinstance(value, Mapping):
        return {key: map_tensors(function, part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        parts = [map_tensors(function, part) for part in value]
        return parts if isinstance(value, list) else getattr(type(value), "_make", tuple)(parts)
    return value


def tensors_in(value: Any) -> Iterator[Tensor]:
    """Yield the tensors in nested lists, tuples, mappings and dataclasses."""
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from tensors_in(part)
    elif hasattr(value, "__dataclass_fields__"):
        yield from tensors_in([getattr(value, name) for name in value.__dataclass_fields__])
