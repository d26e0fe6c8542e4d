"""The arguments that several commands share. A dataclass of them is a group, which `grouped` spreads out."""

import inspect
import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, fields, is_dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

ModelArgument = Annotated[Path, typer.Argument(metavar="MODEL.trit", help="A compiled program.")]
RecipeArgument = Annotated[
    str,
    typer.Argument(
        metavar="RECIPE",
        help="A TOML file, or a name such as digits, images, table, regress, segment, detect or keywords.",
    ),
]
RunOut = Annotated[Path | None, typer.Option("--out", help="The run's folder. The default is a new one under runs/.")]
ResumeFlag = Annotated[bool, typer.Option("--resume", help="Go on from the folder's checkpoint.")]
ThreadsOption = Annotated[int | None, typer.Option(help="The most threads to use. The default is every core.")]
BackendOption = Annotated[
    str | None,
    typer.Option(
        help="reference, scalar, avx2, avxvnni, avx512, avx512vnni, avx512vpopcnt, avx512zen, neon or neondot. "
        "The default is the fastest here."
    ),
]
LabelColumn = Annotated[str, typer.Option("--label", help="The column of classes.")]
OptionalLabel = Annotated[str | None, typer.Option("--label", help="A table's column of labels.")]
Ignore = Annotated[list[str] | None, typer.Option("--ignore", help="A column to leave out; repeatable.")]
Report = Annotated[Path | None, typer.Option("--report", help="Write an HTML report here.")]
Folds = Annotated[int, typer.Option(min=2, help="The number of folds.")]
Seed = Annotated[int, typer.Option(min=0, max=2**32 - 1, help="Seeds the folds and the training.")]
Answers = Annotated[Path | None, typer.Option(help="Write the answers to this CSV, xlsx or Parquet file.")]


@dataclass(frozen=True)
class TableOptions:
    """The keywords of `read_table` with which a user settles what a file leaves in doubt."""

    separator: Annotated[str | None, typer.Option(help="A table's character between cells, or 'tab'.")] = None
    decimal: Annotated[str | None, typer.Option(help="A table's decimal mark, '.' or ','.")] = None
    encoding: Annotated[str | None, typer.Option(help="A table's text encoding, such as cp1251.")] = None
    sheet: Annotated[str | None, typer.Option(help="A workbook's sheet.")] = None
    header_row: Annotated[int | None, typer.Option(min=1, help="A table's row of column names.")] = None


@dataclass(frozen=True)
class RunOptions:
    """How a recipe is changed, and where it is carried out."""

    data: Annotated[
        Path | None, typer.Option(help="A folder of images or sounds, IDX or CIFAR-10 files, a .npz file, or a table.")
    ] = None
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a setting, such as epochs=5.")
    ] = None
    device: Annotated[str, typer.Option(help="cpu, cuda, cuda:N or mps. auto takes an accelerator if it can.")] = "auto"
    workers: Annotated[
        int | None, typer.Option(min=1, help="Threads that decode images. The default is one for each core.")
    ] = None
    label: OptionalLabel = None
    ignore: Annotated[
        list[str] | None,
        typer.Option("--ignore", help="A table's column, or a value in masks, to leave out; repeatable."),
    ] = None

    def changes(self, reading: TableOptions) -> list[str]:
        """Return all changes as `KEY=VALUE`. A table's options are keys of the recipe's `data`."""
        given = asdict(reading) | {"label": self.label, "ignore": self.ignore}
        spelt = (f"data.{key}={json.dumps(value, ensure_ascii=False)}" for key, value in given.items() if value)
        return [*(self.settings or ()), *spelt]


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Return a command that has each field of its groups as an option, and gathers their values again."""
    parameters = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        name: each.annotation for name, each in parameters.items() if is_dataclass(each.annotation)
    }
    spread = [
        inner.replace(kind=inner.KEYWORD_ONLY)
        for name, each in parameters.items()
        for inner in (inspect.signature(groups[name]).parameters.values() if name in groups else [each])
    ]

    @wraps(command)
    def call(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{field.name: values.pop(field.name) for field in fields(group)})
        command(**values)

    call.__annotations__ = {each.name: each.annotation for each in spread}
    vars(call)["__signature__"] = inspect.Signature(spread)
    return call
