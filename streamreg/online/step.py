"""The one compiled step: predict a row, then learn it.

It is written once and compiled twice: `lanes` is a float for a fixed rate, and a vector of eight for
`lr="auto"`. Penalties are branches in it, and the loss is a family's code.
"""

import numpy as np

from streamreg.core import forecasts as fc
from streamreg.core.jit import helper, inline, kernel
from streamreg.core.simd import (
    WIDTH,
    Lanes,
    Pointer,
    clamp,
    count,
    floats_at,
    fma,
    get,
    int64s_at,
    lane,
    larger,
    like,
    magnitude,
    never_inline,
    put,
    shift,
    smaller,
    splat,
    total,
)
from streamreg.families import switch
from streamreg.online import fields as f
from streamreg.online import log_link, mixing, pinball
from streamreg.online.algebra import Model, descend, latest_margins, margins_of, penalties_of, slot_rate, sparse_margin
from streamreg.online.curvature import follow_curvature
from streamreg.online.penalty import clock
from streamreg.online.refresh import refresh
from streamreg.online.residuals import error_bound, first_guess
from streamreg.online.row import Row, read_row
from streamreg.online.snapshot import is_sampled, judge_snapshot, take_snapshot

_LONGEST_LOG_STEP = 30.0  # of a margin under the log link, at a fixed rate


@inline
def _run(call: Pointer, lanes: Lanes) -> float:
    auto, head, width, padded = count(lanes) > 1, floats_at(call[f.AT_HEAD]), call[f.WIDTH_OF], call[f.PADDED]
    dense, plane, vectors = floats_at(call[f.AT_DENSE]), padded * count(lanes), width if auto else padded // WIDTH
    model = Model(head, dense, plane, vectors, head[f.L1], head[f.L1] + head[f.L2] > 0, head[f.BATCH] > 1)
    family, prediction = f.family_of(head), 0.0
    columns, looks_ahead = floats_at(call[f.AT_COLUMNS]), auto or call[f.AT_AHEAD] != 0
    for i in range(call[f.ROW_COUNT]):
        y = floats_at(call[f.AT_TARGET])[i]
        w = floats_at(call[f.AT_WEIGHTS])[i] if call[f.AT_WEIGHTS] else 1.0
        learning = abs(y) < np.inf and w > 0
        if learning and head[f.ROWS] >= head[f.NEXT_REFRESH]:
            refresh(head, columns, dense, width, padded, lanes)
        if looks_ahead and learning and head[f.ROWS] >= head[f.NEXT_SNAPSHOT]:
            take_snapshot(call, model, lanes)
        if model.batched and head[f.IN_BATCH] == 0:
            _open_batch(head, dense, plane, lanes)
        # A stream's own predictions are clipped alike, whenever their labels come. Those on request are linear.
        row = read_row(call, i, learning, auto and (call[f.AT_FORECASTS] != 0 or head[f.HORIZON] > 0))

        margins, blend = margins_of(model, row, lanes), get(head, f.BLEND_SERVED if model.batched else f.BLEND, lanes)
        mixed = total(blend * margins if auto else margins)
        if auto and model.l1 and not learning:
            mixed = sparse_margin(model, row, blend)
        margin = fma(head[f.CARRY], head[f.RESIDUAL], mixed) if auto else mixed
        prediction = switch.mean(family, margin)
        floats_at(call[f.AT_OUT])[i] = prediction
        if call[f.AT_FORECASTS] and int64s_at(call[f.AT_ORIGINS])[i] == call[f.FIRST_ROW] + i:
            _keep_forecast(call, i, margins, margin, prediction)
        if not learning:
            continue
        if call[f.AT_WATCHED]:
            floats_at(call[f.AT_WATCHED])[i] = switch.mean(family, lane(margins, f.WATCH)) if auto else prediction

        sampled = is_sampled(head)
        if auto:
            w = _relative_weight(head, w)
            if sampled and not head[f.HORIZON]:
                _judge(call, model, row, i, y, w, margins, margin)
            errors = _lane_errors(model, row, y, w, margins, blend, mixed)
        elif head[f.IS_LOG_LINK] and head[f.SCALED] and log_link.is_starting(head):
            log_link.start(head, y, row.offset, lanes)
            put(head, f.BIAS_SERVED, get(head, f.BIAS, lanes))  # or the batch would take its step from zero
            errors = like(0.0, lanes)
        else:
            error = switch.gradient(family, y, prediction)
            if head[f.ROBUST_THRESHOLD] < np.inf:
                error = clamp(error, error_bound(head, error))
            errors = like(error * (w / head[f.BATCH]), lanes)
            if _diverges(head, row, y, margin, total(errors)):
                call[f.DIVERGED_AT] = i
                return np.nan
        descend(model, row, errors, clock(head, lanes))
        if looks_ahead and (sampled or head[f.HORIZON] > 0) and head[f.SNAPSHOT] > 0:
            ahead = judge_snapshot(call, model, row, y, w, lanes)
            if call[f.AT_AHEAD]:
                floats_at(call[f.AT_AHEAD])[i] = ahead

        head[f.ROWS] += 1
        if model.batched and head[f.IN_BATCH] + 1 < head[f.BATCH]:
            head[f.IN_BATCH] += 1
        else:
            head[f.IN_BATCH] = 0
            head[f.BATCHES] += 1
    return prediction


