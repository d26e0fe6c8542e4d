"""A pointwise step as a C function, a *map*, written in the primitives of csrc/device/maps.h."""

import math
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from tritlab.ir.expression import Term, in_order
from tritlab.plan.instructions import interpret
from tritlab.plan.steps import Buffer, PointwiseStep, Source, Type

_ELEMENTS = {Type.FLOAT32: "tl_float", Type.UINT8: "uint8_t", Type.INT16: "tl_int16", Type.INT32: "tl_int32"}


@dataclass(frozen=True)
class Map:
    """A C function whose arguments are the step's sources, results and literals, and a range of elements.

    Steps that differ only in those arguments share one.
    """

    parameters: str
    body: str
    work: int  # the loads, primitives and stores of one element
    can_fail: bool

    def definition(self, name: str) -> str:
        return f"static TL_APART int {name}({self.parameters}) {{\n{self.body}}}\n"


def map_of(step: PointwiseStep, input_type: str, in_band: Collection[Buffer] = (), unit: int = 0) -> Map:
    """Return a step's function, which takes multiples of `unit` elements. Buffers `in_band` begin at the first."""
    run = math.gcd(step.size, unit, *(source.axes[-1].side for source in step.sources if len(source.axes) > 1))
    parameters, places, lines = [], [], []
    names: dict[Term, str] = {}
    for i, source in enumerate(step.sources):
        buffer = source.buffer
        is_given = buffer.port >= 0 and buffer.type == Type.FLOAT32 and buffer not in in_band
        kind = Type.UINT8 if is_given and input_type == "uint8" else buffer.type
        parameters.append(f"const {_ELEMENTS[kind]} *x{i}")
        start = "(i - first)" if buffer in in_band else _place(source)
        places.append(f"const {_ELEMENTS[kind]} *from{i} = x{i} + {start};")
        element = f"from{i}[{_times('j', source.axes[-1].stride)}]"
        value = element if kind == Type.FLOAT32 else f"(float)({element} + {buffer.levels.low})"
        lines.append(f"const float s{i} = tl_opaque({value});")
        if is_given and kind == Type.FLOAT32:
            lines.append(f"if (!tl_is_finite(s{i})) return TL_NOT_FINITE;")

    roots = _results(step)
    terms = in_order(roots)
    for term in terms:
        names[term] = f"{'s' if term.kind == 'argument' else 'k'}{term.number}"
        if term.operands:
            operands = [*(names[x] for x in term.operands), "0", "0"][:3]
            names[term] = f"v{len(lines)}"
            lines.append(f"const float {names[term]} = tl_do_{term.kind}({', '.join(operands)});")
    for i, (buffer, root) in enumerate(zip(step.writes(), roots, strict=True)):
        parameters.append(f"{_ELEMENTS[buffer.type]} *y{i}")
        places.append(f"{_ELEMENTS[buffer.type]} *to{i} = y{i} + {'(i - first)' if buffer in in_band else 'i'};")
        lines += _storing(buffer, f"to{i}[j]", names[root])

    literals = [f"const float k{t.number} = tl_opaque(literals[{t.number}]);" for t in terms if t.kind == "literal"]
    unread = [f"(void)s{i};" for i in range(len(step.sources)) if f"s{i}" not in names.values()]
    inner = [f"for (int j = 0; j < {run}; j++) {{", *_indented([*lines, *unread]), "}"]
    outer = [f"for (int i = first; i < end; i += {run}) {{", *_indented([*places, *inner]), "}"]
    body = _indented([*(literals or ["(void)literals;"]), *outer, "return TL_OK;"])
    parameters += ["const float *literals", "int first", "int end"]
    can_fail = any("return" in line for line in lines)
    return Map(", ".join(parameters), "".join(f"{line}\n" for line in body), len(lines), can_fail)


def _indented(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def _times(index: str, stride: int) -> str:
    return {0: "0", 1: index}.get(stride, f"{index} * {stride}")


def _place(source: Source) -> str:
    """Return where a source's element `i` lies, which begins a run."""
    parts, below = [str(source.start)] if source.start else [], 1
    for depth, axis in reversed(list(enumerate(source.axes))):
        index = "i" if below == 1 else f"i / {below}"
        if depth:
            index += f" % {axis.side}"
        if axis.stride:
            parts.append(_times(index, axis.stride))
        below *= axis.side
    return f"({' + '.join(parts) or 0})"


def _results(step: PointwiseStep) -> list[Term]:
    """Return the results as terms, in which a literal is known by its place."""
    literals = np.empty(0, np.float32) if step.literals is None else step.literals
    given = [Term("argument", number=i) for i in range(len(step.sources))]
    given += [Term("literal", number=i) for i in range(len(literals))]
    roots = interpret(step, given, lambda name, *operands: Term(name, operands))

    def without_relu(term: Term) -> Term:
        """An unsigned quantizer clamps negative values to 0 anyway, so a ReLU before it can go."""
        match term:
            case Term("divide", (Term("max", (x, Term("literal") as bound)), Term("literal") as scale)):
                if literals[bound.number] == 0 and 0 < literals[scale.number] < np.inf:
                    return Term("divide", (x, scale))
        return term

    return [
        without_relu(root) if y.type == Type.UINT8 and y.levels.low >= 0 else root
        for y, root in zip(step.writes(), roots, strict=True)
    ]


def _storing(buffer: Buffer, element: str, value: str) -> list[str]:
    levels = buffer.levels
    if buffer.type == Type.FLOAT32:
        return [f"{element} = {value};"]
    if buffer.type == Type.INT32:
        return [f"if (!tl_is_exact({value})) return TL_OUT_OF_RANGE;", f"{element} = (int32_t){value};"]
    if (levels.low, levels.spacing) == (0, 1):
        return [f"{element} = tl_unsigned_code_of({value}, {levels.high});"]
    return [f"{element} = tl_code_of({value}, {levels.low}, {levels.high}, {levels.spacing});"]
