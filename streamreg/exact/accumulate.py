"""The kernels behind `Accumulator`.

The sums are a packed lower triangle of double-double numbers. Its terms are the constant, the target, the
dense columns, and then the indicators in order of arrival. Each of the first kinds is stored divided by a
power of two, so that no unit overflows; an indicator shares the constant's. A sparse term is an indicator that
has a value.

The levels of one column may be absorbed. They never meet, so each needs only its products with the triangle's terms:
a row of `table`, whose axes are level, half and term. A level's square is its product with the constant.
"""

import math

import numpy as np

from streamreg.core.jit import helper, inline, kernel
from streamreg.core.simd import (
    WIDTH,
    Lanes,
    Pointer,
    floats_at,
    fma,
    if_less,
    lane,
    larger,
    load,
    magnitude,
    put,
    shift,
    splat,
    total,
)
from streamreg.exact import dd

CONSTANT, TARGET, DENSE = range(3)
LEAST_EXPONENT = -1000
FIRST_LEVEL = 1 << 20  # the number, as a term, of the table's first row
_ROWS = 512
_PITCH = _ROWS + WIDTH  # not a power of two, so that columns do not compete for cache sets
# A lane adds 64 products of values inside (-1, 1). Started here its sum stays within one binade, so each
# addition's rounding error can be had exactly with one more fused multiply-add. Its last place, 2⁻⁴⁴, is
# coarse enough for the eight lanes, up to 512 together, to add up without rounding too.
_ANCHOR = 384.0


@inline
def start(i: int) -> int:
    """Where row i of the packed triangle begins."""
    return i * (i + 1) // 2


@inline
def place(i: int, j: int) -> int:
    return start(max(i, j)) + min(i, j)


@inline
def _add_product(sums: np.ndarray, table: np.ndarray, i: int, j: int, high: float, low: float) -> None:
    """Add to the product of any two terms, if it is one that is kept."""
    later, earlier, pitch = max(i, j), min(i, j), table.shape[2]
    if later < FIRST_LEVEL:
        dd.add_at(floats_at(sums.ctypes.data), sums.shape[1], start(later) + earlier, high, low)
    elif earlier < pitch:
        dd.add_at(floats_at(table.ctypes.data), pitch, 2 * pitch * (later - FIRST_LEVEL) + earlier, high, low)


@inline
def _add_row(
    sums: np.ndarray, table: np.ndarray, term: int, row: Pointer, dense: int, count: int, x: float, x_low: float
) -> None:
    """Add x times the first `count` of a row's dense terms to their products with an indicator."""
    if term < FIRST_LEVEL:
        cells, low = shift(floats_at(sums.ctypes.data), start(term)), sums.shape[1]
    else:
        low = table.shape[2]
        cells = shift(floats_at(table.ctypes.data), 2 * low * (term - FIRST_LEVEL))
    dd.add_multiple(cells, low, row, dense, count, x, x_low)


@helper
def _rescale(sums: np.ndarray, table: np.ndarray, size: int, dense: int, term: int, factor: float) -> None:
    """Multiply one dense term by a power of two. The indicators follow the constant."""
    for k in range(size):
        if k == term or (term == CONSTANT and k >= dense):
            for j in range(size):
                for half in range(2):
                    sums[half, place(k, j)] *= factor * factor if j == k else factor
    first, end = (0, table.shape[2]) if term == CONSTANT else (term, min(term + 1, table.shape[2]))
    for level in range(len(table)):
        for j in range(first, end):
            both = term == CONSTANT and (j == CONSTANT or j >= dense)
            for half in range(2):
                table[level, half, j] *= factor * factor if both else factor


@inline
def _cover(sums: np.ndarray, table: np.ndarray, size: int, exponents: np.ndarray, term: int, exponent: int) -> None:
    if exponent > exponents[term]:
        if sums[0, place(term, term)]:
            _rescale(sums, table, size, len(exponents), term, math.ldexp(1.0, exponents[term] - exponent))
        exponents[term] = exponent


