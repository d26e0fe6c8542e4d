"""Whole networks beside their peers, and the chart of docs/measurements/speed.md.

    python benchmarks/speed.py --json speed.json --chart docs/images/speed.png
    python benchmarks/speed.py --json speed.json --chart docs/images/speed.png --redraw
    python benchmarks/speed.py --only resnet18 --only resnet18-a8 --backend avx2

It needs the `bench` extra and a quiet machine with two cores, and takes about ten minutes.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from tritlab.bench import cpu
from tritlab.bench.engines import PEERS, Engine, tritlab_engine
from tritlab.bench.files import PeerFiles
from tritlab.bench.footprint import footprint
from tritlab.bench.samples import sample_arrays
from tritlab.bench.subjects import build
from tritlab.bench.timing import TURN, time_calls
from tritlab.bench.twin import feed_of
from tritlab.cli.output import duration, size
from tritlab.report import PALETTE, plot_style
from tritlab.runtime import backends, graph_of, load

Measured = dict[str, dict[str, Any]]  # by engine: its seconds for one input, and at batch 1 its footprint


class Row(NamedTuple):
    """Rows of one network, width and size share their peers, whose int8 does not depend on tritlab's levels."""

    title: str
    network: str
    width: int | None = None
    size: int | None = None
    weights: str = "ternary"
    activations: str = "ternary"
    batch: int = 1
    table: str = "networks"


class Times(NamedTuple):
    """Other guests of a shared host only ever slow a call, so the fastest is the nearest to a quiet machine."""

    fastest: float
    turns: list[float]  # the median call of each


ROWS = {
    "vgg": Row("VGG", "vgg"),
    "alexnet": Row("AlexNet", "alexnet"),
    "resnet18": Row("ResNet-18", "resnet18"),
    "resnet50": Row("ResNet-50", "resnet50"),
    "mobilenet_v2": Row("MobileNetV2", "mobilenet_v2"),
    "mobilenet_v3_small": Row("MobileNetV3-small", "mobilenet_v3_small"),
    "efficientnet_b0": Row("EfficientNet-B0", "efficientnet_b0"),
    "resnet18-a4": Row("ResNet-18, 4-bit activations", "resnet18", activations="int4"),
    "resnet18-a8": Row("ResNet-18, 8-bit activations", "resnet18", activations="int8"),
    "resnet18-w4a8": Row("ResNet-18, 4-bit weights, 8-bit activations", "resnet18", weights="int4", activations="int8"),
    "mobilenet_v2-a8": Row("MobileNetV2, 8-bit activations", "mobilenet_v2", activations="int8"),
    "resnet18-160": Row("ResNet-18 on 160×160", "resnet18", size=160),
    "resnet50-200": Row("ResNet-50 of width 48 on 200×200", "resnet50", width=48, size=200),
    "mobilenet_v2-176": Row("MobileNetV2 of width 24 on 176×176", "mobilenet_v2", width=24, size=176),
    "resnet18-engines": Row("ResNet-18", "resnet18", table="engines"),
    "digits": Row("digits", "digits", table="engines"),
    "vgg-binary": Row("VGG", "vgg", weights="binary", activations="binary", table="binary"),
    "vgg-batch64": Row("VGG", "vgg", batch=64, table="batches"),
    "resnet18-batch64": Row("ResNet-18", "resnet18", batch=64, table="batches"),
}
CHARTED = list(ROWS)[:7]
ENGINES = [engine for group in PEERS.values() for engine in group if engine.file != "dynamic-int8"]
INT8 = ORT, OPENVINO = "ONNX Runtime int8", "OpenVINO int8"


def program_file(row: Row, folder: Path) -> Path:
    path = folder / f"{row.weights}-{row.activations}" / "model.trit"
    if path.exists():
        return path
    if row.network == "digits":
        command = [sys.executable, "-m", "tritlab", "train", "digits", "--set", "epochs=1", "--out", str(path.parent)]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    else:
        path.parent.mkdir()
        build(row.network, width=row.width, size=row.size, weights=row.weights, activations=row.activations).save(path)
    return path


