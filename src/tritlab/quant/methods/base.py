"""What `quantize` asks of a method, and the options that all methods share."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from tritlab.errors import unknown
from tritlab.quant.noise import Noise
from tritlab.quant.quantizer import Quantizer
from tritlab.quant.schedule import Schedule
from tritlab.quant.stair import Stair
from tritlab.quant.steps import weight_steps


@dataclass(frozen=True, kw_only=True)
class Method(ABC):
    """A method builds the quantizers of each layer. A subclass defines `quantizer`, and may set its default levels.

    Args:
        steps: How the scales are set. "calibrated" fits each to the weights or the example. "unit" is the thesis'
            setting: weights and hidden activations are signed, with a scale of 1. "learned" calibrates the scales, and
            then trains them too.
        init: "keep" keeps the weights. "thresholds" is the thesis' setting: each weight starts at a random threshold,
            plus uniform noise of ±1/√fan-in times the scale.
    """

    weights: ClassVar[str] = "ternary"
    activations: ClassVar[str] = "ternary"

    steps: str = "calibrated"
    init: str = "keep"

    def __post_init__(self) -> None:
        for option, known in ("steps", ("calibrated", "unit", "learned")), ("init", ("keep", "thresholds")):
            if getattr(self, option) not in known:
                raise unknown(option, getattr(self, option), known)

    @abstractmethod
    def quantizer(self, levels: str, role: str) -> Quantizer:
        """Return a quantizer for a layer's "weight", for a hidden "activation", or for the "data" itself."""

    def _for_weights(self, levels: str, weight: Tensor) -> Quantizer:
        """Return the quantizer of `weight`, with its scales set; and initialise `weight` if the method does."""
        quantizer = self.quantizer(levels, "weight")
        steps = weight_steps(weight, levels)
        quantizer._place(torch.ones_like(steps) if self.steps == "unit" else steps)
        if self.init == "thresholds":
            thresholds = weight.new_tensor(Stair.uniform(*quantizer.grid).thresholds)
            start = thresholds[torch.randint(len(thresholds), weight.shape, device=weight.device)]
            jitter = torch.empty_like(start).uniform_(-1, 1) * weight[0].numel() ** -0.5
            weight.detach().copy_((start + jitter) * quantizer.step)
        with torch.no_grad():
            quantizer.start(weight)
        if self.steps == "learned":
            quantizer._learn_step()
        return quantizer

    def _for_input(self, levels: str, is_raw: bool) -> Quantizer:
        """Return an input's quantizer, whose scale and sign calibration will set."""
        quantizer = self.quantizer(levels, "data" if is_raw else "activation")
        if self.steps == "learned" and not is_raw:
            quantizer._learn_step()
        return quantizer

    def _input_settings(self) -> dict[str, Any]:
        """Return what the method fixes of a hidden activation, in the form of an override."""
        return {"signed": True, "step": 1.0} if self.steps == "unit" else {}


def as_noise(noise: Noise | str) -> Noise:
    """Read a family's name as that noise at the thesis' standard deviation."""
    return noise if isinstance(noise, Noise) else Noise(noise)


def check_end(end: float) -> None:
    """Refuse an end that is not a fraction of the run."""
    Schedule(end=end)
