"""The C core under sanitisers, and on processors that this machine is not. `make test-native` runs these."""

import ctypes
import os
import platform
import subprocess
import sysconfig
from pathlib import Path

import numpy as np
import pytest

import tritlab
from support import branching, graphs
from tritlab.ir import reference
from tritlab.ir.primitives import PRIMITIVES
from tritlab.plan import binary
from tritlab.plan.schedule import host_plan
from tritlab.plan.steps import Type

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


def record(graph, inputs, outputs):
    """Return a case: the plan's pieces of memory, the pointers between them, and the arrays of its ports."""
    plan = binary.encode(host_plan(graph))
    pieces = [plan, *plan.owned]
    sizes = [piece.nbytes if isinstance(piece, np.ndarray) else ctypes.sizeof(piece) for piece in pieces]
    addresses = [piece.ctypes.data if isinstance(piece, np.ndarray) else ctypes.addressof(piece) for piece in pieces]
    links = [(index, at, addresses.index(to)) for index, piece in enumerate(pieces) for at, to in pointers(piece)]
    data = numbers(len(pieces)) + b"".join(map(block, map(ctypes.string_at, addresses, sizes)))
    data += numbers(len(links), *np.ravel(links), len(inputs[0]), len(inputs), len(outputs))
    for array in *inputs, *outputs:
        data += numbers(Type[array.dtype.name.replace("bool", "uint8").upper()]) + block(array.tobytes())
    return data


def recorded(graph, *inputs):
    return record(graph, inputs, reference.run(graph, *inputs))


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    records = []
    for seed in range(250):
        graph, x = graphs.random_case(seed)
        x = np.tile(x[:1], (30, *[1] * (x.ndim - 1))) if seed % 25 == 0 else x  # threads then take whole passes
        records.append(recorded(graph, x))
    for seed in range(150):
        graph, x = graphs.narrow_case(seed)
        records.append(recorded(graph, x))
    for index, case in enumerate(graphs.ALIGNED):
        graph, x, sums = graphs.aligned_case(*case, rows=1 + 4 * (index % 2))
        records.append(record(graph, [x], [sums]))
    for graph, inputs in *map(branching.branching_case, range(300)), *map(branching.primitive_case, PRIMITIVES):
        records.append(recorded(graph, *inputs))
    path = tmp_path_factory.mktemp("native") / "cases"
    path.write_bytes(numbers(len(records)) + b"".join(records))
    return path, len(records)


def replay(cases, name, *options, runner=()):
    """Build with warnings as errors, run all cases, and return the backends that ran them."""
    folder, (path, count) = ROOT / "build" / name, cases
    cmake = Path(sysconfig.get_path("scripts"), "cmake")
    subprocess.run([cmake, "-S", ROOT, "-B", folder, "-DTRITLAB_TESTS=ON", "-DTRITLAB_WERROR=ON", *options], check=True)
    subprocess.run([cmake, "--build", folder, "--parallel", str(os.cpu_count())], check=True)
    done = subprocess.run([*runner, folder / "replay", path], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    total, *backends = done.stdout.split()
    assert int(total) == count
    return backends


def test_addresses_and_undefined_behaviour(cases):
    options = "-DTRITLAB_SANITIZE=address,undefined", "-DCMAKE_C_FLAGS_RELEASE=-O1"
    assert replay(cases, "asan", *options) == BACKENDS


def test_data_races(cases):
    # Older sanitiser runtimes cannot place their shadow memory under the address randomisation of newer kernels.
    runner = "setarch", platform.machine(), "--addr-no-randomize"
    assert replay(cases, "tsan", "-DTRITLAB_SANITIZE=thread", "-DCMAKE_C_FLAGS_RELEASE=-O1", runner=runner) == BACKENDS


def test_clang_builds_the_same_program(cases):
    assert replay(cases, "clang", "-DCMAKE_C_COMPILER=clang") == BACKENDS


@on_x86
def test_avx512_through_simde(cases):
    options = "-DTRITLAB_SIMDE=ON", "-DTRITLAB_SANITIZE=address", "-DCMAKE_C_FLAGS_RELEASE=-O1"
    assert replay(cases, "simde", *options)[-2:] == ["avx512", "avx512vpopcnt"]


@on_x86
def test_a_processor_without_avx2_falls_back(cases):
    assert replay(cases, "plain", runner=("qemu-x86_64", "-cpu", "Nehalem")) == ["scalar"]


def test_neon(cases):
    options = (
        "-DCMAKE_SYSTEM_NAME=Linux",
        "-DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc",
        "-DCMAKE_EXE_LINKER_FLAGS=-static",
    )
    assert replay(cases, "aarch64", *options, runner=("qemu-aarch64",)) == ["scalar", "neon"]
