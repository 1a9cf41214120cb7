"""XᵗX and Xᵗy to about 28 digits, in memory that does not grow with the rows."""

import copy
from typing import Any, Self, TypeVar

import numpy as np

from streamreg.core import limits
from streamreg.core.block import Block, Layout, address
from streamreg.core.errors import StreamregError
from streamreg.core.linear import Linear
from streamreg.core.terms import Term, dense_terms
from streamreg.exact import accumulate as kernels
from streamreg.exact.accumulate import CONSTANT, DENSE, TARGET

T = TypeVar("T", bound="Accumulator")


class TooManyTerms(StreamregError):
    pass


def _cells(size: Any) -> Any:
    return size * (size + 1) // 2


def _place(i: Any, j: Any) -> Any:
    return _cells(np.maximum(i, j)) + np.minimum(i, j)


def _grown(array: np.ndarray, length: int, fill: int) -> np.ndarray:
    return np.concatenate([array, np.full(max(length - len(array), 0), fill, np.int64)])


class Accumulator:
    """The sums of products of the terms and the target. Unless `full`, only those that means and variances need."""

    def __init__(self, intercept: bool = True, standardize: bool = True, *, full: bool = True) -> None:
        self.intercept, self.standardize, self.full = intercept, standardize, full
        self.names: list[str] | None = None  # of plain numeric columns,
        self._terms: list[Term] | None = None  # or of encoded ones
        self.rows, self.log_weights = 0.0, 0.0
        self.size, self.slot_columns = DENSE, 0
        self.exponents = np.full(DENSE, kernels.LEAST_EXPONENT, np.int64)
        self.missing_term, self.slot_term = np.empty((2, 0), np.int64)  # -1 until one is needed
        self.sums = np.zeros((2, _cells(DENSE)))

    def nonzero_sums(self) -> tuple[np.ndarray, np.ndarray]:
        """Their places in the triangle, and their values. Most pairs of levels never meet, so this is far less."""
        places = np.flatnonzero(self.sums[0, : _cells(self.size)] != 0)
        return places, self.sums[:, places]

    def set_sums(self, places: np.ndarray, values: np.ndarray) -> None:
        self.sums = np.zeros((2, _cells(self.size)))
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
        vars(made).update({name: copy.copy(value) for name, value in self.__getstate__().items()})
        made.set_sums(*made.sums)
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

    def absorb(self, other: "Accumulator", columns: np.ndarray, slots: np.ndarray | None = None) -> None:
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


def _check(size: int) -> None:
    if size - DENSE > limits.TERMS:
        raise TooManyTerms(f"an exact fit takes at most {limits.TERMS:,} terms")
