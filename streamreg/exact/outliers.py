"""Wild values in the numeric columns, found by quantiles so that one cannot hide another."""

from typing import NamedTuple

import numpy as np

from streamreg.core.block import Block

LEAST_ROWS = 100  # from which the quantiles can be told
_PROBED_ROWS, _TAIL = 256, 0.02
_WILD = 30  # usual ranges beyond the usual range


class Ranges(NamedTuple):
    """Where nearly all of each column's values lie: about 4 standard deviations, for most columns."""

    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, block: Block) -> "Ranges":
        step = len(block) // _PROBED_ROWS + 1
        values = np.array([column[::step] for column in block.dense])
        values[np.isinf(values)] = np.nan
        values.sort(axis=1)  # missing values come last
        present, columns = np.isfinite(values).sum(axis=1), np.arange(block.width)
        low, high = (values[columns, (present * share).astype(int)] for share in (_TAIL, 1 - _TAIL))
        return cls(low, high)

    def wild_rows(self, block: Block) -> np.ndarray:
        """A mask. A column that is nearly constant has no range to judge by, and marks none."""
        is_wild = np.zeros(len(block), bool)
        with np.errstate(over="ignore"):
            reaches = _WILD * (self.high - self.low)
            for j in np.flatnonzero(reaches > 0):
                column, least, most = block.dense[j], self.low[j] - reaches[j], self.high[j] + reaches[j]
                if np.fmin.reduce(column) < least or np.fmax.reduce(column) > most:
                    is_wild |= np.isfinite(column) & ((column < least) | (column > most))
        return is_wild

    def deflation(self, deviations: np.ndarray) -> float:
        """The least ratio of a range to its column's standard deviation, up to 1."""
        with np.errstate(all="ignore"):
            ratios = (self.high - self.low) / deviations[: len(self.low)]
        return float(np.clip(ratios[ratios > 0].min(initial=1.0), 1e-100, 1.0))
