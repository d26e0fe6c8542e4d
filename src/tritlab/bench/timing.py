"""Timing calls side by side, and a program step by step."""

import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from tritlab.bench.samples import sample_arrays
from tritlab.ir import sides
from tritlab.runtime import Program, engine_of, graph_of

Key = TypeVar("Key")

TURN = 0.1  # seconds of calls that an engine gets in each round
_WARM_UP = 0.02


@dataclass(frozen=True)
class StepTime:
    """One step's median time for one input."""

    name: str
    kernel: str
    macs: int
    seconds: float


def time_calls(call: Callable[[], object], seconds: float) -> list[float]:
    """Return the time of each call in about `seconds`, after a warm-up. A slower call needs no warm-up."""
    times: list[float] = []
    start = time.perf_counter()
    while (before := time.perf_counter()) - start < _WARM_UP + seconds or not times:
        call()
        took = time.perf_counter() - before
        if before - start >= _WARM_UP or took > seconds:
            times.append(took)
    return times


def interleave(
    calls: Mapping[Key, Callable[[], object]], rounds: int, rest: float, on_turn: Callable[[], None]
) -> dict[Key, list[float]]:
    """Time the calls in turn, round after round, so that a busy moment of the machine falls on all of them.

    Thread pools spin for a while after their work. `rest` seconds between turns keep that off the next call's cores.
    """
    for call in calls.values():
        call()
    times: dict[Key, list[float]] = {key: [] for key in calls}
    for _ in range(rounds):
        for key, call in calls.items():
            time.sleep(rest)
            times[key] += time_calls(call, TURN)
            on_turn()
    return times


def latency(program: Program, x: np.ndarray) -> float:
    """Return the median seconds of one call on one thread."""
    return statistics.median(time_calls(lambda: program.run(x, threads=1), TURN))


def by_step(
    program: Program, *, batch: int = 1, threads: int = 1, backend: str | None = None, length: int | None = None
) -> list[StepTime]:
    """Return where a call's time goes. Sequences have the `length`, or else their longest."""
    length = length or program.max_length or 0
    engine, arrays = engine_of(program), sample_arrays(graph_of(program), batch, length)
    runs: list[np.ndarray] = []
    time_calls(lambda: runs.append(engine.time_steps(arrays, threads, backend)), 2 * TURN)
    steps = zip(engine.plan.steps, engine.facts(backend), np.median(runs, axis=0) / batch, strict=True)
    return [
        StepTime(step.name, facts.kernel, sides.at(step.macs, length), float(seconds)) for step, facts, seconds in steps
    ]
