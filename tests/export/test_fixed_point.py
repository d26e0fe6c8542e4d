"""The export with Quant activations, in the qonnx package's executor. tests/peers runs it in hls4ml."""

import json

import numpy as np
import onnx
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from qonnx.core.modelwrapper import ModelWrapper
from qonnx.core.onnx_exec import execute_onnx
from qonnx.util.cleanup import cleanup_model
from torch import nn

import tritlab
from export import fixed_point_cases as cases
from support import graphs
from tritlab.export.onnx.staircase import line_through
from tritlab.export.onnx_file import fixed_point_model
from tritlab.ir import ops, reference
from tritlab.ir.types import Levels
from tritlab.runtime import graph_of


def run(graph, x):
    proto = fixed_point_model(graph)
    onnx.checker.check_model(proto)
    model = cleanup_model(ModelWrapper(proto))
    return execute_onnx(model, {"global_in": x})["global_out"]


@pytest.mark.parametrize("name", cases.NETWORKS)
@pytest.mark.sampled
def test_each_kind_of_network_gives_the_programs_scores(name):
    program, x = cases.compiled(name)
    np.testing.assert_allclose(run(graph_of(program), x[:1]), program.run(x[:1]), atol=1e-3)


@pytest.mark.parametrize("levels", [(-1, 1), (-1, 1, 2), (0, 1), (0, 2), (-3, 3, 2), (-2, 2), (0, 255), (-128, 127)])
def test_a_tie_goes_up_and_the_ends_clip(levels):
    x = np.concatenate([np.arange(-300, 300, dtype=np.float32) / 4, [-1e4, 1e4]], dtype=np.float32)[None]
    graph = graphs.chain(x.shape[1:], ops.Quantize(0.5, Levels(*levels)), graphs.CAST)
    np.testing.assert_array_equal(run(graph, x), reference.run(graph, x)[0])


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(st.floats(0.05, 60), st.floats(-300, 300), st.sampled_from([1, 2, 3, 6, 15]), st.integers(0, 250))
def test_evenly_spaced_thresholds_are_one_exact_line(spacing, first, count, bound):
    thresholds = np.ceil(first + spacing * np.arange(count)).clip(-bound, bound + 1).astype(np.int32)
    gain, shift = np.float32(line_through(thresholds, bound))
    sums = np.arange(-bound, bound + 1, dtype=np.float32)
    np.testing.assert_array_equal(np.floor(sums * gain + shift).clip(0, count), (sums[:, None] >= thresholds).sum(1))


def test_uneven_thresholds_have_no_line():
    assert line_through(np.array([0, 1, 50]), 100) is None


def test_what_hls4ml_lacks_is_refused_by_name_and_the_default_stays(cli, tmp_path):
    x = torch.randn(8, 4)
    for name, last in {"plain": nn.Identity(), "soft": nn.Softmax(1)}.items():
        tritlab.compile(tritlab.quantize(nn.Sequential(nn.Linear(4, 3), last), x).eval(), x).save(tmp_path / name)

    def export(name, *words):
        outcome = cli("export", tmp_path / name, "--out", tmp_path / "out.onnx", *words)
        return outcome.err if outcome.status else onnx.load(tmp_path / "out.onnx")

    assert "with quant activations: hls4ml gets no" in export("soft", "--to", "qonnx", "--activations", "quant")
    assert "applies to the target qonnx" in export("plain", "--to", "onnx", "--activations", "quant")
    assert "Did you mean 'quant'" in export("plain", "--to", "qonnx", "--activations", "Quant")
    assert not (tmp_path / "out.onnx").exists()
    assert "MultiThreshold" in {node.op_type for node in export("plain", "--to", "qonnx").graph.node}
    model = export("plain", "--to", "qonnx", "--activations", "quant")
    assert {node.op_type for node in model.graph.node} == {"Quant", "Mul", "Add", "MatMul"}
    assert json.loads({fact.key: fact.value for fact in model.metadata_props}["exact"]) is False
