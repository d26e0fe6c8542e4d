"""The `.trit` file: a graph as JSON, with its arrays as tensors. docs/reference/file-format.md describes it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import MISSING, astuple, fields, is_dataclass
from typing import Any

import numpy as np

from tritlab import disk, store
from tritlab.errors import FileError
from tritlab.ir import compact, compounds, deflated, ops, sides, version1
from tritlab.ir.expression import Expression
from tritlab.ir.graph import Graph, Node, Output
from tritlab.ir.language import Language
from tritlab.ir.preprocessing import Preprocessing
from tritlab.ir.structure import Structure
from tritlab.ir.types import InvalidGraphError, Levels, check, check_integers
from tritlab.ir.weights import Weights, byte_base, digits_per_byte
from tritlab.ir.window import Window

KIND, VERSION = "program", 2

# Class and field names are the format's own words: renaming one needs a new version and a migration.
_NAMES = {op: op.__name__ for op in ops.KINDS | ops.TABLES | compounds.KINDS}
_OPS = {name: op for op, name in _NAMES.items()}
_PARTS = {
    "levels": Levels,
    "weights": Weights,
    "table": ops.Table,
    "language": Language,
    "window": Window,
    "preprocessing": Preprocessing,
    "outputs": Output,
    **dict.fromkeys(["input_structure", "output_structure", "parts"], Structure),
}
_NAMED_BY = {Weights: "data", ops.Table: "codes"}  # the tensor by which later nodes name what they share


def dumps(graph: Graph, may_deflate: bool = True) -> bytes:
    """Return the bytes of a graph's file. Deflating never makes it larger."""
    contents = encode(graph)
    plain = store.dumps(KIND, VERSION, contents.body, contents.tensors)
    if not may_deflate or graph.language or len(plain) > deflated.LARGEST:
        return plain
    contents = deflated.deflate(contents)
    return min(plain, store.dumps(KIND, VERSION, contents.body, contents.tensors), key=len)


def bits_per_weight(levels: Levels) -> float:
    """Return what a weight on these levels takes in a file."""
    count, size = compact.word_for(byte_base(levels))
    return 8 * size / (count * digits_per_byte(levels))


def load(path: disk.StrPath) -> Graph:
    """Read a graph's file."""
    with opened(path) as graph:
        return graph


@contextmanager
def opened(path: disk.StrPath) -> Iterator[Graph]:
    """As `store.opened`. A language model's file is mapped, so that it takes no memory beside its packed weights."""
    with store.opened(path, KIND, VERSION, maps=lambda body: bool(body.get("language"))) as contents:
        yield decode(contents, str(path))


def encode(graph: Graph) -> store.Contents:
    """Return a graph as plain data and arrays."""
    writer = _Writer()
    nodes = [
        {"op": ops.handler(_NAMES, node.op, "the file format"), "name": node.name, "inputs": node.inputs}
        | writer.entry(node.op, str(value))
        for value, node in enumerate(graph.nodes)
    ]
    details = {
        f.name: writer.entry(getattr(graph, f.name), f.name) for f in fields(graph) if f.init and f.name != "nodes"
    }
    if graph.language is None:
        del details["language"]
    body = {**details, "expressions": [astuple(expression) for expression in writer.expressions], "nodes": nodes}
    return store.Contents(VERSION, body, writer.tensors)


def decode(contents: store.Contents, source: str) -> Graph:
    """Rebuild a graph of any version, and validate every shape and index in it."""
    store.check_version(source, contents.version, VERSION)
    with graph_errors(source), store.body_errors(source, KIND):
        contents = deflated.inflate(contents, source)
        body, tensors = dict(contents.body), dict(contents.tensors)
        if contents.version == 1:
            return version1.upgrade(body, tensors)
        reader = _Reader(
            tensors, [Expression(*_tuples(entry)) for entry in body.pop("expressions")], body.get("lengths")
        )
        nodes = tuple(map(reader.node, body.pop("nodes")))
        return reader.build(Graph, body, nodes=nodes)


@contextmanager
def graph_errors(source: object) -> Iterator[None]:
    """Turn an `InvalidGraphError` into a `FileError` that names the file."""
    try:
        yield
    except InvalidGraphError as error:
        raise FileError(f"{source} is not a valid program: {error}.") from error


