"""The `config.json` of transformers' Llama and BitNet."""

import math
import re
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from tritlab.conversion.checkpoint import Settings, positive, refusal, rotary_frequencies
from tritlab.errors import FileError

_SHARED = {
    "max_position_embeddings": 2048,
    "head_dim": None,
    "tie_word_embeddings": False,
    "attention_bias": False,
    "mlp_bias": False,
    "rope_scaling": None,
    "rope_parameters": None,
    "partial_rotary_factor": 1.0,
    "quantization_config": None,
}
_SIZES = ("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")
_OTHERS = ("num_key_value_heads", "hidden_act", "rms_norm_eps", "rope_theta")
#: Each model's class, and transformers' defaults for the keys above.
_MODELS = {
    "llama": ("LlamaForCausalLM", (32000, 4096, 11008, 32, 32, None, "silu", 1e-6, 1e4)),
    "bitnet": ("BitNetForCausalLM", (128256, 2560, 6912, 30, 20, 5, "relu2", 1e-5, 5e5)),
}
#: Keys for training, loading and decoding, which change no logit.
_HARMLESS = re.compile(
    r"_.*|.*(version|_token_ids?|dropout|dtype|_penalty|_ngram_size|_tokens|_class)|(unsloth|output_|return_|num_beam).*|"
    r"model_type|architectures|auto_map|initializer_range|use_cache|pretraining_tp|is_(llama|bitnet)_config|"
    r"transformers.js_config|(max|min)_length|max_sequence_length|temperature|top_[kp]|typical_p|do_sample|"
    r"id2label|label2id|"
    r"num_return_sequences|is_decoder|gradient_checkpointing|attn_implementation|name_or_path|chunk_size_feed_forward"
)
_ROTARY_KEYS = {
    "default": (),
    "linear": ("factor",),
    "llama3": ("factor", "low_freq_factor", "high_freq_factor", "original_max_position_embeddings"),
}


@dataclass(frozen=True)
class Quantization:
    """transformers' `BitNetQuantConfig`."""

    quant_method: str = "bitnet"
    linear_class: str = "bitlinear"
    quantization_mode: str = "offline"
    modules_to_not_convert: list[str] = field(default_factory=list)
    use_rms_norm: bool = False
    rms_norm_eps: float = 1e-6

    def leaves_in_float(self, module: str) -> bool:
        """Tell whether a name in `modules_to_not_convert` is a module's path, the end of it, or a parent's path."""
        return any(
            module.endswith(key) or re.match(rf"(?:{key})(?:(?<=\.)|(?=\.|$))", module)
            for key in self.modules_to_not_convert
        )


def completed(source: str, config: Any) -> dict[str, Any]:
    """Return a configuration with its defaults, unless it has something unknown."""
    if not isinstance(config, dict):
        raise FileError(f"{source} has no config.json, as a model of transformers has.")
    if str(config.get("model_type")) not in _MODELS:
        raise refusal(source, f"the architecture {config.get('model_type')!r}", _MODELS)
    name, values = _MODELS[config["model_type"]]
    if config.get("architectures") not in (None, [name]):
        raise refusal(source, f"the architecture {config['architectures']!r}", (each for each, _ in _MODELS.values()))
    defaults = _SHARED | dict(zip(_SIZES + _OTHERS, values, strict=True))
    for key, value in config.items():
        if key not in defaults and value not in (None, False, {}, []) and not _HARMLESS.fullmatch(key):
            raise refusal(
                source, f"the setting {key} = {value!r:.60}. If that changes no output, take it out of config.json"
            )
    return defaults | config


def settings_of(source: str, config: dict[str, Any], activation: str | None) -> Settings:
    vocabulary, hidden, inner, layers, heads = (positive(source, key, config[key]) for key in _SIZES)
    width = positive(source, "head_dim", config["head_dim"] or hidden // heads)
    return Settings(
        layers=layers,
        hidden=hidden,
        inner=inner,
        heads=heads,
        key_heads=positive(source, "num_key_value_heads", config["num_key_value_heads"] or heads),
        head_width=width,
        vocabulary=vocabulary,
        context=positive(source, "max_position_embeddings", config["max_position_embeddings"]),
        eps=positive(source, "rms_norm_eps", config["rms_norm_eps"], float),
        activation=activation or config["hidden_act"],
        frequencies=_frequencies(source, config, min(width, 2**16)),
        has_inner_norms=config["model_type"] == "bitnet",
    )


def _frequencies(source: str, config: dict[str, Any], width: int) -> np.ndarray:
    given = {key: config[key] for key in ("rope_theta", "partial_rotary_factor")}
    given |= _table(source, "rope_parameters", config["rope_scaling"] or config["rope_parameters"] or {})
    older = given.pop("type", "default")
    kind = str(given.pop("rope_type", older))
    if kind not in _ROTARY_KEYS:
        raise refusal(source, f"the rope_type {kind!r}", _ROTARY_KEYS)
    if (share := given.pop("partial_rotary_factor")) not in (None, 1):
        raise refusal(source, f"the setting partial_rotary_factor = {share!r}")
    if kind == "llama3":
        given.setdefault("original_max_position_embeddings", config["max_position_embeddings"])
    base, *numbers = (positive(source, key, given.pop(key, None), float) for key in ("rope_theta", *_ROTARY_KEYS[kind]))
    if given:
        raise refusal(source, f"the rotary setting {min(given)}")
    frequencies = rotary_frequencies(base, width)
    if kind != "llama3":
        return frequencies / math.prod(numbers)
    # Waves that turn often within the original context stay, slow ones are stretched, and those between are blended.
    factor, low, high, original = numbers
    kept = np.interp(original * frequencies / (2 * math.pi), [low, high], [0, 1])
    return frequencies * (kept + (1 - kept) / factor)


def quantization_of(source: str, config: dict[str, Any]) -> Quantization | None:
    if config["quantization_config"] is None:
        return None
    given = _table(source, "quantization_config", config["quantization_config"])
    given = {key: value for key, value in given.items() if value is not None and not key.startswith("_")}
    choices = {
        "quant_method": ["bitnet"],
        "linear_class": ["bitlinear", "autobitlinear"],
        "quantization_mode": ["offline", "online"],
    }
    for key, known in choices.items():
        if given.get(key, known[0]) not in known:
            raise refusal(source, f"the {key} {given[key]!r}", known)
    if strangers := given.keys() - {each.name for each in fields(Quantization)}:
        raise refusal(source, f"the quantization setting {min(strangers)}")
    found = Quantization(**given)
    if (found.linear_class, found.quantization_mode) == ("bitlinear", "online"):
        raise refusal(source, "the quantization_mode 'online' with the linear_class 'bitlinear'")
    positive(source, "the quantization's rms_norm_eps", found.rms_norm_eps, float)
    try:
        found.leaves_in_float("")
    except (re.error, TypeError) as error:
        raise FileError(f"modules_to_not_convert in {source} is no list of names ({error}).") from error
    return found


def _table(source: str, name: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise FileError(f"{name} in {source} must be a table of settings, not {value!r:.60}.")
    return value
