"""Scores of predictions among several classes."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from streamreg.core import class_forecasts as cf
from streamreg.core.block import Block
from streamreg.core.class_forecasts import base_rate
from streamreg.core.classwise import Classwise
from streamreg.core.jit import inline
from streamreg.core.simd import Pointer
from streamreg.families import LOGISTIC, SOFTMAX, softmax
from streamreg.monitor import holdout as h

_LEAST_CHANCE = 1e-15
_MARGINS_AT_ONCE = 1 << 20
_logistic_scores = LOGISTIC.row_scores


@inline
def class_scores(outcome: Pointer, y: float, p: float, mean: float, last: float, rows: int) -> tuple[float, ...]:
    """As `Family.row_scores`. The prediction `p` and the `mean` count only if a logistic learner made the forecast."""
    chance, base_chance, hit = outcome[cf.CHANCE], outcome[cf.BASE_CHANCE], outcome[cf.HIT]
    if math.isnan(chance):
        if y < 2:
            return _logistic_scores(0.0, y, p, mean, last, rows)
        chance = base_chance = base_rate(0.0, rows, 3)
        hit = 0.0
    return -math.log(max(chance, _LEAST_CHANCE)), -math.log(base_chance), 1.0 if y != last else 0.0, hit


def losses(weights: Classwise, block: Block) -> np.ndarray:
    """Of each row. Its class may be one that the weights lack."""
    classes, found = len(weights.classes), np.empty(len(block))
    step = _MARGINS_AT_ONCE // classes
    for start in range(0, len(block), step):
        part = block.take(slice(start, start + step))
        predicted = np.vstack([softmax.probabilities(weights.margins(part)), np.zeros(len(part))])
        found[start : start + step] = softmax.row_scores(np.minimum(part.target, classes), predicted)[0]
    return found


@dataclass
class ClassHoldout(h.Holdout):
    """Its constant is the classes' shares, and the online weights' predictions are of each row's own class."""

    reference: Any = None  # both are `Classwise`
    previous_reference: Any = None
    shares: np.ndarray = field(default_factory=lambda: np.zeros(2))  # as of the last segment's start

    @classmethod
    def of_logistic(cls, holdout: h.Holdout) -> "ClassHoldout":
        """Go on from one whose positive class is the second."""
        made = cls(SOFTMAX, holdout.segments)
        made.reference = holdout.reference and Classwise.of_logistic(holdout.reference, 1)
        made.previous_reference = holdout.previous_reference and Classwise.of_logistic(holdout.previous_reference, 1)
        made.set_latest(holdout.latest())
        if len(made.segments):
            share = made.segments[-1, h.CONSTANT]
            made.shares = np.array([1 - share, share])
        return made

    def start_segment(self, row: int, constant: Any, reference: Any) -> None:
        super().start_segment(row, 0.0, reference)
        self.shares = constant

    def _judge(self, block: Block, judged: np.ndarray, online: np.ndarray) -> np.ndarray:
        rows, segment, classes = block.take(judged), self.segments[-1], len(self.shares)
        shares = np.append(self.shares, 0.0)[np.minimum(rows.target, classes).astype(np.intp)]
        constant_losses = -np.log(base_rate.py_func(shares, segment[h.START], classes))
        # No fixed weights could know a class that had no rows, so all are charged for it as the constant is.
        online_losses = np.where(shares > 0, -np.log(np.maximum(online, _LEAST_CHANCE)), constant_losses)
        reference_losses = np.full(len(rows), np.nan)
        if self.reference is not None:
            reference_losses = np.where(shares > 0, losses(self.reference, rows), constant_losses)
        weights = rows.row_weights()
        segment[h.ROWS] += len(rows)
        segment[h.WEIGHT] += weights.sum()
        segment[h.CONSTANT_LOSS] += weights @ constant_losses
        segment[h.ONLINE_LOSS] += weights @ online_losses
        segment[h.REFERENCE_LOSS] += weights @ reference_losses
        latest = np.full((3, len(rows)), np.nan)
        latest[h.EDGE] = np.nan_to_num(reference_losses - online_losses)
        return latest
