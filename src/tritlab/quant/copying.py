"""A copy of a user's model that shares nothing with it."""

import copy
import weakref
from collections.abc import Iterable
from functools import partial
from types import BuiltinMethodType, CellType, FunctionType, MethodType
from typing import Any

from torch import Tensor, fx, nn
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

from tritlab.errors import InputError
from tritlab.quant.example import tensors_in


def copy_model(model: nn.Module, shared: Iterable[object] = ()) -> nn.Module:
    """Return a deep copy of a user's model, out of the wrappers of DDP, `torch.compile`, accelerate and Fabric.

    The objects in `shared` are not copied.
    """
    if not isinstance(model, nn.Module):
        raise InputError(f"the model must be a torch.nn.Module, not {type(model).__name__}.")
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return copy_model(model.module, shared)
    for name in "_original_module", "_orig_mod":
        if isinstance(inner := getattr(model, name, None), nn.Module):
            return copy_model(inner, shared)
    # torch's pruning and its old weight norm leave a weight that is part of a graph, which `deepcopy` refuses.
    attributes = (value for module in model.modules() for value in vars(module).values())
    copies: dict[int, Any] = {
        id(each): each.detach().clone() for each in attributes if isinstance(each, Tensor) and not each.is_leaf
    }
    copies |= {id(each): each for each in shared}
    try:
        made = copy.deepcopy(model, copies)
    except (RuntimeError, TypeError) as error:
        raise InputError(
            f"tritlab works on a copy of the model, and copy.deepcopy refuses this one: {error}"
        ) from error
    for traced in (module for module in model.modules() if isinstance(module, fx.GraphModule)):
        if id(vars(traced)) in copies:
            _put_back(vars(copies[id(traced)]), copies[id(vars(traced))])
    _Rebinding({key: each for key, each in copies.items() if key not in (id(copies), id(each))}).run()
    for module in made.modules():
        if "_original_forward" in vars(module):  # accelerate's mixed precision
            module.forward = vars(module).pop("_original_forward")
    return made


def _put_back(attributes: dict[str, Any], copied: dict[str, Any]) -> None:
    """A traced module's copy is built anew from its graph, without its forward hooks and its plain attributes."""
    attributes |= {key: each for key, each in copied.items() if key not in attributes or key.startswith("_forward_")}


class _Rebinding:
    """`deepcopy` shares functions and weak references. This rebuilds those that refer to an object that it copied."""

    def __init__(self, copies: dict[int, Any]) -> None:
        self._copies = copies  # by the id of the original
        self._own = {id(each) for each in copies.values() if isinstance(each, list | dict)}
        self._made: dict[int, tuple[Any, Any]] = {}  # the old object too, so that its id is not used again

    def run(self) -> None:
        for each in self._copies.values():
            # A method shows the attributes of its function, which the original has too.
            attributes = None if isinstance(each, MethodType) else getattr(each, "__dict__", None)
            for holder in each, attributes:
                if isinstance(holder, list | dict):
                    for key, value in list(holder.items() if isinstance(holder, dict) else enumerate(holder)):
                        if (rebound := self._rebound(value)) is not value:
                            holder[key] = rebound

    def _leads_back(self, value: Any) -> bool:
        waiting, seen = [value], {}
        while waiting:
            each = waiting.pop()
            if id(each) in self._copies:
                return True
            if id(each) not in seen and id(each) not in self._own:
                seen[id(each)] = each
                waiting += _parts(each)
        return False

    def _rebound(self, value: Any) -> Any:
        if id(value) in self._copies:
            return self._copies[id(value)]
        if id(value) not in self._made and self._leads_back(value):
            self._make(value)
        return self._made.get(id(value), (value, value))[1]

    def _make(self, old: Any) -> None:
        """Rebuild an object. One that can refer to itself is recorded before it is filled."""

        def noted(new: Any) -> Any:
            self._made[id(old)] = old, new
            return new

        parts = (self._rebound(part) for part in _parts(old))
        if isinstance(old, CellType):
            cell = noted(CellType())
            cell.cell_contents = next(parts)
        elif isinstance(old, FunctionType):
            closure = tuple(map(self._rebound, old.__closure__ or ()))
            function = noted(FunctionType(old.__code__, old.__globals__, old.__name__, None, closure))
            for name in "__defaults__", "__kwdefaults__", "__dict__", "__qualname__", "__doc__", "__annotations__":
                setattr(function, name, self._rebound(getattr(old, name)))
        elif isinstance(old, list):
            noted(copy.copy(old))[:] = parts
        elif isinstance(old, dict):
            noted(copy.copy(old)).update(zip(old, parts, strict=True))
        elif isinstance(old, tuple):
            noted(getattr(type(old), "_make", tuple)(parts))
        elif isinstance(old, partial):
            function, args, keywords = parts
            vars(noted(partial(function, *args, **keywords))).update(self._rebound(vars(old)))
        elif isinstance(old, BuiltinMethodType):
            noted(getattr(next(parts), old.__name__))
        else:
            noted(type(old)(*parts))


def _parts(value: Any) -> Iterable[Any]:
    """Return what a function, or a container that it may hold, refers to. Other objects are not looked into."""
    if isinstance(value, CellType):
        return [value.cell_contents] if value != CellType() else []
    if isinstance(value, FunctionType):
        return [*(value.__closure__ or ()), value.__defaults__, value.__kwdefaults__]
    if isinstance(value, list | tuple | dict):
        return value.values() if isinstance(value, dict) else value
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, BuiltinMethodType):
        return [value.__self__]
    return [value()] if type(value) in (weakref.ref, weakref.WeakMethod) else []


class KeptApart(TorchDispatchMode):
    """Refuses a copy that still computes with the original's tensors, as through a global, before it changes them."""

    def __init__(self, original: nn.Module, made: nn.Module) -> None:
        super().__init__()
        shared = set(map(id, (*made.parameters(), *made.buffers())))
        tensors = *original.named_parameters(), *original.named_buffers()
        self._names = {id(tensor): name for name, tensor in tensors if id(tensor) not in shared}

    def __torch_dispatch__(
        self, func: OpOverload, types: object, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        for tensor in tensors_in((args, kwargs)):
            if id(tensor) in self._names:
                raise InputError(
                    f"tritlab works on a copy of the model, and the copy still uses the original's "
                    f"{self._names[id(tensor)]}, through a global variable or an object outside the model. "
                    "Reach it through `self`, in a method."
                )
        return func(*args, **(kwargs or {}))
