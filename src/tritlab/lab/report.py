"""A run's `report.html`."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from tritlab.ir.graph import Graph
from tritlab.ir.ops import Layer
from tritlab.lab.recipe import Recipe
from tritlab.report import embed, plot_style, write_page

_MAX_SHOWN_CLASSES = 30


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
        confusion = embed(_confusion(classes, truth, predicted)) if len(classes) <= _MAX_SHOWN_CLASSES else None
    write_page(
        path,
        "tritlab.lab",
        "run.html",
        title=name,
        result=result,
        curves=curves,
        layers=_layers(graph),
        confusion=confusion,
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
        accuracy.plot(epochs, hard, marker=".", label="validation, hard network")
    accuracy.set_title("Accuracy")
    accuracy.yaxis.set_major_formatter(PercentFormatter(1))
    for axes in loss, accuracy:
        if recipe.quantize.method != "ste":
            axes.axvspan(0, recipe.anneal.end * recipe.epochs, color="#eef1f4", zorder=0, label="annealing")
        axes.set(xlabel="epoch", xlim=(0, len(history) + 0.5))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.grid(axis="y")
    accuracy.legend(loc="lower right")
    return figure


def _confusion(classes: tuple[str, ...], truth: np.ndarray, predicted: np.ndarray) -> Figure:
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
            "inputs": graph.types[node.inputs[0]].levels or "float",
            "count": node.op.weights.size,
            "zeros": float((node.op.weights.unpack() == 0).mean()),
            "macs": graph.macs(value),
        }
        for value, node in enumerate(graph.nodes, start=1)
        if isinstance(node.op, Layer)
    ]
