"""Additive noise annealing."""

from dataclasses import dataclass

from tritlab.quant.methods.base import Method, as_noise
from tritlab.quant.noise import Noise
from tritlab.quant.quantizer import Quantizer
from tritlab.quant.schedule import Schedule


@dataclass(frozen=True, kw_only=True)
class ANA(Method):
    """Train the network's expectation under noise, and take the noise away layer by layer.

    Forward: `q0 + sum_k dq_k * F(x - theta_k)`. Gradient: `sum_k dq_k * f(x - theta_k)`, under the backward noise.

    M. Spallanzani, *A Framework for the Analysis of Machine Learning Systems*, section 5.4.

    Args:
        noise: The forward noise at the start, or its family's name.
        backward_noise: The same for the backward pass. None means `noise`.
        schedule: When the noise falls, or the name of its shape.
        synchronous: Anneal the backward noise too (Algorithm 4), so that a hard layer stops learning. Otherwise it
            stays (Algorithm 5).
        anneal_activations: If False, activations are hard from the start and only the weights anneal.
        forward: "expectation" as above, "mode" for the most likely level, or "sample" for a random one
            (arXiv 2203.11323).
    """

    noise: Noise | str = "uniform"
    backward_noise: Noise | str | None = None
    schedule: Schedule | str = "linear"
    synchronous: bool = False
    anneal_activations: bool = True
    forward: str = "expectation"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.quantizer(self.weights, "weight")  # a wrong name fails here, not later in `quantize`

    def quantizer(self, levels: str, role: str) -> Quantizer:
        noise = as_noise(self.noise)
        backward = noise if self.backward_noise is None else as_noise(self.backward_noise)
        schedule = self.schedule if isinstance(self.schedule, Schedule) else Schedule(self.schedule)
        if role == "weight" or (role == "activation" and self.anneal_activations):
            return Quantizer(levels, noise, backward, schedule, synchronous=self.synchronous, strategy=self.forward)
        return Quantizer(levels, backward_noise=backward)
