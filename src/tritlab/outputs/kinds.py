"""The kinds of file that commands write. Each is recognised by its contents, as a name does not tell who wrote it."""

import re
import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tritlab import store
from tritlab.outputs import plots, tables

_MAX_TOML_BYTES = 2**20


@dataclass(frozen=True)
class Kind:
    """A kind's name in messages, a test of whether a file is of that kind, and a check of an output's name."""

    name: str
    holds: Callable[[Path], bool]
    check_name: Callable[[Path], object] = lambda _: None


def _container(kind: str) -> Kind:
    return Kind(kind, lambda path: store.kind_of(path) == kind)


def _table(name: str, columns: str) -> Kind:
    """A table has no metadata, so it is recognised by its columns. If a user has added one, it is not replaced."""
    return Kind(name, lambda path: bool(re.fullmatch(columns, "\t".join(tables.header(path)))), tables.ending)


def _is_page(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 256))
        return b"<footer>Made with tritlab.</footer>" in file.read()


def _is_onnx(path: Path) -> bool:
    """A model's first field is the IR version, and its second the producer."""
    with path.open("rb") as file:
        return file.read(11)[2:] == b"\x12\x07tritlab"


def _is_mask(path: Path) -> bool:
    with path.open("rb") as file:
        return b"tEXt" + "\0".join(plots.MASK_MARK).encode() in file.read(2048)


def _is_state(path: Path) -> bool:
    """The first release wrote these without metadata."""
    header = store.raw_header(path)
    return bool(header) and ("__metadata__" not in header or store.kind_of(path) == store.STATE_DICT)


def _is_pruned_state(path: Path) -> bool:
    """torch's own pruning has masks of that name too, but they are floats."""
    masks = [entry for name, entry in store.raw_header(path).items() if name.rpartition(".")[2] == "weight_mask"]
    return _is_state(path) and any(isinstance(entry, dict) and entry.get("dtype") == "BOOL" for entry in masks)


def _toml(name: str, *keys: str) -> Kind:
    """People write these files too. Ours has every key spelt out, and no comment or spacing of theirs."""

    def holds(path: Path) -> bool:
        import tomli_w

        if path.stat().st_size > _MAX_TOML_BYTES:
            return False
        try:
            table = tomllib.loads(text := path.read_text("utf-8"))
            return table.keys() >= {"version", *keys} and tomli_w.dumps(table) == text
        except (ValueError, RecursionError):
            return False

    return Kind(name, holds)


def _is_comparison(path: Path) -> bool:
    with path.open("rb") as file:
        return bool(re.match(rb'\{\s*"version": \d+,\s*"cpu": ', file.read(64)))


PROGRAM = _container("program")
BAG_MODEL = _container("fingerprint model")
COMPRESSION = _container("compression checkpoint")
LAP_MODEL = _container("perception model")
FLOAT_WEIGHTS = Kind("state_dict", _is_state)
PRUNED_WEIGHTS = Kind("pruned state_dict", _is_pruned_state)
ONNX = Kind("export", _is_onnx)
PAGE = Kind("report", _is_page)
MASK = Kind("predicted mask", _is_mask)
PLOT = Kind("plot of tritlab's", plots.is_ours, plots.format_of)
DEVICE = _toml("calibration", "name", "megahertz", "vector_bytes", "memory", "cycles", "kernels", "sources")
RECIPE = _toml("run's recipe", "data", "augment", "network", "quantize", "anneal")
COMPARISON = Kind("comparison", _is_comparison)
COMPARISON_TABLE = _table(
    "comparison",
    "method\tweights\tactivations\tengine\tsettings\tvalidation_mean\tvalidation_spread\ttest_mean\ttest_spread"
    "\tbytes\tlatency_seconds",
)
BAG_ANSWERS = _table("table of answers", r"bag\tanswer\tnearest\tprobability\ttypicality\trows(\twhy)?(\tp\([^\t]*\))*")
LAP_ANSWERS = _table("table of answers", r"lap\tscore\tanswer\tprobability(\t(low|high|why))+")
