"""This machine as a device: calibrated once by timing its kernels and memories, and then kept in the user's cache."""

import hashlib
import itertools
import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from datetime import date
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from tritlab import disk
from tritlab.analysis import device, kernels
from tritlab.analysis.device import Device
from tritlab.analysis.probes import between_layers, first_layers, probes, streaming
from tritlab.analysis.units import parse_size
from tritlab.bench import cpu
from tritlab.bench.samples import sample_arrays, sample_input
from tritlab.data.downloads import cache_folder
from tritlab.errors import Error
from tritlab.memory import installed_bytes
from tritlab.runtime import Program, backends, engine_of, graph_of
from tritlab.runtime.engine import core_file

CALL = "python"  # the entry among a device's kernels for what `Program.run` takes besides its steps
# Kernels are fitted on weights that a near cache holds. Farther memories are timed on weights of the second size.
_NEAR_BYTES, _FAR_BYTES = 256 << 10, 4 << 20
_ROUNDS, _MOST_MACS = 7, 60_000_000
_SAMPLES_A_ROUND = 4  # that each kernel should have
_PASSES, _RUNS = 5, 2
_FAR_RUNS = 40  # a far cache takes about ten to settle
_ASSUMED_CACHES = {"L1": 32 << 10, "L2": 1 << 20}
_LARGEST_ARRAY, _PIECE = 256 << 20, 1 << 20
_BRANCH_NANOSECONDS = 4.0
_LEAST_SHARE = 0.2  # of a layer's time that is its own, where its epilogue is estimated at nearly all


def find(target: disk.StrPath) -> Device:
    """Return the device that a user names: "host", a built-in one, or a file."""
    return calibrated() if target == device.HOST else device.load(target)


@cache
def calibrated() -> Device:
    """Return this machine, from the cache if this processor and these kernels have been timed before."""
    with suppress(Error):
        return device.load(_cache_path())
    return recalibrate()


def recalibrate() -> Device:
    """Time this machine anew, and keep the result if the cache can be written."""
    host = calibrate(_ROUNDS, _MOST_MACS)
    calibrated.cache_clear()
    with suppress(Error, OSError):
        _cache_path().parent.mkdir(parents=True, exist_ok=True)
        host.save(_cache_path())
    return host


def calibrate(rounds: int, most_macs: int) -> Device:
    """Return this machine at a nominal 1000 MHz, so that a cycle is a nanosecond."""
    programs = _programs(rounds, most_macs)
    # A busy moment of the machine spoils one pass over a probe, but hardly most.
    far = Program(streaming(_FAR_BYTES))
    passes, streams = [], []
    for _ in range(_PASSES):
        passes.append([_step_nanoseconds(program) for program in programs])
        streams.append(_nanoseconds(partial(far.run, sample_input(far, 1), threads=1), _FAR_RUNS))
    with threadpool_limits(1):
        memory = _memories(graph_of(far).weight_count / statistics.median(streams))
        square = np.ones((256, 256), np.float32)
        product = _nanoseconds(partial(np.matmul, square, square)) / 256**3
    timed: dict[str, list[tuple[kernels.Workload, float]]] = defaultdict(list)
    rates: dict[str, list[float]] = defaultdict(list)
    for program, *times in zip(programs, *passes, strict=True):
        calls = kernels.on_vectors(program, kernels.VECTOR_BYTES)
        for call, took in zip(calls, np.median(times, axis=0).clip(1), strict=True):
            if call.weight_bytes <= _NEAR_BYTES:
                timed[call.kernel].append((call, took))
            rates[call.arithmetic].append(took / call.operations)
    costs: dict[str, dict[device.Term, float]] = {CALL: {"call": _rounded(_overhead(programs[0]))}}
    # An epilogue cannot be timed apart from its layer. It runs the code of a pointwise step, which is fitted first.
    for samples in sorted(timed.values(), key=lambda samples: samples[0][0].arithmetic != "other"):
        own = [_without_epilogue(call, took, costs) for call, took in samples]
        # In relative errors the shortest calls, which are the noisiest, would decide.
        costs |= kernels.fit([[call] for call, _ in samples], own, power=0.5)

    cycles = {kind: _rounded(min(each)) for kind, each in rates.items()}
    timing = f"timed on {date.today()}"
    facts: dict[str, Any] = {
        "version": device.VERSION,
        "name": f"{cpu.describe()['name']}, {backends()[-1]}",
        "megahertz": 1000,
        "vector_bytes": kernels.VECTOR_BYTES,
        "memory": memory,
        "cycles": cycles | {"float": _rounded(product), "branch": _BRANCH_NANOSECONDS},
        "kernels": costs,
        "sources": {
            "megahertz": "nominal, so that a cycle is a nanosecond",
            "memory": "sizes from the system, or assumed where it tells none; speeds timed here",
            "cycles": "tritlab's kernels at their best and NumPy's matrix product, timed here; a branch is assumed",
            "kernels": f"fitted to {len(programs)} small programs, {timing}",
        },
    }
    return Device(**facts)


