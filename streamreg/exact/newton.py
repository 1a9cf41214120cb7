"""Logistic and Huber fits: each step is a weighted least-squares problem on the one accumulator."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from streamreg.core.block import Block
from streamreg.core.jit import kernel
from streamreg.core.linear import HUBER_K, Linear
from streamreg.core.simd import exp
from streamreg.exact import solvers
from streamreg.exact.moments import Moments
from streamreg.exact.solution import Solution
from streamreg.exact.system import Fit, System

NORMAL_MAD = 0.6744897501960817


@kernel
def _expand(margins: np.ndarray, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, float, float]:
    """Turn margins into working targets and weights into curvatures. Also the log-loss and its quadratic."""
    targets, odds = np.empty(len(y)), np.empty(len(y))
    loss = quadratic = 0.0
    for i in range(len(y)):
        odds[i] = exp(-abs(margins[i]))
    for i in range(len(y)):
        sign, small = 2 * y[i] - 1, odds[i] / (1 + odds[i])
        wrong = small if sign * margins[i] > 0 else 1 - small
        # The floor bounds the working target. It changes the step's length, not where the steps end.
        curvature = max(small * (1 - small), 1e-9 * wrong, 1e-200)
        targets[i] = margins[i] + sign * wrong / curvature
        loss += weights[i] * (math.log1p(odds[i]) + max(-sign * margins[i], 0.0))
        quadratic += weights[i] * wrong * (wrong / curvature) / 2
        weights[i] *= curvature
    return targets, loss, quadratic


def weights_of(block: Block) -> np.ndarray:
    return np.ones(len(block)) if block.weights is None else block.weights.copy()


def logistic_rows(block: Block, model: Linear) -> tuple[Block, float, float]:
    """Rows whose squared error is the log-loss near `model`, to second order; and both losses there."""
    weights = weights_of(block)
    targets, loss, quadratic = _expand(model.predict(block), block.target, weights)
    return block.retarget(targets, weights), loss, quadratic


def huber_rows(block: Block, residuals: np.ndarray, scale: float) -> Block:
    """Rows whose squared error touches Huber's loss from above, at these residuals."""
    bound = max(HUBER_K * scale, 1e-150)
    return block.retarget(block.target, weights_of(block) * (bound / np.maximum(np.abs(residuals), bound)))


@dataclass
class Expansion:
    """The loss over all rows, seen from one model."""

    moments: Moments
    loss: float | None  # summed; None where steps cannot overshoot
    scale: float = 1.0  # of the residuals
    settled: bool = True  # whether that scale has stopped moving


@dataclass
class Outcome:
    system: System
    fit: Fit
    model: Linear
    expansion: Expansion
    gains: list[float]  # what each step took off the mean loss
    converged: bool


def minimise(
    expand: Callable[[Linear], Expansion],
    model: Linear,
    plain: Moments,
    l1: float,
    l2: float,
    every_level: bool,
    tolerance: float,
    steps: int = 100,
) -> Outcome:
    """Damped Newton steps from `model`, until one gains less than `tolerance` of mean loss."""
    accepted, least, outcome, gains = model, math.inf, None, []
    for _ in range(steps):
        expansion = expand(model)
        system = System(expansion.moments, every_level, plain=plain)
        before = _penalty(system, system.weights_of(model), l1, l2)
        if expansion.loss is not None:
            objective = expansion.loss / plain.weight + before
            if outcome is not None and not objective <= least * (1 + 1e-13):
                model = accepted.towards(model, 0.3)
                continue
            accepted, least = model, objective
        fit = system.solve(l1, l2)
        stepped = system.linear(fit.weights)
        old, new = expansion.moments.mse(model, stepped) * (expansion.moments.weight / plain.weight / 2)
        gain = old + before - new - _penalty(system, fit.weights, l1, l2)
        converged = gain <= max(tolerance * expansion.scale**2, 4e-16 * old) and expansion.settled
        gains.append(gain)
        model, outcome = stepped, Outcome(system, fit, stepped, expansion, gains, converged)
        if converged:
            break
    assert outcome is not None
    return outcome


def _penalty(system: System, weights: np.ndarray, l1: float, l2: float) -> float:
    if not (l1 or l2):
        return 0.0
    sizes = system.sizes(weights)
    return float(l1 * np.abs(sizes).sum() + l2 / 2 * sizes @ sizes)


def zero(moments: Moments) -> Linear:
    sizes = moments.width, moments.width, len(moments.slot_term), moments.slot_columns
    return Linear(0.0, *map(np.zeros, sizes))


def logistic_solution(outcome: Outcome, loss: float, l1: float, l2: float) -> Solution:
    system, plain = outcome.system, outcome.system.plain
    solution = solvers.describe(system, outcome.fit, l1, l2)
    share = float(plain.spreads()[0, 0]) if system.intercept else 0.5
    entropy = -sum(p * math.log(p) for p in (share, 1 - share) if p > 0)
    solution.model, solution.loss, solution.sigma2 = "logistic", loss, math.nan
    solution.r2 = 1 - loss / entropy if entropy > 0 else math.nan
    solution.log_likelihood = math.nan if l1 or l2 else -loss * plain.weight
    root = outcome.fit.root
    return solution if root is None else solvers.attach_errors(solution, system, root, 1.0)


def huber_solution(outcome: Outcome, l1: float, l2: float, clipped: float, inside: float) -> Solution:
    """`clipped` is the mean square of the clipped residuals, and `inside` the share that was not clipped."""
    plain = outcome.system.plain.named(outcome.system.moments.terms)
    system = System(plain, bool(l1 or l2))
    fit = Fit(system.weights_of(outcome.model), outcome.fit.rank, collinear=outcome.fit.collinear)
    solution = solvers.describe(system, fit, l1, l2)
    solution.model, solution.scale = "huber", outcome.expansion.scale
    solution.sigma2 = solution.log_likelihood = math.nan
    n, p = plain.rows, fit.rank
    if l1 or l2 or n <= p or not inside:
        return solution
    # Huber's (1981) covariance, with its small-sample factor.
    sigma = (1 + p / n * (1 - inside) / inside) * math.sqrt(clipped * plain.weight / (n - p)) / inside
    root = system.eliminate(0.0).root
    assert root is not None
    return solvers.attach_errors(solution, system, root, sigma)


def huber_sums(residuals: np.ndarray, weights: np.ndarray, scale: float) -> np.ndarray:
    """The weighted sums behind `clipped` and `inside`."""
    sizes = np.abs(residuals)
    bound = HUBER_K * scale
    return np.array([np.sum(weights * np.minimum(sizes, bound) ** 2), weights[sizes <= bound].sum()])
