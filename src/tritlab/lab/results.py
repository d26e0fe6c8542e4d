"""What a finished run leaves: the program, its score on the test part, and the report."""

import json
import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import safetensors.numpy
import torch
from torch import nn

from tritlab import disk, store
from tritlab.bench.timing import latency
from tritlab.errors import InexactWarning, UnfinishedAnnealingWarning
from tritlab.ir import file
from tritlab.ir.graph import Graph
from tritlab.lab.checkpoint import Folds
from tritlab.lab.folder import RESULT_VERSION, RunFolder
from tritlab.lab.models import as_tensor, quantised
from tritlab.lab.problem import Problem
from tritlab.lab.report import write_report
from tritlab.lab.tasks.metrics import Metric
from tritlab.lab.trainer import Trainer
from tritlab.lower import compile
from tritlab.runtime import Program, backends, graph_of, load


def compiled(model: nn.Module, problem: Problem) -> Graph:
    """Return the model's graph, with the names of the classes and the way to read an input's file."""
    example = as_tensor(next(problem.train.read([np.arange(2)])))
    with warnings.catch_warnings():
        for category in InexactWarning, UnfinishedAnnealingWarning:  # the result tells of both
            warnings.simplefilter("ignore", category)
        graph = graph_of(compile(model, example))
    return replace(graph, classes=tuple(problem.classes) or None, preprocessing=problem.preprocessing)


def deliver(name: str, trainer: Trainer, folds: Folds, folder: RunFolder) -> dict[str, Any]:
    """Write the program, score it as it was saved, and write the report and `result.json`, which is returned."""
    recipe, problem, model = trainer.recipe, trainer.problem, trainer.finish().cpu()
    float_bytes = 4 * sum(parameter.numel() for parameter in model.parameters())
    if recipe.is_float:
        disk.write_atomic(folder.weights, _float_weights(model, problem))
        model = quantised(model, recipe, problem)
    graph = compiled(model, problem)
    disk.write_atomic(folder.model, file.dumps(graph))
    program = load(folder.model)
    task, metric = problem.task, problem.task.metric
    marks, mismatches = _marks(model, program, problem, recipe.batch_size)
    result = {
        "version": RESULT_VERSION,
        "task": task.name,
        f"test_{metric.key}": task.score(marks),
        **{f"test_{key}": value for key, value in task.details(marks).items()},
        "label_column": problem.preprocessing.label,
        "test_inputs": len(problem.test),
        "mismatches": mismatches,
        "exact": program.exact,
        "model_bytes": folder.model.stat().st_size,
        "float_bytes": float_bytes,
        "latency_seconds": latency(program, next(problem.test.read([np.arange(1)]))),
        "backend": backends()[-1],
        f"validation_{metric.key}": trainer.history[trainer.kept_epoch].validation_accuracy,
        "kept_epoch": trainer.kept_epoch + 1,
        "cross_validation": _summary(folds, metric) if folds else None,
        "device": trainer.team.device.type,
        "processes": trainer.team.size,
        "history": [epoch.as_record(metric) for epoch in trainer.history],
    }
    sections = partial(task.sections, problem.test, marks, program.run)
    with disk.together():
        write_report(folder.report, name, recipe, result, graph, metric, sections)
        disk.write_atomic(folder.result, json.dumps(result, indent=2).encode())
    return result


def _float_weights(model: nn.Module, problem: Problem) -> bytes:
    """Return the network's own `state_dict`, as `network.weights` takes it."""
    around = {"normalize", *problem.task.front(), *problem.task.back(problem.train.x.shape[1:])}
    state = {key: tensor for key, tensor in model.state_dict().items() if key.partition(".")[0] not in around}
    arrays = {key.removeprefix("network."): tensor.contiguous().numpy().copy() for key, tensor in state.items()}
    return store.as_state_dict(safetensors.numpy.save(arrays))


@torch.no_grad()
def _marks(model: nn.Module, program: Program, problem: Problem, batch_size: int) -> tuple[np.ndarray, int]:
    """Return the program's marks on the test part, and on how many inputs its outputs are not the model's."""
    marks, mismatches, batches = [], 0, problem.test.in_order(batch_size)
    for rows, x in zip(batches, problem.test.read(batches), strict=True):
        outputs = program.run(x)
        differs = outputs.view(np.uint32) != model(as_tensor(x)).numpy().view(np.uint32)
        mismatches += int(differs.reshape(len(x), -1).any(axis=1).sum())
        marks.append(problem.task.marks(outputs, problem.test.y[rows]))
    return np.concatenate(marks), mismatches


def _summary(folds: Folds, metric: Metric) -> dict[str, Any]:
    totals, sizes = np.array(folds).T
    scores = totals / sizes
    return {metric.key: totals.sum() / sizes.sum(), "spread": scores.std(ddof=1), "folds": scores.tolist()}
