"""Confidence where bags are scarce, the multiple-instance rule, and what the user is told."""

import json
import re

import numpy as np
import pandas as pd
import pytest

from tritlab.bags import FingerprintClassifier, SummaryClassifier, figures
from tritlab.cli import main


def bag(rng, centre, rows=30, **levels):
    return pd.DataFrame(centre + rng.normal(size=(rows, len(centre))), columns=list("abcd")[: len(centre)]).assign(
        **levels
    )


def test_a_level_with_one_bag_a_class_gives_answers_near_chance():
    rng = np.random.default_rng(0)
    centres = rng.normal(0, 3, (12, 4))
    moving = [bag(rng, centre, level="move") for centre in centres for _ in range(4)]
    resting = [bag(rng, rng.normal(0, 20, 4), level="rest") for _ in range(24)]  # which tell nothing of their class
    model = FingerprintClassifier("level").fit(moving + resting[:12], [*np.repeat(range(12), 4), *range(12)])
    assert model.predict_proba(resting[12:]).max() < 0.15

    new = [bag(rng, centre, level="move") for centre in centres]
    assert (model.predict_proba(new).diagonal() > 0.9).all()
    assert list(model.predict([pd.concat(pair) for pair in zip(new, resting[12:], strict=True)])) == list(range(12))
    table = model.explain(resting[12])
    first, second = np.sort(model.predict_proba(resting[12:13])[0])[:-3:-1]
    assert table["evidence"].sum() == pytest.approx(np.log(first / second), abs=1e-4)


@pytest.mark.parametrize("count", [1, 2, 4])
def test_with_few_bags_sure_answers_are_right_and_accuracy_is_the_baselines(count):
    rng, sure, ours, theirs = np.random.default_rng(count), [], [], []
    for _ in range(6):
        centres = rng.normal(0, 3, (6, 4))
        train, test = (np.repeat(range(6), each) for each in (count, 10))
        known, new = ([bag(rng, centres[label] + rng.normal(0, 2, 4)) for label in part] for part in (train, test))
        shares = FingerprintClassifier().fit(known, train).predict_proba(new)
        ours += list(shares.argmax(axis=1) == test)
        sure += list((shares.argmax(axis=1) == test)[shares.max(axis=1) > 0.9])
        theirs += list(SummaryClassifier().fit(known, train).predict(new) == test)
    assert sum(sure) >= 0.85 * len(sure)
    assert np.mean(ours) > np.mean(theirs) - 0.03


def flawed(rng, labels):
    """Return bags of 200 rows at two levels. Unless it is sound, one row lies off in its class's direction."""
    bags = [bag(rng, np.zeros(4), 200, level=np.resize(["x", "y"], 200)) for _ in labels]
    for rows, label in zip(bags, labels, strict=True):
        anywhere = rng.normal(size=4)
        direction = {"any": anywhere / np.linalg.norm(anywhere), "dent": np.eye(4)[0], "hole": -np.eye(4)[2]}.get(label)
        if direction is not None:
            rows.iloc[rng.integers(200), :4] += 8 * direction
    return bags


@pytest.mark.parametrize("classes", [["any", "sound"], ["ok", "dent"], ["dent", "hole", "fine"]])
def test_one_row_in_200_decides_under_the_multiple_instance_rule(classes, tmp_path):
    rng, train, test = np.random.default_rng(0), classes * 20, classes * 40
    FingerprintClassifier("level", rule="multiple-instance").fit(flawed(rng, train), train).save(tmp_path / "model")
    model, new = FingerprintClassifier.load(tmp_path / "model"), flawed(rng, test)
    assert model.score(new, test) >= 0.96

    at = test.index("any" if "any" in classes else "dent")
    table, (first, second) = model.explain(new[at]), np.sort(model.predict_proba([new[at]])[0])[:-3:-1]
    assert table["evidence"].sum() == pytest.approx(np.log(first / second), abs=1e-4)
    if classes == ["ok", "dent"]:
        assert (table["column"][0], table["bag_mean"][0]) == ("a", pytest.approx(new[at]["a"].max()))


def test_fit_tells_how_much_none_of_these_will_catch():
    rng, labels = np.random.default_rng(0), np.repeat(range(3), 15)
    apart, alike = ([bag(rng, gap * np.eye(4)[label]) for label in labels] for gap in (6, 0.1))
    assert FingerprintClassifier().fit(apart, labels).catch_rate_ is None
    assert FingerprintClassifier(false_alarm=0.05).fit(apart, labels).catch_rate_ == 1
    with pytest.warns(UserWarning, match='"none of these" will catch little here.* caught [0-9]+% of'):
        assert FingerprintClassifier(false_alarm=0.05).fit(alike, labels).catch_rate_ < 0.25


def run(capsys, *arguments):
    with pytest.raises(SystemExit, match="0"):
        main(list(map(str, arguments)))
    return capsys.readouterr().out


def test_predict_opens_with_a_summary_and_flags_what_is_sure_but_untypical(tmp_path, capsys):
    rng, centres = np.random.default_rng(0), 6 * np.eye(4)
    known = [bag(rng, centres[at % 2], bag=at, label="pq"[at % 2]) for at in range(60)]
    pd.concat(known).to_csv(tmp_path / "known.csv", index=False)
    new = known[0].assign(bag="common"), bag(rng, 2 * centres[0] + centres[3], bag="odd")
    pd.concat(new).drop(columns="label").to_csv(tmp_path / "new.csv", index=False)
    run(capsys, "bags", "fit", tmp_path / "known.csv", "--out", tmp_path / "model.bags")
    predict = "bags", "predict", tmp_path / "model.bags", tmp_path / "new.csv"
    head = run(capsys, *predict, "--report", tmp_path / "page.html").split("\n\n")[0]
    assert re.fullmatch(r"bags +2\nanswers +p \(2\)\nsure but untypical +odd: .*", head)
    assert (tmp_path / "page.html").read_text().count("(untypical)") == 1
    assert [each["sure_but_untypical"] for each in json.loads(run(capsys, *predict, "--json"))["bags"]] == [False, True]


def test_sixteen_classes_have_their_own_colours():
    assert len(set(map(figures.colour, range(16)))) == 16
