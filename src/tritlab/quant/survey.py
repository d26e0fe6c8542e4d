"""Watch one forward pass to learn how a model's layers are wired, without rewriting the model."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any
from weakref import WeakSet

import torch
from torch import Tensor, jit, nn
from torch._ops import OpOverload
from torch.nn import functional
from torch.nn.utils import parametrize
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakTensorKeyDictionary

from tritlab.functions.products import ATTENTION, MATRIX_PRODUCTS
from tritlab.quant.dispatch import Kernels, name_of, needs_replacing
from tritlab.quant.example import Example, run_example, tensors_in
from tritlab.quant.fixed_order import AVERAGES_AND_NORMS
from tritlab.quant.norms import EXACT
from tritlab.quant.products import FUNCTIONS, Call, own_call
from tritlab.quant.subclasses import PLAIN

_DROPOUTS = {functional.dropout, functional.dropout1d, functional.dropout2d, functional.dropout3d}
# f(g * x) = g * f(x) for g > 0, so dropout's gain passes through these.
_HOMOGENEOUS = {
    *("view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "permute", "transpose", "contiguous"),
    *("clone", "to", "float", "__getitem__", "relu", "relu_", "leaky_relu", "leaky_relu_", "prelu"),
    *("max_pool1d", "max_pool2d", "adaptive_max_pool1d", "adaptive_max_pool2d"),
}
# Products, whether a layer or a functional call computes them.
_MIXING = {"linear", "conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d"}


@dataclass(frozen=True)
class Origin:
    """Where a tensor comes from."""

    producer: int = -1  # the latest layer upstream, by its place in the call order
    is_raw: bool = True  # no convolution or matrix product lies upstream
    dropout_gain: float = 1.0


@dataclass
class Survey:
    """The layers in the order of their first call, with their inputs' origins; and those that cannot be quantized."""

    origins: dict[nn.Module, Origin] = field(default_factory=dict)
    weights: dict[nn.Module, Tensor] = field(default_factory=dict)  # as the first product of each layer got them
    refused: dict[nn.Module, str] = field(default_factory=dict)
    #: Embeddings whose indices are constants. A program holds the rows that they give, and not the table.
    folded: set[nn.Module] = field(default_factory=set)
    #: For a module that makes products with the weights of layers inside it, those layers.
    borrowed: defaultdict[nn.Module, dict[nn.Module, None]] = field(default_factory=lambda: defaultdict(dict))
    has_attention: bool = False
    #: For each module, the functions that it calls whose bits depend on the processor.
    replaced: defaultdict[nn.Module, set[str]] = field(default_factory=lambda: defaultdict(set))


def survey(model: nn.Module, example: Example) -> Survey:
    """Run the example through the model and report on its layers."""
    layers = [module for module in model.modules() if isinstance(module, tuple(FUNCTIONS))]
    found = Survey()
    flow = _Flow(found)
    watcher = _Watcher(found, layers, flow)
    with ExitStack() as hooks, watcher, flow:
        for layer in layers:
            hooks.enter_context(layer.register_forward_pre_hook(lambda m, _: watcher.inside.append(m), prepend=True))
            hooks.enter_context(layer.register_forward_pre_hook(watcher.enter, with_kwargs=True))
            hooks.enter_context(layer.register_forward_hook(lambda m, *_: watcher.inside.remove(m), prepend=True))
        for module in model.modules():
            if not isinstance(module, jit.ScriptModule):  # which takes no hooks
                hooks.enter_context(module.register_forward_pre_hook(lambda m, _: flow.running.append(m)))
                hooks.enter_context(module.register_forward_hook(lambda m, *_: flow.leave(), prepend=True))
        run_example(model, example, on_inputs=flow.mark)

    # Written out, attention is a softmax and a product of two tensors that both depend on the input.
    found.has_attention = any(ATTENTION in names for names in found.replaced.values()) or any(
        "_softmax" in found.replaced[module] or _has_softmax(module) for module in flow.multiplying
    )
    for layer in layers:
        if layer not in found.weights:
            function = next(entry[0] for kind, entry in FUNCTIONS.items() if isinstance(layer, kind)).__name__
            if layer in watcher.entered:
                found.refused.setdefault(layer, f"it does not call {function} on its weight")
            else:
                found.refused.setdefault(layer, "the example never reaches it")
        elif isinstance(layer, nn.Embedding) and (layer.max_norm is not None or layer.sparse):
            found.refused[layer] = "it has max_norm or sparse gradients"
    return found


def _has_softmax(module: nn.Module) -> bool:
    return any(isinstance(child, nn.Softmax) for child in module.children())


