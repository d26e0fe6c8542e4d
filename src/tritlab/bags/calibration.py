"""From scores to probabilities and to "none of these", both learnt on bags held out of the training set."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import betaincinv, log_softmax, softmax

from tritlab.bags.rule import Scores

_PRIOR_WIDTH = 1.5  # The deviation of a weight's logarithm from the rule's prior.
_DOUBT = 0.25  # The chance that the best answers are right less often than a level's trust says.
_LEAST_TRUST = 0.05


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
    #: (levels,): how far, from chance to certainty, held-out bags have shown that answers can go. Format 1 lacks it.
    trust: np.ndarray | None = None

    @classmethod
    def fit(cls, held_out: Scores, labels: np.ndarray, log_prior: np.ndarray, prior: np.ndarray) -> "Calibration":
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

    def with_trust(self, held_out: Scores, labels: np.ndarray, levels: list[np.ndarray]) -> "Calibration":
        """Learn how often the surest answers are right, among the bags that have each level.

        A bag counts only if another of its class has that level too. With none, the spread between bags is unseen.
        """
        probabilities, chance = softmax(self.logits(held_out), axis=1), 1 / len(self.log_prior)
        is_right, trust = probabilities.argmax(axis=1) == labels, []
        for bags in levels:
            tested = bags[np.bincount(labels[bags])[labels[bags]] > 1]
            tested = tested[np.argsort(-probabilities[tested].max(axis=1), kind="stable")]
            surest = [tested[: -(-len(tested) // part)] for part in (1, 2, 4)]
            bound = max(betaincinv(is_right[some].sum() + 1, (~is_right[some]).sum() + 1, _DOUBT) for some in surest)
            shown = (bound - chance) / (1 - chance) if len(tested) and chance < 1 else 0
            trust.append(max(shown, _LEAST_TRUST))
        return replace(self, trust=np.array(trust))

    def logits(self, scores: Scores) -> np.ndarray:
        """Return the log probability of each bag's classes, up to a constant."""
        return _logits(scores, self.log_prior, self.weights)

    def typicality(self, scores: Scores) -> np.ndarray:
        """Return each bag's conformal p-value: the share of known bags, itself included, that are as strange."""
        at = np.arange(len(scores.weight)), self.logits(scores).argmax(axis=1)
        strangeness = np.where(scores.weight[at] > 0, scores.strangeness[at] @ self.sign_weights, np.inf)
        return (len(self.known) - np.searchsorted(self.known, strangeness) + 1) / (len(self.known) + 1)


def caution(logits: np.ndarray, trust: np.ndarray) -> np.ndarray:
    """Return the factor, up to 1, on each bag's logits that keeps its best probability within its `trust`."""
    chance, best = 1 / np.isfinite(logits).sum(axis=1), softmax(logits, axis=1).max(axis=1)
    most = chance + trust * (0.9 * (1 - chance) + 0.1 * (best - chance))  # which keeps surer answers surer
    low, high = np.full(len(logits), -80.0), np.zeros(len(logits))
    for _ in range(45):
        middle = (low + high) / 2
        is_over = softmax(logits * np.exp(middle)[:, None], axis=1).max(axis=1) > most
        low, high = np.where(is_over, low, middle), np.where(is_over, middle, high)
    return np.where((best > most) & (trust < 1), np.exp(low), 1)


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
        value = pull @ pull / 2 - np.log(likelihood).sum()
        gradient = pull / _PRIOR_WIDTH - weights * (right / likelihood @ surplus)
        return value, gradient

    # The loss is flat wherever all probabilities are 0 or 1, so the search starts from the best common scale.
    first = min((start - shift for shift in range(0, 20, 2)), key=lambda point: loss(point)[0])
    return np.exp(minimize(loss, first, jac=True, method="L-BFGS-B", bounds=[(-30, 10)] * len(start)).x)
