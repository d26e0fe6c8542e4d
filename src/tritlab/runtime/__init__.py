"""`Program`: the Python interface of the C core."""

from tritlab.runtime.program import Program, backends, check_traced, engine_of, graph_of, load
from tritlab.runtime.session import Session

__all__ = ["Program", "Session", "backends", "check_traced", "engine_of", "graph_of", "load"]
