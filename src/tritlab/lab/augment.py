"""Random changes to a batch of training images or sounds, on whichever device holds it."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from tritlab.lab.settings import Augment

_LUMA = (0.299, 0.587, 0.114)  # ITU-R BT.601
_ASPECT = 4 / 3  # the most that a random part is stretched by


def colour_axes(images: Tensor) -> Tensor:
    """Return the principal axes of the pixels' colours as columns, each times its eigenvalue."""
    variances, axes = torch.linalg.eigh(torch.atleast_2d(images.transpose(0, 1).flatten(1).double().cov()))
    return (axes * variances).float()


def augment(x: Tensor, settings: Augment, white: float = 255.0, axes: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Return the images, each changed by its own random amounts, and each one's move. Uncovered pixels are 0.

    A move is the affine map from an image's new coordinates to its old ones, which both run from -1 to 1. `axes` is
    `colour_axes` of the set.
    """
    moves = torch.eye(2, 3, device=x.device).repeat(len(x), 1, 1)
    if settings.area < 1 or settings.shift or settings.rotate or settings.zoom:
        moves = _warps(x, settings)
        x = _sampled(x, moves, "bilinear")
    if settings.pad:
        x, shifts = _cropped(x, settings.pad)
        moves[:, :, 2] += (moves[:, :, :2] * shifts[:, None]).sum(2)
    if settings.flip:
        is_flipped = _uniform(x) < 0
        x = torch.where(is_flipped, x.flip(3), x)
        moves[:, :, 0] *= torch.where(is_flipped.view(-1, 1), -1, 1)
    return _recoloured(x, settings, white, axes), moves


def moved_maps(maps: Tensor, moves: Tensor, outside: int) -> Tensor:
    """Return maps of whole numbers, moved as their images were."""
    return (_sampled(maps[:, None].float() - outside, moves, "nearest")[:, 0] + outside).to(maps.dtype)


def augment_sounds(x: Tensor, settings: Augment, rate: int) -> Tensor:
    """Return each sound moved in time, played at another speed, and under noise."""
    if settings.shift or settings.zoom:
        shifts, zooms = x.new_empty(2, len(x), 1).uniform_(-1, 1)
        middle = (x.shape[1] - 1) / 2
        times = (torch.arange(x.shape[1], device=x.device) - middle) / (1 + settings.zoom * zooms) + middle
        times = times + (shifts * settings.shift * rate / 1000).round()
        padded, before = functional.pad(x, (1, 1)), times.floor()
        first, second = (padded.gather(1, (before + step).clamp(0, x.shape[1] + 1).long()) for step in (1, 2))
        x = first.lerp(second, times - before)
    if settings.noise:
        levels = settings.noise * x.new_empty(len(x), 1).uniform_().square() * x.abs().amax(1, keepdim=True)
        x = x + levels * torch.randn_like(x)
    return x


def _recoloured(x: Tensor, settings: Augment, white: float, axes: Tensor | None) -> Tensor:
    # Each of these moves the image along the line from a plainer one: black, its mean grey, and its own grey.
    if settings.brightness:
        x = (x * (1 + settings.brightness * _uniform(x))).clamp(max=white)
    if settings.contrast:
        x = _grey(x).mean((2, 3), keepdim=True).lerp(x, 1 + settings.contrast * _uniform(x)).clamp(0, white)
    if settings.saturation:
        x = _grey(x).lerp(x, 1 + settings.saturation * _uniform(x)).clamp(0, white)
    if settings.lighting:
        assert axes is not None
        # AlexNet's sum of a_i * eigenvalue_i * axis_i is on pixels from 0 to 1, and an eigenvalue scales with white².
        amounts = torch.randn(x.shape[:2], device=x.device) * settings.lighting
        x = x + (amounts @ axes.T / white)[:, :, None, None]
    if settings.noise:
        x = x + settings.noise * white * _uniform(x).square() * torch.randn_like(x)
    return x


def _uniform(x: Tensor) -> Tensor:
    """Return a number from -1 to 1 for each image."""
    return x.new_empty(len(x), 1, 1, 1).uniform_(-1, 1)


def _grey(x: Tensor) -> Tensor:
    return (x * x.new_tensor(_LUMA).view(3, 1, 1)).sum(1, keepdim=True) if x.shape[1] == 3 else x.mean(1, keepdim=True)


def _cropped(x: Tensor, pad: int) -> tuple[Tensor, Tensor]:
    """Move each image by whole pixels, and also return its shift across and down, in units of half a side."""
    windows = functional.pad(x, (pad,) * 4).unfold(2, x.shape[2], 1).unfold(3, x.shape[3], 1)
    top, left = torch.randint(2 * pad + 1, (2, len(x)), device=x.device)
    shifts = torch.stack([2 * (left - pad) / x.shape[3], 2 * (top - pad) / x.shape[2]], dim=1)
    return windows[torch.arange(len(x), device=x.device), :, top, left], shifts


def _warps(x: Tensor, settings: Augment) -> Tensor:
    height, width = x.shape[2:]
    right, down, turn, zoom = x.new_empty(4, len(x)).uniform_(-1, 1)
    angle, scale = turn * math.radians(settings.rotate), 1 + zoom * settings.zoom
    cos, sin = angle.cos() / scale, angle.sin() / scale
    # The grid runs from -1 to 1 along both sides, so a turn is corrected for the image's proportions.
    top = [cos, -sin * height / width, right * 2 * settings.shift / width]
    bottom = [sin * width / height, cos, down * 2 * settings.shift / height]
    matrix = torch.stack(top + bottom, dim=1).view(-1, 2, 3)
    if settings.area < 1:
        side = x.new_empty(len(x), 1).uniform_(settings.area, 1).sqrt()
        stretch = _ASPECT ** (x.new_empty(len(x), 1).uniform_(-0.5, 0.5) * x.new_tensor([1, -1]))
        sides = (side * stretch).clamp(max=1)
        matrix = matrix * sides[:, :, None]
        matrix[:, :, 2] += (1 - sides) * torch.empty_like(sides).uniform_(-1, 1)
    return matrix


def _sampled(x: Tensor, moves: Tensor, mode: str) -> Tensor:
    grid = functional.affine_grid(moves, list(x.shape), align_corners=False)
    return functional.grid_sample(x, grid, mode, align_corners=False)
