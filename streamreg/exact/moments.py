"""The accumulator as users meet it: rows go in as arrays, and each fit is a method."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike

from streamreg.core.arrays import column_names, to_block
from streamreg.core.block import Layout
from streamreg.core.errors import StreamregError
from streamreg.exact import solvers
from streamreg.exact.accumulator import Accumulator
from streamreg.exact.solution import Solution

if TYPE_CHECKING:
    import pandas as pd


class Moments(Accumulator):
    """XᵗX and Xᵗy: the sums that a linear model needs of its rows. The penalty is chosen when solving.

    Parameters
    ----------
    intercept
        Whether fits have one.
    standardize
        Whether penalties act on the columns at unit variance, or on the raw coefficients.

    Examples
    --------
    >>> moments = Moments().update([[1], [2], [3], [4], [5]], [2, 4, 5, 4, 5])
    >>> solution = moments.solve()
    >>> solution.intercept, solution.coef
    (2.2, {'x0': 0.6})
    """

    def __init__(self, intercept: bool = True, standardize: bool = True) -> None:
        super().__init__(intercept, standardize)

    def update(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Add rows.

        Parameters
        ----------
        X
            A matrix or data frame of numbers, in which NaN is a missing value.
        y
            The targets. A row without one is left out.
        sample_weight
            A weight of at least 0 for each row.
        """
        block = to_block(X, y, sample_weight, names=self.names, width=self.width if self.rows else None)
        usable = np.isfinite(block.target)
        if block.weights is not None:
            usable &= block.weights > 0
        self.add(block if usable.all() else block.take(usable))
        self.names = self.names or column_names(X)
        return self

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

    def solve(
        self,
        l1: float = 0.0,
        l2: float = 0.0,
        *,
        intercept: bool | None = None,
        standardize: bool | None = None,
    ) -> Solution:
        """Minimise ½·MSE + l1·‖w‖₁ + (l2/2)·‖w‖². A singular design gets the minimum-norm solution.

        Parameters
        ----------
        l1, l2
            The penalties.
        intercept, standardize
            For this fit, in place of those that the moments were made with.
        """
        return solvers.solve(self, l1, l2, intercept=intercept, standardize=standardize)

    def path(self, l1: Sequence[float] | float | None = None, l2: Sequence[float] | float = 0.0) -> "pd.DataFrame":
        """The fits along a list of `l1` or of `l2`, a row each. By default, the lasso's whole path."""
        return solvers.path_table(self, l1, l2)

    def constrained(self, *, l1_norm: float | None = None, l2_norm_squared: float | None = None) -> Solution:
        """The best fit with ‖w‖₁ ≤ `l1_norm`, or ‖w‖² ≤ `l2_norm_squared`. Its `l1` or `l2` is the matching penalty."""
        return solvers.constrained(self, l1_norm, l2_norm_squared)

    def best_subset(self, size: int) -> Solution:
        """The best fit with at most `size` terms, by branch and bound."""
        return solvers.best_subset(self, size)

    def posterior(self, sigma2: float, tau2: float) -> Solution:
        """The posterior under noise of variance `sigma2` and a prior of variance `tau2` on each weight."""
        return solvers.posterior(self, sigma2, tau2)

    def gradient_descent(self, lr: float, epochs: int = 1000, tol: float = 0.0) -> Solution:
        """a ← a + lr·Xᵗ(y − Xa) from zero on the raw columns, at most `epochs` times.

        It stops when the MSE changes by less than `tol`.
        """
        return solvers.gradient_descent(self, lr, epochs, tol)
