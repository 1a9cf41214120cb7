"""The accumulator's kernels and the solver's, run for many groups in one call."""

import math

import numpy as np

from streamreg.core.grouping import by_group, fetch, fetch_row, run_end
from streamreg.core.jit import helper, inline, kernel
from streamreg.core.simd import WIDTH, Pointer, floats_at, int64s_at, load, prefetch, put, shift, splat
from streamreg.exact import accumulate, dd
from streamreg.exact.accumulate import CONSTANT, DENSE, LEAST_EXPONENT, TARGET

HEADROOM = 4  # powers of two, or a young group's sums would be rescaled on most rows
_AHEAD = 4  # rows
_TILE = 32  # rows of one group that are summed before they join its sums


@helper
def _make_room(sums: np.ndarray, table: np.ndarray, size: int, exponents: np.ndarray, term: int, x: float) -> None:
    accumulate._cover(sums, table, size, exponents, term, math.frexp(x)[1] + HEADROOM)


@inline
def _sum_products(tile: Pointer, pitch: int, rows: int, dense: int, products: Pointer, low: int) -> None:
    """Fill a triangle in whole vectors: what runs past one of its rows, the next overwrites."""
    for j in range(dense):
        for k in range(0, j + 1, WIDTH):
            high, rest = dd.times(splat(tile[j]), 0.0, load(tile, k), 0.0)
            for at in range(pitch, rows * pitch, pitch):
                product, product_rest = dd.times(splat(tile[at + j]), 0.0, load(tile, at + k), 0.0)
                summed = high + product
                taken = summed - high
                high, rest = summed, rest + (((high - (summed - taken)) + (product - taken)) + product_rest)
            put(products, accumulate.start(j) + k, high)
            put(products, low + accumulate.start(j) + k, rest)


@inline
def _add_indicators(cells: Pointer, low: int, row: Pointer, dense: int, active: Pointer, count: int) -> None:
    """The row is followed by as many zeros, which are its low parts."""
    weight, weight_low = dd.times(row[0], 0.0, row[0], 0.0)
    for a in range(count):
        dd.add_multiple(shift(cells, accumulate.start(active[a])), low, row, dense, dense, row[0], 0.0)
        for b in range(a + 1):
            dd.add_at(cells, low, accumulate.place(active[a], active[b]), weight, weight_low)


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
    """`accumulate`, group by group. Its own tiles pay only for dozens of rows, and a group may have just one."""
    dense, low = exponents.shape[1], sums.shape[2]
    pairs, pitch = accumulate.start(dense), (2 * dense // WIDTH + 1) * WIDTH
    memory, active = np.zeros(_TILE * pitch + 2 * (pairs + WIDTH)), np.empty(len(gappy) + len(slots), np.int64)
    tile, slab, columns = floats_at(memory.ctypes.data), floats_at(sums.ctypes.data), int64s_at(addresses.ctypes.data)
    products, order, end = shift(tile, _TILE * pitch), by_group(groups)[0], 0
    while end < len(order):
        start, end = end, run_end(groups, order, end, _TILE)
        group, next_group = groups[order[start]], groups[order[min(end, len(order) - 1)]]
        if group < 0:
            continue
        for part in range(2):  # waiting for memory would take most of the time
            fetch(shift(slab, (2 * next_group + part) * low), pairs, 0.0, 1.0)
        fetch(shift(floats_at(exponents.ctypes.data), dense * next_group), dense, 0.0, 1.0)
        for k in range(start, end):
            r, row, coming = order[k], shift(tile, (k - start) * pitch), order[min(k + _AHEAD, len(order) - 1)]
            fetch_row(columns, dense - DENSE, coming * stride)
            prefetch(floats_at(targets.ctypes.data), coming)
            prefetch(floats_at(roots.ctypes.data), coming)
            prefetch(floats_at(counts.ctypes.data), coming)
            rows[group] += counts[r]
            row[CONSTANT], row[TARGET] = roots[r], targets[r] * roots[r]
            for j in range(DENSE, dense):
                row[j] = floats_at(columns[j - DENSE])[r * stride] * row[CONSTANT]
        for j in range(dense):
            shrink = shrinks[exponents[group, j] - LEAST_EXPONENT]
            for at in range(j, (end - start) * pitch, pitch):
                if not abs(tile[at]) * shrink < 1:
                    if abs(tile[at]) < np.inf:
                        _make_room(sums[group], table, size, exponents[group], j, tile[at])
                        shrink = shrinks[exponents[group, j] - LEAST_EXPONENT]
                    else:
                        tile[at] = 0.0
            for at in range(j, (end - start) * pitch, pitch):
                tile[at] *= shrink
        cells = shift(slab, 2 * low * group)
        _sum_products(tile, pitch, end - start, dense, products, pairs + WIDTH)
        dd.add_multiple(cells, low, products, pairs + WIDTH, pairs, 1.0, 0.0)
        for k in range(start, end if len(active) else start):
            r, count = order[k], 0
            for j in gappy:
                if not abs(floats_at(columns[j])[r * stride]) < np.inf:
                    active[count] = missing_term[j]
                    count += 1
            for c in range(len(slots)):
                active[count] = slot_term[slots[c, r]]
                count += 1
            _add_indicators(cells, low, shift(tile, (k - start) * pitch), dense, int64s_at(active.ctypes.data), count)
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
