"""Cross-validation of losses that are not quadratic, in a few passes that serve all folds and all penalties.

Each pass expands every fold's training loss about one model. The quadratic gives a Newton step for each penalty,
and the next pass takes the real held-out loss of all those models, while it expands about the best of them. So the
fits are exact at the winner, and the nearer to it the more exact. A penalty keeps its fits from the shortest step.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamreg.core import limits
from streamreg.core.block import Block
from streamreg.core.errors import StreamregError
from streamreg.core.linear import Linear
from streamreg.exact import folds, newton, passes, search, solvers
from streamreg.exact.accumulator import Accumulator
from streamreg.exact.passes import Pass, Reweigh
from streamreg.exact.search import Grid, Penalties
from streamreg.exact.solution import Solution
from streamreg.exact.system import System
from streamreg.families.base import Family

# Given rows and their folds: for each fold, the rows to accumulate and figures that add up over blocks.
FoldReweigh = Callable[[Block, np.ndarray], list[tuple[Block, np.ndarray]]]
FoldPass = Callable[[FoldReweigh], list[tuple[Accumulator, np.ndarray]]]
Pair = tuple[float, float]  # l1 and l2

_TOLERANCE = 1e-6  # a fit is done when its step gains less than this share of the loss
_SCALE_TOLERANCE = 0.01
_MOST_SWINGS = 3
_MOST_PASSES = 200
# Values of l1 and of l2 on the first grid. Each costs a prediction for every row, so they are fewer than for moments.
_STEPS_ALONE, _STEPS_TOGETHER = (61, 56), (21, 12)


@dataclass
class _Trial:
    """A pair of penalties."""

    models: list[Linear]  # one for each fold
    gain: float  # of the steps that gave them, as a share of the loss: the less, the nearer they are to the true fits
    loss: float | None = None  # held out; None until a pass has judged these models


@dataclass
class _FoldStep:
    """For each fold, a step on the other folds' rows, and before its figures the loss of some models on its own."""

    family: Family
    steps: list[Reweigh]
    trials: list[list[Linear]]
    scale: float

    def __call__(self, block: Block, fold_of_row: np.ndarray) -> list[tuple[Block, np.ndarray]]:
        results = []
        for fold, step in enumerate(self.steps):
            held_out = block.take(fold_of_row == fold)
            losses = [self._loss(held_out, models[fold]) for models in self.trials]
            rows, figures = step(block.take(fold_of_row != fold))
            results.append((rows, np.concatenate([losses, figures])))
        return results

    def _loss(self, rows: Block, model: Linear) -> float:
        with np.errstate(over="ignore", invalid="ignore"):
            return float(np.sum(rows.row_weights() * self.family.losses(rows.target, model.margins(rows), self.scale)))


@dataclass
class _Totals:
    family: Family

    def __call__(self, block: Block) -> tuple[Block, np.ndarray]:
        return block, self.family.totals(block)


class _Quadratic(NamedTuple):
    """A fold's training loss, seen from one model."""

    centre: Linear
    system: System
    loss: float  # the mean there; of a robust loss, about that of one row

    def objective(self, pair: Pair) -> float:
        return self.loss + newton.penalty(self.system, self.system.weights_of(self.centre), *pair)


