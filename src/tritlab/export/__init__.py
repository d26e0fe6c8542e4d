"""A graph as ONNX, QONNX, C or a web page. Each target's imports wait until it is asked for."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from tritlab.errors import InputError, require, unknown

if TYPE_CHECKING:
    from tritlab.disk import StrPath
    from tritlab.ir.graph import Graph

TARGETS = ("onnx", "qonnx", "c", "web")
ACTIVATIONS = ("thresholds", "quant")
INPUT_TYPES = ("float32", "uint8")


def write(
    graph: Graph,
    path: StrPath,
    to: str,
    *,
    int2: bool = False,
    name: str | None = None,
    input_type: str = "float32",
    host: bool = False,
    activations: str = "thresholds",
) -> None:
    """Write a graph for one target. `Program.export` tells what the options mean."""
    if to not in TARGETS:
        raise unknown("export target", to, TARGETS)
    if input_type not in INPUT_TYPES:
        raise unknown("input type", input_type, INPUT_TYPES)
    if activations not in ACTIVATIONS:
        raise unknown("kind of activations", activations, ACTIVATIONS)
    if not isinstance(path, str | os.PathLike) or not os.fspath(path) or "\0" in os.fspath(path):
        raise InputError(f"the path to export to must name a file or a folder, not {path!r}.")
    if name is not None and not isinstance(name, str):
        raise InputError(f"the name must be text, not {name!r}.")
    for option, given, target in (
        ("int2", int2, "onnx"),
        ("activations", activations != "thresholds", "qonnx"),
        ("name", name is not None, "c"),
        ("input type", input_type != "float32", "c"),
        ("host", host, "c"),
    ):
        if given and to != target:
            raise InputError(f"the {option} option applies to the target {target}, not to {to}.")

    if graph.lengths and not (to in ("onnx", "web") or host):
        destination = "a microcontroller" if to == "c" else to
        raise InputError(
            f"the export to {destination} has fixed shapes. Compile without max_length, "
            "at the length that is wanted; or export to onnx, to web, or to c for the host."
        )
    if to == "c":
        from tritlab.export.c import project

        project.write(graph, path, name, input_type, host)
    elif to == "web":
        from tritlab.export.web import site

        site.write(graph, path)
    else:
        require("onnx", "export")
        from tritlab.export import onnx_file

        onnx_file.write(graph, path, to, int2, activations)
