"""`tritlab bags`: fit, predict and cross-validate the fingerprint classifier on tables."""

import warnings
from dataclasses import asdict, astuple, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tritlab.cli import bags_text
from tritlab.cli.options import Answers, Folds, Ignore, LabelColumn, Report, Seed, TableOptions, grouped
from tritlab.cli.output import JsonFlag, print_json
from tritlab.errors import InputError
from tritlab.progress import showing_progress

if TYPE_CHECKING:
    from tritlab.bags.files import BagSet

app = typer.Typer(
    help="Classify bags: groups of table rows that share one label, such as the measurements of a production batch.",
    no_args_is_help=True,
    rich_markup_mode=None,
)

_TABLE = "A CSV, xlsx or Parquet file with one row for each measurement."

Rule = Annotated[
    str,
    typer.Option(
        "--rule",
        help="The decision rule: blend, which weighs several kinds of evidence; thesis, which is the thesis' own; "
        "or multiple-instance, for data where a single row can decide a bag's class.",
    ),
]
FalseAlarm = Annotated[
    float | None,
    typer.Option(
        "--false-alarm",
        help="Answer 'none of these' for a bag that is unlike every class. The value, such as 0.05, is the fraction "
        "of bags of known classes that may get this answer by mistake.",
    ),
]


@dataclass(frozen=True)
class Roles:
    """The part that each column of a labelled table plays."""

    bag: Annotated[str, typer.Option(help="The column that says which bag each row belongs to.")] = "bag"
    label: LabelColumn = "label"
    level: Annotated[
        list[str] | None,
        typer.Option(
            help="A categorical column, such as a product format, whose values are modelled separately; repeatable. "
            "The default is a text column named 'level', if there is one."
        ),
    ] = None
    column: Annotated[
        list[str] | None,
        typer.Option(help="A column of measurements; repeatable. The default is all other numeric columns."),
    ] = None
    ignore: Ignore = None


@app.command()
@grouped
def fit(
    table: Annotated[Path, typer.Argument(help=_TABLE)],
    out: Annotated[Path, typer.Option(help="The model file to write.")] = Path("model.bags"),
    *,
    roles: Roles,
    rule: Rule = "blend",
    false_alarm: FalseAlarm = None,
    report: Report = None,
    reading: TableOptions,
    as_json: JsonFlag = False,
) -> None:
    """Train a classifier on a table of labelled bags."""
    from tritlab import disk, outputs
    from tritlab.bags import FingerprintClassifier, results
    from tritlab.outputs import kinds

    outputs.check([table], (out, kinds.BAG_MODEL), (report, kinds.PAGE))
    data, levels = _read_labelled(table, roles, reading)
    model = FingerprintClassifier(levels, rule=rule, false_alarm=false_alarm).fit(data.bags, data.labels)
    model._check_false_alarm()
    result = results.describe(model, data) | {"model": str(out)}
    with disk.together():
        model._save(out, {"bag": roles.bag, "units": data.units})
        if report:
            from tritlab.bags import pages

            pages.write_model_page(report, table.name, model, data, result)
    if as_json:
        print_json(result)
    else:
        bags_text.fit(result)


@app.command()
@grouped
def predict(
    model: Annotated[Path, typer.Argument(help="A model file from tritlab bags fit.")],
    table: Annotated[Path, typer.Argument(help=_TABLE)],
    *,
    out: Answers = None,
    bag: Annotated[
        str | None, typer.Option(help="The column that says which bag each row belongs to. The default is as in fit.")
    ] = None,
    false_alarm: FalseAlarm = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Show the columns and levels that decided each answer.")
    ] = False,
    report: Report = None,
    reading: TableOptions,
    as_json: JsonFlag = False,
) -> None:
    """Predict the class of each bag in a table."""
    from tritlab import disk, outputs
    from tritlab.bags import FingerprintClassifier, results
    from tritlab.data.tables import write_table
    from tritlab.outputs import kinds

    outputs.check([model, table], (out, kinds.BAG_ANSWERS), (report, kinds.PAGE))
    fitted, notes = FingerprintClassifier._load(model)
    if false_alarm is not None:
        fitted.set_params(false_alarm=false_alarm)
    data = _read_new(table, fitted.schema_, bag, notes, reading)
    answers = results.predictions(fitted, data)
    if explain:
        for answer, rows in zip(answers, data.bags, strict=True):
            answer["explanation"] = results.reasons(fitted, rows)
    if as_json:
        print_json({"false_alarm": fitted.false_alarm, "bags": answers})
    else:
        bags_text.predict(answers)
    with disk.together():
        if out:
            write_table(out, results.answer_frame(answers))
        if report:
            from tritlab.bags import pages

            pages.write_prediction_page(report, table.name, fitted, data, answers)


