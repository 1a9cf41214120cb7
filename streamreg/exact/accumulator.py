"""XᵗX and Xᵗy to about 28 digits, in memory that does not grow with the rows."""

import copy
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from streamreg.core import limits
from streamreg.core.block import Block, Layout, address
from streamreg.core.errors import StreamregError
from streamreg.core.linear import Linear
from streamreg.core.sparse import SparseRows
from streamreg.core.terms import Term, dense_terms
from streamreg.exact import accumulate as kernels
from streamreg.exact.accumulate import CONSTANT, DENSE, TARGET

T = TypeVar("T", bound="Accumulator")
Index = TypeVar("Index", int, np.ndarray)
_NO_SPARSE_TERMS = SparseRows.empty(0)


class TooManyTerms(StreamregError):
    pass


class SparseSums(NamedTuple):
    places: np.ndarray  # in the packed triangle
    values: np.ndarray


def _triangle_size(size: Index) -> Index:
    return size * (size + 1) // 2


def _place(i: int | np.ndarray, j: int | np.ndarray) -> np.ndarray:
    """Where the product of terms i and j is in the packed lower triangle."""
    row, column = np.maximum(i, j), np.minimum(i, j)
    return _triangle_size(row) + column


def _padded(array: np.ndarray, length: int, fill: int) -> np.ndarray:
    return np.concatenate([array, np.full(max(length - len(array), 0), fill, np.int64)])


