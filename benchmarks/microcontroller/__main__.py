"""Programs on emulated microcontrollers: their instructions and their memory.

python -m benchmarks.microcontroller [--cores m4 m55 m3 m0 rv32]        # MLPerf Tiny's networks, beside CMSIS-NN
python -m benchmarks.microcontroller MODEL.trit --data fashion-mnist [--images 100]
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
from tritlab.runtime import graph_of

from . import firmware

#: Instructions, and the M4's memory, of the same networks in int8 with CMSIS-NN at commit 99f736a and no interpreter.
#: They were measured apart, by the method of `firmware.measure`, whose counts repeat exactly.
CMSIS_NN = {
    "resnet8": {"m4": 29.9e6, "m0": 97.5e6, "m55": 4.80e6, "flash_bytes": 102_472, "ram_bytes": 54_112},
    "ds-cnn": {"m4": 7.69e6, "m0": 29.0e6, "m55": 1.78e6, "flash_bytes": 52_676, "ram_bytes": 17_802},
    "autoencoder": {"m4": 0.580e6, "m0": 1.76e6, "m55": 0.147e6, "flash_bytes": 281_740, "ram_bytes": 2_848},
}


def figures_of(program: tritlab.Program, x: np.ndarray, core: str) -> dict[str, Any]:
    """Return the figures of one processor, for inputs of uint8."""
    graph, expected = graph_of(program), program.run(x).reshape(len(x), -1)
    macs = sum(graph.macs(value) for value in range(len(graph.nodes)))
    with tempfile.TemporaryDirectory() as scratch:
        program.export(Path(scratch, "model"), to="c", input_type="uint8")
        # The emulated Cortex-M0 has 16 KB of RAM. Its instructions run on the M3's board too.
        board, flags = "m3" if core == "m0" else core, firmware.CORES[core].flags.split()
        ours = firmware.measure(Path(scratch, "model"), board, x, *firmware.ROOMY, *flags)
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
    }


def beside_cmsis_nn(cores: list[str]) -> list[dict[str, Any]]:
    from . import networks

    rows = []
    for name in networks.NETWORKS:
        for activations in "ternary", "int8":
            program, x = networks.compiled(name, activations, 2)
            for core in cores:
                ours, theirs = figures_of(program, x, core), CMSIS_NN[name].get(core)
                shown = {key: ours[key] for key in ("core", "mismatches", "flash_bytes", "ram_bytes", "instructions")}
                gain = round(theirs / ours["instructions"], 2) if theirs else None
                rows.append({"network": name, "activations": activations, **shown, "times_fewer": gain})
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path, nargs="?")
    parser.add_argument("--data", help="a set of uint8 inputs, as `tritlab eval` takes it")
    parser.add_argument("--images", type=int, default=100, help="how many of its test inputs to run")
    parser.add_argument("--cores", nargs="+", choices=firmware.CORES, default=list(firmware.CORES))
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if options.model is None:
        rows = beside_cmsis_nn(options.cores)
    elif options.data is None:
        parser.error("a model needs --data")
    else:
        program, x = tritlab.load(options.model), sets.load(options.data, "test").x[: options.images]
        if x.dtype != np.uint8 or not graph_of(program).is_flat:
            parser.error("the model must have one input and one output, and the data must be uint8")
        rows = [figures_of(program, x, core) for core in options.cores]
    if options.json:
        print(json.dumps(rows, indent=2))
    else:
        print_table(
            list(rows[0]), [[f"{x:,}" if isinstance(x, int) else str(x or "") for x in row.values()] for row in rows]
        )


if __name__ == "__main__":
    main()
