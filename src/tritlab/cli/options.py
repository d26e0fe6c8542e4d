"""The arguments of the commands that run a program."""

from pathlib import Path
from typing import Annotated

import typer

ModelArgument = Annotated[Path, typer.Argument(metavar="MODEL.trit", help="A compiled program.")]
ThreadsOption = Annotated[int | None, typer.Option(help="The most threads to use. The default is every core.")]
BackendOption = Annotated[
    str | None, typer.Option(help="reference, scalar, avx2, avx512 or neon. The default is the fastest here.")
]
