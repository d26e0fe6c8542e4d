"""A program as `run` and `eval` use it: from one input to scores."""

from pathlib import Path

import numpy as np

from tritlab.errors import InputError
from tritlab.ir.preprocessing import Preprocessing
from tritlab.runtime import graph_of, load


class Scorer:
    """Of several outputs, the scores are the first, which is the one that the names of classes belong to."""

    def __init__(self, path: Path, threads: int | None, backend: str | None) -> None:
        self.program, self._threads, self._backend = load(path), threads, backend
        self._graph = graph = graph_of(self.program)
        self.preprocessing = graph.preprocessing or Preprocessing()
        advice = "Run it from Python, with tritlab.load."
        if len(graph.inputs) > 1:
            names = ", ".join(graph.input_structure.names("input"))
            raise InputError(f"{path} takes {len(graph.inputs)} inputs ({names}), and a file gives only one. {advice}")
        if graph.outputs[0].dtype != "float32":
            raise InputError(f"{path} gives no scores: its first output holds {graph.outputs[0].dtype}. {advice}")

    def scores(self, x: np.ndarray) -> np.ndarray:
        outputs = self.program.run(x, threads=self._threads, backend=self._backend)
        return outputs if len(self._graph.outputs) == 1 else self._graph.output_structure.flatten(outputs)[0]
