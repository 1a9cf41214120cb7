"""The best fixed weights for a learner's own objective, found in the learner's one pass."""

import copy

import numpy as np

from streamreg.core.block import Block, Layout, joined
from streamreg.core.linear import Linear
from streamreg.core.state import Saved
from streamreg.core.terms import Term
from streamreg.exact import newton
from streamreg.exact.moments import Moments
from streamreg.exact.solution import Solution

# The precision of a weak prior on standardised logistic weights, which keeps separable data finite.
_PRIOR = 0.01
_BLOCK_ROWS, _BLOCK_CELLS = 16_384, 1 << 23
# Earlier blocks are remembered as quadratics. Once margins have moved this far, those no longer hold.
_MOST_STRAIN = 1.25


class Reference(Saved):
    """Squared loss needs only the moments. Logistic and Huber losses take Newton steps on each block of rows,
    with the curvature of all earlier blocks as a prior, and so are approximate.
    """

    def __init__(
        self, loss: str, l1: float, l2: float, intercept: bool, standardize: bool, half_life: float | None
    ) -> None:
        self.loss, self.l1, self.l2, self.half_life = loss, l1, l2, half_life
        self.moments = Moments(intercept, standardize, full=loss != "logistic")
        self.curvature = Moments(intercept, standardize)
        self.model: Linear | None = None
        self.pending: list[Block] = []
        self.pending_rows = 0
        self.offset = 0.0  # the summed log-loss, less its quadratic
        self.huber = np.zeros(3)  # sums of the scale, and of what `huber_sums` gives
        self.strain = 0.0

    def __getstate__(self) -> dict[str, object]:
        return super().__getstate__() | {"pending": [joined(self.pending)] if self.pending else []}

    def ridge(self, plain: Moments) -> float:
        """The L2 penalty in force."""
        return self.l2 or (_PRIOR / plain.rows if self.loss == "logistic" else 0.0)

    def add(self, block: Block) -> None:
        if self.loss == "linear":
            self.moments.add(self._forget(block))
            return
        while len(block):
            room = self._block_rows() - self.pending_rows
            part, block = block.take(slice(0, room)), block.take(slice(room, None))
            self.pending.append(part)
            self.pending_rows += len(part)
            if len(part) == room:
                self._absorb(None)
            elif len(self.pending) > 64:  # a quiet feed brings a row at a time
                self.pending = [joined(self.pending)]

    def is_divisible(self, block: Block) -> bool:
        """Whether a block's moments can be found `apart`, and are enough work for that to pay."""
        return self.loss == "linear" and not self.half_life and block.width >= 48 + block.layout.slot_count

    @staticmethod
    def apart(block: Block) -> tuple[Moments, Layout]:
        moments = Moments()
        moments.add(block)
        return moments, block.layout

    def join(self, moments: Moments, layout: Layout) -> None:
        self.moments.extend(moments.width, layout)
        self.moments.absorb(moments, np.arange(moments.width))

    def _block_rows(self) -> int:
        """More terms make a solve dearer, so it is spread over more rows, as far as memory allows."""
        moments = self.moments
        wanted = max(_BLOCK_ROWS, min(moments.size**2 // 16, _BLOCK_CELLS // (2 + moments.width)))
        return wanted if moments.rows else _BLOCK_ROWS

    def _forget(self, block: Block) -> Block:
        if not self.half_life:
            return block
        factor = 2.0 ** (-len(block) / self.half_life)
        ages = 2.0 ** (-np.arange(len(block) - 1, -1, -1) / self.half_life)
        for moments in self.moments, self.curvature:
            moments.discount(factor)
            moments.rows += ages.sum() - len(block)  # each row counts for as much as is left of it
            moments.log_weights = np.nan
        self.offset, self.huber, self.strain = self.offset * factor, self.huber * factor, self.strain * factor
        return block.retarget(block.target, np.maximum(newton.weights_of(block) * ages, 1e-300))

    def _absorb(self, terms: list[Term] | None) -> newton.Outcome:
        """Take the pending rows in. `terms` is given for the last step, whose fit is reported."""
        plain, earlier = self.moments, self.moments.weight
        block = None
        if self.pending:
            block = self._forget(self.pending[0] if len(self.pending) == 1 else joined(self.pending))
            earlier = plain.weight
            plain.add(block)
        self.pending, self.pending_rows = [], 0
        start = newton.zero(plain) if self.model is None else self.model.towards(newton.zero(plain), 0)
        offset, huber = self.offset, self.huber

        def expand(model: Linear) -> newton.Expansion:
            moments = self.curvature.copy().named(terms)
            if self.loss == "logistic":
                loss = offset + (moments.mse(model)[0] * moments.weight / 2 if earlier else 0.0)
                if block is not None:
                    rows, exact, quadratic = newton.logistic_rows(block, model)
                    moments.add(rows)
                    loss, self.offset = loss + exact, offset + exact - quadratic
                return newton.Expansion(moments, loss)
            if block is not None:
                residuals, weights = block.target - model.predict(block), newton.weights_of(block)
                size = np.median(np.abs(residuals)) / newton.NORMAL_MAD * weights.sum()
                scale = (huber[0] + size) / plain.weight
                moments.add(newton.huber_rows(block, residuals, scale))
                self.huber = huber + [size, *newton.huber_sums(residuals, weights, scale)]
            return newton.Expansion(moments, None, self.huber[0] / plain.weight)

        if self.loss == "huber" and self.model is None:
            start = plain.solve(self.l1, self.l2).linear
        # A block need only be expanded near the optimum. The last step then goes the rest of the way.
        tolerance = 1e-12 if terms is not None else 3e-4 * (plain.weight - earlier) / plain.weight
        every_level = bool(self.l1 or self.l2)
        outcome = newton.minimise(expand, start, plain, self.l1, self.ridge(plain), every_level, tolerance, 60)
        if block is not None and earlier and self.loss == "logistic":
            sample = block.take(slice(0, 2048))
            before, after = (np.clip(model.predict(sample), -12, 12) for model in (start, outcome.model))
            self.strain = max(self.strain, float(np.abs(after - before).mean()))
        self.curvature, self.model = outcome.expansion.moments, outcome.model
        return outcome

    def negate(self) -> None:
        """Swap the classes, while all rows so far are of one."""
        self.pending = [block.retarget(1 - block.target, block.weights) for block in self.pending]
        self.moments.complement_target()
        self.curvature.negate_target()
        self.model = self.model and self.model.negated()

    def solution(self, terms: list[Term]) -> Solution:
        """The fit to all rows so far. The stream can go on as if it had not been asked for."""
        if self.loss == "linear":
            return self.moments.named(terms).solve(self.l1, self.l2)
        ended = copy.deepcopy(self)
        outcome = ended._absorb(terms)
        weight = ended.moments.weight
        if self.loss == "logistic":
            quadratic = ended.curvature.mse(outcome.model)[0] * ended.curvature.weight / 2
            solution = newton.logistic_solution(outcome, max(ended.offset + quadratic, 0) / weight, self.l1, self.l2)
        else:
            solution = newton.huber_solution(outcome, self.l1, self.l2, *ended.huber[1:] / weight)
        solution.approximate, solution.unreliable = True, ended.strain > _MOST_STRAIN
        return solution

    def mse(self, model: Linear) -> float:
        """Of any weights, over all rows; NaN for a logistic run."""
        return np.nan if self.loss == "logistic" else float(self.whole().mse(model)[0])

    def whole(self) -> Moments:
        """The plain moments of all rows so far."""
        if not self.pending:
            return self.moments
        ended = copy.deepcopy(self)
        ended.moments.add(ended._forget(joined(ended.pending)))
        return ended.moments
