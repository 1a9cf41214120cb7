"""The figures by which predictions are judged, made from the means of `Family.row_scores`."""

import math

import numpy as np


class Scores:
    metric: str  # the loss, as the JSON names it
    label: str  # and as people do
    r2_label: str  # of an exact fit
    labels: dict[str, str]  # of the further figures, by their keys
    last_metric: str  # by which the last target is judged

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
        raise NotImplementedError


class ErrorScores(Scores):
    metric, label, r2_label, last_metric = "mse", "MSE", "R²", "mse"
    labels = {"rmse": "RMSE", "mae": "MAE", "r2": "R²"}

    def of_means(self, loss: float, second_score: float) -> dict[str, float]:
        return {"rmse": loss**0.5, "mae": second_score}

    def of_spread(self, loss: float, variance: float) -> dict[str, float]:
        return {"r2": 1 - loss / variance if variance > 0 else math.nan}

    def of_rows(self, targets: np.ndarray, predictions: np.ndarray, weights: np.ndarray) -> dict[str, float]:
        shares = weights / weights.sum()
        variance = (shares * (targets - (shares * targets).sum()) ** 2).sum()
        loss = (shares * (targets - predictions) ** 2).sum()
        return self.of_spread(float(loss), float(variance))


class ClassScores(Scores):
    metric, label, r2_label, last_metric = "log_loss", "log-loss", "McFadden R²", "accuracy"
    labels = {"accuracy": "accuracy", "auc": "AUC"}

    def last_target(self, mean_score: float) -> float:
        return 1 - mean_score

    def of_means(self, loss: float, second_score: float) -> dict[str, float]:
        return {"accuracy": second_score}

    def of_rows(self, targets: np.ndarray, predictions: np.ndarray, weights: np.ndarray) -> dict[str, float]:
        _, ranks = np.unique(predictions, return_inverse=True)
        positives = np.bincount(ranks, weights * targets)
        negatives = np.bincount(ranks, weights * (1 - targets))
        return {"auc": area_under_roc(positives, negatives)}


def area_under_roc(positives: np.ndarray, negatives: np.ndarray) -> float:
    """From the weight of each class at each prediction, in rising order. A tie counts half."""
    negatives_below = negatives.cumsum() - negatives / 2
    pairs = float(positives.sum() * negatives.sum())
    return float((positives * negatives_below).sum()) / pairs if pairs else math.nan
