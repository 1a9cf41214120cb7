"""The best fixed weights for a learner's own objective, found in the learner's one pass."""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from streamreg.core.block import Block, Layout, joined
from streamreg.core.linear import Linear
from streamreg.core.terms import Term
from streamreg.exact import absorption, audit, likelihood, newton, outliers, passes, repair, smoothing, solvers
from streamreg.exact.accumulate import DENSE
from streamreg.exact.accumulator import Accumulator
from streamreg.exact.blockwise import BlockExpansion, BlockObjective
from streamreg.exact.reweighing import PassInMemory
from streamreg.exact.sample import Sample
from streamreg.exact.solution import Solution
from streamreg.exact.system import System
from streamreg.families.base import Family

_BLOCK_ROWS, _BLOCK_CELLS = 16_384, 1 << 23
# By how much of its loss a fit may be off, as far as its check can tell, and still be exact enough or of use.
_SMALL_MISFIT, _LARGE_MISFIT = 0.003, 0.02
_SMALL_KINKED_MISFIT = 0.0005  # its check is an estimate, not a bound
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
    width: float = 0.0  # to which a kinked loss is smoothed
    evidence: likelihood.Evidence = field(default_factory=likelihood.Evidence)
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
        return self.l2 or self.family.prior_precision * self.prior_share * self._loss_unit() / self.moments.rows

    def _loss_unit(self, mean_loss: float = math.inf) -> float:
        return self.family.loss_unit(newton.mean_target(self.moments), mean_loss)

    def add(self, block: Block) -> None:
        if self.l1:
            absorption.check_whole_matrix(self.moments.term_count - DENSE)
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
        wanted = moments.size**2 // 16 + moments.absorbed
        return max(_BLOCK_ROWS, min(wanted, _BLOCK_CELLS // (2 + moments.width)))

    def _discount(self, block: Block) -> Block:
        """Age the earlier rows by this block's length, and give its rows the weights of their own ages."""
        if not self.half_life:
            return block
        factor = 2.0 ** (-len(block) / self.half_life)
        remaining = 2.0 ** (-np.arange(len(block) - 1, -1, -1) / self.half_life)
        for moments in self._sums:
            moments.extend(block.width, block.layout)  # before its rows are counted, or they would seem to lack columns
        self.fade(factor)
        for moments in self._sums:
            moments.rows += remaining.sum() - len(block)  # each row counts for as much as is left of it
        return block.retarget(block.target, np.maximum(block.row_weights() * remaining, 1e-300))

    @property
    def _sums(self) -> list[Accumulator]:
        return [self.moments] if self.family.is_quadratic else [self.moments, self.curvature]

    def fade(self, factor: float) -> None:
        """Let the rows that have been absorbed count for this share of what they did."""
        for moments in self._sums:
            moments.discount(factor)
            moments.log_weights = np.nan
        self.loss_offset *= factor
        self.scale_sums = self.scale_sums * factor
        self.evidence = self.evidence.discounted(factor)
        self.sample = self.sample.discounted(factor)
        self.earlier_weight *= factor
        self.earlier_excess *= factor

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
            assert block is not None
            start = likelihood.first_model(self.family, plain, PassInMemory(block, plain), self.l1, self.l2)
        else:
            start = self.weights.towards(newton.constant(plain), 0)
        # A block need only be expanded near the optimum. The last step then goes the rest of the way.
        last_gain = tolerance or 3e-4 * (plain.weight - weight_before) / plain.weight

        def minimise(objective: BlockObjective, start: Linear) -> newton.Outcome:
            penalties = self.l1, self.ridge()
            return newton.minimise(objective.expand, start, plain, *penalties, self._is_penalised, last_gain, 60)

        curvature = self.curvature.named(terms)
        objective = BlockObjective(
            self.family, block, plain.weight, curvature, self.loss_offset, self.scale_sums, newton.mean_target(plain)
        )
        if self.family.is_kinked:
            outcome = self._smoothed_fit(objective, start, is_most=plain.weight >= 2 * weight_before)
        else:
            if is_wild.any() and not is_wild.all() and not self.family.is_robust:
                # Until a wild row lies far out, its curvature makes each step so short that the fit seems over.
                tame_rows = objective.without(is_wild)
                start = minimise(tame_rows, self._reined(start, tame_rows.block)).model.towards(
                    newton.constant(plain), 0
                )
            outcome = minimise(objective, self._reined(start, block))

        last = outcome.expansion
        assert isinstance(last, BlockExpansion)
        if block is not None and last.rows is not None:
            self.sample = self.sample.with_block(block, last.rows, last.scale, is_wild)
            if not self.family.has_residuals:
                self.evidence = self.evidence.with_block(self.family, block, outcome.model, plain)
        self.curvature, self.weights = last.moments, outcome.model
        self.loss_offset, self.scale_sums = last.loss_offset, last.scale_sums
        return outcome

    def _reined(self, start: Linear, block: Block | None) -> Linear:
        """Drawn towards zero while some row is far up a steep loss, which Newton's method descends only slowly."""
        if block is None or not self.family.is_steep:
            return start
        level = self.family.start(newton.mean_target(self.moments))
        most = 100 * self.family.losses(block.target, np.full(len(block), level), 1.0).sum() + self._loss_unit()
        offset = 0.0 if block.offsets is None else float(block.offsets.max())
        flat = newton.constant(self.moments, level - offset if self.moments.intercept else 0.0)
        for _ in range(40):
            if self.family.losses(block.target, start.margins(block), 1.0).sum() <= most:
                break
            start = start.towards(flat, 0.5)
        return start

    def _smoothed_fit(self, objective: BlockObjective, start: Linear, is_most: bool) -> newton.Outcome:
        """A block that `is_most` of the rows chooses the width, and later ones keep it.

        It is the widest that costs next to nothing, since a narrow quadratic holds only near where it was taken.
        """
        plain, block = self.moments, objective.block
        width = smoothing.first_width(self.family, plain, start) if is_most else self.width
        stages = smoothing.stages(objective.expand, start, width, plain, self.l1, self.l2)
        outcome = next(stages)
        if is_most and block is not None:
            negligible = max(2e-4, plain.term_count / plain.rows / 4)  # the second is a share of the fit's own noise
            for narrower in stages:
                before, after = (
                    self.family.losses(block.target, fit.model.margins(block), 1.0) for fit in (outcome, narrower)
                )
                usual = np.minimum(after, 100 * np.quantile(after, 0.9) or np.inf)  # outliers would swamp the sum
                if block.row_weights() @ (before - after - negligible * usual) <= 0:
                    break
                outcome = narrower
        self.width = outcome.expansion.scale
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

    @property
    def _small_misfit(self) -> float:
        return _SMALL_KINKED_MISFIT if self.family.is_kinked else _SMALL_MISFIT

    def _scale(self) -> float:
        if self.family.is_kinked:
            return self.width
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
        all_rows = None if self.moments.rows else self.copy()._discount(joined(self.buffer))
        outcome, misfit, is_of_sample = self._checked_fit(terms, rival, 1e-12)
        self.needs_passes = is_of_sample or not misfit <= self._small_misfit
        loss = self._real_loss(outcome.model)
        self.earlier_excess = min(misfit, 1e6) * self._yardstick(loss, outcome.expansion.scale)
        if is_of_sample and self.family.is_kinked:  # its last stage is too narrow to go on from
            self.earlier_excess = loss * _LARGE_MISFIT
        elif is_of_sample:
            self._adopt(outcome)
        if is_of_sample and not self.family.has_residuals:
            self.evidence = replace(self.evidence, pearson=outcome.expansion.pearson)
        if not (is_of_sample and self.family.is_kinked):
            self.loss_offset += loss - self._quadratic_loss(outcome.model)

        if all_rows is not None and self.family.has_dispersion:
            read = PassInMemory(all_rows, self.moments.named(terms))
            self.evidence = likelihood.gather(self.family, outcome, self.evidence, read)
        if all_rows is not None and self.family.is_kinked:
            self.needs_passes = False
            return self._exact_quantile(terms, PassInMemory(all_rows, self.moments.named(terms)))
        solution = self._solution(outcome, loss)
        solution.unreliable = not misfit <= _LARGE_MISFIT
        if is_of_sample:  # the curvature does not tell the noise of the sample
            solution.stderr, solution.intercept_stderr = dict.fromkeys(solution.coef, math.nan), math.nan
            solution.covariance_root = None
        return solution

    def refine(self, terms: list[Term], rival: Linear | None, read: passes.Pass) -> Solution:
        """After `finish`: expand all rows afresh, in as many passes as it takes."""
        if self.family.is_kinked:
            solution = self._exact_quantile(terms, read)
            self.curvature, self.loss_offset = smoothing.quadratic(self.family, read, solution, self.width)
            self.weights = solution.linear
        else:
            outcome = self._problem(terms).refit(read, self._best_start(rival), self._scale())
            if not self.family.has_residuals:
                evidence = replace(self.evidence, pearson=outcome.expansion.pearson)
                self.evidence = likelihood.gather(self.family, outcome, evidence, read)
            self._adopt(outcome)
            solution = self._solution(outcome, self._quadratic_loss(outcome.model))
        self.sample, self.needs_passes = Sample(), False
        self.earlier_weights, self.earlier_weight, self.earlier_excess = self.weights, self.moments.weight, 0.0
        return solution

    def _exact_quantile(self, terms: list[Term], read: passes.Pass) -> Solution:
        return passes.solve(self.family, self.moments.named(terms), read, self.l1, self.l2)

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
        if one_pass.misfit <= self._small_misfit or not self._is_all_sampled:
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
            if rival is not None and self._is_all_sampled and not (family.has_residuals or self._is_penalised):
                excess = max(excess, sample.loss(family, weights, scale) - sample.loss(family, rival, scale))
        loss = self._real_loss(weights)
        # A sample tells a kinked loss less well than its quadratics do.
        misstated = 0.0 if family.is_kinked else abs(loss - self._quadratic_loss(weights))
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
            return scale * scale * plain.weight / 2
        if self.family.is_kinked:
            return max(loss, scale * plain.weight)
        # A fit that is nearly perfect is not judged on the crumbs of loss that remain.
        return max(loss, 10 * self._loss_unit(loss / plain.weight) * plain.weight / plain.rows)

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
        elif self.family.is_kinked:
            solution = smoothing.describe(self.family, outcome, max(loss, 0) / weight, self.l1, self.l2)
        else:
            mean_loss = max(loss, 0) / weight
            solution = likelihood.describe(self.family, outcome, mean_loss, self.evidence, self.l1, self.l2)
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
