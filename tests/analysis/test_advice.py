"""Groups, near ties, and what ternary would cost."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier

import tritlab
from tritlab.analysis import Comparison
from tritlab.cli import main


def recordings():
    """Return rows whose label only their recording gives away."""
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(40), 6)
    return rng.normal(size=(40, 3))[groups] + rng.normal(0, 0.01, (240, 3)), groups % 2, groups


def folds_of(findings):
    return findings["models"][0]["modelling"]["scores"]["cross_validation"]


def test_no_fold_splits_a_group():
    x, y, groups = recordings()
    model, settings = KNeighborsClassifier(1).fit(x, y), {"data": (x, y), "target": "cortex-a72"}
    assert folds_of(tritlab.analyze(model, **settings).to_dict())["score"] == 1
    report = tritlab.analyze(model, group=groups, **settings)
    assert folds_of(report.to_dict())["score"] < 0.7
    assert "by 40 groups" in str(report)
    for group, message in (groups[1:], "one value for each"), (0 * groups, "two groups"), ("run", "one table"):
        with pytest.raises(tritlab.Error, match=message):
            tritlab.analyze(model, group=group, **settings)


def test_the_groups_column_is_no_feature(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, y, groups = recordings()
    pd.DataFrame(x, columns=list("abc")).assign(Run=groups, label=y).to_csv("rows.csv", index=False)
    source = (
        "from sklearn.neighbors import KNeighborsClassifier as K\ndef f(): return K(1).fit([[0] * 3, [1] * 3], [0, 1])"
    )
    (tmp_path / "grouped.py").write_text(source)
    with pytest.raises(SystemExit, match="0"):
        main(["analyze", "grouped.py:f", "--data", "rows.csv", "--group", "run", "--target", "cortex-a72", "--json"])
    found = folds_of(json.loads(capsys.readouterr().out))
    assert found["groups"] == 40
    assert found["score"] < 0.7


def test_near_ties_are_mentioned():
    x = np.random.default_rng(0).normal(size=(200, 2))
    y = x[:, 0] + x[::-1, 1] / 2 > 0
    models = {"a": LogisticRegression(), "b": LogisticRegression(C=0.01), "c": DummyClassifier()}
    reports = (tritlab.analyze(m.fit(x, y), name=name, data=(x, y), target="cortex-a72") for name, m in models.items())
    found = (comparison := Comparison(reports)).to_dict()
    assert sorted([found["best"], *found["near_ties"]]) == ["a", "b"]
    assert "is within noise of that score" in str(comparison)


class Sorting(torch.nn.Linear):
    def forward(self, x):
        return torch.linalg.inv(super().forward(x).reshape(-1, 8, 8))


def test_a_float_network_over_budget_is_told_what_ternary_would_cost():
    torch.manual_seed(0)
    model, x = tritlab.nets.mlp(128, input_shape=(1, 8, 8)), torch.rand(4, 1, 8, 8)

    def prospect(network, example, limit):
        report = tritlab.analyze(network, example, target="cortex-m4", max_flash=limit)
        return report.to_dict()["models"][0]["as_ternary"], str(report)

    assert prospect(model, x, "1MB")[0] is None
    found, text = prospect(model, x, "30KB")
    assert (found["compiles"], found["over_budget"]) == (True, [])
    assert f"would take {found['flash_bytes']:,} bytes of flash" in text
    assert prospect(model, x, "1KB")[0]["over_budget"] == ["flash"]
    assert "does not compile as ternary" in prospect(Sorting(64, 64), x.flatten(1), "1KB")[1]