@app.command()
@grouped
def cv(
    table: Annotated[Path | None, typer.Argument(help=f"{_TABLE} The default is a synthetic example.")] = None,
    *,
    roles: Roles,
    rule: Rule = "blend",
    folds: Folds = 5,
    seed: Seed = 0,
    baselines: Annotated[
        bool, typer.Option(help="Also score the blend and thesis rules, and simple baseline classifiers.")
    ] = True,
    false_alarm: Annotated[
        float | None,
        typer.Option(
            help="Also test the answer 'none of these' at this false-alarm rate, such as 0.05, "
            "by leaving each class out of training in turn."
        ),
    ] = None,
    report: Report = None,
    reading: TableOptions,
    as_json: JsonFlag = False,
) -> None:
    """Measure the classifier's accuracy by cross-validation."""
    from tritlab import outputs
    from tritlab.bags import FingerprintClassifier, example, results
    from tritlab.outputs import kinds

    outputs.check([table], (report, kinds.PAGE))
    if table:
        data, levels = _read_labelled(table, roles, reading)
    elif roles != Roles():
        raise InputError("columns are named, but no table. Give the file first: tritlab bags cv TABLE ...")
    else:
        data, levels = example.synthetic_films(), [example.LEVEL]
    source = table.name if table else example.TITLE
    model = FingerprintClassifier(levels, rule=rule, false_alarm=false_alarm).fit(data.bags, data.labels)
    with showing_progress() as show:
        scores = results.cross_validation(model, data, folds, seed, baselines, show)
    result = {"source": source} | results.describe(model, data) | scores
    if as_json:
        print_json(result)
    else:
        bags_text.cv(result)
    if report:
        from tritlab.bags import pages

        pages.write_model_page(report, source, model, data, result)


def _read_labelled(path: Path, roles: Roles, reading: TableOptions) -> tuple["BagSet", list[str]]:
    from tritlab.bags.files import split_table
    from tritlab.data.tables import read_table

    bag, label, levels, columns, ignore = astuple(roles)
    named = [bag, label, *(levels or ()), *(columns or ())]
    table = read_table(path, expect=named, **asdict(reading))
    for option, name in (("--bag", bag), ("--label", label)):
        try:
            table.column(name)
        except InputError as error:
            raise InputError(f"{error} Name the right one with {option}.") from error
    levels, ignore = levels or [], ignore or []
    if not levels and "level" in table:
        has_role = table.column("level") in map(table.column, named + ignore)
        if not has_role and table.kind("level") == "text":
            levels = ["level"]
    return split_table(table, bag, label, levels, columns or None, ignore), levels


def _read_new(path: Path, schema: Any, bag: str | None, notes: dict[str, Any], reading: TableOptions) -> "BagSet":
    from tritlab.bags.files import BagSet, split_table
    from tritlab.data.tables import read_table

    trained_bag = notes.get("bag", "bag")
    # A model that was fitted in Python may have numbers as column names. In a file they are text.
    levels, columns = list(map(str, schema.levels)), list(map(str, schema.columns))
    table = read_table(path, expect=[bag or trained_bag, *levels, *columns], **asdict(reading))
    if bag is None and trained_bag in table:
        bag = trained_bag
    elif bag is None:
        warnings.warn(f"{table.source} has no column {trained_bag!r} (--bag), so all of it is one bag.", stacklevel=1)
    data = split_table(table, bag, None, levels, columns, units=notes.get("units"))
    return BagSet(data.names, [rows.set_axis(schema.levels + schema.columns, axis=1) for rows in data.bags], None)
