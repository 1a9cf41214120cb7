"""Softmax on the one step. Each class has a logistic learner of whether a row is of it.

That learner's offset is minus the log of the other classes' summed odds. Its prediction is then the class's
probability, and so its gradient and curvature are those of softmax.
"""

import math
from typing import Any

import numpy as np

from streamreg.core import class_forecasts as cf
from streamreg.core import forecasts as fc
from streamreg.core.class_forecasts import base_rate
from streamreg.core.jit import inline, kernel
from streamreg.core.simd import WIDTH, clamp, floats_at, int64s_at
from streamreg.online import fields as f
from streamreg.online.bank import room_for_row, select_row, step

# The rows of `work`, with a value for each class.
_MARGINS, _ODDS, _OFFSETS, _EARLIER = range(4)
# `scalars` has what one call of the step reads and writes, and then a forecast.
_TARGET, _OFFSET, _PREDICTION, _WATCHED, _AHEAD, _ORIGIN, _FORECAST = range(7)
_LEAST, _MOST = 1e-300, 1 - 2.0**-53  # probabilities that have a finite logit

FIRST_NOISE, _NOISE_ROWS = 1 / 8, 256.0
_LEAST_GAIN, _MOST_GAIN = 4.0, 32.0


@inline
def _at(array: np.ndarray, index: int) -> Any:
    return np.int64(array.ctypes.data) + 8 * index


@inline
def _odds(margins: np.ndarray, odds: np.ndarray, classes: int) -> tuple[int, float]:
    """Fill `odds`, against the likeliest of the first so many classes. Returns that class, and their sum."""
    top, summed = 0, 0.0
    for k in range(classes):
        if margins[k] > margins[top]:
            top = k
    for k in range(classes):
        odds[k] = math.exp(margins[k] - margins[top])
        summed += odds[k]
    return top, summed


@inline
def _set_offsets(margins: np.ndarray, odds: np.ndarray, offsets: np.ndarray) -> None:
    top, summed = _odds(margins, odds, len(margins))
    others = 0.0  # summed apart, since the top class's odds may swamp them
    for k in range(len(margins)):
        if k != top:
            offsets[k] = -margins[top] - math.log(summed - odds[k])
            others += odds[k]
    offsets[top] = -margins[top] - math.log(max(others, _LEAST))


@inline
def _predict(calls: np.ndarray, one: np.ndarray, scalars: np.ndarray, margins: np.ndarray, kept: np.ndarray) -> None:
    """Fill `margins`, and `kept` with the learners' forecasts as far as it has room."""
    scalars[_TARGET] = np.nan
    one[f.AT_TARGET], one[f.AT_OUT] = _at(scalars, _TARGET), _at(scalars, _PREDICTION)
    one[f.AT_FORECASTS], one[f.AT_ORIGINS] = _at(scalars, _FORECAST), _at(scalars, _ORIGIN)
    for k in range(len(calls)):
        step(calls, k, one)
        margins[k] = clamp(scalars[_FORECAST + fc.MARGIN], 1e300)
        if k < len(kept):
            for at in range(cf.BASE_RATE):
                kept[k, at] = scalars[_FORECAST + at]


@inline
def _complete(kept: np.ndarray, work: np.ndarray, counts: np.ndarray, rows: float, known: int) -> int:
    """Turn the learners' forecasts into that of the `known` classes. Returns the likeliest."""
    top, summed = _odds(work[_MARGINS], work[_ODDS], known)
    weight = max(counts.sum(), _LEAST)
    for k in range(known):
        for at in range(WIDTH):
            kept[k, fc.LANE_MARGINS + at] += work[_OFFSETS, k]
        kept[k, fc.MARGIN] += work[_OFFSETS, k]
        kept[k, fc.PREDICTION] = work[_ODDS, k] / summed
        kept[k, cf.BASE_RATE] = base_rate(counts[k] / weight, rows, known)
    kept[known:] = 0.0
    return top


@inline
def _outcome(kept: np.ndarray, label: int) -> tuple[float, float, float]:
    """A class that was not known yet is charged what the base rates charge one without rows."""
    top = known = 0
    while known < len(kept) and kept[known, cf.BASE_RATE] > 0:
        if kept[known, fc.PREDICTION] > kept[top, fc.PREDICTION]:
            top = known
        known += 1
    if label >= known:
        chance = base_rate(0.0, kept[0, fc.KNOWN_ROWS], known + 1)
        return chance, chance, 0.0
    return kept[label, fc.PREDICTION], kept[label, cf.BASE_RATE], 1.0 if top == label else 0.0


@inline
def _follow_noise(noise: np.ndarray, kept: np.ndarray, label: int, classes: int, rows: float) -> None:
    """The mean squared error of a class's probability, which is also the mean curvature of its loss."""
    squares = 0.0
    for k in range(classes):
        squares += ((k == label) - kept[k, fc.PREDICTION]) ** 2
    noise[0] += (squares / classes - noise[0]) / min(rows + 8, _NOISE_ROWS)


