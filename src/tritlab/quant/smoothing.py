"""The thesis' noisy stair on an even grid, as a quantizer computes it. Tests hold it to the definitions in `stair`.

The grid and the noise's remaining share come as Python numbers or as tensors. Numbers allow shortcuts. Tensors take
one path with no branch on a value, so that an accelerator never waits and `torch.compile` never recompiles.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from tritlab.quant.modes import is_transformed, on_host
from tritlab.quant.noise import Noise, Number, cdf, pdf, reach, tiles

Bounds = tuple[Any, Any, Any]  # low, high, spacing

#: What the forward pass takes of the noisy stair's distribution over the levels.
STRATEGIES = ("expectation", "mode", "sample")

_FAR = 1e9  # stands for a threshold that the grid does not have
_FEW = 4  # up to this many thresholds, visiting all is cheaper than finding the near ones
_PIECE = 1 << 16  # elements for each thread, so that the temporaries stay in a CPU's cache


def noisy_stair(x: Tensor, step: Tensor, grid: Bounds, *smoothing: Any) -> Tensor:
    """Apply `NoisyStair`. `torch.func` gets the same value and slope from plain operations, which it can transform."""
    if not is_transformed():
        return NoisyStair.apply(x, step, grid, *smoothing)
    u = _in_steps(x, step.detach())
    fixed = u.detach()
    slope = _times_slope(torch.ones_like(fixed), fixed, grid, *smoothing[3:])
    return _value(fixed, grid, *smoothing[:3]) + (u - fixed) * slope


def hard_stair(x: Tensor, step: Tensor, grid: Bounds) -> Tensor:
    """Return `noisy_stair` without noise and without autograd, whose overhead shows on a few tokens."""
    return _in_pieces(lambda x, step: nearest_level(_in_steps(x, step), grid), x, step)


class NoisyStair(torch.autograd.Function):
    """Algorithm 5 on x / step: the value follows the stair under one noise, and the slope that under another.

    With no backward noise the slope is 1 everywhere. `step` gets no gradient.
    """

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        step: Tensor,
        grid: Bounds,
        strategy: str,
        noise: Noise,
        share: Number,
        back: Noise | None,
        back_share: Number,
    ) -> Tensor:
        ctx.save_for_backward(x, step)
        ctx.smoothing = grid, back, back_share
        return _in_pieces(lambda x, step: _value(_in_steps(x, step), grid, strategy, noise, share), x, step)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        def through(x: Tensor, step: Tensor, grad: Tensor) -> Tensor:
            return _times_slope(grad, _in_steps(x, step), *ctx.smoothing).div_(step)

        return _in_pieces(through, *ctx.saved_tensors, grad), None, None, None, None, None, None, None


def _in_steps(x: Tensor, step: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32)) / step


def _in_pieces(function: Callable[..., Tensor], x: Tensor, *others: Tensor) -> Tensor:
    """Apply a pointwise function in pieces. Quantizing is some six cheap passes, memory-bound on a whole tensor."""
    if not on_host(x) or torch.is_grad_enabled() or x.numel() <= _PIECE:
        return function(x, *others)
    rows = max(1, _PIECE * torch.get_num_threads() * len(x) // x.numel())
    result = torch.empty_like(x, dtype=torch.promote_types(x.dtype, torch.float32))
    for start in range(0, len(x), rows):
        piece = slice(start, start + rows)
        result[piece] = function(x[piece], *(other[piece] if other.dim() else other for other in others))
    return result


def nearest_level(u: Tensor, grid: Bounds) -> Tensor:
    """Return the nearest levels. Ties go up, and nothing else does: floor(u + 0.5) would lift 0.49999997 too."""
    low, high, spacing = grid
    u = u.clamp(low, high)
    if not isinstance(spacing, Tensor) and spacing == 1:
        whole = u.floor()
        return u.mul_(2).floor_().sub_(whole)  # Hermite's identity: floor(u + 1/2) = floor(2u) - floor(u)
    return u.mul_(2).floor_().add_(spacing - 2 * low).div_(2 * spacing).floor_().mul_(spacing).add_(low)


def _value(u: Tensor, grid: Bounds, strategy: str, noise: Noise, share: Number) -> Tensor:
    if noise.std == 0:
        return nearest_level(u, grid)
    if isinstance(share, Tensor):
        return torch.where(share > 0, _smooth(u, grid, strategy, noise, share), nearest_level(u, grid))
    if share == 0:
        return nearest_level(u, grid)
    if share == 1 and tiles(noise) and strategy == "expectation":
        return u.clamp(grid[0], grid[1])
    return _smooth(u, grid, strategy, noise, share)


def _smooth(u: Tensor, grid: Bounds, strategy: str, noise: Noise, share: Number) -> Tensor:
    spacing = grid[2]
    base, thresholds = _near(u, grid, noise)
    reached = [cdf(noise, u, threshold, share * spacing) for threshold in thresholds]
    if strategy == "mode":
        # A level's probability is that of reaching its threshold but not the next. Of equals the highest is taken.
        total, best = torch.zeros_like(u), 1 - reached[0]
        reached_next = [*reached[1:], torch.zeros_like(u)]
        for rank, (this, following) in enumerate(zip(reached, reached_next, strict=True), start=1):
            probability = this - following
            total = torch.where(probability >= best, rank, total)
            best = best.maximum(probability)
    else:
        if strategy == "sample":
            draw = torch.rand_like(u)
            reached = [(chance > draw).to(u.dtype) for chance in reached]
        total = reached[0]
        for chance in reached[1:]:
            total += chance
    return total.mul_(spacing).add_(base)


def _times_slope(grad: Tensor, u: Tensor, grid: Bounds, noise: Noise | None, share: Number) -> Tensor:
    low, high, spacing = grid
    if noise is None:
        return grad.clone()
    if noise.std == 0 or (not isinstance(share, Tensor) and share == 0):
        return torch.zeros_like(grad)
    if not isinstance(share, Tensor) and share == 1 and tiles(noise):
        if isinstance(low, Tensor):
            return torch.where(u.clamp(low, high) == u, grad, 0)
        return torch.ops.aten.hardtanh_backward(grad, u, *_just_outside(low, high, u.dtype))
    slope = torch.zeros_like(u)
    for threshold in _near(u, grid, noise)[1]:
        slope += pdf(noise, u, threshold, share * spacing, is_top=threshold + spacing > high)
    slope *= spacing
    return grad * (torch.where(share > 0, slope, 0) if isinstance(share, Tensor) else slope)


@cache
def _just_outside(low: int, high: int, dtype: torch.dtype) -> list[float]:
    """Return the neighbouring floats, which make torch's open window a closed one."""
    ends = torch.tensor([low, high], dtype=dtype)
    return ends.nextafter(ends + ends.new_tensor([-1, 1])).tolist()


def _near(u: Tensor, grid: Bounds, noise: Noise) -> tuple[Number, list[Any]]:
    """Return the thresholds that the noise can carry u across, and the level just below the first of them."""
    low, high, spacing = grid
    if not isinstance(spacing, Tensor) and high - low <= _FEW * spacing:
        return low, [level + spacing / 2 for level in range(low, high, spacing)]
    base = (nearest_level(u, grid) - reach(noise) * spacing).clamp(min=low)
    thresholds = [base + (k + 0.5) * spacing for k in range(2 * reach(noise))]
    return base, [torch.where(threshold < high, threshold, _FAR) for threshold in thresholds]
