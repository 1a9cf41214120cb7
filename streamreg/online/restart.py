"""After a lasting change, the base describes rows that no longer matter. It then starts again from a better lane.

The test is each lane's squared error on rows well ahead of the last snapshot. A season can favour a fast lane too,
but leaves its errors in runs, so the more those are correlated, the larger the margin by which it must win. That
does not hold if it also wins clearly within the runs: then the slopes have changed.
"""

from streamreg.core.jit import helper, inline
from streamreg.core.simd import WIDTH, Lanes, Pointer, clamp, floats_at, fma, get, never_inline, put, shift
from streamreg.families import switch
from streamreg.online import fields as f
from streamreg.online import mixing

_LEAST_ROWS = 128  # that are judged in a span
_RUN_ROWS = 8  # whose errors are summed, to tell their correlation
_LEAST_RATIO, _RATIO_IF_CORRELATED = 1.25, 16.0
_RATIO_WITHIN_RUNS = 2.0
_LEAST_CLASS_ERROR = 0.01  # squared: a spell without the rarer class proves nothing
_RESCALE_ROWS = 1024


@inline
def add_errors(head: Pointer, margins: Lanes, y: float, weight: float) -> None:
    family = f.family_of(head)
    errors = switch.gradient(family, y, switch.mean(family, margins)) * weight**0.5
    if head[f.HAS_RESIDUALS]:
        if not head[f.SPAN_ROWS]:
            head[f.SPAN_UNIT] = max(head[f.LASTING_MIX + f.UNIT], 1e-290)
        errors = clamp(errors * (1 / head[f.SPAN_UNIT]), 1e100)
    put(head, f.SPAN_SQUARES, fma(errors, errors, get(head, f.SPAN_SQUARES, errors)))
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
    best = f.BASE
    for k in range(WIDTH):
        if head[f.SPAN_SQUARES + k] < head[f.SPAN_SQUARES + best]:
            best = k
    squares = head[f.SPAN_SQUARES + best] + 1e-200
    correlation = max(head[f.RUN_SQUARES + best] / squares - 1, 0.0) / (_RUN_ROWS - 1)
    needed = _LEAST_RATIO + _RATIO_IF_CORRELATED * correlation
    if head[f.HAS_RESIDUALS] and _within_runs(head, f.BASE) > _RATIO_WITHIN_RUNS * _within_runs(head, best):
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
