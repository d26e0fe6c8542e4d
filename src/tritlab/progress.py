"""Telling a user how far a long job has come."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

#: Gets the work done, the work in all, and a line on what is being done.
OnProgress = Callable[[int, int, str], None]

_LOG_SECONDS = 60
_WHOLE = 10_000


def part_of(on_progress: OnProgress, start: float, end: float) -> OnProgress:
    """Return the function for a stage that runs between these fractions of the whole job."""

    def show(done: int, total: int, status: str) -> None:
        on_progress(round(_WHOLE * (start + (end - start) * done / total)), _WHOLE, status)

    return show


@contextmanager
def showing_progress(is_wanted: bool = True) -> Iterator[OnProgress]:
    """Yield a function of the work done, the work in all and a status.

    The bar appears at its first call, on standard error. If that is no terminal, it gets a line each minute instead.
    """
    if not is_wanted:
        yield lambda *_: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    console = Console(stderr=True, markup=False, highlight=False)
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
        console=console,
        refresh_per_second=4,
        disable=not console.is_terminal,
    )
    task, logged = bar.add_task(""), time.monotonic()

    def show(done: int, total: int, status: str) -> None:
        nonlocal logged
        if bar.disable and time.monotonic() - logged > _LOG_SECONDS:
            logged = time.monotonic()
            print(f"{done / total:4.0%} {status}", file=sys.stderr)
        bar.update(task, completed=done, total=total, description=status)
        bar.start()

    try:
        yield show
    finally:
        if bar.live.is_started:
            bar.stop()
