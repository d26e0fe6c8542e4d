"""Networks that are one stack of blocks: a convolution or dense layer, max-pooling, batch norm, an activation."""

import math
from collections import OrderedDict
from collections.abc import Sequence
from typing import NamedTuple

from torch import nn

from tritlab.errors import InputError, unknown
from tritlab.nets.parts import normed_conv
from tritlab.nets.sizes import check_sizes, check_widths

# After Hardtanh `quantize` picks signed levels, as in the thesis; after ReLU, unsigned ones.
_ACTIVATIONS = {"hardtanh": nn.Hardtanh, "relu": nn.ReLU}
_STAGE, _LAST_SIDE = 3, 3  # of `stack`: the convolutions between two pools, and the pixels that it stops at


class _Block(NamedTuple):
    channels: int
    pool: int = 0  # the window of a max-pool with stride 2, or 0 for none
    kernel: int = 3
    stride: int = 1
    padding: int = 1


def vgg(
    width: int = 128,
    *,
    classes: int = 10,
    input_shape: Sequence[int] = (3, 32, 32),
    activation: str = "hardtanh",
    dropout: float = 0.0,
) -> nn.Sequential:
    """Return the thesis' VGG (Table 5.1). `width` is the first layer's channels; the rest scale with it."""
    blocks = [_Block(factor * width, pool) for factor in (1, 2, 4) for pool in (0, 2)]
    return _stack(input_shape, blocks, [8 * width] * 2, classes, activation, dropout)


def alexnet(
    width: int = 64,
    *,
    classes: int = 1000,
    input_shape: Sequence[int] = (3, 227, 227),
    activation: str = "hardtanh",
    dropout: float = 0.0,
) -> nn.Sequential:
    """Return the thesis' AlexNet (Table 5.2). `width` is the first layer's channels; the rest scale with it."""
    blocks = [
        _Block(width, pool=3, kernel=11, stride=4, padding=2),
        _Block(3 * width, pool=3, kernel=5, padding=2),
        _Block(6 * width),
        _Block(4 * width),
        _Block(4 * width, pool=3),
    ]
    return _stack(input_shape, blocks, [64 * width] * 2, classes, activation, dropout)


def cnn(
    width: int = 32,
    *,
    classes: int = 10,
    input_shape: Sequence[int] = (1, 28, 28),
    activation: str = "hardtanh",
    dropout: float = 0.0,
) -> nn.Sequential:
    """Return a small network for small images: w, w, pool, 2w, 2w, pool, then a dense layer of 8w."""
    blocks = [_Block(factor * width, pool) for factor in (1, 2) for pool in (0, 2)]
    return _stack(input_shape, blocks, [8 * width], classes, activation, dropout)


def mlp(
    width: int = 2048,
    *,
    depth: int = 3,
    classes: int = 10,
    input_shape: Sequence[int] = (1, 28, 28),
    activation: str = "hardtanh",
    dropout: float = 0.0,
) -> nn.Sequential:
    """Return a perceptron with `depth` hidden layers of `width` units, which flattens its input."""
    if depth < 0:
        raise InputError(f"depth must be zero or more, not {depth}.")
    return _stack(input_shape, [], [width] * depth, classes, activation, dropout)


def stack(
    width: int = 32,
    *,
    widths: Sequence[int] | None = None,
    classes: int = 10,
    input_shape: Sequence[int] = (1, 28, 28),
    activation: str = "relu",
    dropout: float = 0.0,
) -> nn.Sequential:
    """Return a plain network in which each layer has its own width, as `tritlab search` finds them.

    An image passes through stages of three convolutions, until a side has 3 pixels or fewer. The first of each ends in
    a max-pool. An average and a dense layer follow. Any other input passes through three dense layers. `widths` gives
    the channels of all of these in place of `width`. One may be 0, for no layer, unless it is the first of a stage or
    of the network.
    """
    if activation not in _ACTIVATIONS:
        raise unknown("activation", activation, _ACTIVATIONS)
    check_sizes(input_shape, width, classes, images=False, dropout=dropout)
    usual, convolutions = stack_widths(width, input_shape=input_shape), _STAGE * _stages(input_shape)
    widths = usual if widths is None else widths
    check_widths(widths, [place % _STAGE == 0 and place < max(convolutions, 1) for place in range(len(usual))])
    parts: OrderedDict[str, nn.Module] = OrderedDict()
    channels = input_shape[0] if convolutions else math.prod(input_shape)
    for number, outputs in enumerate(widths[:convolutions], start=1):
        if outputs:
            layer, norm = normed_conv(channels, outputs, 3)
            pools = [nn.MaxPool2d(2)] if number % _STAGE == 1 else []
            parts[f"conv{number}"] = nn.Sequential(layer, *pools, norm, _ACTIVATIONS[activation]())
            channels = outputs
    if convolutions:
        parts["average"] = nn.AdaptiveAvgPool2d(1)
    parts["flatten"] = nn.Flatten()
    for number, units in enumerate(widths[convolutions:], start=1):
        if units:
            layers = nn.Linear(channels, units, bias=False), nn.BatchNorm1d(units), _ACTIVATIONS[activation]()
            parts[f"dense{number}"] = nn.Sequential(*layers, nn.Dropout(dropout))
            channels = units
    parts["head"] = nn.Sequential(nn.Linear(channels, classes, bias=False), nn.BatchNorm1d(classes))
    return nn.Sequential(parts)


def stack_widths(width: int, *, input_shape: Sequence[int]) -> list[int]:
    widths, stages = [], _stages(input_shape)
    for stage in range(stages):
        channels, more = (width * min(2**each, 4) for each in (stage, stage + 1))
        widths += [channels, more if stage < stages - 1 else 0, 0]
    return [*widths, 0] if stages else [width, width, 0]


def _stages(input_shape: Sequence[int]) -> int:
    if len(input_shape) != 3:
        return 0
    side, count = min(input_shape[1:]), 0
    while side > _LAST_SIDE:
        side, count = side // 2, count + 1
    return count


def _stack(
    input_shape: Sequence[int], blocks: list[_Block], hidden: list[int], classes: int, activation: str, dropout: float
) -> nn.Sequential:
    if activation not in _ACTIVATIONS:
        raise unknown("activation", activation, _ACTIVATIONS)
    check_sizes(input_shape, classes, *hidden, images=bool(blocks), dropout=dropout)
    channels, *size = input_shape
    features = nn.Sequential()
    for block in blocks:
        features.append(nn.Conv2d(channels, block.channels, block.kernel, block.stride, block.padding, bias=False))
        size = [(side + 2 * block.padding - block.kernel) // block.stride + 1 for side in size]
        if block.pool:
            features.append(nn.MaxPool2d(block.pool, stride=2))
            size = [(side - block.pool) // 2 + 1 for side in size]
        if min(size) < 1:
            raise InputError(f"an input of shape {tuple(input_shape)} is too small for this network.")
        features.extend([nn.BatchNorm2d(block.channels), _ACTIVATIONS[activation]()])
        channels = block.channels
    head = nn.Sequential(nn.Flatten())
    fan_in = channels * math.prod(size)
    for units in hidden:
        head.extend([nn.Linear(fan_in, units, bias=False), nn.BatchNorm1d(units), _ACTIVATIONS[activation]()])
        if dropout:
            head.append(nn.Dropout(dropout))
        fan_in = units
    head.extend([nn.Linear(fan_in, classes, bias=False), nn.BatchNorm1d(classes)])
    return nn.Sequential(OrderedDict(features=features, head=head) if blocks else OrderedDict(head=head))
