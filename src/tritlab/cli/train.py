"""`tritlab train`."""

from pathlib import Path
from typing import Any

from tritlab.cli.options import RecipeArgument, ResumeFlag, RunOptions, RunOut, TableOptions, grouped
from tritlab.cli.output import JsonFlag, advising_resume, duration, print_facts, print_json, size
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
    """Train a network from a recipe with quantization-aware training (QAT), compile it, and test the program.

    A recipe holds the data, the network and the training settings. The run's folder gets the program (model.trit), a
    checkpoint and an HTML report.
    """
    from tritlab.lab import recipe as recipes
    from tritlab.lab.folder import claimed

    name = Path(recipe).stem
    resolved = recipes.load(recipe, how.changes(reading), how.data)
    with claimed(out, name, resolved, resume) as folder:
        from tritlab.lab import run  # only now, so that a mistake is reported before torch is imported
        from tritlab.lab.team import assemble

        with (
            assemble(how.device) as team,
            advising_resume(f"--resume --out {folder.path}", lambda: team.leads and folder.checkpoint.exists()),
            showing_progress() as show,
        ):
            result = run.train(name, resolved, folder, show, team, run.Reader(how.workers), may_adjust=True)
    if result and as_json:
        print_json({**result, "folder": str(folder.path)})
    elif result:
        print_facts([*facts_of(result), ("program", str(folder.model)), ("report", str(folder.report))])


def facts_of(result: dict[str, Any]) -> list[tuple[str, str]]:
    """Return the lines that sum up a finished run."""
    from tritlab.lab.tasks import metrics

    ratio, folds = result["float_bytes"] / result["model_bytes"], result["cross_validation"]
    metric = metrics.of_result(result) or metrics.ACCURACY
    score = metric.shown(result[f"test_{metric.key}"])
    word = "of" if metric is metrics.ACCURACY else "on"
    facts = [(metric.title, f"{score} {word} {result['test_inputs']:,} test inputs, in the C runtime")]
    if result["label_column"]:
        name = "labels" if metric is metrics.R2 else "classes"
        facts.insert(0, (name, f"from the column {result['label_column']!r}"))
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
