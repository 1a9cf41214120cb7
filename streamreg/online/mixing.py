"""How far to trust each lane: the mix that would have predicted best, found by a small least-squares problem.

Its regressors are the lanes' margins less the base's, as they stood when each row was predicted. Its shares are at
least 0 and at most 1 in all, and the base has the rest, so a mix of linear models is one itself. The base's own
place is free, and serves for the last residual, of which a mix may carry a share too.

One mix is judged on the predictions that were given, however late their labels. The other is judged on rows well
ahead of a snapshot of the lanes, and gives the lasting weights.
"""

import math

import numpy as np

from streamreg.core.jit import helper, inline
from streamreg.core.simd import (
    WIDTH,
    Lanes,
    Pointer,
    clamp,
    fma,
    lane,
    load,
    never_inline,
    put,
    shift,
    total,
    with_lane,
)
from streamreg.families import switch
from streamreg.online import fields as f
from streamreg.online import log_link, pinball
from streamreg.online.curvature import error_unit

_CARRY = f.BASE
_MEMORY = 10_000.0  # rows
_JUDGED_SHARE = 0.2  # about how many of the rows judge a user's delay
_LEVEL_ROWS = 512.0
_LEVEL_RANGE = 9.0  # the unit follows the mean squared error only past this factor, so loud spells count for more
_WILD, _WILD_IF_ROBUST = 10.0, 2.0  # in units; a row with a larger error counts for less


@helper
def judge(
    head: Pointer, mix: Pointer, margins: Lanes, residual: float, margin: float, y: float, weight: float, costs: Lanes
) -> None:
    """Add a row, by the loss's expansion at the `margin` that the mix gave it.

    The lanes had these `margins` and this last `residual`. Their penalties are `costs`: judged by loss alone, a mix
    would favour the lanes that shrink least.
    """
    never_inline()
    family, base, inverse = f.family_of(head), lane(margins, f.BASE), 1.0
    if head[f.IS_LOG_LINK]:
        error, curvature = log_link.expansion(head, y, margin)
    elif head[f.LOSS_GAIN]:
        error, gain = pinball.working_error(head, mix, y - margin)
        curvature, costs = 1.0, costs * gain
    else:
        prediction = switch.mean(family, margin)
        error, curvature = switch.gradient(family, y, prediction), switch.curvature(family, prediction)
    if not abs(error) + abs(total(margins)) < np.inf:
        return
    if head[f.HAS_RESIDUALS]:
        if not mix[f.UNIT] > 1e-290:
            mix[f.UNIT] = abs(error)
            return
        inverse = 1 / mix[f.UNIT]
        error = clamp(error * inverse, 1e100)
        wild = _WILD if head[f.ROBUST_THRESHOLD] == np.inf else _WILD_IF_ROBUST
        wild *= math.sqrt(head[f.STRETCH])  # the rarer side of a quantile is not wild
        if abs(error) > wild:
            weight *= (wild / error) ** 2
    else:
        curvature = max(curvature, 0.1 * abs(error))  # far on the wrong side, a flat loss is about to bend
        if head[f.CURVATURE]:
            gain, inverse = 1 / head[f.CURVATURE], 1 / error_unit(head)
            error, curvature, costs = error * gain * inverse, curvature * gain, costs * gain

    differences = clamp(with_lane(margins - base, _CARRY, residual * head[f.GAIN]) * inverse, 1e100)
    weighted = differences * (weight * curvature)
    for k in range(WIDTH):
        put(mix, f.GRAM + k * WIDTH, fma(weighted, lane(differences, k), load(mix, f.GRAM + k * WIDTH)))
    base_error = fma(curvature, clamp((margin - base) * inverse, 1e100), error)
    savings = clamp((lane(costs, f.BASE) - costs) * inverse * inverse, 100.0)
    put(mix, f.GAINS, fma(differences, weight * base_error, load(mix, f.GAINS) + savings))
    mix[f.NEW_JUDGED] += 1
    mix[f.NEW_ERRORS] += error if weight == 1 else math.sqrt(weight) * error
    mix[f.NEW_SQUARES] += weight * error * error


@helper
def clear(mix: Pointer) -> None:
    for at in range(f.MIX):
        mix[at] = 0.0


@helper
def remix(head: Pointer) -> None:
    """Solve for new shares, and hand them to the step.

    Errors that come in runs are few independent ones, and the more so the further ahead they are made. So the pull
    towards the base grows with their correlation and with that distance.
    """
    tracking, lasting = shift(head, f.TRACKING_MIX), shift(head, f.LASTING_MIX)
    if head[f.HORIZON] > 0:  # the lasting mix is judged at the user's delay, and gives all predictions
        _solve(head, lasting, _tracking_ridge(lasting, _JUDGED_SHARE * head[f.HORIZON]), 0.0)
        _publish(lasting, shift(head, f.BLEND))
    else:
        _solve(head, tracking, _tracking_ridge(tracking, head[f.LAG] + head[f.BATCH] - 1), 0.0)
        _publish(tracking, shift(head, f.BLEND))
        head[f.CARRY] = tracking[f.SHARES + _CARRY] * head[f.GAIN]
        run_length = 0.5 * (head[f.NEXT_SNAPSHOT] - head[f.SNAPSHOT]) * _correlation(lasting) ** 1.5
        _solve(head, lasting, 2 + run_length, math.sqrt(run_length))
    _publish(lasting, shift(head, f.LASTING))


