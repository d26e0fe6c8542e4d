"""All that `quantize` decides from watching a model run, as plain data. A `state_dict` carries it for `restore`."""

from typing import Any

from pydantic import BaseModel, ConfigDict

from tritlab.quant.choices import Choice

VERSION = 1


class _Record(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class LayerLayout(_Record):
    """One quantized layer."""

    choice: Choice
    is_raw: bool = False  # it reads the data itself
    dropout_gain: float = 1.0
    producer_turn: int = 0  # the turn in which its input's quantizer anneals
    is_late: bool = False  # the first release left such a layer in float
    is_computed: bool = False  # its weight is worked out from other parameters


class Layout(_Record):
    """Modules go by their paths in the model. The layers are in the order of their first calls."""

    version: int
    method: str | None = None  # None for a method of the user's own
    options: dict[str, Any] = {}
    layers: dict[str, LayerLayout]
    left_in_float: dict[str, str] = {}  # with the reasons
    replaced: dict[str, list[str]] = {}  # the functions that tritlab's definitions replace in a module
    borrowed: dict[str, list[str]] = {}  # the layers whose weights a module uses without calling them
