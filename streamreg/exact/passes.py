"""Fits that need further passes over the rows: of losses that are not quadratic, and robust standard errors."""

import math
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from streamreg.core.block import Block
from streamreg.core.errors import StreamregError
from streamreg.core.linear import Linear
from streamreg.exact import likelihood, newton, smoothing, solvers
from streamreg.exact.accumulator import Accumulator
from streamreg.exact.reweighing import Pass as Pass
from streamreg.exact.reweighing import Reweigh as Reweigh
from streamreg.exact.solution import Solution
from streamreg.families.base import Family

_BINS, _FINEST = 8192, 1e-9
_LEAP = 64  # steps
# The last gain of a refit: for a likelihood in the summed loss of rows of weight 1, and otherwise in squared scales.
_LIKELIHOOD_TOLERANCE, _ROBUST_TOLERANCE = 0.01, 1e-6


@dataclass
class LikelihoodStep:
    family: Family
    model: Linear

    def __call__(self, block: Block) -> tuple[Block, np.ndarray]:
        y, margins, weights = block.target, self.model.margins(block), block.row_weights()
        working = self.family.working_response(y, margins, weights, 1.0)
        return working.rows_of(block), np.array([working.loss, self.family.pearson(y, margins, weights)])


@dataclass
class _SquaredResiduals:
    model: Linear

    def __call__(self, block: Block) -> tuple[Block, np.ndarray]:
        weights = (block.row_weights() * (block.target - self.model.margins(block))) ** 2
        return block.retarget(block.target, weights), np.zeros(1)


@dataclass
class RobustStep:
    """Also gathers a histogram of the residuals' sizes, which is finest near the median expected."""

    family: Family
    model: Linear
    scale: float

    def __call__(self, block: Block) -> tuple[Block, np.ndarray]:
        margins, weights = self.model.margins(block), block.row_weights()
        sizes = np.abs(block.target - margins)
        distance = np.log(np.clip(sizes / (self.scale * newton.NORMAL_MAD), 1e-40, 1e40))
        bins = ((np.arcsinh(distance / _FINEST) / 53 + 0.5) * _BINS).astype(np.intp)
        histogram = [np.bincount(bins, values, _BINS) for values in (weights, weights * sizes)]
        clipped_sums = newton.clipped_sums(sizes, weights, self.family.threshold * self.scale)
        working = self.family.working_response(block.target, margins, weights, self.scale)
        return working.rows_of(block), np.concatenate([clipped_sums, *histogram])


@dataclass
class Problem:
    """What a one-pass fit set out to minimise."""

    family: Family
    plain: Accumulator
    l1: float
    l2: float
    every_level: bool
    sampled_rows: Block | None  # among them, those with a wild value

    def refit(self, read: Pass, start: Linear, scale: float) -> newton.Outcome:
        """To well within the standard errors, though not to the last digit."""
        family, plain = self.family, self.plain
        if family.is_robust:
            return m_estimate(family, plain, read, self.l1, self.l2, start, scale, _ROBUST_TOLERANCE)
        if family.is_kinked:
            return smoothing.fit(family, plain, read, self.l1, self.l2, start)[-1]
        tolerance = _LIKELIHOOD_TOLERANCE / plain.rows
        outcome = maximum_likelihood(family, plain, read, self.l1, self.l2, start, tolerance, self.every_level)
        is_last_step_safe = not self.harms_a_row(outcome.expanded_at, outcome.model)  # no pass has tried it
        return outcome if is_last_step_safe else outcome.moved_to(outcome.expanded_at)

    def harms_a_row(self, start: Linear, end: Linear) -> bool:
        """However short, a step can throw a row with a wild value far to the wrong side of a likelihood."""
        if (rows := self.sampled_rows) is None or self.family.has_residuals:
            return False
        before, after = (self.family.losses(rows.target, model.margins(rows), 1.0) for model in (start, end))
        return bool((after > before + self.family.loss_unit(newton.mean_target(self.plain))).any())


def residual_scale(figures: np.ndarray) -> float:
    """From the figures of a `RobustStep`."""
    weights, sums = figures[2:].reshape(2, _BINS)
    below = weights.cumsum()
    middle = [below.searchsorted(below[-1] / 2, side) for side in ("left", "right")]
    return float(np.mean(sums[middle] / weights[middle])) / newton.NORMAL_MAD


def _converged(outcome: newton.Outcome) -> newton.Outcome:
    if not outcome.converged:
        raise StreamregError("the fit did not converge; add a small --l2")
    return outcome


