"""Give a module's sums, norms and activation functions the same bits on every processor, without rewriting the module.

torch's own depend on the CPU and on the memory layout. While a hooked module runs in eval mode on the CPU, the results
of those calls are overwritten with tritlab's definitions. That happens below autograd, so gradients stay torch's. Hooks
serve modules, subclasses and functional calls alike, and they copy and pickle.
"""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial, wraps
from types import MethodType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch._ops import OpOverload
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _get_current_dispatch_mode, _pop_mode_temporarily

from tritlab.functions import DEFINITIONS
from tritlab.functions.products import ATTENTION
from tritlab.quant.dispatch import Kernels, in_full, name_of, needs_replacing

#: These are replaced on constants too, and in a pickled module that names no functions of its own.
AVERAGES_AND_NORMS = frozenset({"mean", "avg_pool2d", "_adaptive_avg_pool2d", "native_batch_norm"})

_ATTRIBUTE = "_replaced_functions"


class _Scope(threading.local):
    def __init__(self) -> None:
        self.names: frozenset[str] = frozenset()
        self.is_off = False
        self.entered: list[tuple[nn.Module, AbstractContextManager[None]]] = []


_scope = _Scope()


def own_calls(module: nn.Module, names: Iterable[str]) -> None:
    """Hook a module, so that the named functions of `DEFINITIONS` are replaced in it and in all that it calls."""
    setattr(module, _ATTRIBUTE, frozenset(names))
    module.register_forward_pre_hook(_enter)
    module.register_forward_hook(_leave, prepend=True, always_call=True)


def disown_call(module: nn.Module, name: str) -> None:
    """Let a module run torch's own function again."""
    if name in replaced_in(module):
        setattr(module, _ATTRIBUTE, replaced_in(module) - {name})


def own_direct_calls(module: nn.Module) -> None:
    """Give a hooked module the same results when it is called as `module.forward(x)`, which runs no hooks."""
    vars(module)["forward"] = _Forward(module, vars(module).get("forward"))
    vars(module)["_replicate_for_data_parallel"] = partial(_replica, module)


class _Forward:
    """Acts as a bound `forward`, also for code that inspects or wraps it. A real method could not be pickled."""

    def __init__(self, module: nn.Module, patched: Callable[..., Any] | None) -> None:
        self.__self__, self._patched = module, patched

    @property
    def __wrapped__(self) -> Callable[..., Any]:
        return self._patched or MethodType(type(self.__self__).forward, self.__self__)

    @property
    def __func__(self) -> Callable[..., Any]:
        patched = getattr(self._patched, "__func__", None)
        if self._patched and not patched:
            raise AttributeError("__func__")
        function = patched or type(self.__self__).forward

        @wraps(function)
        def forward(module: nn.Module, *args: Any, **kwargs: Any) -> Any:
            return _in_scope(module, partial(function, module), args, kwargs)

        return forward

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        module = self.__self__
        return _in_scope(module, self._patched or partial(type(module).forward, module), args, kwargs)

    def __getattr__(self, name: str) -> Any:
        if name in ("__name__", "__qualname__", "__code__"):
            return getattr(self.__wrapped__, name)
        raise AttributeError(name)


