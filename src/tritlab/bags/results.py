"""What the commands print and the pages show, as plain values that JSON can hold."""

import json
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.base import clone

from tritlab.bags import evaluation
from tritlab.bags.classifier import NONE_OF_THESE, FingerprintClassifier
from tritlab.bags.clouds import level_name
from tritlab.bags.evaluation import Share
from tritlab.bags.files import BagSet

_RULE_NAMES = {"blend": "fingerprint, default rule", "thesis": "fingerprint, the thesis' rule"}
_RULE_NAMES["multiple-instance"] = "the multiple-instance rule"
_SURE, _UNTYPICAL = 0.9, 0.05


def describe(model: FingerprintClassifier, data: BagSet) -> dict[str, Any]:
    """Return what a model was trained on."""
    columns = model.schema_.columns
    used = {at for level in model.levels_.values() for at in level.scaler.columns}
    return {
        "rule": model.rule,
        "bags": len(data.bags),
        "rows": sum(map(len, data.bags)),
        "classes": {label: int(np.sum(data.labels == label)) for label in model.classes_.tolist()},
        "level_columns": model.schema_.levels,
        "levels": [level_name(key) for key in model.levels_],
        "columns": [name for at, name in enumerate(columns) if at in used],
        "constant_columns": [name for at, name in enumerate(columns) if at not in used],
        "false_alarm": model.false_alarm,
        "catch_rate": model.catch_rate_,
        "empty_cells": sum(int(np.isnan(bag[columns].to_numpy()).sum()) for bag in data.bags),
    }


def predictions(model: FingerprintClassifier, data: BagSet) -> list[dict[str, Any]]:
    """Return each bag's answer, nearest class, probabilities and typicality."""
    logits, typicality, _ = model._assess(*model._begin_predict(data.bags))
    alarms, classes = model._alarms(typicality), model.classes_.tolist()
    known = len(model.calibration_.known)
    return [
        {
            "bag": name,
            "rows": len(bag),
            "answer": NONE_OF_THESE if alarm else classes[shares.argmax()],
            "none_of_these": bool(alarm),
            "nearest": classes[shares.argmax()],
            "probability": float(shares.max()),
            "typicality": float(typical) if known else None,
            "sure_but_untypical": bool(
                not alarm and known and shares.max() >= _SURE and typical <= max(_UNTYPICAL, 1 / (known + 1))
            ),
            "probabilities": dict(zip(classes, shares.tolist(), strict=True)),
        }
        for name, bag, shares, typical, alarm in zip(
            data.names, data.bags, softmax(logits, axis=1), typicality, alarms, strict=True
        )
    ]


def summary(answers: list[dict[str, Any]]) -> list[tuple[str, str]]:
    """Return the lines that head the answers: how many of each there are, and which need a look."""
    counts = Counter(str(answer["answer"]) for answer in answers)
    flagged = [str(answer["bag"]) for answer in answers if answer["sure_but_untypical"]]
    unsure = sum(answer["probability"] < _SURE and not answer["none_of_these"] for answer in answers)
    lines = [
        ("bags", f"{len(answers):,}"),
        ("answers", listed([f"{answer} ({count})" for answer, count in counts.most_common()])),
        ("unsure", f"{unsure:,} under {_SURE:.0%}" if unsure else ""),
        ("sure but untypical", f"{listed(flagged)}: perhaps of no known class" if flagged else ""),
    ]
    return [(name, text) for name, text in lines if text]


def listed(names: list[Any]) -> str:
    """Return the first ten names with commas between, and a count of the rest."""
    return ", ".join(map(str, names[:10])) + (f" and {len(names) - 10} more" if len(names) > 10 else "")


def reasons(model: FingerprintClassifier, bag: pd.DataFrame) -> dict[str, Any]:
    """Return a bag's explanation: the rival class, and the terms from the largest in size to the smallest."""
    table = model.explain(bag)
    terms = table.sort_values("evidence", key=abs, ascending=False)
    return {"rival": table.attrs["rival"], "terms": json.loads(terms.to_json(orient="records", double_precision=15))}


def why(explanation: dict[str, Any]) -> str:
    """Return one line with the three terms of an explanation that speak most against the rival class."""
    terms = [term for term in explanation["terms"] if (term["evidence"] or 0) > 0]
    parts = []
    for term in terms[:3]:
        place = term["column"] if term["level"] in ("", "all rows") else f"{term['column']} in {term['level']}"
        parts.append(f"{place} {term['evidence']:+.1f}")
    return f"not {explanation['rival']}: {', '.join(parts) or 'no single term speaks against it'}"


def answer_frame(answers: list[dict[str, Any]]) -> pd.DataFrame:
    """Return the table that `predict --out` writes, with a row for each bag."""
    records = []
    for answer in answers:
        record = {name: answer[name] for name in ("bag", "answer", "nearest", "probability", "typicality", "rows")}
        if "explanation" in answer:
            record["why"] = why(answer["explanation"])
        records.append(record | {f"p({label})": share for label, share in answer["probabilities"].items()})
    return pd.DataFrame(records).astype({"answer": str})


def cross_validation(
    model: FingerprintClassifier,
    data: BagSet,
    folds: int,
    seed: int,
    baselines: bool,
    on_progress: Callable[[int, int, str], None],
) -> dict[str, Any]:
    """Return the accuracy of `model`, beside the other rule and the baselines, and its mistakes."""
    labels = np.asarray(data.labels)
    splits = evaluation.stratified(labels, folds, seed)
    rules = [model.rule, *(rule for rule in ("blend", "thesis") if baselines and rule != model.rule)]
    methods = {_RULE_NAMES[rule]: clone(model).set_params(rule=rule, false_alarm=None) for rule in rules}
    if baselines:
        methods |= evaluation.rivals(model.level)
    withheld = None if model.false_alarm is None else evaluation.withhold_each_class(model, data.bags, labels, splits)
    answers: dict[str, np.ndarray] = {}
    for name, method in methods.items():
        on_progress(len(answers), len(methods), "cross-validating")
        answers[name] = evaluation.held_out_answers(method, data.bags, labels, splits).to_numpy()
    on_progress(len(methods), len(methods), "cross-validating")
    own, classes = answers[_RULE_NAMES[model.rule]], np.unique(labels).tolist()
    return {
        "folds": len(splits),
        "seed": seed,
        "accuracy": Share.of(own == labels).rate,
        "methods": [{"method": name} | _share(Share.of(given == labels)) for name, given in answers.items()],
        "confusion": {
            truth: {said: int(np.sum(own[labels == truth] == said)) for said in classes} for truth in classes
        },
        "mistakes": [
            {"bag": data.names[at], "label": str(labels[at]), "answer": str(own[at])}
            for at in np.flatnonzero(own != labels)
        ],
        "withheld": [
            {"class": label, "caught": _share(caught), "false_alarms": _share(false)}
            for label, (caught, false) in (withheld or {}).items()
        ],
    }


def _share(share: Share) -> dict[str, Any]:
    return {"count": share.count, "total": share.total, "rate": share.rate, "interval": share.interval}
