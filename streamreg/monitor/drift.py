"""Alarms when the loss rises, by the Page-Hinkley test.

It is fed one score for each tick of 128 rows: the mean absolute error of the learner's watch lane, capped so
that heavy tails cannot raise an alarm, in standard deviations from its recent level.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from streamreg.core.jit import inline, kernel
from streamreg.core.simd import Pointer, floats_at, smaller

TICK = 128
MEMORY = 16  # ticks, so that a change is flagged within 2,048 rows of its first sign or not at all
ALLOWANCE, THRESHOLD = 0.9, 9.0
_WARM_UP, _QUIET_TICKS = 4, 12  # without an alarm, at the start and after an alarm
_LEAST_SCORE, _MOST_SCORE = -5.0, 12.0
USUAL_TICKS = 200  # of zeros, which tell the test the usual level

# The state has the tick under way,
ROWS, ERROR_SUM, ERROR_SQUARES, UNCAPPED_SQUARES, REPEATS, LAST_TARGET = range(6)
# and what earlier ticks showed. The spreads are variances as shares of the level's square.
TICKS, LEVEL, ROW_SPREAD, TICK_SPREAD, MEAN_SQUARE, TARGET_SIZE, QUIET = range(6, 13)
FIELDS = 13


@inline
def _level_share(ticks: float, score: float) -> float:
    """How far the level moves to a tick's mean: fast while a model improves, and slowly up, so a rise stands out."""
    if ticks < 2:
        return 1.0
    if ticks < _WARM_UP or score <= _LEAST_SCORE:
        return 0.5
    share = max(1 / (ticks - 1), 1 / 32)
    return share / 4 if score > 3 else share


@inline
def _deviation(state: Pointer, level: float, cap: float, tick: int) -> float:
    """How much a tick's mean error may vary without a change, as a share of the level."""
    usual = math.sqrt(max(state[ROW_SPREAD] / tick, state[TICK_SPREAD]))
    # Errors may be rare or come in runs, so a few rows at the cap are within one deviation.
    deviation = max(usual, 2.5 * cap / level / tick)
    if state[REPEATS] > 0.8 * tick:  # the rare other targets make the real errors, and the cap hides those
        return max(deviation, 0.1 * math.sqrt(state[MEAN_SQUARE]) / level)
    return deviation


@inline
def _score(state: Pointer, cap: float, target_size: float, tick: int) -> float:
    """Judge a finished tick, and learn from it."""
    ticks, mean = state[TICKS], state[ERROR_SUM] / tick
    if state[TARGET_SIZE]:
        target_size = min(target_size, 2 * state[TARGET_SIZE])
    state[TARGET_SIZE] += (target_size - state[TARGET_SIZE]) / min(ticks + 1, 32)
    state[MEAN_SQUARE] += (smaller(state[UNCAPPED_SQUARES], 1e300) / tick - state[MEAN_SQUARE]) / min(ticks + 1, 256)
    rounding = max(1e-9 * state[TARGET_SIZE], 1e-150)  # is no level to watch
    level = max(state[LEVEL] if ticks else mean, rounding)

    score = 0.0
    if ticks >= _WARM_UP:
        deviation = _deviation(state, level, cap, tick)
        score = min(max((mean / level - 1) / deviation, _LEAST_SCORE), _MOST_SCORE)
        state[TICK_SPREAD] += (min(score * score, 9.0) * deviation * deviation - state[TICK_SPREAD]) / 64
    share = _level_share(ticks, score)
    if mean > 0:
        state[ROW_SPREAD] += share * (state[ERROR_SQUARES] / tick / mean / mean - 1 - state[ROW_SPREAD])
    state[LEVEL] = level + share * (mean - level)

    state[ROWS] = state[ERROR_SUM] = state[ERROR_SQUARES] = state[UNCAPPED_SQUARES] = state[REPEATS] = 0.0
    state[TICKS], state[QUIET] = ticks + 1, max(state[QUIET] - 1, 0.0)
    return 0.0 if state[QUIET] or math.isnan(score) else score


