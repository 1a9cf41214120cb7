"""The work that need not be done on each row. It is due at fixed row counts, so chunking cannot change it."""

import numpy as np

from streamreg.core.jit import helper
from streamreg.core.simd import Lanes, Pointer, count, fma, get, like, never_inline, put, shift
from streamreg.online import fields as f
from streamreg.online.lanes import AVERAGING, averaged, set_rates
from streamreg.online.mixing import remix
from streamreg.online.penalty import cost, decay, shrunk
from streamreg.online.scaling import absorb, penalty_unit

_MOST_ROWS = 128.0  # between two refreshes
_SPARING_ROWS = 32.0


@helper
def refresh(head: Pointer, columns: Pointer, dense: Pointer, width: int, padded: int, lanes: Lanes) -> None:
    """Bring the scales, the rates, the mixes, the penalty factors and the average up to date."""
    never_inline()
    k, rows = count(lanes), head[f.ROWS]
    plane, new = padded * k, rows - head[f.REFRESHED]
    is_rescaling = 0 < head[f.RESCALE_AT] <= rows
    head[f.AGE] = f.RESTART_AGE if is_rescaling else head[f.AGE] + new
    share = AVERAGING * new / (head[f.AGE] + 1)
    if k > 1:
        if new:
            head[f.NORM] += (head[f.NORM_SUM] - new * head[f.NORM]) / min(rows, 1000.0)
        head[f.NORM_SUM] = 0.0
        set_rates(head)
        remix(head)
    rate = get(head, f.RATE, lanes) * get(head, f.DAMPING, lanes)
    keep, pull = decay(head, rate, 1.0, head[f.L1], head[f.L2])
    bias, snapshot_bias = get(head, f.BIAS, lanes), get(head, f.BIAS_SNAPSHOT, lanes)
    penalties, unit = like(0.0, lanes), 1.0
    for j in range(width):
        column, term = shift(columns, j), shift(dense, j * k)
        moved, stretch, kept = absorb(head, column, padded, term[f.VALUE * plane + f.BASE], is_rescaling)
        value, threshold = get(term, f.VALUE * plane, lanes), get(term, f.THRESHOLD * plane, lanes)
        bias += shrunk(value, threshold) * moved  # a new mean must not move the predictions
        put(term, f.VALUE * plane, (averaged(head, value, share) if k > 1 else value) * kept)
        put(term, f.THRESHOLD * plane, (averaged(head, threshold, share) if k > 1 else threshold) * kept)
        snapshot = get(term, f.WEIGHT_SNAPSHOT * plane, lanes)
        snapshot_bias = fma(snapshot, moved, snapshot_bias)
        put(term, f.WEIGHT_SNAPSHOT * plane, snapshot * stretch)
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
        if head[f.L1] + head[f.L2] > 0:  # otherwise a learner may lack these planes
            put(term, f.KEEP * plane, keep)
            put(term, f.PULL * plane, pull)
    put(head, f.BIAS, averaged(head, bias, share) if k > 1 else bias)
    put(head, f.BIAS_SNAPSHOT, snapshot_bias)
    put(head, f.PENALTY, penalties)
    if is_rescaling:
        head[f.RESCALE_AT] = 0.0
    head[f.REFRESHED], head[f.UNUSUAL_ERROR] = rows, 0.0
    least = max(min(rows // 2, _SPARING_ROWS), 1.0) if head[f.IS_SPARING] else 1.0
    head[f.NEXT_REFRESH] = rows + min(max(rows // 32, least), _MOST_ROWS) if head[f.SCALED] else np.inf
