"""The only bridge from torch to `ir`."""

from tritlab.lower.compiler import compile

__all__ = ["compile"]
