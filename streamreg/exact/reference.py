"""The best fixed weights for a learner's own objective, found in the learner's one pass."""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from streamreg.core.block import Block, Layout, joined
from streamreg.core.linear import Linear
from streamreg.core.terms import Term
from streamreg.exact import audit, newton, outliers, passes, repair, solvers
from streamreg.exact.accumulator import Accumulator
from streamreg.exact.blockwise import BlockExpansion, BlockObjective
from streamreg.exact.sample import Sample
from streamreg.exact.solution import Solution
from streamreg.exact.system import System
from streamreg.families.base import Family

_BLOCK_ROWS, _BLOCK_CELLS = 16_384, 1 << 23
# By how much of its loss a fit may be off, as far as its check can tell, and still be exact enough or of use.
_SMALL_MISFIT, _LARGE_MISFIT = 0.003, 0.02
_PARALLEL_WIDTH = 48
_FEW_ROWS = 100  # in a block, to tell its usual values by


def _share(part: float, whole: float) -> float:
    """Of a whole that is 0 where the rows are fitted exactly."""
    return part / whole if whole else 0.0


class _Checked(NamedTuple):
    """A fit to all rows so far, and what the sample says of it."""

    outcome: newton.Outcome
    misfit: float  # by how much it may be off, as a share of its loss
    is_of_sample: bool = False


