"""Accuracy of the fingerprint rules and their baselines on five public bag sets, and "none of these".

TRITLAB_DATA names the folder of the sets. Run: python benchmarks/bags_accuracy.py [--seed N] [--few]
"""

import argparse
import os
from pathlib import Path

import numpy as np

from tritlab.bags import FingerprintClassifier, evaluation, read_bags
from tritlab.bags.files import BagSet
from tritlab.cli.output import print_table

# Each set's level column, and the columns that are not measurements.
SETS = {
    "japanese_vowels": (None, ["split"]),
    "daily_sports": ("level", []),
    "mice_protein": (None, ["genotype", "treatment", "behavior"]),
    "musk1": (None, []),
    "older_people": ("level", ["room", "antenna"]),
}


def with_few(name: str, data: BagSet, level: str | None, seed: int) -> list[list[str]]:
    """Return a row for one and for two training bags a class: each method's accuracy over five draws, on the rest."""
    rng, rows, labels = np.random.default_rng(seed), [], data.labels
    methods = [FingerprintClassifier(level), *list(evaluation.rivals(level).values())[:2]]
    for count in 1, 2:
        right, sure = [[] for _ in methods], []
        for _ in range(5):
            train = np.concatenate(
                [rng.permutation(np.flatnonzero(labels == one))[:count] for one in np.unique(labels)]
            )
            test = rng.permutation(np.setdiff1d(np.arange(len(labels)), train))[:100]
            for method, own in zip(methods, right, strict=True):
                shares = method.fit([data.bags[at] for at in train], labels[train]).predict_proba(
                    [data.bags[at] for at in test]
                )
                own += list(hits := method.classes_[shares.argmax(axis=1)] == labels[test])
                sure += list(hits[shares.max(axis=1) > 0.9]) if method is methods[0] else []
        rows.append([name, str(count), *(f"{100 * np.mean(own):.1f}" for own in right), f"{sum(sure)} of {len(sure)}"])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="shuffles the bags into five stratified folds")
    parser.add_argument("--false-alarm", type=float, default=0.05)
    parser.add_argument("--few", action="store_true", help="train on one and on two bags a class instead")
    arguments = parser.parse_args()
    if "TRITLAB_DATA" not in os.environ:
        parser.error("set TRITLAB_DATA to the folder that holds bags_japanese_vowels and the other sets")

    accuracies: dict[str, list[float]] = {}
    alarms, few = [], []
    for name, (level, ignore) in SETS.items():
        path = next(Path(os.environ["TRITLAB_DATA"], f"bags_{name}").glob("*.csv*"))
        data = read_bags(path, level=level, ignore=ignore)
        if arguments.few:
            few += with_few(name, data, level, arguments.seed)
            continue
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
        sure = []
        for train, test in splits:
            fitted = FingerprintClassifier(level).fit([data.bags[at] for at in train], data.labels[train])
            shares = fitted.predict_proba([data.bags[at] for at in test])
            sure += list((fitted.classes_[shares.argmax(axis=1)] == data.labels[test])[shares.max(axis=1) > 0.9])
        totals = [*totals, (sum(sure), len(sure))]
        alarms.append([name, *(f"{count / max(total, 1):.1%} ({count} of {total})" for count, total in totals)])

    if few:
        print_table(["set", "bags a class", "default rule", "forest", "logistic", "answers above 0.9 right"], few)
        return
    rows = [[method, *(f"{value:.1f}" for value in [*row, np.mean(row)])] for method, row in accuracies.items()]
    print_table(["percent of bags right", *SETS, "mean"], rows)
    print()
    print_table(
        ["one class withheld in turn", "its bags caught", "false alarms on known classes", "answers above 0.9 right"],
        alarms,
    )


if __name__ == "__main__":
    main()
