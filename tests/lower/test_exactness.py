"""Small inputs on which other tools have gone wrong, each with its right answer."""

import pytest
import torch
from torch import nn

import tritlab
from support.models import everywhere, filled, unit
from tritlab.ir import ops
from tritlab.runtime import graph_of


def one(channels=1):
    """Return a convolution that hands on its input's codes."""
    return filled(nn.Conv2d(channels, channels, 1, groups=channels, bias=False), 1.0)


def norm(gain=1.0, shift=0.0, mean=0.0):
    module = nn.BatchNorm2d(torch.as_tensor(shift).numel(), eps=1e-30)
    module.weight.data[:], module.bias.data[:], module.running_mean[:] = gain, torch.as_tensor(shift), mean
    module.num_batches_tracked += 1
    return module


def through(between, x, levels="binary", channels=1):
    """Return the codes that follow `between`, when the sums before it are the integers x."""
    x = torch.tensor(x).float().expand(1, channels, -1, -1)
    integers = {"0": {"weights": "ternary", "activations": "int8", "step": 1.0}}
    example = torch.arange(-8.0, 8).view(1, 1, 4, 4).expand(1, channels, -1, -1)
    model = tritlab.quantize(nn.Sequential(one(channels), *between, one(channels)), example, **unit(levels, **integers))
    operations = [type(node.op) for node in graph_of(tritlab.compile(model, x)).nodes]
    assert operations.count(ops.Quantize) == 1, "the second stair should have been folded"
    return everywhere(model, x).flatten().tolist()


def test_a_negative_gain_beside_max_pooling():
    window = [[-2, 0], [1, 3]]
    assert through([nn.MaxPool2d(2), norm(gain=-1)], window) == [-1]
    assert through([norm(gain=-1), nn.MaxPool2d(2)], window) == [1]


def test_a_zero_gain_gives_constants():
    assert through([norm(gain=0, shift=[0.7, -0.7, 0])], [[-5, 5]], channels=3) == [1, 1, -1, -1, 1, 1]


def test_a_threshold_beyond_its_type():
    assert through([norm(shift=[1e10, -1e10])], [[-127, 127]], channels=2) == [1, 1, -1, -1]


def test_a_threshold_is_not_one_level_off():
    assert through([norm(mean=5)], [[4, 5, 6]]) == [-1, 1, 1]
    assert through([norm(gain=-1, mean=5)], [[4, 5, 6]]) == [1, 1, -1]


@pytest.mark.parametrize("gain", [0.5, -0.5])
def test_folded_ties_go_up(gain):
    assert through([norm(gain)], [[gain * 2, -gain * 2]], levels="ternary") == [1, 0]


@pytest.mark.parametrize(
    ("levels", "x", "codes"),
    [
        ("binary", [-1, -0.0, 0, 1, -1e-45], [-1, 1, 1, 1, -1]),
        ("ternary", [0.5, -0.5, 0.49999997, -0.50000006], [1, 0, 0, -1]),
    ],
)
def test_the_stair_on_floats(levels, x, codes):
    x = torch.tensor(x).view(1, 1, 1, -1)
    assert everywhere(tritlab.quantize(one(), x, **unit(levels)), x).flatten().tolist() == codes


@pytest.mark.parametrize("channels", [1, 64])
def test_zero_padding_is_not_read_as_a_binary_level(channels):
    x = torch.ones(1, channels, 3, 3)
    model = tritlab.quantize(filled(nn.Conv2d(channels, 1, 3, padding=1, bias=False), 1.0), x, **unit("binary"))
    assert (everywhere(model, x)[0, 0] / channels).tolist() == [[4, 6, 4], [6, 9, 6], [4, 6, 4]]


def test_bytes_do_not_wrap():
    x = torch.full((1, 200), 255.0)
    assert everywhere(tritlab.quantize(filled(nn.Linear(200, 1, bias=False), 1.0), x), x).item() == 51_000


@pytest.mark.parametrize("levels", ["binary", "ternary"])
def test_a_filter_of_zeros_compiles_to_its_bias(levels):
    x, layer = torch.randn(8, 9), nn.Linear(9, 3, bias=False)
    layer.weight.data[1] = 0
    assert not everywhere(tritlab.quantize(layer, x, weights=levels), x)[:, 1].any()
