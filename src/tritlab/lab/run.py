"""One run from recipe to folder: cross-validate if asked, train, and have the program scored."""

import os
from dataclasses import dataclass
from functools import partial
from typing import Any

from tritlab import disk, outputs, store
from tritlab.data.sets import RULES
from tritlab.errors import InputError, memory_errors
from tritlab.lab import board, checkpoint, older_runs, results
from tritlab.lab.feed import Feed
from tritlab.lab.folder import RunFolder, read_result
from tritlab.lab.identity import Identity, refuse
from tritlab.lab.problem import Problem, load_problem
from tritlab.lab.rehearsal import rehearse
from tritlab.lab.settings import Recipe
from tritlab.lab.team import Team
from tritlab.lab.trainer import Trainer
from tritlab.outputs import kinds
from tritlab.progress import OnProgress

_out_of_memory = memory_errors(
    "Lower batch_size, and add --resume to go on from the last checkpoint. Or start anew with a smaller network."
)


class Reader:
    """Reads recipes' data, and keeps the last: the runs of a comparison mostly share theirs."""

    def __init__(self, workers: int | None) -> None:
        self._workers = workers
        self._last: tuple[object, Problem, Identity] | None = None
        self._seen: list[tuple[object, int, Identity]] = []

    def read(self, recipe: Recipe, rules: int) -> tuple[Problem, Identity]:
        settings = recipe.task, recipe.data, recipe.augment, recipe.keep, recipe.network.weights
        if self._last is None or self._last[0] != (settings, rules):
            self._last = None  # so that two sets are never held at once
            problem = load_problem(recipe, self._workers, rules)
            identity = Identity.of(problem, recipe)
            if any(same == settings and older != rules and seen != identity for same, older, seen in self._seen):
                raise InputError(
                    "some of these runs began with an earlier tritlab, which read this data's labels or columns "
                    "differently, so new runs cannot be compared with them. Choose another --out."
                )
            self._seen.append((settings, rules, identity))
            self._last = (settings, rules), problem, identity
        return self._last[1:]


@dataclass
class Run:
    """A run that has work left, at the point where it begins or goes on."""

    recipe: Recipe
    folder: RunFolder
    team: Team
    problem: Problem
    identity: Identity
    folds: checkpoint.Folds
    is_saved: bool  # whether the checkpoint already has exactly these settings

    @property
    def fold_count(self) -> int:
        return len(self.problem.train) if self.recipe.folds == "leave-one-out" else self.recipe.folds

    def next_problem(self) -> Problem:
        """Return the first fold that is not done, or the whole problem once all folds are."""
        done = len(self.folds)
        return self.problem.fold(done, self.fold_count) if done < self.fold_count else self.problem

    def next_trainer(self) -> Trainer:
        return Trainer(self.recipe, self.next_problem(), self.team)

    def save(self, trainer: Trainer) -> None:
        self.team.by_leader(partial(checkpoint.save, self.folder.checkpoint, trainer, self.folds, self.identity))


