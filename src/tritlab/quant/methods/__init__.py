"""The training methods, one a file."""

from dataclasses import fields
from typing import Any

from pydantic import TypeAdapter, ValidationError

from tritlab.errors import InputError, unknown
from tritlab.quant.methods.abc_net import ABC as ABC
from tritlab.quant.methods.admm import ADMM as ADMM
from tritlab.quant.methods.ana import ANA as ANA
from tritlab.quant.methods.auto import Auto
from tritlab.quant.methods.base import Method as Method
from tritlab.quant.methods.bi_real import BiReal as BiReal
from tritlab.quant.methods.binary_connect import BinaryConnect as BinaryConnect
from tritlab.quant.methods.gxnor import GXNOR as GXNOR
from tritlab.quant.methods.inq import INQ as INQ
from tritlab.quant.methods.msa import MSA as MSA
from tritlab.quant.methods.pact import PACT as PACT
from tritlab.quant.methods.ste import STE as STE
from tritlab.quant.methods.xnor import XNOR as XNOR

BY_NAME: dict[str, type[Method]] = {
    "auto": Auto,
    "ana": ANA,
    "ste": STE,
    "binary-connect": BinaryConnect,
    "xnor": XNOR,
    "bi-real": BiReal,
    "abc": ABC,
    "pact": PACT,
    "inq": INQ,
    "admm": ADMM,
    "gxnor": GXNOR,
    "msa": MSA,
}


def resolve(method: str | Method, **options: Any) -> Method:
    """Return the method that a name stands for, with its defaults where `options` say nothing."""
    if isinstance(method, Method):
        return method
    if not isinstance(method, str) or method not in BY_NAME:
        raise unknown("method", method, BY_NAME)
    known = [field.name for field in fields(BY_NAME[method])]
    for key in options:
        if key not in known:
            raise unknown(f"option of {method}:", key, known)
    try:
        return BY_NAME[method](**options)
    except TypeError as error:
        raise InputError(f"an option of {method} has the wrong type: {error}.") from error


def as_record(method: Method) -> tuple[str | None, dict[str, Any]]:
    """Return a method's name and its options as plain data. A method of the user's own has neither."""
    name = next((name for name, kind in BY_NAME.items() if type(method) is kind), None)
    if name is None:
        return None, {}
    return name, TypeAdapter(type(method)).dump_python(method, warnings=False, fallback=float)


def from_record(name: str, options: dict[str, Any]) -> Method:
    """Return the method that `as_record` was given."""
    try:
        return TypeAdapter(type(resolve(name))).validate_python(options)
    except ValidationError as error:
        raise InputError(f"the stored options of the method {name} are malformed. Pass it as method=.") from error
