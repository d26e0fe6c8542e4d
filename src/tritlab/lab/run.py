"""One run from recipe to folder: train, compile, and score the program that was saved."""

import json
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

import numpy as np
from torch import nn

from tritlab import store
from tritlab.bench.timing import latency
from tritlab.errors import FileError
from tritlab.ir import file
from tritlab.ir.graph import Preprocessing
from tritlab.lab import checkpoint
from tritlab.lab.folder import RunFolder
from tritlab.lab.problem import Problem, as_tensor, build_model, load_problem
from tritlab.lab.recipe import Recipe
from tritlab.lab.report import write_report
from tritlab.lab.trainer import Trainer, predict
from tritlab.lower import compile
from tritlab.runtime import Program, backends, load

RESULT_VERSION = 1

#: Gets the steps taken, the steps in all, and a line that describes the run so far.
OnProgress = Callable[[int, int, str], None]


def train(name: str, recipe: Recipe, folder: RunFolder, resume: bool, on_progress: OnProgress) -> dict[str, Any]:
    """Carry a recipe out, and return what `result.json` holds. Resuming a finished run only reads that."""
    saved = checkpoint.read(folder.checkpoint, recipe) if resume and folder.checkpoint.exists() else None
    if saved and folder.result.exists():
        return _read_result(folder)
    problem = load_problem(recipe)
    trainer = Trainer(build_model(recipe, problem), recipe, problem)
    if saved:
        checkpoint.restore(trainer, saved)
    folder.claim(resume=saved is not None)
    checkpoint.save(folder.checkpoint, trainer, recipe)
    store.write_atomic(folder.recipe, recipe.to_toml().encode())

    while len(trainer.history) < recipe.epochs:
        trainer.train_epoch(lambda step: on_progress(step, trainer.steps, _status(trainer, recipe)))
        checkpoint.save(folder.checkpoint, trainer, recipe)

    graph = compile(trainer.model, as_tensor(problem.train.x[:8]), classes=problem.classes)._graph
    store.write_atomic(folder.model, file.dumps(replace(graph, preprocessing=Preprocessing(problem.white))))
    program = load(folder.model)
    scores = program.run(problem.test.x)
    result = {
        "version": RESULT_VERSION,
        **_score(trainer.model, program, problem, scores),
        "validation_accuracy": trainer.history[-1].validation_accuracy,
        "model_bytes": folder.model.stat().st_size,
        "history": [asdict(epoch) for epoch in trainer.history],
    }
    write_report(folder.report, name, recipe, result, graph, problem.test.y, scores.argmax(1))
    store.write_atomic(folder.result, json.dumps(result, indent=2).encode())
    return result


def _status(trainer: Trainer, recipe: Recipe) -> str:
    status = f"epoch {len(trainer.history) + 1}/{recipe.epochs}"
    if trainer.history:
        last = trainer.history[-1]
        status += f", loss {last.loss:.3f}"
        status += "" if last.validation_accuracy is None else f", validation {last.validation_accuracy:.1%}"
    return status


def _score(model: nn.Module, program: Program, problem: Problem, scores: np.ndarray) -> dict[str, Any]:
    test = problem.test
    differs = scores.view(np.uint32) != predict(model, test.x).view(np.uint32)
    return {
        "test_accuracy": float((scores.argmax(1) == test.y).mean()),
        "test_inputs": len(test),
        "mismatches": int(differs.any(axis=1).sum()),
        "exact": program.exact,
        "float_bytes": 4 * sum(parameter.numel() for parameter in model.parameters()),
        "latency_seconds": latency(program, test.x[:1]),
        "backend": backends()[-1],
    }


def _read_result(folder: RunFolder) -> dict[str, Any]:
    try:
        with store.file_errors("read", folder.result):
            return dict(json.loads(folder.result.read_bytes()))
    except (ValueError, TypeError) as error:
        raise FileError(f"{folder.result} is damaged. Delete it, and --resume will write it again.") from error
