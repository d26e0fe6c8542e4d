"""`tritlab analyze`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from tritlab.cli.budgets import OVER_BUDGET, BudgetOptions
from tritlab.cli.options import OptionalLabel, Report, TableOptions, grouped
from tritlab.cli.output import JsonFlag, print_facts, print_json
from tritlab.errors import InputError
from tritlab.progress import showing_progress

_MODELS = (
    "A .trit file or a run's folder; a model from tritlab bags fit; a built-in network such as resnet18; or "
    "file.py:function, which returns a model, (model, example input), or a dict of those by name."
)


@grouped
def analyze(
    models: Annotated[list[str] | None, typer.Argument(metavar="MODEL...", help=_MODELS)] = None,
    shape: Annotated[
        str | None,
        typer.Option(metavar="C,H,W", help="The shape of one input, for a PyTorch module without an example input."),
    ] = None,
    data: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="A labelled data set, to measure accuracy and how costs grow with data."),
    ] = None,
    label: OptionalLabel = None,
    group: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN", help="Keep rows with the same value in this column in one cross-validation fold."
        ),
    ] = None,
    fit: Annotated[
        str | None,
        typer.Option(
            metavar="FILE.py:FUNCTION",
            help="A function that takes (x, y) and returns MODEL newly trained, so that it can be cross-validated.",
        ),
    ] = None,
    layers: Annotated[bool, typer.Option("--layers", help="Also print the figures of each layer.")] = False,
    report: Report = None,
    calibrate: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Benchmark this machine, and write a device file for use as --target."),
    ] = None,
    *,
    limits: BudgetOptions,
    reading: TableOptions,
    as_json: JsonFlag = False,
) -> None:
    """Report what models can represent, what they cost to run, and whether they fit a device.

    The exit status is 1 if a model exceeds --max-flash, --max-ram or --max-latency.
    """
    from tritlab import outputs
    from tritlab.analysis import host, reports, sources, tables
    from tritlab.data.references import resolve
    from tritlab.data.sets import Reading
    from tritlab.outputs import kinds

    budgets = limits.checked()
    sides = None if shape is None else sources.parse_shape(shape)
    if not models and not calibrate:
        raise InputError("name a model to analyse, such as model.trit, resnet18 or file.py:function.")
    outputs.check([*(models or ()), data], (report, kinds.PAGE), (calibrate, kinds.DEVICE))
    if calibrate:
        host.recalibrate().save(calibrate)
    if not models:
        if as_json:
            print_json({"device": str(calibrate)})
        else:
            print_facts([("wrote", str(calibrate))])
        return

    named = [each for source in models for each in sources.models(source, sides)]
    if fit and len(named) > 1:
        raise InputError(f"--fit trains one model, but there are {len(named)}.")
    train = resolve(fit) if fit else None
    done: list[reports.Report] = []
    how = Reading(label=label, table=asdict(reading))
    with showing_progress() as show:
        for name, model, example in named:

            def on_progress(step: int, steps: int, status: str, name: str = name) -> None:
                show(step, steps, f"{status} {name}")

            settings = budgets, limits.target, limits.input_type, group, how, on_progress
            done.append(reports.report_on(model, example, name, data, train, *settings))
    comparison = reports.Comparison(done)
    if report:
        comparison.to_html(report)
    if as_json:
        print_json(comparison.to_dict())
    else:
        print(tables.as_text(comparison.to_dict(), with_layers=layers))
    if any(each.over_budget for each in done):
        raise typer.Exit(OVER_BUDGET)
