"""Ternary networks by construction: a box (Lemma 1), and any Lipschitz function (Theorem 4)."""

import math
from collections.abc import Callable, Sequence
from decimal import MAX_EMAX, ROUND_CEILING, Context, Decimal, localcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tritlab.errors import InputError
from tritlab.theory.arguments import figure, lattice, numbers, positive, sample, whole

_SLACK = Decimal("1.001")  # keeps rounding from carrying an error of exactly epsilon over it
_POINTS_AT_ONCE = 1 << 16


class ThresholdLayer(nn.Module):
    """y = H(x W' + b), in float64. H(0) is 1, except in the `strict` units. The weights may be sparse."""

    weight: Tensor
    bias: Tensor
    strict: Tensor

    def __init__(self, weight: Tensor, bias: Tensor, strict: Tensor | None = None) -> None:
        super().__init__()
        self.register_buffer("weight", weight)
        self.register_buffer("bias", bias)
        self.register_buffer("strict", torch.zeros_like(bias, dtype=torch.bool) if strict is None else strict)

    def forward(self, x: Tensor | np.ndarray) -> Tensor:
        x = _points(x, self.weight.shape[1])
        score = (self.weight @ x.to(self.weight.device).to(self.weight.dtype).T).T + self.bias
        return torch.where(self.strict, score > 0, score >= 0).to(self.weight.dtype)

    def extra_repr(self) -> str:
        return f"inputs={self.weight.shape[1]}, units={len(self.bias)}"


def box(
    low: Sequence[float],
    high: Sequence[float],
    *,
    closed_low: bool | Sequence[bool] = True,
    closed_high: bool | Sequence[bool] = True,
) -> nn.Sequential:
    """Return the ternary network that maps points (N, dim) to 1 inside a box and to 0 outside.

    The first layer tests `x_i - low_i` and `high_i - x_i` against 0, and the second fires if all those tests pass.
    `closed_low` and `closed_high` say whether those faces belong to the box, for all axes or for each.
    """
    lows, highs = np.atleast_1d(numbers("low", low)), np.atleast_1d(numbers("high", high))
    if lows.ndim != 1 or lows.shape != highs.shape or not lows.size:
        raise InputError(f"low and high need one number for each axis, not shapes {lows.shape} and {highs.shape}.")
    if (lows > highs).any():
        raise InputError(f"low is above high on axis {(lows > highs).argmax()}.")
    dim = len(lows)
    faces = [np.asarray(closed) for closed in (closed_low, closed_high)]
    if any(closed.dtype != bool or closed.shape not in ((), (dim,)) for closed in faces):
        raise InputError(f"closed_low and closed_high must each be True, False, or a list of {dim} of those.")
    axes = torch.eye(dim, dtype=torch.float64)
    strict = ~np.concatenate([np.broadcast_to(closed, dim) for closed in faces])
    return nn.Sequential(
        ThresholdLayer(torch.cat([axes, 0 - axes]), torch.tensor(np.r_[0 - lows, highs]), torch.tensor(strict)),
        ThresholdLayer(axes.new_ones(1, 2 * dim), axes.new_tensor([-2 * dim])),
        nn.Flatten(0),
    )


class Approximation(nn.Module):
    """A function that is constant on the cells of a grid, as three layers.

    Attributes:
        layers: the network, with a unit for each inner wall of the grid, a unit for each cell, and a linear output.
        cells_per_axis: the number of cells along each axis.
        neurons: the number of units in all three layers.
        bound: Theorem 4's bound on that number.
        error_bound: the largest error that the Lipschitz constant allows, which is below epsilon.
    """

    layers: nn.Sequential
    cells_per_axis: int
    neurons: int
    bound: int
    error_bound: float

    def __init__(self, values: Tensor, dim: int, side: float, n: int, bound: int, error_bound: float) -> None:
        super().__init__()
        walls = torch.arange(1, n, dtype=torch.float64) * side / n
        above_wall = ThresholdLayer(torch.eye(dim).double().repeat_interleave(n - 1, dim=0), -walls.repeat(dim))
        output = nn.Linear(len(values), 1, bias=False, device="meta")
        output.weight = nn.Parameter(values[None], requires_grad=False)
        self.layers = nn.Sequential(above_wall, _cell_layer(dim, n), output, nn.Flatten(0))
        self.dim, self.cells_per_axis, self.bound, self.error_bound = dim, n, bound, error_bound
        self.neurons = dim * (n - 1) + len(values) + 1

    def forward(self, x: Tensor | np.ndarray) -> Tensor:
        """Return `self.layers(x)`. Exactly one cell fires, so it is found by bisection and the rest are skipped."""
        x, n = _points(x, self.dim), self.cells_per_axis
        biases, values = self.layers.get_buffer("0.bias"), self.layers.get_parameter("2.weight")
        index = torch.bucketize(x.to(biases.device).to(biases.dtype).contiguous(), -biases[: n - 1], right=True)
        y = values[0, (index * n ** torch.arange(self.dim, device=index.device).flip(0)).sum(1)]
        return y.to(x.dtype).to(x.device) if x.is_floating_point() else y

    def extra_repr(self) -> str:
        return f"neurons={self.neurons:,}, bound={figure(self.bound)}"


