"""Cross-validation from one accumulator for each fold."""

from typing import NamedTuple

import numpy as np

from streamreg.core.errors import StreamregError
from streamreg.core.terms import PenaltyPath
from streamreg.exact import solvers
from streamreg.exact.accumulator import Accumulator
from streamreg.exact.solution import Solution
from streamreg.exact.system import System

FOLDS = 5
_PATH_TERMS = 12  # how many of the largest weights a penalty path shows
_L2_STEPS = 111
_L2_STEPS_WITH_L1 = 12  # fewer, since each takes a whole lasso path


class _Penalties(NamedTuple):
    """Pairs of penalties, as two arrays of one length."""

    l1: np.ndarray
    l2: np.ndarray


def assign(first: int, count: int) -> np.ndarray:
    """The folds of `count` rows from row `first` of the stream on.

    Each run of five rows has one in every fold. A hash rotates each run, so that no fold is one weekday.
    """
    runs = np.arange(first // FOLDS, (first + count) // FOLDS + 1, dtype=np.uint64)
    shifts = (_hash(runs) % FOLDS).astype(np.uint8)
    rotations = (np.arange(FOLDS)[:, None] + np.arange(FOLDS)).astype(np.uint8) % FOLDS
    folds = rotations[shifts].ravel()
    start = first % FOLDS
    return folds[start : start + count]


def _hash(numbers: np.ndarray) -> np.ndarray:
    """A multiply-xorshift hash, to 24 bits."""
    mixed = numbers * np.uint64(0x9E3779B97F4A7C15)
    mixed ^= mixed >> np.uint64(31)
    mixed *= np.uint64(0xBF58476D1CE4E5B9)
    return (mixed >> np.uint64(40)).astype(np.uint32)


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
    system = System(whole, every_level=True)
    grid = _grid(system, l1, l2)
    errors = _held_out_errors(folds, whole.weight, grid)
    best = int(errors.argmin())
    solution = solvers.solve(whole, float(grid.l1[best]), float(grid.l2[best]))
    if l1 == "cv":
        at_best_l2 = grid.l2 == grid.l2[best]
        l1_path = _Penalties(grid.l1[at_best_l2], grid.l2[at_best_l2])
        solution.path = _path(system, "l1", l1_path, errors[at_best_l2])
    else:
        solution.path = _path(system, "l2", grid, errors)
    return solution


def _grid(system: System, l1: float | str, l2: float | str) -> _Penalties:
    """Every pair to try. l1 varies fastest, so that each lasso starts from its neighbour's weights."""
    l2_steps = _L2_STEPS_WITH_L1 if l1 == "cv" else _L2_STEPS
    l1_values = solvers.l1_grid(system) if l1 == "cv" else np.array([l1], float)
    l2_values = solvers.l2_grid(system, l2_steps) if l2 == "cv" else np.array([l2], float)
    return _Penalties(np.tile(l1_values, len(l2_values)), np.repeat(l2_values, len(l1_values)))


def _held_out_errors(folds: list[Accumulator], total_weight: float, grid: _Penalties) -> np.ndarray:
    """For each pair of penalties, the mean squared error on rows that were not trained on."""
    errors = np.zeros(len(grid.l1))
    for held_out in folds:
        training = System(combined([fold for fold in folds if fold is not held_out]), every_level=True)
        models = [training.linear(weights) for weights in training.descend(grid.l1, grid.l2)]
        errors += held_out.weight / total_weight * held_out.mse(*models)
    return errors


def _path(system: System, varied: str, penalties: _Penalties, errors: np.ndarray) -> PenaltyPath:
    sizes = system.sizes(system.descend(penalties.l1, penalties.l2))
    peaks = np.abs(sizes).max(axis=0)
    largest = np.argsort(-peaks)[:_PATH_TERMS]
    values = penalties.l1 if varied == "l1" else penalties.l2
    return PenaltyPath(
        penalty=varied,
        values=values.tolist(),
        cv_mse=errors.tolist(),
        standardised_coef={system.terms[k].name: sizes[:, k].tolist() for k in largest if system.scales[k]},
    )
