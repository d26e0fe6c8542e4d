"""The folder that a web export writes: the module and its types, the runtime, the model and a page."""

import json
from pathlib import Path
from typing import Any

from tritlab import disk
from tritlab.export import folder
from tritlab.export.sources import filled
from tritlab.export.web import compiler
from tritlab.export.web.image import VERSION, image_of
from tritlab.ir.graph import Graph
from tritlab.ir.sides import Side
from tritlab.plan.schedule import host_plan

_TEMPLATES = Path(__file__).parent / "templates"
_ARRAYS = {"float32": "Float32Array", "int32": "Int32Array", "bool": "Uint8Array"}

Port = dict[str, Any]


def write(graph: Graph, path: disk.StrPath) -> None:
    """Write a graph's folder."""
    folder.write(path, files(graph))


def files(graph: Graph) -> dict[str, bytes]:
    """Return each file's contents by its name."""
    inputs = _ports(graph, graph.input_structure.names("input"), graph.inputs)
    outputs = _ports(graph, graph.output_structure.names("output"), [y.value for y in graph.outputs])
    how, image = graph.preprocessing, image_of(host_plan(graph))
    facts = {
        "version": VERSION,
        "bytes": len(image),
        "flat": graph.is_flat,
        "inputs": inputs,
        "outputs": outputs,
        "lengths": graph.lengths,
        "classes": graph.classes,
        "preprocessing": how.as_record() if how and not how.tokenizer else None,
    }
    written = {name: (_TEMPLATES / name).read_bytes() for name in ("model.mjs", "index.html", "page.mjs")}
    if how and how.tokenizer:
        written["tokenizer.json"] = how.tokenizer_json().encode()
    return written | {
        "model.d.mts": filled(_TEMPLATES / "model.d.mts.in", {"run": _signature(graph, inputs, outputs)}),
        "model.json": json.dumps(facts, indent=1).encode() + b"\n",
        "model.bin": image,
        "tritlab.wasm": compiler.runtime(),
    }


def _ports(graph: Graph, names: list[str], values: list[int]) -> list[Port]:
    """A side that follows the length is its polynomial's coefficients, from the constant one up."""
    return [
        {
            "name": name,
            "type": str(tensor.element),
            "shape": [list(side.coefficients) if isinstance(side, Side) else int(side) for side in tensor.shape[1:]],
        }
        for name, tensor in zip(names, (graph.types[value] for value in values), strict=True)
    ]


def _signature(graph: Graph, inputs: list[Port], outputs: list[Port]) -> str:
    if graph.is_flat:
        return "run(input: Float32Array | Numbers): Float32Array;"
    given = "; ".join(f"{_member(port)} | Numbers" for port in inputs)
    results = "; ".join(map(_member, outputs))
    length = ", length: number" if graph.lengths else ""
    return f"run(inputs: {{ {given} }}{length}): {{ {results} }};"


def _member(port: Port) -> str:
    return f"{json.dumps(port['name'])}: {_ARRAYS[port['type']]}"
