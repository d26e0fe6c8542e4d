"""The default method."""

from dataclasses import dataclass

from tritlab.quant.methods.ste import STE


@dataclass(frozen=True, kw_only=True)
class Auto(STE):
    """STE, with room for latent weights past the outer levels. It did best on Fashion-MNIST's validation data."""

    clip: float = 1.5