@inline
def _cap(state: Pointer, of_classes: bool) -> float:
    if of_classes:
        return 1.2
    return 4 * state[LEVEL] if state[TICKS] else 1e150


@inline
def scan(
    state: Pointer,
    scores: Pointer,
    targets: Pointer,
    predictions: Pointer,
    start: int,
    rows: int,
    of_classes: bool,
    tick: int,
) -> int:
    """Score ticks from row `start` on. Returns the row after a tick that could raise an alarm, or -1."""
    while start < rows:
        end, cap = min(start + tick - int(state[ROWS]), rows), _cap(state, of_classes)
        total, squares, uncapped = state[ERROR_SUM], state[ERROR_SQUARES], state[UNCAPPED_SQUARES]
        repeats, last = state[REPEATS], state[LAST_TARGET]
        for i in range(start, end):
            error = abs(targets[i] - predictions[i])
            uncapped += error * error
            repeats += targets[i] == last
            last = targets[i]
            # For classes, this grows as log-loss does, so that sure mistakes stand out.
            error = error / (1.5 - error) if of_classes else smaller(error, cap)
            total += error
            squares += error * error
        state[ERROR_SUM], state[ERROR_SQUARES], state[UNCAPPED_SQUARES] = total, squares, uncapped
        state[REPEATS], state[LAST_TARGET] = 0.0 if of_classes else repeats, last
        state[ROWS] += end - start
        start = end
        if state[ROWS] == tick:
            # The newest score waits a tick, so that the weights have moved when the alert describes them.
            excess = 0.0
            for k in range(MEMORY - 1):
                scores[k] = scores[k + 1]
                excess = max(excess + scores[k] - ALLOWANCE, 0.0)
            scores[MEMORY - 1] = _score(state, cap, abs(last), tick)
            if excess > THRESHOLD:
                return end
    return -1


@kernel
def _scan(
    state: np.ndarray, scores: np.ndarray, targets: np.ndarray, predictions: np.ndarray, start: int, of_classes: bool
) -> int:
    values = floats_at(targets.ctypes.data), floats_at(predictions.ctypes.data)
    return scan(
        floats_at(state.ctypes.data),
        floats_at(scores.ctypes.data),
        values[0],
        values[1],
        start,
        len(targets),
        of_classes,
        TICK,
    )


def page_hinkley(scores: list[float], threshold: float = THRESHOLD) -> bool:
    """Whether the scores' excess over their running mean has ever added up to the threshold."""
    total = excess = 0.0
    for count, score in enumerate(scores, USUAL_TICKS + 1):
        total += score
        excess = max(excess + score - total / count - ALLOWANCE, 0.0)
        if excess > threshold:
            return True
    return False


@dataclass
class Drift:
    of_classes: bool  # whether the predictions are probabilities
    state: np.ndarray = field(default_factory=lambda: np.zeros(FIELDS))
    scores: np.ndarray = field(default_factory=lambda: np.zeros(MEMORY))  # of the latest ticks

    def add(self, targets: np.ndarray, predictions: np.ndarray) -> list[int]:
        """After how many of these rows each alarm came."""
        targets, predictions = (np.ascontiguousarray(values, float) for values in (targets, predictions))
        alarms, row = [], 0
        while (row := _scan(self.state, self.scores, targets, predictions, row, self.of_classes)) >= 0:
            if self.raises_alarm(THRESHOLD):
                alarms.append(row)
        return alarms

    def raises_alarm(self, threshold: float) -> bool:
        """For a tick at which `scan` stopped."""
        if not page_hinkley(self.scores.tolist(), threshold):
            return False
        self.state[TICKS] = self.scores[:] = 0  # the loss has a new level to find
        self.state[QUIET] = _QUIET_TICKS
        return True
