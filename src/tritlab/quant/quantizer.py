"""The module that turns a tensor into codes: a stair, its step, and its two noises."""

import torch
from torch import Tensor, nn

from tritlab.quant.levels import Grid, grid
from tritlab.quant.noise import Noise
from tritlab.quant.schedule import Schedule
from tritlab.quant.smoothing import NoisyStair


class Quantizer(nn.Module):
    """Map x to the codes stair(x / step), so that codes * step approximates x.

    In training the stair is smoothed by `noise` on the way forward and by `backward_noise` on the way back. In eval
    mode, and until `anneal` is first called, the forward pass is hard. With `synchronous`, `schedule` takes both
    noises away (Algorithm 4); without, only the forward one (Algorithm 5).

    All that calibration or training changes is a buffer, so that `state_dict` resumes it and DDP ranks agree on it.
    """

    step: Tensor
    bounds: Tensor  # the grid: low, high, spacing
    shares: Tensor  # what is left of the forward and of the backward noise
    clock: Tensor  # optimiser steps done, and planned

    def __init__(
        self, levels: str, noise: Noise, backward_noise: Noise, schedule: Schedule, synchronous: bool = False
    ) -> None:
        super().__init__()
        self.levels = levels
        self.noise = noise
        self.backward_noise = backward_noise
        self.schedule = schedule
        self.synchronous = synchronous
        self.turn, self.turns = 0, 1
        self.register_buffer("step", torch.ones(()))
        self.register_buffer("bounds", torch.tensor(grid(levels, signed=True)))
        self.register_buffer("shares", torch.tensor([0.0, 1.0]))
        self.register_buffer("clock", torch.tensor([0, 1]))

    @property
    def grid(self) -> Grid:
        """The levels."""
        return Grid(*self.bounds.tolist())

    @property
    def is_soft(self) -> bool:
        """Whether the forward pass of training still differs from the hard stair."""
        return self.noise.std > 0 and bool(self.shares[0] > 0)

    def place(self, step: Tensor, signed: bool) -> None:
        """Set the step and the sign. The buffers follow `step` to its device."""
        self.to(step.device)
        self.step = step
        self.bounds.copy_(torch.tensor(grid(self.levels, signed)))

    def anneal(self, done: int, planned: int) -> None:
        """Set the noises for a run that has taken `done` of its `planned` steps."""
        share = self.schedule.share(done / planned, self.turn, self.turns)
        self.clock.copy_(torch.tensor([done, planned]))
        self.shares.copy_(torch.tensor([share, share if self.synchronous else 1.0]))

    @torch.no_grad()
    def clip(self, shadow: Tensor) -> None:
        """Keep shadow weights within the outer levels, where they still get a gradient."""
        top = self.bounds[1]
        limit = self.step * top
        limit = torch.where(limit / self.step > top, limit.nextafter(torch.zeros_like(limit)), limit)
        shadow.clamp_(-limit, limit)

    def forward(self, x: Tensor, gain: float = 1.0) -> Tensor:
        """Return the codes of x / gain, in float32 or wider."""
        u = x.to(torch.promote_types(x.dtype, torch.float32)) / (self.step if gain == 1 else self.step * gain)
        on_host = u.device.type == "cpu" and not torch.compiler.is_compiling()
        bounds = self.grid if on_host else self.bounds.to(u.dtype).unbind()
        share, backward_share = self.shares.tolist() if on_host else self.shares.clone().unbind()
        share = share if self.training else 0.0
        return NoisyStair.apply(u, bounds, self.noise, share, self.backward_noise, backward_share)

    def extra_repr(self) -> str:
        low, high, _ = self.grid
        return f"{self.levels}, {low} to {high}"
