"""Log-loss on two classes, with the logit link."""

import math

import numpy as np

from streamreg.core.jit import inline, kernel
from streamreg.core.simd import Lanes, exp, sigmoid
from streamreg.families.base import Family, WorkingResponse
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
        sign = 2 * y[i] - 1
        lesser = odds[i] / (1 + odds[i])
        wrong = lesser if sign * margins[i] > 0 else 1 - lesser
        # The floor bounds the working target. It changes the step's length, not where the steps end.
        curvature = max(lesser * (1 - lesser), 1e-9 * wrong, 1e-200)
        targets[i] = margins[i] + sign * wrong / curvature
        curvatures[i] = weights[i] * curvature
        loss += weights[i] * (math.log1p(odds[i]) + max(-sign * margins[i], 0.0))
        quadratic += weights[i] * wrong * (wrong / curvature) / 2
    return targets, curvatures, loss, quadratic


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
        return np.logaddexp(0.0, (1 - 2 * y) * margins)

    def working_response(
        self, y: np.ndarray, margins: np.ndarray, weights: np.ndarray, scale: float | np.ndarray
    ) -> WorkingResponse:
        return WorkingResponse(*_expand(y, margins, weights))

    def null_loss(self, mean_target: float | None) -> float:
        share = 0.5 if mean_target is None else mean_target
        return -sum(p * math.log(p) for p in (share, 1 - share) if p > 0)

    def log_likelihood(self, summed_loss: float) -> float:
        return -summed_loss


FAMILY = Logistic()
