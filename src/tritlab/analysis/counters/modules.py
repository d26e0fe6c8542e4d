"""Counting a torch module, float or quantized, on a copy."""

import math
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase

from tritlab.analysis import families, registry
from tritlab.analysis.costs import Cost, Count, dot_steps, together
from tritlab.analysis.counters.aten import transposed_fan_in
from tritlab.analysis.counters.programs import arithmetic, bits
from tritlab.analysis.counters.trace import Trace, Whole
from tritlab.analysis.subjects import Subject, classes_of, shaped
from tritlab.errors import Error, InputError
from tritlab.ir.types import Levels
from tritlab.ir.weights import digits_per_byte
from tritlab.quant.copying import copy_model
from tritlab.quant.example import example_batch, module_names, native, tensors_in
from tritlab.quant.layers import QuantLayer, diverted
from tritlab.quant.products import Lookup, Product, TransposedConvolution
from tritlab.quant.projections import Projection
from tritlab.quant.quantizer import Quantizer, describe
from tritlab.runtime import Program

_FAILURES = (RuntimeError, ValueError, TypeError, IndexError, AssertionError)


class ModuleSubject(Subject):
    """A module on the CPU, in eval mode. Its input is a tensor, or a tuple or dict of its arguments."""

    @classmethod
    def of(cls, original: nn.Module, example: Any) -> "ModuleSubject":
        if example is None:
            raise InputError("a torch module needs an example: a batch of its inputs.")
        model = copy_model(original)
        if any(tensor.is_meta for tensor in model.parameters()):
            raise InputError("the model is on the meta device, and cannot be run. Use model.to_empty(device='cpu').")
        with warnings.catch_warnings(action="ignore"):  # a copy of a scripted module warns of its gradients
            model.cpu()
            model.eval()
        inputs = _inputs(example, model)
        size = len(next(tensors_in(inputs)))
        # Some models fail on a batch of one, as where they squeeze it away or take its statistics.
        for batch in sorted({1, min(2, size), size}):
            try:
                with torch.random.fork_rng(devices=[]):
                    count = _count(model, _first(inputs, batch, size), batch)
            except _FAILURES as error:
                if isinstance(error, Error):
                    raise
                failure = error
                continue
            kind = "quantized torch module" if count.family is families.QUANTISED_NETWORK else "torch module"
            notes = [f"it fails on a batch of one, so its latency is that of {batch} inputs"] if batch > 1 else []
            return cls(model, kind, count, _first(inputs, batch, size), notes)
        shapes = ", ".join(str(tuple(tensor.shape)) for tensor in tensors_in(inputs))
        raise InputError(f"the model does not run on an example of shape {shapes}: {failure}") from failure

    @cached_property
    def program(self) -> Program | None:
        if self.count.family is not families.QUANTISED_NETWORK:
            return None
        from tritlab.lower import compile

        try:
            with warnings.catch_warnings(action="ignore"), torch.random.fork_rng(devices=[]):
                return compile(self.model, self.one)
        except Error as error:
            self.notes.append(f"it is judged as a torch module, since it does not compile: {error}")
            return None

    def as_ternary(self) -> Program | None:
        if self.count.family is families.QUANTISED_NETWORK:
            return None
        from tritlab.lower import compile
        from tritlab.quant import quantize

        with torch.random.fork_rng(devices=[]):
            return compile(quantize(self.model, self.one), self.one)

    @property
    def engine(self) -> str:
        return "PyTorch"

    @contextmanager
    def on_one_thread(self) -> Iterator[None]:
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            with torch.random.fork_rng(devices=[]):
                yield
        finally:
            torch.set_num_threads(threads)

    def run(self, x: Any) -> Any:
        return _call(self.model, x)

    def predict(self, x: Any) -> np.ndarray:
        if not isinstance(self.one, Tensor):
            raise InputError("accuracy needs a model that takes one tensor.")
        batch = torch.tensor(shaped(x, tuple(self.one.shape[1:]), "the data"), dtype=self.one.dtype)
        with torch.random.fork_rng(devices=[]):
            return classes_of(next(tensors_in(self.run(batch))).float())


