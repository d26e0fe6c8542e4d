"""The kinds of weighted sum that a layer can make, each with the options of the torch function that makes it.

Quantizers see a weight as filters: its first axis is the output channels, or the rows of an embedding.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from tritlab.quant.quantizer import Term
from tritlab.quant.transposed import TransposedLinear

# Sums are made through `aten`, so that a subclass that watches for torch's functions does not see its children's.
_ATEN = torch.ops.aten


@dataclass(frozen=True)
class Product:
    """A matrix product along the last axis, and the base of the other kinds."""

    groups: int = 1
    #: The output channels that are wanted, or None for all.
    rows: range | None = field(default=None, kw_only=True)

    def sums(self, x: Tensor, filters: Tensor) -> Tensor:
        return _ATEN.linear(x, filters)

    def rows_of(self, values: Tensor) -> Tensor:
        """Return the `rows` of a tensor that has an entry for each output channel. A single entry serves them all."""
        return values if self.rows is None or values.numel() == 1 else values[self.rows.start : self.rows.stop]

    def part_of(self, terms: list[Term]) -> list[Term]:
        return [Term(self.rows_of(codes), self.rows_of(scale)) for codes, scale in terms]


@dataclass(frozen=True)
class Convolution(Product):
    stride: Sequence[int] = (1,)
    padding: Sequence[int] | str = (0,)
    dilation: Sequence[int] = (1,)
    #: Padding other than zeros, which comes first: the `pad` and the `mode` of `functional.pad`.
    border: tuple[Sequence[int], str] | None = None

    def sums(self, x: Tensor, filters: Tensor) -> Tensor:
        convolve = _ATEN.conv1d if filters.dim() == 3 else _ATEN.conv2d
        x = functional.pad(x, *self.border) if self.border else x
        return convolve(x, filters, None, self.stride, self.padding, self.dilation, self.groups)


@dataclass(frozen=True)
class TransposedConvolution(Product):
    stride: Sequence[int] = (1,)
    padding: Sequence[int] = (0,)
    dilation: Sequence[int] = (1,)
    output_padding: Sequence[int] = (0,)

    def sums(self, x: Tensor, filters: Tensor) -> Tensor:
        convolve = _ATEN.conv_transpose1d if filters.dim() == 3 else _ATEN.conv_transpose2d
        weight = swap_channels(filters, self.groups)
        return convolve(x, weight, None, self.stride, self.padding, self.output_padding, self.groups, self.dilation)


@dataclass(frozen=True)
class Lookup(Product):
    padding_idx: int | None = None
    scale_grad_by_freq: bool = False

    def sums(self, x: Tensor, filters: Tensor) -> Tensor:
        padding = -1 if self.padding_idx is None else self.padding_idx % len(filters)
        return _ATEN.embedding(filters, x, padding, self.scale_grad_by_freq)


def swap_channels(weight: Tensor, groups: int) -> Tensor:
    """Turn a transposed convolution's weight, (inputs, outputs / groups, ...), into its filters, or back."""
    return weight.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1)


Call = tuple[Tensor, Tensor, Tensor | None, Product]  # the input, the weight, the bias, and what is done with them


def _each(option: Any) -> Any:
    if isinstance(option, str):
        return option
    return tuple(option) if isinstance(option, Sequence) else (option,)


def _linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Call:
    return input, weight, bias, Product()


def _convolution(
    input: Tensor,
    weight: Tensor,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Call:
    return input, weight, bias, Convolution(groups, _each(stride), _each(padding), _each(dilation))


def _transposed(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Call:
    return input, weight, bias, TransposedConvolution(groups, *map(_each, (stride, padding, dilation, output_padding)))


def _lookup(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Call:
    return input, weight, None, Lookup(1, padding_idx, scale_grad_by_freq)


#: For each kind of layer, the function that it calls, and a reader of that function's arguments.
FUNCTIONS: dict[type[nn.Module], tuple[Callable[..., Tensor], Callable[..., Call]]] = {
    nn.Linear: (functional.linear, _linear),
    nn.Conv1d: (functional.conv1d, _convolution),
    nn.Conv2d: (functional.conv2d, _convolution),
    nn.ConvTranspose1d: (functional.conv_transpose1d, _transposed),
    nn.ConvTranspose2d: (functional.conv_transpose2d, _transposed),
    nn.Embedding: (functional.embedding, _lookup),
}
KINDS = "Conv1d, Conv2d, ConvTranspose1d, ConvTranspose2d, Linear or Embedding"


def own_call(
    layer: nn.Module, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
) -> Call | None:
    """Return a call that a layer makes, if it is the layer's own function on a weight of the layer's shape."""
    kind = next(kind for kind in FUNCTIONS if isinstance(layer, kind))
    if function is not FUNCTIONS[kind][0]:
        return None
    call = FUNCTIONS[kind][1](*args, **kwargs)
    if isinstance(layer, TransposedLinear):
        return call[0], layer.weight, *call[2:]
    return call if call[1].shape == _weight_shape(layer) else None


def _weight_shape(layer: Any) -> tuple[int, ...]:
    """Reading a weight that is computed may change the layer's state, as a spectral norm's does."""
    if not torch.nn.utils.parametrize.is_parametrized(layer, "weight"):
        return tuple(getattr(layer.weight, "shape", ()))
    if isinstance(layer, nn.Linear):
        return layer.out_features, layer.in_features
    if isinstance(layer, nn.Embedding):
        return layer.num_embeddings, layer.embedding_dim
    if layer.transposed:
        return layer.in_channels, layer.out_channels // layer.groups, *layer.kernel_size
    return layer.out_channels, layer.in_channels // layer.groups, *layer.kernel_size
