"""Plain-text help that lists the commands in sections. Typer has sections only with rich, which is slow to import."""

from itertools import groupby
from typing import Any

from typer.core import TyperGroup

_LONGEST_SUMMARY = 200  # characters, which is enough for any whole first sentence


class Sections(TyperGroup):
    """Neighbouring commands with the same `rich_help_panel` share a heading."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        commands: dict[str, Any] = dict(self.commands)
        width = max(map(len, commands))
        for title, names in groupby(commands, key=lambda name: commands[name].rich_help_panel):
            rows = [(name.ljust(width), commands[name].get_short_help_str(_LONGEST_SUMMARY)) for name in names]
            with formatter.section(title):
                formatter.write_dl(rows)
