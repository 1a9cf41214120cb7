"""Double-double arithmetic: a number is the unevaluated sum of a high and a low float64, about 32 digits.

An array of them has a leading axis of two.
"""

import math

import numpy as np

from streamreg.core.jit import inline, kernel
from streamreg.core.simd import WIDTH, Lanes, Pointer, floats_at, fma, get, minus, put, shift, splat

# The accumulator's error is near 1e-28 of a product's size, so a sum of squares below this is zero.
NOISE = 1e-26


@inline
def add(a: Lanes, a_low: Lanes, b: Lanes, b_low: Lanes) -> tuple[Lanes, Lanes]:
    high = a + b
    taken = high - a
    low = ((a - (high - taken)) + (b - taken)) + (a_low + b_low)
    result = high + low
    return result, low - (result - high)


@inline
def times(a: Lanes, a_low: Lanes, b: Lanes, b_low: Lanes) -> tuple[Lanes, Lanes]:
    high = a * b
    return high, fma(a, b_low, fma(a_low, b, fma(a, b, minus(high))))


@inline
def over(a: float, a_low: float, b: float, b_low: float) -> tuple[float, float]:
    first = a / b
    back, back_low = times(-first, 0.0, b, b_low)
    return add(first, 0.0, add(a, a_low, back, back_low)[0] / b, 0.0)


@inline
def add_at(to: Pointer, low: int, i: int, value: Lanes, value_low: Lanes) -> None:
    """Add to the number at `i`, whose low part lies `low` further on."""
    high, rest = add(get(to, i, value), get(to, low + i, value), value, value_low)
    put(to, i, high)
    put(to, low + i, rest)


@inline
def _add_some(to: Pointer, low: int, of: Pointer, of_low: int, i: int, c: Lanes, c_low: float) -> None:
    value, value_low = times(c, c_low, get(of, i, c), get(of, of_low + i, c))
    add_at(to, low, i, value, value_low)


@inline
def add_multiple(to: Pointer, low: int, of: Pointer, of_low: int, length: int, c: float, c_low: float) -> None:
    """to[:length] += c · of[:length]"""
    whole = length - length % WIDTH
    for i in range(0, whole, WIDTH):
        _add_some(to, low, of, of_low, i, splat(c), c_low)
    for i in range(whole, length):
        _add_some(to, low, of, of_low, i, c, c_low)


def widen(array: np.ndarray) -> np.ndarray:
    return np.stack([array, np.zeros_like(array)])


def transposed(matrix: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(matrix.transpose(0, 2, 1))


@kernel
def product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The matrix product. Zeros in `a` cost nothing."""
    rows, inner, columns = a.shape[1], a.shape[2], b.shape[2]
    out = np.zeros((2, rows, columns))
    to, of = floats_at(out.ctypes.data), floats_at(b.ctypes.data)
    for i in range(rows):
        for k in range(inner):
            if a[0, i, k]:
                row, other = shift(to, i * columns), shift(of, k * columns)
                add_multiple(row, rows * columns, other, inner * columns, columns, a[0, i, k], a[1, i, k])
    return out


@kernel
def combine(matrix: np.ndarray, target: int, source: int, factor: float) -> None:
    """In a symmetric matrix of inner products, add `factor` times one term to another."""
    n, cells = matrix.shape[1], floats_at(matrix.ctypes.data)
    add_multiple(shift(cells, target * n), n * n, shift(cells, source * n), n * n, n, factor, 0.0)
    for i in range(n):
        value, low = times(factor, 0.0, matrix[0, i, source], matrix[1, i, source])
        add_at(cells, n * n, i * n + target, value, low)


@kernel
def add_diagonal(matrix: np.ndarray, values: np.ndarray) -> None:
    n = matrix.shape[1]
    for i in range(len(values)):
        add_at(floats_at(matrix.ctypes.data), n * n, i * n + i, values[i], 0.0)


@kernel
def eliminate(matrix: np.ndarray, norms: np.ndarray, pivots: int) -> None:
    """Regress, in place, each term of a matrix of inner products on the first `pivots` terms before it.

    Afterwards, left of the diagonal, a row holds minus the coefficients; from the diagonal on, the inner
    products of what the regression left. A diagonal no larger than the noise of the terms that made it is
    set to zero: that term depends on earlier ones, and no later term is regressed on it.
    """
    n, cells = matrix.shape[1], floats_at(matrix.ctypes.data)
    for first in range(0, n, 16):  # a panel of rows at a time, so that each pivot row is fetched once for it
        end = min(first + 16, n)
        for j in range(first, end):
            for k in range(j):
                matrix[0, j, k] = matrix[1, j, k] = 0.0
        for k in range(end):
            if k >= first:
                made_of = norms[k]
                for i in range(k):
                    made_of += abs(matrix[0, k, i]) * norms[i]
                if math.sqrt(max(matrix[0, k, k], 0.0)) <= math.sqrt(NOISE) * made_of:
                    matrix[0, k, k] = matrix[1, k, k] = 0.0
            if k >= pivots or matrix[0, k, k] == 0:
                continue
            pivot, start = shift(cells, k * n), 0
            while start < k and pivot[start] == 0:
                start += 1
            for j in range(max(first, k + 1), end):
                if pivot[j]:
                    row = shift(cells, j * n)
                    c, c_low = over(-pivot[j], -pivot[n * n + j], pivot[k], pivot[n * n + k])
                    add_multiple(shift(row, start), n * n, shift(pivot, start), n * n, k - start, c, c_low)
                    row[k], row[n * n + k] = c, c_low
                    add_multiple(shift(row, j), n * n, shift(pivot, j), n * n, n - j, c, c_low)
