"""XᵗX and Xᵗy to about 28 digits, in memory that does not grow with the rows."""

import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from streamreg.core import limits
from streamreg.core.arrays import column_names, to_block
from streamreg.core.block import Block, Layout, address
from streamreg.core.errors import StreamregError
from streamreg.core.linear import Linear
from streamreg.core.state import Saved, require, shaped
from streamreg.core.terms import Term, dense_terms
from streamreg.exact import accumulate as kernels
from streamreg.exact import solvers
from streamreg.exact.accumulate import CONSTANT, DENSE, TARGET

if TYPE_CHECKING:
    import pandas as pd

    from streamreg.exact.solution import Solution


class TooManyTerms(StreamregError):
    pass


def _cells(size: Any) -> Any:
    return size * (size + 1) // 2


def _place(i: Any, j: Any) -> Any:
    return _cells(np.maximum(i, j)) + np.minimum(i, j)


def _grown(array: np.ndarray, length: int, fill: int) -> np.ndarray:
    return np.concatenate([array, np.full(max(length - len(array), 0), fill, np.int64)])


class Moments(Saved):
    """The sums that a linear model needs of its rows. The penalty is chosen when solving.

    >>> moments = Moments().update([[1], [2], [3], [4], [5]], [2, 4, 5, 4, 5])
    >>> solution = moments.solve()
    >>> solution.intercept, solution.coef
    (2.2, {'x0': 0.6})
    """

    _terms: list[Term] | None = None  # set by a Run, which knows the names of its levels

    def __init__(self, intercept: bool = True, standardize: bool = True, *, full: bool = True) -> None:
        self.intercept, self.standardize, self.full = intercept, standardize, full
        self.names: list[str] | None = None
        self.rows, self.log_weights = 0.0, 0.0
        self.size, self.slot_columns = DENSE, 0
        self.exponents = np.full(DENSE, kernels.LEAST_EXPONENT, np.int64)
        self.missing_term, self.slot_term = np.empty((2, 0), np.int64)  # -1 until one is needed
        self.sums = np.zeros((2, _cells(DENSE)))

    def __getstate__(self) -> dict[str, Any]:
        places = np.flatnonzero(self.sums[0, : _cells(self.size)] != 0)  # most pairs of levels never meet
        return super().__getstate__() | {"sums": [places, self.sums[:, places]]}

    def _restore(self) -> None:
        require(DENSE + self.width <= self.size <= DENSE + limits.TERMS)
        require(shaped(self.exponents, (DENSE + self.width,), np.int64))
        for terms in self.missing_term, self.slot_term:
            require(shaped(terms, (len(terms),), np.int64) and terms.max(initial=-1) < self.size)
        (places, values), self.sums = self.sums, np.zeros((2, _cells(self.size)))
        self.sums[:, places] = values

    def copy(self) -> Self:
        return copy.deepcopy(self).named(self._terms)

    def named(self, terms: list[Term] | None) -> Self:
        self._terms = terms
        return self

    @property
    def width(self) -> int:
        return len(self.missing_term)

    @property
    def weight(self) -> float:
        return float(np.ldexp(self.sums[0, 0], 2 * self.exponents[CONSTANT]))

    @property
    def units(self) -> np.ndarray:
        """What each dense term's stored values were divided by, as a power of two."""
        return np.where(self.exponents == kernels.LEAST_EXPONENT, 0, self.exponents - self.exponents[CONSTANT])

    @property
    def terms(self) -> list[Term]:
        if self._terms is not None:
            return self._terms
        slots = [Term(f"level{k}", "slot", k) for k in np.flatnonzero(self.slot_term >= 0).tolist()]
        return dense_terms(self.names or [f"x{j}" for j in range(self.width)]) + slots

    def index(self, term: Term) -> int:
        """A term's row in the sums, or -1 if no row has had it."""
        if term.kind == "dense":
            return DENSE + term.position if term.position < self.width else -1
        terms = self.missing_term if term.kind == "missing" else self.slot_term
        return int(terms[term.position]) if term.position < len(terms) else -1

    def share(self, i: Any, j: Any = CONSTANT) -> Any:
        """The share of the weight that falls on rows with both of these indicators."""
        return self.sums[0, _place(i, j)] / self.sums[0, 0]

    def spreads(self) -> np.ndarray:
        """Means and standard deviations (divisor n) of the target and then of each dense column."""
        return np.ldexp(kernels.spreads(self.sums, self.missing_term), self.units[TARGET:])

    def update(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add rows. NaN in X is a missing value; a row without a target or a weight is left out."""
        block = to_block(X, y, sample_weight, names=self.names, width=self.width if self.rows else None)
        usable = np.isfinite(block.target)
        if block.weights is not None:
            usable &= block.weights > 0
        self.add(block if usable.all() else block.take(usable))
        self.names = self.names or column_names(X)
        return self

    def add(self, block: Block) -> None:
        if not len(block):
            return
        self.extend(block.width, block.layout)
        gappy = np.flatnonzero(block.gaps)
        self._number(gappy, block.slots)
        kernels.accumulate(
            *(self.sums, self.size, self.exponents, block.addresses, block.stride),
            *(address(block.target), address(block.weights), len(block)),
            *(gappy, self.missing_term, block.slots, self.slot_term, self.full),
        )
        self.rows += len(block)
        if block.weights is not None:
            with np.errstate(divide="ignore"):
                self.log_weights += float(np.log(block.weights).sum())

    def _number(self, columns: np.ndarray, slots: np.ndarray) -> None:
        """Make sure that these columns' missing-value indicators, and these slots, have terms."""
        new, slot_term = columns[self.missing_term[columns] < 0], self.slot_term.copy()
        size = kernels.number_slots(slots, slot_term, self.size + len(new)) if len(slots) else self.size + len(new)
        _check(size)
        if _cells(size) > self.sums.shape[1]:
            sums, self.sums = self.sums, np.zeros((2, _cells(min(size + size // 16, DENSE + limits.TERMS))))
            self.sums[:, : sums.shape[1]] = sums
        self.missing_term[new] = self.size + np.arange(len(new))
        self.slot_term, self.size = slot_term, size

    def extend(self, width: int, layout: Layout) -> None:
        """Take on columns that have just appeared. All rows so far lacked them."""
        if layout.slot_count > len(self.slot_term):
            self.slot_term = _grown(self.slot_term, layout.slot_count, -1)
        late = [j for j in range(self.width, width) if j not in layout.zeroed]
        if more := width - self.width:
            _check(self.size + more)
            terms = np.arange(self.size)
            terms[DENSE + self.width :] += more
            for indicators in self.missing_term, self.slot_term:
                indicators[indicators >= 0] += more
            sums, exponents = self.sums, self.exponents
            self.size, self.missing_term = self.size + more, _grown(self.missing_term, width, -1)
            self.sums = np.zeros((2, _cells(self.size)))
            self.exponents = _grown(exponents, DENSE + width, kernels.LEAST_EXPONENT)
            if self.rows:
                kernels.add_mapped(self.sums, self.size, self.exponents, sums, exponents, terms)
        blanks = layout.blanks[self.slot_columns :]
        if self.rows and (late or blanks):
            self._number(np.array(late, np.int64), np.array([blanks], np.int32))
            for term in [*self.missing_term[late], *self.slot_term[blanks]]:
                self._copy_constant(term)
        self.slot_columns = len(layout.blanks)

    def merge(self, other: "Moments") -> Self:
        """Add the rows of `other`, exactly as if they had been added here."""
        if self._terms is not None or other._terms is not None:
            raise StreamregError("these moments belong to a run; join runs with streamreg.merge")
        if self.rows and other.rows and self.width != other.width:
            raise StreamregError(f"cannot merge moments of {self.width} and of {other.width} columns")
        columns = list(range(other.width))
        if self.names and other.names and self.names != other.names:
            if sorted(self.names) != sorted(other.names):
                raise StreamregError("cannot merge moments whose columns have other names")
            columns = [self.names.index(name) for name in other.names]
        self.names = self.names or other.names
        self.extend(max(self.width, other.width), Layout(len(other.slot_term), [0] * self.slot_columns))
        self.absorb(other.copy() if other is self else other, np.array(columns, np.int64))
        return self

    def absorb(self, other: "Moments", columns: np.ndarray, slots: np.ndarray | None = None) -> None:
        """Add `other`, whose dense columns and slots are `columns` and `slots` here."""
        if not other.rows:
            return
        gappy, present = np.flatnonzero(other.missing_term >= 0), np.flatnonzero(other.slot_term >= 0)
        here = present if slots is None else slots[present]
        self._number(columns[gappy], here.astype(np.int32)[None])
        terms = np.arange(other.size)
        terms[DENSE : DENSE + other.width] = DENSE + columns
        terms[other.missing_term[gappy]] = self.missing_term[columns[gappy]]
        terms[other.slot_term[present]] = self.slot_term[here]
        kernels.add_mapped(self.sums, self.size, self.exponents, other.sums, other.exponents, terms)
        self.rows += other.rows
        self.log_weights += other.log_weights
        self.slot_columns = max(self.slot_columns, other.slot_columns)

    def discount(self, factor: float) -> None:
        kernels.discount(self.sums, self.size, factor)
        self.rows *= factor

    def negate_target(self) -> None:
        others = np.delete(np.arange(self.size), TARGET)
        self.sums[:, _place(others, TARGET)] *= -1

    def complement_target(self) -> None:
        """Replace a target that has been all 0 by 1, or one that has been all 1 by 0."""
        ones = not self.sums[0, _place(TARGET, TARGET)]
        self._copy_constant(TARGET, float(ones))
        self.exponents[TARGET] = self.exponents[CONSTANT]

    def _copy_constant(self, term: int, factor: float = 1.0) -> None:
        everything = np.arange(self.size)
        self.sums[:, _place(everything, term)] = factor * self.sums[:, _cells(everything)]
        self.sums[:, _place(term, term)] = factor * self.sums[:, 0]

    def mse(self, *models: Linear) -> np.ndarray:
        """Each model's mean squared error over all rows, without a pass over them."""
        vectors, units = np.zeros((len(models), self.size)), self.units
        gappy, present = np.flatnonzero(self.missing_term >= 0), np.flatnonzero(self.slot_term >= 0)
        for vector, model in zip(vectors, models, strict=True):
            vector[CONSTANT] = model.intercept
            vector[DENSE : DENSE + self.width] = np.ldexp(model.dense[: self.width], units[DENSE:])
            vector[self.missing_term[gappy]] = model.missing[gappy]
            known = present[present < len(model.slot)]
            vector[self.slot_term[known]] = model.slot[known]
        with np.errstate(over="ignore"):
            vectors = np.ldexp(vectors, -units[TARGET])
            vectors[:, TARGET] = -1
            return np.ldexp(kernels.quadratic(self.sums, vectors) / self.sums[0, 0], 2 * units[TARGET])

    def solve(
        self,
        l1: float = 0.0,
        l2: float = 0.0,
        *,
        intercept: bool | None = None,
        standardize: bool | None = None,
    ) -> "Solution":
        """Minimise ½·MSE + l1·‖w‖₁ + (l2/2)·‖w‖². A singular design gets the minimum-norm solution."""
        return solvers.solve(self, l1, l2, intercept=intercept, standardize=standardize)

    def path(self, l1: Sequence[float] | float | None = None, l2: Sequence[float] | float = 0.0) -> "pd.DataFrame":
        """The fits along a list of `l1` or of `l2`, a row each. By default, the lasso's whole path."""
        return solvers.path_table(self, l1, l2)

    def constrained(self, *, l1_norm: float | None = None, l2_norm_squared: float | None = None) -> "Solution":
        """The best fit within a bound on ‖w‖₁ or ‖w‖². Its `l1` or `l2` is the penalty that gives it."""
        return solvers.constrained(self, l1_norm, l2_norm_squared)

    def best_subset(self, size: int) -> "Solution":
        """The best fit with at most `size` terms, by branch and bound."""
        return solvers.best_subset(self, size)

    def posterior(self, sigma2: float, tau2: float) -> "Solution":
        """The posterior under noise of variance `sigma2` and a prior of variance `tau2` on each weight."""
        return solvers.posterior(self, sigma2, tau2)

    def gradient_descent(self, lr: float, epochs: int = 1000, tol: float = 0.0) -> "Solution":
        """a ← a + lr·Xᵗ(y − Xa) from zero on the raw columns, until the MSE changes by less than `tol`."""
        return solvers.gradient_descent(self, lr, epochs, tol)


def _check(size: int) -> None:
    if size - DENSE > limits.TERMS:
        raise TooManyTerms(f"an exact fit takes at most {limits.TERMS:,} terms")
