"""MkDocs hooks that add the pages from the project's root, and each command's help."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

from tritlab.cli import app

_ROOT = Path(__file__).parents[1]
_FROM_ROOT = {"README.md": "index.md", "CONTRIBUTING.md": "contributing.md"}
_OPTIONS = "<!-- options -->"


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for source, name in _FROM_ROOT.items():
        text = (_ROOT / source).read_text().replace("](docs/", "](").replace("](CONTRIBUTING.md", "](contributing.md")
        files.append(File.generated(config, name, content=text))
    return files


def on_page_markdown(markdown: str, **_: Any) -> str:
    if _OPTIONS not in markdown:
        return markdown
    sections = _help_sections(typer.main.get_command(app), "tritlab")
    return markdown.replace(_OPTIONS, "\n\n".join(["## Options", *sections]))


def _help_sections(command: Any, name: str) -> Iterator[str]:
    if not hasattr(command, "commands"):
        yield f"### {name}\n\n```text\n{command.get_help(command.context_class(command, info_name=name))}\n```"
    for word, inner in getattr(command, "commands", {}).items():
        yield from _help_sections(inner, f"{name} {word}")
