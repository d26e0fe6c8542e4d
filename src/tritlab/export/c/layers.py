"""Choosing a layer's kernel for a microcontroller, and laying its weights out as that kernel reads them.

Each kernel's file in csrc/device/ tells its layout, its sums and its scratch memory.
"""

from dataclasses import dataclass

import numpy as np

from tritlab.ir.types import Levels
from tritlab.ir.window import Window
from tritlab.plan.steps import Body, Buffer, Geometry, Grid, Kind, LayerStep, Map, PoolStep, python_only

LANES = 16  # TL_LANES
MAX_BITS = 2**31 - 64  # in one layer's weights, which kernels count in an int

_HALF = 2**15  # the sums of a tile lie under this
_MAX_PANEL = 160  # elements, past which the halves kernel would take too much RAM


@dataclass(eq=False)
class DeviceLayer(Body):
    """A layer and the pooling after it, ready for one kernel. csrc/device/device.h tells what each field means."""

    input: Map
    output: Map
    window: Geometry
    rows: int
    columns: int
    pool_height: int
    pool_width: int
    groups: int
    inputs: int
    outputs: int
    depth: int
    weights: np.ndarray
    weight_levels: Grid
    bits: int
    limits: np.ndarray | None
    smallest: np.ndarray | None

    source: Buffer = python_only()
    result: Buffer = python_only()
    maps: int = python_only()  # each is a call of its own
    kernel: str = python_only()
    scratch: int = python_only()
    tile: int = python_only()  # the output pixels that it works on at once

    c_name, kind = "tl_device_layer", Kind.LAYER

    def reads(self) -> list[Buffer]:
        return [self.source]

    def writes(self) -> list[Buffer]:
        return [self.result]


def can_fuse(window: Window) -> bool:
    """Tell whether a pool's windows lie side by side, and one fits a tile."""
    side_by_side = window.size == window.stride and window.dilation == (1, 1) and window.padding[:2] == (0, 0)
    return side_by_side and window.size[0] * window.size[1] <= LANES


def prepare(layer: LayerStep, pool: PoolStep | None) -> DeviceLayer:
    """Return a layer of the plan, and the pooling that it takes over, for the fastest kernel."""
    op, source, sums, last = layer.op, layer.input, layer.output, pool or layer
    window, groups, levels = layer.window.window, layer.groups, source.levels.as_levels()
    inputs, outputs, depth = source.channels // groups, sums.channels // groups, op.weights.fan_in
    pool_size = pool.window.window.size if pool else (1, 1)
    taps = pool_size[0] * pool_size[1]
    smallest = pool.flip > 0 if pool and pool.flip is not None and pool.flip.any() else None

    filters = op.weights.unpack().reshape(sums.channels, inputs, -1).transpose(0, 2, 1).reshape(-1, depth)
    if smallest is not None:  # the smallest sum is the largest of the negated ones
        filters = np.where(smallest[:, None], -filters, filters)
    kernel = _choose(filters, op.weights.levels, levels, outputs, last.output.pixels * taps)
    weights, bits, surplus = _pack(kernel, filters, op.weights.levels)

    limits = None
    if levels:
        # An input byte is code - low, so a true sum is the kernel's, less its surplus, plus low * sum(w).
        limits = levels.low * filters.sum(axis=1, dtype=np.int64) - surplus
        if op.thresholds is not None and op.levels:
            limits = _limits(op.thresholds, op.levels, limits, smallest)
            limits = limits.clip(-1, _HALF - 1) if kernel in ("pairs", "halves") else limits
        limits = limits.astype(np.int32)

    whole = groups == 1 and window == Window((source.height, source.width), window.stride)
    scratch = {
        "pairs": 1296 + 48 * min(outputs, 32) + 4 * (depth + 3) + inputs + 3,
        "halves": 32 * depth + (32 + depth) * min(outputs, 32),
    }.get(kernel, 0 if whole else depth * (1 if levels else 4))
    return DeviceLayer(
        input=source,
        output=last.output,
        window=layer.window,
        rows=sums.height,
        columns=sums.width,
        pool_height=pool_size[0],
        pool_width=pool_size[1],
        groups=groups,
        inputs=inputs,
        outputs=outputs,
        depth=depth,
        weights=weights,
        weight_levels=layer.weight_levels,
        bits=bits,
        limits=limits,
        smallest=smallest,
        source=layer.source,
        result=last.result,
        maps=layer.maps,
        kernel=kernel,
        scratch=scratch,
        tile=LANES // taps if kernel in ("pairs", "halves") else 1,
    )


def digit_bits(levels: Levels) -> int:
    """Return the bits that hold one of the levels, so that none lies across two bytes."""
    return next(bits for bits in (1, 2, 4, 8) if levels.count <= 2**bits)


def _choose(filters: np.ndarray, weights: Levels | None, inputs: Levels | None, outputs: int, pixels: int) -> str:
    """Return the fastest kernel that takes a layer with this many `outputs` in a group, and sums in a channel."""
    if weights is None or inputs is None:
        return "floats"
    span, depth, trits = inputs.high - inputs.low, filters.shape[1], weights.peak == 1
    if trits and span <= 2 and 2 * depth < _HALF and outputs >= 4 and pixels >= 8:
        return "pairs"
    if pixels >= 8 and depth <= _MAX_PANEL:
        reach = max(np.maximum(sign * filters.astype(np.int64), 0).sum(axis=1).max() for sign in (-1, 1))
        if span * reach < _HALF // 2:
            return "halves"
    return "lanes" if trits and outputs >= 2 else "plain"


def _pack(kernel: str, filters: np.ndarray, levels: Levels | None) -> tuple[np.ndarray, int, np.ndarray | int]:
    """Return the stored weights, the bits of each, and by how much the kernel's sums exceed those over the bytes."""
    if levels is None:
        return filters, 0, 0
    if kernel == "pairs":
        digits = np.pad(filters % 3, [(0, 0), (0, -filters.shape[1] % 4)])
        return _stream(digits[:, 0::2] + 3 * digits[:, 1::2], 4), 2, 2 * (filters < 0).sum(axis=1)
    if kernel == "lanes":
        return _stream(filters.T + 1, 2), 2, 0
    bits = digit_bits(levels)
    digits = (filters.astype(np.int16) - levels.low) // levels.spacing
    return _stream(digits, bits), bits, _HALF // 2 if kernel == "halves" else 0


def _stream(digits: np.ndarray, bits: int) -> np.ndarray:
    """Pack digits from each byte's lowest bit up, and add the three bytes that reading a word may take."""
    each = 8 // bits
    flat = np.pad(digits.astype(np.uint8).ravel(), (0, -digits.size % each + 3 * each))
    return np.bitwise_or.reduce([flat[place::each] << np.uint8(bits * place) for place in range(each)])


def _limits(thresholds: np.ndarray, levels: Levels, offsets: np.ndarray, smallest: np.ndarray | None) -> np.ndarray:
    """Return the kernel's sums that must be exceeded, each as many times as it raises the output byte."""
    limits = thresholds.astype(np.int64) - 1
    if smallest is not None:  # s misses t just if -s exceeds -t, and the byte counts the misses down from the top
        limits = np.where(smallest[:, None], -thresholds.astype(np.int64), limits)
    limits = np.repeat(limits - offsets[:, None], levels.spacing, axis=1)
    return np.pad(limits, [(0, 0), (0, max(0, 2 - limits.shape[1]))], constant_values=2**30)
