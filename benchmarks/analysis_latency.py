"""Predicted against measured latency on this machine, for networks that the calibration has not seen.

python -m benchmarks.analysis_latency [--programs FOLDER]
"""

import argparse
import statistics
import time
from functools import partial
from pathlib import Path

from tritlab.analysis import estimates, host
from tritlab.bench.samples import sample_input
from tritlab.bench.timing import interleave
from tritlab.cli.output import duration, print_table

from .analysis_networks import LARGE, SMALL, programs, real_programs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--programs", type=Path, default=Path("runs/analysis"), help="where to keep the programs")
    folder = parser.parse_args().programs
    named = dict(programs(SMALL + LARGE, folder)) | dict(real_programs(folder))

    start = time.perf_counter()
    device = host.recalibrate()
    print(f"{device.name}: calibrated in {duration(time.perf_counter() - start)}\n")
    calls = {name: partial(program.run, sample_input(program, 1), threads=1) for name, program in named.items()}
    rows, errors = [], []
    for name, times in interleave(calls, 4, 0, lambda: None).items():
        predicted, measured = estimates.program_timing(named[name], device, "float32").seconds, statistics.median(times)
        errors.append(abs(predicted / measured - 1))
        rows.append([name, duration(predicted), duration(measured), f"{predicted / measured - 1:+.0%}"])
    print_table(["network", "predicted", "measured", "error"], rows)
    print(f"\nThe median error is {statistics.median(errors):.0%}, and the largest {max(errors):.0%}.")


if __name__ == "__main__":
    main()
