"""The plot style, and figures as images inside a page."""

import base64
import io
import re
import warnings
from contextlib import AbstractContextManager
from typing import Any

import matplotlib as mpl
from cycler import cycler
from matplotlib.figure import Figure

from tritlab.report.fonts import add_fallback_fonts

# Okabe and Ito's colours, which stay apart under the common kinds of colour blindness.
PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555", "#b8a800")

_NOT_XML = re.compile(rb"[\x00-\x08\x0b\x0c\x0e-\x1f]")


def plot_style() -> AbstractContextManager[None]:
    """Return the context in which to build and `embed` a figure. Labels are never read as TeX."""
    return mpl.rc_context(
        {
            "axes.prop_cycle": cycler(color=PALETTE),
            "axes.spines.right": False,
            "axes.spines.top": False,
            "axes.titlelocation": "left",
            "axes.titlesize": 11,
            "figure.constrained_layout.use": True,
            "font.size": 10,
            "grid.color": "#e3e6ea",
            "legend.frameon": False,
            "svg.fonttype": "none",  # text stays text, so that the reader's browser finds fonts for it and shapes it
            "svg.hashsalt": "tritlab",
            "text.parse_math": False,
        }
    )


def render(figure: Figure, kind: str, **options: Any) -> bytes:
    """Return a figure's file, in a format that `savefig` names. Installed fonts supply what the style's own lacks."""
    lacking = add_fallback_fonts(figure)
    if lacking and kind != "svg":
        warnings.warn(
            f"no installed font has {''.join(sorted(lacking)[:10])!r}. Install one, or write the plot as SVG.",
            stacklevel=2,
        )
    image = io.BytesIO()
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # Matplotlib's own, for each missing glyph
        figure.savefig(image, format=kind, **options)
    return _NOT_XML.sub(b" ", image.getvalue()) if kind == "svg" else image.getvalue()


def embed(figure: Figure) -> str:
    """Return a figure as a data URL, for the `src` of an `<img>`."""
    image = render(figure, "svg", dpi=144, metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(image).decode()