def _inputs(example: Any, model: nn.Module) -> Any:
    if not isinstance(example, tuple | Mapping) and any(isinstance(m, nn.EmbeddingBag) for m in model.modules()):
        example = (example,)  # which keeps its indices whole
    if not isinstance(example, tuple | Mapping):
        return example_batch(example.to_numpy() if hasattr(example, "to_numpy") else example, model)

    def own(part: Any) -> Any:
        if not isinstance(part, Tensor | np.ndarray):
            return part
        tensor = torch.as_tensor(part if isinstance(part, Tensor) else native(part)).detach().cpu()
        return tensor.to(next(model.parameters(), tensor).dtype) if tensor.is_floating_point() else tensor

    inputs = _mapped(example, own)
    first = next(tensors_in(inputs), None)
    if first is None or not first.dim() or not len(first):
        raise InputError("the example's first tensor must be a batch of one or more inputs.")
    return inputs


def _mapped(inputs: Any, function: Any) -> Any:
    if isinstance(inputs, Mapping):
        return {name: function(part) for name, part in inputs.items()}
    return tuple(map(function, inputs)) if isinstance(inputs, tuple) else function(inputs)


def _first(inputs: Any, batch: int, size: int) -> Any:
    """Return a copy of the first inputs. An argument that is not as long as the batch stays whole."""

    def cut(part: Any) -> Any:
        if not isinstance(part, Tensor):
            return part
        return (part[:batch] if part.dim() and len(part) == size else part).clone()

    return _mapped(inputs, cut)


def _call(model: nn.Module, inputs: Any) -> Any:
    with torch.no_grad():
        if isinstance(inputs, dict):
            return model(**inputs)
        return model(*inputs) if isinstance(inputs, tuple) else model(inputs)


def _count(model: nn.Module, inputs: Any, batch: int) -> Count:
    if any(isinstance(parameter, nn.UninitializedParameter) for parameter in model.parameters()):
        _call(model, inputs)
    names = module_names(model)
    wholes: dict[nn.Module, Whole] = {module: partial(_registered, batch) for module in names if registry.find(module)}
    trace = Trace(names, wholes, batch)
    # oneDNN's LSTM is one operator that shows nothing of its steps.
    fused = torch.backends.mkldnn.enabled
    torch.backends.mkldnn.enabled = fused and not any(isinstance(module, nn.LSTM) for module in names)  # type: ignore[assignment]
    try:
        with ExitStack() as diversions:
            for module in names:
                if isinstance(module, QuantLayer):
                    diversions.enter_context(diverted(module, partial(_traced_product, trace)))
            layers, steps = trace.run(partial(_call, model, inputs), inputs)
    finally:
        torch.backends.mkldnn.enabled = fused
    family = families.NETWORK
    if entry := registry.find(model):
        family = entry.family
    elif any(isinstance(module, QuantLayer) for module in names):
        family = families.QUANTISED_NETWORK
    elif not any(layer.macs or layer.uncounted for layer in layers):
        family = families.TRANSFORM
    elif sum(layer.macs > 0 for layer in layers) == 1 and {layer.kind for layer in layers} == {"Linear"}:
        family = families.LINEAR
    return Count(_with_weights(layers, names), steps, family, not trace.hides_weights)


