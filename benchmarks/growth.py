"""Each command's processor time and peak memory, at a usual size and at ten times that. It runs on Linux.

    OMP_NUM_THREADS=1 python benchmarks/growth.py [WORD ...]

Words choose the rows that hold them. A command runs in a fork of a process that has imported everything and has run it
once, so that the fixed cost of starting does not hide the growth. Memory is what the command adds to that process.
"""

import contextlib
import ctypes
import io
import os
import re
import sys
import tempfile
import warnings
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image

import tritlab
from tritlab import cli
from tritlab.bags.example import synthetic_films
from tritlab.laps.example import synthetic_laps

RANDOM = np.random.default_rng(0)


@cache
def arrays(count: int, classes: int = 10) -> str:
    x = RANDOM.integers(256, size=(count, 28, 28), dtype=np.uint8)
    np.savez(path := f"set-{count}-{classes}.npz", x=x, y=np.arange(count) % classes)
    return path


@cache
def table(rows: int, columns: int = 20) -> str:
    frame = pd.DataFrame(RANDOM.normal(size=(rows, columns)).round(4)).add_prefix("x")
    frame.assign(label=np.where(frame["x0"] > frame["x1"] ** 2, "a", "b")).to_csv(
        path := f"t-{rows}-{columns}.csv", index=False
    )
    return path


def images(count: int) -> str:
    paths = [f"{index}.png" for index in range(count)]
    for path in paths:
        Image.fromarray(RANDOM.integers(256, size=(64, 64), dtype=np.uint8)).save(path)
    return " ".join(paths)


@cache
def program(thousands: int = 220, depth: int = 0) -> str:
    """Return a CNN of about so many thousand weights, or with `depth` a perceptron."""
    network = tritlab.nets.mlp(64, depth=depth) if depth else tritlab.nets.cnn(round((thousands / 0.85) ** 0.5))
    x = torch.rand(4, 1, 28, 28)
    tritlab.compile(tritlab.quantize(network, x), x).save(path := f"m-{thousands}-{depth}.trit")
    return path


@cache
def bags(count: int) -> str:
    films = synthetic_films(count // 4)
    parts = zip(films.names, films.labels, films.bags, strict=True)
    frame = pd.concat(rows.assign(bag=name, label=label) for name, label, rows in parts)
    frame.rename(columns={"format": "level"}).to_csv(path := f"bags-{count}.csv", index=False)
    return path


@cache
def laps(count: int) -> str:
    driven, scores = synthetic_laps(count)
    parts = (
        lap.assign(lap=at, score=scores["balance"][at], distance=3000 * lap.index) for at, lap in enumerate(driven)
    )
    pd.concat(parts).round(6).to_csv(path := f"laps-{count}.csv", index=False)
    return path


@cache
def fitted(kind: str, data: str) -> str:
    options = "--no-cv" if kind == "laps" else ""
    call(f"{kind} fit {data} --out model.{kind} {options}")
    return f"model.{kind}"


ONCE = "--set epochs=1 --set network.width=8"
MLP = "--set network.name=mlp --set network.width=32"
ROWS: list[tuple[str, str, int, Callable[[int], str]]] = [
    ("train", "images", 3000, lambda n: f"mnist --data {arrays(n)} {ONCE}"),
    ("train", "classes", 30, lambda n: f"mnist --data {arrays(3000, n)} {ONCE}"),
    ("train", "epochs", 10, lambda n: f"digits {MLP} --set epochs={n}"),
    ("train", "layers", 4, lambda n: f"digits {MLP} --set epochs=2 --set network.options.depth={n}"),
    ("train", "rows", 5000, lambda n: f"table --data {table(n)} {ONCE}"),
    ("train", "columns", 300, lambda n: f"table --data {table(500, n)} {ONCE}"),
    ("compare", "seeds", 1, lambda n: f"digits {MLP} --set epochs=1 --seeds {n} --out compare-{n}"),
    ("run", "arrays", 10_000, lambda n: f"{program()} {arrays(n)} --json"),
    ("run", "image files", 300, lambda n: f"{program()} {images(n)}"),
    ("eval", "inputs", 10_000, lambda n: f"{program()} --data {arrays(n)}"),
    ("export --to onnx", "thousand weights", 1400, lambda n: f"{program(n)} --out m.onnx"),
    ("export --to qonnx", "layers", 10, lambda n: f"{program(depth=n)} --out q.onnx"),
    ("export --to c", "thousand weights", 1400, lambda n: f"{program(n)} --out c"),
    ("export --to c", "layers", 10, lambda n: f"{program(depth=n)} --out c"),
    ("bench", "thousand weights", 1400, lambda n: f"{program(n)} --peer none --batch 1 --threads 1 --rounds 1"),
    ("analyze", "layers", 10, lambda n: f"{program(depth=n)} --target cortex-m4 --report a.html"),
    ("bags fit", "bags", 300, lambda n: f"{bags(n)} --report b.html"),
    ("bags predict", "bags", 100, lambda n: f"{fitted('bags', bags(300))} {bags(n)} --explain --out a.xlsx"),
    ("bags cv", "bags", 100, lambda n: f"{bags(n)} --folds 2"),
    ("laps fit", "laps", 20, lambda n: f"{laps(n)} --no-cv --out l.laps"),
    ("laps cv", "laps", 20, lambda n: f"{laps(n)} --folds 2"),
    ("laps explain", "laps", 20, lambda n: f"{fitted('laps', laps(20))} {laps(n)}"),
    ("theory approximate", "cells", 100_000, lambda n: f"--epsilon {2.12 / n**0.5}"),
    ("theory cover", "points", 1000, lambda n: f"{n} {n // 2} --json"),
    ("theory separable", "rows", 500, lambda n: table(n, 5)),
    ("theory learners", "rows", 300, lambda n: table(n, 5)),
    ("theory curvature", "examples", 130, lambda n: f"--examples {n} --brief"),
    ("theory prune", "examples", 130, lambda n: f"--examples {n}"),
]


def call(line: str) -> None:
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        try:
            cli.main(line.split())
        except SystemExit as stop:
            if stop.code:
                raise RuntimeError(f"tritlab {line:.200} failed") from stop


def megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1000


def measure(line: str) -> tuple[float, float]:
    """Return the seconds of processor time, and the megabytes that are added at the peak."""
    ctypes.CDLL(None).malloc_trim(0)  # or the fork would reuse freed memory unseen
    if not os.fork():
        try:
            Path("/proc/self/clear_refs").write_text("5")  # resets the peak
            before = megabytes("VmRSS")
            call(line)
            Path("peak").write_text(str(megabytes("VmHWM") - before))
        finally:
            os._exit(0)
    _, _, usage = os.wait3(0)
    peak = float(Path("peak").read_text())
    Path("peak").unlink()
    return usage.ru_utime + usage.ru_stime, peak


def main() -> None:
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        print("| command | usual size | time | at ten times | added memory | at ten times |\n|---|---|--:|--:|--:|--:|")
        for command, what, size, arguments in ROWS:
            if all(word in f"{command} {what}" for word in sys.argv[1:]):
                call(f"{command} {arguments(size)}".replace("compare-", "first-"))
                (time, memory), (more_time, more_memory) = (
                    measure(f"{command} {arguments(n)}") for n in (size, 10 * size)
                )
                cells = f"{time:.2f} s | {more_time / time:.1f}× | {memory:.0f} MB | {more_memory / memory:.1f}×"
                print(f"| `{command}` | {size:,} {what} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
