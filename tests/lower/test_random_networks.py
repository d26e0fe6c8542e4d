"""On random networks, the model, the reference and every backend agree in every bit."""

import numpy as np
import pytest
import torch
from torch import nn

import tritlab
from support.graphs import pick
from support.models import Call, everywhere
from tritlab.quant.norms import reestimate


def random_convolution(rng, x):
    axes, channels = x.dim() - 2, x.shape[1]
    groups = pick(rng, [1, 1, 1, channels])
    size, stride, dilation = (tuple(pick(rng, o) for _ in range(axes)) for o in ([1, 2, 3, 4], [1, 1, 2], [1, 1, 2]))
    padding = pick(rng, [0, 1, (2, 1)[:axes], "same", "valid"])
    outputs = groups * pick(rng, [3, 8, 33, 70] if groups == 1 else [1, 2])
    cls = (nn.Conv1d, nn.Conv2d)[axes - 1]
    return cls(
        channels, outputs, size, 1 if padding == "same" else stride, padding, dilation, groups, rng.random() < 0.5
    )


def random_pool(rng, x):
    cls = (nn.MaxPool1d, nn.MaxPool2d)[x.dim() - 3]
    return cls(
        pick(rng, [2, 3]),
        pick(rng, [None, 1, 2]),
        pick(rng, [0, 1]),
        pick(rng, [1, 1, 2]),
        ceil_mode=rng.random() < 0.5,
    )


def random_norm(rng, x):
    norm = (nn.BatchNorm2d if x.dim() == 4 else nn.BatchNorm1d)(x.shape[1])
    norm.weight.data = torch.randn(x.shape[1]) * (torch.rand(x.shape[1]) > 0.1)  # negative and zero gains too
    norm.bias.data = torch.randn(x.shape[1]) / 2
    return norm


def random_activation(rng, x):
    return pick(rng, [nn.ReLU(), nn.ReLU(inplace=True), nn.Hardtanh(), nn.Hardtanh(-0.3, 2), nn.ReLU6(), nn.Dropout()])


def random_residual(rng, x):
    layer = (nn.Linear, nn.Conv1d, nn.Conv2d)[x.dim() - 2](x.shape[1], x.shape[1], *[1][: x.dim() - 2])
    return Call(lambda m, x: x + m.layer(x), layer=layer)


def random_network(rng, x):
    model = nn.Sequential()

    def grow(make):
        nonlocal x
        module = make(rng, x)
        try:
            y = module(x.clone())
        except RuntimeError:  # the window does not fit
            return
        if y.isfinite().all():
            model.append(module)
            x = y

    if rng.random() < 0.5:
        grow(lambda rng, x: tritlab.nets.Normalize(torch.randn(x.shape[1]), torch.rand(x.shape[1]) + 0.5))
    for block in range(rng.integers(2, 5)):
        if x.dim() > 2 and block and rng.random() < 0.4:
            grow(lambda *_: nn.Flatten())
        grow(random_convolution if x.dim() > 2 else lambda rng, x: nn.Linear(x.shape[1], pick(rng, [5, 32, 65])))
        extras = [random_norm, random_activation, random_norm, random_residual, *[random_pool] * 2 * (x.dim() > 2)]
        for index in rng.permutation(len(extras))[: rng.integers(5)]:
            grow(extras[index])
    grow(lambda *_: nn.Flatten())
    grow(lambda rng, x: nn.Linear(x.shape[1], 7))
    return model


@pytest.mark.filterwarnings("ignore:Using padding='same'", "ignore:.*unlike size")
@pytest.mark.parametrize("seed", range(80))
def test_model_reference_and_backends_agree(seed):
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    shape = pick(rng, [(3, 14, 11), (1, 9, 16), (8, 12, 12), (4, 30), (20,)])
    x = torch.randn(12, *shape) * pick(rng, [1, 50])
    model = random_network(rng, x)
    reestimate(model, [x[:6]])
    weights, activations = (pick(rng, ["ternary", "ternary", "binary", "binary", "int4", "int6"]) for _ in range(2))
    model = tritlab.quantize(model, x[:6], weights=weights, activations=activations)
    if seed % 2 and len(shape) == 3:
        model = model.to(memory_format=torch.channels_last)
    assert np.isfinite(everywhere(model, x)).all()
