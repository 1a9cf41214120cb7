"""The sums of an accumulator for each group, in one slab. All groups number their terms alike."""

import copy
import math

import numpy as np

from streamreg.core import limits
from streamreg.core.block import Block, Layout
from streamreg.core.groupwise import Groupwise
from streamreg.exact import accumulate
from streamreg.exact.absorption import NO_COLUMN, TooManyTerms
from streamreg.exact.accumulate import CONSTANT, DENSE, LEAST_EXPONENT, TARGET
from streamreg.exact.accumulator import Accumulator, _padded, _place, _triangle_size
from streamreg.exact.groups import kernels

NO_TABLE = np.zeros((0, 2, 1))  # no column is absorbed
GREATEST_EXPONENT = 1024 + kernels.HEADROOM
_SHRINKS = np.ldexp(1.0, -np.arange(LEAST_EXPONENT, GREATEST_EXPONENT + 1))  # by exponent; quicker than ldexp


class GroupSums:
    """`sums`, `exponents` and `rows` are an `Accumulator`'s, with a first axis for the group, and spare room."""

    def __init__(self, intercept: bool, standardize: bool) -> None:
        self.intercept, self.standardize = intercept, standardize
        self.count, self.size, self.slot_columns = 0, DENSE, 0
        self.missing_term: np.ndarray = np.empty(0, np.int64)
        self.slot_term: np.ndarray = np.empty(0, np.int64)
        self.sums: np.ndarray = np.zeros((0, 2, _triangle_size(DENSE)))
        self.exponents: np.ndarray = np.zeros((0, DENSE), np.int64)
        self.rows: np.ndarray = np.zeros(0)

    def __len__(self) -> int:
        return self.count

    @property
    def width(self) -> int:
        return len(self.missing_term)

    def used_sums(self) -> np.ndarray:
        return self.sums[: self.count, :, : _triangle_size(self.size)]

    def emptied(self) -> "GroupSums":
        """With the same groups and terms, and no rows."""
        made = copy.copy(self)
        made.missing_term, made.slot_term = self.missing_term.copy(), self.slot_term.copy()
        made.sums, made.rows = np.zeros(self.used_sums().shape), np.zeros(self.count)
        made.exponents = np.full((self.count, DENSE + self.width), LEAST_EXPONENT)
        return made

    def add(self, block: Block, half_life: float | None = None) -> None:
        """A half-life is counted in each group's own rows."""
        if not len(block):
            return
        assert block.groups is not None
        self._extend(block.width, block.layout)
        incomplete = np.flatnonzero(block.gaps)
        arrivals = [accumulate.new_slots(slots, self.slot_term) for slots in block.slots]
        self._add_indicators(incomplete, np.concatenate([incomplete[:0], *arrivals]))
        self._reserve(max(self.count, int(block.groups.max()) + 1), self.size)
        weights, counts = block.row_weights(), np.ones(len(block))
        if half_life:
            kernels.age(self.sums, NO_TABLE, self.size, self.rows, block.groups, half_life, counts)
            weights = np.maximum(weights * counts, 1e-300)
        kernels.add_rows(
            *(self.sums, NO_TABLE, self.size, self.exponents, self.rows, _SHRINKS),
            *(block.addresses, block.stride, np.array(block.target), np.sqrt(weights), counts, np.array(block.groups)),
            *(incomplete, self.missing_term, block.slots, self.slot_term),
        )

    def _reserve(self, count: int, size: int) -> None:
        """Make room for so many groups and terms, and some more, so that each new one does not cost a copy."""
        cells = _triangle_size(size)
        if size > DENSE + limits.TERMS:
            raise TooManyTerms(f"with --by, an exact fit takes at most {limits.TERMS:,} terms")
        if count * cells > limits.GROUP_SUMS:
            raise TooManyTerms(
                f"an exact fit takes at most {limits.GROUP_SUMS // cells:,} groups of {size - DENSE:,} terms, "
                f"--by gives at least {count:,}"
            )
        room, _, cell_room = self.sums.shape
        if count > room or cells > cell_room:
            used = self.sums[: self.count, :, :cells]
            room = room if count <= room else count + count // 2
            self.sums = np.zeros((room, 2, max(_triangle_size(size + size // 32), cell_room)))
            self.sums[: len(used), :, : used.shape[2]] = used
            more = room - len(self.rows)
            self.exponents = np.pad(self.exponents, ((0, more), (0, 0)), constant_values=LEAST_EXPONENT)
            self.rows = np.pad(self.rows, (0, more))
        self.count, self.size = count, size

    def _add_indicators(self, columns: np.ndarray, slots: np.ndarray) -> None:
        columns, first = columns[self.missing_term[columns] < 0], self.size
        self._reserve(self.count, first + len(columns) + len(slots))
        self.missing_term[columns] = first + np.arange(len(columns))
        self.slot_term[slots] = first + len(columns) + np.arange(len(slots))

    def _extend(self, width: int, layout: Layout) -> None:
        """Take on columns that have just appeared. All rows so far lacked them."""
        if layout.slot_count > len(self.slot_term):
            self.slot_term = _padded(self.slot_term, layout.slot_count, -1)
        late_columns = np.array([j for j in range(self.width, width) if j not in layout.zeroed], np.int64)
        late_blanks = np.array(layout.blanks[self.slot_columns :], np.int64)
        self.slot_columns = len(layout.blanks)
        if width > self.width:
            self._widen(width - self.width)
        if self.count and len(late_columns) + len(late_blanks):
            self._add_indicators(late_columns, late_blanks)
            everything = np.arange(self.size)
            for term in [*self.missing_term[late_columns], *self.slot_term[late_blanks]]:
                self.sums[:, :, _place(everything, term)] = self.sums[:, :, _place(everything, CONSTANT)]
                self.sums[:, :, _place(term, term)] = self.sums[:, :, 0]

    def _widen(self, more: int) -> None:
        """Dense terms come before the indicators, so those move up."""
        old, terms = self.used_sums(), np.arange(self.size)
        terms[DENSE + self.width :] += more
        self._reserve(self.count, self.size + more)
        later, earlier = np.tril_indices(len(terms))
        self.sums = np.zeros(self.sums.shape)
        self.sums[: self.count, :, _place(terms[later], terms[earlier])] = old
        self.exponents = np.pad(self.exponents, ((0, 0), (0, more)), constant_values=LEAST_EXPONENT)
        for numbers in self.missing_term, self.slot_term:
            numbers[numbers >= 0] += more
        self.missing_term = _padded(self.missing_term, self.width + more, -1)

    def numbering(self) -> Accumulator:
        """An accumulator that has these terms' numbers, and none of their sums."""
        moments = Accumulator(self.intercept, self.standardize)
        moments.size, moments.slot_columns = self.size, self.slot_columns
        moments.missing_term, moments.slot_term = self.missing_term, self.slot_term
        moments.slot_column = np.full(len(self.slot_term), NO_COLUMN, np.int32)
        return moments

    def accumulator(self, group: int) -> Accumulator:
        """One group's, with only the indicators that its rows have had. It shares the slab, so it is only to read."""
        moments = self.numbering()
        moments.sums, moments.exponents, moments.rows = self.sums[group], self.exponents[group], float(self.rows[group])
        moments.log_weights = math.nan
        moments.missing_term, moments.slot_term = (
            np.where(moments.sums[0, _place(terms, CONSTANT)] > 0, terms, -1)
            for terms in (self.missing_term, self.slot_term)
        )
        return moments

    def units(self, groups: np.ndarray) -> np.ndarray:
        """`Accumulator.units` of these groups."""
        exponents = self.exponents[groups]
        return np.where(exponents == LEAST_EXPONENT, 0, exponents - exponents[:, :1])

    def weights(self) -> np.ndarray:
        """Of each group's rows together."""
        return np.ldexp(self.sums[: self.count, 0, 0], 2 * self.exponents[: self.count, CONSTANT])

    def spreads(self, groups: np.ndarray) -> np.ndarray:
        """`Accumulator.spreads` of these groups."""
        return np.ldexp(kernels.spreads(self.sums, groups, self.missing_term), self.units(groups)[:, None, TARGET:])

    @np.errstate(all="ignore")
    def mse(self, weights: Groupwise, are_pooled: np.ndarray | bool = False) -> np.ndarray:
        """Each group's, under its own weights, or under the pooled ones where it `are_pooled`."""
        groups = np.arange(self.count)
        units, vectors = self.units(groups), np.zeros((self.count, self.size))
        is_pooled, pooled = np.broadcast_to(are_pooled, self.count)[:, None], weights.pooled
        vectors[:, :1] = np.where(is_pooled, pooled.intercept, weights.intercepts[: self.count, None])
        for terms, table, of_all in (
            (DENSE + np.arange(self.width), weights.dense, pooled.dense),
            (self.missing_term, weights.missing, pooled.missing),
            (self.slot_term, weights.slot, pooled.slot),
        ):
            met = np.flatnonzero(terms[: len(of_all)] >= 0)
            vectors[:, terms[met]] = np.where(is_pooled, of_all[met], table[: self.count, met])
        vectors[:, DENSE : DENSE + self.width] = np.ldexp(vectors[:, DENSE : DENSE + self.width], units[:, DENSE:])
        np.ldexp(vectors, -units[:, TARGET, None], out=vectors)
        vectors[:, TARGET] = -1
        squares = kernels.quadratics(self.sums, NO_TABLE, vectors)
        return np.ldexp(squares / self.sums[: self.count, 0, 0], 2 * units[:, TARGET])