def measure(rows: dict[str, Row], backend: str, rounds: int, folder: Path) -> dict[str, Measured]:
    """Time the rows of one topology. Their programs and their peers take turns, batch size by batch size."""
    programs = {name: program_file(row, folder) for name, row in rows.items()}
    graph = graph_of(load(next(iter(programs.values()))))
    files, own, results = PeerFiles(graph, folder), tritlab_engine(backend), {}
    for batch in sorted({row.batch for row in rows.values()}):
        names = [name for name, row in rows.items() if row.batch == batch]
        wants_floats = any(rows[name].table == "engines" for name in names)
        peers = [engine for engine in ENGINES if wants_floats or engine.name in INT8]
        for peer in peers:
            peer.import_package()
        entrants = [(own, path) for path in dict.fromkeys(programs[name] for name in names)]
        entrants += [(peer, files.get(peer.file, batch)) for peer in peers]
        feed = feed_of(sample_arrays(graph, batch))
        seconds = race(entrants, feed, rounds if batch == 1 else max(1, rounds // 3))
        np.savez(folder / "input.npz", allow_pickle=False, **feed)
        facts = {}
        for engine, path in entrants:
            fastest, turns = seconds[engine, path, 1]
            facts[engine, path] = {"seconds": fastest / batch, "turns": turns, "file_bytes": path.stat().st_size}
            if (engine, path, 2) in seconds:
                facts[engine, path]["two_threads_seconds"] = seconds[engine, path, 2].fastest / batch
            if batch == 1:
                facts[engine, path] |= footprint(engine, backend, path, folder / "input.npz")
        for name in names:
            shared = {engine.name: each for (engine, _), each in facts.items() if engine is not own}
            results[name] = {"tritlab": facts[own, programs[name]], **shared}
    return results


def race(
    entrants: list[tuple[Engine, Path]], feed: dict[str, np.ndarray], rounds: int
) -> dict[tuple[Engine, Path, int], Times]:
    """Time each one on one thread, and tritlab on two as well."""
    calls = {
        (engine, path, threads): partial(engine.open(path, threads), feed)
        for engine, path in entrants
        for threads in ((1, 2) if engine.name == "tritlab" else (1,))
    }
    turns = [{key: time_calls(call, TURN) for key, call in calls.items()} for _ in range(rounds)]
    return {
        key: Times(min(min(turn[key]) for turn in turns), [statistics.median(turn[key]) for turn in turns])
        for key in calls
    }


def hold_peers_to(backend: str) -> bool:
    """Keep oneDNN, and so OpenVINO's layers, to AVX2 if tritlab is. Tell whether this processor has more than that.

    The variable must be set before oneDNN makes its first kernel. ONNX Runtime has no such switch.
    """
    if backend != "avx2":
        return False
    os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX2"
    return cpu.describe()["features"] != ["avx2"]


def measure_all(names: list[str], backend: str, rounds: int) -> dict[str, Any]:
    versions = {engine.package: metadata.version(engine.package) for engine in ENGINES}
    run = {"cpu": cpu.describe(), "backend": backend, "held": hold_peers_to(backend), "versions": versions}
    topologies: dict[tuple[Any, ...], dict[str, Row]] = {}
    for name, row in ROWS.items():
        if name in names or (name == "vgg" and "vgg-binary" in names):
            topologies.setdefault((row.network, row.width, row.size), {})[name] = row
    results = {}
    for rows in topologies.values():
        start = time.perf_counter()
        with tempfile.TemporaryDirectory(prefix="tritlab-") as folder:
            results |= measure(rows, backend, rounds, Path(folder))
        print(f"{', '.join(rows)}: {time.perf_counter() - start:.0f} s", file=sys.stderr)
    return {**run, "rows": results}


def lead(result: Measured, peers: tuple[str, ...] = INT8) -> float:
    """Return the faster peer's time over tritlab's."""
    return float(min(result[peer]["seconds"] for peer in peers) / result["tritlab"]["seconds"])


def usual_lead(result: Measured) -> float:
    """Return the median over the rounds of that ratio, which includes those in which the machine was busy."""
    peers = np.min([result[peer]["turns"] for peer in INT8], axis=0)
    return float(np.median(peers / result["tritlab"]["turns"]))


def against_int8(result: Measured, held: bool) -> dict[str, str]:
    own = result["tritlab"]
    cells = {engine: duration(result[engine]["seconds"]) for engine in ("tritlab", *INT8)}
    cells["against the faster"] = f"{lead(result):.2f}×"
    cells["in the median round"] = f"{usual_lead(result):.2f}×"
    if held:
        cells["against OpenVINO"] = f"{lead(result, (OPENVINO,)):.2f}×"
    cells["2 threads"] = f"{own['seconds'] / own['two_threads_seconds']:.2f}×"
    if "peak_memory_bytes" in own:
        cells["memory"] = size(own["peak_memory_bytes"])
        cells["the leaner peer's"] = size(min(result[peer]["peak_memory_bytes"] for peer in INT8))
    return cells


def in_full(engine: dict[str, Any], own: dict[str, Any]) -> dict[str, str]:
    return {
        "batch 1, 1 thread": f"{duration(engine['seconds'])} ({engine['seconds'] / own['seconds']:.1f}×)",
        "file": size(engine["file_bytes"]),
        "load": duration(engine["load_seconds"]),
        "memory": size(engine["peak_memory_bytes"]),
    }


def print_table(corner: str, rows: dict[str, dict[str, str]]) -> None:
    if rows:
        columns = next(iter(rows.values()))
        print(f"\n| {' | '.join([corner, *columns])} |\n|---|{'--:|' * len(columns)}")
        print(*(f"| {' | '.join([title, *cells.values()])} |" for title, cells in rows.items()), sep="\n")


def print_tables(run: dict[str, Any]) -> None:
    def of(table: str) -> dict[str, Measured]:
        return {
            row.title: run["rows"][name] for name, row in ROWS.items() if row.table == table and name in run["rows"]
        }

    print(f"{run['cpu']['name']}, with {', '.join(run['cpu']['features'])}. The backend is {run['backend']}.")
    print(", ".join(f"{package} {version}" for package, version in run["versions"].items()))
    if run["held"]:
        print("OpenVINO is held to AVX2. ONNX Runtime has no switch for that, and uses all that the processor has.")
    print_table("batch 1, 1 thread", {title: against_int8(each, run["held"]) for title, each in of("networks").items()})
    for title, result in of("engines").items():
        print_table(title, {name: in_full(engine, result["tritlab"]) for name, engine in result.items()})
    for title, result in of("binary").items():
        ternary, binary = run["rows"]["vgg"]["tritlab"]["seconds"], result["tritlab"]["seconds"]
        cells = {"ternary": duration(ternary), "binary": duration(binary), "speed-up": f"{ternary / binary:.2f}×"}
        print_table("batch 1, 1 thread", {title: cells})
    print_table("batch 64, 1 thread", {title: against_int8(each, run["held"]) for title, each in of("batches").items()})


def chart(run: dict[str, Any], path: Path) -> None:
    """Draw speeds relative to each network's faster int8 peer, since the times themselves differ a hundredfold."""
    results = {ROWS[name].title: run["rows"][name] for name in CHARTED if name in run["rows"]}
    places = np.arange(len(results))
    with plot_style():
        figure = Figure(figsize=(11, 3.9))
        axes = figure.subplots()
        for shift, engine, colour in (-1, "tritlab", PALETTE[0]), (0, ORT, "#7d8795"), (1, OPENVINO, "#c3c9d2"):
            times = [result[engine]["seconds"] for result in results.values()]
            speeds = [lead(result) / lead(result, (engine,)) for result in results.values()]
            label = "tritlab, ternary" if engine == "tritlab" else engine
            bars = axes.bar(places + 0.3 * shift, speeds, 0.28, color=colour, label=label)
            axes.bar_label(bars, [f"{1e3 * t:.{1 if t < 0.09995 else 0}f}" for t in times], padding=2, fontsize=9)
            if engine == "tritlab":
                axes.bar_label(bars, [f"{speed:.1f}×" for speed in speeds], padding=15, color=colour, weight="bold")
        held = ", with OpenVINO held to AVX2" if run["held"] else ""
        axes.set_title(
            "Speed for one image on one thread, with the milliseconds above each bar\n"
            f"{run['cpu']['name']}, backend {run['backend']}{held}"
        )
        axes.set_xticks(places, list(results))
        axes.set(ylabel="against the faster int8 peer", xmargin=0.01, ymargin=0.2)
        axes.yaxis.set_major_formatter("{x:g}×")
        axes.tick_params(axis="x", length=0)
        figure.legend(loc="outside lower center", ncols=3)
        figure.savefig(path, dpi=150)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", action="append", choices=ROWS, metavar="NAME", help=f"any of {', '.join(ROWS)}")
    parser.add_argument("--backend", choices=backends()[1:], default=backends()[-1])
    parser.add_argument("--rounds", type=int, default=25, help="turns for each engine, and a third of that at batch 64")
    parser.add_argument("--json", type=Path, help="where to save the measurements")
    parser.add_argument("--chart", type=Path)
    parser.add_argument("--redraw", action="store_true", help="read the measurements from --json, and time nothing")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be 1 or more")
    if arguments.redraw and not arguments.json:
        parser.error("--redraw needs the --json of an earlier run")

    if arguments.redraw:
        run = json.loads(arguments.json.read_text())
    else:
        run = measure_all(arguments.only or list(ROWS), arguments.backend, arguments.rounds)
        if arguments.json:
            arguments.json.write_text(json.dumps(run, indent=2))
    print_tables(run)
    if arguments.chart:
        if run["rows"].keys().isdisjoint(CHARTED):
            parser.error(f"the chart needs at least one of {', '.join(CHARTED)}")
        chart(run, arguments.chart)


if __name__ == "__main__":
    main()
