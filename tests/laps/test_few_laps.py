"""One outing's laps: finding a cause in them, and not finding one where there is none."""

import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.ndimage import gaussian_filter1d

import tritlab
from tritlab.cli import main
from tritlab.laps import PerceptionClassifier, evaluation, results


def outing(count, seed=0, channels=16):
    """Return laps whose channels differ by smooth noise of deviation 1."""
    noise = gaussian_filter1d(np.random.default_rng(seed).normal(size=(count, 200, channels)), 3, axis=1, mode="wrap")
    usual = 8 * np.sin(np.linspace(0, 2 * np.pi, 200)[:, None] * np.arange(2, channels + 2))
    return [pd.DataFrame(usual + lap / noise.std(), columns=[f"ch{i}" for i in range(channels)]) for lap in noise]


def planted(laps, effects, rows=slice(83, 94)):
    for lap, effect in zip(laps, effects, strict=True):
        lap.iloc[rows, 2] += effect
    return laps


def validated(laps, scores, **options):
    model = PerceptionClassifier(waypoints=200)
    found = evaluation.cross_validate(model, laps, pd.DataFrame({"grip": scores}), folds=6, **options)
    return results.validation(found, None, laps)["scores"]["grip"]


@pytest.mark.parametrize(("count", "rows"), [(12, slice(83, 94)), (14, slice(0, 7)), (16, slice(181, 200))])
@pytest.mark.sampled
def test_a_large_shift_is_found_and_named(count, rows):
    labels = np.random.default_rng(count).permutation(count) % 2
    score = validated(planted(outing(count), 10 * labels, rows), labels)
    assert score["methods"][0]["right"] == count
    assert score["better_than_chance"]
    first = score["findings"][0]
    assert first["channel"] == "ch2"
    assert rows.start - 10 <= first["from"] * 199 < first["to"] * 199 <= rows.stop + 10


def test_without_a_cause_it_says_what_could_have_been_seen():
    score = validated(outing(14, seed=1), np.arange(14) % 2)
    assert not score["better_than_chance"]
    assert "by about 3.7 deviations" in results.verdict(score)


def test_eight_laps_are_too_few_for_any_cause():
    labels = np.arange(8) % 2
    score = validated(planted(outing(8), 30 * labels), labels)
    assert not score["better_than_chance"]
    assert "too few to find anything" in results.verdict(score)


def test_clocks_counters_and_coordinates_are_told_by_their_behaviour():
    turn, laps = np.linspace(0, 2 * np.pi, 200), outing(12, channels=3)
    heading = turn + 0.8 * np.sin(3 * turn)
    for number, lap in enumerate(laps):
        lap["Rest"] = 1800 - 40 * number - 6 * turn
        lap["Share"] = (turn / 2 / np.pi + 0.97) % 1
        lap["Frames"] = (np.arange(200) + 200 * number) // 16
        lap["U"], lap["W"] = np.cos(heading).cumsum(), 10 * np.sin(heading).cumsum()
        lap["lat_g"], lap["flap"] = np.sin(turn), 1.0 * (np.abs(turn - 3) < 1)
        lap["brake temp"] = 300 + 90 * np.sin(3 * turn) + number
    with pytest.warns(UserWarning, match=r"'Rest' \(clock or counter\).*'U' \(position\)"):
        model = PerceptionClassifier(waypoints=200).fit(laps, np.arange(12) % 2)
    assert model.channels_ == ["ch0", "ch1", "ch2", "lat_g", "flap", "brake temp"]
    assert PerceptionClassifier(channels=["Rest"], waypoints=200).fit(laps, np.arange(12) % 2).channels_ == ["Rest"]


def test_a_score_that_follows_the_order_of_the_laps_draws_a_warning():
    laps, model = outing(12, channels=3), PerceptionClassifier(waypoints=200)
    with pytest.warns(UserWarning, match="follows the order of the laps"):
        model.fit(laps, [4, 5, 4, 5, 6, 6, 7, 6, 8, 7, 9, 9])
    with warnings.catch_warnings(action="error"):
        model.fit(laps, [4, 9, 5, 8, 6, 6, 7, 4, 9, 5, 7, 6])


