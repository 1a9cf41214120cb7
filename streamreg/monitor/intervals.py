"""Adaptive conformal bounds for a stream's predictions (Gibbs and Candès, 2021), from errors as late as they come.

A bound lies some multiple of the errors' running size from the prediction. That multiple grows with each label
beyond the bound and shrinks with each other, at rates that balance when the share of misses is right. So the
bounds cover in the long run whatever the errors are like.

Groups share the multiples, and each has a size of its own. Until it has errors enough, it has that of all new groups.
"""

import math
from dataclasses import dataclass, field
from statistics import NormalDist

import numpy as np

from streamreg.core import forecasts as fc
from streamreg.core.growing import with_rows
from streamreg.core.jit import inline, kernel
from streamreg.core.simd import Pointer, floats_at, shift

SIZE, WILD_RUN, ERRORS, LOWER_FACTOR, UPPER_FACTOR, JUDGED, COVERED, WIDTHS = range(8)
GROUP_FIELDS, FIELDS = 3, 8
_WILD, _LONGEST_WILD_RUN = 10, 3  # an error of so many times the size is capped, unless more such come in a row
_FIRST_ERRORS = 10  # before which there are no bounds
_NORMAL_MEAN_SIZE = math.sqrt(2 / math.pi)


@inline
def _adapt(factor: float, missed: bool, miss_rate: float, lag: float) -> float:
    """Slower when labels are late: a miss then tells of a bound that has since moved."""
    rate = min(math.sqrt(0.05 / miss_rate) / (lag + 20), 0.1)
    return min(max(factor * math.exp(rate * (missed - miss_rate)), 0.1), 100.0)


@inline
def _follow_size(state: Pointer, error: float, lag: float) -> None:
    state[ERRORS] += 1
    is_wild = error > _WILD * state[SIZE] > 0 and state[ERRORS] > _FIRST_ERRORS
    state[WILD_RUN] = state[WILD_RUN] + 1 if is_wild else 0
    if 0 < state[WILD_RUN] <= _LONGEST_WILD_RUN:
        error = _WILD * state[SIZE]
    state[SIZE] += (error - state[SIZE]) / min(state[ERRORS] / 2 + 0.5, 50 + 4 * lag)


@kernel
def _track(
    state: np.ndarray,
    group_states: np.ndarray,
    groups: np.ndarray,
    miss_rate: float,
    table: np.ndarray,
    origins: np.ndarray,
    first_row: int,
    targets: np.ndarray,
    rows: int,
) -> None:
    shared = floats_at(state.ctypes.data)
    for i in range(len(targets)):
        has_group = len(groups) > 0 and groups[i] >= 0
        own = shift(floats_at(group_states.ctypes.data), groups[i] * GROUP_FIELDS) if has_group else shared
        is_new = has_group and own[ERRORS] < _FIRST_ERRORS
        forecast, y = table[origins[i]], targets[i]
        prediction = forecast[fc.PREDICTION]
        if origins[i] == first_row + i:
            sized = shared if is_new else own
            size = sized[SIZE] if sized[ERRORS] >= _FIRST_ERRORS else np.nan
            forecast[fc.LOWER] = prediction - state[LOWER_FACTOR] * size
            forecast[fc.UPPER] = prediction + state[UPPER_FACTOR] * size
        if not abs(y) < np.inf:
            continue
        lag, rows = rows - forecast[fc.SCORED_ROWS], rows + 1
        lower, upper = forecast[fc.LOWER], forecast[fc.UPPER]
        if lower <= upper:
            state[JUDGED] += 1
            state[COVERED] += lower <= y <= upper
            state[WIDTHS] += upper - lower
            state[LOWER_FACTOR] = _adapt(state[LOWER_FACTOR], y < lower, miss_rate, lag)
            state[UPPER_FACTOR] = _adapt(state[UPPER_FACTOR], y > upper, miss_rate, lag)
        if forecast[fc.SCORED_ROWS] >= 3:  # before that, the learner had not begun
            _follow_size(own, abs(y - prediction), lag)
            if is_new:
                _follow_size(shared, abs(y - prediction), lag)


@dataclass
class Intervals:
    level: float
    state: np.ndarray = field(default_factory=lambda: np.zeros(FIELDS))
    group_states: np.ndarray = field(default_factory=lambda: np.zeros((0, GROUP_FIELDS)))  # with spare rows

    def __post_init__(self) -> None:
        if not self.state[LOWER_FACTOR]:
            self.state[[LOWER_FACTOR, UPPER_FACTOR]] = NormalDist().inv_cdf((1 + self.level) / 2) / _NORMAL_MEAN_SIZE

    def add(self, targets: np.ndarray, late: fc.LateLabels, rows: int, groups: np.ndarray | None = None) -> None:
        """Put bounds in the new forecasts, and judge those whose labels come. `rows` were learned before these."""
        if groups is None:
            groups = np.empty(0, np.int32)
        else:
            self.group_states = with_rows(self.group_states, int(groups.max(initial=-1)) + 1)
        _track(self.state, self.group_states, groups, (1 - self.level) / 2, *late, targets, rows)

    def figures(self) -> dict[str, float]:
        judged = self.state[JUDGED] or math.nan
        return {
            "level": self.level,
            "coverage": float(self.state[COVERED] / judged),
            "mean_width": float(self.state[WIDTHS] / judged),
        }
