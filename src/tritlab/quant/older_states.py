"""Loading the `state_dict` of a model in which some layers were left in float that `quantize` now takes."""

from typing import Any

from torch import nn

from tritlab.quant.layers import QuantLayer
from tritlab.quant.quantizer import Quantizer

_QUANTIZERS = ("weight_quantizer.", "input_quantizer.")


class FloatWhereUntrained:
    """A hook before loading. The named layers go back to float if a quantized state has no quantizers for them.

    A float model's state has none at all, and changes nothing.
    """

    def __init__(self, names: list[str]) -> None:
        self.names = names

    def __call__(self, model: nn.Module, state: dict[str, Any], prefix: str, *_: Any) -> None:
        keys = [key.removeprefix(prefix) for key in state if key.startswith(prefix)]
        quantized = {key.partition(word)[0] for key in keys for word in _QUANTIZERS if word in key}
        modules = dict(model.named_modules())
        for name in self.names if quantized else ():
            layer = modules.get(name)
            is_stored = any(key.startswith(f"{name}.") for key in keys)
            if isinstance(layer, QuantLayer) and is_stored and f"{name}." not in quantized:
                _to_float(model, layer)


def _to_float(model: nn.Module, layer: QuantLayer) -> None:
    """Take a layer's quantizers away, and its turn out of the order of annealing."""
    leaving = layer.weight_quantizer
    layer.weight_quantizer = layer.input_quantizer = None
    for quantizer in model.modules():
        if leaving and isinstance(quantizer, Quantizer):
            quantizer.turn -= quantizer.turn >= max(leaving.turn, 1)
            quantizer.turns -= 1
