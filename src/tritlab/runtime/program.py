"""A compiled network: checking what it is given, and handing that to a backend."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from tritlab import disk, store
from tritlab.cores import available_threads
from tritlab.errors import IS_RUNTIME_ONLY, InputError, MissingExtraError, OutOfMemoryError, memory_errors
from tritlab.ir import file
from tritlab.ir.graph import Graph
from tritlab.ir.types import InvalidGraphError
from tritlab.runtime import inputs
from tritlab.runtime.decoding import Decoding
from tritlab.runtime.engine import BACKENDS, Engine
from tritlab.runtime.float_mode import default_float_mode
from tritlab.runtime.session import MAX_TOKENS, Prompt, Session, all_logits

_MAX_THREADS = 256  # TL_MAX_THREADS


def backends() -> list[str]:
    """Return the backends that this processor can run, slowest first. The last is the default."""
    return list(BACKENDS)


@default_float_mode()
def load(path: disk.StrPath) -> Program:
    """Read a `.trit` file."""
    with (
        file.graph_errors(path),
        memory_errors(f"{path} is too large a program for this machine."),
        file.opened(path) as graph,
    ):
        program = Program(graph)
        if program._context:  # which nothing but sessions can run
            program._decoding = Decoding(graph)
        return program


class Program:
    """A network from `tritlab.compile` or `tritlab.load`. It pickles, and is safe across threads and `fork`."""

    @default_float_mode()
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._context = graph.language.context if graph.language else None
        if not graph.language:  # a language model is packed on first use, for `run` or for sessions
            self._engine = Engine(graph)
        self._threads = available_threads()
        # The shape of a lone float input, for which `run` has a fast path.
        self._plain_shape = graph.input_shape if graph.is_flat else None
        self._batch_axes = [y.batch_axis for y in graph.outputs]

    @cached_property
    @default_float_mode()
    def _engine(self) -> Engine:
        with file.graph_errors("this language model"):
            return Engine(self._graph)

    @cached_property
    @default_float_mode()
    def _decoding(self) -> Decoding:
        try:
            with memory_errors("This model is too large for this machine."):
                return Decoding(self._graph)
        except InvalidGraphError as error:
            raise InputError(f"this program cannot take its tokens one by one: {error}.") from error

    @property
    def input_shape(self) -> tuple[int, ...]:
        """The shape of one input, without the batch. Of several inputs, it is the first one's, at `max_length`."""
        return (self._context,) if self._context else tuple(map(int, self._graph.input_shape))

    @property
    def output_shape(self) -> tuple[int, ...]:
        """The shape of one output, without the batch. Of several outputs, it is the first one's, at `max_length`."""
        shape = tuple(map(int, self._graph.output_shape))
        return (self._context, *shape[1:]) if self._context else shape

    @property
    def max_length(self) -> int | None:
        """The longest sequence that it takes, or None if its inputs have fixed shapes."""
        if self._context:
            return self._context
        return self._graph.lengths[1] if self._graph.lengths else None

    @property
    def classes(self) -> list[str] | None:
        """The name of each output, if `compile` was given them."""
        return None if self._graph.classes is None else list(self._graph.classes)

    @property
    def exact(self) -> bool:
        """Whether the outputs are the torch model's in every bit. `compile` warns of the cause if they are not."""
        return not (self._graph.float_layers() or self._graph.inexact)

    def run(self, x: Any, *, threads: int | None = None, backend: str | None = None) -> Any:
        """Return the outputs for a batch of the model's own inputs, as NumPy arrays.

        A lone output is an array, however the model wraps it. Several keep the model's tuples, lists and dicts.

        Args:
            x: An array of shape `(batch, *input_shape)`, of any number type. Several inputs are a tuple or a dict of
                arrays, as the example was. With `max_length`, the sequences may have any one length up to it.
            threads: The most threads to use. The default is every core, within any CPU quota; small jobs use fewer.
            backend: One of `tritlab.backends()`. All give the same bits.
        """
        if threads is None:
            threads = self._threads
        elif type(threads) is not int or not 1 <= threads <= _MAX_THREADS:
            threads = _checked_threads(threads)
        try:
            if type(x) is np.ndarray and x.shape[1:] == self._plain_shape and x.dtype.kind in "buif" and x.ndim:
                return self._engine.run_flat(x, threads, backend)
            if self._context:
                return all_logits(self.session(threads=threads, backend=backend), x)
            outputs = self._engine.run(inputs.checked(self._graph, x), threads, backend)
        except MemoryError as error:  # a context manager would show in the time of a small program
            raise OutOfMemoryError("there is not enough memory. Run fewer inputs, or on fewer threads.") from error
        outputs = [np.moveaxis(y, 0, axis) if axis else y for y, axis in zip(outputs, self._batch_axes, strict=True)]
        return outputs[0] if len(outputs) == 1 else self._graph.output_structure.build(iter(outputs))

    def session(self, *, threads: int | None = None, backend: str | None = None) -> Session:
        """Return an empty session of a causal language model, which keeps the keys and values of what it is fed.

        Args:
            threads: As for `run`.
            backend: As for `run`.
        """
        return Session(self._decoding, self._threads if threads is None else _checked_threads(threads), backend)

    def generate(
        self,
        prompt: Prompt,
        *,
        max_tokens: int = MAX_TOKENS,
        temperature: float = 0.0,
        top_p: float = 1.0,
        seed: int | None = None,
        threads: int | None = None,
    ) -> Iterator[Any]:
        """Yield what a language model writes after a prompt, as `Session.generate` does in a new session."""
        session = self.session(threads=threads)
        return session.generate(prompt, max_tokens=max_tokens, temperature=temperature, top_p=top_p, seed=seed)

    @default_float_mode()
    def save(self, path: disk.StrPath) -> None:
        """Write the program as a `.trit` file, atomically."""
        disk.write_atomic(path, file.dumps(self._graph))

    @default_float_mode()
    def export(
        self,
        path: disk.StrPath,
        to: str,
        *,
        int2: bool = False,
        name: str | None = None,
        input_type: str = "float32",
        host: bool = False,
        activations: str = "thresholds",
    ) -> None:
        """Write the program for another runtime. Nothing is replaced but an earlier export.

        Args:
            path: A file for ONNX and QONNX, and a folder for C and the web.
            to: "onnx", "qonnx", "c" or "web".
            int2: For ONNX, store ternary and binary weights at two bits, which needs opset 25.
            name: For C, what the model's files and symbols begin with. The default is the folder's name.
            input_type: For C, the type of the input's elements: "float32" or "uint8".
            host: For C, use the vector kernels and threads of a PC, in place of a microcontroller's kernels.
            activations: For QONNX, "thresholds" writes them exactly, as FINN reads them. "quant" writes the whole
                network in fixed point with `Quant` nodes, as hls4ml reads it.
        """
        if IS_RUNTIME_ONLY:
            raise MissingExtraError("tritlab_runtime only runs programs. Install tritlab to export one.")
        from tritlab import export

        check_traced(self, "export")
        export.write(
            self._graph, path, to, int2=int2, name=name, input_type=input_type, host=host, activations=activations
        )

    # A pickle holds the file's versioned contents, so that it outlives changes to the classes.
    @default_float_mode()
    def __getstate__(self) -> dict[str, Any]:
        return vars(file.encode(self._graph))

    @default_float_mode()
    def __setstate__(self, state: dict[str, Any]) -> None:
        Program.__init__(self, file.decode(store.Contents(**state), "the pickle"))

    def __repr__(self) -> str:
        graph = self._graph
        sides = graph.inputs, [output.value for output in graph.outputs]
        if self._context:
            return (
                f"<tritlab.Program, a language model of {graph.weight_count:,} weights, for {self._context:,} tokens>"
            )
        shapes = " -> ".join(", ".join(str(graph.types[value].shape[1:]) for value in side) for side in sides)
        exactness = "exact" if self.exact else "not exact"
        return f"<tritlab.Program {shapes}, {graph.weight_count:,} weights, {exactness}>"


def graph_of(program: Program) -> Graph:
    """Return a program's graph, for tritlab's other packages. It is no part of the public interface."""
    return program._graph


def check_traced(program: Program, action: str) -> None:
    """Refuse a converted language model, whose graph is only a part of what a session does."""
    if program._context:
        raise InputError(f"cannot {action} a converted language model. It runs by tritlab generate, and in Python.")


def engine_of(program: Program) -> Engine:
    """Return what runs a program, for tritlab's other packages. It is no part of the public interface."""
    return program._engine


def _checked_threads(threads: Any) -> int:
    if not isinstance(threads, int | np.integer) or threads < 1:
        raise InputError(f"threads must be a whole number, 1 or more, not {threads!r}.")
    return min(int(threads), _MAX_THREADS)
