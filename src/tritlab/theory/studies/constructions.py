"""The networks of Lemma 1 and Theorem 4, tried on points."""

import math
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tritlab.errors import InputError
from tritlab.theory.approximation import approximate, box
from tritlab.theory.arguments import lattice, sample
from tritlab.theory.studies import Study

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_POINTS = 200_000


def ripple(x: Any) -> Any:
    """Return sin(3 |x|), whose Lipschitz constant is 3 in any dimension."""
    return np.sin(3 * np.linalg.norm(np.asarray(x), axis=1))


def box_network(intervals: Sequence[str]) -> Study:
    """Build the network for intervals written as "[0,1)", one an axis."""
    lows, highs, closed_low, closed_high = zip(*map(_interval, intervals), strict=True)
    network = box(lows, highs, closed_low=closed_low, closed_high=closed_high)
    units = [
        {"layer": index + 1, "weights": weights, "bias": bias, "strict": strict}
        for index in range(2)
        for weights, bias, strict in zip(
            network.get_buffer(f"{index}.weight").int().tolist(),
            network.get_buffer(f"{index}.bias").tolist(),
            network.get_buffer(f"{index}.strict").tolist(),
            strict=True,
        )
    ]

    def draw(figure: "Figure") -> None:
        # The first two axes, through the middle of any others.
        ticks = [[(low + high) / 2] for low, high in zip(lows, highs, strict=True)]
        for axis, (low, high) in enumerate(zip(lows[:2], highs[:2], strict=True)):
            step = (high - low or 1) / 6
            ticks[axis] = [low - step, *np.linspace(low, high, 7), high + step]
        second, middles = ticks[1] if len(ticks) > 1 else [0], [own[0] for own in ticks[2:]]
        x = np.array([[a, b, *middles] for a in ticks[0] for b in second])
        fires = network(x[:, : len(lows)]).numpy() == 1
        axes = figure.subplots()
        axes.scatter(*x[fires, :2].T, label="output 1")
        axes.scatter(*x[~fires, :2].T, facecolors="none", edgecolors="C6", label="output 0")
        axes.set(title=" × ".join(intervals), xlabel="x₁", ylabel="x₂" if ticks[1:] else "")
        figure.legend(loc="outside right center")

    return Study({"units": units}, draw, (4.8, 3))


def approximation(f: Callable[[Any], Any], dim: int, side: float, lipschitz: float, epsilon: float) -> Study:
    """Build Theorem 4's network, and measure its error inside the cells, on their faces and at their corners."""
    network = approximate(f, dim, side, lipschitz, epsilon)
    n, rng = network.cells_per_axis, np.random.default_rng(0)
    shape = (max(1, _POINTS // dim), dim)
    on_wall = rng.random(shape) < rng.random((shape[0], 1))
    points = np.where(on_wall, rng.integers(n + 1, size=shape) * side / n, rng.uniform(0, side, shape))
    result = {
        "cells_per_axis": n,
        "neurons": network.neurons,
        "theorem_bound": network.bound,
        "epsilon": epsilon,
        "error_bound": network.error_bound,
        "largest_error": float(np.abs(network(points).numpy() - sample(f, points)).max()),
        "points": len(points),
    }

    def draw(figure: "Figure") -> None:
        left, right = figure.subplots(1, 2)
        t = np.linspace(0, side, 2000)
        line = np.repeat(t[:, None], dim, axis=1)
        wanted, built = sample(f, line), network(line).numpy()
        left.fill_between(t, wanted - epsilon, wanted + epsilon, alpha=0.2, linewidth=0, label="f ± ε")
        left.plot(t, built, color="C1", linewidth=1, label="network")
        left.set(title="Along the cube's diagonal" if dim > 1 else "The function", xlabel="x₁")
        left.legend()
        if dim == 1:
            right.plot(t, built - wanted, color="C1", linewidth=1)
            right.set(title="Error", xlabel="x₁", ylim=(-epsilon, epsilon))
            return
        plane = np.pad(lattice(t[::10], 2), [(0, 0), (0, dim - 2)], constant_values=side / 2)
        image = network(plane).numpy().reshape(200, 200).T
        figure.colorbar(right.imshow(image, origin="lower", extent=(0, side, 0, side), interpolation="nearest"))
        right.set(title=f"{network.neurons:,} neurons", xlabel="x₁", ylabel="x₂")

    return Study(result, draw)


def _interval(text: str) -> tuple[float, float, bool, bool]:
    match = re.fullmatch(r"([\[(])([^,]+),([^,]+)([\])])", text.strip().replace("−", "-"))
    try:
        if match and all(map(math.isfinite, ends := (float(match[2]), float(match[3])))):
            return *ends, match[1] == "[", match[4] == "]"
    except ValueError:
        pass
    raise InputError(f"{text!r} is not a bounded interval. Write it as '[0,1)' or '(-0.5,2]', in quotes.")
