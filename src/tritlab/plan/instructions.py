"""A pointwise step's instructions and registers. They follow from its outline, which repeated blocks have in common."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import count
from typing import NamedTuple, TypeVar

import numpy as np

from tritlab.ir.expression import Expression, Term, in_order
from tritlab.ir.primitives import PRIMITIVES
from tritlab.ir.types import Levels
from tritlab.plan.links import Chain
from tritlab.plan.steps import NO_PORT, SUMS, Buffer, Grid, PointwiseStep, Source, Type

T = TypeVar("T")

_ARITIES = {name: primitive.arity for name, primitive in PRIMITIVES.items()} | {"affine": 3}
_OPCODES = {name: number for number, name in enumerate(_ARITIES)}


class Outline(NamedTuple):
    """What a step computes, without its buffers."""

    #: In turn, each with its operands: i for the result of the i-th, and ~i for the i-th source.
    expressions: tuple[tuple[Expression, tuple[int, ...]], ...]
    sources: tuple[tuple[bool, bool], ...]  # whether it is a layer's sums, and whether it needs a register
    results: tuple[tuple[int, Type, Levels | None], ...]  # each with its expression's place
    for_speed: bool


class Instructions(NamedTuple):
    """The parts of a `PointwiseStep` that an outline decides."""

    targets: dict[int, int]  # of the sources that are read, in their order
    literals: np.ndarray | None
    code: np.ndarray | None
    slots: list[int]  # of the results
    links: np.ndarray | None
    registers: int
    overwritable: set[int]  # the sources that have been read for the last time when the first result is stored
    work: float


@lru_cache(maxsize=256)
def instructions(outline: Outline) -> Instructions:
    given = [Term("argument", number=place) for place in range(len(outline.sources))]
    values: list[Term] = []
    for expression, operands in outline.expressions:
        values.append(expression(*(values[x] if x >= 0 else given[~x] for x in operands)))
    terms = _with_affines([values[place] for place, *_ in outline.results])
    roots = [terms[values[place]] for place, *_ in outline.results]
    ordered = in_order(roots)
    if not any(term.kind == "argument" for term in ordered):  # C has no empty array, so a step keeps a source
        ordered.insert(0, given[0])
    arguments = [term for term in ordered if term.kind == "argument"]
    literals = list(dict.fromkeys(term.number for term in ordered if term.kind == "literal"))

    # On the host, a source keeps its register, which then need not be loaded again with the same elements.
    kept = [*roots, *arguments] if outline.for_speed else roots
    registers = _Registers(len(arguments) + len(literals), ordered, kept)
    slots = {t: len(arguments) + literals.index(t.number) for t in ordered if t.kind == "literal"}
    slots |= {term: slot for slot, term in enumerate(arguments)}
    targets = {term.number: registers.take(term) if outline.sources[term.number][1] else -1 for term in arguments}
    code = []
    for term in ordered:
        if term.operands:
            register, read = registers.take(term), [slots[operand] for operand in term.operands]
            code.append([_OPCODES[term.kind], register, *read, *read[-1:] * (3 - len(read))])
            slots[term] = registers.first_slot + register
            registers.release(term.operands)
    links, needed, overwritable = None, registers.count, set()
    if outline.for_speed:
        results = [Buffer(size=0, type=kind, levels=Grid.of(levels)) for _, kind, levels in outline.results]
        if any(buffer.type == Type.INT32 for buffer in results):
            needed += len(results)
        homes = {term: slots[term] - registers.first_slot for term in ordered if term.operands}
        ports = (SUMS if outline.sources[place][0] else NO_PORT for place in targets)
        sources = (Source(Buffer(size=0, port=port), 0, [], t) for port, t in zip(ports, targets.values(), strict=True))
        chain = Chain(
            ordered, dict(zip(arguments, sources, strict=True)), dict(zip(results, roots, strict=True)), homes
        )
        links = chain.encoded()
        overwritable = {x.number for x in arguments if chain.may_overwrite(x, results[0])}
    return Instructions(
        targets,
        np.array(literals, np.uint32).view(np.float32) if literals else None,
        np.array(code, np.uint16) if code else None,
        [slots[root] for root in roots],
        links,
        needed,
        overwritable,
        sum(PRIMITIVES[t.kind].cost if t.kind in PRIMITIVES else 1.0 for t in ordered if t.operands),
    )


def _with_affines(roots: list[Term]) -> dict[Term, Term]:
    """Return a new term for each old one. A sum and a product that only it reads become one "affine" term."""
    ordered = in_order(roots)
    uses = Counter([*roots, *(operand for term in ordered for operand in term.operands)])
    terms: dict[Term, Term] = {}
    for term in ordered:
        terms[term] = Term(term.kind, tuple(terms[operand] for operand in term.operands)) if term.operands else term
        if term.kind != "add":
            continue
        for product, other in term.operands, term.operands[::-1]:
            if product.kind == "multiply" and uses[product] == 1:
                terms[term] = Term("affine", (*terms[product].operands, terms[other]))
    for root in roots:
        if root.kind == "literal":  # a result is stored from a whole piece
            terms[root] = Term("max", (root, root))
    return terms


class _Registers:
    """Hands out the lowest register whose term has been read for the last time."""

    def __init__(self, first_slot: int, ordered: list[Term], roots: list[Term]) -> None:
        self.first_slot = first_slot
        self.count = 0
        self._uses = Counter([*roots, *(operand for term in ordered for operand in term.operands)])
        self._held: dict[Term, int] = {}

    def take(self, term: Term) -> int:
        busy = set(self._held.values())
        register = self._held[term] = next(number for number in count() if number not in busy)
        self.count = max(self.count, register + 1)
        return register

    def release(self, operands: Sequence[Term]) -> None:
        for operand in operands:
            self._uses[operand] -= 1
            if not self._uses[operand]:
                self._held.pop(operand, None)


def interpret(step: PointwiseStep, given: Sequence[T], instruction: Callable[..., T]) -> list[T]:
    """Return a step's results in any domain, given its sources and literals there, and `instruction(name, *x)`."""
    slots, names = dict(enumerate(given)), list(_OPCODES)
    code = [] if step.code is None else step.code.tolist()
    for opcode, register, *operands in code:
        name = names[opcode]
        slots[len(given) + register] = instruction(name, *(slots[slot] for slot in operands[: _ARITIES[name]]))
    return [slots[result.slot] for result in step.results]


@np.errstate(all="ignore")
def evaluate(step: PointwiseStep, sources: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Return what a step's instructions make of the given values of its sources, before its results are stored."""

    def instruction(name: str, *x: np.ndarray) -> np.ndarray:
        return x[0] * x[1] + x[2] if name == "affine" else PRIMITIVES[name].apply(*x)

    literals = () if step.literals is None else step.literals
    return interpret(step, [*sources, *literals], instruction)
