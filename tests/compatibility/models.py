"""A quantized model of the first release, stored whole and as its `state_dict`, with what its program gave.

`python -m compatibility.models`, run with that release installed, wrote the folder. It is never written again.
"""

import json
import pickle
import warnings
from pathlib import Path

import safetensors.torch
import torch
from torch import nn
from torch.nn import functional

import tritlab

FOLDER = Path(__file__).with_name("models-1")


class NormAndLeak(nn.BatchNorm2d):
    def forward(self, x):
        return functional.leaky_relu(super().forward(x), 0.1)


class Subclass(nn.Linear):
    pass


class Residual(nn.Module):
    """It averages in every way that the first release knew, and computes constants with torch's own functions."""

    def __init__(self):
        super().__init__()
        self.stem, self.norm = nn.Conv2d(2, 20, 3, padding=1), nn.BatchNorm2d(20)
        self.body = nn.Sequential(nn.Conv2d(20, 20, 3, padding="same", padding_mode="reflect"), NormAndLeak(20))
        self.pool, self.head = nn.AvgPool2d(3, 2, 1, count_include_pad=False), nn.Linear(43, 3)
        self.gain = nn.Parameter(torch.linspace(0.5, 3, 20).view(20, 1, 1))

    def forward(self, x):
        x = self.norm(self.stem(x / 3)).relu()
        x = self.pool(x + self.body(x) * self.gain.square())
        parts = x.mean((2, 3)), functional.adaptive_avg_pool2d(x, (1, 1)).flatten(1), x.mean(1).mean(-1)[:, :3]
        return self.head(torch.cat(parts, 1)) + x.mean((1, 2, 3))[:, None].expand(-1, 3)


def partly_float():
    """The first release left the two middle layers in float."""
    middle = Subclass(6, 6), nn.utils.parametrizations.weight_norm(nn.Linear(6, 6))
    return nn.Sequential(nn.Flatten(), nn.Linear(2 * 19 * 19, 6), *middle, nn.ReLU(), nn.Linear(6, 3))


def inputs():
    return (torch.arange(4 * 2 * 19 * 19) ** 2 % 251 / 32 - 4).view(4, 2, 19, 19)


def quantized(build):
    with warnings.catch_warnings(action="ignore"):
        return tritlab.quantize(build(), inputs(), method="ana")


def main():
    expected = {}
    for build in Residual, partly_float:
        model = quantized(build)
        optimizer = torch.optim.Adam(model.parameters(), 0.01)
        tritlab.attach(model, optimizer, steps=4)
        for _ in range(4):
            optimizer.zero_grad()
            model(inputs()).square().mean().backward()
            optimizer.step()
        optimizer.zero_grad()
        safetensors.torch.save_file(model.state_dict(), FOLDER / f"{build.__name__}.safetensors")
        expected[build.__name__] = {
            "outputs": tritlab.compile(model.eval(), inputs()).run(inputs().numpy()).tolist(),
            "turns": [[each.turn, each.turns] for each in model.modules() if hasattr(each, "turns")],
        }
        if build is Residual:
            (FOLDER / "Residual.pickle").write_bytes(pickle.dumps(model))
    (FOLDER / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    from compatibility import models  # so that the pickle names this module's classes by their real home

    models.main()
