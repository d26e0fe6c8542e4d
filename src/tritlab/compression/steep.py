"""Shorter steps in the few directions in which a layer's input is far larger than in the others.

The mean after a ReLU is such a direction. It dominates every weight's gradient, so Adam would move all of a filter's
weights that way at once, and any learning rate that is safe for that would hardly move them in the other directions.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from tritlab.compression.running import handled, layer_output, layers_of, outputs_of
from tritlab.compression.subject import Subject
from tritlab.quant.curvature import patches
from tritlab.quant.layers import QuantLayer
from tritlab.quant.products import Product

_DIRECTIONS, _ROWS, _BATCHES = 64, 2048, 8


class Brakes:
    """For each plain layer's weight: the steepest directions, and the share of a step that is taken away in each."""

    @torch.no_grad()
    def __init__(self, subject: Subject, student: nn.Module) -> None:
        layers, sites = layers_of(student), subject.wiring.sites.values()
        plain = (site for site in sites if site.has_hessian and not site.is_table and site.product.groups == 1)
        rows = {layers[site.name]: list[Tensor]() for site in plain if _is_trained(layers[site.name])}
        random = torch.Generator().manual_seed(4)

        def watch(layer: QuantLayer, x: Tensor, weight: Tensor, bias: Tensor | None, product: Product) -> Tensor:
            if layer in rows:
                seen = patches(layer.equalized(x), weight.shape, product)[0]
                rows[layer].append(seen[torch.randperm(len(seen), generator=random)[: _ROWS // _BATCHES]])
            return layer_output(layer, x, weight, bias, product)

        with handled(student, watch):
            for batch in subject.batches(subject.samples, _BATCHES * subject.batch_size)[: 4 * _BATCHES]:
                outputs_of(student, batch)
        self._brakes = {layer.latent_weight(): _steepest(torch.cat(each)) for layer, each in rows.items() if each}

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Damp the gradients, and then the step that the block takes."""
        before = {}
        with torch.no_grad():
            for weight, (directions, shares) in self._brakes.items():
                if weight is not None and weight.grad is not None:
                    weight.grad -= ((weight.grad.flatten(1) @ directions * shares) @ directions.T).view_as(weight)
                    before[weight] = weight.flatten(1) @ directions
            yield
            for weight, start in before.items():
                directions, shares = self._brakes[weight]
                weight -= (((weight.flatten(1) @ directions - start) * shares) @ directions.T).view_as(weight)


def _is_trained(layer: QuantLayer) -> bool:
    weight = layer.latent_weight()
    return weight is not None and weight.requires_grad


def _steepest(rows: Tensor) -> tuple[Tensor, Tensor]:
    count = max(min(_DIRECTIONS, min(rows.shape) // 4), 1)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        _, sizes, directions = torch.svd_lowrank(rows.cpu(), count)
    return directions.to(rows), (1 - sizes[-1] / sizes).nan_to_num(0).to(rows)
