"""The normal equations of some terms, solved in double-double arithmetic."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from streamreg.core.errors import StreamregError
from streamreg.core.linear import Linear
from streamreg.core.terms import Term
from streamreg.exact import accumulate, dd, lasso
from streamreg.exact.accumulate import CONSTANT, TARGET
from streamreg.exact.accumulator import Accumulator

_LARGEST_RIDGE = 1e250  # leaves room for products, and still makes a weight 0
_NULL_TOLERANCE = 1e-9  # a smaller share of a null vector is rounding


@dataclass
class Fit:
    """Weights in a System's own units and order."""

    weights: np.ndarray
    rank: int
    root: np.ndarray | None = None  # rootᵗ·root is the inverse of the system's matrix
    collinear: list[str] = field(default_factory=list)
    residual: float | None = None  # the mean squared error, where the solve gives all its digits
    unidentified: list[int] = field(default_factory=list)  # the places of the terms that the rows do not determine


class Fill(NamedTuple):
    """A dense term whose missing values stand for its mean. `column` and `indicator` are places in a System."""

    column: int
    indicator: int
    mean: float


class Standardised(NamedTuple):
    """Of the penalised terms and, last, the target."""

    covariance: np.ndarray
    means: np.ndarray


class _Present(NamedTuple):
    terms: list[Term]
    indicator_of: dict[int, int]  # for each dense column with gaps, its indicator's row in the sums


