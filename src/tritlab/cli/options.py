"""The arguments that several commands share. Related options form a dataclass, which `grouped` expands for Typer."""

import inspect
import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, fields, is_dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

ModelArgument = Annotated[
    Path, typer.Argument(metavar="MODEL.trit", help="A compiled program, as train, compress or convert writes it.")
]
RecipeArgument = Annotated[
    str,
    typer.Argument(
        metavar="RECIPE",
        help="A TOML file of training settings, or a built-in recipe such as digits, images, table, regress, "
        "segment, detect or keywords.",
    ),
]
RunOut = Annotated[
    Path | None, typer.Option("--out", help="The folder to write the run to. The default is a new one under runs/.")
]
ResumeFlag = Annotated[bool, typer.Option("--resume", help="Continue an interrupted run from its checkpoint.")]
ThreadsOption = Annotated[
    int | None, typer.Option(help="The maximum number of threads. The default is one for each core.")
]
BackendOption = Annotated[
    str | None,
    typer.Option(
        help="The CPU kernels to use: reference, scalar, avx2, avxvnni, avx512, avx512vnni, avx512vpopcnt, "
        "avx512zen, neon or neondot. The default is the fastest that this CPU supports."
    ),
]
LabelColumn = Annotated[str, typer.Option("--label", help="The column of class labels.")]
OptionalLabel = Annotated[str | None, typer.Option("--label", help="The column of labels, if the data is a table.")]
Ignore = Annotated[list[str] | None, typer.Option("--ignore", help="A column to leave out; repeatable.")]
Report = Annotated[Path | None, typer.Option("--report", help="Write an HTML report to this file.")]
Folds = Annotated[int, typer.Option(min=2, help="The number of cross-validation folds.")]
Seed = Annotated[int, typer.Option(min=0, max=2**32 - 1, help="The random seed for the folds and for training.")]
Answers = Annotated[Path | None, typer.Option(help="Write the predictions to this CSV, xlsx or Parquet file.")]


@dataclass(frozen=True)
class TableOptions:
    """The keywords of `read_table` that override what is detected in a file."""

    separator: Annotated[
        str | None, typer.Option(help="The character between a table's cells, or 'tab'. Detected by default.")
    ] = None
    decimal: Annotated[
        str | None, typer.Option(help="The decimal mark in a table, '.' or ','. Detected by default.")
    ] = None
    encoding: Annotated[
        str | None, typer.Option(help="The text encoding of a table, such as cp1251. Detected by default.")
    ] = None
    sheet: Annotated[
        str | None, typer.Option(help="The name of the sheet to read in an xlsx file. Detected by default.")
    ] = None
    header_row: Annotated[
        int | None, typer.Option(min=1, help="The row of a table's column names, counted from 1. Detected by default.")
    ] = None


@dataclass(frozen=True)
class RunOptions:
    """How a recipe is changed, and where it is carried out."""

    data: Annotated[
        Path | None,
        typer.Option(
            help="The data set, in place of the recipe's: a folder of images, sounds, IDX or CIFAR-10 files, "
            "a .npz file, or a table."
        ),
    ] = None
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Override a recipe setting, such as epochs=5; repeatable."),
    ] = None
    device: Annotated[
        str, typer.Option(help="The device to train on: cpu, cuda, cuda:N, mps, or auto for a GPU if there is one.")
    ] = "auto"
    workers: Annotated[
        int | None, typer.Option(min=1, help="The number of threads that decode images. The default is one a core.")
    ] = None
    label: OptionalLabel = None
    ignore: Annotated[
        list[str] | None,
        typer.Option(
            "--ignore", help="A table column, or a pixel value in segmentation masks, to leave out; repeatable."
        ),
    ] = None

    def changes(self, reading: TableOptions) -> list[str]:
        """Return all changes as `KEY=VALUE`. A table's options are keys of the recipe's `data`."""
        given = asdict(reading) | {"label": self.label, "ignore": self.ignore}
        spelt = (f"data.{key}={json.dumps(value, ensure_ascii=False)}" for key, value in given.items() if value)
        return [*(self.settings or ()), *spelt]


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer each field of a dataclass parameter as an option, and build the dataclass again for the call."""
    parameters = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        name: each.annotation for name, each in parameters.items() if is_dataclass(each.annotation)
    }
    spread: list[inspect.Parameter] = []
    for name, parameter in parameters.items():
        own = inspect.signature(groups[name]).parameters.values() if name in groups else [parameter]
        spread += [each.replace(kind=each.KEYWORD_ONLY) for each in own]

    @wraps(command)
    def call(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{field.name: values.pop(field.name) for field in fields(group)})
        command(**values)

    call.__annotations__ = {each.name: each.annotation for each in spread}
    vars(call)["__signature__"] = inspect.Signature(spread)
    return call
