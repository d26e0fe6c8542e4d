"""What a program stores of a causal model of transformers: its stop tokens, its tokenizer and its chat template."""

from dataclasses import replace
from typing import Any

from torch import nn

from tritlab.errors import InputError
from tritlab.ir.graph import Graph
from tritlab.ir.language import language_of
from tritlab.ir.preprocessing import Preprocessing, packed_tokenizer


def is_causal(model: Any) -> bool:
    """Tell whether a model is one of transformers that writes text from text alone."""
    can_generate = getattr(model, "can_generate", None)
    takes_ids = getattr(model, "main_input_name", None) == "input_ids"
    return bool(can_generate and can_generate() and takes_ids and not model.config.is_encoder_decoder)


def with_language(graph: Graph, model: nn.Module, tokenizer: Any) -> Graph:
    """Return a graph with the stop tokens of a causal model, and with any tokenizer and its chat template."""
    if tokenizer is None and not (graph.lengths and is_causal(model)):
        return graph
    ends = [getattr(getattr(model, name, None), "eos_token_id", None) for name in ("generation_config", "config")]
    if tokenizer is None:
        return replace(graph, language=language_of({}, ends, lambda _: None))
    inner = getattr(tokenizer, "backend_tokenizer", tokenizer)
    options = {
        **getattr(tokenizer, "special_tokens_map", {}),
        "chat_template": getattr(tokenizer, "chat_template", None),
    }
    preprocessing = Preprocessing(tokenizer=packed_tokenizer(inner.to_str()))
    return replace(graph, preprocessing=preprocessing, language=language_of(options, ends, inner.token_to_id))


def check_tokenizer(tokenizer: Any, max_length: int | None) -> None:
    if tokenizer is None:
        return
    if not hasattr(getattr(tokenizer, "backend_tokenizer", tokenizer), "to_str"):
        raise InputError(f"a {type(tokenizer).__name__} cannot be stored. Use a tokenizer that has a tokenizer.json.")
    if max_length is None:
        raise InputError("a tokenizer is for a language model that writes text, which needs max_length.")
