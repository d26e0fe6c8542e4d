"""Values as C source. Names and labels that come from a user are escaped, so that they cannot become code."""

import re
import textwrap
import unicodedata
from collections.abc import Callable
from enum import IntEnum
from typing import Any

import numpy as np

from tritlab.ir.sides import Side
from tritlab.plan.steps import Body, Formulas, Step, Struct

# A model's header would hide one of these, or its file or CMake target would clash with another.
_TAKEN = re.compile(
    r"(\d|tl_|tritlab).*|std(align|arg|atomic|bit|bool|ckdint|def|int|io|lib|noreturn)|"
    r"|assert|complex|ctype|errno|fenv|float|inttypes|iso646|limits|locale|math|setjmp|signal|string|strings|tgmath"
    r"|threads|time|uchar|wchar|wctype|alloca|endian|features|memory|newlib|pthread|sched|unistd"
    r"|tl|main|example|all|clean|help|install|package|test"
)
_TYPES = {"bool": "uint8_t", "float32": "float"}  # any other is its name and "_t"
_MAX_NAME = 40
_ZEROS = ("0", "NULL", "{.low = 0}")


def identifier(name: str) -> str:
    """Return a prefix for a model's symbols, which is also safe as a file's name and as a CMake target."""
    word = plain_word(name)
    return f"model_{word}".rstrip("_") if _TAKEN.fullmatch(word) else word


def plain_word(name: str) -> str:
    """Return a name's letters and digits in lower-case ASCII, with one underscore for all that parts them."""
    plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode().lower()
    return "_".join(re.findall(r"[a-z0-9]+", plain))[:_MAX_NAME].rstrip("_")


def element(dtype: str) -> str:
    """Return C's name for a NumPy type."""
    return _TYPES.get(dtype, f"{dtype}_t")


def string(text: str) -> str:
    """Return a literal of the text's UTF-8. Octal escapes end after three digits, and "?" could begin a trigraph."""
    data = text.encode(errors="replace")
    return '"' + "".join(chr(b) if 32 <= b < 127 and chr(b) not in '"\\?' else f"\\{b:03o}" for b in data) + '"'


def comment(text: str) -> str:
    """Return a comment of one line, without the characters that could end it or join it to the next."""
    return "/* " + re.sub(r"[^A-Za-z0-9 _.,:;()\[\]+=-]", "_", text)[:110] + " */"


def number(value: Any) -> str:
    """Return a literal. Floats are hexadecimal, which no compiler rounds."""
    if not isinstance(value, float):
        return str(int(value))
    if np.isnan(value):
        return "NAN"
    if np.isinf(value):
        return "INFINITY" if value > 0 else "-INFINITY"
    return re.sub(r"\.?0*p", "p", value.hex()) + "f"


def array(name: str, values: np.ndarray) -> str:
    """Return the definition of a constant array."""
    formats: dict[str, Callable[[Any], str]] = {"uint32": "0x{:08X}u".format, "uint8": str}
    show = formats.get(values.dtype.name, number)
    items = [show(value) for value in values.ravel().tolist()]
    across = 116 // (max(map(len, items)) + 2)
    rows = (", ".join(items[start : start + across]) + "," for start in range(0, len(items), across))
    return f"static const {element(values.dtype.name)} {name}[{len(items)}] = {{\n    " + "\n    ".join(rows) + "\n};\n"


class Constants:
    """The constant data of one source file. Equal arrays are stored once."""

    def __init__(self, formulas: Formulas | None = None) -> None:
        self._formulas = formulas or Formulas()
        self.definitions: list[str] = []
        self._arrays: dict[tuple[str, bytes], str] = {}

    def define(self, name: str, struct: Struct) -> None:
        """Define a structure, and before it all that it points to."""
        body = textwrap.indent(",\n".join(self._members(name, struct)), "    ")
        self.definitions.append(f"static const {struct.c_name} {name} = {{\n{body},\n}};\n")

    def _members(self, name: str, struct: Struct) -> list[str]:
        """Return the members that are not zero, and the first in any case: C has no empty initializer."""
        given = [(key, self.initializer(f"{name}_{key}", value)) for key, value in struct.members()]
        nonzero = [(key, source) for key, source in given if source not in _ZEROS]
        return [f".{key} = {source}" for key, source in nonzero or given[:1]]

    def initializer(self, name: str, value: Any) -> str:
        """Return a value as source. What it points to is defined, under `name` unless it has been before."""
        match value:
            case None:
                return "NULL"
            case IntEnum():
                return f"TL_{value.name}"
            case Side():
                return number(self._formulas.name_of(value))
            case Formulas():
                return self.initializer(name, value.array())
            case np.ndarray():
                return self._shared(name, (value.dtype.name, value.tobytes()), lambda: array(name, value))
            case list():
                items = "".join(f"    {self._item(f'{name}_{i}', item)},\n" for i, item in enumerate(value))
                definition = f"static const {value[0].c_name} {name}[] = {{\n{items}}};\n"
                return self._shared(name, (value[0].c_name, items.encode()), lambda: definition)
            case Body():
                self.define(name, value)
                return f"&{name}"
            case Struct():
                return self._item(name, value)
        return number(value)

    def _item(self, name: str, struct: Struct) -> str:
        label = comment(struct.name) + " " if isinstance(struct, Step) else ""
        return label + "{" + ", ".join(self._members(name, struct)) + "}"

    def _shared(self, name: str, key: tuple[str, bytes], definition: Callable[[], str]) -> str:
        if key not in self._arrays:
            self._arrays[key] = name
            self.definitions.append(definition())
        return self._arrays[key]
