"""Between text and a language model's tokens: its tokenizer and its chat template."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from typing import Any, NoReturn

from tritlab.errors import InputError, require
from tritlab.ir.language import Language
from tritlab.tokenizing import parsed_tokenizer

_MAX_CHAT = 2**24  # characters
_LEAD = 8  # tokens of the prompt, which decide whether the first new one begins with a space
_UNFINISHED = "\ufffd"  # what the first bytes of a character decode to
_TRAINING_MARK = re.compile(r"\{%(-?)\s*(end)?generation\s*(-?)%\}")  # of transformers. It changes no text


class Wording:
    """A tokenizer and a template."""

    def __init__(self, definition: str, language: Language) -> None:
        self._tokenizer, self._language = parsed_tokenizer(definition), language

    def ids_of(self, prompt: str | Sequence[Mapping[str, Any]]) -> list[int]:
        """Return the tokens of a text, or of a chat up to where the assistant's answer begins."""
        text = prompt if isinstance(prompt, str) else self._rendered(prompt)
        readable = text.encode(errors="replace").decode()
        return list(self._tokenizer.encode(readable, add_special_tokens=isinstance(prompt, str)).ids)

    def pieces(self, before: Sequence[int], tokens: Iterable[int]) -> Iterator[str]:
        """Yield the text that some tokens add to those `before`. A character of several tokens comes whole.

        The library's own stream raises where a later byte spoils an earlier character, as a weak model's may.
        """
        told, waiting = list(before[-_LEAD:]), list[int]()
        for token in tokens:
            waiting.append(token)
            text = self._added(told, waiting)
            if text and not text.endswith(_UNFINISHED):
                told, waiting = waiting, []
                yield text
        if text := self._added(told, waiting):
            yield text

    def _added(self, told: list[int], waiting: list[int]) -> str:
        start, whole = self._tokenizer.decode(told), self._tokenizer.decode(told + waiting)
        return str(whole[len(start) :] if whole.startswith(start) else self._tokenizer.decode(waiting))

    @cached_property
    def _template(self) -> Any:
        """A template comes with a model and is not trusted, so it runs in a sandbox, with transformers' settings."""
        environment = require("jinja2.sandbox", "text").ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.intercepted_binops = frozenset({"*", "**"})
        environment.binop_table |= {"*": _repeated, "**": lambda *_: _refuse("it takes a power")}
        environment.filters["tojson"] = lambda x, ensure_ascii=False, **more: json.dumps(
            x, ensure_ascii=ensure_ascii, **more
        )
        environment.globals |= {"raise_exception": _refuse, "strftime_now": lambda form: datetime.now().strftime(form)}
        source = _TRAINING_MARK.sub(
            lambda m: f"{{%{m[1]} {'endif' if m[2] else 'if true'} {m[3]}%}}", self._language.template or ""
        )
        return environment.from_string(source)

    def _rendered(self, messages: Sequence[Mapping[str, Any]]) -> str:
        if not self._language.template:
            raise InputError("this model has no chat template. Give it a plain text to go on from.")
        if not all(isinstance(each, Mapping) and each.keys() >= {"role", "content"} for each in messages):
            raise InputError('each message must be a dict with a "role" and a "content".')
        given = {**dict(self._language.specials), "messages": list(map(dict, messages)), "add_generation_prompt": True}
        parts, size = [], 0
        try:
            for part in self._template.generate({"tools": None, "documents": None, **given}):
                parts.append(part)
                if (size := size + len(part)) > _MAX_CHAT:
                    _refuse(f"it writes more than {_MAX_CHAT:,} characters")
        except ImportError:
            raise
        except Exception as error:  # a template's own arithmetic can raise anything
            raise InputError(f"the model's chat template fails: {error!s:.300}") from error
        return "".join(parts)


def _refuse(message: str) -> NoReturn:
    raise ValueError(message)


def _repeated(a: Any, b: Any) -> Any:
    sizes = [abs(x) if isinstance(x, int | float) else len(x) for x in (a, b)]
    return a * b if sizes[0] * sizes[1] <= _MAX_CHAT else _refuse("it makes too large a product")
