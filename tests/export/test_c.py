"""The C export for microcontrollers, built for this machine. tests/native/ runs it on emulated ones."""

import ctypes
import json
import re
import subprocess

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import tritlab
from export import cases
from support import assert_same_bits, assert_same_outputs, attending, branching, graphs, sequences
from support.models import exact_program
from tritlab.export.c import project, text
from tritlab.export.c.footprint import footprint
from tritlab.export.c.plan import kernel_of, plan
from tritlab.ir import ops, reference
from tritlab.ir.builder import Builder, apply
from tritlab.ir.preprocessing import Preprocessing
from tritlab.ir.primitives import PRIMITIVES
from tritlab.ir.structure import TENSOR, Structure
from tritlab.ir.weights import Weights
from tritlab.ir.window import Window
from tritlab.runtime import Program, graph_of

STRICT = "-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Wconversion", "-Werror"
GUARD = 64


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    """Return a function that exports a graph, and gives the loaded library and its header."""
    first = tmp_path_factory.mktemp("runtime")
    Program(cases.labelled()).export(first, to="c")
    runtime = first / "runtime.so"
    subprocess.run(["cc", *STRICT, "-O1", "-fPIC", "-shared", *first.glob("tritlab/*.c"), "-o", runtime], check=True)

    def call(graph, input_type="float32"):
        folder = tmp_path_factory.mktemp("model")
        project.write(graph, folder, "model", input_type, for_host=False)
        library = folder / "model.so"
        subprocess.run(["cc", *STRICT, "-fPIC", "-shared", folder / "model.c", runtime, "-o", library], check=True)
        return ctypes.CDLL(str(library)), (folder / "model.h").read_text()

    return call


def run_all(model, graph, inputs, status=0):
    """Run each row in exactly the RAM that the header states, which starts out as rubbish."""
    library, header = model
    size, count = int(re.search(r"MODEL_RAM_BYTES (\d+)", header)[1]), len(inputs[0])
    types = [graph.types[output.value] for output in graph.outputs]
    outputs = [np.empty((count, *y.shape[1:]), y.element) for y in types]
    for index in range(count):
        ram = np.full(size + 2 * GUARD, 0xA5, np.uint8)
        sides = [np.ascontiguousarray(x[index : index + 1]) for x in inputs], [y[index:] for y in outputs]
        pointers = [np.array([array.ctypes.data for array in side], np.uintp) for side in sides]
        arrays = [side[0] for side in sides] if graph.is_flat else pointers
        assert library.model_run(*(ctypes.c_void_p(array.ctypes.data) for array in (*arrays, ram[GUARD:]))) == status
        assert set(ram[:GUARD]) == set(ram[-GUARD:]) == {0xA5}
    return [y.astype(output.dtype) for y, output in zip(outputs, graph.outputs, strict=True)]


def run(model, graph, x, status=0):
    return run_all(model, graph, [x], status)[0]


@settings(max_examples=50, deadline=None, derandomize=True, database=None)
@given(seed=st.integers(0, 2**32), input_type=st.sampled_from(["float32", "uint8"]))
@pytest.mark.slow
def test_random_programs(build, seed, input_type):
    graph, x = cases.any_case(seed)
    x = x[:2] if input_type == "float32" else np.abs(x[:2] * (1 if seed % 2 else 2)).astype(np.uint8)
    assert_same_bits(run(build(graph, input_type), graph, x), reference.run(graph, x.astype(np.float32))[0])


@pytest.mark.parametrize("block", range(0, 80, 20))
@pytest.mark.parametrize(
    "case", [branching.branching_case, cases.special_case, cases.residual_case, sequences.token_case]
)
@pytest.mark.sampled
def test_random_programs_of_every_operation(build, case, block):
    for seed in range(block, block + 20):
        graph, inputs = case(seed)
        assert_same_outputs(run_all(build(graph), graph, inputs), reference.run(graph, *inputs), seed)


@pytest.mark.parametrize("name", attending.RECURRENT)
@pytest.mark.sampled
def test_recurrent_networks(build, name):
    x = torch.randn(2, 4, 5)
    graph = graph_of(exact_program(tritlab.quantize(attending.RECURRENT[name](), x), x))
    assert_same_outputs(run_all(build(graph), graph, [x.numpy()]), reference.run(graph, x.numpy()))


@pytest.mark.parametrize("name", PRIMITIVES)
def test_primitives_on_zeros_denormals_infinities_and_nan(build, name):
    graph, inputs = branching.primitive_case(name)
    assert_same_outputs(run_all(build(graph), graph, inputs), reference.run(graph, *inputs))


