"""Fits of losses that are not quadratic: each step is a weighted least-squares problem on the one accumulator."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from streamreg.core.linear import Linear
from streamreg.exact import solvers
from streamreg.exact.accumulator import Accumulator
from streamreg.exact.solution import Solution
from streamreg.exact.system import Fit, System, check_finite
from streamreg.families.base import Family

NORMAL_MAD = 0.6744897501960817
_PATIENCE = 5  # times that a step is shortened, before it gets a line search
_GOLDEN = (math.sqrt(5) - 1) / 2


@dataclass
class Expansion:
    """The loss over all rows, seen from one model."""

    moments: Accumulator
    loss: float | None  # summed; None where steps cannot overshoot
    scale: float = 1.0  # of the residuals, or the width of a smoothed loss
    settled: bool = True  # whether that scale has stopped moving
    clipped_sums: np.ndarray | None = None  # of a robust loss
    pearson: float = math.nan  # χ², of a likelihood
    unit: float = 1.0  # of the mean loss, in which tolerances are given


@dataclass
class Outcome:
    system: System
    fit: Fit
    model: Linear
    expansion: Expansion
    expanded_at: Linear
    gains: list[float]  # what each step took off the mean loss
    converged: bool
    l2: float = 0.0  # that was in force

    def moved_to(self, model: Linear) -> "Outcome":
        """With other weights nearby."""
        weights = self.system.weights_of(model)
        return replace(self, fit=replace(self.fit, weights=weights), model=self.system.linear(weights))


def minimise(
    expand: Callable[[Linear], Expansion],
    model: Linear,
    plain: Accumulator,
    l1: float,
    l2: float,
    every_level: bool,
    tolerance: float,
    steps: int = 100,
) -> Outcome:
    """Damped Newton steps from `model`, until one gains less than `tolerance` of mean loss."""

    def evaluate(model: Linear) -> tuple[Expansion, System, float]:
        expansion = expand(model)
        system = System(expansion.moments, every_level, plain=plain)
        return expansion, system, penalty(system, system.weights_of(model), l1, l2)

    def objective_at(model: Linear) -> float:
        expansion, _, penalised = evaluate(model)
        assert expansion.loss is not None
        return expansion.loss / plain.weight + penalised

    accepted, least, outcome, gains, overshoots = model, math.inf, None, [], 0
    for _ in range(steps):
        expansion, system, before = evaluate(model)
        if expansion.loss is not None:
            objective = expansion.loss / plain.weight + before
            if outcome is not None and not objective <= least + _rounding(least, outcome):
                overshoots += 1
                if overshoots <= _PATIENCE:
                    model = accepted.towards(model, 0.3)
                else:
                    level = 0.1 * outcome.expansion.unit / plain.rows
                    model = _line_search(objective_at, (accepted, model), (least, objective), level)
                continue
            accepted, least, overshoots = model, objective, 0
        check_finite(expansion.loss or 0.0)
        fit = system.solve(l1, l2)
        stepped = system.linear(fit.weights)
        old, new = expansion.moments.mse(model, stepped) * (expansion.moments.weight / plain.weight / 2)
        gain = old + before - new - penalty(system, fit.weights, l1, l2)
        converged = gain <= max(tolerance * expansion.unit, 4e-16 * old) and expansion.settled
        gains.append(gain)
        model, outcome = stepped, Outcome(system, fit, stepped, expansion, model, gains, converged, l2)
        if converged:
            break
    assert outcome is not None
    return outcome


def _rounding(objective: float, outcome: Outcome) -> float:
    """How far the mean loss may be off. The margins' own rounding counts where the loss is small for its curvature."""
    curvature = outcome.expansion.moments.weight / outcome.system.plain.weight
    margin = abs(outcome.model.intercept)
    return max(1e-13 * abs(objective), 1e-15 * margin * math.sqrt(abs(objective)) * math.sqrt(curvature))


def _line_search(
    objective: Callable[[Linear], float], ends: tuple[Linear, Linear], at_ends: tuple[float, float], tolerance: float
) -> Linear:
    """The best model between two, by golden section, until the objective is level to within `tolerance`.

    A row with a wild value puts a corner in the loss. Shorter steps only zigzag towards it; this lands on it.
    """
    start, end = ends
    fractions = [0.0, 1 - _GOLDEN, _GOLDEN, 1.0]
    values = [at_ends[0], *(objective(start.towards(end, fraction)) for fraction in fractions[1:3]), at_ends[1]]
    for _ in range(100):
        if max(values) - min(values) <= tolerance:
            break
        if values[2] < values[1]:
            del fractions[0], values[0]
            place, share = 2, _GOLDEN
        else:
            del fractions[3], values[3]
            place, share = 1, 1 - _GOLDEN
        fractions.insert(place, fractions[0] + share * (fractions[-1] - fractions[0]))
        values.insert(place, objective(start.towards(end, fractions[place])))
    best = min((1, 2), key=values.__getitem__)
    return start.towards(end, fractions[best])


def penalty(system: System, weights: np.ndarray, l1: float, l2: float) -> float:
    if not (l1 or l2):
        return 0.0
    sizes = system.sizes(weights)
    return float(l1 * np.abs(sizes).sum() + l2 / 2 * sizes @ sizes)


def constant(moments: Accumulator, intercept: float = 0.0) -> Linear:
    """Weights of zero on all the terms of these moments."""
    sizes = moments.width, moments.width, len(moments.slot_term), moments.slot_columns
    return Linear(intercept, *map(np.zeros, sizes))


def mean_target(plain: Accumulator) -> float:
    return float(plain.spreads()[0, 0])


def starting_point(family: Family, plain: Accumulator, l1: float, l2: float) -> Linear:
    if family.has_residuals:
        return solvers.solve(plain, l1, l2).linear
    return constant(plain, family.start(mean_target(plain)) if plain.intercept else 0.0)


def robust_solution(family: Family, outcome: Outcome, l1: float, l2: float, clipped: float, inside: float) -> Solution:
    """`clipped` is the mean square of the clipped residuals, and `inside` the share that was not clipped."""
    plain = outcome.system.plain.named(outcome.system.moments.terms)
    system = System(plain, bool(l1 or l2))
    fit = Fit(system.weights_of(outcome.model), outcome.fit.rank, collinear=outcome.fit.collinear)
    solution = solvers.describe(system, fit, l1, l2)
    solution.family, solution.scale = family, outcome.expansion.scale
    solution.sigma2 = solution.log_likelihood = math.nan
    n, p = plain.rows, fit.rank
    if l1 or l2 or n <= p or not inside:
        return solution
    # Huber's (1981) covariance, with its small-sample factor.
    sigma = (1 + p / n * (1 - inside) / inside) * math.sqrt(clipped * plain.weight / (n - p)) / inside
    return solvers.attach_errors(solution, system, system.eliminate(0.0), sigma)


def clipped_sums(residuals: np.ndarray, weights: np.ndarray, bound: float) -> np.ndarray:
    """The weighted sums behind `clipped` and `inside`."""
    sizes = np.abs(residuals)
    return np.array([np.sum(weights * np.minimum(sizes, bound) ** 2), weights[sizes <= bound].sum()])
