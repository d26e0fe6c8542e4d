"""`tritlab laps`: fit, cross-validate and explain the model of driving perceptions."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tritlab.cli.laps_inputs import Cutting, Learning, Score, model_for, read_laps, read_scored, with_line, with_stages
from tritlab.cli.options import Answers, Report, TableOptions, grouped
from tritlab.cli.output import JsonFlag, print_facts, print_json, print_table
from tritlab.errors import InputError, unknown
from tritlab.progress import showing_progress

if TYPE_CHECKING:
    from tritlab.laps.classifier import PerceptionClassifier
    from tritlab.laps.sheets import Scored

app = typer.Typer(
    help="Predict the scores that a driver gives laps from their telemetry, and see where on the track they arise.",
    no_args_is_help=True,
    rich_markup_mode=None,
)

_FILES = "Telemetry files: data logger exports or plain tables, each with one or more laps."

Files = Annotated[list[Path], typer.Argument(help=_FILES)]


@app.command()
@grouped
def fit(
    files: Files,
    out: Annotated[Path, typer.Option(help="The model file to write.")] = Path("model.laps"),
    cv: Annotated[bool, typer.Option(help="Also cross-validate, and store the result in the model file.")] = True,
    report: Report = None,
    *,
    how: Learning,
    cutting: Cutting,
    reading: TableOptions,
    as_json: JsonFlag = False,
) -> None:
    """Train a model that predicts scores from laps."""
    from tritlab import disk, outputs
    from tritlab.laps import results, stored
    from tritlab.outputs import kinds

    outputs.check([*files, how.scores, how.stages], (out, kinds.LAP_MODEL), (report, kinds.PAGE))
    if report and not cv:
        raise InputError("the report shows the cross-validation. Drop --no-cv, or use `tritlab laps explain --report`.")
    with _noted() as notes, disk.together():
        how, cutting, stages = with_stages(how, cutting)
        data = read_scored(files, how, cutting, reading)
        model = model_for(data, how)
        material = model._prepare(data.laps, data.scores, None, data.unscored, stages)
        stored.check_limits(material.layout, material.scales)  # before the work is done
        facts = {"source": _source(files), "warnings": notes, "unscored": len(material.unscored)}
        tested = _cross_validate(model, data, stages, report, how, facts) if cv else {}
        model._fit(material)
        kept = {}
        for name, score in tested.get("scores", {}).items():
            kept[name] = {key: part for key, part in score.items() if key != "held_out"}
        model._save(out, {"cutting": asdict(with_line(cutting, data.laps)), "validation": kept})
    result = facts | results.describe(model._layout, how.preset, len(data.laps))
    result |= tested | {"dimension": model.dimension_, "offsets": model.offsets_, "model": str(out)}
    _print_validation(result, as_json)


@app.command()
@grouped
def cv(
    files: Annotated[list[Path] | None, typer.Argument(help=f"{_FILES} The default is a synthetic example.")] = None,
    shuffle: Annotated[
        bool, typer.Option("--shuffle", help="Shuffle the scores among the laps, to see what chance alone gives.")
    ] = False,
    report: Report = None,
    *,
    how: Learning,
    cutting: Cutting,
    reading: TableOptions,
    as_json: JsonFlag = False,
) -> None:
    """Cross-validate the model on scored laps.

    This measures how well the scores of held-out laps are predicted, and finds the stretches of track and the channels
    that decide them.
    """
    from tritlab import outputs
    from tritlab.laps import example
    from tritlab.outputs import kinds

    outputs.check([*(files or []), how.scores, how.stages], (report, kinds.PAGE))
    if not files and (how.scores, cutting, reading) != (None, Cutting(), TableOptions()):
        raise InputError("there are options for reading, but no laps. Give the files first: tritlab laps cv FILE ...")
    with _noted() as notes:
        how, cutting, stages = with_stages(how, cutting)
        data = read_scored(files, how, cutting, reading) if files else example.scored(how.score, how.group)
        facts = {
            "source": _source(files) if files else example.TITLE,
            "warnings": notes,
            "shuffled": shuffle,
            "unscored": len(data.unscored),
        }
        data = data.shuffled(how.seed) if shuffle else data
        result = _cross_validate(model_for(data, how), data, stages, report, how, facts)
    _print_validation(result, as_json)


@app.command()
@grouped
def explain(
    model: Annotated[Path, typer.Argument(help="A model file from tritlab laps fit.")],
    files: Files,
    out: Answers = None,
    score: Score = None,
    report: Report = None,
    driver: Annotated[
        str | None,
        typer.Option(help="Predict the scores that this driver would give. The default is each file's driver."),
    ] = None,
    *,
    cutting: Cutting,
    reading: TableOptions,
    as_json: JsonFlag = False,
) -> None:
    """Predict the scores of laps, and explain them.

    Each prediction comes with the stretches of track and the channels that contribute most to it.
    """
    from tritlab import disk, outputs
    from tritlab.data.tables import write_table
    from tritlab.laps import PerceptionClassifier, results
    from tritlab.laps.drivers import drivers_of
    from tritlab.outputs import kinds

    outputs.check([model, *files], (out, kinds.LAP_ANSWERS), (report, kinds.PAGE))
    fitted, stored = PerceptionClassifier._load(model)
    given = {name: value for name, value in asdict(cutting).items() if value is not None}
    with _noted() as notes:
        laps = read_laps(files, fitted._layout.waypoints, Cutting(**stored.get("cutting", {}) | given), reading)
        values, drivers = fitted._stack(laps), drivers_of(laps, driver)
    known = sorted({name for offsets in fitted.offsets_.values() for name in offsets})
    if driver and drivers[0] not in known:
        if not known:
            raise InputError(f"{model} has no offsets of drivers. Leave out --driver.")
        raise unknown("driver", driver, known)
    result = results.describe(fitted._layout, fitted.preset, len(laps))
    result |= {"source": _source(files), "warnings": notes, "scores": {}}
    parts = {}
    chosen = [fitted._kind(name) for name in score] if score else range(len(fitted._scales))
    for kind in chosen:
        name = fitted._scales[kind].name
        found, parts[name] = results.explanations(fitted, laps, values, kind, drivers)
        result["scores"][name] = found | {"validation": stored.get("validation", {}).get(name)}
    with disk.together():
        if out:
            write_table(out, results.answer_frame(result["scores"]))
        if report:
            from tritlab.laps import pages

            pages.write_explanation_page(report, fitted, values, parts, result)
    _print_explanations(result, as_json)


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


def _print_explanations(result: dict[str, Any], as_json: bool) -> None:
    from tritlab.laps import results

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
