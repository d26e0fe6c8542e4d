"""The benchmark measures the right thing and reports all of it. No test here holds a time to a limit."""

import json
import subprocess
import sys
from collections import Counter

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import tritlab
from support.models import Call, small_cnn
from tritlab.bench import comparison, engines
from tritlab.bench.files import PeerFiles
from tritlab.bench.samples import sample_input
from tritlab.bench.subjects import SUBJECTS, build
from tritlab.bench.twin import feed_of
from tritlab.ir.ops import Layer
from tritlab.runtime import graph_of

QUICK = "--batch", 1, "--batch", 3, "--threads", 1, "--rounds", 1
ENGINES = [engine for group in engines.PEERS.values() for engine in group]
STATIC = [engine for engine in ENGINES if engine.file != "dynamic-int8"]


def compiled(model, *shape):
    x = torch.randn(4, *shape)
    return tritlab.compile(tritlab.quantize(model, x), x)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("bench") / "model.trit"
    compiled(small_cnn(), 1, 8, 8).save(path)
    return path


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("axes", [1, 2])
def test_every_peer_runs_the_same_network(tmp_path, axes):
    conv, pool = (nn.Conv1d, nn.Conv2d)[axes - 1], (nn.MaxPool1d, nn.MaxPool2d)[axes - 1]
    residual = Call(lambda m, x: x + m.conv(x.relu()), conv=conv(8, 8, 2, padding="same", groups=2))
    model = nn.Sequential(conv(2, 8, 3, 2), residual, pool(2, ceil_mode=True), nn.Flatten(), nn.Linear(8 * 3**axes, 5))
    program = compiled(model, 2, *[11] * axes)
    feed = feed_of([sample_input(program, 3)])
    files = PeerFiles(graph_of(program), tmp_path)
    outputs = {}
    for engine in ENGINES:
        engine.import_package()
        outputs[engine.name] = np.array(engine.open(files.get(engine.file, 3), torch.get_num_threads())(feed)[0])
    expected = outputs["PyTorch float32"]
    for name, output in outputs.items():
        np.testing.assert_allclose(
            output, expected, atol=np.ptp(expected) * (0.25 if "int8" in name else 1e-5), err_msg=name
        )
    assert sys.modules["openvino_telemetry"] is None


def test_the_int8_peer_really_runs_in_int8(path, tmp_path):
    import onnxruntime

    program = tritlab.load(path)
    files = PeerFiles(graph_of(program), tmp_path)
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    onnxruntime.InferenceSession(files.get("int8", 64), options)
    kinds = Counter(node.op_type for node in onnx.load(tmp_path / "optimised.onnx").graph.node)
    assert (kinds["QLinearConv"], kinds["QGemm"], kinds["Conv"], kinds["Gemm"]) == (1, 2, 0, 0)


@pytest.mark.slow
def test_the_report_holds_every_engine_case_and_step(cli, path):
    result = json.loads(cli("bench", path, *QUICK, "--json").out)
    assert [engine["name"] for engine in result["engines"]] == ["tritlab", *(engine.name for engine in STATIC)]
    own = result["engines"][0]
    assert own["file_bytes"] == path.stat().st_size
    for engine in result["engines"]:
        assert [(time["batch"], time["threads"]) for time in engine["times"]] == [(1, 1), (3, 1)]
        assert engine["times"][1]["ratio"] == pytest.approx(
            engine["times"][1]["median_seconds"] / own["times"][1]["median_seconds"]
        )
        assert engine["load_seconds"] > 0
    assert sum(step["macs"] for step in result["steps"]) == result["macs"] == 6 * 9 * 64 + 96 * 12 + 12 * 3
    assert result["cpu"]["name"]


def test_a_peer_that_is_not_installed_is_named(cli, path, monkeypatch):
    monkeypatch.setattr(engines, "find_spec", lambda name: None if name == "openvino" else name)
    out = cli("bench", path, *QUICK, "--peer", "openvino").out
    assert "OpenVINO int8     not timed: openvino not installed" in out
    assert "GMAC/s" in out


@pytest.mark.parametrize(
    ("levels", "signed", "low"), [("ternary", True, -1), ("ternary", False, 0), ("binary", True, -1)]
)
def test_the_named_networks_have_the_levels_asked_for(levels, signed, low):
    graph = graph_of(build("vgg", width=8, size=16, weights=levels, activations=levels, unsigned=not signed))
    hidden = [node.op.levels for node in graph.nodes if isinstance(node.op, Layer)][:-1]
    assert [(str(each), each.low) for each in hidden] == [(levels, low)] * 8


@pytest.mark.parametrize("name", [name for name, subject in SUBJECTS.items() if not subject.text])
@pytest.mark.slow
def test_every_named_network_is_timed_at_the_size_asked_for(cli, name):
    side = 67 if name == "alexnet" else 72
    options = "--width", 2, "--image-size", side, "--peer", "none", "--threads", 1, "--rounds", 1, "--json"
    result = json.loads(cli("bench", name, *options).out)
    shape = (3, side, side)
    assert (
        result["macs"] == tritlab.analyze(getattr(tritlab.nets, name)(2, input_shape=shape), torch.rand(1, *shape)).macs
    )
    batches = [time["batch"] for time in result["engines"][0]["times"]]
    assert batches == ([1, 64] if name in ("vgg", "alexnet") else [1])


