"""The compiled part of `--by`: the one step on each row's group, and the choice between that and the pooled learner."""

import math

import numpy as np

from streamreg.core import forecasts as fc
from streamreg.core import readings as rd
from streamreg.core.grouping import fetch, fetch_row, run_end
from streamreg.core.jit import helper, inline, kernel
from streamreg.core.simd import WIDTH, Pointer, clamp, floats_at, int64s_at, never_inline, prefetch, shift
from streamreg.families import switch
from streamreg.families.base import Key
from streamreg.online import fields as f
from streamreg.online.bank import room_for_row, select_row, step
from streamreg.online.penalty import shrunk
from streamreg.online.readout import read_auto, read_fixed

PREDICTED, WATCHED, AHEAD = range(3)  # what a learner gives for each row, as in `Weights.learn`
_ORIGIN = 3
_FETCH_AHEAD, _CONTESTS_AHEAD = 2, 8  # rows

# A contest of a group's learner with the pooled one has running means of the loss that it saved, of the size of
# that difference, and of the lesser loss.
JUDGED, SAVED, DIFFERENCE, LEAST_LOSS, IS_WON = range(5)
CONTEST = 5
# A group has two. The pooled learner's fast lanes follow a group whose rows come together, but its saved weights do
# not. So the second contest is with its slow lane. And if a long run of its rows was one group's, even that followed.
STREAM, LASTING, HAD_RUN = 0, CONTEST, 2 * CONTEST
FIELDS = HAD_RUN + 1
RUN_GROUP, RUN_ROWS, ALL_ROWS = range(3)
_LONG_RUN, _LONG_FIRST_RUN = 100, 8
_MEMORY = 256.0  # rows
_WILD = 20.0  # times the usual loss


@helper
def _take_reading(call: np.ndarray, reading: np.ndarray) -> None:
    never_inline()
    head, columns, dense = floats_at(call[f.AT_HEAD]), floats_at(call[f.AT_COLUMNS]), floats_at(call[f.AT_DENSE])
    padded, lanes = call[f.PADDED], 1 if head[f.LR] else WIDTH
    for j in range(call[f.WIDTH_OF]):
        weight, inverse = 0.0, columns[f.INVERSE * padded + j]
        for k in range(lanes):
            at = j * lanes + k
            weight += head[f.BLEND + k] * shrunk(dense[at], dense[f.THRESHOLD * padded * lanes + at])
        reading[rd.WEIGHT, j], reading[rd.DEVIATION, j] = weight * inverse, 1 / inverse
        reading[rd.MEAN, j], reading[rd.RECENT_MEAN, j] = columns[f.CENTRE * padded + j], columns[f.RECENT * padded + j]


@inline
def _fetch_member(call: Pointer, lanes: int, start: float, end: float) -> None:
    """Ask for a part of a learner. Asked for all at once, it would hold up the step as long as if it were read."""
    padded = call[f.PADDED]
    fetch(floats_at(call[f.AT_HEAD]), f.HEAD, start, end)
    fetch(floats_at(call[f.AT_COLUMNS]), f.COLUMN_FIELDS * padded, start, end)
    for plane in range(f.WEIGHT_SNAPSHOT + 1):
        fetch(shift(floats_at(call[f.AT_DENSE]), plane * padded * lanes), call[f.WIDTH_OF] * lanes, start, end)


@kernel
def run_members(
    rows: np.ndarray,
    calls: np.ndarray,
    members: np.ndarray,
    order: np.ndarray,
    section: int,
    out: np.ndarray,
    places: np.ndarray,
    readings: np.ndarray,
) -> None:
    """Run each of the `rows`, in this `order`, on its member. Their forecasts start at the field `section`.

    A member that has learned nothing predicts NaN.
    """
    one, scalars = room_for_row(rows), np.zeros(_ORIGIN + 1)
    at_scalars = np.int64(scalars.ctypes.data)
    lanes = 1 if floats_at(rows[f.AT_HEAD])[f.LR] else WIDTH
    end, next_member, share, fetched = 0, -1, 0.0, 0.0
    for k, i in enumerate(order):
        if k == end:
            end = run_end(members, order, k, len(order))
            next_member, share, fetched = members[order[end]] if end < len(order) else -1, 1 / (end - k), 0.0
        if next_member >= 0:
            next_call = int64s_at(np.int64(calls.ctypes.data) + next_member * calls.strides[0])
            _fetch_member(next_call, lanes, fetched, fetched + share)
            fetched += share
        coming = order[min(k + _FETCH_AHEAD, len(order) - 1)]
        fetch_row(int64s_at(rows[f.AT_ADDRESSES]), rows[f.WIDTH_OF], coming * rows[f.STRIDE])
        prefetch(floats_at(rows[f.AT_TARGET]), coming)
        prefetch(floats_at(out.ctypes.data), coming * out.shape[1])
        prefetch(floats_at(places.ctypes.data), coming)
        member = members[i]
        if member < 0:
            continue
        select_row(rows, i, one)
        scalars[WATCHED] = scalars[AHEAD] = np.nan
        one[f.AT_OUT], one[f.AT_WATCHED] = at_scalars + 8 * PREDICTED, at_scalars + 8 * WATCHED
        one[f.AT_AHEAD] = at_scalars + 8 * AHEAD if rows[f.AT_AHEAD] else 0
        one[f.AT_TARGET] = rows[f.AT_TARGET] + 8 * i
        one[f.AT_OFFSETS] = rows[f.AT_OFFSETS] + 8 * i if rows[f.AT_OFFSETS] else 0
        if rows[f.AT_FORECASTS]:  # to the step, the row's forecast is the only one of a table
            origin = int64s_at(rows[f.AT_ORIGINS])[i]
            one[f.AT_FORECASTS] = rows[f.AT_FORECASTS] + 8 * (origin * fc.GROUPED_FIELDS + section)
            one[f.AT_ORIGINS], one[f.FIRST_ROW] = at_scalars + 8 * _ORIGIN, origin != rows[f.FIRST_ROW] + i
        calls[member, f.AT_SCRATCH] = rows[f.AT_SCRATCH]
        is_blank = floats_at(calls[member, f.AT_HEAD])[f.ROWS] == 0
        step(calls, member, one)
        if one[f.DIVERGED_AT] >= 0:
            rows[f.DIVERGED_AT] = i
            return
        out[i, PREDICTED] = np.nan if is_blank and section == fc.OWN else scalars[PREDICTED]
        out[i, WATCHED], out[i, AHEAD] = scalars[WATCHED], scalars[AHEAD]
        if places[i] >= 0:
            _take_reading(one, readings[places[i]])


