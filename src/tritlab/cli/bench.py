"""`tritlab bench`."""

from typing import Annotated, Any

import typer

from tritlab.bench.subjects import SUBJECTS, build, is_named
from tritlab.cli.options import BackendOption
from tritlab.cli.output import JsonFlag, duration, print_facts, print_json, print_table, size
from tritlab.errors import InputError
from tritlab.progress import showing_progress

_ONLY_NAMED = "Of a named network: "
_LENGTH = "Of a program with max_length, bert or minilm: the tokens. The default is 128, and 16 for minilm."
_BATCH = "A batch size; repeatable. The default is 1 and 64 for a file, vgg and alexnet, and otherwise 1."


def bench(
    target: Annotated[str, typer.Argument(metavar="MODEL.trit|NAME", help=f"A file, or {', '.join(SUBJECTS)}.")],
    batch: Annotated[list[int] | None, typer.Option(min=1, help=_BATCH)] = None,
    threads: Annotated[list[int] | None, typer.Option(min=1, help="Threads; repeatable. [default: 1, 2]")] = None,
    peer: Annotated[
        list[str] | None, typer.Option(help="pytorch, onnxruntime, openvino or none; repeatable. [default: all]")
    ] = None,
    rounds: Annotated[int, typer.Option(min=1, help="Turns that each engine gets.")] = 5,
    backend: BackendOption = None,
    levels: Annotated[str | None, typer.Option(help=f"{_ONLY_NAMED}ternary, binary or int2 to int8.")] = None,
    weights: Annotated[str | None, typer.Option(help=f"{_ONLY_NAMED}--levels for the weights alone.")] = None,
    activations: Annotated[str | None, typer.Option(help=f"{_ONLY_NAMED}--levels for the activations alone.")] = None,
    unsigned: Annotated[bool, typer.Option("--unsigned", help="Of vgg or alexnet: activations after ReLU.")] = False,
    width: Annotated[int | None, typer.Option(min=1, help=f"{_ONLY_NAMED}the first layer's channels.")] = None,
    image_size: Annotated[int | None, typer.Option(min=1, help=f"{_ONLY_NAMED}the input's side.")] = None,
    length: Annotated[int | None, typer.Option(min=1, help=_LENGTH)] = None,
    as_json: JsonFlag = False,
) -> None:
    """Time a program beside the same topology in PyTorch, ONNX Runtime and OpenVINO."""
    from tritlab.bench.comparison import Settings, compare
    from tritlab.runtime import check_traced, load

    if is_named(target):
        settings = Settings.of(batch or list(SUBJECTS[target].batches), threads, peer, rounds, backend)
        weights, activations = weights or levels or "ternary", activations or levels
        length = length or (SUBJECTS[target].size if SUBJECTS[target].text else None)
        program = build(
            target, width=width, size=image_size, weights=weights, activations=activations, unsigned=unsigned
        )
    elif levels or weights or activations or unsigned or width or image_size:
        raise InputError(
            "--levels, --weights, --activations, --unsigned, --width and --image-size shape a named network, not a "
            f"program's file. The names are {', '.join(SUBJECTS)}."
        )
    else:
        settings = Settings.of(batch, threads, peer, rounds, backend)
        program = load(target)
        check_traced(program, "bench")

    with showing_progress() as show:
        result = compare(program, settings, show, length)
    if as_json:
        print_json({"target": target, **result})
    else:
        _print(target, result)


def _print(target: str, result: dict[str, Any]) -> None:
    print_facts(
        [
            ("network", f"{target}: {result['macs']:,} multiply-adds, {result['weights']:,} weights"),
            *([("length", str(result["length"]))] if "length" in result else []),
            (
                "processor",
                f"{result['cpu']['name']}, with {', '.join(result['cpu']['features']) or 'no known vectors'}",
            ),
            ("backend", result["backend"]),
            *[(name, f"not timed: {reason}") for name, reason in result["missing"].items()],
        ]
    )
    print("\nMedian time for one input, and as a multiple of tritlab's:\n")
    engines = result["engines"]
    cases = [f"batch {t['batch']}, {t['threads']} thread{'s' * (t['threads'] > 1)}" for t in engines[0]["times"]]
    rows = [[e["name"], *(f"{duration(t['median_seconds'])} {t['ratio']:5.1f}×" for t in e["times"])] for e in engines]
    print_table(["engine", *cases], rows)

    print()
    rows = [
        [e["name"], e["version"], size(e["file_bytes"]), duration(e["load_seconds"]), size(e["peak_memory_bytes"])]
        for e in engines
    ]
    print_table(["engine", "version", "file", "load", "peak memory"], rows, text_columns=2)

    print(f"\ntritlab by step, at {cases[0]}:\n")
    rows = [
        [s["name"], s["kernel"], duration(s["seconds"]), f"{s['macs'] / s['seconds'] / 1e9:.0f}" if s["macs"] else ""]
        for s in result["steps"]
    ]
    print_table(["step", "kernel", "time", "GMAC/s"], rows, text_columns=2)
