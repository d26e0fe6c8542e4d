"""The user's inputs, read once and held in stacks of one shape. Padding is cut off, so that no statistic sees it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tritlab.compression.arguments import arguments_of
from tritlab.errors import InputError
from tritlab.quant.example import Example, map_tensors, own_example, run_example, tensors_in

MOST_BYTES, MOST_INPUTS = 2**30, 50_000

_MASK = "attention_mask"


def extent(batch: Example) -> int:
    """Return the elements of a batch's first tensor, such as its tokens. A model's work grows with them."""
    return next(tensors_in(batch)).numel()


def count(batch: Example) -> int:
    """Return a batch's number of inputs."""
    return len(next(tensors_in(batch)))


def rows_of(batch: Example, rows: Any) -> Example:
    """Return some inputs of a batch."""
    picked: Example = map_tensors(lambda x: x[rows], batch)
    return picked


@dataclass(frozen=True)
class Samples:
    """Some rows of each stack. `first` is the user's first batch as it came, padding and all."""

    stacks: list[Example]
    rows: list[np.ndarray]
    first: Example

    @classmethod
    def read(cls, batches: Iterable[Any], model: nn.Module) -> "Samples":
        """Take batches until they end, or until there are `MOST_INPUTS` inputs or `MOST_BYTES` bytes."""
        parts: defaultdict[str, list[Example]] = defaultdict(list)
        first, cuts, inputs, size = None, False, 0, 0
        for batch in _iterate(batches):
            given = own_example(arguments_of(batch, model), model)
            if first is None:
                first, cuts = given, _takes_any_length(model, given)
            for part in _unpadded(given) if cuts else [given]:
                parts[repr(map_tensors(lambda x: (x.shape[1:], x.dtype), part))].append(part)
            inputs, size = inputs + count(given), size + sum(x.nbytes for x in tensors_in(given))
            if inputs >= MOST_INPUTS or size >= MOST_BYTES:
                break
        if first is None or inputs < 2:
            raise InputError(f"batches must hold two or more inputs, and better hundreds, but holds {inputs}.")
        stacks = [_joined(parts.pop(shape)) for shape in list(parts)]
        return cls(stacks, [np.arange(count(stack)) for stack in stacks], rows_of(first, slice(8)))

    def __len__(self) -> int:
        return sum(map(len, self.rows))

    @property
    def extents(self) -> np.ndarray:
        """The `extent` of one input of each stack."""
        return np.array([extent(stack) // count(stack) for stack in self.stacks])

    @property
    def mean_extent(self) -> float:
        return float(np.average(self.extents, weights=[len(rows) for rows in self.rows]))

    def split(self, size: int) -> tuple["Samples", "Samples"]:
        """Return a random part with this many inputs, and the rest."""
        is_taken = np.random.default_rng(0).permutation(len(self)) < size
        masks = np.split(is_taken, np.cumsum([len(rows) for rows in self.rows])[:-1])
        taken = [rows[mask] for rows, mask in zip(self.rows, masks, strict=True)]
        rest = [rows[~mask] for rows, mask in zip(self.rows, masks, strict=True)]
        return Samples(self.stacks, taken, self.first), Samples(self.stacks, rest, self.first)

    def parts(self, size: int) -> list[tuple[int, np.ndarray]]:
        """Return all inputs as the rows of stacks, in parts of about the extent of `size` average inputs."""
        parts = []
        for stack, (rows, share) in enumerate(zip(self.rows, self.extents / self.mean_extent, strict=True)):
            if len(rows):
                pieces = min(len(rows), int(np.ceil(len(rows) * share / size)))
                parts += [(stack, part) for part in np.array_split(rows, pieces)]
        return parts

    def batch(self, part: tuple[int, np.ndarray]) -> Example:
        return rows_of(self.stacks[part[0]], part[1])

    def batches(self, size: int) -> list[Example]:
        return [self.batch(part) for part in self.parts(size)]

    def draw(self, size: int, random: np.random.Generator) -> Example:
        """Return a random batch of about the extent of `size` average inputs."""
        shares = self.extents * [len(rows) for rows in self.rows]
        stack = random.choice(len(shares), p=shares / shares.sum())
        wanted = max(1, round(size * self.mean_extent / self.extents[stack]))
        return rows_of(self.stacks[stack], random.permutation(self.rows[stack])[:wanted])


def _iterate(batches: Iterable[Any]) -> Iterator[Any]:
    if isinstance(batches, Tensor | np.ndarray | Mapping):
        return iter([batches])
    if isinstance(batches, str) or not (isinstance(batches, Iterable) or hasattr(batches, "__getitem__")):
        raise InputError(f"batches must be an iterable of batches, such as a DataLoader, not {type(batches).__name__}.")
    return iter(batches)


def _joined(parts: Sequence[Example]) -> Example:
    columns = (torch.cat(column) for column in zip(*map(tensors_in, parts), strict=True))
    stack: Example = map_tensors(lambda _: next(columns), parts[0])
    return stack


def _mask_of(batch: Example) -> Tensor | None:
    mask = batch.get(_MASK) if isinstance(batch, Mapping) else None
    return mask if isinstance(mask, Tensor) and mask.dim() == 2 else None


def _cut(batch: Example, width: int, length: int) -> Example:
    short: Example = map_tensors(lambda x: x[:, :length] if x.shape[1:2] == (width,) else x, batch)
    return short


def _takes_any_length(model: nn.Module, batch: Example) -> bool:
    mask = _mask_of(batch)
    if mask is None:
        return False
    try:
        run_example(model, _cut(rows_of(batch, slice(1)), mask.shape[1], max(mask.shape[1] - 1, 1)))
    except (InputError, AssertionError):
        return False
    return True


def _unpadded(batch: Example) -> Iterator[Example]:
    """Yield a batch's inputs by their lengths, each without the masked tokens at its end."""
    mask = _mask_of(batch)
    if mask is None:
        yield batch
        return
    lengths = (mask.bool() * torch.arange(1, mask.shape[1] + 1, device=mask.device)).amax(1).clamp(min=1)
    for length in lengths.unique().tolist():
        yield _cut(rows_of(batch, lengths == length), mask.shape[1], length)
