"""The options of each decision in a search, and the expected cost under their probabilities (the beliefs)."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from tritlab.lab.search.prices import Prices
from tritlab.lab.search.space import ACTIVATIONS, WEIGHTS, Design, Space

#: The widths that are tried. Most fill the kernels' lanes.
LADDER = sorted({factor * 2**power for factor in (4, 6) for power in range(12)} - {6})

_BELOW, _ABOVE = 2, 2  # rungs around the width that a search begins with

T = TypeVar("T")


@dataclass(frozen=True)
class Decisions(Generic[T]):
    """A value for each decision. `kept` is keyed by entry of `widths`; its option 0 drops a block, and 1 keeps it."""

    widths: Sequence[T]
    kept: dict[int, T]
    weights: Sequence[T]
    activations: Sequence[T]


def nearest_rung(width: float) -> int:
    return LADDER[np.abs(np.log(np.divide(LADDER, width))).argmin()]


def rungs_around(width: int) -> list[int]:
    """Return the widths that a layer may take."""
    return LADDER[max(LADDER.index(width) - _BELOW, 0) : LADDER.index(width) + _ABOVE + 1]


class Choices:
    """A design is one option of every decision. Beliefs are flat vectors, with the decisions in a row."""

    def __init__(self, space: Space, rungs: Sequence[Sequence[int]]) -> None:
        self.space, self.rungs = space, rungs
        self.sizes = [*map(len, rungs), *[2] * len(space.blocks)]
        self.sizes += [len(WEIGHTS)] * len(space.sites) + [len(ACTIVATIONS)] * len(space.sites)

    def named(self, row: Sequence[T]) -> Decisions[T]:
        """Group a flat sequence, which has a value for each decision, by the kind of decision."""
        items = iter(row)
        widths = list(itertools.islice(items, len(self.rungs)))
        kept = {entry: next(items) for entry in self.space.blocks}
        weights = list(itertools.islice(items, len(self.space.sites)))
        return Decisions(widths, kept, weights, activations=list(items))

    def design(self, options: Sequence[int]) -> Design:
        """Return the design that takes these options."""
        taken = self.named(options)
        widths = (
            rungs[at] * taken.kept.get(entry, 1)
            for entry, (rungs, at) in enumerate(zip(self.rungs, taken.widths, strict=True))
        )
        return Design(
            tuple(widths),
            tuple(WEIGHTS[at] for at in taken.weights),
            tuple(ACTIVATIONS[at] for at in taken.activations),
        )

    def reached(self, entry: int) -> list[int]:
        """Return the widths that an entry can stand for. Where its layer is left out, those include its source's."""
        block = self.space.blocks.get(entry)
        return sorted({*self.rungs[entry], *(self.reached(block.source) if block else ())})


class ExpectedCost:
    """The sum over the layers of a table's mean under the probabilities, as in FBNet (Wu et al., 2019).

    A table has the price of each input width, output width and pair of precisions, as shares of the limits.
    """

    def __init__(self, choices: Choices, prices: Prices, device: torch.device) -> None:
        self._choices, self._is_peak = choices, torch.tensor(prices.is_peak, device=device)
        self._tables = []
        for at, site in enumerate(choices.space.sites):
            reads = [None] if site.reads is None else choices.reached(site.reads)
            gives = [None] if site.gives is None else choices.reached(site.gives)
            axes = reads, gives, WEIGHTS, ACTIVATIONS
            table = [prices.of_layer(at, *options) / prices.limits for options in itertools.product(*axes)]
            self._tables.append(torch.tensor(np.array(table), dtype=torch.float32).view(*map(len, axes), -1).to(device))

    def __call__(self, shares: Decisions[Tensor]) -> Tensor:
        layers = []
        for at, (site, table) in enumerate(zip(self._choices.space.sites, self._tables, strict=True)):
            reads = table.new_ones(1) if site.reads is None else self._widths(shares, site.reads, site.block)
            gives = table.new_ones(1) if site.gives is None else self._widths(shares, site.gives, site.block)
            for probabilities in reads, gives, shares.weights[at], shares.activations[at]:
                table = torch.tensordot(probabilities, table, dims=1)
            layers.append(table if site.block is None else table * shares.kept[site.block][1])
        return torch.stack(layers).amax(0).where(self._is_peak, torch.stack(layers).sum(0))

    def _widths(self, shares: Decisions[Tensor], entry: int, present: int | None) -> Tensor:
        """Return the probability of each width that an entry reaches, given that the block `present` is there."""
        choices = self._choices
        reached, block = choices.reached(entry), choices.space.blocks.get(entry)

        def spread(probabilities: Tensor, widths: Sequence[int]) -> Tensor:
            places = torch.tensor([reached.index(width) for width in widths], device=probabilities.device)
            return probabilities.new_zeros(len(reached)).index_add(0, places, probabilities)

        own = spread(shares.widths[entry], choices.rungs[entry])
        if block is None or entry == present:
            return own
        passed = spread(self._widths(shares, block.source, present), choices.reached(block.source))
        return passed.lerp(own, shares.kept[entry][1])
