"""The reports' pictures: heatmaps of waypoints by channels, the track, traces, and channel saliency."""

from collections.abc import Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from scipy.ndimage import uniform_filter1d

from tritlab.laps.attribution import Maps
from tritlab.laps.channels import Layout
from tritlab.laps.stages import WINDOW
from tritlab.laps.tracks import in_metres, resampled
from tritlab.report import PALETTE

_WIDTH = 9.6
_ROW = 0.19
# Of the track map's colour scale, in multiples of the mean. An even spread would otherwise look like a finding.
_LEAST_PEAK = 8
_MOST_TRACES = 60


def _heat(axes: Axes, values: np.ndarray, channels: Sequence[str], title: str, **colours: Any) -> Any:
    colours = {"cmap": "magma", "vmin": 0, **colours}
    image = axes.imshow(
        values.T, aspect="auto", interpolation="none", extent=(0, 1, len(channels) - 0.5, -0.5), **colours
    )
    axes.set_yticks(range(len(channels)), map(_short, channels), fontsize=9)
    axes.set_title(title)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    return image


def _short(name: str) -> str:
    return name if len(name) <= 28 else f"{name[:18]}…{name[-9:]}"


def _along(layout: Layout) -> str:
    known = layout.track.length and layout.track.length_unit == "m"
    return f"position along the lap of {layout.track.length:,.0f} m" if known else "position along the lap"


def heatmap(layout: Layout, values: np.ndarray, title: str, limit: float | None = None) -> Figure:
    """Draw shares of importance, or signed contributions on a scale from -`limit` to `limit`."""
    figure = Figure((_WIDTH, 1.0 + _ROW * len(layout.channels)))
    axes = figure.subplots()
    signed = {} if limit is None else {"cmap": "RdBu", "vmin": -limit, "vmax": limit}
    image = _heat(axes, values, layout.channels, title, **signed)
    axes.set_xlabel(_along(layout))
    figure.colorbar(image, pad=0.015, aspect=12, format=None if signed else PercentFormatter(1))
    return figure


def thesis_panels(layout: Layout, laps: np.ndarray, maps: Maps) -> Figure:
    """Draw the four panels of the thesis' Figure 4.2, each a mean over laps."""
    states, names = layout.states, [layout.channels[at] for at in layout.states]
    heights = [len(layout.channels), 1.5, len(states), len(states)]
    figure = Figure((_WIDTH, 1.8 + _ROW * sum(heights)))
    panels = figure.subplots(4, sharex=True, height_ratios=heights)
    lap = laps.mean(axis=0)
    scaled = (lap - lap.min(axis=0)) / np.where(np.ptp(lap, axis=0) > 0, np.ptp(lap, axis=0), 1)
    _heat(panels[0], scaled, layout.channels, "(a) the mean lap, each channel from least to most", cmap="viridis")
    _heat(panels[1], maps.trajectory[:, None], [""], "(b) attention on the waypoints")
    _heat(panels[2], maps.channels[:, states], names, "(c) saliency of the states at each waypoint")
    _heat(panels[3], maps.product[:, states], names, "(d) their product, p(l, i)")
    panels[3].set_xlabel(_along(layout))
    return figure


