"""The operations, by family. Each class holds its own typing, its meaning in NumPy, and its traits."""

from inspect import isabstract

from tritlab.ir.ops import elementwise, layers, movement, reductions, sources
from tritlab.ir.ops.base import Op, UnknownOperationError, handler
from tritlab.ir.ops.elementwise import Pointwise, Quantize
from tritlab.ir.ops.layers import Conv, Dense, Embedding, Layer, Weighted
from tritlab.ir.ops.movement import Concat, Permute, Reshape, Select
from tritlab.ir.ops.reductions import SUM_LANES, AveragePool, MaxPool, Reduce
from tritlab.ir.ops.sources import Constant, Input

#: All that a file may hold: every operation that a family's module defines.
KINDS = frozenset(
    member
    for family in (sources, elementwise, layers, reductions, movement)
    for member in vars(family).values()
    if isinstance(member, type) and issubclass(member, Op) and not isabstract(member)
)

__all__ = [
    "KINDS",
    "SUM_LANES",
    "AveragePool",
    "Concat",
    "Constant",
    "Conv",
    "Dense",
    "Embedding",
    "Input",
    "Layer",
    "MaxPool",
    "Op",
    "Permute",
    "Pointwise",
    "Quantize",
    "Reduce",
    "Reshape",
    "Select",
    "UnknownOperationError",
    "Weighted",
    "handler",
]
