"""Quantized layers and exact norms as operations: the same steps, in the same order, as their eval mode."""

import operator
from dataclasses import replace
from functools import reduce

import numpy as np
import torch
from torch import Tensor

from tritlab.functions import norms
from tritlab.ir import compounds, ops
from tritlab.ir.builder import Value, apply, constant, pointwise
from tritlab.ir.types import Levels, check
from tritlab.lower import layers
from tritlab.lower.capture import LayerCall
from tritlab.quant.layers import input_gains
from tritlab.quant.norms import ExactNorm
from tritlab.quant.products import Convolution, Lookup, Product
from tritlab.quant.quantizer import Quantizer, Term, describe, term_scales
from tritlab.quant.tokens import standard_size


def lower_call(call: LayerCall | ExactNorm, x: Value) -> Value:
    """Return the result of one opaque call."""
    if isinstance(call, ExactNorm):
        check(call.running_mean is not None, norms.WHOLE_BATCH)
        return norms.by_channel(x, *map(_floats, call.coefficients()))
    x, padding = _without_zero_padding(call, x)
    if (gains := input_gains(call.layer)) is not None:
        x = x * _floats(gains)
    weights = call.product.part_of(call.layer.weight_terms(call.weight))
    bias = None if call.bias is None else _floats(call.bias)
    quantizer = call.layer.input_quantizer
    sizes: Value | None = None
    if quantizer and quantizer.token_measure:
        inputs, sizes = _token_terms(call, quantizer, x)
    else:
        inputs = _input_terms(call, x)
    if len(inputs) == len(weights) == 1:
        return _product(call, *inputs[0], weights[0], bias, padding, sizes)
    parts = (_product(call, codes, scale, weight, None, padding) for codes, scale in inputs for weight in weights)
    y = reduce(operator.add, parts)
    return norms.affine(y, sizes, layers.by_channel(bias, call.product, y))


def works_on_last_axis(call: LayerCall | ExactNorm) -> bool:
    """Tell whether a call treats all other axes alike."""
    return isinstance(call, LayerCall) and type(call.product) in (Product, Lookup)


def _floats(tensor: Tensor) -> Value:
    value = constant(tensor.detach().numpy().copy())
    check(np.isfinite(np.asarray(value.array)).all(), "its scale or its shift is not finite")
    return value


def _without_zero_padding(call: LayerCall, x: Value) -> tuple[Value, layers.Padding]:
    """Return what was padded with zeros just before a convolution, and that padding, which the layer can do itself.

    That needs a quantizer that takes 0 to 0.
    """
    top = left = bottom = right = 0
    quantizer = call.layer.input_quantizer
    if isinstance(call.product, Convolution) and not call.product.border and quantizer:
        facts = describe(quantizer)
        while facts.grid.spacing == 1 and facts.offsets == [None] and x.builder:
            node = x.builder.nodes[x.index]
            op = node.op
            if not isinstance(op, ops.Select) or op.axis < 2 or op.fill_value != 0:
                break
            source = x.builder.value(node.inputs[0])
            if not (padding := op.padding(source.shape[op.axis])):
                break
            before, after = padding
            if op.axis == x.rank - 1:
                left, right = left + before, right + after
            else:
                top, bottom = top + before, bottom + after
            x = source
    return x, (top, left, bottom, right)


def _input_terms(call: LayerCall, x: Value) -> list[tuple[Value, Tensor]]:
    quantizer = call.layer.input_quantizer
    if quantizer is None:
        return [(x, torch.ones(()))]
    terms, facts = [], describe(quantizer)
    for offset, scale in zip(facts.offsets, term_scales(quantizer), strict=True):
        shifted = x if offset is None else x + _floats(offset)
        codes = apply(ops.Quantize(facts.scale.item(), Levels(*facts.grid)), shifted.to("float32"))
        terms.append((codes if call.layer.weight_quantizer else codes.to("float32"), scale))
    return terms


def _token_terms(call: LayerCall, quantizer: Quantizer, x: Value) -> tuple[list[tuple[Value, Tensor]], Value]:
    """Return the terms of tokens that are brought to the standard size, and their own sizes."""
    facts, standard, x = describe(quantizer), standard_size(quantizer, x.shape[-1]), x.to("float32")
    is_peak = quantizer.token_measure == "peak"
    only_rounds = facts.offsets == [None] and facts.scale.item() == facts.grid.spacing == 1
    if is_peak and only_rounds and call.layer.weight_quantizer:
        codes = apply(compounds.QuantizeTokens(Levels(*facts.grid)), x)
        return [(codes, term_scales(quantizer)[0] / standard)], apply(compounds.Peak(), x)
    sizes = apply(compounds.Peak() if is_peak else compounds.Magnitude(), x)
    return [(codes, scale / standard) for codes, scale in _input_terms(call, x * (standard.item() / sizes))], sizes


def _product(
    call: LayerCall,
    x: Value,
    input_scale: Tensor,
    weight: Term,
    bias: Value | None,
    padding: layers.Padding,
    sizes: Value | None = None,
) -> Value:
    layer, product = call.layer, call.product
    levels = Levels(*layer.weight_quantizer.grid) if layer.weight_quantizer else None
    codes, scale = weight.codes.detach().numpy().copy(), (weight.scale * input_scale).flatten()
    if levels and levels.spacing == 2:
        silent = product.rows_of(layer.silent_filters(call.weight))
        codes[silent.numpy()] = levels.high
        scale = scale.masked_fill(silent, 0)
        levels = levels if codes.all() else replace(levels, spacing=1)  # it was pruned after `quantize`

    if isinstance(product, Lookup):
        scales = np.asarray(_floats(scale.expand(len(codes))).array)
        return layers.sums(x, codes + 0, levels, product) * layers.sums(x, scales[:, None], None, product)

    def part(channels: range) -> Value:
        axis = x.rank - 1 if codes.ndim == 2 else 1
        chosen = (np.arange(product.groups)[:, None] * codes.shape[1] + channels).ravel()
        return layers.sums(x.take(axis, chosen), codes[:, channels.start : channels.stop], levels, product, padding)

    y = reduce(operator.add, map(part, layer.summed_channels(weight.codes)))
    if sizes is not None and bias is not None and scale.all():
        return pointwise(lambda y, scale, size, bias: y * scale * size + bias, y, _floats(scale), sizes, bias)
    if sizes is not None:
        return norms.affine(_scaled(y, scale, product, None), sizes, bias)
    return _scaled(y, scale, product, bias)


def _scaled(y: Value, scale: Tensor, product: Product, bias: Value | None) -> Value:
    if bias is None and not scale.all():
        # A silent filter gives +0 in the model. Here a negative sum times 0 would give -0.
        bias = constant(0.0)
    return norms.affine(y, layers.by_channel(_floats(scale), product, y), layers.by_channel(bias, product, y))
