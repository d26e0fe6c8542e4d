"""The steps that the C core runs. These classes are the schema of csrc/core/steps.h, which tells what each field means.

A field is a number, another structure, a pointer to an array or to a `Body`, which may be None, or a list, which is a
pointer and a count. `binary` lays them out for the extension, and the C export writes them as source.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from enum import IntEnum
from functools import cache
from typing import Annotated, Any, ClassVar, NewType

import numpy as np

from tritlab.ir import ops
from tritlab.ir.sides import Side
from tritlab.ir.types import Levels, TensorType, check
from tritlab.ir.window import Window

Offset = NewType("Offset", int)  # a ptrdiff_t
Bits = NewType("Bits", int)  # a uint32_t
Count = Annotated[int, "tl_count"]  # the only kind of field that may follow the length

SLACK = 64
MAX_SOURCES = 16
PAGE_TOKENS = 64
NO_PORT, SUMS = -1, -2
FIRST_FORMULA, MAX_FORMULAS, TERMS = -0x7FFFFFFF, 0x100000, 4


class Type(IntEnum):
    FLOAT32, FLOAT64, UINT8, INT32, INT64, INT8, INT16 = range(7)


class Kind(IntEnum):
    LAYER, POINTWISE, POOL, AVERAGE, REDUCE, COPY, EMBEDDING, TABLE, STANDARDIZE, TOKENS, MATMUL, ATTENTION = range(12)


class Caching(IntEnum):
    UNCACHED, WRITES_CACHE, READS_CACHE = range(3)


class Reduction(IntEnum):
    REDUCE_SUM, REDUCE_MAX, REDUCE_ARGMAX = range(3)


@dataclass(eq=False)
class Struct:
    """A structure that C knows by the name `c_name`."""

    c_name: ClassVar[str]

    def members(self) -> Iterator[tuple[str, Any]]:
        """Yield C's members in order, each with its value."""
        for member in fields(self):
            if member.metadata.get("in_c", True):
                value = getattr(self, member.name)
                yield member.name.rstrip("_"), value
                if isinstance(value, list):
                    yield f"{member.name}_count", len(value)


def python_only(**options: Any) -> Any:
    """Return a field that C does not have."""
    return field(metadata={"in_c": False}, **options)


@dataclass(eq=False)
class Grid(Struct):
    low: int = 0
    high: int = 0
    spacing: int = 0

    c_name = "tl_levels"

    @staticmethod
    @cache
    def of(levels: Levels | None) -> Grid:
        return Grid(levels.low, levels.high, levels.spacing) if levels else Grid()

    def as_levels(self) -> Levels | None:
        return Levels(self.low, self.high, self.spacing) if self.spacing else None


@dataclass(eq=False, kw_only=True)
class Buffer(Struct):
    constant: np.ndarray | None = None
    offset: Offset = Offset(0)  # which `memory.place` sets
    port: int = NO_PORT
    size: Count
    type: Type = Type.FLOAT32
    levels: Grid = field(default_factory=lambda: Grid.of(None))

    c_name = "tl_buffer"

    @classmethod
    def of(cls, tensor: TensorType, port: int = NO_PORT) -> Buffer:
        """Return room for a tensor. A bool is a quantized value on the levels 0 and 1."""
        levels = Levels(0, 1) if tensor.element == "bool" else tensor.levels
        kind = Type.UINT8 if levels else Type[str(tensor.element).upper()]
        return cls(port=port, size=tensor.size, type=kind, levels=Grid.of(levels))

    @property
    def in_arena(self) -> bool:
        return self.constant is None and self.port == NO_PORT

    @property
    def bytes(self) -> int:
        return self.size * {Type.UINT8: 1, Type.INT16: 2}.get(self.type, 4)


@dataclass(eq=False)
class Map(Struct):
    channels: Count
    height: Count
    width: Count
    levels: Grid

    c_name = "tl_map"

    @property
    def pixels(self) -> int:
        return self.height * self.width

    @property
    def size(self) -> int:
        return self.channels * self.pixels

    @property
    def pixel_bytes(self) -> int:
        return self.channels * (1 if self.levels.spacing else 4)


