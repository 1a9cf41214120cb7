"""What can be answered from the moments alone. `Moments` has a method for each."""

import math
from collections.abc import Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from streamreg.core import limits
from streamreg.core.errors import StreamregError, check_penalty
from streamreg.exact import absorption, dd, subset
from streamreg.exact.accumulator import Accumulator
from streamreg.exact.doubt import CovarianceRoot
from streamreg.exact.solution import Solution
from streamreg.exact.system import Fit, System

if TYPE_CHECKING:
    import pandas as pd


def describe(system: System, fit: Fit, l1: float = 0.0, l2: float = 0.0) -> Solution:
    """A fit with its squared-error statistics, but no standard errors yet."""
    moments, linear = system.moments, system.linear(fit.weights)
    loss = float(moments.mse(linear)[0]) if fit.residual is None else fit.residual
    mean, deviation = moments.spreads()[:, 0]
    spread = deviation if system.spans_constant else math.hypot(mean, deviation)
    r2 = 1 - (math.sqrt(loss) / spread) ** 2 if spread else math.nan
    coef, n = linear.named(system.reported), moments.rows
    solution = Solution(linear, linear.intercept, coef, system.intercept, n, fit.rank, loss, float(r2), l1=l1, l2=l2)
    solution.collinear, solution.names = fit.collinear, moments.names
    solution.constant = float(mean)
    solution.stderr = system.placed(np.full(system.size, math.nan), math.nan).named(system.reported)
    squares = loss * moments.weight
    if n > fit.rank:
        solution.sigma2 = squares / (n - fit.rank)
    if not (l1 or l2):
        log_variance = math.log(2 * math.pi * squares / n) if squares else -math.inf
        solution.log_likelihood = (moments.log_weights - n * (log_variance + 1)) / 2
    return solution


def attach_errors(solution: Solution, system: System, fit: Fit, sigma: float) -> Solution:
    """Give standard errors from the covariance σ²·rootᵗroot, to the terms that the rows determine."""
    if fit.root is None:
        return solution
    with np.errstate(over="ignore", invalid="ignore"):
        factors = np.ldexp(sigma, -system.units - system.moments.exponents[0])
        covariance = CovarianceRoot(system, fit.root, fit.levels, factors)
        errors = covariance.errors()
    errors[fit.unidentified] = math.nan
    placed = system.placed(errors, math.nan)
    solution.stderr, solution.intercept_stderr = placed.named(system.reported), placed.intercept
    solution.covariance_root = covariance
    return solution


def sandwich(root: np.ndarray, meat: np.ndarray) -> np.ndarray:
    """A root of A⁻¹·meat·A⁻¹. Whitened by A's root first, the meat is well enough conditioned for float64."""
    wide = dd.widen(root)
    return _root_of(dd.product(wide, dd.transposed(dd.product(wide, meat)))[0]) @ root


def _sandwich_levels(system: System, fit: Fit, meat: Accumulator) -> float:
    """Make the covariance of a fit with absorbed levels A⁻¹·meat·A⁻¹. Returns the trace of A⁻¹·meat."""
    root, levels = fit.root, fit.levels
    assert root is not None and levels is not None
    within, wide = system.within_levels(meat), dd.widen(root)
    between = (within.means - levels.means) @ root.T
    whitened = dd.product(wide, dd.transposed(dd.product(wide, within.products)))[0]
    whitened += between.T @ (between * within.weights[:, None])
    kept = within.weights * levels.variances
    levels.cross, levels.variances = (between * kept[:, None]) @ root, kept * levels.variances
    fit.root = _root_of(whitened) @ root
    return float(kept.sum() + whitened.trace())


def _root_of(matrix: np.ndarray) -> np.ndarray:
    """R with RᵗR = matrix. Pivoting allows for a matrix that is only semidefinite."""
    from scipy.linalg.lapack import dpstrf

    if not matrix.size:
        return matrix
    factor, order, rank, _ = dpstrf(matrix)
    return np.triu(factor)[:rank, np.argsort(order)]


def solve(moments: Accumulator, l1: float = 0.0, l2: float = 0.0, **design: Any) -> Solution:
    check_penalty(l1, l2)
    system = System(moments, bool(l1 or l2), **design)
    fit = system.solve(l1, l2)
    solution = describe(system, fit, l1, l2)
    if fit.root is None:
        return solution
    if l2:
        freedom = moments.rows - _shrink_covariance(system, fit, l2)
        solution.sigma2 = solution.loss * moments.weight / freedom if freedom > 1e-6 else math.nan
    return attach_errors(solution, system, fit, math.sqrt(solution.sigma2))


def _shrink_covariance(system: System, fit: Fit, l2: float) -> float:
    """Ridge varies less than A⁻¹ says: its covariance is A⁻¹·XᵗX·A⁻¹. Returns its effective number of terms."""
    if fit.levels is not None:
        return _sandwich_levels(system, fit, system.moments)
    assert fit.root is not None
    shrunk = fit.root * (system.scales * math.sqrt(l2 * system.mass))
    kept = np.eye(len(shrunk)) - shrunk @ shrunk.T  # XᵗX = A − penalty
    fit.root = _root_of(kept) @ fit.root
    return float(kept.trace())


def robust(moments: Accumulator, squared_residuals: Accumulator) -> Solution:
    """Least squares with HC1 standard errors, given the moments reweighted by (weight × residual)²."""
    system = System(moments, False)
    fit = system.eliminate(0.0)
    assert fit.root is not None
    solution = describe(system, fit)
    solution.errors, freedom = "HC1", moments.rows - fit.rank
    if fit.levels is None:
        fit.root = sandwich(fit.root, system.matrix(np.arange(system.size), squared_residuals))
    else:
        _sandwich_levels(system, fit, squared_residuals)
    return attach_errors(solution, system, fit, math.sqrt(moments.rows / freedom) if freedom > 0 else math.nan)


