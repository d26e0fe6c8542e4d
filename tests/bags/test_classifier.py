import numpy as np
import pandas as pd
import pytest
from scipy.stats import multivariate_normal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import LinearSVC

from tritlab import Error, store
from tritlab.bags import FingerprintClassifier, SummaryClassifier, VoteClassifier, clouds
from tritlab.bags.example import synthetic_films
from tritlab.bags.gaussian import Gaussian, find_gaps

both_rules = pytest.mark.parametrize("rule", ["blend", "thesis"])


def normal_bags(centres, each=6, rows=8, seed=0):
    random = np.random.default_rng(seed)
    labels = np.repeat(np.arange(len(centres)), each)
    bags = [pd.DataFrame(random.normal(centres[label], size=(rows, len(centres[0])))) for label in labels]
    return [bag.add_prefix("x") for bag in bags], labels


@pytest.fixture(scope="module")
def model(films):
    return FingerprintClassifier("format").fit(films.bags, films.labels)


@pytest.mark.parametrize(
    ("estimator", "grid"),
    [
        (FingerprintClassifier(), {"rule": ["blend", "thesis"]}),
        (VoteClassifier(KNeighborsClassifier()), {"estimator__n_neighbors": [1, 3]}),
        (SummaryClassifier(LinearSVC()), {"estimator__C": [0.1, 1]}),
    ],
)
def test_scikit_learn_can_clone_cross_validate_and_search(estimator, grid):
    bags, labels = normal_bags([[0, 0], [3, 0]], each=4)
    assert clone(estimator).get_params().keys() == estimator.get_params().keys()
    assert cross_val_score(estimator, bags, labels, cv=2).tolist() == [1, 1]
    assert GridSearchCV(estimator, grid, cv=2).fit(bags, labels).score(bags, labels) == 1
    with pytest.raises(NotFittedError, match="Call fit"):
        estimator.predict(bags)


def test_a_vote_follows_most_rows_and_a_summary_their_mean():
    training = [pd.DataFrame({"x": [0.0, 0.1]}), pd.DataFrame({"x": [10.0, 10.1]})], ["low", "high"]
    bag = [pd.DataFrame({"x": [0.0, 0.0, 100.0]})]
    vote = VoteClassifier(KNeighborsClassifier(1)).fit(*training)
    np.testing.assert_allclose(vote.predict_proba(bag), [[1 / 3, 2 / 3]])
    assert vote.predict(bag).tolist() == ["low"]
    assert SummaryClassifier(KNeighborsClassifier(1)).fit(*training).predict(bag).tolist() == ["high"]


@pytest.mark.parametrize("estimator", [FingerprintClassifier, VoteClassifier, SummaryClassifier])
def test_classes_that_differ_only_within_levels_are_told_apart(estimator):
    bags, labels = normal_bags([[0], [0]])
    bags = [
        bag.assign(q=["a", "b"] * 4, r=1, x0=bag["x0"] + np.roll([9, 0] * 4, label))
        for bag, label in zip(bags, labels, strict=True)
    ]
    assert estimator(level=["q", "r"]).fit(bags[::2], labels[::2]).score(bags[1::2], labels[1::2]) == 1


def test_probabilities_are_about_as_sure_as_they_are_right():
    centres = [[0, 0], [0.5, 0]]
    bags, labels = normal_bags(centres, each=150, seed=1)
    probabilities = FingerprintClassifier().fit(*normal_bags(centres, each=60)).predict_proba(bags)
    right = np.mean(probabilities.argmax(axis=1) == labels)
    assert 0.68 < right < 0.84  # The best possible is Φ(0.25 √8) = 0.76.
    assert probabilities.max(axis=1).mean() == pytest.approx(right, abs=0.07)


def test_the_default_sees_a_shape_that_mean_and_covariance_miss():
    bags, labels = normal_bags([[0], [0]], each=16, rows=60)
    bags = [
        0.95 * np.sign(bag) + 0.3 * bag[::-1].to_numpy() if label else bag
        for bag, label in zip(bags, labels, strict=True)
    ]
    bags = [(bag - bag.mean()) / bag.std() for bag in bags]
    assert FingerprintClassifier().fit(bags[::2], labels[::2]).score(bags[1::2], labels[1::2]) == 1


def test_a_widely_spread_class_does_not_attract_every_bag():
    bags, labels = normal_bags([[0] * 3] * 2)
    bags = [bag * (1 + 9 * label) for bag, label in zip(bags, labels, strict=True)]
    assert FingerprintClassifier().fit(bags[::2], labels[::2]).score(bags[1::2], labels[1::2]) == 1


