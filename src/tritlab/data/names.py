"""Deciding whether two spellings are the same name."""

import unicodedata
from collections.abc import Callable, Iterable
from typing import Any


def composed(name: Any) -> Any:
    """Return text with each accent joined to its letter, which macOS stores apart. Anything else stays as it is."""
    return unicodedata.normalize("NFC", name) if isinstance(name, str) else name


def fold(name: str) -> str:
    """Return the form in which column names are compared: without regard to case and spacing."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def essence(word: str) -> str:
    """Return what is left of a word without its case, width and full stop. A lone letter is a code, and is kept."""
    return composed(word) if len(composed(word)) < 2 else fold(word).removesuffix(".")


def respelled(names: Iterable[Any], known: Iterable[Any] = (), key: Callable[[Any], Any] = composed) -> list[Any]:
    """Return each name as `known` spells it, or else as it was first spelled."""
    own = dict.fromkeys(known)
    first = {key(name): name for name in reversed(own)}
    return [first.setdefault(key(name), name) if isinstance(name, str) and name not in own else name for name in names]
