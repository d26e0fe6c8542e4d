"""Train ternary and binary networks in PyTorch, and run them exactly on fast CPU kernels.

Names are imported on first use, so that loading and running a program never imports torch.
"""

from importlib import import_module
from typing import Any

from tritlab.errors import Error

__all__ = ["Error", "bags"]

_MODULES = {"bags": "tritlab.bags"}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(_MODULES[name])
    raise AttributeError(f"module 'tritlab' has no attribute {name!r}")
