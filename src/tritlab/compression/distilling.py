"""Train the student to give the teacher's outputs and inner maps. A step depends on its number and the state alone."""

import math
from collections.abc import Mapping
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from tritlab.compression import precisions
from tritlab.compression.running import handled, layer_output, layers_of, outputs_of
from tritlab.compression.steep import Brakes
from tritlab.compression.subject import Subject
from tritlab.compression.variation import varied
from tritlab.errors import Error
from tritlab.quant.groups import latent_weights, parameter_groups
from tritlab.quant.layers import QuantLayer, changing_filters
from tritlab.quant.products import Product
from tritlab.quant.scaling import with_bias

_LR, _LATENT_LR, _GAIN_LR, _SCALE_LR = 2e-3, 1e-2, 1e-3, 2e-3
_STEADY_BATCH, _ENOUGH_INPUTS = 24, 20_000
_MAPS = 4.0  # their weight in the loss, beside the distance
_WARM_UP = 0.05
_MOMENTS = ("exp_avg", "exp_avg_sq")
_FEW_LEVELS, _COARSE_LEVELS = 16, 9
# The default number of steps: its budget of multiply-adds, its range, and its most passes over the inputs.
_WORK, _STEPS, _PASSES = 4e13, (100, 2000), 50
# A step costs this many of the teacher's forward passes, and this many multiply-adds to round and update each weight.
_PRODUCTS, _WEIGHT_WORK = 4, 500


def usual_steps(subject: Subject) -> int:
    """Return the default number of steps. It follows from counts alone, so that a result repeats on a busy machine."""
    work = _PRODUCTS * subject.batch_size * subject.input_work + _WEIGHT_WORK * subject.weight_count
    return int(np.clip(min(_WORK / work, _PASSES * len(subject.samples) / subject.batch_size), *_STEPS))


