"""Detecting changed data for runs of the first release, which stored no hashes. Their measurements are repeated."""

from collections.abc import Iterator

import numpy as np

from tritlab import store
from tritlab.lab import models
from tritlab.lab.feed import Feed
from tritlab.lab.folder import RunFolder, read_result
from tritlab.lab.problem import Problem
from tritlab.lab.settings import Recipe
from tritlab.lab.trainer import Trainer
from tritlab.runtime import load

_BATCH = 256
# What another image decoder, processor or device may change.
_MOMENT_SLACK, _TEST_SLACK, _VALIDATION_SLACK = 1e-3, 0.01, 0.1


def training_differences(saved: store.Contents, recipe: Recipe, problem: Problem, varies: bool) -> Iterator[str]:
    """Yield the signs of changed data in the count of training inputs, and in the model's normalisation."""
    if saved.body["inputs"] != len(problem.train):
        yield f"it had {saved.body['inputs']:,} training inputs, and now there are {len(problem.train):,}"
    if varies:  # as a Dataset with random transforms does
        return
    mean, std = models.moments(recipe, problem)
    for name, now in ("mean", mean), ("std", std):
        before = saved.tensors.get(f"model/normalize.{name}", np.zeros(0))
        if before.shape != (len(now),) or not np.allclose(before, now, 1e-6, _MOMENT_SLACK * np.array(std)):
            yield f"its training inputs had another {name}"


def validation_differences(trainer: Trainer) -> Iterator[str]:
    """Yield a sign of changed data if a restored model's accuracy has dropped, as when classes are reordered."""
    validation = trainer.problem.validation
    before = trainer.history[-1].validation_accuracy if trainer.history else None
    if before is not None and len(validation):
        now = trainer.score(Feed(validation, trainer.team.device))
        if before - now > _VALIDATION_SLACK + 1 / len(validation):
            yield f"its validation accuracy was {before:.0%}, and on this data it is {now:.0%}"


def test_differences(folder: RunFolder, problem: Problem) -> Iterator[str]:
    """Yield the signs of changed data in a finished run's result, and in its program's test accuracy."""
    result, test = read_result(folder), problem.test
    if result["test_inputs"] != len(test):
        yield f"it had {result['test_inputs']:,} test inputs, and now there are {len(test):,}"
    if folder.model.exists():
        program = load(folder.model)
        if (program.input_shape, program.output_shape) != (tuple(test.x.shape[1:]), (len(problem.classes),)):
            yield f"it had {program.output_shape[0]} classes and inputs of shape {program.input_shape}"
        predicted = np.concatenate([program.run(x).argmax(1) for x in test.read(test.in_order(_BATCH))])
        before, now = result["test_accuracy"], np.mean(predicted == test.y)
        if abs(before - now) > _TEST_SLACK + 1 / len(test):
            yield f"its test accuracy was {before:.0%}, and on this data it is {now:.0%}"
