"""`attach`: drive the annealing from the user's own optimiser."""

import operator
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import torch
from torch import nn
from torch.optim import Optimizer
from torch.utils.hooks import RemovableHandle

from tritlab.errors import InputError
from tritlab.quant.example import module_names
from tritlab.quant.layers import QuantLayer
from tritlab.quant.quantizer import Quantizer

_CHECK_EVERY = 50  # steps between looks for dead layers


@dataclass
class _Hooks:
    """What all attachments of one model share, so that no step is counted twice."""

    handles: WeakKeyDictionary[Optimizer, RemovableHandle] = field(default_factory=WeakKeyDictionary)
    stepped: set[int] = field(default_factory=set)  # the optimisers that have had their part in the current step


_hooks: WeakKeyDictionary[nn.Module, _Hooks] = WeakKeyDictionary()


def _parameter_ids(*optimizers: Optimizer) -> set[int]:
    return {id(parameter) for each in optimizers for group in each.param_groups for parameter in group["params"]}


class Attachment:
    """The handle that `attach` returns."""

    def __init__(self, layers: dict[str, QuantLayer], optimizers: list[Optimizer], steps: int) -> None:
        self._layers = layers
        self._quantizers = [m for layer in layers.values() for m in layer.modules() if isinstance(m, Quantizer)]
        self._steps = steps
        self._clock = torch.tensor([0, steps])  # read only where every layer is float, and so no quantiser has one
        self._unchecked = 0
        self._dead: set[str] = set()
        self._shared = _hooks.setdefault(next(iter(layers.values())), _Hooks())
        self._shared.stepped.clear()
        self._handles = [optimizer.register_step_post_hook(self._after_step) for optimizer in optimizers]
        for optimizer, handle in zip(optimizers, self._handles, strict=True):
            if optimizer in self._shared.handles:
                self._shared.handles[optimizer].remove()
            self._shared.handles[optimizer] = handle
        self._advance(0)

    @property
    def progress(self) -> float:
        """The fraction of the planned steps that has been taken."""
        done, planned = (self._quantizers[0].clock if self._quantizers else self._clock).tolist()
        return min(done / planned, 1.0)

    def remove(self) -> None:
        """Stop annealing and applying the method's rule. The noise stays where it is."""
        for handle in self._handles:
            handle.remove()

    def _advance(self, steps: int) -> None:
        # The model's buffers hold the progress, so a checkpoint loaded after `attach` counts too.
        done = round(self.progress * self._steps) + steps
        self._clock = torch.tensor([done, self._steps])
        for quantizer in self._quantizers:
            quantizer.anneal(done, self._steps)

    def _after_step(self, optimizer: Optimizer, *_: object) -> None:
        stepped = self._shared.stepped
        if not stepped or id(optimizer) in stepped:
            stepped.clear()
            self._advance(1)
            self._unchecked += 1
        stepped.add(id(optimizer))
        trained = _parameter_ids(optimizer)
        for layer in self._layers.values():
            sources = [layer.weight] if layer.computed_weight is None else layer.parameters()
            if any(source.requires_grad and id(source) in trained for source in sources):
                layer.after_step()
        if self._unchecked >= min(_CHECK_EVERY, self._steps):
            self._warn_of_dead_layers()

    @torch.no_grad()
    def _warn_of_dead_layers(self) -> None:
        self._unchecked = 0
        for name, layer in self._layers.items():
            dead = None
            if layer.weight_quantizer and not (layer.weight_filters().abs() >= layer.weight_quantizer.step / 2).any():
                dead = None if layer.weight_quantizer.grid.spacing == 2 else "weight"
            elif layer.input_quantizer and layer.training and not layer.saw_input:
                dead = "input"
            layer.saw_input.zero_()
            if dead and name not in self._dead:
                self._dead.add(name)
                warnings.warn(
                    f"every {dead} of {name} now rounds to 0, so nothing passes through it. "
                    "Lower the learning rate or the weight decay.",
                    stacklevel=2,
                )


def attach(model: nn.Module, optimizer: Optimizer | Iterable[Optimizer], *, steps: int) -> Attachment:
    """After each step of `optimizer`, anneal the noise and apply the method's rule, such as clipping the weights.

    `steps` is the number of optimiser steps in the whole run. `model` may be wrapped, as by DDP or `torch.compile`.
    Several optimisers that each step once count as one step. Progress is kept in the model, and is never reset.
    """
    names = module_names(model) if isinstance(model, nn.Module) else {}
    layers = {name: module for module, name in names.items() if isinstance(module, QuantLayer)}
    if not layers:
        raise InputError("this model has no quantised layer. Pass the model that tritlab.quantize returned.")
    if not hasattr(steps, "__index__") or steps < 1:
        raise InputError(f"steps must be the number of optimiser steps in the run, 1 or more, not {steps!r}.")
    optimizers = list(optimizer) if isinstance(optimizer, Iterable) else [optimizer]
    if not optimizers or not all(isinstance(each, Optimizer) for each in optimizers):
        raise InputError("attach needs a torch optimiser, or a list of them.")
    if _parameter_ids(*optimizers).isdisjoint(map(id, model.parameters())):
        raise InputError(
            "the optimiser holds none of this model's parameters. quantize returns a copy: build the optimiser from it."
        )
    return Attachment(layers, optimizers, operator.index(steps))
