"""The HTML reports: of a cross-validation, and of the laps that a model explains."""

from typing import Any

import numpy as np

from tritlab.disk import StrPath
from tritlab.laps import figures, results
from tritlab.laps.attribution import Maps
from tritlab.laps.channels import Layout
from tritlab.laps.classifier import PerceptionClassifier
from tritlab.laps.evaluation import Outcome, Validation
from tritlab.report import embed, plot_style, write_page

_LAPS, _TRACED = 6, 2


def write_validation_page(path: StrPath, found: Validation, result: dict[str, Any]) -> None:
    """Write each score's accuracy, and the maps of the held-out laps."""
    sections = []
    with plot_style():
        for outcome in found.outcomes:
            name = outcome.scale.name
            pictures = _pictures(found.layout, found.values, Maps.mean(outcome.folds), result["scores"][name])
            findings = result["scores"][name]["findings"][:_TRACED] if outcome.better_than_chance else []
            pictures["traces"] = [
                embed(figures.traces(found.layout, found.values, _groups(outcome), one)) for one in findings
            ]
            sections.append({"name": name, "tested": result["scores"][name], "answers": None, "laps": []} | pictures)
    _write(path, f"Scores of {result['source']}", result, sections)


def write_explanation_page(
    path: StrPath, model: PerceptionClassifier, values: np.ndarray, parts: dict[str, np.ndarray], result: dict[str, Any]
) -> None:
    """Write each lap's answers, the maps of all laps together, and the contributions of the most unusual ones."""
    sections = []
    with plot_style():
        for name, score in result["scores"].items():
            maps = Maps.of(model._network, values, model._kind(name))
            unusual = np.sort(np.argsort(-np.abs(parts[name].sum(axis=(1, 2))))[:_LAPS])
            limit = float(np.abs(parts[name][unusual]).max()) or 1.0
            laps = []
            for at in unusual:
                answer = score["answers"][at]
                laps.append((answer, embed(figures.heatmap(model._layout, parts[name][at], "", limit))))
            section = {"name": name, "tested": score["validation"], "answers": score["answers"], "laps": laps}
            section["towards"] = score["towards"]
            sections.append(section | _pictures(model._layout, values, maps, score["validation"]))
    _write(path, f"Predicted scores of {result['source']}", result, sections)


def _groups(outcome: Outcome) -> dict[str, np.ndarray]:
    """Return the laps of each class; or, of a score with an order, those of the higher half and of the lower."""
    truth, words = outcome.truth, [results.shown(value) for value in outcome.scale.values]
    if not outcome.scale.ordered:
        return {word: truth == at for at, word in enumerate(words)}
    cut = min(range(1, len(words)), key=lambda at: abs(np.mean(truth[truth >= 0] >= at) - 0.5))
    higher, lower = (f"scored {' to '.join(dict.fromkeys([part[0], part[-1]]))}" for part in (words[cut:], words[:cut]))
    return {higher: truth >= cut, lower: (truth >= 0) & (truth < cut)}


def _pictures(layout: Layout, values: np.ndarray, maps: Maps, tested: dict[str, Any] | None) -> dict[str, Any]:
    is_noise = bool(tested and not tested["better_than_chance"])
    return {
        "traces": [],
        "heatmap": embed(figures.heatmap(layout, maps.heatmap, "share of each waypoint and channel")),
        "track": layout.track.path and embed(figures.track_map(layout, maps.heatmap.sum(axis=1), is_noise)),
        "saliency": tested and embed(figures.saliency(tested)),
        "thesis": embed(figures.thesis_panels(layout, values, maps)),
    }


def _write(path: StrPath, title: str, result: dict[str, Any], sections: list[dict[str, Any]]) -> None:
    write_page(path, __package__, "report.html", title=title, result=result, sections=sections, results=results)
