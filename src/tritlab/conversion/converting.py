"""`convert`."""

import os
from dataclasses import replace
from numbers import Integral
from pathlib import Path

from tritlab import disk
from tritlab.conversion.building import ACTIVATIONS, logits_of
from tritlab.conversion.checkpoint import Checkpoint, refusal
from tritlab.conversion.from_gguf import GgufCheckpoint
from tritlab.conversion.from_transformers import TransformersCheckpoint
from tritlab.errors import FileError, InputError, memory_errors, require
from tritlab.ir.decoding import BLOCK, INPUTS
from tritlab.ir.language import MAX_CONTEXT
from tritlab.ir.preprocessing import Preprocessing, packed_tokenizer
from tritlab.ir.types import InvalidGraphError
from tritlab.progress import showing_progress
from tritlab.runtime import Program
from tritlab.runtime.float_mode import default_float_mode


@memory_errors("Close other programs.")
@default_float_mode()
def convert(
    checkpoint: disk.StrPath, *, max_length: int | None = None, activation: str | None = None, progress: bool = False
) -> Program:
    """Return the program of a language model that is ternary already, with every trit and scale of its layers.

    Args:
        checkpoint: A Llama or a BitNet: a GGUF file, a folder that transformers saved, or a name on the hub.
        max_length: The most tokens in a session. The default is the model's own, up to 32,768.
        activation: The feed-forward layers' function, such as "relu2", in place of the checkpoint's.
        progress: Show a bar on standard error.
    """
    if max_length is not None and (not isinstance(max_length, Integral) or not 0 < max_length <= MAX_CONTEXT):
        raise InputError(f"max_length must be a whole number from 1 to {MAX_CONTEXT:,}, not {max_length!r}.")
    found = _opened(os.path.expanduser(checkpoint), activation)
    source, settings = found.source, found.settings
    if not isinstance(settings.activation, str) or settings.activation not in ACTIVATIONS:
        raise refusal(source, f"the activation {settings.activation!r}", ACTIVATIONS)
    if settings.heads % settings.key_heads or settings.head_width % 2:
        raise FileError(
            f"{source} has {settings.heads} heads of {settings.head_width} channels, and {settings.key_heads} heads of "
            "keys. The last must divide the first, and the channels must be even."
        )
    context = int(max_length or min(settings.context, MAX_CONTEXT))
    try:
        tokenizer, language = found.wording()
        with showing_progress(progress) as show:
            builder, logits = logits_of(found, context, show)
        if found.unread:
            raise refusal(source, f"what its tensor {min(found.unread)} is for")
        graph = builder.graph(
            logits,
            input_structure=INPUTS,
            lengths=(1, BLOCK),
            preprocessing=Preprocessing(tokenizer=packed_tokenizer(tokenizer)) if tokenizer else None,
            language=replace(language, context=context),
        )
    except InvalidGraphError as error:
        raise FileError(f"cannot convert {source}: {error}.") from error
    return Program(graph)


def _opened(source: str, activation: str | None) -> Checkpoint:
    path = Path(source)
    if path.is_file() and path.suffix in (".safetensors", ".json", ".bin"):
        raise InputError(f"{source} is one file of a model. Give the folder that holds its config.json.")
    if path.is_file():
        return GgufCheckpoint(path, activation)
    if not path.is_dir():
        is_local = path.is_absolute() or source.startswith(".") or path.suffix == ".gguf"
        if len(path.parts) != 2 or is_local or path.parent.exists():
            raise FileError(f"there is no file or folder {source}.")
        hub = require("huggingface_hub", "hub")
        try:
            path = Path(hub.snapshot_download(source, allow_patterns=["*.json", "*.jinja", "model*.safetensors"]))
        except (OSError, ValueError, hub.errors.HfHubHTTPError) as error:
            raise FileError(
                f"{source} is no folder, and the hub does not give it: {' '.join(str(error).split()):.300}"
            ) from error
    return TransformersCheckpoint(source, path, activation)
