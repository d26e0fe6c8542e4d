"""The Hessian of a layer's squared output error in one filter's weights: the second moment of what the filter sees.

Pruning and rounding both take Optimal Brain Surgeon's steps under it.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from tritlab.errors import InputError
from tritlab.quant.products import Convolution, Product

_BLOCK = 512  # columns of a Hessian that are worked out together


def patches(x: Tensor, shape: Sequence[int], product: Product, places: Tensor | None = None) -> Tensor:
    """Return what filters of this shape see, as (groups, places, inputs). `places` picks some by their flat index."""
    if not isinstance(product, Convolution):
        rows = x.reshape(1, -1, x.shape[-1])
        return rows if places is None else rows[:, places]
    sizes, axes = shape[2:], len(shape) - 2
    strides, gaps = _for_each(product.stride, axes), _for_each(product.dilation, axes)
    reaches = [gap * (size - 1) for size, gap in zip(sizes, gaps, strict=True)]
    x = x.reshape(-1, *x.shape[-axes - 1 :])
    x = functional.pad(x, *product.border) if product.border else x
    if isinstance(product.padding, str):  # for "same", torch puts the odd pixel after the input
        sides = [(reach // 2, reach - reach // 2) if product.padding == "same" else (0, 0) for reach in reaches]
    else:
        sides = [(side, side) for side in _for_each(product.padding, axes)]
    x = functional.pad(x, [side for pair in reversed(sides) for side in pair])
    for axis, (reach, stride, gap) in enumerate(zip(reaches, strides, gaps, strict=True)):
        x = x.unfold(2 + axis, reach + 1, stride)[..., ::gap]
    x = x.movedim(1, 1 + axes)
    if places is not None:
        x = x[torch.unravel_index(places, x.shape[: 1 + axes])]
    return x.reshape(-1, product.groups, shape[1] * torch.Size(sizes).numel()).transpose(0, 1)


def _for_each(option: Sequence[int], axes: int) -> list[int]:
    return list(option) * (axes // len(option))


def add_products(hessian: Tensor, rows: Tensor, weight: float = 1.0) -> None:
    """Add `weight * rows.mT @ rows` to each group's matrix, on and above its diagonal. `mirror` does the rest."""
    for start in range(0, rows.shape[2], _BLOCK):
        block = rows[:, :, start : start + _BLOCK].mT @ rows[:, :, start:]
        hessian[:, start : start + _BLOCK, start:].add_(block, alpha=weight)


def mirror(hessian: Tensor) -> None:
    """Copy what lies above each matrix's diagonal to below it."""
    hessian.triu_()
    hessian += hessian.triu(1).mT


def damp(hessian: Tensor, share: float, floor: float) -> None:
    """Raise the diagonal by a share of itself, so that units do not matter, and by `floor` times its mean."""
    diagonal = hessian.diagonal(dim1=-2, dim2=-1)
    mean = float(diagonal.mean()) or 1  # a matrix of zeros still gets a floor
    diagonal += share * diagonal + floor * mean


def cholesky(hessian: Tensor) -> Tensor:
    """Return the factor of a damped Hessian."""
    factor, failed = torch.linalg.cholesky_ex(hessian)
    if failed.any():
        raise InputError("the Hessian is singular on these examples. Raise the damping, or give more examples.")
    return factor
