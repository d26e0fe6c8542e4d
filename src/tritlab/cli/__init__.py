"""The command line: one file a command, which parses, calls and prints. Heavy imports wait inside the commands."""

import errno
import io
import sys
import warnings
from collections.abc import Sequence
from functools import cache

import typer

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
from tritlab.errors import Error, memory_errors

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)  # on standard output, or where a library keeps its scratch files

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command("compress")(compress.compress)
app.command("convert")(convert.convert)
app.command("train")(train.train)
app.command("compare")(compare.compare)
app.command("search")(search.search)
app.command("run")(run.run)
app.command("generate")(generate.generate)
app.command("chat")(generate.chat)
app.command("eval")(eval.evaluate)
app.command("export")(export.export)
app.command("bench")(bench.bench)
app.command("analyze")(analyze.analyze)
app.add_typer(bags.app, name="bags")
app.add_typer(laps.app, name="laps")
app.add_typer(theory.app, name="theory")


@app.callback()
def _describe() -> None:
    """Train ternary and binary networks, and run them exactly on fast CPU kernels."""


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. A user's mistake is one message and exit status 2."""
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
