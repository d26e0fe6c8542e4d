"""The runtime's C sources, and the templates that exports fill."""

from collections.abc import Mapping
from pathlib import Path
from string import Template

_HERE = Path(__file__).parent


class _Marked(Template):
    delimiter = "@"  # CMake and JavaScript have their own use for "$"


def runtime_sources() -> Path:
    """Return csrc/: a wheel holds a copy in this package, and an editable install uses the checkout's."""
    return _HERE / "csrc" if (_HERE / "csrc").is_dir() else _HERE.parents[2] / "csrc"


def filled(template: Path, values: Mapping[str, str]) -> bytes:
    """Return a file with each @name replaced."""
    return _Marked(template.read_text(encoding="utf-8")).substitute(values).encode()
