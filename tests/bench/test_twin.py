"""Peers get the same network as tritlab, in the form that they run best."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import onnx
import pytest

from support import graphs
from support.branching import branching_case
from support.sequences import token_case
from tritlab.bench import engines
from tritlab.bench.files import PeerFiles
from tritlab.bench.samples import sample_arrays
from tritlab.bench.torch_twin import Network
from tritlab.bench.twin import feed_of, twin_of
from tritlab.functions import DEFINITIONS, activations, elementary
from tritlab.ir import ops, reference
from tritlab.ir.builder import Builder, apply, concatenate, constant, pointwise
from tritlab.ir.primitives import PRIMITIVES
from tritlab.ir.structure import TENSOR, Structure
from tritlab.ir.weights import Weights
from tritlab.ir.window import Window

ENGINES = [engine for group in engines.PEERS.values() for engine in group]
FLOAT_ENGINES = [engine for engine in ENGINES if "int8" not in engine.file]
SHAPE = (4, 5, 6)
NORM = graphs.affine([1, 2, 3, 4], [4, 3, 2, 1])
QUANTIZE = ops.Quantize(0.5, graphs.TERNARY)
CONV = ops.Conv(weights=Weights.pack(np.ones((4, 4, 1, 1), np.int8), graphs.TERNARY), window=Window((1, 1)))


def call(name, *arguments, **options):
    return lambda x: DEFINITIONS[name]([x, *arguments], options, "float32")[0]


def kinds(graph):
    return [kind for kind, *_ in twin_of(graph).nodes]


def run_peers(graph, arrays, folder, chosen):
    files = PeerFiles(graph, folder)
    for engine in chosen:
        engine.import_package()
        outputs = engine.open(files.get(engine.file, len(arrays[0])), 1)(feed_of(arrays))
        yield engine.name, [np.array(outputs[index]) for index in range(len(graph.outputs))]


def assert_peers_compute(graph, folder, low=-4):
    x = np.random.default_rng(0).uniform(low, 4, (3, *graph.input_shape)).astype(np.float32)
    (expected,) = reference.run(graph, x)
    for name, (found,) in run_peers(graph, [x], folder, FLOAT_ENGINES):
        np.testing.assert_allclose(found, expected, rtol=2e-4, atol=2e-4, err_msg=name)


@pytest.fixture(autouse=True)
def _torch_keeps_its_threads():
    import torch

    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)


def test_a_plain_network_has_only_layers_and_relus():
    def block(x):
        y = apply(CONV, apply(QUANTIZE, NORM(x).at_least(0.0).at_most(6.0)))
        return pointwise(lambda y, x: (y * 0.25 + x).leak(0.1), NORM(y), x)

    graph = graphs.chain(SHAPE, lambda x: (x - 3) / 7, QUANTIZE, CONV, NORM, block, ops.MaxPool(Window((2, 2))), NORM)
    assert kinds(graph) == ["Conv", "Relu", "Conv", "Add", "Relu", "MaxPool"]


GAIN = constant(np.linspace(1, 2, 4))
NATIVE = [
    *[("Swish", call("silu")), ("Sigmoid", call("sigmoid")), ("Tanh", call("tanh")), ("Mish", call("mish"))],
    *[("HardSwish", call("hardswish")), ("HardSigmoid", call("hardsigmoid")), ("Elu", call("elu"))],
    *[("Gelu", call("gelu")), ("Gelu", call("gelu", approximate="tanh")), ("Softplus", call("softplus"))],
    ("Selu", call("elu", 1.6732632423543772, 1.0507009873554805)),
    ("Erf", lambda x: pointwise(elementary.erf, x)),
    ("Swish", lambda x: x * call("sigmoid")(x)),
    ("HardSwish", lambda x: x * ((x + 3).at_least(0.0).at_most(6.0) * (1 / 6))),
    *[("Softmax", call("_softmax", 1)), ("Softmax", call("_softmax", -1)), ("LogSoftmax", call("_log_softmax", 2))],
    ("Resize", lambda x: x.take(2, np.arange(10) // 2).take(3, np.arange(12) // 2)),
    ("Resize", call("upsample_bilinear2d", (10, 12), False, None, None)),
    ("Resize", call("upsample_bilinear2d", (7, 13), True, None, None)),
    ("Resize", call("upsample_bicubic2d", (10, 9), False, None, None)),
    ("Pad", lambda x: x.take(2, [-1, 0, 1, 2, 3, 4, -1, -1], 1.5)),
    ("Slice", lambda x: x.take(3, [1, 3, 5])),
]


@pytest.mark.parametrize(("kind", "function"), NATIVE)
def test_a_peer_gets_its_own_operator(tmp_path, kind, function):
    assert kinds(graphs.chain(SHAPE, QUANTIZE, CONV, NORM, function, NORM, QUANTIZE, CONV)) == ["Conv", kind, "Conv"]
    assert_peers_compute(graphs.chain(SHAPE, function), tmp_path)


def test_a_norm_inside_an_activations_expression_is_folded_too():
    def function(x):
        gain = graphs.by_channel([1, 2, 3, 4], x)
        return pointwise(lambda x, gain: activations.silu(x * gain + 1) * gain, x, gain)

    assert kinds(graphs.chain(SHAPE, QUANTIZE, CONV, function)) == ["Conv", "Swish"]


def across_channels(x):
    difference = x - apply(ops.Reduce("sum", 1), x) / 4
    return difference / (apply(ops.Reduce("sum", 1), difference * difference) / 4 + 1e-6).sqrt()


@pytest.mark.parametrize(
    ("expected", "function"),
    [
        (["LayerNormalization"], call("native_layer_norm", [6], constant(np.arange(6.0)), None, 1e-12)),
        (["LayerNormalization"], call("native_layer_norm", [5, 6], None, None, 1e-5)),
        (
            ["LayerNormalization"],
            call("native_layer_norm", [5, 6], constant(np.arange(30.0).reshape(5, 6)), None, 1e-5),
        ),
        (["Transpose", "LayerNormalization", "Transpose"], across_channels),
        (["GroupNormalization"], call("native_group_norm", GAIN, GAIN, 1, 4, 30, 2, 1e-5)),
        (["GroupNormalization"], call("native_group_norm", GAIN, GAIN, 1, 4, 30, 4, 1e-5)),
    ],
)
def test_a_peer_gets_its_own_norm(tmp_path, expected, function):
    graph = graphs.chain(SHAPE, function)
    assert kinds(graph) == expected
    (_, first), *others = run_peers(graph, sample_arrays(graph, 2), tmp_path, FLOAT_ENGINES)
    for name, outputs in others:
        np.testing.assert_allclose(outputs, first, atol=1e-3, err_msg=name)


def test_a_function_that_no_peer_has_keeps_its_formula_and_stays_in_float(tmp_path):
    def function(x):
        return pointwise(lambda x: elementary.exp(x * 0.5) / (x * x + 0.25).sqrt(), x)

    assert kinds(graphs.chain(SHAPE, function)) == ["Mul", "Exp", "Mul", "Add", "Sqrt", "Div"]
    assert_peers_compute(graphs.chain(SHAPE, function), tmp_path)
    files = PeerFiles(graphs.chain(SHAPE, QUANTIZE, CONV, call("tanh"), function, QUANTIZE, CONV), tmp_path)
    nodes = onnx.load(files.get("int8", 1)).graph.node
    makers = {node.output[0]: node.op_type for node in nodes}
    assert [makers[name] for node in nodes if node.op_type == "Div" for name in node.input] == ["Exp", "Sqrt"]
    assert Counter(makers.values())["Conv"] == 2


@pytest.mark.parametrize("name", PRIMITIVES)
def test_every_primitive_has_its_meaning(tmp_path, name):
    def function(x):
        operands = [x.floor() if name in ("power", "equal", "select") else x, x.take(3, range(5, -1, -1)).floor() + 0.0]
        return abs(x.primitive(name, *[*operands, x * x][: PRIMITIVES[name].arity]))

    assert_peers_compute(graphs.chain(SHAPE, function), tmp_path, low=1 if name in ("sqrt", "divide") else -4)


@pytest.mark.parametrize("seed", range(36))
@pytest.mark.sampled
def test_every_peer_runs_any_graph(tmp_path, seed):
    graph, _ = (branching_case if seed < 24 else token_case)(seed)
    expected = [((3, *graph.types[y.value].shape[1:]), graph.types[y.value].element) for y in graph.outputs]
    for name, outputs in run_peers(graph, sample_arrays(graph, 3), tmp_path, ENGINES):
        assert [(y.shape, y.dtype.name) for y in outputs] == expected, name


def test_peers_agree_on_tokens_masks_and_a_constant_row(tmp_path):
    builder = Builder()
    ids, mask = builder.input((5,), "int32"), builder.input((6,), "bool")
    words = apply(ops.Embedding(weights=Weights.pack(np.ones((9, 8), np.int8), graphs.TERNARY)), ids)
    x = concatenate([constant(np.ones((1, 1, 8))), words], 1) + constant(np.arange(48).reshape(6, 8) / 48)
    dense = ops.Dense(weights=Weights.pack(np.ones((6, 8), np.int8), graphs.TERNARY))
    scores = apply(dense, apply(QUANTIZE, x)) + constant(np.triu(np.full((6, 6), -np.inf), 1))
    shares = call("_softmax", -1)(scores) * mask.reshape((1, 6, 1))
    pair = Structure("tuple", (TENSOR, TENSOR))
    graph = builder.graph(shares, words, input_structure=pair, output_structure=pair)
    arrays = sample_arrays(graph, 3)
    assert 1 < len(np.unique(arrays[0])) <= 9
    (_, first), *others = run_peers(graph, arrays, tmp_path, ENGINES)
    for name, outputs in others:
        for found, expected in zip(outputs, first, strict=True):
            np.testing.assert_allclose(found, expected, atol=0.15 if "int8" in name else 1e-5, err_msg=name)


@dataclass(frozen=True, eq=False)
class Reversed(ops.Op):
    only_moves = True

    def output(self, x):
        return x

    def apply(self, x):
        return x[:, ::-1]


def test_what_the_twins_do_not_know_is_refused():
    with pytest.raises(ops.UnknownOperationError, match="the float baseline does not know the operation Reversed"):
        twin_of(graphs.chain(SHAPE, QUANTIZE, CONV, Reversed(), NORM))
    with pytest.raises(ops.UnknownOperationError, match="does not know the operation Reversed"):
        Network([("Reversed", ["x"], "y", {})], ["y"], {})
