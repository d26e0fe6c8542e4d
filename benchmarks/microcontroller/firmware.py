"""Building firmware with GCC, and running it in QEMU."""

import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
EXAMPLES = HERE.parents[1] / "examples"


@dataclass(frozen=True)
class Family:
    """The tools for an instruction set, and the example with its start-up code."""

    compiler: str
    flags: str
    emulator: str
    board: Path


ARM = Family("arm-none-eabi-gcc", "-mthumb --specs=nano.specs", "qemu-system-arm", EXAMPLES / "cortex-m")
RISC_V = Family(
    "riscv64-unknown-elf-gcc", "--specs=picolibc.specs", "qemu-system-riscv32 -bios none", EXAMPLES / "risc-v"
)


@dataclass(frozen=True)
class Core:
    """A processor, the emulated board that has it, and that board's clock."""

    flags: str
    machine: str
    megahertz: int
    family: Family = ARM


CORES = {
    "m4": Core("-mcpu=cortex-m4 -mfloat-abi=hard", "mps2-an386", 25),
    "m55": Core("-mcpu=cortex-m55 -mfloat-abi=hard", "mps3-an547", 32),
    "m3": Core("-mcpu=cortex-m3 -mfloat-abi=soft", "mps2-an385", 25),
    "m0": Core("-mcpu=cortex-m0 -mfloat-abi=soft", "microbit", 16),
    "rv32": Core("-march=rv32imc -mabi=ilp32", "virt -cpu rv32,a=false,f=false,d=false", 1000, RISC_V),
}
#: For firmware that need not fit 64 KB and 16 KB.
ROOMY = ("-Wl,--defsym=flash_bytes=4M", "-Wl,--defsym=ram_bytes=4M")


@dataclass(frozen=True)
class Measurement:
    """The outputs and instructions of each input, and the memory of the whole firmware."""

    outputs: np.ndarray
    instructions: np.ndarray
    stack_bytes: int
    flash_bytes: int
    ram_bytes: int


def build(folder: Path, core: str, sources: Sequence[Path], *flags: str) -> Path:
    """Link the sources with the example board's start-up code. `flags` come after -O2, and so can override it."""
    image, family = folder / "firmware.elf", CORES[core].family
    command = [family.compiler, *CORES[core].flags.split(), *family.flags.split(), "-O2", "-ffunction-sections"]
    command += ["-fdata-sections", *flags, f"-I{family.board}", *map(str, sources), str(family.board / "startup.c")]
    command += ["-o", str(image), "-nostartfiles", f"-T{family.board / 'board.ld'}"]
    subprocess.run([*command, f"-Wl,--gc-sections,-Map={image.with_suffix('.map')}"], check=True)
    return image


def emulate(image: Path, core: str) -> None:
    """Run a firmware to its end, at one instruction a nanosecond. Raise unless main() returns 0."""
    command = [*CORES[core].family.emulator.split(), "-M", *CORES[core].machine.split()]
    command += ["-display", "none", "-semihosting", "-icount", "shift=0"]
    done = subprocess.run([*command, "-kernel", image], cwd=image.parent, capture_output=True, text=True, timeout=3600)
    if done.returncode:
        raise RuntimeError(f"the firmware ended with status {done.returncode}: {done.stderr}")


def memory(image: Path) -> tuple[int, int]:
    """Return the bytes of flash and of RAM, the stack included, by the linker's map."""
    text = image.with_suffix(".map").read_text()
    at = {name: int(address, 16) for address, name in re.findall(r"^ +0x([0-9a-f]+) +(\w+) = ", text, re.MULTILINE)}
    return at["data_image"] - at.get("flash_start", 0) + at["data_end"] - at["data_start"], at["bss_end"] - at[
        "stack_bottom"
    ]


def measure(folder: Path, core: str, x: np.ndarray, *flags: str) -> Measurement:
    """Run the model named "model", whose sources are in `folder`, on inputs of uint8 or float32."""
    sources = [HERE / "measure.c", *(path for path in sorted(folder.rglob("*.c")) if path.name != "example.c")]
    element = "uint8_t" if x.dtype == np.uint8 else "float"
    image = build(folder, core, sources, f"-I{folder}", f"-DELEMENT={element}", *flags)
    (folder / "inputs").write_bytes(x.tobytes())
    emulate(image, core)
    results = np.fromfile(folder / "results", np.uint32).reshape(len(x), -1)
    instructions = results[:, -2].astype(np.int64) * 1000 // CORES[core].megahertz
    return Measurement(results[:, :-2].view(np.float32), instructions, int(results[:, -1].max()), *memory(image))
