"""Layers for the weights that attention and recurrent modules hold as bare parameters."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from tritlab.quant.layers import QuantLayer
from tritlab.quant.products import Product
from tritlab.quant.quantizer import Term


class Projection(nn.Linear):
    """A product with a weight of its parent's. The parameter stays where it is, and so keeps its key in a state."""

    _held: list[list[Term]] | None = None

    def __init__(self, parent: nn.Module, name: str, reads_state: bool = False) -> None:
        nn.Module.__init__(self)
        vars(self).update(parent=parent, bias=None)  # as a child, the parent would make a cycle of modules
        self.weight_name, self.reads_state = name, reads_state
        self.out_features, self.in_features = self.weight.shape
        self.training = parent.training

    @property
    def is_always_signed(self) -> bool:
        """Whether its input is a state that can be negative, whatever the first one is."""
        return self.reads_state and getattr(self.parent, "nonlinearity", None) != "relu"

    @property
    def weight(self) -> Any:  # type: ignore[override]
        return getattr(self.parent, self.weight_name)

    def parameter(self) -> Tensor | None:
        """Return the weight, unless it is computed from other parameters."""
        parent: Any = self.parent
        return parent._parameters.get(self.weight_name)

    def forward(self, input: Tensor, weight: Tensor, bias: Tensor | None, rows: range | None = None) -> Tensor:  # type: ignore[override]
        """Return the outputs, or those in `rows`. The parent passes its own tensors, since a replica has others."""
        y = functional.linear(input, weight, bias)
        return y if rows is None else y[..., rows.start : rows.stop]

    @contextmanager
    def unchanging(self) -> Iterator[None]:
        """Quantize the weights only once for all calls within the block."""
        self._held = []
        try:
            yield
        finally:
            self._held = None

    def extra_repr(self) -> str:
        return f"{self.weight_name}, in_features={self.in_features}, out_features={self.out_features}"


class QuantProjection(QuantLayer, Projection):
    """A quantized `Projection`."""

    def forward(self, input: Tensor, weight: Tensor, bias: Tensor | None, rows: range | None = None) -> Tensor:  # type: ignore[override]
        own_bias = bias if bias is None or rows is None else bias[rows.start : rows.stop]
        return self.quantized_product(input, weight, own_bias, Product(rows=rows))

    def parameter(self) -> Tensor | None:
        return Projection.parameter(self)

    def _used_terms(self, weight: Tensor) -> list[Term]:
        held = [] if self._held is None else self._held
        if not held:
            held.append(super()._used_terms(weight))
        return held[0]
