"""`tritlab compress`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from tritlab.cli.options import TableOptions, grouped
from tritlab.cli.output import JsonFlag, duration, print_facts, print_json, size
from tritlab.errors import InputError
from tritlab.progress import showing_progress

_MODEL = "A name of timm's or on the Hugging Face hub, a folder that one of them saved, or file.py:function."
_OWN = "The default is the model's own."


@grouped
def compress(
    model: Annotated[str, typer.Argument(metavar="MODEL", help=_MODEL)],
    data: Annotated[Path, typer.Option(help="A folder of images, or a file of text. No labels are needed.")],
    out: Annotated[Path, typer.Option(help="The folder for the program and the report.")],
    bits: Annotated[float, typer.Option(help="The most that the file may take for each parameter.")] = 3.5,
    steps: Annotated[
        int | None, typer.Option(min=0, help="Of distilling. The default is 15 minutes of a core.")
    ] = None,
    activations: Annotated[str, typer.Option(help="Levels for the layers' inputs, such as ternary or int4.")] = "auto",
    resume: Annotated[bool, typer.Option("--resume", help="Go on from the folder's checkpoint.")] = False,
    device: Annotated[str, typer.Option(help="cpu, cuda or cuda:N.")] = "cpu",
    image_size: Annotated[int | None, typer.Option(min=1, help=f"The side of the input. {_OWN}")] = None,
    mean: Annotated[str | None, typer.Option(metavar="R,G,B", help=f"Of pixels from 0 to 1. {_OWN}")] = None,
    std: Annotated[str | None, typer.Option(metavar="R,G,B", help=f"Of pixels from 0 to 1. {_OWN}")] = None,
    crop: Annotated[float | None, typer.Option(help=f"The share of the short side that is kept. {_OWN}")] = None,
    tokenizer: Annotated[str | None, typer.Option(help=f"A folder, or a name on the hub. {_OWN}")] = None,
    max_length: Annotated[
        int | None, typer.Option(min=2, help=f"The most tokens. {_OWN[:-1]}, up to 512 or 1,024.")
    ] = None,
    column: Annotated[str | None, typer.Option(help="A table's column of text. The default has most words.")] = None,
    *,
    reading: TableOptions,
    as_json: JsonFlag = False,
) -> None:
    """Compress a trained model without labels, compile it, and report how well it agrees with the original."""
    from tritlab.compression.pipeline import Settings
    from tritlab.lab.compression_inputs import InputOptions
    from tritlab.lab.compression_job import Job, carry_out
    from tritlab.lab.folder import RunFolder
    from tritlab.lab.team import assemble

    moments = _numbers("--mean", mean), _numbers("--std", std)
    options = InputOptions(image_size, *moments, crop, tokenizer, max_length, column, asdict(reading))
    folder = RunFolder(out)
    job = Job(model, data, folder, Settings(bits, steps, activations), options, resume)
    try:
        with assemble(device) as team, showing_progress() as show:
            result = carry_out(job, team.device, show)
    except KeyboardInterrupt:
        if folder.checkpoint.exists():
            typer.echo("interrupted. To go on, repeat the command with --resume", err=True)
        raise
    if as_json:
        print_json({**result, "folder": str(out)})
    else:
        print_facts([*_facts(result), ("program", str(folder.model)), ("report", str(folder.report))])


def _numbers(option: str, text: str | None) -> tuple[float, ...]:
    try:
        return tuple(map(float, (text or "").replace(",", " ").split()))
    except ValueError as error:
        raise InputError(f"{option} takes numbers with commas between, such as 0.5,0.5,0.5, not {text!r}.") from error


def _facts(result: dict[str, Any]) -> list[tuple[str, str]]:
    (ours, *peers), ratio = result["speed"]["engines"], result["float_bytes"] / result["model_bytes"]
    int8 = min((each for each in peers if each["is_int8"]), key=lambda each: each["seconds"], default=None)
    beside = f", against {duration(int8['seconds'])} for {int8['name']}" if int8 else '; int8 needs the "bench" extra'
    inexact = "" if result["exact"] else "; layers in float are not exact"
    return [
        ("agreement", result["verdict"]),
        ("mismatches", f"{result['mismatches']:,} inputs differ in any bit between model and program{inexact}"),
        (
            "size",
            f"{size(result['model_bytes'])}: {result['bits']:.2f} bits a parameter, {ratio:.1f}× less than float32",
        ),
        ("latency", f"{duration(ours['seconds'])} for one input on one thread{beside}"),
    ]
