"""Choosing a layer's kernel for a microcontroller, and laying its weights out as that kernel reads them.

Each kernel's file in csrc/device/ tells its layout, its sums and its scratch memory.
"""

from dataclasses import dataclass

import numpy as np

from tritlab.ir.types import Levels
from tritlab.ir.weights import largest_reachable_sum
from tritlab.ir.window import Window
from tritlab.plan import memory
from tritlab.plan.steps import Body, Buffer, Geometry, Grid, Kind, LayerStep, Map, PoolStep, python_only

LANES = 16  # TL_LANES
MAX_BITS = 2**31 - 256  # in one layer's weights, which kernels count in an int

#: The patches that each kernel takes at once, and the most channels.
SHAPES = {"pairs": (LANES, 32), "halves": (8, 64), "dots": (1, 32), "depthwise": (1, 64), "floats": (1, 16)}

_HALF = 2**15  # the sums of a tile lie under this
_HELIUM = {4: 64, 1: 32, 0: 0}  # the most channels, by the patches at once
_MAX_ROOMS = 8192  # bytes, past which the halves kernel would take too much RAM
_TERNARY = Levels(-1, 1)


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
    patch_bytes: int
    weights: np.ndarray
    weight_levels: Grid
    bits: int
    filter_bytes: int
    limits: np.ndarray | None
    surplus: np.ndarray | None
    smallest: np.ndarray | None
    narrow: int

    source: Buffer = python_only()
    result: Buffer = python_only()
    maps: int = python_only()  # each is a call of its own
    kernel: str = python_only()
    op_levels: Levels | None = python_only()  # of the weights, before they were laid out

    c_name, kind = "tl_device_layer", Kind.LAYER

    def reads(self) -> list[Buffer]:
        return [self.source]

    def writes(self) -> list[Buffer]:
        return [self.result]

    @property
    def tile(self) -> int:
        """The most output pixels that it works on at once, on any processor."""
        taps = self.pool_height * self.pool_width
        if self.kernel == "pairs" and taps == 1:
            return LANES
        patches = max(SHAPES[self.kernel][0], self._helium_patches)
        return 1 + -(-(patches - 1) // taps)

    @property
    def is_in_bytes(self) -> bool:
        """Whether the dots kernel takes four products at a time."""
        return self.bits == 2 and self.input.levels.high - self.input.levels.low <= 2

    @property
    def unread(self) -> int:
        """The pixels that it may have written before it has read the last of their windows."""
        reads_once = self.kernel in ("pairs", "dots") or self.outputs <= SHAPES[self.kernel][1]
        return int(self.pool_height * self.pool_width > 1) if reads_once and self.groups == 1 else self.tile

    def lead(self, pixel_bytes: int, unread: int) -> int:
        """Return how far before its input a result must begin, which is written up to `unread` pixels ahead."""
        pool = self.pool_height, self.pool_width
        return memory.sliding_lead(self.input, self.output, pixel_bytes, self.window, pool, unread)

    @property
    def scratch(self) -> int:
        """The bytes that it needs, on any processor."""
        patches, most = SHAPES[self.kernel]
        channels, staged = min(self.outputs, most), rounded_up(self.depth, 32)
        own = {
            "pairs": 1584 + 48 * channels + 4 * (self.depth + 3) + self.inputs + 6,
            "halves": 1408 + 16 * channels,
            "dots": 4 + staged * (1 if self.is_in_bytes else 2),
            "depthwise": self.filter_bytes + 8 * self.depth + 4,
        }.get(self.kernel, 0)
        if self.kernel != "pairs":
            own += self._shared_scratch(patches, most)
        patches = self._helium_patches
        return max(own, self._shared_scratch(patches, _HELIUM[patches]) + 32 + patches * staged)

    @property
    def _helium_patches(self) -> int:
        if self.kernel in ("depthwise", "floats"):
            return 0
        return 4 if self.rows * self.columns >= 4 else 1

    def _shared_scratch(self, patches: int, channels: int) -> int:
        return patches * (4 * rounded_up(min(self.outputs, channels), 4) + self.patch_bytes)


def can_fuse(window: Window) -> bool:
    """Tell whether a pool's windows lie side by side, and one fits a tile."""
    side_by_side = window.size == window.stride and window.dilation == (1, 1) and window.padding[:2] == (0, 0)
    return side_by_side and window.size[0] * window.size[1] <= LANES


def prepare(layer: LayerStep, pool: PoolStep | None, may_narrow: bool) -> DeviceLayer:
    """Return a layer of the plan, and the pooling that it takes over, for the fastest kernel."""
    op, source, sums = layer.op, layer.input, layer.output
    last = pool or layer
    window, groups, levels = layer.window.window, layer.groups, source.levels.as_levels()
    inputs, outputs, depth = source.channels // groups, sums.channels // groups, op.weights.fan_in
    pool_size = pool.window.window.size if pool else (1, 1)
    smallest = pool.flip > 0 if pool and pool.flip is not None and pool.flip.any() else None

    filters = op.weights.unpack().reshape(sums.channels, inputs, -1).transpose(0, 2, 1).reshape(-1, depth)
    if smallest is not None:  # the smallest sum is the largest of the negated ones
        filters = np.where(smallest[:, None], -filters, filters)
    is_whole = groups == 1 and window == Window((source.height, source.width), window.stride)
    lies_in_place = is_whole or (window.size == (1, 1) and not any(window.padding))
    patch_bytes = 0 if lies_in_place else rounded_up(depth * (1 if levels else 4), 4) + 4
    pixels = last.output.pixels * pool_size[0] * pool_size[1]
    kernel = _choose(op.weights.levels, levels, (groups, inputs, outputs), depth, pixels, patch_bytes)
    if kernel == "depthwise":
        groups, inputs, outputs, patch_bytes = 1, groups, groups, 0
    weights, weight_levels, bits, filter_bytes = _pack(kernel, filters, op.weights.levels)
    surplus = 2 * (filters < 0).sum(axis=1) if kernel == "pairs" else None

    limits, narrow = None, False
    if levels:
        # An input byte is the quantized value minus low, so a true sum is the kernel's plus low * sum(w).
        limits = levels.low * filters.sum(axis=1, dtype=np.int64)
        if op.thresholds is not None and op.levels:
            limits = _limits(op.thresholds, op.levels, limits, smallest)
            if surplus is not None:
                limits = limits.clip(-1 - surplus[:, None], _HALF - 1 - surplus[:, None])
        else:
            narrow = may_narrow and largest_reachable_sum(filters, levels) < _HALF
        limits = limits.astype(np.int32)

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
        patch_bytes=patch_bytes,
        weights=weights,
        weight_levels=Grid.of(weight_levels),
        bits=bits,
        filter_bytes=filter_bytes,
        limits=limits,
        surplus=None if surplus is None else surplus.astype(np.uint16),
        smallest=smallest,
        narrow=narrow,
        source=layer.source,
        result=last.result,
        maps=layer.maps,
        kernel=kernel,
        op_levels=op.weights.levels,
    )