class _Writer:
    def __init__(self) -> None:
        self.tensors: dict[str, np.ndarray] = {}
        self.expressions: dict[Expression, int] = {}
        self._weights: dict[Weights | ops.Table, str] = {}

    def entry(self, value: Any, key: str) -> Any:
        """Return a value as JSON. A field that has its default is left out."""
        if isinstance(value, np.ndarray):
            return self._array(value, key)
        if isinstance(value, bytes):
            return self._array(np.frombuffer(value, np.uint8), key)
        if isinstance(value, sides.Side):
            return {"side": value.coefficients}
        if isinstance(value, Weights | ops.Table):
            name = f"{key}.{_NAMED_BY[type(value)]}"
            if self._weights.setdefault(value, name) != name:
                return {"shared": self._weights[value]}
        if isinstance(value, Weights) and value.levels:
            base = byte_base(value.levels)
            digits, _ = compact.word_for(base)
            if digits > 1:
                words = self._array(compact.to_words(value.data, base), f"{key}.data")
                data = words | {"base": base, "length": len(value.data)}
                return {"shape": value.shape, "levels": self.entry(value.levels, key), "data": data}
        if isinstance(value, Expression):
            return self.expressions.setdefault(value, len(self.expressions))
        if isinstance(value, tuple):
            return tuple(self.entry(item, key) for item in value)
        if not is_dataclass(value):
            return value
        parts = ((f, getattr(value, f.name)) for f in fields(value))
        return {f.name: self.entry(part, f"{key}.{f.name}") for f, part in parts if not _is_default(part, f.default)}

    def _array(self, array: np.ndarray, key: str) -> dict[str, Any]:
        if palette := compact.to_palette(array):
            self.tensors[f"{key}.palette"], self.tensors[key] = palette
            return {"tensor": key, "palette": f"{key}.palette"}
        self.tensors[key] = array
        return {"tensor": key}


def _is_default(value: Any, default: Any) -> bool:
    return default is not MISSING and type(value) is type(default) and value == default


class _Reader:
    def __init__(self, tensors: dict[str, np.ndarray], expressions: list[Expression], lengths: Any) -> None:
        self._tensors = tensors
        self._expressions = expressions
        self._lengths = lengths
        self._weights: dict[str, Weights | ops.Table] = {}  # by their tensors' names

    def node(self, entry: dict[str, Any]) -> Node:
        entry = dict(entry)
        kind, name, inputs = entry.pop("op"), entry.pop("name"), entry.pop("inputs")
        check(kind in _OPS, f"it holds the operation {kind!r:.80}, which this tritlab does not know")
        return Node(self.build(_OPS[kind], entry), tuple(inputs), name)

    def build(self, cls: Any, entry: dict[str, Any], **known: Any) -> Any:
        return cls(**{key: self._part(key, value) for key, value in entry.items()}, **known)

    def _part(self, key: str, value: Any) -> Any:
        if key == "expression":
            check_integers("expression", (value,), 1, 0, len(self._expressions) - 1)
            return self._expressions[value]
        if key in ("outputs", "parts"):
            return tuple(self.build(_PARTS[key], dict(item)) for item in value)
        if key in ("weights", "table") and isinstance(value, dict):
            if "shared" in value:
                return self._weights[value["shared"]]
            name = value[_NAMED_BY[_PARTS[key]]]["tensor"]
            self._weights[name] = self.build(_PARTS[key], value)
            return self._weights[name]
        if key in ("shape", "starts") and isinstance(value, list | tuple):
            return tuple(map(self._side, value))
        if key == "tokenizer" and isinstance(value, dict):
            return self._array(value).tobytes()
        if key in ("start", "count"):
            return self._side(value)
        if isinstance(value, dict):
            return self.build(_PARTS[key], value) if key in _PARTS else self._array(value)
        check(key not in _PARTS or value is None, f"its {key} entry is malformed")
        return _tuples(value)

    def _array(self, entry: dict[str, Any]) -> np.ndarray:
        """Each tensor can be read only once, so that the file's size bounds the memory that its weights take."""
        stored = self._tensors.pop(entry["tensor"])
        if "palette" in entry:
            return compact.from_palette(self._tensors.pop(entry["palette"]), stored)
        return compact.from_words(stored, entry["base"], entry["length"]) if "base" in entry else stored

    def _side(self, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        check_integers("lengths", _tuples(self._lengths), 2, 1, 2**24)
        check_integers("side", _tuples(value["side"]), min(3, max(2, len(value["side"]))), -(2**32), 2**32)
        return sides.polynomial(value["side"], self._lengths[1])


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list | tuple) else value
