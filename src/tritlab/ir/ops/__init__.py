"""The operations, by family. Each class holds its own typing, its meaning in NumPy, and its traits."""

from tritlab.ir.ops.base import Op, UnknownOperationError, handler
from tritlab.ir.ops.elementwise import Pointwise, Quantize
from tritlab.ir.ops.layers import Conv, Dense, Embedding, Layer, Weighted
from tritlab.ir.ops.movement import Concat, Permute, Reshape, Select
from tritlab.ir.ops.reductions import SUM_LANES, AveragePool, MaxPool, Reduce
from tritlab.ir.ops.sources import Constant, Input

#: All that a file may hold.
KINDS: tuple[type[Op], ...] = (
    *(Input, Constant, Pointwise, Quantize, Conv, Dense, Embedding),
    *(MaxPool, AveragePool, Reduce, Reshape, Permute, Select, Concat),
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
