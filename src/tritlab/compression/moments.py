"""Weighted sums over what a layer sees, from which its Hessian and its best weights follow."""

import torch
from torch import Tensor

from tritlab.compression.wiring import Site
from tritlab.quant.curvature import add_products, damp, mirror

_PLACES_EACH, _LEAST_PLACES = 24, 20_000  # the samples that a Hessian needs: for each of its rows, and in all
_DAMPING, _SCARCE_DAMPING, _FLOOR = 0.003, 1.5, 0.001


def places_wanted(site: Site) -> int:
    """Return how many places of its input a layer's Hessian is taken from, if there are more."""
    return max(_PLACES_EACH * site.fan_in, _LEAST_PLACES)


def pick(stakes: Tensor, share: float, random: torch.Generator) -> tuple[Tensor, Tensor]:
    """Return about a share of the places, those with high stakes more often, and weights that make up for that."""
    chances = (stakes * (share / stakes.mean())).clamp(max=1) if share < 1 else torch.ones_like(stakes)
    places = (torch.rand(len(stakes), generator=random).to(stakes) < chances).nonzero()[:, 0]
    return places, stakes[places] / chances[places]


class Moments:
    """Moments of the input patches (groups, places, inputs), and of the output's error (groups, places, filters)."""

    def __init__(self, site: Site, like: Tensor) -> None:
        groups, width = site.product.groups, site.fan_in
        self._inputs, self._products = like.new_zeros(groups, 1, width), like.new_zeros(groups, width, width)
        filters = 0 if site.is_table else site.shape[0] // groups
        self._lacks, self._crossed = like.new_zeros(groups, filters, 1), like.new_zeros(groups, filters, width)
        self._weight = self._squares = 0.0
        self._origin: Tensor | None = None  # near the mean, so that a large mean costs the variance no precision

    def add(self, patches: Tensor, weights: Tensor, lacks: Tensor | None = None) -> None:
        if not len(weights):
            return
        if self._origin is None:
            self._origin = patches.mean(1, keepdim=True)
        roots = weights.sqrt()[:, None]
        rows = (patches - self._origin).mul_(roots)
        self._weight += weights.sum().item()
        self._squares += weights.square().sum().item()
        self._inputs += roots.T @ rows
        add_products(self._products, rows)
        if lacks is not None:
            self._lacks += lacks.mT @ weights[:, None]
            self._crossed.baddbmm_((lacks * roots).mT, rows)

    @property
    def mean_input(self) -> Tensor:
        return self._inputs if self._origin is None else self._origin + self._inputs / self._weight

    @property
    def mean_lack(self) -> Tensor:
        return self._lacks / (self._weight or 1)

    def crossed(self, has_offset: bool) -> Tensor:
        """Return the mean of lack times input. With an offset to take up the means, both are centred."""
        centred = (self._crossed - self.mean_lack * self._inputs) / (self._weight or 1)
        return centred if has_offset else centred + self.mean_lack * self.mean_input

    def take_hessian(self, has_offset: bool) -> Tensor:
        """Return the Hessian, built in place from the sums. The fewer places it has seen, the more it is damped."""
        hessian, total = self._products, self._weight or 1
        mirror(hessian)
        hessian.baddbmm_(self._inputs.mT, self._inputs, beta=1 / total, alpha=-1 / total**2)
        hessian.diagonal(dim1=1, dim2=2).clamp_(min=0)
        if not has_offset:
            hessian.baddbmm_(self.mean_input.mT, self.mean_input)
        scarcity = min(hessian.shape[1] * self._squares / total**2, 3)
        for matrix in hessian:
            damp(matrix, _DAMPING + _SCARCE_DAMPING * scarcity, _FLOOR)
        return hessian
