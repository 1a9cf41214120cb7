"""The best fixed weights for a learner's own objective, found in the learner's one pass."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from streamreg.core.block import Block, Layout, joined
from streamreg.core.linear import Linear
from streamreg.core.terms import Term
from streamreg.exact import newton, passes, solvers
from streamreg.exact.accumulator import Accumulator
from streamreg.exact.audit import Findings, Sample
from streamreg.exact.solution import Solution
from streamreg.exact.system import System
from streamreg.families.base import Family, WorkingResponse

_BLOCK_ROWS, _BLOCK_CELLS = 16_384, 1 << 23
# By how much of its loss a fit may be off, as far as its check can tell, and still be exact enough or of use.
_SMALL_MISFIT, _LARGE_MISFIT = 0.003, 0.02
_REFINED_TOLERANCE = 1e-6
_PARALLEL_WIDTH = 48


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
    earlier_excess: float = 0.0  # and the excess loss that their checks found
    cut_blocks: int = 0  # that the end of a run cut short
    misfit: float = 0.0  # that the last `finish` found, as a share of the loss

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
        for moments in self.moments, self.curvature:
            moments.discount(factor)
            moments.rows += remaining.sum() - len(block)  # each row counts for as much as is left of it
            moments.log_weights = np.nan
        self.loss_offset *= factor
        self.scale_sums = self.scale_sums * factor
        self.sample = self.sample.discounted(factor)
        self.earlier_weight *= factor
        self.earlier_excess *= factor
        return block.retarget(block.target, np.maximum(block.row_weights() * remaining, 1e-300))

    def _weaken_prior(self, block: Block) -> None:
        """The prior is on standardised weights. A wild value inflates its column's scale, and the prior with it."""
        if not (self.family.prior_precision and block.width) or self.l2 or len(block) < 100:
            return
        values = np.array([column[:: len(block) // 256 + 1] for column in block.dense])
        values.sort(axis=1)  # missing values come last
        present = np.isfinite(values).sum(axis=1)
        low, high = (
            np.take_along_axis(values, (present * share).astype(int)[:, None], 1)[:, 0] for share in (0.02, 0.98)
        )
        with np.errstate(all="ignore"):
            ratios = (high - low) / self.moments.spreads()[1, 1:]  # about 4 for most columns
        self.prior_share = float(np.clip(ratios[ratios > 0].min(initial=1.0), 1e-100, 1.0) ** 2)

    def _absorb(self, terms: list[Term] | None, tolerance: float | None = None) -> newton.Outcome:
        """Take the buffered rows in. `terms` and a `tolerance` are given for a step whose fit is reported."""
        plain, block = self.moments, None
        if self.buffer:
            block = self._discount(self.buffer[0] if len(self.buffer) == 1 else joined(self.buffer))
        weight_before = plain.weight
        if block is not None:
            plain.add(block)
            self._weaken_prior(block)
        self.buffer = []
        if self.weights is None:
            start = newton.starting_point(self.family, plain, self.l1, self.l2)
        else:
            start = self.weights.towards(newton.constant(plain), 0)
        offset_before, scale_sums_before = self.loss_offset, self.scale_sums
        expanded: tuple[np.ndarray, float, WorkingResponse] | None = None  # the block's margins, scale and response

        def expand(model: Linear) -> newton.Expansion:
            nonlocal expanded
            moments, loss, scale = self.curvature.copy().named(terms), offset_before, self._scale()
            if weight_before and not self.family.is_robust:
                loss += moments.mse(model)[0] * moments.weight / 2
            if block is not None:
                margins, weights = model.margins(block), block.row_weights()
                if self.family.is_robust:
                    self.scale_sums = self._scale_sums(scale_sums_before, np.abs(block.target - margins), weights)
                    scale = self._scale()
                working = self.family.working_response(block.target, margins, weights, scale)
                moments.add(block.retarget(working.targets, working.weights))
                loss += working.loss
                self.loss_offset = offset_before + working.loss - working.quadratic
                expanded = margins, scale, working
            return newton.Expansion(moments, None if self.family.is_robust else loss, scale)

        # A block need only be expanded near the optimum. The last step then goes the rest of the way.
        tolerance = tolerance or 3e-4 * (plain.weight - weight_before) / plain.weight
        outcome = newton.minimise(expand, start, plain, self.l1, self.ridge(), self._is_penalised, tolerance, 60)
        if block is not None and expanded is not None:
            self.sample = self.sample.with_block(block, *expanded)
        self.curvature, self.weights = outcome.expansion.moments, outcome.model
        return outcome

    @property
    def _is_penalised(self) -> bool:
        return bool(self.l1 or self.l2)

    def _scale(self) -> float:
        return float(self.scale_sums[0]) / self.moments.weight if self.family.is_robust else 1.0

    def _scale_sums(self, before: np.ndarray, sizes: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """With those of a block whose residuals have these sizes."""
        scale_sum = np.median(sizes) / newton.NORMAL_MAD * weights.sum()
        scale = (before[0] + scale_sum) / self.moments.weight
        return before + [scale_sum, *newton.clipped_sums(sizes, weights, self.family.threshold * scale)]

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
            return self.copy()._absorb(terms, 1e-4).model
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
        outcome = self._absorb(terms, 1e-12)
        findings = self._check(outcome.model, rival)
        error = max(findings.excess_loss + self.earlier_excess, abs(findings.misstated_loss))
        self.misfit = error / findings.loss if findings.loss > 0 else 0.0
        solution = self._solution(outcome, findings.misstated_loss)
        solution.unreliable = not self.misfit <= _LARGE_MISFIT
        return solution

    @property
    def needs_passes(self) -> bool:
        return not self.misfit <= _SMALL_MISFIT

    def _quadratic_loss(self, weights: Linear) -> float:
        return self.loss_offset + float(self.curvature.mse(weights)[0]) * self.curvature.weight / 2

    def _check(self, weights: Linear, rival: Linear | None) -> Findings:
        family, sample, whole_loss = self.family, self.sample, self._quadratic_loss(weights)
        if sample.rows is None:
            return Findings(0.0, 0.0, whole_loss)
        misstated, excess, loss = sample.check(family, weights, self._scale())
        if self.earlier_weights is not None:  # those rows are gone, so the later ones stand in for them
            earlier = sample.check(family, weights, self._scale(), self.earlier_weights)
            excess += earlier.excess_loss * self.earlier_weight / sample.weight
        if rival is not None and not (family.is_robust or self._is_penalised):
            excess = max(excess, loss - sample.loss(family, rival))
        # A fit that is nearly perfect is not judged on the crumbs of loss that remain.
        least = 0.0 if family.has_residuals else 10 * self.moments.weight / self.moments.rows
        return Findings(misstated, excess, max(whole_loss + misstated, least))

    def _solution(self, outcome: newton.Outcome, misstated_loss: float) -> Solution:
        weight = self.moments.weight
        if self.family.is_robust:
            clipped, inside = self.scale_sums[1:] / weight
            solution = newton.robust_solution(self.family, outcome, self.l1, self.l2, clipped, inside)
        else:
            loss = max(self._quadratic_loss(outcome.model) + misstated_loss, 0) / weight
            solution = newton.likelihood_solution(self.family, outcome, loss, self.l1, self.l2)
        solution.approximate = True
        return solution

    def refine(self, terms: list[Term], rival: Linear | None, read: passes.Pass) -> Solution:
        """After `finish`: expand all rows afresh, in as many passes as it takes."""
        assert self.weights is not None
        family, plain, start = self.family, self.moments.named(terms), self.weights
        if family.is_robust:
            outcome = passes.m_estimate(family, plain, read, self.l1, self.l2, start, self._scale(), _REFINED_TOLERANCE)
            assert outcome.expansion.clipped_sums is not None
            self.scale_sums = np.array([outcome.expansion.scale * plain.weight, *outcome.expansion.clipped_sums])
        else:
            if rival is not None and self.sample.rows is not None:
                start = min(start, rival, key=lambda weights: self.sample.loss(family, weights))
            tolerance = _REFINED_TOLERANCE * max(self._quadratic_loss(self.weights), 1.0) / plain.weight
            outcome = passes.maximum_likelihood(
                family, plain, read, self.l1, self.ridge(), start, tolerance, self._is_penalised
            )
        self.curvature, self.weights, self.loss_offset = outcome.expansion.moments, outcome.model, 0.0
        if outcome.expansion.loss is not None:
            self.loss_offset = outcome.expansion.loss - self._quadratic_loss(outcome.expanded_at)
        self.sample, self.misfit = Sample(), 0.0
        self.earlier_weights, self.earlier_weight, self.earlier_excess = outcome.model, plain.weight, 0.0
        return self._solution(outcome, 0.0)

    def forget_rows(self) -> None:
        """After `finish`: keep only what the sample has shown."""
        if self.sample.rows is None or self.weights is None:
            return
        findings, weight = self.sample.check(self.family, self.weights, self._scale()), self.moments.weight
        self.loss_offset += findings.misstated_loss
        self.earlier_excess += findings.excess_loss
        if self.misfit > _LARGE_MISFIT:  # for whatever reason, and no later check can find that again
            self.earlier_excess = max(self.earlier_excess, min(self.misfit, 1e6) * self._quadratic_loss(self.weights))
        new_share = 1 - self.earlier_weight / weight
        self.earlier_weights = (self.earlier_weights or self.weights).towards(self.weights, new_share)
        self.earlier_weight, self.sample = weight, Sample()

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
