"""Draw the figures of docs/thesis/theory.md again, each by the command that the page gives for it.

Run: python benchmarks/theory_figures.py
"""

import re
import shlex
import tempfile
from contextlib import chdir
from pathlib import Path

from PIL import Image

from tritlab.cli import app

DOCS = Path(__file__).resolve().parents[1] / "docs"


def main() -> None:
    commands = re.findall(
        r"^tritlab (theory .* --plot (theory-\S+\.png))", (DOCS / "thesis" / "theory.md").read_text(), re.MULTILINE
    )
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for command, name in commands:
            print(f"\n$ tritlab {command}")
            app(shlex.split(command), standalone_mode=False)
            with Image.open(name) as image:
                # A palette makes the file a third of the size.
                palette = image.convert("RGB").quantize(256, Image.Quantize.FASTOCTREE, dither=Image.Dither.NONE)
            palette.save(DOCS / "images" / name, optimize=True)


if __name__ == "__main__":
    main()
