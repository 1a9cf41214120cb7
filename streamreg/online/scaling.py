"""Running standardisation, which makes a learner blind to units and offsets, and slow to trust outliers."""

import math

import numpy as np

from streamreg.core.jit import helper, inline
from streamreg.core.simd import (
    WIDTH,
    Lanes,
    Pointer,
    all_within,
    clamp,
    fma,
    larger,
    load,
    load_some,
    magnitude,
    never_inline,
    put,
    shift,
    splat,
    total,
)
from streamreg.online import fields as f

_TRIAL_ROWS = 32
_HUGE = 1e300
_LARGEST = float(np.finfo(np.float64).max)


@inline
def _scale(columns: Pointer, n: int, j: int, x: Lanes, squares: Lanes, excess: Lanes) -> tuple[Lanes, Lanes]:
    z = (x - load(columns, f.MEAN * n + j)) * load(columns, f.INVERSE * n + j)
    put(columns, f.Z * n + j, z)
    return fma(z, z, squares), larger(magnitude(z) - load(columns, f.GATE * n + j), excess)


@inline
def standardise(head: Pointer, columns: Pointer, n: int, width: int, x: Pointer) -> tuple[float, bool]:
    """Fill the field Z from a row. Gives ‖z‖², and whether every value was present and within its gate."""
    squares = excess = splat(0.0)
    whole = width & -WIDTH
    if head[f.GATED]:
        for j in range(0, whole, WIDTH):
            squares, excess = _scale(columns, n, j, load(x, j), squares, excess)
    else:
        for j in range(0, whole, WIDTH):
            z = load(x, j)
            put(columns, f.Z * n + j, z)
            squares = fma(z, z, squares)
    if whole < width:
        squares, excess = _scale(columns, n, whole, load_some(x, whole, width - whole), squares, excess)
    norm = total(squares)
    return norm, norm < np.inf and all_within(excess, splat(0.0))


@helper
def clip_and_flag(
    head: Pointer,
    columns: Pointer,
    n: int,
    width: int,
    x: Pointer,
    learning: bool,
    active: Pointer,
    amounts: Pointer,
    gaps: int,
    record_bytes: int,
) -> tuple[float, int]:
    """Clip or zero what `standardise` could not pass, and list the indicators of missing values as active.

    Gives ‖z‖² and the number of indicators.
    """
    never_inline()
    z, gate, terms, squares, gated = shift(columns, f.Z * n), shift(columns, f.GATE * n), 0, splat(0.0), head[f.SCALED]
    for j in range(0, width, WIDTH):
        if not all_within(load(z, j), load(gate, j)):
            for c in range(j, min(j + WIDTH, width)):
                if not abs(z[c]) <= gate[c]:
                    z[c] = _unusual(head, shift(columns, c), n, x[c], learning)
                    if z[c] != z[c]:
                        z[c] = 0.0
                        # Until a column has had a value, it might as well not exist.
                        if gate[c] >= 0 or columns[f.SD * n + c] > 0:
                            active[terms], amounts[terms] = gaps + c * record_bytes, 1.0
                            terms += 1
                    gated = gated or gate[c] < 0
        squares = fma(load(z, j), load(z, j), squares)
    head[f.GATED] = gated
    return total(squares), terms


@inline
def add_to_moments(columns: Pointer, n: int) -> None:
    for j in range(0, n, WIDTH):
        z = load(columns, f.Z * n + j)
        put(columns, f.SUM * n + j, load(columns, f.SUM * n + j) + z)
        put(columns, f.SQUARES * n + j, fma(z, z, load(columns, f.SQUARES * n + j)))


@inline
def penalty_unit(head: Pointer, column: Pointer, n: int) -> float:
    """What the penalty sees of a unit weight on z. Without an intercept, z is scaled but not centred."""
    if head[f.RAW_PENALTY]:
        return min(column[f.INVERSE * n], 1e100)
    variance = 1 - (column[f.CENTRE * n] * column[f.INVERSE * n]) ** 2
    return math.sqrt(variance) if variance > 1e-12 else 1.0


