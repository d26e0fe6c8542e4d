"""Turn a batch from a user's data loader into the model's arguments."""

import inspect
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import Tensor, nn

from tritlab.errors import InputError
from tritlab.quant.example import Example

_LABELS = re.compile(r"(.*_)?(labels?|targets?)|y|(start|end)_positions")
_BY_PLACE = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def arguments_of(batch: Any, model: nn.Module) -> Example:
    """Return the part of a batch that the model takes. Labels, and whatever else it does not need, are left out."""
    parameters = inspect.signature(model.forward).parameters
    required = [name for name, each in parameters.items() if each.kind in _BY_PLACE and each.default is each.empty]
    if isinstance(batch, list | tuple) and batch:
        if len(required) > 1 and len(batch) >= len(required) and _is_array(batch[0]):
            return tuple(batch[: len(required)])
        batch = batch[0]
        if isinstance(batch, list | tuple) and all(map(_is_array, batch)):  # as in ((x, mask), labels)
            return tuple(batch) if len(required) != 1 else (batch,)
    if isinstance(batch, Mapping):
        return _by_name(batch, parameters, required)
    if not _is_array(batch):
        raise InputError(
            f"each batch must be a tensor, or a tuple or dict of tensors, not {type(batch).__name__}. "
            "Decode images and tokenize text first."
        )
    return batch


def _is_array(value: object) -> bool:
    return isinstance(value, Tensor | np.ndarray)


def _by_name(batch: Mapping[str, Any], parameters: Mapping[str, inspect.Parameter], required: list[str]) -> Example:
    inputs = {key: value for key, value in batch.items() if key in required or not _LABELS.fullmatch(str(key))}
    named = {key: value for key, value in inputs.items() if key in parameters}
    arrays = {key: value for key, value in inputs.items() if _is_array(value)}
    if named and named.keys() >= set(required):
        return named
    if not required and any(each.kind == each.VAR_KEYWORD for each in parameters.values()):
        return arrays
    if len(required) == 1 and arrays:  # one input under another name, or the dict itself
        return next(iter(arrays.values())) if len(arrays) == 1 else (arrays,)
    raise InputError(
        f"a batch has the keys {', '.join(map(str, batch))}, but the model takes {', '.join(required or parameters)}."
    )
