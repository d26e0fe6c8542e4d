"""The whole benchmark: every engine, on every batch size and number of threads, in one run."""

import statistics
import tempfile
from dataclasses import asdict, dataclass
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from tritlab.bench import cpu
from tritlab.bench.engines import PEERS, Engine, EngineError, tritlab_engine
from tritlab.bench.files import PeerFiles
from tritlab.bench.footprint import footprint
from tritlab.bench.samples import as_given, sample_arrays
from tritlab.bench.timing import by_step, interleave
from tritlab.bench.twin import feed_of
from tritlab.cores import available_threads
from tritlab.errors import InputError, unknown
from tritlab.progress import OnProgress
from tritlab.runtime import Program, backends, graph_of

_REST = 0.06  # seconds between turns when pools have threads, which outlasts their spinning
_USUAL_LENGTH = 128


@dataclass(frozen=True)
class Settings:
    """What to measure."""

    batches: list[int]
    threads: list[int]
    peers: list[Engine]
    rounds: int
    backend: str

    @classmethod
    def of(
        cls,
        batches: list[int] | None,
        threads: list[int] | None,
        peers: list[str] | None,
        rounds: int,
        backend: str | None,
    ) -> "Settings":
        """Check the user's choices, and fill in the rest."""
        for peer in peers or ():
            if peer not in (*PEERS, "none"):
                raise unknown("peer", peer, [*PEERS, "none"])
        if backend is not None and backend not in backends()[1:]:
            raise InputError(f"the backend {backend!r} cannot be timed here. Choose from: {', '.join(backends()[1:])}.")
        engines = [engine for name, group in PEERS.items() if name in (peers or PEERS) for engine in group]
        threads = threads or [1, min(2, available_threads())]
        return cls(sorted(set(batches or (1, 64))), sorted(set(threads)), engines, rounds, backend or backends()[-1])


def compare(program: Program, settings: Settings, on_progress: OnProgress, length: int | None = None) -> dict[str, Any]:
    """Return the measurements, ready for JSON. Times are for one input; a ratio is a time over tritlab's.

    A program for any length is timed at `length`, and its peers get that as a fixed shape.
    """
    length = _checked_length(graph_of(program).lengths, length)
    graph = graph_of(program).at(length)
    peers = [engine for engine in settings.peers if engine.suits(graph)]
    macs = sum(graph.macs(value) for value in range(len(graph.nodes)))
    if not macs:
        raise InputError("this program has no layer to time.")
    program.run(as_given(graph, sample_arrays(graph, 1)))  # if it cannot take made-up inputs, its own error tells why
    engines = [tritlab_engine(settings.backend), *(engine for engine in peers if not engine.missing())]
    turns_of_each = len(settings.batches) * len(settings.threads) * settings.rounds
    total = len(engines) * (turns_of_each + 1)
    turns = iter(range(1, total + 1))

    def tick(what: str) -> None:
        on_progress(next(turns), total, what)

    on_progress(0, total, "preparing the peers")
    with tempfile.TemporaryDirectory(prefix="tritlab-") as folder:
        own_file, one_input = Path(folder, "model.trit"), Path(folder, "input.npz")
        np.savez(one_input, allow_pickle=False, **feed_of(sample_arrays(graph, 1)))
        program.save(own_file)
        files = PeerFiles(graph, Path(folder)) if len(engines) > 1 else None

        def file_of(engine: Engine, batch: int) -> Path:
            return files.get(engine.file, batch) if files and engine.file != "trit" else own_file

        results: list[dict[str, Any]] = []
        missing = {engine.name: _advice(engine) for engine in peers if engine.missing()}
        for engine in list(engines):
            engine.import_package()
            tick(f"loading {engine.name}")
            try:
                path = file_of(engine, 1)
                needs = footprint(engine, settings.backend, path, one_input)
            except EngineError as error:
                if engine is engines[0]:
                    raise
                missing[engine.name] = str(error)
                engines.remove(engine)
                total -= turns_of_each
                continue
            facts = {
                "name": engine.name,
                "version": metadata.version(engine.package),
                "file_bytes": path.stat().st_size,
            }
            results.append({**facts, **needs, "times": []})
        for batch in settings.batches:
            feed = feed_of(sample_arrays(graph, batch))
            calls = {
                (index, threads): partial(engine.open(file_of(engine, batch), threads), feed)
                for threads in settings.threads
                for index, engine in enumerate(engines)
            }
            rest = _REST if max(settings.threads) > 1 else 0
            times = interleave(calls, settings.rounds, rest, partial(tick, f"timing batch {batch}"))
            for (index, threads), seconds in times.items():
                results[index]["times"].append(_summary(batch, threads, seconds, times[0, threads]))
            del calls

    steps = by_step(
        program, batch=settings.batches[0], threads=settings.threads[0], backend=settings.backend, length=length
    )
    return {
        "cpu": cpu.describe(),
        "backend": settings.backend,
        "macs": macs,
        **({"length": length} if length else {}),
        "weights": graph.weight_count,
        "engines": results,
        "missing": missing,
        "steps": [asdict(step) for step in steps],
    }


def _checked_length(lengths: tuple[int, int] | None, length: int | None) -> int | None:
    if lengths is None:
        if length is not None:
            raise InputError("this program has fixed shapes. --length is for one that was compiled with max_length.")
        return None
    shortest, longest = lengths
    if length is None:
        return min(max(shortest, _USUAL_LENGTH), longest)
    if not shortest <= length <= longest:
        raise InputError(f"this program takes lengths from {shortest} to {longest}, not {length}.")
    return length


def _summary(batch: int, threads: int, seconds: list[float], own: list[float]) -> dict[str, float]:
    return {
        "batch": batch,
        "threads": threads,
        "median_seconds": statistics.median(seconds) / batch,
        "best_seconds": min(seconds) / batch,
        "ratio": statistics.median(seconds) / statistics.median(own),
    }


def _advice(engine: Engine) -> str:
    return f'{" and ".join(engine.missing())} not installed (see the "bench" extra)'
