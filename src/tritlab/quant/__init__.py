"""Quantizers, noise, schedules and quantized layers: everything that quantization-aware training (QAT) needs."""

from tritlab.quant.annealing import attach
from tritlab.quant.convert import quantize
from tritlab.quant.groups import parameter_groups
from tritlab.quant.restoring import restore

__all__ = ["attach", "parameter_groups", "quantize", "restore"]
