"""The module that quantizes a tensor: its levels, its scale, and its forward and backward noise."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from tritlab.errors import unknown
from tritlab.quant.levels import Grid, check_levels, grid
from tritlab.quant.modes import on_host
from tritlab.quant.noise import Noise
from tritlab.quant.schedule import Schedule
from tritlab.quant.smoothing import STRATEGIES, Bounds, hard_stair, nearest_level, noisy_stair
from tritlab.quant.state import QuantizerState, fill, widened

_NONE, _UNIFORM, _THESIS = Noise(std=0), Noise(), Schedule()
_LEAST_STRETCH = 0.01


class Term(NamedTuple):
    """Quantized values and their scale. Their products, summed over a quantizer's terms, approximate its input."""

    codes: Tensor
    scale: Tensor


class Quantizer(QuantizerState):
    """Round `x / step` to integer levels, so that the result times the scale `step` approximates x.

    A method that needs more than the arguments overrides `start`, `update` or `forward`. It keeps its state in
    float buffers, so that `state_dict` resumes it, DDP ranks agree on it, and it can be averaged. In eval mode it
    must return the nearest levels, as `nearest` does.

    Args:
        levels: "binary", "ternary", "quinary", "nonary", or "int2" to "int8".
        noise: Smooths the quantizer in the forward pass, in training under `attach`. The default is none.
        backward_noise: Its density shapes the gradient. The default passes it between the outer levels, and None
            passes it everywhere.
        schedule: Takes `noise` away (Algorithm 5). None keeps it.
        synchronous: The schedule takes the backward noise away too (Algorithm 4).
        strategy: What the forward pass takes of the noisy quantizer: its "expectation", its "mode" or a "sample".
        clip: `update` holds latent weights within this multiple of the outer levels. None leaves them free.
    """

    stretch: Tensor | None  # a learned factor on the scale
    #: Set by a subclass whose `start` and `update` change no weight.
    _only_reads_weights = False

    def __init__(
        self,
        levels: str,
        noise: Noise = _NONE,
        backward_noise: Noise | None = _UNIFORM,
        schedule: Schedule | None = _THESIS,
        *,
        synchronous: bool = False,
        strategy: str = "expectation",
        clip: float | None = 1.0,
    ) -> None:
        super().__init__(check_levels(levels))
        if strategy not in STRATEGIES:
            raise unknown("forward pass", strategy, STRATEGIES)
        self.noise = noise
        self.backward_noise = backward_noise
        self.schedule = schedule
        self.synchronous = synchronous
        self.strategy = strategy
        self.clip = clip
        self.turn, self.turns = 0, 1
        self.register_parameter("stretch", None)

    @property
    def step(self) -> Tensor:
        """The scale, or real value of the integer 1. An input has one, and a weight one for each output channel."""
        return self.fitted_step if self.stretch is None else self.fitted_step * self.stretch.clamp(min=_LEAST_STRETCH)

    @property
    def grid(self) -> Grid:
        """The levels."""
        return Grid(*self.bounds.tolist())

    @property
    def progress(self) -> float:
        """The fraction of the planned optimizer steps that has been taken."""
        done, planned = self.clock.tolist()
        return min(done / planned, 1.0)

    @property
    def _is_soft(self) -> bool:
        """Whether training has yet to reach the hard quantizer."""
        return self.schedule is not None and self.noise.std > 0 and bool(self.shares[0] > 0)

    def _place(self, step: Tensor, signed: bool | None = None) -> None:
        """Set the scale, and an input's sign. The buffers follow `step` to its device."""
        self.to(step.device)
        self.fitted_step = widened(step)
        self._set_grid(grid(self.levels, signed is not False), either_sign=signed is not None)

    @property
    def _gauge(self) -> Tensor:
        """For each filter, the scale that its weights are quantized against."""
        return self.fitted_step

    def _rescale(self, factors: Tensor) -> None:
        """Follow weights whose filters were each multiplied by a factor other than zero."""
        self.fitted_step = self.fitted_step * factors.abs()

    @property
    def _has_penalty(self) -> bool:
        """Whether the method adds a function of `stretch` to the loss."""
        return False

    def _penalty_gradient(self) -> Tensor:
        raise NotImplementedError

    def _bounds_for(self, x: Tensor) -> Bounds:
        """Return the levels as numbers if they can be read at no cost, and otherwise as tensors."""
        if on_host(x):
            return self.grid
        low, high, spacing = self.bounds.float()
        return low, high, spacing

    def _learn_step(self) -> None:
        """Make the scale trainable, through a factor that starts at 1 so that any learning rate suits it."""
        self.stretch = nn.Parameter(torch.ones_like(self.fitted_step))

    def start(self, x: Tensor) -> None:
        """Called once, when the scale is set, with the layer's weight or with its input on the example."""

    def anneal(self, done: int, planned: int) -> None:
        """Set the noises for a run that has taken `done` of its `planned` steps."""
        share = self.schedule._share(done / planned, self.turn, self.turns) if self.schedule else 1.0
        self._set_clock(done, planned)
        fill(self.shares, share, share if self.synchronous else 1.0)

    def update(self, weight: Tensor) -> None:
        """Called after each optimizer step, to change a layer's weight in place. This one clips it."""
        if self.clip is not None:
            # A weight at the limit must not divide to just past it, where it would get no gradient.
            top, step = self.bounds[1] * self.clip, self.step
            limit = (step * top).to(weight.dtype)
            limit = torch.where(limit / step > top, limit.nextafter(torch.zeros_like(limit)), limit)
            weight.clamp_(-limit, limit)

    def forward(self, x: Tensor, gain: float = 1.0) -> Tensor:
        """Return the quantized values of `x / gain`, in float32 or wider."""
        return self.stair(x, self.step if gain == 1 else self.step * gain)

    def _terms(self, x: Tensor, gain: float = 1.0) -> list[Term]:
        """Return x / gain as a sum of quantized values times scales. Nearly every method has one term."""
        return [Term(self(x, gain), self.step)]

    def _offsets(self) -> list[Tensor | None]:
        """Return, for each term, what is added to x before it is rounded."""
        return [None]

    def stair(self, x: Tensor, step: Tensor) -> Tensor:
        """Return the quantized values of `x / step` under the present noise."""
        if step.requires_grad and torch.is_grad_enabled():
            x, step = widened(x) / step, step.new_ones(())
        if not self.training and on_host(x) and not torch.is_grad_enabled():
            return hard_stair(x, step, self.grid)
        share, backward_share = self.shares.tolist() if on_host(x) else self.shares.clone().unbind()
        forward = self.strategy, self.noise, (share if self.training else 0.0)
        backward = self.backward_noise, (backward_share if self.synchronous else 1)
        return noisy_stair(x, step, self._bounds_for(x), *forward, *backward)

    def nearest(self, x: Tensor) -> Tensor:
        """Return the levels nearest to `x / step`, with no noise and no gradient."""
        return nearest_level(x.detach() / self.step.detach(), self._bounds_for(x))

    def extra_repr(self) -> str:
        low, high, _ = self.grid
        return f"{self.levels}, {low} to {high}" + (", a scale for each token" if self.token_measure else "")


class Description(NamedTuple):
    """What a quantizer computes in eval mode: for each term, the levels nearest to (x + offset) / scale."""

    grid: Grid
    scale: Tensor
    offsets: list[Tensor | None]
    is_soft: bool  # training has yet to reach the hard quantizer


def describe(quantizer: Quantizer) -> Description:
    """Return a quantizer's description. It is a function so that it is no part of the interface of subclasses."""
    is_soft = quantizer._is_soft and not quantizer._is_follower  # an average of the noise never quite reaches zero
    return Description(quantizer.grid, quantizer.step, quantizer._offsets(), is_soft)


def term_scales(quantizer: Quantizer) -> list[Tensor]:
    """Return the scale of each term of an input's quantizer."""
    return [term.scale for term in quantizer._terms(quantizer.step.new_zeros(1))]


def moves_weights(quantizer: Quantizer) -> bool:
    """Tell whether a method needs to write a layer's weights. It can do without clipping them."""
    has_own_rule = (type(quantizer).start, type(quantizer).update) != (Quantizer.start, Quantizer.update)
    return has_own_rule and not quantizer._only_reads_weights
