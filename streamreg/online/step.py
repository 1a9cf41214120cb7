"""The one compiled step: predict a row, then learn it.

It is written once and compiled twice: `lanes` is a float for a fixed rate, and a vector of eight for
`lr="auto"`. Losses and penalties are branches in it, not other code paths.
"""

import numpy as np

from streamreg.core.jit import helper, inline, kernel
from streamreg.core.simd import (
    WIDTH,
    Lanes,
    Pointer,
    apart,
    clamp,
    count,
    floats_at,
    fma,
    get,
    int32s_at,
    int64s_at,
    lane,
    larger,
    like,
    load,
    magnitude,
    narrow,
    prefetch,
    put,
    shift,
    sigmoid,
    smaller,
    splat,
    total,
    transpose4,
)
from streamreg.online import fields as f
from streamreg.online.lanes import AVERAGING, averaged, blended, follow_residual, reblend, refresh, reward
from streamreg.online.penalty import caught_up, clock, cost, settle, shown, shrunk
from streamreg.online.scaling import mend, standardise, tally

HUBER_K = 1.345
_HUBER_MEAN_SQUARE = 0.7102  # of min(|e|, HUBER_K) for a standard normal e


@helper
def _turn(addresses: Pointer, width: int, start: int, rows: int, tile: Pointer, pitch: int) -> None:
    """Copy a few rows of the columns into rows of the tile, which stays in cache."""
    apart()
    whole_width, whole_rows = width - width % 4, rows - rows % 4
    for j in range(0, whole_width, 4):
        for c in range(4):
            for i in range(0, f.TILE, WIDTH):
                prefetch(floats_at(addresses[j + c]), start + f.TILE + i)
        for i in range(0, whole_rows, 4):
            transpose4(shift(addresses, j), start + i, shift(tile, i * pitch + j), pitch)
    for j in range(0 if whole_rows < rows else whole_width, width):
        column = floats_at(addresses[j])
        for i in range(whole_rows if j < whole_width else 0, rows):
            tile[i * pitch + j] = column[start + i]


@inline
def _beside(z: Pointer, i: int, lanes: Lanes) -> Lanes:
    """The feature values that go with the i-th vector of a plane: eight columns, or one for eight lanes."""
    return splat(z[i]) if count(lanes) > 1 else load(z, i * WIDTH)


@inline
def _margins(values: Pointer, thresholds: Pointer, l1: float, z: Pointer, vectors: int, lanes: Lanes) -> Lanes:
    a = b = c = d = splat(0.0)
    if l1:
        for i in range(vectors):
            a, b = (
                fma(shrunk(load(values, i * WIDTH), load(thresholds, i * WIDTH)), _beside(z, i, lanes), b),
                a,
            )
        return narrow(a + b, lanes)
    whole = vectors & ~3
    for i in range(0, whole, 4):  # four sums, so that none waits for the one before
        a = fma(load(values, i * WIDTH), _beside(z, i, lanes), a)
        b = fma(load(values, (i + 1) * WIDTH), _beside(z, i + 1, lanes), b)
        c = fma(load(values, (i + 2) * WIDTH), _beside(z, i + 2, lanes), c)
        d = fma(load(values, (i + 3) * WIDTH), _beside(z, i + 3, lanes), d)
    for i in range(whole, vectors):
        a = fma(load(values, i * WIDTH), _beside(z, i, lanes), a)
    return narrow((a + b) + (c + d), lanes)


@helper
def _open_batch(head: Pointer, dense: Pointer, plane: int, lanes: Lanes) -> None:
    apart()
    for i in range(2 * plane):
        dense[f.VALUE_SHOWN * plane + i] = dense[f.VALUE * plane + i]
    put(head, f.BIAS_SHOWN, get(head, f.BIAS, lanes))
    put(head, f.BLEND_SHOWN, get(head, f.BLEND, lanes))


@helper
def _restart_scale(head: Pointer, size: float) -> None:
    apart()
    head[f.SCALE] = max(size, 1e-300)


