"""Stairs, noise, schedules and quantised layers: everything that training needs."""

from tritlab.quant.annealing import attach
from tritlab.quant.convert import quantize

__all__ = ["attach", "quantize"]
