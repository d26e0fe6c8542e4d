"""`tritlab theory`: each result of the theory, run on an example or on a user's function, table or model."""

from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tritlab.cli import theory_text
from tritlab.cli.options import Ignore, LabelColumn, OptionalLabel, TableOptions, grouped
from tritlab.cli.output import JsonFlag, print_json
from tritlab.errors import InputError

if TYPE_CHECKING:
    from tritlab.theory.studies import Study

app = typer.Typer(
    help="Try out the thesis' theory: approximation, capacity, curvature and pruning.",
    no_args_is_help=True,
    rich_markup_mode=None,
)


def _checked_plot(path: Path | None) -> Path | None:
    if path:
        from tritlab import outputs
        from tritlab.outputs import kinds

        outputs.check([], (path, kinds.PLOT))
    return path


_FUNCTION = "A Python function, as module:function or file.py:function, that maps points (N, dim) to values (N,)."
_TABLE = "A CSV, xlsx or Parquet file with one row for each point."

Plot = Annotated[Path | None, typer.Option(callback=_checked_plot, help="Write a plot to this PNG, SVG or PDF file.")]
Dim = Annotated[int, typer.Option(min=1, help="The number of dimensions of the function's input.")]
Model = Annotated[
    str | None,
    typer.Argument(
        help="A Python function, as module:function or file.py:function, that returns a PyTorch classifier of "
        "unnormalised inputs. By default a small one is trained on --data."
    ),
]
Weights = Annotated[Path | None, typer.Option(help="A safetensors file with a state_dict to load into the model.")]
Data = Annotated[str, typer.Option(help="A labelled data set: a name such as digits, or a path as for tritlab train.")]
Examples = Annotated[int, typer.Option(min=1, help="The maximum number of training examples to use.")]


def _show(study: "Study", plot: Path | None, as_json: bool, print_text: Callable[[theory_text.Result], None]) -> None:
    if as_json:
        print_json(study.result)
    else:
        print_text(study.result)
    if plot:
        study.plot(plot)


@app.command()
def box(
    intervals: Annotated[list[str], typer.Argument(help="The box, as one interval an axis, such as '[0,1)' '(0,2]'.")],
    plot: Plot = None,
    as_json: JsonFlag = False,
) -> None:
    """Build the ternary network that recognises a box.

    The network gives 1 for a point inside the box, and 0 for a point outside it.
    """
    from tritlab.theory.studies import constructions

    _show(constructions.box_network(intervals), plot, as_json, theory_text.box)


@app.command()
def approximate(
    function: Annotated[str | None, typer.Argument(help=f"{_FUNCTION} The default is sin(3|x|).")] = None,
    dim: Dim = 2,
    side: Annotated[float, typer.Option(help="Approximate the function from 0 to this value on each axis.")] = 1.0,
    lipschitz: Annotated[
        float | None, typer.Option(help="An upper bound on the function's slope. Required with FUNCTION.")
    ] = None,
    epsilon: Annotated[float, typer.Option(help="The largest absolute error that is allowed.")] = 0.1,
    plot: Plot = None,
    as_json: JsonFlag = False,
) -> None:
    """Build a ternary network within epsilon of a function."""
    from tritlab.data.references import resolve
    from tritlab.theory.studies import constructions

    if function and lipschitz is None:
        raise InputError("give a bound on the function's slope with --lipschitz.")
    f = resolve(function) if function else constructions.ripple
    study = constructions.approximation(f, dim, side, 3 if lipschitz is None else lipschitz, epsilon)
    _show(study, plot, as_json, theory_text.approximate)


@app.command()
def stairs(
    levels: Annotated[
        str, typer.Option(help="The quantizer's levels: binary, ternary, int2 to int8, or a number of levels.")
    ] = "ternary",
    std: Annotated[
        list[float] | None,
        typer.Option(
            help="The noise's standard deviation, in units of the distance between levels; repeatable. "
            "The default is √3/12 and √3/6."
        ),
    ] = None,
    plot: Plot = None,
    as_json: JsonFlag = False,
) -> None:
    """Find the steepest slope of a noise-smoothed quantizer.

    A quantizer is a stair function. With noise added to its input, its expected output is smooth. For each family of
    noise, this prints the Lipschitz constant of that expectation, and the thesis' bound on it.
    """
    from tritlab.theory.studies import smoothing

    study = smoothing.smoothed_stairs(int(levels) if levels.isdecimal() else levels, std)
    _show(study, plot, as_json, theory_text.stairs)


@app.command()
def barron(
    function: Annotated[
        str | None,
        typer.Argument(help=f"{_FUNCTION} Or a .npy file of its values on a grid. The default is exp(-|x|²/2)."),
    ] = None,
    dim: Dim = 2,
    side: Annotated[float, typer.Option(help="The edge length of the sampled cube, which is centred on 0.")] = 8.0,
    examples: Annotated[
        int, typer.Option(min=2, help="Find the best number of hidden units for this many training examples.")
    ] = 10_000,
    risk: Annotated[float, typer.Option(help="Find how many training examples this mean squared error needs.")] = 0.01,
    plot: Plot = None,
    as_json: JsonFlag = False,
) -> None:
    """Compare Barron's error bounds with trained networks.

    The bounds are for a network with one hidden layer of sigmoids that approximates FUNCTION.
    """
    from tritlab.data.arrays import read_numpy
    from tritlab.data.references import resolve
    from tritlab.theory.studies import bounds

    if function and function.lower().endswith(".npy"):
        samples = read_numpy(Path(function))["x"]
    else:
        samples = bounds.sampled(resolve(function) if function else bounds.bell, dim, side)
    _show(bounds.barron(samples, side, examples, risk), plot, as_json, theory_text.barron)


