"""Single operations on arrays, by the C core where that is worth a call. The bits are those of `Op.apply`."""

from dataclasses import fields
from functools import lru_cache
from typing import Any

import numpy as np

from tritlab.ir import compounds, ops
from tritlab.ir.builder import Builder
from tritlab.ir.structure import TENSOR, Structure
from tritlab.ir.types import InvalidGraphError
from tritlab.runtime.engine import Engine

_KINDS = (ops.Pointwise, ops.Reduce, ops.MatMul, compounds.Standardize, compounds.Attention)
_LEAST_INSTRUCTIONS = 4  # of an expression: for fewer, NumPy is as fast


def evaluate(threads: int, op: ops.Op, *arrays: np.ndarray) -> np.ndarray:
    """Return an operation's result. Axis 0 serves as the batch, so one plan suits any number of rows."""
    is_slight = isinstance(op, ops.Pointwise) and (op.dtype != "float32" or op.expression.cost < _LEAST_INSTRUCTIONS)
    if type(op) not in _KINDS or is_slight or not all(x.dtype == np.float32 and x.ndim > 1 for x in arrays):
        return op.apply(*arrays)
    settings = tuple(getattr(op, field.name) for field in fields(op))  # type: ignore[arg-type]
    engine = _engine(type(op), settings, tuple(x.shape[1:] for x in arrays))
    if engine is None:
        return op.apply(*arrays)
    rows = max(map(len, arrays))
    batches = [np.require(np.broadcast_to(x, (rows, *x.shape[1:])), None, ["C", "A"]) for x in arrays]
    return engine.run(batches, threads)[0]


@lru_cache(maxsize=32)
def _engine(kind: Any, settings: tuple[Any, ...], shapes: tuple[tuple[int, ...], ...]) -> Engine | None:
    """Return None for an operation that a program cannot hold, such as one along axis 0."""
    builder = Builder()
    try:
        y = builder.add(kind(*settings), *map(builder.input, shapes))
        return Engine(builder.graph(y, input_structure=Structure("tuple", (TENSOR,) * len(shapes))), takes_any=True)
    except InvalidGraphError:
        return None
