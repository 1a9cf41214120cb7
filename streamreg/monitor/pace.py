"""Rows a second lately, and the time that the rest of the input will take."""

import time
from collections import deque
from typing import NamedTuple, TypedDict

_SAMPLE_EVERY, _LATELY = 0.25, 5.0  # seconds


class _Sample(NamedTuple):
    time: float
    amount: float


class PaceFigures(TypedDict):
    rows_per_second: float
    progress: float | None
    seconds_left: float | None
    lag: int | None


class Pace:
    def __init__(self) -> None:
        self._rows = deque([_Sample(time.monotonic(), 0)])
        self._start: _Sample | None = None  # of the pass under way
        self._progress: float | None = None
        self._lag: int | None = None

    def note(self, progress: float | None, lag: int | None) -> None:
        """`progress` is the share of the input that has been read, and `lag` what a feed holds beyond that."""
        if lag is not None:
            self._lag = lag
        if progress is not None:
            if self._start is None or progress < self._start.amount:
                self._start = _Sample(time.monotonic(), progress)
            self._progress = progress

    def figures(self, rows: int) -> PaceFigures:
        now, samples, seconds_left = time.monotonic(), self._rows, None
        if now - samples[-1].time > _SAMPLE_EVERY:
            samples.append(_Sample(now, rows))
        while len(samples) > 2 and now - samples[1].time > _LATELY:
            samples.popleft()
        if self._start is not None and self._progress is not None:
            done = max(self._progress - self._start.amount, 1e-3)
            seconds_left = (1 - self._progress) * (now - self._start.time) / done
        speed = (rows - samples[0].amount) / max(now - samples[0].time, 1e-9)
        return PaceFigures(rows_per_second=speed, progress=self._progress, seconds_left=seconds_left, lag=self._lag)
