"""Self-contained HTML pages, in which users' text is escaped."""

from typing import Any

import jinja2

from tritlab import disk


def write_page(path: disk.StrPath, package: str, template: str, **values: Any) -> None:
    """Render `template`, from the `templates` folder of `package`, and write it atomically.

    A template extends `frame.html`, fills its `content` block, and is given a `title`.
    """
    loader = jinja2.ChoiceLoader([jinja2.PackageLoader(package), jinja2.PackageLoader("tritlab.report")])
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    disk.write_atomic(path, environment.get_template(template).render(**values).encode(errors="replace"))
