"""The plot style, and figures as images inside a page."""

import base64
import io
from contextlib import AbstractContextManager

import matplotlib as mpl
from cycler import cycler
from matplotlib.figure import Figure

# Okabe and Ito's colours, which stay apart under the common kinds of colour blindness.
PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555", "#b8a800")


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
            "svg.hashsalt": "tritlab",
            "text.parse_math": False,
        }
    )


def embed(figure: Figure) -> str:
    """Return a figure as a data URL, for the `src` of an `<img>`."""
    image = io.BytesIO()
    figure.savefig(image, format="svg", dpi=144, metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()
