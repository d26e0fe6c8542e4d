"""A program as calls of the runtime's kernels, each with the amounts that its time is linear in.

The names of kernels and terms are those of a device's file, which outlives any one release's steps.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tritlab.analysis.counters.programs import arithmetic
from tritlab.analysis.device import Term
from tritlab.export.c.bands import Mean
from tritlab.export.c.layers import SHAPES, DeviceLayer, rounded_up
from tritlab.export.c.plan import parts_of, plan
from tritlab.export.c.table import Table
from tritlab.ir.ops import UnknownOperationError
from tritlab.ir.primitives import PRIMITIVES
from tritlab.plan import steps
from tritlab.plan.steps import Body, Step
from tritlab.runtime import Program, backends, engine_of, graph_of
from tritlab.runtime.engine import Facts

Costs = Mapping[str, Mapping[Term, float]]


def _vector_bytes(backend: str) -> int:
    if backend.startswith("avx512"):
        return 64
    return 32 if backend.startswith("avx") else 16


#: The width of this processor's vectors.
VECTOR_BYTES = _vector_bytes(backends()[-1])

#: For a device's file that lacks a kernel: the one that ran its layers before it.
_OLDER = {
    "t2t2_tables": "t2t2_lookup",
    **dict.fromkeys(["u4t2_tables", "u8t2_tables", "u8t2_factored", "u8i8_pairs32"], "u8i8_quads32"),
    **dict.fromkeys(["u8t2_depthwise", "u8i8_depthwise32"], "u8i8_depthwise"),
    "dots": "lanes",
    "dots_bytes": "lanes_bytes",
    "dots_wide": "plain",
    "depthwise": "halves",
}


@dataclass(frozen=True)
class Workload:
    """One call.

    The terms of a layer are its `products`, padded to whole vectors; the elements of patches that it `reads`; the sums
    that it `writes` and their `thresholds`; the `weights` that it unpacks; and the runs copied for its `pixels`.
    Other steps use the same names for their own inner loops.
    """

    name: str
    kernel: str
    terms: Mapping[Term, float]
    arithmetic: str  # "other" unless it is a product
    operations: int
    weight_bytes: int
    tensor_bytes: int
    stand_in: str = ""  # a kernel with like loops, whose costs serve on a device that has none for this one
    epilogue: "Workload | None" = None  # of a layer. Its tensors are among the layer's

    def cycles(self, costs: Costs) -> float | None:
        """Return its time without the epilogue's, or None if there are no costs for it."""
        own = costs.get(self.kernel) or costs.get(self.stand_in)
        return sum(own.get(term, 0) * amount for term, amount in self.terms.items()) if own else None


def on_vectors(program: Program, vector_bytes: int) -> list[Workload]:
    """Return the calls on a processor with vectors. Kernels are chosen, and layers merged, as on this one."""
    engine = engine_of(program)
    return [
        _host_layer(step, step.body, facts, vector_bytes)
        if isinstance(step.body, steps.LayerStep)
        else _other(step.name, step.body, vector_bytes)
        for step, facts in zip(engine.plan.steps, engine.facts(), strict=True)
    ]


def on_microcontroller(program: Program, input_type: str) -> list[Workload]:
    """Return the calls of the C export."""
    parts = (part for step in plan(graph_of(program), input_type).steps for part in parts_of(step))
    return [_device_layer(x, x.body) if isinstance(x.body, DeviceLayer) else _other(x.name, x.body, 1) for x in parts]


