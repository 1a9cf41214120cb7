"""The exact softmax fit, in passes over the rows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from streamreg.core.block import Block
from streamreg.core.classwise import Classes
from streamreg.core.errors import StreamregError
from streamreg.exact.accumulator import Accumulator
from streamreg.exact.passes import Pass, keeps_gaining
from streamreg.exact.softmax.basis import Basis
from streamreg.exact.softmax.descent import Objective, Outcome
from streamreg.exact.softmax.expansion import Summer, expand_all, has_hessian
from streamreg.exact.softmax.report import Reporter, SoftmaxSolution

_LEAP = 64  # steps
_USUAL_ROWS = 1024
_FAR_OUT = 25.0  # a margin beyond which a probability is all but 0 or 1


def bare(block: Block) -> Block:
    """The rows without their terms. A pass counts them, and has no moments to sum."""
    return Block([], np.empty((0, len(block)), np.int32), np.zeros(len(block)))


@dataclass
class _Figures:
    task: Callable[[Block], np.ndarray]

    def __call__(self, block: Block) -> tuple[Block, np.ndarray]:
        return bare(block), self.task(block)


def summer(read: Pass) -> Summer:
    return lambda task: read(_Figures(task))[1]


def weights_by_class(count: int, block: Block) -> np.ndarray:
    return np.bincount(block.target.astype(np.intp), block.row_weights(), count)


def solve(
    plain: Accumulator, read: Summer, classes: Classes, class_weights: np.ndarray, l1: float, l2: float
) -> SoftmaxSolution:
    present = np.flatnonzero(class_weights)
    reporter = Reporter(plain, present, l1, l2)
    basis, start = reporter.basis, reporter.start(class_weights[present])
    objective = Objective.of(basis, partial(expand_all, read, basis), plain.weight, l1, l2)
    if l1 or l2:
        outcome, is_separated = objective.minimise(start, 1e-13), False
    elif has_hessian(basis):
        if (
            basis.intercept and plain.width
        ):  # a wild value drags the mean so far that the other rows would lose their digits
            sums, counts = read(_medians).reshape(2, -1)
            basis.centres = sums / np.maximum(counts, 1)
        outcome, is_separated = _maximum_likelihood(objective, start)
    else:  # Without an optimum, L-BFGS would crawl on and on.
        is_separated = _level_lacks_a_class(objective)
        outcome = objective.minimise(start, 1e-5 if is_separated else 1e-13)
        is_separated |= _lies_far_out(outcome)
    if not (outcome.converged or is_separated):
        raise StreamregError("the fit did not converge; add a small --l2")
    solution = reporter.solution(outcome, outcome.expansion.loss / plain.weight, class_weights[present], classes)
    solution.separation = is_separated
    return solution


def _medians(block: Block) -> np.ndarray:
    """Of each column's first values, times their number; and then those numbers."""
    present = [values[np.isfinite(values)][:_USUAL_ROWS] for values in block.dense]
    sums = [np.median(values) * len(values) if len(values) else 0.0 for values in present]
    return np.array([*sums, *map(len, present)], float)


def _maximum_likelihood(objective: Objective, start: np.ndarray) -> tuple[Outcome, bool]:
    """With whether the rows are separated."""
    outcome = objective.minimise(start, 1e-13)
    if not keeps_gaining(outcome.gains):
        return outcome, False
    # A row with a wild value also yields a little at each step, and holds the weights back until it lies far out.
    leap = outcome.expanded_at + _LEAP * objective.newton_step(outcome.expanded_at, outcome.expansion)
    beyond = objective.minimise(leap, 1e-13)
    if beyond.expansion.loss < outcome.expansion.loss - 1e-9 * objective.weight:
        return beyond, keeps_gaining(beyond.gains) and beyond.gains[-1] < 1e-11
    return outcome, True


def _level_lacks_a_class(objective: Objective) -> bool:
    basis: Basis = objective.basis
    expansion = objective.expand(np.zeros(basis.shape), True)
    by_class = expansion.gram[0] / len(basis.classes) - expansion.gradient  # each term's sum over each class's rows
    indicators = [place for place, term in enumerate(basis.terms, 1) if term.kind != "dense" and not term.is_sparse]
    return bool((np.abs(by_class) < 1e-10 * expansion.gram[0])[:, indicators].any())


def _lies_far_out(outcome: Outcome) -> bool:
    gram, weights = outcome.expansion.gram, outcome.weights - outcome.weights.mean(axis=0)
    is_perfect = outcome.expansion.loss < 1e-6 * gram[0, 0]
    return bool(is_perfect or np.sum(weights @ gram * weights, axis=1).max() > _FAR_OUT**2 * gram[0, 0])
