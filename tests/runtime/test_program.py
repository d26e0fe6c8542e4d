import copy
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tritlab
from support import assert_same_bits, graphs
from tritlab.ir import ops
from tritlab.ir.builder import Builder, apply
from tritlab.ir.graph import Output
from tritlab.ir.structure import TENSOR, Structure
from tritlab.ir.weights import Weights
from tritlab.ir.window import Window
from tritlab.runtime import Program, engine_of


@pytest.fixture(scope="module")
def program():
    """Enough work that one input is shared among threads."""
    rng = np.random.default_rng(0)
    first, second = (Weights.pack(graphs.values(rng, graphs.TERNARY, (96, c, 3, 3)), graphs.TERNARY) for c in (3, 96))
    thresholds = np.tile(np.array([-100, 100], np.int32), (96, 1))
    return Program(
        graphs.chain(
            (3, 40, 36),
            ops.Quantize(1.0, graphs.BYTE),
            ops.Conv(weights=first, window=Window((3, 3)), thresholds=thresholds, levels=graphs.TERNARY),
            ops.Conv(weights=second, window=Window((3, 3))),
            ops.MaxPool(Window((12, 12), (12, 12))),
        )
    )


@pytest.fixture
def x():
    return np.random.default_rng(1).integers(128, size=(3, 3, 40, 36)).astype(np.float32)


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i4", "i8", "f2", "f8", ">f4", "longdouble"])
def test_any_number_type_gives_the_same_outputs(program, x, dtype):
    assert_same_bits(program.run(x.astype(dtype)), program.run(x))


def test_any_memory_layout_gives_the_same_outputs(program, x):
    unaligned = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(x.shape)
    for form in np.asfortranarray(x), np.repeat(x, 2, axis=3)[..., ::2], unaligned, x.tolist():
        assert_same_bits(program.run(form), program.run(x))


@pytest.mark.parametrize("backend", tritlab.backends())
def test_an_empty_batch(program, x, backend):
    assert program.run(x[:0], backend=backend).shape == (0, 96, 3, 2)


@pytest.mark.parametrize("backend", tritlab.backends())
@pytest.mark.parametrize(("dtype", "value"), [("f4", np.nan), ("f4", -np.inf), ("f8", 1e300), ("f2", np.nan)])
def test_a_value_that_is_not_finite_is_named(program, x, backend, dtype, value):
    x = x.astype(dtype)
    x[2, 1, 39, 35] = value
    with pytest.raises(tritlab.Error, match="input 2 holds NaN"):
        program.run(x, backend=backend)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p, x: p.run(x[0]), r"\(batch, 3, 40, 36\), not \(3, 40, 36\). For one input"),
        (lambda p, x: p.run(x.transpose(0, 2, 3, 1)), "Channels come first"),
        (lambda p, x: p.run(3.0), r"not \(\)"),
        (lambda p, x: p.run(x.astype(complex)), "real numbers"),
        (lambda p, x: p.run("photo.png"), "real numbers"),
        (lambda p, x: p.run([[1], [1, 2]]), "not an array"),
        (lambda p, x: p.run(x, threads=0), "1 or more"),
        (lambda p, x: p.run(x, backend="cuda"), "reference, scalar"),
    ],
)
def test_mistakes_are_named(program, x, call, message):
    with pytest.raises(tritlab.Error, match=message):
        call(program, x)


@pytest.fixture(scope="module")
def several():
    """It takes floats, indices into a table of 5 rows, and a fixed flag."""
    builder = Builder()
    x, ids = builder.input((3,)), builder.input((), "int32")
    builder.name = "table"
    y = x + apply(ops.Embedding(weights=Weights.pack(np.arange(15.0).reshape(5, 3), None)), ids)
    builder.name = "square"
    outputs = y, Output((ids * 5e6).to("int32").index, "int64"), (y > 4.0).to("bool")
    takes = Structure("dict", (TENSOR, TENSOR, Structure("fixed", value=True)), ("x", "ids", "flag"))
    gives = Structure("tuple", (TENSOR, Structure("list", (TENSOR, TENSOR))))
    return Program(builder.graph(*outputs, input_structure=takes, output_structure=gives))


@pytest.mark.parametrize("backend", tritlab.backends())
@pytest.mark.parametrize("dtype", ["i8", "i4", "u1", "i2", "u8"])
def test_several_inputs_and_outputs_keep_their_structure_and_types(several, backend, dtype):
    for program in several, pickle.loads(pickle.dumps(several)):
        y, [large, above] = program.run({"ids": np.array([1, 3], dtype), "x": np.ones((2, 3))}, backend=backend)
        assert (y.dtype, large.dtype, above.dtype) == (np.float32, np.int64, np.bool_)
        assert y.tolist() == [[4, 5, 6], [10, 11, 12]]
        assert large.tolist() == [5_000_000, 15_000_000]
        assert above.tolist() == [[False, True, True], [True] * 3]


