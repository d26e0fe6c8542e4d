"""The tokenizer that a GGUF file describes, as a `tokenizer.json`."""

import warnings
from collections.abc import Mapping
from typing import Any

from tritlab.errors import FileError, require
from tritlab.ir.language import Language, language_of

_UNKNOWN, _CONTROL, _USER_DEFINED = 2, 3, 4  # types of tokens
_SPACE = "▁"
_DEFAULTS = {"llama": {"bos_token_id": 1, "eos_token_id": 2}, "gpt2": {"bos_token_id": 11, "eos_token_id": 11}}
_ENDS = ("<|endoftext|>", "<|end_of_text|>", "<|eot_id|>", "<|eom_id|>", "<|im_end|>", "<|end|>", "<end_of_turn>")

_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)"
_LLAMA3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
#: For each name of `tokenizer.ggml.pre`, the patterns that cut a text in turn.
_SPLITS = {
    "default": (r"[\p{P}$+<=>^~|]+", _GPT2, r"\p{N}+", "[0-9]{3}"),
    "falcon": (r"[\p{P}$+<=>^~|`]+", _GPT2, "[0-9]{3}"),
    **dict.fromkeys(["gpt-2", "olmo", "mpt", "phi-2"], (_GPT2,)),
    **dict.fromkeys(["smollm", "starcoder", "refact"], (r"\p{N}", _GPT2)),
    **dict.fromkeys(["llama-bpe", "llama3", "llama-v3", "falcon3", "falcon-h1"], (_LLAMA3,)),
    "qwen2": (_LLAMA3.replace("{1,3}", ""),),
}


def wording_of(source: str, keys: Mapping[str, Any]) -> tuple[str | None, Language]:
    """Return the tokenizer, or None if there is none that is known; and the stop tokens and the chat template."""
    given = {key.removeprefix("tokenizer.ggml."): value for key, value in keys.items() if key.startswith("tokenizer.")}
    kind, tokens = given.get("model"), given.get("tokens") or []
    given = _DEFAULTS.get(str(kind), {}) | given
    try:
        ids = {token: place for place, token in reversed(list(enumerate(tokens)))}
        places = {name: given.get(f"{name}_id", len(tokens)) for name in ("bos_token", "eos_token")}
        specials = {name: tokens[place] for name, place in places.items() if place < len(tokens)}
        ends = [given.get(f"{name}_token_id") for name in ("eos", "eot", "eom")] + [ids.get(name) for name in _ENDS]
        language = language_of({**specials, "chat_template": given.get("tokenizer.chat_template")}, ends, ids.get)
        if not tokens or kind in (None, "no_vocab", "none"):
            return None, language
        cutting = given.get("pre") or "default"
        if kind not in ("llama", "gpt2") or (kind == "gpt2" and cutting not in _SPLITS):
            what = f"{kind!r} with the pre-tokenizer {cutting!r}"
            warnings.warn(
                f"tritlab does not know the tokenizer {what} of {source}, so its program takes only ids.", stacklevel=2
            )
            return None, language
        is_llama3 = kind == "gpt2" and _SPLITS[cutting] == (_LLAMA3,)
        tokenizer = _of_pieces(ids, given) if kind == "llama" else _of_bytes(ids, given, _SPLITS[cutting], is_llama3)
        _add_marks(tokenizer, tokens, given.get("token_type") or [])
        library = require("tokenizers", "text")
        if given.get("add_bos_token", kind == "llama" or is_llama3) and "bos_token" in specials:
            first = {"id": "first", "ids": [places["bos_token"]], "tokens": [specials["bos_token"]]}
            tokenizer.post_processor = library.processors.TemplateProcessing("first $A", special_tokens=[first])
        return str(tokenizer.to_str()), language
    except ImportError:
        raise
    except Exception as error:  # the library raises nothing narrower
        raise FileError(f"the tokenizer in {source} is malformed ({error!s:.200}).") from error


def _of_bytes(ids: dict[str, int], given: Mapping[str, Any], splits: tuple[str, ...], takes_whole_words: bool) -> Any:
    library = require("tokenizers", "text")
    pairs = (tuple(merge.split(" ", 1)) for merge in given.get("merges") or [])
    merges = [pair for pair in pairs if all(part in ids for part in (*pair, "".join(pair)))]
    tokenizer = library.Tokenizer(library.models.BPE(ids, merges, ignore_merges=takes_whole_words))
    cuts = [library.pre_tokenizers.Split(library.Regex(pattern), "isolated") for pattern in splits]
    as_bytes = library.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = library.pre_tokenizers.Sequence([*cuts, as_bytes])
    tokenizer.decoder = library.decoders.ByteLevel()
    return tokenizer


def _of_pieces(ids: dict[str, int], given: Mapping[str, Any]) -> Any:
    """SentencePiece joins the two neighbours that make the token with the best score, which gives the merges' order."""
    library, scores = require("tokenizers", "text"), given.get("scores")
    ranked = sorted(ids, key=lambda token: (-scores[ids[token]] if scores else 0, ids[token]))
    pairs = ((token[:cut], token[cut:]) for token in ranked for cut in range(len(token) - 1, 0, -1))
    merges = [(first, second) for first, second in pairs if first in ids and second in ids]
    unknown = next((token for token, place in ids.items() if place == given.get("unknown_token_id", 0)), None)
    tokenizer = library.Tokenizer(library.models.BPE(ids, merges, unk_token=unknown, byte_fallback=True))
    normalizers, decoders = library.normalizers, library.decoders
    normalizing = [normalizers.Replace(" ", _SPACE)]
    decoding = [decoders.Replace(_SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
    if given.get("add_space_prefix", True):
        normalizing.insert(0, normalizers.Prepend(_SPACE))
        decoding.append(decoders.Strip(" ", 1, 0))
    tokenizer.normalizer = normalizers.Sequence(normalizing)
    tokenizer.decoder = decoders.Sequence(decoding)
    return tokenizer


def _add_marks(tokenizer: Any, tokens: list[str], types: list[int]) -> None:
    """Register the control and user-defined tokens, so that the tokenizer finds them whole in a text."""
    added = require("tokenizers", "text").AddedToken
    marks = [
        (token, kind) for token, kind in zip(tokens, types, strict=False) if kind in (_UNKNOWN, _CONTROL, _USER_DEFINED)
    ]
    tokenizer.add_tokens([added(token, normalized=False, special=kind != _USER_DEFINED) for token, kind in marks])