@dataclass(eq=False)
class Geometry(Struct):
    height: int
    width: int
    stride_y: int
    stride_x: int
    dilation_y: int
    dilation_x: int
    top: int
    left: int
    window: Window = python_only()

    c_name = "tl_window"

    @classmethod
    def of(cls, window: Window) -> Geometry:
        return cls(*window.size, *window.stride, *window.dilation, *window.padding[:2], window)


@dataclass(eq=False)
class Body(Struct):
    """What a step of one kind holds."""

    kind: ClassVar[Kind]
    #: The bytes of its runner, as arm-none-eabi-gcc 12.2 builds it at -O2 for a Cortex-M4 with its FPU.
    code_bytes: ClassVar[int]

    def reads(self) -> list[Buffer]:
        raise NotImplementedError

    def writes(self) -> list[Buffer]:
        raise NotImplementedError


@dataclass(eq=False)
class Transform(Body):
    """A step from one buffer to another."""

    source: Buffer
    result: Buffer

    def reads(self) -> list[Buffer]:
        return [self.source]

    def writes(self) -> list[Buffer]:
        return [self.result]


@dataclass(eq=False)
class Axis(Struct):
    side: Count
    stride: Count

    c_name = "tl_axis"


@dataclass(eq=False)
class Source(Struct):
    buffer: Buffer
    start: Count
    axes: list[Axis]
    target: int

    c_name = "tl_source"


@dataclass(eq=False)
class Result(Struct):
    buffer: Buffer
    slot: int

    c_name = "tl_result"


@dataclass(eq=False)
class PointwiseStep(Body):
    sources: list[Source]
    literals: np.ndarray | None  # float32
    literals_count: int
    code: np.ndarray | None  # uint16, (instructions, 5)
    instructions: int
    results: list[Result]
    row: int
    piece: int
    links: np.ndarray | None  # int32, (any, 4)
    registers: int
    work: float = python_only()  # on one element, in additions
    #: On the host, the sources whose place the first result may take, if no later step reads them.
    spent: list[Buffer] = python_only()

    c_name, kind = "tl_pointwise_step", Kind.POINTWISE

    def reads(self) -> list[Buffer]:
        return [source.buffer for source in self.sources]

    def writes(self) -> list[Buffer]:
        return [result.buffer for result in self.results]

    @property
    def size(self) -> int:
        return self.results[0].buffer.size


@dataclass(eq=False)
class PoolStep(Transform):
    input: Map
    output: Map
    window: Geometry
    flip: np.ndarray | None  # uint8

    c_name, kind, code_bytes = "tl_pool_step", Kind.POOL, 1164


@dataclass(eq=False)
class LayerStep(Transform):
    input: Map
    output: Map
    maps: Count
    window: Geometry
    groups: int
    weights: np.ndarray
    weight_levels: Grid
    digits: int
    largest_sum: int
    thresholds: np.ndarray | None
    falls: np.ndarray | None
    pool: PoolStep | None
    epilogue: PointwiseStep | None
    op: ops.Layer = python_only()
    varies: bool = False
    repeats: int = 0
    decodes: bool = False
    mapped: bool = False

    c_name, kind = "tl_layer_step", Kind.LAYER

    def reads(self) -> list[Buffer]:
        return [self.source, *(self.epilogue.reads() if self.epilogue else ())]

    def writes(self) -> list[Buffer]:
        return self.epilogue.writes() if self.epilogue else [self.result]


@dataclass(eq=False)
class AverageStep(Transform):
    input: Map
    output: Map
    bounds: np.ndarray | None  # int32
    divisors: np.ndarray | None  # float32

    c_name, kind, code_bytes = "tl_average_step", Kind.AVERAGE, 612


@dataclass(eq=False)
class ReduceStep(Transform):
    reduction: Reduction
    length: Count
    inner: Count

    c_name, kind, code_bytes = "tl_reduce_step", Kind.REDUCE, 668


@dataclass(eq=False)
class CopyAxis(Struct):
    side: Count
    from_: Count
    to: Count

    c_name = "tl_copy_axis"


@dataclass(eq=False)
class CopyStep(Transform):
    source_start: Count
    result_start: Count
    axes: list[CopyAxis]
    indexed: int
    indices: np.ndarray | None  # int32
    fill: Bits

    c_name, kind, code_bytes = "tl_copy_step", Kind.COPY, 912


