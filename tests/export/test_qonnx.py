"""The QONNX export, in the qonnx package's clean-up, executor and cost report."""

import numpy as np
import onnx
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from qonnx.core.modelwrapper import ModelWrapper
from qonnx.core.onnx_exec import execute_onnx
from qonnx.transformation.infer_datatypes import InferDataTypes
from qonnx.util.cleanup import cleanup_model
from qonnx.util.inference_cost import inference_cost

from export import cases
from support import branching, graphs, sequences
from tritlab.errors import InputError
from tritlab.export import write
from tritlab.export.onnx_file import quantized_model
from tritlab.ir import ops, reference
from tritlab.ir.builder import pointwise
from tritlab.ir.primitives import PRIMITIVES
from tritlab.ir.types import EXACT_INTEGERS
from tritlab.ir.weights import Weights
from tritlab.ir.window import Window


def run(graph, *inputs):
    proto = quantized_model(graph)
    onnx.checker.check_model(proto)
    model = ModelWrapper(proto, fix_missing_initializer_valueinfo=False)
    assert model.check_all_tensor_shapes_specified()
    assert model.get_tensor_shape(graph.input_structure.names("input")[0]) == [1, *graph.input_shape]
    model = cleanup_model(model).transform(InferDataTypes())  # the executor then holds each tensor to its type
    return list(execute_onnx(model, cases.feeds(model.graph, inputs)).values())


def check(graph, *inputs):
    inputs = [x[:1] for x in inputs]
    if graph.float_layers():
        cases.check_first_float_layer(graph, *inputs, lambda front: run(front, *inputs)[0])
        return
    for actual, expected in zip(run(graph, *inputs), reference.run(graph, *inputs), strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)


@settings(max_examples=30, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 2**32))
@pytest.mark.slow
def test_random_programs(seed):
    graph, *inputs = cases.any_case(seed)
    layers = [(node.op, graph.types[node.inputs[0]].levels) for node in graph.nodes if isinstance(node.op, ops.Layer)]
    assume(all(op.weights.largest_sum(levels) <= EXACT_INTEGERS for op, levels in layers if levels))  # else refused
    check(graph, *inputs)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("case", [branching.branching_case, cases.special_case, sequences.token_case])
@pytest.mark.sampled
def test_branches_broadcasts_and_special_values(case, seed):
    graph, inputs = case(seed)
    check(graph, *inputs)


@pytest.mark.parametrize("name", PRIMITIVES)
def test_every_primitive(name):
    graph, inputs = branching.primitive_case(name)
    check(graph, *inputs)


@pytest.mark.parametrize("shape", [(3, 6), (2, 3, 6), (2, 2, 3, 6)])
def test_a_dense_layers_thresholds_lie_along_the_last_axis(shape):
    rng = np.random.default_rng(0)
    graph = graphs.Growing(rng, graphs.values(rng, None, (1, *shape)))
    graph.quantize(graphs.TERNARY)
    graph.product(ops.Dense, graphs.TERNARY, (4, 6), graphs.TRIT)
    graph.add(graphs.CAST)
    check(graph.graph(), graph.arrays[0])


def test_the_usual_functions_are_the_operators_that_hardware_flows_know():
    graph = graphs.chain(
        (2, 3),
        graphs.affine([2, 3], [0, 1]),
        lambda x: x.at_least(0.0),
        lambda x: x + x.leak(0.1),
        lambda x: pointwise(lambda x: (x / 3).at_least(0).at_most(6), x),
    )
    assert [node.op_type for node in quantized_model(graph).graph.node] == [
        "Mul",
        "Add",
        "Relu",
        "PRelu",
        "Add",
        "Div",
        "Clip",
    ]


def test_sums_that_float32_cannot_hold_are_refused_by_name(tmp_path):
    graph, _, _ = graphs.aligned_case(graphs.INT8, graphs.BYTE, 1001, rows=1)
    with pytest.raises(InputError, match=r"n1 \(Dense\) to qonnx: its sums can pass 16,777,216"):
        write(graph, tmp_path / "model.onnx", "qonnx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", cases.EDGES)
def test_ties_zeros_and_limits(name):
    check(*cases.EDGES[name])


def test_the_cost_report_sees_the_true_bit_widths(tmp_path):
    def layer(kind, shape, weights, levels=None, **options):
        codes = graphs.values(np.random.default_rng(0), weights, shape)
        thresholds = levels and np.zeros((shape[0], levels.count - 1), np.int32)
        return kind(weights=Weights.pack(codes, weights), thresholds=thresholds, levels=levels, **options)

    graph = graphs.chain(
        (3, 6, 6),
        ops.Quantize(1.0, graphs.BYTE),
        layer(ops.Conv, (4, 3, 3, 3), graphs.TERNARY, graphs.TRIT, window=Window((3, 3))),
        ops.MaxPool(Window((2, 2), (2, 2)), np.array([True, False, False, True])),
        ops.Reshape((1, 16)),
        layer(ops.Dense, (8, 16), graphs.BINARY, graphs.BINARY),
        layer(ops.Dense, (5, 8), graphs.INT4),
    )
    write(graph, tmp_path / "model.onnx", "qonnx")
    cost = inference_cost(str(tmp_path / "model.onnx"), discount_sparsity=False)["total_cost"]
    macs = {key: count for key, count in cost.items() if key.startswith("op_mac")}
    assert macs == {"op_mac_UINT8_INT2": 108 * 16, "op_mac_UINT2_BIPOLAR": 128, "op_mac_BIPOLAR_INT4": 40}
    assert cost["total_mem_w_bits"] == 108 * 2 + 128 + 40 * 4


def test_a_binary_network_has_the_nodes_and_layouts_that_finn_takes():
    rng = np.random.default_rng(0)
    graph = graphs.Growing(rng, graphs.values(rng, None, (1, 2, 4, 4)))
    graph.quantize(graphs.BINARY)
    graph.add(ops.Reshape((1, 32)))
    graph.product(ops.Dense, graphs.BINARY, (4, 32), graphs.BINARY)
    graph.add(graphs.CAST)
    check(graph.graph(), graph.arrays[0])
    model = ModelWrapper(quantized_model(graph.graph())).transform(InferDataTypes())
    (weights,) = model.get_nodes_by_op_type("Quant")
    assert (model.get_initializer(weights.input[3]), model.get_tensor_datatype(weights.output[0]).name) == (
        1,
        "BIPOLAR",
    )
    layouts = [
        [a.s for a in node.attribute if a.name == "data_layout"]
        for node in model.get_nodes_by_op_type("MultiThreshold")
    ]
    assert layouts == [[b"NCHW"], []]
