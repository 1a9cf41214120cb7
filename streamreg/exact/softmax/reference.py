"""The best fixed softmax weights, found in the learner's one pass."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streamreg.core.block import Block, Layout, joined
from streamreg.core.classwise import Classes, Classwise
from streamreg.core.terms import Term
from streamreg.exact.accumulator import Accumulator
from streamreg.exact.passes import Pass
from streamreg.exact.reference import Reference
from streamreg.exact.softmax import passes
from streamreg.exact.softmax.basis import Basis
from streamreg.exact.softmax.descent import Expand, Objective, Outcome
from streamreg.exact.softmax.expansion import Expansion, expand, expand_all, has_hessian, margins_of
from streamreg.exact.softmax.report import Reporter, SoftmaxSolution, base_rates
from streamreg.exact.softmax.sample import Sample
from streamreg.families import SOFTMAX
from streamreg.families.softmax import probabilities, row_scores

_BLOCK_ROWS = 16_384
# By how much of its loss a fit may be off, as far as its check can tell, and still be exact enough or of use.
_SMALL_MISFIT, _LARGE_MISFIT = 0.003, 0.02
_ROUGH_GAIN = 3e-5  # at which L-BFGS stops, since each further digit costs it dozens of steps


class Quadratic(NamedTuple):
    """Stands for the loss of the rows that are gone."""

    basis: Basis  # a complete one
    centre: np.ndarray
    expansion: Expansion

    def seen_from(self, basis: Basis, layout: Layout) -> Expand:
        matrix = basis.from_earlier(self.basis, layout)

        def at(weights: np.ndarray, curved: bool) -> Expansion:
            moved = self.expansion.moved(weights[: len(self.centre)] @ matrix - self.centre)
            return (moved if curved else moved.without_curvature()).mapped(matrix, len(weights))

        return at


@dataclass
class SoftmaxReference:
    """As `Reference`: each block is fitted beside a quadratic for all earlier ones, and a sample checks that."""

    l1: float
    l2: float
    half_life: float | None
    moments: Accumulator  # of the rows with their own weights
    classes: Callable[[], Classes]  # as they are known by now
    class_weights: dict[int, float] = field(default_factory=dict)  # in order of their first rows
    layout: Layout = field(default_factory=Layout)
    quadratic: Quadratic | None = None
    weights: np.ndarray | None = None  # after the last block, in the quadratic's basis
    buffer: list[Block] = field(default_factory=list)  # the rows of the block under way
    sample: Sample | None = None  # of the rows since a run last ended
    blocks: int = 0
    earlier_weight: float = 0.0  # of the rows before that,
    earlier_excess: float = 0.0  # and the excess loss that their last check left
    cut_blocks: int = 0  # that the end of a run cut short
    needs_passes: bool = False  # as the last `finish` found
    family = SOFTMAX

    @classmethod
    def after(cls, logistic: Reference, positive: int, classes: Callable[[], Classes]) -> "SoftmaxReference":
        """Go on from the reference of the first two classes, whose positive one has this index."""

        def indexed(rows: Block, weights: np.ndarray | None) -> Block:
            return rows.retarget(rows.target if positive else 1 - rows.target, weights)

        plain = logistic.moments
        made = cls(logistic.l1, logistic.l2, logistic.half_life, plain, classes, cut_blocks=logistic.cut_blocks)
        made.buffer = [indexed(block, block.weights) for block in logistic.buffer]
        if logistic.weights is None:
            return made
        share = min(max(float(plain.spreads()[0, 0]), 1e-9), 1 - 1e-9)
        made.class_weights = {positive: share * plain.weight, 1 - positive: (1 - share) * plain.weight}
        basis = Basis.complete(plain, np.array(list(made.class_weights)))
        made.weights = basis.weights_of(Classwise.of_logistic(logistic.weights, positive))
        # Where no rows are left to tell how the terms go together, they are taken to be unrelated.
        shares = plain.share(np.concatenate([plain.missing_term[basis.gaps], plain.slot_term[basis.slots]]))
        gram = np.diag(np.concatenate([np.ones(basis.first_gap), np.abs(shares)]))
        curvature = logistic.curvature.weight
        hessian = np.kron([[1, -1], [-1, 1]], gram * curvature)
        expansion = Expansion(0.0, made.weights, np.full(2, curvature), gram * plain.weight, hessian)
        if logistic.sample.rows is not None:
            rows = indexed(logistic.sample.rows, logistic.sample.weights())
            made.layout, expansion = rows.layout, expand(basis, made.weights, rows, True)
            made.sample = Sample.of(rows, margins_of(basis, made.weights, rows), basis.class_rows(rows.target), 0)
        else:
            made.earlier_weight = plain.weight
        loss = logistic.loss_offset + float(logistic.curvature.mse(logistic.weights)[0]) * curvature / 2
        gradient = -made._objective(basis, partial(expand, basis)).l2 * made.weights * plain.weight
        made.quadratic = Quadratic(basis, made.weights, replace(expansion, loss=loss, gradient=gradient))
        made.blocks = 1
        return made

    def add(self, block: Block) -> None:
        while len(block):
            room = _BLOCK_ROWS - sum(map(len, self.buffer))
            if room > 0:
                part, block = block.take(slice(0, room)), block.take(slice(room, None))
                self.buffer.append(part)
                room -= len(part)
            if room <= 0:
                self._absorb(None)
            elif len(self.buffer) > 64:  # a quiet feed brings a row at a time
                self.buffer = [joined(self.buffer)]

    def sums_in_parallel(self, block: Block) -> bool:
        return False

    def mse(self, weights: Any) -> float:
        return math.nan

    def copy(self) -> "SoftmaxReference":
        own = {"moments": self.moments.copy(), "class_weights": dict(self.class_weights), "buffer": list(self.buffer)}
        return replace(self, **own)  # type: ignore[arg-type]

    def _discount(self, block: Block) -> Block:
        """Age the earlier rows by this block's length, and give its rows the weights of their own ages."""
        if not self.half_life:
            return block
        factor = 2.0 ** (-len(block) / self.half_life)
        remaining = 2.0 ** (-np.arange(len(block) - 1, -1, -1) / self.half_life)
        self.moments.extend(block.width, block.layout)
        self.fade(factor)
        self.moments.rows += remaining.sum() - len(block)
        return block.retarget(block.target, np.maximum(block.row_weights() * remaining, 1e-300))

    def fade(self, factor: float) -> None:
        self.moments.discount(factor)
        self.class_weights = {index: max(weight * factor, 1e-300) for index, weight in self.class_weights.items()}
        if self.quadratic is not None:
            self.quadratic = self.quadratic._replace(expansion=self.quadratic.expansion * max(factor, 1e-100))
        self.sample = self.sample and self.sample.discounted(factor)
        self.earlier_weight *= factor
        self.earlier_excess *= factor

    def _objective(self, basis: Basis, expand: Any) -> Objective:
        prior = self.family.prior_precision / self.moments.rows
        return Objective.of(basis, expand, self.moments.weight, self.l1, self.l2, prior)

    def _class_weights(self) -> np.ndarray:
        return np.array(list(self.class_weights.values()))

    def _base_rates(self, basis: Basis) -> np.ndarray:
        weights = self._class_weights()
        return base_rates(basis, np.maximum(weights, 1e-12 * weights.sum()))

    def _absorb(self, tolerance: float | None) -> None:
        """Fold the buffered rows into the quadratic."""
        if not self.buffer:
            return
        block, plain = self._discount(joined(self.buffer)), self.moments
        plain.add(block)
        self.buffer, self.layout = [], block.layout
        weights_by_class = passes.weights_by_class(0, block)
        for index in np.flatnonzero(weights_by_class).tolist():
            self.class_weights[index] = self.class_weights.get(index, 0.0) + float(weights_by_class[index])
        basis = Basis.complete(plain, np.array(list(self.class_weights)))
        parts: list[Expand] = [lambda weights, curved: expand(basis, weights, block, curved)]
        start = self._base_rates(basis)
        sampled = None if self.sample is None else self.sample.weighted(plain.width, self.layout)
        known = 0 if self.quadratic is None else len(self.quadratic.centre)
        has_late_classes = 0 < known < len(basis.classes)
        if self.quadratic is not None and self.weights is not None:
            parts.append(self.quadratic.seen_from(basis, self.layout))
            start = self._carried_over(basis, start)
            if has_late_classes and sampled is not None:
                parts.append(partial(_cost_of_late_classes, basis, sampled, known))

        def total(weights: np.ndarray, curved: bool) -> Expansion:
            first, *others = (part(weights, curved) for part in parts)
            return sum(others, first)

        # A block need only be expanded near the optimum. The last step then goes the rest of the way.
        last_gain = tolerance or 3e-4 * float(block.row_weights().sum()) / plain.weight
        if not has_hessian(basis):
            last_gain = max(last_gain, _ROUGH_GAIN)
        outcome = self._objective(basis, total).minimise(start, last_gain, 40)
        if has_late_classes and self.sample is not None and sampled is not None:
            self.sample = self.sample.with_late_classes(margins_of(basis, outcome.expanded_at, sampled))
        self.blocks += 1
        margins = margins_of(basis, outcome.expanded_at, block)
        self.sample = Sample.of(block, margins, basis.class_rows(block.target), self.blocks).joined_to(self.sample)
        self._adopt(basis, outcome)

    def _carried_over(self, basis: Basis, rates: np.ndarray) -> np.ndarray:
        """The last block's weights in a new basis, with each new class at its base rate."""
        assert self.quadratic is not None and self.weights is not None
        old = self.quadratic.basis
        indicator_of = {column: place for place, column in enumerate(old.gaps.tolist(), old.first_gap)}
        start = basis.weights_of(old.model(self.weights, indicator_of, self.moments, [], int(basis.classes.max()) + 1))
        known, shares = len(self.weights), self._class_weights()
        start[known:] = np.average(start[:known], axis=0, weights=shares[:known])
        start[known:, 0] += rates[known:, 0] - rates[:known, 0].max()
        start[:, 0] *= basis.intercept
        return start

    def _adopt(self, basis: Basis, outcome: Outcome) -> None:
        self.quadratic, self.weights = Quadratic(basis, outcome.expanded_at, outcome.expansion), outcome.weights

    def _report(self, terms: list[Term], tolerance: float) -> tuple[Reporter, Outcome]:
        """The least point of the quadratic, on the terms that are reported."""
        assert self.quadratic is not None and self.weights is not None
        complete = self.quadratic.basis
        reporter = Reporter(self.moments.named(terms), complete.classes, self.l1, self.l2)
        basis, at_weights = reporter.basis, self.quadratic.seen_from(reporter.basis, self.layout)
        start = np.zeros(basis.shape)
        if basis.shape == complete.shape:
            start = self.weights @ basis.from_earlier(complete, self.layout).power(-1).T
        return reporter, self._objective(basis, at_weights).minimise(start, tolerance, 20)

    def weights_now(self, terms: list[Term]) -> Any:
        """The fit to all rows so far, without its statistics."""
        ended = self.copy()
        ended._absorb(1e-4)
        reporter, outcome = ended._report(terms, 1e-6)
        return reporter.model(outcome.weights, len(self.classes().names))

    def solution(self, terms: list[Term], rival: Any) -> SoftmaxSolution:
        """The fit to all rows so far. The stream can go on as if it had not been asked for."""
        return self.copy().finish(terms, rival)

    def finish(self, terms: list[Term], rival: Any) -> SoftmaxSolution:
        """Fold the block under way in, and give the fit to all rows. It fails its check if `rival` weights beat it."""
        self.cut_blocks += bool(self.buffer)
        self._absorb(1e-9)
        assert self.quadratic is not None and self.weights is not None
        _, centre, expansion = self.quadratic
        said = expansion.moved(self.weights - centre).loss
        loss, excess = self._check(said, rival)
        # A fit that is nearly perfect is not judged on the crumbs of loss that remain.
        misfit = excess / max(loss, 10 * self.moments.weight / self.moments.rows)
        is_rough = self.blocks > 1 and not expansion.hessian.size
        self.needs_passes = is_rough or not misfit <= _SMALL_MISFIT
        self.earlier_excess = excess
        self.quadratic = self.quadratic._replace(expansion=replace(expansion, loss=expansion.loss + loss - said))
        solution = self._solution(terms, loss)
        solution.unreliable = not misfit <= _LARGE_MISFIT
        return solution

    def _check(self, said: float, rival: Classwise | None) -> tuple[float, float]:
        """The real summed loss, as far as the sample can tell, and about how much less the optimum has."""
        if self.sample is None or self.blocks == 1:
            return said, self.earlier_excess
        assert self.quadratic is not None and self.weights is not None
        basis, _, expansion = self.quadratic
        rows = self.sample.weighted(self.moments.width, self.layout)
        sampled_loss = expand(basis, self.weights, rows, False).loss
        loss, excess = sampled_loss * self.moments.weight / float(rows.row_weights().sum()), 0.0
        if expansion.hessian.size:
            margins = margins_of(basis, self.weights, rows)
            losses, slopes = self.sample.misstatements(margins, basis.class_rows(rows.target))
            misstated = float(rows.row_weights() @ losses)
            error = basis.columns(rows).sums(slopes * rows.row_weights())
            smooth = replace(self._objective(basis, None), l1=np.zeros(basis.shape[1]))
            step = smooth.newton_step(np.zeros(basis.shape), replace(expansion, gradient=error))
            loss, excess = max(said + misstated, 0.0), max(-float(np.sum(error * step)) / 2, abs(misstated) / 2)
        if rival is not None and not (self.earlier_weight or self.l1 or self.l2):
            excess = max(excess, sampled_loss - expand(basis, basis.weights_of(rival), rows, False).loss)
        return loss, excess + self.earlier_excess

    def refine(self, terms: list[Term], rival: Any, read: Pass) -> SoftmaxSolution:
        """After `finish`: expand all rows afresh, in as many passes as it takes."""
        assert self.quadratic is not None and self.weights is not None
        basis, starts = self.quadratic.basis, [self.weights]
        if self.sample is not None:
            rows = self.sample.weighted(self.moments.width, self.layout)
            starts += [self._base_rates(basis), *([] if rival is None else [basis.weights_of(rival)])]
            starts.sort(key=lambda weights: expand(basis, weights, rows, False).loss)
        outcome = self._objective(basis, partial(expand_all, passes.summer(read), basis)).minimise(
            starts[0], _ROUGH_GAIN, 30
        )
        self._adopt(basis, outcome)
        self.needs_passes, self.earlier_excess = False, 0.0
        solution = self._solution(terms, outcome.expansion.moved(outcome.weights - outcome.expanded_at).loss)
        solution.unreliable = self._is_beaten(solution.linear, rival)
        self.forget_rows()
        return solution

    def _is_beaten(self, own: Any, rival: Classwise | None) -> bool:
        """On the sample, with each row's loss bounded. A wild value can hold even a fit in passes back."""
        if self.sample is None or rival is None or self.l1 or self.l2:
            return False
        rows = self.sample.weighted(self.moments.width, self.layout)
        losses = (row_scores(rows.target, probabilities(weights.margins(rows)))[0] for weights in (own, rival))
        ours, theirs = (float(rows.row_weights() @ of_rows) for of_rows in losses)
        return ours > (1 + _LARGE_MISFIT) * theirs

    def forget_rows(self) -> None:
        """After `finish`, which has noted what the sample shows."""
        self.sample, self.earlier_weight = None, self.moments.weight

    def _solution(self, terms: list[Term], loss: float) -> SoftmaxSolution:
        reporter, outcome = self._report(terms, 1e-10)
        mean_loss = max(loss, 0.0) / self.moments.weight
        solution = reporter.solution(outcome, mean_loss, self._class_weights(), self.classes())
        solution.approximate = True
        return solution


def _cost_of_late_classes(
    basis: Basis, earlier_rows: Block, known: int, weights: np.ndarray, curved: bool
) -> Expansion:
    """What earlier rows lose by the probability that goes to classes which their quadratic does not know."""
    from scipy import sparse

    same_terms = sparse.identity(basis.shape[1], format="csr")

    def among_known(rows: Block, curved: bool) -> Expansion:
        return expand(basis, weights[:known], rows, curved).mapped(same_terms, len(weights)) * -1.0

    among_all = expand(basis, weights, earlier_rows, curved)
    cost = among_all + among_known(earlier_rows, False)
    if not curved:
        return cost
    # Only as much of the known classes' curvature is taken off as leaves the rest positive.
    known_share = probabilities(margins_of(basis, weights, earlier_rows))[:known].sum(axis=0)
    rows = earlier_rows.retarget(earlier_rows.target, earlier_rows.row_weights() * known_share)
    rest = among_all + among_known(rows, True)
    return Expansion(cost.loss, cost.gradient, rest.class_curvature.clip(min=0), 0 * rest.gram, rest.hessian)
