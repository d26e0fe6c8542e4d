"""The page's charts. Each is narrow enough to read on a phone, and wide pages set them side by side."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, PercentFormatter

from tritlab.analysis.tables import Model, score_of
from tritlab.analysis.units import si
from tritlab.report import PALETTE

_WIDTH, _HEIGHT = 4.6, 3.3
_MOST_BARS, _LONGEST_LABEL = 12, 26
_MARKERS = "osD^v"
_COLOURS = dict(zip(("float", "ternary", "int8", "binary", "branch", "other"), (*PALETTE[:5], "#8a93a0"), strict=True))


def across(models: list[Model]) -> Iterator[tuple[str, Figure]]:
    """Yield the charts that hold all models, each with its description."""
    estimates = [model["architectural"]["estimated"] for model in models]
    if len(models) > 1:
        for title, key, unit in ("Latency on the target", "latency_seconds", "s"), ("Flash", "flash_bytes", "B"):
            if any(each[key] for each in estimates):
                yield _ranking(f"{title}, estimated", models, [each[key] for each in estimates], unit)
    scored = [model for model in models if score_of(model) is not None]
    if len(scored) > 1:
        yield _trade_off(scored)
    if retrained := [model for model in scored if model["modelling"]["scores"]["learning_curve"]]:
        yield _learning(retrained, models)
    for size, meaning in ("N", "N, training inputs"), ("n", "n, features"):
        if grown := [model for model in retrained if model["algorithmic"]["growth"][size]]:
            yield _growth("Training time", "training_seconds", size, meaning, grown, models)
            yield _growth("Inference time for one input", "inference_seconds", size, meaning, grown, models)


def within(model: Model) -> Iterator[tuple[str, Figure]]:
    """Yield the charts of one model."""
    layers, estimated = model["algorithmic"]["layers"], model["architectural"]["estimated"]
    if steps := [step for step in estimated["steps"] if step["seconds"] and step["operations"] and step["moved_bytes"]]:
        yield _bars("Time on the target, estimated", [(step["name"], step["seconds"]) for step in steps], "s")
        yield _roofline(steps, estimated)
    for title, key in ("Weights", "weight_bytes"), ("Live activations", "live_bytes"):
        if len(amounts := [(layer["name"], layer[key]) for layer in layers if layer[key]]) > 1:
            yield _bars(title, amounts, "B")


def _new(title: str, height: float = _HEIGHT) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(_WIDTH, height))
    figure.suptitle(title, x=0.01, ha="left", fontsize=11)
    axes = figure.subplots()
    axes.set_axisbelow(True)
    return figure, axes


def _label(name: str) -> str:
    """Return a name cut to fit. Matplotlib's legend would hide one that begins with an underscore."""
    short = name if len(name) <= _LONGEST_LABEL else f"{name[:6]}…{name[7 - _LONGEST_LABEL :]}"
    printable = "".join(letter if letter.isprintable() else " " for letter in short)
    return f" {printable}" if printable.startswith("_") else printable


def _logarithmic(axes: Axes, side: str, unit: str) -> None:
    getattr(axes, f"set_{side}scale")("log")
    axis = getattr(axes, f"{side}axis")
    low, high = axis.get_view_interval()
    room = max(1, 8 * low / high) ** 0.5  # so that at least two ticks fall inside
    low, high = getattr(axes, f"set_{side}lim")(low / room, high * room)
    if high > 200 * low:
        multiples = [1]
    elif high > 25 * low:
        multiples = [1, 3]
    else:
        multiples = [1, 2, 5]
    axis.set_major_locator(LogLocator(subs=multiples, numticks=6))
    axis.set_major_formatter(FuncFormatter(lambda value, _: _tick(value, unit)))
    axis.set_minor_formatter(NullFormatter())


def _tick(value: float, unit: str) -> str:
    number, _, rest = si(float(value), unit).partition(" ")
    return f"{value:g}" if not unit and value < 1e4 else f"{float(number):g} {rest}".rstrip()


def _draw_bars(axes: Axes, names: list[str], amounts: list[float], texts: list[str], colour: Any) -> None:
    bars = axes.barh(range(len(names)), amounts, color=colour)
    axes.bar_label(bars, texts, padding=3, fontsize=8.5)
    axes.set_yticks(range(len(names)), [_label(name) for name in names], fontsize=8.5)
    axes.tick_params(axis="y", length=0)
    axes.invert_yaxis()
    axes.margins(x=0.25, y=0.02)


def _bars(title: str, amounts: list[tuple[str, float]], unit: str) -> tuple[str, Figure]:
    """Show the largest, in the order in which they run."""
    totals: dict[str, float] = {}
    for name, amount in amounts:
        totals[name] = totals.get(name, 0) + amount
    largest = set(sorted(totals, key=totals.__getitem__, reverse=True)[:_MOST_BARS])
    shown = {name: amount for name, amount in totals.items() if name in largest}
    if len(shown) < len(totals):
        title += f": the top {len(shown)} of {len(totals)}"
    figure, axes = _new(title, 0.6 + 0.225 * max(len(shown), 2))
    _draw_bars(axes, list(shown), list(shown.values()), [si(each, unit) for each in shown.values()], PALETTE[0])
    axes.xaxis.set_visible(False)
    axes.spines["bottom"].set_visible(False)
    return title, figure


