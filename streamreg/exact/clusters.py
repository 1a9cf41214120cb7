"""Sandwich standard errors from each row's influence on the coefficients: CR1 over clusters, or HC1 over rows.

A row's influence on one coefficient is its pull on the margin times a linear function of its terms, whose weights are
a row of the inverse curvature. Only the coefficients that get errors need one, however many effects there are.
"""

import math
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from streamreg.core import limits
from streamreg.core.block import Block
from streamreg.core.errors import StreamregError
from streamreg.core.linear import Linear
from streamreg.exact import solvers
from streamreg.exact.accumulate import CONSTANT
from streamreg.exact.accumulator import Accumulator
from streamreg.exact.passes import Pass
from streamreg.exact.solution import Solution
from streamreg.exact.system import Fit, System
from streamreg.families.base import Family, WorkingResponse

_NOT_MET = -1
_NAME_CELLS = 16  # what a cluster's name takes, in numbers


class Membership(NamedTuple):
    """The clusters of some rows."""

    codes: np.ndarray  # each row's place in `keys`
    keys: Sequence[Hashable]  # the same in all blocks for one cluster; a key may be listed twice


@dataclass
class _Fitted:
    family: Family
    model: Linear
    scale: float

    def _expand(self, block: Block) -> tuple[WorkingResponse, np.ndarray]:
        margins = self.model.margins(block)
        return self.family.working_response(block.target, margins, block.row_weights(), self.scale), margins

    def pulls(self, block: Block) -> np.ndarray:
        working, margins = self._expand(block)
        return working.pulls(margins)

    def curvatures(self, block: Block) -> tuple[Block, np.ndarray]:
        """The rows, weighted by the second derivative of their loss."""
        working, margins = self._expand(block)
        if self.family.is_robust:  # its steps use a bound on that
            is_inside = np.abs(block.target - margins) <= self.family.threshold * self.scale
            working = working._replace(weights=block.row_weights() * is_inside)
        return working.rows_of(block), np.zeros(1)


@dataclass
class Influence:
    fitted: _Fitted | None  # None only counts the clusters
    directions: list[Linear]  # for each coefficient
    exponent: int  # of the power of two that brings the products to the system's units
    effects: list[int]  # the categorical columns whose nesting in the clusters counts


