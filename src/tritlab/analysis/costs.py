"""What is counted of any model: the work, steps and space of each layer, for one input."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, fields, replace
from numbers import Integral
from typing import Any

from tritlab.errors import InputError, unknown

ARITHMETICS = ("float", "int8", "ternary", "binary")


@dataclass(frozen=True)
class Cost:
    """What one layer costs for one input. Where that depends on the input, it is the worst case.

    Args:
        name: What the report calls the layer.
        kind: The type of layer, such as "Conv2d".
        macs: Multiply-adds.
        comparisons: Comparisons, as in a ReLU, a max-pool or a tree.
        other_operations: Lone additions, divisions, exponentials and the like, counted as one each.
        steps: The longest chain of operations that wait for each other.
        parameters: The numbers that were learned.
        weight_bits: The width of a multiply-add's weight.
        input_bits: The width of a multiply-add's input.
        arithmetic: "float", or the narrowest of "int8", "ternary" and "binary" that holds both operands.
        weight_bytes: All that the layer stores. The default is its parameters at `weight_bits`.
        read_bytes: How much of that one input reads. The default is all of it.
        input_bytes: The size of the layer's input.
        output_bytes: The size of its output.
        live_bytes: All activations that are held while it runs. The default is its input and output.
        branching: Whether the input decides which operations run.
        uncounted: The names of operations that are missing from these counts.
    """

    name: str = ""
    kind: str = ""
    _: KW_ONLY
    macs: int = 0
    comparisons: int = 0
    other_operations: int = 0
    steps: int = 0
    parameters: int = 0
    weight_bits: int = 32
    input_bits: int = 32
    arithmetic: str = "float"
    weight_bytes: int = 0
    read_bytes: int = 0
    input_bytes: int = 0
    output_bytes: int = 0
    live_bytes: int = 0
    branching: bool = False
    uncounted: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for name in _NUMBERS:
            number = getattr(self, name)
            if not isinstance(number, Integral) or int(number) < 0:
                raise InputError(f"a layer's {name} must be a whole number from 0, not {number!r}.")
            object.__setattr__(self, name, int(number))
        if self.arithmetic not in ARITHMETICS:
            raise unknown("arithmetic", self.arithmetic, ARITHMETICS)
        settled = {
            "name": str(self.name),
            "branching": bool(self.branching),
            "uncounted": (self.uncounted,) if isinstance(self.uncounted, str) else tuple(self.uncounted),
            "weight_bytes": self.weight_bytes or -(-self.parameters * self.weight_bits // 8),
            "live_bytes": self.live_bytes or self.input_bytes + self.output_bytes,
        }
        settled["read_bytes"] = self.read_bytes or settled["weight_bytes"]
        for name, value in settled.items():
            object.__setattr__(self, name, value)

    @property
    def bit_operations(self) -> int:
        """The one-bit products that its multiplications hold: multiply-adds × weight bits × input bits."""
        return self.macs * self.weight_bits * self.input_bits

    @property
    def operations(self) -> int:
        """Its multiply-adds, comparisons and other operations together."""
        return self.macs + self.comparisons + self.other_operations

    @property
    def moved_bytes(self) -> int:
        """The fewest bytes that must pass between memory and the processor."""
        return self.read_bytes + self.input_bytes + self.output_bytes


_NUMBERS = [entry.name for entry in fields(Cost) if entry.type is int]
_SUMMED = [name for name in _NUMBERS if name not in ("steps", "live_bytes", "weight_bits", "input_bits")]


def together(name: str, kind: str, costs: Iterable[Cost], steps: int) -> Cost:
    """Return several costs as one layer, whose operands are those of most of its multiply-adds."""
    parts = list(costs) or [Cost()]
    sums: dict[str, Any] = {number: sum(getattr(part, number) for part in parts) for number in _SUMMED}
    return replace(
        max(parts, key=lambda part: (part.macs, part.parameters)),
        name=name,
        kind=kind,
        steps=steps,
        live_bytes=max(part.live_bytes for part in parts),
        branching=any(part.branching for part in parts),
        uncounted=tuple(dict.fromkeys(operation for part in parts for operation in part.uncounted)),
        **sums,
    )


@dataclass(frozen=True)
class Family:
    """A program space, and what is known of it."""

    space: str
    approximates: str = "not known"
    reuse: str = "not known"
    row: str | None = None  # of the thesis' Table 6.1


@dataclass(frozen=True)
class Count:
    """A whole model's costs."""

    layers: list[Cost]
    steps: int  # less than the layers' sum where they can run side by side
    family: Family
    space_is_known: bool = True

    @classmethod
    def in_turn(cls, layers: Iterable[Cost], family: Family) -> "Count":
        """Return the count of layers that each wait for the one before."""
        chain = list(layers)
        return cls(chain, sum(layer.steps for layer in chain), family)

    @property
    def uncounted(self) -> list[tuple[str, str]]:
        """Each operation that could not be counted, after its layer's name."""
        return [(layer.name, operation) for layer in self.layers for operation in layer.uncounted]

    def total(self, number: str) -> int:
        """Return the sum of one of the layers' numbers."""
        return sum(getattr(layer, number) for layer in self.layers)

    @property
    def live_bytes(self) -> int:
        return max((layer.live_bytes for layer in self.layers), default=0)


def reduction_steps(terms: int) -> int:
    """Return ⌈log₂ terms⌉, the height of a tree of pairwise sums."""
    return (max(int(terms), 1) - 1).bit_length()


def dot_steps(terms: int) -> int:
    """Return 1 + ⌈log₂ terms⌉: all products at once, and then their sum."""
    return 1 + reduction_steps(terms)