@inline
def _error_bound(head: Pointer, error: float) -> tuple[float, float]:
    """Follow the residuals' scale. Gives the largest error that this row may pull with, and 1 / scale.

    Both come from earlier rows, so the step need not wait for this arithmetic.
    """
    size = abs(error)
    if head[f.SCALE] < 1e-290:
        _restart_scale(head, size)
    scale, huber = head[f.SCALE], head[f.LOSS] == f.HUBER
    inverse = 1 / scale
    ratio = smaller(size * inverse, HUBER_K if huber else 10.0)
    if size:
        share = ratio * ratio * (1 / _HUBER_MEAN_SQUARE if huber else 1.0) - 1
        head[f.SCALE] = scale * (1 + share * (0.5 / min(head[f.ROWS] + 2, 200.0)))
    if huber:
        # Outliers come singly. A run of them is a change, and the threshold must catch up with it.
        head[f.CLIPPED_RUN] = (head[f.CLIPPED_RUN] + 1) * (ratio == HUBER_K)
        if head[f.CLIPPED_RUN] > 8:
            head[f.SCALE] *= 1.5
        return HUBER_K * scale, inverse
    # One wild target must not wreck the weights, but large errors that recur belong in a squared loss.
    bound = larger(30 * scale, head[f.ERROR_BOUND])
    if size > bound:
        head[f.ERROR_BOUND] = min(size, 8 * bound)
    return bound, inverse


