"""Rows that list only their non-zero terms."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class SparseRows:
    """Compressed rows: row i has the entries from `starts[i]` to `starts[i + 1]`. A slot that it lacks is zero."""

    starts: np.ndarray  # int64, from 0
    slots: np.ndarray  # int32
    values: np.ndarray  # float64

    @classmethod
    def of(cls, row_count: int, rows: np.ndarray, slots: np.ndarray, values: np.ndarray) -> "SparseRows":
        """From entries in order of their `rows`, less those that are zero, missing or without a slot."""
        kept = (slots >= 0) & (values != 0) & np.isfinite(values)
        starts = np.zeros(row_count + 1, np.int64)
        np.cumsum(np.bincount(rows[kept], minlength=row_count), out=starts[1:])
        return cls(starts, slots[kept].astype(np.int32, copy=False), values[kept].astype(np.float64, copy=False))

    @classmethod
    def empty(cls, row_count: int) -> "SparseRows":
        return cls(np.zeros(row_count + 1, np.int64), np.empty(0, np.int32), np.empty(0))

    @classmethod
    def stacked(cls, parts: Sequence["SparseRows"]) -> "SparseRows":
        return cls(
            _starts(np.concatenate([part.counts for part in parts])),
            np.concatenate([part.slots for part in parts]),
            np.concatenate([part.values for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def counts(self) -> np.ndarray:
        """Of each row's entries."""
        return np.diff(self.starts)

    @property
    def longest(self) -> int:
        return int(self.counts.max(initial=0))

    @property
    def rows(self) -> np.ndarray:
        """The row of each entry."""
        return np.repeat(np.arange(len(self)), self.counts)

    def take(self, rows: slice | np.ndarray) -> "SparseRows":
        firsts = self.starts[:-1][rows]
        counts = self.starts[1:][rows] - firsts
        starts = _starts(counts)
        entries = np.repeat(firsts - starts[:-1], counts) + np.arange(starts[-1])
        return SparseRows(starts, self.slots[entries], self.values[entries])

    def row(self, index: int) -> "SparseRows":
        """A copy of one row, made sooner than by `take`."""
        start, end = self.starts[index : index + 2].tolist()
        starts = np.array([0, end - start], np.int64)
        return SparseRows(starts, self.slots[start:end].copy(), self.values[start:end].copy())

    def dot(self, weights: np.ndarray) -> np.ndarray:
        """Each row times a weight for each slot. Slots beyond the weights add nothing."""
        known = self.slots < len(weights)
        return np.bincount(self.rows[known], weights[self.slots[known]] * self.values[known], len(self))

    def to_dense(self, width: int) -> np.ndarray:
        """A (rows, slots) matrix."""
        matrix = np.zeros((len(self), width))
        np.add.at(matrix, (self.rows, self.slots), self.values)
        return matrix


def _starts(counts: np.ndarray) -> np.ndarray:
    return np.concatenate([np.zeros(1, np.int64), np.cumsum(counts)])