@both_rules
@pytest.mark.parametrize(
    "change",
    [
        lambda bag: bag.assign(gloss_gu=bag["gloss_gu"] * 1e6, tensile_mpa=bag["tensile_mpa"] * 1e-4 + 1),
        lambda bag: bag.sample(frac=1, random_state=0),
        lambda bag: bag.iloc[:, ::-1],
        lambda bag: bag.assign(constant=0.1, blank=np.nan),
        lambda bag: bag.convert_dtypes(),
    ],
    ids=["units", "row order", "column order", "constant and blank columns", "nullable types"],
)
def test_what_carries_no_information_changes_nothing(films, rule, change):
    def probabilities(bags):
        return FingerprintClassifier("format", rule=rule, theta=0).fit(bags[::2], films.labels[::2]).predict_proba(bags)

    np.testing.assert_allclose(probabilities([change(bag) for bag in films.bags]), probabilities(films.bags), atol=1e-3)


def test_the_size_of_blocks_changes_nothing(model, films, monkeypatch):
    expected = model.predict_proba(films.bags)
    monkeypatch.setattr(clouds, "_BLOCK_ROWS", 23)
    monkeypatch.setattr(clouds, "_BATCH_CELLS", 100)
    np.testing.assert_allclose(
        clone(model).fit(films.bags, films.labels).predict_proba(films.bags), expected, atol=1e-4
    )


@both_rules
def test_a_point_off_a_flat_class_is_far_from_it(rule):
    # A pseudo-inverse puts (103, -96) at distance 0 from the line.
    line, blob = np.array([(1, 2), (3, 4), (5, 6)]), np.array([(60, -60), (90, -50), (70, -90), (50, -70)])
    model = FingerprintClassifier(rule=rule).fit([line, blob], ["line", "blob"])
    assert model.predict([[(103, -96)], [(2, 3)]]).tolist() == ["blob", "line"]


@both_rules
@pytest.mark.parametrize(("columns", "rows"), [(60, 3), (2, 1), (1, 5)])
def test_few_rows_and_any_number_of_columns(rule, columns, rows):
    centres = [[0] * columns, [8] * columns]
    model = FingerprintClassifier(rule=rule).fit(*normal_bags(centres, rows=rows))
    assert model.score(*normal_bags(centres, rows=rows, seed=1)) == 1


@pytest.mark.parametrize(
    "estimator", [FingerprintClassifier(), FingerprintClassifier(rule="thesis"), SummaryClassifier()]
)
def test_empty_cells_and_levels_missing_from_a_class_or_a_bag(estimator):
    bags, labels = normal_bags([[0, 0, 0], [6, 6, 6]], each=8, rows=12)
    random = np.random.default_rng(0)
    bags = [bag.mask(random.random(bag.shape) < 0.2).assign(q=["a", 1, None] * 4) for bag in bags]
    bags = [bag[bag["q"] != "a"].assign(x2=np.nan) if label else bag for bag, label in zip(bags, labels, strict=True)]
    model = clone(estimator).set_params(level="q").fit(bags[::2], labels[::2])
    assert model.score(bags[1::2], labels[1::2]) == 1
    if isinstance(model, FingerprintClassifier):
        assert model.predict([bags[1][bags[1]["q"] == "a"]]).tolist() == [0]


def test_an_empty_cell_is_marginalised_exactly():
    random = np.random.default_rng(0)
    root = random.normal(size=(4, 4))
    covariance, rows = root @ root.T + np.eye(4), random.normal(size=(3, 4))
    rows[0, 1] = rows[1, 0] = rows[1, 3] = np.nan
    squared, log_volume = Gaussian(np.ones(4), covariance).measure(rows, find_gaps(rows))
    for row, density in zip(rows, -squared / 2 - log_volume, strict=True):
        seen = ~np.isnan(row)
        marginal = multivariate_normal(np.ones(seen.sum()), covariance[np.ix_(seen, seen)])
        assert density - seen.sum() / 2 * np.log(2 * np.pi) == pytest.approx(marginal.logpdf(row[seen]))


def test_a_level_that_only_one_class_has_speaks_for_it():
    bags, labels = normal_bags([[0], [0]])
    bags = [bag.assign(q=label) for bag, label in zip(bags, labels, strict=True)]
    assert FingerprintClassifier("q").fit(bags, labels).predict([bags[0].assign(q=1.0)]).tolist() == [1]


def test_a_new_level_is_named_and_a_bag_of_nothing_else_is_strange(model, films):
    with pytest.warns(UserWarning, match="level 'tray' do not count|is a guess") as caught:
        assert model.typicality([films.bags[0].assign(format="tray")]).tolist() == [1 / 25]
    assert len(caught) == 2


@both_rules
def test_none_of_these_keeps_its_rate_and_catches_strangers(rule):
    centres = [[0, 0], [4, 0]]
    model = FingerprintClassifier(rule=rule, false_alarm=0.1).fit(*normal_bags(centres, each=100))
    assert np.mean(model.predict(normal_bags(centres, each=250, seed=1)[0]) == -1) == pytest.approx(0.1, abs=0.05)
    assert set(model.predict(normal_bags([[2, 0], [0, 4], [1e9, 0]], seed=2)[0])) == {-1}


