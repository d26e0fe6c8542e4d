"""BinaryConnect."""

from dataclasses import dataclass

from tritlab.quant.methods.base import Method
from tritlab.quant.noise import Noise
from tritlab.quant.quantizer import Quantizer


@dataclass(frozen=True, kw_only=True)
class BinaryConnect(Method):
    """Binary weights and float activations.

    Forward: `sign(w)`. Gradient: passed unchanged to the latent weight, which is clipped to the levels.

    M. Courbariaux, Y. Bengio and J.-P. David, *BinaryConnect*, NeurIPS 2015.

    Args:
        stochastic: In training a weight is +1 with the probability `(w + 1) / 2`, drawn anew at each step.
    """

    weights = "binary"
    activations = "float"

    stochastic: bool = False

    def quantizer(self, levels: str, role: str) -> Quantizer:
        if role == "weight" and self.stochastic:
            return Quantizer(levels, Noise(), schedule=None, strategy="sample")
        return Quantizer(levels)
