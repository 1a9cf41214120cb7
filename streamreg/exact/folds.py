"""Cross-validation from one accumulator for each fold."""

from collections.abc import Iterator
from itertools import chain

import numpy as np

from streamreg.core.errors import StreamregError
from streamreg.exact import search, solvers
from streamreg.exact.accumulator import Accumulator
from streamreg.exact.search import Grid, Penalties
from streamreg.exact.solution import Solution
from streamreg.exact.system import System

FOLDS = 5
_CELLS = 1 << 23  # weights held at a time
_L2_STEPS = 111
_L2_STEPS_WITH_L1 = 12  # fewer, since each takes a whole lasso path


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


def complements(folds: list[Accumulator]) -> Iterator[Accumulator]:
    """For each fold, the sum of the others."""
    for held_out in folds:
        yield combined([fold for fold in folds if fold is not held_out])


def check(folds: list[Accumulator]) -> None:
    if not all(fold.rows for fold in folds):
        raise StreamregError(f"there are too few rows for {FOLDS}-fold cross-validation; give --l1 or --l2 a number")


def cross_validate(folds: list[Accumulator], l1: float | str, l2: float | str) -> Solution:
    """Least squares with the penalties, among those marked "cv", that predict the held-out folds best."""
    check(folds)
    whole = combined(folds)
    system = System(whole, every_level=True)
    l2_steps = _L2_STEPS_WITH_L1 if l1 == "cv" else _L2_STEPS
    grid = Grid(
        solvers.l1_grid(system) if l1 == "cv" else np.array([l1], float),
        solvers.l2_grid(system, l2_steps) if l2 == "cv" else np.array([l2], float),
    )
    choice = search.choose(_MomentsJudge(folds), grid)
    weights = search.largest_weights(system, chain.from_iterable(_descend(system, *choice.path)))
    return search.conclude(solvers.solve(whole, choice.l1, choice.l2), choice, weights)


def _descend(system: System, l1s: np.ndarray, l2s: np.ndarray) -> Iterator[np.ndarray]:
    """The weights at these penalties, a few at a time if there are very many terms."""
    step = max(_CELLS // max(system.size, 1), 1)
    for start in range(0, len(l1s), step):
        yield system.descend(l1s[start : start + step], l2s[start : start + step])


class _MomentsJudge:
    """Gives the mean squared error on rows that were not trained on."""

    def __init__(self, folds: list[Accumulator]) -> None:
        self.folds = folds
        self.known: dict[tuple[float, float], float] = {}

    def __call__(self, grid: Penalties) -> np.ndarray:
        pairs = list(zip(*grid, strict=True))
        new = [pair for pair in pairs if pair not in self.known]
        l1s, l2s = np.array(new).T
        errors, total_weight = np.zeros(len(new)), sum(fold.weight for fold in self.folds)
        for held_out, others in zip(self.folds, complements(self.folds), strict=True):
            training = System(others, every_level=True)
            parts = [held_out.mse(*map(training.linear, path)) for path in _descend(training, l1s, l2s)]
            errors += held_out.weight / total_weight * np.concatenate(parts)
        self.known.update(zip(new, errors.tolist(), strict=True))
        return np.array([self.known[pair] for pair in pairs])
