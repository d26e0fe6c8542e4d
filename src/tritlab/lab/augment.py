"""Random changes to a batch of training images."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from tritlab.lab.recipe import Augment


def augment(x: Tensor, settings: Augment) -> Tensor:
    """Return each image shifted, turned and zoomed by amounts drawn uniformly up to the settings. Outside it is 0."""
    if settings == Augment():
        return x
    height, width = x.shape[2:]
    right, down, turn, zoom = torch.empty(4, len(x)).uniform_(-1, 1)
    angle, scale = turn * math.radians(settings.rotate), 1 + zoom * settings.zoom
    cos, sin = angle.cos() / scale, angle.sin() / scale
    # The grid runs from -1 to 1 along both sides, so a turn is corrected for the image's proportions.
    top = [cos, -sin * height / width, right * 2 * settings.shift / width]
    bottom = [sin * width / height, cos, down * 2 * settings.shift / height]
    grid = functional.affine_grid(torch.stack(top + bottom, dim=1).view(-1, 2, 3), list(x.shape), align_corners=False)
    return functional.grid_sample(x, grid, align_corners=False)
