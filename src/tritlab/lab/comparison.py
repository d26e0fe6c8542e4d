"""One recipe across methods, settings and seeds, on an equal budget and with its float baseline."""

import hashlib
import itertools
import re
import statistics
import tempfile
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from tritlab.analysis.budgets import Budgets
from tritlab.bench import cpu
from tritlab.bench.engines import PEERS, EngineError
from tritlab.bench.files import PeerFiles
from tritlab.bench.samples import sample_input
from tritlab.bench.timing import interleave
from tritlab.bench.twin import feed_of
from tritlab.errors import InputError
from tritlab.ir.ops import Layer, UnknownOperationError
from tritlab.lab import lock, models, run, tasks
from tritlab.lab import recipe as recipes
from tritlab.lab.folder import RunFolder, read_result
from tritlab.lab.settings import Recipe
from tritlab.lab.tasks.metrics import Metric
from tritlab.lab.team import Team
from tritlab.runtime import Program, backends, graph_of, load

VERSION = 1
NEEDS_VALIDATION = "budgets and --no-test go by validation accuracy"

_ROUNDS = 15  # a shared core can change its speed for seconds at a time
#: Settings that change nothing in a float baseline, so that one baseline serves all of their values.
_QUANTISED_ONLY = ("quantize", "anneal", "shadow_learning_rate", "pretrain", "distill", "temperature")


@dataclass(frozen=True)
class Variant:
    """A row of the comparison: one recipe under several seeds."""

    settings: tuple[str, ...]  # what sets it apart, besides the method
    recipes: tuple[Recipe, ...]

    @property
    def method(self) -> str:
        return self.recipes[0].quantize.method.rpartition(":")[2]

    @property
    def name(self) -> str:
        return ", ".join([self.method, *self.settings])

    def folders(self, root: Path) -> list[RunFolder]:
        """Return each seed's folder. The hash tells apart names that differ only in characters that are replaced."""
        words = re.sub(r"[^\w.=]+", "-", self.name, flags=re.ASCII)[:80]
        digest = hashlib.sha256(self.name.encode()).hexdigest()[:6]
        return [RunFolder(root / f"{words}-{digest}" / f"seed-{recipe.seed}") for recipe in self.recipes]


def plan(
    source: str, settings: Sequence[str], data: Path | None, methods: Sequence[str], varied: Sequence[str], seeds: int
) -> list[Variant]:
    """Return each method with each combination of the `KEY=V1,V2` in `varied`, and then the float baselines."""
    base = recipes.load(source, settings, data)
    choices = [_choices(text) for text in varied]
    variants: dict[str, Variant] = {}
    for method in [*(methods or [base.quantize.method]), "float"]:
        for combination in itertools.product(*choices):
            own = combination
            if method == "float":
                own = tuple(each for each in combination if re.split("[.=]", each)[0] not in _QUANTISED_ONLY)
            chosen = [*settings, *own, f"quantize.method={method}"]
            seeded = (recipes.load(source, [*chosen, f"seed={base.seed + n}"], data) for n in range(seeds))
            variant = Variant(own, tuple(seeded))
            if method != "float":
                models.method_of(variant.recipes[0])  # a wrong name fails now, not hours in
            variants.setdefault(variant.name, variant)
    return list(variants.values())


def _choices(text: str) -> list[str]:
    key, equals, values = (part.strip() for part in text.partition("="))
    if not equals or not values:
        raise InputError(f"--vary takes KEY=VALUE,VALUE, such as network.width=8,16, not {text!r}.")
    if key == "task":
        raise InputError("tasks have metrics of their own, so they cannot be compared.")
    if key in ("seed", "quantize.method"):
        raise InputError(f"to vary {key}, use {'--seeds' if key == 'seed' else '--method'}.")
    # A comma inside a list or a table belongs to that value.
    return [f"{key}={value.strip()}" for value in re.findall(r"(?:\[[^\]]*\]|\{[^}]*\}|[^,])+", values)]


