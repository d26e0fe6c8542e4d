"""What the commands find, as plain values for printing, for JSON and for the pages."""

from typing import Any

import numpy as np
import pandas as pd

from tritlab.laps import attribution, chance
from tritlab.laps.attribution import Maps
from tritlab.laps.channels import Layout, lap_name
from tritlab.laps.classifier import PerceptionClassifier
from tritlab.laps.evaluation import Outcome, Validation
from tritlab.laps.scales import Scale
from tritlab.laps.stages import WINDOW

_FINDINGS = 4
_LEAST_SHARE = 0.05
_LEAD = 0.05  # the p-value under which a place is worth a mention


def shown(value: Any) -> str:
    """Return a score as its sheet had it."""
    if value is None:
        return "–"
    return f"{value:g}" if isinstance(value, float) else str(value)


def describe(layout: Layout, preset: str, laps: int) -> dict[str, Any]:
    """Return what a model is given."""
    return {
        "laps": laps,
        "preset": preset,
        "waypoints": layout.waypoints,
        "track_length_m": layout.track.length if layout.track.length_unit == "m" else None,
        "states": [layout.channels[at] for at in layout.states],
        "controls": layout.controls,
    }


def facts(result: dict[str, Any]) -> list[tuple[str, str]]:
    """Return the lines that head a command's output."""
    length = f" of {result['track_length_m']:,.0f} m" if result["track_length_m"] else ""
    grouping = f", grouped by {result['group']}" if result.get("group") else ""
    lines = {
        "data": f"{result['source']}, with shuffled scores" if result.get("shuffled") else result["source"],
        "laps": f"{result['laps']}{length}, at {result['waypoints']} waypoints",
        "unscored": f"{result['unscored']} more, for the first stages" if result.get("unscored") else "",
        "states": ", ".join(result["states"]),
        "controls": ", ".join(result["controls"]) or "none",
        "preset": result["preset"],
        "folds": f"{result['folds']}{grouping}" if "folds" in result else "",
        "model": result.get("model", ""),
    }
    return [(name, text) for name, text in lines.items() if text]


def places(heatmap: np.ndarray) -> list[tuple[int, slice]]:
    """Return the channels and stretches that stand out of a heatmap: each peak, down to a quarter of its height."""
    windows = heatmap.reshape(-1, WINDOW, heatmap.shape[1]).sum(axis=1).clip(0)
    total, found = windows.sum(), []
    for _ in range(3 * _FINDINGS):
        peak, channel = np.unravel_index(windows.argmax(), windows.shape)
        low = np.flatnonzero(np.concatenate([[True], windows[:, channel] <= windows[peak, channel] / 4, [True]])) - 1
        start, stop = int(low[low < peak].max()) + 1, int(low[low > peak].min())
        if (mass := windows[start:stop, channel].sum()) > _LEAST_SHARE * total:
            found.append((mass, int(channel), slice(start * WINDOW, stop * WINDOW)))
        windows[start:stop, channel] = 0
    return [(channel, rows) for _, channel, rows in sorted(found, key=lambda place: -place[0])[:_FINDINGS]]


def _place(layout: Layout, channel: int, rows: slice) -> dict[str, Any]:
    start, stop = (row / (layout.waypoints - 1) for row in (rows.start, rows.stop - 1))
    where = f"{start:.0%} to {stop:.0%}"
    if layout.track.length and layout.track.length_unit == "m":
        where += f" ({round(start * layout.track.length, -1):,.0f} to {round(stop * layout.track.length, -1):,.0f} m)"
    return {"channel": layout.channels[channel], "from": start, "to": stop, "where": where}


def _direction(scale: Scale, truth: np.ndarray, traces: np.ndarray) -> str:
    """Say how laps' scores go with a channel over a stretch: with its level or its unrest, whichever is closer."""
    unrest = np.abs(np.diff(traces - np.median(traces, axis=0), axis=1)).mean(axis=1)
    ranks = pd.DataFrame({"score": truth, "higher values": traces.mean(axis=1), "more unrest": unrest})[truth >= 0]
    links = ranks.corr("spearman")["score"].drop("score").fillna(0)
    trait = links.abs().idxmax()
    if not scale.ordered or abs(links[trait]) < 0.2:
        return ""
    if len(scale.values) == 2:
        return f"{trait}, {shown(scale.values[int(links[trait] > 0)])}"
    return f"{trait}, {'higher' if links[trait] > 0 else 'lower'} score"


def validation(found: Validation, group: str | None, laps: list[pd.DataFrame]) -> dict[str, Any]:
    """Return the results of a cross-validation."""
    scores = {outcome.scale.name: _outcome(found, outcome, laps) for outcome in found.outcomes}
    return {"folds": int(found.fold.max()) + 1, "group": group, "scores": scores}


def _outcome(found: Validation, outcome: Outcome, laps: list[pd.DataFrame]) -> dict[str, Any]:
    scale, heatmap = outcome.scale, Maps.mean(outcome.folds).heatmap
    findings = [
        _place(found.layout, channel, rows)
        | {"share": float(heatmap[rows, channel].sum())}
        | {"direction": _direction(scale, outcome.truth, found.values[:, rows, channel])}
        for channel, rows in places(heatmap)
    ]
    held_out = [
        {"lap": lap_name(lap, at), "fold": int(found.fold[at]) + 1}
        | {"score": scale.values[outcome.truth[at]], "answer": scale.values[outcome.answers[at]]}
        for at, lap in enumerate(laps)
        if outcome.truth[at] >= 0
    ]
    return {
        "methods": outcome.methods,
        "better_than_chance": outcome.better_than_chance,
        "p_value": outcome.p_value,
        "too_few": outcome.too_few,
        "least_shift": outcome.least_shift,
        "findings": findings,
        "saliency": _saliency(found.layout, [fold.heatmap for fold in outcome.folds]),
        "thesis_saliency": _saliency(found.layout, [fold.product for fold in outcome.folds]),
        "held_out": held_out,
    }


