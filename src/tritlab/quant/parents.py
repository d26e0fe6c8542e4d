"""Modules that multiply by weights without calling a layer: by their own bare parameters, or by a child's weight."""

from collections.abc import Callable, Iterable
from functools import cache, wraps
from typing import Any

from torch import nn
from torch.nn.utils import parametrize
from torch.overrides import TorchFunctionMode

from tritlab.quant import recurrent
from tritlab.quant.attention import OpenAttention
from tritlab.quant.products import own_call
from tritlab.quant.transposed import TransposedLinear

#: The class that takes the place of each of torch's, whose own forward pass is one fused call.
_OPEN: dict[type, type] = {
    nn.MultiheadAttention: OpenAttention,
    nn.LSTM: recurrent.OpenLSTM,
    nn.GRU: recurrent.OpenGRU,
    nn.RNN: recurrent.OpenRNN,
    nn.LSTMCell: recurrent.OpenLSTMCell,
    nn.GRUCell: recurrent.OpenGRUCell,
    nn.RNNCell: recurrent.OpenRNNCell,
}


def open_modules(model: nn.Module) -> None:
    """Give a model's attention and recurrent modules a layer for each of their weights. It computes what it did."""
    for module in list(model.modules()):
        own: type = type(module)
        kind = next((kind for kind in _OPEN if isinstance(module, kind)), None)
        if kind and not isinstance(module, _OPEN[kind]) and not parametrize.is_parametrized(module):
            # A subclass keeps its own forward pass, and reaches the open one through `super`.
            module.__class__ = _OPEN[kind] if own is kind else _joined(own, _OPEN[kind])
            module.add_projections()  # type: ignore[operator]
        if TransposedLinear.stands_for(module) and not parametrize.is_parametrized(module):
            TransposedLinear.take_over(module)
        if isinstance(module, nn.TransformerEncoder):
            module.use_nested_tensor = False
        if isinstance(module, nn.TransformerEncoderLayer):
            module.activation_relu_or_gelu = 0  # which turns off the fused path, where it would read the weights itself


def lend_weights(parent: nn.Module, layers: Iterable[nn.Module]) -> None:
    """Have a module's calls of `linear`, `conv2d` or the like on the weights of these layers go through the layers."""
    paths = {module: path for path, module in parent.named_modules()}
    own: type = type(parent)
    parent.__class__ = _joined(_Borrowing, own)
    parent._borrowed = [paths[layer] for layer in layers]  # type: ignore[assignment]


class _Redirecting(TorchFunctionMode):
    def __init__(self, layers: list[Any]) -> None:
        super().__init__()
        self._layers = layers

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        for layer in self._layers:
            call = own_call(layer, func, args, kwargs or {})
            if call and call[1] is layer.weight:
                return layer.quantized_product(*call)
        return func(*args, **(kwargs or {}))


class _Borrowing(nn.Module):
    _borrowed: list[str]

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        with _Redirecting([self.get_submodule(path) for path in self._borrowed]):
            return super().forward(*args, **kwargs)


@cache
def _joined(first: type, second: type) -> type[nn.Module]:
    """Return a class with both bases, under the user's name. It is made at run time, so a pickle names the bases."""
    named = second if first is _Borrowing else first

    def reduce(self: nn.Module, _protocol: Any) -> tuple[Any, ...]:
        return _blank, (first, second), self.__getstate__()

    made = type(named.__name__, (first, second), {"__reduce_ex__": reduce, "__module__": named.__module__})
    if first is _Borrowing:
        made.forward = wraps(second.forward)(lambda *args, **kwargs: _Borrowing.forward(*args, **kwargs))  # type: ignore[attr-defined]
    return made


def _blank(first: type, second: type) -> nn.Module:
    made = _joined(first, second)
    return made.__new__(made)
