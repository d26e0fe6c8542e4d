"""`tritlab train`."""

from pathlib import Path
from typing import Any

import typer

from tritlab.cli.options import RecipeArgument, ResumeFlag, RunOptions, RunOut, TableOptions, grouped
from tritlab.cli.output import JsonFlag, duration, print_facts, print_json, size
from tritlab.progress import showing_progress


@grouped
def train(
    recipe: RecipeArgument,
    out: RunOut = None,
    resume: ResumeFlag = False,
    *,
    how: RunOptions,
    reading: TableOptions,
    as_json: JsonFlag = False,
) -> None:
    """Train a recipe, compile the model, and test the program."""
    from tritlab.lab import recipe as recipes
    from tritlab.lab.folder import claimed

    name = Path(recipe).stem
    resolved = recipes.load(recipe, how.changes(reading), how.data)
    with claimed(out, name, resolved, resume) as folder:
        from tritlab.lab import run  # only now, so that a mistake does not wait for torch
        from tritlab.lab.team import assemble

        with assemble(how.device) as team:
            try:
                with showing_progress() as show:
                    result = run.train(name, resolved, folder, show, team, run.Reader(how.workers), may_adjust=True)
            except KeyboardInterrupt:
                if team.leads and folder.checkpoint.exists():
                    typer.echo(f"interrupted. To go on, repeat the command with --resume --out {folder.path}", err=True)
                raise
    if result and as_json:
        print_json({**result, "folder": str(folder.path)})
    elif result:
        print_facts([*facts_of(result), ("program", str(folder.model)), ("report", str(folder.report))])


def facts_of(result: dict[str, Any]) -> list[tuple[str, str]]:
    from tritlab.lab.tasks import metrics

    ratio, folds = result["float_bytes"] / result["model_bytes"], result["cross_validation"]
    metric = metrics.of_result(result) or metrics.ACCURACY
    score, word = metric.shown(result[f"test_{metric.key}"]), "of" if metric is metrics.ACCURACY else "on"
    facts = [(metric.title, f"{score} {word} {result['test_inputs']:,} test inputs, in the C runtime")]
    if result["label_column"]:
        facts.insert(
            0, ("labels" if metric is metrics.R2 else "classes", f"from the column {result['label_column']!r}")
        )
    if folds:
        spread = f"{100 * folds['spread']:.1f} points" if metric.is_share else metric.shown_spread(folds["spread"])
        mean = metric.shown(folds[metric.key])
        facts.append(("folds", f"{mean} over {len(folds['folds'])} folds, whose deviation is {spread}"))
    inexact = "" if result["exact"] else "; layers in float are not exact"
    return [
        *facts,
        ("mismatches", f"{result['mismatches']:,} inputs differ in any bit between model and program{inexact}"),
        ("size", f"{size(result['model_bytes'])}, against {size(result['float_bytes'])} in float32 ({ratio:.1f}×)"),
        ("latency", f"{duration(result['latency_seconds'])} for one input on one thread ({result['backend']})"),
    ]
