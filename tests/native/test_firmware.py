"""The C export on emulated Cortex-M and RISC-V processors, under sanitisers, and as the host library."""

import os
import re
import subprocess
import sysconfig
from pathlib import Path

import numpy as np
import pytest
from microcontroller import firmware, networks
from microcontroller.__main__ import CMSIS_NN, figures_of

import tritlab
from export import cases
from support import assert_same_bits, branching, sequences
from tritlab.data import sets
from tritlab.export.c import footprint, plan, project
from tritlab.ir import reference
from tritlab.plan.steps import Kind
from tritlab.runtime import Program, graph_of

pytestmark = pytest.mark.native

EXAMPLES = Path(__file__).parents[2] / "examples"
WARNINGS = "-Wall", "-Wextra", "-Wshadow", "-Wconversion", "-Werror"


def call(*command, **options):
    return subprocess.run([str(word) for word in command], check=True, stdout=subprocess.PIPE, **options).stdout


def cmake(source, folder, *options):
    program = Path(sysconfig.get_path("scripts"), "cmake")
    call(program, "-S", source, "-B", folder, *options)
    call(program, "--build", folder, "--parallel", os.cpu_count())


@pytest.fixture(scope="module")
def digits():
    """A small trained program, and the test set."""
    import torch

    torch.manual_seed(0)
    train, test = sets.load("digits", "train"), sets.load("digits", "test")
    x, y = torch.from_numpy(train.x).float(), torch.from_numpy(train.y)
    network = tritlab.nets.cnn(8, input_shape=(1, 8, 8), activation="relu")
    model = tritlab.quantize(torch.nn.Sequential(tritlab.nets.Normalize(4.9, 6.0), network), x[:256])
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    tritlab.attach(model, optimizer, steps=150)
    for rows in torch.randint(len(x), (150, 64)):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(x[rows]), y[rows]).backward()
        optimizer.step()
    program = tritlab.compile(model, x[:2], classes=[f"digit {n}" for n in range(10)])
    assert (program.run(test.x).argmax(axis=1) == test.y).mean() > 0.85
    return program, test.x


@pytest.mark.parametrize(
    ("core", "input_type"),
    [("m4", "float32"), ("m3", "uint8"), ("m0", "float32"), ("m55", "uint8"), ("rv32", "float32")],
)
def test_a_trained_model_gives_the_hosts_bytes(digits, tmp_path, core, input_type):
    program, x = digits
    program.export(tmp_path, to="c", name="model", input_type=input_type)
    measured = firmware.measure(tmp_path, core, x.astype(input_type), *WARNINGS)
    assert_same_bits(measured.outputs, program.run(x))
    assert measured.stack_bytes <= footprint.STACK_BYTES


def test_the_tiny_network_fits_and_takes_under_half_an_instruction_a_multiply_add():
    # Instructions are counted, not timed, so the figures are the same on every run.
    program = Program(cases.small_vgg())
    figures = figures_of(program, np.random.default_rng(0).integers(256, size=(2, 1, 28, 28), dtype=np.uint8), "m4")
    assert figures["mismatches"] == 0
    assert figures["flash_bytes"] <= 64_000
    assert figures["ram_bytes"] <= 16_000
    assert figures["instructions_a_mac"] < 0.5

    needs = footprint.footprint(graph_of(program), "uint8")
    assert 0 < figures["flash_bytes"] - needs.constant_bytes - needs.code_bytes < 1500  # start-up code and memset


@pytest.mark.parametrize(
    ("name", "activations", "gain", "most_ram"),
    [
        ("resnet8", "ternary", 3.3, 54_112),
        ("ds-cnn", "ternary", 1.8, 17_802),
        ("autoencoder", "ternary", 2, 5_000),
        ("resnet8", "int8", 1.3, 1.2 * 54_112),
        ("ds-cnn", "int8", 1.3, 1.2 * 17_802),
        ("autoencoder", "int8", 1.3, 5_200),  # its input, its output of floats and the stack take 4,480
    ],
)
def test_mlperf_tinys_networks_take_fewer_instructions_than_with_cmsis_nn(name, activations, gain, most_ram):
    program, x = networks.compiled(name, activations, 1)
    for core, least in [("m4", gain), ("m55", 1)][: 2 if activations == "ternary" else 1]:
        figures = figures_of(program, x, core)
        assert figures["mismatches"] == 0
        assert CMSIS_NN[name][core] / figures["instructions"] >= least
        assert figures["ram_bytes"] <= most_ram
        assert figures["stack_bytes"] <= footprint.STACK_BYTES


