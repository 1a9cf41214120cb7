"""The normal equations of some terms, solved in double-double arithmetic."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from streamreg.core import limits
from streamreg.core.errors import OutOfReach, StreamregError
from streamreg.core.linear import Linear
from streamreg.core.terms import Term, Terms, wide_levels
from streamreg.exact import absorption, accumulate, dd, lasso, schur, selection
from streamreg.exact.accumulate import CONSTANT, FIRST_LEVEL, TARGET
from streamreg.exact.accumulator import Accumulator
from streamreg.exact.covariance import LevelCovariance, Projection

_LARGEST_RIDGE = 1e250  # leaves room for products, and still makes a weight 0
_NULL_TOLERANCE = 1e-9  # a smaller share of a null vector is rounding


@dataclass
class Fit:
    """Weights in a System's own units and order."""

    weights: np.ndarray
    rank: int
    root: np.ndarray | None = None  # rootᵗ·root is the inverse of the system's matrix, less any absorbed levels
    collinear: list[str] = field(default_factory=list)
    residual: float | None = None  # the mean squared error, where the solve gives all its digits
    unidentified: np.ndarray | list[int] = field(default_factory=list)  # places that the rows do not determine
    levels: LevelCovariance | None = None  # what absorbed levels add to `root`


class Fill(NamedTuple):
    """A dense term whose missing values stand for its mean. `column` and `indicator` are places in a System."""

    column: int
    indicator: int
    mean: float


class Standardised(NamedTuple):
    """Of the penalised terms and, last, the target."""

    covariance: np.ndarray
    means: np.ndarray


class WithinLevels(NamedTuple):
    products: np.ndarray  # of the other terms' deviations from their means within each level
    weights: np.ndarray  # of the levels
    means: np.ndarray


