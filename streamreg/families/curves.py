"""The areas under the ROC and precision-recall curves, and their derivatives.

Each function takes the weight of each class at each prediction, in rising order. A derivative has a row for the
negatives and one for the positives: how much the area grows with a little more weight of that class at each prediction.
"""

import math

import numpy as np


def area_under_roc(positives: np.ndarray, negatives: np.ndarray) -> float:
    """A tie counts half."""
    negatives_below = negatives.cumsum() - negatives / 2
    pairs = float(positives.sum() * negatives.sum())
    return float((positives * negatives_below).sum()) / pairs if pairs else math.nan


def roc_derivative(positives: np.ndarray, negatives: np.ndarray) -> np.ndarray:
    """These are DeLong's components."""
    area, all_positives, all_negatives = area_under_roc(positives, negatives), positives.sum(), negatives.sum()
    positives_above = (_at_or_above(positives) - positives / 2) / all_positives
    negatives_below = (negatives.cumsum() - negatives / 2) / all_negatives
    return np.array([(positives_above - area) / all_negatives, (negatives_below - area) / all_positives])


def average_precision(positives: np.ndarray, negatives: np.ndarray) -> float:
    """The mean, over the positives, of the precision of a threshold at their prediction."""
    if not positives.any():
        return math.nan
    precisions = _at_or_above(positives) / _flagged(positives, negatives)
    return float((positives * precisions).sum() / positives.sum())


def precision_derivative(positives: np.ndarray, negatives: np.ndarray) -> np.ndarray:
    flagged = _flagged(positives, negatives)
    precisions = _at_or_above(positives) / flagged
    # A row changes the precision of every positive that is ranked no higher.
    pull = positives / flagged
    by_negative = -(pull * precisions).cumsum()
    by_positive = (pull * (1 - precisions)).cumsum() + precisions - average_precision(positives, negatives)
    return np.array([by_negative, by_positive]) / positives.sum()


def _at_or_above(weights: np.ndarray) -> np.ndarray:
    return weights[::-1].cumsum()[::-1]


def _flagged(positives: np.ndarray, negatives: np.ndarray) -> np.ndarray:
    """The weight that each threshold lets through. Where there is none, 1 keeps a division harmless."""
    flagged = _at_or_above(positives + negatives)
    return np.where(flagged > 0, flagged, 1.0)