class Distiller:
    """Norms keep their statistics, and there is no dropout. Tables stay as they are: the inputs reach few rows.

    A filter's scale cannot be trained directly, since that would move its weights across their thresholds. So a layer
    without a norm gets a temporary gain on each output channel, which `finish` folds into weights and scales.
    """

    def __init__(self, subject: Subject, student: nn.Module, steps: int) -> None:
        self.student, self.steps, self.done = student, steps, 0
        self._subject, self._layers = subject, layers_of(student)
        self._paths = {layer: name for model in (subject.teacher, student) for name, layer in layers_of(model).items()}
        sites = subject.wiring.sites.values()
        readers = [site for site in sites if not site.is_raw and site.reader == site.name and not site.is_table]
        after_sums = [site for site in readers if site.reads_sum]
        self._matched = {site.name for site in (after_sums if len(after_sums) > 1 else readers)}
        self._was_trained = {parameter: parameter.requires_grad for parameter in student.parameters()}
        student.requires_grad_(True)
        self._gains: dict[str, Tensor] = {}
        for site in sites:
            layer = self._layers[site.name]
            if site.is_table:
                layer.requires_grad_(False)
            elif site.is_free and not site.norm:
                self._gains[site.name] = nn.Parameter(layer.saw_input.new_ones(site.shape[0]))
        # The noise of small batches moves weights across their thresholds, and undoes the balance of their rounding.
        # A short run does not win that back, and trains only scales, biases and norms.
        steadiness = min(subject.batch_size / _STEADY_BATCH, 1)
        is_short = steps * subject.batch_size < _ENOUGH_INPUTS
        if steadiness < 0.5 and is_short and not any(map(_is_coarse, self._layers.values())):
            for weight in latent_weights(student):
                weight.requires_grad_(False)
        self._brakes = Brakes(subject, student)
        latent_lr = _LATENT_LR * steadiness**1.5
        groups = parameter_groups(student, lr=_LR, latent_lr=latent_lr)
        self._learning = [
            layer.input_quantizer for layer in self._layers.values() if layer.input_quantizer and _learns(layer)
        ]
        for quantizer in self._learning:
            quantizer._learn_step()
        groups.append({"params": list(self._gains.values()), "lr": _GAIN_LR})
        groups.append({"params": [quantizer.stretch for quantizer in self._learning], "lr": _SCALE_LR})
        self._peaks = [group["lr"] for group in groups]
        self.optimizer = torch.optim.Adam(groups, betas=(0.9, 0.99), eps=1e-12, fused=True)

    def step(self) -> float:
        """Take the next step, and return the distance of its batch's outputs."""
        subject, random = self._subject, np.random.default_rng([3, self.done])
        batch = varied(subject.samples.draw(subject.batch_size, random), subject.wiring.vocabulary, random)
        batch = subject.laid_out(batch)
        maps: list[Tensor] = []
        taught_maps: list[Tensor] = []
        with torch.no_grad(), handled(subject.teacher, partial(self._watch, taught_maps, {})):
            taught = outputs_of(subject.teacher, batch)
        with torch.enable_grad(), handled(self.student, partial(self._watch, maps, self._gains)):
            loss = distance = subject.distance(outputs_of(self.student, batch), taught)
            for ours, theirs in zip(maps, taught_maps, strict=True):
                power = theirs.norm().square().clamp(min=1e-20) / theirs.numel()
                loss = loss + functional.mse_loss(ours, theirs) * (_MAPS / len(maps) / power)
            if not loss.isfinite():
                raise Error(f"the distance is {loss.item()} at step {self.done} of distilling. Pass steps=0.")
            loss.backward()
        progress = (self.done + 0.5) / self.steps
        for group, peak in zip(self.optimizer.param_groups, self._peaks, strict=True):
            group["lr"] = peak * min(progress / _WARM_UP, (1 + math.cos(math.pi * progress)) / 2)
        with self._brakes.applied():
            self.optimizer.step()
        self.optimizer.zero_grad()
        self.done += 1
        return distance.item()

    def state(self) -> dict[str, Tensor]:
        """Return all that the steps have changed."""
        return {
            f"{place}/{key}": tensor
            for place, parameter in enumerate(self._parameters())
            for key, tensor in {"value": parameter, **self.optimizer.state.get(parameter, {})}.items()
        }

    @torch.no_grad()
    def restore(self, state: Mapping[str, Tensor], done: int) -> None:
        """Take on the `state` of a distiller that began as this one did."""
        for place, parameter in enumerate(self._parameters()):
            parameter.copy_(state[f"{place}/value"].view_as(parameter))
            if f"{place}/step" in state:
                # The fused optimizer trusts its state, and walks it in the memory order of the parameter.
                moments = {key: torch.empty_like(parameter).copy_(state[f"{place}/{key}"]) for key in _MOMENTS}
                self.optimizer.state[parameter] = {"step": state[f"{place}/step"].reshape(()).to(parameter), **moments}
        self.done = done

    def _parameters(self) -> list[Tensor]:
        return [parameter for group in self.optimizer.param_groups for parameter in group["params"]]

    def _watch(
        self,
        maps: list[Tensor],
        gains: dict[str, Tensor],
        layer: QuantLayer,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        product: Product,
    ) -> Tensor:
        name = self._paths[layer]
        if name in self._matched:
            maps.append(x.clone())
        if name not in gains:
            return layer_output(layer, x, weight, bias, product)
        by_channel = product.rows_of(gains[name]).view(-1, *[1] * (weight.dim() - 2))
        return with_bias(layer_output(layer, x, weight, None, product) * by_channel, bias, weight)

    @torch.no_grad()
    def finish(self) -> None:
        """Leave the student an ordinary quantized model."""
        for name, layer in self._layers.items():
            quantizer, weight = layer.weight_quantizer, layer.latent_weight()
            if quantizer and weight is not None and name in self._gains:
                with changing_filters(layer, weight) as filters:
                    filters *= self._gains[name].view_as(quantizer.fitted_step)
                quantizer._rescale(self._gains[name].view_as(quantizer.fitted_step))
            layer.after_step()
        for quantizer in self._learning:
            quantizer.fitted_step, quantizer.stretch = quantizer.step, None
        for parameter, was_trained in self._was_trained.items():
            parameter.requires_grad_(was_trained)


def _is_coarse(layer: QuantLayer) -> bool:
    """Tell whether an input has so few levels that only new weights can make up for it."""
    return bool(layer.input_quantizer and precisions.level_count(layer.input_quantizer.grid) <= _COARSE_LEVELS)


def _learns(layer: QuantLayer) -> bool:
    """Tell whether an input's scale is trained. It matters with few levels, unless each token has its own."""
    assert layer.input_quantizer
    return precisions.level_count(layer.input_quantizer.grid) <= _FEW_LEVELS and not precisions.reads_tokens(layer)