class Accumulator:
    """The sums of products of the terms and the target. Unless `full`, only those that means and variances need.

    The terms are the constant, the target, the dense columns, and then indicators in order of arrival. `sums` is
    the packed lower triangle of their products, with the high and the low part of each double-double as its rows.
    """

    def __init__(self, intercept: bool = True, standardize: bool = True, *, full: bool = True) -> None:
        self.intercept = intercept
        self.standardize = standardize
        self.full = full
        self.names: list[str] | None = None  # of plain numeric columns,
        self._terms: list[Term] | None = None  # or of encoded ones
        self.rows = 0.0
        self.log_weights = 0.0
        self.size = DENSE  # the number of terms
        self.slot_columns = 0  # the number of categorical columns
        self.exponents = np.full(DENSE, kernels.LEAST_EXPONENT, np.int64)
        # The indicator term of each dense column's gaps, and of each slot; -1 until one is needed.
        self.missing_term: np.ndarray = np.empty(0, np.int64)
        self.slot_term: np.ndarray = np.empty(0, np.int64)
        self.sums = np.zeros((2, _triangle_size(DENSE)))

    def nonzero_sums(self) -> SparseSums:
        """Most pairs of levels never meet, so this is far less than the triangle."""
        places = np.flatnonzero(self.sums[0, : _triangle_size(self.size)] != 0)
        return SparseSums(places, self.sums[:, places])

    def set_sums(self, places: np.ndarray, values: np.ndarray) -> None:
        self.sums = np.zeros((2, _triangle_size(self.size)))
        self.sums[:, places] = values

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"sums": self.nonzero_sums()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.set_sums(*state["sums"])

    def copy(self) -> Self:
        return self.copy_as(type(self))

    def copy_as(self, kind: type[T]) -> T:
        made = kind.__new__(kind)
        made.__setstate__({name: copy.copy(value) for name, value in self.__getstate__().items()})
        return made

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
        names = self.names or [f"x{j}" for j in range(self.width)]
        return dense_terms(names) + slots

    def index(self, term: Term) -> int:
        """A term's row in the sums, or -1 if no row has had it."""
        if term.kind == "dense":
            return DENSE + term.position if term.position < self.width else -1
        terms = self.missing_term if term.kind == "missing" else self.slot_term
        return int(terms[term.position]) if term.position < len(terms) else -1

    def share(self, i: int | np.ndarray, j: int | np.ndarray = CONSTANT) -> np.ndarray:
        """The share of the weight that falls on rows with both of these indicators."""
        return self.sums[0, _place(i, j)] / self.sums[0, 0]

    def spreads(self) -> np.ndarray:
        """Means and standard deviations (divisor n) of the target and then of each dense column."""
        return np.ldexp(kernels.spreads(self.sums, self.missing_term), self.units[TARGET:])

    def sparse_deviations(self, terms: np.ndarray) -> np.ndarray:
        """The standard deviations of the sparse terms in these rows of the sums. A constant one gives its size."""
        squares = self.share(terms, terms)
        variances = squares - self.share(terms) ** 2
        return np.sqrt(np.where(variances > 1e-14 * squares, variances, squares))

    def add(self, block: Block) -> None:
        if not len(block):
            return
        self.extend(block.width, block.layout)
        incomplete = np.flatnonzero(block.gaps)
        sparse = _NO_SPARSE_TERMS if block.sparse is None else block.sparse
        self._add_indicators(incomplete, block.slots, sparse.slots[None])
        kernels.accumulate(
            self.sums,
            self.size,
            self.exponents,
            block.addresses,
            block.stride,
            address(block.target),
            address(block.weights),
            len(block),
            incomplete,
            self.missing_term,
            block.slots,
            self.slot_term,
            sparse.starts,
            sparse.slots,
            sparse.values,
            self.full,
        )
        self.rows += len(block)
        if block.weights is not None:
            with np.errstate(divide="ignore"):
                self.log_weights += float(np.log(block.weights).sum())

    def _add_indicators(self, columns: np.ndarray, *slot_tables: np.ndarray) -> None:
        """Make sure that these columns' missing-value indicators, and these slots, have terms."""
        new_columns = columns[self.missing_term[columns] < 0]
        size = self.size + len(new_columns)
        slot_term = self.slot_term.copy()  # nothing may change until the size is known to be allowed
        for slots in slot_tables:
            if slots.size:
                size = kernels.number_slots(slots, slot_term, size)
        _check_size(size)
        self._reserve(size)
        self.missing_term[new_columns] = self.size + np.arange(len(new_columns))
        self.slot_term = slot_term
        self.size = size

    def _reserve(self, size: int) -> None:
        """Make room for this many terms, and some more, so that each new level does not cost a copy."""
        old_sums = self.sums
        if _triangle_size(size) > old_sums.shape[1]:
            capacity = min(size + size // 16, DENSE + limits.TERMS)
            self.sums = np.zeros((2, _triangle_size(capacity)))
            self.sums[:, : old_sums.shape[1]] = old_sums

    def extend(self, width: int, layout: Layout) -> None:
        """Take on columns that have just appeared. All rows so far lacked them."""
        if layout.slot_count > len(self.slot_term):
            self.slot_term = _padded(self.slot_term, layout.slot_count, -1)
        late_columns = [j for j in range(self.width, width) if j not in layout.zeroed]
        late_blanks = layout.blanks[self.slot_columns :]
        if width != self.width:
            self._widen(width)
        if self.rows and (late_columns or late_blanks):
            self._add_indicators(np.array(late_columns, np.int64), np.array([late_blanks], np.int32))
            # These indicators were 1 on every row so far, as the constant was.
            for term in [*self.missing_term[late_columns], *self.slot_term[late_blanks]]:
                self._copy_constant(term)
        self.slot_columns = len(layout.blanks)

    def _widen(self, width: int) -> None:
        """Insert dense columns, which moves all indicators up."""
        added = width - self.width
        _check_size(self.size + added)
        new_index = np.arange(self.size)
        new_index[DENSE + self.width :] += added
        for indicators in self.missing_term, self.slot_term:
            indicators[indicators >= 0] += added
        old_sums, old_exponents = self.sums, self.exponents
        self.size += added
        self.missing_term = _padded(self.missing_term, width, -1)
        self.exponents = _padded(old_exponents, DENSE + width, kernels.LEAST_EXPONENT)
        self.sums = np.zeros((2, _triangle_size(self.size)))
        if self.rows:
            kernels.add_mapped(self.sums, self.size, self.exponents, old_sums, old_exponents, new_index)

    def absorb(self, other: "Accumulator", columns: np.ndarray, slots: np.ndarray | None = None) -> None:
        """Add `other`, whose dense columns and slots are `columns` and `slots` here."""
        if not other.rows:
            return
        incomplete = np.flatnonzero(other.missing_term >= 0)
        their_slots = np.flatnonzero(other.slot_term >= 0)
        our_slots = their_slots if slots is None else slots[their_slots]
        self._add_indicators(columns[incomplete], our_slots.astype(np.int32)[None])
        index_here = np.arange(other.size)
        index_here[DENSE : DENSE + other.width] = DENSE + columns
        index_here[other.missing_term[incomplete]] = self.missing_term[columns[incomplete]]
        index_here[other.slot_term[their_slots]] = self.slot_term[our_slots]
        kernels.add_mapped(self.sums, self.size, self.exponents, other.sums, other.exponents, index_here)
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
        was_zero = self.sums[0, _place(TARGET, TARGET)] == 0
        self._copy_constant(TARGET, 1.0 if was_zero else 0.0)
        self.exponents[TARGET] = self.exponents[CONSTANT]

    def _copy_constant(self, term: int, factor: float = 1.0) -> None:
        """Give a term the sums of a column that is `factor`, 0 or 1, on every row."""
        everything = np.arange(self.size)
        self.sums[:, _place(everything, term)] = factor * self.sums[:, _place(everything, CONSTANT)]
        self.sums[:, _place(term, term)] = factor * self.sums[:, 0]

    def mse(self, *models: Linear) -> np.ndarray:
        """Each model's mean squared error over all rows, without a pass over them."""
        units = self.units
        incomplete = np.flatnonzero(self.missing_term >= 0)
        present = np.flatnonzero(self.slot_term >= 0)
        # With -1 for the target, a model's weights v give its sum of squared errors as vᵗ·sums·v.
        vectors = np.zeros((len(models), self.size))
        for vector, model in zip(vectors, models, strict=True):
            vector[CONSTANT] = model.intercept
            vector[DENSE : DENSE + self.width] = np.ldexp(model.dense[: self.width], units[DENSE:])
            vector[self.missing_term[incomplete]] = model.missing[incomplete]
            known = present[present < len(model.slot)]
            vector[self.slot_term[known]] = model.slot[known]
        with np.errstate(over="ignore"):
            vectors = np.ldexp(vectors, -units[TARGET])
            vectors[:, TARGET] = -1
            squared_errors = kernels.quadratic(self.sums, vectors)
            return np.ldexp(squared_errors / self.sums[0, 0], 2 * units[TARGET])


def _check_size(size: int) -> None:
    if size - DENSE > limits.TERMS:
        raise TooManyTerms(f"an exact fit takes at most {limits.TERMS:,} terms")
