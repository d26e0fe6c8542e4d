"""`parameter_groups`: learning rates that suit a quantized model that is trained already."""

from typing import Any

from torch import Tensor, nn

from tritlab.errors import InputError
from tritlab.quant.layers import QuantLayer
from tritlab.quant.quantizer import Quantizer

_LEAST_SIZE = 0.05  # of a vector's entries, so that one that starts at zero can move


def latent_weights(model: nn.Module) -> dict[Tensor, Quantizer]:
    """Return the latent weights that are parameters, each with its quantizer."""
    return {
        weight: quantizer
        for layer in model.modules()
        if isinstance(layer, QuantLayer) and (quantizer := layer.weight_quantizer)
        if (weight := layer.latent_weight()) is not None
    }


def parameter_groups(model: nn.Module, *, lr: float = 1e-3, latent_lr: float = 1e-2) -> list[dict[str, Any]]:
    """Return the trainable parameters as groups for Adam or AdamW, each with its own rate and no weight decay.

    One learning rate cannot suit all layers. It would either never move a ternary layer's weights to another level, or
    move an 8-bit layer's by many levels in each step.

    Args:
        model: A model from `compress`, `restore` or `quantize`.
        lr: The rate of biases, norms and float weights, as a share of each tensor's root mean square.
        latent_lr: The rate of quantized weights, as a share of their scale.
    """
    if not any(isinstance(module, QuantLayer) for module in model.modules()):
        raise InputError("this model has no quantized layer. Pass the model that tritlab.compress returned.")
    if not (lr >= 0 and latent_lr >= 0):
        raise InputError(f"lr and latent_lr must be 0 or more, not {lr!r} and {latent_lr!r}.")
    quantizers = latent_weights(model)

    def rate(parameter: Tensor) -> float:
        if parameter in quantizers:
            return latent_lr * quantizers[parameter].step.mean().item()
        size = parameter.detach().float().square().mean().sqrt().item()
        if parameter.dim() > 1 and size:
            return lr * size
        return lr * max(size, _LEAST_SIZE)

    return [
        {"params": [each], "lr": rate(each), "weight_decay": 0.0} for each in model.parameters() if each.requires_grad
    ]