def _programs(rounds: int, most_macs: int) -> list[Program]:
    """Return the probes. A kernel that few of them reach gets more, or its costs would be guesses."""

    def reached(program: Program) -> set[str]:
        return {call.kernel for call in kernels.on_vectors(program, kernels.VECTOR_BYTES)}

    graphs = *probes(rounds, most_macs), *first_layers(rounds, most_macs), *between_layers(rounds, most_macs // 600)
    programs = list(map(Program, graphs))
    counts = Counter(kernel for program in programs for kernel in reached(program))
    for program in map(Program, probes(2 * rounds, most_macs, seed=1)):
        if any(counts[kernel] < _SAMPLES_A_ROUND * rounds for kernel in reached(program)):
            programs.append(program)
            counts.update(reached(program))
    return programs


def _cache_path() -> Path:
    parts = [Path(file).read_bytes() for file in (core_file(), __file__, kernels.__file__)]
    digest = hashlib.sha256(b"".join(parts) + repr((cpu.describe(), backends())).encode()).hexdigest()
    return cache_folder() / f"host-{digest[:12]}.toml"


def _without_epilogue(call: kernels.Workload, took: float, costs: kernels.Costs) -> float:
    epilogue = call.epilogue.cycles(costs) if call.epilogue else None
    return max(took - (epilogue or 0), _LEAST_SHARE * took)


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")


def _step_nanoseconds(program: Program) -> np.ndarray:
    arrays = sample_arrays(graph_of(program), 1)
    seconds = [engine_of(program).time_steps(arrays, threads=1) for _ in range(1 + _RUNS)]
    return 1e9 * np.median(seconds[1:], axis=0)


def _overhead(program: Program) -> float:
    """Return what a call from Python takes with no input to work on."""
    nothing = sample_input(program, 0)
    return _nanoseconds(lambda: program.run(nothing, threads=1), 200)


def _nanoseconds(call: Callable[[], object], runs: int = 9) -> float:
    times = []
    for _ in range(runs):
        start = time.perf_counter_ns()
        call()
        times.append(time.perf_counter_ns() - start)
    return max(statistics.quantiles(times, n=4)[0], 1.0)


def _memories(streaming_speed: float) -> dict[str, dict[str, float]]:
    """Return each level's size, and how fast a dot product reads an array that only it and those beyond can hold.

    The first level that holds `_FAR_BYTES` gets the speed at which tritlab's kernel read them; none beyond is faster.
    """
    sizes = {}
    for folder in sorted(Path("/sys/devices/system/cpu/cpu0/cache").glob("index*")):
        with suppress(OSError, Error):
            if (folder / "type").read_text().strip() != "Instruction":
                sizes[f"L{(folder / 'level').read_text().strip()}"] = parse_size((folder / "size").read_text())
    sizes = sizes or dict(_ASSUMED_CACHES)
    arrays = {name: size // 4 for name, size in sizes.items()} | {"DRAM": 4 * max(8 << 20, *sizes.values())}
    sizes["DRAM"] = installed_bytes()
    memories: dict[str, dict[str, float]] = {}
    for name, size in arrays.items():
        speed = _speed(min(size, _LARGEST_ARRAY))
        if sizes[name] >= _FAR_BYTES:
            is_first = all(level["size"] < _FAR_BYTES for level in memories.values())
            speed = streaming_speed if is_first else min(speed, streaming_speed)
        memories[name] = {"size": sizes[name], "bytes_per_cycle": _rounded(speed)}
    return memories


def _speed(size: int) -> float:
    """Return the bytes a nanosecond at which an array is read, timed in pieces too short to be interrupted."""
    length = min(size, _PIECE) // 4
    array = np.ones((size // 4 // length, length), np.float32)
    pieces = [np.broadcast_to(row, (_PIECE // row.nbytes, length)) for row in array]
    turns = itertools.cycle(pieces)

    def read() -> None:
        piece = next(turns)
        np.vecdot(piece, piece)

    return pieces[0].nbytes / _nanoseconds(read, 2 * len(pieces) + 20)
