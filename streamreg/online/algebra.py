"""A row times the weights, and a step along a row, for one lane or for eight."""

from typing import NamedTuple

from streamreg.core.jit import helper, inline
from streamreg.core.simd import (
    WIDTH,
    Lanes,
    Pointer,
    count,
    floats_at,
    fma,
    get,
    like,
    load,
    narrow,
    never_inline,
    prefetch,
    put,
    shift,
    splat,
    total,
)
from streamreg.online import fields as f
from streamreg.online.lanes import AVERAGING, averaged, blended
from streamreg.online.penalty import caught_up, cost, served, settle, shrunk
from streamreg.online.row import Row


class Model(NamedTuple):
    head: Pointer
    dense: Pointer
    plane: int  # numbers in each plane of `dense`
    vectors: int  # of a plane that are in use
    l1: float
    penalised: bool
    batched: bool


@inline
def _values_for(z: Pointer, i: int, lanes: Lanes) -> Lanes:
    """The feature values that go with the i-th vector of a plane: eight columns, or one for eight lanes."""
    return splat(z[i]) if count(lanes) > 1 else load(z, i * WIDTH)


@inline
def _dot(values: Pointer, thresholds: Pointer, l1: float, z: Pointer, vectors: int, lanes: Lanes) -> Lanes:
    a = b = c = d = splat(0.0)
    if l1:
        for i in range(vectors):
            a, b = (
                fma(shrunk(load(values, i * WIDTH), load(thresholds, i * WIDTH)), _values_for(z, i, lanes), b),
                a,
            )
        return narrow(a + b, lanes)
    whole = vectors & ~3
    for i in range(0, whole, 4):  # four sums, so that none waits for the one before
        a = fma(load(values, i * WIDTH), _values_for(z, i, lanes), a)
        b = fma(load(values, (i + 1) * WIDTH), _values_for(z, i + 1, lanes), b)
        c = fma(load(values, (i + 2) * WIDTH), _values_for(z, i + 2, lanes), c)
        d = fma(load(values, (i + 3) * WIDTH), _values_for(z, i + 3, lanes), d)
    for i in range(whole, vectors):
        a = fma(load(values, i * WIDTH), _values_for(z, i, lanes), a)
    return narrow((a + b) + (c + d), lanes)


@inline
def margins_of(model: Model, row: Row, lanes: Lanes) -> Lanes:
    """With the weights that the last whole mini-batch left."""
    head, values = model.head, shift(model.dense, f.VALUE_SERVED * model.plane * model.batched)
    margins = _dot(values, shift(values, model.plane), model.l1, row.z, model.vectors, lanes)
    margins += get(head, f.BIAS_SERVED if model.batched else f.BIAS, lanes) + row.offset
    for a in range(row.terms):
        margins = fma(served(head, floats_at(row.records[a]), lanes), row.amounts[a], margins)
    return margins


@helper
def latest_margins(model: Model, row: Row, lanes: Lanes) -> Lanes:
    """With the weights that the lanes have reached inside a mini-batch."""
    head, dense = model.head, model.dense
    margins = _dot(dense, shift(dense, model.plane), model.l1, row.z, model.vectors, lanes)
    margins += get(head, f.BIAS, lanes) + row.offset
    for a in range(row.terms):
        value, threshold = caught_up(head, floats_at(row.records[a]), head[f.ROWS], lanes)
        margins = fma(shrunk(value, threshold), row.amounts[a], margins)
    return margins


@inline
def snapshot_margins(model: Model, row: Row, lanes: Lanes) -> Lanes:
    """With the weights as they were at the last snapshot. A sparse term takes its copy when it first changes."""
    head, weights = model.head, shift(model.dense, f.WEIGHT_SNAPSHOT * model.plane)
    margins = _dot(weights, weights, 0.0, row.z, model.vectors, lanes)
    margins += get(head, f.BIAS_SNAPSHOT, lanes) + row.offset
    for a in range(row.terms):
        record = floats_at(row.records[a])
        margins = fma(get(f.part(record, f.TERM_SNAPSHOT, count(lanes)), 0, lanes), row.amounts[a], margins)
    return margins