def approximate(
    f: Callable[[Any], Any], dim: int, side: float, lipschitz: float, epsilon: float, *, max_bytes: int = 10**9
) -> Approximation:
    """Return a three-layer ternary network that is within `epsilon` of `f` on all of `[0, side]^dim`.

    A cell takes f's value at its centre, which is at most half a diagonal from any of its points. So
    `n > lipschitz sqrt(dim) side / (2 epsilon)` cells on each axis suffice, a quarter of what the theorem takes.

    Args:
        f: maps points of shape (N, dim) to values of shape (N,), as tensors or as arrays.
        dim: the number of dimensions of the cube.
        side: the length of its edge.
        lipschitz: a bound on `|f(a) - f(b)| / |a - b|`. One that a sample of f contradicts is refused.
        epsilon: the largest error that is allowed.
        max_bytes: a network that needs more memory to build is refused.
    """
    dim, side, epsilon = whole("dim", dim), positive("side", side), positive("epsilon", epsilon)
    lipschitz = positive("lipschitz", lipschitz, or_zero=True)
    n, bound = _plan(dim, side, lipschitz, epsilon, positive("max_bytes", max_bytes))
    centres = lattice((np.arange(n) + 0.5) * side / n, dim)
    values = np.concatenate([sample(f, part) for part in np.array_split(centres, -(-(n**dim) // _POINTS_AT_ONCE))])
    network = Approximation(torch.from_numpy(values), dim, side, n, bound, lipschitz * math.sqrt(dim) * side / (2 * n))

    # The guarantee is only as good as `lipschitz`, so hold that to the slopes from random points to their centres.
    points = np.random.default_rng(0).uniform(0, side, (max(1, _POINTS_AT_ONCE // 8 // dim), dim))
    run = np.linalg.norm(points - (points * n // side + 0.5) * side / n, axis=1)
    rise = np.abs(network(points).numpy() - sample(f, points))
    rounding = 1e-6 * (np.abs(values).max() + lipschitz * side * math.sqrt(dim))
    if (too_steep := rise > lipschitz * run + rounding).any():
        raise InputError(
            f"lipschitz is {lipschitz:g}, but f has a slope of {max((rise / run)[too_steep]):.3g}. Raise it."
        )
    return network


def _plan(dim: int, side: float, lipschitz: float, epsilon: float, max_bytes: float) -> tuple[int, int]:
    """Return the cells an axis and the theorem's bound. Decimals hold the sizes that no float or memory could."""
    with localcontext(Context(Emax=MAX_EMAX, traps=[])):
        ratio = Decimal(repr(lipschitz)) * Decimal(dim).sqrt() * Decimal(repr(side)) / Decimal(repr(epsilon))
        n = max(Decimal(1), (ratio / 2 * _SLACK).to_integral_value(ROUND_CEILING))
        theorem_n = max(Decimal(1), (2 * ratio).to_integral_value(ROUND_CEILING))
        # For each cell and axis, two sparse weights with their indices, and the arrays that they are made from.
        size = n**dim * (140 * dim + 40) + 8 * dim * dim * n
        if size > max_bytes:
            raise InputError(
                f"this network needs {figure(n**dim + dim * (n - 1) + 1)} neurons and about {figure(size)} bytes, "
                f"and the limit (max_bytes) is {figure(int(max_bytes))}. Raise epsilon, or lower dim or side."
            )
    return int(n), (2 * dim + 2) * int(theorem_n) ** dim


def _cell_layer(dim: int, n: int) -> ThresholdLayer:
    """Return a unit for each cell: +1 from each wall below it and -1 from each above, firing at its highest sum.

    The outer faces have no wall, so the last cell is closed, and a point that rounding puts outside still has a cell.
    """
    index = torch.from_numpy(lattice(np.arange(n), dim))
    walls = (index + (n - 1) * torch.arange(dim))[..., None] + torch.tensor([-1, 0])
    exists = torch.stack([index > 0, index < n - 1], dim=-1)
    cell, _, is_above = exists.nonzero(as_tuple=True)
    weight = torch.sparse_coo_tensor(
        torch.stack([cell, walls[exists]]),
        1 - 2 * is_above.double(),
        (len(index), dim * (n - 1)),
        is_coalesced=True,
        check_invariants=True,
    )
    return ThresholdLayer(weight, 0 - (index > 0).sum(1).double())


def _points(x: Tensor | np.ndarray, dim: int) -> Tensor:
    x = x if isinstance(x, Tensor) else torch.tensor(numbers("the points", x))
    if x.dim() != 2 or x.shape[1] != dim:
        raise InputError(f"the points must have the shape (N, {dim}), not {tuple(x.shape)}.")
    if not x.isfinite().all():
        raise InputError("the points must be finite, without NaN or infinity.")
    return x