@inline
def _run(call: Pointer, lanes: Lanes) -> float:
    k = count(lanes)
    auto = k > 1
    head, columns, dense = (
        floats_at(call[f.AT_HEAD]),
        floats_at(call[f.AT_COLUMNS]),
        floats_at(call[f.AT_DENSE]),
    )
    width, padded, rows = call[f.WIDTH_OF], call[f.PADDED], call[f.ROW_COUNT]
    addresses, stride, record_bytes = int64s_at(call[f.AT_ADDRESSES]), call[f.STRIDE], 8 * call[f.RECORD]
    target, out, slot_columns = floats_at(call[f.AT_TARGET]), floats_at(call[f.AT_OUT]), call[f.SLOT_COLUMNS]
    weighted = call[f.AT_WEIGHTS] != 0
    plane, vectors = padded * k, width if auto else padded // WIDTH
    z, tile = shift(columns, f.Z * padded), floats_at(call[f.AT_SCRATCH])
    pitch = padded + WIDTH  # so that the tile's rows do not compete for cache sets
    # The row's sparse terms: their records' addresses and their values.
    active = int64s_at(call[f.AT_SCRATCH] + 8 * f.TILE * pitch)
    amounts = shift(tile, (f.TILE + 1) * pitch + slot_columns)
    l1, penalised, scaled = head[f.L1], head[f.L1] + head[f.L2] > 0, head[f.SCALED] != 0
    loss, batch = head[f.LOSS], head[f.BATCH]
    in_columns = stride == 1 and width > 1
    prediction, ahead = 0.0, 0 if in_columns else stride * (1 + 256 // max(width, 1))

    for i in range(rows):
        y = target[i]
        w = floats_at(call[f.AT_WEIGHTS])[i] if weighted else 1.0
        learning = abs(y) < np.inf and w > 0
        if learning and head[f.ROWS] >= head[f.NEXT_REFRESH]:
            refresh(head, columns, dense, width, padded, lanes)
        if batch > 1 and head[f.IN_BATCH] == 0:
            _open_batch(head, dense, plane, lanes)

        # Standardise.
        if in_columns:
            if i % f.TILE == 0:
                _turn(addresses, width, i, min(f.TILE, rows - i), tile, pitch)
            x = shift(tile, i % f.TILE * pitch)
        else:
            x = floats_at(addresses[0] + 8 * i * stride) if width else tile
        norm, usual = standardise(head, columns, padded, width, x, ahead)
        terms = 0
        if not usual:
            norm, terms = mend(
                head, columns, padded, width, x, learning, active, amounts, call[f.AT_GAPS], record_bytes
            )
        if scaled and learning:
            tally(columns, padded)
        for c in range(slot_columns):
            slot = int32s_at(call[f.AT_SLOTS])[c * rows + i]
            if 0 <= slot < call[f.LEVEL_COUNT]:
                active[terms] = call[f.AT_LEVELS] + slot * record_bytes
                amounts[terms] = floats_at(call[f.AT_VALUES])[c * rows + i] if call[f.AT_VALUES] else 1.0
                terms += 1

        # Predict, with the weights that the last whole mini-batch left.
        bias, blend = get(head, f.BIAS, lanes), get(head, f.BLEND_SHOWN if batch > 1 else f.BLEND, lanes)
        values = shift(dense, f.VALUE_SHOWN * plane) if batch > 1 else dense
        margins = get(head, f.BIAS_SHOWN, lanes) if batch > 1 else bias
        if auto and l1 and not learning:  # the same zeros as the reported coefficients have
            for j in range(width):
                margins += z[j] * blended(blend, shrunk(get(values, j * k, lanes), get(values, plane + j * k, lanes)))
        else:
            margins += _margins(values, shift(values, plane), l1, z, vectors, lanes)
        for a in range(terms):
            weights = shown(head, floats_at(active[a]), lanes)
            if auto and l1 and not learning:
                weights = like(blended(blend, weights), lanes)
            margins = fma(weights, amounts[a], margins)
        mixed = total(blend * margins) if auto else total(margins)
        carried = fma(head[f.CARRY], head[f.RESIDUAL], mixed) if auto else mixed
        prediction = sigmoid(carried) if loss == f.LOGISTIC else carried
        out[i] = prediction
        if not learning:
            continue
        if call[f.AT_WATCHED]:
            watched = lane(margins, f.WATCH)
            floats_at(call[f.AT_WATCHED])[i] = sigmoid(watched) if loss == f.LOGISTIC else watched

        # Find each lane's step.
        now = clock(head, lanes)
        error = y - prediction
        errors = like(error, lanes)
        if auto:
            own = margins
            if batch > 1:  # lanes learn from each row, so a large batch cannot stall them
                own = bias + _margins(dense, shift(dense, plane), l1, z, vectors, lanes)
            reach = fma(get(head, f.RATE, lanes), norm, get(head, f.BIAS_RATE, lanes))
            for a in range(terms):
                record = floats_at(active[a])
                reach = fma(_slot_rate(head, record, lanes), amounts[a] * amounts[a], reach)
                if batch > 1:
                    value, threshold = caught_up(head, record, now, lanes)
                    own = fma(shrunk(value, threshold), amounts[a], own)
            head[f.NORM_SUM] += norm + terms
            if weighted or head[f.MEAN_WEIGHT] != 1:
                head[f.MEAN_WEIGHT] += (w - head[f.MEAN_WEIGHT]) / (head[f.ROWS] + 1) if now else w - 1
                w = w / head[f.MEAN_WEIGHT] if now else 1.0
            inverse, bound, curvature = 1.0, 1.0, 1.0
            if loss == f.LOGISTIC:
                p = sigmoid(own)
                errors = y - p
                # Far on the wrong side the loss looks flat, but is about to bend.
                reach *= larger(p * (1.0 - p), magnitude(errors) * 0.1)
                curvature, residual = prediction * (1 - prediction), y - sigmoid(mixed)
            else:
                y = clamp(y, 1e280)
                if now == 0 and head[f.INTERCEPT]:  # the first target is the best guess of the offset
                    bias = own = margins = like(y, lanes)
                    mixed = carried = y
                limit, inverse = _error_bound(head, y - (total(blend * own) if batch > 1 else mixed))
                errors = clamp(y - own, smaller(get(head, f.PATIENCE, lanes) * head[f.SCALE], limit))
                bound = HUBER_K if loss == f.HUBER else 4.0
                error, residual = (y - carried) * inverse, clamp(y - mixed, bound * head[f.SCALE])
            # The implicit step: its size allows for the error that it removes, so it cannot overshoot.
            damping = 1.0 / fma(reach, w, 1.0)
            errors = errors * (damping * w)
            error = clamp(error, bound)
            regret = clamp((margins - mixed) * inverse, 100.0) * (error * w)
            if penalised:
                # Judged by loss alone, the blend would favour the lanes that shrink least. A sparse
                # term's penalty is charged on the rows that have it.
                costs = get(head, f.PENALTY, lanes)
                for a in range(terms):
                    record = floats_at(active[a])
                    costs = fma(cost(head, shown(head, record, lanes)), now / (record[f.SEEN] + 1), costs)
                regret += clamp((total(blend * costs) - costs) * inverse * inverse, 100.0)
                mean = get(head, f.DAMPING, lanes)
                put(head, f.DAMPING, fma(damping - mean, 1 / min(now + 1, 64.0), mean))
            reward(head, regret)
            if batch == 1:
                follow_residual(head, residual, error, curvature, inverse)
            if now < 1024 or int(now) & 3 == 0:
                reblend(head, lanes)
        else:
            if loss == f.HUBER:
                errors = clamp(errors, _error_bound(head, error)[0])
            errors = errors * (w * (1 / batch))
            if abs(y) > head[f.LARGEST_TARGET]:
                head[f.LARGEST_TARGET] = abs(y)
            limit = 1e300 if loss == f.LOGISTIC else 1e6 * head[f.LARGEST_TARGET]
            if not abs(carried) + abs(total(errors)) * head[f.LR] * (norm + terms + 1) <= limit:
                call[f.DIVERGED_AT] = i  # before the step that would ruin the weights
                return np.nan

        # Take it.
        put(head, f.BIAS, fma(get(head, f.BIAS_RATE, lanes), errors, bias))
        step = like(get(head, f.RATE, lanes) * errors, splat(0.0))
        if penalised and (auto or head[f.IN_BATCH] == 0):
            for j in range(vectors):
                term = shift(dense, j * WIDTH)
                keep = load(term, f.KEEP * plane)
                put(term, 0, fma(step, _beside(z, j, lanes), load(term, 0) * keep))
                if l1:
                    put(term, plane, fma(load(term, plane), keep, load(term, f.PULL * plane)))
        else:
            for j in range(0, vectors & ~3, 4):
                for v in range(4):
                    put(dense, (j + v) * WIDTH, fma(step, _beside(z, j + v, lanes), load(dense, (j + v) * WIDTH)))
            for j in range(vectors & ~3, vectors):
                put(dense, j * WIDTH, fma(step, _beside(z, j, lanes), load(dense, j * WIDTH)))
        for a in range(terms):
            _step_term(head, floats_at(active[a]), errors * amounts[a], now)
        head[f.ROWS] += 1
        if batch > 1 and head[f.IN_BATCH] + 1 < batch:
            head[f.IN_BATCH] += 1
        else:
            head[f.IN_BATCH] = 0
            head[f.BATCHES] += 1
    return prediction


@inline
def _slot_rate(head: Pointer, record: Pointer, lanes: Lanes) -> Lanes:
    """A rare level learns faster than a common one, as a running mean would."""
    boost = 1 / (record[f.SEEN] + 1 + f.SLOT_PRIOR)
    return fma(get(head, f.SLOT_BOOST, lanes), boost, get(head, f.SLOT_RATE, lanes))


@inline
def _step_term(head: Pointer, record: Pointer, errors: Lanes, now: float) -> None:
    k, rate = count(errors), _slot_rate(head, record, errors)
    if head[f.BATCH] > 1 and record[f.SHOWN_IN] != head[f.BATCHES] + 1:
        value, threshold = caught_up(head, record, now, errors)
        put(f.part(record, f.TERM_VALUE_SHOWN, k), 0, value)
        put(f.part(record, f.TERM_THRESHOLD_SHOWN, k), 0, threshold)
        record[f.SHOWN_IN] = head[f.BATCHES] + 1
    value, threshold = caught_up(head, record, now + 1, errors)
    record[f.SEEN] += 1
    if k > 1:
        share = AVERAGING / record[f.SEEN]
        value, threshold = averaged(head, value, share), averaged(head, threshold, share)
        if head[f.L1] + head[f.L2] > 0:
            put(f.part(record, f.TERM_RATE, k), 0, rate * get(head, f.DAMPING, errors))
    settle(head, record, now + 1, fma(rate, errors, value), threshold)


@kernel
def run_fixed(call: np.ndarray) -> float:
    """Run the rows of `call` at a fixed rate. Returns the last prediction, or NaN on divergence."""
    return _run(int64s_at(call.ctypes.data), 0.0)


@kernel
def run_auto(call: np.ndarray) -> float:
    return _run(int64s_at(call.ctypes.data), splat(0.0))