class _Flow(Kernels):
    """Follows which memory holds values that depend on the input, and notes the functions that are applied to them."""

    def __init__(self, found: Survey) -> None:
        super().__init__()
        self.running: list[nn.Module] = []  # the innermost last
        self.multiplying: set[nn.Module] = set()  # those that multiply two tensors that depend on the input
        self._found = found
        self._live: WeakSet[torch.UntypedStorage] = WeakSet()

    def leave(self) -> None:
        self.running.pop()

    def mark(self, tensors: Any) -> None:
        self._live.update(x.untyped_storage() for x in tensors_in(tensors) if x.layout == torch.strided)

    def is_live(self, tensors: Any) -> bool:
        return any(x.layout == torch.strided and x.untyped_storage() in self._live for x in tensors_in(tensors))

    def call(self, operation: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result, name = operation(*args, **kwargs), name_of(operation)
        is_live = self.is_live((args, kwargs)) and not name.startswith("new_") and not name.endswith("_like")
        if is_live:
            self.mark(result)
        if name in ("bmm", "baddbmm") and self.running and all(map(self.is_live, args[-2:])):
            self.multiplying.add(self.running[-1])
        gives_floats = any(x.is_floating_point() for x in tensors_in(result))
        if gives_floats and self._matters(name, args, is_live) and needs_replacing(operation, args, kwargs):
            self._found.replaced[self.running[-1]].update(MATRIX_PRODUCTS if name in MATRIX_PRODUCTS else [name])
        return result

    def _matters(self, name: str, args: tuple[Any, ...], is_live: bool) -> bool:
        """Tell whether the running module needs a hook for a call. Layers and plain batch norms get classes instead."""
        module = self.running[-1] if self.running else None
        if module is None or type(module) in EXACT:
            return False
        if name in MATRIX_PRODUCTS:
            return is_live and not isinstance(module, tuple(FUNCTIONS))
        if name == "convolution":
            return is_live and not self.is_live(args[1]) and not isinstance(module, tuple(FUNCTIONS))
        standardises_weights = name == "native_batch_norm" and args[5]
        return is_live or (name in AVERAGES_AND_NORMS and not standardises_weights)


class _Watcher(TorchFunctionMode):
    """Sees every torch call, and hands each result the origin of its arguments."""

    def __init__(self, found: Survey, layers: list[nn.Module], flow: _Flow) -> None:
        super().__init__()
        self.inside: list[nn.Module] = []  # the layers that are running, the innermost last
        self.entered: dict[nn.Module, Origin] = {}
        self._found, self._flow = found, flow
        self._owners: dict[int, list[nn.Module]] = {}
        for layer in layers:
            if parametrize.is_parametrized(layer, "weight"):
                weights: list[Any] = list(layer.get_submodule("parametrizations.weight").parameters())
            else:
                weights = [layer.weight]
            for weight in weights:
                self._owners.setdefault(id(weight), []).append(layer)
        self._origins = WeakTensorKeyDictionary()

    def enter(self, layer: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.entered.setdefault(layer, self._origin(next(tensors_in((args, kwargs)), None)))

    def _origin(self, tensor: Tensor | None) -> Origin:
        return Origin() if tensor is None else self._origins.get(tensor, Origin())

    def _note_product(self, layer: nn.Module, x: Tensor, weight: Tensor) -> int:
        """Return the layer's place in the call order."""
        found = self._found
        if layer not in found.origins:
            origin = self.entered[layer] if type(layer) in PLAIN and layer in self.entered else self._origin(x)
            found.origins[layer] = replace(origin, is_raw=False) if getattr(layer, "reads_state", False) else origin
            found.weights[layer] = weight
            if isinstance(layer, nn.Embedding):
                found.folded.add(layer)
        if self._flow.is_live(x):
            found.folded.discard(layer)
        if self._flow.is_live(weight):
            found.refused[layer] = "its weight depends on the input"
        return list(found.origins).index(layer)

    def _note_reading(self, layer: nn.Module, call: Call | None) -> int:
        """Note that a layer's weight was used outside it. If that was its product, return its place in the calls."""
        parents = (module for module in reversed(self._flow.running) if layer in module.modules())
        parent, own = next(parents, None), layer._parameters.get("weight")
        is_product = call is not None and call[1] is own and len(self._owners[id(own)]) == 1
        if call and is_product and parent is not None and not parametrize.is_parametrized(parent):
            self._found.borrowed[parent][layer] = None
            return self._note_product(layer, *call[:2])
        self._found.refused[layer] = "another module reads its weight directly"
        return -1

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        inputs, outputs = list(tensors_in((args, kwargs))), list(tensors_in(result))
        if not inputs or not outputs:
            return result
        name = getattr(func, "__name__", "")
        origins = [self._origin(tensor) for tensor in inputs]
        producer = max(origin.producer for origin in origins)
        if not self.inside and not name.startswith("new_") and name not in ("to", "type_as"):
            for tensor in inputs:
                for layer in self._owners.get(id(tensor), []):
                    producer = max(producer, self._note_reading(layer, own_call(layer, func, args, kwargs)))

        if func is functional.scaled_dot_product_attention and self._flow.running:
            self._found.replaced[self._flow.running[-1]].add(ATTENTION)
        if self.inside and (call := own_call(self.inside[-1], func, args, kwargs)):
            producer = self._note_product(self.inside[-1], *call[:2])
        gain = origins[0].dropout_gain if name in _HOMOGENEOUS else 1.0
        if func in _DROPOUTS and kwargs["p"] < 1:
            gain = origins[0].dropout_gain / (1 - kwargs["p"])
            if not kwargs["inplace"]:
                # Idle dropout returns its argument, which a branch without dropout may share.
                result = result.clone()
                outputs = [result]
        is_raw = name not in _MIXING and all(origin.is_raw for origin in origins)
        for output in outputs:
            self._origins[output] = Origin(producer, is_raw, gain)
        return result
