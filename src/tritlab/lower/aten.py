"""One ATen call on values of the graph: by a rule, by its definition, or as the calls that torch makes of it.

An argument that depends on the input is a `Value`. A constant is a tensor, until a rule or a definition gets it.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch._ops import OpOverload
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.weak import WeakTensorKeyDictionary

from tritlab.functions import DEFINITIONS, products
from tritlab.functions.filters import is_small_filter
from tritlab.functions.products import ATTENTION
from tritlab.ir.builder import Value, constant
from tritlab.ir.types import ACROSS_BATCH, check
from tritlab.lower import batch_axis, indexing, layers, movement, pooling
from tritlab.quant import fixed_order
from tritlab.quant.dispatch import Kernels, by_name, in_full, is_composite, name_of, needs_replacing

UNKNOWN = "the runtime has no such operation"

#: A rule takes the shape of the first result, and the call's arguments in the order of its schema.
RULES: dict[str, Callable[..., Value | list[Value]]] = {
    **movement.RULES,
    **indexing.RULES,
    **layers.RULES,
    **pooling.RULES,
}

# Other names of what eval mode runs as "native_batch_norm", each with a function that gives that one's arguments.
_BATCH_NORMS: dict[str, Callable[..., Sequence[Any]]] = {
    "batch_norm": lambda *args: args[:8],
    "_native_batch_norm_legit_no_training": lambda *args: (*args[:5], False, *args[5:]),
    "_batch_norm_no_update": lambda *args: (*args[:5], False, *args[5:]),
}
# These are refused whole. If they were decomposed, the error would blame whichever part failed first.
_WHOLES = {"lstm", "gru", "rnn_tanh", "rnn_relu"}
_SMALL_MATRIX = 1024  # elements
# Their results depend on their argument's shape alone.
_FACTORIES = {"zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full", "empty_like", "new_empty"}

#: The way out, for operations that models often hold and programs cannot.
ADVICE = dict.fromkeys(["topk", "sort", "argsort", "nonzero", "nms"], "Leave it out, and apply it to the outputs.")

ELEMENTS = {torch.float32: "float32", torch.int32: "int32", torch.int64: "int32", torch.bool: "bool"}
_HALVES = torch.float16, torch.bfloat16


def element_of(tensor: Tensor) -> str:
    """Return the type in which a program holds a tensor."""
    advice = ". Run this part outside autocast, and cast nothing" if tensor.dtype in _HALVES else ""
    check(tensor.dtype in ELEMENTS, f"it gives {tensor.dtype}, and a program computes in float32{advice}")
    return ELEMENTS[tensor.dtype]


def value_of(argument: Any) -> Any:
    """Return an argument with its constant tensors as values. Those without elements are dropped from a list."""
    if isinstance(argument, list | tuple):
        return [value_of(part) for part in argument if not isinstance(part, Tensor) or part.numel()]
    if not isinstance(argument, Tensor):
        return argument
    check(not argument.is_complex(), "it takes complex numbers")
    return constant((argument.float() if argument.is_floating_point() else argument).detach().numpy())


class Lowering:
    """Lowers the calls of one model, which was traced on `batch` inputs."""

    def __init__(self, batch: int) -> None:
        self.batch = batch
        #: The modules in which eval mode runs torch's own function, where the program has a definition.
        self.inexact: dict[str, None] = {}
        self._scope: frozenset[str] = frozenset()
        self._module = ""

    def call(
        self, operation: OpOverload, args: Any, kwargs: Any, node: fx.Node, scope: frozenset[str], module: str
    ) -> Any:
        """Return the results of a node's call, inside modules that replace the functions in `scope`."""
        self._scope, self._module = scope, module
        name = name_of(operation)
        is_filter = name in ("conv1d", "conv2d") and "convolution" in scope and _is_filter(operation, args, kwargs)
        if self.knows(name, operation) and not is_filter:
            return self.lower(operation, args, kwargs, node.meta["val"])
        check((is_composite(operation) and name not in _WHOLES) or name in _FACTORIES, UNKNOWN)
        # Running it on zeros shows which calls torch makes of it, as it does in eval mode.
        decomposition = _Decomposition(self)
        given = fx.map_arg((node.args, node.kwargs), lambda source: source.meta["val"])
        real_args, real_kwargs = tree_map(decomposition.stand_in, _thawed((args, kwargs)), _thawed(given))
        with fixed_order.replacing(scope), decomposition:
            results = operation(*real_args, **real_kwargs)
        return tree_map(decomposition.meaning, list(results) if isinstance(results, tuple) else results)

    @staticmethod
    def knows(name: str, operation: OpOverload) -> bool:
        has_definition = name in DEFINITIONS and (name == ATTENTION or not is_composite(operation))
        return has_definition or name in RULES or name in movement.SELECTING or name in _BATCH_NORMS

    def lower(self, operation: OpOverload, args: Any, kwargs: Any, results: Any) -> Value | list[Value]:
        """Return the values of a known call, given tensors that are shaped like its results."""
        name, first = name_of(operation), results if isinstance(results, Tensor) else results[0]
        check(all(type(side) is int for side in first.shape), "the shape of its result depends on the input's values")
        positional, options = in_full(operation, args, kwargs)
        named = by_name(operation, positional)
        call = batch_axis.shifted_call(name, named, first.shape, self.batch) if first.numel() else None
        if call is None:
            is_batch = first.dim() and len(first) % self.batch == 0
            check(is_batch, "it changes the batch axis, and a program treats each input alone")
        if not first.numel():
            return torch.zeros(first.shape, dtype=first.dtype)  # type: ignore[return-value]
        shape = call.shape if call else (len(first) // self.batch, *first.shape[1:])
        element = element_of(first)
        if name in movement.SELECTING:
            check(isinstance(args[0], Value) and not _has_values(positional[1:]), "its options depend on the input")
            arguments, batch = (call.arguments, 1) if call else (positional, self.batch)
            values: Any = movement.selection(operation, arguments, batch)
        else:
            values = self._apply(name, call.arguments if call else positional, options, shape, element)
            defined = "native_batch_norm" if name in _BATCH_NORMS else name
            is_replaced = defined == "native_batch_norm" or needs_replacing(operation, args, kwargs)
            if is_replaced and name not in RULES and element == "float32":
                self._note(defined)
        values = values if isinstance(values, list) else [values]
        values[0] = values[0].to(element)
        check(values[0].shape == shape, ACROSS_BATCH)
        values = [batch_axis.placed(value, call.place) for value in values] if call else values
        return values[0] if isinstance(results, Tensor) else values

    def _apply(self, name: str, positional: Any, options: Any, shape: tuple[int, ...], element: str) -> Any:
        arguments = [value_of(x) for x in positional]
        if name in ("matmul", "mm", "linear") and (product := self._product(name, *arguments)):
            return product
        if name in RULES:
            if name == "instance_norm":
                self._note("native_batch_norm")
            return RULES[name](shape, *arguments, **options)
        if name == ATTENTION and name not in self._scope:
            return products.float_attention(*arguments, **options)
        if name in _BATCH_NORMS:
            name, arguments = "native_batch_norm", list(_BATCH_NORMS[name](*arguments))
        return DEFINITIONS[name](arguments, options, element)

    def _product(self, name: str, x: Value, y: Value, bias: Value | None = None) -> Value | None:
        """Return a product by its definition, unless it is to be a layer on floats, which is faster but inexact."""
        is_matrix, is_exact = y.array is not None and y.rank == 2, "mm" in self._scope
        if name == "linear":
            fits = is_exact and y.array is not None and bias is None and y.type.size <= _SMALL_MATRIX
            return products.matmul(x, y.permute([1, 0]) if is_matrix else y) if fits else None
        if is_matrix and not is_exact:
            return None
        self._note("mm")
        return products.matmul(x, y)

    def _note(self, replaced: str) -> None:
        if replaced not in self._scope:
            self.inexact[self._module] = None


class _Decomposition(Kernels):
    """Runs a composite operation on zeros that stand for values, and lowers each call that it makes on them."""

    def __init__(self, lowering: Lowering) -> None:
        super().__init__()
        self._lowering = lowering
        self._values = WeakTensorKeyDictionary()

    def stand_in(self, argument: Any, traced: Any) -> Any:
        if not isinstance(argument, Value):
            return argument
        zeros = torch.zeros(traced.shape, dtype=traced.dtype)
        self._values[zeros] = argument
        return zeros

    def meaning(self, argument: Any) -> Any:
        meant = self._values.get(argument, argument) if isinstance(argument, Tensor) else argument
        check(meant is not None or argument is None, "the runtime does not give this result")
        return meant

    def call(self, operation: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        name = name_of(operation)
        meant_args, meant_kwargs = tree_map(self.meaning, (args, kwargs))
        is_live = _has_values((meant_args, meant_kwargs)) and name not in _FACTORIES
        check(torch.Tag.nondeterministic_seeded not in operation.tags, "it is random")
        check(not is_live or self._lowering.knows(name, operation), UNKNOWN)
        results = operation(*args, **kwargs)
        if name in ("empty_like", "new_empty"):
            results.zero_()
        if is_live:
            values = self._lowering.lower(operation, meant_args, meant_kwargs, results)
            given = dict(enumerate(values if isinstance(values, list) else [values]))
            for index, result in enumerate([results] if isinstance(results, Tensor) else results):
                self._values[result] = given.get(index)
        return results


def _is_filter(operation: OpOverload, args: Any, kwargs: Any) -> bool:
    """Tell whether a convolution has a definition, which is exact where a layer that sums floats is not."""
    _x, weight, *_, groups = in_full(operation, args, kwargs)[0]
    return is_small_filter(weight.shape, groups)


def _has_values(arguments: Any) -> bool:
    return any(isinstance(leaf, Value) for leaf in tree_leaves(arguments))


def _thawed(arguments: Any) -> Any:
    """Return fx's immutable lists and dicts as plain ones."""
    if isinstance(arguments, dict):
        return {key: _thawed(part) for key, part in arguments.items()}
    return [_thawed(part) for part in arguments] if isinstance(arguments, list | tuple) else arguments
