"""Running a model as it will be deployed, without dropout and on its norms' statistics, but with gradients."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import reduce
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from tritlab.lower.capture import plain
from tritlab.quant import fixed_order, tokens
from tritlab.quant.example import Example, call, evaluating, map_tensors, tensors_in
from tritlab.quant.layers import QuantLayer, diverted, filters_of
from tritlab.quant.products import Lookup, Product
from tritlab.quant.quantizer import Quantizer, Term
from tritlab.quant.scaling import with_bias

#: Takes the place of a layer's product. It gets the layer, the input, the weight, the bias and the kind of product.
Handler = Callable[[QuantLayer, Tensor, Tensor, Tensor | None, Product], Tensor]


def layers_of(model: nn.Module) -> dict[str, QuantLayer]:
    """Return a model's quantized layers by their paths."""
    return {path: module for path, module in model.named_modules() if isinstance(module, QuantLayer)}


def layer_output(layer: QuantLayer, x: Tensor, weight: Tensor, bias: Tensor | None, product: Product) -> Tensor:
    """Return a layer's product as training takes it, without its allowance for dropout."""
    if not (layer.weight_quantizer or layer.input_quantizer):
        y = product.sums(x, product.rows_of(filters_of(layer, weight)))
        return y if isinstance(product, Lookup) else with_bias(y, bias, weight)
    before = layer.training, layer.dropout_gain
    layer.training, layer.dropout_gain = True, 1.0
    try:
        return QuantLayer.quantized_product(layer, x, weight, bias, product)
    finally:
        layer.training, layer.dropout_gain = before


@contextmanager
def handled(model: nn.Module, handler: Handler = layer_output) -> Iterator[None]:
    """Put a model in eval mode with torch's own functions, and send its layers' products to `handler`."""
    with ExitStack() as stack:
        stack.enter_context(evaluating(model))
        stack.enter_context(fixed_order.switched_off())
        for layer in layers_of(model).values():
            stack.enter_context(diverted(layer, handler))
        yield


@contextmanager
def fast_products() -> Iterator[None]:
    """Let oneDNN take matrix products, in bfloat16 where the processor has tiles for that.

    On AMD's AVX-512 it is twice as fast as MKL. Attention is then written out, since torch's fused kernel would hand
    it one head at a time.
    """
    setting: Any = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before, setting.fp32_precision = setting.fp32_precision, "bf16"
    try:
        with sdpa_kernel(SDPBackend.MATH):
            yield
    finally:
        setting.fp32_precision = before


def outputs_of(model: nn.Module, batch: Example, copies: bool = True) -> list[Tensor]:
    """Return a model's float outputs. With `copies`, the inputs are cloned first, since the model may change them."""
    given = map_tensors(torch.clone if copies else lambda x: x, batch)
    return [y for y in tensors_in(plain(call(model, given))) if y.is_floating_point()]


def rounded_input(quantizer: Quantizer | None, x: Tensor) -> Tensor:
    """Return what a quantizer makes of an input, in the input's own units."""
    if quantizer is None:
        return x
    if not quantizer.token_measure:
        return _dequantized(quantizer._terms(x))
    values, sizes, standard = tokens.standardized(x, quantizer)
    return _dequantized(quantizer._terms(values)) * (sizes / standard)


def rounded_filters(layer: QuantLayer, weight: Tensor | None = None) -> Tensor:
    """Return a layer's filters as its sums use them, in their own units."""
    return _dequantized(layer.weight_terms(weight)).detach()


def _dequantized(terms: list[Term]) -> Tensor:
    return reduce(torch.add, (codes * scale for codes, scale in terms))


def by_channel(y: Tensor, filters: Any) -> Tensor:
    """Return a layer's input or output as (places, channels), in the order of `curvature.patches`."""
    axis = y.dim() + 1 - len(filters)
    return y.movedim(axis, -1).reshape(-1, y.shape[axis])
