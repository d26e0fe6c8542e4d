"""The findings as tables of text, which the terminal and the page both show."""

import io
import shutil
import textwrap
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from tritlab.analysis.units import si

Model = dict[str, Any]

LAYER_HEADER = (
    "layer", "kind", "multiply-adds", "comparisons", "other", "bit operations", "steps", "parameters",
    "weights", "live",
)  # fmt: skip

_NONE = "–"
_LEAST_COLUMN = 14


class Lens(NamedTuple):
    """A title, and rows of a label and a cell for each model."""

    title: str
    rows: list[tuple[str, list[str]]]


def lenses(models: list[Model]) -> list[Lens]:
    """Return the three tables. A row that no model has is left out."""
    tables = []
    parts: dict[str, Callable[[Model], Iterator[tuple[str, str | None]]]]
    parts = {"Modelling": _modelling, "Algorithmic": _algorithmic, "Architectural": _architectural}
    for title, rows_of in parts.items():
        columns = [dict(rows_of(model)) for model in models]
        labels = [label for label in columns[0] if any(column[label] for column in columns)]
        tables.append(Lens(title, [(label, [column[label] or _NONE for column in columns]) for label in labels]))
    return tables


def layer_rows(model: Model) -> list[list[str]]:
    """Return a row for each layer. A count that lacks an operation is a lower bound."""
    rows = []
    for layer in model["algorithmic"]["layers"]:
        work = [layer[key] for key in ("macs", "comparisons", "other_operations", "bit_operations", "steps")]
        cells = [_bounded(f"{count:,}", count, bool(layer["uncounted"])) for count in work]
        space = [f"{layer['parameters']:,}", si(layer["weight_bytes"], "B"), si(layer["live_bytes"], "B")]
        rows.append([layer["name"], layer["kind"], *cells, *space])
    return rows


def score_of(model: Model) -> float | None:
    """Return the score of the model itself where there is one, and else that of its cross-validation."""
    scores = model["modelling"]["scores"]
    return scores and (scores["as_given"] or scores["cross_validation"])["score"]


def verdicts(findings: dict[str, Any]) -> list[tuple[bool, str]]:
    """Return what the budgets and scores say, each sentence with whether it is good news."""
    lines = []
    if findings["best"] is not None:
        lines.append((True, f"Of the models that fit, {findings['best']} scores highest."))
    if ties := findings["near_ties"]:
        verb = "are" if len(ties) > 1 else "is"
        lines.append((True, f"{' and '.join(ties)} {verb} within noise of that score, so choose by cost."))
    for model in findings["models"]:
        lines += [(False, f"{model['name']}: {breach['message']}.") for breach in model["over_budget"]]
        if prospect := model["as_ternary"]:
            lines.append((prospect["compiles"] and not prospect["over_budget"], _as_ternary(model["name"], prospect)))
        if any(model["budgets"].values()) and not model["over_budget"]:
            lines.append((True, f"{model['name']} is within its budgets."))
    return lines


def _as_ternary(name: str, prospect: dict[str, Any]) -> str:
    if not prospect["compiles"]:
        return f"{name} does not compile as ternary: {prospect['reason'].rstrip('.')}."
    broken = " and ".join("RAM" if budget == "ram" else budget for budget in prospect["over_budget"])
    outcome = f"still over the budget for {broken}" if broken else "within its budgets"
    return (
        f"As ternary, {name} compiles, and would take {prospect['flash_bytes']:,} bytes of flash, "
        f"{prospect['ram_bytes']:,} of RAM and {si(prospect['latency_seconds'], 's')}: "
        f"{outcome}. It would have to be trained so."
    )


