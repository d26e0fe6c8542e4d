import json

import numpy as np
import pandas as pd
import pytest

from support.runs import assert_refused
from tritlab.laps import PerceptionClassifier, network, stored

NASTY = "=<b>$grip$"
QUICK = ("--waypoints", 40, "--folds", 2)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Two files of 12 laps each, without GPS. Odd laps roll more in the second quarter, and score lower."""
    folder, rng = tmp_path_factory.mktemp("laps"), np.random.default_rng(0)
    distance, lap = np.tile(np.linspace(0, 1000, 40), 12), np.repeat(np.arange(12), 40)
    for name in ("a", "b"):
        channels = {"speed": 30 + 9 * np.sin(distance / 80), "steering": np.cos(distance / 80)}
        channels["<i>roll"] = 4.0 * (lap % 2) * (distance // 250 == 1)
        noisy = {channel: values + rng.normal(size=480) for channel, values in channels.items()}
        pd.DataFrame({"lap": lap, "distance_m": distance} | noisy).to_csv(folder / f"{name}.csv", index=False)
    rows = [(name, lap, f"driver {lap // 2}", 8 - 2 * (lap % 2)) for name in "ab" for lap in range(12)]
    pd.DataFrame(rows, columns=["file", "lap", "driver", NASTY]).to_csv(folder / "scores.csv", index=False)
    return folder


@pytest.fixture
def data(folder):
    return (*sorted(folder.glob("*.csv")), "--scores", folder / "scores.csv", *QUICK)


@pytest.mark.slow
def test_the_example_is_called_synthetic(cli, tmp_path):
    outcome = cli(
        "laps", "cv", "--score", "balance", "--waypoints", 200, "--folds", 2, "--report", tmp_path / "cv.html"
    )
    page = (tmp_path / "cv.html").read_text()
    for text in (outcome.out, page):
        for words in ("synthetic", "is better than chance", "majority class", "linear on sector means", "lower score"):
            assert words in text
    assert "The track, coloured by importance" in page


def test_shuffled_scores_are_reported_as_chance(cli, data):
    outcome = cli("laps", "cv", *data, "--shuffle")
    assert "with shuffled scores" in outcome.out
    assert "no better than chance" in outcome.out
    assert "stretch" not in outcome.out


@pytest.mark.slow
def test_fit_then_explain(cli, folder, data, tmp_path):
    model, answers, page = tmp_path / "model.laps", tmp_path / "answers.csv", tmp_path / "page.html"
    result = json.loads(
        cli("laps", "fit", *data, "--group", "driver", "--ignore", "speed", "--out", model, "--json").out
    )
    score = result["scores"][NASTY]
    assert (result["states"], result["controls"], result["group"]) == (["<i>roll"], ["steering"], "driver")
    assert [row["right"] for row in score["methods"]] == [24, 24, 12]
    assert (score["findings"][0]["channel"], score["findings"][0]["direction"]) == ("<i>roll", "higher values, 6")
    assert sum(channel["mean"] for channel in score["saliency"].values()) == pytest.approx(1, abs=1e-4)
    assert PerceptionClassifier.load(model).classes_[0].tolist() == [6, 8]

    pd.read_csv(folder / "b.csv")[:80].to_csv(tmp_path / "new.csv", index=False)
    outcome = cli("laps", "explain", model, tmp_path / "new.csv", "--out", answers, "--report", page)
    assert "majority class" in outcome.out
    written = pd.read_csv(answers)
    assert (written["answer"].tolist(), written["score"][0]) == ([8, 6], f"'{NASTY}")
    assert written["why"][1].startswith("<i>roll at 26% to 49%: -")
    assert "&lt;i&gt;roll" in page.read_text()
    assert not any(words in page.read_text() for words in ("<i>", NASTY, "The track, coloured"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda frame: frame.drop(columns="steering"), "b.csv, lap 0 has no channel 'steering'"),
        (
            lambda frame: frame.assign(speed=frame["speed"].mask(frame.index // 10 == 5)),
            "b.csv, lap 1: channel 'speed'",
        ),
        (lambda frame: frame.assign(distance_m=frame["distance_m"] * 2)[:200], "b.csv, lap 0 is from another track"),
    ],
)
def test_a_faulty_file_is_named_with_its_cause(cli, folder, tmp_path, change, message):
    change(pd.read_csv(folder / "b.csv")).to_csv(tmp_path / "b.csv", index=False)
    outcome = cli("laps", "cv", folder / "a.csv", tmp_path / "b.csv", "--scores", folder / "scores.csv", *QUICK)
    assert outcome.status == 2
    assert message in outcome.err.splitlines()[-1]


def test_a_lap_without_a_score_is_left_out(cli, folder, tmp_path):
    pd.read_csv(folder / "scores.csv")[1:12].to_csv(tmp_path / "some.csv", index=False)
    options = ("--scores", tmp_path / "some.csv", "--out", tmp_path / "model.laps", "--no-cv", "--json")
    outcome = cli("laps", "fit", folder / "a.csv", *options, *QUICK)
    assert "a.csv, lap 0 has no score in" in outcome.err
    assert json.loads(outcome.out)["laps"] == 11


def test_an_input_is_never_overwritten(cli, folder, data):
    assert "would be overwritten" in cli("laps", "fit", *data, "--out", folder / "scores.csv").err


@pytest.mark.parametrize(
    ("limit", "message"), [("_MAX_NAMES", "has 2, and the limit is 1"), ("_MAX_ENTRIES", "1 controls among 3 channels")]
)
def test_a_model_that_no_file_may_hold_is_refused_untrained(cli, data, tmp_path, monkeypatch, limit, message):
    monkeypatch.delattr(network.Network, "trained")
    monkeypatch.setattr(stored, limit, 1)
    assert_refused(cli("laps", "fit", *data, "--out", tmp_path / "model.laps"), message)
