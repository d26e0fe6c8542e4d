"""`tritlab train`, `run` and `eval`, as a user calls them."""

import contextlib
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import tritlab
from support.runs import assert_refused
from tritlab.cli import main
from tritlab.data import sets
from tritlab.ir.ops import Layer
from tritlab.lab.trainer import Trainer
from tritlab.runtime import graph_of

QUICK = "--set", "epochs=3", "--set", "network.width=4", "--set", "data.validation=0.1"


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    folder = tmp_path_factory.mktemp("digits")
    with contextlib.suppress(SystemExit):
        main(["train", "digits", "--out", str(folder)])
    return folder


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


def test_digits_reaches_98_percent_exactly_and_all_ternary(digits):
    assert set(contents(digits)) == {
        "model.trit",
        "checkpoint.safetensors",
        "recipe.toml",
        "report.html",
        "result.json",
    }
    result = json.loads((digits / "result.json").read_text())
    assert result["test_accuracy"] >= 0.98
    assert (result["mismatches"], result["test_inputs"]) == (0, 450)
    assert result["model_bytes"] == (digits / "model.trit").stat().st_size
    graph = graph_of(tritlab.load(digits / "model.trit"))
    layers = [node for node in graph.nodes if isinstance(node.op, Layer)]
    assert [str(node.op.weights.levels) for node in layers] == ["ternary"] * 6
    assert [str(graph.types[node.inputs[0]].levels) for node in layers] == ["int8"] + ["ternary"] * 5


def test_eval_gives_the_accuracy_that_train_reported(cli, digits):
    test = sets.load("digits", "test")
    np.savez("set.npz", x=test.x[:, 0], y=test.y)
    for data in "digits", "set.npz":
        result = json.loads(cli("eval", digits / "model.trit", "--data", data, "--json").out)
        assert result["accuracy"] == json.loads((digits / "result.json").read_text())["test_accuracy"]


def test_run_takes_raw_values_and_pictures(cli, digits):
    x = sets.load("digits", "test").x[:3]
    scores = tritlab.load(digits / "model.trit").run(x)
    np.save("batch.npy", x)
    np.save("one.npy", x[0, 0])
    Image.fromarray((x[0, 0] / 16 * 255).round().astype(np.uint8)).save("one.png")
    lines = cli("run", digits / "model.trit", "batch.npy", "one.npy", "one.png").out.splitlines()
    names = ["batch.npy[0]", "batch.npy[1]", "batch.npy[2]", "one.npy", "one.png"]
    best = scores.argmax(1)[[0, 1, 2, 0, 0]]
    assert [line.split("\t")[:2] for line in lines] == [[name, str(c)] for name, c in zip(names, best, strict=True)]
    results = json.loads(cli("run", digits / "model.trit", "batch.npy", "--json").out)
    assert [result["scores"] for result in results] == scores.tolist()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "digit"], "unknown recipe 'digit'. Did you mean 'digits'?"),
        (["train", "absent.toml"], "cannot read absent.toml"),
        (["train", "digits", "--set", "epoch=3"], "Did you mean 'epochs'?"),
        (["train", "digits", "--data", "absent"], "absent does not exist"),
        (["train", "digits", "--out", "wide.npy"], "is a file, not a folder"),
        (["train", "digits", "--set", "network.name=alexnet"], "too small"),
        (["train", "digits", "--device", "tpu"], "unknown device 'tpu'"),
        (["train", "digits", "--device", "cuda:99"], "there is no device cuda:99"),
        (["train", "digits", "--set", "quantize.method=xnorr"], "Did you mean 'xnor'?"),
        (["train", "digits", "--set", "quantize.options.stepz=1"], "Did you mean 'steps'?"),
        (["train", "digits", "--set", "network.options.deep=1"], "unexpected keyword argument 'deep'"),
        (["train", "digits", "--set", "network.name=absent:net"], "No module named 'absent'"),
        (["train", "digits", "--set", "keep=best"], "Raise data.validation"),
        (["train", "images"], "names no data. Pass --data"),
        (["compare", "digits", "--vary", "epochs"], "--vary takes KEY=VALUE,VALUE"),
        (["compare", "digits", "--method", "ste", "--method", "inc"], "Did you mean 'inq'?"),
        (["run", "absent.trit", "nan.npy"], "cannot read absent.trit"),
        (["run", "wide.npy", "nan.npy"], "wide.npy is not a tritlab program"),
        (["run", "MODEL", "absent.png"], "cannot read absent.png"),
        (
            ["run", "MODEL", "wide.npy"],
            "wide.npy has the shape (2, 9), but the program takes inputs of shape (1, 8, 8)",
        ),
        (["run", "MODEL", "nan.npy"], "cannot run nan.npy: input 0 holds NaN"),
        (["run", "MODEL", "MODEL"], "is not an image"),
        (["eval", "MODEL", "--data", "."], "holds no labelled set"),
        (["eval", "MODEL", "--data", "digits", "--backend", "gpu"], "'gpu' is not available"),
    ],
)
@pytest.mark.sampled
def test_a_mistake_is_one_message_and_leaves_nothing(cli, digits, arguments, message):
    np.save("wide.npy", np.zeros((2, 9)))
    np.save("nan.npy", np.full((8, 8), np.nan))
    assert_refused(cli(*(digits / "model.trit" if word == "MODEL" else word for word in arguments)), message)
    assert set(contents(".")) == {"wide.npy", "nan.npy"}