def solve(
    family: Family, plain: Accumulator, read: Pass, l1: float, l2: float, start: Linear | None = None
) -> Solution:
    """The exact fit of a loss that is not quadratic. `plain` holds the rows with their own weights."""
    if not family.has_residuals:
        return _solve_likelihood(family, plain, likelihood.TotallingPass(family, read), l1, l2, start)
    start = start or newton.starting_point(family, plain, l1, l2)
    if family.is_kinked:
        return smoothing.solve(family, plain, read, l1, l2, start)
    outcome = m_estimate(family, plain, read, l1, l2, start, math.sqrt(plain.mse(start)[0]), 1e-14)
    assert outcome.expansion.clipped_sums is not None
    return newton.robust_solution(family, outcome, l1, l2, *outcome.expansion.clipped_sums / plain.weight)


def _solve_likelihood(
    family: Family, plain: Accumulator, read: likelihood.TotallingPass, l1: float, l2: float, start: Linear | None
) -> Solution:
    start = start or likelihood.first_model(family, plain, read, l1, l2)
    outcome = maximum_likelihood(family, plain, read, l1, l2, start, 1e-13)
    unit = outcome.expansion.unit
    if is_unbounded := keeps_gaining(outcome.gains) and not (l1 or l2):
        # A row with a wild value also yields a little at each step, and holds the weights back until it lies far out.
        leap = outcome.expanded_at.towards(outcome.model, _LEAP)
        with suppress(StreamregError):
            beyond = maximum_likelihood(family, plain, read, l1, l2, leap, 1e-13)
            is_better = _mean_loss(beyond, plain) < _mean_loss(outcome, plain) - 1e-9 * unit
            has_turned_back = beyond.gains[0] > 1e-8 * unit  # under separation, there is nothing to gain out there
            if is_better or has_turned_back:
                outcome, is_unbounded = beyond, keeps_gaining(beyond.gains)
    assert read.totals is not None
    evidence = likelihood.gather(family, outcome, likelihood.Evidence(read.totals, outcome.expansion.pearson), read)
    solution = likelihood.describe(family, outcome, _mean_loss(outcome, plain), evidence, l1, l2)
    solution.separation = is_unbounded
    return solution


def _mean_loss(outcome: newton.Outcome, plain: Accumulator) -> float:
    assert outcome.expansion.loss is not None
    return outcome.expansion.loss / plain.weight


def keeps_gaining(gains: list[float]) -> bool:
    """Near an optimum Newton's gains collapse. Where there is none, each is a steady share of the last."""
    gains = gains[-4:]
    return len(gains) == 4 and all(later > earlier / 10 for earlier, later in pairwise(gains))


def maximum_likelihood(
    family: Family,
    plain: Accumulator,
    read: Pass,
    l1: float,
    l2: float,
    start: Linear,
    tolerance: float,
    every_level: bool | None = None,
) -> newton.Outcome:
    def expand(model: Linear) -> newton.Expansion:
        moments, figures = read(LikelihoodStep(family, model))
        loss, pearson = figures[:2].tolist()
        unit = family.loss_unit(newton.mean_target(plain), loss / plain.weight)
        return newton.Expansion(moments, loss, pearson=pearson, unit=unit)

    every_level = bool(l1 or l2) if every_level is None else every_level
    return _converged(newton.minimise(expand, start, plain, l1, l2, every_level, tolerance))


def m_estimate(
    family: Family, plain: Accumulator, read: Pass, l1: float, l2: float, start: Linear, scale: float, tolerance: float
) -> newton.Outcome:
    """Reweighted least squares, with the scale re-estimated as median |residual| / 0.6745 on each pass."""
    least = max(1e-14 * math.hypot(*plain.spreads()[:, 0]), 1e-150)  # most rows may fit exactly
    scale = max(scale, least)

    def expand(model: Linear) -> newton.Expansion:
        nonlocal scale
        used = scale
        moments, figures = read(RobustStep(family, model, used))
        clipped_sums = figures[:2]
        scale = max(residual_scale(figures), least)
        is_settled = abs(scale - used) <= math.sqrt(tolerance) * scale + 10 * least
        return newton.Expansion(moments, None, scale, is_settled, clipped_sums, unit=scale * scale)

    return _converged(newton.minimise(expand, start, plain, l1, l2, bool(l1 or l2), tolerance, 500))


def robust_errors(plain: Accumulator, read: Pass) -> Solution:
    squared_residuals, _ = read(_SquaredResiduals(solvers.solve(plain).linear))
    return solvers.robust(plain, squared_residuals)
