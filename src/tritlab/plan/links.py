"""A pointwise step as the chain of links that vector backends run. `tl_link` in csrc/core/steps.h describes them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tritlab.ir.expression import Term
from tritlab.ir.primitives import PRIMITIVES
from tritlab.plan.steps import SUMS, Buffer, Source, Type

_OWN = "affine subtract_from divide_into greater add_product clamp scale gelu load sum store quantize count end"
LINKS = {name: number for number, name in enumerate([*PRIMITIVES, *_OWN.split()])}

#: The link that does a primitive with its first two operands exchanged.
_EXCHANGED = {"subtract": "subtract_from", "divide": "divide_into", "less": "greater"}
_EXCHANGED |= {name: name for name in ("add", "multiply", "equal", "affine")}
_NAN = 0x7FC00000

#: The links that "gelu" stands for. An operand is "x", any "float", or the place of the link that made it.
_GELU: list[tuple[Any, ...]] = [
    *[("max", "float"), ("load", "x"), ("abs",), ("min", "float")],
    *[("affine", "float", "float"), *[("affine", 3, "float")] * 3, ("load", "float"), ("subtract", 3), ("multiply", 7)],
    *[("load", 3), ("affine", "float", "float"), *[("affine", 3, "float")] * 4],
    *[("divide_into", 10), ("multiply", 17), ("multiply", 3), ("subtract_from", 0)],
]


class _Link(NamedTuple):
    """An operand is a term, a result, or a number as C gets it. `made` is what the link leaves in the registers."""

    name: str
    operands: tuple[Term | Buffer | int, ...] = ()
    made: Term | None = None
    following: tuple[int, ...] = ()  # in rows of their own


class Chain:
    """The links for terms in order. `homes` has the register of each that is computed, should it need one."""

    def __init__(
        self,
        ordered: Sequence[Term],
        sources: Mapping[Term, Source],
        results: Mapping[Buffer, Term],
        homes: Mapping[Term, int],
    ) -> None:
        self._sums = next((term for term, source in sources.items() if source.buffer.port == SUMS), None)
        places: list[Term | Buffer] = [*sources, *results]
        self._slots = {place: slot for slot, place in enumerate(places)}
        self._sums_slot = self._slots[self._sums] if self._sums else 0
        if self._sums:
            homes = {**homes, self._sums: sources[self._sums].target}
        self._slots |= {term: len(places) + register for term, register in homes.items()}

        stores: dict[Term, list[_Link]] = {}
        for buffer, root in results.items():
            term, link = _storing(buffer, root)
            stores.setdefault(term, []).append(link)
        needed = set(stores)
        for term in reversed(ordered):
            if term in needed:
                needed.update(term.operands)

        self._links: list[_Link] = []
        self._held: Term | None = None
        for term in ordered:
            if term in needed and (term.operands or term is self._sums or term in stores):
                self._compute(term)
                self._links += stores.get(term, ())
        self._join_gelus()
        self._join_pairs()

    def encoded(self) -> np.ndarray:
        read, rows = self._read(), []
        for link in self._links:
            rows += [self._row(link), *np.reshape(link.following, (-1, 4)).tolist()]
            if link.made and link.made in read and link.name != "load":
                rows.append(self._row(_Link("store", (link.made,))))
        return np.array([*rows, self._row(_Link("end"))], np.uint32).view(np.int32)

    def may_overwrite(self, source: Term, result: Buffer) -> bool:
        """Tell whether a source has been read for the last time when a result is stored."""
        stored = next(index for index, link in enumerate(self._links) if result in link.operands)
        return not any(source in link.operands for link in self._links[stored:])

    def _compute(self, term: Term) -> None:
        name, operands = term.kind, term.operands
        if term is self._sums:
            self._links.append(_Link("sum", (), term))
        elif not operands:
            self._links.append(_Link("load", (term,), term))
        else:
            if self._held is not operands[0] and name in _EXCHANGED and self._held is operands[1]:
                name, operands = _EXCHANGED[name], (operands[1], operands[0], *operands[2:])
            elif self._held is not operands[0] and name == "affine" and self._held is operands[2]:
                name, operands = "add_product", (operands[2], *operands[:2])
            elif self._held is not operands[0]:
                self._links.append(_Link("load", operands[:1], operands[0]))
            self._links.append(_Link(name, operands[1:], term))
        self._held = term

    def _read(self) -> Counter[Term | None]:
        """Count the reads from memory."""
        return Counter(operand for link in self._links for operand in link.operands if isinstance(operand, Term))

    def _join_gelus(self) -> None:
        """Fuse each GELU. They make most of a transformer's links, which spend half their time loading and storing."""
        for start in reversed(range(len(self._links) - len(_GELU) + 1)):
            run = self._links[start : start + len(_GELU)]
            if [link.name for link in run] != [name for name, *_ in _GELU] or run[0].made is None:
                continue
            known: dict[str | int, Term | None] = {"x": run[0].made.operands[0], **dict(enumerate(x.made for x in run))}
            pairs = [
                pair
                for link, (_, *roles) in zip(run, _GELU, strict=True)
                for pair in zip(link.operands, roles, strict=True)
            ]
            inner = {link.made for link in run[:-1]} - {known["x"]}
            is_read = any(inner.intersection(link.operands) for link in self._links[start + len(run) :])
            if not is_read and all(_is_float(x) if role == "float" else x is known[role] for x, role in pairs):
                floats = [_bits(x) for x, role in pairs if role == "float" and isinstance(x, Term)]
                self._links[start : start + len(run)] = [_Link("gelu", (), run[-1].made, (*floats, 0, 0))]

    def _join_pairs(self) -> None:
        read, joined = self._read(), self._links[:1]
        for link in self._links[1:]:
            last = joined[-1]
            floats = {_is_float(operand) for operand in (*last.operands, *link.operands)}
            if last.made not in read and (last.name, link.name, floats) == ("max", "min", {True}):
                joined[-1] = _Link("clamp", (*last.operands, *link.operands), link.made)
            elif last.made not in read and (last.name, link.name, floats) == ("multiply", "affine", {False}):
                joined[-1] = _Link("scale", (*link.operands, *last.operands), link.made)
            else:
                joined.append(link)
        self._links = joined

    def _row(self, link: _Link) -> list[int]:
        if link.name == "sum":
            return [4 * LINKS["sum"] + 2, self._sums_slot, 0, 0]
        operands = [*link.operands, 0, 0, 0][:3]
        opcode = 4 * LINKS[link.name] + _is_float(operands[0]) + 2 * _is_float(operands[1])
        return [opcode, *map(self._number, operands)]

    def _number(self, operand: Term | Buffer | int) -> int:
        if isinstance(operand, int):
            return operand
        return self._slots[operand] if operand in self._slots else _bits(operand)


