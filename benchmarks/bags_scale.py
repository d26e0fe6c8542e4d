"""Time and memory of fitting the fingerprint classifier on synthetic tables of 20 columns.

Run: python benchmarks/bags_scale.py [--large]
"""

import argparse
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd

from tritlab.bags import FingerprintClassifier, read_bags
from tritlab.cli.output import print_table

COLUMNS = [f"x{index}" for index in range(20)]

# rows, bags, classes, levels, share of empty cells, rule
CASES = [
    (100_000, 100, 4, 4, 0, "blend"),
    (1_000_000, 1_000, 4, 4, 0, "blend"),
    (1_000_000, 100, 4, 1, 0, "blend"),
    (1_000_000, 10_000, 4, 4, 0, "blend"),
    (1_000_000, 1_000, 10, 10, 0, "blend"),
    (1_000_000, 1_000, 4, 4, 0.01, "blend"),
    (1_000_000, 1_000, 4, 4, 0, "thesis"),
]
LARGE = (10_000_000, 10_000, 4, 4, 0, "blend")
READ_ROWS = 1_000_000


def synthetic(rows: int, count: int, classes: int, levels: int, empty: float) -> tuple[list[pd.DataFrame], np.ndarray]:
    random = np.random.default_rng(0)
    centres = random.normal(0, 0.3, (classes, levels, len(COLUMNS)))
    names = pd.array([f"level {index}" for index in range(levels)])
    labels = np.arange(count) % classes
    bags = []
    for label in labels:
        level = random.integers(levels, size=rows // count)
        values = random.normal(centres[label, level])
        values[random.random(values.shape) < empty] = np.nan
        bags.append(pd.DataFrame(values, columns=COLUMNS).assign(level=names[level]))
    return bags, labels


def measure(rows: int, count: int, classes: int, levels: int, empty: float, rule: str) -> list[str]:
    bags, labels = synthetic(rows, count, classes, levels, empty)
    model = FingerprintClassifier("level", rule=rule)
    times = []
    for _ in range(3):
        start = time.perf_counter()
        model.fit(bags, labels)
        times.append(time.perf_counter() - start)
    tracemalloc.start()
    model.fit(bags, labels)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    table = rows * len(COLUMNS) * 8
    shape = [f"{value:,}" for value in (rows, count, classes, levels)]
    return [rule, *shape, f"{empty:.0%}", f"{min(times):.2f}", f"{peak / table:.2f}"]


def measure_reading() -> list[list[str]]:
    bags, labels = synthetic(READ_ROWS, READ_ROWS // 1000, 4, 4, 0)
    table = pd.concat(bag.round(4).assign(bag=index, label=labels[index]) for index, bag in enumerate(bags))
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for name, write in (("table.csv", table.to_csv), ("table.parquet", table.to_parquet)):
            path = Path(folder, name)
            write(path, index=False)
            start = time.perf_counter()
            read_bags(path, level="level")
            rows.append([name, f"{time.perf_counter() - start:.1f}"])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--large", action="store_true", help="add ten million rows, which takes about 5 GB")
    cases = [*CASES, LARGE] if parser.parse_args().large else CASES
    header = ["rule", "rows", "bags", "classes", "levels", "empty", "seconds, best of 3", "peak allocated / table"]
    print_table(header, [measure(*case) for case in cases])
    print()
    print_table([f"reading {READ_ROWS:,} rows", "seconds"], measure_reading())
    print("torch was imported" if "torch" in sys.modules else "torch was not imported")


if __name__ == "__main__":
    main()
