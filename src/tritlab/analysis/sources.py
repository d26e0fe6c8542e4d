"""The models that a command line can name: files, tritlab's networks, and users' functions. Nothing is unpickled."""

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tritlab.data.references import is_reference, resolve
from tritlab.errors import FileError, InputError
from tritlab.runtime import load

#: The functions of `tritlab.nets`. Importing that would load torch, which a program's analysis must do without.
NETWORKS = (
    "alexnet",
    "bi_real",
    "cnn",
    "efficientnet_b0",
    "group_net",
    "mlp",
    "mobilenet_v2",
    "mobilenet_v3_small",
    "resnet18",
    "resnet50",
    "stack",
    "temporal",
    "unet",
    "vgg",
    "vit",
)

_PICKLES = (".pt", ".pth", ".ckpt", ".pkl", ".pickle", ".joblib")


class Named(NamedTuple):
    """A model, and its example if it came with one."""

    name: str
    model: Any
    example: Any


def parse_shape(text: str) -> tuple[int, ...]:
    """Read the shape of one input, such as "3,224,224" or "3x224x224"."""
    sides = [side.strip() for side in text.strip("()[] ").lower().replace("x", ",").rstrip(",").split(",")]
    if not all(side.isdecimal() and int(side) for side in sides) or np.prod([float(side) for side in sides]) > 2**28:
        raise InputError(f"{text!r} is not the shape of an input. Write it like 3,224,224, without the batch.")
    return tuple(map(int, sides))


def models(source: str, shape: tuple[int, ...] | None) -> list[Named]:
    """Return the models that one argument names. Those with no example get noise of `shape`, if that is given."""
    path = Path(source).expanduser()
    if is_reference(source):
        return [_with_example(each, shape) for each in _from_function(source)]
    if source in NETWORKS and not path.is_file():
        from tritlab import nets

        build = getattr(nets, source)
        shape = shape or inspect.signature(build).parameters["input_shape"].default
        return [_with_example(Named(source, build(input_shape=shape), None), shape)]
    if path.suffix.lower() in _PICKLES:
        raise InputError(
            f"{source} is a pickle, which tritlab never opens. Load it in a function of your own that returns the "
            "model, and name that as file.py:function."
        )
    if not path.exists():
        raise FileError(f"{source} does not exist, and is neither file.py:function nor one of {', '.join(NETWORKS)}.")
    return [Named(source, _from_file(path / "model.trit" if path.is_dir() else path), None)]


def _from_file(path: Path) -> Any:
    try:
        return load(path)
    except FileError as error:
        if "holds a fingerprint model" not in str(error):
            raise
    from tritlab.bags import FingerprintClassifier

    return FingerprintClassifier.load(path)


def _from_function(reference: str) -> list[Named]:
    function = resolve(reference)
    try:
        inspect.signature(function).bind()
    except TypeError as error:
        raise InputError(f"{reference} must take no arguments, and return a model: {error}.") from error
    returned = function()
    named = returned if isinstance(returned, Mapping) else {reference.rpartition(":")[2]: returned}
    if not named or any(each is None or (isinstance(each, tuple) and len(each) != 2) for each in named.values()):
        raise InputError(f"{reference} must return a model, a pair (model, example), or a dict of those by name.")
    pairs = {name: each if isinstance(each, tuple) else (each, None) for name, each in named.items()}
    return [Named(str(name), model, example) for name, (model, example) in pairs.items()]


def _with_example(named: Named, shape: tuple[int, ...] | None) -> Named:
    if named.example is None and shape:
        return named._replace(example=np.random.default_rng(0).random((2, *shape), np.float32))
    if named.example is None and hasattr(named.model, "named_modules"):
        raise InputError(f"{named.name} is a torch module. Give --shape, or return (model, example) from its function.")
    return named
