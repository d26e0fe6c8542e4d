"""The straight-through estimator."""

from dataclasses import dataclass

from tritlab.errors import InputError
from tritlab.quant.methods.base import Method, as_noise
from tritlab.quant.noise import Noise
from tritlab.quant.quantizer import Quantizer


@dataclass(frozen=True, kw_only=True)
class STE(Method):
    """The straight-through estimator: the thesis' Algorithm 5 with no forward noise from the start (Corollary 1).

    Forward: the nearest level. Gradient, with the default noise: 1 between the outer levels, ends included, else 0.

    Args:
        backward_noise: The noise whose density shapes the gradient, or its family's name.
        clip: Latent weights stay within this multiple of the outer levels. Past 1 their gradient is 1 everywhere,
            and a weight that has long been pushed outwards is slower to change its level.
    """

    backward_noise: Noise | str = "uniform"
    clip: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        as_noise(self.backward_noise)  # a wrong name fails here, not later in `quantize`
        if not self.clip >= 1:
            raise InputError(f"clip must be 1 or more, not {self.clip}.")

    def quantizer(self, levels: str, role: str) -> Quantizer:
        is_free = role == "weight" and self.clip > 1
        return Quantizer(levels, backward_noise=None if is_free else as_noise(self.backward_noise), clip=self.clip)
