"""A comparison's table, and its plots of accuracy against latency and against size."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter, PercentFormatter

from tritlab import disk, outputs
from tritlab.data.tables import write_table
from tritlab.lab.tasks.metrics import ACCURACY, METRICS, Metric
from tritlab.outputs import kinds
from tritlab.report import PALETTE, embed, plot_style, write_page

Row = dict[str, Any]

_MARKERS = "osD^v"


def pareto(points: Sequence[tuple[float, float]]) -> list[tuple[float, float]]:
    """Return, by rising cost, the (cost, accuracy) pairs that no other beats in one and matches in the other."""
    front: list[tuple[float, float]] = []
    for cost, accuracy in sorted(points, key=lambda point: (point[0], -point[1])):
        if not front or accuracy > front[-1][1]:
            front.append((cost, accuracy))
    return front


def figure_of(rows: list[Row], metric: Metric = ACCURACY) -> Figure:
    """Return the two plots. Build it inside `plot_style`."""
    part = "test" if rows[0]["test"] else "validation"
    figure = Figure(figsize=(10, 4.2))
    by_latency, by_size = figure.subplots(1, 2, sharey=True)
    for axes, cost in (by_latency, "latency_seconds"), (by_size, "bytes"):
        _draw(axes, rows, cost, part)
        axes.set_xscale("log")
        span = max(row[cost] for row in rows) / min(row[cost] for row in rows)
        axes.xaxis.set_major_locator(LogLocator(subs=_ticks_in_a_decade(span)))
        axes.xaxis.set_major_formatter(EngFormatter("s" if axes is by_latency else "B"))
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.margins(x=0.12)
        axes.grid()
    by_latency.set(xlabel="time for one input, on one thread", ylabel=f"{part} {metric.title}")
    if metric.is_share:
        by_latency.yaxis.set_major_formatter(PercentFormatter(1))
    by_size.set(xlabel="file size")
    figure.legend(*by_latency.get_legend_handles_labels(), loc="outside right center", fontsize=9)
    return figure


def _ticks_in_a_decade(span: float) -> tuple[int, ...]:
    if span > 300:
        return (1,)
    return (1, 3) if span > 30 else (1, 2, 5)


def _draw(axes: Axes, rows: list[Row], cost: str, part: str) -> None:
    def series(row: Row) -> str:
        return str(row["method"]) if row["engine"] == "tritlab" else f"int8, {row['engine']}"

    for index, name in enumerate(dict.fromkeys(map(series, rows))):
        own = [row for row in rows if series(row) == name]
        axes.errorbar(
            [row[cost] for row in own],
            [row[part]["mean"] for row in own],
            [row[part]["spread"] or 0 for row in own],
            fmt=_MARKERS[index // len(PALETTE) % len(_MARKERS)],
            color=PALETTE[index % len(PALETTE)],
            label=name,
        )
    quantised = [row for row in rows if row["method"] != "float"]
    twins = [row for row in rows if row["method"] == "float"]
    for label, style, own in ("front, quantized", "-", quantised), ("front, float or int8", "--", twins):
        if len(front := pareto([(row[cost], row[part]["mean"]) for row in own])) > 1:
            axes.step(*zip(*front, strict=True), style, where="post", color="#8a94a0", zorder=1, label=label)


def check_free(folder: Path, inputs: Iterable[disk.StrPath | None]) -> None:
    """Refuse a folder in which `write_all` would replace anything but an earlier comparison."""
    files = {"json": kinds.COMPARISON, "csv": kinds.COMPARISON_TABLE, "html": kinds.PAGE}
    outputs.check(inputs, *((folder / f"compare.{ending}", kind) for ending, kind in files.items()))


@disk.together()
def write_all(folder: Path, title: str, summary: dict[str, Any]) -> None:
    """Write `compare.json`, `compare.csv` and `compare.html`."""
    rows, metric = summary["rows"], METRICS[summary["metric"]]
    disk.write_atomic(folder / "compare.json", json.dumps(summary, indent=2).encode())
    columns = {key: [row[key] for row in rows] for key in ("method", "weights", "activations", "engine")}
    columns["settings"] = [", ".join(row["settings"]) for row in rows]
    for part in "validation", "test":
        columns |= {f"{part}_{key}": [row[part] and row[part][key] for row in rows] for key in ("mean", "spread")}
    columns |= {key: [row[key] for row in rows] for key in ("bytes", "latency_seconds")}
    write_table(folder / "compare.csv", pd.DataFrame(columns))
    with plot_style():
        plots = embed(figure_of(rows, metric))
    write_page(
        folder / "compare.html", "tritlab.lab", "compare.html", title=title, plots=plots, **summary | {"metric": metric}
    )
