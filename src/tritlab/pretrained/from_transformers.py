"""Models of transformers and of sentence-transformers."""

import math
from dataclasses import replace
from typing import Any

from tritlab.errors import InputError, require
from tritlab.ir.preprocessing import RESAMPLINGS, Preprocessing
from tritlab.lower.language import is_causal
from tritlab.pretrained import sentences
from tritlab.pretrained.files import library_errors, read_json
from tritlab.pretrained.record import Pretrained

_LONGEST, _LONGEST_CAUSAL = 512, 1024  # tokens. A program's memory grows with it


def load(source: str, classes: int | None) -> Pretrained:
    """Load a folder or a name on the hub, as the class that it was saved from. Its own code is never run."""
    transformers = require("transformers", "hub")
    options = {"use_safetensors": True, "trust_remote_code": False, "dtype": "float32"}
    modules = read_json(source, "modules.json")
    with library_errors(source):
        config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
        if classes is not None:
            options |= {"num_labels": classes, "ignore_mismatched_sizes": True}
            return described(transformers.AutoModelForImageClassification.from_pretrained(source, **options), source)
        is_encoder = sentences.is_encoder(modules)
        name = "AutoModel" if is_encoder or not config.architectures else config.architectures[0]
        kind = getattr(transformers, name)
        found = described(kind.from_pretrained(source, **options), source)
    if not is_encoder:
        return found
    longest = (read_json(source, "sentence_bert_config.json") or {}).get("max_seq_length") or _LONGEST
    model = sentences.encoder(found.model, source, modules)
    return replace(found, model=model, max_length=min(longest, found.max_length or longest))


def described(model: Any, source: str | None) -> Pretrained:
    """Return a model of transformers with the tokenizer or the image processor that `source` has for it."""
    transformers, config = require("transformers", "hub"), model.config
    if getattr(config, "is_encoder_decoder", False) and model.can_generate():
        raise InputError(f"{type(model).__name__} has a decoder, whose inputs no file gives. Use tritlab.compress.")
    if getattr(config, "use_cache", False):
        config.use_cache = False
    is_classifier = type(model).__name__.endswith(("ForSequenceClassification", "ForImageClassification"))
    found = Pretrained(model, [name for _, name in sorted(config.id2label.items())] if is_classifier else None)
    if model.main_input_name == "input_ids":
        longest = _LONGEST_CAUSAL if is_causal(model) else _LONGEST
        found = replace(found, max_length=min(getattr(config, "max_position_embeddings", longest), longest))
        return with_tokenizer(found, tokenizer_of(source)) if source else found
    if model.main_input_name != "pixel_values":
        raise InputError(f"{type(model).__name__} takes neither images nor text. Use tritlab.compress.")
    if not source or read_json(source, "preprocessor_config.json") is None:
        return found
    with library_errors(source):
        processor = transformers.AutoImageProcessor.from_pretrained(source, trust_remote_code=False)
    return _with_processor(found, processor.to_dict(), getattr(config, "num_channels", 3))


def tokenizer_of(source: str) -> Any:
    """Return the tokenizer of a folder or of a name on the hub."""
    transformers = require("transformers", "hub")
    with library_errors(f"the tokenizer of {source}"):
        return transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False)


def with_tokenizer(found: Pretrained, tokenizer: Any) -> Pretrained:
    """Add a tokenizer of transformers or of tokenizers."""
    backend = getattr(tokenizer, "backend_tokenizer", tokenizer)
    if not isinstance(backend, require("tokenizers", "text").Tokenizer):
        raise InputError(f"a {type(tokenizer).__name__} cannot be stored. Use a tokenizer that has a tokenizer.json.")
    if not backend.get_vocab_size(with_added_tokens=False) > len(backend.get_added_tokens_decoder()):
        return found  # what transformers makes up for a folder without a tokenizer's files
    longest = min(getattr(tokenizer, "model_max_length", math.inf), found.max_length or _LONGEST)
    return replace(
        found, tokenizer=backend, max_length=int(longest), wording=tokenizer if is_causal(found.model) else None
    )


def _with_processor(found: Pretrained, how: dict[str, Any], channels: int) -> Pretrained:
    size = how.get("size") or {}
    box = how.get("crop_size") if how.get("do_center_crop") else None
    if edge := size.get("shortest_edge"):
        sides = (box["height"], box["width"]) if box else (edge, edge)
        share = min(sides) / edge if box else (how.get("crop_pct") or 1.0)
        stretches = how.get("crop_pct") and edge >= 384  # as ConvNeXt's processor does from that size on
        crop = None if stretches else min(share, 1.0)
    elif size.get("height"):
        sides = ((box or size)["height"], (box or size)["width"])
        crop = sides[0] / size["height"] if sides[0] < size["height"] else None
    else:
        return found
    moments: list[Any] = [how[key] if how.get("do_normalize") else [] for key in ("image_mean", "image_std")]
    mean, std = (tuple(map(float, each if isinstance(each, list | tuple) else [each])) for each in moments)
    white = round(255 * how["rescale_factor"], 6) if how.get("do_rescale") else 255.0
    resampling = RESAMPLINGS[int(how.get("resample") or 0)]
    preprocessing = Preprocessing(white, crop, resampling=resampling, mean=mean, std=std)
    return replace(found, image_shape=(channels, *sides), preprocessing=preprocessing)
