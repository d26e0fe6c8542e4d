"""What all commands share in printing: `--json`, tables, units, and the advice after Ctrl-C."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, Any

import typer

JsonFlag = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def print_json(result: Any) -> None:
    """Print a result for other programs to read."""
    print(json.dumps(result, indent=2, allow_nan=False))


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], *, text_columns: int = 1) -> None:
    """Print a table whose first `text_columns` align left and the rest right. Cells are never cut or read as markup."""
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, name in enumerate(header):
        table.add_column(name, justify="left" if index < text_columns else "right")
    for row in rows:
        table.add_row(*row)
    Console(markup=False, emoji=False, highlight=False, width=10_000).print(table)


def print_facts(facts: Iterable[tuple[str, str]]) -> None:
    """Print names and values in two aligned columns."""
    pairs = list(facts)
    width = max(len(name) for name, _ in pairs)
    for name, value in pairs:
        print(f"{name:<{width}}  {value}")


@contextmanager
def advising_resume(options: str, can_resume: Callable[[], bool] = lambda: True) -> Iterator[None]:
    """After Ctrl-C, name the options with which the command goes on from where it stopped."""
    try:
        yield
    except KeyboardInterrupt:
        if can_resume():
            typer.echo(f"interrupted. To go on, repeat the command with {options}", err=True)
        raise


def duration(seconds: float) -> str:
    """Return a time to three figures, in the unit that suits it."""
    return _scaled(seconds * 1e6, ("µs", "ms", "s"))


def size(count: int) -> str:
    """Return a number of bytes to three figures, in decimal units."""
    return _scaled(count / 1000, ("kB", "MB", "GB"))


def _scaled(value: float, units: Sequence[str]) -> str:
    if value >= 999.5 and len(units) > 1:
        return _scaled(value / 1000, units[1:])
    if value < 9.995:
        return f"{value:.2f} {units[0]}"
    if value < 99.95:
        return f"{value:.1f} {units[0]}"
    return f"{value:.0f} {units[0]}"
