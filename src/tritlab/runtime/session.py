"""One text that a language model reads and writes."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from tritlab.errors import ContextFullError, InputError, memory_errors
from tritlab.ir.decoding import BLOCK
from tritlab.runtime.decoding import Cache, Decoding, ReferenceCache
from tritlab.runtime.engine import BACKENDS, unavailable
from tritlab.runtime.sampling import Sampler

MAX_TOKENS = 256

Prompt = str | Sequence[int] | Sequence[Mapping[str, Any]] | np.ndarray

_out_of_memory = memory_errors("Feed fewer tokens, or close other programs.")


class Session:
    """One text of a language model, from `Program.session`. It caches keys and values, so a new token costs little.

    Tokens give the same bits whether they are fed one by one or at once. A `feed` that fails changes nothing.
    """

    def __init__(self, decoding: Decoding, threads: int, backend: str | None) -> None:
        if backend is not None and backend not in BACKENDS:
            raise unavailable(backend)
        self._decoding, self._threads, self._backend = decoding, threads, backend
        body = decoding.body
        self._cache = ReferenceCache(body.graph) if backend == "reference" else Cache(body, backend)
        self._tokens: list[int] = []
        self._lock = threading.RLock()

    @property
    def tokens(self) -> list[int]:
        """The token ids fed so far, of which there can be up to the program's `max_length`."""
        return list(self._tokens)

    def feed(self, ids: Sequence[int] | np.ndarray) -> np.ndarray:
        """Add some tokens, and return the float32 logits of the one that would follow them.

        Args:
            ids: One or more token ids.
        """
        return self._logits(ids, last=True)[0]

    def rewind(self, length: int = 0) -> None:
        """Forget all but the first tokens.

        Args:
            length: How many to keep.
        """
        with self._lock:
            if not isinstance(length, Integral) or not 0 <= length <= len(self._tokens):
                raise InputError(f"the session has {len(self._tokens):,} tokens, and cannot keep {length!r} of them.")
            del self._tokens[length:]

    def generate(
        self,
        prompt: Prompt,
        *,
        max_tokens: int = MAX_TOKENS,
        temperature: float = 0.0,
        top_p: float = 1.0,
        seed: int | None = None,
    ) -> Iterator[Any]:
        """Yield what the model writes after a prompt, until one of its stop tokens.

        The prompt is the whole text so far. A prefix that the session has cached is not computed again, so a
        chat can pass all its messages in each turn. If the context fills up first, an error follows the last piece.

        Args:
            prompt: A text, or a chat as a list of dicts with a "role" and a "content". Both yield pieces of text. A
                list of token ids yields ids, and needs no tokenizer.
            max_tokens: The most tokens to write.
            temperature: 0 takes the likeliest token each time. Otherwise the logits are divided by this.
            top_p: Draw only among the fewest likeliest tokens that have this much probability together.
            seed: Makes the sampling repeatable.
        """
        sampler = Sampler(temperature, top_p, seed)
        if not isinstance(max_tokens, Integral) or max_tokens < 0:
            raise InputError(f"max_tokens must be a whole number, 0 or more, not {max_tokens!r}.")
        given: Any = prompt
        is_chat = isinstance(given, list | tuple) and given and isinstance(given[0], Mapping)
        if not (isinstance(given, str) or is_chat):
            return self._continued(self._checked(given, past=0).tolist(), max_tokens, sampler)
        wording = self._decoding.wording
        if wording is None:
            raise InputError("this program has no tokenizer, so it takes a list of token ids.")
        ids = self._checked(wording.ids_of(given), past=0).tolist()
        return wording.pieces(ids, self._continued(ids, max_tokens, sampler))

    def _continued(self, prompt: list[int], count: int, sampler: Sampler) -> Iterator[int]:
        text = list(prompt)
        for _ in range(count):
            with self._lock:
                self.rewind(min(_common_length(self._tokens, text), len(text) - 1))
                logits = self.feed(text[len(self._tokens) :])
            text.append(sampler(logits[: self._decoding.vocabulary]))
            if text[-1] in self._decoding.language.stops:
                return
            yield text[-1]

    def _checked(self, given: Any, past: int) -> np.ndarray:
        vocabulary, context = self._decoding.vocabulary, self._decoding.context
        try:
            ids = np.atleast_1d(given)
        except (ValueError, TypeError, RuntimeError) as error:
            raise InputError(f"the tokens must be a list of integers: {error}") from error
        if not ids.size:
            raise InputError("there is no token to go on from. Give one or more.")
        if ids.dtype.kind not in "iu" or ids.ndim > 1:
            raise InputError(f"the tokens must be one list of integers, not {ids.dtype} of the shape {ids.shape}.")
        if (outside := ids[(ids < 0) | (ids >= vocabulary)]).size:
            raise InputError(f"there is no token {outside[0]}: this model's ids go from 0 to {vocabulary - 1}.")
        if past + len(ids) > context:
            raise ContextFullError(
                f"the context is full: it takes {context:,} tokens, and this would make {past + len(ids):,}. "
                "Shorten the text, or start a new one."
            )
        return ids.astype(np.int32)

    @_out_of_memory
    def _logits(self, given: Any, last: bool) -> np.ndarray:
        with self._lock:
            past, rows = len(self._tokens), []
            ids = self._checked(given, past)
            for first in range(0, len(ids), BLOCK):
                states = self._cache.states(ids[first : first + BLOCK], past + first, self._threads)
                if not last or first + BLOCK >= len(ids):
                    wanted = np.ascontiguousarray(states[:, -1:] if last else states)
                    rows.append(self._decoding.head.run([wanted], self._threads, self._backend)[0][0])
            self._tokens += ids.tolist()
            return rows[0] if len(rows) == 1 else np.concatenate(rows)


def _common_length(a: list[int], b: list[int]) -> int:
    if a == b[: len(a)]:
        return len(a)
    return next((place for place, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), len(b))


def all_logits(session: Session, batch: Any) -> np.ndarray:
    """Return the logits after every token, for a batch of ids or a dict that has one as its "input_ids"."""
    if isinstance(batch, Mapping):
        has_known_keys = batch.keys() - {"attention_mask"} == {"input_ids"}
        mask = batch.get("attention_mask", [1])
        if not has_known_keys or (np.diff(np.asarray(mask, np.int8)) > 0).any():
            raise InputError("the program takes input_ids, and an attention_mask that pads only at the end.")
        batch = batch["input_ids"]
    has_equal_rows = hasattr(batch, "__len__") and len(batch) and len({np.shape(row) for row in batch}) == 1
    if not has_equal_rows or np.ndim(batch) != 2:
        raise InputError("the program takes token ids of the shape (batch, length).")
    rows = []
    for row in batch:
        session.rewind()
        rows.append(session._logits(row, last=False))
    return rows[0][None] if len(rows) == 1 else np.stack(rows)
