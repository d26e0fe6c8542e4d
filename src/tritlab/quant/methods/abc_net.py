"""ABC-Net."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from tritlab.errors import InputError
from tritlab.quant.methods.base import Method
from tritlab.quant.quantizer import Quantizer, Term

_RIDGE = 1e-6  # two bases can be the same, which would leave their coefficients open


class _WeightBases(Quantizer):
    """Thresholds spread evenly over each filter's mean ± its deviation, and least-squares coefficients (5.9)."""

    thresholds: Tensor
    coefficients: Tensor

    _wide = (*Quantizer._wide, "thresholds", "coefficients")
    _only_reads_weights = True

    def __init__(self, count: int) -> None:
        super().__init__("binary", backward_noise=None)
        self.count = count

    def start(self, x: Tensor) -> None:
        for name in "thresholds", "coefficients":
            self.register_buffer(name, self.step.new_zeros(self.count, *self.step.shape))
        self.update(x)

    def update(self, weight: Tensor) -> None:
        rows = weight.flatten(1).float()
        spread = 1.0 if self.count > 1 else 0.0  # a single threshold lies at the mean
        places = torch.linspace(-1, 1, self.count, device=rows.device) * spread
        deviation, mean = torch.std_mean(rows, dim=1, keepdim=True, correction=0)
        thresholds = mean + places * deviation
        bases = torch.where(rows[:, None] >= thresholds[:, :, None], 1.0, -1.0)  # (filters, bases, fan-in)
        gram = bases @ bases.mT / rows.shape[1] + _RIDGE * torch.eye(self.count, device=rows.device)
        moments = (bases * rows[:, None]).mean(dim=2)
        fitted = torch.linalg.solve_ex(gram, moments).result  # `solve` would block to check the result
        self.thresholds.copy_(thresholds.T.reshape(self.thresholds.shape))
        # A filter of zeros keeps a scale, or no gradient would reach it.
        fitted = fitted.where(rows.any(dim=1, keepdim=True), self.step.view(-1, 1))
        self.coefficients.copy_(fitted.T.reshape(self.coefficients.shape))

    @property
    def _gauge(self) -> Tensor:
        return self.coefficients.abs().sum(dim=0)

    def _rescale(self, factors: Tensor) -> None:
        super()._rescale(factors)
        self.thresholds, self.coefficients = self.thresholds * factors, self.coefficients * factors.abs()

    def _terms(self, x: Tensor, gain: float = 1.0) -> list[Term]:
        return [Term(self(x - at), scale) for at, scale in zip(self.thresholds, self.coefficients, strict=True)]


class _InputBases(Quantizer):
    """Learned thresholds and coefficients, in units of the scale. They start evenly spaced over the example's range."""

    def __init__(self, count: int) -> None:
        super().__init__("binary")
        self.thresholds, self.coefficients = nn.Parameter(torch.zeros(count)), nn.Parameter(torch.ones(count))

    def start(self, x: Tensor) -> None:
        values = x.flatten().float().cpu()
        low, high = (values.kthvalue(max(1, round(share * len(values)))).values for share in (0.01, 0.99))
        step = (high - low) / (2 * len(self.thresholds)) if high > low else self.fitted_step
        self._place(step.to(self.fitted_step), signed=True)
        self.thresholds.copy_(low / step + 2 * torch.arange(len(self.thresholds), device=x.device) + 1)

    def _offsets(self) -> list[Tensor | None]:
        return list(-self.thresholds * self.step)

    def _terms(self, x: Tensor, gain: float = 1.0) -> list[Term]:
        offsets, scales = -self.thresholds * self.step * gain, self.coefficients * self.step
        return [Term(self(x + offset, gain), scale) for offset, scale in zip(offsets, scales, strict=True)]


@dataclass(frozen=True, kw_only=True)
class ABC(Method):
    """Weights and activations as sums of binary bases (5.7, 5.8). A layer compiles to a binary one for each pair.

    Forward: `sum_k c_k * sign(x - theta_k)`. Gradient: straight through; for x, within a window around each threshold.
    Levels other than binary get a plain quantizer.

    X. Lin, C. Zhao and W. Pan, *Towards Accurate Binary Convolutional Neural Network*, NeurIPS 2017.

    Args:
        weight_bases: The number of binary bases of a weight, K in (5.8).
        activation_bases: The number of binary bases of an activation, J in (5.7).
    """

    weights = "binary"
    activations = "binary"

    weight_bases: int = 3
    activation_bases: int = 3

    def __post_init__(self) -> None:
        super().__post_init__()
        if not all(type(count) is int and count >= 1 for count in (self.weight_bases, self.activation_bases)):
            raise InputError("weight_bases and activation_bases must be whole numbers, 1 or more.")

    def quantizer(self, levels: str, role: str) -> Quantizer:
        if levels != "binary" or role == "data":
            return Quantizer(levels)
        return _WeightBases(self.weight_bases) if role == "weight" else _InputBases(self.activation_bases)
