"""The straight-through estimator."""

from dataclasses import dataclass

from tritlab.quant.methods.base import Method, as_noise
from tritlab.quant.noise import Noise
from tritlab.quant.quantizer import Quantizer
from tritlab.quant.schedule import Schedule


@dataclass(frozen=True, kw_only=True)
class STE(Method):
    """Algorithm 5 with no forward noise from the start (the thesis' Corollary 1).

    Forward: the hard stair. Gradient, with the default noise: 1 between the outer levels, ends included, else 0.

    Args:
        backward_noise: The noise whose density shapes the gradient, or its family's name.
    """

    backward_noise: Noise | str = "uniform"

    def __post_init__(self) -> None:
        super().__post_init__()
        as_noise(self.backward_noise)  # a wrong name fails here, not later in `quantize`

    def quantizer(self, levels: str, role: str) -> Quantizer:
        return Quantizer(levels, Noise(std=0), as_noise(self.backward_noise), Schedule())
