"""`Program`: the face of the C core."""

from tritlab.runtime.program import Program, backends, engine_of, graph_of, load

__all__ = ["Program", "backends", "engine_of", "graph_of", "load"]
