"""Pruning masks: a layer's `weight_mask` buffer, True where a weight is kept, and keeping the rest at zero."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.hooks import unserializable_hook

from tritlab.errors import InputError
from tritlab.quant.copying import copy_model


class _GradientMask:
    """Gives pruned weights no gradient. Torch drops a tensor's hooks when copying it, so a copy of this hooks anew."""

    def __init__(self, weight: Tensor, buffers: dict[str, Any]) -> None:
        # The layer's dict of buffers, since moving the layer to a device replaces the mask in it.
        self._weight, self._buffers = weight, buffers

        @unserializable_hook
        def masked(gradient: Tensor | None) -> Tensor | None:
            return None if gradient is None else gradient.where(buffers["weight_mask"], 0)

        was_trainable = weight.requires_grad
        weight.requires_grad_(True).register_hook(masked)
        weight.requires_grad_(was_trainable)

    def __reduce__(self) -> tuple[type, tuple[Tensor, dict[str, Any]]]:
        return _GradientMask, (self._weight, self._buffers)


def kept(layer: nn.Module) -> Tensor:
    """Return a layer's mask, which is all True if it was never pruned."""
    mask: Tensor | None = getattr(layer, "weight_mask", None)
    return torch.ones_like(layer.get_parameter("weight"), dtype=torch.bool) if mask is None else mask


def set_mask(layer: nn.Module, mask: Tensor) -> None:
    """Set the weights outside `mask` to zero, for good."""
    weight = layer.get_parameter("weight")
    layer.register_buffer("weight_mask", mask.reshape(weight.shape).to(weight.device, copy=True))
    with torch.no_grad():
        weight.masked_fill_(~kept(layer), 0)
    if "_gradient_mask" not in vars(layer):
        vars(layer)["_gradient_mask"] = _GradientMask(weight, layer._buffers)


def load_pruned(model: nn.Module, state: Mapping[str, Tensor]) -> nn.Module:
    """Return a copy of a fresh model with the `state_dict` of a pruned one, masks included."""
    model = copy_model(model)
    if not isinstance(state, Mapping):
        raise InputError(f"the state must be a state_dict, not {type(state).__name__}.")
    try:
        masks = {
            model.get_submodule(key.rpartition(".")[0]): mask.bool()
            for key, mask in state.items()
            if key.rpartition(".")[2] == "weight_mask"
        }
        for layer, mask in masks.items():
            set_mask(layer, mask)
        model.load_state_dict(state)
    except (AttributeError, RuntimeError) as error:
        raise InputError(f"this state is not of this model: {error}") from error
    for layer, mask in masks.items():
        set_mask(layer, mask)  # an optimizer that mixes a matrix's gradients may have moved the zeros
    return model
