"""The best fixed weights for a learner's own objective, found in the learner's one pass."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from streamreg.core.block import Block, Layout, joined
from streamreg.core.linear import Linear
from streamreg.core.terms import Term
from streamreg.exact import newton, solvers
from streamreg.exact.accumulator import Accumulator
from streamreg.exact.solution import Solution
from streamreg.families.base import Family

_BLOCK_ROWS, _BLOCK_CELLS = 16_384, 1 << 23
# Earlier blocks are remembered as quadratics. Once margins have moved this far, those no longer hold.
_MOST_MARGIN_SHIFT = 1.25
_PARALLEL_WIDTH = 48


@dataclass
class Reference:
    """Squared loss needs only the moments. Other losses take Newton steps on each block of rows, with the
    curvature of all earlier blocks as a prior, and so are approximate.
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
    margin_shift: float = 0.0  # the most that one block has moved the margins
    cut_blocks: int = 0  # that the end of a run cut short

    @classmethod
    def start(
        cls, family: Family, l1: float, l2: float, intercept: bool, standardize: bool, half_life: float | None
    ) -> "Reference":
        moments = Accumulator(intercept, standardize, full=family.has_residuals)
        return cls(family, l1, l2, half_life, moments, Accumulator(intercept, standardize))

    def ridge(self) -> float:
        """The L2 penalty in force."""
        return self.l2 or self.family.prior_precision / self.moments.rows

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
        self.margin_shift *= factor
        return block.retarget(block.target, np.maximum(block.row_weights() * remaining, 1e-300))

    def _absorb(self, terms: list[Term] | None) -> newton.Outcome:
        """Take the buffered rows in. `terms` is given for the last step, whose fit is reported."""
        plain, block = self.moments, None
        if self.buffer:
            block = self._discount(self.buffer[0] if len(self.buffer) == 1 else joined(self.buffer))
        earlier_weight, earlier_rows = plain.weight, plain.rows
        if block is not None:
            plain.add(block)
        self.buffer = []
        if self.weights is None:
            start = newton.starting_point(self.family, plain, self.l1, self.l2)
        else:
            start = self.weights.towards(newton.constant(plain), 0)
        earlier_offset, earlier_scale_sums = self.loss_offset, self.scale_sums

        def expand_likelihood(model: Linear) -> newton.Expansion:
            moments, loss = self.curvature.copy().named(terms), earlier_offset
            if earlier_weight:
                loss += moments.mse(model)[0] * moments.weight / 2
            if block is not None:
                working = self.family.working_response(block.target, model.margins(block), block.row_weights(), 1.0)
                moments.add(block.retarget(working.targets, working.weights))
                loss += working.loss
                self.loss_offset = earlier_offset + working.loss - working.quadratic
            return newton.Expansion(moments, loss)

        def expand_robust(model: Linear) -> newton.Expansion:
            moments = self.curvature.copy().named(terms)
            if block is not None:
                margins, weights = model.margins(block), block.row_weights()
                sizes = np.abs(block.target - margins)
                scale_sum = np.median(sizes) / newton.NORMAL_MAD * weights.sum()
                scale = (earlier_scale_sums[0] + scale_sum) / plain.weight
                working = self.family.working_response(block.target, margins, weights, scale)
                moments.add(block.retarget(working.targets, working.weights))
                clipped_sums = newton.clipped_sums(sizes, weights, self.family.threshold * scale)
                self.scale_sums = earlier_scale_sums + [scale_sum, *clipped_sums]
            return newton.Expansion(moments, None, self.scale_sums[0] / plain.weight)

        expand = expand_robust if self.family.is_robust else expand_likelihood
        # A block need only be expanded near the optimum. The last step then goes the rest of the way.
        tolerance = 1e-12 if terms is not None else 3e-4 * (plain.weight - earlier_weight) / plain.weight
        every_level = bool(self.l1 or self.l2)
        outcome = newton.minimise(expand, start, plain, self.l1, self.ridge(), every_level, tolerance, 60)
        if block is not None and earlier_rows >= _BLOCK_ROWS / 2 and not self.family.has_residuals:
            sample = block.take(slice(0, 2048))
            before, after = (np.clip(model.margins(sample), -12, 12) for model in (start, outcome.model))
            self.margin_shift = max(self.margin_shift, float(np.abs(after - before).mean()))
        self.curvature, self.weights = outcome.expansion.moments, outcome.model
        return outcome

    def swap_classes(self) -> None:
        """While all rows so far are of one class."""
        self.buffer = [block.retarget(1 - block.target, block.weights) for block in self.buffer]
        self.moments.complement_target()
        self.curvature.negate_target()
        self.weights = self.weights and self.weights.negated()

    def copy(self) -> "Reference":
        return replace(self, moments=self.moments.copy(), curvature=self.curvature.copy(), buffer=list(self.buffer))

    def finish(self, terms: list[Term]) -> Solution:
        """Fold the block under way into the sums, so that no row is held, and give the fit to all rows."""
        if self.family.is_quadratic:
            return solvers.solve(self.moments.named(terms), self.l1, self.l2)
        self.cut_blocks += bool(self.buffer)
        outcome = self._absorb(terms)
        weight = self.moments.weight
        if self.family.is_robust:
            clipped, inside = self.scale_sums[1:] / weight
            solution = newton.robust_solution(self.family, outcome, self.l1, self.l2, clipped, inside)
        else:
            quadratic = self.curvature.mse(outcome.model)[0] * self.curvature.weight / 2
            loss = max(self.loss_offset + quadratic, 0) / weight
            solution = newton.likelihood_solution(self.family, outcome, loss, self.l1, self.l2)
        solution.approximate = True
        solution.unreliable = self.margin_shift > _MOST_MARGIN_SHIFT
        return solution

    def solution(self, terms: list[Term]) -> Solution:
        """The fit to all rows so far. The stream can go on as if it had not been asked for."""
        return (self if self.family.is_quadratic else self.copy()).finish(terms)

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
