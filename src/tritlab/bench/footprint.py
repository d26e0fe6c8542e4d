"""Load time and peak memory, each engine in a process of its own.

Run as a module, this is that process.
"""

import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from tritlab.bench.engines import PEERS, Engine, EngineError, tritlab_engine
from tritlab.memory import peak_bytes


def footprint(engine: Engine, backend: str | None, path: Path, inputs: Path) -> dict[str, float]:
    """Return the seconds that loading takes, and the memory that loading and running one input add to the import's.

    `inputs` is a NumPy archive of what the engine is fed.
    """
    arguments = json.dumps([engine.name, backend, str(path), str(inputs)])
    done = subprocess.run([sys.executable, "-m", __name__, arguments], capture_output=True, text=True, check=False)
    if done.returncode:
        raise EngineError(f"{engine.name} failed in a process of its own: {' '.join(done.stderr.split())[-500:]}")
    return dict(json.loads(done.stdout.splitlines()[-1]))


def _measure(name: str, backend: str | None, path: str, inputs: str) -> dict[str, float]:
    engines = [tritlab_engine(backend), *(engine for group in PEERS.values() for engine in group)]
    engine = next(engine for engine in engines if engine.name == name)
    engine.import_package()
    with np.load(inputs) as archive:
        feed = dict(archive)
    before, start = peak_bytes(), time.perf_counter()
    run = engine.open(Path(path), 1)
    seconds = time.perf_counter() - start
    for _ in range(3):
        run(feed)
    return {"load_seconds": seconds, "peak_memory_bytes": peak_bytes() - before}


if __name__ == "__main__":
    print(json.dumps(_measure(*json.loads(sys.argv[1]))))
