"""Rounding filters so that their outputs change least: minimise (q - w)' H (q - w) over q on the levels.

Weights are (groups, filters, inputs), with a Hessian for each group.

Optimal Brain Surgeon moves one weight to a level, and lets those that are still free make up for it (GPTQ: Frantar et
al., 2023). In a fixed order, all its steps come from one factor H = MM', with M upper triangular: the error is the sum
over j of (sum over i <= j of e_i M_ij)², so weight j is best aimed at w_j + sum over i < j of e_i M_ij / M_jj.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from tritlab.quant.curvature import cholesky
from tritlab.quant.levels import Grid, grid
from tritlab.quant.smoothing import nearest_level
from tritlab.quant.steps import weight_steps

_BLOCK = 64
_ELEMENTS = 2**24  # of the trials that are rounded together
_SWEEPS = 3
#: Feedback widens the values that are rounded, so the best scale lies above that of plain rounding.
_STRETCHES = (0.9, 1.0, 1.12, 1.25, 1.45)
_INSIDE = 0.49  # of a spacing


class Trial(NamedTuple):
    """Weights, with levels and with scales that broadcast against them."""

    weights: Tensor
    scales: Tensor
    levels: Grid


class Rounded(NamedTuple):
    """Quantized values and their scales. `latent` is where each weight would best lie if it alone were free."""

    codes: Tensor
    scales: Tensor
    latent: Tensor


def plain_scales(weights: Tensor, levels: str) -> Tensor:
    """Return each filter's scale of least squared error in the weights themselves."""
    return weight_steps(weights.flatten(0, 1), levels).view(*weights.shape[:2], 1)


def nearest(trial: Trial) -> Tensor:
    """Return the weights on their nearest levels."""
    return nearest_level(trial.weights / trial.scales, trial.levels) * trial.scales


