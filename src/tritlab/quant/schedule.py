"""When each layer's noise is taken away."""

from dataclasses import dataclass

from tritlab.errors import InputError, unknown

_POWERS = {"linear": 1, "quadratic": 2}
_WINDOWS = ("in-turn", "same-start", "same-end", "together")


@dataclass(frozen=True)
class Schedule:
    """Anneal the layers in turn from input to output, in equal windows (5.30).

    The defaults are the thesis' for CIFAR-10: nine windows of 50 epochs in 1,000. `delay=1` gives its schedule for
    AlexNet.

    Args:
        shape: In its window, a layer's noise falls to zero as `1 - t` ("linear") or `(1 - t)²` ("quadratic").
        delay: The number of windows that the first layer waits.
        end: The fraction of the run at which the last layer is done.
        windows: "in-turn" is the thesis' order. With "same-start" all layers begin with the first and end in turn. With
            "same-end" they begin in turn and end with the last. "together" gives all layers one window.
    """

    shape: str = "linear"
    delay: float = 0
    end: float = 0.45
    windows: str = "in-turn"

    def __post_init__(self) -> None:
        if self.shape not in _POWERS:
            raise unknown("schedule shape", self.shape, _POWERS)
        if self.windows not in _WINDOWS:
            raise unknown("placing of windows", self.windows, _WINDOWS)
        if not 0 < self.end <= 1:
            raise InputError(f"a schedule's end is a fraction of the run, above 0 and at most 1, not {self.end}.")
        if not 0 <= self.delay < float("inf"):
            raise InputError(f"a schedule's delay must be zero or more windows, not {self.delay}.")

    def _share(self, progress: float, turn: int, turns: int) -> float:
        """Return the share of its first noise that layer `turn` of `turns`, counted from 0, has at `progress`."""
        first = turn if self.windows in ("in-turn", "same-end") else 0
        last = turn + 1 if self.windows in ("in-turn", "same-start") else turns
        left = (self.delay + last - progress / self.end * (self.delay + turns)) / (last - first)
        return 0.0 if progress >= self.end else min(max(left, 0.0), 1.0) ** _POWERS[self.shape]
