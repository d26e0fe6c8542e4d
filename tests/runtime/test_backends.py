"""Every backend against the reference."""

import numpy as np
import pytest

import tritlab
from support import assert_same_bits, assert_same_outputs, blocks, branching, graphs, sequences
from tritlab.ir import ops
from tritlab.ir.primitives import PRIMITIVES
from tritlab.ir.weights import Weights
from tritlab.ir.window import Window
from tritlab.runtime import Program, engine_of
from tritlab.runtime.engine import kernel_table

SEEDS = range(600)
BACKENDS = tritlab.backends()[1:]


@pytest.mark.parametrize("block", range(0, len(SEEDS), 20))
@pytest.mark.parametrize("case", [graphs.random_case, graphs.narrow_case])
def test_random_graphs(case, block):
    for seed in SEEDS[block : block + 20]:
        graph, x = case(seed)
        program = Program(graph)
        expected = program.run(x, backend="reference")
        for backend in BACKENDS:
            assert program.run(x, backend=backend, threads=1).tobytes() == expected.tobytes(), (seed, backend)
            assert program.run(x, backend=backend, threads=3).tobytes() == expected.tobytes(), (seed, backend)


def assert_backends_agree(graph, inputs, note):
    program = Program(graph)
    expected = branching.run(program, inputs, backend="reference")
    for backend in BACKENDS:
        for threads in 1, 3:
            outputs = branching.run(program, inputs, backend=backend, threads=threads)
            assert_same_outputs(outputs, expected, (note, backend, threads))


@pytest.mark.parametrize("block", range(0, 1500, 100))
@pytest.mark.sampled
def test_random_graphs_of_every_operation(block):
    for seed in range(block, block + 100):
        assert_backends_agree(*branching.branching_case(seed), seed)


@pytest.mark.parametrize("block", range(0, 400, 100))
@pytest.mark.parametrize("case", [sequences.sequence_case, sequences.token_case])
@pytest.mark.sampled
def test_random_graphs_on_sequences(case, block):
    for seed in range(block, block + 100):
        assert_backends_agree(*case(seed), seed)


@pytest.mark.parametrize("name", PRIMITIVES)
def test_primitives_on_zeros_denormals_infinities_and_nan(name):
    assert_backends_agree(*branching.primitive_case(name), name)


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_random_graphs_reach_every_kernel(backend):
    cases = *map(graphs.random_case, SEEDS[:200]), *map(blocks.block_case, SEEDS[:60])
    engines = (engine_of(Program(graph)) for graph, _ in cases)
    used = {facts.kernel for engine in engines for facts in engine.facts(backend)}
    assert set(kernel_table(backend)) <= used


def merged_product(backend, inputs, levels, *, side, each, groups=1):
    """Return the rows, groups and outputs in which a backend runs a padded 3x3 layer of `each` channels a group."""
    weights = Weights.pack(np.ones((groups * each, each, 3, 3), np.int8), levels)
    layer = ops.Conv(weights=weights, window=Window((3, 3), (1, 1), (1, 1), (1, 1, 1, 1)), groups=groups)
    program = Program(graphs.chain((groups * each, side, side), ops.Quantize(1.0, inputs), layer))
    facts = engine_of(program).facts(backend)[1]
    return facts.rows, facts.groups, facts.outputs


@pytest.mark.parametrize("backend", BACKENDS[1:])
@pytest.mark.parametrize("inputs", [graphs.TERNARY, graphs.BINARY, graphs.BYTE], ids=repr)
def test_narrow_layers_merge_their_pixels_and_wide_ones_do_not(backend, inputs):
    def shape(channels):
        rows, _, outputs = merged_product(backend, inputs, graphs.BINARY, side=28, each=channels)
        return rows, outputs

    rows, outputs = shape(4)
    assert outputs >= 16
    assert rows * outputs == 28 * 28 * 4
    assert shape(128) == (28 * 28, 128)


@pytest.mark.parametrize("backend", BACKENDS[1:])
def test_narrow_groups_merge_and_wide_ones_do_not(backend):
    def shape(groups, each):
        return merged_product(backend, graphs.TERNARY, graphs.TERNARY, side=8, each=each, groups=groups)[1:]

    groups, outputs = shape(32, 4)
    assert outputs >= 16
    assert groups * outputs == 32 * 4
    assert shape(2, 64) == (2, 64)


@pytest.mark.parametrize("rows", [1, 5])
@pytest.mark.parametrize("pair", dict.fromkeys(case[:2] for case in graphs.ALIGNED), ids=repr)
def test_narrow_sums_do_not_wrap(pair, rows):
    for case in graphs.ALIGNED:
        if case[:2] == pair:
            graph, x, sums = graphs.aligned_case(*case, rows)
            program = Program(graph)
            for backend in tritlab.backends():
                np.testing.assert_array_equal(program.run(x, backend=backend), sums, err_msg=f"{case}, {backend}")


@pytest.mark.parametrize("batch", [2, 15, 16, 17, 33, 100])
def test_outputs_depend_on_neither_batch_nor_threads(batch):
    for seed in range(12):
        program = Program(graphs.random_case(seed)[0])
        x = np.random.default_rng(seed).standard_normal((batch, *program.input_shape))
        alone = np.concatenate([program.run(row[None], threads=1) for row in x])
        for threads in 1, 2, 5:
            assert_same_bits(program.run(x, threads=threads), alone)
