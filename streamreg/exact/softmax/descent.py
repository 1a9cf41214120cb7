"""The least penalised log-loss: by Newton's method, or for many weights by preconditioned L-BFGS."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamreg.exact import lasso
from streamreg.exact.softmax.basis import Basis
from streamreg.exact.softmax.expansion import Expansion

Expand = Callable[[np.ndarray, bool], Expansion]  # at these weights, with or without curvature
_NULL_TOLERANCE = 1e-13  # of an eigenvalue of the terms' correlations


class Outcome(NamedTuple):
    weights: np.ndarray
    expansion: Expansion
    expanded_at: np.ndarray
    gains: list[float]  # what each Newton step took off the mean loss
    converged: bool


def null_space(gram: np.ndarray, intercept: bool) -> np.ndarray:
    """Orthonormal columns: the combinations of terms that are 0 on every row."""
    first = 0 if intercept else 1
    inner = gram[first:, first:]
    norms = np.sqrt(np.where(inner.diagonal() > 0, inner.diagonal(), 1.0))
    values, vectors = np.linalg.eigh(inner / norms / norms[:, None])
    null = vectors[:, values <= _NULL_TOLERANCE * values.max(initial=1.0)] / norms[:, None]
    return np.pad(np.linalg.qr(null)[0] if null.size else null, [(first, 0), (0, 0)])


def solve_positive(matrix: np.ndarray, right: np.ndarray) -> np.ndarray:
    """For a matrix that rounding may have left a little short of positive definite."""
    from scipy import linalg

    norms = np.sqrt(np.maximum(matrix.diagonal(), 1e-30))
    scaled = matrix / norms / norms[:, None]
    for jitter in np.geomspace(1e-14, 1e4, 10):
        try:
            factor = linalg.cho_factor(scaled + jitter * np.eye(len(scaled)), check_finite=False)
        except linalg.LinAlgError:
            continue
        return (linalg.cho_solve(factor, (right.T / norms).T, check_finite=False).T / norms).T
    return np.zeros_like(right)


@dataclass
class Objective:
    """The mean loss, plus the penalties on every class's weights."""

    basis: Basis
    expand: Expand
    weight: float  # of all rows
    l1: np.ndarray  # on each term
    l2: np.ndarray

    @classmethod
    def of(cls, basis: Basis, expand: Expand, weight: float, l1: float, l2: float, prior: float = 0.0) -> "Objective":
        """Without `l2`, a weak `prior` may keep all weights finite."""
        scales = basis.penalty_scales()
        ridge = l2 * scales**2 if l2 else prior * (scales > 0)
        return cls(basis, expand, weight, l1 * scales, ridge)

    def penalty(self, weights: np.ndarray) -> float:
        return float(np.sum(self.l1 * np.abs(weights) + self.l2 / 2 * weights**2))

    def minimise(self, start: np.ndarray, tolerance: float, steps: int = 100) -> Outcome:
        """Until a step gains less than `tolerance`."""
        expansion = self.expand(start, True)
        if expansion.hessian.size:
            return self._newton(start, expansion, tolerance, steps)
        return self._quasi_newton(start, expansion, tolerance, 10 * steps)

    def _newton(self, weights: np.ndarray, expansion: Expansion, tolerance: float, steps: int) -> Outcome:
        gains: list[float] = []
        for _ in range(steps):
            before = expansion.loss / self.weight + self.penalty(weights)
            step = self.newton_step(weights, expansion)
            saved = (expansion.loss - expansion.moved(step).loss) / self.weight
            gains.append(saved + self.penalty(weights) - self.penalty(weights + step))
            if gains[-1] <= tolerance:
                is_safe = np.abs(step).max() < 0.5  # no pass has tried it
                return Outcome(weights + step * is_safe, expansion, weights, gains, True)
            # A class with next to no curvature, such as a new one, can be sent absurdly far.
            step *= min(1.0, max(10.0, np.abs(weights).max()) / self._reach(step, expansion))
            for _ in range(30):
                trial = self.expand(weights + step, True)
                if trial.loss / self.weight + self.penalty(weights + step) <= before + 1e-13 * abs(before):
                    break
                step *= 0.3
            else:  # rounding hides whatever is left to gain
                return Outcome(weights, expansion, weights, gains, gains[-1] < 1e-9)
            weights, expansion = weights + step, trial
        return Outcome(weights, expansion, weights, gains, False)

    @staticmethod
    def _reach(step: np.ndarray, expansion: Expansion) -> float:
        """The most that a step moves a class's margins, as a root mean square."""
        squares = np.sum(step @ expansion.gram * step, axis=1) / expansion.gram[0, 0]
        return float(np.sqrt(max(squares.max(), 1e-300)))

    def newton_step(self, weights: np.ndarray, expansion: Expansion) -> np.ndarray:
        classes = len(weights)
        hessian = expansion.hessian / self.weight + np.diag(np.tile(self.l2, classes))
        gradient = (expansion.gradient / self.weight + self.l2 * weights).ravel()
        is_penalised = (self.l1 > 0) | (self.l2 > 0)
        if not is_penalised.any():  # steps then stay clear of what the rows leave open, which gives the least norm
            null = null_space(expansion.gram, self.basis.intercept)
            hessian += np.kron(np.eye(classes), null @ null.T)
        # Only differences between classes count, so where no penalty settles their level, one class stays put.
        is_free = np.ones(weights.shape, bool)
        is_free[expansion.class_curvature.argmax()] = is_penalised
        is_free[:, 0] &= self.basis.intercept
        free, step = np.flatnonzero(is_free), np.zeros(weights.size)
        hessian, gradient = hessian[np.ix_(free, free)], gradient[free]
        if self.l1.any():
            start = weights.ravel()[free]
            step[free] = _lasso(hessian, hessian @ start - gradient, np.tile(self.l1, classes)[free]) - start
        elif len(free):
            step[free] = -solve_positive(hessian, gradient)
        return step.reshape(weights.shape)

    def _quasi_newton(self, start: np.ndarray, first: Expansion, tolerance: float, steps: int) -> Outcome:
        from scipy.optimize import Bounds, minimize

        has_l1 = bool(self.l1.any())
        precondition = _Preconditioner(self, first, diagonal=has_l1)
        l1 = (self.l1 * precondition.factors).ravel() if has_l1 else np.empty(0)

        def weights_at(point: np.ndarray) -> np.ndarray:
            if has_l1:  # the weights' positive parts, and then their negative ones
                return precondition.apply(point[: start.size] - point[start.size :])
            return start + precondition.apply(point)

        def evaluate(point: np.ndarray) -> tuple[float, np.ndarray]:
            weights = weights_at(point)
            expansion = self.expand(weights, False)
            value = expansion.loss / self.weight + float(np.sum(self.l2 / 2 * weights**2))
            slope = precondition.transposed(expansion.gradient / self.weight + self.l2 * weights)
            if has_l1:
                return value + np.tile(l1, 2) @ point, np.concatenate([l1 + slope, l1 - slope])
            return value, slope

        point, bounds = np.zeros(start.size), None
        if has_l1:
            signed = (start / np.where(precondition.factors > 0, precondition.factors, np.inf)).ravel()
            point, bounds = np.concatenate([signed, -signed]).clip(min=0), Bounds(0, np.inf)
        options = {"maxiter": steps, "ftol": tolerance / 10, "gtol": 0.0, "maxcor": 30}
        result = minimize(evaluate, point, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
        weights = weights_at(result.x)
        return Outcome(weights, self.expand(weights, True), weights, [], result.nit < steps)


class _Preconditioner:
    """About the inverse root of the Hessian, as if each class's curvature were the same on all rows."""

    def __init__(self, objective: Objective, expansion: Expansion, diagonal: bool) -> None:
        gram = expansion.gram / expansion.gram[0, 0]
        if not objective.basis.intercept:
            gram[0] = gram[:, 0] = 0.0
        curvatures = expansion.class_curvature / objective.weight
        curvatures = np.maximum(curvatures, 1e-3 * curvatures.mean() + 1e-12)
        self.vectors, values, ridge = None, gram.diagonal(), objective.l2
        if not diagonal:
            values, self.vectors = np.linalg.eigh(gram)
            ridge = objective.l2 @ self.vectors**2
        is_open = values <= _NULL_TOLERANCE * values.max()
        precisions = np.outer(curvatures, np.where(is_open, 0.0, values)) + ridge * (ridge > 1e-20)
        self.factors = np.where(precisions > 0, precisions, np.inf) ** -0.5

    def apply(self, point: np.ndarray) -> np.ndarray:
        scaled = point.reshape(self.factors.shape) * self.factors
        return scaled if self.vectors is None else scaled @ self.vectors.T

    def transposed(self, gradient: np.ndarray) -> np.ndarray:
        return (self.factors * (gradient if self.vectors is None else gradient @ self.vectors)).ravel()


def _lasso(hessian: np.ndarray, right: np.ndarray, l1: np.ndarray) -> np.ndarray:
    """The least ½wᵗHw − rightᵗw + Σ l1·|w|. The weights without a penalty are eliminated first."""
    free, rest = np.flatnonzero(l1 == 0), np.flatnonzero(l1)
    bordered = np.block([[hessian, right[:, None]], [right, np.ones(1)]])
    kept = np.append(rest, len(l1))
    coupling = bordered[np.ix_(free, kept)]
    solved = solve_positive(bordered[np.ix_(free, free)], coupling) if len(free) else coupling
    scales = np.append(l1[rest] / l1.max(), 1.0)
    covariance = (bordered[np.ix_(kept, kept)] - coupling.T @ solved) / scales / scales[:, None]
    covariance[-1, -1] = 1e6  # it only sets the tolerance, to about 1e-10 in the gradient
    weights = np.zeros(len(l1))
    # The loss is level where all classes move together, and a trace of ridge picks one point there.
    weights[rest] = lasso.path(covariance, np.array([l1.max()]), np.array([1e-10]))[0] / scales[:-1]
    weights[free] = solved[:, -1] - solved[:, :-1] @ weights[rest]
    return weights
