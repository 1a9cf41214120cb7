"""Log-loss on any number of classes. Each has a margin, and arrays have a row for each class."""

import numpy as np

from streamreg.families.base import Family
from streamreg.families.scores import Difference, Scores

_LEAST_PROBABILITY = 1e-15


def log_sum_exp(margins: np.ndarray) -> np.ndarray:
    largest = margins.max(axis=0)
    return largest + np.log(np.exp(margins - largest).sum(axis=0))


def probabilities(margins: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        odds = np.exp(margins - margins.max(axis=0))
    odds /= odds.sum(axis=0)
    return odds


def row_scores(targets: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Each row's log-loss, and below it whether the likeliest class was the true one."""
    classes = targets.astype(np.intp)
    of_the_truth = predicted[classes, np.arange(len(classes))]
    return np.array([-np.log(np.maximum(of_the_truth, _LEAST_PROBABILITY)), predicted.argmax(axis=0) == classes])


class MulticlassScores(Scores):
    metric, label, r2_label, last_metric = "log_loss", "log-loss", "McFadden R²", "accuracy"
    labels = {"accuracy": "accuracy"}

    def last_target(self, mean_score: float) -> float:
        return 1 - mean_score

    def of_means(self, loss: float, second_score: float) -> dict[str, float]:
        return {"accuracy": second_score}

    def differences(self, loss: float, second_score: float, variance: float) -> dict[str, Difference]:
        accuracy = Difference(second_score, by_second=1.0)
        return super().differences(loss, second_score, variance) | {"accuracy": accuracy}


class Softmax(Family):
    name = "softmax"
    code = 7
    learners = {"softmax": 0.0}
    link = "softmax"
    has_classes = True
    is_multiclass = True
    scores = MulticlassScores()
    reported_factor = 1.0
    step_gain = 8.0
    prior_precision = 0.01  # keeps separable data finite


FAMILY = Softmax()
