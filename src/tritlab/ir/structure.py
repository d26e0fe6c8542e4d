"""How a program's tensors are nested in tuples, lists and dicts, on the way in and on the way out."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from tritlab.errors import InputError
from tritlab.ir.types import check

_MAX_DEPTH = 12
_Plain = bool | int | float | str | None


@dataclass(frozen=True)
class Structure:
    """A "tensor"; a "tuple", "list" or "dict" of parts; or a "fixed" value that the model was compiled with."""

    kind: str = "tensor"
    parts: tuple[Structure, ...] = ()
    keys: tuple[str | int, ...] = ()  # of a dict
    value: _Plain = None

    def __post_init__(self) -> None:
        check(self.kind in ("tensor", "fixed", "tuple", "list", "dict"), "its structure is of an unknown kind")
        check(
            isinstance(self.parts, tuple)
            and all(isinstance(part, Structure) for part in self.parts)
            and not (self.parts and self.kind in ("tensor", "fixed"))
            and isinstance(self.keys, tuple),
            "its structure is malformed",
        )
        check(all(isinstance(key, str | int) for key in self.keys), "a dict's keys must be text or integers")
        count = len(self.parts) if self.kind == "dict" else 0
        check(len(set(self.keys)) == len(self.keys) == count, "its keys are malformed")
        check(isinstance(self.value, _Plain), f"a {type(self.value).__name__} is neither a tensor nor a plain value")
        check(self._depth() <= _MAX_DEPTH, f"its tensors are nested past the limit of {_MAX_DEPTH} levels")

    @classmethod
    def of(cls, value: Any, is_tensor: Callable[[Any], bool]) -> Structure:
        """Return the structure of nested tensors."""
        if is_tensor(value):
            return cls()
        if isinstance(value, Mapping):
            return cls("dict", tuple(cls.of(part, is_tensor) for part in value.values()), tuple(value))
        if isinstance(value, tuple | list):
            return cls("tuple" if isinstance(value, tuple) else "list", tuple(cls.of(v, is_tensor) for v in value))
        return cls("fixed", value=value)

    def paths(self) -> list[tuple[str | int, ...]]:
        """Return the keys and places that lead to each tensor."""
        if self.kind == "tensor":
            return [()]
        return [(key, *path) for key, part in self._items() for path in part.paths()]

    def names(self, stem: str) -> list[str]:
        """Return a different name for each tensor: its keys, after `stem` unless the first is a word."""
        names: dict[str, None] = {}
        for path in self.paths():
            is_named = bool(path and isinstance(path[0], str) and path[0])
            name = "_".join(map(str, path if is_named else (stem, *path)))
            while name in names:
                name += "_"
            names[name] = None
        return list(names)

    def build(self, tensors: Iterator[Any]) -> Any:
        """Return the next tensors, nested."""
        if self.kind in ("tensor", "fixed"):
            return next(tensors) if self.kind == "tensor" else self.value
        parts = [part.build(tensors) for part in self.parts]
        if self.kind == "dict":
            return dict(zip(self.keys, parts, strict=True))
        return tuple(parts) if self.kind == "tuple" else parts

    def flatten(self, given: Any, where: str = "the input") -> list[Any]:
        """Return the tensors in what a caller gave. Fixed values may be left out of a dict, and off a tuple's end."""
        if self.kind == "tensor":
            return [given]
        if self.kind == "fixed":
            if not isinstance(given, _Plain) or given != self.value:
                raise InputError(f"{where} must be {self.value!r}, as it was when the model was compiled.")
            return []
        if not isinstance(given, Mapping if self.kind == "dict" else tuple | list):
            raise InputError(f"{where} must be {self._wanted()}, not {type(given).__name__}.")
        entries = dict(given.items() if isinstance(given, Mapping) else enumerate(given))
        parts = dict(self._items())
        if entries.keys() - parts.keys() or any(parts[key].paths() for key in parts.keys() - entries.keys()):
            has = f"the keys {', '.join(map(repr, entries))}" if self.kind == "dict" else f"{len(entries)} items"
            raise InputError(f"{where} must be {self._wanted()}, but it has {has if entries else 'nothing'}.")
        return [x for key in parts if key in entries for x in parts[key].flatten(entries[key], f"{where}[{key!r}]")]

    def _items(self) -> Iterator[tuple[str | int, Structure]]:
        return zip(self.keys or range(len(self.parts)), self.parts, strict=True)

    def _depth(self) -> int:
        return 1 + max((part._depth() for part in self.parts), default=0)

    def _wanted(self) -> str:
        if self.kind == "dict":
            return f"a dict with the keys {', '.join(map(repr, self.keys))}"
        return f"a {self.kind} of {len(self.parts)} items"


TENSOR = Structure()
