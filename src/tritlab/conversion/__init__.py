"""Programs from language models that are ternary already. Nothing here imports torch."""

from tritlab.conversion.converting import convert

__all__ = ["convert"]
