"""The accumulator's kernels and the solver's, run for many groups in one call."""

import math

import numpy as np

from streamreg.core.jit import helper, inline, kernel
from streamreg.core.simd import WIDTH, Pointer, floats_at, load, prefetch, put, shift, splat
from streamreg.exact import accumulate, dd
from streamreg.exact.accumulate import DENSE, LEAST_EXPONENT, TARGET

HEADROOM = 4  # powers of two, or a young group's sums would be rescaled on most rows
_AHEAD = 4  # rows
_MOST_FETCHED = 256  # numbers; the processor finds a longer run by itself


@helper
def _make_room(sums: np.ndarray, table: np.ndarray, size: int, exponents: np.ndarray, term: int, x: float) -> None:
    accumulate._cover(sums, table, size, exponents, term, math.frexp(x)[1] + HEADROOM)


@inline
def _fetch(cells: Pointer, first: int, count: int) -> None:
    for k in range(0, min(count, _MOST_FETCHED) + WIDTH, WIDTH):
        prefetch(cells, first + k)


@kernel
def add_rows(
    sums: np.ndarray,
    table: np.ndarray,
    size: int,
    exponents: np.ndarray,
    rows: np.ndarray,
    shrinks: np.ndarray,
    addresses: np.ndarray,
    stride: int,
    targets: np.ndarray,
    roots: np.ndarray,
    counts: np.ndarray,
    groups: np.ndarray,
    gappy: np.ndarray,
    missing_term: np.ndarray,
    slots: np.ndarray,
    slot_term: np.ndarray,
) -> None:
    """`accumulate`, a row at a time. Its tiles pay only for dozens of rows, and a chunk may have one for each group."""
    dense, low = exponents.shape[1], sums.shape[2]
    pairs, pitch = accumulate.start(dense), accumulate.start(dense) + WIDTH
    memory, active = np.zeros(2 * dense + 2 * pitch + WIDTH), np.empty(len(gappy) + len(slots), np.int64)
    row, slab = floats_at(memory.ctypes.data), floats_at(sums.ctypes.data)
    products = shift(row, 2 * dense + WIDTH)
    for r in range(len(groups)):
        group = groups[r]
        if group < 0:
            continue
        coming = max(groups[min(r + _AHEAD, len(groups) - 1)], 0)  # waiting for memory would take most of the time
        _fetch(slab, 2 * low * coming, pairs)
        _fetch(slab, 2 * low * coming + low, pairs)
        _fetch(floats_at(exponents.ctypes.data), dense * coming, dense)
        prefetch(floats_at(rows.ctypes.data), coming)
        rows[group] += counts[r]
        for j in range(dense):
            x = floats_at(addresses[j - DENSE])[r * stride] if j >= DENSE else targets[r] if j == TARGET else 1.0
            x *= roots[r]
            x = x if abs(x) < np.inf else 0.0
            if abs(x) * shrinks[exponents[group, j] - LEAST_EXPONENT] >= 1:
                _make_room(sums[group], table, size, exponents[group], j, x)
            row[j] = x * shrinks[exponents[group, j] - LEAST_EXPONENT]
        cells = shift(slab, 2 * low * group)
        for j in range(dense):  # in whole vectors: what runs past a row of the triangle, the next overwrites
            for k in range(0, j + 1, WIDTH):
                high, rest = dd.times(splat(row[j]), 0.0, load(row, k), 0.0)
                put(products, accumulate.start(j) + k, high)
                put(products, pitch + accumulate.start(j) + k, rest)
        dd.add_multiple(cells, low, products, pitch, pairs, 1.0, 0.0)
        count = 0
        for j in gappy:
            if not abs(floats_at(addresses[j])[r * stride]) < np.inf:
                active[count] = missing_term[j]
                count += 1
        for c in range(len(slots)):
            active[count] = slot_term[slots[c, r]]
            count += 1
        weight, weight_low = dd.times(row[0], 0.0, row[0], 0.0)
        for a in range(count):
            dd.add_multiple(shift(cells, accumulate.start(active[a])), low, row, dense, dense, row[0], 0.0)
            for b in range(a + 1):
                dd.add_at(cells, low, accumulate.place(active[a], active[b]), weight, weight_low)
    memory[0] = 0.0  # keeps the memory alive while the pointer into it is in use


@kernel
def age(
    sums: np.ndarray,
    table: np.ndarray,
    size: int,
    rows: np.ndarray,
    groups: np.ndarray,
    half_life: float,
    remaining: np.ndarray,
) -> None:
    """Discount each group by its rows in a block, and find what remains of each of those by the block's end."""
    later = np.zeros(len(rows), np.int32)
    for r in range(len(groups) - 1, -1, -1):
        if groups[r] >= 0:
            remaining[r] = 2.0 ** (-later[groups[r]] / half_life)
            later[groups[r]] += 1
    for group in groups:
        if group >= 0 and later[group]:
            factor = 2.0 ** (-later[group] / half_life)
            accumulate.discount(sums[group], table, size, factor)
            rows[group] *= factor
            later[group] = 0


@kernel
def spreads(sums: np.ndarray, groups: np.ndarray, missing_term: np.ndarray) -> np.ndarray:
    out = np.empty((len(groups), 2, 1 + len(missing_term)))
    for k in range(len(groups)):
        own = accumulate.spreads(sums[groups[k]], missing_term)
        for j in range(out.shape[2]):
            out[k, 0, j], out[k, 1, j] = own[0, j], own[1, j]
    return out


@kernel
def quadratics(sums: np.ndarray, table: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    out, no_levels = np.empty(len(vectors)), np.empty(0)
    for group in range(len(vectors)):
        out[group] = accumulate.quadratic(sums[group], table, vectors[group], no_levels)
    return out


@kernel
def eliminated(
    sums: np.ndarray,
    table: np.ndarray,
    groups: np.ndarray,
    indices: np.ndarray,
    is_fitted: np.ndarray,
    filled: np.ndarray,
    indicators: np.ndarray,
    fills: np.ndarray,
    ridge: np.ndarray,
    norms: np.ndarray,
) -> np.ndarray:
    """The high parts of each group's matrix after `dd.eliminate`. The target is last."""
    n = len(indices)
    out = np.empty((len(groups), n, n))
    for k in range(len(groups)):
        matrix = accumulate.square(sums[groups[k]], table, indices)
        for f in range(len(filled)):
            if fills[k, f]:
                dd.combine(matrix, filled[f], indicators[f], fills[k, f])
        for i in range(n - 1):
            for j in range(0 if is_fitted[k, i] else n):
                matrix[0, i, j] = matrix[1, i, j] = matrix[0, j, i] = matrix[1, j, i] = 0.0
        dd.add_diagonal(matrix, ridge[k])
        dd.eliminate(matrix, norms[k], n - 1)
        for i in range(n):
            for j in range(n):
                out[k, i, j] = matrix[0, i, j]
    return out
