"""A program on emulated Cortex-M processors: its memory, its instructions, and those of plain int8 loops.

python -m benchmarks.microcontroller MODEL.trit --data fashion-mnist [--images 100] [--cores m4 m3 m0]
"""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import tritlab
from tritlab.cli.output import print_table
from tritlab.data import sets
from tritlab.export.c.footprint import footprint
from tritlab.runtime import graph_of

from . import firmware, int8

_INT8_IMAGES = 2  # its instructions hardly depend on the input


def compare(program: tritlab.Program, x: np.ndarray, core: str) -> dict[str, Any]:
    """Return the figures of one processor, for inputs of uint8."""
    graph = graph_of(program)
    if not graph.is_flat:
        raise int8.UnsupportedError("it must have one input and one output, both of floats")
    expected = program.run(x).reshape(len(x), -1)
    macs = sum(graph.macs(value) for value in range(len(graph.nodes)))
    with tempfile.TemporaryDirectory() as scratch:
        program.export(Path(scratch, "model"), to="c", input_type="uint8")
        # The emulated Cortex-M0 has 16 KB of RAM. Its instructions run on the M3's board too.
        roomy, flags = "m3" if core == "m0" else core, (*firmware.ROOMY, *firmware.CORES[core].flags.split())
        fits = footprint(graph, "uint8").ram_bytes + x[0].nbytes + expected[0].nbytes < 15_000
        ours = firmware.measure(Path(scratch, "model"), core if fits else roomy, x, *flags)
        int8.write(graph, Path(scratch, "int8"))
        plain = firmware.measure(Path(scratch, "int8"), roomy, x[:_INT8_IMAGES], *flags, "-ffp-contract=off")
    if plain.outputs.tobytes() != expected[:_INT8_IMAGES].tobytes():
        raise RuntimeError("the plain loops do not compute the same network")
    return {
        "core": core,
        "images": len(x),
        "mismatches": int((ours.outputs.view(np.uint32) != expected.view(np.uint32)).any(axis=1).sum()),
        "flash_bytes": ours.flash_bytes,
        "ram_bytes": ours.ram_bytes,
        "stack_bytes": ours.stack_bytes,
        "macs": macs,
        "instructions": round(float(ours.instructions.mean())),
        "most_instructions": int(ours.instructions.max()),
        "instructions_a_mac": round(float(ours.instructions.mean()) / macs, 3),
        "int8_instructions": round(float(plain.instructions.mean())),
        "int8_flash_bytes": plain.flash_bytes,
        "int8_ram_bytes": plain.ram_bytes,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", type=Path)
    parser.add_argument("--data", required=True, help="a set of uint8 inputs, as `tritlab eval` takes it")
    parser.add_argument("--images", type=int, default=100, help="how many of its test inputs to run")
    parser.add_argument("--cores", nargs="+", choices=firmware.CORES, default=list(firmware.CORES))
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()

    x = sets.load(options.data, "test").x[: options.images]
    if x.dtype != np.uint8:
        parser.error(f"the inputs must be uint8, not {x.dtype}")
    try:
        rows = [compare(tritlab.load(options.model), x, core) for core in options.cores]
    except int8.UnsupportedError as error:
        parser.error(f"there is no plain int8 form of this network: {error}")
    if options.json:
        print(json.dumps(rows, indent=2))
    else:
        print_table(["", *options.cores], [[key, *(f"{row[key]:,}" for row in rows)] for key in list(rows[0])[1:]])


if __name__ == "__main__":
    main()
