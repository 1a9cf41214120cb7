"""Numbers such as -9999, which may be measurements or may stand for a missing one."""

import bisect
import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

_NINES = [10.0**digits - 1 for digits in range(3, 11)]
_POSITIVE = [round(nines + fraction, 3) for nines in _NINES for fraction in (0, 0.9, 0.99, 0.999)]
_TYPE_LIMITS = [-32768, -32767, -2147483648]  # an upper limit, such as 65535, is a saturated reading
_FILL_VALUES = [-999.25, -1e30, 1e30, 9.96921e36, -3.4028235e38, -3.402823e38]  # of well logs, NetCDF and rasters
_WRITTEN = np.array([*_POSITIVE, *(-code for code in _POSITIVE), -99, -99.9, -99.99, *_TYPE_LIMITS, *_FILL_VALUES])
_AS_FLOAT32 = _WRITTEN.astype(np.float32)
_CODES = np.union1d(_WRITTEN, _AS_FLOAT32[_AS_FLOAT32 % 1 != 0])  # 99999.999 rounds to 100000, which is no code
# Surveys put 998, 888 and the like beside 999. They raise no doubt themselves, but must not hide it.
_BESIDE = np.array([code for nines in _NINES for code in (nines - 1, nines - 2, nines / 9 * 8, nines / 9 * 7)])
_NOT_ORDINARY = np.unique(np.concatenate([_CODES, _BESIDE, -_BESIDE, [-98, -97, -88, -77]]))
_LANDMARKS = [-math.inf, *_NOT_ORDINARY.tolist(), math.inf]
_SUSPECT_EXTREMES = frozenset(_LANDMARKS)
_FEWEST_VALUES = 4  # to tell what is ordinary
_FAR = 5  # times the width of the ordinary values
_FAR_IN_A_TAIL = 25  # the most that it takes on the long side of a skewed column
_FAR_BELOW_ZERO = 1  # the same, for a negative code in a column with no other negative value
_FAR_AMONG_PRICES = 100  # times the highest, for a positive code among values that end in 9 too


class Span(NamedTuple):
    """Where a column's ordinary values lie."""

    low: float
    median: float
    high: float
    are_prices: bool  # whether most end as 49 and 24.99 do


class Policy(NamedTuple):
    """How doubtful codes are found. Each makes a bad row."""

    real: Collection[float]  # those that the user vouches for
    found: Mapping[str, np.ndarray] | None = None  # on a feed, the masks that its `Screen` gave, by column


def _has_ordinary_extremes(values: np.ndarray) -> bool:
    """All that clean rows cost. A code that lies between ordinary values raises no doubt."""
    return _SUSPECT_EXTREMES.isdisjoint([np.fmin.reduce(values), np.fmax.reduce(values)])


def is_ordinary(values: np.ndarray) -> np.ndarray:
    nearest = _NOT_ORDINARY.take(_NOT_ORDINARY.searchsorted(values), mode="clip")
    return np.isfinite(values) & (nearest != values)


def may_hold_code(low: float, high: float) -> bool:
    """Whether anything that is not ordinary lies in this range."""
    return bisect.bisect_left(_LANDMARKS, low) < bisect.bisect_right(_LANDMARKS, high)


def is_real(code: float, real: Collection[float]) -> bool:
    return any(math.isclose(code, value, rel_tol=1e-7) for value in real)


def codes_among(values: np.ndarray, real: Collection[float]) -> list[float]:
    return [code for code in np.unique(values[np.isin(values, _CODES)]).tolist() if not is_real(code, real)]


def span_of(values: np.ndarray, earlier: Span | None = None) -> Span | None:
    """None if there are too few values to tell."""
    ordinary = values[np.isfinite(values)]
    if len(ordinary) and not _has_ordinary_extremes(ordinary):
        ordinary = ordinary[is_ordinary(ordinary)]
    if earlier is not None:
        low, high = ordinary.min(initial=earlier.low), ordinary.max(initial=earlier.high)
        return earlier._replace(low=float(low), high=float(high))
    if len(ordinary) < _FEWEST_VALUES:
        return None
    median = np.sort(ordinary)[len(ordinary) // 2]
    return Span(float(ordinary.min()), float(median), float(ordinary.max()), _are_prices(ordinary))


def end_in_nine(values: np.ndarray) -> np.ndarray:
    cents = np.round(values % 10 * 100)
    return (cents == 900) | (cents % 100 == 90) | (cents % 100 == 99)


def _are_prices(values: np.ndarray) -> bool:
    distinct = np.unique(values)
    ending_in_nine = np.count_nonzero(end_in_nine(distinct))
    return bool(ending_in_nine >= 3 and 2 * ending_in_nine > len(distinct))


def doubtful(values: np.ndarray, leading: Span | None, real: Collection[float]) -> np.ndarray | None:
    """A mask of the codes that lie far from both the leading rows and these, or None. `real` ones are no codes."""
    if leading is None and len(values) <= _FEWEST_VALUES:
        return None
    if _has_ordinary_extremes(values):
        return None
    codes = codes_among(values, real)
    if not codes or (span := span_of(values, leading)) is None:
        return None
    return np.isin(values, [code for code in codes if is_far(code, span)])


def advice(code: float) -> str:
    return (
        "is far from the column's other values, and may be a code for a missing one; "
        f"give --na={code:.15g} if it is, or --real={code:.15g} if it is not"
    )


def is_far(code: float, span: Span) -> bool:
    width = span.high - span.low
    gap = max(span.low - code, code - span.high)
    if gap < abs(code) / 2:  # 999 is near 1,013, however little the others vary
        return False
    if code > 0 and not width:  # a column of zeros has not shown how large its other values are
        return False
    if code > 0 and span.are_prices:
        return code > _FAR_AMONG_PRICES * span.high
    if code < 0 <= span.low:
        return gap > _FAR_BELOW_ZERO * width
    other_side = span.median - span.low if code > span.high else span.high - span.median
    skew = width / (2 * other_side) if other_side else math.inf
    return gap > min(_FAR * max(skew, 1), _FAR_IN_A_TAIL) * width
