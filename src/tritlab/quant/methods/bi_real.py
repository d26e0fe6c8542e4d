"""Bi-Real Net's training rule. Its shortcuts are a topology: `nets.bi_real`."""

import math
from dataclasses import dataclass

from tritlab.quant.methods.xnor import XNOR
from tritlab.quant.noise import Noise
from tritlab.quant.quantizer import Quantizer

# It reaches half a spacing each way, which for the sign function is [-1, 1].
_TRIANGLE = Noise("triangular", std=0.5 / math.sqrt(6))


@dataclass(frozen=True, kw_only=True)
class BiReal(XNOR):
    """XNOR's weights, and a closer fit to the sign function's derivative.

    Forward: `mean|w| * sign(w)`, and `sign(x)`. Gradient of `sign(x)`: `2 - 2|x|` on `[-1, 1]`, else 0.

    Z. Liu et al., *Bi-Real Net*, ECCV 2018. They leave the first layer, the last and the shortcuts in float, which for
    `nets.bi_real` is `keep_float=["stem", "*.shortcut", "head"]`.
    """

    def quantizer(self, levels: str, role: str) -> Quantizer:
        return Quantizer(levels, backward_noise=_TRIANGLE) if role == "activation" else super().quantizer(levels, role)
