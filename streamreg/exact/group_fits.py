"""Each group's exact fit, and whether it predicts for the group."""

from dataclasses import dataclass

import numpy as np

from streamreg.core.groupwise import Groupwise

_AMPLE_ROWS = 10  # for each term


@dataclass(eq=False)
class GroupFits:
    """Arrays go by group. The columns of `coef` and `stderr` are the intercept and then the `terms`."""

    weights: Groupwise
    terms: list[str]
    coef: np.ndarray  # NaN for a term that the group's rows lack, and 0 for its baseline
    stderr: np.ndarray
    rows: np.ndarray
    weight: np.ndarray  # of those rows together
    ranks: np.ndarray
    freedom: np.ndarray  # the rows less the effective number of terms
    loss: np.ndarray  # of its own fit, on its rows
    pooled_loss: np.ndarray  # of the pooled fit, on the same
    separation: np.ndarray

    @property
    def overall_loss(self) -> float:
        """Of each group's own fit, over all rows. The pooled fit stands in where there is none."""
        losses = np.where(np.isfinite(self.loss), self.loss, self.pooled_loss)
        has_rows = self.weight > 0
        return float(np.average(losses[has_rows], weights=self.weight[has_rows]))

    @np.errstate(all="ignore")
    def choose(self) -> None:
        """A group with few rows predicts by its own fit only if that should beat the pooled one on new rows.

        The factor on its loss is that of least squares on normal features (Tukey's and Hocking's Sₚ).
        """
        rows, freedom = self.rows, self.freedom
        expected_loss = self.loss * (rows / freedom) * ((rows - 1) / (freedom - 1))
        is_better = (freedom > 1) & (expected_loss < self.pooled_loss) & ~self.separation
        is_ample = rows >= _AMPLE_ROWS * np.maximum(rows - freedom, 1)
        self.weights.own[:] = (is_ample | is_better) & np.isfinite(self.loss)
