"""Sandwich standard errors from each row's influence on the coefficients: CR1 over clusters, or HC1 over rows.

A row's influence on one coefficient is its pull on the margin times a linear function of its terms, whose weights are
a row of the inverse curvature. Only the coefficients that get errors need one, however many effects there are.
"""

import math
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, field, replace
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
_MOST_PRUNINGS = 16  # each takes a pass, and the later ones find very few rows


class Membership(NamedTuple):
    """The clusters of some rows."""

    codes: np.ndarray  # each row's place in `keys`
    keys: Sequence[Hashable]  # the same in all blocks for one cluster; a key may be listed twice

    def take(self, rows: np.ndarray) -> "Membership":
        """With only the clusters that these rows have."""
        used, codes = np.unique(self.codes[rows], return_inverse=True)
        return Membership(codes, [self.keys[code] for code in used.tolist()])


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
    idle: dict[int, np.ndarray] = field(default_factory=dict)  # by effect, the slots whose rows are not counted


class Scores:
    """The influences of rows, summed over each cluster."""

    def __init__(self, influence: Influence) -> None:
        self.rows = 0
        self.counted = 0  # the rows of no idle level
        # For each effect and by slot, how many of those rows the level has, and how many have a target above zero.
        self.sizes = {column: np.zeros((2, 0), np.int64) for column in influence.effects}
        self.places: dict[Hashable, int] = {}  # of the clusters, by key
        self.sums = np.zeros((len(influence.directions), 0))
        # For each effect and by slot, the place of a cluster that has the level.
        self.homes = {column: np.empty(0, np.int32) for column in influence.effects}
        self.crossing: set[int] = set()  # the effects that are not nested in the clusters

    def add(self, influence: Influence, block: Block, membership: Membership | None) -> None:
        """Without `membership`, each row is a cluster."""
        self.rows += len(block)
        if influence.idle:
            is_idle = np.logical_or.reduce([np.isin(block.slots[k], slots) for k, slots in influence.idle.items()])
            block, membership = block.take(~is_idle), membership and membership.take(~is_idle)
        if not len(block):
            return
        self.counted += len(block)
        for column in self.sizes:
            slots = block.slots[column]
            sizes = self._sizes_with_room(column, slots.max() + 1)
            np.add.at(sizes[0], slots, 1)
            np.add.at(sizes[1], slots[block.target > 0], 1)
        pulls = 0.0 if influence.fitted is None else np.ldexp(influence.fitted.pulls(block), influence.exponent)
        terms = replace(block, offsets=None)
        scores = (pulls * direction.margins(terms) for direction in influence.directions)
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
        self.counted += other.counted
        for column, sizes in other.sizes.items():
            self._sizes_with_room(column, sizes.shape[1])[:, : sizes.shape[1]] += sizes
        if not other.places:
            self._append(other.sums)
            return
        places = self._find(list(other.places))
        self.sums[:, places] += other.sums[:, : len(places)]
        self.crossing |= other.crossing
        for column, homes in other.homes.items():
            slots = np.flatnonzero(homes != _NOT_MET)
            self._house(column, slots, places[homes[slots]])

    def _sizes_with_room(self, column: int, slots: int) -> np.ndarray:
        if (short := slots - self.sizes[column].shape[1]) > 0:
            self.sizes[column] = np.pad(self.sizes[column], ((0, 0), (0, short)))
        return self.sizes[column]

    def free_levels(self) -> dict[int, int]:
        """Of each effect, beside the intercept."""
        return {column: int(np.count_nonzero(sizes[0])) - 1 for column, sizes in self.sizes.items()}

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
    if effects:  # the intercept is then one level's effect
        wanted = [place for place in wanted if place + system.absorbed != system.constant]
    exponent = -system.target_unit - int(system.moments.exponents[CONSTANT])
    influence = Influence(fitted, _directions(system, fit, wanted), exponent, list(effects))
    scores = score(influence)
    slopes = {place + system.absorbed for place in wanted} - {system.constant}
    identified = len(slopes.difference(map(int, fit.unidentified)))
    # Effects may depend on each other, and then the rank alone would undercount the other terms.
    other_terms = max(solution.rank - 1 - sum(scores.free_levels().values()), identified)
    scores = _without_idle_levels(scores, influence, score, family)

    rows, clusters = scores.counted, len(scores.places)
    if clusters == 1:
        raise StreamregError("all rows are in one cluster, and --cluster needs two or more")
    freedom = rows - (_parameters(scores, other_terms) if effects else solution.rank)
    inflation = clusters / (clusters - 1) * (rows - 1) if clusters else rows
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


def _without_idle_levels(scores: Scores, influence: Influence, score: ScorePass, family: Family) -> Scores:
    """Leave out the levels that fit their rows exactly, in pyfixest's order. They tell nothing about other terms."""

    def without(slots: dict[int, np.ndarray]) -> Scores:
        for column, new in slots.items():
            influence.idle[column] = np.union1d(influence.idle.get(column, new), new)
        return score(influence)

    for _ in range(_MOST_PRUNINGS):  # the loss of a row may leave another alone in its level of another effect
        singletons = {column: np.flatnonzero(rows == 1) for column, (rows, _) in scores.sizes.items()}
        if not any(map(len, singletons.values())):
            break
        scores = without(singletons)
    if family.takes_offset or family.has_classes:
        zeros = {column: np.flatnonzero((rows > 0) & (above == 0)) for column, (rows, above) in scores.sizes.items()}
        if any(map(len, zeros.values())):
            scores = without(zeros)
    return scores


def _parameters(scores: Scores, other_terms: int) -> int:
    """As pyfixest counts them: an effect that is nested in the clusters costs nothing."""
    charged = [free for column, free in scores.free_levels().items() if column in scores.crossing or not scores.places]
    return other_terms + 1 + sum(charged)
