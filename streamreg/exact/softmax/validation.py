"""Cross-validation of a softmax fit's penalties."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from streamreg.core.classwise import Classes, class_term
from streamreg.exact import search
from streamreg.exact.accumulator import Accumulator
from streamreg.exact.search import Choice, Grid, Penalties
from streamreg.exact.softmax import passes
from streamreg.exact.softmax.basis import Basis
from streamreg.exact.softmax.descent import Objective
from streamreg.exact.softmax.expansion import Summer, expand_all
from streamreg.exact.softmax.report import Reporter
from streamreg.exact.solution import Solution
from streamreg.families import SOFTMAX

_PATIENCE = 3  # weaker penalties that are tried after the best one
_TOLERANCE = 1e-6
_PATH_TERMS = 12
# Values of l1 and of l2 on the first grid. Each is a fit for every fold.
_STEPS_ALONE, _STEPS_TOGETHER = (21, 22), (13, 8)


class Fold(NamedTuple):
    training: Summer
    held_out: Summer
    weight: float  # of the rows that are held out


class _Judge:
    """Goes from strong penalties to weak ones, each fit starting from the last, until the loss has clearly turned."""

    def __init__(self, basis: Basis, folds: Sequence[Fold], rows: float, start: np.ndarray) -> None:
        self.basis, self.folds, self.rows, self.start = basis, folds, rows, start
        self.weight = sum(fold.weight for fold in folds)
        self.losses: dict[tuple[float, float], float] = {}
        self.sizes: dict[tuple[float, float], np.ndarray] = {}  # the folds' mean weights, as the penalty sees them

    def __call__(self, grid: Penalties) -> np.ndarray:
        pairs = list(zip(grid.l1.tolist(), grid.l2.tolist(), strict=True))
        length = len(set(grid.l1)) if len(set(grid.l1)) > 1 else len(pairs)
        for first in range(0, len(pairs), length):
            self._follow(pairs[first : first + length])
        return np.array([self.losses.get(pair, math.inf) for pair in pairs])

    def _follow(self, path: list[tuple[float, float]]) -> None:
        weights, least, rises = [self.start] * len(self.folds), math.inf, 0
        for pair in path:
            if pair not in self.losses:
                weights = [self._fit(fold, start, *pair) for fold, start in zip(self.folds, weights, strict=True)]
                held_out = zip(self.folds, weights, strict=True)
                losses = [expand_all(fold.held_out, self.basis, own, False).loss for fold, own in held_out]
                self.losses[pair] = sum(losses) / self.weight
                self.sizes[pair] = (np.mean(weights, axis=0) * self.basis.penalty_scales()).astype(np.float32)
            least = min(least, self.losses[pair])
            rises = rises + 1 if self.losses[pair] > least * (1 + 1e-4) else 0
            if rises == _PATIENCE:
                return

    def _fit(self, fold: Fold, start: np.ndarray, l1: float, l2: float) -> np.ndarray:
        expand = partial(expand_all, fold.training, self.basis)
        objective = Objective.of(self.basis, expand, self.weight - fold.weight, l1, l2)
        ridge = np.append(SOFTMAX.prior_precision / self.rows, objective.l2[1:])  # a rare class may all be held out
        return replace(objective, l2=ridge).minimise(start, _TOLERANCE, 30).weights


def cross_validate(
    plain: Accumulator,
    read: Summer,
    folds: Sequence[Fold],
    classes: Classes,
    class_weights: np.ndarray,
    l1: float | str,
    l2: float | str,
) -> Solution:
    """Solve with the penalties, among those marked "cv", that predict the held-out folds best."""
    present = np.flatnonzero(class_weights)
    reporter = Reporter(plain, present, 1.0, 1.0)
    basis, start = reporter.basis, reporter.start(class_weights[present])
    judge = _Judge(basis, folds, plain.rows, start)
    slopes = expand_all(read, basis, start, False).gradient / plain.weight
    choice = _tried_only(search.choose(judge, _first_grid(basis, slopes, l1, l2)))
    solution = passes.solve(plain, read, classes, class_weights, choice.l1, choice.l2)
    sizes = np.array([judge.sizes[pair][:, 1:] for pair in zip(*choice.path, strict=True)])
    peaks = np.abs(sizes).max(axis=0)
    largest = zip(*np.unravel_index(np.argsort(-peaks, axis=None)[:_PATH_TERMS], peaks.shape), strict=True)
    traces = {class_term(classes.names[present[k]], basis.terms[t].name): sizes[:, k, t].tolist() for k, t in largest}
    return search.conclude(solution, choice, traces)


def _first_grid(basis: Basis, slopes: np.ndarray, l1: float | str, l2: float | str) -> Grid:
    """`slopes` are those of the mean loss at the best constant."""
    scales = basis.penalty_scales()[1:]
    l1_steps, l2_steps = _STEPS_TOGETHER if l1 == l2 else _STEPS_ALONE
    largest_l1 = float(np.abs(slopes[:, 1:] / scales).max(initial=0)) or 1.0
    variances = scales**-2.0 if len(scales) else np.ones(1)
    return Grid(
        largest_l1 * np.geomspace(1, 1e-4, l1_steps) if l1 == "cv" else np.array([l1], float),
        np.geomspace(10 * variances.max(), 1e-6 * variances.min(), l2_steps) if l2 == "cv" else np.array([l2], float),
    )


def _tried_only(choice: Choice) -> Choice:
    tried = np.isfinite(choice.losses)
    return choice._replace(path=Penalties(choice.path.l1[tried], choice.path.l2[tried]), losses=choice.losses[tried])
