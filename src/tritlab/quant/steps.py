"""Calibration of one quantizer: the scale, and for an input the sign, with the least squared error."""

import torch
from torch import Tensor

from tritlab.quant.levels import Grid, grid
from tritlab.quant.smoothing import nearest_level
from tritlab.quant.state import widened

_WEIGHT_SAMPLE, _INPUT_SAMPLE = 1024, 65_536
_CANDIDATES, _REFINEMENTS = 12, 8


def weight_steps(weight: Tensor, levels: str) -> Tensor:
    """Return a scale for each output channel, shaped to broadcast against `weight`."""
    steps, _ = _least_squares(_sample(weight.detach().flatten(1), _WEIGHT_SAMPLE), grid(levels, signed=True))
    # A filter of zeros says nothing about its scale. It borrows its neighbours', or that of torch's initialisation.
    known = steps[steps > 0]
    fallback = known.median() if len(known) else weight[0].numel() ** -0.5
    return torch.where(steps > 0, steps, fallback).to(widened(weight)).view(-1, *[1] * (weight.dim() - 1))


def filter_factors(before: Tensor, after: Tensor) -> Tensor | None:
    """Return what each filter was multiplied by, with 1 in place of 0; or None if that is not how they changed."""
    if before.is_meta or after.is_meta:
        return None
    old, new = (widened(filters.detach()).flatten(1).to(after.device) for filters in (before, after))
    peaks = old.abs().argmax(dim=1, keepdim=True)
    factors = (new.gather(1, peaks) / old.gather(1, peaks)).nan_to_num(1, 1, 1)
    rounding = 4 * max(torch.finfo(kind).eps for kind in (before.dtype, after.dtype, torch.float32))
    if not ((new - old * factors).abs() <= rounding * new.abs().amax(dim=1, keepdim=True)).all():
        return None
    return factors.where(factors != 0, 1).view(-1, *[1] * (after.dim() - 1))


def mean_magnitudes(weight: Tensor) -> Tensor:
    """Return each filter's mean |w|, shaped to broadcast against `weight`."""
    return weight.abs().mean(dim=tuple(range(1, weight.dim())), keepdim=True)


def input_step(x: Tensor, levels: str, signed: bool | None, step: float | None) -> tuple[Tensor, bool]:
    """Return the scale and the sign for an input like x, keeping whichever is given. A tie goes to unsigned."""
    values = _sample(x.detach().reshape(1, -1), _INPUT_SAMPLE)
    fits = []
    for sign in (False, True) if signed is None else (signed,):
        levels_grid = grid(levels, sign)
        if step is None:
            best, error = _least_squares(values, levels_grid)
            fits.append((error.item(), sign, best.item() or 1.0))
        else:
            fits.append((_error(values, values.new_full((1, 1), step), levels_grid).item(), sign, step))
    _, signed, step = min(fits)
    return widened(x.new_zeros(())).fill_(step), signed


def _sample(rows: Tensor, size: int) -> Tensor:
    """Return at most about `size` values of each row on the CPU, its extremes among them. It uses its own seed."""
    if rows.shape[1] > size:
        columns = torch.randint(rows.shape[1], (size,), generator=torch.Generator().manual_seed(0))
        rows = torch.cat([rows[:, columns.to(rows.device)], *rows.aminmax(dim=1, keepdim=True)], dim=1)
    return rows.float().cpu()


def _least_squares(rows: Tensor, levels: Grid) -> tuple[Tensor, Tensor]:
    """Return each row's best scale and its error. The scale is 0 where every value must quantize to zero."""
    peak = (rows.abs() if levels.low < 0 else rows.clamp(min=0)).amax(dim=1, keepdim=True)
    widest = torch.where(peak > 0, peak / levels.high, 1)
    # The error has several dips, so a coarse search comes first. A scale of 1 is lossless on small integers.
    candidates = [widest * 2 ** (-k / 2) for k in range(_CANDIDATES)] + [torch.where(peak >= 1, 1, widest)]
    errors = torch.cat([_error(rows, step, levels) for step in candidates], dim=1)
    step = torch.cat(candidates, dim=1).gather(1, errors.argmin(dim=1, keepdim=True))
    for _ in range(_REFINEMENTS):
        # Lloyd's iteration: with the quantized values q fixed, the best scale is <x, q> / <q, q>.
        codes = nearest_level(rows / step, levels)
        better = (rows * codes).sum(1, keepdim=True) / codes.square().sum(1, keepdim=True)
        step = torch.where((better > 0) & (_error(rows, better, levels) < _error(rows, step, levels)), better, step)
    return torch.where(peak > 0, step, 0).flatten(), _error(rows, step, levels).flatten()


def _error(rows: Tensor, step: Tensor, levels: Grid) -> Tensor:
    return nearest_level(rows / step, levels).mul_(step).sub_(rows).square_().sum(dim=1, keepdim=True)
