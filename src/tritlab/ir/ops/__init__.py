"""The operations, by family. Each class holds its own typing, its meaning in NumPy, and its traits."""

from inspect import isabstract

from tritlab.ir.ops import elementwise, layers, movement, products, reductions, sources
from tritlab.ir.ops.base import Op, UnknownOperationError, handler
from tritlab.ir.ops.elementwise import Pointwise, Quantize
from tritlab.ir.ops.layers import Conv, Dense, Embedding, Layer, Weighted
from tritlab.ir.ops.movement import Concat, Permute, Reshape, Select, Slice
from tritlab.ir.ops.products import MatMul
from tritlab.ir.ops.reductions import SUM_LANES, AveragePool, MaxPool, Mean, Reduce
from tritlab.ir.ops.sources import Constant, Input
from tritlab.ir.ops.tables import Table, TableProduct, TableRows
from tritlab.ir.weights import Weights

#: Every operation that a family's module defines. A file may hold these, those of `compounds`, and `TABLES`.
KINDS = frozenset(
    member
    for family in (sources, elementwise, layers, products, reductions, movement)
    for member in vars(family).values()
    if isinstance(member, type) and issubclass(member, Op) and not isabstract(member)
)
#: Only converted language models hold these, and only the host runs them.
TABLES = frozenset[type[Op]]({TableRows, TableProduct})


def weights_of(op: Op) -> Weights | Table | None:
    """Return an operation's weights, if it has any."""
    if isinstance(op, Weighted):
        return op.weights
    return op.table if isinstance(op, TableRows | TableProduct) else None


__all__ = [
    "KINDS",
    "SUM_LANES",
    "TABLES",
    "AveragePool",
    "Concat",
    "Constant",
    "Conv",
    "Dense",
    "Embedding",
    "Input",
    "Layer",
    "MatMul",
    "MaxPool",
    "Mean",
    "Op",
    "Permute",
    "Pointwise",
    "Quantize",
    "Reduce",
    "Reshape",
    "Select",
    "Slice",
    "Table",
    "TableProduct",
    "TableRows",
    "UnknownOperationError",
    "Weighted",
    "handler",
    "weights_of",
]
