"""Reading a recipe: a built-in one or a TOML file, with settings from the command line."""

import os
import re
import tomllib
from collections.abc import Iterable
from importlib import resources
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from tritlab import store
from tritlab.data.references import anchored, is_pretrained, is_reference
from tritlab.data.sets import NAMES
from tritlab.data.toml_files import read_toml
from tritlab.errors import InputError, unknown
from tritlab.lab.settings import Network
from tritlab.lab.settings import Recipe as Recipe

VERSION = 1

#: Settings that name a file or a function. A run may be resumed after those have moved.
PLACES = ("data.path", "network.weights", "data.name", "network.name", "quantize.method")

#: The defaults for a pretrained network. The usual rates would undo what it has learned.
_FINE_TUNING = {"learning_rate": 1e-3, "shadow_learning_rate": 0.01, "pretrain": 0.5, "distill": 0.5}
_FINE_TUNING_BITS = 3.5

_OF_SOUNDS = ("data.rate", "data.seconds")
_OF_IMAGES = ("area", "pad", "flip", "rotate", "brightness", "contrast", "saturation", "lighting")
_UNUSED = {
    "classify": _OF_SOUNDS,
    "regress": ("loss", "label_smoothing", "data.classes", *_OF_SOUNDS),
    "segment": ("loss", "data.crop", "data.label", *_OF_SOUNDS),
    "detect": ("loss", "label_smoothing", "data.crop", "data.label", "data.ignore", *_OF_SOUNDS),
    "keywords": (
        "data.crop",
        "data.label",
        "data.ignore",
        "data.mean",
        "data.std",
        *(f"augment.{k}" for k in _OF_IMAGES),
    ),
}


def built_in() -> list[str]:
    """Return the names of the recipes that come with tritlab."""
    return sorted(entry.name.removesuffix(".toml") for entry in (resources.files("tritlab.lab") / "recipes").iterdir())


def load(source: str, settings: Iterable[str] = (), data: Path | None = None) -> Recipe:
    """Return a built-in recipe or a TOML file's, with `KEY=VALUE` settings applied and its paths absolute."""
    if source in built_in():
        table = tomllib.loads((resources.files("tritlab.lab") / "recipes" / f"{source}.toml").read_text("utf-8"))
    elif Path(source).suffix or Path(source).is_file():
        table = read_toml(Path(source))
        _anchor(table, Path(source).parent)
    else:
        raise unknown("recipe", source, built_in())
    given: dict[str, Any] = {}
    for setting in settings:
        key, equals, text = setting.partition("=")
        if not equals:
            raise InputError(f"--set takes KEY=VALUE, such as epochs=5, not {setting!r}.")
        for each in table, given:
            _set(each, key.strip(), _parse(text.strip()))
    if data is not None:
        _set(table, "data.path", str(data))
    _anchor(table, Path.cwd())

    store.check_version(source, table.get("version", 1), VERSION)
    try:
        recipe = Recipe.model_validate(table)
    except ValidationError as error:
        raise _explain(error) from error
    if is_pretrained(recipe.network.name):
        recipe = _for_fine_tuning(_without_own_shape(recipe, given) if source in built_in() else recipe)
    if recipe.compresses and (keys := recipe.quantize.overruling):
        raise InputError(f"with quantize.bits, each layer's precision is measured. Leave out quantize.{keys[0]}.")
    if recipe.compresses and not (recipe.float_epochs or recipe.network.weights):
        raise InputError(
            "quantize.bits compresses a trained network. Raise pretrain or epochs, or set network.weights."
        )
    _check_task(recipe)
    if recipe.data.name is None and recipe.data.path is None:
        raise InputError(f"{source} names no data. Pass --data, or set data.name or data.path.")
    if recipe.data.name not in (None, *NAMES) and not is_reference(recipe.data.name or ""):
        raise unknown("data.name", recipe.data.name, NAMES)
    return recipe


