"""A program as `run` and `eval` use it: from one input to scores."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from tritlab.data import texts
from tritlab.errors import InputError
from tritlab.ir.file import graph_errors
from tritlab.ir.preprocessing import Preprocessing
from tritlab.lab import tasks
from tritlab.runtime import graph_of, load


class Scorer:
    """A loaded program and its task. If it has several outputs, the first holds the scores of the classes."""

    def __init__(self, path: Path, threads: int | None, backend: str | None, takes_text: bool = False) -> None:
        self.program, self._threads, self._backend = load(path), threads, backend
        self._graph = graph = graph_of(self.program)
        self.preprocessing = graph.preprocessing or Preprocessing()
        self.task = tasks.BY_NAME[self.preprocessing.task](graph.classes or (), self.preprocessing)
        advice = "Run it from Python, with tritlab.load."
        if graph.language:
            raise InputError(f"{path} is a language model. Use tritlab generate or tritlab chat.")
        if self.preprocessing.tokenizer is not None:
            if not takes_text:
                raise InputError(f"{path} reads text, which only tritlab run gives it. {advice}")
            with graph_errors(path):
                longest = self.program.max_length or math.prod(self.program.input_shape)
                self._tokenizer = texts.Tokenizer(self.preprocessing.tokenizer_json(), longest)
        most_inputs = 1 if self.preprocessing.tokenizer is None else 2  # a text's ids, and their mask
        if len(graph.inputs) > most_inputs:
            names = ", ".join(graph.input_structure.names("input"))
            raise InputError(f"{path} takes {len(graph.inputs)} inputs ({names}), and a file gives only one. {advice}")
        if graph.outputs[0].dtype != "float32":
            raise InputError(f"{path} gives no scores: its first output holds {graph.outputs[0].dtype}. {advice}")

    def text_scores(self, text: str) -> tuple[np.ndarray, bool]:
        """Return a text's scores, and whether it was truncated. The program takes its ids, and perhaps their mask."""
        [(ids, is_cut)] = self._tokenizer([text])
        if not len(ids):
            raise InputError(f"the tokenizer finds no token in {text!r:.80}.")
        arrays = [ids[None], np.ones_like(ids)[None]]
        is_lone = len(self._graph.inputs) == 1
        return self.scores(arrays[0] if is_lone else self._graph.input_structure.build(iter(arrays))), is_cut

    def scores(self, x: Any) -> np.ndarray:
        outputs = self.program.run(x, threads=self._threads, backend=self._backend)
        return outputs if len(self._graph.outputs) == 1 else self._graph.output_structure.flatten(outputs)[0]
