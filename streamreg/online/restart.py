"""After a lasting change, the base describes rows that no longer matter. It then starts again from a better lane.

The test is each lane's squared error on rows well ahead of the last snapshot. A season can favour a fast lane too,
but leaves its errors in runs, so the more those are correlated, the larger the margin by which it must win. That
does not hold if it also wins clearly within the runs: then the slopes have changed.
"""

from streamreg.core.jit import helper, inline
from streamreg.core.simd import (
    WIDTH,
    Lanes,
    Pointer,
    clamp,
    floats_at,
    fma,
    get,
    lane,
    like,
    never_inline,
    put,
    shift,
    smaller,
)
from streamreg.families import switch
from streamreg.online import fields as f
from streamreg.online import log_link, mixing, pinball

_LEAST_ROWS = 128  # that are judged in a span
_RUN_ROWS = 8  # whose errors are summed, to tell their correlation
_LEAST_RATIO, _RATIO_IF_CORRELATED = 1.25, 16.0
_RATIO_WITHIN_RUNS = 2.0
_LEAST_CLASS_ERROR = 0.01  # squared: a spell without the rarer class proves nothing
_RESCALE_ROWS = 1024
_WILD = 30.0  # times a usual error


@inline
def _errors_and_squares(head: Pointer, margins: Lanes, y: float, weight: float) -> tuple[Lanes, Lanes, Lanes]:
    """Each lane's error, whose runs are summed, and two factors of its square, or of the loss that stands for it."""
    if head[f.IS_LOG_LINK]:
        means, factors = log_link.mean_and_factor(head, margins)
        # With a factor of its own, a lane would gain by predicting too much.
        factor = lane(factors, f.BASE) * weight**0.5 / head[f.CURVATURE]
        errors = clamp((y - means) * factor, _WILD * head[f.STRETCH])
        return errors, errors, errors
    if head[f.LOSS_GAIN]:
        if not head[f.SPAN_ROWS]:
            head[f.SPAN_UNIT] = max(head[f.LANE_LOSS + f.BASE], 1e-290)
        slopes, losses = pinball.slopes_and_losses(head, y - margins)
        errors = slopes * (2 * (weight * head[f.STRETCH]) ** 0.5)  # of variance 1
        return errors, smaller(losses * (1 / head[f.SPAN_UNIT]), _WILD), like(weight, margins)
    family = f.family_of(head)
    errors = switch.gradient(family, y, switch.mean(family, margins)) * weight**0.5
    if head[f.HAS_RESIDUALS]:
        if not head[f.SPAN_ROWS]:
            head[f.SPAN_UNIT] = max(head[f.LASTING_MIX + f.UNIT], 1e-290)
        errors = clamp(errors * (1 / head[f.SPAN_UNIT]), 1e100)
    elif head[f.CURVATURE]:
        errors = errors * (1 / head[f.CURVATURE])
    return errors, errors, errors


@inline
def add_errors(head: Pointer, margins: Lanes, y: float, weight: float) -> None:
    errors, left, right = _errors_and_squares(head, margins, y, weight)
    put(head, f.SPAN_SQUARES, fma(left, right, get(head, f.SPAN_SQUARES, errors)))
    run = get(head, f.RUN_ERRORS, errors) + errors
    head[f.SPAN_ROWS] += 1
    if int(head[f.SPAN_ROWS]) % _RUN_ROWS == 0:
        put(head, f.RUN_SQUARES, fma(run, run, get(head, f.RUN_SQUARES, errors)))
        run = run * 0.0
    put(head, f.RUN_ERRORS, run)


@inline
def _within_runs(head: Pointer, k: int) -> float:
    """A lane's squared errors about the mean of each run."""
    return head[f.SPAN_SQUARES + k] - head[f.RUN_SQUARES + k] / _RUN_ROWS


@helper
def restart_if_outdated(call: Pointer) -> None:
    never_inline()
    head = floats_at(call[f.AT_HEAD])
    if head[f.SPAN_ROWS] < _LEAST_ROWS:
        return
    floor = 0.0 if head[f.HAS_RESIDUALS] else _LEAST_CLASS_ERROR * head[f.SPAN_ROWS]
    if head[f.CURVATURE]:  # nor does one without a rare event
        floor = 0.25 * (head[f.STRETCH] - 1) * head[f.SPAN_ROWS]
    best = f.BASE
    for k in range(WIDTH):
        if head[f.SPAN_SQUARES + k] < head[f.SPAN_SQUARES + best]:
            best = k
    squares = head[f.SPAN_SQUARES + best] + 1e-200
    correlation = max(head[f.RUN_SQUARES + best] / squares - 1, 0.0) / (_RUN_ROWS - 1)
    needed = _LEAST_RATIO + _RATIO_IF_CORRELATED * correlation
    is_squared = head[f.CURVATURE] or (head[f.HAS_RESIDUALS] and not head[f.LOSS_GAIN])
    if is_squared and _within_runs(head, f.BASE) > _RATIO_WITHIN_RUNS * _within_runs(head, best):
        needed = _LEAST_RATIO
    if head[f.L1] + head[f.L2] > 0 or head[f.HORIZON] > 0:  # a lane may win by shrinking less, or by being near
        needed *= 4
    if head[f.SPAN_SQUARES + f.BASE] > needed * (squares + floor):
        _restart(call, best)
    for at in range(f.SPAN_SQUARES, f.RUN_SQUARES + WIDTH):
        head[at] = 0.0
    head[f.SPAN_ROWS] = 0.0


@helper
def _copy_lane(values: Pointer, stride: int, count: int, source: int) -> None:
    """In `count` vectors that lie `stride` apart, to the lanes that would be slow to forget."""
    for i in range(count):
        vector = shift(values, i * stride)
        vector[f.BASE] = vector[f.AVERAGE] = vector[f.ITERATE] = vector[source]


@inline
def _restart(call: Pointer, source: int) -> None:
    head, padded, record = floats_at(call[f.AT_HEAD]), call[f.PADDED], call[f.RECORD]
    _copy_lane(shift(head, f.BIAS), WIDTH, 1, source)
    _copy_lane(floats_at(call[f.AT_DENSE]), WIDTH, 2 * padded, source)  # the values, and then the thresholds
    for table, count in (f.AT_GAPS, f.WIDTH_OF), (f.AT_LEVELS, f.LEVEL_COUNT), (f.AT_TYPICAL, f.TYPICAL_COUNT):
        _copy_lane(f.part(floats_at(call[table]), f.TERM_VALUE, WIDTH), record, call[count], source)
        if head[f.L1]:
            _copy_lane(f.part(floats_at(call[table]), f.TERM_THRESHOLD, WIDTH), record, call[count], source)
    head[f.AGE] = min(head[f.AGE], f.RESTART_AGE)
    mixing.clear(shift(head, f.LASTING_MIX))
    mixing.clear(shift(head, f.TRACKING_MIX))
    for k in range(WIDTH):
        head[f.LASTING + k] = k == f.BASE

    # The change may have been one of a column's level or unit, so the next rows are asked about the scales.
    columns = floats_at(call[f.AT_COLUMNS])
    for j in range(padded):
        columns[f.WINDOW_COUNT * padded + j] = columns[f.WINDOW_SQUARES * padded + j] = 0.0
    head[f.RESCALE_AT] = head[f.ROWS] + _RESCALE_ROWS
