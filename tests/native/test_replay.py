"""The C core under sanitisers, and on processors that this machine is not. `make test-native` runs these."""

import ctypes
import os
import platform
import subprocess
import sysconfig
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import tritlab
from support import blocks, branching, decoders, graphs, sequences
from tritlab.ir import reference
from tritlab.ir.primitives import PRIMITIVES
from tritlab.ir.types import Levels
from tritlab.plan import binary
from tritlab.plan.schedule import host_plan
from tritlab.plan.steps import LayerStep, Type

pytestmark = pytest.mark.native
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 compiler")

ROOT = Path(__file__).parents[2]
BACKENDS = tritlab.backends()[1:]


def numbers(*values):
    return np.array(values, "<i8").tobytes()


def block(data):
    return numbers(len(data)) + data


def pointers(item, at=0):
    """Yield where each pointer lies in a ctypes structure or array, and its value."""
    if isinstance(item, ctypes.Array):
        for index, element in enumerate(item):
            yield from pointers(element, at + index * ctypes.sizeof(element))
    elif isinstance(item, ctypes.Structure):
        for name, kind in item._fields_:
            value, place = getattr(item, name), at + getattr(type(item), name).offset
            yield from [(place, value)] if kind is ctypes.c_void_p and value else pointers(value, place)


def multiplies_bytes(step):
    """Tell whether a step is a layer on quantized inputs that is not all ternary. Dot products serve only those."""
    if not isinstance(step.body, LayerStep) or not step.body.input.levels.spacing:
        return False
    return any(levels.high - levels.low > 2 for levels in (step.body.input.levels, step.body.weight_levels))


class Record(NamedTuple):
    data: bytes
    multiplies_bytes: bool


def record(graph, inputs, outputs, context=0):
    """Return a case: the plan's pieces of memory, the pointers between them, and the arrays of its ports."""
    planned = host_plan(graph, context)
    plan = binary.encode(planned)
    pieces = [plan, *plan.owned]
    sizes = [piece.nbytes if isinstance(piece, np.ndarray) else ctypes.sizeof(piece) for piece in pieces]
    addresses = [piece.ctypes.data if isinstance(piece, np.ndarray) else ctypes.addressof(piece) for piece in pieces]
    links = [(index, at, addresses.index(to)) for index, piece in enumerate(pieces) for at, to in pointers(piece)]
    length = inputs[graph.sequences[0]].shape[1] if graph.lengths else 0
    data = numbers(len(pieces)) + b"".join(map(block, map(ctypes.string_at, addresses, sizes)))
    data += numbers(len(links), *np.ravel(links), len(inputs[0]), length, planned.page_bytes, len(inputs), len(outputs))
    for array in *inputs, *outputs:
        data += numbers(Type[array.dtype.name.replace("bool", "uint8").upper()]) + block(array.tobytes())
    return Record(data, any(map(multiplies_bytes, planned.steps)))


def recorded(graph, *inputs):
    return record(graph, inputs, reference.run(graph, *inputs))


@pytest.fixture(scope="module")
def cases():
    records = []
    for seed in range(250):
        graph, x = graphs.random_case(seed)
        x = np.tile(x[:1], (30, *[1] * (x.ndim - 1))) if seed % 25 == 0 else x  # threads then take whole passes
        records.append(recorded(graph, x))
    for seed in range(150):
        graph, x = graphs.narrow_case(seed)
        records.append(recorded(graph, x))
    records += [recorded(*blocks.block_case(seed)) for seed in range(90)]
    for inputs in graphs.TERNARY, Levels(0, 7), Levels(0, 17), graphs.BYTE:
        records += [recorded(*blocks.extreme_case(inputs, *shape)) for shape in blocks.EXTREME[::2]]
    for levels in graphs.BYTE, graphs.INT8:
        records += [recorded(*blocks.saturated_case(levels, *sides)) for sides in ((191, 20), (335, 41), (577, 140))]
    for index, case in enumerate(graphs.ALIGNED):
        graph, x, sums = graphs.aligned_case(*case, rows=1 + 4 * (index % 2))
        records.append(record(graph, [x], [sums]))
    for graph, inputs in *map(branching.branching_case, range(300)), *map(branching.primitive_case, PRIMITIVES):
        records.append(recorded(graph, *inputs))
    records += [recorded(graph, *inputs) for graph, inputs in map(sequences.sequence_case, range(120))]
    records += [recorded(graph, x) for kind in decoders.TABLES for graph, x, _ in decoders.table_cases(*kind)]
    for graph, inputs in map(decoders.decoder_case, range(8)):
        records.append(record(graph, inputs, reference.run(graph, *inputs), context=128))
    return records


def few(cases):
    return cases[::40]


def on_bytes(cases):
    return [case for case in cases if case.multiplies_bytes]