def track_map(layout: Layout, shares: np.ndarray, is_noise: bool) -> Figure:
    """Draw the track, north up, coloured by each waypoint's share of importance, unless that `is_noise`."""
    points = resampled(in_metres(layout.track.degrees, layout.track.degrees[0]), layout.waypoints)
    width, height = np.ptp(points, axis=0)
    figure = Figure((_WIDTH * 0.8, float(np.clip(6.5 * height / width, 2.5, 5.5))))
    axes = figure.subplots()
    density = uniform_filter1d(shares, WINDOW // 2, mode="nearest") * len(shares)
    axes.plot(*points.T, color="#8b95a1", linewidth=8, solid_joinstyle="round", zorder=1)
    lines = LineCollection(
        list(np.stack([points[:-1], points[1:]], axis=1)), cmap="YlOrRd", linewidth=6, capstyle="round"
    )
    lines.set(array=density[1:], clim=(1, max(density.max(), _LEAST_PEAK)), visible=not is_noise)
    axes.add_collection(lines)
    headings = np.gradient(points, axis=0)
    east, north = points.T
    outward = np.sign(np.sum(east[:-1] * north[1:] - east[1:] * north[:-1]))
    for tenth in range(10):
        at = round(tenth / 10 * (len(points) - 1))
        offset = 22 * outward * np.array([headings[at, 1], -headings[at, 0]]) / (np.hypot(*headings[at]) or 1)
        axes.plot(*points[at], "o", color="#1c2430", markersize=3 if tenth else 6, zorder=3)
        label = f"{tenth}0%" if tenth else "start"
        axes.annotate(label, tuple(points[at]), tuple(offset), textcoords="offset points", ha="center", va="center")
    axes.set_aspect("equal")
    axes.margins(0.08)
    axes.set_axis_off()
    if is_noise:
        axes.set_title("no place stands out from chance")
    else:
        figure.colorbar(lines, shrink=0.7, label="importance, as a multiple of the mean")
    return figure


def traces(layout: Layout, laps: np.ndarray, groups: dict[str, np.ndarray], finding: dict[str, Any]) -> Figure:
    """Draw a finding's channel around its stretch, a line for each lap of each group: as it is, and less the median."""
    values, along = laps[..., layout.channels.index(finding["channel"])], np.linspace(0, 1, layout.waypoints)
    margin = max(0.05, (finding["to"] - finding["from"]) / 2)
    shown = (along >= finding["from"] - margin) & (along <= finding["to"] + margin)
    figure = Figure((_WIDTH, 3.2))
    panels, unit = figure.subplots(1, 2), layout.units[layout.channels.index(finding["channel"])]
    name = _short(finding["channel"])
    views = {f"{name}, {unit}" if unit else name: values, "less the median lap": values - np.median(values, axis=0)}
    for axes, (title, view) in zip(panels, views.items(), strict=True):
        axes.axvspan(finding["from"], finding["to"], color="#e3e6ea", zorder=0)
        for (label, chosen), colour in zip(groups.items(), cycle(PALETTE), strict=False):
            axes.plot(along[shown], view[chosen][:_MOST_TRACES, shown].T, color=colour, linewidth=0.7, alpha=0.45)
            axes.plot(along[shown], view[chosen][:, shown].mean(axis=0), color=colour, linewidth=2.2, label=label)
        axes.set(title=title, xlabel=_along(layout))
        axes.margins(x=0)
        axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    figure.legend(
        panels[0].get_legend_handles_labels()[0], list(groups), loc="outside lower center", ncols=min(len(groups), 5)
    )
    return figure


def saliency(score: dict[str, Any]) -> Figure:
    """Draw channel saliency by both maps: the mean as a bar, and each fold as a dot."""
    order = sorted(score["saliency"], key=lambda name: score["saliency"][name]["mean"])
    figure = Figure((_WIDTH, 0.9 + 0.24 * len(order)))
    titles = {"saliency": "attribution of the score", "thesis_saliency": "the thesis' map (states only)"}
    for axes, (key, title), colour in zip(figure.subplots(1, 2, sharey=True), titles.items(), PALETTE, strict=False):
        folds = np.array([score[key][name]["folds"] for name in order])
        axes.barh(range(len(order)), folds.mean(axis=1), color=colour, alpha=0.55)
        rows = np.arange(len(order))[:, None] + np.linspace(-0.25, 0.25, folds.shape[1])
        axes.scatter(folds, rows, s=7, color="#1c2430", linewidths=0, clip_on=False)
        axes.set_yticks(range(len(order)), map(_short, order))
        axes.set(title=title, xlim=(0, None))
        axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return figure