def test_nothing_is_overwritten(cli, digits):
    before = contents(digits)
    assert_refused(cli("train", "digits", "--out", digits), "holds a finished run")
    assert_refused(cli("train", "digits", "--out", digits, "--resume", "--set", "seed=1"), "seed was 0")
    assert "mismatches  0" in cli("train", "digits", "--out", digits, "--resume").out
    assert contents(digits) == before
    Path("model.trit").write_text("mine")
    assert_refused(cli("train", "digits", "--out", ".", "--resume"), "would overwrite model.trit")


@pytest.mark.slow
def test_an_interrupted_run_resumes_to_the_same_bits(cli, monkeypatch):
    assert cli("train", "digits", *QUICK).status == 0
    train_epoch = Trainer.train_epoch

    def interrupt(step):
        if step == 22:  # in the second epoch, while layers still anneal
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "train_epoch", lambda self, _: train_epoch(self, interrupt))
        stopped = cli("train", "digits", *QUICK)
    assert stopped.status == 130
    assert "--resume --out runs/digits-2" in stopped.err
    assert_refused(cli("train", "digits", *QUICK, "--out", "runs/digits-2"), "holds an unfinished run")
    assert cli("train", "digits", *QUICK, "--resume").status == 0
    whole, resumed = contents("runs/digits"), contents("runs/digits-2")
    assert [resumed[name] == whole[name] for name in ("model.trit", "checkpoint.safetensors")] == [True, True]


@pytest.mark.parametrize(
    "settings",
    [
        ["quantize.weights=binary", "quantize.activations=binary", "quantize.method=ste", "network.name=mlp"],
        ["quantize.steps=unit", "quantize.init=thresholds", "network.activation=hardtanh", "network.name=vgg"],
        ["anneal.noise=logistic", "anneal.backward_noise=triangular", "anneal.schedule=quadratic", "anneal.delay=1"],
    ],
)
@pytest.mark.slow
def test_other_settings_learn_and_stay_exact(cli, settings):
    options = [word for setting in ["epochs=5", "network.width=24", *settings] for word in ("--set", setting)]
    result = json.loads(cli("train", "digits", *options, "--json").out)
    assert result["test_accuracy"] > 0.6
    assert result["mismatches"] == 0


@pytest.mark.slow
def test_class_names_stay_text_in_the_report(cli):
    names = json.dumps(["<script>alert(1)</script>", r"$\bad{$", *"cdefghij"])
    assert cli("train", "digits", *QUICK, "--set", f"data.classes={names}", "--out", "run").status == 0
    page = Path("run/report.html").read_text()
    assert "<script" not in page
    assert "&lt;script&gt;" in page


@pytest.mark.skipif(not sets._DEBIAN_FASHION.is_dir(), reason="Debian's dataset-fashion-mnist is not installed")
@pytest.mark.slow
def test_fashion_mnist_on_a_slice_of_its_training_set(cli):
    train, test = (sets.load("fashion-mnist", part) for part in ("train", "test"))
    assert (len(train), len(test)) == (60_000, 10_000)
    np.savez("slice.npz", x_train=train.x[:3000], y_train=train.y[:3000], x_test=train.x[-300:], y_test=train.y[-300:])
    outcome = cli("train", "fashion-mnist", "--data", "slice.npz", "--set", "epochs=2", "--out", "run", "--json")
    result = json.loads(outcome.out)
    assert result["test_accuracy"] > 0.6
    assert result["mismatches"] == 0
    assert tritlab.load("run/model.trit").classes[9] == "Ankle boot"
