"""The step of each operation that is not pointwise, once its source and its result have their places."""

import math
from typing import Any

import numpy as np

from tritlab.ir import compounds, ops
from tritlab.ir.sides import vary
from tritlab.ir.types import Levels
from tritlab.ir.weights import Weights, digit_table, digits_per_byte, largest_reachable_sum
from tritlab.ir.window import Window
from tritlab.plan import steps
from tritlab.plan.steps import Bits, Buffer, CopyAxis, Geometry, Grid, Map, Step
from tritlab.plan.target import Target
from tritlab.plan.views import View

_MAX_INSPECTED = 2**19  # weights
_LONG_FILTER = 256


def map_of(view: View) -> Map:
    """Return one row of a view of shape (rows, channels, [height,] width)."""
    _, channels, *sides = view.shape
    return Map(channels, math.prod(sides[:-1]), sides[-1], view.buffer.levels)


def layer(op: ops.Layer, source: Buffer, result: Buffer, x: Map, y: Map, window: Window) -> Step:
    weights, inputs = op.weights, x.levels.as_levels()
    body = steps.LayerStep(
        source,
        result,
        input=x,
        output=y,
        maps=result.size // y.size,
        window=Geometry.of(window),
        groups=op.groups if isinstance(op, ops.Conv) else 1,
        weights=weights.data,
        weight_levels=Grid.of(weights.levels),
        digits=digits_per_byte(weights.levels) if weights.levels else 0,
        largest_sum=_largest_sum(weights, inputs) if inputs else 0,
        thresholds=op.thresholds,
        falls=None,
        pool=None,
        epilogue=None,
        op=op,
        varies=vary([x.height, x.width]),
    )
    return Step(body, units=0, macs=weights.fan_in * result.size)


def _largest_sum(weights: Weights, inputs: Levels) -> int:
    """Return a bound on the sums. It is tightened where that is cheap and may let a kernel use 8 or 16 bits."""
    bound = weights.largest_sum(inputs)
    if weights.size > _MAX_INSPECTED or not any(limit <= bound < 4 * limit for limit in (2**7 - 1, 2**15 - 1)):
        return bound
    if inputs.low == -inputs.high and weights.fan_in >= _LONG_FILTER:
        return min(bound, weights.norm_bound * inputs.peak)
    return largest_reachable_sum(weights.unpack().reshape(weights.shape[0], -1), inputs)


def pool_body(op: ops.MaxPool, x: View, y: View, flip: np.ndarray | None = None) -> steps.PoolStep:
    return steps.PoolStep(x.buffer, y.buffer, map_of(x), map_of(y), Geometry.of(op.window), flip)


def pool(op: ops.MaxPool, x: View, y: View, target: Target) -> Step:
    source, result = map_of(x), map_of(y)
    flip = np.zeros(source.channels + target.slack, np.uint8) if source.levels.spacing else None
    if flip is not None and op.smallest is not None:
        flip[: source.channels] = op.smallest * 0xFF
    pixels = y.buffer.size // result.channels
    cost = 0.03 * pixels * max(result.pixel_bytes, steps.SLACK) * math.prod(op.window.size)
    return Step(pool_body(op, x, y, flip), pixels, cost=cost)


