"""Small torch models, and the check that a program gives a model's bits."""

import numpy as np
import torch
from torch import nn

import tritlab
from support import assert_same_bits
from tritlab.quant.methods import STE


class Call(nn.Module):
    """A module whose forward pass is `function(self, x)`, with the given submodules."""

    def __init__(self, function, **modules):
        super().__init__()
        self.function = function
        for name, module in modules.items():
            self.add_module(name, module)

    def forward(self, x):
        return self.function(self, x)


def small_cnn():
    return nn.Sequential(
        *[nn.Conv2d(1, 6, 3, padding=1), nn.BatchNorm2d(6), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()],
        *[nn.Linear(96, 12), nn.BatchNorm1d(12), nn.Hardtanh(), nn.Linear(12, 3)],
    )


def filled(layer, weight):
    with torch.no_grad():
        layer.weight.copy_(torch.as_tensor(weight))
    return layer


def unit(levels, **extra):
    """Return arguments of `quantize` that put weights and all inputs on signed `levels` with a step of 1."""
    override = {"weights": levels, "activations": levels, "signed": True, "step": 1.0}
    return {"method": STE(steps="unit"), "overrides": {"*": override, **extra}}


def everywhere(model, x):
    """Compile a quantised model, hold every backend to its bits on x, and return those outputs."""
    x = torch.as_tensor(x, dtype=torch.float32)
    with torch.no_grad():
        expected = model.eval()(x.clone()).contiguous().numpy()
    program = tritlab.compile(model, x)
    assert program.exact
    for backend in tritlab.backends():
        assert_same_bits(program.run(np.asarray(x), backend=backend), expected)
    return expected
