"""The command line. Each command has a file, and imports heavy libraries only when it runs, so that help is fast."""

import errno
import io
import sys
import warnings
from collections.abc import Sequence
from functools import cache
from typing import Annotated

import typer

import tritlab
from tritlab.cli import (
    analyze,
    bags,
    bench,
    compare,
    compress,
    convert,
    eval,
    export,
    generate,
    laps,
    run,
    search,
    theory,
    train,
)
from tritlab.cli.sections import Sections
from tritlab.errors import Error, memory_errors

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)  # on standard output, or where a library keeps its scratch files

_MAKE, _USE, _MEASURE, _THESIS = "Make a program", "Run and deploy it", "Measure", "The thesis' other tools"

app = typer.Typer(
    cls=Sections, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
)
app.command("compress", rich_help_panel=_MAKE)(compress.compress)
app.command("convert", rich_help_panel=_MAKE)(convert.convert)
app.command("train", rich_help_panel=_MAKE)(train.train)
app.command("search", rich_help_panel=_MAKE)(search.search)
app.command("run", rich_help_panel=_USE)(run.run)
app.command("generate", rich_help_panel=_USE)(generate.generate)
app.command("chat", rich_help_panel=_USE)(generate.chat)
app.command("export", rich_help_panel=_USE)(export.export)
app.command("eval", rich_help_panel=_MEASURE)(eval.evaluate)
app.command("bench", rich_help_panel=_MEASURE)(bench.bench)
app.command("compare", rich_help_panel=_MEASURE)(compare.compare)
app.command("analyze", rich_help_panel=_MEASURE)(analyze.analyze)
app.add_typer(bags.app, name="bags", rich_help_panel=_THESIS)
app.add_typer(laps.app, name="laps", rich_help_panel=_THESIS)
app.add_typer(theory.app, name="theory", rich_help_panel=_THESIS)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"tritlab {tritlab.__version__}")
        raise typer.Exit


@app.callback()
def _describe(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    """Turn PyTorch models into ternary and low-bit programs, and run them exactly on fast CPU kernels."""


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. A user's mistake prints one message and exits with status 2."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a log or an old console may not be in Unicode
    warn = cache(lambda text: print(f"warning: {text}", file=sys.stderr))  # once, however many models a command builds
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: warn(str(message))
        try:
            with memory_errors("Close other programs, or try a smaller model or less data."):
                app(arguments, prog_name="tritlab")
        except (Error, OSError) as error:
            if isinstance(error, OSError) and error.errno not in _NO_ROOM:
                raise
            print(f"error: {error}", file=sys.stderr)
            sys.exit(2)
