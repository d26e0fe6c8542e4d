"""The noisy stair on an even grid, as training computes it. Tests hold it to the definitions in `stair`.

The grid and the noise's remaining share come as Python numbers or as tensors. Numbers allow shortcuts. Tensors take
one path with no branch on a value, so that an accelerator never waits and `torch.compile` never recompiles.
"""

from typing import Any

import torch
from torch import Tensor

from tritlab.quant.noise import Noise, Number, cdf, pdf, reach, tiles

Bounds = tuple[Any, Any, Any]  # low, high, spacing

_FAR = 1e9  # stands for a threshold that the grid does not have
_FEW = 4  # up to this many thresholds, visiting all is cheaper than finding the near ones


class NoisyStair(torch.autograd.Function):
    """Algorithm 5: the value is the stair's expectation under one noise, and the slope that under another."""

    @staticmethod
    def forward(
        ctx: Any, u: Tensor, grid: Bounds, noise: Noise, share: Number, back: Noise, back_share: Number
    ) -> Tensor:
        ctx.save_for_backward(u)
        ctx.smoothing = grid, back, back_share
        return _expectation(u, grid, noise, share)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (u,) = ctx.saved_tensors
        return _times_slope(grad, u, *ctx.smoothing), None, None, None, None, None


def nearest_level(u: Tensor, grid: Bounds) -> Tensor:
    """Return the hard stair. Ties go up, and nothing else does: floor(u + 0.5) would lift 0.49999997 too."""
    low, high, spacing = grid
    u = u.clamp(low, high)
    if not isinstance(spacing, Tensor) and spacing == 1:
        whole = u.floor()
        return u.mul_(2).floor_().sub_(whole)  # Hermite's identity: floor(u + 1/2) = floor(2u) - floor(u)
    return u.mul_(2).floor_().add_(spacing - 2 * low).div_(2 * spacing).floor_().mul_(spacing).add_(low)


def _expectation(u: Tensor, grid: Bounds, noise: Noise, share: Number) -> Tensor:
    if noise.std == 0:
        return nearest_level(u, grid)
    if isinstance(share, Tensor):
        return torch.where(share > 0, _smooth(u, grid, noise, share), nearest_level(u, grid))
    if share == 0:
        return nearest_level(u, grid)
    return u.clamp(grid[0], grid[1]) if share == 1 and tiles(noise) else _smooth(u, grid, noise, share)


def _smooth(u: Tensor, grid: Bounds, noise: Noise, share: Number) -> Tensor:
    spacing = grid[2]
    base, thresholds = _near(u, grid, noise)
    total = cdf(noise, u, thresholds[0], share * spacing)
    for threshold in thresholds[1:]:
        total += cdf(noise, u, threshold, share * spacing)
    return total.mul_(spacing).add_(base)


def _times_slope(grad: Tensor, u: Tensor, grid: Bounds, noise: Noise, share: Number) -> Tensor:
    low, high, spacing = grid
    if noise.std == 0 or (not isinstance(share, Tensor) and share == 0):
        return torch.zeros_like(grad)
    if not isinstance(share, Tensor) and share == 1 and tiles(noise):
        # torch's window is open, so it is widened to the neighbouring floats.
        ends = u.new_tensor([low, high])
        return torch.ops.aten.hardtanh_backward(grad, u, *ends.nextafter(ends + u.new_tensor([-1, 1])).tolist())
    slope = torch.zeros_like(u)
    for threshold in _near(u, grid, noise)[1]:
        slope += pdf(noise, u, threshold, share * spacing, is_top=threshold + spacing > high)
    slope *= spacing
    return grad * (torch.where(share > 0, slope, 0) if isinstance(share, Tensor) else slope)


def _near(u: Tensor, grid: Bounds, noise: Noise) -> tuple[Number, list[Any]]:
    """Return the thresholds that the noise can carry u across, and the level just below the first of them."""
    low, high, spacing = grid
    if not isinstance(spacing, Tensor) and high - low <= _FEW * spacing:
        return low, [level + spacing / 2 for level in range(low, high, spacing)]
    base = (nearest_level(u, grid) - reach(noise) * spacing).clamp(min=low)
    thresholds = [base + (k + 0.5) * spacing for k in range(2 * reach(noise))]
    return base, [torch.where(threshold < high, threshold, _FAR) for threshold in thresholds]