def test_the_square_root_without_a_math_library_is_correctly_rounded(build):
    x = np.random.default_rng(0).integers(0x7F800000, size=(1, 200_000), dtype=np.uint32).view(np.float32)
    graph = graphs.chain(x.shape[1:], lambda x: x.sqrt())
    assert_same_bits(run(build(graph), graph, x), np.sqrt(x))


@pytest.mark.parametrize(("index", "status"), [(2, 0), (3, 3), (-1, 3), (2**24, 3)])
def test_an_index_outside_its_table_is_reported(build, index, status):
    builder = Builder()
    table = ops.Embedding(weights=Weights.pack(np.ones((3, 4), np.int8), graphs.TERNARY))
    graph = builder.graph(apply(table, builder.input((2,), "int32")))
    run(build(graph), graph, np.array([[0, index]], np.int32), status)


def test_any_keys_become_different_members(build):
    keys = ("int", "a b", "a_b", "A-B", "猫", "", "*/", "x", "output_x", "errno", 7)
    builder = Builder()
    x = builder.input((2,))
    structure = Structure("dict", (TENSOR,) * len(keys), keys)
    graph = builder.graph(*(x + float(n) for n in range(len(keys))), output_structure=structure)
    model = build(graph)
    assert [y[0, 0] for y in run_all(model, graph, [np.zeros((1, 2), np.float32)])] == list(range(len(keys)))
    assert "    float *output_int;\n    float *a_b;\n" in model[1]
    assert "#define MODEL_OUTPUT_X_SIZE 2 " in model[1]


@pytest.mark.parametrize("name", cases.EDGES)
def test_ties_zeros_and_limits(build, name):
    graph, x = cases.EDGES[name]
    assert_same_bits(run(build(graph), graph, x), reference.run(graph, x)[0])


@pytest.mark.parametrize(
    ("kernel", "inputs", "fan_in", "pixels"),
    [
        ("pairs", graphs.TRIT, 16_383, 8),
        ("pairs", graphs.TERNARY, 241, 16),
        ("dots", graphs.TRIT, 16_384, 8),
        ("halves", graphs.BYTE, 128, 16),
        ("halves", graphs.INT8, 1_000, 7),
        ("dots", graphs.BYTE, 65_537, 1),
        ("dots", graphs.BIT, 257, 1),
        ("dots", graphs.BYTE, 131_072, 1),
    ],
)
def test_narrow_sums_do_not_wrap(build, kernel, inputs, fan_in, pixels):
    # Random codes cancel; only aligned ones reach the limits of a nibble, a byte and a half-word.
    w = np.resize([1, -1, -1, 1], 7 if kernel == "halves" else 4)
    x = np.resize([inputs.high, inputs.low, inputs.high], pixels)
    weights = Weights.pack(np.repeat(w, fan_in).reshape(len(w), fan_in, 1, 1), graphs.TERNARY)
    graph = graphs.chain((fan_in, pixels), ops.Quantize(1.0, inputs), ops.Conv(weights=weights, window=Window((1, 1))))
    assert kernel_of(plan(graph, "float32").steps[1]) == kernel
    sums = run(build(graph), graph, np.tile(x.astype(np.float32), (1, fan_in, 1)))
    np.testing.assert_array_equal(sums[0], np.outer(w, x) * fan_in)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_an_input_that_is_not_finite_is_reported(build, bad):
    graph = cases.labelled()
    run(build(graph), graph, cases.floats(1, 2, 3, 4, 5, bad)[None], status=1)


def test_names_stay_text(build):
    library, header = build(cases.labelled(preprocessing=Preprocessing(16.0)))
    names = (ctypes.c_char_p * len(cases.HOSTILE)).in_dll(library, "model_classes")
    assert tuple(name.decode() for name in names) == cases.HOSTILE
    assert text.string(json.dumps(Preprocessing(16.0).as_record())) in header


@pytest.mark.parametrize(
    ("name", "identifier"),
    [
        ("Key-word spotter.v2", "key_word_spotter_v2"),
        ("Größe", "groe"),
        ("3d", "model_3d"),
        ("猫", "model"),
        ("__x__", "x"),
        ("../a*/b", "a_b"),
        ("math", "model_math"),
        ("stdint", "model_stdint"),
        ("tl_layer", "model_tl_layer"),
        ("example", "model_example"),
    ],
)
def test_a_name_becomes_a_safe_identifier(name, identifier):
    assert text.identifier(name) == identifier


