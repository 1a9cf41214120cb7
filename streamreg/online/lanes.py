"""`lr="auto"`: eight step sizes learn side by side, and their predictions are blended by regret.

The blend is ML-Poly (Gaillard, Stoltz and van Erven, 2014). It is a convex mix of linear models, so it is
a linear model itself.
"""

import math

import numpy as np

from streamreg.core.jit import helper, inline
from streamreg.core.simd import (
    WIDTH,
    Lanes,
    Pointer,
    clamp,
    count,
    fma,
    get,
    if_less,
    lane,
    larger,
    like,
    magnitude,
    never_inline,
    put,
    shift,
    total,
)
from streamreg.online import fields as f
from streamreg.online.penalty import cost, decay, shrunk
from streamreg.online.scaling import absorb, penalty_unit

# A dense rate is (steady + fading / age^power) / mean‖z‖², so 1 would fit a typical row at once. Sparse
# terms take `share` times that, plus `boost` / times seen. The intercept adds `bias` + 1 / rows.
_STEADY, _FADING, _POWER, _SHARE, _BOOST, _BIAS = np.array(
    [
        [0.00, 0, 0.00, 0, 0, 0.000],  # the running average of the next lane: optimal without drift
        [0.00, 1, 0.35, 1, 1, 0.000],  # fades slowly enough to cross the valleys of correlated columns
        [0.00, 2, 1.00, 1, 1, 0.000],  # fades as 1/t, the least noise on short streams, to become the watch lane
        [0.02, 0, 0.00, 2, 1, 0.003],  # three steady rates, for slow to fast drift
        [0.15, 0, 0.00, 2, 0, 0.030],
        [1.00, 0, 0.00, 2, 0, 0.200],
        [0.05, 0, 0.00, 2, 0, 1.000],  # slow slopes on a level that wanders
        [0.00, 0, 0.00, 0, 0, 100.0],  # the last target
    ]
).T.copy()
_WATCH_ROWS = 1500  # that the watch lane takes to follow a change
_MEMORY = 1 - 1e-4  # of the blend: about 10,000 rows
_CARRY_MEMORY = 1 - 1e-3
AVERAGING = 4.0  # the average weights row t by t³, so it soon forgets the start


@inline
def averaged(head: Pointer, value: Lanes, share: float) -> Lanes:
    """Move the averaging lane towards the lane that it follows."""
    return fma(get(head, f.AVERAGED, value) * min(share, 1.0), lane(value, 1) - value, value)


@inline
def blended(blend: Lanes, weights: Lanes) -> float:
    """One term's weight. It is zero if it is so in lanes that hold most of the blend."""
    return 0.0 if total(if_less(0.0, magnitude(weights), 0.0, blend)) > 0.5 else total(blend * weights)


@inline
def reward(head: Pointer, regret: Lanes) -> None:
    """`regret` is how much less the objective would have been, to first order, with each lane than with the blend."""
    put(head, f.REGRET, fma(get(head, f.REGRET, regret), _MEMORY, regret))
    put(head, f.VARIATION, fma(get(head, f.VARIATION, regret), _MEMORY, regret * regret))


@inline
def follow_residual(head: Pointer, residual: float, error: float, curvature: float, inverse_scale: float) -> None:
    """Regress each residual on the one before, so that a share of it can be carried into the next prediction."""
    last = clamp(head[f.RESIDUAL] * inverse_scale, 8.0)
    head[f.RESIDUAL_XY] = fma(head[f.RESIDUAL_XY], _CARRY_MEMORY, last * fma(curvature * head[f.CARRY], last, error))
    head[f.RESIDUAL_XX] = fma(head[f.RESIDUAL_XX], _CARRY_MEMORY, curvature * last * last)
    head[f.RESIDUAL] = residual


@inline
def reblend(head: Pointer, lanes: Lanes) -> None:
    # The prior keeps the blend continuous where all regrets are near zero.
    regrets = larger(get(head, f.REGRET, lanes), 0.0) + get(head, f.PRIOR, lanes)
    weights = regrets / (get(head, f.VARIATION, lanes) + 4.0)
    put(head, f.BLEND, weights * (1.0 / total(weights)))
    prior = 4.0 if head[f.HAS_RESIDUALS] else 0.25  # a few rows' worth of the regressor's square
    head[f.CARRY] = min(max(head[f.RESIDUAL_XY], 0.0) / (head[f.RESIDUAL_XX] + prior), head[f.GAIN])


