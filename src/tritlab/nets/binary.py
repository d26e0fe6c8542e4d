"""Topologies made for binary layers, which carry a real-valued signal past each of them."""

from collections import OrderedDict
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from tritlab.nets.parts import normed_conv
from tritlab.nets.sizes import check_sizes


class _RealShortcut(nn.Module):
    """y = norm(conv(hardtanh(x))) + x. The input quantizer clips in any case, so the clip serves the float baseline."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.branch = nn.Sequential(nn.Hardtanh(), *normed_conv(inputs, outputs, 3, stride))
        halving = [nn.AvgPool2d(2, ceil_mode=True), *normed_conv(inputs, outputs, 1)] if stride > 1 else []
        self.shortcut = nn.Sequential(*halving)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.branch(x) + self.shortcut(x)
        return y


class _Group(nn.Module):
    """A weighted sum of parallel branches of one shape."""

    def __init__(self, branches: list[nn.Module]) -> None:
        super().__init__()
        self.branches = nn.ModuleList(branches)
        self.weights = nn.Parameter(torch.full((len(branches),), 1 / len(branches)))

    def forward(self, x: Tensor) -> Tensor:
        first, *rest = (branch(x) * self.weights[index] for index, branch in enumerate(self.branches))
        y: Tensor = sum(rest, first)
        return y


def _block(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(_RealShortcut(inputs, outputs), _RealShortcut(outputs, outputs))


def bi_real(
    width: int = 32, *, depth: int = 2, classes: int = 10, input_shape: Sequence[int] = (3, 32, 32)
) -> nn.Sequential:
    """Return a Bi-Real net (Liu et al., 2018): a shortcut around every convolution, in stages of `depth` pairs."""
    return _stages(width, depth, classes, input_shape, _block)


def group_net(
    width: int = 32, *, branches: int = 3, depth: int = 2, classes: int = 10, input_shape: Sequence[int] = (3, 32, 32)
) -> nn.Sequential:
    """Return a Group-Net (Zhuang et al., 2019): `bi_real` with each pair of layers as a sum of parallel `branches`."""
    check_sizes(input_shape, branches)
    return _stages(width, depth, classes, input_shape, lambda *sizes: _Group([_block(*sizes) for _ in range(branches)]))


def _stages(
    width: int, depth: int, classes: int, input_shape: Sequence[int], block: Callable[[int, int], nn.Module]
) -> nn.Sequential:
    """Return ResNet-18's plan for large images, and for those of up to 64 pixels three stages with no early stride."""
    check_sizes(input_shape, width, depth, classes)
    is_large = min(input_shape[1:]) > 64
    if is_large:
        stem, stages = [*normed_conv(input_shape[0], width, 7, 2), nn.MaxPool2d(3, 2, 1)], 4
    else:
        stem, stages = normed_conv(input_shape[0], width, 3, 1), 3
    sizes = [width * 2**stage for stage in range(stages) for _ in range(depth)]
    blocks = [block(inputs, outputs) for inputs, outputs in zip([width, *sizes], sizes, strict=False)]
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.BatchNorm1d(sizes[-1]), nn.Linear(sizes[-1], classes)
    return nn.Sequential(
        OrderedDict(stem=nn.Sequential(*stem), blocks=nn.Sequential(*blocks), head=nn.Sequential(*head))
    )