def _registered(batch: int, module: nn.Module, x: Tensor | None, _: Tensor | None) -> Cost:
    entry = registry.find(module)
    assert entry is not None
    count = entry.count(module, None if x is None else x[: max(1, len(x) // batch)])
    cost = together("", "", count.layers, count.steps)
    work = {name: getattr(cost, name) * batch for name in ("macs", "comparisons", "other_operations")}
    return replace(cost, parameters=0, weight_bytes=0, read_bytes=0, **work)  # its tensors tell those


def _levels(quantizer: Quantizer | None) -> Levels | None:
    return Levels(*quantizer.grid) if quantizer else None


def _traced_product(
    trace: Trace, layer: QuantLayer, x: Tensor, weight: Tensor, bias: Tensor | None, product: Product
) -> Tensor:
    """Whatever else a subclass does in its forward pass is traced as in any module."""
    call = partial(QuantLayer.quantized_product, layer, x, weight, bias, product)
    return trace.as_one(call, x, partial(_quantized, layer, x, weight, bias is not None, product))


def _quantized(layer: QuantLayer, x: Tensor, weight: Tensor, biased: bool, product: Product, y: Tensor) -> Cost:
    """A quantizer on each input, a sum for each pair of terms, their scales, and the bias."""
    weights, inputs = _levels(layer.weight_quantizer), _levels(layer.input_quantizer)
    input_terms = len(describe(layer.input_quantizer).offsets) if layer.input_quantizer else 1
    pairs, fan_in = input_terms * len(layer.weight_terms(weight)), math.prod(weight.shape[1:])
    if isinstance(product, Lookup):
        return Cost(other_operations=(2 * pairs - 1) * y.numel(), steps=dot_steps(pairs))
    macs = pairs * fan_in * y.numel()
    if isinstance(product, TransposedConvolution):
        macs = pairs * fan_in * x.numel()
        fan_in = transposed_fan_in(weight, product.stride, product.dilation, product.groups)
    search = bits(inputs) if inputs else 0
    float_bits = 8 * weight.element_size()
    return Cost(
        macs=macs,
        comparisons=input_terms * search * x.numel(),
        other_operations=(2 * pairs - 1 + biased) * y.numel(),
        steps=search + dot_steps(fan_in) + dot_steps(pairs) + biased,
        weight_bits=bits(weights) if weights else float_bits,
        input_bits=bits(inputs) if inputs else float_bits,
        arithmetic=arithmetic(weights, inputs),
    )


def _with_weights(layers: list[Cost], names: Mapping[nn.Module, str]) -> list[Cost]:
    """Add each tensor once, to its module's layer, or to that of the nearest parent if the module never ran."""
    rows, seen = {layer.name: layer for layer in layers}, set[int]()
    ran = set(rows)
    projected = {id(x) for module in names if isinstance(module, Projection) for x in _latent_tensors(module)}
    for module, name in names.items():
        own = [parameter for parameter in module.parameters(recurse=False) if id(parameter) not in seen]
        own = [parameter for parameter in own if id(parameter) not in projected]
        # A norm's statistics fold into its gain and shift, and a quantizer's state is of no use after training.
        folds = isinstance(module, Quantizer | QuantLayer) or (isinstance(module, _NormBase) and module.affine)
        buffers = [] if folds else [tensor for tensor in module.buffers(recurse=False) if id(tensor) not in seen]
        latent = [tensor for tensor in _latent_tensors(module) if id(tensor) not in seen]
        tensors = {id(tensor): tensor for tensor in own + buffers + latent}
        seen.update(tensors)
        plain = tensors.keys() - map(id, latent)
        stored = sum(tensors[key].numel() * tensors[key].element_size() for key in plain)
        weight_bits = 8 * next(iter(tensors.values())).element_size() if tensors else 0
        if latent and isinstance(module, QuantLayer) and (levels := _levels(module.weight_quantizer)):
            stored, weight_bits = stored + _packed_bytes(module, levels), bits(levels)
        if not stored:
            continue
        cost = Cost(
            parameters=sum(tensor.numel() for tensor in tensors.values() if isinstance(tensor, nn.Parameter)),
            weight_bits=weight_bits,
            weight_bytes=stored,
            read_bytes=stored // module.num_embeddings if isinstance(module, nn.Embedding) else stored,
        )
        path = name.split(".")
        parents = (".".join(path[:length]) for length in range(len(path), 0, -1))
        owner = next((parent for parent in parents if parent in ran), name)
        row = rows.get(owner, Cost(name, type(module).__name__))
        rows[row.name] = together(row.name, row.kind, [row, cost], row.steps)
    return list(rows.values())


def _latent_tensors(module: nn.Module) -> list[Tensor]:
    """Return all that a quantized weight is made from: itself, or the parts of a weight norm or the like."""
    if not (isinstance(module, QuantLayer) and module.weight_quantizer):
        return []
    if isinstance(module, Projection):
        return [weight] if (weight := module.parameter()) is not None else []
    named = [*module.named_parameters(), *module.named_buffers()]
    return [tensor for name, tensor in named if re.fullmatch(r"weight(_[a-z]+)?|parametrizations\.weight\..*", name)]


@torch.no_grad()
def _packed_bytes(layer: QuantLayer, levels: Levels) -> int:
    """Return the bytes of each term's quantized values, and of a scale for each of its filters."""
    return sum(-(-codes.numel() // digits_per_byte(levels)) + 4 * len(codes) for codes, _ in layer.weight_terms())
