"""The figures of docs/speed.md: whole networks beside their peers, and the README's chart.

    python benchmarks/speed.py [--chart docs/images/speed.png] [--json results.json]

It needs the `bench` extra and a quiet machine, and takes about 10 minutes.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from tritlab.bench.comparison import Settings, compare
from tritlab.bench.samples import sample_input
from tritlab.bench.subjects import build
from tritlab.bench.timing import interleave
from tritlab.cli.output import duration, size
from tritlab.report import PALETTE, plot_style
from tritlab.runtime import Program, load

ALL_PEERS = Settings.of(batches=None, threads=[1, 2], peers=None, rounds=9, backend=None)
INT8_PEERS = replace(ALL_PEERS, threads=[1], peers=[peer for peer in ALL_PEERS.peers if peer.file == "int8"])
MAIN = {"VGG": "vgg", "AlexNet": "alexnet"}
VARIANTS = {
    "VGG, unsigned": ("vgg", None, None, False),
    "AlexNet, unsigned": ("alexnet", None, None, False),
    "VGG of width 50 on 28×28 (maps of 28, 14, 7)": ("vgg", 50, 28, True),
    "VGG of width 20 on 52×52 (maps of 52, 26, 13), unsigned": ("vgg", 20, 52, False),
    "AlexNet of width 37 (maps of 27, 13)": ("alexnet", 37, None, True),
}


def table(header: list[str], rows: list[list[str]]) -> None:
    print(f"\n| {' | '.join(header)} |\n|---|{'--:|' * (len(header) - 1)}")
    print(*(f"| {' | '.join(row)} |" for row in rows), sep="\n", flush=True)


def measure(program: Program, settings: Settings) -> dict[str, Any]:
    return compare(program, settings, lambda *_: None)


def against_int8(result: dict[str, Any]) -> list[str]:
    """Return tritlab's time, and the faster int8 peer's over it, for each batch size on one thread."""
    cells = []
    for case, own in enumerate(result["engines"][0]["times"]):
        if own["threads"] == 1:
            ratio = min(engine["times"][case]["ratio"] for engine in result["engines"] if "int8" in engine["name"])
            cells += [duration(own["median_seconds"]), f"{ratio:.1f}×"]
    return cells


def print_engines(name: str, result: dict[str, Any]) -> None:
    cases = [f"batch {time['batch']}, {time['threads']} thr." for time in result["engines"][0]["times"]]
    rows = [
        [
            engine["name"],
            *(f"{duration(time['median_seconds'])} ({time['ratio']:.1f}×)" for time in engine["times"]),
            *(size(engine["file_bytes"]), duration(engine["load_seconds"]), size(engine["peak_memory_bytes"])),
        ]
        for engine in result["engines"]
    ]
    table([name, *cases, "file", "load", "memory"], rows)


def speed_up(before: Callable[[], object], after: Callable[[], object]) -> float:
    """Return the median over 40 pairs of adjacent turns, which a machine's slow drift does not disturb."""
    turns = (interleave({0: before, 1: after}, 1, 0, lambda: None) for _ in range(40))
    return statistics.median(statistics.median(times[0]) / statistics.median(times[1]) for times in turns)


def two_cores(program: Program) -> float:
    """Return the most that a second thread could give on this machine: two callers that share nothing, against one."""
    x = sample_input(program, 64)

    def rate(_: object = None) -> float:
        return 1 / timeit.timeit(partial(program.run, x, threads=1), number=1)

    with ThreadPoolExecutor(2) as pool:
        return statistics.median(sum(pool.map(rate, range(2))) / rate() for _ in range(40))


def against_itself(ternary: Program, binary: Program) -> list[str]:
    """Return the speed-ups of binary, and of a second thread, at both batch sizes; then that of two callers."""
    cells = []
    for other in partial(binary.run, threads=1), partial(ternary.run, threads=2):
        for batch in 1, 64:
            x = sample_input(ternary, batch)
            cells.append(f"{speed_up(partial(ternary.run, x, threads=1), partial(other, x)):.2f}×")
    return [*cells, f"{two_cores(ternary):.2f}×"]


def digits() -> Program:
    with tempfile.TemporaryDirectory() as name:
        command = [sys.executable, "-m", "tritlab", "train", "digits", "--out", name]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return load(Path(name, "model.trit"))


def chart(results: dict[str, Any], path: Path) -> None:
    with plot_style():
        figure = Figure(figsize=(9, 2.6))
        for axes, name in zip(figure.subplots(1, len(MAIN), sharey=True), MAIN, strict=True):
            engines = sorted(results[name]["engines"], key=lambda engine: "float" in engine["name"])[::-1]
            times = [engine["times"][0] for engine in engines]
            colours = [PALETTE[0] if engine["name"] == "tritlab" else "#aab2bd" for engine in engines]
            bars = axes.barh([e["name"] for e in engines], [t["median_seconds"] * 1e3 for t in times], color=colours)
            axes.bar_label(bars, [duration(time["median_seconds"]) for time in times], padding=3)
            axes.set_title(f"{name}: one image, one thread")
            axes.set(xticks=[], xmargin=0.2)
            axes.spines["bottom"].set_visible(False)
        figure.savefig(path, dpi=150)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chart", type=Path)
    parser.add_argument("--json", type=Path)
    arguments = parser.parse_args()

    results, own = {}, []
    for name, network in MAIN.items():
        ternary, binary = (
            build(network, width=None, size=None, levels=each, signed=True) for each in ("ternary", "binary")
        )
        results[name] = measure(ternary, ALL_PEERS)
        print_engines(name, results[name])
        own.append([name, *against_itself(ternary, binary)])
    table(
        ["speed-up", "binary, batch 1", "binary, batch 64", "2 threads, batch 1", "2 threads, batch 64", "2 callers"],
        own,
    )

    for name, (network, width, side, signed) in VARIANTS.items():
        results[name] = measure(build(network, width=width, size=side, levels="ternary", signed=signed), INT8_PEERS)
    rows = [[name, *against_int8(results[name])] for name in VARIANTS]
    table(["one thread", "batch 1", "against int8", "batch 64", "against int8"], rows)

    small = measure(digits(), replace(ALL_PEERS, batches=[1], threads=[1], rounds=15))
    print_engines("digits", small)
    print("\n", small["cpu"], {engine["name"]: engine["version"] for engine in small["engines"]})
    if arguments.json:
        arguments.json.write_text(json.dumps({**results, "digits": small}, indent=2))
    if arguments.chart:
        chart(results, arguments.chart)


if __name__ == "__main__":
    main()
