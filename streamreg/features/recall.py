"""The kernels of `History`: the places of rows in it, and the values that `lag` and `trailing` find there."""

import numpy as np

from streamreg.core.jit import inline, kernel

# The columns of the history's table. Those of the terms' arguments follow.
TIME, CLOCK, FIRST_VALUE = 0, 1, 2
# The fields of a term.
COLUMN, IS_MEAN, ROWS, SECONDS, IS_LATE = range(5)
# What a row's time is, beside the last one in its group.
LATER, SAME, EARLIER, UNTIMED = range(4)
_ROUNDING = 4e-16  # of a time, which as seconds in a float has no exact fractions


@kernel
def place_rows(
    groups: np.ndarray,
    is_row: np.ndarray,
    times: np.ndarray,
    ticks: np.ndarray,
    last: np.ndarray,
    now: float,
    by_time: bool,
    needs_time: bool,
    takes_ties: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, float]:
    """Each row's order, its rank among its group's new rows or -1, and its TIME and CLOCK; the groups' new rows; `now`.

    `last` has each group's latest TIME and CLOCK. `now` is the clock of the delay, which the rows in `ticks` move.
    """
    orders, ranks = np.zeros(len(groups), np.int64), np.full(len(groups), -1)
    stamps, counts = np.zeros((len(groups), FIRST_VALUE)), np.zeros(len(last), np.int64)
    for i in range(len(groups)):
        if not is_row[i]:
            continue
        group, time = groups[i], times[i]
        if not np.isfinite(time):
            orders[i], time = UNTIMED, last[group, TIME]
        elif time <= last[group, TIME]:
            orders[i] = SAME if time == last[group, TIME] else EARLIER
        if orders[i] == EARLIER or (orders[i] == SAME and not takes_ties):
            continue
        if ticks[i]:
            now = max(now, time) if by_time else now + 1
        if orders[i] == UNTIMED and needs_time:
            continue
        clock = max(now, time) if by_time else now
        last[group, TIME] = stamps[i, TIME] = time
        last[group, CLOCK] = stamps[i, CLOCK] = max(clock, last[group, CLOCK])
        ranks[i] = counts[group]
        counts[group] += 1
    return orders, ranks, stamps, counts, now


@inline
def _first_from(table: np.ndarray, start: int, end: int, time: float) -> int:
    while start < end:
        middle = (start + end) // 2
        if table[middle, TIME] < time:
            start = middle + 1
        else:
            end = middle
    return start


@inline
def _first_awaited(table: np.ndarray, start: int, row: int, wait: float) -> int:
    """The first earlier row whose label has not come to this one, in the very arithmetic of `DelayLine`."""
    end = row
    while start < end:
        middle = (start + end) // 2
        if table[middle, CLOCK] + wait <= table[row, CLOCK]:
            start = middle + 1
        else:
            end = middle
    return start


@inline
def _slack(time: float, seconds: float) -> float:
    return (abs(time) + seconds) * _ROUNDING


@inline
def _add(sums: np.ndarray, group: int, term: int, value: float, sign: float) -> None:
    """To a window's sum, its rounding error and its count. The error keeps a huge value from leaving a trace."""
    if not np.isfinite(value):
        return
    before, change = sums[group, term, 0], sign * value
    total = before + change
    part = total - before
    sums[group, term, 0] = total
    sums[group, term, 1] += (before - (total - part)) + (change - part)
    sums[group, term, 2] += sign
    if sums[group, term, 2] == 0:
        sums[group, term, 0] = sums[group, term, 1] = 0.0


@kernel
def recall(
    table: np.ndarray,
    starts: np.ndarray,
    groups: np.ndarray,
    places: np.ndarray,
    is_label: np.ndarray,
    values: np.ndarray,
    terms: np.ndarray,
    wait: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Each term's value in each record, and the first record for which a lag's label had not come, or -1.

    The rows are in the table already, at their `places`. A label writes its `values` at the place of its row.
    """
    found, too_soon = np.full((len(terms), len(places)), np.nan), np.full(len(terms), -1)
    windows, sums = np.zeros((len(starts), len(terms), 2), np.int64), np.zeros((len(starts), len(terms), 3))
    for i in range(len(places)):
        group, row = groups[i], places[i]
        if row < 0:
            continue
        start = starts[group]
        for k in range(len(terms)):
            column, seconds = int(terms[k, COLUMN]), terms[k, SECONDS]
            low, high = windows[group, k, 0], windows[group, k, 1]
            if is_label[i]:
                if terms[k, IS_LATE] and low <= row < high:
                    _add(sums, group, k, values[i, column - FIRST_VALUE], 1.0)
                continue
            if seconds:
                time = table[row, TIME]
                first = _first_from(table, start, row, time - seconds - _slack(time, seconds))
                is_there = first < row and table[first, TIME] <= time - seconds + _slack(time, seconds)
                end = _first_from(table, first, row, time) if terms[k, IS_MEAN] else row
            else:
                first, end = row - int(terms[k, ROWS]), row
                is_there, first = first >= start, max(first, start)
            if terms[k, IS_LATE] and wait:
                end = min(end, _first_awaited(table, first, row, wait))
            if not terms[k, IS_MEAN]:
                if is_there and first < end:
                    found[k, i] = table[first, column]
                elif is_there and too_soon[k] < 0:
                    too_soon[k] = i
                continue
            for leaving in range(low, min(first, high)):
                _add(sums, group, k, table[leaving, column], -1.0)
            for entering in range(max(first, high), end):
                _add(sums, group, k, table[entering, column], 1.0)
            windows[group, k, 0], windows[group, k, 1] = first, max(end, high)
            if sums[group, k, 2]:
                found[k, i] = (sums[group, k, 0] + sums[group, k, 1]) / sums[group, k, 2]
        if is_label[i]:
            for k in range(len(terms)):
                if terms[k, IS_LATE]:
                    column = int(terms[k, COLUMN])
                    table[row, column] = values[i, column - FIRST_VALUE]
    return found, too_soon


@kernel
def first_needed(table: np.ndarray, starts: np.ndarray, ends: np.ndarray, rows: int, seconds: float) -> np.ndarray:
    """For each group, its first row that a later one may reach."""
    firsts = starts.copy()
    for group in range(len(starts)):
        start, end = starts[group], ends[group]
        firsts[group] = end = max(start, end - rows)
        if seconds and start < ends[group]:
            time = table[ends[group] - 1, TIME]
            firsts[group] = _first_from(table, start, end, time - seconds - 2 * _slack(time, seconds))
    return firsts


@kernel
def move_rows(old: np.ndarray, starts: np.ndarray, counts: np.ndarray, new: np.ndarray, to: np.ndarray) -> None:
    for group in range(len(starts)):
        for row in range(counts[group]):
            for column in range(old.shape[1]):
                new[to[group] + row, column] = old[starts[group] + row, column]
