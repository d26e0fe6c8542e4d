"""A dry run before the first step, to raise the errors that would otherwise come after hours of training."""

import numpy as np

from tritlab.data.folders import ImageFiles
from tritlab.errors import InputError
from tritlab.ir import file
from tritlab.lab import models, results
from tritlab.lab.problem import Problem
from tritlab.lab.trainer import Trainer

_BATCH = 256


def rehearse(trainer: Trainer, problem: Problem) -> None:
    """Read every input, and quantize and compile the untrained model. The trainer is then past any float stage."""
    read_all(problem)
    if trainer.recipe.is_float:
        model = models.quantised(trainer.model.cpu(), trainer.recipe, problem)
    else:
        trainer.quantise()
        model = trainer.model
    file.dumps(results.compiled(model, problem))


@np.errstate(over="ignore")
def read_all(problem: Problem) -> None:
    """Read every input. An epoch leaves some inputs out, and those that are only scored come after it."""
    for name, part in ("training", problem.train), ("validation", problem.validation), ("test", problem.test):
        if name == "test" and isinstance(part.x, ImageFiles):  # `load_problem` has decoded them
            continue
        batches = part.in_order(_BATCH)
        for rows, x in zip(batches, part.read(batches), strict=True):
            if x.dtype.kind == "f" and not (finite := np.isfinite(x.astype(np.float32)).reshape(len(x), -1)).all():
                raise InputError(
                    f"{name} input {rows[finite.all(axis=1).argmin()]} holds NaN, infinity or a number too large for "
                    "float32. Correct it, or leave it out."
                )
