"""The first learning machines (section 3.2), as scikit-learn estimators built on the threshold unit."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from tritlab.errors import InputError, unknown
from tritlab.theory.arguments import numbers, positive, whole

_RULES = ("error-correcting", "hebbian")


class _NotFittedError(InputError, NotFittedError):
    """An estimator is used before `fit`."""


def heaviside(score: np.ndarray) -> np.ndarray:
    """Return the threshold unit's output (3.15): 1 where the score is 0 or more, and 0 elsewhere."""
    return (score >= 0).astype(np.float64)


class ThresholdUnits(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """A layer of fixed threshold units, H(x W + b). A pipeline of them is one of PAPA's networks (3.23).

    Args:
        units: how many to draw. Each has random ternary weights, and a threshold between two training examples.
        weights: W, of shape (inputs, units), to set the units by hand instead.
        biases: b, of shape (units,), which must come with `weights`.
        random_state: seeds the draw.

    Attributes:
        weights_: W.
        biases_: b.
    """

    def __init__(
        self,
        units: int = 500,
        *,
        weights: ArrayLike | None = None,
        biases: ArrayLike | None = None,
        random_state: Any = None,
    ) -> None:
        self.units = units
        self.weights = weights
        self.biases = biases
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Draw the units, or check those that were given."""
        with _input_errors():
            x, rng = validate_data(self, X, dtype=np.float64), check_random_state(self.random_state)
        if self.weights is None and self.biases is None:
            self.weights_ = rng.randint(-1, 2, (x.shape[1], whole("units", self.units))).astype(np.float64)
            scores = x[rng.permutation(len(x))[:1000]] @ self.weights_
            self.biases_ = -np.array([_a_gap(np.unique(unit), rng) for unit in scores.T])
        elif self.weights is None or self.biases is None:
            raise InputError("give both weights and biases, or neither.")
        else:
            self.weights_, self.biases_ = numbers("weights", self.weights), numbers("biases", self.biases)
            if self.biases_.ndim != 1 or self.weights_.shape != (x.shape[1], self.biases_.size):
                raise InputError(
                    f"weights must have the shape ({x.shape[1]}, units) and biases (units,), "
                    f"not {self.weights_.shape} and {self.biases_.shape}."
                )
        self._n_features_out = len(self.biases_)
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Return each unit's output, 0 or 1."""
        return heaviside(_new_rows(self, X) @ self.weights_ + self.biases_)


class _ResponseUnits(ClassifierMixin, BaseEstimator):
    """One threshold unit for two classes. For more, one for each class, and the highest score wins."""

    coef_: np.ndarray
    intercept_: np.ndarray
    random_state: Any

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Return the units' scores: of shape (N,) for two classes, and (N, classes) for more."""
        scores = self._seen(_new_rows(self, X)) @ self.coef_.T + self.intercept_
        # A threshold unit fires at 0, while scikit-learn takes only a score above 0 for the second class.
        return scores if scores.shape[1] > 1 else np.where(scores == 0, np.finfo(float).tiny, scores)[:, 0]

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the class of each row."""
        scores = self.decision_function(X)
        return self.classes_[scores.argmax(axis=1) if scores.ndim > 1 else heaviside(scores).astype(int)]

    def _seen(self, x: np.ndarray) -> np.ndarray:
        return x

    def _lesson(self, X: ArrayLike, y: ArrayLike) -> tuple[np.ndarray, np.ndarray, np.random.RandomState]:
        """Return the rows, for each row and class whether it is of that class, and the random state."""
        with _input_errors():
            x, labels = validate_data(self, X, y, dtype=np.float64)
            check_classification_targets(labels)
            rng = check_random_state(self.random_state)
        self.classes_ = np.unique(labels)
        if len(self.classes_) < 2:
            raise InputError("there is only one class to learn. Give examples of two or more.")
        return x, labels[:, None] == self.classes_, rng

    def _keep(self, weights: np.ndarray) -> Self:
        self.coef_, self.intercept_ = weights[:, :-1], weights[:, -1]
        return self


class Perceptron(_ResponseUnits):
    """Rosenblatt's perceptron: fixed random association units, and response units that learn.

    Args:
        units: the number of association units. With 0, the response units see the inputs themselves.
        rule: "error-correcting" (3.20) adds `rate * y * x` after each wrong response, and stops once there is none.
            "hebbian" (3.17) has no teacher: each association unit feeds one response unit, and the active ones that
            feed the winner grow by `rate`. The labels only name the responses afterwards.
        rate: the size of an update.
        epochs: the most passes over the examples.
        random_state: seeds the units and the examples' order.

    Attributes:
        association_: the `ThresholdUnits`, or None.
        coef_: the weights of the response units.
        intercept_: their biases.
        n_iter_: the passes made.
    """

    def __init__(
        self,
        units: int = 500,
        *,
        rule: str = "error-correcting",
        rate: float = 0.01,
        epochs: int = 50,
        random_state: Any = None,
    ) -> None:
        self.units = units
        self.rule = rule
        self.rate = rate
        self.epochs = epochs
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Draw the association units, and train the response units one example at a time."""
        if self.rule not in _RULES:
            raise unknown("rule", self.rule, _RULES)
        rate, epochs = positive("rate", self.rate), whole("epochs", self.epochs)
        x, member, rng = self._lesson(X, y)
        self.association_ = None
        if whole("units", self.units, 0):
            self.association_ = ThresholdUnits(self.units, random_state=rng).set_output(transform="default").fit(x)
        learn = _self_organise if self.rule == "hebbian" else _correct_errors
        weights, self.n_iter_ = learn(self._seen(x), member, rate, epochs, rng)
        return self._keep(weights)

    def _seen(self, x: np.ndarray) -> np.ndarray:
        return x if self.association_ is None else self.association_.transform(x)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = self.rule == "hebbian"
        return tags


class Adaline(_ResponseUnits):
    """Widrow and Hoff's ADALINE: a threshold unit whose score descends the squared error (3.22) to targets of ±1.

    Args:
        rate: the share of an example's error that its update removes, below 2. The original machine's is 1.
        epochs: the passes over the examples.
        random_state: seeds their order.

    Attributes:
        coef_: the weights of the units.
        intercept_: their biases.
    """

    def __init__(self, *, rate: float = 0.05, epochs: int = 50, random_state: Any = None) -> None:
        self.rate = rate
        self.epochs = epochs
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Train one example at a time."""
        if positive("rate", self.rate) >= 2:
            raise InputError(f"rate must be below 2, or each update overshoots more than it mends, not {self.rate}.")
        x, member, rng = self._lesson(X, y)
        x, targets = _with_bias(x), 2 * _wanted(member) - 1
        steps = self.rate * x / (x**2).sum(axis=1, keepdims=True)
        weights = np.zeros((targets.shape[1], x.shape[1]))
        for _ in range(whole("epochs", self.epochs)):
            for row in rng.permutation(len(x)):
                weights += (targets[row] - weights @ x[row])[:, None] * steps[row]
        return self._keep(weights)


def _correct_errors(
    x: np.ndarray, member: np.ndarray, rate: float, epochs: int, rng: np.random.RandomState
) -> tuple[np.ndarray, int]:
    x, wanted = _with_bias(x), _wanted(member)
    # Counting in units of the rate keeps the weights whole numbers, so that a tie is a tie.
    counts = np.zeros((wanted.shape[1], x.shape[1]))
    for epoch in range(1, epochs + 1):
        erred = False
        for row in rng.permutation(len(x)):
            if (error := wanted[row] - heaviside(counts @ x[row])).any():
                counts += error[:, None] * x[row]
                erred = True
        if not erred:
            return rate * counts, epoch
    return rate * counts, epochs


def _self_organise(
    x: np.ndarray, member: np.ndarray, rate: float, epochs: int, rng: np.random.RandomState
) -> tuple[np.ndarray, int]:
    from scipy.optimize import linear_sum_assignment

    responses = np.arange(member.shape[1])[:, None]
    links = rng.permutation(x.shape[1]) % len(responses) == responses
    values = np.ones(x.shape[1])
    for _ in range(epochs):
        for row in rng.permutation(len(x)):
            values += rate * x[row] * links[(links @ (values * x[row])).argmax()]
    weights = links * values
    won = (x @ weights.T).argmax(axis=1) == responses
    weights = weights[linear_sum_assignment((won.astype(int) @ member).T, maximize=True)[1]]
    weights = np.diff(weights, axis=0) if len(weights) == 2 else weights
    return np.c_[weights, np.zeros(len(weights))], epochs


def _wanted(member: np.ndarray) -> np.ndarray:
    """Return each unit's target. Two classes share one unit, which fires for the second."""
    return (member[:, 1:] if member.shape[1] == 2 else member).astype(np.float64)


def _with_bias(x: np.ndarray) -> np.ndarray:
    return np.c_[x, np.ones(len(x))]


def _a_gap(scores: np.ndarray, rng: np.random.RandomState) -> float:
    """Return the middle of a random gap between sorted scores, where rounding cannot flip the unit."""
    at = rng.randint(max(1, len(scores) - 1))
    return float(scores[at : at + 2].mean())


def _new_rows(estimator: BaseEstimator, X: ArrayLike) -> np.ndarray:
    with _input_errors():
        check_is_fitted(estimator)
        rows: np.ndarray = validate_data(estimator, X, dtype=np.float64, reset=False)
    return rows


@contextmanager
def _input_errors() -> Iterator[None]:
    try:
        yield
    except NotFittedError as error:
        raise _NotFittedError(str(error)) from error
    except ValueError as error:
        raise InputError(str(error)) from error
