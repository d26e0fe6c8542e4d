"""Seeing a forward pass as the ATen operations that have kernels of their own, by the names that `functions` uses."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import torch
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

from tritlab.functions import DEFINITIONS

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
# They say where and how a result is stored, which the result itself shows.
_STORAGE_OPTIONS = ("dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking")


def name_of(operation: Any) -> str:
    """Return an operation's name, without its overload or the underscore of an in-place form."""
    name = str(getattr(operation, "__name__", operation)).partition(".")[0]
    return name if name.endswith("__") else name.removesuffix("_")


@cache
def is_composite(operation: OpOverload) -> bool:
    """Tell whether torch runs an operation on the CPU by calling others."""
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    if not torch._C._dispatch_has_kernel(operation.name()):
        return False
    return has_kernel(operation.name(), _COMPOSITE) and not has_kernel(operation.name(), torch._C.DispatchKey.CPU)


def in_full(operation: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """Return a call's arguments: all that its schema takes by position, and the keywords that affect its values."""
    schema = operation._schema.arguments
    rest = (kwargs.get(each.name, each.default_value) for each in schema[len(args) :] if not each.kwarg_only)
    named = (each.name for each in schema if each.kwarg_only and not each.is_out and each.name not in _STORAGE_OPTIONS)
    return [*args, *rest], {name: kwargs[name] for name in named if name in kwargs}


def by_name(operation: OpOverload, positional: Sequence[Any]) -> dict[str, Any]:
    """Return positional arguments by their names in an operation's schema."""
    names = (each.name for each in operation._schema.arguments)
    return dict(zip(names, positional, strict=False))


def needs_replacing(operation: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """Tell whether tritlab defines a call's result, and torch's own may differ from that."""
    definition = DEFINITIONS.get(name_of(operation))
    if definition is None:
        return False
    positional, options = in_full(operation, args, kwargs)
    return definition.replaces(*positional, **options)


class Kernels(TorchDispatchMode):
    """A mode whose `call` gets no composite operations. Autograd takes them apart, but not in inference mode."""

    def __torch_dispatch__(
        self, func: OpOverload, types: object, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if is_composite(func):
            with self:
                return func._op_dk(_COMPOSITE, *args, **(kwargs or {}))
        return self.call(func, args, kwargs or {})

    def call(self, operation: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError
