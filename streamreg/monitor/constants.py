"""The best constant of the rows so far, for the losses under which that is not their mean."""

from dataclasses import dataclass, field

import numpy as np

from streamreg.core.jit import inline, kernel
from streamreg.families.base import Family

VALUE, WEIGHT, POINTS, ROWS = range(4)
MOST_POINTS = 256
_SLOPE = 0.1  # how fast a point's share of the weight may grow with its distance from the quantile
_REFRESH_ROWS = 16
_LEAST_MEAN = 1e-300


@inline
def rate_guess(rate: float, offset: float, y: float, rows: int) -> float:
    """What a constant rate is scored on. One of zero would lose infinitely, so it is then the mean with this row."""
    guess = rate * np.exp(offset) if rate > 0 else y / (rows + 1)
    return max(guess, _LEAST_MEAN)


@kernel
def _track_rate(
    state: np.ndarray, power: float, targets: np.ndarray, weights: np.ndarray, offsets: np.ndarray, out: np.ndarray
) -> None:
    for i in range(len(targets)):
        out[i] = state[VALUE]
        if abs(targets[i]) < np.inf:
            weight = weights[i] * np.exp((2 - power) * offsets[i])
            state[WEIGHT] += weight
            if weight > 0:
                state[VALUE] += (targets[i] * np.exp(-offsets[i]) - state[VALUE]) * (weight / state[WEIGHT])


@inline
def _insert(values: np.ndarray, masses: np.ndarray, count: int, y: float, weight: float) -> int:
    at, end = 0, count
    while at < end:
        middle = (at + end) // 2
        if values[middle] < y:
            at = middle + 1
        else:
            end = middle
    if at < count and values[at] == y:
        masses[at] += weight
        return count
    for k in range(count, at, -1):
        values[k], masses[k] = values[k - 1], masses[k - 1]
    values[at], masses[at] = y, weight
    return count + 1


@inline
def _compress(values: np.ndarray, masses: np.ndarray, total: float, level: float) -> int:
    """Merge neighbours, as a t-digest does, but finest around one level. Fewer than 200 points are left."""
    finest = max(0.02 * min(level, 1 - level), 1e-4)
    last, below = 0, 0.0
    for k in range(1, len(values)):
        both = masses[last] + masses[k]
        if both / total <= finest + _SLOPE * abs((below + both / 2) / total - level):
            share = masses[k] / both
            values[last], masses[last] = values[last] * (1 - share) + values[k] * share, both
        else:
            below += masses[last]
            last += 1
            values[last], masses[last] = values[k], masses[k]
    return last + 1


@kernel
def _track_quantile(
    state: np.ndarray, points: np.ndarray, level: float, targets: np.ndarray, weights: np.ndarray, out: np.ndarray
) -> None:
    values, masses, count = points[0], points[1], int(state[POINTS])
    for i in range(len(targets)):
        out[i] = state[VALUE]
        if not abs(targets[i]) < np.inf:
            continue
        count = _insert(values, masses, count, targets[i], weights[i])
        state[WEIGHT] += weights[i]
        state[ROWS] += 1
        if count == MOST_POINTS:
            count = min(_compress(values, masses, state[WEIGHT], level), count - 1)  # if the weights overflowed
        if state[ROWS] < MOST_POINTS or int(state[ROWS]) % _REFRESH_ROWS == 0:
            k, reached = 0, masses[0]
            while k + 1 < count and reached < level * state[WEIGHT]:
                k += 1
                reached += masses[k]
            state[VALUE] = values[k]
    state[POINTS] = count


@dataclass
class RunningConstant:
    """Under the log link, the rate with the least deviance. Otherwise a quantile, from a sketch of the targets."""

    family: Family
    state: np.ndarray = field(default_factory=lambda: np.zeros(ROWS + 1))
    points: np.ndarray = field(default_factory=lambda: np.zeros((2, MOST_POINTS)))  # rising values, and their weights

    @classmethod
    def of(cls, family: Family) -> "RunningConstant | None":
        """None if the mean is the best constant."""
        return None if family.scores.constant == "mean" else cls(family)

    @property
    def value(self) -> float:
        return float(self.state[VALUE])

    def add(self, targets: np.ndarray, weights: np.ndarray | None, offsets: np.ndarray | None) -> np.ndarray:
        """Gives the constant as it was before each row. A row without a target leaves it as it is."""
        before = np.empty(len(targets))
        weights = np.ones(len(targets)) if weights is None else weights
        if self.family.takes_offset:
            offsets = np.zeros(len(targets)) if offsets is None else offsets
            _track_rate(self.state, self.family.parameter, targets, weights, offsets, before)
        else:
            _track_quantile(self.state, self.points, self.family.parameter, targets, weights, before)
        return before
