"""Each group's loss, and a test for drift in each."""

import math
from typing import NamedTuple

import numpy as np

from streamreg.core import readings as rd
from streamreg.core.block import Block
from streamreg.core.growing import with_rows
from streamreg.core.jit import kernel
from streamreg.core.linear import Linear
from streamreg.core.readings import Readings
from streamreg.core.simd import floats_at, shift
from streamreg.core.terms import Term
from streamreg.families import switch
from streamreg.families.base import Family
from streamreg.monitor import drift
from streamreg.monitor.alerts import Alert, drift_alert
from streamreg.monitor.history import WeightHistory

ROWS, WEIGHT, LOSS = range(3)  # a group's sums
SUMS = 3
TICK = 64  # shorter than a whole stream's, since a group has fewer rows
_KEPT_EVERY = 4 * TICK  # rows. The older of the last two readings is from before a change that raises an alarm.
_THRESHOLD_GROWTH = 1.0  # with the logarithm of the number of groups, so that many raise no more false alarms than one


class Alarm(NamedTuple):
    group: int
    rows: int  # of the block's labelled rows that led to it
    earlier: np.ndarray  # the group's dense weights
    reading: np.ndarray

    def alert(self, rows_before: int, name: str, terms: list[Term]) -> Alert:
        def linear(dense: np.ndarray) -> Linear:
            return Linear(math.nan, dense, *np.empty((3, 0)))

        history, now = WeightHistory([0], [linear(self.earlier)]), linear(self.reading[rd.WEIGHT])
        dense_terms = [term for term in terms if term.kind == "dense"]
        alert = drift_alert(rows_before + self.rows, now, history, dense_terms, self.reading[rd.MEAN :])
        alert["group"] = name
        return alert


@kernel
def _count(sums: np.ndarray, groups: np.ndarray, targets: np.ndarray, counts: np.ndarray) -> None:
    """Fill `counts` with each labelled row's number in its group."""
    for i, group in enumerate(groups):
        if group >= 0 and abs(targets[i]) < np.inf:
            sums[group, ROWS] += 1
            counts[i] = sums[group, ROWS]


@kernel
def _watch(
    sums: np.ndarray,
    states: np.ndarray,
    scores: np.ndarray,
    earlier: np.ndarray,
    groups: np.ndarray,
    weights: np.ndarray,
    losses: np.ndarray,
    targets: np.ndarray,
    watched: np.ndarray,
    counts: np.ndarray,
    places: np.ndarray,
    readings: np.ndarray,
    start: int,
    of_classes: bool,
) -> int:
    """Add the rows from `start` on. Returns one that could raise an alarm, or -1."""
    all_states, all_scores = floats_at(states.ctypes.data), floats_at(scores.ctypes.data)
    at_targets, at_watched = floats_at(targets.ctypes.data), floats_at(watched.ctypes.data)
    for i in range(start, len(groups)):
        group = groups[i]
        if not counts[i]:
            continue
        sums[group, WEIGHT] += weights[i]
        sums[group, LOSS] += weights[i] * losses[i]
        if counts[i] % _KEPT_EVERY == 0:
            for j in range(readings.shape[2]):
                now = readings[places[i], rd.WEIGHT, j]
                earlier[group, 0, j] = earlier[group, 1, j] if counts[i] > _KEPT_EVERY else now
                earlier[group, 1, j] = now
        state, own_scores = shift(all_states, group * drift.FIELDS), shift(all_scores, group * drift.MEMORY)
        if drift.scan(state, own_scores, at_targets, at_watched, i, i + 1, of_classes, TICK) >= 0:
            return i
    return -1


class GroupMonitor:
    """Its tables have a row for each group, and spare ones."""

    def __init__(self, family: Family) -> None:
        self.family = family
        self.count = 0
        self.tested = 0  # how many groups have had rows enough for a tick
        self.sums, self.states, self.scores = (np.zeros((0, size)) for size in (SUMS, drift.FIELDS, drift.MEMORY))
        self.earlier = np.zeros((0, 2, 0))

    def reserve(self, count: int, width: int) -> None:
        self.count = max(count, self.count)
        tables = self.sums, self.states, self.scores, self.earlier
        self.sums, self.states, self.scores, self.earlier = (with_rows(table, count) for table in tables)
        if width > self.earlier.shape[2]:
            self.earlier = np.pad(self.earlier, [(0, 0), (0, 0), (0, width - self.earlier.shape[2])])

    def expect(self, block: Block) -> Readings:
        """What the learners are to read while they learn the block. `add` must follow, for all its rows."""
        assert block.groups is not None
        self.reserve(int(block.groups.max(initial=-1)) + 1, block.width)
        counts = np.zeros(len(block), np.int64)
        _count(self.sums, block.groups, block.target, counts)
        return Readings.every(TICK, counts, block.width)

    def add(
        self, block: Block, predictions: np.ndarray, targets: np.ndarray, watched: np.ndarray, readings: Readings
    ) -> list[Alarm]:
        """The test for drift is given `targets` and `watched`, as `Drift` is."""
        assert block.groups is not None
        losses = switch.losses(self.family, block.target, predictions)[0]
        tables = self.sums, self.states, self.scores, self.earlier
        rows = block.groups, block.row_weights(), losses, np.ascontiguousarray(targets), watched
        first_ticks, labelled = np.flatnonzero(readings.counts == TICK), np.flatnonzero(readings.counts)
        alarms, row, of_classes = [], -1, self.family.has_classes
        while (row := _watch(*tables, *rows, *readings, row + 1, of_classes)) >= 0:
            group, tested = int(block.groups[row]), self.tested + int(first_ticks.searchsorted(row))
            threshold = drift.THRESHOLD + _THRESHOLD_GROWTH * math.log(max(tested, 1))
            if drift.Drift(of_classes, self.states[group], self.scores[group]).raises_alarm(threshold):
                count, reading = int(labelled.searchsorted(row)) + 1, readings.values[readings.places[row]]
                alarms.append(Alarm(group, count, self.earlier[group, 0].copy(), reading))
        self.tested += len(first_ticks)
        return alarms

    def scored(self) -> int:
        """How many groups have had a label."""
        return int(np.count_nonzero(self.sums[:, WEIGHT]))

    def swap_classes(self) -> None:
        self.earlier *= -1

    def losses(self, groups: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows and the progressive loss of so many groups."""
        sums = with_rows(self.sums, groups)[:groups]
        with np.errstate(all="ignore"):
            return sums[:, ROWS].astype(np.int64), sums[:, LOSS] / sums[:, WEIGHT]

    def worst(self, most: int) -> list[tuple[int, int, float]]:
        """The number, rows and progressive loss of each, from the highest loss down."""
        rows, losses = self.losses(self.count)
        scored = np.flatnonzero(rows)
        order = scored[np.argsort(-losses[scored], kind="stable")[:most]]
        return list(zip(order.tolist(), rows[order].tolist(), losses[order].tolist(), strict=True))
