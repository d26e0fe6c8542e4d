"""A model's inputs and outputs in C: one array each way, or a structure of named arrays each way."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tritlab.export.c import text
from tritlab.ir.graph import Graph
from tritlab.ir.sides import vary
from tritlab.ir.structure import Structure

# Words of C and C++, and the lower-case macros of their libraries and compilers.
_RESERVED = re.compile(
    r"\d.*||align(as|of)|and(_eq)?|asm|auto|bit(and|or)|bool|break|case|catch|char(\d+_t)?|class|co_\w+|compl(ex)?"
    r"|concept|const(eval|expr|init|_cast)?|continue|decltype|default|delete|do(uble)?|\w+_cast|else|enum|errno|explicit"
    r"|export|extern|false|float|for|friend|goto|if|imaginary|inline|int|i386|linux|long|mutable|namespace|new|noexcept"
    r"|noreturn|not(_eq)?|nullptr|operator|or(_eq)?|private|protected|public|register|requires|restrict|return|short"
    r"|(un)?signed|sizeof|static(_assert)?|std(in|out|err)|struct|switch|template|this|thread_local|throw|true|try"
    r"|type(def|id|name|of|of_unqual)|union|unix|using|virtual|void|volatile|while|xor(_eq)?|\w+_t|math_errhandling"
)


@dataclass(frozen=True)
class _Port:
    member: str
    macro: str  # of its size
    dtype: str
    shape: tuple[int, ...]


class Interface:
    """The pieces of source that declare and pass a graph's tensors. Integers are int32, and booleans are bytes."""

    def __init__(self, graph: Graph, name: str, input_type: str) -> None:
        self._name, self._is_flat, self._lengths = name, graph.is_flat, graph.lengths
        self.tested_length = min(graph.lengths[0] + 4, graph.lengths[1]) if graph.lengths else None
        self._sides = {
            "input": self._ports(graph, "input", graph.input_structure, graph.inputs, input_type),
            "output": self._ports(graph, "output", graph.output_structure, [y.value for y in graph.outputs], "float32"),
        }

    def _ports(self, graph: Graph, side: str, structure: Structure, values: list[int], floats: str) -> list[_Port]:
        ports: list[_Port] = []
        for given, value in zip([side] if self._is_flat else structure.names(side), values, strict=True):
            word, tensor = text.plain_word(given), graph.types[value]
            member = f"{side}_{word}".rstrip("_") if _RESERVED.fullmatch(word) else word
            while True:
                stem = member if member.partition("_")[0] == side else f"{side}_{member}"
                macro = f"{self._name}_{stem}_size".upper()
                if all(member != port.member and macro != port.macro for port in ports):
                    break
                member += f"_{len(ports)}"
            dtype = floats if tensor.element == "float32" else str(tensor.element)
            ports.append(_Port(member, macro, dtype, tensor.shape[1:]))
        return ports

    def declarations(self) -> list[str]:
        """Return the header's lines: each tensor's size, and the structures if there are any."""
        lines = []
        if self._lengths:
            lines += [
                f"#define {self._name.upper()}_{end}_LENGTH {n}"
                for end, n in zip(("MIN", "MAX"), self._lengths, strict=True)
            ]
        for port in (*self._sides["input"], *self._sides["output"]):
            shape, size = "".join(f"[{side!r}]" for side in port.shape) or "one number", math.prod(port.shape)
            formula = f"(length) ({repr(size).replace('length', '(length)')})" if vary([size]) else f" {size}"
            lines.append(f"#define {port.macro}{formula} /* {shape} */")
        if not self._is_flat:
            for side, ports in self._sides.items():
                members = (f"    {_pointer(side, port)}{port.member};" for port in ports)
                lines += ["", "typedef struct {", *members, f"}} {self._name}_{side}s;"]
        return lines

    def fragments(self) -> dict[str, str]:
        """Return the parameters of `run` and the initializers of its `tl_port`s, for one input and for many."""
        fragments = (
            {"length_parameter": ", int length", "length": "length"}
            if self._lengths
            else {"length_parameter": "", "length": "0"}
        )
        for count, plural in ("one", ""), ("many", "s"):
            entries = []
            for side, ports in self._sides.items():
                parameter = side + (plural if self._is_flat else "s")
                kind = _pointer(side, ports[0]) if self._is_flat else f"const {self._name}_{side}s *"
                fragments[f"{count}_{side}{plural}"] = kind + parameter
                for port in ports:
                    array = parameter if self._is_flat else f"{parameter}->{port.member}"
                    entries.append(f"{{(void *){array}, TL_{port.dtype.replace('bool', 'uint8').upper()}}}")
            fragments[f"{count}_ports"] = ", ".join(entries)
        return fragments

    def self_test(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> dict[str, str]:
        """Return the example's arrays, its arguments to `run`, and its tests for a difference."""
        suffixes = [[""] if self._is_flat else [f"_{i}" for i in range(len(side))] for side in (inputs, outputs)]
        definitions = [text.array(f"input{suffix}", x) for suffix, x in zip(suffixes[0], inputs, strict=True)]
        differences = ""
        for suffix, port, y in zip(suffixes[1], self._sides["output"], outputs, strict=True):
            expected = y.view(np.uint32) if port.dtype == "float32" else y.astype(port.dtype)
            definitions.append(text.array(f"expected{suffix}", expected))
            definitions.append(
                f"static {text.element(port.dtype)} output{suffix}[{y.size if vary(port.shape) else port.macro}];\n"
            )
            differences += f" ||\n        memcmp(output{suffix}, expected{suffix}, sizeof output{suffix}) != 0"
        if not self._is_flat:
            for side, ends in zip(self._sides, suffixes, strict=True):
                arrays = ", ".join(side + suffix for suffix in ends)
                definitions.append(f"static const {self._name}_{side}s {side}s = {{{arrays}}};\n")
        arguments = "input, output" if self._is_flat else "&inputs, &outputs"
        counts = "1" if self.tested_length is None else f"1, {self.tested_length}"
        return {
            "known_answer": "\n".join(definitions),
            "arguments": arguments,
            "counts": counts,
            "differences": differences,
        }


def _pointer(side: str, port: _Port) -> str:
    return f"{'const ' if side == 'input' else ''}{text.element(port.dtype)} *"
