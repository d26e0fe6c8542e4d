"""How far a model's outputs are from its teacher's, in one number for any kind of output.

Each output counts with its squared error over the teacher's own spread. Scores of classes add the Kullback-Leibler
divergence of their softmaxes, and a sequence adds the error of its mean, which is how a sentence is embedded.
A language model's scores count with their divergence alone, which is what its perplexity follows. But if it is
sure of nearly every token, that would hide any error, so the squared error counts too.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from tritlab.errors import InputError

_FURTHER = 0.25  # the weight of each output after the first
_SURE = 0.9  # the mean probability of the likeliest token


def _views(outputs: Sequence[Tensor], spared: list[bool]) -> list[tuple[int, Tensor]]:
    """Return what counts with its squared error, each with its output's place."""
    views = []
    for place, y in enumerate(outputs):
        if not spared[place]:
            views.append((place, y))
            if y.dim() == 3:
                views.append((place, y.mean(1)))
    return views


def divergence(ours: Tensor, theirs: Tensor) -> Tensor:
    """Return the mean Kullback-Leibler divergence of the softmaxes along the last axis."""
    logs = ours.flatten(0, -2).log_softmax(1), theirs.flatten(0, -2).log_softmax(1)
    return functional.kl_div(*logs, reduction="batchmean", log_target=True)


@dataclass(frozen=True)
class Distance:
    """The factors on the views' mean squared errors, and which outputs are scores."""

    factors: list[float]
    are_scores: list[bool]
    spared: list[bool]  # the outputs whose squared error does not count

    @classmethod
    def of(cls, taught: Sequence[Sequence[Tensor]], are_scores: list[bool]) -> "Distance":
        """Measure the spreads of the teacher's outputs on some batches."""
        if not are_scores:
            raise InputError("this model gives no floats, so its outputs cannot be matched. Return its scores.")
        firsts = zip(taught[0], are_scores, strict=True)
        spared = [is_scores and y.dim() == 3 and bool(y.softmax(2).amax(2).mean() < _SURE) for y, is_scores in firsts]
        factors = []
        for views in zip(*(_views(outputs, spared) for outputs in taught), strict=True):
            values = torch.cat([view.flatten() for _, view in views]).double()
            if not values.isfinite().all():
                raise InputError("the model gives NaN or infinity on these inputs.")
            spread = values.var(correction=0).item() or values.square().mean().item() or 1.0
            place, _ = views[0]
            factors.append((1 if place == 0 else _FURTHER) / spread)
        return cls(factors, are_scores, spared)

    def __call__(self, outputs: Sequence[Tensor], taught: Sequence[Tensor]) -> Tensor:
        pairs = zip(self.factors, _views(outputs, self.spared), _views(taught, self.spared), strict=True)
        terms = [factor * functional.mse_loss(ours, theirs) for factor, (_, ours), (_, theirs) in pairs]
        for ours, theirs, is_scores in zip(outputs, taught, self.are_scores, strict=True):
            if is_scores:
                terms.append(divergence(ours, theirs))
        return torch.stack(terms).sum()

    def probe(self, taught: Sequence[Tensor], random: torch.Generator) -> Tensor:
        """Return a random projection of the outputs. For a small change, the mean square of its change is the distance.

        The softmax' Fisher matrix diag(p) - pp' is the covariance of sqrt(p) e - p (sqrt(p) . e), for white noise e.
        """

        def signs(like: Tensor) -> Tensor:
            return (2 * torch.randint(2, like.shape, generator=random) - 1).to(like)

        pairs = zip(self.factors, _views(taught, self.spared), strict=True)
        terms = [(y * signs(y)).sum() * (factor / y.numel()) ** 0.5 for factor, (_, y) in pairs]
        for scores, is_scores in zip(taught, self.are_scores, strict=True):
            if is_scores:
                y = scores.flatten(0, -2)
                p = y.detach().softmax(1)
                noise = p.sqrt() * signs(y)
                terms.append((y * (noise - p * noise.sum(1, keepdim=True))).sum() * (2 * len(y)) ** -0.5)
        return torch.stack(terms).sum()
