"""Limits on flash, RAM and latency, and the layers at fault where a model breaks them."""

from collections.abc import Iterator
from dataclasses import dataclass

from tritlab import disk
from tritlab.analysis import device
from tritlab.analysis.deployment import Deployment
from tritlab.analysis.subjects import ProgramSubject
from tritlab.analysis.units import parse_size, parse_time, si
from tritlab.runtime import Program


@dataclass(frozen=True)
class Breach:
    """A budget that is broken, or that cannot be shown to hold. Amounts are bytes or seconds.

    Attributes:
        budget: "flash", "ram" or "latency".
        limit: The most that the budget allows.
        amount: What the model takes.
        measured: Whether `amount` was measured. Otherwise it is an estimate.
        layer: The layer at fault: the one that takes the most, or one that could not be counted.
        layer_amount: What that layer takes, or None if it could not be counted.
    """

    budget: str
    limit: float
    amount: float
    measured: bool
    layer: str
    layer_amount: float | None

    def __str__(self) -> str:
        def shown(amount: float) -> str:
            return si(amount, "s") if self.budget == "latency" else f"{amount:,.0f} bytes"

        name = "RAM" if self.budget == "ram" else self.budget
        if self.layer_amount is None:
            return f"{name} cannot be shown to be within {shown(self.limit)}: {self.layer} could not be counted"
        part = f"{self.layer_amount / self.amount:.0%}" if self.budget == "latency" else shown(self.layer_amount)
        verb = {"flash": "stores the most", "ram": "holds the most", "latency": "is the slowest"}[self.budget]
        return (
            f"{name} is {shown(self.amount)} ({'measured' if self.measured else 'estimated'}), "
            f"over the budget of {shown(self.limit)}: {self.layer} {verb}, with {part}"
        )


@dataclass(frozen=True)
class Budgets:
    """The most bytes of flash and of RAM, and the most seconds for one input. None sets no limit."""

    flash: int | None = None
    ram: int | None = None
    latency: float | None = None

    @classmethod
    def parse(
        cls, flash: str | float | None = None, ram: str | float | None = None, latency: str | float | None = None
    ) -> "Budgets":
        """Read limits such as "64KB", "16KiB" and "5ms"."""
        return cls(
            None if flash is None else parse_size(flash),
            None if ram is None else parse_size(ram),
            None if latency is None else parse_time(latency),
        )

    def __bool__(self) -> bool:
        return self != Budgets()

    def check(self, program: Program, target: disk.StrPath = device.HOST, input_type: str = "float32") -> list[Breach]:
        """Return the budgets that a program breaks.

        Flash and RAM are those of its C export for inputs of "float32" or "uint8". Latency is measured on "host", and
        estimated for any other target: a built-in device's name, or a file.
        """
        return list(self.breaches(Deployment(ProgramSubject.of(program), target, input_type)))

    def breaches(self, deployment: Deployment) -> Iterator[Breach]:
        """Yield the budgets that a model of any kind breaks."""
        count = deployment.shipped.count if self else deployment.subject.count
        uncounted = next((name for name, _ in count.uncounted), None)
        for budget, limit in ("flash", self.flash), ("ram", self.ram):
            if limit is None:
                continue
            footprint = deployment.footprint
            amount = footprint.flash_bytes if budget == "flash" else footprint.ram_bytes
            if amount > limit:
                layers = _by_name(footprint.flash_by_layer) if budget == "flash" else footprint.ram_by_layer
                yield Breach(budget, limit, amount, False, *max(layers, key=lambda layer: layer[1]))
            elif uncounted is not None and not count.space_is_known:
                yield Breach(budget, limit, amount, False, uncounted, None)
        if self.latency is None:
            return
        measured = deployment.measured_seconds if deployment.on_host else None
        seconds = deployment.timing.seconds if measured is None else measured
        if seconds > self.latency and deployment.timing.seconds > 0:
            # The estimate tells the layers' shares, even of a measured time.
            timing = deployment.timing
            name, part = max(_by_name([(step.name, step.seconds) for step in timing.steps]), key=lambda step: step[1])
            yield Breach("latency", self.latency, seconds, measured is not None, name, part * seconds / timing.seconds)
        elif seconds > self.latency:
            name = uncounted or deployment.subject.kind
            yield Breach("latency", self.latency, seconds, True, name, seconds)
        elif uncounted is not None and measured is None:
            yield Breach("latency", self.latency, seconds, False, uncounted, None)


def _by_name(amounts: list[tuple[str, int]] | list[tuple[str, float]]) -> list[tuple[str, float]]:
    totals: dict[str, float] = {}
    for name, amount in amounts:
        totals[name] = totals.get(name, 0) + amount
    return list(totals.items())
