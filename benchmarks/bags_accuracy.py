"""Accuracy of the fingerprint rules and their baselines on five public bag sets, and "none of these".

TRITLAB_DATA names the folder of the sets. Run: python benchmarks/bags_accuracy.py [--seed N]
"""

import argparse
import os
from pathlib import Path

import numpy as np

from tritlab.bags import FingerprintClassifier, evaluation, read_bags
from tritlab.cli.output import print_table

# Each set's level column, and the columns that are not measurements.
SETS = {
    "japanese_vowels": (None, ["split"]),
    "daily_sports": ("level", []),
    "mice_protein": (None, ["genotype", "treatment", "behavior"]),
    "musk1": (None, []),
    "older_people": ("level", ["room", "antenna"]),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="shuffles the bags into five stratified folds")
    parser.add_argument("--false-alarm", type=float, default=0.05)
    arguments = parser.parse_args()
    if "TRITLAB_DATA" not in os.environ:
        parser.error("set TRITLAB_DATA to the folder that holds bags_japanese_vowels and the other sets")

    accuracies: dict[str, list[float]] = {}
    alarms = []
    for name, (level, ignore) in SETS.items():
        path = next(Path(os.environ["TRITLAB_DATA"], f"bags_{name}").glob("*.csv*"))
        data = read_bags(path, level=level, ignore=ignore)
        if "split" in ignore:
            official = read_bags(path, label="split", ignore=["label"]).labels
            splits = [(np.flatnonzero(official == "train"), np.flatnonzero(official == "test"))]
        else:
            splits = evaluation.stratified(data.labels, 5, arguments.seed)
        methods = {
            "default rule": FingerprintClassifier(level),
            "the thesis' rule": FingerprintClassifier(level, rule="thesis"),
            "the thesis' rule, theta=0": FingerprintClassifier(level, rule="thesis", theta=0),
        } | evaluation.rivals(level)
        for method, estimator in methods.items():
            answers = evaluation.held_out_answers(estimator, data.bags, data.labels, splits)
            accuracies.setdefault(method, []).append(100 * np.mean(answers == data.labels[answers.index]))

        model = FingerprintClassifier(level, false_alarm=arguments.false_alarm)
        outcomes = evaluation.withhold_each_class(model, data.bags, data.labels, splits)
        totals = np.sum([[(share.count, share.total) for share in pair] for pair in outcomes.values()], axis=0)
        alarms.append([name, *(f"{count / total:.1%} ({count} of {total})" for count, total in totals)])

    rows = [[method, *(f"{value:.1f}" for value in [*row, np.mean(row)])] for method, row in accuracies.items()]
    print_table(["percent of bags right", *SETS, "mean"], rows)
    print()
    print_table(["one class withheld in turn", "its bags caught", "false alarms on known classes"], alarms)


if __name__ == "__main__":
    main()
