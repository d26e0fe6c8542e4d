"""The options of `tritlab laps` that say which laps are read and what is learned, and the reading that they govern."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tritlab.cli.options import Folds, Seed, TableOptions
from tritlab.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from tritlab.laps.classifier import PerceptionClassifier
    from tritlab.laps.sheets import Scored

_BY_NAME = "By default it is found by its name."

Score = Annotated[
    list[str] | None, typer.Option(help="The column name of a score to predict, such as balance; repeatable.")
]


@dataclass(frozen=True)
class Cutting:
    """The keywords of `read` that say how a file is cut into laps."""

    lap: Annotated[str | None, typer.Option(help=f"The column of lap numbers. {_BY_NAME}")] = None
    time: Annotated[str | None, typer.Option(help=f"The column of time. {_BY_NAME}")] = None
    distance: Annotated[str | None, typer.Option(help=f"The column of distance travelled. {_BY_NAME}")] = None
    lap_length: Annotated[
        float | None, typer.Option(help="Start a new lap each time the car has covered this many metres.")
    ] = None
    line: Annotated[
        str | None,
        typer.Option(metavar="LAT,LON", help="The start and finish line, for a file where only GPS marks the laps."),
    ] = None


@dataclass(frozen=True)
class Learning:
    """What is learned, from which channels, and how it is tested."""

    scores: Annotated[
        Path | None,
        typer.Option(
            help="A table of scores, matched to the laps by a column 'lap', a column 'file', or both. "
            "Without it, the scores are read from the laps' own files."
        ),
    ] = None
    score: Score = None
    group: Annotated[
        str | None, typer.Option(help="Keep laps with the same value in this column, such as driver, in one fold.")
    ] = None
    channel: Annotated[
        list[str] | None,
        typer.Option(help="A telemetry channel to use; repeatable. The default is all but clocks, GPS and the like."),
    ] = None
    ignore: Annotated[list[str] | None, typer.Option(help="A channel to leave out; repeatable.")] = None
    control: Annotated[
        list[str] | None,
        typer.Option(help="A channel that the driver operates; repeatable. The default is the pedals and steering."),
    ] = None
    stages: Annotated[
        Path | None,
        typer.Option(
            metavar="MODEL",
            help="Reuse the channels and the first two stages of this saved model, and train only the last stage.",
        ),
    ] = None
    preset: Annotated[
        str, typer.Option(help="The model's settings: default, or thesis for the model as the thesis gives it.")
    ] = "default"
    waypoints: Annotated[
        int, typer.Option(min=20, max=20_000, help="Resample each lap to this many points; a multiple of 10.")
    ] = 400
    folds: Folds = 10
    seed: Seed = 0


def with_line(cutting: Cutting, laps: list["pd.DataFrame"]) -> Cutting:
    """Keep the line that earlier laps were cut at, so that all laps begin in one place."""
    line = next((lap.attrs["line"] for lap in laps if "line" in lap.attrs), None)
    return replace(cutting, line=f"{line[0]},{line[1]}") if line and not cutting.line else cutting


def with_stages(how: Learning, cutting: Cutting) -> tuple[Learning, Cutting, "PerceptionClassifier | None"]:
    """Load the model that `--stages` names, if any. Return the settings as it changes them, and the model."""
    from tritlab.laps import PerceptionClassifier

    if how.stages is None:
        return how, cutting, None
    if how.channel or how.ignore or how.control:
        raise InputError("--stages brings its own channels and controls. Leave out --channel, --ignore and --control.")
    stages, notes = PerceptionClassifier._load(how.stages)
    line = cutting.line or notes.get("cutting", {}).get("line")
    return replace(how, waypoints=stages._layout.waypoints), replace(cutting, line=line), stages


def read_laps(files: list[Path], waypoints: int, cutting: Cutting, reading: TableOptions) -> list["pd.DataFrame"]:
    from tritlab.laps import read

    distinct = {file.resolve(): file for file in files}.values()
    laps: list[pd.DataFrame] = []
    for file in distinct:
        laps += read(file, waypoints=waypoints, **asdict(with_line(cutting, laps)), **asdict(reading))
    if not laps:
        raise InputError(f"there is no complete lap in {', '.join(map(str, distinct))}.")
    return laps


def read_scored(files: list[Path], how: Learning, cutting: Cutting, reading: TableOptions) -> "Scored":
    from tritlab.laps.loggers import is_workbook
    from tritlab.laps.sheets import match

    # A pattern such as *.csv also matches the table of scores, if that lies beside the laps.
    if how.scores and (others := [file for file in files if file.resolve() != how.scores.resolve()]):
        files = others
    sheet = None if any(map(is_workbook, files)) else reading.sheet
    laps = read_laps(files, how.waypoints, cutting, reading)
    return match(laps, how.scores, how.score or (), how.group, sheet=sheet, encoding=reading.encoding)


def model_for(data: "Scored", how: Learning) -> "PerceptionClassifier":
    from tritlab.laps import PerceptionClassifier
    from tritlab.laps.channels import channels_without

    channels = list(how.channel) if how.channel else None
    if how.ignore:
        channels = channels_without(data.laps, channels, how.ignore)
    return PerceptionClassifier(
        how.preset, channels=channels, controls=how.control or None, waypoints=how.waypoints, random_state=how.seed
    )
