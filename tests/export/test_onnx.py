"""The ONNX export, in ONNX Runtime with its default optimizer and with none."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

from export import cases
from support import assert_same_outputs, branching, graphs, sequences
from tritlab.export import write
from tritlab.export.onnx_file import quantized_model, standard_model
from tritlab.ir import compounds, ops, reference
from tritlab.ir.builder import Builder, apply, pointwise
from tritlab.ir.graph import Output
from tritlab.ir.preprocessing import Preprocessing
from tritlab.ir.primitives import PRIMITIVES, Primitive
from tritlab.ir.structure import TENSOR, Structure
from tritlab.ir.types import EXACT_INTEGERS, Levels
from tritlab.ir.weights import Weights
from tritlab.ir.window import Window

OPTIMISATION = onnxruntime.GraphOptimizationLevel


def run(model, *inputs, level=OPTIMISATION.ORT_ENABLE_ALL):
    onnx.checker.check_model(model, full_check=True)
    assert {node.domain for node in model.graph.node} == {""}
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.graph_optimization_level = 1, level
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, cases.feeds(model.graph, inputs))


def check(graph, *inputs, int2=False):
    if graph.float_layers():
        cases.check_first_float_layer(graph, *inputs, lambda front: run(standard_model(front, int2), *inputs)[0])
        return
    model, expected = standard_model(graph, int2), reference.run(graph, *inputs)
    for level in OPTIMISATION.ORT_ENABLE_ALL, OPTIMISATION.ORT_DISABLE_ALL:
        assert_same_outputs(run(model, *inputs, level=level), expected, level)


def noise(*shape):
    return graphs.values(np.random.default_rng(0), None, shape)


def lookup(table, levels):
    builder = Builder()
    return builder.graph(apply(ops.Embedding(weights=Weights.pack(table, levels)), builder.input((2,), "int32")))


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 2**32), st.booleans())
@pytest.mark.slow
def test_random_programs(seed, int2):
    check(*cases.any_case(seed), int2=int2)


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 2**32), st.booleans())
@pytest.mark.slow
def test_branches_and_broadcasts(seed, int2):
    graph, inputs = branching.branching_case(seed)
    check(graph, *inputs, int2=int2)


@settings(max_examples=1000, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 2**32), st.booleans())
@pytest.mark.slow
def test_zeros_infinities_and_nan(seed, int2):
    graph, inputs = cases.special_case(seed)
    check(graph, *inputs, int2=int2)


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 2**32), st.sampled_from([sequences.sequence_case, sequences.token_case]))
@pytest.mark.slow
def test_sequences(seed, case):
    graph, inputs = case(seed)
    check(graph, *inputs)


def test_the_random_programs_hold_every_operation():
    drawn = (case(seed)[0] for seed in range(200) for case in (branching.branching_case, sequences.sequence_case))
    assert {type(node.op) for graph in drawn for node in graph.nodes} == ops.KINDS | compounds.KINDS


@pytest.mark.parametrize("name", PRIMITIVES)
def test_every_primitive(name):
    graph, inputs = branching.primitive_case(name)
    check(graph, *inputs)


def test_the_exponent_steps_at_each_power_of_two():
    bits = (np.arange(1, 255)[:, None] << 23) + [-1, 0, 1, 0x3504F3, 0x3504F4]  # the last two lie around √2
    check(graphs.chain((5,), lambda x: x.exponent()), bits.astype(np.int32).view(np.float32))


@pytest.mark.parametrize("name", cases.EDGES)
def test_ties_zeros_and_limits(name):
    check(*cases.EDGES[name])


@pytest.mark.parametrize(
    "operations",
    [
        [lambda x: (1.0 / x) * (x + 3.0)],
        [lambda x: ((x * 0.0) - -0.0) * 2.0],
        [ops.MaxPool(Window((2, 2))), lambda x: x * graphs.by_channel(noise(16), x) + x, abs],
        [ops.Quantize(1.0, graphs.TRIT), ops.MaxPool(Window((2, 2), (1, 1), (2, 2), (2, 2, 2, 2))), graphs.CAST],
        [lambda x: x.take(3, [*range(8), -1]), ops.MaxPool(Window((1, 2))), abs],
    ],
    ids=["reciprocal", "minus zero", "scaled pool", "wide padding", "padded pool"],
)
def test_the_optimizers_rewrites_change_no_bit(operations):
    check(graphs.chain((16, 8, 8), *operations), noise(2, 16, 8, 8))


@pytest.mark.parametrize("batch", [1, 7])
@pytest.mark.parametrize("seed", range(6))
def test_the_batch_is_dynamic(batch, seed):
    graph, inputs = branching.branching_case(seed)
    check(graph, *(np.resize(x, (batch, *x.shape[1:])) for x in inputs))


@pytest.mark.parametrize("shape", [(15,), (16,), (17, 3), (2, 4099), (1000, 33)])
def test_a_sum_keeps_its_order_in_a_few_nodes(shape):
    graph = graphs.chain(shape, ops.Reduce("sum", 1 + int(np.argmax(shape))))
    check(graph, noise(3, *shape))
    assert len(standard_model(graph).graph.node) < 20


@pytest.mark.parametrize("count", [1, 4, 7])
def test_a_large_average_pool_keeps_its_order_in_a_few_nodes(count):
    begin = np.arange(count) * 300 // count
    spans = np.stack([begin, -(-np.arange(1, count + 1) * 300 // count)], axis=1).astype(np.int32)
    graph = graphs.chain((2, 300, 300), ops.AveragePool(spans, spans, np.full((count, count), 3, np.float32)))
    check(graph, noise(2, 2, 300, 300))
    assert len(standard_model(graph).graph.node) < 20


@pytest.mark.parametrize("inputs", [graphs.BYTE, graphs.INT8, Levels(-128, 127)])
@pytest.mark.parametrize("shape", [(30_000,), (3, 4001), (4000, 5), (2000, 4, 4)])
def test_sums_past_float32s_integers_are_rounded_once(inputs, shape):
    # Values near the top do not cancel, so each partial sum in float32 would round.
    rng, window = np.random.default_rng(0), Window((1 + len(shape) // 3, 3), padding=(0, 1, 0, 2))
    if shape[-1] > 5:
        layer = ops.Dense(weights=Weights.pack(rng.integers(100, 128, (2, shape[-1])) * [[1], [-1]], graphs.INT8))
    else:
        filters = rng.integers(100, 128, (4, shape[0] // 2, *window.size)) * np.reshape([1, -1, -1, 1], (4, 1, 1, 1))
        layer = ops.Conv(weights=Weights.pack(filters, graphs.INT8), window=window, groups=2)
    graph = graphs.chain(shape, ops.Quantize(1.0, inputs), layer)
    x = rng.integers(inputs.high - 20, inputs.high + 1, (2, *shape)).astype(np.float32)
    assert reference.run(graph, x)[0].max() > EXACT_INTEGERS
    check(graph, x)
    check(graphs.chain(shape, ops.Quantize(1.0, inputs), layer, lambda x: x * 0.1 + 0.7), -x, int2=True)


def test_inputs_and_outputs_have_their_names_and_types():
    builder = Builder()
    ids, mask, _ = builder.input((3,), "int32"), builder.input((3,), "bool"), builder.input((1,))
    total = pointwise(lambda a, b: a + b, ids, mask, dtype="int32")
    graph = builder.graph(
        Output(total.index, "int64"),
        total,
        mask,
        total * 0.5,
        input_structure=Structure("dict", (TENSOR,) * 3, ("ids", "mask", "input/Cast_0_out")),
        output_structure=Structure("dict", (TENSOR,) * 4, ("long", "short", "mask", "猫\ud800")),
    )
    model = standard_model(graph)
    kinds = onnx.TensorProto
    assert [(port.name, port.type.tensor_type.elem_type) for port in (*model.graph.input, *model.graph.output)] == [
        *[("ids", kinds.INT64), ("mask", kinds.BOOL), ("input/Cast_0_out", kinds.FLOAT)],
        *[("long", kinds.INT64), ("short", kinds.INT32), ("mask_", kinds.BOOL), ("猫?", kinds.FLOAT)],
    ]
    check(graph, np.int32([[-1, 0, 2**24 - 2]]), np.array([[True, False, True]]), noise(1, 1))


def test_a_plain_network_has_the_usual_names_and_no_guards():
    graph = standard_model(cases.small_vgg()).graph
    assert [port.name for port in (*graph.input, *graph.output)] == ["input", "output"]
    assert not {node.op_type for node in graph.node} & {"Where", "IsNaN"}
    assert all(len(node.output) == 1 for node in graph.node)


@pytest.mark.parametrize("index", [-1, 3])
def test_an_index_outside_its_table_stops_the_run(index):
    with pytest.raises(InvalidArgument, match="out of data bounds"):
        run(standard_model(lookup(noise(3, 4), None)), np.int32([[0, index]]))


@pytest.mark.parametrize("model", [standard_model, quantized_model])
def test_an_unknown_operation_or_primitive_is_not_passed_over(model, monkeypatch):
    class Mirror(ops.Reshape):
        pass

    with pytest.raises(ops.UnknownOperationError, match="the operation Mirror"):
        model(graphs.chain((3,), Mirror((1, 3))))
    monkeypatch.setitem(PRIMITIVES, "sine", Primitive(1, np.sin))
    with pytest.raises(ops.UnknownOperationError, match="the primitive sine"):
        model(graphs.chain((3,), lambda x: x.primitive("sine", x)))


@pytest.mark.parametrize("kind", [ops.Dense, ops.Embedding])
def test_the_default_suits_old_runtimes_and_int2_is_a_quarter_of_it(kind, tmp_path):
    table = graphs.values(np.random.default_rng(0), graphs.TERNARY, (255, 401))
    dense = ops.Quantize(1.0, graphs.TRIT), ops.Dense(weights=Weights.pack(table, graphs.TERNARY))
    graph = graphs.chain((401,), *dense) if kind is ops.Dense else lookup(table, graphs.TERNARY)
    for int2, opset, element, bits in (False, 17, onnx.TensorProto.INT8, 8), (True, 25, onnx.TensorProto.INT2, 2):
        write(graph, tmp_path / "model.onnx", "onnx", int2=int2)
        model = onnx.load(tmp_path / "model.onnx")
        assert [entry.version for entry in model.opset_import] == [opset]
        assert int2 or model.ir_version == 8
        assert [tensor.data_type for tensor in model.graph.initializer if len(tensor.dims) == 2] == [element]
        assert (tmp_path / "model.onnx").stat().st_size < table.size * bits / 8 + 2000


@pytest.mark.parametrize("to", ["onnx", "qonnx"])
def test_the_metadata_holds_classes_and_preprocessing(to, tmp_path):
    write(cases.labelled(preprocessing=Preprocessing(16.0)), tmp_path / "model.onnx", to)
    facts = {entry.key: json.loads(entry.value) for entry in onnx.load(tmp_path / "model.onnx").metadata_props}
    preprocessing = {
        "white": 16.0,
        "crop": None,
        "columns": [],
        "categories": [],
        "fills": [],
        "label": None,
        "units": [],
    }
    assert facts == {"tritlab_format": 1, "exact": True, "classes": list(cases.HOSTILE), "preprocessing": preprocessing}


def test_the_metadata_is_not_exact_where_the_program_is_not():
    facts = {entry.key: entry.value for entry in standard_model(cases.labelled(inexact=("act",))).metadata_props}
    assert facts["exact"] == "false"


def test_a_layer_that_sums_floats_is_named_in_a_warning(tmp_path):
    graph = graphs.chain((3,), ops.Dense(weights=Weights.pack(np.ones((2, 3)), None)))
    with pytest.warns(UserWarning, match="floats are summed in n0"):
        write(graph, tmp_path / "model.onnx", "onnx")
