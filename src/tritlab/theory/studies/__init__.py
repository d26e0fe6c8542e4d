"""What each `tritlab theory` command works out and draws. A study is run on its own example unless given another."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tritlab import disk
from tritlab.outputs import plots

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Study:
    """A result that JSON can hold, and the way to draw it on a figure of `size` inches."""

    result: dict[str, Any]
    draw: Callable[["Figure"], None]
    size: tuple[float, float] = (8, 3.2)

    def plot(self, path: Path) -> None:
        """Write the figure, in the format that the path's suffix names."""
        from matplotlib.figure import Figure

        from tritlab.report import plot_style, render

        with plot_style():
            figure = Figure(figsize=self.size)
            self.draw(figure)
            image = render(figure, plots.format_of(path), dpi=110, metadata=plots.metadata(path))
        disk.write_atomic(path, image)
