"""Starting a learner from fixed weights, as if it had learned the rows behind them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from streamreg.core.classwise import Classwise
from streamreg.core.groupwise import Groupwise
from streamreg.core.linear import Linear
from streamreg.core.simd import WIDTH
from streamreg.online import fields as f
from streamreg.online import group_step as g
from streamreg.online.bank import Bank
from streamreg.online.grouped import GroupedWeights
from streamreg.online.softmax import SoftmaxWeights
from streamreg.online.weights import Weights

_LEAST_ROWS = 8.0  # a learner's first rows would set its intercept anew
_WIDEST_BOUND = 100.0  # deviations
_LEAST = 1e-290


@dataclass(frozen=True)
class Experience:
    """What a learner needs of the rows behind some weights, to take steps of the right size."""

    rows: float
    age: float  # the rows, or fewer if the earlier ones are outdated
    mean_weight: float
    # For each dense column:
    means: np.ndarray
    deviations: np.ndarray
    counts: np.ndarray  # of its values
    # For each slot:
    seen: np.ndarray
    units: np.ndarray  # the largest size of a sparse term, or 0 for a level
    mean_target: float
    target_deviation: float
    error_size: float  # a usual residual, or for a quantile the mean loss
    dispersion: float  # under the log link


def seed(learner: Weights, weights: Linear, slot_columns: np.ndarray, past: Experience) -> None:
    """Give these weights to all lanes of a learner that has learned nothing.

    `slot_columns` has the categorical column of each slot, or -1.
    """
    width, groups = len(past.means), len(weights.unseen)
    learner.reserve(width, len(slot_columns), 0)
    learner.reserve_typical(groups)
    learner.started = [True] * groups
    _set_pace(learner.head, past)
    learner.head[f.NORM] = np.count_nonzero(past.deviations) + groups
    if learner.head[f.SCALED]:
        _set_scales(learner, past)
    else:
        learner.columns[f.GATE, :width] = np.where(past.counts > 0, np.finfo(np.float64).max, -1.0)

    slopes, missing = (np.pad(part, (0, width - len(part))) for part in (weights.dense, weights.missing))
    at_mean = slopes * learner.columns[f.MEAN, :width]
    learner.dense[f.VALUE, :width] = (slopes / learner.columns[f.INVERSE, :width])[:, None]
    _set_terms(learner, learner.gaps, missing - at_mean, np.maximum(past.rows - past.counts, 0))

    unseen = np.append(weights.unseen, 0.0)[slot_columns]
    levels = np.where(past.seen > 0, weights.of_slots(np.arange(len(slot_columns))), unseen)
    bias = weights.intercept + at_mean.sum()
    if len(learner.typical):
        _set_terms(learner, learner.typical, weights.unseen, past.rows)
    elif learner.head[f.INTERCEPT]:  # new levels will start from zero, so that must be the usual level
        levels, bias = levels - unseen, bias + weights.unseen.sum()
    if learner.head[f.SCALED] and past.units.any():
        learner.units = past.units.copy()
        levels = levels * np.where(past.units > 0, past.units, 1.0)
    _set_terms(learner, learner.levels, levels, past.seen)
    learner.head[f.BIAS : f.BIAS + learner.lanes] = bias


def seeded_softmax(
    learners: list[Weights], weights: Classwise, slot_columns: np.ndarray, past: Experience, shares: np.ndarray
) -> SoftmaxWeights:
    """From a new logistic learner for each class. Here `past.error_size` is the mean loss."""
    shares = np.pad(shares, (0, len(learners) - len(shares)))
    for learner, own, share in zip(learners, weights.classes, shares, strict=True):
        seed(learner, own, slot_columns, replace(past, mean_target=share))
    squared_error = max(-math.expm1(-past.error_size), 1e-3) / len(learners)
    seeded = SoftmaxWeights(Bank(learners), shares * past.rows * past.mean_weight, noise=squared_error)
    seeded.pool.reserve(len(learners))
    return seeded


def seed_groups(
    learners: GroupedWeights,
    weights: Groupwise,
    slot_columns: np.ndarray,
    past: Experience,
    of_groups: Iterable[tuple[int, Experience]],
    loss: float,
) -> None:
    """Each group starts from the weights that predicted for it. Its own keep their lead until they lose it."""
    seed(learners.pooled, weights.pooled, slot_columns, past)
    learners.reserve(len(weights), [])
    for group, own_past in of_groups:
        start = weights.of_group(group) if weights.own[group] else weights.pooled
        learners.members.apply(partial(seed, weights=start, slot_columns=slot_columns, past=own_past), [group])
        if weights.own[group]:
            for at in g.STREAM, g.LASTING:
                contest = learners.contests[group, at:]
                contest[g.JUDGED], contest[g.IS_WON] = own_past.rows, 1.0
                contest[[g.SAVED, g.DIFFERENCE, g.LEAST_LOSS]] = loss


def _set_pace(head: np.ndarray, past: Experience) -> None:
    rows = head[f.ROWS] = head[f.REFRESHED] = max(round(past.rows), _LEAST_ROWS)
    head[f.AGE], head[f.MEAN_WEIGHT] = min(max(past.age, 1.0), rows), past.mean_weight
    head[f.TARGET_SUM] = past.mean_target * rows
    head[f.LARGEST_TARGET] = math.hypot(past.mean_target, past.target_deviation)
    if head[f.LOSS_GAIN]:
        head[f.LANE_LOSS : f.LANE_LOSS + WIDTH] = head[f.LAST_LOSS] = past.error_size
        head[f.SCALE] = past.error_size * math.sqrt(head[f.LOSS_GAIN])
    elif head[f.HAS_RESIDUALS]:
        head[f.SCALE] = past.error_size
    elif head[f.IS_LOG_LINK] and past.mean_target > 0:  # zeros alone tell no unit
        curvature = max(past.mean_target ** (2 - head[f.PARAMETER]), _LEAST)
        head[f.POSITIVES], head[f.CURVATURE], head[f.NOISE] = rows, curvature, past.dispersion / curvature


def _set_scales(learner: Weights, past: Experience) -> None:
    columns, has_intercept = learner.columns[:, : learner.width], learner.head[f.INTERCEPT]
    deviations = past.deviations if has_intercept else np.hypot(past.deviations, past.means)
    varies = deviations > _LEAST
    columns[f.MEAN], columns[f.COUNT], columns[f.ABSENT] = has_intercept * past.means, past.counts, 0.0
    columns[f.CENTRE] = columns[f.RECENT] = past.means
    columns[f.SD], columns[f.INVERSE] = deviations * varies, 1 / np.where(varies, deviations, 1.0)
    # No value of n lies more than √n deviations out, and clipping the ones that the weights were fitted on would hurt.
    columns[f.BOUND] = np.where(varies, np.sqrt(past.counts).clip(f.MIN_BOUND, _WIDEST_BOUND), f.MIN_BOUND)
    columns[f.GATE] = np.where(past.counts > 0, columns[f.BOUND] * varies, -1.0)


def _set_terms(learner: Weights, records: np.ndarray, values: np.ndarray, seen: np.ndarray | float) -> None:
    records[:, f.SEEN] = seen
    records[:, f.STAMP] = 0.0 if learner.head[f.LR] else learner.head[f.ROWS]  # no penalty is owed
    for part in f.TERM_VALUE, f.TERM_SNAPSHOT:
        start = f.TERM_COUNTERS + part * learner.lanes
        records[:, start : start + learner.lanes] = values[:, None]
