"""Intervals for a figure of many rows, where neighbouring rows may be alike.

To first order, a figure's error is the sum of its rows' influences. If the rows are independent, its variance is the
sum of their squares. If they are not, the sums over long batches of rows still nearly are.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

LEVEL = 0.95
_MOST_BATCHES = 40
_CLEARLY_LARGER = 0.1  # the chance that the batches of independent rows are taken for dependent


class BatchSums:
    """Sums over 20 to 40 batches of consecutive rows. The batches depend only on how many rows there have been."""

    def __init__(self, *shape: int) -> None:
        self.rows = 0
        self._length = 1
        self._sums = np.zeros((_MOST_BATCHES, *shape))

    @property
    def sums(self) -> np.ndarray:
        """Of each batch that has rows."""
        return self._sums[: math.ceil(self.rows / self._length)]

    def extend(self, rows: int) -> Iterator[tuple[np.ndarray, slice]]:
        """Take so many more rows. Gives each batch's sums to add to, with the part of the rows that belongs there."""
        start = self.rows
        self.rows += rows
        while self.rows > _MOST_BATCHES * self._length:
            self._join_pairs()
        for batch in range(start // self._length, len(self.sums)):
            offset = batch * self._length - start
            yield self._sums[batch], slice(max(offset, 0), offset + self._length)

    def _join_pairs(self) -> None:
        half = _MOST_BATCHES // 2
        self._sums[:half] = self._sums[0::2] + self._sums[1::2]
        self._sums[half:] = 0
        self._length *= 2


class Influence(NamedTuple):
    """The rows' influences on a figure, which add up to zero."""

    batches: np.ndarray  # their sum in each batch
    batch_weights: np.ndarray
    squares: float | None  # the sum of their squares, if it is known
    rows: int


class Estimate(NamedTuple):
    value: float
    low: float
    high: float
    errors: str  # "independent" or "batch means"


def estimate(value: float, influence: Influence) -> Estimate:
    """With Student's interval: by batch means if their variance is clearly the larger, and otherwise by rows."""
    from scipy import special

    rows, batches = influence.rows, len(influence.batches)
    if batches < 2 or not math.isfinite(value):
        return Estimate(value, math.nan, math.nan, "independent")
    shares = influence.batch_weights / influence.batch_weights.sum()
    # Influences are measured from their own mean, which takes this much of their variance.
    lost = float((shares**2).sum())
    variance = float((influence.batches**2).sum() / np.float64(1 - lost))
    freedom, errors = batches - 1, "batch means"
    if influence.squares is not None:
        row_variance = max(influence.squares, 0.0) * rows / (rows - 1)
        by_chance = special.chdtri(freedom, _CLEARLY_LARGER) / freedom
        if variance <= by_chance * row_variance:
            variance, freedom, errors = row_variance, rows - 1, "independent"
    half = float(special.stdtrit(freedom, (1 + LEVEL) / 2)) * math.sqrt(variance)
    return Estimate(value, value - half, value + half, errors)
