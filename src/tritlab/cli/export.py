"""`tritlab export`."""

from pathlib import Path
from typing import Annotated

import typer

from tritlab.cli.budgets import InputType
from tritlab.cli.options import ModelArgument
from tritlab.cli.output import JsonFlag, print_facts, print_json


def export(
    model: ModelArgument,
    to: Annotated[str, typer.Option(metavar="onnx|qonnx|c|web", help="The format to write.")],
    out: Annotated[
        Path, typer.Option(metavar="PATH", help="The file to write for onnx and qonnx, or the folder for c and web.")
    ],
    int2: Annotated[
        bool,
        typer.Option("--int2", help="For onnx: store ternary and binary weights in two bits, which needs opset 25."),
    ] = False,
    name: Annotated[
        str | None, typer.Option(help="For c: the prefix of file names and symbols. The default is the folder's name.")
    ] = None,
    input_type: InputType = "float32",
    host: Annotated[
        bool, typer.Option("--host", help="For c: use a PC's SIMD kernels and threads, not a microcontroller's.")
    ] = False,
    activations: Annotated[
        str,
        typer.Option(
            metavar="thresholds|quant",
            help="For qonnx: write activations as thresholds, for FINN, or as Quant nodes, for hls4ml.",
        ),
    ] = "thresholds",
    as_json: JsonFlag = False,
) -> None:
    """Export a program as ONNX, as QONNX, as C for a microcontroller or a PC, or for a web browser."""
    from tritlab.export.c.footprint import footprint
    from tritlab.runtime import graph_of, load

    program = load(model)
    program.export(out, to, int2=int2, name=name, input_type=input_type, host=host, activations=activations)
    sizes = {}
    if to == "web":
        sizes = {"model": (out / "model.bin").stat().st_size, "runtime": (out / "tritlab.wasm").stat().st_size}
    elif to != "c":
        sizes = {"file": out.stat().st_size}
    elif not host:
        needs = footprint(graph_of(program), input_type)
        sizes = {"constant": needs.constant_bytes, "ram": needs.ram_bytes}
    if as_json:
        print_json({"path": str(out), "to": to} | {f"{what}_bytes": count for what, count in sizes.items()})
    else:
        labels = {"file": "size", "constant": "constants", "ram": "RAM"}
        print_facts(
            [("wrote", str(out)), *((labels.get(what, what), f"{count:,} bytes") for what, count in sizes.items())]
        )