def train_all(
    variants: Iterable[Variant],
    root: Path,
    on_progress: run.OnProgress,
    team: Team,
    workers: int | None,
    needs_validation: bool = False,
) -> None:
    """Carry out every run that is not finished, each from its checkpoint if it has one. All are checked first."""
    reader = run.Reader(workers)
    runs: list[tuple[str, Recipe, RunFolder]] = []
    for variant in variants:
        first = len(runs)
        for recipe, folder in zip(variant.recipes, variant.folders(root), strict=True):
            # No check depends on the seed, so a variant is rehearsed only once.
            if prepared := run.prepare(recipe, folder, team, reader, rehearses=len(runs) == first):
                runs.append((variant.name, recipe, folder))
                if needs_validation and not recipe.folds and not len(prepared[0].problem.validation):
                    raise InputError(f"{NEEDS_VALIDATION}, and no input is held out. Raise data.validation.")
            del prepared  # and its model
    for number, (name, recipe, folder) in enumerate(runs):

        def show(done: int, total: int, status: str, number: int = number, name: str = name) -> None:
            on_progress(number * total + done, len(runs) * total, f"run {number + 1}/{len(runs)} ({name}), {status}")

        with lock.holding(folder.path):
            run.train(name, recipe, folder, show, team, reader, rehearses=False)


def summarise(variants: Sequence[Variant], root: Path, with_test: bool) -> dict[str, Any]:
    """Return a row for each variant, ready for JSON. The first seeds' programs are timed side by side."""
    rows, calls, metric = [], [], tasks.BY_NAME[variants[0].recipes[0].task].metric
    int8 = next(engine for engine in PEERS["onnxruntime"] if engine.file == "int8")
    for variant in variants:
        folders = variant.folders(root)
        results, program = [read_result(folder) for folder in folders], load(folders[0].model)
        x = sample_input(program, 1)
        row = {
            "method": variant.method,
            "settings": list(variant.settings),
            **_levels(program),
            "validation": _spread([_validation(result, metric) for result in results]),
            "test": _spread([result[f"test_{metric.key}"] for result in results]) if with_test else None,
            "bytes": results[0]["model_bytes"],
            "engine": "tritlab",
            "program": str(folders[0].model),
            "over_budget": [],
        }
        rows.append(row)
        calls.append(partial(program.run, x, threads=1))
        if variant.recipes[0].is_float and not int8.missing():
            # What one would deploy instead. It is given the float network's accuracy, which is in its favour.
            with tempfile.TemporaryDirectory(prefix="tritlab-") as folder:
                try:
                    path = PeerFiles(graph_of(program), Path(folder)).get("int8", 1)
                    call = int8.open(path, 1)
                except (EngineError, UnknownOperationError) as error:  # no reason to withhold the other rows
                    warnings.warn(f"{variant.name} is not timed in int8: {error}", stacklevel=2)
                    continue
                facts = {"weights": "int8", "activations": "int8", "bytes": path.stat().st_size, "program": None}
                rows.append(row | facts | {"engine": "ONNX Runtime"})
                calls.append(partial(call, feed_of([x])))
    for index, seconds in interleave(dict(enumerate(calls)), _ROUNDS, 0, lambda: None).items():
        rows[index]["latency_seconds"] = statistics.median(seconds)
    facts = {"version": VERSION, "cpu": cpu.describe()["name"], "backend": backends()[-1], "metric": metric.key}
    return facts | {"rows": rows, "chosen": None}


def choose(rows: list[dict[str, Any]], budgets: Budgets, target: str, input_type: str) -> int | None:
    """Note in each program's row the budgets that it breaks. Return the best on validation that breaks none."""
    fitting = []
    for index, row in enumerate(rows):
        if row["program"]:
            row["over_budget"] = [str(breach) for breach in budgets.check(load(row["program"]), target, input_type)]
            if not row["over_budget"]:
                fitting.append(index)
    return max(fitting, key=lambda index: (rows[index]["validation"]["mean"], -rows[index]["bytes"]), default=None)


def _validation(result: dict[str, Any], metric: Metric) -> float | None:
    folds = result["cross_validation"]
    score: float | None = folds[metric.key] if folds else result[f"validation_{metric.key}"]
    return score


def _levels(program: Program) -> dict[str, str]:
    """Return the levels that most multiply-adds work on."""
    graph = graph_of(program)
    work: dict[tuple[str, str], int] = {}
    for value, node in enumerate(graph.nodes):
        if isinstance(node.op, Layer):
            pair = str(node.op.weights.levels or "float"), str(graph.types[node.inputs[0]].levels or "float")
            work[pair] = work.get(pair, 0) + graph.macs(value)
    return dict(zip(("weights", "activations"), max(work, key=work.__getitem__), strict=True))


def _spread(accuracies: list[Any]) -> dict[str, Any] | None:
    if None in accuracies:
        return None
    spread = statistics.stdev(accuracies) if len(accuracies) > 1 else None
    return {"mean": statistics.mean(accuracies), "spread": spread, "seeds": accuracies}
