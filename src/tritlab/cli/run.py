"""`tritlab run`."""

import math
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from tritlab.cli.options import BackendOption, ModelArgument, TableOptions, ThreadsOption, grouped
from tritlab.cli.output import JsonFlag, print_json
from tritlab.errors import InputError


@grouped
def run(
    model: ModelArgument,
    inputs: Annotated[
        list[Path], typer.Argument(metavar="INPUT...", help="Images, tables, or .npy, .npz or IDX files.")
    ],
    threads: ThreadsOption = None,
    backend: BackendOption = None,
    *,
    reading: TableOptions,
    as_json: JsonFlag = False,
) -> None:
    """Print each input's best class and its score; with --json, all scores."""
    from tritlab.cli.scorer import Scorer
    from tritlab.data.features import Features
    from tritlab.data.inputs import read_inputs

    scorer = Scorer(model, threads, backend)
    program, classes, how = scorer.program, scorer.program.classes, scorer.preprocessing
    features, table = Features.of(how), asdict(reading)
    results: list[dict[str, Any]] = []
    for path in inputs:
        x = read_inputs(path, program.input_shape, how.white, how.crop, features, table)
        try:
            outputs = scorer.scores(x)
        except InputError as error:
            raise InputError(f"cannot run {path}: {error}") from error
        for index, scores in enumerate(outputs.reshape(len(x), -1)):
            best = int(scores.argmax())
            name = classes[best] if classes and len(classes) == len(scores) else str(best)
            if as_json:
                finite = [score if math.isfinite(score) else None for score in scores.tolist()]
                results.append({"file": str(path), "index": index, "class": name, "scores": finite})
            else:
                print(f"{path}[{index}]" if len(x) > 1 else path, name, f"{scores[best]:.4g}", sep="\t")
    if as_json:
        print_json(results)