@dataclass
class Reference:
    """Squared loss needs only the moments. Other losses take Newton steps on each block of rows, with the
    curvature of all earlier blocks as a prior, and so are approximate. A sample of the rows tells how far off.
    """

    family: Family
    l1: float
    l2: float
    half_life: float | None
    moments: Accumulator  # of the rows with their own weights
    curvature: Accumulator  # of their working responses
    weights: Linear | None = None  # after the last block
    buffer: list[Block] = field(default_factory=list)  # the rows of the block under way
    loss_offset: float = 0.0  # the summed loss, less its quadratic
    scale_sums: np.ndarray = field(default_factory=lambda: np.zeros(3))  # of the scale, and `newton.clipped_sums`
    prior_share: float = 1.0  # of the family's prior
    sample: Sample = field(default_factory=Sample)  # of the rows since a run last ended
    earlier_weights: Linear | None = None  # at which the rows before that were expanded, on average,
    earlier_weight: float = 0.0  # how much those rows weigh,
    earlier_excess: float = 0.0  # and the excess loss that the last check left
    cut_blocks: int = 0  # that the end of a run cut short
    needs_passes: bool = False  # as the last `finish` found

    @classmethod
    def start(
        cls, family: Family, l1: float, l2: float, intercept: bool, standardize: bool, half_life: float | None
    ) -> "Reference":
        moments = Accumulator(intercept, standardize, full=family.has_residuals)
        return cls(family, l1, l2, half_life, moments, Accumulator(intercept, standardize))

    def ridge(self) -> float:
        """The L2 penalty in force."""
        return self.l2 or self.family.prior_precision * self.prior_share / self.moments.rows

    def add(self, block: Block) -> None:
        if self.family.is_quadratic:
            self.moments.add(self._discount(block))
            return
        while len(block):
            room = self._block_rows() - sum(map(len, self.buffer))
            part, block = block.take(slice(0, room)), block.take(slice(room, None))
            self.buffer.append(part)
            if len(part) == room:
                self._absorb(None)
            elif len(self.buffer) > 64:  # a quiet feed brings a row at a time
                self.buffer = [joined(self.buffer)]

    def sums_in_parallel(self, block: Block) -> bool:
        """Whether a block's moments can be found on their own and joined, and are enough work for that to pay."""
        is_additive = self.family.is_quadratic and not self.half_life
        return is_additive and block.width >= _PARALLEL_WIDTH + block.layout.slot_count

    def join(self, moments: Accumulator, layout: Layout) -> None:
        self.moments.extend(moments.width, layout)
        self.moments.absorb(moments, np.arange(moments.width))

    def _block_rows(self) -> int:
        """More terms make a solve dearer, so it is spread over more rows, as far as memory allows."""
        moments = self.moments
        if not moments.rows:
            return _BLOCK_ROWS
        return max(_BLOCK_ROWS, min(moments.size**2 // 16, _BLOCK_CELLS // (2 + moments.width)))

    def _discount(self, block: Block) -> Block:
        """Age the earlier rows by this block's length, and give its rows the weights of their own ages."""
        if not self.half_life:
            return block
        factor = 2.0 ** (-len(block) / self.half_life)
        remaining = 2.0 ** (-np.arange(len(block) - 1, -1, -1) / self.half_life)
        for moments in [self.moments] if self.family.is_quadratic else [self.moments, self.curvature]:
            moments.extend(block.width, block.layout)  # before its rows are counted, or they would seem to lack columns
            moments.discount(factor)
            moments.rows += remaining.sum() - len(block)  # each row counts for as much as is left of it
            moments.log_weights = np.nan
        self.loss_offset *= factor
        self.scale_sums = self.scale_sums * factor
        self.sample = self.sample.discounted(factor)
        self.earlier_weight *= factor
        self.earlier_excess *= factor
        return block.retarget(block.target, np.maximum(block.row_weights() * remaining, 1e-300))

    def _absorb(self, terms: list[Term] | None, tolerance: float | None = None) -> newton.Outcome:
        """Take the buffered rows in. `terms` and a `tolerance` are given for a step whose fit is reported."""
        plain, block, is_wild = self.moments, None, np.zeros(0, bool)
        if self.buffer:
            block = self._discount(self.buffer[0] if len(self.buffer) == 1 else joined(self.buffer))
        weight_before = plain.weight
        if block is not None:
            plain.add(block)
            is_wild = self._note_wild_rows(block)
        self.buffer = []
        if self.weights is None:
            start = newton.starting_point(self.family, plain, self.l1, self.l2)
        else:
            start = self.weights.towards(newton.constant(plain), 0)
        # A block need only be expanded near the optimum. The last step then goes the rest of the way.
        last_gain = tolerance or 3e-4 * (plain.weight - weight_before) / plain.weight

        def minimise(objective: BlockObjective, start: Linear) -> newton.Outcome:
            penalties = self.l1, self.ridge()
            return newton.minimise(objective.expand, start, plain, *penalties, self._is_penalised, last_gain, 60)

        curvature = self.curvature.named(terms)
        objective = BlockObjective(self.family, block, plain.weight, curvature, self.loss_offset, self.scale_sums)
        if is_wild.any() and not is_wild.all() and not self.family.is_robust:
            # Until a wild row lies far out, its curvature makes each step so short that the fit seems to have ended.
            tame = minimise(objective.without(is_wild), start).model
            start = tame.towards(newton.constant(plain), 0)
        outcome = minimise(objective, start)

        last = outcome.expansion
        assert isinstance(last, BlockExpansion)
        if block is not None and last.rows is not None:
            self.sample = self.sample.with_block(block, last.rows, last.scale, is_wild)
        self.curvature, self.weights = last.moments, outcome.model
        self.loss_offset, self.scale_sums = last.loss_offset, last.scale_sums
        return outcome

    def _note_wild_rows(self, block: Block) -> np.ndarray:
        """Give their mask, and weaken the prior. It is on standardised weights, so an inflated scale inflates it."""
        usual_rows = block
        if self.sample.rows is not None and len(block) < _FEW_ROWS:
            usual_rows = self.sample.rows
        if not usual_rows.width:
            return np.zeros(len(block), bool)
        ranges = outliers.Ranges.of(usual_rows)
        self.prior_share = ranges.deflation(self.moments.spreads()[1, 1:]) ** 2
        return ranges.wild_rows(block)

    @property
    def _is_penalised(self) -> bool:
        return bool(self.l1 or self.l2)

    def _scale(self) -> float:
        return float(self.scale_sums[0]) / self.moments.weight if self.family.is_robust else 1.0

    def swap_classes(self) -> None:
        """While all rows so far are of one class."""
        self.buffer = [block.retarget(1 - block.target, block.weights) for block in self.buffer]
        self.moments.complement_target()
        self.curvature.negate_target()
        self.sample = self.sample.with_classes_swapped()
        self.weights = self.weights and self.weights.negated()
        self.earlier_weights = self.earlier_weights and self.earlier_weights.negated()

    def copy(self) -> "Reference":
        return replace(self, moments=self.moments.copy(), curvature=self.curvature.copy(), buffer=list(self.buffer))

    def weights_now(self, terms: list[Term]) -> Linear:
        """The fit to all rows so far, without its statistics."""
        if not self.family.is_quadratic:
            return self.copy()._checked_fit(terms, None, 1e-4).outcome.model
        system = System(self.moments.named(terms), self._is_penalised)
        return system.linear(system.solve(self.l1, self.l2).weights)

    def solution(self, terms: list[Term], rival: Linear | None) -> Solution:
        """The fit to all rows so far. The stream can go on as if it had not been asked for."""
        return (self if self.family.is_quadratic else self.copy()).finish(terms, rival)

    def finish(self, terms: list[Term], rival: Linear | None) -> Solution:
        """Fold the block under way into the sums, and give the fit to all rows.

        It claims to be the best, so it fails its check if `rival` weights do better on the same rows.
        """
        if self.family.is_quadratic:
            return solvers.solve(self.moments.named(terms), self.l1, self.l2)
        self.cut_blocks += bool(self.buffer)
        outcome, misfit, is_of_sample = self._checked_fit(terms, rival, 1e-12)
        self.needs_passes = is_of_sample or not misfit <= _SMALL_MISFIT
        loss = self._real_loss(outcome.model)
        self.earlier_excess = min(misfit, 1e6) * self._yardstick(loss, outcome.expansion.scale)
        if is_of_sample:
            self._adopt(outcome)
        self.loss_offset += loss - self._quadratic_loss(outcome.model)

        solution = self._solution(outcome, loss)
        solution.unreliable = not misfit <= _LARGE_MISFIT
        if is_of_sample:  # the curvature does not tell the noise of the sample
            solution.stderr, solution.intercept_stderr = dict.fromkeys(solution.coef, math.nan), math.nan
            solution.covariance_root = None
        return solution

    def refine(self, terms: list[Term], rival: Linear | None, read: passes.Pass) -> Solution:
        """After `finish`: expand all rows afresh, in as many passes as it takes."""
        outcome = self._problem(terms).refit(read, self._best_start(rival), self._scale())
        self._adopt(outcome)
        self.sample, self.needs_passes = Sample(), False
        self.earlier_weights, self.earlier_weight, self.earlier_excess = outcome.model, self.moments.weight, 0.0
        return self._solution(outcome, self._quadratic_loss(outcome.model))

    def forget_rows(self) -> None:
        """After `finish`, which has noted what the sample shows."""
        if self.sample.rows is None or self.weights is None:
            return
        new_share = 1 - self.earlier_weight / self.moments.weight
        self.earlier_weights = (self.earlier_weights or self.weights).towards(self.weights, new_share)
        self.earlier_weight, self.sample = self.moments.weight, Sample()

    def _checked_fit(self, terms: list[Term], rival: Linear | None, tolerance: float) -> _Checked:
        """The one-pass fit, or a fit to the sample where that is nearer the optimum."""
        outcome = self._absorb(terms, tolerance)
        one_pass = _Checked(outcome, self._misfit(outcome, rival))
        if one_pass.misfit <= _SMALL_MISFIT or not self._is_all_sampled:
            return one_pass
        repaired = repair.fit_sample(self.sample, self._problem(terms), outcome, self._best_start(rival))
        if repaired is None:
            return one_pass
        weights, scale = repaired.outcome.model, repaired.outcome.expansion.scale
        misfit = _share(repaired.excess_loss, self._yardstick(self._real_loss(weights), scale))
        return one_pass if one_pass.misfit <= misfit else _Checked(repaired.outcome, misfit, is_of_sample=True)

    def _misfit(self, outcome: newton.Outcome, rival: Linear | None) -> float:
        family, sample, weights, scale = self.family, self.sample, outcome.model, self._scale()
        excess = self.earlier_excess
        if not outcome.converged:
            excess += outcome.gains[-1] * self.moments.weight
        if sample.rows is not None:
            excess += audit.excess_loss(sample, family, weights, scale)
            if self.earlier_weights is not None:  # those rows are gone, so the later ones stand in for them
                stand_in = audit.excess_loss(sample, family, weights, scale, self.earlier_weights)
                excess += stand_in * self.earlier_weight / sample.weight
            if rival is not None and self._is_all_sampled and not (family.is_robust or self._is_penalised):
                excess = max(excess, sample.loss(family, weights, scale) - sample.loss(family, rival, scale))
        loss = self._real_loss(weights)
        misstated = abs(loss - self._quadratic_loss(weights))
        return _share(max(excess, misstated), self._yardstick(loss, scale))

    @property
    def _is_all_sampled(self) -> bool:
        return self.sample.rows is not None and self.earlier_weights is None

    def _quadratic_loss(self, weights: Linear) -> float:
        return self.loss_offset + float(self.curvature.mse(weights)[0]) * self.curvature.weight / 2

    def _real_loss(self, weights: Linear) -> float:
        """Summed, as far as the sample can tell. A robust fit needs none, since it reports its MSE."""
        loss, plain = self._quadratic_loss(weights), self.moments
        if self.sample.rows is None or self.family.is_robust:
            return loss
        totals = audit.Totals(loss, plain.weight, plain.spreads()[0, 0] * plain.weight)
        return loss + audit.misstated_loss(self.sample, self.family, weights, totals if self._is_all_sampled else None)

    def _yardstick(self, loss: float, scale: float) -> float:
        """The summed loss that a misfit is a share of."""
        plain = self.moments
        if self.family.is_robust:  # on the scale of its loss, but no outlier can swamp it
            return scale**2 * plain.weight / 2
        # A fit that is nearly perfect is not judged on the crumbs of loss that remain.
        return max(loss, 10 * plain.weight / plain.rows)

    def _problem(self, terms: list[Term]) -> passes.Problem:
        plain = self.moments.named(terms)
        return passes.Problem(self.family, plain, self.l1, self.ridge(), self._is_penalised, self.sample.rows)

    def _best_start(self, rival: Linear | None) -> Linear:
        assert self.weights is not None
        if self.sample.rows is None or self.family.is_robust:
            return self.weights
        starts = [self.weights, newton.starting_point(self.family, self.moments, self.l1, self.l2)]
        if rival is not None:
            starts.append(rival)
        return min(starts, key=lambda weights: self.sample.loss(self.family, weights, 1.0))

    def _adopt(self, outcome: newton.Outcome) -> None:
        """Put one expansion of all rows in place of the blocks' own."""
        expansion = outcome.expansion
        self.curvature, self.weights, self.loss_offset = expansion.moments, outcome.model, 0.0
        if expansion.loss is not None:
            self.loss_offset = expansion.loss - self._quadratic_loss(outcome.expanded_at)
        if expansion.clipped_sums is not None:
            self.scale_sums = np.array([expansion.scale * self.moments.weight, *expansion.clipped_sums])

    def _solution(self, outcome: newton.Outcome, loss: float) -> Solution:
        weight = self.moments.weight
        if self.family.is_robust:
            clipped, inside = self.scale_sums[1:] / weight
            solution = newton.robust_solution(self.family, outcome, self.l1, self.l2, clipped, inside)
        else:
            solution = newton.likelihood_solution(self.family, outcome, max(loss, 0) / weight, self.l1, self.l2)
        solution.approximate = True
        return solution

    def mse(self, weights: Linear) -> float:
        """Of any weights, over all rows. NaN where the moments cannot tell."""
        return float(self.all_moments().mse(weights)[0]) if self.moments.full else math.nan

    def all_moments(self) -> Accumulator:
        """The plain moments of all rows so far, the buffered ones too."""
        if not self.buffer:
            return self.moments
        ended = self.copy()
        ended.moments.add(ended._discount(joined(ended.buffer)))
        return ended.moments
