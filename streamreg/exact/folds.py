"""Cross-validation from one accumulator for each fold."""

import numpy as np

from streamreg.core.errors import StreamregError
from streamreg.core.terms import PenaltyPath
from streamreg.exact import solvers
from streamreg.exact.accumulator import Accumulator
from streamreg.exact.solution import Solution
from streamreg.exact.system import System

FOLDS = 5
_PATH_TERMS = 12


def assign(first: int, count: int) -> np.ndarray:
    """The folds of `count` rows from row `first` of the stream on.

    Each run of five rows has one in every fold. A hash turns each run, so that no fold is one weekday.
    """
    runs = np.arange(first // FOLDS, (first + count) // FOLDS + 1, dtype=np.uint64)
    mixed = runs * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ mixed >> np.uint64(31)) * np.uint64(0xBF58476D1CE4E5B9)
    turns = ((mixed >> np.uint64(40)).astype(np.uint32) % FOLDS).astype(np.uint8)
    table = (np.arange(FOLDS)[:, None] + np.arange(FOLDS)).astype(np.uint8) % FOLDS
    return table[turns].ravel()[first % FOLDS :][:count]


def combined(parts: list[Accumulator]) -> Accumulator:
    """The sum of accumulators that share their columns and slots."""
    whole = parts[0].copy()
    for part in parts[1:]:
        whole.absorb(part, np.arange(part.width))
    return whole


def cross_validate(folds: list[Accumulator], l1: float | str, l2: float | str) -> Solution:
    """Solve with the penalties, among those marked "cv", that predict the held-out folds best."""
    if not all(fold.rows for fold in folds):
        raise StreamregError(f"there are too few rows for {FOLDS}-fold cross-validation; give --l1 or --l2 a number")
    whole = combined(folds)
    system = System(whole, True)
    l1s = solvers.l1_grid(system) if l1 == "cv" else np.array([l1], float)
    l2s = solvers.l2_grid(system, 12 if l1 == "cv" else 111) if l2 == "cv" else np.array([l2], float)
    l1s, l2s = np.tile(l1s, len(l2s)), np.repeat(l2s, len(l1s))
    errors = np.zeros(len(l1s))
    for held in folds:
        trained = System(combined([fold for fold in folds if fold is not held]), True)
        errors += held.weight / whole.weight * held.mse(*map(trained.linear, trained.descend(l1s, l2s)))
    best = int(errors.argmin())
    solution = solvers.solve(whole, float(l1s[best]), float(l2s[best]))

    along = l2s == l2s[best] if l1 == "cv" else slice(None)
    sizes = system.sizes(system.descend(l1s[along], l2s[along]))
    largest = [k for k in np.argsort(-np.abs(sizes).max(axis=0))[:_PATH_TERMS] if system.scales[k]]
    solution.path = PenaltyPath(
        penalty="l1" if l1 == "cv" else "l2",
        values=(l1s if l1 == "cv" else l2s)[along].tolist(),
        cv_mse=errors[along].tolist(),
        standardised_coef={system.terms[k].name: sizes[:, k].tolist() for k in largest},
    )
    return solution