@given(st.floats(width=32, allow_nan=False, allow_infinity=False))
def test_float_literals_are_exact(value):
    assert float.fromhex(text.number(value).removesuffix("f")).hex() == value.hex()


@pytest.mark.parametrize(("inputs", "bytes_an_element"), [(1, 1.5), (8, 3.6)])
def test_a_shortcut_is_worked_out_again_or_kept_as_its_sums(build, inputs, bytes_an_element):
    rng, same, builder = np.random.default_rng(0), Window((3, 3), padding=(1, 1, 1, 1)), Builder()

    def layer(x, **options):
        weights = Weights.pack(graphs.values(rng, graphs.TERNARY, (16, x.shape[1], 3, 3)), graphs.TERNARY)
        return apply(ops.Conv(weights=weights, window=same, **options), x)

    norm, trits = graphs.affine(rng.normal(0, 0.2, 16), rng.normal(size=16)), ops.Quantize(1.0, graphs.TRIT)
    x = norm(layer(apply(ops.Quantize(100.0, graphs.TRIT), builder.input((inputs, 32, 32))))).at_least(0.0)
    inner = layer(apply(trits, x), thresholds=np.tile(np.int32([0, 5]), (16, 1)), levels=graphs.TRIT)
    whole = np.array([[0, 32]], np.int32)
    graph = builder.graph(apply(ops.AveragePool(whole, whole, cases.floats(1024)[None]), norm(layer(inner)) + x))
    assert footprint(graph, "uint8").ram_bytes < bytes_an_element * 16 * 32 * 32
    image = rng.integers(256, size=(1, inputs, 32, 32), dtype=np.uint8)
    assert_same_bits(run(build(graph, "uint8"), graph, image), reference.run(graph, image.astype(np.float32))[0])


@pytest.mark.parametrize("input_type", ["uint8", "float32"])
def test_a_large_output_lends_its_memory_even_if_it_is_the_input_too(build, input_type):
    rng = np.random.default_rng(0)
    first, last = (Weights.pack(graphs.values(rng, graphs.TERNARY, s), graphs.TERNARY) for s in ((20, 300), (300, 20)))
    hidden = ops.Dense(weights=first, thresholds=np.tile(np.int32([-99, 99]), (20, 1)), levels=graphs.TRIT)
    graph = graphs.chain((300,), ops.Quantize(1.0, graphs.BYTE), hidden, ops.Dense(weights=last), graphs.affine(2, 1))
    assert footprint(graph, input_type).ram_bytes < 400
    x, both, ram = rng.integers(256, size=(1, 300)), np.zeros(300, np.float32), np.zeros(400, np.uint8)
    both.view(input_type)[:300] = x
    assert build(graph, input_type)[0].model_run(*(ctypes.c_void_p(a.ctypes.data) for a in (both, both, ram))) == 0
    assert_same_bits(both[None], reference.run(graph, x.astype(np.float32))[0])


def test_weights_take_two_bits_and_a_layer_little_more_ram_than_its_input():
    rng, same = np.random.default_rng(0), Window((3, 3), padding=(1, 1, 1, 1))
    stair = {"thresholds": np.zeros((32, 2), np.int32), "levels": graphs.TERNARY}
    shapes = (32, 1, 3, 3), (32, 32, 3, 3), (32, 32, 3, 3), (10, 32 * 16 * 16)
    w = [Weights.pack(graphs.values(rng, graphs.TERNARY, shape), graphs.TERNARY) for shape in shapes]
    convolutions = [ops.Conv(weights=weights, window=same, **stair) for weights in w[:3]]
    tail = ops.MaxPool(Window((2, 2), (2, 2))), ops.Reshape((1, shapes[3][1])), ops.Dense(weights=w[3])
    graph = graphs.chain((1, 32, 32), ops.Quantize(1.0, graphs.BYTE), *convolutions, *tail)

    layers = [step for step in plan(graph, "uint8").steps if step.macs]
    assert [step.body.weights.nbytes - 16 for step in layers] == [32 * 4, *(weights.size // 4 for weights in w[1:])]
    needs = footprint(graph, "uint8")
    assert [step.kernel for step in needs.steps] == ["table", "halves", "pairs", "pairs", "dots"]
    assert 32**3 < max(step.ram_bytes for step in needs.steps) <= needs.ram_bytes < 1.25 * 32**3
