"""Fits that need further passes over the rows: logistic, Huber, and robust standard errors.

`again(reweigh)` makes one pass. It gives the moments of the reweighed rows, and the sum of their figures.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamreg.core.block import Block
from streamreg.core.errors import StreamregError
from streamreg.core.linear import Linear
from streamreg.exact import newton, solvers
from streamreg.exact.moments import Moments
from streamreg.exact.solution import Solution

Again = Callable[[Any], tuple[Moments, np.ndarray]]
_BINS, _FINEST = 8192, 1e-9


@dataclass
class _Logistic:
    model: Linear

    def __call__(self, block: Block) -> tuple[Block, np.ndarray]:
        rows, loss, _ = newton.logistic_rows(block, self.model)
        return rows, np.array([loss])


@dataclass
class _SquaredResiduals:
    model: Linear

    def __call__(self, block: Block) -> tuple[Block, np.ndarray]:
        weights = (newton.weights_of(block) * (block.target - self.model.predict(block))) ** 2
        return block.retarget(block.target, weights), np.zeros(1)


@dataclass
class _Huber:
    """Also gathers a histogram of the residuals' sizes, which is finest near the median expected."""

    model: Linear
    scale: float

    def __call__(self, block: Block) -> tuple[Block, np.ndarray]:
        residuals, weights = block.target - self.model.predict(block), newton.weights_of(block)
        sizes = np.abs(residuals)
        distance = np.log(np.clip(sizes / (self.scale * newton.NORMAL_MAD), 1e-40, 1e40))
        bins = ((np.arcsinh(distance / _FINEST) / 53 + 0.5) * _BINS).astype(np.intp)
        histogram = [np.bincount(bins, values, _BINS) for values in (weights, weights * sizes)]
        figures = np.concatenate([newton.huber_sums(residuals, weights, self.scale), *histogram])
        return newton.huber_rows(block, residuals, self.scale), figures


def _median(histogram: np.ndarray) -> float:
    weights, sums = histogram.reshape(2, _BINS)
    below = weights.cumsum()
    middle = [below.searchsorted(below[-1] / 2, side) for side in ("left", "right")]
    return float(np.mean(sums[middle] / weights[middle]))


def _converged(outcome: newton.Outcome) -> newton.Outcome:
    if not outcome.converged:
        raise StreamregError("the fit did not converge; add a small --l2")
    return outcome


def logistic(plain: Moments, again: Again, l1: float, l2: float) -> Solution:
    def expand(model: Linear) -> newton.Expansion:
        moments, figures = again(_Logistic(model))
        return newton.Expansion(moments, float(figures[0]))

    outcome = _converged(newton.minimise(expand, newton.zero(plain), plain, l1, l2, bool(l1 or l2), 1e-13))
    assert outcome.expansion.loss is not None
    solution = newton.logistic_solution(outcome, outcome.expansion.loss / plain.weight, l1, l2)
    # Near an optimum Newton's gains collapse. Where there is none, each is a steady share of the last.
    gains = outcome.gains[-4:]
    solution.separation = (
        not (l1 or l2) and len(gains) == 4 and all(b > a / 10 for a, b in zip(gains, gains[1:], strict=False))
    )
    return solution


def huber(plain: Moments, again: Again, l1: float, l2: float) -> Solution:
    """Reweighted least squares, with the scale re-estimated as median |residual| / 0.6745 on each pass."""
    start = plain.solve(l1, l2)
    least = max(1e-14 * math.hypot(*plain.spreads()[:, 0]), 1e-150)  # most rows may fit exactly
    scale, sums = max(math.sqrt(start.loss), least), np.zeros(2)

    def expand(model: Linear) -> newton.Expansion:
        nonlocal scale, sums
        moments, figures = again(_Huber(model, scale))
        used, scale, sums = scale, max(_median(figures[2:]) / newton.NORMAL_MAD, least), figures[:2]
        return newton.Expansion(moments, None, scale, abs(scale - used) <= 1e-7 * scale + 10 * least)

    outcome = _converged(newton.minimise(expand, start.linear, plain, l1, l2, bool(l1 or l2), 1e-14, 500))
    return newton.huber_solution(outcome, l1, l2, *sums / plain.weight)


def robust(plain: Moments, again: Again) -> Solution:
    return solvers.robust(plain, again(_SquaredResiduals(plain.solve().linear))[0])