class _Training:
    """The fit to all rows but those of one fold."""

    quadratic: _Quadratic

    def __init__(self, family: Family, plain: Accumulator, start: Linear) -> None:
        self.family, self.plain = family, plain
        self.next_centre = start
        self.stride = 1.0  # the share of a step to take, which falls after one overshoots
        self.least_scale = max(1e-14 * math.hypot(*plain.spreads()[:, 0]), 1e-150)  # most rows may fit exactly
        self.scale = max(math.sqrt(plain.mse(start)[0]), self.least_scale) if family.is_robust else 1.0
        self.is_settled = True  # whether that scale has stopped moving

    def aim(self, model: Linear) -> None:
        self.next_centre = self.quadratic.centre.towards(model, self.stride)

    def step(self) -> Reweigh:
        if self.family.is_robust:
            return passes.RobustStep(self.family, self.next_centre, self.scale)
        return passes.LikelihoodStep(self.family, self.next_centre)

    def update(self, moments: Accumulator, figures: np.ndarray, aim: Pair | None) -> None:
        """Take what a pass made of `step`, unless the move to its centre overshot."""
        system = System(moments, every_level=True, plain=self.plain)
        if self.family.is_robust:
            used, self.scale = self.scale, max(passes.residual_scale(figures), self.least_scale)
            self.is_settled = abs(self.scale - used) <= _SCALE_TOLERANCE * self.scale + 10 * self.least_scale
            self.quadratic = _Quadratic(self.next_centre, system, self.scale * self.scale)
            return
        quadratic = _Quadratic(self.next_centre, system, figures[0] / self.plain.weight)
        if aim is None or quadratic.objective(aim) <= self.quadratic.objective(aim) * (1 + _TOLERANCE):
            self.quadratic, self.stride = quadratic, 1.0
        else:
            self.stride *= 0.3

    def steps(self, grid: Penalties) -> tuple[list[Linear], np.ndarray]:
        """The quadratic's best model for each pair, and the share of the loss that the step to it gains."""
        centre, system, loss = self.quadratic
        path, start = system.descend(grid.l1, grid.l2), system.weights_of(centre)
        models = [system.linear(weights) for weights in path]
        errors = system.moments.mse(centre, *models) * (system.moments.weight / self.plain.weight / 2)
        savings = [
            newton.penalty(system, start, l1, l2) - newton.penalty(system, weights, l1, l2)
            for weights, l1, l2 in zip(path, *grid, strict=True)
        ]
        gains = np.maximum(errors[0] - errors[1:] + savings - 4e-16 * errors[0], 0.0)
        unit = 0.0 if self.family.is_robust else self.family.loss_unit(newton.mean_target(self.plain))
        return models, gains / (loss + 1e-9 * unit)  # under separation the loss itself goes to 0


