"""A language model's table of tokens, with a scale for each block of a row, and the two operations that read it."""

from dataclasses import dataclass

import numpy as np

from tritlab.ir.ops.base import Op, check_rows
from tritlab.ir.types import TensorType, check, check_array, check_integers

# csrc/kernels/scalar/strips.h has the same numbers.
STRIP, ROUND = 16, 32
_OFFSET_UNIT = 16  # an offset spans many levels, and would leave the scale few digits
_TOKEN_PEAK, _LEAST_PEAK = np.float32(16383), np.float32(2.0**-40)

_BITS = (2, 3, 4, 5, 6, 8)
_ROWS_AT_ONCE = 64 * STRIP
_SCALE_PEAK = 32767


def _planes(bits: int) -> list[tuple[int, int]]:
    """Return the bits of a value's low part and of any high part, each with the bits below it."""
    low = max(width for width in (2, 4, 8) if width <= bits)
    return [(low, 0), (bits - low, low)] if bits > low else [(low, 0)]


@dataclass(frozen=True, eq=False)
class Table:
    """Weights ((q - zero) · scale + 16 · offset) · factor, with a scale and an offset for each `block` of a row.

    `codes` holds the quantized values q. Kernels read it where it lies, so it is stored in strips of 16 rows. For each
    round of 32 columns, a strip has `bits` lines of 16 rows by two neighbouring columns. A number in a line holds
    several pairs of columns, from its lowest bits up. Values of 3, 5 or 6 bits have their low 2 or 4 bits in the first
    lines, and the rest in the others.
    """

    shape: tuple[int, int]
    zero: int
    codes: np.ndarray  # uint16, (strips, rounds, bits, 16, 2)
    scales: np.ndarray  # int16, (strips, blocks, 16)
    factors: np.ndarray  # float32, (strips, 16)
    offsets: np.ndarray | None = None  # as the scales

    def __post_init__(self) -> None:
        check_integers("table's shape", self.shape, 2, 1, 2**24)
        check(np.ndim(self.codes) == 5 and np.ndim(self.scales) == 3, "its table is malformed")
        strips, rounds, blocks = -(-self.shape[0] // STRIP), -(-self.shape[1] // ROUND), self.scales.shape[1]
        check_array("codes", self.codes, np.uint16, *((strips, rounds, bits, STRIP, 2) for bits in _BITS))
        check_integers("zero", (self.zero,), 1, 0, 2**self.bits - 1)
        check(any(blocks * size == rounds * ROUND for size in (16, 32, 64, 128, 256)), "its blocks are malformed")
        check_array("factors", self.factors, np.float32, (strips, STRIP))
        for each in (self.scales, *([] if self.offsets is None else [self.offsets])):
            check_array("scales and offsets", each, np.int16, (strips, blocks, STRIP))

    @classmethod
    def pack(cls, codes: np.ndarray, bits: int, zero: int, scales: np.ndarray, offsets: np.ndarray | None) -> "Table":
        """Store bytes of (rows, columns), and floats of (rows, blocks). The floats are rounded to 16 bits."""
        rows, columns = codes.shape
        padded = np.pad(codes, [(0, -rows % STRIP), (0, -columns % ROUND)], constant_values=zero)
        pairs = padded.reshape(-1, STRIP, padded.shape[1] // ROUND, ROUND // 2, 2)
        lines = np.zeros((len(pairs), pairs.shape[2], bits, STRIP, 2), np.uint16)
        for width, below in _planes(bits):
            for pair in range(ROUND // 2):
                line, shift = divmod(pair * width, 16)
                part = (pairs[:, :, :, pair] >> below & (2**width - 1)).astype(np.uint16)
                lines[:, :, below + line] |= part.transpose(0, 2, 1, 3) << shift
        given = [scales] if offsets is None else [scales, offsets / _OFFSET_UNIT]
        floats = np.pad(given, [(0, 0), (0, -rows % STRIP), (0, 0)])
        factors = (np.abs(floats).max(axis=(0, 2)) / _SCALE_PEAK).astype(np.float32)
        whole = np.rint(floats / np.where(factors, factors, 1)[:, None]).clip(-_SCALE_PEAK, _SCALE_PEAK)
        first, *others = whole.reshape(len(floats), len(pairs), STRIP, -1).swapaxes(2, 3).astype(np.int16, order="C")
        return cls((rows, columns), zero, lines, first, factors.reshape(-1, STRIP), *others)

    @classmethod
    def joined(cls, parts: list["Table"]) -> "Table":
        """Return the rows of tables of one kind, of which all but the last are whole strips."""
        names = ["codes", "scales", "factors", *([] if parts[0].offsets is None else ["offsets"])]
        arrays = (np.concatenate([getattr(part, name) for part in parts]) for name in names)
        return cls((sum(part.shape[0] for part in parts), parts[0].shape[1]), parts[0].zero, *arrays)

    @property
    def bits(self) -> int:
        return int(self.codes.shape[2])

    @property
    def block(self) -> int:
        return int(self.codes.shape[1] * ROUND // self.scales.shape[1])

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    def parts(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray | None, np.ndarray]:
        """Return some rows' integers as (rows, blocks, block), and their scales, offsets and factors."""
        strips, places = np.divmod(rows, STRIP)
        lines = self.codes[strips, :, :, places]
        codes = np.zeros((*lines.shape[:2], ROUND // 2, 2), np.int32)
        for width, below in _planes(self.bits):
            line, shift = np.divmod(np.arange(ROUND // 2) * width, 16)
            codes |= (lines[:, :, below + line] >> shift[:, None] & (2**width - 1)) << below
        integers = (codes - self.zero).reshape(len(rows), self.scales.shape[1], self.block)
        offsets = None if self.offsets is None else self.offsets[strips, :, places] * np.int32(_OFFSET_UNIT)
        return integers, self.scales[strips, :, places], offsets, self.factors[strips, places]


@dataclass(frozen=True, eq=False)
class TableRows(Op):
    """The row of a table that each index names, along a new last axis. A run stops at a bad index."""

    table: Table

    def output(self, indices: TensorType) -> TensorType:
        check(isinstance(self.table, Table) and indices.element == "int32", "it needs a table and integers")
        return TensorType((*indices.shape, self.table.shape[1]))

    @np.errstate(all="ignore")
    def apply(self, indices: np.ndarray) -> np.ndarray:
        check_rows(indices, self.table.shape[0])
        integers, scales, offsets, factors = self.table.parts(indices.ravel())
        whole = integers * scales[:, :, None] + (0 if offsets is None else offsets[:, :, None])
        rows = (whole.astype(np.float32) * factors[:, None, None]).reshape(indices.size, -1)
        return rows[:, : self.table.shape[1]].reshape(*indices.shape, -1)


@dataclass(frozen=True, eq=False)
class TableProduct(Op):
    """Each token's products with all rows of a table.

    A token is rounded to integers of up to 16,383 on its own scale, with ties to even. Each block's exact sum is
    rounded to float32, multiplied by its scale and added in turn, and then its sum of inputs times any offset.
    """

    table: Table

    multiplies = True

    def output(self, x: TensorType) -> TensorType:
        check(isinstance(self.table, Table), "it needs a table")
        x.check_floats()
        x.check_axis(len(x.shape) - 1)
        check(x.shape[-1] == self.table.shape[1], f"it takes vectors of {self.table.shape[1]}, not {x.shape[1:]}")
        return x.with_side(len(x.shape) - 1, self.table.shape[0])

    def work(self, *inputs: TensorType) -> float:
        return self.table.shape[1]

    @np.errstate(all="ignore")
    def apply(self, x: np.ndarray) -> np.ndarray:
        (rows, width), tokens = self.table.shape, x.reshape(-1, x.shape[-1])
        peaks = np.maximum(np.abs(tokens).max(axis=1, keepdims=True), _LEAST_PEAK)
        whole = np.rint(np.fmax(tokens * (_TOKEN_PEAK / peaks), -_TOKEN_PEAK)).astype(np.float64)
        blocks = np.pad(whole, [(0, 0), (0, -width % ROUND)]).reshape(len(tokens), -1, self.table.block)
        y = np.zeros((len(tokens), rows), np.float32)
        for first in range(0, rows, _ROWS_AT_ONCE):
            totals = y[:, first : first + _ROWS_AT_ONCE]
            integers, scales, offsets, factors = self.table.parts(first + np.arange(totals.shape[1]))
            for block, inputs in enumerate(blocks.swapaxes(0, 1)):
                totals += (inputs @ integers[:, block].T).astype(np.float32) * scales[:, block]
                if offsets is not None:
                    totals += inputs.sum(axis=1, keepdims=True).astype(np.float32) * np.float32(offsets[:, block])
            totals *= factors
        return (y * (peaks / _TOKEN_PEAK)).reshape(*x.shape[:-1], rows)
