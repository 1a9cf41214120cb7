"""The normal equations of some terms, solved in double-double arithmetic."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from streamreg.core.errors import StreamregError
from streamreg.core.linear import Linear
from streamreg.core.terms import Term
from streamreg.exact import accumulate, dd, lasso
from streamreg.exact.accumulate import CONSTANT, TARGET
from streamreg.exact.accumulator import Accumulator


@dataclass
class Fit:
    """Weights in a System's own units and order."""

    weights: np.ndarray
    rank: int
    root: np.ndarray | None = None  # rootᵗ·root is the inverse of the system's matrix
    collinear: list[str] = field(default_factory=list)
    residual: float | None = None  # the mean squared error, where the solve gives all its digits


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
        self.moments, self.plain = moments, plain or moments
        self.intercept = moments.intercept if intercept is None else intercept
        standardize = moments.standardize if standardize is None else standardize
        self.means, deviations = self.plain.spreads()[:, 1:]
        self.reported, self.indicator_of = _present(moments, every_level)
        # Beside an intercept, a constant column has nothing to add.
        self.idle = [t for t in self.reported if self.intercept and t.kind == "dense" and not deviations[t.position]]
        idle = {term.position for term in self.idle}
        terms = [t for t in self.reported if t.kind != "dense" or t.position not in idle]
        # Levels of one column never meet, so eliminating the largest such group first fills nothing in.
        largest = [group for group, _ in Counter(t.group for t in terms if t.group >= 0).most_common(1)]
        first = [term for term in terms if term.group in largest]
        self.constant = len(first) if self.intercept else None
        self.terms = first + [Term("intercept", "slot", -1)] * self.intercept
        self.terms += [term for term in terms if term.group not in largest]
        self.size = len(self.terms)

        self.is_dense = np.array([term.kind == "dense" for term in self.terms], bool)
        self.positions = np.array([term.position for term in self.terms], np.int64)
        self._kinds = {k: np.flatnonzero([t.kind == k and t.position >= 0 for t in self.terms]) for k in _KINDS}
        self.indices = np.array([*(moments.index(t) if t.position >= 0 else CONSTANT for t in self.terms), TARGET])
        self.units = np.zeros(self.size, np.int64)
        self.units[self.is_dense] = moments.units[self.indices[:-1][self.is_dense]]
        self.target_unit = int(moments.units[TARGET])
        self.mass = float(np.ldexp(self.plain.sums[0, 0], 2 * (self.plain.exponents[0] - moments.exponents[0])))
        self.norms = np.sqrt(moments.share(self.indices, self.indices) * moments.sums[0, 0])

        self.scales = np.ones(self.size)  # the penalty acts on weight × scale
        if standardize:
            columns = self.positions[self.is_dense]
            spread = np.where(deviations > 0, deviations, np.abs(self.means))[columns]
            self.scales[self.is_dense] = np.where(spread > 0, spread, 1.0)
        self.scales = np.ldexp(self.scales, -self.units)
        if self.constant is not None:
            self.scales[self.constant] = 0

        # Missing values are stored as zeros. Filled with the mean, a column's offset cannot reach the penalty.
        at = {int(index): k for k, index in enumerate(self.indices)}
        self.fills = [
            (
                k,
                at[self.indicator_of[term.position]],
                float(np.ldexp(self.means[term.position], -self.units[k])),
            )
            for k, term in enumerate(self.terms)
            if self.intercept and term.kind == "dense" and term.position in self.indicator_of
        ]

    def matrix(self, order: np.ndarray | None = None, of: Accumulator | None = None) -> np.ndarray:
        """The inner products of the terms and, last, the target; or of these places of them, in this order."""
        order = np.arange(self.size + 1) if order is None else order
        indices = self.indices
        if of is not None:
            indices = np.array([*(of.index(t) if t.position >= 0 else CONSTANT for t in self.terms), TARGET])
        matrix = accumulate.square((of or self.moments).sums, indices[order])
        if of is not None:  # into this system's units
            dense = np.where(indices < len(of.exponents), indices, CONSTANT)[order]
            shift = of.exponents[dense] - self.moments.exponents[dense]
            matrix = np.ldexp(matrix, shift[:, None] + shift)
        at = {int(k): i for i, k in enumerate(order)}
        for column, indicator, mean in self.fills:
            dd.combine(matrix, at[column], at[indicator], mean)
        return matrix

    def solve(self, l1: float, l2: float) -> Fit:
        if not l1:
            return self.eliminate(l2)
        weights = self.descend([l1], [l2])[0]
        return Fit(weights, int(np.count_nonzero(weights[self.scales > 0])) + self.intercept)

    def eliminate(self, l2: float, chosen: np.ndarray | None = None) -> Fit:
        """Ridge or least squares, on all terms or on those `chosen`."""
        p, matrix = self.size, self.matrix()
        if chosen is not None:
            left_out = np.setdiff1d(np.flatnonzero(self.scales), chosen)
            matrix[:, left_out] = matrix[:, :, left_out] = 0
        with np.errstate(over="ignore"):
            ridge = np.minimum(l2 * self.mass * self.scales**2, 1e250) if l2 else np.zeros(p)
        dd.add_diagonal(matrix, ridge)
        dd.eliminate(matrix, self.norms, p)
        pivots, weights = matrix[0].diagonal().copy(), 0.0 - matrix[0, p, :p]
        rows = matrix[0, :p, :p]
        for j in range(p):  # in place: at the term limit, a copy is 134 MB
            rows[j, j], rows[j, j + 1 :] = 1, 0
        free = pivots[:p] > 0
        root, null = rows[free], rows[~free].T
        del matrix, rows
        root /= np.sqrt(pivots[:p][free])[:, None]
        collinear = [term.name for term in self.idle]
        if null.size and chosen is None:
            sizes = np.abs(null) * np.where(self.norms[:p], self.norms[:p], 1)[:, None]
            involved = (sizes > 1e-9 * sizes.max(axis=0)).any(axis=1)
            collinear += [self.terms[k].name for k in np.flatnonzero(involved & (self.scales > 0))]
            # Of all solutions, the one that ridge tends to as its penalty vanishes.
            null, scales = null[involved], self.scales[involved]
            basis, triangle = np.linalg.qr(null * scales[:, None])
            project = null @ np.linalg.solve(triangle, basis.T * scales)
            weights[involved] -= project @ weights[involved]
            root[:, involved] -= root[:, involved] @ project.T
        with np.errstate(over="ignore"):
            residual = None if l2 else float(np.ldexp(pivots[p] / self.mass, 2 * self.target_unit))
        return Fit(weights, int(free.sum()), root, collinear, residual)

    def standardised(self) -> tuple[np.ndarray, np.ndarray]:
        """The covariances of the penalised terms and the target, in the penalty's units; and their means.

        Centring is the step that needs the extra digits, so float64 serves from here on.
        """
        penalised = np.flatnonzero(self.scales)
        order = np.array([*([] if self.constant is None else [self.constant]), *penalised, self.size], np.int64)
        matrix, lead = self.matrix(order), int(self.intercept)
        dd.eliminate(matrix, self.norms[order], lead)
        means = -matrix[0, lead:, 0] * lead
        upper = np.triu(matrix[0, lead:, lead:])
        del matrix
        scales = np.append(self.scales[penalised], 1.0) * np.sqrt(self.mass)
        upper /= scales
        upper /= scales[:, None]
        upper += np.triu(upper, 1).T
        return upper, means

    def descend(self, l1s: np.ndarray | list[float], l2s: np.ndarray | list[float]) -> np.ndarray:
        """The weights for each pair of penalties, a row each."""
        covariance, means = self.standardised()
        found = lasso.path(covariance, np.ldexp(np.asarray(l1s, float), -self.target_unit), np.asarray(l2s, float))
        weights, penalised = np.zeros((len(found), self.size)), self.scales > 0
        weights[:, penalised] = found / self.scales[penalised]
        if self.constant is not None:
            weights[:, self.constant] = means[-1] - weights[:, penalised] @ means[:-1]
        return weights

    def sizes(self, weights: np.ndarray) -> np.ndarray:
        """The weights as the penalty sees them."""
        return np.ldexp(weights * self.scales, self.target_unit)

    def weights_of(self, model: Linear) -> np.ndarray:
        values = np.array([model[term] if term.position >= 0 else model.intercept for term in self.terms])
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
        moments = self.moments
        with np.errstate(over="ignore"):
            values = np.ldexp(self.unfilled(weights.copy()), self.target_unit - self.units)
        dense, missing, slot = (
            np.zeros(moments.width),
            np.zeros(moments.width),
            np.zeros(len(moments.slot_term)),
        )
        for kind, array in zip(_KINDS, (dense, missing, slot), strict=True):
            array[self.positions[self._kinds[kind]]] = values[self._kinds[kind]]
        # What the rows never had is taken to be average: a value that is missing, or a new level.
        complete = moments.missing_term < 0
        missing[complete] = (dense * self.means)[complete]
        unseen, slots = np.zeros(moments.slot_columns), self._kinds["slot"]
        if len(slots) and self.terms[slots[0]].group >= 0:
            shares = self.plain.share(self.plain.slot_term[self.positions[slots]])
            np.add.at(unseen, [self.terms[k].group for k in slots], values[slots] * shares)
            for term in moments.terms:
                if term.kind == "slot" and term.position < len(slot) and moments.slot_term[term.position] < 0:
                    slot[term.position] = unseen[term.group]
        return Linear(0.0 if self.constant is None else float(values[self.constant]), dense, missing, slot, unseen)


_KINDS = ("dense", "missing", "slot")


def _present(moments: Accumulator, every_level: bool) -> tuple[list[Term], dict[int, int]]:
    """The terms that rows have had, and for each dense column with gaps the index of its indicator."""
    terms: list[Term] = []
    indicator_of: dict[int, int] = {}
    first: dict[str, int] = {}
    for term in moments.terms:
        index = moments.index(term)
        if index < 0 or (term.baseline and not every_level):
            continue
        if term.kind == "missing":  # x and x² lack the same rows, and share one indicator
            twin = first.setdefault(term.origin, index)
            same = moments.share(twin) == moments.share(index) and (
                not moments.full or moments.share(twin, index) == moments.share(index)
            )
            indicator_of[term.position] = twin if same else index
            if same and twin != index:
                continue
        terms.append(term)
    return terms, indicator_of