def notes(findings: dict[str, Any]) -> list[str]:
    """Return what could not be counted, and what each measurement and estimate rests on."""
    models, lines = findings["models"], []
    for model in models:
        missing: dict[str, list[str]] = {}
        for each in model["algorithmic"]["uncounted"]:
            missing.setdefault(each["operation"], []).append(each["layer"])
        lines += [f"{model['name']}: not counted in {', '.join(where)}: {what}." for what, where in missing.items()]
        lines += [f"{model['name']}: {note.rstrip('.')}." for note in model["notes"]]
    lines.append(f"Counts are for one input. Times were measured on one thread of {findings['cpu']}.")
    estimates = [model["architectural"]["estimated"] for model in models]
    for key, what in ("latency_basis", "Latency is"), ("footprint_basis", "Flash and RAM are"):
        for basis in dict.fromkeys(each[key] for each in estimates):
            names = [model["name"] for model, each in zip(models, estimates, strict=True) if each[key] == basis]
            whose = f" ({', '.join(names)})" if len(names) < len(models) else ""
            lines.append(f"{what} estimated from {basis}{whose}.")
    targets = {each["target"]["name"]: each["target"] for each in estimates}
    if any(target["watts"] for target in targets.values()):
        lines.append("Energy is estimated as the latency times the device's power.")
    for name, target in targets.items():
        sources = "; ".join(f"{constant} ({source.rstrip('.')})" for constant, source in target["sources"].items())
        lines.append(f"The constants of {name}: {sources}.")
    return lines


def as_text(findings: dict[str, Any], with_layers: bool) -> str:
    """Return the tables for a terminal."""
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    models, tables = findings["models"], lenses(findings["models"])
    labels = max(len(label) for lens in tables for label, _ in lens.rows)
    width = max(shutil.get_terminal_size((120, 0)).columns, 40)
    each = max(_LEAST_COLUMN, (width - labels) // len(models) - 3)
    console = Console(file=(out := io.StringIO()), markup=False, emoji=False, highlight=False, width=10_000)
    style: dict[str, Any] = {"box": box.SIMPLE_HEAD, "show_edge": False, "pad_edge": False}
    for lens in tables:
        columns = (Column(_printable(model["name"]), width=min(each, 80), overflow="fold") for model in models)
        table = Table(Column(lens.title, width=labels), *columns, **style)
        for label, cells in lens.rows:
            table.add_row(label, *map(_printable, cells))
        console.print(table, "")
    for model in models if with_layers else ():
        header = [f"{_printable(model['name'])}, by layer", *LAYER_HEADER[1:]]
        table = Table(*(Column(name, justify="left" if at < 2 else "right") for at, name in enumerate(header)), **style)
        for row in layer_rows(model):
            table.add_row(*map(_printable, row))
        console.print(table, "")
    lines = [line.rstrip() for line in out.getvalue().splitlines()]
    lines += [textwrap.fill(_printable(note), min(width, 120), subsequent_indent="  ") for note in notes(findings)]
    if said := verdicts(findings):
        lines += ["", *(_printable(text) for _, text in said)]
    return "\n".join(lines)


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() or letter == "\n" else repr(letter)[1:-1] for letter in text)


def _bounded(text: str, amount: float, is_partial: bool) -> str:
    if not is_partial:
        return text
    return f"≥ {text}" if amount else "?"


def _score(score: float, metric: str) -> str:
    return f"{score:.1%}" if metric == "accuracy" else f"R² {score:.3f}"


def _cross_validated(folded: dict[str, Any], metric: str) -> str:
    spread = f"{100 * folded['spread']:.1f}" if metric == "accuracy" else f"{folded['spread']:.3f}"
    groups = f", by {folded['groups']:,} groups" if folded["groups"] else ""
    return f"{_score(folded['score'], metric)} ± {spread}{groups}"


def _modelling(model: Model) -> Iterator[tuple[str, str | None]]:
    own, unknown = model["modelling"], not model["algorithmic"]["space_is_known"]
    yield "kind", model["kind"]
    yield "program space", own["program_space"]
    yield "approximates", own["approximates"]
    yield "parts can be reused", own["reuse"]
    yield "parameters", _bounded(f"{own['parameters']:,}", own["parameters"], unknown)
    yield "bits for each", own["bits_per_parameter"] and f"{own['bits_per_parameter']:.3g}"
    scores = own["scores"] or {}
    metric, given, folded = scores.get("metric", ""), scores.get("as_given"), scores.get("cross_validation")
    yield "score as it stands", given and f"{_score(given['score'], metric)} of {given['inputs']:,}"
    yield "cross-validated", _cross_validated(folded, metric) if folded else None
    curve = scores.get("learning_curve") or ()
    yield "learning curve", "\n".join(f"{_score(point['score'], metric)} at {point['N']:,}" for point in curve)