@inline
def _judge(contest: Pointer, weight: float, pooled_loss: float, own_loss: float) -> None:
    """The group's learner takes over once it is ahead by about a standard error, and stays until it is behind."""
    saved, least = weight * (pooled_loss - own_loss), weight * min(pooled_loss, own_loss)
    if not abs(saved) + least < np.inf:
        return
    contest[JUDGED] += 1
    share = max(2 / (contest[JUDGED] + 1), 1 / _MEMORY)  # late rows count for more, since it is learning
    contest[LEAST_LOSS] += share * (least - contest[LEAST_LOSS])
    bound = _WILD * contest[LEAST_LOSS] if contest[LEAST_LOSS] > 0 else np.inf
    saved = clamp(saved, bound)
    contest[SAVED] += share * (saved - contest[SAVED])
    contest[DIFFERENCE] += share * (abs(saved) - contest[DIFFERENCE])
    needed = 0.0 if contest[IS_WON] else contest[DIFFERENCE] * math.sqrt(share)
    contest[IS_WON] = 1.0 if contest[SAVED] > needed else 0.0


@inline
def _loss(family: Key, y: float, prediction: float) -> float:
    return switch.row_scores(family, y, prediction, y, y, 1)[0]


@inline
def _follow_run(contests: Pointer, run: Pointer, group: int) -> None:
    run[RUN_ROWS] = run[RUN_ROWS] + 1 if run[RUN_GROUP] == group else 1
    run[RUN_GROUP], run[ALL_ROWS] = group, run[ALL_ROWS] + 1
    if run[RUN_ROWS] >= (_LONG_FIRST_RUN if run[RUN_ROWS] == run[ALL_ROWS] else _LONG_RUN):
        contests[HAD_RUN] = 1.0


@kernel
def choose(
    rows: np.ndarray,
    family: Key,
    groups: np.ndarray,
    own: np.ndarray,
    state: np.ndarray,
    run: np.ndarray,
    out: np.ndarray,
) -> None:
    """Give each row the prediction of the learner that has done better on its group, and then judge both.

    `out` and the outputs of `rows` come filled by the pooled learner.
    """
    table = floats_at(rows[f.AT_FORECASTS])
    for i, group in enumerate(groups):
        coming = groups[min(i + _CONTESTS_AHEAD, len(groups) - 1)]
        fetch(shift(floats_at(state.ctypes.data), coming * FIELDS), FIELDS, 0.0, 1.0)
        of_pooled, of_own = out[i], own[i, PREDICTED]
        out[i] = of_own if group >= 0 and state[group, STREAM + IS_WON] else of_pooled
        if rows[f.AT_FORECASTS]:
            origin = int64s_at(rows[f.AT_ORIGINS])[i]
            at = origin * fc.GROUPED_FIELDS
            if origin == rows[f.FIRST_ROW] + i:
                table[at + fc.PREDICTION], table[at + fc.GROUP] = out[i], group
                table[at + fc.OWN + fc.PREDICTION] = of_own
            of_pooled, of_own = table[at + fc.POOLED + fc.PREDICTION], table[at + fc.OWN + fc.PREDICTION]
            out[i] = table[at + fc.PREDICTION]
        y, w = floats_at(rows[f.AT_TARGET])[i], floats_at(rows[f.AT_WEIGHTS])[i] if rows[f.AT_WEIGHTS] else 1.0
        if not (abs(y) < np.inf and w > 0 and group >= 0):
            continue
        contests = shift(floats_at(state.ctypes.data), group * FIELDS)
        if rows[f.AT_AHEAD]:
            is_own = contests[STREAM + IS_WON] or contests[LASTING + IS_WON] or contests[HAD_RUN]
            if is_own:
                floats_at(rows[f.AT_AHEAD])[i] = own[i, AHEAD]
        if not math.isnan(of_own):
            _judge(shift(contests, STREAM), w, _loss(family, y, of_pooled), _loss(family, y, of_own))
        if not math.isnan(own[i, PREDICTED]):
            pooled_loss, own_loss = (
                _loss(family, y, floats_at(rows[f.AT_WATCHED])[i]),
                _loss(family, y, own[i, PREDICTED]),
            )
            _judge(shift(contests, LASTING), w, pooled_loss, own_loss)
        _follow_run(contests, int64s_at(run.ctypes.data), group)


@kernel
def read_members(calls: np.ndarray, columns: int, out: np.ndarray) -> None:
    """As `read_auto`, with a row of `out` for each member's lasting weights."""
    for member in range(len(out)):
        if floats_at(calls[member, f.AT_HEAD])[f.LR]:
            read_fixed(calls[member], f.LASTING, columns, out[member])
        else:
            read_auto(calls[member], f.LASTING, columns, out[member])
