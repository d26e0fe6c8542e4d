"""Loading the `state_dict` of a model in which some layers were left in float that `quantize` now takes."""

from typing import Any

from torch import nn

from tritlab.functions.products import ATTENTION
from tritlab.quant.fixed_order import disown_call
from tritlab.quant.layers import QuantLayer
from tritlab.quant.projections import Projection
from tritlab.quant.quantizer import Quantizer

_QUANTIZERS = ("weight_quantizer.", "input_quantizer.")


class FloatWhereUntrained:
    """A hook before loading. The named layers go back to float if a quantized state has no quantizers for them.

    A float model's state has none at all, and changes nothing. If the model has scales `by_token` and the state has
    none, it was trained with attention in float, and gets that back too.
    """

    by_token = False

    def __init__(self, names: list[str], by_token: bool) -> None:
        self.names, self.by_token = names, by_token

    def __call__(self, model: nn.Module, state: dict[str, Any], prefix: str, *_: Any) -> None:
        keys = [key.removeprefix(prefix) for key in state if key.startswith(prefix)]
        quantized = {key.partition(word)[0] for key in keys for word in _QUANTIZERS if word in key}
        modules = dict(model.named_modules())
        if not quantized:
            return
        for name in self.names:
            layer = modules.get(name)
            own = name.removesuffix(name.rpartition(".")[2]) if isinstance(layer, Projection) else f"{name}."
            is_stored = any(key.startswith(own) for key in keys)
            if isinstance(layer, QuantLayer) and is_stored and f"{name}." not in quantized:
                _to_float(model, layer)
        if self.by_token and not any(key.endswith("token_measure") for key in keys):
            for module in modules.values():
                disown_call(module, ATTENTION)


def _to_float(model: nn.Module, layer: QuantLayer) -> None:
    """Take a layer's quantizers away, and its turn out of the order of annealing."""
    leaving = layer.weight_quantizer
    layer.weight_quantizer = layer.input_quantizer = None
    for quantizer in model.modules():
        if leaving and isinstance(quantizer, Quantizer):
            if quantizer.turn >= max(leaving.turn, 1):
                quantizer.turn -= 1
            quantizer.turns -= 1
