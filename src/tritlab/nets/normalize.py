"""Normalisation inside the model, so that a program takes raw values and its file is all that a user needs."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from tritlab.errors import InputError


class Normalize(nn.Module):
    """Compute `(x - mean) / std`, with one mean and std for all of x or one for each channel."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: float | Sequence[float] | Tensor, std: float | Sequence[float] | Tensor) -> None:
        super().__init__()
        self.register_buffer("mean", torch.as_tensor(mean, dtype=torch.float32).flatten().clone())
        self.register_buffer("std", torch.as_tensor(std, dtype=torch.float32).flatten().clone())
        if not (self.mean.isfinite().all() and self.std.isfinite().all() and (self.std > 0).all()):
            raise InputError("Normalize needs a finite mean, and a std above zero.")

    def forward(self, x: Tensor) -> Tensor:
        by_channel = (-1,) + (1,) * (x.dim() - 2)
        return (x - self.mean.view(by_channel)) / self.std.view(by_channel)


class Rescale(Normalize):
    """y = x * std + mean, so that a program gives numbers in the user's units."""

    def forward(self, x: Tensor) -> Tensor:
        return x.float() * self.std + self.mean
