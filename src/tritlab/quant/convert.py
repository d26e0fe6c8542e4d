"""`quantize`: from a float model to a quantized one."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any, cast

from torch import Tensor, nn
from torch.nn.utils.parametrize import ParametrizationList

from tritlab.errors import InputError
from tritlab.functions.products import ATTENTION
from tritlab.quant.building import build, prepare_loading
from tritlab.quant.calibration import calibrate
from tritlab.quant.choices import Choice, matching
from tritlab.quant.copying import KeptApart, copy_model
from tritlab.quant.example import Example, module_names, own_example, run_example
from tritlab.quant.layers import QuantLayer, pruning_mask
from tritlab.quant.layout import VERSION, LayerLayout, Layout
from tritlab.quant.levels import grid
from tritlab.quant.methods import Method, as_record, resolve
from tritlab.quant.parents import open_modules
from tritlab.quant.products import FUNCTIONS, KINDS
from tritlab.quant.projections import Projection
from tritlab.quant.quantizer import moves_weights
from tritlab.quant.subclasses import PLAIN
from tritlab.quant.survey import Survey, survey


def quantize(
    model: nn.Module,
    example: Example,
    *,
    method: str | Method = "auto",
    weights: str = "auto",
    activations: str = "auto",
    input_bits: int | None = 8,
    keep_float: Iterable[str] = (),
    overrides: Mapping[str, Mapping[str, Any]] | None = None,
) -> nn.Module:
    """Return a copy of `model` whose layers quantize their weights and their inputs.

    The scales are calibrated on the weights and on `example`. Used as it is, the result is a plain post-training
    quantization (PTQ). For quantization-aware training (QAT), pass it to `attach` and train it.

    The layers are Conv1d, Conv2d, their transposes, Linear and Embedding, with their subclasses and parametrizations,
    and the products inside `MultiheadAttention`, `LSTM`, `GRU`, `RNN` and their cells.

    Args:
        model: Any module, trained or not. It is left as it is.
        example: A batch of real inputs, on which the inputs' signs and scales are calibrated. It is a tensor, a
            tuple of positional arguments, or a dict of keyword arguments.
        method: A name such as "ana" or "xnor", an object from `tritlab.methods`, or one of your own.
        weights: "binary", "ternary", "quinary" (five levels), "nonary" (nine), "int2" to "int8", or "float". "auto" is
            the method's own choice.
        activations: The same, for the layers' inputs. "float" leaves the data itself in float too. In a model with
            attention, and inside a recurrent layer, "auto" is "int8" where the method's choice is ternary, and the
            input of a matrix product has a scale for each token.
        input_bits: Bits, 2 to 8, for an input with no Conv or Linear upstream. None leaves it in float.
        keep_float: Glob patterns of modules whose layers stay as they are.
        overrides: For each glob pattern, any of "weights", "activations", and the input's "signed", "step" (its
            scale) and "per_token".
    """
    original, model = model, copy_model(model)
    if any(isinstance(module, QuantLayer) for module in model.modules()):
        raise InputError("this model is quantized already. Pass the float model that it was made from.")
    if input_bits is not None and (type(input_bits) is not int or not 2 <= input_bits <= 8):
        raise InputError(f"input_bits must be 2 to 8, or None for float, not {input_bits!r}.")
    method = resolve(method)
    batch = own_example(example, model)
    if any(nn.parameter.is_lazy(parameter) for parameter in model.parameters()):
        with KeptApart(original, model):
            run_example(model, batch)  # which turns lazy modules into ordinary ones
    default = Choice(method.weights, method.activations).updated({"weights": weights, "activations": activations})
    open_modules(model)
    settings = [(matching(model, [pattern], "overrides"), entry) for pattern, entry in (overrides or {}).items()]
    kept = matching(model, keep_float, "keep_float")
    names = module_names(model)

    with KeptApart(original, model):
        found = survey(model, batch)
    # Attention and recurrence lose too much on three levels, so there the default is int8.
    is_auto = activations == "auto" and method.activations == Method.activations and method.steps != "unit"
    on_tokens = default.updated({"activations": "int8" if is_auto else "auto", "per_token": True})
    choices = {}
    for layer, origin in found.origins.items():
        choice = on_tokens if found.has_attention or isinstance(layer, Projection) else default
        choice = choice.updated(_raw_input(default, input_bits) if origin.is_raw else method._input_settings())
        if isinstance(layer, Projection) and layer.is_always_signed:
            choice = choice.updated({"signed": True})
        for named, entry in settings:
            if layer in named:
                choice = choice.updated(entry)
        if _is_computed(layer, found.weights[layer]) and (reason := _needs_parameter(layer, choice, method)):
            found.refused.setdefault(layer, reason)
        if layer not in kept and layer not in found.refused and layer not in found.folded:
            choices[cast(QuantLayer, layer)] = choice
    reasons = _float_layers(names, kept, found.refused)
    if not choices:
        raise InputError(f"the example reaches no {KINDS} layer that can be quantized.")

    paths = {module: path for path, module in model.named_modules()}
    in_float = {ATTENTION} if default.activations == "float" else set()
    name, options = as_record(method)
    layout = Layout(
        version=VERSION,
        method=name,
        options=options,
        layers={paths[layer]: entry for layer, entry in _layer_layouts(model, found, choices).items()},
        left_in_float={paths[layer]: reason for layer, reason in reasons.items()},
        replaced={paths[module]: sorted(functions - in_float) for module, functions in found.replaced.items()},
        borrowed={paths[each]: [paths[x] for x in lent if x in choices] for each, lent in found.borrowed.items()},
    )
    build(model, layout, method, found.weights)
    calibrate(model, batch, choices, raw={layer for layer in choices if found.origins[layer].is_raw})
    prepare_loading(model, layout)
    return model


def _layer_layouts(model: nn.Module, found: Survey, choices: Mapping[Any, Choice]) -> dict[nn.Module, LayerLayout]:
    called = list(found.origins)
    encoders = (module for module in model.modules() if isinstance(module, nn.TransformerEncoderLayer))
    read_by_parents = set().union(*found.borrowed.values(), *(module.children() for module in encoders))
    return {
        layer: LayerLayout(
            choice=choice,
            is_raw=found.origins[layer].is_raw,
            dropout_gain=found.origins[layer].dropout_gain,
            # An input's quantizer is the activation of the layer that produced it, and anneals in that layer's turn.
            producer_turn=sum(earlier in choices for earlier in called[: max(found.origins[layer].producer, 0)]),
            is_late=layer in read_by_parents or _is_late(layer, found.weights[layer]),
            is_computed=_is_computed(layer, found.weights[layer]),
        )
        for layer, choice in choices.items()
    }


def _is_computed(layer: nn.Module, weight: Tensor) -> bool:
    return weight is not (layer.parameter() if isinstance(layer, Projection) else layer._parameters.get("weight"))


def _is_late(layer: nn.Module, weight: Tensor) -> bool:
    """Tell whether the first release left such a layer in float."""
    return type(layer) not in PLAIN or isinstance(layer, Projection) or _is_computed(layer, weight)


def _needs_parameter(layer: nn.Module, choice: Choice, method: Method) -> str | None:
    """Return why a layer cannot be quantized while its weight is computed from other parameters, or None."""
    if choice.weights == "float":
        return None
    if pruning_mask(layer) is not None and grid(choice.weights, signed=True).spacing == 2:
        return f"it is pruned, and {choice.weights} weights have no zero"
    if method.init != "keep" or moves_weights(method.quantizer(choice.weights, "weight")):
        return "its weight is computed, and this method sets weights directly"
    return None


def _raw_input(default: Choice, input_bits: int | None) -> dict[str, str]:
    return {"activations": "float" if input_bits is None or default.activations == "float" else f"int{input_bits}"}


def _float_layers(
    names: Mapping[nn.Module, str], kept: set[nn.Module], refused: Mapping[nn.Module, str]
) -> dict[nn.Module, str]:
    """Return why each float layer stays in float, and warn of those that the user did not ask for."""
    opened = {module.parent for module in names if isinstance(module, Projection)}
    weighted = [m for m in names if m not in opened and any(p.dim() > 1 for p in m.parameters(recurse=False))]
    others = {
        module: f"it is no {KINDS}" for module in weighted if not isinstance(module, (*FUNCTIONS, ParametrizationList))
    }
    surprises = [f"{names[layer]} ({reason})" for layer, reason in refused.items() if layer not in kept]
    if surprises:
        warnings.warn(f"left in float: {'; '.join(surprises)}.", stacklevel=3)
    return {**others, **refused, **{layer: "named in keep_float" for layer in names if layer in kept}}
