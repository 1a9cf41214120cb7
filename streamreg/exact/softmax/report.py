"""A softmax fit as users see it: coefficients by class and term, with their errors."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from streamreg.core.arrays import to_block
from streamreg.core.classwise import INTERCEPT, Classes, class_term
from streamreg.core.errors import StreamregError
from streamreg.core.named import Names
from streamreg.core.terms import Term
from streamreg.exact.accumulator import Accumulator
from streamreg.exact.selection import present
from streamreg.exact.softmax.basis import Basis, check_size
from streamreg.exact.softmax.descent import Outcome, null_space, solve_positive
from streamreg.exact.solution import Solution
from streamreg.families import SOFTMAX, softmax

_RARE_SHARE = 0.1  # of a usual class's rows


@dataclass(eq=False, repr=False)
class SoftmaxSolution(Solution):
    """`coef` and `stderr` have keys such as "dog: weight" and "dog: (intercept)"."""

    classes: Any = None  # a `Classes`
    class_weights: Any = None  # of the rows of each, in order of arrival
    base: str | None = None  # the class that the coefficients are measured from, unless they are penalised

    @property
    def classes_(self) -> list[str]:
        """In sort order, as are the rows of `coef_` and `intercept_`, and the columns of `predict`."""
        return [self.classes.names[index] for index in self.classes.order]

    def _by_class(self) -> np.ndarray:
        """A row for each class, whose first entry is its intercept."""
        weights: Any = self.linear
        intercepts = [weights.classes[index].intercept for index in self.classes.order]
        has_rows = self.class_weights[self.classes.order] > 0
        listed = (has_rows & [label != self.base for label in self.classes_]).tolist()
        values = np.array(list(self.coef.values())).reshape(sum(listed), -1 if self.coef else 0)
        has_intercepts = class_term(self.classes_[listed.index(True)], INTERCEPT) in self.coef if any(listed) else False
        table = np.zeros((len(listed), values.shape[1] + (not has_intercepts)))
        table[:, 0], table[listed, 1:] = intercepts, values[:, int(has_intercepts) :]
        return table

    @property
    def coef_(self) -> np.ndarray:
        return self._by_class()[:, 1:]

    @property
    def intercept_(self) -> Any:
        return self._by_class()[:, 0]

    def only(self, names: Names) -> "SoftmaxSolution":
        terms = [INTERCEPT, *names]
        keys = [key for label in self.classes_ for term in terms if (key := class_term(label, term)) in self.coef]
        coef, stderr = ({key: values[key] for key in keys} for values in (self.coef, self.stderr))
        return replace(self, coef=coef, stderr=stderr, tabled=None)

    def rare_classes(self) -> list[str]:
        """Those with only a row or two among many, which may be slips."""
        rows = self.class_weights * (self.rows / self.class_weights.sum())
        is_rare = (rows > 0) & (rows < 2.5) & (rows < _RARE_SHARE * np.median(rows[rows > 0]))
        return [self.classes.names[index] for index in self.classes.order if is_rare[index]]

    def covariance(self) -> Any:
        raise StreamregError("a softmax fit keeps its standard errors, but not their covariance")

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The probability of each of `classes_`, for a matrix `X` of the numeric terms."""
        weights: Any = self.linear
        if len(weights.classes[0].slot):
            raise StreamregError("this fit has categorical terms; predict with its run")
        block = to_block(X, names=self.names, width=len(weights.classes[0].dense))
        return softmax.probabilities(weights.margins(block))[self.classes.order].T

    def summary(self) -> dict[str, Any]:
        return super().summary() | {"base": self.base}