@dataclass(eq=False)
class EmbeddingStep(Transform):
    rows: int
    width: int
    weights: np.ndarray
    digit_table: np.ndarray | None  # int8
    digits: int

    c_name, kind, code_bytes = "tl_embedding_step", Kind.EMBEDDING, 436


@dataclass(eq=False)
class TableStep(Transform):
    looks_up: bool
    tokens: Count
    rows: int
    width: int
    bits: int
    block: int
    zero: int
    codes: np.ndarray  # uint16
    scales: np.ndarray  # int16
    offsets: np.ndarray | None  # int16
    factors: np.ndarray  # float32

    c_name, kind = "tl_table_step", Kind.TABLE


@dataclass(eq=False)
class StandardizeStep(Transform):
    width: int
    eps: float

    c_name, kind, code_bytes = "tl_standardize_step", Kind.STANDARDIZE, 880


@dataclass(eq=False)
class TokensStep(Transform):
    peaks: Buffer
    width: Count

    c_name, kind, code_bytes = "tl_tokens_step", Kind.TOKENS, 516

    def writes(self) -> list[Buffer]:
        return [self.result, self.peaks]


@dataclass(eq=False)
class Operand(Struct):
    buffer: Buffer
    start: Count
    input: Count
    row: Count
    head: Count
    token: Count

    c_name = "tl_operand"


@dataclass(eq=False)
class MatMulStep(Body):
    a: Operand
    b: Operand
    result: Buffer
    rows: Count
    matrices: Count
    height: Count
    depth: Count
    width: Count

    c_name, kind, code_bytes = "tl_matmul_step", Kind.MATMUL, 444

    def reads(self) -> list[Buffer]:
        return [self.a.buffer, self.b.buffer]

    def writes(self) -> list[Buffer]:
        return [self.result]


@dataclass(eq=False)
class AttentionStep(Body):
    q: Operand
    k: Operand
    v: Operand
    mask: Operand
    result: Buffer
    rows: Count
    queries: Count
    keys: Count
    heads: int
    sharing: int
    width: int
    value_width: int
    masked: bool
    causal: bool
    key_peak: float
    scale: float
    caching: Caching = Caching.UNCACHED
    place: int = 0
    head_bytes: int = 0

    c_name, kind, code_bytes = "tl_attention_step", Kind.ATTENTION, 2096

    def reads(self) -> list[Buffer]:
        return [operand.buffer for operand in (self.q, self.k, self.v, self.mask)]

    def writes(self) -> list[Buffer]:
        return [self.result]


#: A result that may lie over a source, that source, and by how many bytes the result must then begin earlier.
Lead = tuple[Buffer, Buffer, int]


@dataclass(eq=False)
class Step(Struct):
    kind: Kind = field(init=False)
    body: Body
    units: Count
    scratch: int = 0
    cost: float = 0.0
    name: str = python_only(default="")  # of the module that it begins with
    macs: int = python_only(default=0)
    leads: list[Lead] = python_only(default_factory=list)

    c_name = "tl_step"

    def __post_init__(self) -> None:
        self.kind = self.body.kind


class Formulas:
    """The counts that follow the length. They are collected as a plan's steps are written, and go after them."""

    def __init__(self) -> None:
        self._places: dict[tuple[int, ...], int] = {}

    def name_of(self, count: int) -> int:
        """Return what C holds for a count."""
        if not isinstance(count, Side):
            return count
        place = self._places.setdefault(count.coefficients, len(self._places))
        fits = len(count.coefficients) <= TERMS and max(map(abs, count.coefficients)) < 2**63
        check(fits and place < MAX_FORMULAS, f"a tensor follows the length along more than {TERMS - 1} axes")
        return FIRST_FORMULA + place

    def array(self) -> np.ndarray | None:
        rows = [(*terms, *[0] * (TERMS - len(terms))) for terms in self._places]
        return np.array(rows, np.int64) if rows else None


@dataclass(eq=False)
class Plan(Struct):
    steps: list[Step]
    arena_bytes: Offset
    output_bytes: Offset
    shortest: int = 0
    longest: int = 0
    formulas: Formulas = field(default_factory=Formulas)
    takes_any: bool = False
    page_bytes: int = python_only(default=0)  # of a decoder's cache

    c_name = "tl_plan"
