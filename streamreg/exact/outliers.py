"""Wild values in the numeric columns, found by quantiles so that one cannot hide another."""

from typing import NamedTuple

import numpy as np

from streamreg.core.block import Block
from streamreg.core.jit import kernel
from streamreg.core.simd import floats_at

_LEAST_ROWS = 10  # from which the quantiles can be told
_PROBED_ROWS, _TAIL = 256, 0.02
_DEVIATIONS_IN_RANGE = 4  # for most columns
_WILD = 30  # usual ranges beyond the usual range


@kernel
def _mark_beyond(addresses: np.ndarray, stride: int, least: np.ndarray, most: np.ndarray, marks: np.ndarray) -> None:
    for j in range(len(addresses)):
        column, low, high = floats_at(addresses[j]), least[j], most[j]
        for i in range(len(marks)):
            x = column[i * stride]
            marks[i] |= ((x < low) | (x > high)) & (abs(x) < np.inf)


class Ranges(NamedTuple):
    """Where nearly all of each column's values lie."""

    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, block: Block) -> "Ranges":
        step = len(block) // _PROBED_ROWS + 1
        values = np.array([column[::step] for column in block.dense])
        values[np.isinf(values)] = np.nan
        values.sort(axis=1)  # missing values come last
        present, columns = np.isfinite(values).sum(axis=1), np.arange(block.width)
        tails = np.maximum(present * _TAIL, 1).astype(int)
        tails[present < _LEAST_ROWS] = 0
        low, high = values[columns, tails], values[columns, present - 1 - tails]
        return cls(low, high)

    def wild_rows(self, block: Block) -> np.ndarray:
        """A mask. A column that is nearly constant has no range to judge by, and marks none."""
        is_wild = np.zeros(len(block), bool)
        with np.errstate(over="ignore"):
            reaches = _WILD * (self.high - self.low)
            reaches[reaches == 0] = np.inf
            least, most = self.low - reaches, self.high + reaches
        _mark_beyond(block.addresses[: len(least)], block.stride, least, most, is_wild)
        return is_wild

    def deflation(self, deviations: np.ndarray) -> float:
        """The least share that a column's usual spread is of its standard deviation, or 1 if none is inflated."""
        with np.errstate(all="ignore"):
            ratios = (self.high - self.low) / deviations[: len(self.low)]
        least = float(ratios[ratios > 0].min(initial=1.0))
        return 1.0 if least == 1 else max(least / _DEVIATIONS_IN_RANGE, 1e-100)
