"""Every backend against the reference."""

import numpy as np
import pytest

import tritlab
from support import assert_same_bits, graphs
from tritlab.runtime import Program, _core

SEEDS = range(600)


@pytest.mark.parametrize("block", range(0, len(SEEDS), 20))
def test_random_graphs(block):
    for seed in SEEDS[block : block + 20]:
        graph, x = graphs.random_case(seed)
        program = Program(graph)
        expected = program.run(x, backend="reference")
        for backend in _core.backends():
            assert program.run(x, backend=backend, threads=1).tobytes() == expected.tobytes(), (seed, backend)
            assert program.run(x, backend=backend, threads=3).tobytes() == expected.tobytes(), (seed, backend)


@pytest.mark.parametrize("backend", _core.backends())
def test_the_random_graphs_reach_every_kernel(backend):
    used = {name for seed in SEEDS[:200] for name in _core.kernels(Program(graphs.random_case(seed)[0])._plan(backend))}
    assert set(_core.kernel_table(backend)) <= used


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
