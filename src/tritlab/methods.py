"""The training methods that `tritlab.quantize` takes, and their parts."""

from tritlab.quant.methods import ANA, STE
from tritlab.quant.noise import Noise
from tritlab.quant.schedule import Schedule

__all__ = ["ANA", "STE", "Noise", "Schedule"]
