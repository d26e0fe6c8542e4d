import json
from pathlib import Path

import pytest

from support.runs import TINY, assert_refused, options
from tritlab.lab import comparison
from tritlab.lab.fronts import pareto
from tritlab.lab.trainer import Trainer

SMALL = options(*TINY, "network.name=mlp", "data.validation=0.1")


def test_every_variant_has_the_same_budget_and_twins_are_shared():
    varied = ["network.width=4,8", 'quantize.keep_float=[],["head.1", "head.4"]']
    variants = comparison.plan("digits", ["epochs=3", "seed=5"], None, ["ste", "xnor"], varied, seeds=2)
    assert [v.method for v in variants] == ["ste"] * 4 + ["xnor"] * 4 + ["float"] * 2
    assert variants[1].recipes[0].quantize.keep_float == ["head.1", "head.4"]
    assert {tuple((r.seed, r.epochs) for r in v.recipes) for v in variants} == {((5, 3), (6, 3))}
    assert len({folder.path for v in variants for folder in v.folders(Path())}) == 20


@pytest.mark.slow
def test_a_comparison_reports_its_runs_and_repeats_none(cli, monkeypatch):
    command = "compare", "digits", *SMALL, "--method", "ste", "--seeds", 2, "--out", "all"
    rows = json.loads(cli(*command, "--json").out)["rows"]
    assert [(row["method"], row["weights"], row["engine"]) for row in rows] == [
        ("ste", "ternary", "tritlab"),
        ("float", "float", "tritlab"),
        ("float", "int8", "ONNX Runtime"),
    ]
    first, second = (
        json.loads(path.read_text())["test_accuracy"] for path in sorted(Path("all").glob("ste*/*/result.json"))
    )
    assert (rows[0]["test"]["mean"], rows[0]["test"]["spread"]) == pytest.approx(
        ((first + second) / 2, abs(first - second) / 2**0.5)
    )
    assert rows[0]["bytes"] == Path(rows[0]["program"]).stat().st_size
    assert len(Path("all/compare.csv").read_text().splitlines()) == 4

    monkeypatch.delattr(Trainer, "train_epoch")
    header = cli(*command, "--no-test").out.splitlines()[0]
    assert ("validation" in header, "test" in header) == (True, False)
    assert f"{rows[0]['validation']['mean']:.2%}" in Path("all/compare.html").read_text()
    assert_refused(cli(*command, "--set", "epochs=9"), "epochs was 2")


@pytest.mark.slow
def test_budgets_pick_the_most_accurate_width_that_fits(cli):
    command = "compare", "digits", *SMALL, "--vary", "network.width=4,48,400", "--target", "cortex-m4", "--out", "all"
    result = json.loads(cli(*command, "--max-flash", "20KB", "--json").out)
    assert [bool(row["over_budget"]) for row in result["rows"] if row["method"] != "float"] == [False, False, True]
    assert (result["chosen"], "head.4 stores the most" in result["rows"][2]["over_budget"][0]) == (1, True)
    assert cli(*command, "--max-flash", "100B").status == 1
    assert_refused(cli(*command[:2], "--max-ram", "16KiB"), "go by validation accuracy")
    assert_refused(cli(*command, "--target", "cortex-m5"), "cortex-m4")


def test_the_front_holds_what_nothing_beats():
    assert pareto([(3, 0.9), (1, 0.7), (2, 0.7), (1, 0.6), (4, 0.8), (3, 0.85)]) == [(1, 0.7), (3, 0.9)]
