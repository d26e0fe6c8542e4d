"""Apply a layout: give a float model its quantizers, its exact norms and its hooks."""

from collections.abc import Mapping
from functools import partial
from typing import cast

from torch import Tensor, nn

from tritlab.errors import InputError
from tritlab.quant.calibration import calibrate
from tritlab.quant.choices import Choice
from tritlab.quant.example import Example, module_names
from tritlab.quant.fixed_order import own_calls, own_direct_calls
from tritlab.quant.health import Health
from tritlab.quant.layers import QuantLayer, changing_filters, pruning_mask
from tritlab.quant.layout import LayerLayout, Layout
from tritlab.quant.methods import Method, as_record, resolve
from tritlab.quant.norms import EXACT
from tritlab.quant.older_states import FloatWhereUntrained
from tritlab.quant.parents import lend_weights
from tritlab.quant.quantizer import Quantizer
from tritlab.quant.subclasses import quantized_class


def build(model: nn.Module, layout: Layout, method: Method, weights: Mapping[nn.Module, Tensor]) -> None:
    """Quantize a model in place, after `open_modules`. `weights` has each layer's weight, as its product gets it."""
    names, modules = module_names(model), dict(model.named_modules())
    for path, reason in layout.left_in_float.items():
        told = f"{modules[path].extra_repr()}, left in float: {reason}".removeprefix(", ")
        modules[path].extra_repr = partial(str, told)
    for turn, (path, entry) in enumerate(layout.layers.items()):
        layer = cast(QuantLayer, modules[path])
        _swap(layer, names[layer], weights[layer], entry, method)
        for quantizer, place in (layer.weight_quantizer, turn), (layer.input_quantizer, entry.producer_turn):
            if quantizer:
                quantizer.turn, quantizer.turns = place, len(layout.layers)
                quantizer.train(layer.training)
    for module in model.modules():
        module.__class__ = EXACT.get(type(module), type(module))
    for path, functions in layout.replaced.items():
        own_calls(modules[path], functions)
    for path, layers in layout.borrowed.items():
        lend_weights(modules[path], [modules[layer] for layer in layers])
    if "" in layout.replaced:
        own_direct_calls(model)


def prepare_loading(model: nn.Module, layout: Layout) -> None:
    """Let a calibrated model load older states, and have its first quantizer save the layout in the `state_dict`."""
    layers = {path: cast(QuantLayer, model.get_submodule(path)) for path in layout.layers}
    late = [path for path, entry in layout.layers.items() if entry.is_late]
    by_token = any(layer.input_quantizer and layer.input_quantizer.token_measure for layer in layers.values())
    if late or by_token:
        model.register_load_state_dict_pre_hook(FloatWhereUntrained(late, by_token))
    _carry(model, layout)


def renew_quantizers(model: nn.Module, example: Example) -> None:
    """Give every layer of a quantized model the default method's quantizers, at 8 bits, and update its layout."""
    modules, method = dict(model.named_modules()), resolve("auto")
    choices: dict[QuantLayer, Choice] = {}
    stored = next((each._layout for each in modules.values() if isinstance(each, Quantizer) and each._layout), None)
    layers = {path: layer for path, layer in modules.items() if isinstance(layer, QuantLayer)}
    for layer in layers.values():
        by_token = bool(layer.input_quantizer and layer.input_quantizer.token_measure)
        choices[layer] = Choice("int8", "int8", per_token=by_token)
        layer.weight_quantizer = method._for_weights("int8", layer.weight_filters()).train(layer.training)
        if not isinstance(layer, nn.Embedding):
            layer.input_quantizer = method._for_input("int8", is_raw=False).train(layer.training)
        layer._health.forget()
    calibrate(model, example, choices, raw=set())
    if stored:
        layout = Layout.model_validate_json(stored)
        name, options = as_record(method)
        entries = {
            path: each.model_copy(update={"choice": choices[layers[path]]}) for path, each in layout.layers.items()
        }
        _carry(model, layout.model_copy(update={"method": name, "options": options, "layers": entries}))


def _carry(model: nn.Module, layout: Layout) -> None:
    first = next((each for each in model.modules() if isinstance(each, Quantizer)), None)
    if first:
        first._layout = layout.model_dump_json(exclude_defaults=True).encode()


def _swap(layer: QuantLayer, name: str, weight: Tensor, entry: LayerLayout, method: Method) -> None:
    if not weight.isfinite().all():
        raise InputError(f"the weights of {name} hold NaN or infinity.")
    choice = entry.choice
    # Changing the class keeps the parameters, their sharing, their checkpoint keys and the user's hooks.
    layer.__class__ = quantized_class(layer)
    if entry.is_computed:
        weight = layer.computed_weight = weight.detach().clone()
    layer.dropout_gain = entry.dropout_gain
    layer.register_buffer("saw_input", weight.new_zeros(()), persistent=False)
    layer._health = Health(name)
    layer.weight_quantizer = layer.input_quantizer = None
    if choice.weights != "float":
        with changing_filters(layer, weight) as filters:
            layer.weight_quantizer = method._for_weights(choice.weights, filters)
        if pruning_mask(layer) is not None and layer.weight_quantizer.grid.spacing == 2:
            raise InputError(f"{name} is pruned, and {choice.weights} weights have no zero. Use ternary ones there.")
    if choice.activations != "float" and not isinstance(layer, nn.Embedding):
        layer.input_quantizer = method._for_input(choice.activations, entry.is_raw)
    if weight.any() and not any(term.codes.any() for term in layer.weight_terms()):
        raise InputError(f'every weight of {name} rounds to 0. With steps="unit", use init="thresholds".')
