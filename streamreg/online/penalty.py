"""L2 decay and L1 thresholds. Sparse terms catch up when they are next used, as if they had never waited.

L1 is the cumulative penalty of Tsuruoka, Tsujii and Ananiadou (2009): gradient steps gather in a term's
value, penalty steps in its threshold, and the weight is what the value has beyond the threshold.
"""

from streamreg.core.jit import inline
from streamreg.core.simd import Lanes, Pointer, clamp, count, exp, fma, get, like, magnitude, put
from streamreg.online import fields as f


@inline
def shrunk(value: Lanes, threshold: Lanes) -> Lanes:
    return value - clamp(value, threshold)


@inline
def cost(head: Pointer, weights: Lanes) -> Lanes:
    return magnitude(weights) * fma(magnitude(weights), head[f.L2] / 2, head[f.L1])


@inline
def decay(head: Pointer, rate: Lanes, steps: float, l1: float, l2: float) -> tuple[Lanes, Lanes]:
    """The factor that `steps` penalty steps leave of a value, and what they add to its threshold."""
    if l2 == 0:
        return like(1.0, rate), rate * (l1 * steps)
    # A fixed rate keeps 1 - lr·l2 a step, as the textbook has it. Lanes keep e^(-rate·l2), which stays positive.
    keep = exp(like(head[f.LOG_KEEP] * steps, rate) if count(rate) == 1 else rate * (-l2 * steps))
    return keep, (1.0 - keep) * (l1 / l2)


@inline
def clock(head: Pointer, lanes: Lanes) -> float:
    """Penalty steps so far: lanes step on each row, a fixed rate on each mini-batch."""
    return head[f.ROWS] if count(lanes) > 1 else head[f.BATCHES]


@inline
def caught_up(head: Pointer, record: Pointer, now: float, lanes: Lanes) -> tuple[Lanes, Lanes]:
    """A sparse term's value and threshold at step `now`."""
    k, zero = count(lanes), like(0.0, lanes)
    value = get(f.part(record, f.TERM_VALUE, k), 0, lanes)
    if head[f.L1] == 0 and head[f.L2] == 0:
        return value, zero
    threshold = get(f.part(record, f.TERM_THRESHOLD, k), 0, lanes) if head[f.L1] else zero
    rate = get(f.part(record, f.TERM_RATE, k), 0, lanes) if k > 1 else like(head[f.LR], lanes)
    keep, pull = decay(head, rate, max(now - record[f.STAMP], 0.0), head[f.L1], head[f.L2])
    return value * keep, threshold * keep + pull


@inline
def settle(head: Pointer, record: Pointer, now: float, value: Lanes, threshold: Lanes) -> None:
    put(f.part(record, f.TERM_VALUE, count(value)), 0, value)
    if head[f.L1]:
        put(f.part(record, f.TERM_THRESHOLD, count(value)), 0, threshold)
    record[f.STAMP] = now


@inline
def served(head: Pointer, record: Pointer, lanes: Lanes) -> Lanes:
    """The weights with which a sparse term predicts now."""
    if head[f.BATCH] > 1 and record[f.SERVED_IN] == head[f.BATCHES] + 1:
        k = count(lanes)
        value = get(f.part(record, f.TERM_VALUE_SERVED, k), 0, lanes)
        return shrunk(value, get(f.part(record, f.TERM_THRESHOLD_SERVED, k), 0, lanes))
    value, threshold = caught_up(head, record, clock(head, lanes), lanes)
    return shrunk(value, threshold)