def build(name, *options):
    """Build with warnings as errors, and return the program. pip builds with Ninja too, so both can share a ccache."""
    folder = ROOT / "build" / name
    cmake = Path(sysconfig.get_path("scripts"), "cmake")
    ninja = f"-DCMAKE_MAKE_PROGRAM={cmake.with_name('ninja')}"
    options = "-GNinja", ninja, "-DTRITLAB_TESTS=ON", "-DTRITLAB_WERROR=ON", *options
    subprocess.run([cmake, "-S", ROOT, "-B", folder, *options], check=True)
    subprocess.run([cmake, "--build", folder, "--parallel", str(os.cpu_count())], check=True)
    return folder / "replay"


def only(backends):
    return "-DTRITLAB_BACKENDS=" + ";".join(backends)


@pytest.fixture
def replay(tmp_path):
    def run(program, cases, *backends, runner=()):
        """Run the cases on those backends, or else on all, and return the backends that are available."""
        path = tmp_path / "cases"
        path.write_bytes(numbers(len(cases)) + b"".join(case.data for case in cases))
        done = subprocess.run([*runner, program, path, *backends], capture_output=True, text=True, check=False)
        path.unlink()
        assert done.returncode == 0, done.stderr
        total, *available = done.stdout.split()
        assert int(total) == len(cases) > 0
        assert set(backends) <= set(available)
        return available

    return run


def test_addresses_and_undefined_behaviour(replay, cases):
    program = build("asan", "-DTRITLAB_SANITIZE=address,undefined", "-DCMAKE_C_FLAGS_RELEASE=-O1", only(BACKENDS))
    assert replay(program, cases) == BACKENDS


def test_data_races(replay, cases):
    program = build("tsan", "-DTRITLAB_SANITIZE=thread", "-DCMAKE_C_FLAGS_RELEASE=-O1", only(BACKENDS))
    # Older sanitiser runtimes cannot place their shadow memory under the address randomisation of newer kernels.
    runner = "setarch", platform.machine(), "--addr-no-randomize"
    replay(program, cases, BACKENDS[-1], runner=runner)
    assert replay(program, cases[::5], runner=runner) == BACKENDS  # all backends share their work out alike


def test_clang_builds_the_same_program(replay, cases):
    assert replay(build("clang", "-DCMAKE_C_COMPILER=clang"), cases) == BACKENDS


@on_x86
def test_avx512_and_vnni_through_simde(replay, cases):
    emulated = only(["avxvnni", "avx512", "avx512vnni", "avx512vpopcnt"])
    sanitised = "-DTRITLAB_SANITIZE=address", "-DCMAKE_C_FLAGS_RELEASE=-O1"
    # GCC takes several times as long as Clang over SIMDe's loops.
    program = build("simde", "-DCMAKE_C_COMPILER=clang", "-DTRITLAB_SIMDE=ON", *sanitised, emulated)
    replay(program, cases, "avx512", "avx512vpopcnt")
    replay(program, few(cases), "avx512vnni")  # each of its kernels is also one of those two's
    replay(program, on_bytes(cases)[::-3], "avx512zen")  # which adds one
    if "avx2" in BACKENDS:
        replay(program, on_bytes(cases), "avxvnni")


@pytest.fixture(scope="module")
def plain():
    return build("plain", "-DCMAKE_C_COMPILER=gcc")


@on_x86
@pytest.mark.parametrize(
    ("processor", "backends"),
    [
        ("Nehalem", ["scalar"]),
        ("SandyBridge", ["scalar"]),  # AVX, but no AVX2
        ("Haswell,-fma", ["scalar"]),
        ("Haswell,-xsave", ["scalar"]),  # the system does not save the wide registers
        ("Haswell", ["scalar", "avx2"]),
        ("Dhyana", ["scalar", "avx2"]),  # Hygon
        ("Haswell,vendor=CentaurHauls", ["scalar", "avx2"]),  # Zhaoxin
    ],
)
def test_an_x86_processor_gets_the_backends_that_it_can_run(replay, plain, cases, processor, backends):
    assert replay(plain, few(cases), runner=("qemu-x86_64", "-cpu", processor)) == backends


def test_neon_with_and_without_dot_products(replay, cases):
    options = (
        "-DCMAKE_SYSTEM_NAME=Linux",
        "-DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc",
        "-DCMAKE_EXE_LINKER_FLAGS=-static",
    )
    program = build("aarch64", *options)
    replay(program, cases[::5], "scalar", runner=("qemu-aarch64", "-cpu", "cortex-a53"))
    assert replay(program, cases, "neon", runner=("qemu-aarch64", "-cpu", "cortex-a53")) == ["scalar", "neon"]
    available = replay(program, on_bytes(cases) + few(cases), "neondot", runner=("qemu-aarch64", "-cpu", "max"))
    assert available == ["scalar", "neon", "neondot"]
