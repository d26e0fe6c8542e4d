import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import (
    calibration,
    cluster,
    compose,
    decomposition,
    discriminant_analysis,
    ensemble,
    feature_selection,
    impute,
    kernel_approximation,
    kernel_ridge,
    linear_model,
    model_selection,
    multiclass,
    naive_bayes,
    neighbors,
    neural_network,
    preprocessing,
    svm,
    tree,
)
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.pipeline import make_pipeline, make_union

import tritlab
from tritlab import analyze
from tritlab.analysis import Cost, register
from tritlab.bags import FingerprintClassifier
from tritlab.bags.example import LEVEL, synthetic_films

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def layers_of(model, example=None):
    return {layer.name: layer for layer in analyze(model, example).layers}


def test_a_linear_model_is_one_product_and_a_choice(digits):
    report = analyze(linear_model.RidgeClassifier().fit(*digits))
    assert (report.macs, report.parameters) == (640, 650)
    assert report.steps == (1 + 6) + 1 + 4
    assert (report.layers[0].weight_bytes, report.layers[1].comparisons) == (8 * 650, 9)
    assert analyze(linear_model.LinearRegression(fit_intercept=False).fit(*digits)).steps == 7


def test_sparse_weights_count_only_where_they_are(digits):
    model = linear_model.SGDClassifier(penalty="l1", alpha=0.1, max_iter=5, random_state=0).fit(*digits)
    assert analyze(model.sparsify()).macs == model.coef_.nnz < 640


@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly", "sigmoid"])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_an_svm_is_counted_from_its_support_vectors(digits, kernel, form):
    model = svm.SVC(kernel=kernel).fit(form(digits[0]), digits[1])
    layers, vectors = layers_of(model, form(digits[0])), model.n_support_.sum()
    assert (layers["kernel"].macs, layers["decision"].macs) == (64 * vectors, 9 * vectors)
    assert layers["votes"].comparisons == 45


def test_a_tree_costs_its_deepest_path(digits):
    model = tree.DecisionTreeClassifier(random_state=0).fit(*digits)
    (layer,) = analyze(model).layers
    deepest = model.decision_path(digits[0]).sum(axis=1).max() - 1
    assert (layer.macs, layer.comparisons, layer.steps, layer.branching) == (0, deepest, deepest, True)
    assert layer.read_bytes < layer.weight_bytes


def test_a_forests_trees_add_work_but_not_steps(digits):
    model = ensemble.RandomForestClassifier(8, random_state=0).fit(*digits)
    depths = [member.get_depth() for member in model.estimators_]
    assert layers_of(model)["trees"].comparisons == sum(depths)
    assert analyze(model).steps == max(depths) + (3 + 1) + 4


@pytest.mark.parametrize(
    ("model", "comparisons"),
    [
        (ensemble.GradientBoostingClassifier(n_estimators=2, max_depth=1), 2 * 10 + 9),
        (ensemble.HistGradientBoostingClassifier(max_iter=2, max_depth=1), 2 * 10 + 9),
        (ensemble.GradientBoostingRegressor(n_estimators=3, max_depth=2), 6),
        (ensemble.AdaBoostClassifier(n_estimators=4), 4 + 9),
        (ensemble.BaggingRegressor(tree.DecisionTreeRegressor(max_depth=2), 3, max_features=0.5), 6),
    ],
    ids=lambda value: type(value).__name__,
)
def test_ensembles_count_every_tree(digits, model, comparisons):
    assert sum(layer.comparisons for layer in analyze(model.fit(*digits)).layers) == comparisons


def ridge():
    return linear_model.RidgeClassifier()


