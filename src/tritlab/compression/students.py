"""The teacher and the student that a user's model gives, and setting the student's precisions."""

import warnings
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from tritlab.compression import equalizing
from tritlab.compression.allocation import Plan
from tritlab.compression.costs import Costs
from tritlab.compression.running import layers_of, rounded_filters
from tritlab.compression.wiring import Site
from tritlab.errors import LostColumnWarning
from tritlab.ir.compact import PALETTE
from tritlab.quant import quantize
from tritlab.quant.building import renew_quantizers
from tritlab.quant.copying import copy_model
from tritlab.quant.example import Example
from tritlab.quant.layers import QuantLayer, changing_filters, set_input_gains
from tritlab.quant.quantizer import Quantizer
from tritlab.quant.steps import weight_steps

_LEAST_CONSTANT, _REFINEMENTS = 4096, 20


def pair_of(model: nn.Module, example: Example) -> tuple[nn.Module, nn.Module]:
    """Return a teacher that computes what the model does, and a student with the default method's quantizers."""
    if layers_of(model):
        teacher, student = copy_model(model), copy_model(model)
        with torch.no_grad():
            for layer in layers_of(student).values():
                if (weight := layer.latent_weight()) is not None:
                    with changing_filters(layer, weight) as filters:
                        filters.copy_(rounded_filters(layer.eval()))
        renew_quantizers(student, example)
    else:
        with warnings.catch_warnings(action="ignore", category=LostColumnWarning):  # equalising mends that
            student = quantize(model, example, weights="int8", activations="int8")
        teacher = copy_model(student)
        for layer in layers_of(teacher).values():
            layer.weight_quantizer = layer.input_quantizer = None
    return teacher.eval().requires_grad_(False), student.eval()


def set_input(layer: QuantLayer, like: Quantizer) -> None:
    """Give a layer's input the levels and the scale of another quantizer."""
    assert layer.input_quantizer
    layer.input_quantizer.levels, layer.input_quantizer.token_measure = like.levels, like.token_measure
    layer.input_quantizer._place(like.step.clone(), like.grid.low < 0)


def set_weights(layer: QuantLayer, levels: str, scales: Tensor | None = None, latent: Tensor | None = None) -> None:
    """Give a layer levels and scales, by default those of plain rounding, and any new `latent` weights."""
    quantizer, weight = layer.weight_quantizer, layer.latent_weight()
    assert quantizer
    if latent is not None and weight is not None:
        with changing_filters(layer, weight) as filters:
            filters.copy_(latent.reshape(filters.shape))
    quantizer.levels = levels
    scales = weight_steps(layer.weight_filters(), levels) if scales is None else scales
    quantizer._place(scales.reshape(-1, *[1] * (layer.weight_filters().dim() - 1)))
    layer._health.forget()


@torch.no_grad()
def equalize(student: nn.Module, sites: Mapping[str, Site], costs: Mapping[str, Costs]) -> None:
    """Give the layers their gains, and divide their weights by them."""
    for name, layer in layers_of(student).items():
        if name in costs and (gains := costs[name].gains) is not None:
            site = sites[name]
            set_input_gains(layer, equalizing.for_input(site, gains).clone())
            filters = layer.weight_filters().reshape(site.product.groups, -1, site.fan_in)
            set_weights(layer, "int8", latent=filters / equalizing.for_filters(site, gains))


@torch.no_grad()
def set_plan(student: nn.Module, plan: Plan, costs: Mapping[str, Costs]) -> None:
    """Give the layers their precisions, with plain rounding."""
    layers = layers_of(student)
    for name, precision in plan.items():
        set_weights(layers[name], precision.weights)
        if costs[name].quantizers:
            set_input(layers[name], costs[name].quantizers[precision.activations])


def constants_of(student: nn.Module) -> list[Tensor]:
    """Return the large float parameters that no quantizer has, such as tables of positions."""
    inside = {id(each) for layer in layers_of(student).values() for each in layer.parameters()}
    inside |= {id(layer.latent_weight()) for layer in layers_of(student).values()}
    return [p for p in student.parameters() if id(p) not in inside and p.dim() > 1 and p.numel() >= _LEAST_CONSTANT]


@torch.no_grad()
def shorten_constants(student: nn.Module) -> None:
    """Put each large constant on 256 values of its own, which a file stores in a byte each."""
    for constant in constants_of(student):
        values = constant.flatten().double()
        if len(values.unique()) <= PALETTE:
            continue
        # Lloyd's iteration, from levels that are half even in rank and half even in value, for the sake of outliers.
        ranks = torch.linspace(0, len(values) - 1, PALETTE // 2, device=values.device).long()
        even = torch.linspace(values.min(), values.max(), PALETTE // 2 + 2, device=values.device)[1:-1]
        palette = torch.cat([values.sort().values[ranks], even]).sort().values
        for _ in range(_REFINEMENTS):
            places = torch.bucketize(values, (palette[1:] + palette[:-1]) / 2)
            counts = places.bincount(minlength=PALETTE)
            palette = torch.where(counts > 0, places.bincount(values, PALETTE) / counts, palette)
        constant.copy_(palette[places].view_as(constant))
