"""`tritlab bags`: fit, predict and cross-validate the fingerprint classifier on tables."""

import warnings
from dataclasses import asdict, astuple, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tritlab.cli.options import Answers, Folds, Ignore, LabelColumn, Report, Seed, TableOptions, grouped
from tritlab.cli.output import JsonFlag, print_facts, print_json, print_table
from tritlab.errors import InputError
from tritlab.progress import showing_progress

if TYPE_CHECKING:
    from tritlab.bags.files import BagSet

app = typer.Typer(
    help="Tell the class of a batch from many rows of measurements.", no_args_is_help=True, rich_markup_mode=None
)

_TABLE = "A CSV, xlsx or Parquet file with one row for each measurement."

Rule = Annotated[str, typer.Option("--rule", help="blend, thesis, or multiple-instance where one row decides.")]
FalseAlarm = Annotated[
    float | None, typer.Option("--false-alarm", help="Answer 'none of these', wrongly for this share of known bags.")
]


@dataclass(frozen=True)
class Roles:
    """The part that each column of a labelled table plays."""

    bag: Annotated[str, typer.Option(help="The column that names each row's bag.")] = "bag"
    label: LabelColumn = "label"
    level: Annotated[
        list[str] | None,
        typer.Option(help="A categorical column that splits a bag; repeatable. Default: a text column 'level'."),
    ] = None
    column: Annotated[
        list[str] | None, typer.Option(help="A measurement; repeatable. Default: all other numeric columns.")
    ] = None
    ignore: Ignore = None


@app.command()
@grouped
def fit(
    table: Annotated[Path, typer.Argument(help=_TABLE)],
    out: Annotated[Path, typer.Option(help="Write the model here.")] = Path("model.bags"),
    *,
    roles: Roles,
    rule: Rule = "blend",
    false_alarm: FalseAlarm = None,
    report: Report = None,
    reading: TableOptions,
    as_json: JsonFlag = False,
) -> None:
    """Learn each class's fingerprint from labelled bags."""
    from tritlab import outputs, store
    from tritlab.bags import FingerprintClassifier, results
    from tritlab.outputs import kinds

    outputs.check([table], (out, kinds.BAG_MODEL), (report, kinds.PAGE))
    data, levels = _read_labelled(table, roles, reading)
    model = FingerprintClassifier(levels, rule=rule, false_alarm=false_alarm).fit(data.bags, data.labels)
    model._check_false_alarm()
    result = results.describe(model, data) | {"model": str(out)}
    with store.together():
        model._save(out, {"bag": roles.bag, "units": data.units})
        if report:
            from tritlab.bags import pages

            pages.write_model_page(report, table.name, model, data, result)
    if as_json:
        print_json(result)
    else:
        print_facts([*_facts(result), ("model", str(out))])


@app.command()
@grouped
def predict(
    model: Annotated[Path, typer.Argument(help="A model from `tritlab bags fit`.")],
    table: Annotated[Path, typer.Argument(help=_TABLE)],
    *,
    out: Answers = None,
    bag: Annotated[str | None, typer.Option(help="The column that names each row's bag. Default: as in fit.")] = None,
    false_alarm: FalseAlarm = None,
    explain: Annotated[bool, typer.Option("--explain", help="Say which levels and columns decided.")] = False,
    report: Report = None,
    reading: TableOptions,
    as_json: JsonFlag = False,
) -> None:
    """Say which class each bag of a table belongs to."""
    import pandas as pd

    from tritlab import outputs, store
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
    why = [{"why": _why(answer["explanation"])} if explain else {} for answer in answers]

    if as_json:
        print_json({"false_alarm": fitted.false_alarm, "bags": answers})
    else:
        print_facts(results.summary(answers))
        print()
        print_table(
            ["bag", "answer", "nearest", *why[0], "probability", "typicality", "rows"],
            [
                [
                    *(str(answer[name]) for name in ("bag", "answer", "nearest")),
                    *reason.values(),
                    *("-" if answer[name] is None else f"{answer[name]:.3f}" for name in ("probability", "typicality")),
                    str(answer["rows"]),
                ]
                for answer, reason in zip(answers, why, strict=True)
            ],
            text_columns=3 + explain,
        )
    with store.together():
        if out:
            fields = ("bag", "answer", "nearest", "probability", "typicality", "rows")
            records = [
                {name: answer[name] for name in fields}
                | reason
                | {f"p({label})": share for label, share in answer["probabilities"].items()}
                for answer, reason in zip(answers, why, strict=True)
            ]
            write_table(out, pd.DataFrame(records).astype({"answer": str}))
        if report:
            from tritlab.bags import pages

            pages.write_prediction_page(report, table.name, fitted, data, answers)


