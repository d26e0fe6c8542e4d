"""`tritlab run`."""

import os
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tritlab.cli.options import BackendOption, ModelArgument, TableOptions, ThreadsOption, grouped
from tritlab.cli.output import JsonFlag, print_json
from tritlab.errors import FileError, InputError

if TYPE_CHECKING:
    from tritlab.cli.scorer import Scorer
    from tritlab.lab.tasks.base import Answer

_INPUTS = "Images, sounds, tables, or .npy, .npz or IDX files. For a model of text: sentences, or files of them."


@grouped
def run(
    model: ModelArgument,
    inputs: Annotated[list[str], typer.Argument(metavar="INPUT...", help=_INPUTS)],
    threads: ThreadsOption = None,
    backend: BackendOption = None,
    out: Annotated[
        Path | None, typer.Option(help="For a segmentation model: the folder to write a PNG mask of each input to.")
    ] = None,
    threshold: Annotated[
        float | None,
        typer.Option(min=0, max=1, help="For an object detector: the minimum score of a box. The default is 0.35."),
    ] = None,
    *,
    reading: TableOptions,
    as_json: JsonFlag = False,
) -> None:
    """Run a program on files or sentences, and print its prediction for each input.

    A prediction is a class, a number, a list of boxes, each class's share of the pixels, or an embedding. With --json,
    a classifier gives the scores of all classes.
    """
    if out and out.exists() and not out.is_dir():
        raise FileError(f"{out} is a file, not a folder. Choose another --out.")
    from tritlab.cli.scorer import Scorer

    scorer = Scorer(model, threads, backend, takes_text=True)
    if out and scorer.task.name != "segment":
        raise InputError(f"--out is for masks, and {model} is no segmenter.")
    if threshold is not None and scorer.task.name != "detect":
        raise InputError(f"--threshold is for boxes, and {model} is no detector.")
    if scorer.preprocessing.tokenizer is not None:
        answers = _of_texts(scorer, inputs, asdict(reading))
    else:
        answers = _of_files(scorer, inputs, asdict(reading), threshold)
    if out:
        answers = _with_masks(answers, out, [model, *inputs])
    results = []
    for label, origin, answer in answers:
        if as_json:
            results.append(origin | answer.record)
        else:
            for cells in answer.lines:
                print(label, *cells, sep="\t")
    if as_json:
        print_json(results)


_Answers = Iterator[tuple[str, dict[str, Any], "Answer"]]


def _of_files(scorer: "Scorer", names: list[str], table: Mapping[str, Any], threshold: float | None) -> _Answers:
    from tritlab.data import images
    from tritlab.data.inputs import is_array

    task, shape = scorer.task, scorer.program.input_shape
    for path in map(Path, names):
        x = task.read_file(path, shape, table)
        try:
            outputs = scorer.scores(x)
        except InputError as error:
            raise InputError(f"cannot run {path}: {error}") from error
        size = images.upright_size(path) if task.is_placed and not is_array(path) else shape[1:]
        for index, own in enumerate(outputs if task.is_placed else outputs.reshape(len(x), -1)):
            label = f"{path}[{index}]" if len(x) > 1 else str(path)
            yield label, {"file": str(path), "index": index}, task.answer(own, size, threshold)


def _with_masks(answers: _Answers, folder: Path, inputs: list[Any]) -> _Answers:
    """Write each answer's mask under its input's name. If one may not be written, none is."""
    from tritlab import disk, outputs
    from tritlab.outputs import kinds

    done, files = [], []
    for label, origin, answer in answers:
        assert answer.png
        number = "" if label == origin["file"] else f"-{origin['index']}"
        files.append((folder / f"{Path(origin['file']).stem}{number}.png", answer.png()))
        done.append((label, origin | {"mask": str(files[-1][0])}, replace(answer, png=None)))
    with disk.file_errors("create", folder):
        folder.mkdir(parents=True, exist_ok=True)
    outputs.check(inputs, *((path, kinds.MASK) for path, _ in files))
    with disk.together():
        for path, data in files:
            disk.write_atomic(path, data)
    yield from done


def _of_texts(scorer: "Scorer", arguments: list[str], table: Mapping[str, Any]) -> _Answers:
    from tritlab.data.features import is_usual_table
    from tritlab.data.texts import read_texts
    from tritlab.lab.tasks.base import Answer

    for argument in arguments:
        # A mistyped file name must not be scored as a sentence.
        is_file = os.path.isfile(argument) or (len(argument.split()) == 1 and is_usual_table(Path(argument, ".")))
        for index, text in enumerate(read_texts(Path(argument), None, table) if is_file else [argument]):
            scores, is_cut = scorer.text_scores(text)
            if is_cut:
                warnings.warn(
                    f"only the first {scorer.program.max_length} tokens of {text[:40]!r}... count.", stacklevel=2
                )
            origin = {"file": argument, "index": index} if is_file else {}
            answer = scorer.task.answer(scores, (), None)
            if len(scorer.task.classes) != scores.size:  # an embedding
                answer = Answer([(" ".join(f"{x:.4g}" for x in scores.flat),)], answer.record | {"class": None})
            yield " ".join(text.split()), {**origin, "text": text}, answer
