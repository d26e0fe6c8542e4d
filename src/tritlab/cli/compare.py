"""`tritlab compare`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from tritlab.cli.budgets import OVER_BUDGET, BudgetOptions
from tritlab.cli.options import RecipeArgument, RunOptions, TableOptions, grouped
from tritlab.cli.output import JsonFlag, duration, print_facts, print_json, print_table, size
from tritlab.errors import InputError
from tritlab.progress import showing_progress


@grouped
def compare(
    recipe: RecipeArgument,
    method: Annotated[
        list[str] | None,
        typer.Option(
            help="A quantization method to train with, such as ste or ana, or all for every one; repeatable. "
            "The default is the recipe's own."
        ),
    ] = None,
    vary: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=V1,V2", help="Train with each of these values of a recipe setting; repeatable."),
    ] = None,
    seeds: Annotated[int, typer.Option(min=1, help="The number of random seeds to train each variant with.")] = 1,
    test: Annotated[
        bool, typer.Option(help="Show the score on the test set. Pass --no-test while you are still choosing settings.")
    ] = True,
    out: Annotated[
        Path | None,
        typer.Option(help="The folder to write the runs and the report to. The default is runs/RECIPE-compare."),
    ] = None,
    *,
    how: RunOptions,
    reading: TableOptions,
    limits: BudgetOptions,
    as_json: JsonFlag = False,
) -> None:
    """Train a recipe with several methods, settings and seeds, and compare them with its float baseline.

    Finished runs in the folder are not repeated. With a budget, this names the program with the best validation score
    among those that fit, and the exit status is 1 if none does.
    """
    from tritlab.lab import comparison, fronts, lock
    from tritlab.lab.team import assemble
    from tritlab.quant.methods import BY_NAME

    name = Path(recipe).stem
    folder = out or Path("runs", f"{name}-compare")
    methods: list[str] = []
    for given in method or ():
        methods += BY_NAME if given == "all" else [given]
    variants = comparison.plan(recipe, how.changes(reading), how.data, methods, vary or (), seeds)
    budgets = limits.checked()
    needs_validation = bool(budgets) or not test
    if needs_validation and not all(v.recipes[0].data.validation or v.recipes[0].folds for v in variants):
        raise InputError(f"{comparison.NEEDS_VALIDATION}. Set data.validation or folds.")
    with lock.holding(folder):
        if lock.is_writer():
            fronts.check_free(folder, [variant.recipes[0].data.path for variant in variants])
        with assemble(how.device) as team, showing_progress() as show:
            comparison.train_all(variants, folder, show, team, how.workers, needs_validation)
        if not team.leads:
            return
        summary = comparison.summarise(variants, folder, test)
        rows = summary["rows"]
        if budgets:
            summary["chosen"] = comparison.choose(rows, budgets, limits.target, limits.input_type)
        fronts.write_all(folder, name, summary)
    chosen = None if summary["chosen"] is None else rows[summary["chosen"]]
    if as_json:
        print_json({**summary, "folder": str(folder)})
    else:
        _print(rows, summary["metric"])
        print()
        facts = [("too large or slow", f"{_name(row)}: {breach}") for row in rows for breach in row["over_budget"]]
        if budgets:
            facts.append(("best that fits", f"{_name(chosen)}: {chosen['program']}" if chosen else "none"))
        print_facts([*facts, ("report", str(folder / "compare.html"))])
    if budgets and not chosen:
        raise typer.Exit(OVER_BUDGET)


def _name(row: dict[str, Any]) -> str:
    return ", ".join([row["method"], *row["settings"]])


def _print(rows: list[dict[str, Any]], key: str) -> None:
    from tritlab.lab.tasks.metrics import METRICS

    def score(part: dict[str, Any] | None) -> str:
        if not part:
            return ""
        spread = "" if part["spread"] is None else f" ± {METRICS[key].shown_spread(part['spread'])}"
        return METRICS[key].shown(part["mean"]) + spread

    parts = [part for part in ("validation", "test") if any(row[part] for row in rows)]
    table = [
        [
            _name(row),
            f"{row['weights']}, {row['activations']}",
            row["engine"],
            *(score(row[part]) for part in parts),
            size(row["bytes"]),
            duration(row["latency_seconds"]),
        ]
        for row in rows
    ]
    print_table(["run", "weights, inputs", "engine", *parts, "size", "latency"], table, text_columns=3)
