import platform
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from fuzz.targets import TARGETS

_RUNS = {"program": 400, "checkpoint": 40, "lap_model": 80, "bag_model": 80, "logger": 80}


@pytest.mark.parametrize("name", TARGETS)
@pytest.mark.sampled
def test_a_strangers_file_is_read_or_refused(name, tmp_path):
    random, accepted = np.random.default_rng(0), []
    for run in range(_RUNS.get(name, 200)):
        (folder := tmp_path / str(run)).mkdir()
        accepted.append(TARGETS[name](random.bytes(96), folder))
    assert not all(accepted)
    assert any(accepted) or name == "container", "no edit got past the first checks"


@pytest.mark.native
@pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="atheris has no wheel here")
def test_the_fuzzer_reaches_the_sanitised_core():
    command = [sys.executable, "-m", "fuzz", "program", "-runs=1500", "-seed=1", "-print_funcs=20"]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-4000:]
    assert "inline 8-bit counters" in done.stderr
