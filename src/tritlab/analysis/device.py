"""A device as a small TOML file describes it: its clock, power, memories, and the cycles that operations take."""

import tomllib
from importlib import resources
from pathlib import Path
from typing import Annotated, Any, Literal

import tomli_w
from pydantic import BeforeValidator, Field, ValidationError

from tritlab import disk, store
from tritlab.analysis.units import parse_size
from tritlab.data.toml_files import read_toml
from tritlab.errors import InputError, unknown
from tritlab.records import Settings

VERSION = 1
HOST = "host"

Term = Literal["call", "products", "reads", "writes", "thresholds", "weights", "pixels", "tables"]
_Size = Annotated[int, BeforeValidator(parse_size)]
_Positive = Annotated[float, Field(gt=1e-9, lt=1e9)]
_BUILT_IN = resources.files("tritlab.analysis") / "devices"


class Memory(Settings):
    """One level of the hierarchy."""

    size: _Size
    bytes_per_cycle: _Positive


class Cycles(Settings):
    """The cycles of one multiply-add in each arithmetic, of any other operation, and of a branch on data."""

    float: _Positive
    int8: _Positive
    ternary: _Positive
    binary: _Positive
    other: _Positive
    branch: _Positive


class Device(Settings):
    """One core, and what it can reach."""

    version: int
    name: str
    megahertz: _Positive
    watts: _Positive | None = None
    flash: _Size | None = None  # makes it a microcontroller, which runs the C export and keeps its weights there
    vector_bytes: Literal[16, 32, 64] = 16
    memory: Annotated[dict[str, Memory], Field(min_length=1)]
    cycles: Cycles
    #: For each of tritlab's kernels, the cycles for one of each term of `kernels.Workload`.
    kernels: dict[str, dict[Term, Annotated[float, Field(ge=0, lt=1e9)]]] = {}
    sources: dict[str, str] = {}

    @property
    def hertz(self) -> float:
        return self.megahertz * 1e6

    def levels(self) -> list[tuple[str, Memory]]:
        """Return the memories, smallest first."""
        return sorted(self.memory.items(), key=lambda level: level[1].size)

    def level_for(self, size: int) -> tuple[str | None, Memory]:
        """Return the smallest memory that holds so many bytes. If none does, return the largest, without its name."""
        return next((level for level in self.levels() if size <= level[1].size), (None, self.levels()[-1][1]))

    def save(self, path: disk.StrPath) -> None:
        """Write the device as a file that `load` reads."""
        disk.write_atomic(path, tomli_w.dumps(self.model_dump(exclude_none=True)).encode())


def built_in() -> list[str]:
    """Return the names of the described devices that come with tritlab."""
    return sorted(entry.name.removesuffix(".toml") for entry in _BUILT_IN.iterdir())


def load(source: disk.StrPath) -> Device:
    """Return a built-in device, or that of a file."""
    table = _table(source)
    try:
        return Device(**table)
    except ValidationError as error:
        problems = (f"{'.'.join(map(str, each['loc']))}: {_problem(each)}" for each in error.errors())
        raise InputError(f"{source} does not describe a device. {'; '.join(problems)}.") from error


def _table(source: disk.StrPath) -> dict[str, Any]:
    if source in built_in():
        return tomllib.loads((_BUILT_IN / f"{source}.toml").read_text("utf-8"))
    path = Path(source)
    if not path.suffix and not path.exists():
        raise unknown("target", str(source), [HOST, *built_in()])
    table = read_toml(path)
    store.check_version(path, table.get("version"), VERSION)
    return {"name": path.stem} | _on_base({"name": path.stem} | table, path)


def _on_base(table: dict[str, Any], path: Path) -> dict[str, Any]:
    """Return the table over the built-in device that it names as its `base`, each constant with its own source."""
    base = table.pop("base", None)
    if base is not None and base not in built_in():
        raise unknown(f"base in {path}:", base, built_in())
    under = _table(base) if base else {}
    own = {key: f"given in {path.name}" for key in table if key not in ("version", "name", "sources", "vector_bytes")}
    for key, inherited in under.pop("sources", {}).items():
        if key not in own:
            own[key] = inherited
        elif isinstance(table[key], dict):
            own[key] += f", and otherwise {inherited}"
    if "cycles" in table:  # the base's figures for single kernels would overrule them
        under.pop("kernels", None)
        own = {key: source for key, source in own.items() if key != "kernels" or key in table}
    return _merged(under | {"sources": own}, table)


def _merged(under: Any, over: Any) -> Any:
    if not (isinstance(under, dict) and isinstance(over, dict)):
        return over
    return under | {key: _merged(under.get(key), value) for key, value in over.items()}


def _problem(error: Any) -> str:
    message = str(error["msg"]).removeprefix("Value error, ").rstrip(".")
    known = {"missing": "it is missing", "extra_forbidden": "there is no such key", "model_type": "it must be a table"}
    return known.get(error["type"], message[0].lower() + message[1:])
