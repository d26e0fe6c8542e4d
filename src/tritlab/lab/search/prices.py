"""What a design takes of each budget: by the cost model a layer at a time, and for its real program."""

from collections.abc import Callable, Hashable, Sequence

import numpy as np

from tritlab.analysis.budgets import Budgets
from tritlab.analysis.deployment import Deployment
from tritlab.analysis.device import HOST
from tritlab.analysis.subjects import ProgramSubject
from tritlab.ir import ops
from tritlab.ir.builder import Builder, Value, apply, constant
from tritlab.ir.fold import MAX_LEVELS
from tritlab.ir.graph import Graph
from tritlab.ir.types import Levels
from tritlab.ir.weights import Weights
from tritlab.ir.window import Window
from tritlab.lab.search.space import ACTIVATIONS, Design, Space
from tritlab.quant.levels import grid
from tritlab.runtime import Program

#: Beside the user's budgets, a design's multiply-adds are bounded, since they decide how long it trains.
WORK = "work"

_PRICED = "priced"
_APART, _SLOPES = 1.5, (0.5, 4)  # the least ratio of two costs that gives a slope, and the range of slopes


class Prices:
    """Amounts are arrays in the order of `kinds`. A layer is priced as a program that holds little else."""

    def __init__(self, space: Space, budgets: Budgets, target: str, input_type: str, most_work: float) -> None:
        given = {kind: limit for kind, limit in vars(budgets).items() if limit is not None} | {WORK: most_work}
        self.kinds, self.limits = list(given), np.array(list(given.values()), float)
        self.is_peak = np.array([kind == "ram" for kind in self.kinds])  # the layers' largest, and not their sum
        self._space, self._target, self._input_type = space, target, input_type
        self.on_host = target == HOST
        self._nodes = {node.name: at for at, node in enumerate(space.graph.nodes) if isinstance(node.op, ops.Layer)}
        self._layers: dict[Hashable, np.ndarray] = {}
        self._programs: dict[Design, Deployment] = {}

    def of_layer(self, at: int, reads: int | None, gives: int | None, weights: str, activations: str) -> np.ndarray:
        """Return what a site takes. A width of None is the one that it always has."""
        site, graph = self._space.sites[at], self._space.graph
        node = graph.nodes[self._nodes[site.name]]
        assert isinstance(node.op, ops.Layer)
        shape = list(graph.types[node.inputs[0]].shape)
        if reads:
            shape[node.op.channel_axis] = reads * site.inputs_each
        outputs = gives or node.op.weights.shape[0]
        is_last = at == len(self._space.sites) - 1
        # The layer's own levels stand in for those of the next one, whose thresholds it holds.
        following = "float" if is_last else activations
        levels = ("int8", ACTIVATIONS[0]) if site.is_raw else (activations, following)
        window, groups = getattr(node.op, "window", None), getattr(node.op, "groups", 1)
        after = graph.nodes[self._nodes[site.name] + 1 :][:1]
        pool = next((each.op.window for each in after if isinstance(each.op, ops.MaxPool)), None)
        key = window, groups, pool, tuple(shape), outputs, weights, *levels
        if key not in self._layers:
            self._layers[key] = self._priced(_lone_layer(*key))
        return self._layers[key]

    def of_design(self, design: Design) -> np.ndarray:
        """Return what a design's layers take, without the code and the steps between them."""
        space, rows = self._space, []
        for at in space.present(design):
            site = space.sites[at]
            reads, gives = (
                None if entry is None else space.width_of(design, entry) for entry in (site.reads, site.gives)
            )
            rows.append(self.of_layer(at, reads, gives, design.weights[at], design.activations[at]))
        return np.where(self.is_peak, np.max(rows, axis=0), np.sum(rows, axis=0))

    def of_program(self, design: Design, measured: bool = False) -> np.ndarray:
        """Return what a design's real program takes. If `measured`, time on the host is by the clock."""
        if design not in self._programs:
            self._programs[design] = self._deployed(self._space.graph_of(design), self._input_type)
        return np.array([amount_of(self._programs[design], kind, measured) for kind in self.kinds])

    def room(self, limits: np.ndarray, smallest: Design, design: Design, measured: bool = False) -> np.ndarray:
        """Return the most that `of_design` may be for a program to keep some limits.

        A program also has code, and steps between its layers. The line through two real programs accounts for those.
        """
        low, real_low = self.of_design(smallest), self.of_program(smallest, measured)
        high, real_high = self.of_design(design), self.of_program(design, measured)
        with np.errstate(divide="ignore", invalid="ignore"):
            slope = np.where(high > _APART * low, (real_high - real_low) / (high - low), 1).clip(*_SLOPES)
        return np.maximum(high + (limits - real_high) / slope, low)

    def _deployed(self, graph: Graph, input_type: str) -> Deployment:
        return Deployment(ProgramSubject.of(Program(graph)), self._target, input_type)

    def _priced(self, graph: Graph) -> np.ndarray:
        deployment = self._deployed(graph, "float32")
        by_layer: dict[str, Callable[[], Sequence[tuple[str, float]]]] = {
            "flash": lambda: deployment.footprint.flash_by_layer,
            "ram": lambda: deployment.footprint.ram_by_layer,
            "latency": lambda: [(step.name, step.seconds) for step in deployment.timing.steps],
            WORK: lambda: [(node.name, graph.macs(at)) for at, node in enumerate(graph.nodes)],
        }
        amounts = [[amount for name, amount in by_layer[kind]() if name == _PRICED] for kind in self.kinds]
        return np.array(
            [max(own) if kind == "ram" else sum(own) for kind, own in zip(self.kinds, amounts, strict=True)]
        )


