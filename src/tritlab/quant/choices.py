"""What the arguments of `quantize` mean for each layer."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from fnmatch import fnmatchcase
from typing import Any

from torch import nn

from tritlab.errors import InputError, unknown
from tritlab.quant.levels import check_levels
from tritlab.quant.products import FUNCTIONS, KINDS


@dataclass(frozen=True)
class Choice:
    """One layer's levels, and its input's sign and scale (`step`). Calibration picks those that are None."""

    weights: str
    activations: str
    signed: bool | None = None
    step: float | None = None
    per_token: bool = False

    def __post_init__(self) -> None:
        check_levels(self.weights)
        check_levels(self.activations)
        if self.signed is not None and not isinstance(self.signed, bool):
            raise InputError(f"an input's `signed` is True or False, not {self.signed!r}.")
        if not isinstance(self.per_token, bool):
            raise InputError(f"an input's `per_token` is True or False, not {self.per_token!r}.")
        if self.step is not None and not (isinstance(self.step, int | float) and 0 < self.step < math.inf):
            raise InputError(f"an input's `step` must be a number above zero, not {self.step!r}.")

    def updated(self, settings: Mapping[str, Any]) -> "Choice":
        """Return this choice with one entry of `overrides` applied."""
        if not isinstance(settings, Mapping):
            raise InputError(f'an override is a mapping such as {{"weights": "binary"}}, not {settings!r}.')
        keys = [field.name for field in fields(self)]
        for key in settings:
            if key not in keys:
                raise unknown("override key", key, keys)
        return replace(self, **{key: value for key, value in settings.items() if value != "auto"})


def matching(model: nn.Module, patterns: str | Iterable[str], argument: str) -> set[nn.Module]:
    """Return the layers that glob patterns name, themselves or through a module that holds them."""
    named = dict(model.named_modules(remove_duplicate=False))
    layers: set[nn.Module] = set()
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        holders = [module for name, module in named.items() if fnmatchcase(name, pattern)]
        if not holders:
            raise unknown(f"module in {argument}:", pattern, filter(None, named))
        inside = (module for holder in holders for module in holder.modules())
        found = {module for module in inside if issubclass(type(module), tuple(FUNCTIONS))}
        if not found:
            raise InputError(f"{pattern!r} in {argument} holds no {KINDS} layer.")
        layers |= found
    return layers