@app.command()
def cover(
    points: Annotated[int, typer.Argument(min=1, help="The number of points.")],
    dim: Annotated[int, typer.Argument(min=1, help="The number of dimensions of each point.")],
    surface: Annotated[str, typer.Option(help="The separating surface: linear, spherical or quadratic.")] = "linear",
    bias: Annotated[
        bool, typer.Option("--bias", help="Add a bias, so that the surface need not pass through the origin.")
    ] = False,
    trials: Annotated[
        int, typer.Option(min=0, help="Check the formula on this many random sets of points of each size.")
    ] = 0,
    plot: Plot = None,
    as_json: JsonFlag = False,
) -> None:
    """Count the ways in which a surface splits points in two.

    This is Cover's theorem, which holds for points in general position.
    """
    from tritlab.theory.studies import capacity

    study = capacity.dichotomies(points, dim, surface, bias, trials)
    _show(study, plot, as_json, partial(theory_text.cover, points=points))


@app.command()
def xor(plot: Plot = None, as_json: JsonFlag = False) -> None:
    """Make XOR linearly separable with two radial basis functions."""
    from tritlab.theory.studies import capacity

    _show(capacity.xor(), plot, as_json, theory_text.xor)


@app.command()
@grouped
def separable(
    table: Annotated[Path, typer.Argument(help=_TABLE)],
    label: LabelColumn = "label",
    ignore: Ignore = None,
    *,
    reading: TableOptions,
    as_json: JsonFlag = False,
) -> None:
    """Tell whether a plane, sphere or quadric separates each class."""
    from tritlab.theory.studies import tabular

    result = tabular.separability(tabular.read_points(table, label, ignore or [], asdict(reading)))
    if as_json:
        print_json(result)
    else:
        theory_text.separable(result)


@app.command()
@grouped
def learners(
    table: Annotated[Path | None, typer.Argument(help=f"{_TABLE} The default is two synthetic half moons.")] = None,
    label: LabelColumn = "label",
    ignore: Ignore = None,
    *,
    reading: TableOptions,
    plot: Plot = None,
    as_json: JsonFlag = False,
) -> None:
    """Cross-validate the first learning machines on a table.

    They are ADALINE, Rosenblatt's perceptrons, and PAPA, which has a further layer of random threshold units.
    """
    from tritlab.theory.studies import tabular

    if not table and (ignore or label != "label"):
        raise InputError("columns are named, but no table. Give the file first: tritlab theory learners TABLE ...")
    points = tabular.read_points(table, label, ignore or [], asdict(reading)) if table else tabular.moons()
    _show(tabular.learners(points), plot, as_json, theory_text.learners)


@app.command()
@grouped
def curvature(
    model: Model = None,
    weights: Weights = None,
    data: Data = "digits",
    label: OptionalLabel = None,
    ignore: Ignore = None,
    *,
    reading: TableOptions,
    examples: Examples = 1000,
    top: Annotated[int, typer.Option(min=1, help="How many of the Hessian's largest eigenvalues to find.")] = 5,
    brief: Annotated[
        bool, typer.Option("--brief", help="Find only the largest eigenvalues, which is much faster.")
    ] = False,
    plot: Plot = None,
    as_json: JsonFlag = False,
) -> None:
    """Study a classifier's Hessian and Jacobian.

    This prints the extreme eigenvalues and the trace of the loss's Hessian, the rank of the outputs' Jacobian, and
    the loss after one damped Newton step.
    """
    from tritlab.theory.studies import models

    train = models.labelled_set(data, label, ignore or (), asdict(reading))["train"]
    study = models.curvature(models.classifier(model, weights, train), train, examples, top, brief)
    _show(study, plot, as_json, theory_text.curvature)


@app.command()
@grouped
def prune(
    model: Model = None,
    weights: Weights = None,
    data: Data = "digits",
    label: OptionalLabel = None,
    ignore: Ignore = None,
    *,
    reading: TableOptions,
    examples: Examples = 2000,
    sparsity: Annotated[
        list[float] | None,
        typer.Option(min=0, max=1, help="The fraction of weights to remove; repeatable. The default is 0.8."),
    ] = None,
    method: Annotated[
        str,
        typer.Option(
            help="layerwise or exact, for Optimal Brain Surgeon on one layer at a time or on a whole small network; "
            "or magnitude, which removes the smallest weights."
        ),
    ] = "layerwise",
    keep_dense: Annotated[
        list[str] | None, typer.Option(help="Do not prune the modules whose names match this glob; repeatable.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="Write the pruned state_dict to this safetensors file.")] = None,
    plot: Plot = None,
    as_json: JsonFlag = False,
) -> None:
    """Prune a classifier with Optimal Brain Surgeon.

    This prints the test accuracy at each sparsity, without retraining, beside that of magnitude pruning.
    """
    from tritlab import disk, outputs
    from tritlab.outputs import kinds
    from tritlab.theory.classifiers import some
    from tritlab.theory.studies import models

    if out and sparsity and len(sparsity) > 1:
        raise InputError("--out writes one model. Give one --sparsity with it.")
    outputs.check([data, weights], (out, kinds.PRUNED_WEIGHTS), (plot, kinds.PLOT))
    parts = models.labelled_set(data, label, ignore or (), asdict(reading))
    dense = models.classifier(model, weights, parts["train"])
    x, _ = some(parts["train"], examples)
    study, pruned = models.pruning(dense, x, parts["test"], sparsity or [0.8], method, keep_dense or [])
    with disk.together():
        if out:
            models.save(pruned, out)
        _show(study, plot, as_json, theory_text.prune)