class Scores:
    """The influences of rows, summed over each cluster."""

    def __init__(self, influence: Influence) -> None:
        self.rows = 0
        self.places: dict[Hashable, int] = {}  # of the clusters, by key
        self.sums = np.zeros((len(influence.directions), 0))
        # For each effect and by slot, the place of a cluster that has the level.
        self.homes = {column: np.empty(0, np.int32) for column in influence.effects}
        self.crossing: set[int] = set()  # the effects that are not nested in the clusters

    def add(self, influence: Influence, block: Block, membership: Membership | None) -> None:
        """Without `membership`, each row is a cluster."""
        pulls = 0.0 if influence.fitted is None else np.ldexp(influence.fitted.pulls(block), influence.exponent)
        terms = replace(block, offsets=None)
        scores = (pulls * direction.margins(terms) for direction in influence.directions)
        self.rows += len(block)
        if membership is None:
            self._append(np.array(list(scores)).reshape(len(self.sums), len(block)))
            return
        places = self._find(membership.keys)[membership.codes]
        for sums, values in zip(self.sums, scores, strict=True):
            np.add.at(sums, places, values)
        for column in self.homes:
            self._house(column, block.slots[column], places)

    def join(self, other: "Scores") -> None:
        self.rows += other.rows
        if not other.places:
            self._append(other.sums)
            return
        places = self._find(list(other.places))
        self.sums[:, places] += other.sums[:, : len(places)]
        self.crossing |= other.crossing
        for column, homes in other.homes.items():
            slots = np.flatnonzero(homes != _NOT_MET)
            self._house(column, slots, places[homes[slots]])

    def _find(self, keys: Sequence[Hashable]) -> np.ndarray:
        """The places of these clusters, with room made for new ones."""
        known = self.places
        places = np.array([known.setdefault(key, len(known)) for key in keys], np.int64)
        _check_size(len(known), len(self.sums))
        room = self.sums.shape[1]
        if len(known) > room:
            self.sums = np.pad(self.sums, ((0, 0), (0, max(len(known) - room, room // 4))))
        return places

    def _append(self, scores: np.ndarray) -> None:
        """Only the products of the scores matter, so a triangle can stand for any number of rows."""
        if scores.size:
            self.sums = _triangle(self.sums.T, scores.T).T

    def _house(self, column: int, slots: np.ndarray, places: np.ndarray) -> None:
        """Note that these levels occur in these clusters. An effect with a level in two is not nested."""
        homes = self.homes[column]
        homes = np.pad(homes, (0, max(slots.max(initial=0) + 1 - len(homes), 0)), constant_values=_NOT_MET)
        is_new = homes[slots] == _NOT_MET
        homes[slots[is_new]] = places[is_new]
        self.homes[column] = homes
        if (homes[slots] != places).any():
            self.crossing.add(column)

    def root(self) -> np.ndarray:
        """R such that RᵗR is the sum of the products of the clusters' scores."""
        step, sums = max(2**22 // max(len(self.sums), 1), 1), self.sums
        root: np.ndarray = np.empty((0, len(sums)))
        for start in range(0, sums.shape[1] if len(sums) else 0, step):
            root = _triangle(root, sums[:, start : start + step].T)
        return root


def _triangle(*stacks: np.ndarray) -> np.ndarray:
    """The R of these rows' QR decomposition."""
    return np.asarray(np.linalg.qr(np.vstack(stacks), mode="r"))


# Makes one pass, and sums the influences of its rows.
ScorePass = Callable[[Influence], Scores]


def check_before_fitting(score: ScorePass, rows: int, terms: int) -> None:
    """Count the clusters, if there may be too many."""
    if not _fits_in_memory(rows, terms):
        _check_size(len(score(Influence(None, [], 0, [])).places), terms)


def _fits_in_memory(clusters: int, terms: int) -> bool:
    return clusters * (terms + _NAME_CELLS) <= limits.CLUSTER_CELLS


def _check_size(clusters: int, terms: int) -> None:
    if not _fits_in_memory(clusters, terms):
        raise StreamregError(
            f"--cluster keeps {terms:,} + {_NAME_CELLS} numbers for each of at least {clusters:,} clusters, and the "
            f"limit is {limits.CLUSTER_CELLS:,} in all; put categorical columns after | in --formula, or use "
            "larger clusters"
        )


def with_errors(
    solution: Solution, plain: Accumulator, read: Pass, score: ScorePass, effects: Collection[int]
) -> Solution:
    """Replace an unpenalised fit's standard errors. The categorical columns in `effects` get none."""
    family = solution.family
    fitted = _Fitted(family, solution.linear, solution.scale if family.is_robust else 1.0)
    system = System(plain if family.is_quadratic else read(fitted.curvatures)[0], False, plain=plain)
    fit = system.eliminate(0.0)
    others = system.others
    wanted = [place for place, term in enumerate(others) if term.group not in effects]
    exponent = -system.target_unit - int(system.moments.exponents[CONSTANT])
    scores = score(Influence(fitted, _directions(system, fit, wanted), exponent, list(effects)))

    rows, clusters = solution.rows, len(scores.places)
    if clusters == 1:
        raise StreamregError("all rows are in one cluster, and --cluster needs two or more")
    if clusters:
        slopes = {place + system.absorbed for place in wanted} - {system.constant}
        freedom = rows - _parameters(solution.rank, scores, len(slopes.difference(map(int, fit.unidentified))))
        inflation = clusters / (clusters - 1) * (rows - 1)
    else:
        freedom, inflation = rows - solution.rank, rows
    solution.errors, solution.clusters = "CR1" if clusters else "HC1", clusters

    root = scores.root()
    fit.root, fit.levels = np.zeros((len(root), len(others))), None
    fit.root[:, wanted] = root
    unwanted = np.setdiff1d(np.arange(len(others)), wanted) + system.absorbed
    fit.unidentified = np.union1d(fit.unidentified, unwanted)
    return solvers.attach_errors(solution, system, fit, math.sqrt(inflation / freedom) if freedom > 0 else math.nan)


def _directions(system: System, fit: Fit, wanted: list[int]) -> list[Linear]:
    """Rows of the inverse curvature, as models. An absorbed level's weight takes off its mean of the other terms."""
    assert fit.root is not None
    directions = []
    for weights in fit.root[:, wanted].T @ fit.root:
        of_levels = np.empty(0) if fit.levels is None else -fit.levels.means @ weights
        directions.append(system.linear(np.concatenate([of_levels, weights])))
    return directions


def _parameters(rank: int, scores: Scores, identified: int) -> int:
    """As pyfixest counts them: an effect that is nested in the clusters costs nothing."""
    if not scores.homes:
        return rank
    free_levels = {column: int(np.count_nonzero(homes != _NOT_MET)) - 1 for column, homes in scores.homes.items()}
    # Effects may depend on each other, and then the rank alone would undercount the other terms.
    other_terms = max(rank - 1 - sum(free_levels.values()), identified)
    return other_terms + 1 + sum(free_levels[column] for column in scores.crossing)
