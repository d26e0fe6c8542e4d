"""What one pass of the teacher shows of each layer: its Hessian, a sample of its inputs, and its filters' stakes."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor

from tritlab.compression.moments import Moments, pick, places_wanted
from tritlab.compression.probing import Probed, probe
from tritlab.compression.running import by_channel, rounded_input
from tritlab.compression.samples import extent
from tritlab.compression.subject import Subject
from tritlab.compression.wiring import Site
from tritlab.quant.curvature import patches
from tritlab.quant.example import Example

_SAMPLE = 2**18  # elements of a layer's input


@dataclass
class Statistics:
    """One layer's statistics. For a table, the Hessian is that of the distance with respect to one of its rows."""

    moments: Moments | None
    stakes: Tensor  # the squared gradient of each output channel
    rows: list[Tensor] = field(default_factory=list)  # of the input, as (places, channels)
    peaks: Tensor | None = None


def sample_rows(x: Tensor, site: Site, share: float, random: torch.Generator) -> Tensor:
    """Return a batch's `share` of a sample of a layer's input, as (places, channels), with its extremes."""
    rows = by_channel(x, site.shape)
    wanted = max(1, round(share * max(_SAMPLE / rows.shape[1], 256)))
    drawn = torch.randperm(len(rows), generator=random)[:wanted].to(x.device)
    return rows[torch.cat([drawn, rows.amax(1).argmax()[None], rows.amin(1).argmin()[None]])]


@torch.no_grad()
def gather(subject: Subject, batches: list[Example], on_batch: Callable[[], None]) -> dict[str, Statistics]:
    """Return the statistics of all layers."""
    sites, like = subject.wiring.sites, next(subject.teacher.parameters())
    found = {
        name: Statistics(Moments(site, like) if site.has_hessian else None, like.new_zeros(site.shape[0]))
        for name, site in sites.items()
    }
    random, total = torch.Generator().manual_seed(0), sum(map(extent, batches))
    for batch in batches:
        for call in probe(subject.teacher, batch, subject.distance, random):
            site = sites[call.name]
            _add(subject, site, found[call.name], call, extent(batch) / total / site.calls, random)
        on_batch()
    return found


def _add(subject: Subject, site: Site, found: Statistics, call: Probed, share: float, random: torch.Generator) -> None:
    gradients, layer = by_channel(call.to_output, site.shape), subject.layers[site.name]
    if site.is_table:
        if found.moments:  # each token counts nearly alike, since the samples hold few of the rare ones
            norms = gradients.norm(dim=1)
            is_felt = norms > 0
            found.moments.add((gradients / norms.sqrt()[:, None])[None, is_felt], torch.ones_like(norms[is_felt]))
        return
    call.product.rows_of(found.stakes).add_(gradients.square().sum(0))
    x = layer.equalized(call.x)
    found.rows.append(sample_rows(x, site, share, random))
    peaks = by_channel(x, site.shape).abs().amax(0)
    found.peaks = peaks if found.peaks is None else found.peaks.maximum(peaks)
    if found.moments:
        stakes = call.stakes(site.shape)
        places, weights = pick(stakes, share * places_wanted(site) / 2 / len(stakes), random)
        found.moments.add(patches(rounded_input(layer.input_quantizer, x), site.shape, call.product, places), weights)
