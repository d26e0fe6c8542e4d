"""Walk a captured model and build the graph that does the same. All that has no counterpart is refused in one error."""

import operator
from collections import defaultdict
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch._ops import OpOverload
from torch.nn import functional

from tritlab.errors import CompileError
from tritlab.functions.products import ATTENTION
from tritlab.ir.builder import Builder, Value
from tritlab.ir.graph import Output
from tritlab.ir.types import InvalidGraphError, OutOfRangeError, check
from tritlab.lower.aten import ADVICE, ELEMENTS, UNKNOWN, Lowering, element_of, value_of
from tritlab.lower.batch_axis import Shifted, along_last_axis
from tritlab.lower.capture import OPAQUE, Captured, module_path
from tritlab.lower.modules import lower_call, works_on_last_axis
from tritlab.quant import fixed_order
from tritlab.quant.dispatch import by_name, in_full, name_of
from tritlab.quant.example import tensors_in


class Translation:
    """The nodes of everything that a model's results depend on, with constants worked out."""

    @torch.no_grad()
    def __init__(self, captured: Captured) -> None:
        self.builder = Builder()
        self._captured = captured
        self._lowering = Lowering(len(captured.sources[0].meta["val"]))
        self._values: dict[fx.Node, Any] = dict(captured.constants)
        self._blockers: defaultdict[tuple[str, str], dict[str, None]] = defaultdict(dict)
        self._misshapen: set[fx.Node] = set()  # stand-ins for results that have no batch axis
        for node in captured.sources:
            try:
                self._values[node] = self.builder.input(node.meta["val"].shape[1:], element_of(node.meta["val"]))
            except InvalidGraphError as error:
                raise CompileError(f"cannot compile this model's input: {error}.") from error
        for node in _ancestry(captured.results):
            if node not in self._values:
                self._add(node)
        if self._blockers:
            raise CompileError(self._report())
        self.outputs = [self._output(node) for node in captured.results]
        self.inexact = tuple(self._lowering.inexact)

    def _add(self, node: fx.Node) -> None:
        self.builder.name, kind = _place(node)
        try:
            self._values[node] = self._translate(node)
        except (InvalidGraphError, OutOfRangeError) as error:
            # A stand-in for the result lets the walk go on, to the blockers further down.
            if str(error) == UNKNOWN or self._misshapen.isdisjoint(node.all_input_nodes):
                cause = f"{error}."
                if advice := ADVICE.get(name_of(node.target)):
                    cause += f" {advice}"
                self._blockers[kind, cause][self.builder.name] = None
            results = node.meta.get("val")
            stand_ins = [self._stand_in(node, result) for result in tensors_in(results)]
            self._values[node] = stand_ins[0] if isinstance(results, Tensor) else stand_ins

    def _stand_in(self, node: fx.Node, result: Tensor) -> Value:
        sides = [max(1, side) if type(side) is int else 1 for side in result.shape] or [1]
        rows, rest = divmod(sides[0], self._lowering.batch)
        is_fixed = all(type(side) is int for side in result.shape)
        if (rows, rest) != (1, 0) or not is_fixed or result.dtype not in ELEMENTS:
            self._misshapen.add(node)
        if result.is_floating_point():
            element = "float32"
        elif result.dtype == torch.bool:
            element = "bool"
        else:
            element = "int32"
        return self.builder.input([1] * len(sides[1:]) if result.numel() > 2**28 else sides[1:], element)

    def _translate(self, node: fx.Node) -> Any:
        target: Any = node.target
        check(isinstance(target, OpOverload) or target is operator.getitem, UNKNOWN)
        args: Any = fx.map_arg(node.args, self._values.__getitem__)
        kwargs: Any = fx.map_arg(node.kwargs, self._values.__getitem__)
        if target is operator.getitem:
            check(isinstance(args[0], list | tuple) and args[1] < len(args[0]), "the runtime does not give this result")
            if node.args[0] in self._misshapen:
                self._misshapen.add(node)
            return args[0][args[1]]
        if target is OPAQUE:
            check(not any(isinstance(part, Value) for part in args[1]), "its weight or its bias depends on the input")
            call, x = self._captured.calls[args[2]], value_of(args[0])
            check(works_on_last_axis(call) or not isinstance(x, Shifted), "it needs the batch as its first axis")
            y = along_last_axis(partial(lower_call, call), x)
            return y if y.array is None else torch.tensor(y.array)
        stack = node.meta.get("nn_module_stack", {}).values()
        modules = (self._captured.modules[path] for path, _ in stack if path in self._captured.modules)
        scope = frozenset().union(*map(_replaced_in, modules))
        if any(isinstance(self._values[source], Value) for source in node.all_input_nodes):
            return self._lowering.call(target, args, kwargs, node, scope, self.builder.name)
        check(not _is_random(target, args, kwargs), "it is random")
        if name_of(target) == ATTENTION:
            target = functional.scaled_dot_product_attention  # which is the form that eval mode replaces
        with fixed_order.replacing(scope):
            return target(*args, **kwargs)

    def _output(self, node: fx.Node) -> Output:
        value = self._values[node]
        if not isinstance(value, Value):
            raise CompileError("an output of the model does not depend on its input.")
        axis = 0
        if isinstance(value, Shifted):
            axis, shape = value.place.axis, value.shape
            check(shape[1 + axis] == 1, "an output changes the batch axis, and must have one row for each input")
            value = value.reshape((*shape[: 1 + axis], *shape[2 + axis :]))
        return Output(value.index, str(node.meta["val"].dtype).removeprefix("torch."), axis)

    def _report(self) -> str:
        lines = [f"{', '.join(paths)} ({kind}): {cause}" for (kind, cause), paths in self._blockers.items()]
        if len(lines) == 1:
            return f"cannot compile {lines[0]}"
        return f"cannot compile this model, for {len(lines)} reasons:" + "".join(f"\n- {line}" for line in lines)


def _is_random(operation: OpOverload, args: Any, kwargs: Any) -> bool:
    """Tell whether a call draws random numbers. Dropout does only while it is active."""
    given = by_name(operation, in_full(operation, args, kwargs)[0])
    is_active = given.get("train", given.get("dropout_p", True))
    return torch.Tag.nondeterministic_seeded in operation.tags and bool(is_active)


def _ancestry(results: list[fx.Node]) -> list[fx.Node]:
    needed = set(results)
    for node in reversed(results[0].graph.nodes):
        if node in needed:
            needed.update(node.all_input_nodes)
    return [node for node in results[0].graph.nodes if node in needed]


def _replaced_in(module: nn.Module) -> frozenset[str]:
    """torch.export lists no module that fx traced, and takes its operations for its parent's."""
    traced = (child for child in module.children() if isinstance(child, fx.GraphModule))
    return fixed_order.replaced_in(module).union(*map(_replaced_in, traced))


def _place(node: fx.Node) -> tuple[str, str]:
    """Return the path of the module that a node came from, and what the user calls the operation."""
    path, module_type = next(reversed(node.meta.get("nn_module_stack", {}).values()), ("", ""))
    is_whole_module = node.target is OPAQUE or (module_type.startswith("torch.nn.") and "container" not in module_type)
    kind = module_type.rpartition(".")[2].removeprefix("Quant").removeprefix("Exact")
    return module_path(path) or "the model", kind if is_whole_module else name_of(node.target)
