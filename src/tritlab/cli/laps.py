"""`tritlab laps`: fit, cross-validate and explain the model of driving perceptions."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tritlab.cli.options import Answers, Folds, Report, Seed, TableOptions, grouped
from tritlab.cli.output import JsonFlag, print_facts, print_json, print_table
from tritlab.errors import InputError, unknown
from tritlab.progress import showing_progress

if TYPE_CHECKING:
    import pandas as pd

    from tritlab.laps.classifier import PerceptionClassifier
    from tritlab.laps.sheets import Scored

app = typer.Typer(
    help="Predict a driver's scores from telemetry, and see where they were earned.",
    no_args_is_help=True,
    rich_markup_mode=None,
)

_FILES = "Logger exports or plain tables, with one lap or many in each."

Files = Annotated[list[Path], typer.Argument(help=_FILES)]
Score = Annotated[list[str] | None, typer.Option(help="A kind of score, by its column; repeatable.")]


@dataclass(frozen=True)
class Cutting:
    """The keywords of `read` that say how a file is cut into laps."""

    lap: Annotated[str | None, typer.Option(help="The column that numbers the laps.")] = None
    time: Annotated[str | None, typer.Option(help="The column of time.")] = None
    distance: Annotated[str | None, typer.Option(help="The column of distance.")] = None
    lap_length: Annotated[float | None, typer.Option(help="Cut a lap after each such distance, in metres.")] = None
    line: Annotated[
        str | None, typer.Option(metavar="LAT,LON", help="The start and finish, where only GPS can cut the laps.")
    ] = None


@dataclass(frozen=True)
class Learning:
    """What is learned, from which channels, and how it is tested."""

    scores: Annotated[Path | None, typer.Option(help="The sheet of scores, by 'lap', 'file' or both.")] = None
    score: Score = None
    group: Annotated[
        str | None, typer.Option(help="Keep laps that share this column, such as driver, in one fold.")
    ] = None
    channel: Annotated[
        list[str] | None, typer.Option(help="A channel to use; repeatable. Default: all about the car.")
    ] = None
    ignore: Annotated[list[str] | None, typer.Option(help="A channel to leave out; repeatable.")] = None
    control: Annotated[
        list[str] | None, typer.Option(help="A driver's control; repeatable. Default: pedals, steering.")
    ] = None
    stages: Annotated[
        Path | None, typer.Option(metavar="MODEL", help="Take the channels and the first two stages of this model.")
    ] = None
    preset: Annotated[str, typer.Option(help="default or thesis.")] = "default"
    waypoints: Annotated[int, typer.Option(min=20, max=20_000, help="Points along the lap; a multiple of 10.")] = 400
    folds: Folds = 10
    seed: Seed = 0


@app.command()
@grouped
def fit(
    files: Files,
    out: Annotated[Path, typer.Option(help="Write the model here.")] = Path("model.laps"),
    cv: Annotated[bool, typer.Option(help="Also cross-validate, and keep the result with the model.")] = True,
    report: Report = None,
    *,
    how: Learning,
    cutting: Cutting,
    reading: TableOptions,
    as_json: JsonFlag = False,
) -> None:
    """Learn to predict scores from laps."""
    from tritlab import outputs, store
    from tritlab.laps import results, stored
    from tritlab.outputs import kinds

    outputs.check([*files, how.scores, how.stages], (out, kinds.LAP_MODEL), (report, kinds.PAGE))
    if report and not cv:
        raise InputError("the report shows the cross-validation. Drop --no-cv, or use `tritlab laps explain --report`.")
    with _noted() as notes, store.together():
        how, cutting, stages = _with_stages(how, cutting)
        data = _read_scored(files, how, cutting, reading)
        model = _model(data, how)
        material = model._prepare(data.laps, data.scores, None, data.unscored, stages)
        stored.check_limits(material.layout, material.scales)  # before the work is done
        facts = {"source": _source(files), "warnings": notes, "unscored": len(material.unscored)}
        tested = _cross_validate(model, data, stages, report, how, facts) if cv else {}
        model._fit(material)
        kept = {
            name: {key: part for key, part in one.items() if key != "held_out"}
            for name, one in tested.get("scores", {}).items()
        }
        model._save(out, {"cutting": asdict(_with_line(cutting, data.laps)), "validation": kept})
    result = facts | results.describe(model._layout, how.preset, len(data.laps))
    _print_validation(
        result | tested | {"dimension": model.dimension_, "offsets": model.offsets_, "model": str(out)}, as_json
    )


@app.command()
@grouped
def cv(
    files: Annotated[list[Path] | None, typer.Argument(help=f"{_FILES} Without any, a synthetic example.")] = None,
    shuffle: Annotated[bool, typer.Option("--shuffle", help="Shuffle the scores first, to see chance.")] = False,
    report: Report = None,
    *,
    how: Learning,
    cutting: Cutting,
    reading: TableOptions,
    as_json: JsonFlag = False,
) -> None:
    """Measure how well held-out laps are scored, and find the places and channels that decide."""
    from tritlab import outputs
    from tritlab.laps import example
    from tritlab.outputs import kinds

    outputs.check([*(files or []), how.scores, how.stages], (report, kinds.PAGE))
    if not files and (how.scores, cutting, reading) != (None, Cutting(), TableOptions()):
        raise InputError("there are options for reading, but no laps. Give the files first: tritlab laps cv FILE ...")
    with _noted() as notes:
        how, cutting, stages = _with_stages(how, cutting)
        data = _read_scored(files, how, cutting, reading) if files else example.scored(how.score, how.group)
        facts = {
            "source": _source(files) if files else example.TITLE,
            "warnings": notes,
            "shuffled": shuffle,
            "unscored": len(data.unscored),
        }
        data = data.shuffled(how.seed) if shuffle else data
        result = _cross_validate(_model(data, how), data, stages, report, how, facts)
    _print_validation(result, as_json)


@app.command()
@grouped
def explain(
    model: Annotated[Path, typer.Argument(help="A model from `tritlab laps fit`.")],
    files: Files,
    out: Answers = None,
    score: Score = None,
    report: Report = None,
    driver: Annotated[str | None, typer.Option(help="Answer as this driver would. Default: the file's own.")] = None,
    *,
    cutting: Cutting,
    reading: TableOptions,
    as_json: JsonFlag = False,
) -> None:
    """Predict the scores of laps, and say where and in which channel each was earned."""
    from tritlab import outputs, store
    from tritlab.data.tables import write_table
    from tritlab.laps import PerceptionClassifier, results
    from tritlab.laps.drivers import drivers_of
    from tritlab.outputs import kinds

    outputs.check([model, *files], (out, kinds.LAP_ANSWERS), (report, kinds.PAGE))
    fitted, stored = PerceptionClassifier._load(model)
    given = {name: value for name, value in asdict(cutting).items() if value is not None}
    with _noted() as notes:
        laps = _read_laps(files, fitted._layout.waypoints, Cutting(**stored.get("cutting", {}) | given), reading)
        values, drivers = fitted._stack(laps), drivers_of(laps, driver)
    known = sorted({name for offsets in fitted.offsets_.values() for name in offsets})
    if driver and drivers[0] not in known:
        raise unknown("driver", driver, known) if known else InputError(f"{model} has no offsets of drivers.")
    result = results.describe(fitted._layout, fitted.preset, len(laps))
    result |= {"source": _source(files), "warnings": notes, "scores": {}}
    parts = {}
    for kind in map(fitted._kind, score) if score else range(len(fitted._scales)):
        name = fitted._scales[kind].name
        found, parts[name] = results.explanations(fitted, laps, values, kind, drivers)
        result["scores"][name] = found | {"validation": stored.get("validation", {}).get(name)}
    with store.together():
        if out:
            write_table(out, results.answer_frame(result["scores"]))
        if report:
            from tritlab.laps import pages

            pages.write_explanation_page(report, fitted, values, parts, result)
    if as_json:
        print_json(result)
        return
    print_facts(results.facts(result))
    for name, found in result["scores"].items():
        print(f"\n{name} (positive reasons are towards {found['towards']})")
        print_table(*results.answer_table(found["answers"]), text_columns=4)
        if found["validation"]:
            print(f"\nCross-validated when it was fitted. {results.verdict(found['validation'])}")
            print_table(*results.method_table(found["validation"]))


@contextmanager
def _noted() -> Iterator[list[str]]:
    """Show each warning once, and keep it for the report, whose reader does not see the terminal."""
    notes: list[str] = []
    show = warnings.showwarning

    def note(message: Any, *details: Any, **more: Any) -> None:
        if str(message) not in notes:
            notes.append(str(message))
            show(message, *details, **more)

    with warnings.catch_warnings():
        warnings.showwarning = note
        yield notes


def _source(files: list[Path]) -> str:
    return files[0].name if len(files) == 1 else f"{len(files)} files"


def _with_line(cutting: Cutting, laps: list["pd.DataFrame"]) -> Cutting:
    """Keep the line that earlier laps were cut at, so that all begin in one place."""
    line = next((lap.attrs["line"] for lap in laps if "line" in lap.attrs), None)
    return replace(cutting, line=f"{line[0]},{line[1]}") if line and not cutting.line else cutting


def _with_stages(how: Learning, cutting: Cutting) -> tuple[Learning, Cutting, "PerceptionClassifier | None"]:
    """Return the model whose stages are taken, and the settings that follow from it."""
    from tritlab.laps import PerceptionClassifier

    if how.stages is None:
        return how, cutting, None
    if how.channel or how.ignore or how.control:
        raise InputError("--stages brings its own channels and controls. Leave out --channel, --ignore and --control.")
    stages, notes = PerceptionClassifier._load(how.stages)
    line = cutting.line or notes.get("cutting", {}).get("line")
    return replace(how, waypoints=stages._layout.waypoints), replace(cutting, line=line), stages


def _read_laps(files: list[Path], waypoints: int, cutting: Cutting, reading: TableOptions) -> list["pd.DataFrame"]:
    from tritlab.laps import read

    distinct, laps = {file.resolve(): file for file in files}.values(), list["pd.DataFrame"]()
    for file in distinct:
        laps += read(file, waypoints=waypoints, **asdict(_with_line(cutting, laps)), **asdict(reading))
    if not laps:
        raise InputError(f"there is no complete lap in {', '.join(map(str, distinct))}.")
    return laps


def _read_scored(files: list[Path], how: Learning, cutting: Cutting, reading: TableOptions) -> "Scored":
    from tritlab.laps.loggers import is_workbook
    from tritlab.laps.sheets import match

    # *.csv takes in the sheet as well, where it lies beside the laps.
    files = [file for file in files if not how.scores or file.resolve() != how.scores.resolve()] or files
    sheet = None if any(map(is_workbook, files)) else reading.sheet
    laps = _read_laps(files, how.waypoints, cutting, reading)
    return match(laps, how.scores, how.score or (), how.group, sheet=sheet, encoding=reading.encoding)


def _model(data: "Scored", how: Learning) -> "PerceptionClassifier":
    from tritlab.laps import PerceptionClassifier
    from tritlab.laps.channels import channels_without

    channels = list(how.channel or ()) or None
    if how.ignore:
        channels = channels_without(data.laps, channels, how.ignore)
    return PerceptionClassifier(
        how.preset, channels=channels, controls=how.control or None, waypoints=how.waypoints, random_state=how.seed
    )


def _cross_validate(
    model: "PerceptionClassifier",
    data: "Scored",
    stages: "PerceptionClassifier | None",
    report: Path | None,
    how: Learning,
    facts: dict[str, Any],
) -> dict[str, Any]:
    from tritlab.laps import evaluation, results

    with showing_progress() as show:
        found = evaluation.cross_validate(
            model,
            data.laps,
            data.scores,
            data.groups,
            verdicts=data.verdicts,
            unscored=data.unscored,
            stages=stages,
            folds=how.folds,
            seed=how.seed,
            on_progress=show,
        )
    result = facts | results.describe(found.layout, model.preset, len(data.laps))
    result |= results.validation(found, data.group, data.laps)
    if report:
        from tritlab.laps import pages

        pages.write_validation_page(report, found, result)
    return result


def _print_validation(result: dict[str, Any], as_json: bool) -> None:
    from tritlab.laps import results

    if as_json:
        print_json(result)
        return
    print_facts(results.facts(result))
    for name, score in result.get("scores", {}).items():
        print(f"\n{name}: {results.verdict(score)}")
        print_table(*results.method_table(score))
        if score["better_than_chance"] and score["findings"]:
            print()
            print_table(*results.finding_table(score), text_columns=3)
