"""A graph made ready to run on each backend."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tritlab.cores import available_threads
from tritlab.errors import InputError
from tritlab.ir import reference, sides
from tritlab.ir.graph import Graph
from tritlab.ir.types import OutOfRangeError
from tritlab.plan import binary
from tritlab.plan.schedule import host_plan
from tritlab.runtime import _core, inputs
from tritlab.runtime.float_mode import default_float_mode

BACKENDS = ("reference", *_core.backends())


class Facts(NamedTuple):
    """How a backend runs a step on one input. `tl_facts` in csrc/core/tritlab.h tells what each field means."""

    kernel: str
    rows: int
    groups: int
    outputs: int
    depth: int
    tile_rows: int
    banded: bool
    lanes: int
    weight_bits: int
    encodes: bool
    slots: int
    tabled: int


def unavailable(backend: object) -> InputError:
    """Return the error for a name that is none of `BACKENDS`."""
    return InputError(f"the backend {backend!r} is not available here. Choose from: {', '.join(BACKENDS)}.")


def kernel_table(backend: str) -> list[str]:
    """Return the names of a backend's kernels for layers."""
    return _core.kernel_table(backend)


def core_file() -> str:
    """Return the path of the compiled extension, whose contents tell one build of the kernels from another."""
    return _core.__file__


class Engine:
    """A graph, its plan, and that plan's packed weights for the backends that have been asked for."""

    def __init__(self, graph: Graph, takes_any: bool = False, context: int = 0) -> None:
        """Unless it `takes_any`, C refuses NaN and infinity in an input. With a `context`, it only runs blocks."""
        self.graph = graph
        self.plan = replace(host_plan(graph, context), takes_any=takes_any)
        self._sequence = graph.sequences[0] if graph.lengths else None
        self._outputs = [(graph.types[y.value].shape[1:], np.dtype(y.dtype)) for y in graph.outputs]
        ports = *graph.inputs, *(y.value for y in graph.outputs)
        self._sizes = [self.plan.formulas.name_of(graph.types[value].size) for value in ports]
        self._encoded = binary.encode(self.plan)
        self._prepared: dict[str | None, _core.Prepared] = {}
        self._prepared[None] = self._prepare(BACKENDS[-1])

    def facts(self, backend: str | None = None) -> list[Facts]:
        """Return the facts of each step. The kernel of a step that is no layer is its kind."""
        facts = map(Facts._make, _core.facts(self._prepare(backend)))
        return [f._replace(kernel=f.kernel or s.kind.name.lower()) for f, s in zip(facts, self.plan.steps, strict=True)]

    def run(self, arrays: Sequence[np.ndarray], threads: int, backend: str | None = None) -> list[np.ndarray]:
        """Return the outputs for batches that `inputs.checked` has passed. All begin with the batch."""
        outputs = self._empty_outputs(arrays)
        self._fill(arrays, outputs, threads, backend)
        return outputs

    def run_flat(self, x: np.ndarray, threads: int, backend: str | None) -> np.ndarray:
        """Do `run` for one input and one output. The lists in `run` would take a quarter of a small program's time."""
        output = np.empty((len(x), *self._outputs[0][0]), np.float32)
        prepared = self._prepared.get(backend)
        if not (prepared and _core.run(prepared, (x, output), len(x), 0, threads)):
            self._fill([x], [output], threads, backend)
        return output

    def run_block(
        self, arrays: Sequence[np.ndarray], threads: int, backend: str | None, pages: np.ndarray, past: int
    ) -> np.ndarray:
        """Return a decoder's output for one block. `pages` holds the addresses of its cache, which must have room."""
        [output], length = self._empty_outputs(arrays), self._length(arrays)
        if not _core.run(self._prepare(backend), (*arrays, output), 1, length, threads, pages.ctypes.data, past):
            raise InputError("the program cannot run on these tokens: an index lies outside its table.")
        return output

    def time_steps(self, arrays: Sequence[np.ndarray], threads: int, backend: str | None = None) -> np.ndarray:
        """Run contiguous batches once, and return the seconds that each step took."""
        count, seconds = len(arrays[0]), np.zeros(len(self.plan.steps))
        outputs = self._empty_outputs(arrays)
        prepared, length = self._prepare(backend), self._length(arrays)
        if not _core.run(prepared, (*arrays, *outputs), count, length, threads, 0, 0, seconds):
            raise InputError("the program cannot be timed on these inputs: a value is out of range.")
        return seconds

    def _length(self, arrays: Sequence[np.ndarray]) -> int:
        return 0 if self._sequence is None else arrays[self._sequence].shape[1]

    def _empty_outputs(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        count, length = len(arrays[0]), self._length(arrays)
        return [np.empty((count, *(sides.at(n, length) for n in shape)), dtype) for shape, dtype in self._outputs]

    @default_float_mode()
    def _fill(self, arrays: Sequence[np.ndarray], outputs: list[np.ndarray], threads: int, backend: str | None) -> None:
        if backend == "reference":
            self._run_reference(arrays, outputs)
            return
        prepared, length = self._prepare(backend), self._length(arrays)
        if not _core.run(prepared, (*arrays, *outputs), len(arrays[0]), length, threads):
            # C cannot read an array as it lies, or it met a value that the checks or the reference will name.
            for rows, piece in inputs.pieces(self.graph, arrays, sum(array[:1].size for array in arrays) or 1):
                parts = [output[rows] for output in outputs]
                if not _core.run(prepared, (*piece, *parts), len(piece[0]), length, threads):
                    self._run_reference(piece, parts)

    def _run_reference(self, arrays: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> None:
        graph = self.graph.at(self._length(arrays))
        try:
            for rows, piece in inputs.pieces(graph, arrays, max(tensor.size for tensor in graph.types)):
                for output, result in zip(outputs, reference.run(graph, *piece), strict=True):
                    output[rows] = result
        except OutOfRangeError as error:
            raise InputError(f"the program cannot run on this input: {error}.") from None

    def _prepare(self, backend: str | None) -> _core.Prepared:
        if backend not in self._prepared:
            if backend is None or backend not in BACKENDS[1:]:
                raise unavailable(backend)
            self._prepared[backend] = _core.prepare(
                self._encoded, self._sizes, len(self.graph.inputs), backend, available_threads()
            )
        return self._prepared[backend]
