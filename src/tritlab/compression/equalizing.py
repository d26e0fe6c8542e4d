"""Gains on a layer's input channels, by which its weights shrink, so that one scale suits all channels.

This is equi-normalisation (Stock et al., 2019) with the size of a channel's values in place of the norm of the weights
that make them. Rounding noise grows with |xg|² |W / g|², which is least at g = sqrt(|W_j| / |x_j|). With few levels,
clipping counts too, and gains nearer to |W_j| do better. So several are tried.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from tritlab.compression.wiring import Site

_EXPONENTS = (0.5, 0.75, 1.0)
_REACH = 32.0  # the largest gain, over the median one. A channel that is small on the samples may be large on others


def candidates(sites: Sequence[Site], filters: Sequence[Tensor], sizes: Tensor, peaks: Tensor) -> list[Tensor]:
    """Return gains for layers that read one input, from the root mean square and the peak of each of its channels."""
    if all(site.shape[1] == 1 for site in sites):  # each filter reads one channel, and its scale takes the gain up
        return [1 / _centred(peaks)]
    norms = torch.stack([_column_norms(site, each) for site, each in zip(sites, filters, strict=True)]).norm(dim=0)
    return [(_centred(norms) ** power / _centred(sizes) ** (1 - power)).clamp(max=_REACH) for power in _EXPONENTS]


def for_filters(site: Site, gains: Tensor | None) -> Tensor | float:
    """Return gains by channel so that they broadcast against (groups, filters, inputs)."""
    if gains is None:
        return 1.0
    return gains.reshape(site.product.groups, 1, -1).repeat_interleave(site.fan_in // site.shape[1], dim=2)


def for_input(site: Site, gains: Tensor) -> Tensor:
    """Return gains by channel so that they broadcast against the layer's input."""
    return gains.view(-1, *[1] * (len(site.shape) - 2))


def _column_norms(site: Site, filters: Tensor) -> Tensor:
    """Return each input channel's norm. Each filter has its own scale, so the filters are normalised first."""
    shares = filters.square() / filters.square().mean(2, keepdim=True).clamp(min=1e-30)
    return shares.mean(1).view(site.product.groups * site.shape[1], -1).mean(1).sqrt()


def _centred(values: Tensor) -> Tensor:
    known = values[values > 0]
    return (values / known.median()).clamp(min=1 / _REACH) if len(known) else torch.ones_like(values)
