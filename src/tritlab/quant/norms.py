"""Batch norms whose eval mode gives the same bits on every processor and memory layout, which torch's do not."""

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from tritlab.quant.example import evaluating


class ExactNorm(_BatchNorm):
    """In eval mode, y = x * a + c as two float32 operations. Training is torch's own."""

    def forward(self, input: Tensor) -> Tensor:
        if self.training or self.running_mean is None:
            return super().forward(input)
        self._check_input_dim(input)
        by_channel = (-1,) + (1,) * (input.dim() - 2)
        wide = torch.promote_types(input.dtype, torch.float32)
        a, c = (part.to(wide).to(input.device).view(by_channel) for part in self.coefficients())
        return (input * a).add_(c).to(input.dtype)

    def coefficients(self) -> tuple[Tensor, Tensor]:
        """Return a and c in float64, worked out on the CPU."""
        assert self.running_mean is not None
        assert self.running_var is not None
        gain = 1.0 if self.weight is None else self.weight.cpu().double()
        shift = 0.0 if self.bias is None else self.bias.cpu().double()
        a = gain / (self.running_var.cpu().double() + self.eps).sqrt()
        return a, shift - self.running_mean.cpu().double() * a


class ExactBatchNorm1d(ExactNorm, nn.BatchNorm1d):
    """An `nn.BatchNorm1d` with a reproducible eval mode."""


class ExactBatchNorm2d(ExactNorm, nn.BatchNorm2d):
    """An `nn.BatchNorm2d` with a reproducible eval mode."""


EXACT: dict[type[nn.Module], type[ExactNorm]] = {nn.BatchNorm1d: ExactBatchNorm1d, nn.BatchNorm2d: ExactBatchNorm2d}


@torch.no_grad()
def reestimate(model: nn.Module, batches: list[Tensor]) -> None:
    """Replace the norms' statistics by those of the hard network: ones gathered under noise do not fit it."""
    norms = {norm: norm.momentum for norm in model.modules() if isinstance(norm, _BatchNorm)}
    with evaluating(model):
        try:
            for norm in norms:
                norm.reset_running_stats()
                norm.momentum = None
                norm.train()
            for batch in batches:
                model(batch)
        finally:
            for norm, momentum in norms.items():
                norm.momentum = momentum
