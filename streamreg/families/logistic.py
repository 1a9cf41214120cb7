"""Log-loss on two classes, or on the share of successes in some trials, with the logit link."""

import math

import numpy as np

from streamreg.core.block import Block
from streamreg.core.jit import inline, kernel
from streamreg.core.simd import Lanes, exp, sigmoid
from streamreg.families.base import Family, NullFit, WorkingResponse
from streamreg.families.scores import ClassScores

_LEAST_PROBABILITY = 1e-15


@inline
def _log_loss(y: float, probability: float) -> float:
    if 0 < y < 1:
        of_positives, of_negatives = max(probability, _LEAST_PROBABILITY), max(1 - probability, _LEAST_PROBABILITY)
        return -y * math.log(of_positives) - (1 - y) * math.log(of_negatives)
    of_the_truth = y * probability + (1 - y) * (1 - probability)
    return -math.log(max(of_the_truth, _LEAST_PROBABILITY))


@kernel
def _expand(y: np.ndarray, margins: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, float, float]:
    """Works from the odds of the less likely class, which keep their digits where a probability rounds to 1."""
    targets, curvatures, odds = np.empty(len(y)), np.empty(len(y)), np.empty(len(y))
    loss = quadratic = 0.0
    for i in range(len(y)):
        odds[i] = exp(-abs(margins[i]))
    for i in range(len(y)):
        lesser = odds[i] / (1 + odds[i])
        against = 1 - y[i] if margins[i] > 0 else y[i]  # the share of the less likely class
        error = lesser - against if margins[i] > 0 else against - lesser
        # The floor bounds the working target. It changes the step's length, not where the steps end.
        curvature = max(lesser * (1 - lesser), 1e-9 * abs(error), 1e-200)
        targets[i] = margins[i] + error / curvature
        curvatures[i] = weights[i] * curvature
        loss += weights[i] * (math.log1p(odds[i]) + against * abs(margins[i]))
        quadratic += weights[i] * error * (error / curvature) / 2
    return targets, curvatures, loss, quadratic


@kernel
def _pearson(y: np.ndarray, margins: np.ndarray, weights: np.ndarray) -> float:
    total = 0.0
    for i in range(len(y)):
        root_odds = exp(margins[i] / 2)
        total += weights[i] * (y[i] / root_odds - (1 - y[i]) * root_odds) ** 2
    return total


@kernel
def _totals(y: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """The entropy of the proportions, and the logarithm of the number of orders in which their trials can fall."""
    entropy = orders = 0.0
    for i in range(len(y)):
        if 0 < y[i] < 1:
            successes, failures = weights[i] * y[i], weights[i] * (1 - y[i])
            entropy -= successes * math.log(y[i]) + failures * math.log1p(-y[i])
            orders += math.lgamma(weights[i] + 1) - math.lgamma(successes + 1) - math.lgamma(failures + 1)
    return entropy, orders


class Logistic(Family):
    name = "logistic"
    code = 1
    learners = {"logistic": 0.0}
    link = "logit"
    has_classes = True
    target_range = (0.0, 1.0)
    scores = ClassScores()
    reported_factor = 1.0
    step_gain = 8.0  # twice the inverse of the greatest curvature, since most rows have far less
    prior_precision = 0.01  # keeps separable data finite

    @staticmethod
    @inline
    def mean(parameter: float, margin: Lanes) -> Lanes:
        return sigmoid(margin)

    @staticmethod
    @inline
    def curvature(parameter: float, mean: Lanes) -> Lanes:
        return mean * (1.0 - mean)

    @staticmethod
    @inline
    def row_scores(
        parameter: float, y: float, prediction: float, mean: float, last: float, rows: int
    ) -> tuple[float, ...]:
        base_rate = (mean * rows + 0.5) / (rows + 1)
        # The last class is a sure guess, which log-loss cannot judge, so its mistakes are counted.
        last_is_wrong = 1 - y if last > 0.5 else y
        is_right = y if prediction > 0.5 else 1 - y  # of a share, the part of its trials
        return _log_loss(y, prediction), _log_loss(y, base_rate), last_is_wrong, is_right

    def start(self, mean_target: float) -> float:
        share = min(max(mean_target, 1e-3), 1 - 1e-3)
        return math.log(share / (1 - share))

    def losses(self, y: np.ndarray, margins: np.ndarray, scale: float) -> np.ndarray:
        return np.log1p(np.exp(-np.abs(margins))) + np.where(margins > 0, 1 - y, y) * np.abs(margins)

    def working_response(
        self, y: np.ndarray, margins: np.ndarray, weights: np.ndarray, scale: float | np.ndarray
    ) -> WorkingResponse:
        return WorkingResponse(*_expand(y, margins, weights))

    def totals(self, block: Block) -> np.ndarray:
        return np.array([*_totals(block.target, block.row_weights()), 0.0, 0.0])

    def null_fit(self, totals: np.ndarray, mean_target: float, weight: float) -> NullFit:
        entropy, orders = totals[:2].tolist()
        loss = -weight * sum(p * math.log(p) for p in (mean_target, 1 - mean_target) if p > 0)
        return NullFit(mean_target, loss, weight * math.log(2), entropy, orders - entropy)

    def pearson(self, y: np.ndarray, margins: np.ndarray, weights: np.ndarray) -> float:
        return _pearson(y, margins, weights)


FAMILY = Logistic()
