"""XNOR-Net."""

from dataclasses import dataclass

from torch import Tensor

from tritlab.quant.methods.base import Method
from tritlab.quant.quantizer import Quantizer
from tritlab.quant.rules import StatisticalStep
from tritlab.quant.steps import mean_magnitudes


class MeanMagnitude(StatisticalStep):
    """A filter's outer level is the mean of its |w|, which for binary weights is the least-squares scale (5.5)."""

    def outer_level(self, weight: Tensor) -> Tensor:
        return mean_magnitudes(weight)


@dataclass(frozen=True, kw_only=True)
class XNOR(Method):
    """Binary weights and activations, each filter scaled by the mean magnitude of its weights.

    Forward: `mean|w| * sign(w)`, and `sign(x)`. Gradient: straight through; for x, between the levels only.
    The paper's scale on the activations, worked out for each input, is left out, as later work does.

    M. Rastegari, V. Ordonez, J. Redmon and A. Farhadi, *XNOR-Net*, ECCV 2016.
    """

    weights = "binary"
    activations = "binary"

    def quantizer(self, levels: str, role: str) -> Quantizer:
        return MeanMagnitude(levels) if role == "weight" else Quantizer(levels)
