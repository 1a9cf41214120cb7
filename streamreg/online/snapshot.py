"""Snapshots of the lanes, which show how weights fare on rows well ahead of those that they learned."""

import math

from streamreg.core.jit import helper, inline
from streamreg.core.simd import Lanes, Pointer, count, floats_at, get, like, never_inline, put, shift, total
from streamreg.families import switch
from streamreg.online import fields as f
from streamreg.online import mixing
from streamreg.online.algebra import Model, penalties_of, snapshot_margins
from streamreg.online.penalty import shrunk
from streamreg.online.restart import add_errors, restart_if_outdated
from streamreg.online.row import Row
from streamreg.online.scaling import unclip

_LONGEST_SPAN = 4096.0  # rows between snapshots
_JUDGED_FROM = 0.4  # of a span: earlier rows are too near the snapshot to tell what lasts
_NEAR = 0.06  # a user's delay is judged at distances within this share of it
_ALL_ROWS_UNTIL = 16_384
_CYCLE, _SAMPLED = 61, 16  # a prime, so that the sample meets each phase of a season


@inline
def is_sampled(head: Pointer) -> bool:
    """Whether this row is a judge. Once there are many rows, a share of them is evidence enough."""
    return head[f.ROWS] < _ALL_ROWS_UNTIL or int(head[f.ROWS]) % _CYCLE < _SAMPLED


@helper
def take_snapshot(call: Pointer, model: Model, lanes: Lanes) -> None:
    never_inline()
    head, dense, plane, rows = model.head, model.dense, model.plane, model.head[f.ROWS]
    if count(lanes) > 1:
        restart_if_outdated(call)
    for i in range(plane):
        dense[f.WEIGHT_SNAPSHOT * plane + i] = shrunk(dense[f.VALUE * plane + i], dense[f.THRESHOLD * plane + i])
    put(head, f.BIAS_SNAPSHOT, get(head, f.BIAS, lanes))
    put(head, f.LASTING_SNAPSHOT, get(head, f.LASTING, lanes))
    head[f.SNAPSHOT] = rows
    if head[f.HORIZON] > 0:
        head[f.NEXT_SNAPSHOT] = rows + math.floor((1 + _NEAR) * head[f.HORIZON]) + 1
    else:  # four in each doubling of the rows
        span = min(max(2.0 ** math.floor(math.log2(rows + 1)) / 4, 4.0), _LONGEST_SPAN)
        head[f.NEXT_SNAPSHOT] = (rows // span + 1) * span


@helper
def judge_snapshot(call: Pointer, model: Model, row: Row, y: float, weight: float, lanes: Lanes) -> float:
    """Judge the snapshot on a row that has just been learned. Returns what its lasting weights would have predicted."""
    never_inline()
    head, margins = model.head, snapshot_margins(model, row, lanes)
    age, span = head[f.ROWS] - head[f.SNAPSHOT], head[f.NEXT_SNAPSHOT] - head[f.SNAPSHOT]
    least_age = (1 - _NEAR) * head[f.HORIZON] if head[f.HORIZON] > 0 else _JUDGED_FROM * span
    if count(lanes) > 1 and age >= least_age and head[f.SNAPSHOT] >= head[f.STARTED]:
        margin = total(get(head, f.LASTING, lanes) * margins)
        costs = penalties_of(model, row, lanes) if model.penalised else like(0.0, lanes)
        # A base that had just started again was at its worst, and would make the other lanes look too good.
        was_restarted = head[f.FRESH_SHARE] < 1 and head[f.AGE] <= age + 2 * f.RESTART_AGE
        if head[f.HORIZON] > 0 or not was_restarted:
            mixing.judge(head, shift(head, f.LASTING_MIX), margins, 0.0, margin, y, weight, costs)
        add_errors(head, margins, y, weight)
    if not row.is_usual and call[f.AT_AHEAD]:
        unclip(floats_at(call[f.AT_COLUMNS]), call[f.PADDED], call[f.WIDTH_OF], row.raw)
        margins = snapshot_margins(model, row, lanes)
    return switch.mean(f.family_of(head), total(get(head, f.LASTING_SNAPSHOT, lanes) * margins))
