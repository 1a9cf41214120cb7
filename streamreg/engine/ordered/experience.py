"""What a saved run tells of its rows: from its moments, its solution or its learner, whichever it has."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streamreg.core.errors import StreamregError
from streamreg.engine.state import State
from streamreg.exact.accumulator import Accumulator
from streamreg.exact.groups.reference import GroupedReference
from streamreg.online import fields as f
from streamreg.online.grouped import GroupedWeights
from streamreg.online.seeding import Experience
from streamreg.online.softmax import SoftmaxWeights
from streamreg.online.weights import Weights

_FEW_ROWS = 10  # to tell the size of the errors by


class _Terms(NamedTuple):
    """As `Experience` has them."""

    means: np.ndarray
    deviations: np.ndarray
    counts: np.ndarray
    seen: np.ndarray
    units: np.ndarray


def experience_of(state: State, needs_scales: bool) -> Experience:
    rows, learner = state.rows_behind, _learner(state)
    moments = None if state.reference is None else state.reference.moments
    if learner is None:
        assert moments is not None
        age, mean_weight = float(rows), moments.weight / moments.rows
        terms = _terms_of_moments(moments, state.encoder.slot_columns())
    else:
        head, terms = learner.head, _terms_of_learner(state, learner)
        age, mean_weight = head[f.AGE] if head[f.SCALED] else rows, _mean_weight(state, learner)
        if needs_scales and not head[f.SCALED]:
            raise StreamregError(
                "the model of --init stepped on raw values and kept no scales, so --lr must be a number"
            )
    mean, variance = np.nan_to_num(state.target_moments()).tolist()
    if state.origin is not None and learner is not None and not state.tally.used:
        mean = learner.head[f.TARGET_SUM] / learner.rows
    errors = _error_size(state, learner), _dispersion(state, learner, mean, variance)
    return Experience(rows, age, mean_weight, *terms, mean, math.sqrt(variance), *errors)


def of_groups(state: State, pooled: Experience, count: int) -> Iterator[tuple[int, Experience]]:
    """Of each of the first so many groups that has had rows. What was not kept of a group is taken from all rows."""
    learners, slot_columns = state.online and state.online.weights, state.encoder.slot_columns()
    if isinstance(learners, GroupedWeights):
        for group in np.flatnonzero(learners.members.heads(f.ROWS)[:count]).tolist():
            member = learners.members.member(group)
            own = _terms_of_learner(state, member)._asdict()
            own |= {"rows": member.rows, "age": member.head[f.AGE]}
            if member.head[f.SCALE] and not state.family.is_kinked:
                own["error_size"] = member.head[f.SCALE]
            yield group, replace(pooled, **own)
        return
    sums = state.reference.groups if isinstance(state.reference, GroupedReference) else None
    if (fits := state.solution and state.solution.groups) is None:
        return
    for group in np.flatnonzero(fits.rows).tolist():
        rows, loss = float(fits.rows[group]), float(fits.loss[group])
        if sums is None:
            own = {"counts": pooled.counts * (rows / pooled.rows), "seen": pooled.seen * (rows / pooled.rows)}
        else:
            own = _terms_of_moments(sums.accumulator(group), slot_columns)._asdict()
            own["error_size"] = math.sqrt(loss) if fits.freedom[group] >= _FEW_ROWS and loss > 0 else pooled.error_size
        yield group, replace(pooled, rows=rows, age=rows, **own)


def usual_loss(state: State) -> float:
    """Of one row, or 0 if that is not known."""
    if state.online is not None:
        loss = state.online.metrics.losses()[1]
    else:
        assert state.solution is not None
        loss = state.solution.loss if state.solution.groups is None else state.solution.groups.overall_loss
    return max(loss, 0.0) if math.isfinite(loss) else 0.0


def _learner(state: State) -> Weights | None:
    weights = state.online and state.online.weights
    if isinstance(weights, GroupedWeights):
        return weights.pooled
    return weights.lead if isinstance(weights, SoftmaxWeights) else weights


def _mean_weight(state: State, learner: Weights) -> float:
    assert state.online is not None
    metrics = state.online.metrics
    return metrics.totals()[1] / metrics.rows if metrics.rows else learner.head[f.MEAN_WEIGHT]


def _fitted_to(values: np.ndarray, length: int) -> np.ndarray:
    return np.pad(values, (0, length - len(values)))


def _terms_of_learner(state: State, learner: Weights) -> _Terms:
    width, slots, head = len(state.encoder.dense), state.encoder.layout.slot_count, learner.head
    columns = learner.columns[:, : learner.width]
    counts = columns[f.COUNT] + head[f.ROWS] - head[f.REFRESHED] - columns[f.ABSENT]
    means = np.where(columns[f.SD] > 0, columns[f.CENTRE], columns[f.MEAN])
    deviations = columns[f.SD]
    if not head[f.INTERCEPT]:  # its scale is then the root mean square
        deviations = deviations * np.sqrt(np.maximum(1 - (means * columns[f.INVERSE]) ** 2, 0.0))
    of_columns = (_fitted_to(values, width) for values in (means, deviations, counts))
    return _Terms(*of_columns, _fitted_to(learner.levels[:, f.SEEN], slots), _fitted_to(learner.units, slots))


def _terms_of_moments(moments: Accumulator, slot_columns: np.ndarray) -> _Terms:
    rows, (means, deviations) = moments.rows, np.nan_to_num(moments.spreads()[:2, 1:])
    counts, has_gaps = np.full(moments.width, rows), moments.missing_term >= 0
    counts[has_gaps] *= np.maximum(1 - moments.share(moments.missing_term[has_gaps]), 0.0)
    terms = moments.indices(np.arange(len(slot_columns)))
    is_met = terms >= 0
    sums, squares = np.zeros((2, len(terms)))
    sums[is_met], squares[is_met] = (
        rows * moments.share(terms[is_met]),
        rows * moments.share(terms[is_met], terms[is_met]),
    )
    # The largest size of a sparse term is lost, but it is 1 for an indicator, and never beyond the root of its squares.
    units = np.where(np.isclose(sums, squares, rtol=1e-9, atol=0), is_met, np.sqrt(squares))
    seen = np.where(is_met, np.maximum(squares / np.where(units > 0, units, 1.0) ** 2, 1.0), 0.0)
    return _Terms(means, deviations, counts, seen, units * (slot_columns < 0))


def _error_size(state: State, learner: Weights | None) -> float:
    family = state.family
    is_squared = family.has_residuals and not family.is_kinked
    if is_squared and learner is not None and learner.head[f.SCALE]:
        return learner.head[f.SCALE]
    if family.is_robust and state.online is None and state.solution is not None:
        return state.solution.scale
    return math.sqrt(usual_loss(state)) if is_squared else usual_loss(state)


def _dispersion(state: State, learner: Weights | None, mean: float, variance: float) -> float:
    if state.family.link != "log" or not mean > 0:
        return 1.0
    if learner is not None and not learner.head[f.LR] and learner.head[f.CURVATURE]:
        return learner.head[f.NOISE] * learner.head[f.CURVATURE]
    pearson = math.nan if state.solution is None else state.solution.pearson_chi2
    if state.reference is not None and math.isfinite(pearson):
        return pearson / state.reference.moments.weight
    return variance / mean**state.family.parameter  # that of a constant, which is no less
