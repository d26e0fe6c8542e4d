"""The thesis' networks as programs to time. No kernel's speed depends on the values, so they are left untrained."""

import torch

from tritlab import nets
from tritlab.lower import compile
from tritlab.quant import quantize
from tritlab.quant.norms import reestimate
from tritlab.runtime import Program


def build(name: str, *, width: int | None, size: int | None, levels: str, signed: bool) -> Program:
    """Return "vgg" or "alexnet" on raw pixels, with weights and activations on `levels`. None keeps a size as it is."""
    topology, own_size = {"vgg": (nets.vgg, 32), "alexnet": (nets.alexnet, 227)}[name]
    shape = (3, size or own_size, size or own_size)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        widths = () if width is None else (width,)
        network = topology(*widths, input_shape=shape, activation="hardtanh" if signed else "relu")
        example = torch.randint(256, (8, *shape)).float()
    model = torch.nn.Sequential()
    model.add_module("normalize", nets.Normalize([120.0] * 3, [64.0] * 3))
    for part, module in network.named_children():
        model.add_module(part, module)
    quantised = quantize(model, example, weights=levels, activations=levels)
    reestimate(quantised, [example])
    return compile(quantised, example)