def _check_task(recipe: Recipe) -> None:
    """Refuse the settings that the task would ignore."""
    settings, usual = recipe.settings(), Recipe().settings()
    for key in _UNUSED[recipe.task]:
        if settings[key] != usual[key]:
            raise InputError(f"{key} does not apply to the task {recipe.task}. Leave it out.")
    if recipe.task == "regress" and recipe.folds == "leave-one-out":
        raise InputError("R² needs several inputs in each fold. Set folds to a number.")


def _without_own_shape(recipe: Recipe, given: dict[str, Any]) -> Recipe:
    """Drop what a built-in recipe says of its own network, which a pretrained one replaces."""
    network = Network(**recipe.network.model_dump(include=set(given["network"])))
    return recipe.model_copy(update={"network": network})


def _for_fine_tuning(recipe: Recipe) -> Recipe:
    changes: dict[str, Any] = {key: value for key, value in _FINE_TUNING.items() if key not in recipe.model_fields_set}
    recipe, settings = recipe.model_copy(update=changes), recipe.quantize
    if settings.bits or settings.overruling or settings.activations == "float" or not recipe.float_epochs:
        return recipe
    return recipe.model_copy(update={"quantize": settings.model_copy(update={"bits": _FINE_TUNING_BITS})})


def _anchor(table: dict[str, Any], folder: Path) -> None:
    """Make the paths in a recipe absolute, so that the copy in a run's folder holds from anywhere."""
    for place in PLACES:
        name, key = place.split(".")
        section = table.get(name)
        if isinstance(section, dict) and isinstance(text := section.get(key), str):
            if re.search("[\0-\x1f]", text):
                raise InputError(f"{place} cannot be {text!r}. Write a path with backslashes in 'single quotes'.")
            if is_reference(text):
                section[key] = anchored(text, folder)
            elif key in ("path", "weights") or (place == "network.name" and _is_folder(text, folder)):
                section[key] = str((folder / Path(text).expanduser()).resolve())


def _is_folder(name: str, base: Path) -> bool:
    return is_pretrained(name) and os.path.isdir(base / os.path.expanduser(name))


def _parse(text: str) -> Any:
    """Read a setting's value as TOML, or else as a string, since the shell removes quotes."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except (ValueError, RecursionError):
        return text


def _set(table: dict[str, Any], key: str, value: Any) -> None:
    *sections, name = key.split(".")
    for section in sections:
        table = table.setdefault(section, {})
        if not isinstance(table, dict):
            raise unknown("recipe key", key, Recipe().settings())
    table[name] = value


def _explain(error: ValidationError) -> InputError:
    first = error.errors()[0]
    key = ".".join(map(str, first["loc"]))
    if key.rpartition(".")[0] in ("folds", "data.size"):  # the last part names one of the forms that they may take
        key = key.rpartition(".")[0]
        forms = '0, 2 or more, or "leave-one-out"' if key == "folds" else "a number of pixels, or [height, width]"
        return InputError(f"{key} cannot be {first['input']!r}: it should be {forms}.")
    if first["type"] == "extra_forbidden":
        if isinstance(first["input"], dict) and first["input"]:
            key = f"{key}.{next(iter(first['input']))}"
        elsewhere = [known for known in Recipe().settings() if known.rpartition(".")[2] == key.rpartition(".")[2]]
        if len(elsewhere) == 1:
            return InputError(f"unknown recipe key {key!r}. Did you mean {elsewhere[0]!r}?")
        return unknown("recipe key", key, Recipe().settings())
    if first["type"] == "model_type":
        inner = [known for known in Recipe().settings() if known.startswith(f"{key}.")]
        return InputError(f"{key} is a section of the recipe. Set one of its keys: {', '.join(inner)}.")
    return InputError(f"{key} cannot be {first['input']!r}: {first['msg'].replace('Input', 'it', 1)}.")
