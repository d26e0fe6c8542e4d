"""Table and depthwise kernels, and the output stages that follow layers, against the reference."""

import numpy as np
import pytest

import tritlab
from support import assert_same_bits, blocks, graphs
from tritlab.ir import ops
from tritlab.ir.types import Levels
from tritlab.runtime import Program, engine_of

BACKENDS = tritlab.backends()[1:]


def assert_backends_agree(graph, x, note):
    program = Program(graph)
    expected = program.run(x, backend="reference")
    for backend in BACKENDS:
        for threads in 1, 3:
            actual = program.run(x, backend=backend, threads=threads)
            assert actual.tobytes() == expected.tobytes(), (note, backend, threads)


@pytest.mark.parametrize("first", range(0, 360, 30))
@pytest.mark.sampled
def test_random_blocks(first):
    for seed in range(first, first + 30):
        assert_backends_agree(*blocks.block_case(seed), seed)


def test_the_random_blocks_reach_every_output_stage():
    engines = [engine_of(Program(blocks.block_case(seed)[0])) for seed in range(120)]
    layers = [step.body for engine in engines for step in engine.plan.steps if step.macs]
    assert sum(layer.pool is not None for layer in layers) >= 5
    assert sum(layer.falls is not None for layer in layers) >= 5
    assert sum(bool(layer.epilogue and layer.epilogue.spent) for layer in layers) >= 2


@pytest.mark.parametrize("backend", BACKENDS[1:])
def test_the_random_blocks_share_each_kind_of_table_among_taps(backend):
    engines = (engine_of(Program(blocks.block_case(seed)[0])) for seed in range(120))
    shared = {f.kernel for engine in engines for f in engine.facts(backend) if 0 < f.tabled < f.slots}
    # With 256-bit vectors, a dot product of bytes costs less than tables of 8-bit inputs on all of these blocks.
    kinds = ("t2t2", "u4t2") if backend == "avxvnni" else ("t2t2", "u4t2", "u8t2")
    assert {name.rpartition("_")[0] for name in shared} == {f"{kind}_tables" for kind in kinds}


@pytest.mark.parametrize("inputs", [*blocks.TABLED, graphs.INT8], ids=repr)
def test_full_fields_do_not_carry(inputs):
    for shape in blocks.EXTREME:
        assert_backends_agree(*blocks.extreme_case(inputs, *shape), shape)


@pytest.mark.parametrize("levels", [*blocks.TABLED, graphs.BINARY, graphs.INT8, Levels(-3, 3, 2)], ids=repr)
@pytest.mark.parametrize("scale", [1.0, 0.1, 3.7e-3, 1e-36, 1e30])
@pytest.mark.sampled
def test_quantizers_round_alike_beside_every_threshold(levels, scale):
    middles = (np.arange(2 * levels.low - 3, 2 * levels.high + 4) / 2 * np.float32(scale)).astype(np.float32)
    near = (middles.view(np.int32) + np.arange(-2, 3, dtype=np.int32)[:, None] * (middles != 0)).view(np.float32)
    x = np.concatenate([near.ravel(), np.float32([0.0, -0.0, 1e-45, -1e-45, 1e-38, -1e-38, 3e38, -3e38])])[None]
    bounds = [float(np.float32(bound * scale)) for bound in (levels.low - 1, levels.low, 0, 0.75, levels.high)]
    functions = [
        lambda x: x,
        lambda x: (x * 3e38 * 4 - x * 3e38 * 4).at_least(bounds[3]),  # mostly NaN
        *(lambda x, low=low, high=high: x.at_least(low).at_most(high) for low in bounds for high in bounds),
    ]
    for function in functions:
        program = Program(
            graphs.chain(x.shape[1:], function, ops.Quantize(float(np.float32(scale)), levels), graphs.CAST)
        )
        for backend in BACKENDS:
            assert_same_bits(program.run(x, backend=backend), program.run(x, backend="reference"))
