"""`tritlab compress`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from tritlab.cli.options import ResumeFlag, TableOptions, grouped
from tritlab.cli.output import JsonFlag, advising_resume, duration, print_facts, print_json, size
from tritlab.errors import InputError
from tritlab.progress import showing_progress

_MODEL = (
    "The trained model: its name in timm or on the Hugging Face hub, a folder that timm or transformers saved, "
    "or file.py:function, which returns it."
)
_MOMENT = "that each colour channel is normalised with, for pixels from 0 to 1."
_OWN = "The default is the model's own."


@grouped
def compress(
    model: Annotated[str, typer.Argument(metavar="MODEL", help=_MODEL)],
    data: Annotated[
        Path, typer.Option(help="Calibration data: a folder of images, or a file of text. No labels are needed.")
    ],
    out: Annotated[Path, typer.Option(help="The folder to write the program and the report to.")],
    bits: Annotated[
        float, typer.Option(help="The size budget: the program's file takes at most this many bits a parameter.")
    ] = 3.5,
    steps: Annotated[
        int | None,
        typer.Option(
            min=0,
            help="The number of distillation steps after rounding; 0 only rounds. "
            "The default takes about 15 minutes on one CPU core.",
        ),
    ] = None,
    activations: Annotated[
        str, typer.Option(help="The precision of the layers' inputs: auto, or levels such as ternary, int4 or int8.")
    ] = "auto",
    resume: ResumeFlag = False,
    device: Annotated[str, typer.Option(help="The device to compute on: cpu, cuda or cuda:N.")] = "cpu",
    image_size: Annotated[
        int | None, typer.Option(min=1, help=f"The height and width of the input image, in pixels. {_OWN}")
    ] = None,
    mean: Annotated[str | None, typer.Option(metavar="R,G,B", help=f"The mean {_MOMENT} {_OWN}")] = None,
    std: Annotated[str | None, typer.Option(metavar="R,G,B", help=f"The standard deviation {_MOMENT} {_OWN}")] = None,
    crop: Annotated[
        float | None, typer.Option(help=f"The fraction of an image's shorter side that the centre crop keeps. {_OWN}")
    ] = None,
    tokenizer: Annotated[
        str | None, typer.Option(help=f"The tokenizer: a folder, or a name on the Hugging Face hub. {_OWN}")
    ] = None,
    max_length: Annotated[
        int | None,
        typer.Option(
            min=2,
            help="The maximum number of tokens in an input. "
            "The default is the model's own, up to 512, or up to 1,024 for a language model.",
        ),
    ] = None,
    column: Annotated[
        str | None,
        typer.Option(help="The column of text, if --data is a table. The default is the one with the most words."),
    ] = None,
    *,
    reading: TableOptions,
    as_json: JsonFlag = False,
) -> None:
    """Compress a trained model by post-training quantization (PTQ), without labels, and compile it.

    Each layer's precision is chosen to fit --bits, and the quantized model is then distilled from the original. The
    report tells how well the two agree on held-out inputs.
    """
    from tritlab.compression.pipeline import Settings
    from tritlab.lab.compression_inputs import InputOptions
    from tritlab.lab.compression_job import Job, carry_out
    from tritlab.lab.folder import RunFolder
    from tritlab.lab.team import assemble

    moments = _numbers("--mean", mean), _numbers("--std", std)
    options = InputOptions(image_size, *moments, crop, tokenizer, max_length, column, asdict(reading))
    folder = RunFolder(out)
    job = Job(model, data, folder, Settings(bits, steps, activations), options, resume)
    with assemble(device) as team, advising_resume("--resume", folder.checkpoint.exists), showing_progress() as show:
        result = carry_out(job, team.device, show)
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
    ours, *peers = result["speed"]["engines"]
    ratio = result["float_bytes"] / result["model_bytes"]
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