@inline
def _forecast(call: Pointer, i: int) -> Pointer:
    return shift(floats_at(call[f.AT_FORECASTS]), int64s_at(call[f.AT_ORIGINS])[i] * fc.FIELDS)


@inline
def _keep_forecast(call: Pointer, i: int, margins: Lanes, margin: float, prediction: float) -> None:
    head, forecast = floats_at(call[f.AT_HEAD]), _forecast(call, i)
    put(forecast, fc.LANE_MARGINS, margins)
    forecast[fc.LAST_RESIDUAL], forecast[fc.KNOWN_ROWS] = head[f.RESIDUAL], head[f.ROWS]
    forecast[fc.MARGIN], forecast[fc.PREDICTION] = margin, prediction


@inline
def _judge(call: Pointer, model: Model, row: Row, i: int, y: float, w: float, margins: Lanes, margin: float) -> None:
    """Show the tracking mix the prediction that this row was given: this one, unless its label is late."""
    head, mix = model.head, shift(model.head, f.TRACKING_MIX)
    residual, known_rows = head[f.RESIDUAL], head[f.ROWS]
    if call[f.AT_FORECASTS]:
        forecast = _forecast(call, i)
        margins, margin = get(forecast, fc.LANE_MARGINS, margins), forecast[fc.MARGIN]
        residual, known_rows = forecast[fc.LAST_RESIDUAL], forecast[fc.KNOWN_ROWS]
    if known_rows >= 3 and known_rows >= head[f.STARTED]:  # before that, no lane had begun
        if head[f.LOSS_GAIN]:
            pinball.follow_coverage(head, y - margin)
        if call[f.AT_FORECASTS]:
            head[f.LAG] += (head[f.ROWS] - known_rows - head[f.LAG]) / min(mix[f.JUDGED] + 1, 256.0)
        costs = penalties_of(model, row, margins) if model.penalised else like(0.0, margins)
        mixing.judge(head, mix, margins, residual, margin, y, w, costs)


@inline
def _relative_weight(head: Pointer, weight: float) -> float:
    """The unit of the sample weights must not matter."""
    if weight == head[f.MEAN_WEIGHT]:
        return 1.0
    rows, mean = head[f.ROWS], head[f.MEAN_WEIGHT]
    head[f.MEAN_WEIGHT] = mean + (weight - mean) / (rows + 1) if rows else weight
    return weight / head[f.MEAN_WEIGHT]


@helper
def _open_batch(head: Pointer, dense: Pointer, plane: int, lanes: Lanes) -> None:
    never_inline()
    for i in range(2 * plane):
        dense[f.VALUE_SERVED * plane + i] = dense[f.VALUE * plane + i]
    put(head, f.BIAS_SERVED, get(head, f.BIAS, lanes))
    put(head, f.BLEND_SERVED, get(head, f.BLEND, lanes))


@inline
def _diverges(head: Pointer, row: Row, y: float, margin: float, error: float) -> bool:
    """Whether a fixed rate's next step could take this row's margin absurdly far beyond any target."""
    step = abs(error) * head[f.LR] * (row.norm + row.terms + 1)
    if head[f.IS_LOG_LINK]:
        return not (step <= _LONGEST_LOG_STEP and abs(margin) < 1e300)
    if abs(y) > head[f.LARGEST_TARGET]:
        head[f.LARGEST_TARGET] = abs(y)
    limit = 1e6 * head[f.LARGEST_TARGET] if head[f.HAS_RESIDUALS] and not head[f.LOSS_GAIN] else 1e300
    return not abs(margin) + step <= limit


