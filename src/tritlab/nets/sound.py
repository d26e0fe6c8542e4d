"""A spectrogram that compiles with the network, and a network that reads one."""

import math
from collections import OrderedDict
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from tritlab.nets.sizes import check_sizes, check_widths

_BANDS, _LOWEST = 24, 120.0  # and the first one's centre, in hertz
_WINDOW = 0.016  # seconds. Frames begin half of that apart, and are then averaged in pairs
_SHORTEST = 0.4  # of the window, for the widest bands
_FLOOR = 1e-4  # of a band's power: ten times what rounding the samples to 8 bits leaves in it
_CENTRE, _SPREAD = -5.0, 3.0  # about those of the power's logarithm in speech
_TAPS_AND_STRIDES = (3, 1), (5, 2), (5, 1), (5, 2), (5, 1)


class Spectrogram(nn.Module):
    """From samples at any scale to the logarithm of the power in mel-spaced bands, as an image of one channel.

    Each band has a cosine and a sine under a Hann window. Those are the fixed filters of a convolution, so a program
    sums them in integers like any other layer, and needs no Fourier transform.
    """

    def __init__(self, rate: int) -> None:
        super().__init__()
        taps = round(_WINDOW * rate)
        self.filters = nn.Conv1d(1, 2 * _BANDS, taps, stride=taps // 2, bias=False).requires_grad_(False)
        self.filters.weight.copy_(_filters(rate, taps)[:, None])

    def forward(self, x: Tensor) -> Tensor:
        x = x / x.abs().amax(1, keepdim=True).clamp(min=1e-20)
        cosines, sines = self.filters(x[:, None]).float().chunk(2, dim=1)
        power = functional.avg_pool1d(cosines * cosines + sines * sines, 2)
        return (((power + _FLOOR).log() - _CENTRE) / _SPREAD)[:, None]


def _filters(rate: int, taps: int) -> Tensor:
    """Return the cosines and then the sines, each of length 1. A band's window is as long as its width allows."""
    low, high = (math.log1p(hertz / 700) for hertz in (_LOWEST, rate / 2))  # the mel scale, but for its factor
    edges = 700 * torch.linspace(low, high, _BANDS + 1, dtype=torch.float64).expm1()
    times = (torch.arange(taps, dtype=torch.float64) - (taps - 1) / 2) / rate
    # A Hann window of T seconds passes half of the amplitude at 1 / T hertz from its centre.
    seconds = (1.5 / edges.diff()).clamp(_SHORTEST * _WINDOW, _WINDOW)[:, None]
    windows = torch.where(times.abs() < seconds / 2, (math.pi * times / seconds).cos().square(), 0)
    phases = 2 * math.pi * edges[:-1, None] * times
    return functional.normalize(torch.cat([windows * phases.cos(), windows * phases.sin()]), dim=1).float()


def temporal(
    width: int = 32,
    *,
    widths: Sequence[int] | None = None,
    classes: int = 10,
    input_shape: Sequence[int] = (1, _BANDS, 60),
    dropout: float = 0.0,
) -> nn.Sequential:
    """Return convolutions along time, whose input channels are a spectrogram's bands, and an average over time.

    `widths` gives the channels of five layers in place of `width`. The third and the fifth may be 0, for no layer.
    """
    check_sizes(input_shape, width, classes, dropout=dropout)
    widths = temporal_widths(width) if widths is None else widths
    check_widths(widths, [True, True, False, True, False])
    features, channels = nn.Sequential(OrderedDict(bands=nn.Flatten(1, 2))), input_shape[0] * input_shape[1]
    for number, (outputs, (taps, stride)) in enumerate(zip(widths, _TAPS_AND_STRIDES, strict=True), start=1):
        if outputs:
            layer = nn.Conv1d(channels, outputs, taps, stride, taps // 2, bias=False)
            features.add_module(f"conv{number}", nn.Sequential(layer, nn.BatchNorm1d(outputs), nn.ReLU()))
            channels = outputs
    head = nn.Sequential(nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Dropout(dropout))
    head.extend([nn.Linear(channels, classes, bias=False), nn.BatchNorm1d(classes)])
    return nn.Sequential(OrderedDict(features=features, head=head))


def temporal_widths(width: int) -> list[int]:
    return [width, width, 0, width, 3 * width // 2]