def test_none_of_these_is_refused_where_the_rate_cannot_be_kept(films):
    model = FingerprintClassifier("format", false_alarm=0.05).fit(films.bags, films.labels)
    stranger = [films.bags[0].assign(gloss_gu=0)]
    assert model.predict(stranger).tolist() == ["none of these"]
    assert model.set_params(none_label=0).predict(stranger).tolist() == [0]
    with pytest.raises(Error, match="'virgin' is a class"):
        model.set_params(none_label="virgin").predict(stranger)
    with pytest.raises(Error, match=r"needs 99 training bags .* there were 24"):
        model.set_params(false_alarm=0.01, none_label=None).predict(stranger)


@pytest.mark.parametrize(
    ("rule", "difference"),
    [("blend", lambda x: x + 2), ("blend", lambda x: x * 4), ("thesis", lambda x: x + 2)],
    ids=["mean", "spread", "the thesis' rule"],
)
def test_an_explanation_finds_the_level_and_column_and_adds_up(rule, difference):
    bags, labels = normal_bags([[0] * 4] * 2, each=9, rows=40)
    bags = [bag.assign(q=["a", "b"] * 20) for bag in bags]
    for bag in bags[9:]:
        bag["x2"] = bag["x2"].where(bag["q"] == "a", difference(bag["x2"]))
    bags[-1].loc[3, "x0"] = np.nan
    model = FingerprintClassifier("q", rule=rule, theta=0).fit(bags[1:-1], labels[1:-1])
    for bag, label in [(bags[0], 0), (bags[-1], 1)]:
        table, shares = model.explain(bag), model.predict_proba([bag])[0]
        assert table.attrs == {"label": label, "rival": 1 - label}
        assert table["evidence"].sum() == pytest.approx(np.log(shares[label] / shares[1 - label]), abs=1e-3)
        top = table.dropna().iloc[0]
        assert (top["level"], top["column"]) == ("b", "x2")
        assert top["bag_mean"] == pytest.approx(bag.loc[bag["q"] == "b", "x2"].mean())


@both_rules
def test_a_saved_model_answers_alike(films, new_films, rule, tmp_path):
    model = FingerprintClassifier(["format"], rule=rule, false_alarm=np.float64(0.1)).fit(films.bags, films.labels)
    model.save(tmp_path / "model")
    loaded = FingerprintClassifier.load(tmp_path / "model")
    assert loaded.get_params() == model.get_params()
    np.testing.assert_array_equal(loaded.predict(new_films.bags), model.predict(new_films.bags))
    np.testing.assert_allclose(loaded.predict_proba(new_films.bags), model.predict_proba(new_films.bags), atol=1e-9)


@pytest.mark.parametrize(("version", "message"), [(1, "not a valid fingerprint model"), (99, "Upgrade tritlab")])
def test_an_incomplete_or_newer_model_is_refused(tmp_path, version, message):
    store.save(tmp_path / "model", "fingerprint model", version, {}, {})
    with pytest.raises(Error, match=message):
        FingerprintClassifier.load(tmp_path / "model")


A, B = synthetic_films(1).bags[:2]


@pytest.mark.parametrize(
    ("settings", "bags", "labels", "message"),
    [
        ({}, A, [0], r"write \[bag\]"),
        ({}, [], [], "list of bags is empty"),
        ({}, [A, B[:0]], [0, 1], "bag 1 has no rows"),
        ({}, [A, B], [0], "one label for each bag"),
        ({}, [A, B], ["a", None], "bag 1 has no label"),
        ({}, [A, B], ["a", 1], "mix text and numbers"),
        ({}, [A, B.drop(columns="gloss_gu")], [0, 1], "bag 1 has no column 'gloss_gu'"),
        ({}, [A, B.assign(gloss_gu=np.inf)], [0, 1], "bag 1, row 0, column 'gloss_gu': inf is not a finite"),
        ({}, [A, pd.concat([B, B], axis=1)], [0, 1], "two columns named"),
        ({}, [A[:1], A[:1]], [0, 1], "no column varies"),
        ({"level": None}, [A, B], [0, 1], r"bag 0, row 0, column 'format': '\w+' .* name it as a level"),
        ({"level": "shape"}, [A, B], [0, 1], "no column 'shape'"),
        ({"rule": "tesis"}, [A, B], [0, 1], "Did you mean 'thesis'"),
        ({"false_alarm": 5}, [A, B], [0, 1], "between 0 and 1"),
        ({"theta": -1}, [A, B], [0, 1], "theta"),
        ({"n_components": 0}, [A, B], [0, 1], "n_components"),
    ],
)
def test_a_mistake_is_named(settings, bags, labels, message):
    with pytest.raises(Error, match=message):
        FingerprintClassifier(**{"level": "format"} | settings).fit(bags, labels)
