"""A run's `report.html`."""

from collections import Counter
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
from tritlab.quant.methods import ANA, BY_NAME
from tritlab.report import embed, plot_style, write_page

_MAX_SHOWN_CLASSES = 30
_MAX_NAMED_LAYERS = 12
_MAX_MISTAKES = 15


def write_report(
    path: Path,
    name: str,
    recipe: Recipe,
    result: dict[str, Any],
    graph: Graph,
    truth: np.ndarray,
    predicted: np.ndarray,
) -> None:
    """Write the page: the figures, the curves, the layers, the confusion matrix and the recipe."""
    classes = graph.classes or ()
    with plot_style():
        curves = embed(_curves(result["history"], recipe))
        layer_curves = embed(_layer_curves(result["history"])) if result["history"][-1]["zeros"] else None
        confusion = embed(_confusion(classes, truth, predicted))
    wrong = truth != predicted
    mistakes = Counter(zip(truth[wrong].tolist(), predicted[wrong].tolist(), strict=True)).most_common(_MAX_MISTAKES)
    write_page(
        path,
        "tritlab.lab",
        "run.html",
        title=name,
        result=result,
        curves=curves,
        layers=_layers(graph),
        layer_curves=layer_curves,
        confusion=confusion,
        mistakes=[(classes[a], classes[b], n) for (a, b), n in mistakes] if len(classes) > _MAX_SHOWN_CLASSES else [],
        recipe=recipe.to_toml(),
    )


def _curves(history: list[dict[str, Any]], recipe: Recipe) -> Figure:
    figure = Figure(figsize=(9, 3.2))
    loss, accuracy = figure.subplots(1, 2)
    epochs = range(1, len(history) + 1)
    loss.plot(epochs, [epoch["loss"] for epoch in history], marker=".")
    loss.set_title("Training loss")
    accuracy.plot(epochs, [epoch["train_accuracy"] for epoch in history], marker=".", label="training")
    if history[-1]["validation_accuracy"] is not None:
        hard = [epoch["validation_accuracy"] for epoch in history]
        accuracy.plot(epochs, hard, marker=".", label="validation")
    accuracy.set_title("Accuracy")
    accuracy.yaxis.set_major_formatter(PercentFormatter(1))
    for axes in loss, accuracy:
        start = recipe.float_epochs
        if start and not recipe.is_float:
            axes.axvspan(0, start, color="#fbf0dc", zorder=0, label="in float")
        if BY_NAME.get(recipe.quantize.method) is ANA:
            end = start + recipe.anneal.end * (recipe.epochs - start)
            axes.axvspan(start, end, color="#eef1f4", zorder=0, label="annealing")
        _by_epoch(axes, len(history))
    accuracy.legend(loc="lower right")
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


def _confusion(classes: tuple[str, ...], truth: np.ndarray, predicted: np.ndarray) -> Figure:
    if len(classes) > _MAX_SHOWN_CLASSES:
        # Too many cells to label, and nearly all empty: each pair that occurs is a dot.
        (across, down), times = np.unique([predicted, truth], axis=1, return_counts=True)
        figure = Figure(figsize=(6, 6))
        axes = figure.subplots()
        axes.scatter(across, down, s=max(1, 300 / len(classes)) ** 2 * times / times.max(), marker="s", rasterized=True)
        axes.set(xlabel="predicted class", ylabel="true class", xlim=(-1, len(classes)), ylim=(len(classes), -1))
        return figure
    counts = np.zeros((len(classes), len(classes)), int)
    np.add.at(counts, (truth, predicted), 1)
    side = 2 + 0.42 * len(classes)
    figure = Figure(figsize=(side, side))
    axes = figure.subplots()
    shade = np.sqrt(counts / max(counts.max(), 1))  # so that rare mistakes show beside the diagonal
    axes.imshow(shade, cmap="Blues", vmin=0, vmax=1)
    for row, column in zip(*counts.nonzero(), strict=True):
        colour = "white" if shade[row, column] > 0.6 else "black"
        axes.text(column, row, str(counts[row, column]), ha="center", va="center", color=colour, fontsize=9)
    labels = [name if len(name) <= 20 else f"{name[:19]}…" for name in classes]
    slanted = max(map(len, labels)) > 3
    axes.set_xticks(range(len(labels)), labels, rotation=45 * slanted, ha="right" if slanted else "center")
    axes.set_yticks(range(len(labels)), labels)
    axes.set(xlabel="predicted", ylabel="true")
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