@pytest.mark.parametrize("backend", ["reference", None])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"ids": [0, 5]}, "in table, the index 5 lies outside its table, which has the rows 0 to 4"),
        ({"ids": [-1, 0]}, "the index -1 lies outside"),
        ({"ids": [0, 2**32]}, r"row 1 of the input\['ids'\] holds an integer of 16,777,216 or more"),
        ({"ids": [0, 4]}, "in square, an integer reaches 16,777,216"),
        ({"ids": [0.0, 1.0]}, r"the input\['ids'\] must hold integers, not float64"),
        ({"ids": [0]}, r"the input\['x'\] has 2 rows, and the input\['ids'\] has 1"),
        ({"x": [[0, 0, np.inf]] * 2}, r"row 0 of the input\['x'\] holds NaN"),
        ({"x": np.ones((2, 4))}, r"takes the shape \(batch, 3\) for the input\['x'\], not \(2, 4\)"),
        ({"flag": False}, r"the input\['flag'\] must be True, as it was when the model was compiled"),
        ({"mask": 1}, "must be a dict with the keys 'x', 'ids', 'flag', but it has the keys 'x', 'ids', 'mask'"),
    ],
)
def test_mistakes_among_several_inputs_are_named(several, backend, change, message):
    with pytest.raises(tritlab.Error, match=message):
        several.run({"x": np.ones((2, 3)), "ids": [0, 1]} | change, backend=backend)


def test_a_program_of_one_input_reads_a_tuple_as_a_batch(program, x, several):
    assert_same_bits(program.run(tuple(x)), program.run(x))
    with pytest.raises(tritlab.Error, match=r"must be a dict with the keys .*, not ndarray"):
        several.run(x)


def test_it_pickles_and_copies(program, x):
    for twin in pickle.loads(pickle.dumps(program)), copy.deepcopy(program):
        assert_same_bits(twin.run(x), program.run(x))


def test_python_threads_share_one_program(program, x):
    expected = program.run(x, threads=1)
    with ThreadPoolExecutor(6) as pool:
        outputs = list(pool.map(lambda i: program.run(x[i % 3][None], threads=1 + i % 4), range(300)))
    assert_same_bits(np.concatenate(outputs), np.tile(expected, (100, 1, 1, 1)))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_threads_work_after_a_fork_even_in_mid_call(program, x):
    expected = program.run(x, threads=2)
    with ThreadPoolExecutor(1) as pool:
        busy = pool.submit(program.run, np.tile(x, (200, 1, 1, 1)), threads=2)
        for _ in range(3):
            if (child := os.fork()) == 0:
                signal.alarm(60)
                os._exit(program.run(x, threads=2).tobytes() != expected.tobytes())
            assert os.waitpid(child, 0)[1] == 0
        assert_same_bits(busy.result()[:3], expected)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.slow
def test_a_batch_that_runs_in_slices_gives_each_input_its_own_outputs(program, threads):
    x = np.random.default_rng(2).integers(128, size=(1501, 3, 40, 36), dtype=np.uint8)
    apart = np.concatenate([program.run(part) for part in np.array_split(x, 100)])
    assert_same_bits(program.run(x, threads=threads), apart)


@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_stops_a_batch_before_its_end(program, x, threads):
    batch = np.zeros((20_000, 3, 40, 36), np.uint8)
    output = np.full((len(batch), *program.output_shape), np.nan, np.float32)

    def interrupt_once_it_runs():
        while np.isnan(output[0].flat[0]):
            time.sleep(0.001)
        signal.raise_signal(signal.SIGINT)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        threading.Thread(target=interrupt_once_it_runs, daemon=True).start()
        with pytest.raises(KeyboardInterrupt):
            engine_of(program)._fill([batch], [output], threads, None)
    finally:
        signal.signal(signal.SIGINT, before)
    assert np.isnan(output[-1]).all()
    assert_same_bits(program.run(x, threads=threads), program.run(x, backend="reference"))


def test_a_batch_is_never_converted_whole(program):
    x = np.zeros((2000, *program.input_shape), np.int8)
    tracemalloc.start()
    out = program.run(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak - out.nbytes < x.size * 4 / 3


def test_the_arena_reuses_the_room_of_dead_tensors():
    pool = ops.MaxPool(Window((1, 1)))
    sizes = [engine_of(Program(graphs.chain((4, 8, 8), *[pool] * depth))).plan.arena_bytes for depth in (1, 20)]
    assert sizes[0] == sizes[1] < 3 * 4 * 8 * 8 * 4


def test_running_needs_numpy_and_safetensors_alone(program, x, tmp_path):
    program.save(tmp_path / "model.trit")
    np.save(tmp_path / "x.npy", x)
    script = """if True:
        import sys, numpy, safetensors
        before = set(sys.modules)
        import tritlab
        numpy.save("y.npy", tritlab.load("model.trit").run(numpy.load("x.npy")))
        added = {name.partition(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names
        assert added <= {"tritlab", "numpy", "safetensors"} and "torch" not in sys.modules, added
    """
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert_same_bits(np.load(tmp_path / "y.npy"), program.run(x))
