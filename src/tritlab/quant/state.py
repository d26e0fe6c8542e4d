"""How a quantizer keeps its state, whatever users do to a model's buffers.

Buffers are averaged, as by `AveragedModel`, and cast, as by `half()`. So the levels and the clock are no buffers,
though they are in the `state_dict`. But buffers are also all that DDP and averaged copies pass on. So whatever has to
reach those is a float buffer, which stays in float32 or wider, and which is rounded when it is read.
"""

import warnings
from collections.abc import Callable
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from tritlab.quant.levels import Grid, grid, named
from tritlab.quant.modes import on_host

LAYOUT = "layout"  # the key of a state's entry

_LEAST_HALF = 2.0**-24
#: A state names these by their count too. Their bounds alone could be a neighbour's, which an average has rounded down.
_MARKED = {"quinary": 5, "nonary": 9}
_MEASURES = None, "peak", "total"  # a state holds the index of its measure, and no entry for None


def widened(x: Tensor) -> Tensor:
    """Return a tensor in float32, unless it is wider."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


class QuantizerState(nn.Module):
    """A quantizer's levels, scale and progress."""

    fitted_step: Tensor
    shares: Tensor  # what is left of the forward and of the backward noise
    clock: Tensor  # optimizer steps done, and planned. It stays on the CPU, so that reading it never waits
    _grids: Tensor  # the levels. An input has two rows, unsigned and signed, since each rank calibrates its own sign
    _relay: Tensor  # for DDP and averaged copies: whether the levels are signed, and the clock
    #: For an input with a scale for each token, what `tokens` takes as a token's size. None for a static scale.
    token_measure: str | None = None
    #: In a model's first quantizer, the JSON from which `restore` builds the model again. Loading leaves it as it is.
    _layout: bytes | None = None
    #: The buffers that are never narrower than float32.
    _wide: ClassVar[tuple[str, ...]] = ("fitted_step", "shares", "_relay")
    _version = 2  # of the `state_dict`, in whose `_metadata` torch keeps it

    def __init__(self, levels: str) -> None:
        super().__init__()
        self.levels = levels
        self.register_buffer("fitted_step", torch.ones(()))
        self.register_buffer("shares", torch.tensor([0.0, 1.0]))
        self._start_state(grid(levels, signed=True), [0, 1], either_sign=False)

    @property
    def bounds(self) -> Tensor:
        """The levels as a tensor: the lowest, the highest, and their spacing."""
        relay = self._relay
        grids = self._grids.to(relay.device)  # `DataParallel` moves only the buffers
        if grids.shape[0] == 1:
            return grids[0]
        if on_host(relay):
            return grids[int(relay.tolist()[0] > 0.5)]
        return torch.where(relay[0] > 0.5, grids[1], grids[0])

    @bounds.setter
    def bounds(self, value: Tensor) -> None:
        self._grids = value[None]

    def _start_state(self, levels: Grid, clock: list[int], either_sign: bool) -> None:
        self.register_buffer("_relay", self.shares.new_zeros(3, dtype=torch.float32), persistent=False)
        self._set_grid(levels, either_sign)
        self._set_clock(*clock)

    def _set_grid(self, levels: Grid, either_sign: bool) -> None:
        self.levels = named(levels) or self.levels
        grids = [grid(self.levels, signed) for signed in (False, True)] if either_sign and named(levels) else [levels]
        self._grids = torch.tensor(grids, device=self._relay.device)
        self._relay[0].fill_(levels.low < 0)

    def _set_clock(self, done: int, planned: int) -> None:
        self.clock = torch.tensor([done, planned], device="cpu")
        fill(self._relay[1:], done, planned)

    @property
    def _is_follower(self) -> bool:
        """Whether the buffers were copied or averaged from a model with another clock."""
        return not self._relay.is_meta and not torch.equal(self._relay[1:].cpu().float(), self.clock.float())

    def _catch_up(self) -> None:
        """Take on the clock of the model that the buffers came from, if that is further on."""
        if self._is_follower:
            clocks = self.clock.tolist(), _whole_clock(self._relay[1:])
            self._set_clock(*max(clocks, key=lambda clock: clock[0] / clock[1]))

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        before = {name: buffer for name in self._wide if (buffer := self._buffers.get(name)) is not None}
        super()._apply(fn, recurse)
        for name, buffer in before.items():
            if (after := self.get_buffer(name)).element_size() < 4:
                self._buffers[name] = buffer.to(after.device, torch.float32)
        if self._grids.is_meta:
            self._grids = torch.tensor([grid(self.levels, signed) for signed in (False, True)][-len(self._grids) :])
        self._grids = self._grids.to(self._relay.device)
        return self

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        # These are copies, since some moving averages write into the `state_dict`.
        destination[f"{prefix}bounds"], destination[f"{prefix}clock"] = self.bounds.clone(), self.clock.clone()
        if self.token_measure:
            destination[f"{prefix}token_measure"] = torch.tensor(_MEASURES.index(self.token_measure))
        if self.levels in _MARKED:
            destination[f"{prefix}level_count"] = torch.tensor(float(_MARKED[self.levels]))
        if self._layout:
            destination[prefix + LAYOUT] = torch.frombuffer(bytearray(self._layout), dtype=torch.uint8)

    def _load_from_state_dict(
        self,
        state: dict[str, Any],
        prefix: str,
        metadata: dict[str, Any],
        strict: bool,
        missing: list[str],
        unexpected: list[str],
        errors: list[str],
    ) -> None:
        name = prefix.removesuffix(".") or "the quantizer"
        keys = "bounds", "clock", "token_measure", "level_count"
        stored = {key: state.pop(prefix + key) for key in keys if prefix + key in state}
        state.pop(prefix + LAYOUT, None)
        missing += [prefix + key for key in ("bounds", "clock") if key not in stored]
        try:
            if metadata.get("version", 1) > QuantizerState._version:
                raise ValueError("it was saved by a newer release of tritlab. Upgrade tritlab")
            levels = None
            if "bounds" in stored:
                levels = self._stored_grid(stored["bounds"], stored.get("level_count"), name)
            clock = _whole_clock(stored["clock"]) if "clock" in stored else self.clock.tolist()
            measure = _measure(stored["token_measure"]) if "token_measure" in stored else None
        except ValueError as error:
            errors.append(f"cannot load {name}: {error}.")
            return
        state |= {prefix + key: widened(state[prefix + key]) for key in self._wide if prefix + key in state}
        if (step := state.get(f"{prefix}fitted_step")) is not None:
            if measure != self.token_measure:  # or torch.compile would see a new attribute, and trace again
                self.token_measure = measure
            # A state that was cast to float16 has lost its smallest scales. Its weights are multiples of this one.
            state[f"{prefix}fitted_step"] = step.masked_fill(step == 0, _LEAST_HALF)
        super()._load_from_state_dict(state, prefix, metadata, strict, missing, unexpected, errors)
        self._relay = self._relay.to(self.shares.device) if not self._relay.is_meta else self.shares.new_zeros(3)
        if levels:
            self._set_grid(levels, either_sign=len(self._grids) == 2)
        self._set_clock(*clock)

    def _stored_grid(self, bounds: Tensor, count: Tensor | None, name: str) -> Grid | None:
        """Return the levels of a state, which may be another precision's, or None to keep the present ones."""
        if bounds.is_meta:
            return None
        if bounds.shape != (3,) or not bounds.isfinite().all():
            raise ValueError("its bounds are not three numbers")
        stored = Grid(*widened(bounds).round().long().tolist())
        if count is not None and count.numel() == 1 and count.isfinite():
            return grid(min(_MARKED, key=lambda levels: abs(_MARKED[levels] - float(count))), signed=stored.low < 0)
        is_users_own = not type(self).__module__.startswith("tritlab.")
        if named(stored) not in (None, *_MARKED) or (stored.spacing > 0 and is_users_own):
            return stored
        own = Grid(*self.bounds.tolist())
        if own == stored:
            return own
        told = f"its levels, {stored.low} to {stored.high}, are those of no precision"
        if not all(abs(ours) - abs(theirs) in (0, 1) for ours, theirs in zip(own, stored, strict=True)):
            raise ValueError(f"{told}. Average only the states of one run")
        warnings.warn(f"{name} stays {self.levels}: {told}, as if an average had rounded them down.", stacklevel=2)
        return own

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "bounds" in self._buffers:  # the first release kept all in buffers
            bounds, clock = (self._buffers.pop(key) for key in ("bounds", "clock"))
            assert bounds is not None
            assert clock is not None
            self._buffers |= {key: widened(self.get_buffer(key)) for key in self._wide if key in self._buffers}
            self._start_state(Grid(*bounds.tolist()), clock.tolist(), either_sign=not self.fitted_step.dim())


def fill(tensor: Tensor, *values: float) -> None:
    """Write numbers into a tensor. An accelerator gets them as a kernel's arguments, where a copy would wait for it."""
    for place, value in enumerate(values):
        tensor[place].fill_(value)


def _measure(stored: Tensor) -> str | None:
    place = round(float(stored)) if stored.numel() == 1 and stored.isfinite() else 0
    if not 0 < place < len(_MEASURES):
        raise ValueError("its token_measure is none that this release knows")
    return _MEASURES[place]


def _whole_clock(clock: Tensor) -> list[int]:
    if clock.shape != (2,):
        raise ValueError("its clock is not two numbers")
    if clock.is_meta:
        return [0, 1]
    done, planned = clock.cpu().double().nan_to_num(posinf=torch.finfo(torch.float16).max).round().long().tolist()
    return [done, max(planned, 1)]
