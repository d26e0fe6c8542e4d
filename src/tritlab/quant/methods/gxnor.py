"""Gated XNOR networks."""

from dataclasses import dataclass

import torch
from torch import Tensor

from tritlab.errors import InputError
from tritlab.quant.methods.base import Method
from tritlab.quant.quantizer import Quantizer
from tritlab.quant.rules import DiscreteState


class _Jumping(DiscreteState):
    def __init__(self, levels: str, sharpness: float) -> None:
        super().__init__(levels)
        self.sharpness = sharpness

    def transition(self, weight: Tensor) -> Tensor:
        low, high, spacing = self._bounds_for(weight)
        move = ((weight / self.step).clamp(low, high) - self.codes) / spacing
        whole = move.trunc()
        # Seeded by the clock, so that DDP ranks and a resumed run draw alike.
        seed = int(self.clock[0]) * self.turns + self.turn
        random = None if weight.is_meta else torch.Generator(weight.device).manual_seed(seed)
        draw = torch.rand(weight.shape, generator=random, device=weight.device)
        jumps = draw < torch.tanh(self.sharpness * (move - whole).abs())
        return self.codes + (whole + move.sign() * jumps) * spacing


@dataclass(frozen=True, kw_only=True)
class GXNOR(Method):
    """Ternary weights and activations with no latent weights: a weight is always on a level.

    The optimizer's update, in level spacings, is clipped to stay within the levels. A weight moves by its whole part.
    Its fraction v gives one more jump with the probability `tanh(m * |v|)`. Activations have a rectangular gradient.

    L. Deng, P. Jiao, J. Pei, Z. Wu and G. Li, *GXNOR-Net*, Neural Networks 100, 2018.

    Args:
        sharpness: The factor m in that probability.
    """

    sharpness: float = 3.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.sharpness > 0:
            raise InputError(f"sharpness must be above zero, not {self.sharpness}.")

    def quantizer(self, levels: str, role: str) -> Quantizer:
        return _Jumping(levels, self.sharpness) if role == "weight" else Quantizer(levels)