@inline
def _unusual(head: Pointer, column: Pointer, n: int, x: float, learning: bool) -> float:
    """The standardised value of an x that failed its column's gate, or NaN if x is missing.

    `column` points at the column's first field, and its fields lie `n` apart.
    """
    if not abs(x) < np.inf:
        column[f.ABSENT * n] += learning
        return np.nan
    if not learning:  # a prediction on request is linear: nothing is clipped
        return clamp((x - column[f.MEAN * n]) * column[f.INVERSE * n], _HUGE)
    if not head[f.SCALED]:
        column[f.GATE * n] = _LARGEST
        return x
    seen = column[f.COUNT * n] + head[f.ROWS] - head[f.REFRESHED] - column[f.ABSENT * n]
    if column[f.SD * n] == 0:
        if seen == 0 and head[f.INTERCEPT]:
            column[f.MEAN * n] = x
        column[f.GATE * n] = 0.0
        distance = min(abs(x - column[f.MEAN * n]), _HUGE)
        if distance < 1 / _HUGE:
            return 0.0
        column[f.SD * n] = distance / math.sqrt(seen + 1)
        column[f.INVERSE * n] = 1 / column[f.SD * n]
        column[f.TRIAL * n], column[f.LOW * n], column[f.HIGH * n] = _TRIAL_ROWS, np.inf, -np.inf
    elif column[f.TRIAL * n] > 1:
        column[f.TRIAL * n] -= 1
        column[f.LOW * n], column[f.HIGH * n] = min(column[f.LOW * n], x), max(column[f.HIGH * n], x)
    z, bound = (x - column[f.MEAN * n]) * column[f.INVERSE * n], column[f.BOUND * n]
    # A value that recurs is no outlier, so each one past the bound widens it.
    column[f.BOUND * n] = max(bound, min(abs(z), 1.5 * bound))
    column[f.GATE * n] = -1.0 if column[f.TRIAL * n] > 1 else column[f.BOUND * n]
    return clamp(z, bound)


@inline
def absorb(head: Pointer, column: Pointer, n: int) -> tuple[float, float]:
    """Fold the rows since the last refresh into a column's mean and deviation.

    Returns how far the mean moved and the new deviation, both in units of the old deviation.
    """
    before = column[f.COUNT * n]
    seen = before + head[f.ROWS] - head[f.REFRESHED] - column[f.ABSENT * n]
    sd, moved, stretch = column[f.SD * n], 0.0, 1.0
    new = seen - before
    if new > 0:
        latest = column[f.MEAN * n] + sd * (column[f.SUM * n] / new)
        column[f.CENTRE * n] += (latest - column[f.CENTRE * n]) * (new / seen)
        column[f.RECENT * n] += (latest - column[f.RECENT * n]) * (new / min(seen, 192.0))
    if sd > 0:
        moved = head[f.INTERCEPT] * column[f.SUM * n] / seen
        stretch = math.sqrt(max((before + column[f.SQUARES * n]) / seen - moved * moved, 1e-4))
        mean = column[f.MEAN * n] + moved * sd
        if column[f.TRIAL * n] == 1:
            # The first values set the scale unchecked. If those after them disagree, one was an outlier.
            column[f.TRIAL * n] = 0
            low, high = column[f.LOW * n], column[f.HIGH * n]
            middle = head[f.INTERCEPT] * (low / 2 + high / 2)
            reach = max(high - middle, middle - low)
            if 1 / _HUGE < reach < sd / 8:
                moved, stretch = (middle - column[f.MEAN * n]) / sd, reach / 2 / sd
                mean, seen, column[f.BOUND * n] = middle, _TRIAL_ROWS, 0.0
        column[f.MEAN * n], column[f.SD * n] = mean, min(max(sd * stretch, 1 / _HUGE), _HUGE)
        column[f.INVERSE * n] = 1 / column[f.SD * n]
        column[f.BOUND * n] = max(f.MIN_BOUND, column[f.BOUND * n] / stretch)
        if column[f.TRIAL * n] == 0:
            column[f.GATE * n] = column[f.BOUND * n]
    column[f.COUNT * n] = seen
    column[f.SUM * n] = column[f.SQUARES * n] = column[f.ABSENT * n] = 0.0
    return moved, stretch