@pytest.fixture(scope="module")
def many_models(tmp_path_factory):
    """Return the sources of one program that runs the self-tests of many models, on one copy of the runtime."""
    folder = tmp_path_factory.mktemp("many")
    graphs = [graph for graph, _ in map(cases.any_case, range(40)) if graph.weight_count < 30_000]
    graphs += [graph for graph, _ in cases.EDGES.values()]
    graphs += [graph for graph, _ in map(branching.branching_case, range(40)) if graph.weight_count < 30_000]
    graphs += [graph for graph, _ in map(sequences.token_case, range(30)) if graph.weight_count < 10_000]
    graphs += [graph for graph, _ in map(cases.residual_case, range(24))]
    inputs = dict(cases.EDGES.values())
    kinds, lines = set(), []
    with pytest.MonkeyPatch.context() as patch:
        noise = project.known_answer
        patch.setattr(
            project,
            "known_answer",
            lambda g, t: ([inputs[g][0]], reference.run(g, inputs[g][:1])) if g in inputs else noise(g, t),
        )
        for index, graph in enumerate(graphs):
            name, input_type = f"m{index}", "uint8" if index % 3 == 1 and graph not in inputs else "float32"
            kinds |= {
                plan.kernel_of(part) for step in plan.plan(graph, input_type).steps for part in plan.parts_of(step)
            }
            for file, data in project.files(graph, name, input_type, for_host=False).items():
                (folder / file).parent.mkdir(exist_ok=True)
                (folder / file).write_bytes(data)
            # One translation unit is quicker to build than a hundred, so each model's own names get its prefix.
            source = (folder / f"{name}.c").read_text() + (folder / "example.c").read_text()
            lines.append(
                re.sub(
                    r"(?<![.\w>])(step\d+|(main|(?:in|out)put(s|_\d+)?|expected(_\d+)?|memory)\b)",
                    rf"{name}__\1",
                    source,
                )
            )
    assert kinds == {"table", *footprint._SHARED, *(kind.name.lower() for kind in Kind if kind != Kind.LAYER)}
    checks = "".join(
        f"if (IS_TAKEN({index}) && m{index}__main()) return {1 + index};\n" for index in range(len(graphs))
    )
    head = "#define NO_STDIO\n#ifdef QUARTER\n#define IS_TAKEN(i) (i % 4 == QUARTER)\n"
    head += "#else\n#define IS_TAKEN(i) 1\n#endif\n"
    (folder / "all.c").write_text(head + "".join(lines) + f"int main(void) {{\n{checks}return 0;\n}}\n")
    return [folder / "all.c", *sorted(folder.glob("tritlab/*.c"))]


@pytest.mark.parametrize(
    ("core", "flags"),
    [
        ("m4", "-Os -std=gnu11 -ffp-contract=fast"),
        ("m4", "-Ofast -flto"),
        # Its board has 512 KB of flash.
        *(("m55", f"-DQUARTER={i} {flags}") for i, flags in enumerate(["-O0 -std=c99", "-Os", "-O2 -flto", "-Ofast"])),
        ("rv32", "-Os -ffast-math"),
        ("m3", "-O0 -std=c99 -Wpedantic -mcpu=cortex-m0"),
    ],
)
def test_many_models_in_one_firmware_are_exact_under_a_users_flags(many_models, tmp_path, core, flags):
    firmware.emulate(firmware.build(tmp_path, core, many_models, *firmware.ROOMY, *WARNINGS, *flags.split()), core)


def test_addresses_and_undefined_behaviour(many_models, tmp_path):
    sanitisers = "-fsanitize=address,undefined", "-fno-sanitize-recover=all"
    call("cc", "-std=c99", *WARNINGS, *sanitisers, *many_models, "-o", tmp_path / "all")
    call(tmp_path / "all")


