"""The one compiled step: predict a row, then learn it.

It is written once and compiled twice: `lanes` is a float for a fixed rate, and a vector of eight for
`lr="auto"`. Penalties are branches in it, and the loss is a family's code.
"""

import numpy as np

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
    smaller,
    splat,
    total,
)
from streamreg.families import switch
from streamreg.online import fields as f
from streamreg.online.algebra import Model, descend, latest_margins, margins_of, slot_rate, sparse_margin
from streamreg.online.lanes import follow_residual, reblend, refresh, reward
from streamreg.online.penalty import clock, cost, served
from streamreg.online.residuals import error_bound, first_guess
from streamreg.online.row import Row, read_row


@inline
def _run(call: Pointer, lanes: Lanes) -> float:
    auto, head, width, padded = count(lanes) > 1, floats_at(call[f.AT_HEAD]), call[f.WIDTH_OF], call[f.PADDED]
    dense, plane, vectors = floats_at(call[f.AT_DENSE]), padded * count(lanes), width if auto else padded // WIDTH
    model = Model(head, dense, plane, vectors, head[f.L1], head[f.L1] + head[f.L2] > 0, head[f.BATCH] > 1)
    family, prediction = int(head[f.FAMILY]), 0.0
    for i in range(call[f.ROW_COUNT]):
        y = floats_at(call[f.AT_TARGET])[i]
        w = floats_at(call[f.AT_WEIGHTS])[i] if call[f.AT_WEIGHTS] else 1.0
        learning = abs(y) < np.inf and w > 0
        if learning and head[f.ROWS] >= head[f.NEXT_REFRESH]:
            refresh(head, floats_at(call[f.AT_COLUMNS]), dense, width, padded, lanes)
        if model.batched and head[f.IN_BATCH] == 0:
            _open_batch(head, dense, plane, lanes)
        row = read_row(call, i, learning)

        margins, blend = margins_of(model, row, lanes), get(head, f.BLEND_SERVED if model.batched else f.BLEND, lanes)
        mixed = total(blend * margins if auto else margins)
        if auto and model.l1 and not learning:
            mixed = sparse_margin(model, row, blend)
        margin = fma(head[f.CARRY], head[f.RESIDUAL], mixed) if auto else mixed
        prediction = switch.mean(family, margin)
        floats_at(call[f.AT_OUT])[i] = prediction
        if not learning:
            continue
        if call[f.AT_WATCHED]:
            floats_at(call[f.AT_WATCHED])[i] = switch.mean(family, lane(margins, f.WATCH)) if auto else prediction

        if auto:
            errors = _lane_errors(model, row, y, w, margins, blend, mixed, prediction)
        else:
            error = switch.gradient(family, y, prediction)
            if head[f.ROBUST_THRESHOLD] < np.inf:
                error = clamp(error, error_bound(head, error)[0])
            errors = like(error * (w / head[f.BATCH]), lanes)
            if _diverges(head, row, y, margin, total(errors)):
                call[f.DIVERGED_AT] = i
                return np.nan
        descend(model, row, errors, clock(head, lanes))

        head[f.ROWS] += 1
        if model.batched and head[f.IN_BATCH] + 1 < head[f.BATCH]:
            head[f.IN_BATCH] += 1
        else:
            head[f.IN_BATCH] = 0
            head[f.BATCHES] += 1
    return prediction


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
    if abs(y) > head[f.LARGEST_TARGET]:
        head[f.LARGEST_TARGET] = abs(y)
    limit = 1e6 * head[f.LARGEST_TARGET] if head[f.HAS_RESIDUALS] else 1e300
    return not abs(margin) + abs(error) * head[f.LR] * (row.norm + row.terms + 1) <= limit


@inline
def _lane_errors(
    model: Model, row: Row, y: float, w: float, margins: Lanes, blend: Lanes, mixed: float, prediction: float
) -> Lanes:
    """The error that each lane is to step on. The blend and the carry learn from the row here too."""
    head, now = model.head, model.head[f.ROWS]
    # Lanes learn from each row, so a large batch cannot stall them.
    own = latest_margins(model, row, margins) if model.batched else margins
    reach = fma(get(head, f.RATE, own), row.norm, get(head, f.BIAS_RATE, own))  # of a step, on this row's margin
    for a in range(row.terms):
        reach = fma(slot_rate(head, floats_at(row.records[a]), own), row.amounts[a] * row.amounts[a], reach)
    head[f.NORM_SUM] += row.norm + row.terms
    if w != head[f.MEAN_WEIGHT]:  # the weights' unit must not matter
        head[f.MEAN_WEIGHT] = head[f.MEAN_WEIGHT] + (w - head[f.MEAN_WEIGHT]) / (now + 1) if now else w
        w = w / head[f.MEAN_WEIGHT]
    else:
        w = 1.0

    if not head[f.HAS_RESIDUALS]:
        family = int(head[f.FAMILY])
        means = switch.mean(family, own)
        errors, error = switch.gradient(family, y, means), switch.gradient(family, y, prediction)
        residual = switch.gradient(family, y, switch.mean(family, mixed))
        # Far on the wrong side, a flat loss is about to bend.
        reach *= larger(switch.curvature(family, means), magnitude(errors) * 0.1)
        inverse, curvature = 1.0, switch.curvature(family, prediction)
    else:
        y, bound, curvature = clamp(y, 1e280), min(head[f.ROBUST_THRESHOLD], 4.0), 1.0
        if now < 3 and head[f.INTERCEPT]:
            put(head, f.BIAS, like(first_guess(head, y), own))
            return like(0.0, own)
        limit, inverse = error_bound(head, y - (total(blend * own) if model.batched else mixed))
        errors = clamp(y - own, smaller(get(head, f.PATIENCE, own) * head[f.SCALE], limit))
        error, residual = clamp((y - prediction) * inverse, bound), clamp(y - mixed, bound * head[f.SCALE])
    # The implicit step: its size allows for the error that it removes, so it cannot overshoot.
    damping = 1.0 / fma(reach, w, 1.0)

    regret = clamp((margins - mixed) * inverse, 100.0) * (error * w)
    if model.penalised:
        # Judged by loss alone, the blend would favour the lanes that shrink least. A sparse term's penalty
        # is charged on the rows that have it.
        costs, mean = get(head, f.PENALTY, own), get(head, f.DAMPING, own)
        for a in range(row.terms):
            record = floats_at(row.records[a])
            costs = fma(cost(head, served(head, record, own)), now / (record[f.SEEN] + 1), costs)
        regret += clamp((total(blend * costs) - costs) * inverse * inverse, 100.0)
        put(head, f.DAMPING, fma(damping - mean, 1 / min(now + 1, 64.0), mean))
    reward(head, regret)
    if not model.batched:
        follow_residual(head, residual, error, curvature, inverse)
    if now < 1024 or int(now) & 3 == 0:
        reblend(head, own)
    return errors * (damping * w)


@kernel
def run_fixed(call: np.ndarray) -> float:
    """Run the rows of `call` at a fixed rate. Returns the last prediction, or NaN on divergence."""
    return _run(int64s_at(call.ctypes.data), 0.0)


@kernel
def run_auto(call: np.ndarray) -> float:
    return _run(int64s_at(call.ctypes.data), splat(0.0))