def posterior(moments: Accumulator, sigma2: float, tau2: float) -> Solution:
    if not (0 < sigma2 < math.inf and 0 < tau2 < math.inf):
        raise StreamregError("sigma2 and tau2 are variances, and must be positive")
    system = System(moments, True)
    l2 = sigma2 / tau2 / moments.weight
    fit = system.eliminate(l2)
    solution = describe(system, fit, l2=l2)
    solution.errors, solution.sigma2 = "posterior", sigma2
    return attach_errors(solution, system, fit, math.sqrt(sigma2))


def largest_l1(system: System) -> float:
    """The least penalty at which the lasso keeps no term."""
    return float(np.ldexp(np.abs(system.standardised()[0][-1, :-1]).max(initial=0), system.target_unit))


def l1_grid(system: System) -> np.ndarray:
    return (largest_l1(system) or 1.0) * np.geomspace(1, 1e-4, 100)


def l2_grid(system: System, count: int) -> np.ndarray:
    variances = system.variances()
    variances = variances[variances > 0] if variances.any() else np.ones(1)
    return np.geomspace(1e3 * variances.max(), 1e-8 * variances.min(), count)


def path_table(moments: Accumulator, l1: Sequence[float] | float | None, l2: Sequence[float] | float) -> "pd.DataFrame":
    import pandas as pd

    system = System(moments, True)
    if l1 is None:
        l1 = 0.0 if np.ndim(l2) else l1_grid(system).tolist()
    l1s, l2s = np.broadcast_arrays(np.atleast_1d(np.asarray(l1, float)), np.asarray(l2, float))
    check_penalty(l1s.min(), l2s.min())
    models = [system.linear(weights) for weights in system.descend(l1s, l2s)]
    rows = [{"(intercept)": model.intercept, **model.named(system.reported)} for model in models]
    return pd.DataFrame(rows, pd.MultiIndex.from_arrays([l1s, l2s], names=["l1", "l2"]))


def constrained(moments: Accumulator, l1_norm: float | None, l2_norm_squared: float | None) -> Solution:
    from scipy.optimize import brentq

    bound = l2_norm_squared if l1_norm is None else l1_norm
    if bound is None or None not in (l1_norm, l2_norm_squared) or not 0 < bound < math.inf:
        raise StreamregError("give one positive bound: l1_norm or l2_norm_squared")
    system, power = System(moments, True), 2 if l1_norm is None else 1

    def penalties(size: float) -> tuple[float, float]:
        return (size, 0.0) if power == 1 else (0.0, size)

    def excess(log_size: float) -> float:
        sizes = system.sizes(system.solve(*penalties(math.exp(log_size))).weights)
        return float((np.abs(sizes) ** power).sum()) - bound

    # At this penalty the bound holds for certain. The norm only grows as the penalty falls.
    high = largest_l1(system) * (2 if power == 1 else 2 * math.sqrt(system.size / bound))
    for step in range(1, 7 if high else 0):
        if excess(low := math.log(high) - 5 * step) > 0:
            return solve(moments, *penalties(math.exp(brentq(excess, low, low + 5, xtol=1e-14))))
    return solve(moments)


def check_subset(size: Any, terms: int) -> None:
    if not isinstance(size, Integral) or int(size) < 0:
        raise StreamregError(f"a subset's size must be a whole number that is at least 0, not {size!r}")
    if terms > limits.SUBSET_TERMS:
        raise StreamregError(
            f"the exact best subset takes at most {limits.SUBSET_TERMS} terms, and there are {terms:,}; "
            "use the lasso (--l1 cv)"
        )


def best_subset(moments: Accumulator, size: int) -> Solution:
    system = System(moments, False)
    candidates = np.flatnonzero(system.scales)
    check_subset(size, len(candidates))
    chosen = candidates[subset.choose(system.standardised()[0], min(size, len(candidates)))]
    fit = system.eliminate(0.0, chosen)
    solution = describe(system, fit)
    fit.unidentified = np.setdiff1d(candidates, chosen)
    return attach_errors(solution, system, fit, math.sqrt(solution.sigma2))


def gradient_descent(moments: Accumulator, lr: float, epochs: int, tol: float) -> Solution:
    if not (0 < lr < math.inf and epochs >= 1):
        raise StreamregError("gradient descent needs a positive lr and at least one epoch")
    system = System(moments, False)
    absorption.check_whole_matrix(system.size - system.intercept, "gradient descent")
    system.fills = []  # the textbook's columns are the raw ones
    units = np.append(system.units, system.target_unit) + moments.exponents[0]
    products = np.ldexp(system.matrix()[0], units[:, None] + units)
    gram, target = products[:-1, :-1], products[:-1, -1]
    if lr * (steepest := np.linalg.eigvalsh(gram).max(initial=0)) >= 2:
        raise StreamregError(f"gradient descent would diverge with lr={lr:g}; it needs lr below {2 / steepest:.3g}")
    a, weights = np.zeros(system.size), np.zeros(system.size)
    curve = [float(moments.mse(system.linear(weights))[0])]
    for _ in range(epochs):
        a += lr * (target - gram @ a)
        weights = np.ldexp(a, system.units - system.target_unit)
        curve.append(float(moments.mse(system.linear(weights))[0]))
        if abs(curve[-2] - curve[-1]) < tol:
            break
    solution = describe(system, Fit(weights, system.size))
    solution.curve, solution.log_likelihood = curve[1:], math.nan
    return solution
