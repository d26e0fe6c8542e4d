"""Counting the usual first stages of a pipeline."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn import decomposition, impute, kernel_approximation, preprocessing, random_projection
from sklearn.feature_selection import SelectorMixin

from tritlab.analysis.costs import Cost, dot_steps, reduction_steps
from tritlab.analysis.counters.pieces import affine, piece
from tritlab.analysis.counters.predictors import kernel
from tritlab.analysis.families import TRANSFORM
from tritlab.analysis.registry import counts


def _by_column(model: Any, passes: int, comparisons: int = 0) -> list[Cost]:
    size = model.n_features_in_
    work = {"other_operations": passes * size, "comparisons": comparisons * size, "steps": passes + bool(comparisons)}
    return [piece("", size, size, parameters=passes * size, **work)]


@counts(TRANSFORM, preprocessing.StandardScaler)
def _standard(model: Any, _: Any) -> list[Cost]:
    return _by_column(model, model.with_mean + model.with_std)


@counts(TRANSFORM, preprocessing.RobustScaler)
def _robust(model: Any, _: Any) -> list[Cost]:
    return _by_column(model, model.with_centering + model.with_scaling)


@counts(TRANSFORM, preprocessing.MinMaxScaler, preprocessing.MaxAbsScaler)
def _ranged(model: Any, _: Any) -> list[Cost]:
    passes = 2 if isinstance(model, preprocessing.MinMaxScaler) else 1
    return _by_column(model, passes, comparisons=2 if getattr(model, "clip", False) else 0)


@counts(TRANSFORM, preprocessing.Binarizer)
def _binarised(model: Any, _: Any) -> list[Cost]:
    return _by_column(model, 0, 1)


@counts(TRANSFORM, preprocessing.Normalizer)
def _normalised(model: Any, _: Any) -> list[Cost]:
    size = model.n_features_in_
    return [piece("", size, size, other_operations=3 * size, steps=dot_steps(size) + 2)]


@counts(TRANSFORM, impute.SimpleImputer)
def _imputed(model: Any, _: Any) -> list[Cost]:
    size = model.n_features_in_
    return [piece("", size, len(model.get_feature_names_out()), comparisons=size, steps=1, parameters=size)]


@counts(TRANSFORM, preprocessing.OneHotEncoder, preprocessing.OrdinalEncoder)
def _encoded(model: Any, _: Any) -> list[Cost]:
    """Each cell is looked up among its column's sorted categories."""
    searches = [reduction_steps(len(each) + 1) for each in model.categories_]
    work = {"comparisons": sum(searches), "steps": max(searches), "parameters": sum(map(len, model.categories_))}
    return [piece("", model.n_features_in_, len(model.get_feature_names_out()), branching=True, **work)]


@counts(TRANSFORM, preprocessing.PolynomialFeatures)
def _polynomial(model: Any, _: Any) -> list[Cost]:
    """Each monomial is one product of two of lower degree."""
    degrees = model.powers_.sum(axis=1)
    work = {"other_operations": np.count_nonzero(degrees > 1), "steps": reduction_steps(degrees.max())}
    return [piece("", model.n_features_in_, len(degrees), **work)]


@counts(TRANSFORM, SelectorMixin)
def _selected(model: Any, _: Any) -> list[Cost]:
    kept = int(model.get_support().sum())
    if hasattr(model, "predict"):  # as RFE can, with the estimator inside it
        return [
            piece("", model.n_features_in_, kept, parameters=kept, uncounted=("its own estimator, if it predicts",))
        ]
    return [piece("", model.n_features_in_, kept, parameters=kept)]


@counts(TRANSFORM, preprocessing.FunctionTransformer)
def _function(model: Any, _: Any) -> list[Cost]:
    name = getattr(model.func, "__name__", type(model.func).__name__)
    return [Cost(uncounted=() if model.func is None else (f"the function {name}",))]


@counts(
    TRANSFORM,
    decomposition.PCA,
    decomposition.IncrementalPCA,
    decomposition.TruncatedSVD,
    decomposition.FastICA,
    random_projection.GaussianRandomProjection,
)
def _projected(model: Any, _: Any) -> list[Cost]:
    """The mean folds into a bias, and whitening into the matrix."""
    outputs, inputs = model.components_.shape
    return [affine("", inputs, outputs, biased=hasattr(model, "mean_"), like=model.components_)]


@counts(TRANSFORM, kernel_approximation.RBFSampler)
def _sampled(model: Any, _: Any) -> Iterator[Cost]:
    inputs, outputs = model.random_weights_.shape
    yield affine("projection", inputs, outputs, like=model.random_weights_)
    yield piece("cosine", outputs, outputs, other_operations=2 * outputs, steps=2)


@counts(TRANSFORM, kernel_approximation.Nystroem)
def _landmarks(model: Any, _: Any) -> Iterator[Cost]:
    points, inputs = model.components_.shape
    yield kernel(model.kernel, inputs, points)
    yield affine("whitening", points, points, biased=False)