@inline
def _gather(column: Pointer, again: Pointer, r: int, other: Lanes, high: Lanes, low: Lanes) -> tuple[Lanes, Lanes]:
    """`again` is `column`, but the compiler cannot tell. A second read is cheaper than copying a register."""
    summed = fma(load(column, r), other, high)
    return summed, low + fma(load(again, r), other, high - summed)


@inline
def _flush(cells: Pointer, low: int, at: int, high: Lanes, rest: Lanes, factor: float) -> None:
    dd.add_at(cells, low, at, total(high - _ANCHOR) * factor, total(rest) * factor)


@inline
def _two_by_one(cells: Pointer, low: int, tile: Pointer, units: Pointer, rows: int, i: int, j: int, k: int) -> None:
    """Add the inner products of term k with terms i and j, which may be the same."""
    a, b, c = shift(tile, i * _PITCH), shift(tile, j * _PITCH), shift(tile, k * _PITCH)
    first = second = splat(_ANCHOR)
    first_low = second_low = splat(0.0)
    a_again, b_again = shift(a, rows >> 62), shift(b, rows >> 62)
    for pair in range((rows + 2 * WIDTH - 1) >> 4):
        for half in range(2):  # unrolled, the sums alternate between registers and need no copies
            r = (2 * pair + half) * WIDTH
            shared = load(c, r)
            first, first_low = _gather(a, a_again, r, shared, first, first_low)
            second, second_low = _gather(b, b_again, r, shared, second, second_low)
    _flush(cells, low, place(i, k), first, first_low, units[i] * units[k])
    if j != i:
        _flush(cells, low, place(j, k), second, second_low, units[j] * units[k])


@inline
def _copy(source: Pointer, stride: int, rows: int, roots: Pointer, to: Pointer) -> float:
    """Copy a column's stretch times the root weights, missing values as zeros. Returns the largest size."""
    whole = rows - rows % WIDTH if stride == 1 else 0
    for r in range(whole, rows):
        to[r] = source[r * stride]
    for r in range(rows, (rows + 2 * WIDTH - 1) >> 4 << 4):
        to[r] = 0.0
    top = splat(0.0)
    for r in range(0, rows, WIDTH):
        x = load(source if r < whole else to, r) * load(roots, r)
        x = if_less(magnitude(x), np.inf, x, 0.0)
        put(to, r, x)
        top = larger(magnitude(x), top)
    largest = 0.0
    for k in range(WIDTH):
        largest = max(largest, lane(top, k))
    return largest


