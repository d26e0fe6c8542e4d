"""Any graph is counted and priced, on any device, and nothing that is unknown passes as free."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest

import tritlab
from support import attending, graphs
from support.branching import branching_case
from support.sequences import sequence_case
from tritlab.analysis import device, estimates, kernels
from tritlab.analysis.counters import programs
from tritlab.ir import ops
from tritlab.ir.builder import apply, concatenate, pointwise
from tritlab.ir.weights import Weights
from tritlab.ir.window import Window
from tritlab.plan.steps import Kind, Transform
from tritlab.runtime import Program, engine_of

RELEASE_1 = Path(__file__).parents[1] / "compatibility" / "release-1" / "device.toml"
SHAPE = (16, 12, 12)
SIZE = 16 * 12 * 12
QUANTIZE = ops.Quantize(0.5, graphs.TERNARY)
CONV = ops.Conv(weights=Weights.pack(np.ones((16, 16, 3, 3), np.int8), graphs.TERNARY), window=Window((3, 3)))
TABLE = ops.Embedding(weights=Weights.pack(np.ones((256, 16), np.int8), graphs.TERNARY))


def softsign(x):
    return pointwise(lambda x: x / (abs(x) + 1), x)


def cycles(graph, described):
    return estimates.program_timing(Program(graph), described, "float32").seconds * described.hertz


@pytest.mark.parametrize("seed", range(45))
@pytest.mark.sampled
def test_any_graph_is_analysed_for_any_device(seed):
    graph, _ = (branching_case if seed < 30 else sequence_case)(seed)
    for target in "cortex-m4", "cortex-a72", RELEASE_1:
        report = tritlab.analyze(Program(graph), target=target)
        estimated = report.to_dict()["models"][0]["architectural"]["estimated"]
        assert (report.macs, report.uncounted) == (sum(map(graph.macs, range(len(graph.nodes)))), [])
        assert all(step["seconds"] > 0 for step in estimated["steps"])
        assert estimated["ram_bytes"] > sum(graph.types[value].size for value in graph.inputs)


def test_a_new_function_is_counted_and_priced_by_its_primitives():
    (layer,) = programs.count(graphs.chain(SHAPE, softsign)).layers
    assert (layer.comparisons, layer.other_operations, layer.steps) == (SIZE, 2 * SIZE, 3)
    for target in "cortex-m4", "cortex-a72":
        once, twice, thrice = (cycles(graphs.chain(SHAPE, *[softsign] * n), device.load(target)) for n in (1, 2, 3))
        assert thrice - twice == pytest.approx(twice - once)
        assert twice - once > 2 * SIZE


def test_an_epilogue_costs_what_its_arithmetic_does():
    plain, activated = (graphs.chain(SHAPE, QUANTIZE, CONV, *after) for after in ([abs], [abs, softsign]))
    layer = next(call for call in kernels.on_vectors(Program(activated), 16) if call.epilogue)
    assert layer.epilogue.terms["products"] == 4 * 1600
    a72 = device.load("cortex-a72")
    fitted = a72.model_copy(update={"kernels": {"chain": {"products": 2.0}}})
    assert cycles(activated, a72) - cycles(plain, a72) == pytest.approx(6 * 1600 * a72.cycles.other)
    assert cycles(activated, fitted) - cycles(plain, fitted) == pytest.approx(3 * 1600 * 2.0)


def test_each_map_of_an_input_is_paid_for():
    def products(calls):
        return next(call.terms["products"] for call in calls if call.arithmetic != "other")

    one = Program(graphs.chain(SHAPE, QUANTIZE, CONV))
    folded = ops.Reshape((3, *SHAPE)), QUANTIZE, CONV, ops.Reshape((1, 48, 10, 10))
    three = Program(graphs.chain((48, 12, 12), *folded))
    assert products(kernels.on_vectors(three, 32)) == 3 * products(kernels.on_vectors(one, 32))
    assert products(kernels.on_microcontroller(three, "uint8")) == 3 * products(
        kernels.on_microcontroller(one, "uint8")
    )


STEPS = {
    "chain": softsign,
    "transpose": ops.MaxPool(Window((1, 1))),  # which leaves the channels last
    "select": lambda x: x.take(3, range(-1, 12)),
    "concat": lambda x: concatenate([x, x], 2),
    "reduce": ops.Reduce("sum", 1),
    "embedding": lambda x: apply(TABLE, x.take(1, [0]).to("int32")),
}


@pytest.mark.parametrize("kernel", STEPS)
def test_a_device_file_of_the_first_release_prices_every_step(kernel):
    calls = kernels.on_microcontroller(Program(graphs.chain(SHAPE, STEPS[kernel])), "float32")
    found = [call.cycles(device.load(RELEASE_1).kernels) for call in calls if call.kernel == kernel]
    assert 3 < sum(found) / SIZE < 150


@dataclass(frozen=True, eq=False)
class Sorted(ops.Op):
    def output(self, x):
        return x

    def apply(self, x):
        return np.sort(x)


class SortStep(Transform):
    kind = Kind.COPY


def test_what_is_unknown_is_refused():
    with pytest.raises(ops.UnknownOperationError, match="does not know the operation Sorted"):
        programs.count(graphs.chain(SHAPE, Sorted()))
    program = Program(graphs.chain(SHAPE, softsign))
    steps = engine_of(program).plan.steps
    steps[0] = replace(steps[0], body=SortStep(*steps[0].body.reads(), *steps[0].body.writes()))
    with pytest.raises(ops.UnknownOperationError, match="does not know the step SortStep"):
        kernels.on_vectors(program, 32)


@pytest.mark.parametrize("name", ["encoder", "written out"])
def test_a_transformer_counts_alike_in_float_quantized_and_compiled_at_the_examples_length(name):
    model, example = attending.TEXT[name](), attending.tokens()
    quantized = tritlab.quantize(model, example)
    program = tritlab.compile(quantized, example, max_length=attending.PLACES)
    reports = [tritlab.analyze(each, example) for each in (model, quantized, program)]
    assert [(report.macs, report.uncounted) for report in reports] == [(reports[0].macs, [])] * 3
    assert tritlab.analyze(program).macs > 4 * reports[0].macs  # at its longest
