"""The elimination of absorbed levels from the normal equations.

Their block is a diagonal D, and B holds their sums with the other terms. Taking BᵗD⁻¹B from the other terms' block
leaves its Schur complement: the products of those terms' deviations from their means within each level.
"""

from typing import NamedTuple

import numpy as np

from streamreg.core.jit import inline, kernel
from streamreg.core.simd import floats_at, shift
from streamreg.exact import dd
from streamreg.exact.accumulate import CONSTANT


class LevelSums(NamedTuple):
    """B, as a selection from an accumulator's table."""

    table: np.ndarray
    rows: np.ndarray
    columns: np.ndarray
    filled: np.ndarray  # pairs of places among the columns: a dense term, and the indicator of its gaps
    fills: np.ndarray  # the value that stands in those gaps

    def weights(self) -> np.ndarray:
        return self.table[self.rows, 0, CONSTANT]

    def eliminate(self, matrix: np.ndarray, ridge: float = 0.0) -> np.ndarray:
        """Turn the matrix of the columns into the complement. Returns D⁻¹B, each level's means, shrunk by any ridge."""
        return _eliminate(*self, matrix, ridge)

    def substitute(self, factors: np.ndarray, ridge: float) -> np.ndarray:
        """D⁻¹B·factors. With minus the other weights and 1 for the target, these are the levels' weights."""
        return _substitute(*self, np.ascontiguousarray(factors), ridge)


@inline
def _gather(sums: np.ndarray, columns: np.ndarray, filled: np.ndarray, fills: np.ndarray, row: np.ndarray) -> None:
    for j in range(len(columns)):
        row[0, j], row[1, j] = sums[0, columns[j]], sums[1, columns[j]]
    for k in range(len(fills)):
        high, low = dd.times(row[0, filled[k, 1]], row[1, filled[k, 1]], fills[k], 0.0)
        dd.add_at(floats_at(row.ctypes.data), len(columns), filled[k, 0], high, low)


@kernel
def _eliminate(
    table: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    filled: np.ndarray,
    fills: np.ndarray,
    matrix: np.ndarray,
    ridge: float,
) -> np.ndarray:
    n = len(columns)
    means, row = np.zeros((len(rows), n)), np.empty((2, n))
    cells, of = floats_at(matrix.ctypes.data), floats_at(row.ctypes.data)
    for level in range(len(rows)):
        sums = table[rows[level]]
        pivot, pivot_low = dd.add(sums[0, CONSTANT], sums[1, CONSTANT], ridge, 0.0)
        _gather(sums, columns, filled, fills, row)
        for i in range(n if pivot else 0):
            if row[0, i]:
                mean, mean_low = dd.over(row[0, i], row[1, i], pivot, pivot_low)
                means[level, i] = mean
                dd.add_multiple(shift(cells, i * n + i), n * n, shift(of, i), n, n - i, -mean, -mean_low)
    for i in range(n):
        for j in range(i):
            matrix[0, i, j], matrix[1, i, j] = matrix[0, j, i], matrix[1, j, i]
    return means


@kernel
def _substitute(
    table: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    filled: np.ndarray,
    fills: np.ndarray,
    factors: np.ndarray,
    ridge: float,
) -> np.ndarray:
    out, row = np.zeros(len(rows)), np.empty((2, len(columns)))
    for level in range(len(rows)):
        sums = table[rows[level]]
        pivot, pivot_low = dd.add(sums[0, CONSTANT], sums[1, CONSTANT], ridge, 0.0)
        _gather(sums, columns, filled, fills, row)
        total, total_low = 0.0, 0.0
        for j in range(len(columns)):
            if row[0, j]:
                high, low = dd.times(row[0, j], row[1, j], factors[0, j], factors[1, j])
                total, total_low = dd.add(total, total_low, high, low)
        if pivot:
            out[level] = dd.over(total, total_low, pivot, pivot_low)[0]
    return out


def ridge_path(
    matrix: np.ndarray, levels: LevelSums, constant: int | None, ridges: list[np.ndarray], out: np.ndarray
) -> None:
    """A row of `out` for each of the `ridges`, which hold what a penalty adds to a level's diagonal and to the others'.

    `matrix` ends with the target. Centring is the step that needs the extra digits, so only that is in double-double.
    """
    centres = np.zeros(matrix.shape[1])
    if constant is not None:
        centres = matrix[0, constant] / matrix[0, constant, constant]
        centres[constant] = 0
    level_weights, means = levels.weights(), levels.eliminate(matrix)
    for term in np.flatnonzero(centres):
        dd.combine(matrix, term, constant, -centres[term])
    means -= centres
    for weights, ridge in zip(out, ridges, strict=True):
        kept = level_weights / (level_weights + ridge[0])
        products = matrix[0] + means.T @ (means * (kept * ridge[0])[:, None])
        inner = products[:-1, :-1]
        inner[np.diag_indices_from(inner)] += ridge[1:] + 1e-14 * np.abs(inner.diagonal())  # terms may be collinear
        others = np.linalg.solve(inner, products[:-1, -1])
        weights[: len(means)] = kept * (means @ np.append(-others, 1.0))
        if constant is not None:
            others[constant] += centres[-1] - centres[:-1] @ others
        weights[len(means) :] = others