def _ranking(title: str, models: list[Model], amounts: list[float], unit: str) -> tuple[str, Figure]:
    figure, axes = _new(title, 0.9 + 0.3 * len(models))
    partial = [bool(model["algorithmic"]["uncounted"]) for model in models]
    texts = [("≥ " if bound else "") + si(amount, unit) for amount, bound in zip(amounts, partial, strict=True)]
    least = min(filter(None, amounts))
    lengths = [amount or least / 3 for amount in amounts]  # a logarithmic axis has no zero
    colours = [_style(model, models)["color"] for model in models]
    _draw_bars(axes, [model["name"] for model in models], lengths, texts, colours)
    axes.set_xscale("log")
    axes.set_xlim(least / 3, max(amounts) * (3 * max(amounts) / least) ** 0.3)
    _logarithmic(axes, "x", unit)
    return title, figure


def _style(model: Model, models: list[Model]) -> dict[str, Any]:
    index = [each["name"] for each in models].index(model["name"])
    colour, marker = PALETTE[index % len(PALETTE)], _MARKERS[index % len(_MARKERS)]
    return {"color": colour, "marker": marker, "markersize": 5, "label": _label(model["name"])}


def _finish(figure: Figure, axes: Axes, columns: int = 3) -> None:
    axes.grid()
    handles, labels = axes.get_legend_handles_labels()
    columns = min(columns, max(1, 56 // (6 + max(map(len, labels)))))
    figure.legend(handles, labels, loc="outside lower center", ncols=columns, fontsize=8.5)
    figure.set_figheight(_HEIGHT - 0.2 + 0.2 * -(-len(labels) // columns))


def _score_axis(axes: Axes, models: list[Model]) -> None:
    is_accuracy = all(model["modelling"]["scores"]["metric"] == "accuracy" for model in models)
    axes.set_ylabel("accuracy" if is_accuracy else "R²")
    if is_accuracy:
        axes.yaxis.set_major_formatter(PercentFormatter(1))


def _trade_off(models: list[Model]) -> tuple[str, Figure]:
    title = "Score against latency; hollow if it does not fit"
    figure, axes = _new(title)
    for model in models:
        estimated, style = model["architectural"]["estimated"], _style(model, models)
        style["markersize"] = 8
        fill = style["color"] if estimated["memory_level"] and not model["over_budget"] else "white"
        axes.plot(estimated["latency_seconds"] or np.nan, score_of(model) or 0, ls="", markerfacecolor=fill, **style)
    if any(model["architectural"]["estimated"]["latency_seconds"] for model in models):
        _logarithmic(axes, "x", "s")
    axes.set_xlabel("latency on the target, estimated")
    _score_axis(axes, models)
    _finish(figure, axes)
    return title, figure


def _learning(shown: list[Model], models: list[Model]) -> tuple[str, Figure]:
    title = "Learning curve: held out, and dotted in training"
    figure, axes = _new(title)
    for model in shown:
        curve, style = model["modelling"]["scores"]["learning_curve"], _style(model, models)
        sizes, scores, spreads, seen = (
            np.array([p[key] for p in curve]) for key in ("N", "score", "spread", "training")
        )
        axes.plot(sizes, scores, **style)
        axes.fill_between(sizes, scores - spreads, scores + spreads, color=style["color"], alpha=0.12, lw=0)
        axes.plot(sizes, seen, ls=":", color=style["color"], lw=1)
    _logarithmic(axes, "x", "")
    axes.set_xlabel("N, training inputs")
    _score_axis(axes, shown)
    _finish(figure, axes)
    return title, figure


def _growth(
    what: str, cost: str, size: str, meaning: str, shown: list[Model], models: list[Model]
) -> tuple[str, Figure]:
    title = f"{what} against {size}, measured"
    figure, axes = _new(title)
    for model in shown:
        points = model["algorithmic"]["growth"][size]["points"]
        axes.plot([point["size"] for point in points], [point[cost] for point in points], **_style(model, models))
    _logarithmic(axes, "x", "")
    _logarithmic(axes, "y", "s")
    axes.set_xlabel(meaning)
    _finish(figure, axes)
    return title, figure


def _roofline(steps: list[dict[str, Any]], estimated: dict[str, Any]) -> tuple[str, Figure]:
    """Each arithmetic has its own roof: the lower of its peak, and the memory's speed times the intensity."""
    title = "Roofline on the target, estimated"
    figure, axes = _new(title)
    speed, peaks = estimated["memory_bytes_per_second"], estimated["target"]["operations_per_second"]
    kinds = [kind for kind in _COLOURS if any(step["arithmetic"] == kind for step in steps)]
    reach = [step["operations"] / step["moved_bytes"] for step in steps] + [peaks[kind] / speed for kind in kinds]
    for kind in kinds:
        own = [step for step in steps if step["arithmetic"] == kind]
        intensities = np.array([min(reach) / 2, peaks[kind] / speed, max(reach) * 2])
        axes.plot(intensities, np.minimum(peaks[kind], speed * intensities), color=_COLOURS[kind], lw=1.2)
        points = np.array([(s["operations"] / s["moved_bytes"], s["operations"] / s["seconds"]) for s in own])
        axes.plot(*points.T, "o", color=_COLOURS[kind], markersize=5, alpha=0.8, label=kind)
    _logarithmic(axes, "x", "")
    _logarithmic(axes, "y", "")
    axes.set(xlabel="operations for each byte moved", ylabel="operations a second")
    _finish(figure, axes, 4)
    return title, figure
