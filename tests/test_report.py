"""Users' names in plots."""

import base64
from xml.etree import ElementTree

import pytest
from matplotlib import font_manager
from matplotlib.figure import Figure

from tritlab.report import embed, plot_style, render


def labelled(*names):
    figure = Figure()
    figure.subplots().set_xticks(range(len(names)), names)
    return figure


@pytest.mark.filterwarnings("error")
def test_any_script_reaches_the_page_as_text():
    names = ["りんご", "苹果", "사과", "सेब", "تفاح", "<b> & $x$"]
    with plot_style():
        url = embed(labelled(*names, "bell\a"))
    texts = {text.text for text in ElementTree.fromstring(base64.b64decode(url.partition(",")[2])).iter()}
    assert texts >= {*names, "bell "}


def test_a_picture_takes_what_its_font_lacks_from_another_or_says_so():
    with plot_style():
        figure = labelled("\N{MATHEMATICAL SCRIPT CAPITAL A}", "\U00031350")  # Matplotlib's STIX fonts have the first
        with pytest.warns(UserWarning, match=r"no installed font has '[^'𝒜]+'\. Install one"):
            render(figure, "png")
    fallback = figure.axes[0].get_xticklabels()[0].get_fontfamily()[-1]
    path = font_manager.findfont(font_manager.FontProperties(family=[fallback]))
    assert font_manager.get_font(path).get_char_index(0x1D49C)