def test_clang_is_exact_with_fast_math(many_models, tmp_path):
    call("clang", "-O2", "-ffast-math", "-march=native", *WARNINGS, *many_models, "-o", tmp_path / "all")
    call(tmp_path / "all")


def test_the_runtime_calls_nothing_but_the_memory_functions(many_models, tmp_path):
    flags = *firmware.CORES["m4"].flags.split(), "-O2", "-r", "-nostdlib"
    call("arm-none-eabi-gcc", *flags, *many_models[1:], "-o", tmp_path / "runtime.o")
    needed = call("arm-none-eabi-nm", "--undefined-only", "--format=just-symbols", tmp_path / "runtime.o", text=True)
    assert {name for name in needed.split() if not name.startswith("__aeabi")} <= {"memcpy", "memmove", "memset"}
    assert call("arm-none-eabi-size", tmp_path / "runtime.o", text=True).split()[7:9] == ["0", "0"]  # data and bss


@pytest.mark.parametrize(("example", "core"), [("cortex-m", "m4"), ("risc-v", "rv32")])
def test_the_example_firmware(digits, tmp_path, example, core):
    digits[0].export(tmp_path / "model", to="c", input_type="uint8")
    cmake(EXAMPLES / example, tmp_path / "build", f"-DMODEL={tmp_path / 'model'}")
    firmware.emulate(tmp_path / "build" / "firmware", core)


def test_two_folders_build_together_and_a_damaged_model_fails_its_self_test(digits, tmp_path):
    digits[0].export(tmp_path / "first", to="c")
    Program(cases.labelled()).export(tmp_path / "second", to="c")
    (tmp_path / "main.cpp").write_text(
        '#include "first.h"\n#include "second.h"\n'
        "static union { first_memory first; second_memory second; } memory;\nstatic float x[64], y[10];\n"
        "int main() { return first_run(x, y, &memory.first) + second_run(x, y, &memory.second); }\n"
    )
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.13)\nproject(both C CXX)\nadd_subdirectory(first)\nadd_subdirectory(second)\n"
        "add_executable(both main.cpp)\ntarget_link_libraries(both first second)\n"
        "add_executable(damaged first/example.c)\ntarget_link_libraries(damaged first)\n"
    )
    source = tmp_path / "first" / "first.c"
    # The first instruction, which subtracts the mean, turns into an addition.
    source.write_text(source.read_text().replace("tl_do_subtract", "tl_do_add"))
    cmake(tmp_path, tmp_path / "build")
    call(tmp_path / "build" / "both")
    damaged = subprocess.run(tmp_path / "build" / "damaged", capture_output=True, text=True, check=False)
    assert (damaged.returncode, damaged.stdout) == (1, "first: self-test FAILED\n")


def test_the_host_example_gets_the_vector_kernels(digits, tmp_path):
    program, x = digits
    program.export(tmp_path / "model", to="c", host=True)
    cmake(
        EXAMPLES / "host",
        tmp_path / "build",
        f"-DMODEL={tmp_path / 'model'}",
        "-DCMAKE_C_FLAGS_RELEASE=-Og -ffast-math",
    )
    done = subprocess.run(
        tmp_path / "build" / "classify", input=x.astype("f4").tobytes(), capture_output=True, check=True
    )
    assert done.stderr.decode() == f"running on {tritlab.backends()[-1]}\n"
    names, scores = zip(*(line.split("\t") for line in done.stdout.decode().splitlines()), strict=True)
    assert list(names) == [program.classes[best] for best in program.run(x).argmax(axis=1)]
    assert_same_bits(np.array(scores, np.float32), program.run(x).max(axis=1))

    # Other models need only that build's runtime.
    runtime = next((tmp_path / "build").rglob("libtritlab.a"))
    for seed, case in enumerate([cases.any_case] * 6 + [branching.branching_case] * 10 + [sequences.sequence_case] * 8):
        folder = tmp_path / f"m{seed}"
        Program(case(seed)[0]).export(folder, to="c", host=True, input_type=("float32", "uint8")[seed % 2])
        call("cc", *WARNINGS, *folder.glob("*.c"), runtime, "-pthread", "-lm", "-o", folder / "example")
        assert call(folder / "example", text=True) == f"m{seed}: self-test passed on {tritlab.backends()[-1]}\n"