@kernel
def accumulate(
    sums: np.ndarray,
    table: np.ndarray,
    size: int,
    exponents: np.ndarray,
    addresses: np.ndarray,
    stride: int,
    target: int,
    weights: int,
    length: int,
    gappy: np.ndarray,
    missing_term: np.ndarray,
    slots: np.ndarray,
    slot_term: np.ndarray,
    starts: np.ndarray,
    sparse_slots: np.ndarray,
    values: np.ndarray,
    full: bool,
) -> None:
    """Add a block's products. Unless `full`, only those that means and variances need.

    Both factors of a product are weighted by √w, so the sums stay those of a real matrix, if a slightly
    rounded one, and an ill-conditioned fit keeps its digits.
    """
    dense, low, cells = len(exponents), sums.shape[1], floats_at(sums.ctypes.data)
    memory = np.empty((dense + 2) * _PITCH + 3 * dense)
    roots = floats_at((memory.ctypes.data + 63) // 64 * 64)
    tile = shift(roots, _PITCH)
    units, row = shift(tile, dense * _PITCH), shift(tile, dense * _PITCH + dense)
    active = np.empty(len(gappy) + len(slots), np.int64)
    for j in range(dense):
        row[dense + j] = 0.0
    for first in range(0, length, _ROWS):
        rows = min(_ROWS, length - first)
        for r in range(_ROWS):
            roots[r] = 0.0 if r >= rows else math.sqrt(floats_at(weights)[first + r]) if weights else 1.0
        for j in range(dense):
            column = shift(tile, j * _PITCH)
            if j >= DENSE:
                largest = _copy(floats_at(addresses[j - DENSE] + 8 * first * stride), stride, rows, roots, column)
            elif j == TARGET:
                largest = _copy(floats_at(target + 8 * first), 1, rows, roots, column)
            else:
                units[0] = 1.0
                largest = _copy(units, 0, rows, roots, column)
            exponent = max(math.frexp(largest)[1], LEAST_EXPONENT) if largest else LEAST_EXPONENT
            _cover(sums, table, size, exponents, j, exponent)
            units[j], shrink = math.ldexp(1.0, exponent - exponents[j]), math.ldexp(1.0, -exponent)
            for r in range(0, rows, WIDTH):
                put(column, r, load(column, r) * shrink)

        if full:
            for panel in range(0, dense, 64):  # the panel stays in L2, the pair in L1
                for i in range(panel, dense, 2):
                    j = min(i + 1, dense - 1)
                    for k in range(panel, min(panel + 64, j + 1)):
                        _two_by_one(cells, low, tile, units, rows, max(i, k), j, k)
        else:
            for k in range(dense):
                _two_by_one(cells, low, tile, units, rows, CONSTANT, k, k)

        for r in range(rows if len(active) or len(values) else 0):
            count = 0
            for j in gappy:
                if not abs(floats_at(addresses[j])[(first + r) * stride]) < np.inf:
                    active[count] = missing_term[j]
                    count += 1
            for c in range(len(slots)):
                active[count] = slot_term[slots[c, first + r]]
                count += 1
            begin, end = (starts[first + r], starts[first + r + 1]) if len(values) else (0, 0)
            for j in range(dense if full and (count or end > begin) else 1):
                row[j] = tile[j * _PITCH + r] * units[j]
            weight, weight_low = dd.times(row[0], 0.0, row[0], 0.0)
            for a in range(count):
                _add_row(sums, table, active[a], row, dense, dense if full else 1, row[0], 0.0)
                for b in range(0 if full else a, a + 1):
                    _add_product(sums, table, active[a], active[b], weight, weight_low)
            for a in range(begin, end):
                term = slot_term[sparse_slots[a]]
                x, x_low = dd.times(row[0], 0.0, values[a], 0.0)
                _add_row(sums, table, term, row, dense, dense if full else 1, x, x_low)
                weighted, weighted_low = dd.times(x, x_low, row[0], 0.0)
                for b in range(count if full else 0):
                    _add_product(sums, table, term, active[b], weighted, weighted_low)
                for b in range(begin if full else a, a + 1):
                    other = slot_term[sparse_slots[b]]
                    repeats = 2.0 if other == term and b != a else 1.0  # a slot may be listed twice
                    product, product_low = dd.times(weighted, weighted_low, repeats * values[b], 0.0)
                    dd.add_at(cells, low, place(term, other), product, product_low)
    memory[0] = 0.0  # keeps the memory alive while the pointers into it are in use


@kernel
def new_slots(slots: np.ndarray, slot_term: np.ndarray) -> np.ndarray:
    """The slots that have no term yet, once each, in order of arrival."""
    found, count = np.empty(len(slots), np.int64), 0
    for slot in slots:
        if slot_term[slot] < 0:
            slot_term[slot], found[count] = 0, slot
            count += 1
    for slot in found[:count]:
        slot_term[slot] = -1
    return found[:count]


@kernel
def add_mapped(
    sums: np.ndarray,
    table: np.ndarray,
    size: int,
    exponents: np.ndarray,
    other: np.ndarray,
    other_table: np.ndarray,
    others: np.ndarray,
    terms: np.ndarray,
    levels: np.ndarray,
) -> None:
    """Add the sums `other`, with exponents `others`, whose terms and absorbed levels are `terms` and `levels` here."""
    factors = np.empty(len(terms))
    for i in range(len(terms)):
        if i < len(others):
            _cover(sums, table, size, exponents, terms[i], others[i])
            factors[i] = math.ldexp(1.0, others[i] - exponents[terms[i]])
        else:
            factors[i] = factors[CONSTANT]
    for i in range(len(terms)):
        for j in range(i + 1):
            if other[0, start(i) + j]:
                factor = factors[i] * factors[j]
                high, low = other[0, start(i) + j] * factor, other[1, start(i) + j] * factor
                _add_product(sums, table, terms[i], terms[j], high, low)
    for i in range(len(levels)):
        for j in range(min(len(terms), other_table.shape[2])):
            if other_table[i, 0, j]:
                factor = factors[CONSTANT] * factors[j]
                high, low = other_table[i, 0, j] * factor, other_table[i, 1, j] * factor
                _add_product(sums, table, levels[i], terms[j], high, low)
                if j == CONSTANT:
                    _add_product(sums, table, levels[i], levels[i], high, low)


@kernel
def discount(sums: np.ndarray, table: np.ndarray, size: int, factor: float) -> None:
    for i in range(start(size)):
        if sums[0, i]:
            sums[0, i], sums[1, i] = dd.times(sums[0, i], sums[1, i], factor, 0.0)
    for i in range(len(table)):
        for j in range(table.shape[2]):
            if table[i, 0, j]:
                table[i, 0, j], table[i, 1, j] = dd.times(table[i, 0, j], table[i, 1, j], factor, 0.0)


@kernel
def square(sums: np.ndarray, table: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """The symmetric matrix of these terms."""
    out = np.zeros((2, len(terms), len(terms)))
    for half in range(2):
        for i in range(len(terms)):
            for j in range(len(terms)):
                later, earlier = max(terms[i], terms[j]), min(terms[i], terms[j])
                if later < FIRST_LEVEL:
                    out[half, i, j] = sums[half, start(later) + earlier]
                elif earlier < table.shape[2] or earlier == later:
                    out[half, i, j] = table[later - FIRST_LEVEL, half, CONSTANT if earlier == later else earlier]
    return out


@inline
def _add_times(high: float, low: float, a: float, a_low: float, b: float) -> tuple[float, float]:
    product, product_low = dd.times(a, a_low, b, 0.0)
    return dd.add(high, low, product, product_low)


@kernel
def quadratic(sums: np.ndarray, table: np.ndarray, v: np.ndarray, of_levels: np.ndarray) -> float:
    """vᵗ(sums)v, where v goes on with `of_levels`. In float64 an offset would cancel all its digits."""
    result, result_low = 0.0, 0.0
    for i in range(len(v)):
        if v[i]:
            inner, inner_low = 0.0, 0.0
            for j in range(i + 1):
                if sums[0, start(i) + j]:
                    twice = v[j] if j == i else 2 * v[j]
                    inner, inner_low = _add_times(inner, inner_low, sums[0, start(i) + j], sums[1, start(i) + j], twice)
            result, result_low = _add_times(result, result_low, inner, inner_low, v[i])
    for i in range(len(of_levels)):
        if of_levels[i]:
            inner, inner_low = dd.times(table[i, 0, CONSTANT], table[i, 1, CONSTANT], of_levels[i], 0.0)
            for j in range(min(len(v), table.shape[2])):
                if table[i, 0, j]:
                    inner, inner_low = _add_times(inner, inner_low, table[i, 0, j], table[i, 1, j], 2 * v[j])
            result, result_low = _add_times(result, result_low, inner, inner_low, of_levels[i])
    return max(result, 0.0)


@kernel
def spreads(sums: np.ndarray, missing_term: np.ndarray) -> np.ndarray:
    """The mean and standard deviation of the target and each dense term, over the rows that have it."""
    out = np.zeros((2, 1 + len(missing_term)))
    for k in range(out.shape[1]):
        n, n_low = sums[0, 0], sums[1, 0]
        if k and missing_term[k - 1] >= 0:
            n, n_low = dd.add(n, n_low, -sums[0, start(missing_term[k - 1])], -sums[1, start(missing_term[k - 1])])
        if n > dd.NOISE * sums[0, 0]:
            first, second = start(k + 1), start(k + 1) + k + 1
            mean, mean_low = dd.over(sums[0, first], sums[1, first], n, n_low)
            high, low = dd.times(-mean, -mean_low, sums[0, first], sums[1, first])
            left = dd.add(sums[0, second], sums[1, second], high, low)[0]
            out[0, k], out[1, k] = mean, math.sqrt(left / n) if left > 4 * dd.NOISE * sums[0, second] else 0.0
    return out
