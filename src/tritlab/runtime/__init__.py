"""`Program`: the face of the C core."""

from tritlab.runtime.program import Program, backends, load

__all__ = ["Program", "backends", "load"]
