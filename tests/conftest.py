import gc
import os
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import pytest

from tritlab.analysis import deployment, host, study
from tritlab.bench import timing
from tritlab.cli import main

SAMPLE = 6  # `make test` runs one in so many cases of a sampled test

# With torch and transformers loaded, Python's usual rate of collections takes 7% of the tests' time.
gc.set_threshold(50_000)


@dataclass
class Outcome:
    status: int
    out: str
    err: str


def pytest_make_parametrize_id(val, argname):
    # The workers must agree on every test's name, and the bytes of a gzip or zip file hold the time it was made.
    return argname if isinstance(val, bytes) else None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    seen = Counter()
    for item in items:
        if item.get_closest_marker("sampled"):
            if seen[item.function] % SAMPLE:
                item.add_marker("slow")
            seen[item.function] += 1


@pytest.fixture(scope="session", autouse=True)
def _quick_and_private(tmp_path_factory):
    """Keep the user's cache out of the tests, and spend little on timings, which no test judges."""
    with pytest.MonkeyPatch.context() as patch:
        cache = tmp_path_factory.mktemp("cache") / "host.toml"
        patch.setattr(host, "_cache_path", lambda: cache)
        patch.setattr(host, "_ROUNDS", 1)
        patch.setattr(host, "_MOST_MACS", 4_000_000)
        patch.setattr(host, "_LARGEST_ARRAY", 1 << 20)
        patch.setattr(deployment, "_TURNS", 1)
        patch.setattr(deployment, "_TURN_SECONDS", 0.001)
        patch.setattr(study, "_TIMED_SECONDS", 0.001)
        patch.setattr(timing, "TURN", 0.002)
        yield
    host.calibrated.cache_clear()


@pytest.fixture(autouse=True)
def _seeded():
    if "torch" in sys.modules:
        sys.modules["torch"].manual_seed(0)


@pytest.fixture
def cli(capsys):
    """Call the command line in this process."""

    def call(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return Outcome(stop.value.code, *capsys.readouterr())

    return call


@pytest.fixture(scope="session")
def public_data():
    """The folder of public data sets, which may not be redistributed with the project."""
    folder = os.environ.get("TRITLAB_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("TRITLAB_DATA does not name the folder of public data sets")
    return Path(folder)