@_out_of_memory
def prepare(
    recipe: Recipe, folder: RunFolder, team: Team, reader: Reader, may_adjust: bool = False, rehearses: bool = True
) -> tuple[Run, Trainer] | None:
    """Make every check that is possible before training, and write nothing. Return None for a complete run.

    With `may_adjust`, an unfinished run resumes though the settings in `checkpoint.ADJUSTABLE` have changed.
    """

    def look() -> store.Contents | None:
        folder.check_free(recipe, resume=True)
        if not folder.checkpoint.exists():
            return None
        return checkpoint.read(folder.checkpoint, recipe, may_adjust and not folder.result.exists())

    saved = team.by_leader(look)
    is_whole = team.leader_finds(lambda: folder.is_whole(recipe))
    if is_whole and team.leader_finds(partial(_has_lost_its_data, saved, recipe)):
        return None
    folds = [(total, size) for total, size in saved.body["folds"]] if saved else []
    is_saved = saved is not None and Recipe.model_validate(saved.body["recipe"]).model_dump() == recipe.model_dump()
    rules = saved.body.get("rules", 1) if saved else RULES
    run = Run(recipe, folder, team, *reader.read(recipe, rules), folds, is_saved)
    known = checkpoint.identity_in(saved, folder.checkpoint) if saved else None
    if known:
        refuse(folder.path, known.differences(run.identity))
    if run.fold_count > len(run.problem.train):
        raise InputError(f"folds is {run.fold_count}, but there are only {len(run.problem.train)} training inputs.")
    if not saved:
        trainer = run.next_trainer()
        if rehearses:
            rehearse(trainer, run.problem)
            if recipe.float_epochs or recipe.compresses:  # the rehearsal has skipped past those stages
                trainer = run.next_trainer()
        return run, trainer

    if not known:
        varies = run.identity.training.inputs is None
        refuse(folder.path, older_runs.training_differences(saved, recipe, run.next_problem(), varies))
        if run.identity.test.inputs and team.leader_finds(folder.result.exists):
            team.by_leader(lambda: refuse(folder.path, older_runs.test_differences(folder, run.problem)))
    if is_whole:
        return None
    trainer = run.next_trainer()
    checkpoint.restore(trainer, saved, folder.checkpoint)
    if not known and run.identity.validation.inputs:
        refuse(folder.path, older_runs.validation_differences(trainer))
    return run, trainer


@_out_of_memory
def train(
    name: str,
    recipe: Recipe,
    folder: RunFolder,
    on_progress: OnProgress,
    team: Team,
    reader: Reader,
    may_adjust: bool = False,
    rehearses: bool = True,
) -> dict[str, Any] | None:
    """Carry a recipe out in a folder that the caller has locked, and return on the leader what `result.json` holds."""
    if not (prepared := prepare(recipe, folder, team, reader, may_adjust, rehearses)):
        return read_result(folder) if team.leads else None
    run, trainer = prepared
    del prepared
    if not recipe.float_epochs and not trainer.is_quantised:
        trainer.quantise(on_progress)
    if not run.is_saved:
        run.save(trainer)
    team.by_leader(partial(_write_recipe, folder, recipe))
    while len(run.folds) < run.fold_count:
        _fit(run, trainer, on_progress)
        trainer.finish()
        held = trainer.problem.test
        total = trainer.score(Feed(held, team.device)) * len(held)
        run.folds.append((round(total) if held.holds_classes else total, len(held)))
        trainer = run.next_trainer()
    _fit(run, trainer, on_progress)
    return results.deliver(name, trainer, run.folds, folder) if team.leads else None


def _has_lost_its_data(saved: store.Contents | None, recipe: Recipe) -> bool:
    """Tell whether the recipe names the run's own data path, which no longer exists, so cannot hold other data."""
    path = recipe.data.path
    return bool(saved and path and saved.body["recipe"]["data"]["path"] == path and not os.path.exists(path))


def _write_recipe(folder: RunFolder, recipe: Recipe) -> None:
    if outputs.may_replace(folder.recipe, kinds.RECIPE):  # once a user has written in it, it is theirs
        disk.write_atomic(folder.recipe, recipe.to_toml().encode())


def _fit(run: Run, trainer: Trainer, on_progress: OnProgress) -> None:
    done, count, metric = len(run.folds), run.fold_count, run.problem.task.metric
    trainer.on_compressing = on_progress

    def show(step: int) -> None:
        status = "" if done == count else f"fold {done + 1}/{count}, "
        status += f"epoch {len(trainer.history) + 1}/{trainer.recipe.epochs}"
        if not trainer.is_quantised:
            status += " in float"
        if trainer.history:
            last = trainer.history[-1]
            status += f", loss {last.loss:.3f}"
            if last.validation_accuracy is not None:
                status += f", validation {metric.shown(last.validation_accuracy)}"
        on_progress(done * trainer.steps + step, (count + 1) * trainer.steps, status)

    logs = run.folder.logs if done == count and run.team.leads else None
    with board.logging_to(logs, trainer.history, metric) as log:
        while len(trainer.history) < trainer.recipe.epochs:
            trainer.train_epoch(show if run.team.leads else lambda _: None)
            run.save(trainer)
            log()