@pytest.mark.parametrize(
    ("model", "macs"),
    [
        (neighbors.KNeighborsClassifier(), 200 * 64),
        (neighbors.KNeighborsRegressor(p=1), 0),
        (neighbors.RadiusNeighborsRegressor(100), 200 * 64),
        (neighbors.NearestCentroid(), 640),
        (neural_network.MLPClassifier((7, 5), max_iter=1), 64 * 7 + 35 + 50),
        (svm.LinearSVC(max_iter=5), 640),
        (naive_bayes.GaussianNB(), 640),
        (naive_bayes.BernoulliNB(), 640),
        (discriminant_analysis.LinearDiscriminantAnalysis(), 640),
        (make_pipeline(decomposition.PCA(3), discriminant_analysis.QuadraticDiscriminantAnalysis()), 192 + 120),
        (kernel_ridge.KernelRidge(kernel="rbf"), 200 * 65),
        (cluster.KMeans(3, n_init=1), 192),
        (linear_model.PoissonRegressor(max_iter=2), 64),
        (calibration.CalibratedClassifierCV(ridge(), method="isotonic", cv=2), 1280),
        (multiclass.OneVsRestClassifier(ridge()), 640),
        (model_selection.GridSearchCV(ridge(), {"alpha": [1]}, cv=2), 640),
        (ensemble.VotingClassifier([("a", ridge()), ("b", ridge()), ("c", "drop")]), 1280),
        (ensemble.StackingClassifier([("a", ridge())], ridge(), cv=2), 740),
        (make_pipeline(impute.SimpleImputer(), preprocessing.MinMaxScaler(), "passthrough", ridge()), 640),
        (make_pipeline(feature_selection.SelectKBest(k=4), preprocessing.PolynomialFeatures(), ridge()), 150),
        (make_pipeline(kernel_approximation.Nystroem(n_components=5), preprocessing.Normalizer(), ridge()), 395),
        (make_union(decomposition.TruncatedSVD(2), kernel_approximation.RBFSampler(n_components=3)), 320),
    ],
    ids=lambda value: type(value).__name__ if not isinstance(value, int) else "",
)
def test_each_estimator_is_counted_whole_and_left_as_it_is(digits, model, macs):
    with warnings.catch_warnings(action="ignore"):
        before = pickle.dumps(model.fit(*digits))
    report = analyze(model, digits[0])
    assert (report.macs, report.uncounted) == (macs, [])
    assert report.steps > 0
    assert pickle.dumps(model) == before


def test_a_pipeline_on_a_table_names_its_steps():
    table = pd.DataFrame({"size": np.arange(12.0), "colour": list("rgb") * 4, "spare": 0})
    parts = ("number", preprocessing.StandardScaler(), ["size"]), ("word", preprocessing.OneHotEncoder(), ["colour"])
    model = make_pipeline(compose.ColumnTransformer(parts), ridge()).fit(table, np.arange(12) % 2)
    report = analyze(model, table)
    names = ["columntransformer.number", "columntransformer.word", "ridgeclassifier.weights", "ridgeclassifier.choice"]
    assert [layer.name for layer in report.layers] == names
    assert (report.macs, report.steps) == (4, 2 + 4 + 1)
    unaided = analyze(model, target="cortex-m4").to_dict()["models"][0]
    assert unaided["architectural"]["measured"]["latency_seconds"] is None
    assert "not timed" in unaided["notes"][0]


class Majority(ClassifierMixin, BaseEstimator):
    def fit(self, x, y):
        self.classes_, self.best_ = np.unique(y), np.bincount(y).argmax()
        return self

    def predict(self, x):
        return np.full(len(x), self.best_)


class Fussy(linear_model.RidgeClassifier):
    def predict(self, x):
        return super().predict(np.sqrt(x))


@pytest.mark.parametrize(
    ("model", "operation"),
    [
        (Majority(), "all of Majority, which has no counter"),
        (Fussy(), "Fussy.predict"),
        (svm.SVR(kernel=lambda a, b: a @ b.T), "the kernel <lambda>"),
        (neighbors.KNeighborsClassifier(metric="hamming"), "the metric hamming"),
        (make_pipeline(preprocessing.FunctionTransformer(np.log1p), ridge()), "the function log1p"),
    ],
)
def test_what_cannot_be_counted_is_listed(digits, model, operation):
    assert [what for _, what in analyze(model.fit(*digits), digits[0]).uncounted] == [operation]