class System:
    """The normal equations of an accumulator's terms.

    It works in the moments' stored units. `plain` holds the rows' own weights and spreads, where `moments`
    are reweighted for a Newton step. With `every_level`, no level is left out as the baseline.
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
        self.reported, self.indicator_of = _present(moments, every_level)

        self.idle: list[Term] = []  # constant columns, which have nothing to add to an intercept
        active = []
        for term in self.reported:
            if self.intercept and term.kind == "dense" and not deviations[term.position]:
                self.idle.append(term)
            else:
                active.append(term)
        self.terms: list[Term] = []
        self.constant: int | None = None  # the intercept's place among the terms
        self._order_for_elimination(active)
        self.size = len(self.terms)

        self.is_dense = np.array([term.kind == "dense" for term in self.terms], bool)
        self.positions = np.array([term.position for term in self.terms], np.int64)
        self._missing_places = self._places_of("missing")
        self._slot_places = self._places_of("slot")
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
        group_sizes = Counter(term.group for term in terms if term.group >= 0)
        largest = max(group_sizes, key=group_sizes.__getitem__, default=None)
        self.terms = [term for term in terms if term.group == largest]
        if self.intercept:
            self.constant = len(self.terms)
            self.terms.append(Term("intercept", "slot", -1))
        self.terms += [term for term in terms if term.group != largest]

    def _places_of(self, kind: str) -> np.ndarray:
        return np.flatnonzero([term.kind == kind and not _is_intercept(term) for term in self.terms])

    def _indices_in(self, moments: Accumulator) -> np.ndarray:
        """The rows in these moments' sums of the terms and, last, the target."""
        indices = [CONSTANT if _is_intercept(term) else moments.index(term) for term in self.terms]
        return np.array([*indices, TARGET])

    def _penalty_scales(self, deviations: np.ndarray, standardize: bool) -> np.ndarray:
        """The penalty acts on weight × scale, so the intercept's scale is 0."""
        scales = np.ones(self.size)
        if standardize:
            columns = self.positions[self.is_dense]
            spread = np.where(deviations > 0, deviations, np.abs(self.means))[columns]
            scales[self.is_dense] = np.where(spread > 0, spread, 1.0)
            sparse = np.flatnonzero([term.is_sparse for term in self.terms])
            spread = self.plain.sparse_deviations(self.plain.slot_term[self.positions[sparse]])
            scales[sparse] = np.where(spread > 0, spread, 1.0)
        scales = np.ldexp(scales, -self.units)
        if self.constant is not None:
            scales[self.constant] = 0
        return scales

    def _mean_fills(self) -> list[Fill]:
        """Missing values are stored as zeros. Filled with the mean, a column's offset cannot reach the penalty."""
        place_of = {int(index): place for place, index in enumerate(self.indices)}
        fills = []
        for place, term in enumerate(self.terms):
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
            matrix = accumulate.square(self.moments.sums, self.indices[order])
        else:
            indices = self._indices_in(of)[order]
            scaled_as = np.where(indices < len(of.exponents), indices, CONSTANT)  # indicators are as the constant
            shift = of.exponents[scaled_as] - self.moments.exponents[scaled_as]
            matrix = accumulate.square(of.sums, indices)
            matrix = np.ldexp(matrix, shift[:, None] + shift)
        row_of = {int(place): row for row, place in enumerate(order)}
        for fill in self.fills:
            dd.combine(matrix, row_of[fill.column], row_of[fill.indicator], fill.mean)
        return matrix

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
        size = self.size
        matrix = self.matrix()
        if chosen is not None:
            left_out = np.setdiff1d(np.flatnonzero(self.scales), chosen)
            matrix[:, left_out] = 0
            matrix[:, :, left_out] = 0
        dd.add_diagonal(matrix, self._ridge(l2))
        dd.eliminate(matrix, self.norms, size)

        pivots = matrix[0].diagonal().copy()
        weights = 0.0 - matrix[0, size, :size]  # a plain minus would give -0.0
        triangle = matrix[0, :size, :size]
        for j in range(size):  # in place: at the term limit, a copy is 134 MB
            triangle[j, j] = 1
            triangle[j, j + 1 :] = 0
        independent = pivots[:size] > 0
        root = triangle[independent]
        null_space = triangle[~independent].T
        del matrix, triangle
        root /= np.sqrt(pivots[:size][independent])[:, None]

        collinear = [term.name for term in self.idle]
        unidentified = []
        if null_space.size and chosen is None:
            as_reported = self.unfilled(null_space.T.copy()).T
            unidentified = np.flatnonzero(self._involved_in(as_reported)).tolist()
            collinear += _fewest_first([self.terms[k] for k in unidentified if k != self.constant])
            involved = self._involved_in(null_space)
            # Of all solutions, the one that ridge tends to as its penalty vanishes.
            projector = _projector(null_space[involved], self.scales[involved])
            weights[involved] -= projector @ weights[involved]
            root[:, involved] -= root[:, involved] @ projector.T
        with np.errstate(over="ignore"):
            residual = None if l2 else float(np.ldexp(pivots[size] / self.mass, 2 * self.target_unit))
        return Fit(weights, int(independent.sum()), root, collinear, residual, unidentified)

    def _ridge(self, l2: float) -> np.ndarray:
        """What the penalty adds to the diagonal."""
        if not l2:
            return np.zeros(self.size)
        with np.errstate(over="ignore"):
            return np.minimum(l2 * self.mass * self.scales**2, _LARGEST_RIDGE)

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
        indices = np.append(self.indices[:-1], CONSTANT)
        matrix = accumulate.square(self.moments.sums, indices)
        dd.eliminate(matrix, np.sqrt(matrix[0].diagonal()), self.size)
        return bool(matrix[0, -1, -1] == 0)

    def standardised(self) -> Standardised:
        """The covariances of the penalised terms and the target, in the penalty's units; and their means.

        Centring is the step that needs the extra digits, so float64 serves from here on.
        """
        penalised = np.flatnonzero(self.scales)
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
        covariance, means = self.standardised()
        scaled_l1s = np.ldexp(np.asarray(l1s, float), -self.target_unit)
        path = lasso.path(covariance, scaled_l1s, np.asarray(l2s, float))
        penalised = self.scales > 0
        weights = np.zeros((len(path), self.size))
        weights[:, penalised] = path / self.scales[penalised]
        if self.constant is not None:
            weights[:, self.constant] = means[-1] - weights[:, penalised] @ means[:-1]
        return weights

    def sizes(self, weights: np.ndarray) -> np.ndarray:
        """The weights as the penalty sees them."""
        return np.ldexp(weights * self.scales, self.target_unit)

    def weights_of(self, model: Linear) -> np.ndarray:
        """A model's weights in this system's units and order."""
        values = np.array([model.intercept if _is_intercept(term) else model[term] for term in self.terms])
        weights = np.ldexp(values, self.units - self.target_unit)
        for column, indicator, mean in self.fills:
            weights[indicator] -= mean * weights[column]
        return weights

    def unfilled(self, weights: np.ndarray) -> np.ndarray:
        """Rows of weights, changed in place to apply where a missing value is zero."""
        for column, indicator, mean in self.fills:
            weights[..., indicator] += mean * weights[..., column]
        return weights

    def linear(self, weights: np.ndarray) -> Linear:
        """The model that these weights stand for, in the data's units."""
        moments = self.moments
        with np.errstate(over="ignore"):
            values = np.ldexp(self.unfilled(weights.copy()), self.target_unit - self.units)
        intercept = 0.0 if self.constant is None else float(values[self.constant])
        dense = self._by_position(values, self.is_dense, moments.width)
        missing = self._by_position(values, self._missing_places, moments.width)
        slot = self._by_position(values, self._slot_places, len(moments.slot_term))

        # What the rows never had is taken to be average: a value that is missing, or a new level.
        complete = moments.missing_term < 0
        missing[complete] = (dense * self.means)[complete]
        unseen = np.zeros(moments.slot_columns)
        levels = [place for place in self._slot_places if self.terms[place].group >= 0]
        if levels:
            shares = self.plain.share(self.plain.slot_term[self.positions[levels]])
            np.add.at(unseen, [self.terms[place].group for place in levels], values[levels] * shares)
            for term in moments.terms:
                if term.group >= 0 and term.position < len(slot) and moments.slot_term[term.position] < 0:
                    slot[term.position] = unseen[term.group]
        return Linear(intercept, dense, missing, slot, unseen)

    def _by_position(self, values: np.ndarray, places: np.ndarray, length: int) -> np.ndarray:
        """The values of some terms, each at its column or slot."""
        array = np.zeros(length)
        array[self.positions[places]] = values[places]
        return array


