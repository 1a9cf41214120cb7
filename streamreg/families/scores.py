"""The figures by which predictions are judged, made from the means of `Family.row_scores`."""

import math
from typing import NamedTuple

import numpy as np

from streamreg.families.curves import area_under_roc
from streamreg.families.details import ClassDetails, Details


class Difference(NamedTuple):
    """Of a figure between two models, with its derivatives by the arguments of `Scores.differences`."""

    value: float
    by_loss: float = 0.0
    by_second: float = 0.0
    by_variance: float = 0.0


class Scores:
    metric: str  # the loss, as the JSON names it
    label: str  # and as people do
    r2_label: str  # of an exact fit
    labels: dict[str, str]  # of the further figures, by their keys
    last_metric: str  # by which the last target is judged
    constant = "mean"  # what the best constant is
    detail_labels: dict[str, str] = {}  # of the figures that only `score` gives
    costs = frozenset(["loss"])  # the figures that are better when lower

    def last_target(self, mean_score: float) -> float:
        """The last-target baseline's figure, from the mean of its row scores."""
        return mean_score

    def of_means(self, loss: float, second_score: float) -> dict[str, float]:
        raise NotImplementedError

    def of_spread(self, loss: float, variance: float) -> dict[str, float]:
        """The figures that need the targets' variance."""
        return {}

    def of_rows(self, targets: np.ndarray, predictions: np.ndarray, weights: np.ndarray) -> dict[str, float]:
        """The figures that need the rows themselves."""
        return {}

    def differences(self, loss: float, second_score: float, variance: float) -> dict[str, Difference]:
        """Between two models, given the differences of their means and the targets' variance."""
        return {"loss": Difference(loss, by_loss=1.0)}

    def details(self, models: int) -> Details:
        """What gathers the other figures of so many models, over any number of rows."""
        return Details()


class ErrorScores(Scores):
    metric, label, r2_label, last_metric = "mse", "MSE", "R²", "mse"
    labels = {"rmse": "RMSE", "mae": "MAE", "r2": "R²"}
    costs = frozenset(["loss", "rmse", "mae"])

    def of_means(self, loss: float, second_score: float) -> dict[str, float]:
        return {"rmse": loss**0.5, "mae": second_score}

    def of_spread(self, loss: float, variance: float) -> dict[str, float]:
        return {"r2": 1 - loss / variance if variance > 0 else math.nan}

    def of_rows(self, targets: np.ndarray, predictions: np.ndarray, weights: np.ndarray) -> dict[str, float]:
        shares = weights / weights.sum()
        variance = (shares * (targets - (shares * targets).sum()) ** 2).sum()
        loss = (shares * (targets - predictions) ** 2).sum()
        return self.of_spread(float(loss), float(variance))

    def differences(self, loss: float, second_score: float, variance: float) -> dict[str, Difference]:
        r2 = Difference(math.nan)
        if variance > 0:
            r2 = Difference(-loss / variance, by_loss=-1 / variance, by_variance=loss / variance / variance)
        mae = Difference(second_score, by_second=1.0)
        return super().differences(loss, second_score, variance) | {"mae": mae, "r2": r2}


class DevianceScores(Scores):
    metric, label, r2_label, last_metric = "deviance", "deviance", "deviance explained", "mae"
    labels = {"mae": "MAE"}
    constant = "rate"
    costs = frozenset(["loss", "mae"])

    def of_means(self, loss: float, second_score: float) -> dict[str, float]:
        return {"mae": second_score}

    def differences(self, loss: float, second_score: float, variance: float) -> dict[str, Difference]:
        return super().differences(loss, second_score, variance) | {"mae": Difference(second_score, by_second=1.0)}


class QuantileScores(Scores):
    metric, label, r2_label, last_metric = "pinball", "pinball loss", "pseudo R²", "pinball"
    labels = {"coverage": "share at or below"}
    constant = "quantile"

    def of_means(self, loss: float, second_score: float) -> dict[str, float]:
        return {"coverage": second_score}


class ClassScores(Scores):
    metric, label, r2_label, last_metric = "log_loss", "log-loss", "McFadden R²", "accuracy"
    labels = {"accuracy": "accuracy", "auc": "AUC"}
    detail_labels = {"average_precision": "avg precision"}

    def last_target(self, mean_score: float) -> float:
        return 1 - mean_score

    def of_means(self, loss: float, second_score: float) -> dict[str, float]:
        return {"accuracy": second_score}

    def of_rows(self, targets: np.ndarray, predictions: np.ndarray, weights: np.ndarray) -> dict[str, float]:
        _, ranks = np.unique(predictions, return_inverse=True)
        positives = np.bincount(ranks, weights * targets)
        negatives = np.bincount(ranks, weights * (1 - targets))
        return {"auc": area_under_roc(positives, negatives)}

    def differences(self, loss: float, second_score: float, variance: float) -> dict[str, Difference]:
        accuracy = Difference(second_score, by_second=1.0)
        return super().differences(loss, second_score, variance) | {"accuracy": accuracy}

    def details(self, models: int) -> Details:
        return ClassDetails(models)