def amount_of(deployment: Deployment, kind: str, measured: bool) -> float:
    """Return what a program takes of one budget, as `analyze` judges it if `measured`."""
    if kind == WORK:
        return deployment.shipped.count.total("macs")
    if kind == "latency":
        if measured and deployment.on_host and deployment.measured_seconds:
            return deployment.measured_seconds
        return deployment.timing.seconds
    return deployment.footprint.flash_bytes if kind == "flash" else deployment.footprint.ram_bytes


def _lone_layer(
    window: Window | None,
    groups: int,
    pool: Window | None,
    shape: tuple[int, ...],
    outputs: int,
    weights: str,
    reads: str,
    gives: str,
) -> Graph:
    """Return a layer between a quantizer and a reader of one channel. Its nodes have the name `_PRICED`."""
    builder = Builder()
    x = builder.input((shape[0] * shape[1], *shape[2:])).reshape(shape)
    x = apply(ops.Quantize(1.0, Levels(*grid(reads, signed=False))), x)
    after = None if gives == "float" else Levels(*grid(gives, signed=False))
    is_folded = after is not None and after.count <= MAX_LEVELS
    builder.name = _PRICED
    y = _layer(x, window, groups, outputs, weights, after if is_folded else None)
    y = apply(ops.MaxPool(pool), y) if pool else y
    if not is_folded:
        spatial = [1] * (y.rank - 2) if window else []
        gains = np.linspace(1, 2, outputs).reshape(-1, *spatial)
        y = y * constant(gains) + constant(-gains)
        y = apply(ops.Quantize(1.0, after), y.at_least(0.0)) if after else y
    builder.name = "reader"
    if after:
        y = _layer(y, Window((1, 1)) if window else None, 1, 1, "ternary", None)
    return builder.graph(y.reshape((1, y.shape[0] * y.shape[1], *y.shape[2:])))


def _layer(x: Value, window: Window | None, groups: int, outputs: int, weights: str, after: Levels | None) -> Value:
    shape = (outputs, x.shape[1] // groups, *window.size) if window else (outputs, x.shape[-1])
    levels = Levels(*grid(weights, signed=True))
    # A kernel is chosen by how large the sums can grow, so these have the spread of trained weights.
    codes = np.random.default_rng(0).normal(0, max(0.8, levels.high / 3), shape).round().clip(levels.low, levels.high)
    packed = Weights.pack(codes.astype(np.int8), levels)
    thresholds = np.tile(np.arange(after.count - 1, dtype=np.int32), (outputs, 1)) if after else None
    if window:
        return apply(ops.Conv(weights=packed, thresholds=thresholds, levels=after, window=window, groups=groups), x)
    return apply(ops.Dense(weights=packed, thresholds=thresholds, levels=after), x)