def fit(
    samples: Sequence[Sequence[Workload]], times: Sequence[float], power: float = 1.0
) -> dict[str, dict[Term, float]]:
    """Return the costs, none negative, that best predict the time of each list of calls.

    Each error is divided by that `power` of its time, so that 1 makes it relative.
    """
    from scipy.optimize import nnls

    unknowns = sorted({(call.kernel, term) for calls in samples for call in calls for term in call.terms})
    columns = {unknown: index for index, unknown in enumerate(unknowns)}
    amounts = np.zeros((len(samples), len(unknowns)))
    for row, calls, time in zip(amounts, samples, times, strict=True):
        for call in calls:
            for term, amount in call.terms.items():
                row[columns[call.kernel, term]] += amount / time**power
    scales = np.linalg.norm(amounts, axis=0).clip(1e-30)
    solution = nnls(amounts / scales, np.power(times, 1 - power), maxiter=100 * len(unknowns))[0] / scales
    costs: dict[str, dict[Term, float]] = {}
    for (kernel, term), cost in zip(unknowns, solution, strict=True):
        if cost > 0:
            costs.setdefault(kernel, {})[term] = float(f"{cost:.3g}")
    return costs


def _moved(body: Body) -> int:
    """Return the bytes of the tensors that a step reads and writes. Sums reach an epilogue while in cache."""
    buffers = dict.fromkeys([*body.reads(), *body.writes()])
    return sum(buffer.bytes for buffer in buffers if buffer.constant is None and buffer.port != steps.SUMS)


def _layer_terms(
    pixels: int, written: int, channels: int, groups: int, depth: int, runs: int, result: steps.Map
) -> dict[Term, float]:
    levels = result.levels.as_levels()
    return {
        "call": 1,
        "products": pixels * channels * depth,
        "reads": pixels * groups * depth,
        "writes": written * channels,
        "thresholds": written * channels * (levels.count - 1 if levels else 0),
        "pixels": pixels * groups * runs,
    }


def _host_layer(step: Step, layer: steps.LayerStep, facts: Facts, vector_bytes: int) -> Workload:
    lanes = facts.lanes if facts.lanes == 1 or facts.slots else facts.lanes * vector_bytes // VECTOR_BYTES
    pixels, channels = facts.rows, facts.groups * rounded_up(facts.outputs, lanes)
    taps, weights = layer.window.height * layer.window.width, layer.op.weights.levels
    # The probes' lone rows all have one run, so a fit could not tell its cost from the call's.
    if pixels == 1 or facts.encodes:
        runs = 0
    elif facts.banded:
        runs = layer.window.height
    else:
        runs = taps
    terms = _layer_terms(pixels, pixels, channels, facts.groups, facts.depth, runs, layer.output)
    terms["weights"] = channels * facts.depth * math.ceil(pixels / facts.tile_rows)
    if facts.encodes:
        terms["reads"] = layer.source.size
    if facts.slots:  # idle lanes cost as much as busy ones, and a table serves all the channels
        terms["products"] = facts.slots * channels * facts.depth
        terms["reads"] = facts.tabled * facts.groups * facts.depth
        del terms["weights"]
    # Ternary weights stay packed, and so have costs of their own, unless each lane has its own input.
    is_depthwise = facts.groups < layer.groups and facts.depth == taps
    packing = "" if is_depthwise or (weights and weights.peak == 1) else "_unpacked"
    family = facts.kernel.rpartition("_")[0]  # without the instruction set
    shape = "_row" if pixels == 1 else ""
    epilogue = _other(step.name, layer.epilogue, vector_bytes) if layer.epilogue else None
    return Workload(
        step.name,
        family + packing + shape,
        terms,
        arithmetic(weights, layer.input.levels.as_levels()),
        step.macs,
        channels * facts.depth * facts.weight_bits // 8,
        _moved(layer),
        stand_in=_OLDER.get(family, family) + shape,
        epilogue=epilogue and replace(epilogue, terms={**epilogue.terms, "call": 0}, tensor_bytes=0),
    )


