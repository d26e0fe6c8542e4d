"""What test_windows.py runs in Windows' own Python, which has no torch. The argument names one of these functions."""

import _thread
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import tritlab
from tritlab import mapping, memory, store
from tritlab.bench import cpu
from tritlab.lab import lock


def refusal(call):
    try:
        call()
    except tritlab.Error as error:
        return str(error)
    raise AssertionError("it was not refused")


def bits_and_threads():
    program, x, y = tritlab.load("model.trit"), np.load("x.npy"), np.load("y.npy")
    with ThreadPoolExecutor(3) as pool:
        outputs = pool.map(lambda backend: program.run(x, backend=backend, threads=3), tritlab.backends())
        assert {each.tobytes() for each in outputs} == {y.tobytes()}
    time.sleep(0.1)  # so that the workers must be woken
    assert program.run(x.astype(np.int32), threads=3).tobytes() == y.tobytes()


def interrupts():
    program = tritlab.load("model.trit")
    x = np.zeros((100_000, *program.input_shape), np.uint8)
    threading.Timer(0.2, _thread.interrupt_main).start()
    try:
        program.run(x, backend="scalar", threads=1)  # which would take minutes
    except KeyboardInterrupt:
        return
    raise AssertionError("the run was not interrupted")


def files():
    program, path = tritlab.load("model.trit"), Path("Größe 猫.trit")
    for _ in range(2):
        program.save(path)
    assert path.read_bytes() == Path("model.trit").read_bytes()
    with path.open("rb"):  # Windows does not replace a file that is open
        assert "cannot write" in refusal(lambda: program.save(path))
    assert path.read_bytes() == Path("model.trit").read_bytes()
    assert not list(Path().glob(".*.tmp"))

    store.save("large", "test", 1, {}, {"x": np.arange(5_000_000, dtype=np.int32)})
    with store.opened("large", "test", 1, maps=lambda _: True) as contents:
        assert mapping.is_mapped(contents.tensors["x"])
    assert contents.tensors["x"][-1] == 4_999_999


def exports():
    program = tritlab.load("model.trit")
    program.export("folder", to="c", name="first", host=True)
    program.export("folder", to="c", name="model")
    assert not Path("folder/first.c").exists()


def locks():
    other = "from pathlib import Path; from tritlab.lab import lock; lock.holding(Path('run')).__enter__()"
    with lock.holding(Path("run")):
        assert b"in use by another" in subprocess.run([sys.executable, "-c", other], capture_output=True).stderr
    assert not Path("run").exists()


def machine():
    assert 10**7 < memory.peak_bytes() < memory.installed_bytes()
    assert cpu.describe()["name"]


if __name__ == "__main__":
    assert sys.platform == "win32"
    globals()[sys.argv[1]]()