class Reporter:
    """The basis in which a fit is reported. Without a penalty, it leaves out each column's first level."""

    def __init__(self, plain: Accumulator, classes: np.ndarray, l1: float, l2: float) -> None:
        self.plain, self.l1, self.l2 = plain, l1, l2
        check_size(int((plain.slot_term >= 0).sum()) - plain.slot_columns, len(classes))
        self.reported, indicator_of = present(plain, bool(l1 or l2))
        self.basis = Basis.named(plain, classes, self.reported)
        gaps = plain.missing_term[self.basis.gaps].tolist()
        self._indicator_of = {column: self.basis.first_gap + gaps.index(row) for column, row in indicator_of.items()}

    def start(self, class_weights: np.ndarray) -> np.ndarray:
        return base_rates(self.basis, class_weights)

    def model(self, weights: np.ndarray, class_count: int) -> Any:
        return self.basis.model(weights, self._indicator_of, self.plain, self.plain.terms, class_count)

    def solution(self, outcome: Outcome, loss: float, class_weights: np.ndarray, classes: Classes) -> SoftmaxSolution:
        """`loss` is the mean over the rows."""
        basis, plain, is_penalised = self.basis, self.plain, bool(self.l1 or self.l2)
        row_of = {index: row for row, index in enumerate(basis.classes.tolist())}
        listed = [index for index in classes.order if index in row_of]
        weights, base = outcome.weights.copy(), None
        errors, collinear = np.full(weights.shape, math.nan), []
        if is_penalised:
            weights[:, 0] -= basis.in_units(weights, self._indicator_of)[:, 0].mean() * basis.intercept
            rank = int(np.count_nonzero(weights[:, 1:])) + basis.intercept * (len(listed) - 1)
        else:
            base = listed.pop(0)
            weights -= weights[row_of[base]]
            null = null_space(outcome.expansion.gram, basis.intercept)
            rank = len(listed) * (len(basis.terms) + basis.intercept - null.shape[1])
            raw_null = np.abs(basis.in_units(null.T, self._indicator_of) * basis.scales)
            is_open = (raw_null > 1e-6 * np.abs(null).max(axis=0)[:, None]).any(axis=0)
            collinear = [term.name for term, is_free in zip(basis.terms, is_open[1:], strict=True) if is_free]
            if outcome.expansion.hessian.size and listed:
                errors = self._errors(outcome.expansion.hessian, null, row_of[base])
                errors[:, is_open] = math.nan
        values, places = basis.in_units(weights, self._indicator_of), self._places()
        cells = {
            class_term(classes.names[k], term): (row_of[k], place) for k in listed for term, place in places.items()
        }
        shares = class_weights / class_weights.sum()
        null_loss = -float(shares @ np.log(shares)) if basis.intercept or len(basis.slots) else math.log(len(shares))
        return SoftmaxSolution(
            linear=self.model(weights, len(classes.names)),
            intercept=math.nan,
            coef={name: float(values[cell]) for name, cell in cells.items()},
            stderr={name: float(errors[cell]) for name, cell in cells.items()},
            has_intercept=False,
            rows=plain.rows,
            rank=rank,
            loss=loss,
            r2=1 - loss / null_loss if null_loss > 0 else math.nan,
            family=SOFTMAX,
            l1=self.l1,
            l2=self.l2,
            log_likelihood=math.nan if is_penalised else -loss * plain.weight,
            collinear=collinear,
            classes=classes,
            class_weights=np.bincount(basis.classes, class_weights, len(classes.names)),
            base=None if base is None else classes.names[base],
        )

    def _places(self) -> dict[str, int]:
        """Of the terms, in the order of the table."""

        def key(term: Term) -> tuple[str, int]:
            return term.kind, term.position

        place_of = {key(term): place for place, term in enumerate(self.basis.terms, 1)}
        return ({INTERCEPT: 0} if self.basis.intercept else {}) | {t.name: place_of[key(t)] for t in self.reported}

    def _errors(self, hessian: np.ndarray, null: np.ndarray, base: int) -> np.ndarray:
        classes, terms = self.basis.shape
        is_free = np.ones((classes, terms), bool)
        is_free[base] = False
        is_free[:, 0] &= self.basis.intercept
        free = np.ix_(*[is_free.ravel()] * 2)
        information = (hessian + np.kron(np.eye(classes), null @ null.T * self.plain.weight))[free]
        covariance = np.zeros_like(hessian)
        covariance[free] = solve_positive(information, np.eye(len(information)))
        # Without the scales, whose squares may overflow.
        to_raw = self.basis.in_units(np.eye(terms), self._indicator_of) * self.basis.scales
        blocks = covariance.reshape(classes, terms, classes, terms)
        variances = np.array([np.sum(blocks[k, :, k] @ to_raw * to_raw, axis=0) for k in range(classes)])
        return np.sqrt(np.abs(variances)) / self.basis.scales


def base_rates(basis: Basis, class_weights: np.ndarray) -> np.ndarray:
    """The weights of the best constant."""
    weights = np.zeros(basis.shape)
    if basis.intercept:
        logs = np.log(class_weights)
        weights[:, 0] = logs - logs.mean()
    return weights