def _algorithmic(model: Model) -> Iterator[tuple[str, str | None]]:
    own = model["algorithmic"]
    labels = {"multiply-adds": "macs", "comparisons": "comparisons", "other operations": "other_operations"}
    for label, key in (labels | {"bit operations": "bit_operations", "steps": "steps"}).items():
        text = si(own[key]) if key == "bit_operations" else f"{own[key]:,}"
        yield label, _bounded(text, own[key], bool(own["uncounted"]))
    for label, key in ("weights", "weight_bytes"), ("peak live activations", "peak_activation_bytes"):
        yield label, _bounded(si(own[key], "B"), own[key], not own["space_is_known"])
    growth, bounds = own["growth"] or {}, own["table_6_1"]
    for stage, costs in ("training", ["seconds"]), ("inference", ["seconds", "operations"]):
        for cost in costs:
            exponents = {size: each["exponents"][f"{stage}_{cost}"] for size, each in growth.items() if each}
            yield f"{stage} {'time' if cost == 'seconds' else 'work'} grows as", power_law(exponents)
        yield f"{stage} in Table 6.1", f"O({bound(bounds[stage])})" if bounds and growth else None


def power_law(exponents: dict[str, float | None]) -> str:
    """Return fitted exponents as "N^1.52 n^0.98"."""
    return " ".join(f"{size}^{round(k, 2) + 0.0:.2f}" for size, k in exponents.items() if k is not None)


def bound(exponents: dict[str, int]) -> str:
    """Return whole exponents as "nN²"."""
    return "".join(f"{size}²" if exponents[size] == 2 else size for size in "nN" if exponents[size])


def _arithmetic(model: Model) -> str:
    macs = model["architectural"]["macs_by_arithmetic"]
    ranked = sorted(macs, key=macs.get, reverse=True)
    if ranked in ([], ["float"]):
        return "float"
    shares = [f"{kind} {100 * macs[kind] / sum(macs.values()):.3g}%" if len(macs) > 1 else kind for kind in ranked]
    kinds = " and ".join(dict.fromkeys("float" if kind == "float" else "integer" for kind in ranked))
    rest = "; float in its other operations" if model["algorithmic"]["other_operations"] else ""
    return f"{kinds}: {', '.join(shares)}{rest}"


def _architectural(model: Model) -> Iterator[tuple[str, str | None]]:
    own, partial = model["architectural"], bool(model["algorithmic"]["uncounted"])
    unknown = not model["algorithmic"]["space_is_known"]
    estimated, measured = own["estimated"], own["measured"]
    flows = {True: "data-independent", False: f"branching, in {', '.join(own['branching_layers'][:3])}", None: "?"}
    yield "control flow", flows[own["data_independent"]]
    yield "arithmetic", "?" if unknown else _arithmetic(model)
    intensity = own["operations_per_byte"]
    yield "operations for each byte", "?" if unknown or intensity is None else f"{float(f'{intensity:.3g}'):g}"
    seconds = measured["latency_seconds"]
    yield "latency, measured here", seconds and f"{si(seconds, 's')} in {measured['engine']}"
    yield "target", estimated["target"]["name"]
    if estimated["memory_level"]:
        yield "fits in, estimated", "?" if unknown else estimated["memory_level"]
    else:
        yield "fits in, estimated", "no room"
    slow = sum(step["seconds"] for step in estimated["steps"] if step["bound"] == "memory")
    bottleneck = "memory" if 2 * slow > estimated["latency_seconds"] else "arithmetic"
    yield "bound by, estimated", "?" if unknown else bottleneck
    for label, key, unit, is_partial in (
        ("latency", "latency_seconds", "s", partial),
        ("energy", "energy_joules", "J", partial),
        ("flash", "flash_bytes", "B", unknown),
        ("RAM", "ram_bytes", "B", unknown),
    ):
        amount = estimated[key]
        yield f"{label}, estimated", None if amount is None else _bounded(si(amount, unit), amount, is_partial)