def by_four_drivers(effect, seed=0):
    grades, drivers = np.random.default_rng(seed).integers(3, size=24), np.resize(["Ada", "Bo", "Cy", "Di"], 24)
    laps = planted(outing(24, seed, channels=5), effect * grades)
    for lap, driver in zip(laps, drivers, strict=True):
        lap.attrs["facts"] = {"Driver": driver}
    return laps, grades + np.resize([1, 3, 5, 7], 24)


@pytest.mark.slow
def test_each_driver_has_an_offset(tmp_path):
    laps, scores = by_four_drivers(10)
    PerceptionClassifier(waypoints=200).fit(laps, scores).save(tmp_path / "model")
    model = PerceptionClassifier.load(tmp_path / "model")
    assert model.offsets_["score"] == pytest.approx({"ada": -3, "bo": -1, "cy": 1, "di": 3}, abs=0.3)
    assert model.score(*by_four_drivers(10, seed=1)) > 0.8
    assert (model.predict(laps, drivers="DI") - model.predict(laps, drivers="someone new")).mean() == pytest.approx(
        3, abs=0.3
    )
    assert validated(laps, scores)["findings"][0]["channel"] == "ch2"


@pytest.mark.slow
def test_offsets_alone_are_no_finding():
    score = validated(*by_four_drivers(0))
    assert evaluation.DRIVER in [row["method"] for row in score["methods"]]
    assert not score["better_than_chance"]


def test_unscored_laps_teach_the_first_stages_which_serve_a_new_score():
    laps, labels = outing(40, channels=4), np.arange(12) % 2
    with pytest.warns(UserWarning, match="a lap without a score is left out.*no channel 'ch0'"):
        first = PerceptionClassifier(waypoints=200).fit(laps[:12], labels, unscored=[*laps[12:], laps[0].iloc[:, 1:]])
    np.testing.assert_allclose(first._network.mean, np.mean(laps, axis=(0, 1)), atol=1e-12)

    new = planted(outing(24, seed=5, channels=6), 10 * np.resize(labels, 24))
    second = PerceptionClassifier().fit(new[:12], labels, stages=first)
    assert (second.channels_, second.score(new[12:], labels)) == (first.channels_, 1)
    for stage in "condenser", "analyser":
        torch.testing.assert_close(*(getattr(model._network, stage).state_dict() for model in (first, second)))
    with pytest.raises(tritlab.Error, match="stages must be a fitted"):
        second.fit(new[:12], labels, stages="first.laps")


@pytest.mark.slow
def test_the_commands_take_unscored_laps_stages_and_drivers(tmp_path, capsys, monkeypatch):
    def run(line, status=0):
        with pytest.raises(SystemExit, match=str(status)):
            main(line.split())
        return "".join(capsys.readouterr())

    monkeypatch.chdir(tmp_path)
    laps, scores = by_four_drivers(10)
    pd.concat(lap.assign(lap=at, distance=np.arange(200)) for at, lap in enumerate(laps)).to_csv(
        "laps.csv", index=False
    )
    sheet = pd.DataFrame({"lap": range(24), "driver": [lap.attrs["facts"]["Driver"] for lap in laps], "grip": scores})
    sheet[:20].to_csv("scores.csv", index=False)
    assert "4 more, for the first stages" in run("laps fit laps.csv --scores scores.csv --no-cv --waypoints 200")
    run("laps fit laps.csv --scores scores.csv --stages model.laps --folds 3 --out new.laps --report page.html")
    assert "trace of the channel" in (tmp_path / "page.html").read_text()
    assert run("laps explain new.laps laps.csv --driver Ada") != run("laps explain new.laps laps.csv --driver Di")
    assert "Did you mean 'ada'" in run("laps explain new.laps laps.csv --driver adda", 2)
