"""Counting linear models, support vector machines, neighbours, perceptrons and Bayes' classifiers."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import cluster, discriminant_analysis, linear_model, naive_bayes, neighbors, neural_network, svm
from sklearn.base import is_classifier
from sklearn.kernel_ridge import KernelRidge

from tritlab.analysis import families
from tritlab.analysis.costs import Cost, Count, dot_steps, reduction_steps
from tritlab.analysis.counters.pieces import affine, choice, distances, piece
from tritlab.analysis.registry import counts

# Every class there predicts by its `coef_`, but for the one that wraps another.
_LINEAR = [
    cls
    for name in linear_model.__all__
    if isinstance(cls := getattr(linear_model, name), type) and hasattr(cls, "predict") and "RANSAC" not in name
]
#: The operations that a kernel adds to its dot product or distance.
_KERNELS = {"linear": 0, "poly": 3, "polynomial": 3, "sigmoid": 3, "rbf": 2}


@counts(families.LINEAR, *_LINEAR, svm.LinearSVC, svm.LinearSVR, discriminant_analysis.LinearDiscriminantAnalysis)
def _linear(model: Any, _: Any) -> Iterator[Cost]:
    inputs = model.coef_.shape[-1]
    outputs, biased = math.prod(model.coef_.shape) // inputs, getattr(model, "fit_intercept", True)
    cost = affine("weights", inputs, outputs, biased=biased, like=model.coef_)
    if sparse.issparse(model.coef_):  # after `sparsify`, with an index for each weight that is left
        kept = model.coef_.nnz + outputs * biased
        cost = replace(cost, macs=model.coef_.nnz, parameters=kept, weight_bytes=12 * kept, read_bytes=0)
    yield cost
    if is_classifier(model):
        yield choice(outputs)
    elif isinstance(model, linear_model.PoissonRegressor | linear_model.GammaRegressor | linear_model.TweedieRegressor):
        yield piece("link", outputs, outputs, other_operations=outputs, steps=1)


def kernel(name: object, inputs: int, points: int) -> Cost:
    """Return a kernel between the input and each of some stored points."""
    if name == "rbf":
        return distances("kernel", inputs, points, after=_KERNELS["rbf"])
    if isinstance(name, str) and name in _KERNELS:
        cost, more = affine("kernel", inputs, points, biased=False), _KERNELS[name]
        return replace(cost, other_operations=more * points, steps=cost.steps + more)
    label = name if isinstance(name, str) else getattr(name, "__name__", type(name).__name__)
    stored = 0 if name == "precomputed" else inputs * points
    return piece("kernel", inputs, points, parameters=stored, uncounted=(f"the kernel {label}",))


@counts(families.KERNEL, svm.SVC, svm.NuSVC, svm.SVR, svm.NuSVR, svm.OneClassSVM)
def _support_vectors(model: Any, _: Any) -> Iterator[Cost]:
    vectors, machines = len(model.support_), len(model.intercept_)
    yield kernel(model.kernel, model.shape_fit_[-1], vectors)
    # One machine for each pair of classes sums over the support vectors of those two.
    longest = int(np.sort(model.n_support_)[-2:].sum()) if is_classifier(model) else vectors
    coefficients = math.prod(model.dual_coef_.shape)
    sums = {"macs": coefficients, "other_operations": machines, "steps": dot_steps(longest) + 1}
    yield piece("decision", vectors, machines, parameters=coefficients + machines, **sums)
    if is_classifier(model) and (classes := len(model.classes_)) > 2:
        steps = 1 + reduction_steps(classes - 1)
        yield piece("votes", machines, classes, comparisons=machines, other_operations=machines, steps=steps)
        yield choice(classes)
    elif not isinstance(model, svm.SVR | svm.NuSVR):
        yield choice(1)


@counts(families.KERNEL, KernelRidge)
def _kernel_ridge(model: Any, _: Any) -> Iterator[Cost]:
    points = len(model.dual_coef_)
    yield kernel(model.kernel, model.n_features_in_, points)
    yield affine("decision", points, model.dual_coef_.size // points, biased=False)


@counts(
    families.NEIGHBOURS,
    neighbors.KNeighborsClassifier,
    neighbors.KNeighborsRegressor,
    neighbors.RadiusNeighborsClassifier,
    neighbors.RadiusNeighborsRegressor,
)
def _neighbours(model: Any, _: Any) -> Iterator[Cost]:
    """A search tree can skip points, but in the worst case meets them all."""
    inputs, points, metric = model.n_features_in_, model.n_samples_fit_, model.effective_metric_
    search: dict[str, Any] = {"like": getattr(model, "_fit_X", None)}
    search["branching"] = getattr(model, "_fit_method", "") != "brute"
    if metric in ("euclidean", "l2", "sqeuclidean", "cosine"):
        yield distances("distances", inputs, points, **search)
    elif metric in ("manhattan", "l1", "cityblock", "chebyshev", "minkowski"):
        per_term = 4 if metric == "minkowski" else 3
        work = {"other_operations": per_term * inputs * points, "steps": dot_steps(inputs) + 1}
        yield piece("distances", inputs, points, parameters=inputs * points, **work, **search)
    else:
        missing = (f"the metric {getattr(metric, '__name__', metric)}",)
        yield piece("distances", inputs, points, parameters=inputs * points, uncounted=missing, **search)
    # A heap of the nearest: each point meets its top, and at worst sinks through it.
    kept = getattr(model, "n_neighbors", None) or points
    sinking = reduction_steps(kept) if getattr(model, "n_neighbors", None) else 0
    steps = reduction_steps(points) * (1 + sinking)
    yield piece("nearest", points, kept, comparisons=points * (1 + sinking), steps=steps, branching=True)
    unknown = ("the function of weights",) if callable(model.weights) else ()
    work = {"other_operations": kept * (1 if model.weights == "uniform" else 3), "steps": dot_steps(kept)}
    yield piece("votes", kept, 1, parameters=points, read_bytes=8 * kept, uncounted=unknown, **work)
    if is_classifier(model):
        yield choice(len(model.classes_))


@counts(families.CENTRES, cluster.KMeans, cluster.MiniBatchKMeans, neighbors.NearestCentroid)
def _centres(model: Any, _: Any) -> Iterator[Cost]:
    centres = model.centroids_ if is_classifier(model) else model.cluster_centers_
    yield distances("distances", centres.shape[1], len(centres), like=centres)
    yield choice(len(centres))


@counts(families.NETWORK, neural_network.MLPClassifier, neural_network.MLPRegressor)
def _perceptron(model: Any, _: Any) -> Count:
    layers = []
    for index, weights in enumerate(model.coefs_, start=1):
        inputs, outputs = weights.shape
        cost = affine(f"layer {index}", inputs, outputs, like=weights)
        if index < len(model.coefs_) and model.activation != "identity":
            number = "comparisons" if model.activation == "relu" else "other_operations"
            cost = replace(cost, steps=cost.steps + 1, **{number: getattr(cost, number) + outputs})
        layers.append(cost)
    # The softmax keeps the order of the scores, so a prediction can do without it.
    if is_classifier(model):
        layers.append(choice(model.n_outputs_))
    is_flat = model.activation == "identity" or len(model.coefs_) == 1
    return Count.in_turn(layers, families.LINEAR if is_flat else families.NETWORK)


@counts(families.LINEAR, naive_bayes.MultinomialNB, naive_bayes.ComplementNB, naive_bayes.BernoulliNB)
def _counting_bayes(model: Any, _: Any) -> Iterator[Cost]:
    classes, inputs = model.feature_log_prob_.shape
    if getattr(model, "binarize", None) is not None:
        yield piece("binarise", inputs, inputs, comparisons=inputs, steps=1)
    yield affine("likelihoods", inputs, classes)
    yield choice(classes)


@counts(families.QUADRATIC, naive_bayes.GaussianNB)
def _gaussian_bayes(model: Any, _: Any) -> Iterator[Cost]:
    classes, inputs = model.theta_.shape
    size = model.theta_.size  # each is a difference, its square, and a multiply-add with the precision
    work = {"macs": size, "other_operations": 2 * size + classes, "steps": dot_steps(inputs) + 3}
    yield piece("likelihoods", inputs, classes, like=model.theta_, parameters=2 * size + classes, **work)
    yield choice(classes)


@counts(families.QUADRATIC, discriminant_analysis.QuadraticDiscriminantAnalysis)
def _quadratic(model: Any, _: Any) -> Iterator[Cost]:
    classes, inputs = model.means_.shape
    rotations, axes = sum(each.size for each in model.rotations_), sum(each.size for each in model.scalings_)
    work = {"macs": rotations + axes, "other_operations": model.means_.size + classes}
    stored = rotations + axes + model.means_.size + classes
    yield piece("likelihoods", inputs, classes, parameters=stored, steps=2 * dot_steps(inputs) + 2, **work)
    yield choice(classes)
