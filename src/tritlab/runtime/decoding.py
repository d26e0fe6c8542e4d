"""A decoder made ready to run, and the cache of one text's keys and values."""

from functools import cached_property, partial

import numpy as np

from tritlab.errors import InputError
from tritlab.ir import compounds, reference
from tritlab.ir.decoding import decoder_of
from tritlab.ir.file import graph_errors
from tritlab.ir.graph import Graph
from tritlab.ir.language import Language
from tritlab.ir.types import OutOfRangeError
from tritlab.plan.steps import PAGE_TOKENS, SLACK
from tritlab.runtime.engine import Engine
from tritlab.runtime.float_mode import default_float_mode
from tritlab.runtime.wording import Wording


class Decoding:
    """What all sessions of a program share."""

    def __init__(self, graph: Graph) -> None:
        decoder = decoder_of(graph)
        self.context, self.vocabulary = decoder.context, decoder.vocabulary
        self.language = graph.language or Language()
        self.body = Engine(decoder.body, context=decoder.context)
        self.head = Engine(decoder.head, takes_any=True, context=decoder.context)
        self._preprocessing = graph.preprocessing

    @cached_property
    def wording(self) -> Wording | None:
        """None if there is no tokenizer."""
        if not (self._preprocessing and self._preprocessing.tokenizer):
            return None
        with graph_errors("this language model"):
            return Wording(self._preprocessing.tokenizer_json(), self.language)


class Cache:
    """Pages, which are added as a text grows. Each backend has its own layout."""

    def __init__(self, body: Engine, backend: str | None) -> None:
        self._body, self._backend = body, backend
        self._pages: list[np.ndarray] = []
        self._addresses = np.zeros(0, np.uintp)

    def states(self, ids: np.ndarray, past: int, threads: int) -> np.ndarray:
        """Return the states of a block that follows the first `past` tokens, and keep its keys and values."""
        while len(self._addresses) * PAGE_TOKENS < past + len(ids):
            page = np.zeros(self._body.plan.page_bytes + SLACK, np.uint8)
            aligned = -(-page.ctypes.data // SLACK) * SLACK
            self._pages.append(page)
            self._addresses = np.append(self._addresses, np.uintp(aligned))
        return self._body.run_block(_inputs(ids, past), threads, self._backend, self._addresses, past)


class ReferenceCache:
    """Keys and values as floats, for the graph's own definition of attention."""

    def __init__(self, body: Graph) -> None:
        self._body = body
        self._kept: dict[int, list[np.ndarray]] = {}

    @default_float_mode()
    def states(self, ids: np.ndarray, past: int, threads: int) -> np.ndarray:
        """As for `Cache`, but always on one thread."""
        graph = self._body.at(len(ids))
        attending = {
            value: partial(self._attend, value, node.op, past)
            for value, node in enumerate(graph.nodes)
            if isinstance(node.op, compounds.Attention)
        }
        try:
            found = reference.trace(graph, *_inputs(ids, past), instead=attending)
            return next(array for value, array in found if value == graph.outputs[0].value)
        except OutOfRangeError as error:
            raise InputError(f"the program cannot run on these tokens: {error}.") from None

    def _attend(self, value: int, op: compounds.Attention, past: int, q: np.ndarray, *new: np.ndarray) -> np.ndarray:
        before = self._kept.get(value, new)
        k, v = self._kept[value] = [np.concatenate([a[:, :, :past], b], 2) for a, b in zip(before, new, strict=True)]
        mask = np.where(np.tri(q.shape[2], k.shape[2], past, bool), np.float32(0), np.float32(-np.inf))
        return compounds.Attention(op.scale).apply(q, k, v, mask[None, None])


def _inputs(ids: np.ndarray, past: int) -> tuple[np.ndarray, np.ndarray]:
    return ids[None], np.arange(past, past + len(ids), dtype=np.int32)[None]