def _is_float(operand: Term | Buffer | int) -> bool:
    return isinstance(operand, int) or (isinstance(operand, Term) and operand.kind == "literal")


def _bits(literal: Term | Buffer) -> int:
    assert isinstance(literal, Term)
    return literal.number


def _storing(buffer: Buffer, root: Term) -> tuple[Term, _Link]:
    """Return the term from which a result is stored, and the link that does it. A quantizer's division is part of it.

    To quantize, a value is divided by half the scale, clamped to two floats, and rounded down. Then a number is
    added to each 16 bits, they are halved, and each byte is masked. The bounds, addend and mask follow the link.
    """
    if buffer.type != Type.UINT8:
        return root, _Link("store", (buffer,))
    low, high, spacing = buffer.levels.low, buffer.levels.high, buffer.levels.spacing
    is_counted, scale = high - low <= 2, np.float32(1)
    # A quotient that underflows has the same floor with half the scale, but for -0, which only a threshold at 0 shows.
    if root.kind == "divide" and 2.0**-100 < _literal_operand(root) < np.inf and (is_counted or spacing == 1):
        root, scale = root.operands[0], _literal_operand(root)
    if is_counted:  # a byte counts each level `spacing` times, and NaN is never reached
        middles = [level + spacing / 2 for level in range(low, high, spacing)] * spacing
        thresholds = [_least_reaching(float(scale), middle) for middle in middles]
        first, second = [*thresholds, _NAN][:2]
        return root, _Link("count", (buffer, first, second))
    half, limits = scale / np.float32(2), np.array([2 * low, 2 * high], np.float32)
    with np.errstate(over="ignore"):
        if root.kind == "min" and _literal_operand(root) / half > limits[0]:
            root, limits[1] = root.operands[0], min(limits[1], _literal_operand(root) / half)
        if root.kind == "max" and _literal_operand(root) / half <= limits[0]:
            root = root.operands[0]
    addend = (spacing - 2 * low) % 2**16 * 0x10001
    mask = -spacing % 2**8 * 0x1010101
    numbers = *limits.view(np.uint32).tolist(), addend, mask
    return root, _Link("quantize", (buffer, int(half.view(np.uint32))), following=numbers)


def _literal_operand(term: Term) -> np.float32:
    """Return the second operand if it alone is a literal, and else NaN."""
    first, second = term.operands
    is_alone = second.kind == "literal" and first.kind != "literal"
    return np.uint32(second.number if is_alone else _NAN).view(np.float32)


@lru_cache(maxsize=1024)
@np.errstate(all="ignore")
def _least_reaching(scale: float, threshold: float) -> int:
    """Return the bits of the least float whose quotient by `scale`, as rounded, is at least `threshold`."""

    def bits(rank: int) -> int:
        return rank if rank >= 0 else 2**31 - rank

    too_low, enough = -0x7F800000, 0x7F800000  # floats in order, from one infinity to the other
    while enough - too_low > 1:
        middle = (too_low + enough) // 2
        if np.uint32(bits(middle)).view(np.float32) / np.float32(scale) >= threshold:
            enough = middle
        else:
            too_low = middle
    return bits(enough)
