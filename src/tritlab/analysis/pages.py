"""The findings as a page of their own, and as a part of a notebook."""

from collections.abc import Iterable
from typing import Any

import jinja2
from matplotlib.figure import Figure

from tritlab import disk
from tritlab.analysis import charts, tables
from tritlab.report import embed, plot_style, write_page


def write(path: disk.StrPath, findings: dict[str, Any]) -> None:
    """Write the page."""
    names = [model["name"] for model in findings["models"]]
    title = f"Analysis of {', '.join(names) if len(names) <= 3 else f'{len(names)} models'}"
    write_page(path, __package__, "page.html", title=title, **_values(findings))


def fragment(findings: dict[str, Any]) -> str:
    """Return the page's content, whose styles touch nothing around it."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__), autoescape=True, undefined=jinja2.StrictUndefined
    )
    return environment.get_template("lenses.html").render(**_values(findings))


def _values(findings: dict[str, Any]) -> dict[str, Any]:
    models = findings["models"]
    with plot_style():
        return {
            "names": [model["name"] for model in models],
            "verdicts": tables.verdicts(findings),
            "lenses": tables.lenses(models),
            "charts": _embedded(charts.across(models)),
            "layer_header": tables.LAYER_HEADER,
            "details": [(model["name"], _embedded(charts.within(model)), tables.layer_rows(model)) for model in models],
            "notes": tables.notes(findings),
        }


def _embedded(figures: Iterable[tuple[str, Figure]]) -> list[tuple[str, str]]:
    return [(title, embed(figure)) for title, figure in figures]
