"""`tritlab eval`."""

from dataclasses import asdict
from typing import Annotated

import typer

from tritlab.cli.options import BackendOption, ModelArgument, OptionalLabel, TableOptions, ThreadsOption, grouped
from tritlab.cli.output import JsonFlag, print_facts, print_json
from tritlab.errors import InputError

_BATCH, _PLACED_BATCH = 256, 16


@grouped
def evaluate(
    model: ModelArgument,
    data: Annotated[
        str,
        typer.Option(
            metavar="PATH", help="A labelled data set: a path as for tritlab train, or a name such as digits."
        ),
    ],
    threads: ThreadsOption = None,
    backend: BackendOption = None,
    label: OptionalLabel = None,
    *,
    reading: TableOptions,
    as_json: JsonFlag = False,
) -> None:
    """Score a program on the test split of a labelled data set, or on all of a set that has no splits."""
    import numpy as np

    from tritlab.cli.scorer import Scorer
    from tritlab.data import sets
    from tritlab.data.folders import ImageFiles
    from tritlab.data.inputs import as_batch

    scorer = Scorer(model, threads, backend)
    program, how, task = scorer.program, scorer.preprocessing, scorer.task
    if len(program.output_shape) != 1 and not task.is_placed:
        raise InputError(f"{model} is not a classifier: its output has the shape {program.output_shape}.")
    stored = sets.Reading.as_stored(how, program.input_shape, program.classes)
    stored.workers, stored.label, stored.table = threads, label or how.label, asdict(reading)
    test = task.find(data, stored)["test"].for_program(program.classes, data)
    if test.holds_classes and test.y.max() >= program.output_shape[0]:
        raise InputError(f"{data} has the label {test.y.max()}, but the program has {program.output_shape[0]} classes.")
    batches = test.in_order(_PLACED_BATCH if task.is_placed else _BATCH)
    marked = []
    for rows, inputs in zip(batches, test.read(batches), strict=True):
        x = as_batch(how.from_pixels(inputs) if isinstance(test.x, ImageFiles) else inputs, program.input_shape, data)
        if len(x) != len(rows):
            raise InputError(
                f"{data} has inputs of shape {test.x.shape[1:]}, but the program takes {program.input_shape}."
            )
        marked.append(task.marks(scorer.scores(x), test.y[rows]))
    marks, metric = np.concatenate(marked), task.metric
    score, details = task.score(marks), task.details(marks)
    if as_json:
        print_json({metric.key: score, **details, "inputs": len(test)})
        return
    facts = [(metric.title, metric.shown(score))]
    for key, value in details.items():
        if isinstance(value, dict):
            facts += [(f"  {name}", "absent" if own is None else metric.shown(own)) for name, own in value.items()]
        else:
            facts.append((key, f"{value:,} of {len(test):,} inputs" if isinstance(value, int) else f"{value:.4g}"))
    print_facts(facts)
