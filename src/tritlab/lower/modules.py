"""Quantised layers and exact norms as operations: the same steps, in the same order, as their eval mode."""

from torch import nn

from tritlab.ir import ops
from tritlab.ir.types import Levels, check
from tritlab.ir.weights import Weights
from tritlab.lower.builder import Builder, Value, as_2d, convolution, floats
from tritlab.quant.layers import QuantLayer
from tritlab.quant.norms import ExactNorm


def lower_module(builder: Builder, module: nn.Module, x: Value) -> Value:
    """Add the operations of one opaque call."""
    if isinstance(module, ExactNorm):
        check(module.running_mean is not None, "with track_running_stats=False, its output depends on the whole batch")
        return builder.affine(x, *module.coefficients())
    assert isinstance(module, QuantLayer)
    return _lower_layer(builder, module, x)


def _lower_layer(builder: Builder, layer: QuantLayer, x: Value) -> Value:
    levels = Levels(*layer.weight_quantizer.grid) if layer.weight_quantizer else None
    codes, scale = as_2d(layer.weight_codes()), floats(layer.scale())
    if levels and levels.spacing == 2:
        silent = layer.silent_filters().numpy()
        codes[silent], scale[silent] = levels.high, 0
    weights = Weights.pack(codes, levels)

    if layer.input_quantizer:
        x = builder.add(ops.Quantize(layer.input_quantizer.step.item(), Levels(*layer.input_quantizer.grid)), x)
        if levels is None:
            x = builder.add(ops.Cast(), x)
    if isinstance(layer, nn.Conv1d | nn.Conv2d):
        check(layer.padding_mode == "zeros", f'padding_mode="{layer.padding_mode}" is not supported, only "zeros"')
        axes = len(layer.kernel_size)
        x = builder.add(convolution(weights, axes, layer.stride, layer.padding, layer.dilation, layer.groups), x)
    else:
        x = builder.add(ops.Dense(weights=weights), x)
    shift = None if layer.bias is None else floats(layer.bias)
    if shift is None and not scale.all():
        # A silent filter gives +0 in the model. Here a negative sum times 0 would give -0.
        shift = floats(0.0)
    return builder.affine(x, scale, shift)
