"""From scores to probabilities and to "none of these", both learnt on bags held out of the training set."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from tritlab.bags.rule import Scores

_PRIOR_WIDTH = 1.5  # The deviation of a weight's logarithm from the rule's prior.


def inner_folds(labels: np.ndarray) -> np.ndarray:
    """Deal the bags of each class in turn into ten folds, or five where a model would hardly miss a fifth."""
    folds = np.empty(len(labels), int)
    folds[np.argsort(labels, kind="stable")] = np.arange(len(labels)) % (10 if len(labels) < 500 else 5)
    return folds


@dataclass(frozen=True)
class Calibration:
    """The weights of the evidence, and the strangeness of bags that are known to belong."""

    log_prior: np.ndarray  # (classes,)
    weights: np.ndarray  # (terms of evidence,)
    sign_weights: np.ndarray  # (terms of strangeness,)
    known: np.ndarray  # (held-out bags,), ascending

    @classmethod
    def fit(
        cls, held_out: Scores, labels: np.ndarray, log_prior: np.ndarray, prior: tuple[float, ...]
    ) -> "Calibration":
        """Learn from each bag whose class still had a bag to compare it with."""
        usable = (np.bincount(labels)[labels] > 1) & (held_out.weight[np.arange(len(labels)), labels] > 0)
        scores = Scores(held_out.weight[usable], held_out.evidence[usable], held_out.strangeness[usable])
        if not usable.any():
            return cls(log_prior, np.array(prior), np.ones(scores.strangeness.shape[-1]), np.empty(0))
        weights = _weigh(scores, labels[usable], log_prior, np.log(prior))
        nearest = _logits(scores, log_prior, weights).argmax(axis=1)
        signs = scores.strangeness[np.arange(len(nearest)), nearest]
        sign_weights = 1 / (signs.std(axis=0) + 1e-3)
        return cls(log_prior, weights, sign_weights, np.sort(signs @ sign_weights))

    def logits(self, scores: Scores) -> np.ndarray:
        """Return the log probability of each bag's classes, up to a constant."""
        return _logits(scores, self.log_prior, self.weights)

    def typicality(self, scores: Scores) -> np.ndarray:
        """Return each bag's conformal p-value: the share of known bags, itself included, that are as strange."""
        at = np.arange(len(scores.weight)), self.logits(scores).argmax(axis=1)
        strangeness = np.where(scores.weight[at] > 0, scores.strangeness[at] @ self.sign_weights, np.inf)
        return (len(self.known) - np.searchsorted(self.known, strangeness) + 1) / (len(self.known) + 1)


def _logits(scores: Scores, log_prior: np.ndarray, weights: np.ndarray) -> np.ndarray:
    # A class that could not be compared is ruled out, unless all are.
    possible = (scores.weight > 0) | ~scores.weight.any(axis=1, keepdims=True)
    return np.where(possible, log_prior + scores.evidence @ weights, -np.inf)


def _weigh(scores: Scores, labels: np.ndarray, log_prior: np.ndarray, start: np.ndarray) -> np.ndarray:
    """Return the most probable positive weights, given the held-out bags and a log-normal prior around `start`."""
    at = np.arange(len(labels)), labels
    # One label in n + 2 is taken to be beyond any model, so that a mislabelled bag cannot flatten all probabilities.
    slip = 1 / (len(labels) + 2)

    def loss(log_weights: np.ndarray) -> tuple[float, np.ndarray]:
        weights = np.exp(log_weights)
        probabilities = np.exp(log_softmax(_logits(scores, log_prior, weights), axis=1))
        right = (1 - slip) * probabilities[at]
        likelihood = right + slip / len(log_prior)
        surplus = scores.evidence[at] - np.einsum("bc,bct->bt", probabilities, scores.evidence)
        pull = (log_weights - start) / _PRIOR_WIDTH
        return pull @ pull / 2 - np.log(likelihood).sum(), pull / _PRIOR_WIDTH - weights * (
            right / likelihood @ surplus
        )

    # The loss is flat wherever all probabilities are 0 or 1, so the search starts from the best common scale.
    first = min((start - shift for shift in range(0, 20, 2)), key=lambda point: loss(point)[0])
    return np.exp(minimize(loss, first, jac=True, method="L-BFGS-B", bounds=[(-30, 10)] * len(start)).x)
