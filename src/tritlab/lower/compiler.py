"""`compile`: capture a quantized model, translate it, fold it, and check the result against the model."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from tritlab.errors import CompileError, InexactWarning, InputError, UnfinishedAnnealingWarning
from tritlab.ir.fold import fold
from tritlab.ir.graph import Graph
from tritlab.ir.structure import Structure
from tritlab.ir.types import InvalidGraphError
from tritlab.lower.capture import Captured, capture, plain
from tritlab.lower.language import check_tokenizer, is_causal, with_language
from tritlab.lower.lengths import for_any_length
from tritlab.lower.sequences import Sequences
from tritlab.lower.sharing import shared
from tritlab.lower.siblings import merged
from tritlab.lower.translate import Translation
from tritlab.quant.copying import KeptApart, copy_model
from tritlab.quant.example import Example, map_tensors, own_example, run_example, tensors_in
from tritlab.quant.layers import QuantLayer
from tritlab.quant.quantizer import Quantizer, describe
from tritlab.runtime import Program, graph_of
from tritlab.runtime.float_mode import default_float_mode

_CHECKED_INPUTS = 8


Classes = tuple[str, ...] | None


def compile(
    model: nn.Module,
    example: Example,
    *,
    classes: Iterable[object] | None = None,
    max_length: int | None = None,
    sequences: Iterable[str | int] | None = None,
    tokenizer: Any = None,
) -> Program:
    """Return the program that computes `model.eval()` on inputs shaped like those of `example`.

    Unless a layer sums floats, the two agree in every bit on the CPU; `Program.exact` tells. One error names all the
    operations that a program cannot hold. `model` is left as it is.

    Args:
        model: A model from `quantize`, on any device, and wrapped or not.
        example: A batch of inputs: a tensor, a tuple of positional arguments, or a dict of keyword arguments. The
            program takes them in the same form, and any batch size. Arguments that are not tensors stay fixed.
        classes: A name for each output.
        max_length: Lets axis 1 of the sequences have any length up to this one.
        sequences: The keys or places of the inputs that are sequences. The default is all whose axis 1 equals the
            first input's.
        tokenizer: A causal language model's tokenizer, from transformers or tokenizers. It is stored with its chat
            template, so that `Program.generate` takes text.
    """
    check_tokenizer(tokenizer, max_length)
    original, model = model, copy_model(model)
    model.cpu()
    model.requires_grad_(False)  # or a forward pass that enables gradients would have them traced
    model.eval()  # a user's `train` may return nothing
    _check_model(model)
    if is_causal(model):
        cast(Any, model).config.use_cache = False
    if isinstance(classes, str):
        raise InputError("classes must be a list of names, not one string.")
    classes = None if classes is None else tuple(map(str, classes))
    batch = map_tensors(_checked_rows, own_example(example, model))

    with torch.autocast("cpu", enabled=False), default_float_mode():
        if max_length is not None:
            return _for_any_length(original, model, Sequences(batch, sequences, max_length), classes, tokenizer)
        if sequences is not None:
            raise InputError("sequences names the inputs whose length is free, and needs max_length.")
        return _for_one_shape(original, model, batch, classes)


def _for_one_shape(original: nn.Module, model: nn.Module, batch: Example, classes: Classes) -> Program:
    captured = capture(model, batch, KeptApart(original, model))
    with _refusals("this model"):
        program = _program(_graph(captured, batch, classes))
    if not program.exact:
        _warn_of_inexactness(graph_of(program))
    elif not _agrees(program, batch, captured.output):
        raise CompileError(
            "the program's outputs differ from the model's on the example. "
            "Look for a forward pass that is random in eval mode, or that keeps state between calls."
        )
    return program


def _for_any_length(
    original: nn.Module, model: nn.Module, sequences: Sequences, classes: Classes, tokenizer: Any
) -> Program:
    longest, other = sequences.longest, sequences.second_length
    if longest == 1:
        return _for_one_shape(original, model, sequences.at(1), classes)
    graphs, outputs = [], {}
    for length in other, longest:
        try:
            captured = capture(model, sequences.at(length), KeptApart(original, model))
        except InputError as error:
            raise InputError(f"with max_length={longest}, {error}") from error
        with _refusals("this model"):
            graphs.append(_graph(captured, sequences.at(length), classes))
        outputs[length] = captured.output
    is_recurrent = any(isinstance(module, nn.RNNBase) for module in model.modules())
    if is_recurrent and len(graphs[0].nodes) != len(graphs[1].nodes):
        raise CompileError("a recurrent layer is compiled at the example's length. Leave out max_length.")
    with _refusals("this model for every length", " Without max_length, it compiles at the example's length."):
        program = _program(with_language(for_any_length(graphs[1], graphs[0], longest, other), model, tokenizer))
    graph = graph_of(program)
    assert graph.lengths
    if not program.exact:
        _warn_of_inexactness(graph)
    for length in sequences.checked_lengths(graph.lengths[0]):
        batch = sequences.at(length)
        expected = outputs[length] if length in outputs else _output_or_none(model, batch)
        if expected is not None and not _agrees(program, batch, expected):
            raise CompileError(
                f"the program's outputs differ from the model's at the length {length}. Look for a forward pass that "
                "branches on the length, that is random in eval mode, or that keeps state between calls."
            )
    return program


def _program(graph: Graph) -> Program:
    return Program(shared(merged(shared(fold(graph)))))


def _output_or_none(model: nn.Module, batch: Example) -> Any:
    try:
        return plain(run_example(model, batch))
    except InputError:  # a model may refuse a length that its arithmetic could take
        return None


@contextmanager
def _refusals(what: str, advice: str = "") -> Iterator[None]:
    try:
        yield
    except InvalidGraphError as error:
        raise CompileError(f"cannot compile {what}: {error}.{advice}") from error


def _graph(captured: Captured, batch: Example, classes: Classes) -> Graph:
    translation = Translation(captured)
    return translation.builder.graph(
        *translation.outputs,
        input_structure=Structure.of(batch, torch.is_tensor),
        output_structure=Structure.of(captured.output, torch.is_tensor),
        classes=classes,
        inexact=translation.inexact,
    )


def _checked_rows(x: Tensor) -> Tensor:
    # With one input, `view(1, -1)` and `view(batch, -1)` would look alike.
    return (x[:_CHECKED_INPUTS] if len(x) > 1 else torch.cat([x, x])).contiguous()


def _check_model(model: nn.Module) -> None:
    if not any(isinstance(module, QuantLayer) for module in model.modules()):
        raise CompileError("this model has no quantized layer. Pass the model that tritlab.quantize returned.")
    for name, tensor in (*model.named_parameters(), *model.named_buffers()):
        if tensor.is_floating_point() and tensor.dtype != torch.float32:
            raise CompileError(f"cannot compile {name}: it is {tensor.dtype}. Call model.float() first.")
        if tensor.isnan().any():
            raise CompileError(f"cannot compile {name}: it holds NaN. Training has diverged; lower the learning rate.")
    quantizers = ((name, module) for name, module in model.named_modules() if isinstance(module, Quantizer))
    soft = dict.fromkeys(name.rpartition(".")[0] for name, quantizer in quantizers if describe(quantizer).is_soft)
    if soft:
        warnings.warn(
            f"annealing is unfinished in {', '.join(soft) or 'the model'}: the program is the hard network, which may "
            "be less accurate than the one in training. Train for the steps that attach was given.",
            UnfinishedAnnealingWarning,
            stacklevel=3,
        )


def _agrees(program: Program, batch: Example, expected: object) -> bool:
    """Tell whether the outputs have the model's shapes, and its values if the program is exact."""
    inputs = [x.numpy() for x in tensors_in(batch)]
    outputs = program.run(inputs[0] if len(inputs) == 1 else map_tensors(Tensor.numpy, batch))
    pairs = zip(tensors_in(map_tensors(torch.from_numpy, outputs)), tensors_in(expected), strict=True)
    if not program.exact:
        return all(ours.shape == theirs.shape for ours, theirs in pairs)
    return all(np.array_equal(ours.numpy(), theirs.numpy(), equal_nan=True) for ours, theirs in pairs)


def _warn_of_inexactness(graph: Graph) -> None:
    causes = []
    if graph.float_layers():
        layers = ", ".join(dict.fromkeys(graph.float_layers()))
        causes.append(f"floats are summed in {layers}, in another order than torch's")
    if graph.inexact:
        causes.append(f"{', '.join(graph.inexact)} calls torch's own functions, since quantize did not see it do so")
    warnings.warn(
        f"the program is not exact: {'; and '.join(causes)}. Its outputs can differ from the model's.",
        InexactWarning,
        stacklevel=4,
    )