def _saliency(layout: Layout, heatmaps: list[np.ndarray]) -> dict[str, Any]:
    """Return (4.52): each channel's share of a fold's map, averaged over the folds."""
    shares = np.sum(heatmaps, axis=1).round(6)
    return {
        name: {"mean": float(folds.mean()), "std": float(folds.std()), "folds": folds.tolist()}
        for name, folds in zip(layout.channels, shares.T, strict=True)
    }


def verdict(score: dict[str, Any]) -> str:
    """Say whether a score's maps can be believed."""
    p_value = "p < 0.001" if score["p_value"] < 0.001 else f"p = {score['p_value']:.2g}"
    if score["better_than_chance"]:
        return f"The model is better than chance ({p_value})."
    said = f"The model did no better than chance ({p_value}), so its answers and maps may be nothing but noise."
    if score.get("too_few"):
        twelve = chance.least_shift(6, 6, len(score["saliency"]))
        return (
            f"{said} These laps are too few to find anything, however large. Twelve, half of them good, can show a "
            f"difference in one place of about {twelve:.1f} deviations between laps."
        )
    if score["p_value"] < _LEAD and (first := next(iter(score["findings"]), None)):
        said += f" Its one lead, for more laps to confirm, is {first['channel']} from {first['where']}."
    if shift := score.get("least_shift"):
        said += (
            f" These laps show a cause only if good and bad ones differ in one place by about {shift:.1f} deviations "
            "between laps, or more."
        )
    return said


def method_table(score: dict[str, Any]) -> tuple[list[str], list[list[str]]]:
    """Return the header and rows that compare the model with its baselines."""
    header, rows = ["method", "right", "accuracy", "95% interval"], []
    for row in score["methods"]:
        cells = [row["method"], f"{row['right']} of {row['laps']}", f"{row['accuracy']:.1%}"]
        cells.append("{:.1%} to {:.1%}".format(*row["interval"]))
        if "error" in row:
            cells += [f"{row['error']:.2f}", "{:.2f} to {:.2f}".format(*row["error_interval"])]
        rows.append(cells)
    if "error" in score["methods"][0]:
        header += ["mean error", "95% interval"]
    return header, rows


def finding_table(score: dict[str, Any]) -> tuple[list[str], list[list[str]]]:
    """Return the header and rows that list the places which decide a score."""
    rows = [[row["channel"], row["where"], row["direction"], f"{row['share']:.0%}"] for row in score["findings"]]
    return ["channel", "stretch", "what goes together", "share"], rows


def explanations(
    model: PerceptionClassifier, laps: list[pd.DataFrame], values: np.ndarray, kind: int, drivers: np.ndarray
) -> tuple[dict[str, Any], np.ndarray]:
    """Return each lap's answer for one kind of score, with its reasons, and the contributions that those are from."""
    scale, probabilities = model._scales[kind], model._probabilities(values, kind, drivers)
    parts = attribution.towards_answer(attribution.contributions(model._network, values, kind), probabilities)
    answers = []
    for at, (lap, shares, part) in enumerate(zip(laps, probabilities, parts, strict=True)):
        answer = {"lap": lap_name(lap, at), "answer": scale.values[shares.argmax()], "probability": float(shares.max())}
        if scale.graded:
            answer["interval"] = [scale.values[place] for place in np.searchsorted(shares.cumsum(), [0.05, 0.95])]
        answer["reasons"] = [
            _place(model._layout, channel, rows) | {"contribution": float(part[rows, channel].sum())}
            for channel, rows in places(part * np.sign(part.sum()))
        ]
        answers.append(answer)
    towards = "a higher score" if scale.ordered else "the answer"
    if len(scale.values) == 2:
        towards = shown(scale.values[1])
    return {"towards": towards, "answers": answers}, parts


def answer_frame(scores: dict[str, Any]) -> pd.DataFrame:
    """Return a row for each kind of score and lap."""
    return pd.DataFrame(
        {"lap": answer["lap"], "score": name, "answer": answer["answer"], "probability": answer["probability"]}
        | dict(zip(("low", "high"), answer.get("interval", ()), strict=False))
        | {"why": _why(answer)}
        for name, score in scores.items()
        for answer in score["answers"]
    )


def answer_table(answers: list[dict[str, Any]]) -> tuple[list[str], list[list[str]]]:
    """Return the header and rows that give each lap's answer and its two main reasons."""
    graded = "interval" in answers[0]
    rows = [
        [
            answer["lap"],
            shown(answer["answer"]),
            " to ".join(map(shown, answer["interval"])) if graded else f"{answer['probability']:.1%}",
            _why(answer),
        ]
        for answer in answers
    ]
    return ["lap", "answer", "90% interval" if graded else "probability", "why"], rows


def _why(answer: dict[str, Any]) -> str:
    parts = [
        f"{reason['channel']} at {reason['from']:.0%} to {reason['to']:.0%}: {reason['contribution']:+.2f}"
        for reason in answer["reasons"][:2]
    ]
    return "; ".join(parts) or "no one place"
