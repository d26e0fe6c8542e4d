"""The topologies of MLPerf Tiny (Banbury et al., 2021), untrained: instruction counts hardly depend on the weights."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

import tritlab


def _convolution(inputs: int, outputs: int, size: int | tuple[int, int], stride: int = 1, groups: int = 1) -> nn.Module:
    padding = size // 2 if isinstance(size, int) else (5, 1)
    layer = nn.Conv2d(inputs, outputs, size, stride, padding, groups=groups, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs))


def _head(classes: int) -> list[nn.Module]:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, classes)]


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            _convolution(inputs, outputs, 3, stride), nn.ReLU(), _convolution(outputs, outputs, 3)
        )
        self.shortcut = nn.Conv2d(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(self.branch(x) + self.shortcut(x))


def resnet8() -> nn.Module:
    blocks = _Block(16, 16, 1), _Block(16, 32, 2), _Block(32, 64, 2)
    return nn.Sequential(_convolution(3, 16, 3), nn.ReLU(), *blocks, *_head(10))


def ds_cnn() -> nn.Module:
    layers = [_convolution(1, 64, (10, 4), 2), nn.ReLU()]
    for _ in range(4):
        layers += [_convolution(64, 64, 3, groups=64), nn.ReLU(), _convolution(64, 64, 1), nn.ReLU()]
    return nn.Sequential(*layers, *_head(12))


def autoencoder() -> nn.Module:
    sides = pairwise([640, *[128] * 4, 8, *[128] * 4])
    hidden = (each for a, b in sides for each in (nn.Linear(a, b), nn.BatchNorm1d(b), nn.ReLU()))
    return nn.Sequential(*hidden, nn.Linear(128, 640))


NETWORKS: dict[str, tuple[Callable[[], nn.Module], tuple[int, ...]]] = {
    "resnet8": (resnet8, (3, 32, 32)),
    "ds-cnn": (ds_cnn, (1, 49, 10)),
    "autoencoder": (autoencoder, (640,)),
}


def compiled(name: str, activations: str, count: int) -> tuple[tritlab.Program, np.ndarray]:
    """Return a network's program and some inputs of uint8. Its norms have the statistics of such inputs."""
    build, shape = NETWORKS[name]
    torch.manual_seed(0)
    x = torch.randint(256, (max(count, 16), *shape)).float()
    model = tritlab.quantize(build(), x, activations=activations)
    with torch.no_grad():
        for _ in range(30):
            model.train()(x)
    return tritlab.compile(model.eval(), x[:1]), x[:count].byte().numpy()
