"""A model of any kind behind one interface: counted, and able to run."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from tritlab.analysis.costs import Count
from tritlab.analysis.counters import programs
from tritlab.bench.samples import as_given, sample_arrays
from tritlab.data.inputs import as_batch
from tritlab.errors import InputError
from tritlab.runtime import Program, check_traced, engine_of, graph_of, inputs


@dataclass(eq=False)
class Subject:
    """A private copy of a model, and its count. Each kind of model overrides how it runs."""

    model: Any
    kind: str
    count: Count
    one: Any  # a batch of one input, or None if there is none that the model takes
    notes: list[str] = field(default_factory=list)

    @cached_property
    def program(self) -> Program | None:
        """What tritlab would ship of it."""
        return None

    def as_ternary(self) -> Program | None:
        """Return what a float network compiles to once it is quantized, untrained. Other models give None."""
        return None

    @property
    def engine(self) -> str:
        """What runs it, when it is timed."""
        return "its own Python code"

    @property
    def can_run(self) -> bool:
        return self.one is not None

    def on_one_thread(self) -> AbstractContextManager[Any]:
        """Return the context in which to time it."""
        context: AbstractContextManager[Any] = threadpool_limits(1)
        return context

    def run(self, x: Any) -> Any:
        """Return the model's own output for a batch."""
        raise NotImplementedError

    def predict(self, x: Any) -> np.ndarray:
        """Return a class, or a value, for each input."""
        return np.asarray(self.run(x))


class ProgramSubject(Subject):
    """A compiled program. One for any length is judged at the example's, or else at its longest."""

    @classmethod
    def of(cls, program: Program, example: Any = None) -> "ProgramSubject":
        check_traced(program, "analyze")
        graph = graph_of(program)
        if example is None:
            arrays = sample_arrays(graph, 1)
        elif len(graph.inputs) == 1 and not isinstance(example, Mapping) and not graph.lengths:
            is_wrapped = isinstance(example, tuple) and len(example) == 1 and graph.input_structure.kind == "tuple"
            arrays = [shaped(example[0] if is_wrapped else example, program.input_shape, "the example")]
        else:
            arrays = inputs.checked(graph, example)
        if not len(arrays[0]):
            raise InputError("the example must be a batch of one or more inputs, but it is empty.")
        program.run(as_given(graph, [x[:1] for x in arrays]), threads=1)  # for its checks of the input
        one = [x[:1].astype(str(graph.types[value].element)) for x, value in zip(arrays, graph.inputs, strict=True)]
        length = one[graph.sequences[0]].shape[1] if graph.lengths else None
        notes = [f"its sequences have the length {length}, of at most {program.max_length}"] if length else []
        return cls(program, "program", programs.count(graph.at(length)), as_given(graph, one), notes)

    @cached_property
    def at_its_length(self) -> Program:
        """The program for the example's length alone, whose costs are plain numbers."""
        graph = graph_of(self.program)
        if not graph.lengths:
            return self.program
        return Program(graph.at(inputs.checked(graph, self.one)[graph.sequences[0]].shape[1]))

    @cached_property
    def program(self) -> Program:
        program: Program = self.model
        return program

    @property
    def engine(self) -> str:
        return "tritlab"

    def run(self, x: Any) -> Any:
        return self.program.run(x, threads=1)

    def predict(self, x: Any) -> np.ndarray:
        given = x if self.program.max_length else shaped(x, self.program.input_shape, "the data")
        batch = inputs.checked(graph_of(self.program), given)
        return classes_of(engine_of(self.program).run(batch, threads=1)[0])


def classes_of(scores: Any) -> np.ndarray:
    """Return the index of each input's highest score."""
    array = np.asarray(scores)
    if array.ndim < 2 or array.shape[1] < 2 or array[0].size != array.shape[1]:
        raise InputError(f"accuracy needs a score for each class, but an output has the shape {array.shape[1:]}.")
    return array.reshape(len(array), -1).argmax(axis=1)


def shaped(x: Any, shape: tuple[int, ...], source: str) -> np.ndarray:
    """Return a batch of inputs of one shape. Flat inputs serve a model of images, and images one of vectors."""
    array = np.asarray(x.detach().cpu() if hasattr(x, "detach") else x)
    if array.dtype.kind not in "buif":
        raise InputError(f"{source} must hold real numbers, not {array.dtype}.")
    if array.ndim >= 2 and len(array) and array[0].size == np.prod(shape) and 1 in (array.ndim - 1, len(shape)):
        return array.reshape(-1, *shape)
    try:
        return as_batch(array, shape, source)
    except InputError:
        raise InputError(f"{source} has the shape {array.shape}, but the model takes inputs of {shape}.") from None