def _is_intercept(term: Term) -> bool:
    return term.position < 0


def _fewest_first(terms: list[Term]) -> list[str]:
    """The names, such that a lone term comes before the many levels that explain it."""
    counts = Counter(term.origin for term in terms)
    return [term.name for term in sorted(terms, key=lambda term: (counts[term.origin], term.kind == "slot"))]


def _projector(null_space: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """The projection onto the null space that is orthogonal in the penalty's units."""
    basis, triangle = np.linalg.qr(null_space * scales[:, None])
    return null_space @ np.linalg.solve(triangle, basis.T * scales)


def _present(moments: Accumulator, every_level: bool) -> _Present:
    """The terms that rows have had."""
    terms: list[Term] = []
    indicator_of: dict[int, int] = {}
    first_indicator: dict[str, int] = {}  # by origin
    for term in moments.terms:
        index = moments.index(term)
        if index < 0 or (term.baseline and not every_level):
            continue
        if term.kind == "missing":
            first = first_indicator.setdefault(term.origin, index)
            if first != index and _mark_same_rows(moments, first, index):  # as those of x and x² do
                indicator_of[term.position] = first
                continue
            indicator_of[term.position] = index
        terms.append(term)
    return _Present(terms, indicator_of)


def _mark_same_rows(moments: Accumulator, first: int, second: int) -> bool:
    """Whether two indicators are equal, as far as the sums can tell."""
    share = moments.share(second)
    if moments.share(first) != share:
        return False
    return not moments.full or bool(moments.share(first, second) == share)
