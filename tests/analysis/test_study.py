import itertools
import time

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn import decomposition, linear_model, neighbors
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import tritlab
from tritlab import analyze
from tritlab.analysis.experience import Experience
from tritlab.analysis.kinds import subject_of
from tritlab.analysis.study import exponent
from tritlab.bags import FingerprintClassifier
from tritlab.bags.example import LEVEL, synthetic_films
from tritlab.data import sets


def found(model, example=None, **options):
    model = analyze(model, example, target="cortex-m4", **options).to_dict()["models"][0]
    return model["modelling"]["scores"], model["algorithmic"]["growth"]


def test_an_exponent_is_the_slope_in_logarithms():
    assert exponent([10, 20, 80], [3 * size**1.5 for size in (10, 20, 80)]) == pytest.approx(1.5)
    assert exponent([10, 20, 80], [1, None, 8]) is None


def test_neighbours_grow_in_proportion_to_both_sizes(digits):
    scores, growth = found(neighbors.KNeighborsClassifier(1, algorithm="brute").fit(*digits), data=digits)
    curve = scores["learning_curve"]
    assert [point["N"] for point in curve] == [20, 40, 80, 160]
    assert curve[0]["score"] < curve[-1]["score"] == scores["cross_validation"]["score"] > 0.9
    assert {point["training"] for point in curve} == {1.0}
    assert scores["as_given"] is None
    assert [point["size"] for point in growth["n"]["points"]] == [8, 16, 32, 64]
    assert growth["N"]["exponents"]["inference_operations"] == pytest.approx(1, abs=0.06)
    assert growth["n"]["exponents"]["inference_operations"] == pytest.approx(0.9, abs=0.1)


def test_inference_is_timed_though_the_clock_jumps_before_the_first_call(digits, monkeypatch):
    monkeypatch.setattr(time, "process_time", itertools.count().__next__)
    _, growth = found(neighbors.KNeighborsClassifier(1).fit(*digits), data=digits)
    assert all(point["inference_seconds"] > 0 for point in growth["N"]["points"])


def test_no_fold_sees_its_own_inputs():
    random = np.random.default_rng(0)
    data = random.normal(size=(200, 1)), np.arange(200) % 4
    scores, growth = found(neighbors.KNeighborsClassifier(1).fit(*data), data=data)
    assert scores["cross_validation"]["score"] < 0.4
    assert growth["n"] is None


def test_a_regressor_is_scored_by_r2_and_sizes_it_cannot_take_are_left_out():
    x = np.random.default_rng(0).normal(size=(60, 8))
    data = pd.DataFrame(x, columns=list("abcdefgh")), x @ np.arange(8.0)
    scores, growth = found(make_pipeline(decomposition.PCA(8), linear_model.LinearRegression()).fit(*data), data=data)
    assert (scores["metric"], scores["cross_validation"]["score"]) == ("r2", pytest.approx(1))
    assert [point["N"] for point in scores["learning_curve"]] == [12, 24, 48]
    assert growth["n"] is None


def test_a_network_is_scored_as_it_stands_or_retrained_by_the_users_function(digits):
    seen = []

    def centres(x, y):
        seen.append(x.shape)
        layer, means = torch.nn.Linear(x.shape[1], 10), np.array([x[y == label].mean(axis=0) for label in range(10)])
        layer.load_state_dict({"weight": torch.tensor(means), "bias": torch.tensor(-(means**2).sum(axis=1) / 2)})
        return layer

    model, x = centres(*digits), torch.tensor(digits[0]).float()
    scores, growth = found(model, data=digits)
    assert scores["as_given"] == {"score": (model(x).argmax(1).numpy() == digits[1]).mean(), "inputs": 200}
    assert (scores["cross_validation"], growth) == (None, None)
    assert found(model, x, data=(x.reshape(-1, 1, 8, 8), digits[1]))[0] == scores
    scores, growth = found(model, data=digits, fit=centres)
    assert scores["cross_validation"]["score"] > 0.85
    assert {(160, 64), (20, 64), (160, 8)} <= set(seen)
    assert growth["N"]["exponents"]["inference_operations"] == pytest.approx(0)


def test_a_program_is_scored_on_a_named_sets_test_part(program):
    test = sets.load("digits", "test")
    right = (program.run(test.x).argmax(axis=1) == test.y).mean()
    assert found(program, data="digits")[0]["as_given"] == {"score": right, "inputs": 450}


@pytest.mark.parametrize("kind", ["program", "estimator"])
def test_a_models_classes_tell_a_lone_class_from_a_wrapper(kind, quantised, example, tmp_path):
    for year in "2023", "2024":
        (tmp_path / "3" / year).mkdir(parents=True)
        Image.new("L", (8, 8)).save(tmp_path / "3" / year / "scan.png")
    if kind == "program":
        model = tritlab.compile(quantised, example, classes=list("0123456789"))
    else:
        flatten = FunctionTransformer(lambda x: x.reshape(len(x), -1))
        model = make_pipeline(flatten, linear_model.RidgeClassifier()).fit(example, np.arange(8))
    (batch,) = Experience(tmp_path, subject_of(model, example)).test()
    assert batch.y.tolist() == [3, 3]


def test_a_tables_columns_and_classes_are_matched_by_name(tmp_path):
    table = pd.DataFrame(
        {"noise": np.arange(40.0) % 3, "signal": np.arange(40.0), "kind": ["low"] * 20 + ["high"] * 20}
    )
    table.loc[20:, "signal"] += 100
    model = linear_model.RidgeClassifier().fit(table[["signal", "noise"]], table["kind"])
    for part in "train", "test":
        table.to_csv(tmp_path / f"{part}.csv", index=False)
    scores, _ = found(model, data=tmp_path)
    assert scores["as_given"] == {"score": 1.0, "inputs": 40}
    assert scores["cross_validation"]["score"] == 1.0


def test_bags_are_cross_validated_whole(monkeypatch):
    monkeypatch.setattr("tritlab.analysis.study._SHARES", (1 / 4, 1 / 2, 1))
    films = synthetic_films(3)
    data = films.bags, films.labels
    scores, growth = found(FingerprintClassifier(LEVEL, rule="thesis").fit(*data), data=data)
    assert scores["cross_validation"]["inputs"] == 12
    assert [point["size"] for point in growth["n"]["points"]] == [1, 2, 3]


def test_a_mistake_is_named(digits, program):
    x, y = digits
    model = linear_model.RidgeClassifier().fit(x, y)
    for subject, options, message in [
        (model, {"data": x}, "must be a pair"),
        (model, {"data": (x, y[:5])}, "200 inputs and 5 labels"),
        (model, {"data": (x[:6], y[:6])}, "needs 10 inputs"),
        (model, {"fit": print}, "needs data"),
        (decomposition.PCA(2).fit(x), {"data": digits}, "neither classifies nor regresses"),
        (program, {"data": (x[:, :5], y)}, "shape"),
        (program, {"data": (x, y.astype(str))}, "labels are text"),
    ]:
        with pytest.raises(tritlab.Error, match=message):
            analyze(subject, **options)
