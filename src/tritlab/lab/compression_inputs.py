"""A folder of images or a file of text, as the batches of a pretrained model."""

import inspect
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain, cycle
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from tritlab.data import images, texts
from tritlab.data.folders import images_under
from tritlab.errors import FileError, InputError
from tritlab.ir.preprocessing import Preprocessing, packed_tokenizer
from tritlab.ir.types import InvalidGraphError
from tritlab.pretrained import Pretrained, from_transformers
from tritlab.pretrained.files import library_errors
from tritlab.quant.example import Example, own_example, run_example
from tritlab.tokenizing import parsed_tokenizer

_BATCH = 32
_PASSAGE, _EXAMPLE, _LEAST_PASSAGES, _MOST_CHARACTERS = 256, 19, 8, 2**23
_TURNS = 6
_IMAGENET = Preprocessing(1.0, 0.875, mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))
_USUAL_SIDE, _SIZES_SEEN = 224, 20


@dataclass(frozen=True)
class InputOptions:
    """The user's options for reading the inputs. Each one that is given overrides the model's own setting."""

    image_size: int | None = None
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    crop: float | None = None
    tokenizer: str | None = None
    max_length: int | None = None
    column: str | None = None
    table: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Inputs:
    """Calibration inputs. They are shuffled, always in the same way, since only the first batches may be read."""

    batches: Iterable[Example]
    example: Example
    preprocessing: Preprocessing
    max_length: int | None = None
    wording: Any = None  # as in `Pretrained`


def read_inputs(found: Pretrained, source: str, data: Path, options: InputOptions) -> Inputs:
    """Return a model's inputs."""
    if not data.exists():
        raise FileError(f"{data} does not exist.")
    if options.tokenizer:
        found = from_transformers.with_tokenizer(found, from_transformers.tokenizer_of(options.tokenizer))
    if data.is_dir() and (found.tokenizer or found.max_length):
        raise InputError(f"{source} reads text, and {data} is a folder. Give a file with a text on each line.")
    if data.is_dir():
        return _images(found, source, data, options)
    if found.tokenizer is None:
        raise InputError(
            f"{data} is one file, and {source} has no tokenizer. "
            "Give a folder of images, or for a model of text name its tokenizer with --tokenizer."
        )
    return (_texts if found.wording is None else _passages)(found, data, options)


