"""`lr="auto"`: eight lanes of weights learn side by side, each at its own pace. `mixing.py` combines them."""

import math

import numpy as np

from streamreg.core.jit import helper, inline
from streamreg.core.simd import WIDTH, Lanes, Pointer, fma, get, if_less, lane, magnitude, total
from streamreg.families import switch
from streamreg.online import fields as f

# A dense rate is (steady + fading / age^power) / mean‖z‖², so 1 would fit a typical row at once. Sparse terms take
# `share` times that, plus `boost` / times seen. The intercept adds `bias`, and `bias_fading` / rows.
_STEADY, _FADING, _POWER, _SHARE, _BOOST, _BIAS, _BIAS_FADING = np.array(
    [
        [0.000, 2.00, 1.200, 0, 1.5, 0.000, 0.25],  # the base settles as a running mean does, and no season moves it
        [0.000, 0.00, 0.000, 0, 0.0, 0.000, 0.00],  # the running average of the next lane: optimal without drift
        [0.000, 0.55, 0.375, 1, 1.0, 0.000, 1.00],  # fades slowly enough to cross the valleys of correlated columns
        [0.000, 2.00, 1.000, 1, 1.0, 0.000, 1.00],  # fades as 1/t down to a floor, and is watched for drift
        [0.007, 0.00, 0.000, 1, 0.7, 0.006, 1.00],  # three steady rates, for slow to fast drift
        [0.080, 0.00, 0.000, 2, 0.0, 0.060, 1.00],
        [0.550, 0.00, 0.000, 2, 0.0, 0.450, 1.00],
        [0.004, 0.00, 0.000, 2, 0.0, 7.000, 1.00],  # nearly the last target, with slopes from its changes
    ]
).T.copy()
_WATCH_ROWS = 1500  # that the watch lane takes to follow a change
_FLAT_CURVATURE, _FLAT_GAIN = 0.002, 0.12
_PRIOR_COUNT = 4.0  # of each class, so that a long wait for the first of one does not count as rarity
_QUANTILE_GAIN = 3.0  # a step by the sign alone is slow to mend a large error
AVERAGING = 2.0  # the average weights row t by t, so it forgets the start


@inline
def averaged(head: Pointer, value: Lanes, share: float) -> Lanes:
    """Move the averaging lane this share of the way to the lane that it follows."""
    return fma(get(head, f.IS_AVERAGE, value) * min(share, 1.0), lane(value, f.ITERATE) - value, value)


@inline
def blended(blend: Lanes, weights: Lanes) -> float:
    """One term's weight. It is zero if it is so in lanes that hold most of the blend."""
    return 0.0 if total(if_less(0.0, magnitude(weights), 0.0, blend)) > 0.5 else total(blend * weights)


@inline
def _flatness(head: Pointer) -> float:
    """A rare class leaves the loss nearly flat. The base must then step by the count of that class, not of the rows."""
    if head[f.HAS_RESIDUALS] or head[f.IS_LOG_LINK] or head[f.CURVATURE]:
        return 1.0
    mean_target = (head[f.TARGET_SUM] + _PRIOR_COUNT) / (head[f.ROWS] + 2 * _PRIOR_COUNT)
    curvature = switch.curvature(f.family_of(head), mean_target)
    return max(_FLAT_GAIN * (1 / curvature - 1 / _FLAT_CURVATURE), 1.0)


@inline
def _gain(head: Pointer, k: int) -> float:
    """The factor on a lane's rates: about the inverse of a usual curvature, or 0 until that is known."""
    if head[f.CURVATURE]:
        return 1 / head[f.CURVATURE]
    if head[f.LOSS_GAIN]:
        return _QUANTILE_GAIN * head[f.LOSS_GAIN] * head[f.LANE_LOSS + k]
    return 0.0 if head[f.IS_LOG_LINK] else head[f.GAIN]


@helper
def set_rates(head: Pointer) -> None:
    if head[f.CURVATURE]:
        head[f.STRETCH] = max(head[f.NOISE], 1.0)
    stretch = head[f.STRETCH]
    rows, norm = head[f.AGE] / stretch, head[f.NORM] + 1
    log_age = math.log1p(rows / (4 * norm))
    for k in range(WIDTH):
        gain = _gain(head, k) / stretch
        fading = _FADING[k] * math.exp(-_POWER[k] * log_age) if _FADING[k] else 0.0
        rate = gain * (_STEADY[k] + fading) / norm
        if k == f.WATCH:
            rate = max(rate, gain * min(1 / _WATCH_ROWS, 0.25 / norm))
        head[f.RATE + k] = rate
        head[f.SLOT_RATE + k] = rate * _SHARE[k]
        head[f.SLOT_BOOST + k] = gain * stretch * _BOOST[k]
        head[f.BIAS_RATE + k] = head[f.INTERCEPT] * (rate + gain * (_BIAS[k] + _BIAS_FADING[k] / (rows + 1)))
    flatness = _flatness(head)
    head[f.RATE + f.BASE] = min(head[f.RATE + f.BASE] * flatness, max(head[f.RATE + f.BASE], 1 / norm))
    head[f.BIAS_RATE + f.BASE] *= flatness
    head[f.FRESH_SHARE] = head[f.AGE] / head[f.ROWS] if rows else 1.0
