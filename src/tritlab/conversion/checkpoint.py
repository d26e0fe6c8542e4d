"""What a reader of checkpoints gives: a Llama's or a BitNet's settings, and its tensors one at a time."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tritlab.conversion.trits import Trits
from tritlab.errors import FileError, InputError
from tritlab.ir.language import Language
from tritlab.ir.ops import Table


@dataclass(frozen=True)
class Settings:
    layers: int
    hidden: int
    inner: int
    heads: int
    key_heads: int
    head_width: int
    vocabulary: int
    context: int
    eps: float
    activation: str
    #: The angle by which each pair of a head's channels, i and i + head_width / 2, turns from one token to the next.
    frequencies: np.ndarray
    has_inner_norms: bool  # before the last layers of attention and of the feed-forward part


@dataclass(frozen=True)
class Norm:
    gains: np.ndarray
    eps: float


@dataclass(frozen=True)
class Linear:
    weights: Trits | Table
    bias: np.ndarray | None = None
    norm: Norm | None = None  # of its own, on its input


class Checkpoint(ABC):
    """Modules go by their names in transformers, such as model.layers.0.mlp.up_proj."""

    source: str
    settings: Settings

    def __init__(self, source: str, names: Iterable[str]) -> None:
        self.source, self.unread = source, set(names)

    @abstractmethod
    def gains(self, module: str, width: int) -> np.ndarray:
        """Return the weight of a norm."""

    @abstractmethod
    def linear(self, module: str, outputs: int, inputs: int) -> Linear:
        """Return a layer of a block."""

    @abstractmethod
    def tables(self) -> tuple[Table, Linear]:
        """Return the embedding and the last layer, which may hold the same table."""

    @abstractmethod
    def wording(self) -> tuple[str | None, Language]:
        """Return any `tokenizer.json`, and how texts end and chats are written."""

    def check_shape(self, name: str, found: tuple[int, ...] | None, *shapes: tuple[int, ...]) -> None:
        """Mark a tensor as read. Raise an error if it is missing, or has none of these shapes."""
        if found is None:
            raise FileError(f"{self.source} has no tensor {name}.")
        if found not in shapes:
            raise FileError(f"{name} in {self.source} has the shape {found}, but its settings call for {shapes[0]}.")
        self.unread.discard(name)


def refusal(source: str, what: str, known: Iterable[object] = ()) -> InputError:
    """Return the error for something that would have to be guessed."""
    listed = ", ".join(map(str, known))
    hint = f" It knows {listed}." if listed else ""
    return InputError(f"cannot convert {source}: tritlab does not know {what}.{hint}")


def positive(source: str, name: str, value: Any, kind: type = int) -> Any:
    """Return a setting that must be a number above 0."""
    if value is None:
        raise FileError(f"{source} does not give {name}.")
    if type(value) not in (int, kind) or not 0 < value < 2**40:
        noun = "whole number" if kind is int else "number"
        raise FileError(f"{name} in {source} must be a {noun} above 0, not {value!r:.60}.")
    return value


def rotary_frequencies(base: float, width: int) -> np.ndarray:
    return base ** (-np.arange(0, width, 2) / width)
