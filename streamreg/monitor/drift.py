"""Alerts when the loss rises, from River's Page-Hinkley test.

It is fed one score for each 128 rows: the mean absolute error of the learner's watch lane, capped so that
heavy tails cannot raise an alarm, in standard deviations from its recent level.
"""

import functools
import math
from importlib import machinery, util
from typing import Any

import numpy as np

from streamreg.core.jit import inline, kernel
from streamreg.core.simd import smaller
from streamreg.core.state import Saved, require, shaped

TICK = 128
_MEMORY = 16  # ticks, so that a change is flagged within 2,048 rows of its first sign or not at all
_ALLOWANCE, _THRESHOLD = 0.9, 9.0
_ROWS, _SUM, _SQUARES, _TICKS, _LEVEL, _ROW_SPREAD, _TICK_SPREAD, _QUIET, _SIZE, _LAST, _TIES, _RAW, _POWER = range(13)
_WARM_UP, _QUIET_TICKS = 4, 12  # without an alarm, at the start and after an alarm


@functools.cache
def detector() -> Any:
    """Loaded alone: the whole of `river.drift` brings in scipy.stats, and takes most of a second."""
    import river

    spec = machinery.PathFinder.find_spec("river.drift.page_hinkley", [f"{p}/drift" for p in river.__path__])
    assert spec is not None and spec.loader is not None
    module = util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.PageHinkley


@inline
def _score(state: np.ndarray, cap: float, size: float) -> float:
    """Judge a finished tick, and learn from it. The spreads are variances as shares of the level's square."""
    ticks, mean = state[_TICKS], state[_SUM] / TICK
    state[_SIZE] += (min(size, 2 * state[_SIZE] or size) - state[_SIZE]) / min(ticks + 1, 32)
    level = max(state[_LEVEL] if ticks else mean, 1e-9 * state[_SIZE], 1e-150)  # rounding errors are no level to watch
    # Errors may be rare or come in runs, so a few rows at the cap, or a usual swing, are within one deviation.
    deviation = max(math.sqrt(max(state[_ROW_SPREAD] / TICK, state[_TICK_SPREAD])), 2.5 * cap / level / TICK)
    # Where nearly all targets are the same, the rare others make the real errors, and the cap hides those.
    state[_POWER] += (smaller(state[_RAW], 1e300) / TICK - state[_POWER]) / min(ticks + 1, 256)
    deviation = max(deviation, 0.1 * math.sqrt(state[_POWER]) / level * (state[_TIES] > 0.8 * TICK))
    state[_TIES] = state[_RAW] = 0.0
    score = min(max((mean / level - 1) / deviation, -5.0), 12.0) if ticks >= _WARM_UP else 0.0
    # The level falls fast while a model improves, and rises slowly, so that a rise stands out.
    share = 1.0 if ticks < 2 else 0.5 if ticks < _WARM_UP or score <= -5 else max(1 / (ticks - 1), 1 / 32)
    share = share / 4 if score > 3 else share
    if mean > 0:
        state[_ROW_SPREAD] += share * (state[_SQUARES] / TICK / mean / mean - 1 - state[_ROW_SPREAD])
    if ticks >= _WARM_UP:
        state[_TICK_SPREAD] += (min(score * score, 9.0) * deviation * deviation - state[_TICK_SPREAD]) / 64
    state[_LEVEL] = level + share * (mean - level)
    state[_ROWS], state[_SUM], state[_SQUARES], state[_TICKS] = 0.0, 0.0, 0.0, ticks + 1
    state[_QUIET] = max(state[_QUIET] - 1, 0.0)
    return 0.0 if state[_QUIET] or score != score else score


@kernel
def _scan(state: np.ndarray, recent: np.ndarray, y: np.ndarray, p: np.ndarray, start: int, classes: bool) -> int:
    """Score ticks from row `start` on. Returns the row after a tick that could raise an alarm, or -1."""
    while start < len(y):
        end = min(start + TICK - int(state[_ROWS]), len(y))
        cap = 2.0 if classes else 4 * state[_LEVEL] if state[_TICKS] else 1e150
        total, squares, ties, raw, last = state[_SUM], state[_SQUARES], state[_TIES], state[_RAW], state[_LAST]
        for i in range(start, end):
            error = abs(y[i] - p[i])
            ties, raw, last = ties + (y[i] == last), raw + error * error, y[i]
            # For classes, this grows as log-loss does, so that sure mistakes stand out.
            error = error / (1.5 - error) if classes else smaller(error, cap)
            total, squares = total + error, squares + error * error
        state[_ROWS], state[_SUM], state[_SQUARES] = state[_ROWS] + end - start, total, squares
        state[_TIES], state[_RAW], state[_LAST], start = 0.0 if classes else ties, raw, last, end
        if state[_ROWS] == TICK:
            score, excess = _score(state, 1.2 if classes else cap, abs(y[end - 1])), 0.0
            for k in range(len(recent)):
                recent[k] = recent[k + 1] if k + 1 < len(recent) else score
                # The newest score waits a tick, so that the weights have moved when the alert describes them.
                excess = max(excess + recent[k] - _ALLOWANCE, 0.0) if k + 1 < len(recent) else excess
            if excess > _THRESHOLD:
                return end
    return -1


class Drift(Saved):
    def __init__(self, classes: bool) -> None:
        self.classes, self.state, self.recent = classes, np.zeros(13), np.zeros(_MEMORY)

    def _restore(self) -> None:
        require(shaped(self.state, (13,)) and shaped(self.recent, (_MEMORY,)) and 0 <= self.state[_ROWS] < TICK)

    def add(self, targets: np.ndarray, predictions: np.ndarray) -> list[int]:
        """After how many of these rows each alarm came."""
        alarms, row = [], 0
        while (row := _scan(self.state, self.recent, targets, predictions, row, self.classes)) >= 0:
            if self._alarmed():
                alarms.append(row)
                self.state[_TICKS] = self.recent[:] = 0  # the loss has a new level to find
                self.state[_QUIET] = _QUIET_TICKS
        return alarms

    def _alarmed(self) -> bool:
        """Replay the recent scores to a new detector, which therefore needs no place in a checkpoint."""
        test = detector()(min_instances=1, delta=_ALLOWANCE, threshold=_THRESHOLD, alpha=1.0, mode="up")
        for score in [0.0] * 200 + self.recent.tolist():  # the zeros tell it the usual level
            test.update(score)
            if test.drift_detected:
                return True
        return False
