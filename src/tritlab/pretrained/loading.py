"""Find and load the model that a name, a folder or a function stands for."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from torch import nn

from tritlab import disk
from tritlab.data.references import is_reference, resolve
from tritlab.errors import FileError, InputError, require
from tritlab.pretrained import from_timm, from_transformers
from tritlab.pretrained.files import read_json
from tritlab.pretrained.record import Pretrained


def load_pretrained(source: disk.StrPath) -> nn.Module:
    """Return the float model that `tritlab compress` starts from, in eval mode. It can be passed to `restore`.

    Args:
        source: A name of timm's or on the Hugging Face hub, a folder that one of the two saved, or `file.py:function`.
            A model of sentence-transformers comes with its pooling, and takes `input_ids` and `attention_mask`.
    """
    return find(os.fspath(source)).model


def find(source: str, classes: int | None = None, size: tuple[int, ...] | None = None) -> Pretrained:
    """Return a model and what is known of it. For fine-tuning, it can get other classes and another size."""
    source = os.path.expanduser(source.removeprefix("hf-hub:").removeprefix("hf_hub:"))
    found = _of_function(source) if is_reference(source) else _stored(source, classes, size)
    found.model.eval()
    return found


def _stored(source: str, classes: int | None, size: tuple[int, ...] | None) -> Pretrained:
    path = Path(source)
    if path.is_file():
        raise InputError(
            f"{source} is one file. Give the folder that holds the model's config.json, or file.py:function for a "
            "function that returns the model."
        )
    if not path.is_dir() and (path.is_absolute() or source.startswith(".") or len(path.parts) > 2):
        raise FileError(f"there is no folder {source}.")
    if not path.is_dir() and "/" not in source and find_spec("timm") and require("timm", "hub").is_model(source):
        return from_timm.load(source, classes, size)
    config = read_json(source, "config.json")
    if not isinstance(config, dict):
        raise FileError(
            f"cannot load {source}: it has no config.json, as a model of timm or transformers has"
            + ("." if path.is_dir() else ", or the hub cannot be reached.")
        )
    if "architecture" in config:
        return from_timm.load(source, classes, size)
    return from_transformers.load(source, classes)


def _of_function(source: str) -> Pretrained:
    """The function returns a model, or a model and its tokenizer."""
    result: Any = resolve(source)()
    model, tokenizer = result if isinstance(result, tuple) and len(result) == 2 else (result, None)
    if not isinstance(model, nn.Module):
        raise InputError(f"{source} must return a torch.nn.Module, not {type(model).__name__}.")
    found = Pretrained(model)
    if hasattr(model, "pretrained_cfg"):
        found = from_timm.described(model)
    elif hasattr(model, "main_input_name"):
        found = from_transformers.described(model, None if tokenizer else getattr(model, "name_or_path", None))
    return found if tokenizer is None else from_transformers.with_tokenizer(found, tokenizer)
