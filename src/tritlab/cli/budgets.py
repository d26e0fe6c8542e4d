"""The options that name a device, and a model's budgets of flash, RAM and latency on it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import typer

from tritlab.errors import unknown

if TYPE_CHECKING:
    from tritlab.analysis.budgets import Budgets

#: The exit status when a budget is exceeded. A user's mistake exits with 2.
OVER_BUDGET = 1

InputType = Annotated[str, typer.Option(metavar="float32|uint8", help="The element type of the C export's input.")]


@dataclass(frozen=True)
class BudgetOptions:
    """A device, and the most that a model may take on it."""

    target: Annotated[
        str,
        typer.Option(
            metavar="DEVICE",
            help="The device that the model will run on: host (this machine), cortex-m4, cortex-a72, "
            "or a TOML file that describes one.",
        ),
    ] = "host"
    input_type: InputType = "float32"
    max_flash: Annotated[
        str | None, typer.Option(metavar="SIZE", help="The flash budget of the C export, such as 64KB or 64KiB.")
    ] = None
    max_ram: Annotated[
        str | None, typer.Option(metavar="SIZE", help="The RAM budget of the C export, such as 16KiB.")
    ] = None
    max_latency: Annotated[
        str | None, typer.Option(metavar="TIME", help="The time budget for one input on --target, such as 5ms.")
    ] = None

    def checked(self) -> "Budgets":
        """Return the budgets. A mistake in any of the options fails now, and not after some model has trained."""
        from tritlab.analysis import device
        from tritlab.analysis.budgets import Budgets
        from tritlab.export import INPUT_TYPES

        if self.input_type not in INPUT_TYPES:
            raise unknown("input type", self.input_type, INPUT_TYPES)
        if self.target != device.HOST:
            device.load(self.target)
        return Budgets.parse(self.max_flash, self.max_ram, self.max_latency)
