"""The Cortex-M4's estimates against the linker's map and an emulator, or the costs of its kernels for its file.

python -m benchmarks.analysis_device [--programs FOLDER]
python -m benchmarks.analysis_device --fit
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import tritlab
from tritlab.analysis import device, estimates, kernels
from tritlab.analysis.probes import between_layers, probes
from tritlab.cli.output import print_table

from .analysis_networks import SMALL, programs
from .microcontroller import firmware

#: An assumption. Loads and taken branches take two or three cycles, and flash has wait states.
CYCLES_PER_INSTRUCTION = 1.5

_MAIN = """#include "model.h"
static ELEMENT input[MODEL_INPUT_SIZE];
static float output[MODEL_OUTPUT_SIZE];
static model_memory memory;
int main(void) { return model_run(input, output, &memory); }
"""


class Bench:
    """Builds exports for the Cortex-M4. The runtime is the same in each, and is compiled once."""

    def __init__(self, scratch: Path) -> None:
        self._scratch, self._objects = scratch, list[str]()
        (scratch / "main.c").write_text(_MAIN)

    def linked(self, program: tritlab.Program, input_type: str) -> tuple[int, int]:
        """Return the flash and the RAM of a whole firmware that only runs the model, by the linker's map."""
        folder, element = self._exported(program, input_type), "uint8_t" if input_type == "uint8" else "float"
        flags = *firmware.ROOMY, f"-I{folder}", f"-DELEMENT={element}", *self._objects
        sources = self._scratch / "main.c", folder / "model.c"
        return firmware.memory(firmware.build(folder, "m4", sources, *flags))

    def run(self, program: tritlab.Program, input_type: str) -> firmware.Measurement:
        """Run one input of noise in the emulator."""
        x = np.random.default_rng(0).integers(256, size=(1, *program.input_shape)).astype(input_type)
        return firmware.measure(self._exported(program, input_type), "m4", x, *firmware.ROOMY, *self._objects)

    def _exported(self, program: tritlab.Program, input_type: str) -> Path:
        folder = Path(tempfile.mkdtemp(dir=self._scratch), "model")
        program.export(folder, to="c", input_type=input_type)
        runtime = sorted((folder / "tritlab").glob("*.c"))
        if not self._objects:
            flags = *firmware.CORES["m4"].flags.split(), "-mthumb", "-O2", "-ffunction-sections", "-fdata-sections"
            subprocess.run(["arm-none-eabi-gcc", *flags, "-c", *runtime], cwd=self._scratch, check=True)
            self._objects = [str(self._scratch / f"{source.stem}.o") for source in runtime]
        for source in runtime:
            source.unlink()
        return folder


def check(bench: Bench, folder: Path) -> None:
    def beside(predicted: float, found: float) -> list[str]:
        return [f"{found:,.0f}", f"{predicted / found - 1:+.1%}"]

    m4, rows = device.load("cortex-m4"), []
    for index, (name, program) in enumerate(programs(SMALL, folder)):
        input_type = ("uint8", "float32")[index % 2]
        predicted, (flash, ram) = estimates.program_footprint(program, input_type), bench.linked(program, input_type)
        run, cycles = (
            bench.run(program, input_type),
            estimates.program_timing(program, m4, input_type).seconds * m4.hertz,
        )
        figures = [*beside(predicted.flash_bytes, flash), *beside(predicted.ram_bytes, ram)]
        figures += [f"{run.stack_bytes:,}", *beside(cycles / CYCLES_PER_INSTRUCTION, run.instructions[0])]
        rows.append([name, input_type, *figures])
    header = ["network", "input", "flash", "error", "RAM", "error", "stack used", "instructions", "error"]
    print_table(header, rows, text_columns=2)


def fit(bench: Bench) -> None:
    """Print the table [kernels] of the Cortex-M4's file."""
    samples, cycles = [], []
    for index, graph in enumerate([*probes(5, 1_500_000), *between_layers(5, 12_000)]):
        program, input_type = tritlab.Program(graph), ("uint8", "float32")[index % 2]
        samples.append(kernels.on_microcontroller(program, input_type))
        cycles.append(CYCLES_PER_INSTRUCTION * float(bench.run(program, input_type).instructions[0]))
    print("[kernels]")
    for kernel, costs in kernels.fit(samples, cycles).items():
        print(f"{kernel} = {{ {', '.join(f'{term} = {cost:g}' for term, cost in costs.items())} }}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--programs", type=Path, default=Path("runs/analysis"), help="where to keep the programs")
    parser.add_argument("--fit", action="store_true", help="fit the kernels' costs to random layers")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(Path(scratch))
        if options.fit:
            fit(bench)
        else:
            check(bench, options.programs)


if __name__ == "__main__":
    main()
