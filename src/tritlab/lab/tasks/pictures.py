"""Predictions as a report draws them. Build each figure inside `plot_style`."""

from collections.abc import Iterable, Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle

from tritlab.data.boxes import CLASS, CORNERS
from tritlab.data.masks import IGNORED

MAX_NAMED_CLASSES = 30

_WIDTH = 9.6  # inches
_TINT = 0.6  # of a mask over its image
_DECIBELS = 60


def colours(count: int) -> np.ndarray:
    """Return a colour for each class, as RGB from 0 to 1. The first ten differ most."""
    pairs = colormaps["tab20"](np.arange(20))
    known = np.concatenate([pairs[::2], pairs[1::2], colormaps["tab20b"](np.arange(20))])
    return np.asarray(known[np.arange(count) % len(known), :3])


def confusion(classes: Sequence[str], truth: np.ndarray, predicted: np.ndarray) -> Figure:
    """Return the inputs counted by true and by predicted class."""
    if len(classes) > MAX_NAMED_CLASSES:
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
    axes.set_xticks(range(len(labels)), labels, rotation=45 if slanted else 0, ha="right" if slanted else "center")
    axes.set_yticks(range(len(labels)), labels)
    axes.set(xlabel="predicted", ylabel="true")
    return figure


def agreement(truth: np.ndarray, predicted: np.ndarray, label: str | None) -> Figure:
    """Return predicted numbers against true ones, and their errors against the predictions."""
    figure, name = Figure(figsize=(9, 3.8)), (label or "value")[:40]
    against, errors = figure.subplots(1, 2)
    style = {"s": 10, "alpha": min(0.8, 20 / len(truth) ** 0.5), "linewidths": 0, "rasterized": True}
    against.scatter(truth, predicted, **style)
    against.axline((float(truth[0]),) * 2, slope=1, color="#8a94a0", linewidth=1)
    against.set(xlabel=f"true {name}", ylabel="predicted")
    errors.scatter(predicted, predicted - truth, **style)
    errors.axhline(0, color="#8a94a0", linewidth=1)
    errors.set(xlabel=f"predicted {name}", ylabel="error")
    return figure


def photos(x: np.ndarray, captions: Sequence[str], columns: int) -> Figure:
    """Return a grid of images. Whatever their scale, the darkest value is black and the brightest white."""
    figure, panels = _grid(captions, columns, x.shape[2] / x.shape[3])
    for axes, image in zip(panels, _as_rgb(x), strict=True):
        axes.imshow(image, extent=(0, 1, 1, 0), aspect=x.shape[2] / x.shape[3], interpolation="none")
    return figure


def spectrograms(x: np.ndarray, rate: int, captions: Sequence[str]) -> Figure:
    """Return a grid of sounds, with time across and frequency up."""
    figure, panels = _grid(captions, 6, 0.7)
    window = min(rate // 50, x.shape[1] // 2)
    for axes, sound in zip(panels, x, strict=True):
        with np.errstate(divide="ignore"):
            power, *_, image = axes.specgram(sound, NFFT=window, Fs=rate, noverlap=3 * window // 4, cmap="magma")
        loudest = 10 * np.log10(power.max() or 1)
        image.set_clim(loudest - _DECIBELS, loudest)
        axes.set_facecolor("black")
    return figure


def masks(
    x: np.ndarray, predicted: np.ndarray, truth: np.ndarray, classes: Sequence[str], captions: Sequence[str]
) -> Figure:
    """Return a row of images, the same under their predicted masks, and under their true ones."""
    plain, palette = _as_rgb(x), colours(IGNORED + 1)
    tinted = [
        np.where((own == IGNORED)[..., None], plain, (1 - _TINT) * plain + _TINT * palette[own])
        for own in (predicted, truth)
    ]
    titles = [*captions, *["predicted"] * len(x), *["true"] * len(x)]
    figure = photos(np.concatenate([plain, *tinted]).transpose(0, 3, 1, 2), titles, columns=len(x))
    _legend(figure, classes, np.union1d(predicted, truth[truth != IGNORED]))
    return figure


def boxes(
    x: np.ndarray, found: Sequence[np.ndarray], truth: np.ndarray, classes: Sequence[str], captions: Sequence[str]
) -> Figure:
    """Return images under their found and their true boxes, which begin with a class and corners."""
    figure, palette, drawn = photos(x, captions, columns=3), colours(len(classes)), set()
    for axes, *pair in zip(figure.axes, found, truth, strict=True):
        for rows, style in zip(pair, ("-", ":"), strict=True):
            for row in rows[rows[:, CLASS] >= 0]:
                (left, top, right, bottom), index = row[CORNERS], int(row[CLASS])
                outline = Rectangle((left, top), right - left, bottom - top, fill=False, color=palette[index])
                axes.add_patch(outline).set(linestyle=style, linewidth=1.2)
                drawn.add(index)
    _legend(figure, classes, sorted(drawn))
    return figure


def _as_rgb(x: np.ndarray) -> np.ndarray:
    x = x.astype(np.float32).transpose(0, 2, 3, 1)
    return np.broadcast_to((x - x.min()) / (np.ptp(x) or 1), (*x.shape[:3], 3))


def _grid(captions: Sequence[str], columns: int, proportion: float) -> tuple[Figure, list[Axes]]:
    rows, lines = -(-len(captions) // columns), max(caption.count("\n") + 1 for caption in captions)
    side = _WIDTH / max(columns, 3)
    figure = Figure(figsize=(side * columns, rows * (side * min(proportion, 2) + 0.15 * lines + 0.05)))
    panels = [figure.add_subplot(rows, columns, place + 1) for place in range(len(captions))]
    for axes, caption in zip(panels, captions, strict=True):
        axes.set_title(caption, fontsize=8)
        axes.set(xticks=[], yticks=[])
        axes.spines[:].set_visible(False)
    return figure, panels


def _legend(figure: Figure, classes: Sequence[str], shown: Iterable[int]) -> None:
    indices, palette = list(shown)[:MAX_NAMED_CLASSES], colours(len(classes))
    if indices:
        handles, names = [Patch(color=palette[at]) for at in indices], [f"{classes[at]:.20}" for at in indices]
        figure.set_figheight(figure.get_figheight() + 0.25 * -(-len(indices) // 6))
        figure.legend(handles, names, loc="outside lower center", ncols=6, fontsize=9)
