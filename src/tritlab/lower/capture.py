"""Capture a model with `torch.export`, each quantized product and each exact norm as one opaque call."""

import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, fields, is_dataclass
from functools import partial
from inspect import signature
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, fx, nn
from torch.export.graph_signature import InputKind, OutputKind
from torch.multiprocessing.reductions import StorageWeakRef

from tritlab.errors import CompileError
from tritlab.quant.example import Example, call, map_tensors, run_example, tensors_in
from tritlab.quant.layers import QuantLayer, diverted
from tritlab.quant.norms import ExactNorm
from tritlab.quant.products import Product


@torch.library.custom_op("tritlab::module", mutates_args=())
def _opaque(x: Tensor, others: list[Tensor], index: int, shape: list[int]) -> Tensor:
    raise NotImplementedError("this operation only marks a place in a captured graph")


@_opaque.register_fake
def _(x: Tensor, others: list[Tensor], index: int, shape: list[int]) -> Tensor:
    return x.new_empty(shape, dtype=torch.float32)


OPAQUE = torch.ops.tritlab.module.default


@dataclass(frozen=True)
class LayerCall:
    """A product that a quantized layer made on the example, with the very weight and bias that it used."""

    layer: QuantLayer
    weight: Tensor
    bias: Tensor | None
    product: Product
    shape: list[int]  # of its result


@dataclass(frozen=True)
class Captured:
    """A model's traced operations. An in-place change is seen only through that operation's own result."""

    sources: list[fx.Node]
    results: list[fx.Node]
    constants: dict[fx.Node, Tensor]
    calls: list[LayerCall | ExactNorm]  # what the opaque calls stand for
    modules: dict[str, nn.Module]  # by their paths in the nodes
    output: Any  # the model's own on the example, as `plain` gives it


class _Flat(nn.Module):
    """A model as a function from a row of tensors to another."""

    def __init__(self, model: nn.Module, example: Example) -> None:
        super().__init__()
        self.model = model
        self._example = map_tensors(lambda x: x.numpy(), example)  # arrays, which torch.export leaves alone

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        given = iter(tensors)
        return tuple(tensors_in(plain(call(self.model, map_tensors(lambda _: next(given), self._example)))))


def module_path(captured_path: str) -> str:
    """Return the path in the user's model of a module or a buffer of the captured one."""
    return captured_path.partition(".")[2]


def plain(output: Any) -> Any:
    """Return a model's output as tuples, lists and dicts without their Nones and caches. An output object is a dict."""
    if is_dataclass(output) and not isinstance(output, Mapping):
        output = {field.name: getattr(output, field.name) for field in fields(output)}
    if isinstance(output, Mapping):
        return {key: plain(part) for key, part in output.items() if _is_kept(part)}
    if isinstance(output, tuple | list):
        parts = [plain(part) for part in output if _is_kept(part)]
        return parts if isinstance(output, list) else tuple(parts)
    return output


def _is_kept(part: Any) -> bool:
    """Drop None and transformers' key-value cache. A program's sessions have a cache of their own."""
    return part is not None and not hasattr(part, "get_seq_length")


