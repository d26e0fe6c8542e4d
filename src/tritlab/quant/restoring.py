"""`restore`: from a float model and a quantized one's state to that quantized model, without data."""

import json
from collections.abc import Mapping
from typing import Any

import torch
from pydantic import ValidationError
from torch import Tensor, nn

from tritlab import store
from tritlab.errors import InputError
from tritlab.functions import DEFINITIONS
from tritlab.functions.products import ATTENTION
from tritlab.quant import layout as layouts
from tritlab.quant.building import build, prepare_loading
from tritlab.quant.choices import Choice
from tritlab.quant.copying import copy_model
from tritlab.quant.layers import QuantLayer
from tritlab.quant.layout import LayerLayout, Layout
from tritlab.quant.levels import Grid, named
from tritlab.quant.methods import Method, from_record, resolve
from tritlab.quant.parents import open_modules
from tritlab.quant.products import FUNCTIONS
from tritlab.quant.state import LAYOUT

_ROLES = ("weight_quantizer", "input_quantizer")


def restore(model: nn.Module, state_dict: Mapping[str, Any], *, method: str | Method | None = None) -> nn.Module:
    """Return the quantized or compressed model that a state was saved from. It gives the same bits, and can train on.

    Args:
        model: The float model, with any weights. It is left as it is, and the result is in its mode.
        state_dict: The quantized model's state. Keys may have a prefix, as those from DDP or `torch.compile` do.
        method: Needed for a method of your own, and for a state of version 0.1, which does not name its method.
    """
    model = copy_model(model)
    if any(isinstance(module, QuantLayer) for module in model.modules()):
        raise InputError("this model is quantized already. Pass the float model, or call its load_state_dict.")
    if not isinstance(state_dict, Mapping):
        raise InputError(f"restore needs a state_dict, not {type(state_dict).__name__}.")
    open_modules(model)
    layout, prefix = _stored_layout(state_dict) or (_guessed_layout(model, state_dict), "")
    state = {key.removeprefix(prefix): value for key, value in state_dict.items() if key.startswith(prefix)}
    if method is None and layout.method is None:
        raise InputError("this state was trained with a method of your own. Pass that as method=.")
    chosen = resolve(method) if method is not None else from_record(str(layout.method), layout.options)
    modules: dict[str, Any] = dict(model.named_modules())
    _check_paths(layout, modules)
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        layers = [modules[path] for path in layout.layers]
        build(model, layout, chosen, {layer: layer.weight for layer in layers})
        for path, layer in zip(layout.layers, layers, strict=True):
            if quantizer := layer.input_quantizer:
                quantizer._place(layer.saw_input.new_ones(()), signed=True)
                quantizer.start(torch.linspace(-1, 1, 256).to(quantizer.step))
                # Loading sets the measure itself, but `prepare_loading` must know that there is one.
                quantizer.token_measure = "peak" if _key(path, "input_quantizer.token_measure") in state else None
    prepare_loading(model, layout)
    _load(model, state)
    return model


def _key(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def _stored_layout(state: Mapping[str, Any]) -> tuple[Layout, str] | None:
    """Return a state's layout, and the prefix of its keys."""
    keys = [key for key in state if key.endswith(tuple(f"{role}.{LAYOUT}" for role in _ROLES))]
    if not keys:
        return None
    if len(keys) > 1:
        raise InputError(f"this state holds {len(keys)} quantized models ({', '.join(keys):.200}). Pass one's keys.")
    try:
        record = json.loads(bytes(torch.as_tensor(state[keys[0]]).float().round().long().tolist()))
        store.check_version("this state", record["version"], layouts.VERSION)
        layout = Layout.model_validate(record)
    except (ValidationError, ValueError, TypeError, LookupError, RecursionError) as error:
        raise InputError(
            f"{keys[0]} is damaged, as it is by averaging states. Copy that entry from one of the states."
        ) from error
    own_keys = (_key(path, f"{role}.{LAYOUT}") for path in layout.layers for role in _ROLES)
    own_key = max(filter(keys[0].endswith, own_keys), key=len, default="")
    return layout, keys[0].removesuffix(own_key)


def _guessed_layout(model: nn.Module, state: Mapping[str, Any]) -> Layout:
    """Return a layout for a state that has none. The whole model gets tritlab's functions, wherever it calls them."""

    def levels(path: str, role: str) -> str:
        bounds: Tensor | None = state.get(_key(path, f"{role}.bounds"))
        if bounds is None:
            return "float"
        return named(Grid(*bounds.float().round().long().tolist())) or "ternary"

    paths = (path for path, module in model.named_modules() if isinstance(module, tuple(FUNCTIONS)))
    choices = {path: Choice(levels(path, _ROLES[0]), levels(path, _ROLES[1])) for path in paths}
    layers = {path: LayerLayout(choice=each) for path, each in choices.items() if each != Choice("float", "float")}
    if not layers:
        raise InputError(
            "this state has no quantizer for any layer of the model. Pass the state_dict of the quantized model, "
            "and the float model that it was made from."
        )
    by_token = any(key.endswith("token_measure") for key in state)
    functions = sorted(name for name in DEFINITIONS if by_token or name != ATTENTION)
    return Layout(version=layouts.VERSION, method="auto", layers=layers, replaced={"": functions})


def _check_paths(layout: Layout, modules: Mapping[str, nn.Module]) -> None:
    lent = (path for paths in layout.borrowed.values() for path in paths)
    for path in *layout.layers, *layout.left_in_float, *layout.replaced, *layout.borrowed, *lent:
        if path not in modules or (path in layout.layers and not isinstance(modules[path], tuple(FUNCTIONS))):
            raise InputError(f"this state is of another model: that one has the layer {path!r:.80}, and this has not.")


def _load(model: nn.Module, state: dict[str, Any]) -> None:
    try:
        missing, unexpected = model.load_state_dict(state, strict=False)
    except RuntimeError as error:
        title, *causes = str(error).splitlines()
        cause = causes[0].strip() if causes else title
        raise InputError(f"this state is of another model: {cause:.300}") from error
    # safetensors keeps one name of a tied weight.
    own = model.state_dict(keep_vars=True)
    loaded = {id(tensor) for key, tensor in own.items() if key in state}
    if wrong := [*(key for key in missing if id(own.get(key)) not in loaded), *unexpected]:
        is_method = all("_quantizer." in key for key in wrong)
        advice = "Pass the method that it was trained with." if is_method else "Pass the model that it was made from."
        raise InputError(f"this state and the model differ in {', '.join(wrong):.200}. {advice}")