def _device_layer(step: Step, layer: DeviceLayer) -> Workload:
    kept, taps, kernel = layer.output.pixels, layer.pool_height * layer.pool_width, layer.kernel
    patches, block = SHAPES[kernel]
    channels = layer.groups * layer.outputs
    padded = math.ceil(kept / (patches // taps)) * patches if kernel == "pairs" else rounded_up(kept * taps, patches)
    depth = rounded_up(layer.depth, {"halves": 4, "dots": 64 // max(layer.bits, 1)}.get(kernel, 1))
    terms = _layer_terms(padded, kept, channels, layer.groups, depth, layer.window.height, layer.output)
    terms["weights"] = padded * channels  # here, the sums before pooling
    if kernel in ("pairs", "halves"):  # they build their tables anew for each block of channels
        terms["tables"] = terms["reads"] * math.ceil(layer.outputs / block)
    elif kernel != "floats":
        terms["tables"] = padded * layer.groups
    if kernel != "pairs" and layer.output.levels.spacing:  # which are bisected
        terms["thresholds"] = padded * channels * math.log2(layer.output.levels.high - layer.output.levels.low + 1)
    kind = arithmetic(layer.op_levels, layer.input.levels.as_levels())
    if kernel == "dots" and (layer.bits > 2 or not layer.is_in_bytes):
        kernel += "_wide" if layer.bits > 2 else "_bytes"
    elif layer.op_levels is None:
        kernel += "_unpacked"
    terms = {term: layer.maps * amount for term, amount in terms.items()}
    stand_in = _OLDER.get(kernel, "")
    return Workload(step.name, kernel, terms, kind, step.macs, layer.weights.nbytes, _moved(layer), stand_in)


def _other(name: str, body: Body, vector_bytes: int) -> Workload:
    if type(body) not in _OTHERS:
        raise UnknownOperationError(f"the cost model does not know the step {type(body).__name__}.")
    return replace(_OTHERS[type(body)](body, vector_bytes), name=name)


def _call(body: Body, kernel: str, operations: float, terms: Mapping[Term, float], stand_in: str = "") -> Workload:
    written = sum(buffer.size for buffer in body.writes())
    terms = {"call": 1, "writes": written, **terms}
    return Workload("", kernel, terms, "other", round(operations), 0, _moved(body), stand_in)


def _pointwise(step: steps.PointwiseStep, _: int) -> Workload:
    loaded = [source for source in step.sources if source.target >= 0 and source.buffer.port != steps.SUMS]
    # Vectors gather runs, repeats, and three planes of colour.
    strided = sum(source.axes[-1].stride not in (0, 1) and source.axes[-1].side != 3 for source in loaded)
    pieces = math.ceil(step.size / max(step.piece, step.row)) * math.ceil(step.row / step.piece)
    terms: dict[Term, float] = {
        "products": step.size * step.instructions,
        # The work of slow primitives beyond an addition's, as so many divisions.
        "weights": step.size * (step.work - step.instructions) / (PRIMITIVES["divide"].cost - 1),
        "reads": step.size * len(loaded),
        "pixels": step.size * strided,
        "thresholds": step.size * sum(buffer.type != steps.Type.FLOAT32 for buffer in step.writes()),
        "tables": pieces * (len(step.sources) + step.instructions + len(step.results)),  # the loops that it starts
    }
    return _call(step, "chain", step.size * (step.work + 1), terms)


def _table(step: Table, _: int) -> Workload:
    return _call(step, "table", step.result.size, {})


def _pool(step: steps.PoolStep, vector_bytes: int) -> Workload:
    taps = step.window.height * step.window.width
    pixels = taps * step.result.size // step.output.channels
    terms: dict[Term, float] = {
        "products": pixels * math.ceil(step.output.pixel_bytes / vector_bytes),
        "pixels": pixels,
    }
    return _call(step, "pool" if step.input.levels.spacing else "pool_floats", step.result.size * taps, terms)


def _average(step: steps.AverageStep, _: int) -> Workload:
    assert step.bounds is not None  # since the lengths are fixed here
    spans = np.diff(step.bounds).ravel().tolist()
    rows, columns = spans[: step.output.height], spans[step.output.height :]
    pixels = sum(rows) * sum(columns) * (step.result.size // step.output.size)
    reads = pixels * step.input.channels
    return _call(step, "average", reads, {"reads": reads, "pixels": pixels})


def _reduce(step: steps.ReduceStep, _: int) -> Workload:
    size = step.source.size
    compared = 0 if step.reduction == steps.Reduction.REDUCE_SUM else size
    terms: dict[Term, float]
    if step.inner == 1:  # each run in memory ends in one result
        terms = {"reads": size, "products": size - compared, "weights": compared, "tables": step.result.size}
    else:
        terms = {"reads": size, "thresholds": compared, "pixels": size // step.inner}
    return _call(step, "reduce", size, terms, stand_in="average")


def _copy(step: steps.CopyStep, _: int) -> Workload:
    size, last = math.prod(axis.side for axis in step.axes), step.axes[-1]
    in_runs = (last.from_, last.to) == (1, 1) and step.indexed != len(step.axes) - 1
    terms: dict[Term, float] = {"writes": size, "pixels": size // last.side}
    if step.indexed < 0 and not in_runs:
        kernel = "transpose"
    elif size < step.result.size:
        kernel = "concat"
        terms["call"] = size / step.result.size  # its parts make one call together
    else:
        kernel = "transpose_flat" if in_runs and size == last.side else "select"
        terms["reads"] = 0 if in_runs else size  # the elements that are picked one by one
    moved = 2 * size * step.result.bytes // step.result.size
    return replace(_call(step, kernel, size, terms, stand_in="transpose"), tensor_bytes=moved)


def _embedding(step: steps.EmbeddingStep, _: int) -> Workload:
    size = step.result.size
    terms: dict[Term, float] = {"pixels": step.source.size, "weights": size if step.digits else 0}
    read = -(-step.weights.nbytes * min(step.source.size, step.rows) // step.rows)
    return replace(_call(step, "embedding", size, terms, stand_in="select"), weight_bytes=read)


def _matmul(step: steps.MatMulStep, _: int) -> Workload:
    macs = step.result.size * step.depth
    return replace(_call(step, "matmul", macs, {"products": macs, "reads": macs // step.width}), arithmetic="float")


def _attention(step: steps.AttentionStep, _: int) -> Workload:
    heads, widths = step.rows * step.heads, step.width + step.value_width
    scores = heads * step.queries * step.keys // (2 if step.causal else 1)
    terms: dict[Term, float] = {
        "products": scores * widths,
        "thresholds": scores,
        "reads": heads * (step.keys * widths + step.queries * step.width),
        "pixels": heads * (step.queries + 2 * step.keys),
    }
    return replace(_call(step, "attention", scores * widths, terms), arithmetic="int8")


def _tokens(step: steps.StandardizeStep | steps.TokensStep, _: int) -> Workload:
    size = step.source.size
    return _call(step, step.kind.name.lower(), size, {"reads": size, "pixels": size // step.width}, stand_in="average")


def _by_traffic(step: steps.Transform, _: int) -> Workload:
    size = step.source.size
    return _call(step, step.kind.name.lower(), size, {"reads": size}, stand_in="average")


#: A step of the schema is priced by the elements that it reads and writes, unless a later row says more.
_OTHERS: dict[type[Body], Callable[[Any, int], Workload]] = {
    **{kind: _by_traffic for kind in steps.Transform.__subclasses__() if kind.__module__ == steps.__name__},
    steps.PointwiseStep: _pointwise,
    Table: _table,
    Mean: lambda mean, vector_bytes: _average(mean.step, vector_bytes),
    steps.PoolStep: _pool,
    steps.AverageStep: _average,
    steps.ReduceStep: _reduce,
    steps.CopyStep: _copy,
    steps.EmbeddingStep: _embedding,
    steps.StandardizeStep: _tokens,
    steps.TokensStep: _tokens,
    steps.MatMulStep: _matmul,
    steps.AttentionStep: _attention,
}
