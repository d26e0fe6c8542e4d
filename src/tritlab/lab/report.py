"""A run's `report.html`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from tritlab.ir.graph import Graph
from tritlab.ir.ops import Layer, Weighted
from tritlab.lab.settings import Recipe
from tritlab.lab.tasks.base import Section
from tritlab.lab.tasks.metrics import Metric
from tritlab.quant.methods import ANA, BY_NAME
from tritlab.report import embed, plot_style, write_page

_MAX_NAMED_LAYERS = 12


def write_report(
    path: Path,
    name: str,
    recipe: Recipe,
    result: dict[str, Any],
    graph: Graph,
    metric: Metric,
    sections: Callable[[], list[Section]],
) -> None:
    """Write the page: the figures, the curves, the task's own sections, the layers and the recipe."""
    with plot_style():
        curves = embed(_curves(result["history"], recipe, metric))
        layer_curves = embed(_layer_curves(result["history"])) if result["history"][-1]["zeros"] else None
        drawn = [(section, embed(section.figure) if section.figure else None) for section in sections()]
    write_page(
        path,
        "tritlab.lab",
        "run.html",
        title=name,
        result=result,
        curves=curves,
        layers=_layers(graph),
        layer_curves=layer_curves,
        metric=metric,
        sections=drawn,
        recipe=recipe.to_toml(),
    )


def _curves(history: list[dict[str, Any]], recipe: Recipe, metric: Metric) -> Figure:
    keys = {"training": f"train_{metric.key}", "validation": f"validation_{metric.key}"}
    scored = {label: key for label, key in keys.items() if history[-1].get(key) is not None}
    figure = Figure(figsize=(9 if scored else 4.5, 3.2))
    panels, epochs = figure.subplots(1, 2 if scored else 1, squeeze=False)[0], range(1, len(history) + 1)
    panels[0].plot(epochs, [epoch["loss"] for epoch in history], marker=".")
    panels[0].set_title("Training loss")
    for label, key in scored.items():
        panels[1].plot(epochs, [epoch[key] for epoch in history], marker=".", label=label)
        panels[1].set_title(f"Score: {metric.title}")
        if metric.is_share:
            panels[1].yaxis.set_major_formatter(PercentFormatter(1))
    for axes in panels:
        start = recipe.float_epochs
        if start and not recipe.is_float:
            axes.axvspan(0, start, color="#fbf0dc", zorder=0, label="in float")
        if BY_NAME.get(recipe.quantize.method) is ANA:
            end = start + recipe.anneal.end * (recipe.epochs - start)
            axes.axvspan(start, end, color="#eef1f4", zorder=0, label="annealing")
        _by_epoch(axes, len(history))
    if scored:
        panels[1].legend(loc="lower right")
    return figure


def _by_epoch(axes: Axes, epochs: int) -> None:
    axes.set(xlabel="epoch", xlim=(0, epochs + 0.5))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.grid(axis="y")


def _layer_curves(history: list[dict[str, Any]]) -> Figure:
    titles = {"noise": "Noise on the weights, in level spacings", "zeros": "Weights that are zero"}
    if not any(any(epoch["noise"].values()) for epoch in history):
        del titles["noise"]
    figure = Figure(figsize=(3 + 3 * len(titles), 3.2))
    panels, names = figure.subplots(1, len(titles), squeeze=False)[0], list(history[-1]["zeros"])
    depth = ScalarMappable(Normalize(1, 1.1 * len(names)), colormaps["viridis"])
    quantised = {number: epoch for number, epoch in enumerate(history, start=1) if epoch["zeros"]}
    for axes, (key, title) in zip(panels, titles.items(), strict=True):
        for name, colour in zip(names, depth.to_rgba(np.arange(len(names)) + 1), strict=True):
            axes.plot(list(quantised), [epoch[key].get(name) for epoch in quantised.values()], marker=".", color=colour)
        axes.set_title(title)
        _by_epoch(axes, len(history))
    zeros = panels[-1]
    zeros.set_ylim(-0.02, 1)
    zeros.yaxis.set_major_formatter(PercentFormatter(1))
    if len(names) <= _MAX_NAMED_LAYERS:
        figure.legend(zeros.lines, [name[-28:] for name in names], loc="outside right center", fontsize=9)
    else:
        figure.colorbar(depth, ax=zeros, label="layer, from the input").ax.set_ylim(1, len(names))
    return figure


def _layers(graph: Graph) -> list[dict[str, Any]]:
    return [
        {
            "name": node.name,
            "weights": node.op.weights.levels or "float",
            "inputs": graph.types[node.inputs[0]].levels or ("float" if isinstance(node.op, Layer) else "indices"),
            "count": node.op.weights.size,
            "zeros": float((node.op.weights.unpack() == 0).mean()),
            "macs": graph.macs(value),
        }
        for value, node in enumerate(graph.nodes)
        if isinstance(node.op, Weighted)
    ]
