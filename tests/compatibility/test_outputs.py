"""What each release's commands left goes on working: runs, comparisons, weights and exports."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import safetensors
import safetensors.numpy

import tritlab
from compatibility.outputs import FOLDERS, TABLE, unpack
from compatibility.test_files import assert_holds
from support.runs import assert_refused
from tritlab import store
from tritlab.lab.trainer import Trainer

COMPARE, RESUME = ("compare", *TABLE.split(), "--out", "comparison"), ("train", *TABLE.split(), "--resume", "--out")


@pytest.fixture(autouse=True, params=FOLDERS, ids=lambda folder: folder.name)
def stored(request, tmp_path, monkeypatch):
    """Unpack a release's outputs, and return the values that were stored with them."""
    monkeypatch.chdir(tmp_path)
    unpack(tmp_path, request.param)
    return json.loads((request.param / "expected.json").read_text())


def said(outcome):
    assert outcome.status == 0, outcome.err
    return json.loads(outcome.out)


def run_of(method):
    return next(Path("comparison").glob(f"{method}*/seed-0"))


def test_a_comparison_repeats_no_run_and_gives_its_rows_again(cli, monkeypatch, stored):
    monkeypatch.delattr(Trainer, "train_epoch")
    Path("bags.csv").rename("moved.csv")
    rows = said(cli(*COMPARE, "--data", "moved.csv", "--json"))["rows"]
    for found, expected in zip(rows, stored["rows"], strict=True):
        varying = {"latency_seconds", "bytes" if expected["program"] is None else ""}
        assert_holds(found, {key: value for key, value in expected.items() if key not in varying})
    assert json.loads(Path("comparison/compare.json").read_text())["version"] == 1


def test_a_finished_run_is_read_and_its_missing_program_is_written_again(cli, monkeypatch):
    monkeypatch.delattr(Trainer, "train_epoch")
    folder, x = run_of("auto"), [[float(n) for n in range(tritlab.load("table.trit").input_shape[0])]]
    result, scores = json.loads((folder / "result.json").read_text()), tritlab.load(folder / "model.trit").run(x)
    assert said(cli(*RESUME, folder, "--json")) == result | {"folder": str(folder)}
    (folder / "model.trit").unlink()
    assert said(cli(*RESUME, folder, "--json"))["test_accuracy"] == result["test_accuracy"]
    assert tritlab.load(folder / "model.trit").run(x).tobytes() == scores.tobytes()


def test_a_broken_run_goes_on_with_moved_data(cli):
    losses = [epoch["loss"] for epoch in store.load("broken/checkpoint.safetensors", "checkpoint", 1).body["history"]]
    Path("bags.csv").rename("moved.csv")
    history = said(cli(*RESUME, "broken", "--data", "moved.csv", "--json"))["history"]
    assert [epoch["loss"] for epoch in history[:-1]] == losses


@pytest.mark.parametrize("command", [COMPARE, (*RESUME, "broken")], ids=["comparison", "broken"])
@pytest.mark.parametrize(
    "change",
    [
        lambda frame: frame[5:],
        lambda frame: frame.replace({"label": {min(frame["label"]): "zinc"}}),
        lambda frame: frame.assign(**{frame.select_dtypes("float").columns[0]: 1.0}),
    ],
    ids=["fewer rows", "a renamed class", "other values"],
)
def test_other_data_is_told(cli, command, change):
    change(pd.read_csv("bags.csv")).to_csv("bags.csv", index=False)
    assert_refused(cli(*command), "was trained on other data")


def test_weights_load_with_a_version_and_without_and_a_newer_one_is_refused(cli, stored):
    path = shutil.copy(run_of("float") / "weights.safetensors", "old.safetensors")
    (run_of("float") / "weights.safetensors").unlink()
    said(cli(*RESUME, run_of("float"), "--set", "quantize.method=float", "--json"))
    new = run_of("float") / "weights.safetensors"
    with safetensors.safe_open(new, "numpy") as file:
        assert file.metadata() == {"format": "pt", "tritlab": '{"kind": "state_dict", "version": 1}'}
    for weights in path, new:
        sums = {name: float(tensor.sum()) for name, tensor in safetensors.numpy.load_file(weights).items()}
        assert sums == pytest.approx(stored["weights"])
        said(cli("train", *TABLE.split(), "--set", "epochs=1", "--set", f"network.weights={weights}", "--json"))
    Path(path).write_bytes(new.read_bytes().replace(rb"version\": 1", rb"version\": 2"))
    assert_refused(cli("train", *TABLE.split(), "--set", f"network.weights={path}"), "newer than this tritlab")
    assert_refused(cli("theory", "prune", "--weights", path), "newer than this tritlab")


def test_pruned_weights_load_with_their_masks(cli):
    line = "theory prune --data bags.csv --ignore bag --weights pruned.safetensors --sparsity"
    assert_refused(cli(*line.split(), 0.5), "of the weights are pruned already")
    assert said(cli(*line.split(), 0.9, "--json"))["dense_accuracy"] > 0.3


def test_a_c_export_is_replaced_whole_but_for_the_users_files():
    Path("c/main.c").write_text("mine")
    for name in "c", "fresh":
        tritlab.load("table.trit").export(name, to="c", name="model")
    old, new = ({path.relative_to(name) for path in Path(name).rglob("*")} for name in ("c", "fresh"))
    assert old == new | {Path("main.c")}
