"""The coordinates of a softmax fit: a row of weights for each class, on centred and scaled terms."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from streamreg.core import limits
from streamreg.core.block import Block, Layout
from streamreg.core.classwise import Classwise
from streamreg.core.linear import Linear
from streamreg.core.terms import Term
from streamreg.exact.absorption import NO_COLUMN
from streamreg.exact.accumulator import Accumulator, TooManyTerms

NEVER = -1000.0  # the intercept of a class that has no rows


class Columns(NamedTuple):
    """Some rows in a basis."""

    dense: np.ndarray  # by term and row: the constant, the numeric terms and the indicators of their gaps
    slots: Any  # a SciPy sparse matrix, by term and row

    def margins(self, weights: np.ndarray) -> np.ndarray:
        margins = weights[:, : len(self.dense)] @ self.dense
        if self.slots.shape[0]:
            margins += weights[:, len(self.dense) :] @ self.slots
        return margins

    def sums(self, values: np.ndarray) -> np.ndarray:
        """The inner product of each row of `values` with each term."""
        sums = values @ self.dense.T
        return np.hstack([sums, values @ self.slots.T]) if self.slots.shape[0] else sums

    def gram(self, weights: np.ndarray) -> np.ndarray:
        top = self.sums(self.dense * weights)
        corner = (self.slots.multiply(weights) @ self.slots.T).toarray()
        return np.vstack([top, np.hstack([top[:, len(top) :].T, corner])])

    def whole(self) -> np.ndarray:
        return np.vstack([self.dense, self.slots.toarray()])


@dataclass(eq=False)
class Basis:
    """Its terms are the constant, `numeric` columns with gaps at the centre, indicators of `gaps`, and `slots`."""

    classes: np.ndarray  # those that have rows, as a block's target knows them
    centres: np.ndarray  # of all dense columns, also those that are no term
    numeric: np.ndarray
    gaps: np.ndarray
    slots: np.ndarray
    scales: np.ndarray  # of each term
    slot_columns: int
    intercept: bool  # without one, the constant's weight stays 0
    standardize: bool
    terms: list[Term] = field(default_factory=list)  # that follow the constant, if they have names

    @classmethod
    def complete(cls, plain: Accumulator, classes: np.ndarray) -> "Basis":
        """Of all that the rows have had, which needs no names."""
        gaps, slots = np.flatnonzero(plain.missing_term >= 0), np.flatnonzero(plain.slot_term >= 0)
        return cls._of(plain, classes, np.arange(plain.width), gaps, slots)

    @classmethod
    def named(cls, plain: Accumulator, classes: np.ndarray, terms: Sequence[Term]) -> "Basis":
        kinds = [[term for term in terms if term.kind == kind] for kind in ("dense", "missing", "slot")]
        numeric, gaps, slots = (np.array([term.position for term in kind], np.int64) for kind in kinds)
        basis = cls._of(plain, classes, numeric, gaps, slots)
        basis.terms = [term for kind in kinds for term in kind]
        return basis

    @classmethod
    def _of(
        cls,
        plain: Accumulator,
        classes: np.ndarray,
        numeric: np.ndarray,
        gaps: np.ndarray,
        slots: np.ndarray,
    ) -> "Basis":
        check_size(len(numeric) + len(gaps) + len(slots), len(classes))
        means, deviations = plain.spreads()[:, 1:]
        slot_scales, is_sparse = np.ones(len(slots)), plain.slot_column[slots] == NO_COLUMN
        if is_sparse.any():
            slot_scales[is_sparse] = plain.sparse_deviations(plain.slot_term[slots[is_sparse]])
        spreads = np.where(deviations > 0, deviations, np.abs(means))[numeric]
        scales = np.concatenate([[1.0], spreads, np.ones(len(gaps)), slot_scales])
        centres = np.nan_to_num(means) if plain.intercept else np.zeros(plain.width)
        scales = np.where(scales > 0, scales, 1.0)
        return cls(
            classes, centres, numeric, gaps, slots, scales, plain.slot_columns, plain.intercept, plain.standardize
        )

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.classes), len(self.scales)

    @property
    def first_gap(self) -> int:
        return 1 + len(self.numeric)

    @property
    def first_slot(self) -> int:
        return self.first_gap + len(self.gaps)

    def penalty_scales(self) -> np.ndarray:
        """A penalty acts on weight × this."""
        scales = np.ones(len(self.scales)) if self.standardize else 1 / self.scales
        scales[0] = 0.0
        return scales

    def class_rows(self, targets: np.ndarray) -> np.ndarray:
        """The row of weights of each target's class."""
        order = np.argsort(self.classes)
        return order[np.searchsorted(self.classes, targets, sorter=order).clip(max=len(order) - 1)]

    def columns(self, block: Block) -> Columns:
        from scipy import sparse

        dense = np.ones((self.first_slot, len(block)))
        for place, column in enumerate(self.numeric.tolist(), 1):
            values = block.dense[column]
            dense[place] = np.where(np.isfinite(values), (values - self.centres[column]) / self.scales[place], 0.0)
        for place, column in enumerate(self.gaps.tolist(), self.first_gap):
            dense[place] = ~np.isfinite(block.dense[column])
        terms = block.sparse_rows()
        slots = np.concatenate([block.slots.ravel(), terms.slots])
        rows = np.concatenate([np.tile(np.arange(len(block)), len(block.slots)), terms.rows])
        values = np.concatenate([np.ones(block.slots.size), terms.values])
        place_of = np.full(max(slots.max(initial=0), self.slots.max(initial=0)) + 2, -1)  # the last is for "no slot"
        place_of[self.slots] = np.arange(len(self.slots))
        kept = place_of[slots] >= 0
        places = place_of[slots[kept]]
        entries = values[kept] / self.scales[self.first_slot + places], (places, rows[kept])
        return Columns(dense, sparse.csr_array(entries, shape=(len(self.slots), len(block))))

    def from_earlier(self, earlier: "Basis", layout: Layout) -> Any:
        """A sparse matrix that gives these terms from those of a complete basis, on the rows that it was made for."""
        from scipy import sparse

        matrix = sparse.dok_array((len(self.scales), len(earlier.scales)))
        gap_at = {column: place for place, column in enumerate(earlier.gaps.tolist(), earlier.first_gap)}
        slot_at = {slot: place for place, slot in enumerate(earlier.slots.tolist(), earlier.first_slot)}
        late_blanks, width = layout.blanks[earlier.slot_columns :], len(earlier.centres)
        matrix[0, 0] = 1.0
        for place, column in enumerate(self.numeric.tolist(), 1):
            if column < width:
                shift = (earlier.centres[column] - self.centres[column]) / self.scales[place]
                matrix[place, 0] = shift
                matrix[place, 1 + column] = earlier.scales[1 + column] / self.scales[place]
                if column in gap_at:
                    matrix[place, gap_at[column]] = -shift
            elif column in layout.zeroed:
                matrix[place, 0] = -self.centres[column] / self.scales[place]
        for place, column in enumerate(self.gaps.tolist(), self.first_gap):
            if column in gap_at:
                matrix[place, gap_at[column]] = 1.0
            elif column >= width and column not in layout.zeroed:
                matrix[place, 0] = 1.0
        for place, slot in enumerate(self.slots.tolist(), self.first_slot):
            if slot in slot_at:
                matrix[place, slot_at[slot]] = earlier.scales[slot_at[slot]] / self.scales[place]
            elif slot in late_blanks:
                matrix[place, 0] = 1.0
        return matrix.tocsr()

    def in_units(self, weights: np.ndarray, indicator_of: dict[int, int]) -> np.ndarray:
        """Rows of weights as coefficients of the raw terms, in which a missing value is 0.

        `indicator_of` has the place of the indicator that marks each column's gaps.
        """
        values = weights / self.scales
        shifts = values[:, 1 : self.first_gap] * self.centres[self.numeric]
        values[:, 0] -= shifts.sum(axis=1)
        for shift, column in zip(shifts.T, self.numeric.tolist(), strict=True):
            if column in indicator_of:
                values[:, indicator_of[column]] += shift
        return values

    def weights_of(self, model: Classwise) -> np.ndarray:
        """In a complete basis. Terms and classes that the model lacks get 0."""
        weights = np.zeros(self.shape)
        for row, index in zip(weights, self.classes.tolist(), strict=True):
            if index >= len(model.classes):
                continue
            linear = model.classes[index]
            dense, missing = (_at(values, self.numeric) for values in (linear.dense, linear.missing))
            shifts = dense * self.centres
            gaps = (missing - shifts)[self.gaps]
            row[:] = np.concatenate([[linear.intercept + shifts.sum()], dense, gaps, _at(linear.slot, self.slots)])
        return weights * self.scales

    def model(
        self,
        weights: np.ndarray,
        indicator_of: dict[int, int],
        plain: Accumulator,
        terms: Sequence[Term],
        class_count: int,
    ) -> Classwise:
        """What the rows never had is taken to be average: a gap, or a new level."""
        values, means = self.in_units(weights, indicator_of), np.nan_to_num(plain.spreads()[0, 1:])
        is_complete = ~np.isin(np.arange(plain.width), list(indicator_of))
        group_of = np.full(len(plain.slot_term), -1)
        for term in terms:
            if term.group >= 0 and term.position < len(group_of):
                group_of[term.position] = term.group
        levels = self.slots[group_of[self.slots] >= 0]
        shares = plain.share(plain.slot_term[levels])
        unmet = np.flatnonzero((group_of >= 0) & (plain.slot_term < 0))

        def linear(row: np.ndarray) -> Linear:
            dense, missing, slot = np.zeros(plain.width), np.zeros(plain.width), np.zeros(len(group_of))
            _, dense[self.numeric], missing[self.gaps], slot[self.slots] = np.split(
                row, [1, self.first_gap, self.first_slot]
            )
            missing[is_complete] = (dense * means)[is_complete]
            unseen = np.bincount(group_of[levels], slot[levels] * shares, plain.slot_columns).astype(float)
            slot[unmet] = unseen[group_of[unmet]]
            return Linear(float(row[0]), dense, missing, slot, unseen)

        rows = np.zeros((class_count, values.shape[1]))
        rows[:, 0] = NEVER
        rows[self.classes] = values
        return Classwise([linear(row) for row in rows])


def check_size(terms: int, classes: int) -> None:
    most = min(limits.TERMS, limits.CLASS_TERMS // classes)
    if terms > most:
        raise TooManyTerms(f"an exact fit of {classes:,} classes takes at most {most:,} terms")


def _at(values: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """0 beyond the end."""
    return np.append(values, 0.0)[np.minimum(positions, len(values))]
