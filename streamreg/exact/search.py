"""The search for the penalties that predict held-out rows best. A `Judge` does the fitting."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from streamreg.core import limits
from streamreg.core.errors import StreamregError
from streamreg.core.terms import PenaltyPath
from streamreg.exact.solution import Solution
from streamreg.exact.system import System

_PATH_TERMS = 12  # how many of the largest weights a penalty path shows
_WIDENINGS = 3
_WIDER_DECADES = 4
_TIE = 1e-10  # losses that differ by a smaller share are equal


class Penalties(NamedTuple):
    """Pairs of penalties, as two arrays of one length."""

    l1: np.ndarray
    l2: np.ndarray


# Gives the mean held-out loss of each pair. It is asked again, for the whole grid, whenever that widens.
Judge = Callable[[Penalties], np.ndarray]


class Grid(NamedTuple):
    """The values of each penalty, which fall by a steady factor. One that is not searched for has a single value."""

    l1: np.ndarray
    l2: np.ndarray

    def pairs(self) -> Penalties:
        """l1 varies fastest, so that each lasso starts from its neighbour's weights."""
        return Penalties(np.tile(self.l1, len(self.l2)), np.repeat(self.l2, len(self.l1)))

    def best(self, losses: np.ndarray) -> tuple[int, int]:
        """The places of the winning l1 and l2. Of equal losses, the strongest penalty that is not at an edge wins."""
        is_tied = losses <= losses.min() + _TIE * abs(losses.min())
        l2_places, l1_places = np.divmod(np.flatnonzero(is_tied), len(self.l1))
        edges = sum(np.isin(at, (0, len(axis) - 1)) * 1 for at, axis in zip((l1_places, l2_places), self, strict=True))
        winner = np.argmin(edges)
        return int(l1_places[winner]), int(l2_places[winner])


class Choice(NamedTuple):
    l1: float
    l2: float
    varied: str  # the penalty that changes along the path: l1, if both were searched for
    path: Penalties
    losses: np.ndarray  # along the path


def choose(judge: Judge, grid: Grid) -> Choice:
    """The best pair. While it lies at an edge of the grid, the grid grows on that side."""
    losses = judge(grid.pairs())
    for _ in range(_WIDENINGS):
        wider = Grid(*map(_widened, grid, grid.best(losses)))
        if len(wider.l1) * len(wider.l2) == len(losses):
            break
        try:
            grid, losses = wider, judge(wider.pairs())
        except StreamregError:  # fits with so weak a penalty may not converge, and the best so far stands
            break
    l1_place, l2_place = grid.best(losses)
    l1, l2 = float(grid.l1[l1_place]), float(grid.l2[l2_place])
    if len(grid.l1) == 1:
        return Choice(l1, l2, "l2", grid.pairs(), losses)
    at_best_l2 = Grid(grid.l1, np.array([l2])).pairs()
    return Choice(l1, l2, "l1", at_best_l2, losses.reshape(len(grid.l2), -1)[l2_place])


def _widened(values: np.ndarray, best: int) -> np.ndarray:
    if len(values) == 1 or 0 < best < len(values) - 1:
        return values
    ratio = values[0] / values[1]
    factors = ratio ** np.arange(1, round(_WIDER_DECADES / np.log10(ratio)) + 1)
    if best == 0:
        return np.concatenate([values[0] * factors[::-1], values])
    return np.concatenate([values, values[-1] / factors])


def largest_weights(system: System, path: Iterable[np.ndarray]) -> dict[str, list[float]]:
    """Of the weights at each penalty, the terms that grow largest, as the penalty sees them."""
    first = system.absorbed if system.size > limits.TERMS else 0  # so many levels are left out
    sizes = np.array([system.sizes(weights)[first:].copy() for weights in path])
    largest = np.argsort(-np.abs(sizes).max(axis=0))[:_PATH_TERMS]
    return {system.terms[first + k].name: sizes[:, k].tolist() for k in largest if system.scales[first + k]}


def attach_path(
    solution: Solution, varied: str, values: list[float], losses: list[float], weights: dict[str, list[float]]
) -> Solution:
    """Give the fit at the winning penalty the path on which it won."""
    chosen = solution.l1 if varied == "l1" else solution.l2
    solution.path = PenaltyPath(
        penalty=varied,
        values=values,
        cv_mse=losses,
        standardised_coef=weights,
        chosen=chosen,
        rule="least mean held-out loss",
        cv_loss=losses[int(np.abs(np.array(values) - chosen).argmin())],
        terms_kept=int(np.count_nonzero(solution.coef_)),
    )
    return solution


def conclude(solution: Solution, choice: Choice, weights: dict[str, list[float]]) -> Solution:
    values = choice.path.l1 if choice.varied == "l1" else choice.path.l2
    return attach_path(solution, choice.varied, values.tolist(), choice.losses.tolist(), weights)
