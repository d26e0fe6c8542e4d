"""A level's point clouds with the class ellipses, as in the thesis' Figure 2.3."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from scipy import linalg, stats

from tritlab.bags.rule import LevelModel
from tritlab.report import PALETTE, embed, plot_style

_POINTS = 400  # Drawn of each cloud; more would only be a blot.
_RADIUS = np.sqrt(stats.chi2.ppf(0.95, 2))
_BAG_COLOUR = "#111111"
_COLOURS = (*PALETTE, "#7b3294", "#8c510a", "#c51b3c", "#1b2a78", "#66a61e", "#00565c", "#ff6fb5", "#9a8fd8")


def colour(label: int) -> str:
    """Return a class's colour. Past sixteen they repeat, and only its number tells a class."""
    return _COLOURS[label % len(_COLOURS)]


def draw_level(
    model: LevelModel, names: Sequence[str], classes: Sequence[int], clouds: Mapping[int | None, np.ndarray]
) -> str:
    """Return the picture of a level, as a data URL.

    Args:
        model: the level.
        names: all measurement columns.
        classes: those to draw an ellipse for, and to choose the plane by.
        clouds: rows to draw, by class; under None, those of a bag in question.
    """
    shown = [label for label in classes if model.bags[label]] or list(np.flatnonzero(model.bags))
    plane, origin, titles = _plane(model, [names[at] for at in model.scaler.columns], shown)
    turn = np.linspace(0, 2 * np.pi, 120)
    circle = _RADIUS * np.column_stack([np.cos(turn), np.sin(turn)])
    with plot_style():
        figure = Figure(figsize=(4.4, 3.7))
        axes = figure.subplots()
        for label, rows in clouds.items():
            sample = rows[np.unique(np.linspace(0, len(rows) - 1, _POINTS).astype(int))]
            filler = 0 if label is None else model.means[label]
            scaled = model.scaler(sample)
            x, y = (np.where(np.isnan(scaled), filler, scaled) @ plane + origin).T
            if label is None:
                axes.scatter(x, y, s=16, color=_BAG_COLOUR, alpha=0.75, linewidths=0, zorder=3, rasterized=True)
            else:
                axes.scatter(x, y, s=8, color=colour(label), alpha=0.4, linewidths=0, rasterized=True)
        for label in shown:
            centre = model.means[label] @ plane + origin
            variances, directions = np.linalg.eigh(plane.T @ model.covariances[label] @ plane)
            axes.plot(
                *(centre + circle * np.sqrt(variances.clip(0)) @ directions.T).T, color=colour(label), linewidth=1.5
            )
            badge = {"boxstyle": "circle,pad=0.2", "facecolor": colour(label), "edgecolor": "white"}
            axes.annotate(str(label + 1), centre, ha="center", va="center", color="white", size=8, bbox=badge, zorder=4)
        axes.set(xlabel=titles[0], ylabel=titles[1])
        axes.locator_params(nbins=6)
        if len(plane) == 1:
            axes.set_yticks([])
        return embed(figure)


def _plane(model: LevelModel, names: list[str], classes: list[int]) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Return the map from standardised rows to the page, as a matrix and an offset, and the axes' titles.

    One or two columns are drawn as they are. More are seen along the directions that part the classes best (Fisher's
    discriminants), completed by those in which the rows spread most.
    """
    scaler = model.scaler
    if len(names) <= 2:
        pad = np.eye(len(names), 2)
        return scaler.spread[:, None] * pad, scaler.centre @ pad, [*map(_short, names), ""]
    within = model.covariances[classes].mean(axis=0)
    within += 1e-3 * np.diag(within.diagonal())
    offsets = model.means[classes] - model.means[classes].mean(axis=0)
    plane = linalg.eigh(offsets.T @ offsets + 1e-6 * within @ within / len(names), within)[1][:, :-3:-1]
    # The column that an axis is named after is the one that goes along with it most, and it grows along it.
    total = within + offsets.T @ offsets / len(classes)
    loadings = total @ plane / np.sqrt(total.diagonal())[:, None]
    leading = np.abs(loadings).argmax(axis=0)
    titles = [f"axis {axis + 1}, most like {_short(names[at])}" for axis, at in enumerate(leading)]
    return plane * np.sign(loadings[leading, [0, 1]]), np.zeros(2), titles


def _short(name: str) -> str:
    return name if len(name) <= 24 else name[:23] + "…"
