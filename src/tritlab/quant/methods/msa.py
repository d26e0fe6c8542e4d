"""The method of successive approximations."""

from dataclasses import dataclass

import torch
from torch import Tensor

from tritlab.errors import InputError
from tritlab.quant.methods.base import Method
from tritlab.quant.quantizer import Quantizer
from tritlab.quant.rules import DiscreteState


class _Maximising(DiscreteState):
    hamiltonian: Tensor  # its coefficient M for each weight, averaged over the batches
    _wide = (*DiscreteState._wide, "hamiltonian")

    def __init__(self, levels: str, penalty: float, memory: float) -> None:
        super().__init__(levels)
        self.penalty, self.memory = penalty, memory

    def start(self, x: Tensor) -> None:
        super().start(x)
        self.register_buffer("hamiltonian", torch.zeros_like(self.codes))

    def _rescale(self, factors: Tensor) -> None:
        super()._rescale(factors)
        self.hamiltonian = self.hamiltonian * factors.sign()

    def transition(self, weight: Tensor) -> Tensor:
        low, high, spacing = self._bounds_for(weight)
        if weight.grad is not None:
            # The co-states are the back-propagated errors, negated. A gradient scaler lets some steps overflow.
            slope = -(weight.grad * self.step).nan_to_num(0, 0, 0)
            self.hamiltonian.lerp_(slope, (1 - self.memory) * (1 - 0.99 * self.progress))
        wanted = (self.codes + self.hamiltonian.sign() * spacing).clamp(low, high)
        gain = self.hamiltonian.abs() * (wanted != self.codes)
        # The penalty rises until only the most certain weight of a layer can move, so that training settles.
        bar = (self.penalty + (1 - self.penalty) * self.progress) * gain.max()
        moves = (gain >= bar) & (gain > 0)
        self.hamiltonian.masked_fill_(moves, 0)  # the average was valid only at the weight's old level
        return wanted.where(moves, self.codes)


@dataclass(frozen=True, kw_only=True)
class MSA(Method):
    """Binary weights with no latent weights, set by maximising each layer's Hamiltonian. Activations stay in float.

    The Hamiltonian is linear in the weights, `sum(M * w)`. With a penalty on change, a weight moves one level towards
    the sign of M if `|M|` reaches a share of the largest `|M|` among those that could move. The optimizer's own update
    of these weights is discarded.

    Q. Li and S. Hao, *An Optimal Control Approach to Deep Learning and Applications to Discrete-Weight Neural
    Networks*, ICML 2018.

    Args:
        penalty: That share at the start. It rises to 1 over the run.
        memory: The decay of M's moving average at the start. It rises towards 1.
    """

    weights = "binary"
    activations = "float"

    penalty: float = 0.5
    memory: float = 0.99

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (0 < self.penalty <= 1 and 0 <= self.memory < 1):
            raise InputError("MSA needs a penalty above 0 and at most 1, and a memory from 0 to below 1.")

    def quantizer(self, levels: str, role: str) -> Quantizer:
        return _Maximising(levels, self.penalty, self.memory) if role == "weight" else Quantizer(levels)
