"""`attach`: drive the annealing from the user's own optimizer."""

import operator
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, cast
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.utils.hooks import RemovableHandle

from tritlab.errors import InputError
from tritlab.quant.example import module_names
from tritlab.quant.layers import QuantLayer
from tritlab.quant.modes import on_host
from tritlab.quant.quantizer import Quantizer, moves_weights

_CHECK_EVERY = 50  # optimizer steps between checks for dead layers


@dataclass
class _Hooks:
    """What all attachments of one model share, so that no step is counted twice."""

    handles: WeakKeyDictionary[Optimizer, list[RemovableHandle]] = field(default_factory=WeakKeyDictionary)
    stepped: set[int] = field(default_factory=set)  # the optimizers that have already taken the current step


_hooks: WeakKeyDictionary[nn.Module, _Hooks] = WeakKeyDictionary()


def _parameter_ids(*optimizers: Optimizer) -> set[int]:
    return {id(parameter) for each in optimizers for group in each.param_groups for parameter in group["params"]}


def _unwrapped(optimizer: object) -> Optimizer | None:
    """Return the optimizer that runs the hooks. A wrapper, such as accelerate's, leaves that to the one inside."""
    waiting = [optimizer]
    for each in waiting:
        if "_optimizer_step_post_hooks" in getattr(each, "__dict__", ()) and hasattr(type(each).step, "hooked"):  # type: ignore[attr-defined]
            return cast(Optimizer, each)
        parts = getattr(each, "__dict__", {}).values()
        waiting += [part for part in parts if isinstance(part, Optimizer) and all(part is not seen for seen in waiting)]
    return None


class Attachment:
    """The handle that `attach` returns."""

    def __init__(self, layers: list[QuantLayer], optimizers: list[Optimizer], steps: int) -> None:
        self._layers = layers
        self._quantizers = [m for layer in layers for m in layer.modules() if isinstance(m, Quantizer)]
        self._steps = steps
        self._clock = [0, steps]  # read only where every layer is float, and so no quantizer has one
        self._unchecked = 0
        self._stepping: set[int] = set()  # the optimizers whose step has begun
        self._shared = _hooks.setdefault(layers[0], _Hooks())
        self._shared.stepped.clear()
        self._handles: list[RemovableHandle] = []
        for optimizer in optimizers:
            for handle in self._shared.handles.get(optimizer, ()):
                handle.remove()
            self._shared.handles[optimizer] = [
                optimizer.register_step_pre_hook(self._before_step),
                optimizer.register_step_post_hook(self._after_step),
            ]
            self._handles += self._shared.handles[optimizer]
        for quantizer in self._quantizers:
            quantizer._catch_up()
        self._advance(0)

    @property
    def progress(self) -> float:
        """The fraction of the planned steps that has been taken."""
        done, planned = self._quantizers[0].clock.tolist() if self._quantizers else self._clock
        return min(done / planned, 1.0)

    def remove(self) -> None:
        """Stop annealing and applying the method's rule. The noise stays where it is."""
        for handle in self._handles:
            handle.remove()

    def _advance(self, steps: int) -> None:
        # The model holds the progress, so a checkpoint loaded after `attach` counts too.
        done = round(self.progress * self._steps) + steps
        self._clock = [done, self._steps]
        for quantizer in self._quantizers:
            quantizer.anneal(done, self._steps)

    def _before_step(
        self, optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]] | None:
        if id(optimizer) in self._stepping:  # a subclass' step calls its base's, and torch runs the hooks for both
            return None
        self._stepping.add(id(optimizer))
        closure = args[1] if len(args) > 1 else kwargs.get("closure")
        if not callable(closure):
            self._add_penalties(optimizer)
            return None

        def penalised(*args: Any, **kwargs: Any) -> Any:
            loss = closure(*args, **kwargs)
            self._add_penalties(optimizer)
            return loss

        if not any(quantizer._has_penalty for quantizer in self._quantizers):
            return None
        if len(args) > 1:
            return (args[0], penalised, *args[2:]), kwargs
        return args, {**kwargs, "closure": penalised}

    @torch.no_grad()
    def _add_penalties(self, optimizer: Optimizer) -> None:
        scale = getattr(optimizer, "grad_scale", None)  # a fused optimizer gets gradients that are still scaled
        for quantizer in self._quantizers:
            stretch = quantizer.stretch if quantizer._has_penalty else None
            if stretch is not None and stretch.grad is not None and id(stretch) in _parameter_ids(optimizer):
                stretch.grad.add_(quantizer._penalty_gradient() * (1 if scale is None else scale))

    def _after_step(self, optimizer: Optimizer, *_: object) -> None:
        if id(optimizer) not in self._stepping:
            return
        self._stepping.remove(id(optimizer))
        # After an overflow a gradient scaler calls only a fused optimizer, which skips the step itself.
        overflowed: Tensor | None = getattr(optimizer, "found_inf", None)
        if overflowed is not None and on_host(overflowed) and overflowed:
            return
        stepped = self._shared.stepped
        if not stepped or id(optimizer) in stepped:
            stepped.clear()
            self._advance(1)
            self._unchecked += 1
        stepped.add(id(optimizer))
        trained = _parameter_ids(optimizer)
        for layer in self._layers:
            weight = layer.latent_weight()
            sources = layer.parameters() if weight is None else [weight]
            if any(source.requires_grad and id(source) in trained for source in sources):
                if overflowed is not None:
                    _drop_gradient(layer, overflowed)
                layer.after_step()
        if self._unchecked >= min(_CHECK_EVERY, self._steps):
            self._unchecked = 0
            for layer in self._layers:
                layer.look_for_death()