def digit_bits(count: int) -> int:
    """Return the bits that hold one of `count` digits, so that none lies across two bytes."""
    return next(bits for bits in (1, 2, 4, 8) if count <= 2**bits)


def rounded_up(count: int, unit: int) -> int:
    return -(-count // unit) * unit


def _choose(
    weights: Levels | None,
    inputs: Levels | None,
    widths: tuple[int, int, int],
    depth: int,
    pixels: int,
    patch_bytes: int,
) -> str:
    """Return the fastest kernel. `widths` are the groups, and each group's input and output channels."""
    groups, channels, outputs = widths
    if weights is None or inputs is None:
        return "floats"
    if groups > 1 and channels == outputs == 1:
        return "depthwise"
    if weights.peak == 1 and inputs.high - inputs.low <= 2 and 2 * depth < _HALF and outputs >= 4 and pixels >= 8:
        return "pairs"
    suits_halves = weights.peak == 1 and outputs >= 6 and pixels >= 6
    return "halves" if suits_halves and SHAPES["halves"][0] * patch_bytes <= _MAX_ROOMS else "dots"


def _pack(kernel: str, filters: np.ndarray, levels: Levels | None) -> tuple[np.ndarray, Levels | None, int, int]:
    """Return the stored weights, the levels and the bits of their digits, and the bytes of a filter."""
    if levels is None:
        return filters, None, 0, 0
    if kernel == "depthwise":
        taps = np.pad(filters.T.astype(np.int8), [(0, 0), (0, -len(filters) % 4)])
        return np.ascontiguousarray(taps), levels, 8, taps.shape[1]
    if kernel == "floats":
        bits = digit_bits(levels.count)
        return _stream((filters.astype(np.int16) - levels.low) // levels.spacing, bits), levels, bits, 0
    levels = _TERNARY if levels.peak == 1 else Levels(min(levels.low, 0), max(levels.high, 0))
    bits = max(2, digit_bits(levels.count))
    word_bits = 8 if kernel == "pairs" else 32
    filled = np.pad(filters.astype(np.int16), [(0, 0), (0, -filters.shape[1] % (word_bits // bits))])
    stream = np.pad(_stream(filled - levels.low, bits), (0, 16))
    words = stream if kernel == "pairs" else stream.view("<u4")
    return words, levels, bits, filled.shape[1] * bits // 8


def _stream(digits: np.ndarray, bits: int) -> np.ndarray:
    """Pack digits from each byte's lowest bit up."""
    each = 8 // bits
    flat = np.pad(digits.astype(np.uint8).ravel(), (0, -digits.size % each))
    return np.bitwise_or.reduce([flat[place::each] << np.uint8(bits * place) for place in range(each)])


def _limits(thresholds: np.ndarray, levels: Levels, offsets: np.ndarray, smallest: np.ndarray | None) -> np.ndarray:
    """Return the kernel's sums that must be exceeded, each as many times as it raises the output byte."""
    limits = thresholds.astype(np.int64) - 1
    if smallest is not None:  # s misses t just if -s exceeds -t, and the byte counts the misses down from the top
        limits = np.where(smallest[:, None], -thresholds.astype(np.int64), limits)
    limits = np.repeat(np.sort(limits - offsets[:, None]), levels.spacing, axis=1)
    return np.pad(limits, [(0, 0), (0, max(0, 2 - limits.shape[1]))], constant_values=2**30)
