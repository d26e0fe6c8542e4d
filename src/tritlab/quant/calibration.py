"""Calibrate every input quantizer in one pass over the example, each layer fed by its quantized predecessors."""

import warnings
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

from torch import Tensor, nn
from torch.nn import functional
from torch.nn.modules.batchnorm import _BatchNorm

from tritlab.errors import InputError, LostColumnWarning
from tritlab.quant import fixed_order, tokens
from tritlab.quant.choices import Choice
from tritlab.quant.example import Example, module_names, run_example
from tritlab.quant.layers import QuantLayer, diverted
from tritlab.quant.products import Product
from tritlab.quant.projections import Projection
from tritlab.quant.quantizer import Quantizer
from tritlab.quant.state import widened
from tritlab.quant.steps import input_step


def calibrate(model: nn.Module, example: Example, choices: Mapping[QuantLayer, Choice], raw: set[nn.Module]) -> None:
    """Set the sign and scale of the layers' inputs. `raw` holds the layers that see the data itself."""
    names = module_names(model)
    pending = dict(choices)

    def fit_and_run(layer: QuantLayer, x: Tensor, weight: Tensor, bias: Tensor | None, product: Product) -> Tensor:
        if layer in pending and layer.input_quantizer:
            with fixed_order.suspended():
                fit(layer, layer.input_quantizer, pending[layer], x, weight)
                if x.any() or not isinstance(layer, Projection):  # a recurrent layer's first state tells nothing
                    del pending[layer]
        return QuantLayer.quantized_product(layer, x, weight, bias, product)

    def fit(layer: QuantLayer, quantizer: Quantizer, choice: Choice, x: Tensor, weight: Tensor) -> None:
        if not x.isfinite().all():
            raise InputError(f"on the example, the input of {names[layer]} holds NaN or infinity.")
        by_token = choice.per_token and choice.step is None and isinstance(layer, nn.Linear)
        x = fit_input(quantizer, choice, x, by_token, weight)
        quantizer.start(x)
        codes = quantizer._terms(x)[0].codes
        if x.any() and not codes.any():
            unsigned = "" if quantizer.grid.low < 0 else " and no negative level"
            raise InputError(
                f"every input of {names[layer]} rounds to 0 with the scale {quantizer.fitted_step.item():g}{unsigned}. "
                "Let quantize choose the scale and the sign."
            )
        if layer in raw:
            _warn_of_flattened_columns(names[layer], x, codes, axis=1 - weight.dim())

    with ExitStack() as hooks:
        for layer in choices:
            hooks.enter_context(diverted(layer, fit_and_run))
        for norm in model.modules():
            if isinstance(norm, _BatchNorm) and norm.num_batches_tracked == 0 and _is_idle(norm):
                hooks.enter_context(norm.register_forward_hook(_use_example_statistics, prepend=True))
        run_example(model, example)


def fit_input(quantizer: Quantizer, choice: Choice, x: Tensor, by_token: bool, weight: Tensor) -> Tensor:
    """Set a quantizer's sign and scale for inputs like x, and return x as it reaches the quantizer."""
    if by_token:
        quantizer.token_measure = tokens.measure_for(choice.activations)
    if quantizer.token_measure == "peak":
        signed = bool(x.min() < 0 or not x.any()) if choice.signed is None else choice.signed
        quantizer._place(x.new_ones(()).to(widened(weight)), signed)
        return tokens.standardized(x, quantizer).values
    if quantizer.token_measure:
        x = tokens.standardized(x, quantizer).values
    step, signed = input_step(x, choice.activations, choice.signed, choice.step)
    quantizer._place(step.to(widened(weight)), signed)
    return x


def _is_idle(norm: _BatchNorm) -> bool:
    """Tell a fresh norm from one whose statistics were loaded without their counter."""
    assert norm.running_mean is not None
    assert norm.running_var is not None
    return not norm.running_mean.any() and bool((norm.running_var == 1).all())


def _use_example_statistics(norm: Any, args: tuple[Tensor, ...], _: Tensor) -> Tensor:
    """Stand in for a norm that has seen no batch: with its initial statistics, deep activations are far too small."""
    (x,) = args
    if x.numel() == x.shape[1]:
        # With one value per channel there is no variance. That across the channels is about what a batch would show.
        return functional.group_norm(x.expand(2, *x.shape[1:]), 1, norm.weight, norm.bias, norm.eps)[:1]
    return functional.batch_norm(x, None, None, norm.weight, norm.bias, training=True, eps=norm.eps)


def _warn_of_flattened_columns(name: str, x: Tensor, codes: Tensor, axis: int) -> None:
    def varies(values: Tensor) -> Tensor:
        low, high = values.movedim(axis, 0).reshape(values.shape[axis], -1).aminmax(dim=1)
        return low < high

    lost = (varies(x) & ~varies(codes)).nonzero().flatten().tolist()
    if lost:
        listed = ", ".join(map(str, lost[:8])) + (", ..." if len(lost) > 8 else "")
        warnings.warn(
            f"the input of {name} has columns of unlike size: rounding makes column {listed} constant. "
            "Standardise the columns inside the model, or pass input_bits=None.",
            LostColumnWarning,
            stacklevel=2,
        )
