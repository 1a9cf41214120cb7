"""The figures of `score` that do not follow from means. Several models predict the same rows."""

import math
from typing import Any

import numpy as np

from streamreg.core.batch_means import Estimate
from streamreg.families.ranking import Ranking

_CALIBRATION_BINS = 10  # an even number, so that 0.5 is an edge


class Details:
    """As it is, for a family that has none."""

    def add(self, targets: np.ndarray, weights: np.ndarray, predictions: np.ndarray) -> None:
        """`predictions` has a row for each model."""

    def figures(self, model: int) -> dict[str, Any]:
        return {}

    def of_constant(self, mean_target: float) -> dict[str, float]:
        """The figures of any constant, on rows with this mean."""
        return {}

    def differences(self, other: int) -> dict[str, Estimate]:
        """The first model's figures minus the other's."""
        return {}


class Calibration:
    """One model's probabilities in bins of equal width. Each bin includes its upper edge."""

    def __init__(self) -> None:
        self.rows = np.zeros(_CALIBRATION_BINS, np.int64)
        self.weights = np.zeros((_CALIBRATION_BINS, 2))  # by bin and class
        self.predictions = np.zeros(_CALIBRATION_BINS)  # weighted sums

    def add(self, shares: np.ndarray, weights: np.ndarray, predictions: np.ndarray) -> None:
        bins = np.maximum(np.ceil(predictions * _CALIBRATION_BINS).astype(np.intp) - 1, 0)
        self.rows += np.bincount(bins, minlength=_CALIBRATION_BINS)
        self.weights[:, 0] += np.bincount(bins, weights * (1 - shares), _CALIBRATION_BINS)
        self.weights[:, 1] += np.bincount(bins, weights * shares, _CALIBRATION_BINS)
        self.predictions += np.bincount(bins, weights * predictions, _CALIBRATION_BINS)

    def table(self) -> list[dict[str, float]]:
        """The bins that have rows."""
        rows, weights = self.rows, self.weights.sum(axis=1)
        return [
            {
                "low": k / _CALIBRATION_BINS,
                "high": (k + 1) / _CALIBRATION_BINS,
                "rows": int(rows[k]),
                "predicted": float(self.predictions[k] / weights[k]),
                "observed": float(self.weights[k, 1] / weights[k]),
            }
            for k in np.flatnonzero(rows).tolist()
        ]

    def confusion(self) -> dict[str, float]:
        """A probability above 0.5 predicts the positive class. Each row counts as its weight."""
        are_rows = np.array_equal(self.rows, self.weights.sum(axis=1)) and not (self.weights % 1).any()
        counts = self.weights.astype(np.int64) if are_rows else self.weights
        middle = _CALIBRATION_BINS // 2
        true_negative, false_negative = counts[:middle].sum(axis=0).tolist()
        false_positive, true_positive = counts[middle:].sum(axis=0).tolist()
        return {
            "true_positive": true_positive,
            "false_positive": false_positive,
            "false_negative": false_negative,
            "true_negative": true_negative,
        }


class ClassDetails(Details):
    def __init__(self, models: int) -> None:
        self.ranking = Ranking(models)
        self.calibrations = [Calibration() for _ in range(models)]

    def add(self, targets: np.ndarray, weights: np.ndarray, predictions: np.ndarray) -> None:
        self.ranking.add(targets, weights, predictions)
        for calibration, of_model in zip(self.calibrations, predictions, strict=True):
            calibration.add(targets, weights, of_model)

    def figures(self, model: int) -> dict[str, Any]:
        calibration = self.calibrations[model]
        return {
            **self.ranking.figures(model),
            "ranking": "exact" if self.ranking.is_exact else "binned",
            "confusion": calibration.confusion(),
            "calibration": calibration.table(),
        }

    def of_constant(self, mean_target: float) -> dict[str, float]:
        negatives, positives = self.calibrations[0].weights.sum(axis=0)
        return {
            "auc": 0.5 if positives and negatives else math.nan,
            "average_precision": mean_target if positives else math.nan,
        }

    def differences(self, other: int) -> dict[str, Estimate]:
        return self.ranking.differences(other)