def capture(model: nn.Module, example: Example, guard: AbstractContextManager[Any]) -> Captured:
    """Trace `model`, which must be a copy that nothing else uses meanwhile. Its first run is under `guard`."""
    layers = [module for module in model.modules() if isinstance(module, QuantLayer)]
    made: defaultdict[QuantLayer, list[LayerCall]] = defaultdict(list)

    def record(layer: QuantLayer, x: Tensor, weight: Tensor, bias: Tensor | None, product: Product) -> Tensor:
        y = QuantLayer.quantized_product(layer, x, weight, bias, product)
        own_bias = None if bias is None else bias.detach()
        made[layer].append(LayerCall(layer, weight.detach(), own_bias, product, [*y.shape]))
        return y

    with guard, ExitStack() as diversions:
        for layer in layers:
            diversions.enter_context(diverted(layer, record))
        output = plain(run_example(model, example))
    if not list(tensors_in(output)):
        raise CompileError(f"the model returns no tensor, but a {type(output).__name__}.")

    calls: list[LayerCall | ExactNorm] = []
    pending: dict[QuantLayer, Iterator[LayerCall]] = {layer: iter(made[layer]) for layer in layers}

    def mark(layer: QuantLayer, x: Tensor, weight: Tensor, bias: Tensor | None, _product: Product) -> Tensor:
        made_call = next(pending[layer])
        calls.append(made_call)
        # A weight that is computed, and a bias, go in so that it shows if they depend on the input.
        others = [part for part in (None if weight is layer.parameter() else weight, bias) if part is not None]
        return _opaque(x, others, len(calls) - 1, made_call.shape)

    def mark_norm(norm: ExactNorm, input: Tensor) -> Tensor:
        calls.append(norm)
        return _opaque(input, [], len(calls) - 1, list(input.shape))

    flat = _Flat(model, example)
    with ExitStack() as diversions:
        for norm in model.modules():
            if isinstance(norm, ExactNorm):
                diversions.enter_context(patch.dict(vars(norm), forward=partial(mark_norm, norm)))
        for layer in layers:
            diversions.enter_context(diverted(layer, mark))
        for stack in model.modules():
            if isinstance(stack, nn.TransformerEncoder | nn.TransformerDecoder):
                diversions.enter_context(stack.register_forward_pre_hook(_without_causal_hint, with_kwargs=True))
        exported = _export(flat, tuple(tensors_in(example)))

    specs = exported.graph_signature
    returned = exported.graph.output_node().args[0]
    assert isinstance(returned, tuple | list)
    results: list[Any] = []
    for node, spec in zip(returned, specs.output_specs, strict=True):
        if spec.kind == OutputKind.USER_OUTPUT:
            results.append(node)
        elif spec.kind != OutputKind.USER_INPUT_MUTATION:
            changed = module_path(str(spec.target))
            raise CompileError(f"cannot compile a model that changes {changed} as it runs in eval mode.")

    stored: dict[Any, Any] = {**exported.state_dict, **exported.constants}
    placeholders = dict(zip(exported.graph.find_nodes(op="placeholder"), specs.input_specs, strict=True))
    sources = [node for node, spec in placeholders.items() if spec.kind == InputKind.USER_INPUT]
    constants = {node: stored[spec.target].detach() for node, spec in placeholders.items() if node not in sources}
    return Captured(sources, results, constants, calls, dict(flat.named_modules(remove_duplicate=False)), output)


def _without_causal_hint(stack: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Left to itself, torch looks at a mask's values for a hint that changes no result, and that cannot be traced."""
    name = "is_causal" if isinstance(stack, nn.TransformerEncoder) else "tgt_is_causal"
    names = list(signature(stack.forward).parameters)
    return (args, {**kwargs, name: bool(kwargs.get(name))}) if name in names[len(args) :] else None


def _export(model: nn.Module, inputs: tuple[Tensor, ...]) -> torch.export.ExportedProgram:
    try:
        # The model's own warnings came when it ran on the example. Those of tracing are about torch's internals.
        with warnings.catch_warnings(action="ignore"):
            with torch.no_grad():
                exported = torch.export.export(model, inputs, strict=False)
            # What runs under `autocast` or `enable_grad` is a graph of its own, until the second trace inlines it.
            if any(exported.graph_module.children()) or _hides_changes(exported):
                exported = exported.run_decompositions({})
    except Exception as error:  # torch.export has no one type for what it cannot trace
        cause = str(error).strip().partition("\n")[0]
        raise CompileError(
            f"torch.export cannot trace this model: {cause}\n"
            "A program is one fixed graph: its forward pass cannot branch on a tensor's values, or leave torch."
        ) from error
    return exported


def _hides_changes(exported: torch.export.ExportedProgram) -> bool:
    """Tell whether an in-place operation changes the model's state, or memory that a later node reads by another name.

    Otherwise it can be read as its out-of-place form, which spares torch a second trace that takes twice as long.
    """
    nodes = list(exported.graph.nodes)
    places = {node: place for place, node in enumerate(nodes)}
    last_read: dict[StorageWeakRef, int] = {}
    for place, node in enumerate(nodes):
        storages = [StorageWeakRef(x.untyped_storage()) for x in tensors_in(node.meta.get("val"))]
        schema = getattr(node.target, "_schema", None)
        if schema and schema.is_mutable:
            first, *others = (bool(each.alias_info and each.alias_info.is_write) for each in schema.arguments)
            if not first or any(others) or len(storages) != 1 or last_read.get(storages[0], len(nodes)) > place:
                return True
        is_state = node.op == "placeholder" and node.name not in exported.graph_signature.user_inputs
        end = len(nodes) if is_state else max((places[user] for user in node.users), default=place)
        last_read |= {storage: max(end, last_read.get(storage, 0)) for storage in storages}
    return False