class System:
    """The normal equations of an accumulator's terms.

    It works in the moments' stored units. `plain` holds the rows' own weights and spreads, where `moments`
    are reweighted for a Newton step. With `every_level`, no level is left out as the baseline.
    The first `absorbed` places are the levels in the moments' table, and the `others` follow.
    """

    def __init__(
        self,
        moments: Accumulator,
        every_level: bool,
        *,
        plain: Accumulator | None = None,
        intercept: bool | None = None,
        standardize: bool | None = None,
    ) -> None:
        if not moments.rows:
            raise StreamregError("there are no rows to fit; add some with update")
        self.moments = moments
        self.plain = plain or moments
        self.intercept = moments.intercept if intercept is None else intercept
        if standardize is None:
            standardize = moments.standardize
        self.means, deviations = self.plain.spreads()[:, 1:]
        self.reported, self.indicator_of = selection.present(moments, every_level)

        self.idle: list[Term] = []  # constant columns, which have nothing to add to an intercept
        active = Terms(wide=self.reported.wide)
        for term in self.reported:
            if self.intercept and term.kind == "dense" and not deviations[term.position]:
                self.idle.append(term)
            else:
                active.append(term)
        self.levels, others = selection.split_absorbed(moments, active)
        level_slots = np.empty(0, np.int64) if self.levels is None else self.levels.slots
        self.absorbed = len(level_slots)
        self.others: list[Term] = []
        self.constant: int | None = None  # the intercept's place among the terms
        self._order_for_elimination(others)
        self.terms: Sequence[Term] = self.others
        if self.levels is not None:
            self.terms = selection.LevelsFirst(self.levels, self.others)
        self.size = len(self.terms)

        self.is_dense = self._mask([term.kind == "dense" for term in self.others])
        self.positions = np.append(level_slots, np.array([term.position for term in self.others], np.int64))
        self._is_missing = self._mask([term.kind == "missing" for term in self.others])
        self._is_slot = ~self.is_dense & ~self._is_missing & (self.positions >= 0)
        self.indices = self._indices_in(moments)
        self.units = np.zeros(self.size, np.int64)
        self.units[self.is_dense] = moments.units[self.indices[:-1][self.is_dense]]
        self.target_unit = int(moments.units[TARGET])
        weight_shift = self.plain.exponents[CONSTANT] - moments.exponents[CONSTANT]
        self.mass = float(np.ldexp(self.plain.sums[0, 0], 2 * weight_shift))  # the rows' total weight
        self.norms = np.sqrt(moments.share(self.indices, self.indices) * moments.sums[0, 0])
        self.scales = self._penalty_scales(deviations, standardize)
        self.fills = self._mean_fills() if self.intercept else []

    def _order_for_elimination(self, terms: list[Term]) -> None:
        """Levels of one column never meet, so eliminating the largest such group first fills nothing in."""
        largest = None if self.absorbed else selection.largest_group(terms)
        self.others = [term for term in terms if term.group == largest]
        if self.intercept:
            self.constant = self.absorbed + len(self.others)
            self.others.append(Term("intercept", "slot", -1))
        self.others += [term for term in terms if term.group != largest]

    def _mask(self, of_others: list[bool]) -> np.ndarray:
        return np.append(np.zeros(self.absorbed, bool), np.array(of_others, bool))

    def _indices_in(self, moments: Accumulator) -> np.ndarray:
        """The rows in these moments' sums of the terms and, last, the target."""
        indices = [CONSTANT if _is_intercept(term) else moments.index(term) for term in self.others]
        return np.append(moments.slot_term[self.positions[: self.absorbed]], [*indices, TARGET])

    def _penalty_scales(self, deviations: np.ndarray, standardize: bool) -> np.ndarray:
        """The penalty acts on weight × scale, so the intercept's scale is 0."""
        scales = np.ones(self.size)
        if standardize:
            columns = self.positions[self.is_dense]
            spread = np.where(deviations > 0, deviations, np.abs(self.means))[columns]
            scales[self.is_dense] = np.where(spread > 0, spread, 1.0)
            sparse = self._mask([term.is_sparse for term in self.others])
            spread = self.plain.sparse_deviations(self.plain.slot_term[self.positions[sparse]])
            scales[sparse] = np.where(spread > 0, spread, 1.0)
        scales = np.ldexp(scales, -self.units)
        if self.constant is not None:
            scales[self.constant] = 0
        return scales

    def _mean_fills(self) -> list[Fill]:
        """Missing values are stored as zeros. Filled with the mean, a column's offset cannot reach the penalty."""
        place_of = {int(index): place for place, index in enumerate(self.indices[self.absorbed :], self.absorbed)}
        fills = []
        for place, term in enumerate(self.others, self.absorbed):
            if term.kind == "dense" and term.position in self.indicator_of:
                indicator = place_of[self.indicator_of[term.position]]
                mean = float(np.ldexp(self.means[term.position], -self.units[place]))
                fills.append(Fill(place, indicator, mean))
        return fills

    def matrix(self, order: np.ndarray | None = None, of: Accumulator | None = None) -> np.ndarray:
        """The inner products of the terms and, last, the target; or of these places of them, in this order.

        With `of`, they are that accumulator's products, in this system's units.
        """
        if order is None:
            order = np.arange(self.size + 1)
        if of is None:
            matrix = accumulate.square(self.moments.sums, self.moments.table, self.indices[order])
        else:
            indices = self._indices_in(of)[order]
            shift = self._shifts(of, indices)
            matrix = accumulate.square(of.sums, of.table, indices)
            matrix = np.ldexp(matrix, shift[:, None] + shift)
        row_of = {int(place): row for row, place in enumerate(order)}
        for fill in self.fills:
            dd.combine(matrix, row_of[fill.column], row_of[fill.indicator], fill.mean)
        return matrix

    def _shifts(self, of: Accumulator, indices: np.ndarray) -> np.ndarray:
        """The powers of two that take these terms from another accumulator's units to this system's."""
        scaled_as = np.where(indices < len(of.exponents), indices, CONSTANT)  # indicators are as the constant
        return of.exponents[scaled_as] - self.moments.exponents[scaled_as]

    def _level_sums(self, table: np.ndarray | None = None) -> schur.LevelSums:
        """Of the absorbed levels with the other terms and, last, the target."""
        levels, others = np.split(self.indices, [self.absorbed])
        filled = np.array([fill[:2] for fill in self.fills], np.int64).reshape(-1, 2) - self.absorbed
        means = np.array([fill.mean for fill in self.fills], float)
        return schur.LevelSums(
            self.moments.table if table is None else table, levels - FIRST_LEVEL, others, filled, means
        )

    def _matrix_of_others(self, of: Accumulator | None = None) -> np.ndarray:
        return self.matrix(np.arange(self.absorbed, self.size + 1), of)

    def within_levels(self, of: Accumulator) -> WithinLevels:
        """That accumulator's sums, in this system's units, with the absorbed levels eliminated."""
        table = None
        if of is not self.moments:
            of = of.arranged_as(self.moments)
            shifts = self._shifts(of, np.arange(of.table.shape[2]))
            table = np.ldexp(of.table, shifts + shifts[CONSTANT], out=of.table)
        matrix, levels = self._matrix_of_others(of), self._level_sums(table)
        means = levels.eliminate(matrix)
        return WithinLevels(np.ascontiguousarray(matrix[:, :-1, :-1]), levels.weights(), means[:, :-1])

    def solve(self, l1: float, l2: float) -> Fit:
        if not l1:
            return self.eliminate(l2)
        weights = self.descend([l1], [l2])[0]
        rank = int(np.count_nonzero(weights[self.scales > 0]))
        if self.intercept:
            rank += 1
        return Fit(weights, rank)

    def eliminate(self, l2: float, chosen: np.ndarray | None = None) -> Fit:
        """Ridge or least squares, on all terms or on those `chosen`."""
        absorbed, size, ridge = self.absorbed, len(self.others), self._ridge(l2)
        matrix, norms = self._matrix_of_others(), self.norms[absorbed:]
        if chosen is not None:
            left_out = np.setdiff1d(np.flatnonzero(self.scales), chosen)
            matrix[:, left_out] = 0
            matrix[:, :, left_out] = 0
        if absorbed:
            level_sums = self._level_sums()
            means = level_sums.eliminate(matrix, ridge[0])[:, :-1]
            norms = 2 * norms  # the levels' part in a term is as large as the term at most
        dd.add_diagonal(matrix, ridge[absorbed:])
        dd.eliminate(matrix, norms, size)

        pivots = matrix[0].diagonal().copy()
        weights = 0.0 - matrix[0, size, :size]  # a plain minus would give -0.0
        matrix[:, size, size] = 1, 0
        factors = matrix[:, size].copy()  # of the terms and the target in a residual
        triangle = matrix[0, :size, :size]
        for j in range(size):  # in place: at the term limit, a copy is 134 MB
            triangle[j, j] = 1
            triangle[j, j + 1 :] = 0
        independent = pivots[:size] > 0
        root = triangle[independent]
        null_space = triangle[~independent].T
        del matrix, triangle
        check_finite(norms, null_space)
        root /= np.sqrt(pivots[:size][independent])[:, None]

        with np.errstate(over="ignore"):
            residual = None if l2 else float(np.ldexp(pivots[size] / self.mass, 2 * self.target_unit))
        fit = Fit(weights, int(independent.sum()), root, [term.name for term in self.idle], residual)
        is_unidentified = np.zeros(self.size, bool)
        if absorbed:
            diagonal = level_sums.weights() + ridge[0]
            is_unidentified[:absorbed] = diagonal == 0  # a half-life has left nothing of its rows
            with np.errstate(over="ignore"):
                fit.levels = LevelCovariance(1 / np.where(diagonal, diagonal, np.inf), means)
            fit.weights = np.append(level_sums.substitute(factors, ridge[0]), weights)
            fit.rank += int(np.count_nonzero(diagonal))
            null_space = np.vstack([-(means @ null_space), null_space])
        if null_space.size and chosen is None:
            is_unidentified |= self._involved_in(self.unfilled(null_space.T.copy()).T)
            self._shorten(fit, null_space)
        fit.unidentified = np.flatnonzero(is_unidentified)
        fit.collinear += self._names(fit.unidentified)
        return fit

    def _shorten(self, fit: Fit, null_space: np.ndarray) -> None:
        """Of all solutions, take the one that ridge tends to as its penalty vanishes."""
        assert fit.root is not None
        involved = self._involved_in(null_space)
        basis, triangle = np.linalg.qr(null_space[involved] * self.scales[involved, None])
        coordinates = np.zeros(null_space.shape[::-1])
        coordinates[:, involved] = np.linalg.solve(triangle, basis.T * self.scales[involved])
        null_space[~involved] = 0
        fit.weights -= null_space @ (coordinates @ fit.weights)
        if fit.levels is None:
            fit.root -= (fit.root @ coordinates.T) @ null_space.T
        else:
            fit.levels.projection = Projection(null_space, coordinates)

    def _names(self, places: np.ndarray) -> list[str]:
        """Of the terms at these places, but of no more absorbed levels than a list of terms could hold."""
        of_levels, of_others = np.split(places, [places.searchsorted(self.absorbed)])
        levels = [] if self.levels is None else self.levels.take(of_levels[: limits.TERMS]).listed()
        return _fewest_first(levels + [self.terms[k] for k in of_others if k != self.constant])

    def _ridge(self, l2: float, first: int = 0) -> np.ndarray:
        """What the penalty adds to the diagonal, from the `first` place on."""
        if not l2:
            return np.zeros(self.size - first)
        with np.errstate(over="ignore"):
            return np.minimum(l2 * self.mass * self.scales[first:] ** 2, _LARGEST_RIDGE)

    def _involved_in(self, null_space: np.ndarray) -> np.ndarray:
        """A mask of the terms that take part in a linear dependence."""
        norms = self.norms[: self.size]
        contributions = np.abs(null_space) * np.where(norms, norms, 1)[:, None]
        return (contributions > _NULL_TOLERANCE * contributions.max(axis=0)).any(axis=1)

    @cached_property
    def spans_constant(self) -> bool:
        """Whether there is an intercept, or terms that add up to one, as all the levels of a column do."""
        if self.intercept:
            return True
        indices = np.append(self.indices[self.absorbed : -1], CONSTANT)
        matrix = accumulate.square(self.moments.sums, self.moments.table, indices)
        norms = np.sqrt(matrix[0].diagonal())
        if self.absorbed:
            self._level_sums()._replace(columns=indices).eliminate(matrix)
        dd.eliminate(matrix, norms, len(self.others))
        return bool(matrix[0, -1, -1] == 0)

    def standardised(self) -> Standardised:
        """The covariances of the penalised terms and the target, in the penalty's units; and their means.

        Centring is the step that needs the extra digits, so float64 serves from here on.
        """
        absorption.check_whole_matrix(self.size - self.intercept)
        return self._standardised(np.flatnonzero(self.scales))

    def variances(self) -> np.ndarray:
        """Of the penalised terms, in the penalty's units."""
        others = self._standardised(np.flatnonzero(self.scales)[self.absorbed :]).covariance.diagonal()[:-1]
        shares = self.moments.share(self.indices[: self.absorbed])
        of_levels = shares * (1 - shares if self.intercept else 1) * (self.moments.sums[0, 0] / self.mass)
        return np.append(of_levels, others)

    def _standardised(self, penalised: np.ndarray) -> Standardised:
        unpenalised = [] if self.constant is None else [self.constant]
        order = np.array([*unpenalised, *penalised, self.size], np.int64)
        matrix = self.matrix(order)
        start = len(unpenalised)
        dd.eliminate(matrix, self.norms[order], start)  # eliminating the constant centres the rest
        means = -matrix[0, start:, 0] if self.intercept else np.zeros(len(order))
        covariance = np.triu(matrix[0, start:, start:])
        del matrix
        scales = np.append(self.scales[penalised], 1.0) * np.sqrt(self.mass)
        covariance /= scales
        covariance /= scales[:, None]
        covariance += np.triu(covariance, 1).T
        return Standardised(covariance, means)

    def descend(self, l1s: np.ndarray | list[float], l2s: np.ndarray | list[float]) -> np.ndarray:
        """The weights for each pair of penalties, a row each, by coordinate descent."""
        if self.absorbed and not np.any(l1s):
            return self._ridge_path(np.asarray(l2s, float))
        covariance, means = self.standardised()
        scaled_l1s = np.ldexp(np.asarray(l1s, float), -self.target_unit)
        path = lasso.path(covariance, scaled_l1s, np.asarray(l2s, float))
        penalised = self.scales > 0
        weights = np.zeros((len(path), self.size))
        weights[:, penalised] = path / self.scales[penalised]
        if self.constant is not None:
            weights[:, self.constant] = means[-1] - weights[:, penalised] @ means[:-1]
        return weights

    def _ridge_path(self, l2s: np.ndarray) -> np.ndarray:
        if not l2s.all():
            return np.array([self.eliminate(l2).weights for l2 in l2s])
        weights = np.empty((len(l2s), self.size))
        ridges = [self._ridge(l2, self.absorbed - 1) for l2 in l2s]
        constant = None if self.constant is None else self.constant - self.absorbed
        schur.ridge_path(self._matrix_of_others(), self._level_sums(), constant, ridges, weights)
        return weights

    def sizes(self, weights: np.ndarray) -> np.ndarray:
        """The weights as the penalty sees them."""
        return np.ldexp(weights * self.scales, self.target_unit)

    def weights_of(self, model: Linear) -> np.ndarray:
        """A model's weights in this system's units and order."""
        others = [model.intercept if _is_intercept(term) else model[term] for term in self.others]
        values = np.append(model.of_slots(self.positions[: self.absorbed]), others)
        weights = np.ldexp(values, self.units - self.target_unit)
        for column, indicator, mean in self.fills:
            weights[indicator] -= mean * weights[column]
        return weights

    def unfilled(self, weights: np.ndarray) -> np.ndarray:
        """Rows of weights, changed in place to apply where a missing value is zero. They may lack absorbed levels."""
        for column, indicator, mean in self.fills:
            weights[..., indicator - self.size] += mean * weights[..., column - self.size]
        return weights

    def linear(self, weights: np.ndarray) -> Linear:
        """The model that these weights stand for, in the data's units."""
        moments = self.moments
        with np.errstate(over="ignore"):
            values = np.ldexp(self.unfilled(weights.copy()), self.target_unit - self.units)
        placed = self.placed(values, 0.0)

        # What the rows never had is taken to be average: a value that is missing, or a new level.
        complete = moments.missing_term < 0
        placed.missing[complete] = (placed.dense * self.means)[complete]
        for group, (slots, shares, absent) in self._columns.items():
            placed.slot[absent] = placed.unseen[group] = placed.slot[slots] @ shares
        return placed

    def placed(self, values: np.ndarray, fill: float) -> Linear:
        """A value for each term, at its column or slot."""
        moments = self.moments
        dense, missing = np.full((2, moments.width), fill)
        slot = np.full(len(moments.slot_term), fill)
        for array, mask in (dense, self.is_dense), (missing, self._is_missing), (slot, self._is_slot):
            array[self.positions[mask]] = values[mask]
        intercept = fill if self.constant is None else float(values[self.constant])
        return Linear(intercept, dense, missing, slot, np.zeros(moments.slot_columns))

    @cached_property
    def _columns(self) -> dict[int, "_Column"]:
        terms, slot_term = self.moments.terms, self.moments.slot_term
        listed: dict[int, list[int]] = {}
        for term in terms:
            listed.setdefault(term.group, []).append(term.position)
        groups = {group: np.array(slots, np.int64) for group, slots in listed.items()}
        groups |= {levels.group: levels.slots for levels in wide_levels(terms)}
        columns = {}
        for group, slots in groups.items():
            if 0 <= group < self.moments.slot_columns:
                slots = slots[slots < len(slot_term)]
                met, absent = slots[slot_term[slots] >= 0], slots[slot_term[slots] < 0]
                columns[group] = _Column(met, self.plain.share(self.plain.slot_term[met]), absent)
        return columns


class _Column(NamedTuple):
    """The slots of a categorical column."""

    met: np.ndarray
    shares: np.ndarray  # of the weight, at those
    absent: np.ndarray


def check_finite(*values: float | np.ndarray) -> None:
    """Of rows that were reweighed for a Newton step. Plain rows are scaled, and cannot overflow."""
    if not all(np.isfinite(value).all() for value in values):
        raise OutOfReach("the loss overflows, since some values are enormous; mend them, or name them with --na")


def _is_intercept(term: Term) -> bool:
    return term.position < 0


def _fewest_first(terms: list[Term]) -> list[str]:
    """The names, such that a lone term comes before the many levels that explain it."""
    counts = Counter(term.origin for term in terms)
    return [term.name for term in sorted(terms, key=lambda term: (counts[term.origin], term.kind == "slot"))]