@helper
def _set_rates(head: Pointer) -> None:
    rows, gain = head[f.ROWS], head[f.GAIN]
    norm = head[f.NORM] + 1
    age = math.log1p(rows / (4 * norm))
    for k in range(WIDTH):
        rate = gain * (_STEADY[k] + (_FADING[k] * math.exp(-_POWER[k] * age) if _FADING[k] else 0.0)) / norm
        rate = max(rate, gain * min(1 / _WATCH_ROWS, 0.25 / norm)) if k == f.WATCH else rate
        head[f.RATE + k], head[f.SLOT_RATE + k], head[f.SLOT_BOOST + k] = (
            rate,
            rate * _SHARE[k],
            gain * _BOOST[k],
        )
        head[f.BIAS_RATE + k] = head[f.INTERCEPT] * (rate + gain * (_BIAS[k] + 1 / (rows + 1)))


@helper
def refresh(head: Pointer, columns: Pointer, dense: Pointer, width: int, padded: int, lanes: Lanes) -> None:
    """The work that need not be done on each row: scales, rates, penalty factors and the average.

    It is due at fixed row counts, so chunking cannot change it.
    """
    never_inline()
    k, rows = count(lanes), head[f.ROWS]
    plane, new = padded * k, rows - head[f.REFRESHED]
    share = AVERAGING * new / (rows + 1)
    if k > 1:
        if new:
            head[f.NORM] += (head[f.NORM_SUM] - new * head[f.NORM]) / min(rows, 1000.0)
        head[f.NORM_SUM] = 0.0
        _set_rates(head)
    rate = get(head, f.RATE, lanes) * get(head, f.DAMPING, lanes)
    keep, pull = decay(head, rate, 1.0, head[f.L1], head[f.L2])
    bias, penalties, unit = get(head, f.BIAS, lanes), like(0.0, lanes), 1.0
    for j in range(width):
        column, term = shift(columns, j), shift(dense, j * k)
        moved, stretch = absorb(head, column, padded)
        value, threshold = get(term, f.VALUE * plane, lanes), get(term, f.THRESHOLD * plane, lanes)
        bias += shrunk(value, threshold) * moved  # a new mean must not move the predictions
        # Nor should a new scale, unless it jumps: weights learned on a far smaller range would explode.
        kept = min(max(stretch, 1 / 1.02), 1.02)
        put(term, f.VALUE * plane, (averaged(head, value, share) if k > 1 else value) * kept)
        put(term, f.THRESHOLD * plane, (averaged(head, threshold, share) if k > 1 else threshold) * kept)
        if head[f.BATCH] > 1:
            value = get(term, f.VALUE_SERVED * plane, lanes)
            threshold = get(term, f.THRESHOLD_SERVED * plane, lanes)
            put(head, f.BIAS_SERVED, get(head, f.BIAS_SERVED, lanes) + shrunk(value, threshold) * moved)
            put(term, f.VALUE_SERVED * plane, value * (stretch if k > 1 else kept))
            put(term, f.THRESHOLD_SERVED * plane, threshold * (stretch if k > 1 else kept))
        if head[f.RAW_PENALTY] or not head[f.INTERCEPT]:
            unit = penalty_unit(head, column, padded)
            keep, pull = decay(head, rate, 1.0, head[f.L1] * unit, head[f.L2] * unit * unit)
        penalties += cost(head, shrunk(get(term, 0, lanes), get(term, plane, lanes)) * unit)
        put(term, f.KEEP * plane, keep)
        put(term, f.PULL * plane, pull)
    put(head, f.BIAS, averaged(head, bias, share) if k > 1 else bias)
    put(head, f.PENALTY, penalties)
    head[f.REFRESHED] = rows
    head[f.NEXT_REFRESH] = rows + min(max(rows // 32, 1.0), 128.0) if head[f.SCALED] else np.inf
