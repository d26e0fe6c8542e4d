"""`tritlab eval`."""

from typing import Annotated

import typer

from tritlab.cli.options import BackendOption, ModelArgument, ThreadsOption
from tritlab.cli.output import JsonFlag, print_facts, print_json
from tritlab.errors import InputError


def evaluate(
    model: ModelArgument,
    data: Annotated[
        str, typer.Option(metavar="PATH", help="A folder of IDX files, a .npz file, digits or fashion-mnist.")
    ],
    threads: ThreadsOption = None,
    backend: BackendOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Measure a program's accuracy on a set's test part."""
    from tritlab.data import sets
    from tritlab.data.inputs import as_batch
    from tritlab.runtime import load

    program = load(model)
    if len(program.output_shape) != 1:
        raise InputError(f"{model} is not a classifier: its output has the shape {program.output_shape}.")
    test = sets.load(data, "test")
    x = as_batch(test.x, program.input_shape, data)
    if len(x) != len(test):
        raise InputError(f"{data} has inputs of shape {test.x.shape[1:]}, but the program takes {program.input_shape}.")
    if test.y.max() >= program.output_shape[0]:
        raise InputError(f"{data} has the label {test.y.max()}, but the program has {program.output_shape[0]} classes.")
    right = int((program.run(x, threads=threads, backend=backend).argmax(axis=1) == test.y).sum())
    if as_json:
        print_json({"accuracy": right / len(test), "right": right, "inputs": len(test)})
    else:
        print_facts([("accuracy", f"{right / len(test):.2%}"), ("right", f"{right:,} of {len(test):,} inputs")])
