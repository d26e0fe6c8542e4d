"""The folder that a C export writes: the model, its header, the runtime's sources, an example and a CMake file."""

import json
import os
from pathlib import Path

from tritlab import disk
from tritlab.errors import InputError
from tritlab.export import folder
from tritlab.export.c import device, text
from tritlab.export.c.known_answer import known_answer
from tritlab.export.c.plan import plan
from tritlab.export.c.ports import Interface
from tritlab.export.sources import filled, runtime_sources
from tritlab.ir.graph import Graph
from tritlab.plan.schedule import host_plan
from tritlab.plan.steps import Kind

_TEMPLATES = Path(__file__).parent / "templates"

# What a microcontroller takes of csrc/. It all lands in one folder, so that it needs no include path.
_DEVICE_SOURCES = (
    "device/*",
    *(f"core/{name}.h" for name in ("steps", "tritlab", "backend", "floats")),
    *(f"kernels/scalar/{name}.h" for name in ("isa", "shared", "windows", "primitives", "sums", "peaks", "heads")),
    *(f"kernels/scalar/{kind.name.lower()}.c" for kind in Kind if kind not in (Kind.LAYER, Kind.POINTWISE, Kind.TABLE)),
)
_HOST_SOURCES = ("CMakeLists.txt", "core/*", "host/*", "kernels/*/*")


def write(graph: Graph, path: disk.StrPath, name: str | None, input_type: str, for_host: bool) -> None:
    """Write a graph's folder. Without a `name`, the model takes the folder's."""
    name = text.identifier(Path(os.path.abspath(path)).name if name is None else name)
    folder.write(path, files(graph, name, input_type, for_host))


def files(graph: Graph, name: str, input_type: str, for_host: bool) -> dict[str, bytes]:
    """Return each file's contents by its path in the folder."""
    interface = Interface(graph, name, input_type)
    values = {"name": name, "NAME": name.upper(), **interface.fragments(), **_facts(graph, name, interface)}
    if for_host:
        whole = host_plan(graph)
        constants = text.Constants(whole.formulas)
        constants.define("plan", whole)
        values["constants"] = "\n".join(constants.definitions)
    else:
        planned = plan(graph, input_type)
        values["constants"], values["calls"] = device.source(planned)
        values["ram_bytes"] = str(planned.placement.size)
    values |= interface.self_test(*known_answer(graph.at(interface.tested_length), input_type))

    kind = "host" if for_host else "device"
    templates = {
        f"{name}.h": f"{kind}.h",
        f"{name}.c": f"{kind}.c",
        "example.c": f"{kind}_example.c",
        "CMakeLists.txt": f"{kind}.cmake",
    }
    own = {file: filled(_TEMPLATES / f"{template}.in", values) for file, template in templates.items()}
    return own | _runtime(for_host)


def _runtime(for_host: bool) -> dict[str, bytes]:
    root = runtime_sources()
    patterns = _HOST_SOURCES if for_host else _DEVICE_SOURCES
    paths = (path for pattern in patterns for path in sorted(root.glob(pattern)))
    return {f"tritlab/{p.relative_to(root).as_posix() if for_host else p.name}": p.read_bytes() for p in paths}


def _facts(graph: Graph, name: str, interface: Interface) -> dict[str, str]:
    """Return what a header says of the model whatever it runs on, and the definition of the class names."""
    prefix, lines, classes = name.upper(), interface.declarations(), ""
    if graph.preprocessing and not graph.preprocessing.tokenizer:
        rest = (
            "Apply its mean and std first" if graph.preprocessing.mean else "The model does any scaling from there on"
        )
        lines += ["", f"/* How the training data was prepared, as JSON. {rest}. */"]
        lines.append(f"#define {prefix}_PREPROCESSING {text.string(json.dumps(graph.preprocessing.as_record()))}")
    if graph.classes is not None:
        if cut := [label for label in graph.classes if "\0" in label]:
            raise InputError(f"cannot export the class name {cut[0]!r} to c: a C string ends at its first NUL.")
        lines += ["", f"#define {prefix}_CLASS_COUNT {len(graph.classes)}"]
        lines.append(f"extern const char *const {name}_classes[{prefix}_CLASS_COUNT]; /* UTF-8 */")
        names = "".join(f"    {text.string(label)},\n" for label in graph.classes)
        classes = f"const char *const {name}_classes[{prefix}_CLASS_COUNT] = {{\n{names}}};\n\n"
    return {"facts": "\n".join(lines), "classes": classes}
