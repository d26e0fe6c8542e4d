"""Load and run tritlab's programs, with NumPy and safetensors alone. The build adds the modules from tritlab's."""

from tritlab_runtime.errors import Error
from tritlab_runtime.runtime import Program, Session, backends, load

__all__ = ["Error", "Program", "Session", "backends", "load"]