@helper
def penalties_of(model: Model, row: Row, lanes: Lanes) -> Lanes:
    """Each lane's penalty. That of a sparse term is charged on the rows that have it."""
    head = model.head
    costs = get(head, f.PENALTY, lanes)
    for a in range(row.terms):
        record = floats_at(row.records[a])
        costs = fma(cost(head, served(head, record, lanes)), head[f.ROWS] / (record[f.SEEN] + 1), costs)
    return costs


@helper
def sparse_margin(model: Model, row: Row, blend: Lanes) -> float:
    """The blend's margin, with the same zeros as the reported coefficients have under L1."""
    never_inline()
    head, values = model.head, shift(model.dense, f.VALUE_SERVED * model.plane * model.batched)
    margin = total(blend * get(head, f.BIAS_SERVED if model.batched else f.BIAS, blend)) + row.offset
    for j in range(model.vectors):
        at = j * count(blend)
        margin += row.z[j] * blended(blend, shrunk(get(values, at, blend), get(values, model.plane + at, blend)))
    for a in range(row.terms):
        margin += row.amounts[a] * blended(blend, served(head, floats_at(row.records[a]), blend))
    return margin


@inline
def slot_rate(head: Pointer, record: Pointer, lanes: Lanes) -> Lanes:
    """A rare level learns faster than a common one, as a running mean would."""
    boost = 1 / fma(record[f.SEEN], head[f.FRESH_SHARE], (1 + f.SLOT_PRIOR) * head[f.STRETCH])
    return fma(get(head, f.SLOT_BOOST, lanes), boost, get(head, f.SLOT_RATE, lanes))


@inline
def _step_term(head: Pointer, record: Pointer, errors: Lanes, now: float) -> None:
    k, rate = count(errors), slot_rate(head, record, errors)
    if head[f.BATCH] > 1 and record[f.SERVED_IN] != head[f.BATCHES] + 1:
        value, threshold = caught_up(head, record, now, errors)
        put(f.part(record, f.TERM_VALUE_SERVED, k), 0, value)
        put(f.part(record, f.TERM_THRESHOLD_SERVED, k), 0, threshold)
        record[f.SERVED_IN] = head[f.BATCHES] + 1
    value, threshold = caught_up(head, record, now + 1, errors)
    if record[f.SNAPSHOT_IN] != head[f.SNAPSHOT]:
        put(f.part(record, f.TERM_SNAPSHOT, k), 0, shrunk(value, threshold))
        record[f.SNAPSHOT_IN] = head[f.SNAPSHOT]
    record[f.SEEN] += 1
    if k > 1:
        share = AVERAGING / fma(record[f.SEEN] - 1, head[f.FRESH_SHARE], 1.0)
        value, threshold = averaged(head, value, share), averaged(head, threshold, share)
        if head[f.L1] + head[f.L2] > 0:
            put(f.part(record, f.TERM_RATE, k), 0, rate * get(head, f.DAMPING, errors))
    settle(head, record, now + 1, fma(rate, errors, value), threshold)


@inline
def descend(model: Model, row: Row, errors: Lanes, now: float) -> None:
    """Add rate × error × value to each of the row's terms, and decay the weights."""
    head, dense, plane, z = model.head, model.dense, model.plane, row.z
    put(head, f.BIAS, fma(get(head, f.BIAS_RATE, errors), errors, get(head, f.BIAS, errors)))
    step = like(get(head, f.RATE, errors) * errors, splat(0.0))
    if model.penalised and (count(errors) > 1 or head[f.IN_BATCH] == 0):
        for j in range(model.vectors):
            term = shift(dense, j * WIDTH)
            keep = load(term, f.KEEP * plane)
            put(term, 0, fma(step, _values_for(z, j, errors), load(term, 0) * keep))
            if model.l1:
                put(term, plane, fma(load(term, plane), keep, load(term, f.PULL * plane)))
    else:
        for j in range(0, model.vectors & ~3, 4):
            for v in range(4 // count(errors) or 1):  # asked for amid the arithmetic, it comes without a stall
                prefetch(row.coming, (j + v) * WIDTH // count(errors))
            for v in range(4):
                put(dense, (j + v) * WIDTH, fma(step, _values_for(z, j + v, errors), load(dense, (j + v) * WIDTH)))
        for j in range(model.vectors & ~3, model.vectors):
            put(dense, j * WIDTH, fma(step, _values_for(z, j, errors), load(dense, j * WIDTH)))
    for a in range(row.terms):
        _step_term(head, floats_at(row.records[a]), errors * row.amounts[a], now)
