"""Running standardisation, which makes a learner blind to units and offsets, and slow to trust outliers."""

import math

import numpy as np

from streamreg.core.jit import helper, inline, kernel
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
_BOUND_GROWTH = 3.0  # at each refresh, so that a burst of wild values passes before the bound has followed it
_FOLLOWED = 8.0  # times the usual spread of the target
_WILD = 10.0  # times the bound
_WILD_RUN, _WILD_SHARE = 1024, 0.25  # so many wild values beyond this share of the rows are a lasting change
_USEFUL = 0.1  # a weight, in residual scales
_WINDOW_ROWS, _SHORT_WINDOW_ROWS = 8192, 256
_MISFIT = 3.0
_COLLAPSE = 1 / 16  # a window whose spread is less than this share of the scale sets a new one
_MOST_KEPT = 1.02
_HUGE = 1e300
_LARGEST = float(np.finfo(np.float64).max)


@kernel
def scale_sparse(
    starts: np.ndarray, slots: np.ndarray, values: np.ndarray, learned: np.ndarray, units: np.ndarray
) -> np.ndarray:
    """Sparse values over the largest size of their slot in the `learned` rows so far. Centring would fill the zeros."""
    scaled = np.zeros(len(values))
    for i in range(len(learned)):
        for entry in range(starts[i], starts[i + 1]):
            slot = slots[entry]
            if learned[i]:
                units[slot] = max(units[slot], abs(values[entry]), 1 / _HUGE)
            if units[slot]:
                scaled[entry] = min(max(values[entry] / units[slot], -_HUGE), _HUGE)
    return scaled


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
    clips: bool,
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
                    z[c] = _unusual(head, shift(columns, c), n, x[c], learning, clips)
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


@helper
def unclip(columns: Pointer, n: int, width: int, x: Pointer) -> None:
    """Fill the field Z from a row as a finished model reads it."""
    never_inline()
    for j in range(width):
        z = (x[j] - columns[f.MEAN * n + j]) * columns[f.INVERSE * n + j]
        columns[f.Z * n + j] = clamp(z, _HUGE) if abs(x[j]) < np.inf else 0.0


@inline
def penalty_unit(head: Pointer, column: Pointer, n: int) -> float:
    """What the penalty sees of a unit weight on z. Without an intercept, z is scaled but not centred."""
    if head[f.RAW_PENALTY]:
        return min(column[f.INVERSE * n], 1e100)
    variance = 1 - (column[f.CENTRE * n] * column[f.INVERSE * n]) ** 2
    return math.sqrt(variance) if variance > 1e-12 else 1.0


@inline
def _unusual(head: Pointer, column: Pointer, n: int, x: float, learning: bool, clips: bool) -> float:
    """The standardised value of an x that failed its column's gate, or NaN if x is missing.

    `column` points at the column's first field, and its fields lie `n` apart.
    """
    if not abs(x) < np.inf:
        column[f.ABSENT * n] += learning
        return np.nan
    if not learning:
        return clamp((x - column[f.MEAN * n]) * column[f.INVERSE * n], column[f.BOUND * n] if clips else _HUGE)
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
    column[f.EXCESS * n] = max(column[f.EXCESS * n], abs(z))
    column[f.WILD * n] += abs(z) > _WILD * bound
    column[f.GATE * n] = -1.0 if column[f.TRIAL * n] > 1 else column[f.BOUND * n]
    return clamp(z, bound)


@inline
def absorb(head: Pointer, column: Pointer, n: int, weight: float, after_change: bool) -> tuple[float, float, float]:
    """Fold the rows since the last refresh into a column's mean and deviation. The base gives it this `weight`.

    Returns how far the mean moved and the new deviation, both in units of the old deviation, and the factor for
    the column's weights. That keeps the predictions as they were, unless the scale has jumped: then weights that
    were learned on a far smaller range would explode.
    """
    new = head[f.ROWS] - head[f.REFRESHED] - column[f.ABSENT * n]
    before, sd = column[f.COUNT * n], column[f.SD * n]
    seen = column[f.COUNT * n] = before + new
    if new > 0:
        latest = column[f.MEAN * n] + sd * (column[f.SUM * n] / new)
        column[f.CENTRE * n] += (latest - column[f.CENTRE * n]) * (new / seen)
        column[f.RECENT * n] += (latest - column[f.RECENT * n]) * (new / min(seen, 192.0))
        _add_to_window(column, n, new, latest)
    change = 0.0, 1.0, 1.0
    if sd > 0:
        bound = column[f.BOUND * n]
        growth = _bound_growth(head, column, n, weight)
        column[f.BOUND * n] = max(bound, min(column[f.EXCESS * n], growth * bound))
        change = _rescale(head, column, n, before, after_change)
    column[f.WILD * n] = min(max(column[f.WILD * n] - _WILD_SHARE * new, 0.0), 2.0 * _WILD_RUN)
    column[f.SUM * n] = column[f.SQUARES * n] = column[f.ABSENT * n] = column[f.EXCESS * n] = 0.0
    return change


