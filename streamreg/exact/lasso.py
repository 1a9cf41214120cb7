"""Paths of ½wᵗCw − cᵗw + l1·‖w‖₁ + (l2/2)·‖w‖², from the covariances [C c; cᵗ v]."""

import numpy as np

from streamreg.core.errors import StreamregError
from streamreg.core.jit import kernel


@kernel
def _sweep(covariance: np.ndarray, w: np.ndarray, slope: np.ndarray, l1: float, l2: float, sweeps: int) -> bool:
    """Coordinate descent, keeping `slope` at c − Cw. Returns whether it has settled."""
    for _ in range(sweeps):
        largest = 0.0
        for j in range(len(w)):
            row = covariance[j]
            if row[j] > 0:
                pull = slope[j] + row[j] * w[j]
                new = (pull - l1 if pull > l1 else pull + l1 if pull < -l1 else 0.0) / (row[j] + l2)
                change = new - w[j]
                if change:
                    w[j] = new
                    for k in range(len(w)):
                        slope[k] -= change * row[k]
                    largest = max(largest, change * change * row[j])
        if largest <= 1e-28 * covariance[len(w), len(w)]:
            return True
    return False


def _jump(covariance: np.ndarray, w: np.ndarray, l1: float, l2: float) -> None:
    """Go to the exact minimum over the terms in use, dropping each whose sign would change on the way.

    Coordinate descent finds which terms are in use, but alone it crawls where they are correlated.
    """
    while len(used := np.flatnonzero(w)):
        inner = covariance[np.ix_(used, used)]
        slope = covariance[used, -1] - inner @ w[used] - l1 * np.sign(w[used]) - l2 * w[used]
        inner[np.diag_indices_from(inner)] += l2 + 1e-14 * inner.diagonal()  # collinear terms may be in use
        step = np.linalg.solve(inner, slope)
        with np.errstate(divide="ignore"):
            reach = np.where(step * w[used] < 0, -w[used] / step, np.inf)
        w[used] += min(reach.min(), 1.0) * step
        if reach.min() > 1:
            return
        w[used[reach.argmin()]] = 0.0


def path(covariance: np.ndarray, l1s: np.ndarray, l2s: np.ndarray) -> np.ndarray:
    inner, target = covariance[:-1, :-1], covariance[:-1, -1]
    if not l1s.any():
        values, vectors = np.linalg.eigh(inner)
        values = np.where(values > 1e-14 * values.max(initial=0), values, np.inf)
        return (target @ vectors / (values + l2s[:, None])) @ vectors.T
    found, w = np.empty((len(l1s), len(target))), np.zeros(len(target))
    spread = np.sqrt(inner.diagonal())
    for k, (l1, l2) in enumerate(zip(l1s, l2s, strict=True)):
        for attempt in range(1000):
            slope = target - inner @ w
            off = np.where(w != 0, np.abs(slope - l2 * w - l1 * np.sign(w)), np.abs(slope) - l1)
            noise = 1e-13 * spread * (np.sqrt(covariance[-1, -1]) + spread @ np.abs(w))
            if (attempt and (off <= noise).all()) or _sweep(covariance, w, slope, l1, l2, 30):
                break
            _jump(covariance, w, l1, l2)
        else:
            raise StreamregError("the lasso did not converge on these nearly collinear columns; add a small --l2")
        found[k] = w
    return found
