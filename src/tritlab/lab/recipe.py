"""Recipes: everything that decides a run, as TOML. docs/recipes.md lists the settings."""

import tomllib
from collections.abc import Iterable
from importlib import resources
from pathlib import Path
from typing import Annotated, Any, Literal

import tomli_w
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from tritlab.errors import FileError, InputError, unknown
from tritlab.store import file_errors

VERSION = 1

Count = Annotated[int, Field(ge=1)]
Rate = Annotated[float, Field(gt=0)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Levels = Literal["auto", "binary", "ternary", "int2", "int3", "int4", "int5", "int6", "int7", "int8", "float"]
NoiseName = Literal["uniform", "triangular", "gaussian", "logistic"]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)


class Data(_Section):
    name: Literal["digits", "fashion-mnist"] | None = None
    path: str | None = None
    classes: list[str] | None = None
    validation: Fraction = 0.0


class Augment(_Section):
    shift: Annotated[float, Field(ge=0)] = 0.0
    rotate: Annotated[float, Field(ge=0, le=180)] = 0.0
    zoom: Fraction = 0.0


class Network(_Section):
    name: Literal["cnn", "vgg", "alexnet", "mlp"] = "cnn"
    width: Count = 32
    activation: Literal["hardtanh", "relu"] = "relu"


class Quantize(_Section):
    method: Literal["auto", "ana", "ste"] = "auto"
    weights: Levels = "auto"
    activations: Levels = "auto"
    input_bits: Annotated[int, Field(ge=2, le=8)] = 8
    keep_float: list[str] = []
    steps: Literal["calibrated", "unit"] = "calibrated"
    init: Literal["keep", "thresholds"] = "keep"


class Anneal(_Section):
    noise: NoiseName = "uniform"
    backward_noise: NoiseName | None = None
    schedule: Literal["linear", "quadratic"] = "linear"
    delay: Annotated[float, Field(ge=0)] = 0.0
    end: Annotated[float, Field(gt=0, le=1)] = 0.45
    synchronous: bool = False
    activations: bool = True


class Recipe(_Section):
    version: Literal[1] = 1
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    epochs: Count = 10
    batch_size: Annotated[int, Field(ge=2)] = 128
    learning_rate: Rate = 0.01
    shadow_learning_rate: Rate = 0.03
    label_smoothing: Fraction = 0.0
    data: Data = Data()
    augment: Augment = Augment()
    network: Network = Network()
    quantize: Quantize = Quantize()
    anneal: Anneal = Anneal()

    def settings(self) -> dict[str, Any]:
        """Return every setting under its dotted key."""
        settings: dict[str, Any] = {}
        for name, value in self.model_dump().items():
            settings |= (
                {f"{name}.{key}": inner for key, inner in value.items()} if isinstance(value, dict) else {name: value}
            )
        return settings

    def to_toml(self) -> str:
        """Return the recipe with every setting spelt out."""
        return tomli_w.dumps(self.model_dump(exclude_none=True))


def built_in() -> list[str]:
    """Return the names of the recipes that come with tritlab."""
    return sorted(entry.name.removesuffix(".toml") for entry in (resources.files("tritlab.lab") / "recipes").iterdir())


def load(source: str, settings: Iterable[str] = (), data: Path | None = None) -> Recipe:
    """Return a built-in recipe or a TOML file's, with `KEY=VALUE` settings applied and its data path absolute."""
    if source in built_in():
        table = tomllib.loads((resources.files("tritlab.lab") / "recipes" / f"{source}.toml").read_text("utf-8"))
    elif Path(source).suffix or Path(source).is_file():
        table = _read(Path(source))
        _anchor(table, Path(source).parent)
    else:
        raise unknown("recipe", source, built_in())
    for setting in settings:
        key, equals, text = setting.partition("=")
        if not equals:
            raise InputError(f"--set takes KEY=VALUE, such as epochs=5, not {setting!r}.")
        _set(table, key.strip(), _parse(text.strip()))
    if data is not None:
        _set(table, "data.path", str(data))
    _anchor(table, Path.cwd())

    if type(table.get("version")) is int and table["version"] > VERSION:
        raise FileError(
            f"{source} is a recipe of version {table['version']}, newer than this tritlab reads ({VERSION})."
        )
    try:
        recipe = Recipe.model_validate(table)
    except ValidationError as error:
        raise _explain(error) from error
    if recipe.data.name is None and recipe.data.path is None:
        raise InputError(f"{source} names no data. Set data.name or data.path, or pass --data.")
    return recipe


def _read(path: Path) -> dict[str, Any]:
    try:
        with file_errors("read", path):
            return tomllib.loads(path.read_text("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise FileError(f"{path} is not UTF-8 text, as TOML must be. Save it again as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise FileError(f"{path} is not valid TOML: {error}.") from error


def _anchor(table: dict[str, Any], folder: Path) -> None:
    data = table.get("data")
    if isinstance(data, dict) and isinstance(data.get("path"), str):
        data["path"] = str((folder / Path(data["path"]).expanduser()).resolve())


def _parse(text: str) -> Any:
    """Read a setting's value as TOML, and what is not TOML as a word: the shell has taken its quotes."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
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
