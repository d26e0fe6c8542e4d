"""The training methods, one a file."""

from tritlab.errors import unknown
from tritlab.quant.methods.ana import ANA as ANA
from tritlab.quant.methods.base import Method as Method
from tritlab.quant.methods.ste import STE as STE

_BY_NAME: dict[str, type[Method]] = {"auto": ANA, "ana": ANA, "ste": STE}


def resolve(method: str | Method) -> Method:
    """Return the method that a name stands for, with its defaults."""
    if isinstance(method, Method):
        return method
    if not isinstance(method, str) or method not in _BY_NAME:
        raise unknown("method", method, _BY_NAME)
    return _BY_NAME[method]()
