"""`tritlab search`."""

from pathlib import Path
from typing import Any

import typer

from tritlab.cli.budgets import OVER_BUDGET, BudgetOptions
from tritlab.cli.options import RecipeArgument, ResumeFlag, RunOptions, RunOut, TableOptions, grouped
from tritlab.cli.output import JsonFlag, advising_resume, duration, print_facts, print_json, print_table
from tritlab.cli.train import facts_of
from tritlab.errors import InputError
from tritlab.progress import showing_progress


@grouped
def search(
    recipe: RecipeArgument,
    out: RunOut = None,
    resume: ResumeFlag = False,
    *,
    limits: BudgetOptions,
    how: RunOptions,
    reading: TableOptions,
    as_json: JsonFlag = False,
) -> None:
    """Search for the layer widths, depth and precisions that fit a device's budgets, and train the result.

    Give at least one of --max-flash, --max-ram and --max-latency. The exit status is 1 if the trained program exceeds
    a budget.
    """
    from tritlab.lab import recipe as recipes
    from tritlab.lab.folder import claimed

    name, budgets = f"{Path(recipe).stem}-search", limits.checked()
    resolved = recipes.load(recipe, how.changes(reading), how.data)
    if not budgets:
        raise InputError("a search needs a budget. Pass --max-flash, --max-ram or --max-latency.")
    with claimed(out, name, resolved, resume) as folder:
        from tritlab.lab.run import Reader
        from tritlab.lab.search import searching
        from tritlab.lab.team import assemble

        asked = searching.Record(
            recipe=resolved, budgets=vars(budgets), target=limits.target, input_type=limits.input_type
        )
        with (
            assemble(how.device) as team,
            advising_resume(f"--resume --out {folder.path}"),
            showing_progress() as show,
        ):
            result = searching.search(name, asked, folder, resume, team, Reader(how.workers), show)
    if as_json:
        print_json({**result, "folder": str(folder.path)})
    else:
        _print_layers(result["search"]["layers"])
        files = [("recipe", str(folder.recipe)), ("program", str(folder.model)), ("report", str(folder.report))]
        print_facts([*facts_of(result), *_budget_facts(result["search"], limits.target), *files])
    if result["search"]["over_budget"]:
        raise typer.Exit(OVER_BUDGET)


def _print_layers(layers: list[dict[str, Any]]) -> None:
    rows = [[layer["name"], layer["weights"], layer["activations"], str(layer["width"] or "")] for layer in layers]
    print_table(["layer", "weights", "inputs", "width"], rows, text_columns=3)
    print()


def _budget_facts(found: dict[str, Any], target: str) -> list[tuple[str, str]]:
    facts = []
    for kind, own in found["budgets"].items():
        if kind == "latency":
            facts.append(("time", f"{duration(own['amount'])} on {target}, of {duration(own['limit'])} allowed"))
        else:
            facts.append((kind.replace("ram", "RAM"), f"{own['amount']:,} bytes, of {own['limit']:,} allowed"))
    return facts + [("over budget", breach) for breach in found["over_budget"]]