@pytest.mark.slow
def test_a_text_encoder_is_timed_at_the_length_asked_for_beside_dynamic_int8(cli):
    width, length = 24, 9
    options = "--width", width, "--length", length, "--threads", 1, "--rounds", 1, "--json"
    result = json.loads(cli("bench", "minilm", *options).out)
    assert (result["length"], result["macs"]) == (length, 6 * length * (12 * width**2 + 2 * length * width))
    assert [engine["name"] for engine in result["engines"]] == ["tritlab", *(engine.name for engine in ENGINES)]


@pytest.mark.slow
def test_a_length_that_a_program_does_not_take_is_refused(cli, path):
    assert "fixed shapes" in cli("bench", path, "--length", 5).err
    assert "lengths from 1 to 512, not 513" in cli("bench", "minilm", "--width", 12, "--length", 513).err


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--weights", "int4"], ("int4", "ternary")),
        (["--activations", "int3"], ("ternary", "int3")),
        (["--levels", "binary"], ("binary", "binary")),
        (["--levels", "int3", "--weights", "binary"], ("binary", "int3")),
    ],
)
def test_weights_and_activations_have_their_own_levels(cli, monkeypatch, options, expected):
    timed = []
    monkeypatch.setattr(comparison, "compare", lambda program, *_: timed.append(program) or {})
    assert cli("bench", "vgg", "--width", 2, "--image-size", 8, *options, "--json").status == 0
    layers = [node.op for node in graph_of(timed[0]).nodes if isinstance(node.op, Layer)][:-1]
    assert {(str(layer.weights.levels), str(layer.levels)) for layer in layers} == {expected}


@pytest.mark.slow
def test_a_named_network_is_always_the_same_and_passes_its_input_on(tmp_path):
    state = torch.get_rng_state()
    build("resnet18", width=4, size=32).save(tmp_path / "first.trit")
    assert torch.equal(torch.get_rng_state(), state)
    torch.manual_seed(1)
    program = build("resnet18", width=4, size=32)
    program.save(tmp_path / "second.trit")
    assert (tmp_path / "first.trit").read_bytes() == (tmp_path / "second.trit").read_bytes()
    assert len(np.unique(program.run(sample_input(program, 3)), axis=0)) == 3


def test_a_file_with_a_networks_name_is_loaded(cli, path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tritlab.load(path).save("resnet18")
    result = json.loads(cli("bench", "resnet18", *QUICK, "--peer", "none", "--json").out)
    assert result["weights"] == graph_of(tritlab.load(path)).weight_count


def test_only_the_stacks_can_be_made_unsigned(cli):
    outcome = cli("bench", "mobilenet_v2", "--unsigned")
    assert outcome.status == 2
    assert "--unsigned is for vgg and alexnet" in outcome.err


def test_the_names_are_known_without_torch():
    code = "import sys, tritlab.cli; assert 'tritlab.bench.subjects' in sys.modules and 'torch' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--peer", "onnx"], "unknown peer"),
        (["--backend", "reference"], "cannot be timed"),
        (["--width", 8], "not a program's file"),
        (["--weights", "int4"], "not a program's file"),
        (["--activations", "int4"], "not a program's file"),
    ],
)
def test_mistakes_are_named(cli, path, arguments, message):
    outcome = cli("bench", path, *arguments)
    assert outcome.status == 2
    assert message in outcome.err


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.norm, self.head = nn.Embedding(30, 8), nn.LayerNorm(8), nn.Linear(8, 3)

    def forward(self, ids, mask):
        scores = self.head(nn.functional.gelu(self.norm(self.words(ids))) * mask[..., None])
        return scores.softmax(-1), scores.argmax(-1)


@pytest.mark.slow
def test_a_program_of_several_inputs_and_outputs_is_timed(cli, tmp_path):
    example = torch.randint(30, (4, 5)), torch.rand(4, 5) > 0.3
    tritlab.compile(tritlab.quantize(Tagger(), example), example).save(tmp_path / "model.trit")
    result = json.loads(cli("bench", tmp_path / "model.trit", *QUICK, "--json").out)
    assert (len(result["engines"]), result["missing"], result["macs"]) == (1 + len(STATIC), {}, 5 * 8 * 3)
    assert "embedding" in [step["kernel"] for step in result["steps"]]


def test_a_peer_that_cannot_take_the_network_is_named_and_the_others_are_timed(cli, tmp_path):
    # The root of a negative number leaves the calibration no range.
    model = nn.Sequential(nn.Linear(4, 4), Call(lambda m, x: (-x.abs() - 1).sqrt() + x))
    compiled(model, 4).save(tmp_path / "model.trit")
    result = json.loads(cli("bench", tmp_path / "model.trit", *QUICK, "--peer", "onnxruntime", "--json").out)
    assert [engine["name"] for engine in result["engines"]] == ["tritlab", "ONNX Runtime float32"]
    assert "cannot quantize" in result["missing"]["ONNX Runtime int8"]
