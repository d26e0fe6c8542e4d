"""Turn PyTorch models into ternary and low-bit programs, and run them exactly on fast CPU kernels.

Names are imported on first use, so that loading and running a program never imports torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tritlab.errors import Error

if TYPE_CHECKING:
    from tritlab import analysis, bags, laps, methods, nets, theory
    from tritlab.analysis.reports import analyze
    from tritlab.compression import compress, sensitivity
    from tritlab.conversion import convert
    from tritlab.lower import compile
    from tritlab.pretrained import load_pretrained
    from tritlab.quant import attach, parameter_groups, quantize, restore
    from tritlab.runtime import Program, Session, backends, load

__all__ = [
    "Error",
    "Program",
    "Session",
    "analysis",
    "analyze",
    "attach",
    "backends",
    "bags",
    "compile",
    "compress",
    "convert",
    "laps",
    "load",
    "load_pretrained",
    "methods",
    "nets",
    "parameter_groups",
    "quantize",
    "restore",
    "sensitivity",
    "theory",
]

_HOMES = {
    "Program": "runtime",
    "Session": "runtime",
    "analyze": "analysis.reports",
    "attach": "quant",
    "backends": "runtime",
    "compile": "lower",
    "compress": "compression",
    "convert": "conversion",
    "load": "runtime",
    "load_pretrained": "pretrained",
    "parameter_groups": "quant",
    "quantize": "quant",
    "restore": "quant",
    "sensitivity": "compression",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("tritlab")
    if name in _HOMES:
        return getattr(import_module(f"tritlab.{_HOMES[name]}"), name)
    if name in __all__:
        return import_module(f"tritlab.{name}")
    raise AttributeError(f"module 'tritlab' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
