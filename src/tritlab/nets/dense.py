"""Networks with an output for each place in the image, and the modules that give those outputs their meaning."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from tritlab.errors import InputError
from tritlab.nets.parts import normed_conv
from tritlab.nets.sizes import check_sizes, check_widths

_PRIOR = -4.0  # a score's logit before training: nearly all places are background
_USUAL_CELLS = 4.0  # a box's side before training
_MOST_GROWTH = 6.0  # of its logarithm


def _block(inputs: int, outputs: int, stride: int = 1) -> list[nn.Module]:
    return [*normed_conv(inputs, outputs, 3, stride), nn.ReLU()]


class _Up(nn.Module):
    def __init__(self, coarse: int, fine: int, outputs: int) -> None:
        super().__init__()
        self.narrow = nn.Sequential(*normed_conv(coarse, fine, 1))
        self.mix = nn.Sequential(*_block(fine, outputs))

    def forward(self, coarse: Tensor, fine: Tensor) -> Tensor:
        y: Tensor = self.mix((functional.interpolate(self.narrow(coarse), size=fine.shape[2:]) + fine).relu())
        return y


class _UNet(nn.Module):
    def __init__(self, channels: int, widths: Sequence[int], depth: int, classes: int) -> None:
        super().__init__()
        self.down, ends = nn.ModuleList(), []
        for first, second in zip(widths[: 2 * depth : 2], widths[1 : 2 * depth : 2], strict=True):
            blocks = [_block(channels, first, 2)]
            if second:
                blocks.append(_block(first, second))
            self.down.append(nn.Sequential(*(nn.Sequential(*block) for block in blocks)))
            channels = second or first
            ends.append(channels)
        self.up = nn.ModuleList()
        for fine, outputs in zip(reversed(ends[:-1]), widths[2 * depth :], strict=False):
            self.up.append(_Up(channels, fine, outputs))
            channels = outputs
        self.head = nn.Conv2d(channels, classes, 1)

    def forward(self, x: Tensor) -> Tensor:
        maps = []
        for stage in self.down:
            x = stage(x)
            maps.append(x)
        for up, fine in zip(self.up, reversed(maps[:-1]), strict=False):
            x = up(x, fine)
        y: Tensor = self.head(x)
        return y


def unet(
    width: int = 16,
    *,
    depth: int = 4,
    stride: int = 2,
    widths: Sequence[int] | None = None,
    classes: int = 2,
    input_shape: Sequence[int] = (3, 128, 128),
) -> nn.Module:
    """Return an encoder and a decoder with shortcuts between them, after U-Net (Ronneberger et al., 2015).

    The encoder halves the image `depth` times. It begins with `width` channels, and doubles them up to eight times as
    many. The decoder ends with `classes` outputs for every `stride` pixels. `widths` gives each layer's channels
    instead: two for each halving, of which the second may be 0 for no layer, and then one for each doubling.
    """
    check_sizes(input_shape, width, classes, depth)
    usual = unet_widths(width, depth=depth, stride=stride)
    widths = usual if widths is None else widths
    check_widths(widths, [place >= 2 * depth or place % 2 == 0 for place in range(len(usual))])
    return _UNet(input_shape[0], widths, depth, classes)


def unet_widths(width: int, *, depth: int, stride: int) -> list[int]:
    strides = [2**level for level in range(depth, 0, -1)]
    if stride not in strides:
        raise InputError(f"at a depth of {depth}, stride must be one of {sorted(strides)}, not {stride}.")
    levels = [width * min(2**level, 8) for level in range(depth)]
    down = [levels[0], 0, *(channels for channels in levels[1:] for _ in range(2))]
    return down + levels[-2::-1][: strides.index(stride)]


class Enlarge(nn.Module):
    """Brings maps of scores to the image's size."""

    def __init__(self, size: Sequence[int]) -> None:
        super().__init__()
        self.size = tuple(size)

    def forward(self, x: Tensor) -> Tensor:
        return x if x.shape[2:] == self.size else functional.interpolate(x, size=self.size, mode="bilinear")


class Boxes(nn.Module):
    """Turns the last four maps into each place's box: its left, top, right and bottom, as shares of the image.

    Two of them give the logarithms of the box's sides, and two move its centre in proportion to those.
    """

    def forward(self, x: Tensor) -> Tensor:
        rows, columns = x.shape[2:]
        scores, shifts, growths = x.float().split([x.shape[1] - 4, 2, 2], dim=1)
        across = ((torch.arange(columns, device=x.device) + 0.5) / columns).expand(rows, columns)
        down = ((torch.arange(rows, device=x.device)[:, None] + 0.5) / rows).expand(rows, columns)
        places = torch.stack([across, down])
        halves = growths.clamp(-_MOST_GROWTH, _MOST_GROWTH).exp() * (_USUAL_CELLS * places[:, :1, :1])
        centres = places + shifts * halves * 0.5
        return torch.cat([scores + _PRIOR, centres - halves, centres + halves], dim=1)