def average(op: ops.AveragePool | ops.Mean, x: View, y: View) -> Step:
    body = steps.AverageStep(x.buffer, y.buffer, map_of(x), map_of(y), None, None)
    if isinstance(op, ops.AveragePool):
        body.bounds, body.divisors = np.concatenate([op.rows, op.columns]), np.ascontiguousarray(op.divisors)
    return Step(body, y.buffer.size // body.output.channels, cost=0.1 * x.buffer.size)


def reduction(op: ops.Reduce, x: View, y: View) -> Step:
    length = x.shape[op.axis]
    kind = steps.Reduction[f"REDUCE_{op.kind.upper()}"]
    body = steps.ReduceStep(x.buffer, y.buffer, kind, length, inner=x.strides[op.axis] if length > 1 else y.buffer.size)
    return Step(body, y.buffer.size, cost=0.1 * x.buffer.size)


def embedding(op: ops.Embedding, x: View, y: View) -> Step:
    (rows, width), levels = op.weights.shape, op.weights.levels
    digits = digits_per_byte(levels) if levels else 0
    table = np.pad(digit_table(levels), [(0, 0), (0, 8 - digits)]) if levels else None
    body = steps.EmbeddingStep(x.buffer, y.buffer, rows, width, op.weights.data, table, digits)
    return Step(body, x.buffer.size, cost=0.2 * y.buffer.size)


def table(op: ops.TableRows | ops.TableProduct, x: View, y: View) -> Step:
    own, looks_up = op.table, isinstance(op, ops.TableRows)
    tokens, (strips, blocks, _) = y.buffer.size // y.shape[-1], own.scales.shape
    arrays: Any = own.codes, own.scales, own.offsets, own.factors
    body = steps.TableStep(x.buffer, y.buffer, looks_up, tokens, *own.shape, own.bits, own.block, own.zero, *arrays)
    if looks_up:
        return Step(body, tokens, cost=2.0 * y.buffer.size)
    scratch = int(tokens) * (4 + blocks * (4 + 2 * own.block))
    macs = tokens * own.size
    return Step(body, strips, scratch, cost=0.02 * macs, macs=macs)


def standardize(op: compounds.Standardize, x: View, y: View) -> Step:
    body = steps.StandardizeStep(x.buffer, y.buffer, x.shape[-1], op.eps)
    return Step(body, x.buffer.size // body.width, cost=0.3 * x.buffer.size)


def tokens(x: View, codes: View, peaks: View) -> Step:
    body = steps.TokensStep(x.buffer, codes.buffer, peaks.buffer, x.shape[-1])
    return Step(body, peaks.buffer.size, cost=0.2 * x.buffer.size)


def _operand(x: View) -> steps.Operand:
    row, head, token = (stride if side > 1 else 0 for side, stride in zip(x.shape[:3], x.strides, strict=False))
    return steps.Operand(x.buffer, x.start, x.batch_stride, row, head, token)


def matmul(a: View, b: View, y: View) -> Step:
    (rows, matrices, height, width), depth = y.shape, a.shape[3]
    body = steps.MatMulStep(_operand(a), _operand(b), y.buffer, rows, matrices, height, depth, width)
    macs = y.buffer.size * depth
    return Step(body, rows * matrices * height, cost=0.03 * macs, macs=macs)


def attention(op: compounds.Attention, inputs: list[View], y: View, target: Target) -> Step:
    q, k, v, *masks = inputs
    mask = masks[0] if masks else q  # which is not read unless the step is `masked`
    rows, heads, queries, value_width = y.shape
    _, key_heads, keys, width = k.shape
    body = steps.AttentionStep(
        *(_operand(q), _operand(k), _operand(v), _operand(mask)),
        result=y.buffer,
        rows=rows,
        queries=queries,
        keys=keys,
        heads=heads,
        sharing=heads // key_heads,
        width=width,
        value_width=value_width,
        masked=bool(masks),
        causal=op.causal,
        key_peak=float(op.key_peak(width)),
        scale=op.score_scale(width),
    )
    scores = rows * heads * queries * keys
    macs = scores * (width + value_width)
    scratch = attention_scratch(int(keys), width, value_width, target)
    return Step(body, rows * heads, scratch, cost=0.01 * macs + 0.5 * scores, macs=macs)


def attention_scratch(keys: int, width: int, value_width: int, target: Target, is_cached: bool = False) -> int:
    """Return room for a head's keys and values in 16 bits, their peaks, and the queries that are worked on at once."""
    at_once, unit = (6, 32) if target.for_speed else (1, 2)
    keys, width, value_width = (-(-side // unit) * unit for side in (keys, width, value_width))
    token = (0 if is_cached else 2 * width + 2 * value_width + 8) + (8 if target.for_speed else 0)
    return keys * token + at_once * (6 * keys + 2 * width + 4 * value_width)


def copy(x: View, y: View, picking: ops.Select | None = None) -> Step:
    """Return the step that fills the view y from x. Their shapes differ only along the axis of `picking`."""
    axes, indexed = [CopyAxis(1, x.batch_stride, y.batch_stride)], -1
    for axis in y.order:
        side, source, result = y.shape[axis], x.strides[axis], y.strides[axis]
        outer = axes[-1]
        continues_outer = outer.from_ == side * source and outer.to == side * result
        can_merge = continues_outer and len(axes) - 1 not in (0, indexed)
        if picking and axis == picking.axis:
            indexed = len(axes)
            axes.append(CopyAxis(side, source, result))
        elif side > 1 and can_merge:
            axes[-1] = CopyAxis(outer.side * side, source, result)
        elif side > 1:
            axes.append(CopyAxis(side, source, result))
    if len(axes) == 1:
        axes.append(CopyAxis(1, 1, 1))
    indices, fill = (picking.indices, picking.fill) if picking else (None, 0)
    body = steps.CopyStep(x.buffer, y.buffer, x.start, y.start, axes, indexed, indices, Bits(fill))
    lines = math.prod(axis.side for axis in axes[:-1])
    return Step(body, lines, cost=lines * (5 + axes[-1].side * (0.1 if axes[-1].from_ == 1 else 0.6)))
