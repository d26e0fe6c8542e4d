"""The HTML reports: of a trained model, with or without its cross-validation, and of new bags."""

import math
from typing import Any

import numpy as np

from tritlab.bags import figures, results
from tritlab.bags.classifier import FingerprintClassifier
from tritlab.bags.clouds import level_name
from tritlab.bags.files import BagSet
from tritlab.disk import StrPath
from tritlab.report import write_page

_LEVELS = 60
_BAGS = 12
_LEVELS_OF_A_BAG = 4
_CLASSES_OF_A_BAG = 4


def write_model_page(
    path: StrPath, source: str, model: FingerprintClassifier, data: BagSet, result: dict[str, Any]
) -> None:
    """Write each level's clouds and ellipses, under the cross-validation if `result` holds one."""
    names, classes = list(map(str, model.schema_.columns)), range(len(model.classes_))
    labels = np.searchsorted(model.classes_, np.asarray(data.labels))
    clouds = model.schema_.clouds(data.bags)
    pictures = []
    for key in sorted(sorted(model.levels_, key=lambda key: -len(clouds[key].rows))[:_LEVELS]):
        cloud = clouds[key]
        parts = {label: cloud.select(labels[cloud.bags] == label) for label in classes}
        points: dict[int | None, np.ndarray] = {
            label: part.values[part.rows] for label, part in parts.items() if len(part)
        }
        caption = f"{len(cloud.rows):,} rows of {len(cloud):,} bags"
        pictures.append((level_name(key), caption, figures.draw_level(model.levels_[key], names, classes, points)))
    title = f"Fingerprints of {source}"
    write_page(path, __package__, "model.html", title=title, legend=_legend(model), pictures=pictures, result=result)


def write_prediction_page(
    path: StrPath, source: str, model: FingerprintClassifier, data: BagSet, answers: list[dict[str, Any]]
) -> None:
    """Write all answers, and the reasons and clouds of the bags that most need a look."""
    names = list(map(str, model.schema_.columns))
    doubtful = sorted(
        range(len(answers)),
        key=lambda at: (
            not answers[at]["none_of_these"],
            not answers[at]["sure_but_untypical"],
            answers[at]["probability"],
        ),
    )
    details = []
    for at in sorted(doubtful[:_BAGS]):
        bag, answer = data.bags[at], answers[at]
        why = answer.get("explanation") or (results.reasons(model, bag) if len(model.classes_) > 1 else None)
        ranked = np.argsort([-share for share in answer["probabilities"].values()], kind="stable")
        likeliest = ranked[:_CLASSES_OF_A_BAG]
        clouds = {key: cloud for key, cloud in model.schema_.clouds([bag]).items() if key in model.levels_}
        terms = why["terms"] if why else []
        rank = {name: place for place, name in enumerate(dict.fromkeys(term["level"] for term in terms))}
        pictures = []
        for key in sorted(clouds, key=lambda key: rank.get(level_name(key), 0))[:_LEVELS_OF_A_BAG]:
            rows = next(clouds[key].groups())
            picture = figures.draw_level(model.levels_[key], names, likeliest.tolist(), {None: rows})
            pictures.append((level_name(key), f"{len(rows):,} rows", picture))
        details.append(answer | {"why": why, "pictures": pictures})
    values = {"legend": _legend(model), "answers": answers, "details": details, "false_alarm": model.false_alarm}
    values["summary"] = results.summary(answers)
    write_page(path, __package__, "prediction.html", title=f"Classes of {source}", plus_minus=plus_minus, **values)


def plus_minus(mean: float | None, std: float | None) -> str:
    """Return a mean to the second digit of its deviation, so that 10000.012 and 10000.019 stay apart."""
    if mean is None or std is None:
        return "–"
    if std <= 1e-12 * abs(mean):
        return f"{mean:.10g}"
    decimals = max(0, 1 - math.floor(math.log10(std)))
    return f"{mean:.{decimals}f} ± {std:.{decimals}f}"


def _legend(model: FingerprintClassifier) -> list[tuple[Any, str]]:
    return [(label, figures.colour(index)) for index, label in enumerate(model.classes_.tolist())]
