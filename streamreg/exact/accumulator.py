"""XᵗX and Xᵗy to about 28 digits, in memory that does not grow with the rows."""

import copy
from collections import Counter
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from streamreg.core import limits
from streamreg.core.block import Block, Layout, address
from streamreg.core.linear import Linear
from streamreg.core.named import Names
from streamreg.core.sparse import SparseRows
from streamreg.core.terms import LevelTerms, Term, Terms, dense_terms
from streamreg.exact import absorption
from streamreg.exact import accumulate as kernels
from streamreg.exact.absorption import NO_COLUMN
from streamreg.exact.absorption import TooManyTerms as TooManyTerms
from streamreg.exact.accumulate import CONSTANT, DENSE, FIRST_LEVEL, TARGET

T = TypeVar("T", bound="Accumulator")
Index = TypeVar("Index", int, np.ndarray)
_NO_SPARSE_TERMS = SparseRows.empty(0)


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
    return np.concatenate([array, np.full(max(length - len(array), 0), fill, array.dtype)])


class Accumulator:
    """The sums of products of the terms and the target. Unless `full`, only those that means and variances need.

    The terms are the constant, the target, the dense columns, and then indicators in order of arrival. `sums` is
    the packed lower triangle of their products, with the high and the low part of each double-double as its rows.
    The levels of the largest categorical column, if they are many, are absorbed: they are the rows of `table`, and the
    terms from `FIRST_LEVEL` on. A column goes by the slot of its "missing", which keeps its meaning in a merge.
    """

    def __init__(self, intercept: bool = True, standardize: bool = True, *, full: bool = True) -> None:
        self.intercept = intercept
        self.standardize = standardize
        self.full = full
        self.names: list[str] | None = None  # of plain numeric columns,
        self._terms: list[Term] | None = None  # or of encoded ones
        self.rows = 0.0
        self.log_weights = 0.0
        self.size = DENSE  # the number of terms in the triangle
        self.slot_columns = 0  # the number of categorical columns
        self.exponents = np.full(DENSE, kernels.LEAST_EXPONENT, np.int64)
        # The indicator term of each dense column's gaps, and of each slot; -1 until one is needed.
        self.missing_term: np.ndarray = np.empty(0, np.int64)
        self.slot_term: np.ndarray = np.empty(0, np.int64)
        self.slot_column: np.ndarray = np.empty(0, np.int32)  # of each slot that has a term
        self.level_counts: Counter[int] = Counter()  # by column
        self.absorbed_column = NO_COLUMN
        self.sums = np.zeros((2, _triangle_size(DENSE)))
        self.table = np.zeros((0, 2, 1))

    def nonzero_sums(self) -> SparseSums:
        """Most pairs of levels never meet, so this is far less than the triangle."""
        places = np.flatnonzero(self.sums[0, : _triangle_size(self.size)] != 0)
        return SparseSums(places, self.sums[:, places])

    def set_sums(self, places: np.ndarray, values: np.ndarray) -> None:
        self.sums = np.zeros((2, _triangle_size(self.size)))
        self.sums[:, places] = values

    def level_sums(self) -> np.ndarray:
        """The part of the table that is in use."""
        return self.table[: self.absorbed, :, : self._table_width(self.size)]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"sums": self.nonzero_sums(), "table": self.level_sums()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.set_sums(*state["sums"])
        self.table = np.require(self.table, requirements=["C", "W"])

    def copy(self) -> Self:
        return self.copy_as(type(self))

    def copy_as(self, kind: type[T]) -> T:
        made = kind.__new__(kind)
        made.__setstate__({name: copy.copy(value) for name, value in self.__getstate__().items()})
        return made

    def arranged_as(self, other: "Accumulator") -> "Accumulator":
        """These sums with the terms numbered as in `other`, which has all of them."""
        made = other.copy()
        made.sums[:], made.table[:], made.exponents[:] = 0, 0, kernels.LEAST_EXPONENT
        made.rows = made.log_weights = 0.0
        made.absorb(self, np.arange(self.width))
        return made

    def named(self, terms: list[Term] | None) -> Self:
        self._terms = terms
        return self

    @property
    def width(self) -> int:
        return len(self.missing_term)

    @property
    def absorbed(self) -> int:
        """The number of levels in the table."""
        return self.level_counts[self.absorbed_column]

    @property
    def term_count(self) -> int:
        return self.size + self.absorbed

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
        listed = np.flatnonzero((self.slot_term >= 0) & (self.slot_term < FIRST_LEVEL))
        slots = [Term(f"level{k}", "slot", k) for k in listed.tolist()]
        terms = Terms(dense_terms(self.names or [f"x{j}" for j in range(self.width)]) + slots)
        if self.absorbed:
            absorbed = np.flatnonzero(self.slot_term >= FIRST_LEVEL)
            no_names = Names.of([""]).take(np.zeros_like(absorbed))
            terms.wide.append(LevelTerms(no_names, absorbed, np.zeros(len(absorbed), bool), "", -1))
        return terms

    def indices(self, slots: np.ndarray) -> np.ndarray:
        """As `index`, for many slots."""
        return np.append(self.slot_term, -1).take(slots, mode="clip")

    def index(self, term: Term) -> int:
        """A term's row in the sums, or -1 if no row has had it."""
        if term.kind == "dense":
            return DENSE + term.position if term.position < self.width else -1
        terms = self.missing_term if term.kind == "missing" else self.slot_term
        return int(terms[term.position]) if term.position < len(terms) else -1

    def share(self, i: int | np.ndarray, j: int | np.ndarray = CONSTANT) -> np.ndarray:
        """The share of the weight that falls on rows with both of these indicators.

        An absorbed level can be paired only with the constant or itself.
        """
        is_absorbed = np.asarray(i) >= FIRST_LEVEL
        if not is_absorbed.any():
            return self.sums[0, _place(i, j)] / self.sums[0, 0]
        in_triangle = self.sums[0, np.where(is_absorbed, 0, _place(i, j))]
        in_table = self.table[np.where(is_absorbed, i - FIRST_LEVEL, 0), 0, CONSTANT]
        return np.where(is_absorbed, in_table, in_triangle) / self.sums[0, 0]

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
        arrivals = [kernels.new_slots(slots, self.slot_term) for slots in (*block.slots, sparse.slots)]
        slot_columns = np.repeat([*block.layout.blanks[: len(block.slots)], NO_COLUMN], list(map(len, arrivals)))
        self._add_indicators(incomplete, np.concatenate(arrivals), slot_columns)
        kernels.accumulate(
            self.sums,
            self.table,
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

    def _add_indicators(self, columns: np.ndarray, slots: np.ndarray, slot_columns: np.ndarray) -> None:
        """Give terms to these columns' gaps, where they have none, and to these new slots of these `slot_columns`."""
        new_columns = columns[self.missing_term[columns] < 0]
        if not len(new_columns) + len(slots):
            return
        counts = self.level_counts + absorption.count_levels(slot_columns)
        term_count = self.term_count + len(new_columns) + len(slots)
        # Nothing may change until the size is known to be allowed.
        column = absorption.choose(counts, term_count - DENSE, self.absorbed_column)
        if column != self.absorbed_column:
            self._rearrange(self.width, column)
        self._reserve(term_count - counts[column], counts[column])
        self.missing_term[new_columns] = self.size + np.arange(len(new_columns))
        self.size += len(new_columns)
        self.slot_column[slots] = slot_columns
        self._number(slots, self.absorbed)
        self.level_counts = counts

    def _number(self, slots: np.ndarray, table_rows: int) -> None:
        """Give these slots the next terms of the triangle, or the rows of the table after `table_rows`."""
        is_absorbed = (self.slot_column[slots] == self.absorbed_column) & (self.absorbed_column != NO_COLUMN)
        levels, others = slots[is_absorbed], slots[~is_absorbed]
        self.slot_term[levels] = FIRST_LEVEL + table_rows + np.arange(len(levels))
        self.slot_term[others] = self.size + np.arange(len(others))
        self.size += len(others)

    def _table_width(self, size: int) -> int:
        return size if self.full else 1

    def _reserve(self, size: int, levels: int) -> None:
        """Make room for so many terms and absorbed levels, and some more, so that each new one does not cost a copy."""
        old_sums, old_table = self.sums, self.table
        capacity = min(size + size // 16, DENSE + limits.TERMS)
        if _triangle_size(size) > old_sums.shape[1]:
            self.sums = np.zeros((2, _triangle_size(capacity)))
            self.sums[:, : old_sums.shape[1]] = old_sums
        if levels and (levels > len(old_table) or self._table_width(size) > old_table.shape[2]):
            used = old_table[: self.absorbed, :, : self.size]
            self.table = np.zeros((levels + levels // 4, 2, self._table_width(capacity)))
            self.table[: len(used), :, : used.shape[2]] = used

    def extend(self, width: int, layout: Layout) -> None:
        """Take on columns that have just appeared. All rows so far lacked them."""
        if layout.slot_count > len(self.slot_term):
            self.slot_term = _padded(self.slot_term, layout.slot_count, -1)
            self.slot_column = _padded(self.slot_column, layout.slot_count, NO_COLUMN)
        late_columns = [j for j in range(self.width, width) if j not in layout.zeroed]
        late_blanks = np.array(layout.blanks[self.slot_columns :], np.int64)
        if width != self.width:
            terms = self.term_count - DENSE + width - self.width
            self._rearrange(width, absorption.choose(self.level_counts, terms, self.absorbed_column))
        if self.rows and (late_columns or len(late_blanks)):
            new_blanks = late_blanks[self.slot_term[late_blanks] < 0]
            self._add_indicators(np.array(late_columns, np.int64), new_blanks, new_blanks)
            # These indicators were 1 on every row so far, as the constant was.
            for term in [*self.missing_term[late_columns], *self.slot_term[late_blanks]]:
                self._copy_constant(term)
        self.slot_columns = len(layout.blanks)

    def _rearrange(self, width: int, absorbed_column: int) -> None:
        """Number the terms anew, for more dense columns or another absorbed column."""
        old = Accumulator.__new__(Accumulator)
        vars(old).update(vars(self))
        incomplete, slots = np.flatnonzero(old.missing_term >= 0), np.flatnonzero(old.slot_term >= 0)
        self.absorbed_column = absorbed_column
        self.exponents = _padded(old.exponents, DENSE + width, kernels.LEAST_EXPONENT)
        self.missing_term, self.slot_term = np.full(width, -1, np.int64), old.slot_term.copy()
        self.missing_term[incomplete] = DENSE + width + np.arange(len(incomplete))
        self.size = DENSE + width + len(incomplete)
        self._number(slots, 0)
        self.sums = np.zeros((2, _triangle_size(self.size)))
        self.table = np.zeros((self.absorbed, 2, self._table_width(self.size)))
        if self.rows:
            self._add_mapped(old, np.arange(old.width), slots, slots)

    def absorb(self, other: "Accumulator", columns: np.ndarray, slots: np.ndarray | None = None) -> None:
        """Add `other`, whose dense columns and slots are `columns` and `slots` here."""
        if not other.rows:
            return
        their_slots = np.flatnonzero(other.slot_term >= 0)
        our_slots, slot_columns = their_slots, other.slot_column[their_slots]
        if slots is not None:
            our_slots = slots[their_slots]
            slot_columns = np.where(slot_columns == NO_COLUMN, NO_COLUMN, slots[slot_columns])
        is_new = self.slot_term[our_slots] < 0
        arrivals, first = np.unique(our_slots[is_new], return_index=True)  # two spellings may be one level here
        self._add_indicators(columns[other.missing_term >= 0], arrivals, slot_columns[is_new][first])
        self._add_mapped(other, columns, their_slots, our_slots)
        self.rows += other.rows
        self.log_weights += other.log_weights
        self.slot_columns = max(self.slot_columns, other.slot_columns)

    def _add_mapped(
        self, other: "Accumulator", columns: np.ndarray, their_slots: np.ndarray, our_slots: np.ndarray
    ) -> None:
        incomplete = np.flatnonzero(other.missing_term >= 0)
        here = np.arange(other.term_count)
        here[DENSE : DENSE + other.width] = DENSE + columns
        here[other.missing_term[incomplete]] = self.missing_term[columns[incomplete]]
        here[other._places(their_slots)] = self.slot_term[our_slots]
        theirs = other.sums, other.table, other.exponents
        kernels.add_mapped(self.sums, self.table, self.size, self.exponents, *theirs, *np.split(here, [other.size]))

    def _places(self, slots: np.ndarray) -> np.ndarray:
        """Where these slots are in a vector of the triangle's terms and then the absorbed levels."""
        terms = self.slot_term[slots]
        return np.where(terms >= FIRST_LEVEL, terms - FIRST_LEVEL + self.size, terms)

    def discount(self, factor: float) -> None:
        kernels.discount(self.sums, self.table, self.size, factor)
        self.rows *= factor

    def negate_target(self) -> None:
        others = np.delete(np.arange(self.size), TARGET)
        self.sums[:, _place(others, TARGET)] *= -1
        self.table[:, :, TARGET : TARGET + 1] *= -1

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
        self.table[:, :, term : term + 1] = factor * self.table[:, :, :1]  # no column, unless `full`

    def mse(self, *models: Linear) -> np.ndarray:
        """Each model's mean squared error over all rows, without a pass over them."""
        units = self.units
        incomplete = np.flatnonzero(self.missing_term >= 0)
        present = np.flatnonzero(self.slot_term >= 0)
        places = self._places(present)
        squared_errors = np.empty(len(models))
        for k, model in enumerate(models):
            # With -1 for the target, a model's weights v give its sum of squared errors as vᵗ·sums·v.
            vector = np.zeros(self.term_count)
            vector[CONSTANT] = model.intercept
            vector[DENSE : DENSE + self.width] = np.ldexp(model.dense[: self.width], units[DENSE:])
            vector[self.missing_term[incomplete]] = model.missing[incomplete]
            known = present.searchsorted(len(model.slot))
            vector[places[:known]] = model.slot[present[:known]]
            with np.errstate(over="ignore"):
                vector = np.ldexp(vector, -units[TARGET])
            vector[TARGET] = -1
            squared_errors[k] = kernels.quadratic(self.sums, self.table, vector[: self.size], vector[self.size :])
        with np.errstate(over="ignore"):
            return np.ldexp(squared_errors / self.sums[0, 0], 2 * units[TARGET])
