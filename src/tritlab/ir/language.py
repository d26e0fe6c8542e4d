"""What a language model's program records beside its graph and its tokenizer."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from tritlab.ir.types import check, check_integers

MAX_CONTEXT = 2**15  # the keys that attention can sum

_ENDS_OF_TURNS = ("<|eot_id|>", "<|im_end|>", "<|end|>", "<end_of_turn>")


@dataclass(frozen=True)
class Language:
    """How a text ends, and how a chat becomes a text."""

    stops: tuple[int, ...] = ()
    template: str | None = None  # Jinja, as transformers renders it
    specials: tuple[tuple[str, str], ...] = ()  # the template's names, such as bos_token, each with its text
    #: If this is set, the graph takes a block of tokens and their positions, and a session holds up to so many tokens.
    context: int | None = None

    def __post_init__(self) -> None:
        check_integers("stop tokens", self.stops, None, 0, 2**24)
        check(isinstance(self.template, str | None), "its chat template must be text")
        check(
            isinstance(self.specials, tuple)
            and all(isinstance(pair, tuple) and [*map(type, pair)] == [str, str] for pair in self.specials),
            "its special tokens are malformed",
        )
        if self.context is not None:
            check_integers("context", (self.context,), 1, 1, MAX_CONTEXT)


def language_of(options: Mapping[str, Any], ends: Iterable[Any], id_of: Callable[[str], int | None]) -> Language:
    """Read what transformers calls a tokenizer's configuration. Each of `ends` is an id, a list of them, or None."""
    tokens = {key: value.get("content") if isinstance(value, dict) else value for key, value in options.items()}
    specials = {key: text for key, text in tokens.items() if key.endswith("_token") and isinstance(text, str)}
    template = options.get("chat_template")
    if isinstance(template, list):
        template = {each.get("name"): each.get("template") for each in template if isinstance(each, dict)}
    template = template.get("default") if isinstance(template, dict) else template
    # A chat model's configuration often names only the end of a document.
    names = [specials.get("eos_token"), *(name for name in _ENDS_OF_TURNS if name in str(template))]
    ends = [*ends, *(id_of(name) for name in names if name)]
    stops: set[int] = set()
    for end in ends:
        ids = end if isinstance(end, list | tuple) else [end]
        stops.update(token for token in ids if type(token) is int and 0 <= token < 2**24)
    return Language(tuple(sorted(stops)), template, tuple(specials.items()))
