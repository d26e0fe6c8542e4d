"""The folder that a run leaves. Nothing that is already in one is overwritten, except by resuming its own run."""

import json
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from tritlab import outputs
from tritlab.disk import check_writable, file_errors
from tritlab.errors import FileError
from tritlab.lab import lock
from tritlab.lab.settings import Recipe
from tritlab.lab.tasks import metrics
from tritlab.outputs import kinds
from tritlab.store import check_version

RESULT_VERSION = 1


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def checkpoint(self) -> Path:
        return self.path / "checkpoint.safetensors"

    @property
    def recipe(self) -> Path:
        return self.path / "recipe.toml"

    @property
    def model(self) -> Path:
        return self.path / "model.trit"

    @property
    def weights(self) -> Path:
        """A float baseline's trained weights."""
        return self.path / "weights.safetensors"

    @property
    def logs(self) -> Path:
        return self.path / "tensorboard"

    @property
    def report(self) -> Path:
        return self.path / "report.html"

    @property
    def result(self) -> Path:
        """Written last, so that it marks a finished run."""
        return self.path / "result.json"

    def is_whole(self, recipe: Recipe) -> bool:
        """Tell whether the run is finished, and none of its output files is missing."""
        with file_errors("read", self.path):
            return all(path.exists() for path in (self.result, *(path for path, _ in self._products(recipe))))

    def check_free(self, recipe: Recipe, resume: bool) -> None:
        """Refuse to work here if that would replace anything but the run's own files."""
        with file_errors("read", self.path):
            if self.path.exists() and not self.path.is_dir():
                raise FileError(f"{self.path} is a file, not a folder. Choose another --out.")
            if resume and self.checkpoint.exists():
                if self.result.exists():
                    read_result(self)
                if not self.is_whole(recipe):
                    check_writable(self.checkpoint)
                    outputs.check([recipe.network.weights], *self._products(recipe))
                return
            if self.result.exists():
                raise FileError(f"{self.path} holds a finished run. Choose another --out, or delete it.")
            if self.checkpoint.exists():
                raise FileError(f"{self.path} holds an unfinished run. Pass --resume, or choose another --out.")
            for file in self.recipe, self.model, self.weights, self.report:
                if file.exists():
                    raise FileError(f"the run would overwrite {file}. Choose another --out.")

    def _products(self, recipe: Recipe) -> list[tuple[Path, kinds.Kind]]:
        weights = [(self.weights, kinds.FLOAT_WEIGHTS)] if recipe.is_float else []
        return [(self.model, kinds.PROGRAM), (self.report, kinds.PAGE), *weights]


def read_result(folder: RunFolder) -> dict[str, Any]:
    """Return what a finished run found."""
    damaged = FileError(f"{folder.result} is damaged. Delete it, and --resume will write it again.")
    try:
        with file_errors("read", folder.result):
            result = dict(json.loads(folder.result.read_bytes()))
    except (ValueError, TypeError, RecursionError) as error:
        raise damaged from error
    check_version(folder.result, result.get("version"), RESULT_VERSION)
    if not metrics.of_result(result) or "test_inputs" not in result:
        raise damaged
    return result


@contextmanager
def claimed(out: Path | None, name: str, recipe: Recipe, resume: bool) -> Iterator[RunFolder]:
    """Yield a run's folder, locked: `out`, or else the latest to resume, or a new one of runs/NAME, runs/NAME-2, ..."""
    with ExitStack() as stack:
        path = out
        if path is None and resume:
            path = _latest(name)
        if path:
            if not RunFolder(path).is_whole(recipe):  # a whole run is only read, and may be read-only
                stack.enter_context(lock.holding(path))
        else:
            for number in count(1):
                path = Path("runs", name if number == 1 else f"{name}-{number}")
                if not path.exists():
                    with suppress(lock.BusyError):
                        stack.enter_context(lock.holding(path, is_new=True))
                        break
        assert path is not None
        if lock.is_writer():
            RunFolder(path).check_free(recipe, resume)
        yield RunFolder(path)


def _latest(name: str) -> Path | None:
    """Return the folder that a run last worked in. Its number does not tell: a new run takes the lowest free one."""
    found = []
    with file_errors("read", "runs"):
        for path in Path("runs").glob("*"):
            if match := re.fullmatch(rf"{re.escape(name)}(?:-([1-9]\d*))?", path.name):
                signs = RunFolder(path).checkpoint, RunFolder(path).result, path / "search", path / lock.NAME
                if sign := next((each for each in signs if each.exists()), None):
                    found.append((sign.stat().st_mtime_ns, int(match[1] or 1), path))
    return max(found)[-1] if found else None