class Surgeon:
    """Rounds under one damped Hessian. The inputs that matter most go first, while most others can still help."""

    def __init__(self, hessian: Tensor, weights: Tensor) -> None:
        self._hessian = hessian
        stakes = (hessian.diagonal(dim1=1, dim2=2) * weights.square().mean(1)).sum(0)
        self._order = stakes.argsort(descending=True, stable=True)
        last_first = self._order.flip(0)
        self._factor = cholesky(hessian[:, last_first][:, :, last_first])
        upper = self._factor.flip(1, 2)
        self._pivots = upper.diagonal(dim1=1, dim2=2).clone()
        self._feedback = (upper / self._pivots[:, None]).mT.contiguous()

    def solve(self, rows: Tensor) -> Tensor:
        """Return rows times the inverse Hessian."""
        last_first = self._order.flip(0)
        solved = torch.cholesky_solve(rows[:, :, last_first].mT, self._factor).mT
        return solved[:, :, last_first.argsort()]

    def feed_back(self, trials: Sequence[Trial]) -> list[tuple[Tensor, Tensor]]:
        """Return each trial's rounded weights, and each of its filters' errors."""

        def stacked(parts: Sequence[Tensor]) -> Tensor:
            whole = torch.cat([part.expand_as(trial.weights) for part, trial in zip(parts, trials, strict=True)], 1)
            return whole.mT[:, self._order].contiguous()

        # Measured from the lowest level, a rounded weight is a whole number of gaps.
        w = stacked([trial.weights - trial.scales * trial.levels.low for trial in trials])
        gaps = stacked([trial.scales * trial.levels.spacing for trial in trials])
        counts = [trial.weights.shape[1] for trial in trials]
        tops = w.new_tensor([(high - low) // spacing for _, _, (low, high, spacing) in trials])
        tops = tops.repeat_interleave(torch.tensor(counts, device=w.device))
        errors, losses, zeros = torch.empty_like(w), torch.zeros_like(w[:, 0]), torch.zeros_like(tops)
        for start in range(0, w.shape[1], _BLOCK):
            block = slice(start, start + _BLOCK)
            aims = torch.baddbmm(w[:, block], self._feedback[:, block, :start], errors[:, :start])
            parts = (each.split(1, dim=1) for each in (aims, w[:, block], gaps[:, block], errors[:, block]))
            for j, (aim, own, gap, error) in enumerate(zip(*parts, strict=True), start):
                aim += self._feedback[:, j : j + 1, start:j] @ errors[:, start:j]
                torch.addcmul(own, (aim / gap).round_().clamp_(zeros, tops), gap, value=-1, out=error)
            losses += (aims - w[:, block] + errors[:, block]).mul_(self._pivots[:, block, None]).square_().sum(1)
        pairs = zip(errors[:, self._order.argsort()].mT.split(counts, 1), losses.split(counts, 1), strict=True)
        return [(trial.weights - error, loss) for trial, (error, loss) in zip(trials, pairs, strict=True)]

    def round(self, weights: Tensor, levels: str, known: Tensor | None = None) -> Rounded:
        """Return the best rounding that is found, trying several scales for each filter, and those `known` too."""
        scales = plain_scales(weights, levels)
        candidates = [scales * stretch for stretch in _STRETCHES]
        if known is not None:
            candidates.append(known)
        choices = torch.cat(candidates, 2)
        rows = max(1, _ELEMENTS // (weights[:, 0].numel() * choices.shape[2]))
        pairs = zip(weights.split(rows, 1), choices.split(rows, 1), strict=True)
        parts = [self._round_rows(*pair, grid(levels, signed=True)) for pair in pairs]
        return Rounded(*(torch.cat(column, 1) for column in zip(*parts, strict=True)))

    def _round_rows(self, weights: Tensor, choices: Tensor, levels: Grid) -> Rounded:
        results = self.feed_back([Trial(weights, scales, levels) for scales in choices.split(1, dim=2)])
        best = torch.stack([losses for _, losses in results], 2).argmin(2, keepdim=True)
        values = results[0][0]
        for place, (other, _) in enumerate(results):
            values = torch.where(best == place, other, values)
        scales = choices.gather(2, best)
        codes, pulls = nearest_level(values / scales, levels), weights @ self._hessian
        for sweep in range(_SWEEPS + 1):
            pushes = codes @ self._hessian
            better = (codes * pulls).sum(2, keepdim=True) / (codes * pushes).sum(2, keepdim=True)
            scales = torch.where((better > 0) & better.isfinite(), better, scales)
            slopes = pushes - pulls / scales
            if sweep < _SWEEPS:
                codes = self._descend(codes, slopes, levels)
        reach = _INSIDE * levels.spacing
        offsets = (slopes / self._hessian.diagonal(dim1=1, dim2=2)[:, None]).clamp(-reach, reach)
        return Rounded(codes, scales, (codes - offsets) * scales)

    def _descend(self, codes: Tensor, slopes: Tensor, levels: Grid) -> Tensor:
        """Move each weight in turn to its best level while the others stay. `slopes` is H (q - w) over the scale."""
        low, high, spacing = levels
        ranks, slopes = ((codes.mT - low) / spacing).contiguous(), slopes.mT / spacing
        diagonal, moves = self._hessian.diagonal(dim1=1, dim2=2), torch.zeros_like(ranks)
        for start in range(0, ranks.shape[1], _BLOCK):
            block = slice(start, start + _BLOCK)
            pulls = self._hessian[:, block] / -diagonal[:, block, None]
            aims = ranks[:, block] - slopes[:, block] / diagonal[:, block, None]
            aims.baddbmm_(pulls[:, :, :start], moves[:, :start])
            parts = (each.split(1, dim=1) for each in (aims, ranks[:, block], moves[:, block], pulls))
            for j, (aim, rank, move, pull) in enumerate(zip(*parts, strict=True), start):
                aim += pull[:, :, start:j] @ moves[:, start:j]
                torch.sub(aim.round_().clamp_(0, (high - low) // spacing), rank, out=move)
        return (ranks + moves).mT * spacing + low
