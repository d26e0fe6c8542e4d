"""Watching one forward pass of a torch module, operator by operator.

What does not depend on the input could be worked out beforehand, and costs nothing. Products of constants still count,
as they do for torch's own counter. A quantized product, or a module with its own counter, is counted whole.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.weak import WeakIdKeyDictionary

from tritlab.analysis.costs import Cost
from tritlab.analysis.counters import aten
from tritlab.analysis.flow import Flow
from tritlab.quant.example import tensors_in

#: The cost of a module on a batch, given its first input and first output.
Whole = Callable[[Any, Any, Any], Cost]

_PER_INPUT = ("macs", "comparisons", "other_operations", "input_bytes", "output_bytes")
_DECIDING = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_EXITS = (Tensor.numpy, Tensor.tolist, Tensor.__array__)


def _memory(tensor: Tensor) -> object:
    """Return what all views of a tensor share."""
    return tensor.untyped_storage() if tensor.layout == torch.strided else tensor


def _bytes(tensor: Tensor) -> int:
    return tensor.numel() * tensor.element_size()


class Trace(TorchDispatchMode):
    """The flow of a forward pass on `batch` inputs, with every amount divided by that."""

    def __init__(self, names: Mapping[nn.Module, str], wholes: Mapping[nn.Module, Whole], batch: int) -> None:
        super().__init__()
        self.flow = Flow()
        self.hides_weights = False  # an operator has read weights that are no tensors
        self._names, self._wholes, self._batch = names, wholes, batch
        self._values: Any = WeakIdKeyDictionary()  # of the memory that depends on the input
        self._modules = [next(iter(names))]
        self._whole: nn.Module | None = None
        self._carried: list[int] = []  # values that have left torch

    def run(self, forward: Callable[[], Any], inputs: Any) -> tuple[list[Cost], int]:
        """Return the layers and the critical path's steps."""
        for tensor in tensors_in(inputs):
            self._value(tensor)
        with self._hooked(), _Exits(self), self:
            output = forward()
        if self.flow.is_empty:  # the input is still held
            self._record(Cost(), list(tensors_in(inputs)), [])
        return self.flow.finish(self._known(output))

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self._whole is not None:
            return func(*args, **kwargs)
        formula = aten.formula(func)
        if formula is None and not func.is_view:
            with self:
                if (result := func.decompose(*args, **kwargs)) is not NotImplemented:
                    return result
        result = func(*args, **kwargs)
        operands, results = list(tensors_in([args, kwargs])), list(tensors_in(result))
        if aten.name_of(func) == "lift_fresh" and self._carried:  # perhaps what left torch, coming back
            self._record(Cost(), [], results, extra=self._carried)
        is_alias = results and all(any(_memory(y) is _memory(x) for x in operands) for y in results)
        if (is_alias and not func._schema.is_mutable) or aten.name_of(func) in aten.CONSTANTS:
            return result
        self.hides_weights |= any(isinstance(argument, torch.ScriptObject) for argument in args)
        cost = formula(args, (results or operands)[0]) if formula else Cost(uncounted=(str(func.overloadpacket),))
        if self._known(operands):
            # Indexing is tagged as deciding a shape, but does so only with a mask.
            is_lookup = aten.name_of(func) == "index" and all(x.dtype != torch.bool for x in operands[1:])
            cost = replace(cost, branching=bool(_DECIDING & set(func.tags)) and not is_lookup)
            self._record(cost, operands, results, aten.is_pointwise(func))
        elif cost.macs:
            self._record(replace(cost, steps=0), [], [])
        return result

    def as_one(self, call: Callable[[], Tensor], x: Tensor, cost_of: Callable[[Tensor], Cost]) -> Tensor:
        """Return the result of a call on x, which counts as one operation. Its cost is a function of that result."""
        if self._whole is not None:
            return call()
        self._whole = self._modules[-1]
        try:
            y = call()
            self._record(cost_of(y), [x], [y])
        finally:
            self._whole = None
        return y

    def leave_torch(self, tensor: Tensor) -> None:
        """Note that a tensor's numbers go on to work that cannot be watched."""
        if self._whole is None and (values := self._known(tensor)):
            self._carried += values
            self._record(Cost(uncounted=("work outside torch, on its numbers",)), [tensor], [])

    def _known(self, value: Any) -> list[int]:
        return [self._values[memory] for tensor in tensors_in(value) if (memory := _memory(tensor)) in self._values]

    def _value(self, tensor: Tensor, counted: bool = True) -> int:
        memory = _memory(tensor)
        if memory not in self._values:
            size = memory.nbytes() if isinstance(memory, torch.UntypedStorage) else _bytes(tensor)
            self._values[memory] = self.flow.value(size // self._batch if counted else 0)
        return int(self._values[memory])

    def _record(
        self, cost: Cost, operands: list[Tensor], results: list[Tensor], pointwise: bool = False, extra: Any = ()
    ) -> None:
        module, reads = self._modules[-1], [*self._known(operands), *extra]
        # An operator's later results, such as a pool's indices, are kept for the backward pass alone.
        writes = [self._value(tensor, index == 0 or self._whole is not None) for index, tensor in enumerate(results)]
        amounts = {name: getattr(cost, name) for name in _PER_INPUT}
        amounts["input_bytes"] = sum(_bytes(tensor) for tensor in operands if self._known(tensor))
        amounts["output_bytes"] = sum(map(_bytes, results[:1]))
        own = {name: amount // self._batch for name, amount in amounts.items()}
        if not cost.macs and results and results[0].is_floating_point():
            own["weight_bits"] = own["input_bits"] = 8 * results[0].element_size()
        self.flow.add(
            replace(cost, name=self._names[module], kind=type(module).__name__, **own), reads, writes, pointwise
        )

    @contextmanager
    def _hooked(self) -> Iterator[None]:
        with ExitStack() as hooks:
            for module in self._names:
                if not isinstance(module, torch.jit.ScriptModule):  # it takes no hooks, and so is one layer
                    hooks.enter_context(module.register_forward_pre_hook(self._enter, prepend=True))
                    hooks.enter_context(module.register_forward_hook(self._leave, with_kwargs=True))
            yield

    def _enter(self, module: nn.Module, _: Any) -> None:
        self._modules.append(module)
        if self._whole is None and module in self._wholes:
            self._whole = module

    def _leave(self, module: nn.Module, args: Any, kwargs: Any, output: Any) -> None:
        if self._whole is module:
            operands, results = list(tensors_in([args, kwargs])), list(tensors_in(output))
            cost = self._wholes[module](module, next(iter(operands), None), next(iter(results), None))
            self._record(cost, operands, results)
            self._whole = None
        self._modules.pop()


class _Exits(TorchFunctionMode):
    """Sees numbers leave for NumPy or Python, which no operator shows. Any such mode also unfuses torch's attention."""

    def __init__(self, trace: Trace) -> None:
        super().__init__()
        self._trace = trace

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _EXITS:
            self._trace.leave_torch(args[0])
        return func(*args, **(kwargs or {}))