@inline
def _set_gain(calls: np.ndarray, noise: float) -> None:
    """Many classes, or ones that are easily told apart, leave the loss flat. `auto` must then take longer steps."""
    for k in range(len(calls)):
        floats_at(calls[k, f.AT_HEAD])[f.GAIN] = min(max(1 / noise, _LEAST_GAIN), _MOST_GAIN)


@inline
def _learn(
    calls: np.ndarray, one: np.ndarray, scalars: np.ndarray, work: np.ndarray, label: int, late: int
) -> tuple[float, bool]:
    """Step each class. `late` is the address of the forecast, if that was made earlier.

    Returns the watch lane's probability of the label, and whether a learner diverged.
    """
    watched = np.nan
    one[f.AT_OFFSETS], one[f.AT_WATCHED], one[f.FIRST_ROW] = _at(scalars, _OFFSET), _at(scalars, _WATCHED), -1
    for k in range(len(calls)):
        scalars[_TARGET], scalars[_OFFSET], scalars[_AHEAD] = k == label, work[_OFFSETS, k], np.nan
        one[f.AT_FORECASTS] = late + 8 * k * cf.FIELDS if late else 0
        if math.isnan(step(calls, k, one)):
            return watched, True
        if k == label:
            watched = scalars[_WATCHED]
        work[_EARLIER, k] = scalars[_AHEAD]
    return watched, False


@inline
def _chance_ahead(work: np.ndarray, label: int) -> float:
    """Of the label by the snapshots, each of which has predicted against the other classes as they are now."""
    earlier = work[_EARLIER]
    for k in range(len(earlier)):
        chance = min(max(earlier[k], _LEAST), _MOST)
        earlier[k] = math.log(chance / (1 - chance)) - work[_OFFSETS, k]
    _, summed = _odds(earlier, work[_ODDS], len(earlier))
    return work[_ODDS, label] / summed


@kernel
def run_softmax(
    rows: np.ndarray,
    calls: np.ndarray,
    counts: np.ndarray,
    noise: np.ndarray,
    known: int,
    pool: np.ndarray,
    outcomes: np.ndarray,
    probabilities: np.ndarray,
) -> float:
    """Predict and learn the `rows`, as `run_auto` does. A prediction is the likeliest class.

    `counts` has each class's weight so far. The first row's own label may be beyond the `known` classes.
    `outcomes` and `probabilities` are filled unless they are empty.
    """
    one, scalars, work = room_for_row(rows), np.zeros(_FORECAST + fc.FIELDS), np.empty((4, len(calls)))
    likeliest, forecasts, lead = 0, floats_at(rows[f.AT_FORECASTS]), floats_at(calls[0, f.AT_HEAD])
    for i in range(rows[f.ROW_COUNT]):
        y, w = floats_at(rows[f.AT_TARGET])[i], floats_at(rows[f.AT_WEIGHTS])[i] if rows[f.AT_WEIGHTS] else 1.0
        origin = int64s_at(rows[f.AT_ORIGINS])[i] if rows[f.AT_FORECASTS] else -1
        is_late = origin >= 0 and origin != rows[f.FIRST_ROW] + i
        cell = int(forecasts[origin * fc.FIELDS + cf.CELL]) if origin >= 0 else 0
        cell = cell if 0 < cell < len(pool) else 0  # a model file may name any
        kept = pool[cell]

        select_row(rows, i, one)
        _predict(calls, one, scalars, work[_MARGINS], kept[:0] if is_late else kept)
        _set_offsets(work[_MARGINS], work[_ODDS], work[_OFFSETS])
        if not is_late:
            likeliest = _complete(kept, work, counts, lead[f.ROWS], known)
            floats_at(rows[f.AT_OUT])[i] = likeliest
            for k in range(probabilities.shape[1]):
                probabilities[i, k] = kept[k, fc.PREDICTION] if k < known else 0.0
            if origin >= 0:
                forecasts[origin * fc.FIELDS + fc.PREDICTION] = likeliest
        elif not cell:
            kept[:] = 0.0  # it was predicted by one learner, which tells nothing of these
        known = len(calls)
        if not (abs(y) < np.inf and w > 0):
            continue

        label = int(y)
        if cell or not is_late:
            _follow_noise(noise, kept, label, known, lead[f.ROWS])
            if outcomes.size:
                outcomes[i, cf.CHANCE], outcomes[i, cf.BASE_CHANCE], outcomes[i, cf.HIT] = _outcome(kept, label)
        _set_gain(calls, noise[0])
        counts[label] += w
        one[f.AT_AHEAD] = _at(scalars, _AHEAD) if rows[f.AT_AHEAD] else 0
        watched, has_diverged = _learn(calls, one, scalars, work, label, _at(kept, 0) if is_late else 0)
        if has_diverged:
            rows[f.DIVERGED_AT] = i
            return np.nan
        if rows[f.AT_WATCHED]:
            floats_at(rows[f.AT_WATCHED])[i] = watched
        if rows[f.AT_AHEAD] and not math.isnan(work[_EARLIER, 0]):
            floats_at(rows[f.AT_AHEAD])[i] = _chance_ahead(work, label)
    return float(likeliest)
