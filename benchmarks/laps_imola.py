"""The model of driving perceptions on 42 real laps of Imola: a planted cause, few laps, shuffled labels, and `pace`.

TRITLAB_DATA names the folder of the sets. Run: python benchmarks/laps_imola.py planted|few|shuffled|pace
"""

import argparse
import os
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from tritlab.cli.output import print_table
from tritlab.laps import PerceptionClassifier, read, results
from tritlab.laps.evaluation import cross_validate
from tritlab.laps.training import PRESETS

CHANNELS = ["speed", "throttle", "brake", "rpm", "steering", "gear", "lat_acc", "long_acc", "vert_acc", "yaw_rate"]

# The thesis' model in a tenth of the time: only its last stage, which sees the scores, keeps the thesis' schedule.
PRESETS["thesis-batched"] = replace(PRESETS["default"], classifier=PRESETS["thesis"].classifier)


def plant(
    laps: list[pd.DataFrame], channel: str, rng: np.random.Generator
) -> tuple[list[pd.DataFrame], np.ndarray, range]:
    """Shift a channel, in a random half of the laps, by twice its deviation between laps at each waypoint of a stretch.

    The stretch is drawn among those where the laps differ at most waypoints: elsewhere the shift would be zero.
    """
    deviation = np.std([lap[channel] for lap in laps], axis=0, ddof=1)
    length = len(deviation) // 20
    differing = np.lib.stride_tricks.sliding_window_view(deviation > 1e-9, length).mean(axis=1) > 0.5
    start = rng.choice(np.flatnonzero(differing))
    shift = np.zeros(len(deviation))
    shift[start : start + length] = rng.choice([-2, 2]) * deviation[start : start + length]
    labels = rng.permutation(len(laps)) % 2
    shifted = [lap.assign(**{channel: lap[channel] + label * shift}) for lap, label in zip(laps, labels, strict=True)]
    return shifted, labels, range(start, start + length)


def planted(laps: list[pd.DataFrame], sheet: pd.DataFrame, arguments: argparse.Namespace) -> None:
    rng, rows, hits = np.random.default_rng(arguments.seed), [], []
    for channel in CHANNELS * arguments.rounds:
        shifted, labels, stretch = plant(laps, channel, rng)
        model = PerceptionClassifier(arguments.preset).fit(shifted, labels)
        rows.append([channel, f"{stretch.start} to {stretch.stop - 1}"])
        hits.append([])
        for method in ("score", "thesis"):
            heatmap = model.explain(shifted, method=method)
            first, peak = heatmap.sum().idxmax(), int(heatmap.sum(axis=1).argmax())
            rows[-1].append(f"{first} at {peak}")
            hits[-1].append([first == channel, peak in stretch, first == channel and peak in stretch])
    print_table(["shifted", "waypoints", "attribution", "the thesis' map"], rows, text_columns=4)
    print()
    totals = zip(("attribution", "the thesis' map"), np.sum(hits, axis=0), strict=True)
    header = [f"of {len(rows)} placements", "channel first", "peak in the stretch", "both"]
    print_table(header, [[name, *map(str, counts)] for name, counts in totals])


def outing(laps: list[pd.DataFrame], sheet: pd.DataFrame, rng: np.random.Generator) -> list[pd.DataFrame]:
    """Return 12, 14 or 16 laps of like pace, with 16 channels: their own ten, and six of other such laps."""
    pool = np.argsort(sheet["lap_time_s"].to_numpy())[slice(*rng.choice([(0, 18), (14, 38)]))]
    own, others = (rng.choice(pool, count, replace=False) for count in [rng.choice([12, 14, 16])] * 2)
    borrowed = list(rng.choice(CHANNELS, 6, replace=False))
    return [laps[a][CHANNELS].join(laps[b][borrowed].add_prefix("other ")) for a, b in zip(own, others, strict=True)]


