"""`tritlab bench`."""

from typing import Annotated, Any

import typer

from tritlab.bench.subjects import SUBJECTS, build, is_named
from tritlab.cli.options import BackendOption
from tritlab.cli.output import JsonFlag, duration, print_facts, print_json, print_table, size
from tritlab.errors import InputError
from tritlab.progress import showing_progress

_ONLY_NAMED = "For a built-in network:"
_TARGET = f"A compiled program, or an untrained built-in network: {', '.join(SUBJECTS)}."
_LENGTH = "For a model of text: the number of tokens in an input. The default is 128, or 16 for minilm."
_BATCH = "A batch size to time; repeatable. The default is 1 and 64 for a file, vgg and alexnet, and otherwise 1."
_THREADS = "A number of threads to time with; repeatable. The default is 1 and 2."
_PEER = "An engine to compare with: pytorch, onnxruntime, openvino or none; repeatable. The default is all of them."


def bench(
    target: Annotated[str, typer.Argument(metavar="MODEL.trit|NAME", help=_TARGET)],
    batch: Annotated[list[int] | None, typer.Option(min=1, help=_BATCH)] = None,
    threads: Annotated[list[int] | None, typer.Option(min=1, help=_THREADS)] = None,
    peer: Annotated[list[str] | None, typer.Option(help=_PEER)] = None,
    rounds: Annotated[
        int, typer.Option(min=1, help="The number of timing rounds, in which the engines take turns.")
    ] = 5,
    backend: BackendOption = None,
    levels: Annotated[
        str | None,
        typer.Option(
            help=f"{_ONLY_NAMED} the precision of weights and activations, as ternary, binary or int2 to int8."
        ),
    ] = None,
    weights: Annotated[str | None, typer.Option(help=f"{_ONLY_NAMED} like --levels, but for the weights only.")] = None,
    activations: Annotated[
        str | None, typer.Option(help=f"{_ONLY_NAMED} like --levels, but for the activations only.")
    ] = None,
    unsigned: Annotated[
        bool, typer.Option("--unsigned", help="For vgg or alexnet: use ReLU, so that the activations are unsigned.")
    ] = False,
    width: Annotated[
        int | None, typer.Option(min=1, help=f"{_ONLY_NAMED} the number of channels of the first layer.")
    ] = None,
    image_size: Annotated[
        int | None, typer.Option(min=1, help=f"{_ONLY_NAMED} the input's height and width, in pixels.")
    ] = None,
    length: Annotated[int | None, typer.Option(min=1, help=_LENGTH)] = None,
    as_json: JsonFlag = False,
) -> None:
    """Time a program, and the same network in PyTorch, ONNX Runtime and OpenVINO."""
    from tritlab.bench.comparison import Settings, compare
    from tritlab.runtime import check_traced, load

    if is_named(target):
        settings = Settings.of(batch or list(SUBJECTS[target].batches), threads, peer, rounds, backend)
        weights = weights or levels or "ternary"
        activations = activations or levels
        if length is None and SUBJECTS[target].text:
            length = SUBJECTS[target].size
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
    facts = [("network", f"{target}: {result['macs']:,} multiply-adds, {result['weights']:,} weights")]
    if "length" in result:
        facts.append(("length", str(result["length"])))
    features = ", ".join(result["cpu"]["features"]) or "no known vectors"
    facts += [("processor", f"{result['cpu']['name']}, with {features}"), ("backend", result["backend"])]
    facts += [(name, f"not timed: {reason}") for name, reason in result["missing"].items()]
    print_facts(facts)

    print("\nMedian time for one input, and as a multiple of tritlab's:\n")
    engines = result["engines"]
    cases = [f"batch {t['batch']}, {t['threads']} thread{'s' if t['threads'] > 1 else ''}" for t in engines[0]["times"]]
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
