"""Alerts when the loss rises, from River's Page-Hinkley test.

It is fed one score for each 128 rows: their mean absolute error, capped so that heavy tails cannot raise
an alarm, in standard deviations from its recent level.
"""

import functools
import math
from importlib import machinery, util
from typing import Any

import numpy as np

from streamreg.core.jit import kernel
from streamreg.core.state import Saved, require, shaped

TICK = 128
_MEMORY = 16  # ticks, so that a change is flagged within 2,048 rows of its first sign or not at all
_ALLOWANCE, _THRESHOLD = 1.0, 9.0
_ROWS, _SUM, _SQUARES, _TICKS, _LEVEL, _ROW_VARIANCE, _TICK_VARIANCE, _LARGEST = range(8)
_WARM_UP = 4


@functools.cache
def detector() -> Any:
    """Loaded alone: the whole of `river.drift` brings in scipy.stats, and takes most of a second."""
    import river

    spec = machinery.PathFinder.find_spec("river.drift.page_hinkley", [f"{p}/drift" for p in river.__path__])
    assert spec is not None and spec.loader is not None
    module = util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.PageHinkley


@kernel
def _scan(state: np.ndarray, recent: np.ndarray, y: np.ndarray, p: np.ndarray, start: int, classes: bool) -> int:
    """Score ticks from row `start` on. Returns the row after a tick that could raise an alarm, or -1."""
    while start < len(y):
        end = min(start + TICK - int(state[_ROWS]), len(y))
        level, ticks = state[_LEVEL], state[_TICKS]
        cap = 1.0 if classes else 4 * level if ticks else np.inf
        total, squares, largest = state[_SUM], state[_SQUARES], state[_LARGEST]
        for i in range(start, end):
            error = abs(y[i] - p[i])
            error = error if error < cap else cap
            total, squares = total + error, squares + error * error
        if end - start + state[_ROWS] == TICK:
            largest = max(largest, abs(y[end - 1]))
        state[_ROWS], state[_SUM], state[_SQUARES], state[_LARGEST] = (
            state[_ROWS] + end - start,
            total,
            squares,
            largest,
        )
        start = end
        if state[_ROWS] < TICK:
            break
        mean = total / TICK
        # Rare errors are not normal: a few rows at the cap are never more than one deviation.
        deviation = max(math.sqrt(max(state[_ROW_VARIANCE] / TICK, state[_TICK_VARIANCE])), 2.5 * cap / TICK)
        score = min(max((mean - level) / deviation, -3.0), 6.0) if ticks >= _WARM_UP and deviation > 0 else 0.0
        # The level falls fast while a model improves, and rises slowly, so that a rise stands out.
        share = 1.0 if ticks < 2 else 0.5 if ticks < _WARM_UP or score <= -3 else max(1 / (ticks - 1), 1 / 32)
        share = share / 4 if score > 3 else share
        state[_ROW_VARIANCE] += share * (max(squares / TICK - mean * mean, 0.0) - state[_ROW_VARIANCE])
        state[_TICK_VARIANCE] += min(share, 1 / 64) * (
            min(abs(score), 2.5) ** 2 * min(deviation, 1e150) ** 2 - state[_TICK_VARIANCE]
        )
        state[_TICK_VARIANCE] *= 1.0 if share < 0.5 else 0.25
        # Errors of rounding size are no level to watch.
        state[_LEVEL] = max(level + share * (mean - level), 1e-12 * largest)
        state[_ROWS], state[_SUM], state[_SQUARES], state[_TICKS] = 0.0, 0.0, 0.0, ticks + 1
        excess = 0.0
        for k in range(len(recent)):
            recent[k] = recent[k + 1] if k + 1 < len(recent) else score
            excess = max(excess + recent[k] - _ALLOWANCE, 0.0)
        if excess > _THRESHOLD:
            return end
    return -1


class Drift(Saved):
    def __init__(self, classes: bool) -> None:
        self.classes, self.state, self.recent = classes, np.zeros(8), np.zeros(_MEMORY)

    def _restore(self) -> None:
        require(shaped(self.state, (8,)) and shaped(self.recent, (_MEMORY,)) and 0 <= self.state[_ROWS] < TICK)

    def add(self, targets: np.ndarray, predictions: np.ndarray) -> list[int]:
        """After how many of these rows each alarm came."""
        alarms, row = [], 0
        while (row := _scan(self.state, self.recent, targets, predictions, row, self.classes)) >= 0:
            if self._alarmed():
                alarms.append(row)
                self.state[_TICKS] = self.recent[:] = 0  # the loss has a new level to find
        return alarms

    def _alarmed(self) -> bool:
        """Replay the recent scores to a new detector, which therefore needs no place in a checkpoint."""
        test = detector()(min_instances=1, delta=_ALLOWANCE, threshold=_THRESHOLD, alpha=1.0, mode="up")
        for score in [0.0] * 200 + self.recent.tolist():  # the zeros tell it the usual level
            test.update(score)
            if test.drift_detected:
                return True
        return False