def _in_scope(module: nn.Module, forward: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if not _is_exact(module):
        return forward(*args, **kwargs)
    with replacing(_scope.names | replaced_in(module)):
        return forward(*args, **kwargs)


def _replica(module: nn.Module) -> nn.Module:
    """`DataParallel` copies a module's attributes to each device, where this `forward` would run the first one."""
    replica: nn.Module = type(module)._replicate_for_data_parallel(module)
    if isinstance(forward := vars(replica).get("forward"), _Forward) and not forward._patched:
        del replica.forward
    return replica


def replaced_in(module: nn.Module) -> frozenset[str]:
    """Return the names that a module was hooked for."""
    is_hooked = _enter in getattr(module, "_forward_pre_hooks", {}).values()
    return getattr(module, _ATTRIBUTE, AVERAGES_AND_NORMS) if is_hooked else frozenset()


@contextmanager
def replacing(names: frozenset[str]) -> Iterator[None]:
    """Within the block, replace these functions and no others."""
    before, _scope.names = _scope.names, names
    try:
        with ExitStack() as modes:
            if names and not before:
                modes.enter_context(_Replacing())
            if ATTENTION in names - before:
                modes.enter_context(_ReplacingAttention())
            if not names and isinstance(_get_current_dispatch_mode(), _Replacing):  # which would only cost time
                modes.enter_context(_pop_mode_temporarily())
            if not names and isinstance(torch.overrides._get_current_function_mode(), _ReplacingAttention):
                modes.enter_context(torch.overrides._pop_mode_temporarily())
            yield
    finally:
        _scope.names = before


def suspended() -> AbstractContextManager[None]:
    """Return a context in which all functions are torch's own."""
    return nullcontext() if torch.compiler.is_compiling() else replacing(frozenset())


@contextmanager
def switched_off() -> Iterator[None]:
    """Let hooked modules run torch's own functions in eval mode too, in this thread. They are faster."""
    before, _scope.is_off = _scope.is_off, True
    try:
        yield
    finally:
        _scope.is_off = before


class _Replacing(Kernels):
    def call(self, operation: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        name = name_of(operation)
        if name not in _scope.names or not needs_replacing(operation, args, kwargs):
            return operation(*args, **kwargs)
        return _overwritten(operation, operation, args, kwargs)


class _ReplacingAttention(TorchFunctionMode):
    """Below autograd, attention has already been taken apart, in one of several ways."""

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is not nn.functional.scaled_dot_product_attention or ATTENTION not in _scope.names:
            return func(*args, **(kwargs or {}))
        with suspended():
            return _overwritten(func, torch.ops.aten.scaled_dot_product_attention.default, args, kwargs or {})


def _overwritten(function: Callable[..., Any], operation: OpOverload, args: Any, kwargs: dict[str, Any]) -> Any:
    """Return the results of a function that has an operation's arguments, with the values of its definition."""
    positional, options = in_full(operation, args, kwargs)
    if not all(_is_readable(x) for x in positional if isinstance(x, Tensor)):
        return function(*args, **kwargs)
    # The definition comes first, since the operation may overwrite its input.
    arrays = [_as_array(x) if isinstance(x, Tensor) else x for x in positional]
    values = DEFINITIONS[name_of(operation)].on_arrays(arrays, options, torch.get_num_threads())
    results = function(*args, **kwargs)
    for result, value in zip(results if isinstance(results, tuple) else [results], values, strict=False):
        if result.dtype == torch.float32:
            np.copyto(_as_array(result), value)
    return results


def _as_array(x: Tensor) -> np.ndarray:
    """Function modes are off here, or one that counts a model's work would count this conversion too."""
    with torch._C.DisableTorchFunction():
        return x.detach().numpy()


def _is_readable(x: Tensor) -> bool:
    """Tell whether a tensor is of a kind that programs compute on."""
    is_plain = type(x) in (Tensor, nn.Parameter) and x.layout == torch.strided and not x.is_nested
    is_plain &= not torch._C._functorch.is_functorch_wrapped_tensor(x)
    is_float32 = x.dtype == torch.float32 or not (x.is_floating_point() or x.is_complex())
    is_double_scalar = x.dtype == torch.float64 and not x.dim()
    return is_plain and x.device.type == "cpu" and x.numel() > 0 and (is_float32 or is_double_scalar)


def _is_exact(module: nn.Module) -> bool:
    # torch.compile fuses and reorders float operations, so its results are not the program's in any case.
    return not module.training and not torch.compiler.is_compiling() and not _scope.is_off


# Pickled models name these two.
def _enter(module: nn.Module, _: object) -> None:
    if _is_exact(module):
        context = replacing(_scope.names | replaced_in(module))
        context.__enter__()
        _scope.entered.append((module, context))


def _leave(module: nn.Module, *_: object) -> None:
    if _is_exact(module) and _scope.entered and _scope.entered[-1][0] is module:
        _scope.entered.pop()[1].__exit__(None, None, None)