@app.command()
@grouped
def cv(
    table: Annotated[Path | None, typer.Argument(help=f"{_TABLE} Without one, a synthetic example.")] = None,
    *,
    roles: Roles,
    rule: Rule = "blend",
    folds: Folds = 5,
    seed: Seed = 0,
    baselines: Annotated[bool, typer.Option(help="Also run the other rule and the baselines.")] = True,
    false_alarm: Annotated[
        float | None, typer.Option(help="Also test 'none of these' at this rate, withholding each class in turn.")
    ] = None,
    report: Report = None,
    reading: TableOptions,
    as_json: JsonFlag = False,
) -> None:
    """Measure how often held-out bags are classified right."""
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
        _print_cross_validation(result)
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
    if not levels and "level" in table and table.column("level") not in map(table.column, named + (ignore or [])):
        levels = ["level"] if table.kind("level") == "text" else []
    return split_table(table, bag, label, levels or [], columns or None, ignore or ()), levels or []


def _read_new(path: Path, schema: Any, bag: str | None, notes: dict[str, Any], reading: TableOptions) -> "BagSet":
    from tritlab.bags.files import BagSet, split_table
    from tritlab.data.tables import read_table

    trained_bag = notes.get("bag", "bag")
    # A model from Python may have columns that are numbers, while a file's are text.
    levels, columns = list(map(str, schema.levels)), list(map(str, schema.columns))
    table = read_table(path, expect=[bag or trained_bag, *levels, *columns], **asdict(reading))
    if bag is None and trained_bag in table:
        bag = trained_bag
    elif bag is None:
        warnings.warn(f"{table.source} has no column {trained_bag!r} (--bag), so all of it is one bag.", stacklevel=1)
    data = split_table(table, bag, None, levels, columns, units=notes.get("units"))
    return BagSet(data.names, [rows.set_axis(schema.levels + schema.columns, axis=1) for rows in data.bags], None)


def _facts(result: dict[str, Any]) -> list[tuple[str, str]]:
    from tritlab.bags.results import listed

    caught = result["catch_rate"]
    facts = [
        ("bags", f"{result['bags']:,}, of {result['rows']:,} rows"),
        ("classes", listed([f"{label} ({bags})" for label, bags in result["classes"].items()])),
        ("levels", listed(result["levels"]) if result["level_columns"] else ""),
        ("columns", listed(result["columns"])),
        ("constant, so unused", listed(result["constant_columns"])),
        ("empty cells", f"{result['empty_cells']:,}" if result["empty_cells"] else ""),
        ("none of these", "" if caught is None else f"catches {caught:.0%} of a withheld class's bags"),
    ]
    return [(name, value) for name, value in facts if value]


def _why(explanation: dict[str, Any]) -> str:
    terms = [term for term in explanation["terms"] if (term["evidence"] or 0) > 0][:3]
    places = [
        term["column"] if term["level"] in ("", "all rows") else f"{term['column']} in {term['level']}"
        for term in terms
    ]
    parts = [f"{place} {term['evidence']:+.1f}" for place, term in zip(places, terms, strict=True)]
    return f"not {explanation['rival']}: {', '.join(parts)}"


def _print_cross_validation(result: dict[str, Any]) -> None:
    def count(share: dict[str, Any]) -> str:
        return f"{share['count']} of {share['total']}"

    print_facts([("data", result["source"]), *_facts(result), ("folds", str(result["folds"]))])
    print()
    print_table(
        ["method", "accuracy", "right", "95% interval"],
        [
            [row["method"], f"{row['rate']:.1%}", count(row), "{:.1%} to {:.1%}".format(*row["interval"])]
            for row in result["methods"]
        ],
    )
    if result["withheld"]:
        print()
        print_table(
            ["class withheld", "caught as none of these", "false alarms on the others"],
            [[row["class"], count(row["caught"]), count(row["false_alarms"])] for row in result["withheld"]],
        )
