"""A search from a recipe and budgets to an ordinary run. Its own state lies in the run's folder, under search/."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict, ValidationError

from tritlab import disk, store
from tritlab.analysis.budgets import Budgets
from tritlab.analysis.deployment import Deployment
from tritlab.analysis.subjects import ProgramSubject
from tritlab.data.sets import RULES
from tritlab.errors import FileError, InputError
from tritlab.lab import checkpoint, models, results, run
from tritlab.lab.folder import RunFolder
from tritlab.lab.identity import Identity, refuse
from tritlab.lab.problem import Problem
from tritlab.lab.rehearsal import read_all
from tritlab.lab.search import fitting
from tritlab.lab.search.choices import Choices
from tritlab.lab.search.prices import WORK, Prices, amount_of
from tritlab.lab.search.space import Design, Space
from tritlab.lab.search.supernet import SearchTrainer
from tritlab.lab.settings import Recipe
from tritlab.lab.team import Team
from tritlab.progress import OnProgress
from tritlab.runtime import load

VERSION = 1

# The work allowed for the supernet and for the result, as multiples of the multiply-adds of training the recipe as it
# stands. The supernet takes about twice as long for each, so a search takes at most four times as long as training.
_SEARCH_WORK, _RESULT_WORK = 1.0, 1.5
_LEAST_STEPS = 200


class Record(BaseModel):
    """search/search.json: what was asked, each layer's widths to choose from, and in the end what was found."""

    model_config = ConfigDict(strict=True)

    version: int = VERSION
    recipe: Recipe
    budgets: dict[str, int | float | None]
    target: str
    input_type: str
    rungs: list[list[int]] = []
    epochs: int = 0
    found: Design | None = None
    probabilities: list[list[float]] = []


def search(
    name: str, asked: Record, folder: RunFolder, resume: bool, team: Team, reader: run.Reader, on_progress: OnProgress
) -> dict[str, Any]:
    """Find a design and train it, in a folder that the caller has locked. Return its result, with a part `search`."""
    if team.size > 1:
        raise InputError("a search runs in one process. Afterwards, torchrun can train the recipe that it leaves.")
    path = folder.path / "search" / "search.json"
    record = _resumed(path, asked, resume) if path.exists() else asked
    if folder.checkpoint.exists() and not record.found:
        raise FileError(f"{folder.path} holds a run that no search began. Choose another --out.")
    problem, identity = reader.read(asked.recipe, RULES)
    space, budgets = Space(asked.recipe, problem), Budgets(**record.budgets)  # type: ignore[arg-type]
    if not record.found:
        _find(record, path, space, budgets, identity, team, on_progress)
    assert record.found
    result = run.train(name, space.recipe_of(record.found), folder, on_progress, team, reader)
    assert result
    deployment = Deployment(ProgramSubject.of(load(folder.model)), record.target, record.input_type)
    limits = {kind: limit for kind, limit in record.budgets.items() if limit is not None}
    return result | {
        "search": {
            "layers": _layers(space, record.found),
            "budgets": {kind: {"limit": x, "amount": amount_of(deployment, kind, True)} for kind, x in limits.items()},
            "over_budget": [str(breach) for breach in budgets.breaches(deployment)],
        }
    }


def _find(
    record: Record, path: Path, space: Space, budgets: Budgets, identity: Identity, team: Team, on_progress: OnProgress
) -> None:
    usual_work = _work(record.recipe, space.problem)
    prices = Prices(space, budgets, record.target, record.input_type, _RESULT_WORK * usual_work)
    smallest = fitting.smallest_within(space, prices)
    read_all(space.problem)
    record.rungs = record.rungs or fitting.first_rungs(space, prices)
    widest = space.uniform([rungs[-1] for rungs in record.rungs])
    if not record.epochs:
        share = _SEARCH_WORK * usual_work / prices.of_design(widest)[prices.kinds.index(WORK)]
        least = math.ceil(_LEAST_STEPS * min(record.recipe.batch_size / len(space.problem.train), 1))
        record.epochs = min(max(round(share * record.recipe.epochs), least), record.recipe.epochs)
    choices = Choices(space, record.rungs)
    trainer = SearchTrainer(_of_supernet(space.recipe_of(widest), record.epochs), choices, prices, team)
    state = RunFolder(path.parent).checkpoint
    if state.exists():
        saved = checkpoint.read(state, trainer.recipe, may_adjust=False)
        refuse(path.parent.parent, (checkpoint.identity_in(saved, state) or identity).differences(identity))
        checkpoint.restore(trainer, saved, state)
    _write(record, path)
    while (done := len(trainer.history)) < record.epochs:
        likeliest = choices.design([int(each.argmax()) for each in trainer.logits()])
        trainer.set_room(prices.room(prices.limits, smallest, likeliest))
        status = f"searching, epoch {done + 1}/{record.epochs}"
        trainer.train_epoch(lambda step, status=status: on_progress(step, trainer.steps, status))  # type: ignore[misc]
        checkpoint.save(state, trainer, [], identity)
    logits = trainer.logits()
    record.found = fitting.fit(choices, prices, logits, smallest)
    record.probabilities = [(np.exp(each) / np.exp(each).sum()).astype(float).round(3).tolist() for each in logits]
    _write(record, path)


def _work(recipe: Recipe, problem: Problem) -> int:
    graph = results.compiled(models.quantised(models.float_model(recipe, problem), recipe, problem), problem)
    return sum(map(graph.macs, range(len(graph.nodes))))


def _of_supernet(widest: Recipe, epochs: int) -> Recipe:
    """Keep the recipe's data, loss and augmentation, and leave out what only serves the final model."""
    usual = Recipe()
    plain = ("optimizer", "schedule", "parameter_noise", "averaging", "keep", "folds", "compile")
    changes = {key: getattr(usual, key) for key in plain} | {"epochs": epochs, "norm_batches": 4}
    return widest.model_copy(update=changes | {"quantize": usual.quantize.model_copy(update={"method": "float"})})


def _write(record: Record, path: Path) -> None:
    with disk.file_errors("create", path.parent):
        path.parent.mkdir(exist_ok=True)
    disk.write_atomic(path, record.model_dump_json(indent=2).encode())


def _resumed(path: Path, asked: Record, resume: bool) -> Record:
    if not resume:
        raise FileError(f"{path.parents[1]} holds an unfinished search. Pass --resume, or choose another --out.")
    try:
        with disk.file_errors("read", path):
            record = Record.model_validate_json(path.read_bytes())
    except ValidationError as error:
        raise FileError(f"{path} is damaged, or of a newer tritlab. Choose another --out.") from error
    store.check_version(path, record.version, VERSION)
    changed = checkpoint.changes(record.recipe, asked.recipe)
    changed |= {
        key: getattr(record, key) for key in ("target", "input_type") if getattr(record, key) != getattr(asked, key)
    }
    changed |= {
        f"the {kind} budget": limit for kind, limit in record.budgets.items() if asked.budgets.get(kind) != limit
    }
    if changed:
        raise checkpoint.refusal(f"the search in {path.parents[1]}", changed)
    return record.model_copy(update={"recipe": asked.recipe})


def _layers(space: Space, design: Design) -> list[dict[str, Any]]:
    rows = []
    for at in space.present(design):
        site = space.sites[at]
        width = None if site.gives is None else space.width_of(design, site.gives)
        inputs = f"int{space.recipe.quantize.input_bits}" if site.is_raw else design.activations[at]
        rows.append({"name": site.name, "width": width, "weights": design.weights[at], "activations": inputs})
    return rows