@inline
def _tracking_ridge(mix: Pointer, lag: float) -> float:
    return 0.6 + 3 * lag * _correlation(mix)


@inline
def _correlation(mix: Pointer) -> float:
    """Of the errors of nearby rows."""
    return max(mix[f.PAIR_PRODUCTS], 0.0) / (mix[f.PAIRS] + 1e-200)


@helper
def _publish(mix: Pointer, blend: Pointer) -> None:
    others = 0.0
    for k in range(1, WIDTH):
        blend[k] = mix[f.SHARES + k]
        others += blend[k]
    blend[f.BASE] = max(1 - others, 0.0)


@inline
def _count_new_rows(head: Pointer, mix: Pointer) -> None:
    """Let the sums fade, add the rows since the last solve, and keep the unit near the size of their errors."""
    kept, new = math.exp((mix[f.SOLVED_AT] - head[f.ROWS]) / _MEMORY), mix[f.NEW_JUDGED]
    for at in range(f.GRAM, f.SHARES):
        mix[at] *= kept
    mix[f.JUDGED] = kept * mix[f.JUDGED] + new
    mix[f.ERROR_SQUARES] = kept * mix[f.ERROR_SQUARES] + mix[f.NEW_SQUARES]
    mix[f.PAIRS] = kept * mix[f.PAIRS] + (new - 1) * mix[f.NEW_SQUARES]
    products = mix[f.NEW_ERRORS] ** 2 - mix[f.NEW_SQUARES] if new > 1 else 0.0  # one row would leave rounding errors
    mix[f.PAIR_PRODUCTS] = kept * mix[f.PAIR_PRODUCTS] + products
    if head[f.HAS_RESIDUALS]:
        share = min(new / min(mix[f.JUDGED], _LEVEL_ROWS), 1.0)
        level = mix[f.LEVEL] + (mix[f.NEW_SQUARES] / new - mix[f.LEVEL]) * share
        mix[f.LEVEL] = min(max(level, 1 / _LEVEL_RANGE), _LEVEL_RANGE)
        mix[f.UNIT] *= math.sqrt(max(level / mix[f.LEVEL], 1e-4))
    mix[f.NEW_JUDGED] = mix[f.NEW_ERRORS] = mix[f.NEW_SQUARES] = 0.0
    mix[f.SOLVED_AT] = head[f.ROWS]


@helper
def _solve(head: Pointer, mix: Pointer, ridge: float, doubt: float) -> None:
    """One sweep of coordinate descent from the last shares: each lane trades with the base, and with each other.

    `ridge` pulls towards the base. A lane's gain must also pass `doubt` standard errors before it counts.
    """
    never_inline()
    if not mix[f.NEW_JUDGED]:
        return
    _count_new_rows(head, mix)
    has_dispersion = head[f.HAS_RESIDUALS] or head[f.CURVATURE]
    variance = mix[f.ERROR_SQUARES] / mix[f.JUDGED] + 1e-200 if has_dispersion else 1.0
    ridge *= variance
    gram, shares = shift(mix, f.GRAM), shift(mix, f.SHARES)
    slopes = load(mix, f.GAINS) - load(shares, 0) * ridge  # what the objective gains by more of each share
    for k in range(WIDTH):
        doubted = lane(slopes, k) - doubt * math.sqrt(variance * gram[k * WIDTH + k])
        slopes = with_lane(slopes, k, doubted) - load(gram, k * WIDTH) * shares[k]
    spare = max(1 - total(load(shares, 0)) + shares[_CARRY], 0.0)
    for i in range(WIDTH):
        step = lane(slopes, i) / (gram[i * WIDTH + i] + ridge)
        step = min(max(step, -shares[i]), 1 - shares[i] if i == _CARRY else spare)
        spare -= 0.0 if i == _CARRY else step
        slopes = _move(mix, slopes, i, step, ridge)
        for j in range(1, i):
            if not (shares[i] or shares[j]):  # most pairs have nothing to trade
                continue
            bend = max(gram[i * WIDTH + i] + gram[j * WIDTH + j] - 2 * gram[i * WIDTH + j], 0.0) + 2 * ridge
            step = min(max((lane(slopes, i) - lane(slopes, j)) / bend, -shares[i]), shares[j])
            if step:
                slopes = _move(mix, _move(mix, slopes, i, step, ridge), j, -step, ridge)


@inline
def _move(mix: Pointer, slopes: Lanes, k: int, step: float, ridge: float) -> Lanes:
    """Add to share k. Returns the new slopes."""
    mix[f.SHARES + k] += step
    return with_lane(slopes, k, lane(slopes, k) - ridge * step) - load(mix, f.GRAM + k * WIDTH) * step