def few(laps: list[pd.DataFrame], sheet: pd.DataFrame, arguments: argparse.Namespace) -> None:
    """Shift half of an outing's laps over 2.5% to 10% of the track, by deviations of that stretch's mean."""
    rng, rows = np.random.default_rng(arguments.seed), []
    for shift in 0, 3, 10:
        counts = []
        while len(counts) < 10 * arguments.rounds:
            some, length = outing(laps, sheet, rng), rng.choice([10, 20, 20, 30, 40])
            channel, start = rng.choice(some[0].columns), rng.integers(400 - length)
            values, labels = np.array([lap[channel] for lap in some]), rng.permutation(len(some)) % 2
            if (deviation := values[:, start : start + length].mean(axis=1).std(ddof=1)) < 0.01 * values.std():
                continue
            values[:, start : start + length] += labels[:, None] * shift * deviation * rng.choice([-1, 1])
            some = [lap.assign(**{channel: own}) for lap, own in zip(some, values, strict=True)]
            found = cross_validate(
                PerceptionClassifier(arguments.preset), some, pd.DataFrame({"half": labels}), folds=7
            )
            score = results.validation(found, None, some)["scores"]["half"]
            is_named = any(
                first["channel"] == channel and first["from"] * 399 < start + length and start <= first["to"] * 399
                for first in score["findings"][:1]
            )
            right = [method["right"] for method in score["methods"][:2]]
            counts.append([len(some), *right, score["better_than_chance"], is_named])
        total, ours, linear, said, named = np.sum(counts, axis=0)
        rows.append([str(shift), f"{ours / total:.1%}", f"{linear / total:.1%}", str(said), str(named)])
    header = ["shift", "laps right", "linear", f"better than chance, of {len(counts)}", "channel and place first"]
    print_table(header, rows)


def shuffled(laps: list[pd.DataFrame], sheet: pd.DataFrame, arguments: argparse.Namespace) -> None:
    rng = np.random.default_rng(arguments.seed)
    shifted, labels, _ = plant(laps, "yaw_rate", rng)
    model = PerceptionClassifier(arguments.preset)
    # One run for each, so that the folds are stratified by that very label, as with `tritlab laps cv --shuffle`.
    outcomes = [
        cross_validate(model, shifted, pd.DataFrame({"half": given}), sheet["driver"]).outcomes[0]
        for given in [labels, *(rng.permutation(labels) for _ in range(10 * arguments.rounds))]
    ]
    rows = []
    for name, some in {"true": outcomes[:1], "shuffled": outcomes[1:]}.items():
        shares, said = [one.methods[0]["accuracy"] for one in some], sum(one.better_than_chance for one in some)
        rows.append([name, *(f"{pick(shares):.1%}" for pick in (np.mean, min, max)), f"{said} of {len(some)}"])
    print_table(["labels", "mean accuracy", "least", "most", "reported as better than chance"], rows)


def pace(laps: list[pd.DataFrame], sheet: pd.DataFrame, arguments: argparse.Namespace) -> None:
    model, rows = PerceptionClassifier(arguments.preset), []
    for seed in range(arguments.seed, arguments.seed + arguments.rounds):
        start = time.process_time()
        methods = cross_validate(model, laps, sheet[["pace"]], sheet["driver"], seed=seed).outcomes[0].methods
        rows.append([str(seed), *(str(row["right"]) for row in methods), f"{time.process_time() - start:.1f}"])
    print_table([f"right of {len(laps)}, by seed", *(row["method"] for row in methods), "CPU seconds"], rows)


def main() -> None:
    tests = {"planted": planted, "few": few, "shuffled": shuffled, "pace": pace}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("test", choices=tests)
    parser.add_argument("--preset", choices=PRESETS, default="default")
    parser.add_argument("--seed", type=int, default=0, help="draws the placements, or the folds of pace")
    parser.add_argument("--rounds", type=int, default=1, help="repeats the test, with new draws")
    arguments = parser.parse_args()
    if "TRITLAB_DATA" not in os.environ:
        parser.error("set TRITLAB_DATA to the folder that holds laps_imola")
    folder = Path(os.environ["TRITLAB_DATA"], "laps_imola")
    laps = read(folder / "telemetry.csv.gz")
    sheet = pd.read_csv(folder / "laps.csv", index_col="lap").loc[[lap.attrs["lap"] for lap in laps]]
    tests[arguments.test](laps, sheet, arguments)


if __name__ == "__main__":
    main()