@inline
def _bound_growth(head: Pointer, column: Pointer, n: int, weight: float) -> float:
    """By how much the values beyond the bound may widen it.

    Not at all, if they are wild and the target did not follow them, as with a sensor's error code. Otherwise each
    that recurred would widen it further, until the scale had lost sight of the true readings.
    """
    scale = head[f.SCALE] if head[f.HAS_RESIDUALS] else 1.0
    is_wild = column[f.EXCESS * n] > _WILD * column[f.BOUND * n] and not head[f.LR]
    is_followed = head[f.UNUSUAL_ERROR] > _FOLLOWED * (abs(weight) + scale)
    is_lasting = column[f.WILD * n] >= min(_WILD_RUN, column[f.COUNT * n] / 4)
    is_useful = abs(weight) > _USEFUL * scale  # otherwise there is nothing to lose
    return 1.0 if is_wild and is_useful and not (is_followed or is_lasting) else _BOUND_GROWTH


@inline
def _rescale(head: Pointer, column: Pointer, n: int, before: float, after_change: bool) -> tuple[float, float, float]:
    mean, sd, seen = column[f.MEAN * n], column[f.SD * n], column[f.COUNT * n]
    if column[f.TRIAL * n] == 1:
        # The first values set the scale unchecked. If those after them disagree, one was an outlier.
        column[f.TRIAL * n] = 0
        low, high = column[f.LOW * n], column[f.HIGH * n]
        middle = head[f.INTERCEPT] * (low / 2 + high / 2)
        reach = max(high - middle, middle - low)
        if 1 / _HUGE < reach < sd / 8:
            _restart(column, n, middle, reach / 2 / sd, float(_TRIAL_ROWS))
            return (middle - mean) / sd, reach / 2 / sd, 1 / _MOST_KEPT
    if column[f.WINDOW_COUNT * n] >= (_SHORT_WINDOW_ROWS if after_change else _WINDOW_ROWS):
        spread = _new_spread(head, column, n, after_change)
        if spread > 0:
            column[f.CENTRE * n] = column[f.WINDOW_MEAN * n]
            _restart(column, n, head[f.INTERCEPT] * column[f.CENTRE * n], spread, column[f.WINDOW_COUNT * n])
            return (column[f.MEAN * n] - mean) / sd, spread, spread
        # A bound that bursts have widened narrows again, but not past where the values now lie.
        column[f.BOUND * n] = max(column[f.BOUND * n] / 2, 2 * abs(column[f.WINDOW_MEAN * n] - mean) / sd)
        column[f.WINDOW_COUNT * n] = column[f.WINDOW_SQUARES * n] = 0.0
    moved = head[f.INTERCEPT] * column[f.SUM * n] / seen
    stretch = math.sqrt(max((before + column[f.SQUARES * n]) / seen - moved * moved, 1e-4))
    _set_scale(column, n, mean + moved * sd, stretch)
    return moved, stretch, min(max(stretch, 1 / _MOST_KEPT), _MOST_KEPT)


@helper
def _restart(column: Pointer, n: int, mean: float, stretch: float, rows: float) -> None:
    """Take a new scale, as if it had come from so many rows."""
    column[f.COUNT * n] = rows
    column[f.BOUND * n] = column[f.WINDOW_COUNT * n] = column[f.WINDOW_SQUARES * n] = 0.0
    _set_scale(column, n, mean, stretch)


@inline
def _set_scale(column: Pointer, n: int, mean: float, stretch: float) -> None:
    column[f.MEAN * n] = mean
    column[f.SD * n] = min(max(column[f.SD * n] * stretch, 1 / _HUGE), _HUGE)
    column[f.INVERSE * n] = 1 / column[f.SD * n]
    column[f.BOUND * n] = max(f.MIN_BOUND, column[f.BOUND * n] / stretch)
    column[f.WINDOW_SQUARES * n] /= stretch * stretch
    if column[f.TRIAL * n] == 0:
        column[f.GATE * n] = column[f.BOUND * n]


@inline
def _add_to_window(column: Pointer, n: int, new: float, latest: float) -> None:
    """Join the moments of `new` rows, whose mean is `latest`. The squares are in units of the deviation."""
    within = column[f.SQUARES * n] - column[f.SUM * n] ** 2 / new
    if within < 1e-12 * column[f.SQUARES * n]:  # rounding errors, of values far from the mean
        within = 0.0
    before = column[f.WINDOW_COUNT * n]
    distance, share = latest - column[f.WINDOW_MEAN * n], new / (before + new)
    between = (distance * column[f.INVERSE * n]) ** 2 * before * share if before else 0.0
    column[f.WINDOW_SQUARES * n] += within + between
    column[f.WINDOW_MEAN * n] = column[f.WINDOW_MEAN * n] + distance * share if before else latest
    column[f.WINDOW_COUNT * n] = before + new


@inline
def _new_spread(head: Pointer, column: Pointer, n: int, after_change: bool) -> float:
    """The window's spread in deviations, if a burst or a change of level or unit has left the scale far too wide.

    Otherwise 0, as for a column that has merely stood still. After a known change, a lesser misfit is enough.
    """
    level = column[f.WINDOW_MEAN * n] * column[f.INVERSE * n]
    spread = math.sqrt(column[f.WINDOW_SQUARES * n] / column[f.WINDOW_COUNT * n])
    rounding = 1e-13 * max(abs(level), abs(column[f.MEAN * n] * column[f.INVERSE * n]))
    if not spread > rounding:
        return 0.0
    if not head[f.INTERCEPT]:
        spread = math.hypot(spread, level)
    is_misfit = spread < _COLLAPSE
    if after_change:
        distance = head[f.INTERCEPT] * abs(level - column[f.MEAN * n] * column[f.INVERSE * n])
        is_misfit = not 1 / _MISFIT < spread < _MISFIT or distance > _MISFIT * spread
    return spread if is_misfit and spread < _HUGE else 0.0