class _NewtonJudge:
    def __init__(self, family: Family, parts: list[Accumulator], start: Linear, read: FoldPass) -> None:
        self.family, self.read = family, read
        self.weight = sum(part.weight for part in parts)
        self.trainings = [_Training(family, plain, start) for plain in folds.complements(parts)]
        self.trials: dict[Pair, _Trial] = {}
        self.scale = self._training_scale()  # at which held-out residuals are judged
        self.swings, self.is_scale_rising = 0, False
        self.best: Pair | None = None
        self._pass(None)

    def __call__(self, grid: Penalties) -> np.ndarray:
        pairs = _pairs(grid)
        aim = self.best or pairs[len(pairs) // 2]
        for _ in range(_MOST_PASSES):
            self._propose(grid, aim)
            was_settled = all(training.is_settled for training in self.trainings)
            for training, model in zip(self.trainings, self.trials[aim].models, strict=True):
                training.aim(model)
            self._pass(aim)
            losses = np.array([self.trials[pair].loss for pair in pairs])
            aim = self.best = pairs[losses.argmin()]
            if was_settled and self.trials[aim].gain <= _TOLERANCE:
                return losses
        raise StreamregError("cross-validation did not converge; give --l1 or --l2 a number")

    def _training_scale(self) -> float:
        return float(np.mean([training.scale for training in self.trainings]))

    def _follow_scale(self) -> None:
        """The best penalty sets the scale and the scale picks the best, so after a few swings the scale stays."""
        change = self._training_scale() - self.scale
        if abs(change) <= 2 * _SCALE_TOLERANCE * self.scale or self.swings >= _MOST_SWINGS:
            return
        self.swings += (change > 0) != self.is_scale_rising
        self.scale, self.is_scale_rising = self._training_scale(), change > 0
        self.trials.clear()  # losses at different scales do not compare

    def _propose(self, grid: Penalties, aim: Pair) -> None:
        """Take the new models of those pairs for which they are clearly nearer to the true fits."""
        self._follow_scale()
        models, gains = zip(*(training.steps(grid) for training in self.trainings), strict=True)
        for place, (pair, gain) in enumerate(zip(_pairs(grid), np.max(gains, axis=0), strict=True)):
            known = self.trials.get(pair)
            is_unfinished_aim = known is not None and pair == aim and known.gain > _TOLERANCE
            if known is None or is_unfinished_aim or gain < known.gain / 2:
                self.trials[pair] = _Trial([of_fold[place] for of_fold in models], gain)

    def _pass(self, aim: Pair | None) -> None:
        new = [trial for trial in self.trials.values() if trial.loss is None]
        steps = [training.step() for training in self.trainings]
        results = self.read(_FoldStep(self.family, steps, [trial.models for trial in new], self.scale))
        sums = np.zeros(len(new))
        for training, (moments, figures) in zip(self.trainings, results, strict=True):
            sums += figures[: len(new)]
            training.update(moments, figures[len(new) :], aim)
        losses = np.where(np.isnan(sums), np.inf, sums * (self.family.reported_factor / self.weight))
        for trial, loss in zip(new, losses.tolist(), strict=True):
            trial.loss = loss

    def mean_model(self, pair: Pair) -> Linear:
        """Of the folds' fits."""
        mean, *others = self.trials[pair].models
        for count, model in enumerate(others, 2):
            mean = mean.towards(model, 1 / count)
        return mean

    def first_grid(self, l1: float | str, l2: float | str) -> Grid:
        """From the quadratics about the starting point, which all have the same centre."""
        systems = [training.quadratic.system for training in self.trainings]
        moments = folds.combined([system.moments for system in systems])
        system = System(moments, every_level=True, plain=folds.combined([system.plain for system in systems]))
        l1_steps, l2_steps = _STEPS_TOGETHER if l1 == l2 else _STEPS_ALONE
        return Grid(
            solvers.l1_grid(system)[0] * np.geomspace(1, 1e-4, l1_steps) if l1 == "cv" else np.array([l1], float),
            solvers.l2_grid(system, l2_steps) if l2 == "cv" else np.array([l2], float),
        )


def _pairs(penalties: Penalties) -> list[Pair]:
    return list(zip(penalties.l1.tolist(), penalties.l2.tolist(), strict=True))


def _best_constant(family: Family, plain: Accumulator, read: Pass) -> Linear:
    """The fit at the strongest penalty, where the search starts."""
    if not plain.intercept:
        return newton.constant(plain)
    mean = newton.mean_target(plain)
    if family.takes_offset:
        _, totals = read(_Totals(family))
        mean = family.null_fit(totals, mean, plain.weight).constant
    return newton.constant(plain, family.start(mean))


def cross_validate(
    family: Family, parts: list[Accumulator], read: Pass, read_folds: FoldPass, l1: float | str, l2: float | str
) -> Solution:
    """Solve with the penalties, among those marked "cv", that predict the held-out folds best."""
    folds.check(parts)
    plain = folds.combined(parts)
    if plain.term_count > limits.VALIDATED_TERMS:
        raise StreamregError(
            f"cv takes at most {limits.VALIDATED_TERMS:,} terms for a {family.name} model, and there are "
            f"{plain.term_count:,}; give --l2 a number"
        )
    judge = _NewtonJudge(family, parts, _best_constant(family, plain, read), read_folds)
    choice = search.choose(judge, judge.first_grid(l1, l2))
    solution = passes.solve(family, plain, read, choice.l1, choice.l2, judge.mean_model((choice.l1, choice.l2)))
    system = System(plain, every_level=True)
    weights = (system.weights_of(judge.mean_model(pair)) for pair in _pairs(choice.path))
    return search.conclude(solution, choice, search.largest_weights(system, weights))