def test_an_unknown_model_passes_no_budget_and_shows_no_zero(digits):
    report = analyze(Majority().fit(*digits), digits[0], target="cortex-m4", max_flash="1MB", max_latency="1s")
    assert [(breach.budget, breach.layer_amount) for breach in report.over_budget] == [
        ("flash", None),
        ("latency", None),
    ]
    rows = dict(line.rsplit(None, 1) for line in str(report).splitlines() if line.endswith("?"))
    assert {"parameters", "multiply-adds", "weights", "latency, estimated", "flash, estimated"} <= set(rows)


def test_a_class_plugs_in_alone_and_inside_a_pipeline(digits):
    class Own(Majority):
        pass

    class Plain:
        pass

    @register(Own, space="constants")
    @register(Plain)
    def _(model, x):
        return [Cost("first", macs=x.shape[1], steps=2, parameters=3), Cost("second", comparisons=5, steps=1)]

    model = make_pipeline(decomposition.PCA(4), Own()).fit(*digits)
    report = analyze(model, digits[0], target="cortex-m4")
    assert [(layer.name, layer.macs) for layer in report.layers] == [("pca", 256), ("own.first", 4), ("own.second", 0)]
    assert report.to_dict()["models"][0]["modelling"]["program_space"] == "constants, after a transformation"
    plain = analyze(Plain(), digits[0], target="cortex-m4", max_flash=11)
    assert (plain.macs, plain.steps, plain.over_budget[0].amount) == (64, 3, 12)


@pytest.mark.parametrize(
    ("counter", "message"),
    [
        (lambda *_: 5, "must return a list"),
        (lambda *_: [Cost(macs=-1)], "macs must be a whole number"),
        (lambda *_: [Cost(arithmetic="int4")], "unknown arithmetic"),
    ],
)
def test_a_faulty_counter_is_named(counter, message):
    cls = type("Own", (), {})
    register(cls)(counter)
    with pytest.raises(tritlab.Error, match=message):
        analyze(cls())


def test_fingerprints_cost_in_proportion_to_a_bags_rows():
    films = synthetic_films(4)
    model = FingerprintClassifier(LEVEL).fit(films.bags, films.labels)
    bag = films.bags[0]
    once, twice, thrice = (analyze(model, [pd.concat([bag] * times)]) for times in (1, 2, 3))
    assert thrice.macs - twice.macs == twice.macs - once.macs > len(bag) * 4 * 3 * 3
    assert once.macs == analyze(model, bag).macs > analyze(model).macs
    assert [layer.name for layer in once.layers][:3] == ["level lid", "level pouch", "level sleeve"]
    assert once.uncounted == []
    gap = bag.assign(gloss_gu=bag["gloss_gu"].mask(bag.index == 0))
    assert [what for _, what in analyze(model, gap).uncounted] == ["the linear systems for its empty cells"]
    thesis = FingerprintClassifier(LEVEL, rule="thesis").fit(films.bags, films.labels)
    assert [layer for layer, _ in analyze(thesis, bag).uncounted] == ["tie-break"]
    by_one_row = FingerprintClassifier(LEVEL, rule="multiple-instance").fit(films.bags, films.labels)
    assert analyze(by_one_row, bag).uncounted == []


def test_a_mistake_is_named(digits):
    model = ridge().fit(*digits)
    for arguments, message in [
        ((ridge(),), "is not fitted"),
        ((svm.SVC,), "SVC is a class"),
        ((model, np.zeros((1, 3))), "does not run on the example"),
        ((model, np.zeros(64)), r"Use x\[None\]"),
        ((model, np.zeros((0, 64))), "empty"),
    ]:
        with pytest.raises(tritlab.Error, match=message):
            analyze(*arguments)