@helper
def _note_unusual_error(model: Model, row: Row, error: float) -> None:
    """The base's error, had it left out the values that may be wild. It tells whether the target follows them."""
    never_inline()
    for j in range(model.vectors):
        if abs(row.z[j]) >= f.MIN_BOUND:
            error += model.dense[f.VALUE * model.plane + j * WIDTH + f.BASE] * row.z[j]
    model.head[f.UNUSUAL_ERROR] = max(model.head[f.UNUSUAL_ERROR], abs(error))


@inline
def _lane_errors(model: Model, row: Row, y: float, w: float, margins: Lanes, blend: Lanes, mixed: float) -> Lanes:
    """The error that each lane is to step on."""
    head, now, family = model.head, model.head[f.ROWS], f.family_of(model.head)
    # Lanes learn from each row, so a large batch cannot stall them.
    own = latest_margins(model, row, margins) if model.batched else margins
    reach = fma(get(head, f.RATE, own), row.norm, get(head, f.BIAS_RATE, own))  # of a step, on this row's margin
    for a in range(row.terms):
        reach = fma(slot_rate(head, floats_at(row.records[a]), own), row.amounts[a] * row.amounts[a], reach)
    head[f.NORM_SUM] += row.norm + row.terms

    if head[f.HAS_RESIDUALS]:
        y = clamp(y, 1e280)
        if now < 3 and head[f.INTERCEPT]:
            put(head, f.BIAS, like(first_guess(head, y), own))
            return like(0.0, own)
        limit = error_bound(head, y - (total(blend * own) if model.batched else mixed))
        errors = clamp(y - own, smaller(get(head, f.PATIENCE, own) * head[f.SCALE], limit))
        if not row.is_usual:
            _note_unusual_error(model, row, y - lane(own, f.BASE))
        residual = clamp(y - mixed, min(head[f.ROBUST_THRESHOLD], 4.0) * head[f.SCALE])
        if head[f.LOSS_GAIN]:
            errors, curvatures = pinball.pulls(head, y, own)
            reach *= curvatures
            residual += head[f.SHIFT]
    elif head[f.IS_LOG_LINK]:
        if log_link.is_starting(head):
            log_link.start(head, y, row.offset, own)
            return like(0.0, own)
        errors, curvatures, residual = log_link.pulls(head, y, w, own, total(blend * own))
        reach *= curvatures
    else:
        head[f.TARGET_SUM] += y
        if now == 0 and head[f.INTERCEPT]:
            own = like(0.0, own)
            put(head, f.BIAS, own - row.offset)
        means = switch.mean(family, own)
        errors, curvatures = switch.gradient(family, y, means), switch.curvature(family, means)
        prediction = switch.mean(family, mixed)
        residual, bend = switch.gradient(family, y, prediction), 0.1
        if 0 < y < 1 or head[f.CURVATURE]:  # proportions, which may tell far more than a class does
            curvature = max(switch.curvature(family, prediction), 1e-12)
            follow_curvature(head, w, residual, curvature, 0 < y < 1 or abs(residual) > 0.5)
            residual /= head[f.GAIN] * max(curvature * head[f.STRETCH], abs(residual) / 2)
            bend = 0.5
        reach *= larger(curvatures, magnitude(errors) * bend)  # far on the wrong side, a flat loss is about to bend
    if not model.batched:
        head[f.RESIDUAL] = residual
    # The implicit step: its size allows for the error that it removes, so it cannot overshoot.
    damping = 1.0 / fma(reach, w, 1.0)
    if model.penalised:
        mean = get(head, f.DAMPING, own)
        put(head, f.DAMPING, fma(damping - mean, 1 / min(now + 1, 64.0), mean))
    return errors * (damping * w)


@kernel
def run_fixed(call: np.ndarray) -> float:
    """Run the rows of `call` at a fixed rate. Returns the last prediction, or NaN on divergence."""
    return _run(int64s_at(call.ctypes.data), 0.0)


@kernel
def run_auto(call: np.ndarray) -> float:
    return _run(int64s_at(call.ctypes.data), splat(0.0))