def _passages(found: Pretrained, path: Path, options: InputOptions) -> Inputs:
    """A language model gets the lines as one text, cut into equal passages that each begin with its start token."""
    definition, longest = found.tokenizer.to_str(), options.max_length or found.max_length
    assert longest
    tokenizer = parsed_tokenizer(definition)
    text = "\n".join(texts.read_texts(path, options.column, options.table))
    ids = tokenizer.encode(text[:_MOST_CHARACTERS], add_special_tokens=False).ids
    opening = tokenizer.encode("").ids[:1]
    length = min(min(_PASSAGE, longest) - len(opening), len(ids) // _LEAST_PASSAGES)
    if length < 1:
        raise InputError(f"{path} has only {len(ids)} tokens. Give some tens of thousands.")
    passages = np.array([opening + ids[start : start + length] for start in range(0, len(ids) - length + 1, length)])
    shuffled = np.random.default_rng(0).permutation(passages)
    if getattr(found.wording, "chat_template", None):
        for passage in shuffled[::2]:
            chat = _as_chat(found.wording, tokenizer, passage.tolist())[: len(passage)]
            passage[: len(chat)] = chat
    batches = [{"input_ids": shuffled[start : start + 2]} for start in range(0, len(shuffled), 2)]
    example = {"input_ids": shuffled[:2, :_EXAMPLE]}
    return Inputs(batches, example, Preprocessing(tokenizer=packed_tokenizer(definition)), longest, found.wording)


def _as_chat(wording: Any, tokenizer: Any, ids: list[int]) -> list[int]:
    """Return a passage as turns of a chat. A model that is fitted without its template's tokens loses their meaning."""
    turns = zip(cycle(["user", "assistant"]), np.array_split(ids, _TURNS))
    messages = [{"role": role, "content": tokenizer.decode(part.tolist()).strip()} for role, part in turns]
    with library_errors("the model's chat template"):
        text = wording.apply_chat_template(messages, tokenize=False)
    return list(tokenizer.encode(text, add_special_tokens=False).ids)


def _texts(found: Pretrained, path: Path, options: InputOptions) -> Inputs:
    definition, longest = found.tokenizer.to_str(), options.max_length or found.max_length
    assert longest
    tokenizer, lines = texts.Tokenizer(definition, longest), texts.read_texts(path, options.column, options.table)
    parameters = list(inspect.signature(found.model.forward).parameters)
    names = ["input_ids" if "input_ids" in parameters else parameters[0]]
    if "attention_mask" in parameters:
        names.append("attention_mask")
    order = np.random.default_rng(0).permutation(len(lines))

    def batches() -> Iterator[Example]:
        size = _BATCH if len(names) > 1 else 1  # without a mask, padding would count as text
        for start in range(0, len(order), size):
            found = tokenizer([lines[row] for row in order[start : start + size]])
            if ids := [each for each, _ in found if len(each)]:
                yield texts.as_inputs(ids, names)

    first = next(batches(), None)
    if first is None:
        raise InputError(f"the tokenizer finds no token in {path}.")
    return Inputs(batches(), first, Preprocessing(tokenizer=packed_tokenizer(definition)), longest)


def _images(found: Pretrained, source: str, folder: Path, options: InputOptions) -> Inputs:
    paths = images_under(folder)
    paths = [paths[row] for row in np.random.default_rng(0).permutation(len(paths))]
    shape, how = found.image_shape, found.preprocessing
    if not (shape and how):
        shape, how = _guessed(found.model, paths)
    shape = (shape[0], options.image_size, options.image_size) if options.image_size else shape
    mean, std = options.mean or how.mean, options.std or how.std
    if options.std and not mean:
        mean = (0.0,)
    if options.mean and not std:
        std = (1.0,)
    mean, std = (each * shape[0] if len(each) == 1 else each for each in (mean, std))
    try:
        how = replace(how, crop=how.crop if options.crop is None else options.crop, mean=mean, std=std)
    except InvalidGraphError as error:
        raise InputError(f"cannot prepare the images: {error}.") from error
    if len(how.mean) not in (0, shape[0]):
        raise InputError(f"--mean and --std need one value, or one for each of the model's {shape[0]} channels.")
    if not found.preprocessing and not (options.mean and options.image_size):
        scaled = f", less the mean {how.mean} and over the std {how.std}" if how.mean else ""
        warnings.warn(
            f"{source} does not say how it reads images. They are taken at {shape[1]} × {shape[2]}, from 0 to 1"
            f"{scaled}. If it was trained otherwise, pass --image-size, --mean and --std.",
            stacklevel=2,
        )

    def batches() -> Iterator[np.ndarray]:
        for start in range(0, len(paths), _BATCH):
            some = paths[start : start + _BATCH]
            yield how.from_pixels(
                np.stack([images.read_image(p, shape, how.crop, resampling=how.resampling) for p in some])
            )

    rest = batches()
    first = next(rest)
    try:
        run_example(found.model, own_example(first[:2], found.model))
    except (InputError, AssertionError) as error:
        raise InputError(f"{source} does not take images of shape {shape} ({error}). Pass --image-size.") from error
    return Inputs(chain([first], rest), first[:2], how)


def _guessed(model: nn.Module, paths: list[Path]) -> tuple[tuple[int, ...], Preprocessing]:
    """Guess a model's input. Small images that all have one size keep it, and others are read as for ImageNet."""
    channels = next((layer.in_channels for layer in model.modules() if isinstance(layer, nn.Conv2d)), 3)
    how = _IMAGENET if channels == 3 else Preprocessing(1.0, _IMAGENET.crop)
    sizes = {images.size_of(path) for path in paths[:_SIZES_SEEN]}
    if len(sizes) == 1 and 0 < max(sides := sizes.pop()) <= _USUAL_SIDE:
        return (channels, *sides), replace(how, crop=None)
    return (channels, _USUAL_SIDE, _USUAL_SIDE), how
