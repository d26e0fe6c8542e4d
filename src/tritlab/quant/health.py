"""Warnings about a layer that has stopped working: its weights no longer fit their scales, or it rounds all to 0."""

import warnings

import torch
from torch import Tensor

from tritlab.errors import InputError
from tritlab.quant.modes import on_host
from tritlab.quant.state import widened

# A filter no longer fits its scale if it was multiplied by more than `_MULTIPLIED`, or if its size changed by more than
# `_CHANGED` in any other way. Averaging the weights stays within these limits, and so does the last step of training.
_MULTIPLIED, _CHANGED = 1.1, 2.0
_TOLERATED_SHARE = 0.25  # of the filters


class Health:
    """Tracks the size of one layer's weights, and whether the layer is dead. Warnings call it by `name`."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._sizes: Tensor | None = None
        self._is_fresh = False  # training has not used the weights since they were measured
        self._deaths: Tensor | None = None
        self._was_dead = False

    def remember(self, filters: Tensor, step: Tensor) -> None:
        """Note weights that fit their scales, because they were calibrated, trained or loaded with them."""
        self._sizes, self._is_fresh = self._measure(filters, step), True

    def before_training(self, filters: Tensor, step: Tensor) -> None:
        """Measure weights that train without `attach`, which would have measured them after the last step."""
        self._check_count(filters, step)
        if not self._is_fresh:
            self.remember(filters, step)
        self._is_fresh = False

    def forget(self) -> None:
        self._sizes, self._is_fresh = None, False

    def check_scales(self, filters: Tensor, step: Tensor) -> None:
        """Warn if something other than training has changed the weights' size, and not their scales."""
        if self._sizes is None or self._sizes.is_meta or self._sizes.shape[1] != len(filters):
            self.remember(filters, step)
            return
        logs = (self._measure(filters, step).cpu() / self._sizes.cpu()).log()
        peak, norm, _ = logs
        is_multiple = ((peak - norm).abs() < 1e-4) & (filters[0].numel() > 1)
        # Pruning changes only the norm, clipping only the peak, and a scale that follows its weights does no harm.
        factors = torch.cat([logs[:2], logs[:2] - logs[2]]).abs().amin(dim=0).exp().nan_to_num(1, 1)
        left = factors > torch.where(is_multiple, _MULTIPLIED, _CHANGED)
        if left.float().mean() > _TOLERATED_SHARE:
            warnings.warn(
                f"the weights of {self.name} no longer fit their scales: something other than training changed them by "
                f"a factor of {factors[left].median():.2g}. Load, initialise or rescale weights before quantize.",
                stacklevel=2,
            )

    def note_deaths(self, weights_are_zero: Tensor, inputs_are_zero: Tensor) -> None:
        """Warn of a dead layer. On an accelerator that is left to `report_deaths`, since reading would block."""
        self._deaths = torch.stack([weights_are_zero, inputs_are_zero])
        if on_host(self._deaths):
            self.report_deaths()

    def report_deaths(self) -> None:
        deaths, self._deaths = self._deaths, None
        if deaths is not None and not deaths.is_meta and not self._was_dead and deaths.any():
            self._was_dead = True
            warnings.warn(
                f"every {'weight' if deaths[0] else 'input'} of {self.name} now rounds to 0, so nothing passes through "
                "it. Lower the learning rate or the weight decay.",
                stacklevel=2,
            )

    def _check_count(self, filters: Tensor, step: Tensor) -> None:
        if step.dim() == filters.dim() and len(step) not in (1, len(filters)):
            raise InputError(
                f"{self.name} has {len(filters)} output channels, and scales for {len(step)}. "
                "Change a layer's size before quantize."
            )

    def _measure(self, filters: Tensor, step: Tensor) -> Tensor:
        """Return each filter's largest magnitude, its norm, and its scale."""
        self._check_count(filters, step)
        values, axes = widened(filters.detach()), tuple(range(1, filters.dim()))
        peaks = values.amax(axes).maximum(-values.amin(axes))
        steps = torch.atleast_2d(step.detach()).flatten(1)[:, 0].to(values).expand_as(peaks)
        return torch.stack([peaks, torch.linalg.vector_norm(values, dim=axes), steps])