def _drop_gradient(layer: QuantLayer, overflowed: Tensor) -> None:
    """Zero the gradient after an overflow. Asking an accelerator if it skipped the step would block, so it counts."""
    weight, quantizer = layer.latent_weight(), layer.weight_quantizer
    if weight is not None and weight.grad is not None and quantizer and moves_weights(quantizer):
        weight.grad.masked_fill_(overflowed.to(weight.device) > 0, 0)


def attach(model: nn.Module, optimizer: Optimizer | Iterable[Optimizer], *, steps: int) -> Attachment:
    """Hook a model from `quantize` to its optimizer, for quantization-aware training (QAT).

    After each optimizer step, the hook anneals the noise and applies the method's rule, such as clipping the latent
    weights. Progress is kept in the model, and is never reset.

    Args:
        model: A model from `quantize`. It may be wrapped, as by DDP or `torch.compile`.
        optimizer: An optimizer, which may be wrapped, as by accelerate or Lightning, or a list of them. Several
            optimizers that each step once count as one step.
        steps: The number of optimizer steps in the whole run.
    """
    names = module_names(model) if isinstance(model, nn.Module) else {}
    layers = [module for module in names if isinstance(module, QuantLayer)]
    if not layers:
        raise InputError("this model has no quantized layer. Pass the model that tritlab.quantize returned.")
    if not hasattr(steps, "__index__") or steps < 1:
        raise InputError(f"steps must be the number of optimizer steps in the run, 1 or more, not {steps!r}.")
    given = [_unwrapped(each) for each in (optimizer if isinstance(optimizer, Iterable) else [optimizer])]
    optimizers = [each for each in given if each is not None]
    if not given or len(optimizers) < len(given):
        raise InputError("attach needs a torch optimizer, or a list of them.")
    if _parameter_ids(*optimizers).isdisjoint(map(id, model.parameters())):
        raise InputError(
            "the optimizer holds none of this model's parameters. quantize returns a copy: build the optimizer from it."
        )
    for layer in layers:
        layer._health.name = names[layer]
        layer.check_scales()
    return Attachment(layers, optimizers, operator.index(steps))
