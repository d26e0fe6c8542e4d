"""`tritlab train`."""

from pathlib import Path
from typing import Annotated

import typer

from tritlab.cli.output import JsonFlag, duration, print_facts, print_json, progress_bar, size


def train(
    recipe: Annotated[str, typer.Argument(metavar="RECIPE", help="digits, fashion-mnist, or a TOML file.")],
    data: Annotated[Path | None, typer.Option(help="A folder of IDX files, or a .npz file.")] = None,
    out: Annotated[Path | None, typer.Option(help="The run's folder. The default is a new one under runs/.")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on from the folder's checkpoint.")] = False,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a setting, such as epochs=5.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Train a recipe, compile the model, and test the program."""
    from tritlab.lab import recipe as recipes
    from tritlab.lab.folder import RunFolder, default_folder

    name = Path(recipe).stem
    resolved = recipes.load(recipe, settings or (), data)
    folder = RunFolder(out) if out else default_folder(name, resume)
    folder.check_free(resume)

    from tritlab.lab import run  # only now, so that a mistake does not wait for torch

    bar = progress_bar()
    task = bar.add_task("")

    def show(done: int, total: int, status: str) -> None:
        bar.update(task, completed=done, total=total, description=status)
        bar.start()

    try:
        result = run.train(name, resolved, folder, resume, show)
    except KeyboardInterrupt:
        if folder.checkpoint.exists():
            bar.console.print(
                f"interrupted. To go on, repeat the command with --resume --out {folder.path}", soft_wrap=True
            )
        raise
    finally:
        if bar.live.is_started:
            bar.stop()

    if as_json:
        print_json({**result, "folder": str(folder.path)})
        return
    ratio = result["float_bytes"] / result["model_bytes"]
    print_facts(
        [
            ("accuracy", f"{result['test_accuracy']:.2%} of {result['test_inputs']:,} test inputs, in the C runtime"),
            ("mismatches", f"{result['mismatches']:,} inputs differ in any bit between model and program"),
            ("size", f"{size(result['model_bytes'])}, against {size(result['float_bytes'])} in float32 ({ratio:.1f}×)"),
            ("latency", f"{duration(result['latency_seconds'])} for one input on one thread ({result['backend']})"),
            ("program", str(folder.model)),
            ("report", str(folder.report)),
        ]
    )
