"""The recipes regress, segment, detect and keywords on public sets, each beside its float baseline.

TRITLAB_DATA=FOLDER OMP_NUM_THREADS=1 python benchmarks/tasks.py runs/tasks [CASE ...]
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tarfile
from pathlib import Path
from typing import Any

import pandas as pd
from sklearn import datasets

import tritlab
from tritlab.analysis.estimates import program_footprint
from tritlab.cli.output import duration, print_table, size
from tritlab.lab.tasks import metrics

DATA = Path(os.environ.get("TRITLAB_DATA", "data"))


def diabetes(folder: Path) -> list[Any]:
    datasets.load_diabetes(as_frame=True, scaled=False).frame.to_csv(folder / "diabetes.csv", index=False)
    return ["regress", "--data", folder / "diabetes.csv"]


def friedman(folder: Path) -> list[Any]:
    x, y = datasets.make_friedman1(5000, noise=1, random_state=1)
    pd.DataFrame(x).add_prefix("x").assign(target=y).to_csv(folder / "friedman.csv", index=False)
    return ["regress", "--data", folder / "friedman.csv"]


def spoken_digits(folder: Path) -> list[Any]:
    """Sort the recordings into folders. Takes 0 to 4 are the set's own test part."""
    with tarfile.open(DATA / "spoken_digits" / "recordings.tar.xz") as archive:
        for member in archive:
            if member.name.endswith(".wav") and (file := archive.extractfile(member)):
                digit, _, take = Path(member.name).stem.split("_")
                place = folder / "digits" / ("test" if int(take) < 5 else "train") / digit
                place.mkdir(parents=True, exist_ok=True)
                (place / Path(member.name).name).write_bytes(file.read())
    return ["keywords", "--data", folder / "digits"]


CASES = {
    "diabetes": diabetes,
    "friedman": friedman,
    "camvid": lambda _: ["segment", "--data", DATA / "camvid", "--ignore", "11"],
    "blood_cells": lambda _: ["detect", "--data", DATA / "blood_cells"],
    "spoken_digits": spoken_digits,
}


def trained(arguments: list[Any], out: Path) -> dict[str, Any]:
    """Return a run's result and its processor time. A finished run is not repeated."""
    kept = out.with_suffix(".json")
    if not kept.exists():
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        command = [sys.executable, "-m", "tritlab", "train", *arguments, "--out", out, "--device", "cpu", "--json"]
        result = json.loads(subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE).stdout)
        kept.write_text(
            json.dumps(result | {"seconds": sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before})
        )
    return dict(json.loads(kept.read_text()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    given, rows = parser.parse_args(), []
    given.folder.mkdir(parents=True, exist_ok=True)
    for name in given.cases or CASES:
        arguments = CASES[name](given.folder)
        ours = trained(arguments, given.folder / name)
        baseline = trained([*arguments, "--set", "quantize.method=float"], given.folder / f"{name}-float")
        metric = metrics.of_result(ours)
        assert metric
        scores = [metric.shown(result[f"test_{metric.key}"]) for result in (ours, baseline)]
        device = program_footprint(tritlab.load(given.folder / name / "model.trit"), "float32")
        sizes = ours["model_bytes"], ours["float_bytes"], device.flash_bytes, device.ram_bytes
        rows.append(
            [name, metric.title, *scores, str(ours["mismatches"]), *map(size, sizes), duration(ours["seconds"])]
        )
    print_table(
        ["set", "metric", "program", "float", "mismatches", "file", "float32", "flash", "RAM", "training"], rows
    )


if __name__ == "__main__":
    main()
