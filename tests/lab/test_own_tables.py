"""A table's labels, units and endings, from `tritlab train` to `run`, `eval` and `--resume`."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import tritlab
from support.runs import assert_refused
from tritlab import store
from tritlab.lab import checkpoint, run

LABELS = ["3.1", "3.10", "007", "7"]
FRAME = pd.DataFrame(
    [{"damp": f"{40 + at % 4 * 10}%", "mass": f"{at % 3} kg", "label": LABELS[at % 4]} for at in range(80)]
)


@pytest.mark.slow
def test_labels_and_units_hold_in_every_kind_of_table(cli, train):
    FRAME.to_csv("t.data", index=False)
    FRAME.to_parquet("t.pq")
    FRAME.assign(damp=[0.4, 0.5, 0.6, 0.7] * 20).to_excel("t.xlsx", index=False)
    shutil.move("t.xlsx", "t.xlsm")
    shutil.copy("t.data", "export")
    assert train("table", "--data", "t.data", "--out", "run", "epochs=40")["test_accuracy"] == 1
    assert tritlab.load("run/model.trit").classes == LABELS
    for name in "t.data", "t.pq", "t.xlsm", "export":
        assert [row["class"] for row in json.loads(cli("run", "run/model.trit", name, "--json").out)] == LABELS * 20
        assert json.loads(cli("eval", "run/model.trit", "--data", name, "--json").out)["right"] == 80

    Path("new.csv").write_text("damp,mass\n40%,2 lb\n")
    assert_refused(cli("run", "run/model.trit", "new.csv"), "row 2, column 'mass': '2 lb' is not in kg")
    Path("new.csv").write_text("damp,mass\n40,2\n")
    assert "'40' has no percent sign, and counts as 4000%" in cli("run", "run/model.trit", "new.csv").err
    Path("old.xls").touch()
    assert_refused(cli("run", "run/model.trit", "old.xls"), "Save it as xlsx or CSV")


@pytest.mark.parametrize("is_stated", [False, True])
@pytest.mark.slow
def test_a_run_resumes_under_the_rules_that_it_began_with(cli, train, monkeypatch, is_stated):
    FRAME.to_csv("t.csv", index=False)
    words = "table", "--data", "t.csv", "--out", "run", "epochs=2"
    with monkeypatch.context() as patch:
        patch.setattr(run, "RULES", 1)
        train(*words)
    saved = store.load("run/checkpoint.safetensors", checkpoint.KIND, checkpoint.VERSION)
    body = {key: value for key, value in saved.body.items() if is_stated or key != "rules"}
    store.save("run/checkpoint.safetensors", checkpoint.KIND, saved.version, body, saved.tensors)
    Path("run/result.json").unlink()
    Path("run/model.trit").unlink()
    train(*words, "--resume")
    program = tritlab.load("run/model.trit")
    assert (program.classes, program.input_shape) == (["3.1", "7"], (7,))
    outcome = cli("eval", "run/model.trit", "--data", "t.csv", "--json")
    assert (json.loads(outcome.out)["inputs"], "'3.10' counts as '3.1'" in outcome.err) == (80, True)


@pytest.mark.slow
def test_runs_under_two_sets_of_rules_are_not_compared(cli, monkeypatch):
    FRAME.to_csv("t.csv", index=False)
    words = "compare", "table", "--data", "t.csv", "--out", "all", "--set", "epochs=1", "--seeds"
    with monkeypatch.context() as patch:
        patch.setattr(run, "RULES", 1)
        cli(*words, "1")
    outcome = cli(*words, "2")
    assert (outcome.status, outcome.out) == (2, "")
    assert outcome.err.splitlines()[-1].startswith("error: some of these runs began with an earlier tritlab")
