"""`--delay`: replaying rows that have their labels as if those came late."""

from collections import deque
from typing import NamedTuple, Self

import numpy as np

from streamreg.core import forecasts
from streamreg.core.block import Block, joined
from streamreg.core.errors import StreamregError
from streamreg.core.forecasts import Events, LateLabels
from streamreg.core.tally import WAITING, Tally
from streamreg.features.parse import Parsed

_MOST_BEHIND = 50


class Delayed(NamedTuple):
    """Rows that have been predicted, and whose labels are held back."""

    block: Block
    clock: np.ndarray  # for each row, its time or its number in the stream
    forecasts: np.ndarray

    def take(self, rows: slice) -> "Delayed":
        return Delayed(self.block.take(rows), self.clock[rows], self.forecasts[rows])


def together(parts: list[Delayed]) -> Delayed:
    if len(parts) == 1:
        return parts[0]
    blocks, clocks, tables = zip(*parts, strict=True)
    return Delayed(joined(blocks), np.concatenate(clocks), np.concatenate(tables))


def delay_too_long(hold: int) -> StreamregError:
    return StreamregError(f"--delay holds back more than {hold:,} rows; shorten it, or raise --hold")


class DelayLine:
    """A label comes just before the first row whose clock is `wait` or more past that of its own row.

    With `by_time`, the clock is the latest time so far. Otherwise it counts rows.
    """

    def __init__(self, wait: float, by_time: bool, capacity: int) -> None:
        self.wait, self.by_time, self.capacity = wait, by_time, capacity
        self.parts: deque[Delayed] = deque()
        self.now = -np.inf if by_time else 0.0
        self.behind = 0  # how many rows in a run have had times more than `wait` before the clock
        self._count = 0
        self._pending: tuple[Block, np.ndarray, np.ndarray] | None = None  # rows, clock and places among the events

    def __len__(self) -> int:
        return self._count

    def hold(self, part: Delayed) -> None:
        if len(part.block):
            self.parts.append(part)
            self._count += len(part.block)

    def _release(self, until: float) -> list[Delayed]:
        """Take out the rows whose clock is at most this."""
        released = []
        while self.parts and self.parts[0].clock[0] <= until:
            part = self.parts.popleft()
            count = int(part.clock.searchsorted(until, "right"))
            if count < len(part.block):
                self.parts.appendleft(part.take(slice(count, None)))
            released.append(part.take(slice(0, count)))
            self._count -= count
        return released

    def _clock(self, rows: int, times: np.ndarray | None) -> np.ndarray:
        if not self.by_time:
            return self.now + np.arange(1.0, rows + 1)
        assert times is not None
        clock = np.fmax.accumulate(np.append(self.now, times))[1:]
        self._check_order(times, clock)
        return clock

    def _check_order(self, times: np.ndarray, clock: np.ndarray) -> None:
        """While rows lie far behind the clock it stands still, and no label comes."""
        in_order = np.flatnonzero(~(times < clock - self.wait))
        runs = np.diff(in_order, prepend=-1 - self.behind, append=len(times)) - 1
        if runs.max() > _MOST_BEHIND:
            raise StreamregError(
                f"the rows are not in time order: over {_MOST_BEHIND} in a row have times more than --delay before "
                "an earlier row's; sort them by --time, mend a time that is too late, or give --delay in rows"
            )
        self.behind = int(runs[-1])

    def join(self, block: Block, times: np.ndarray | None, parsed: Parsed, tally: Tally) -> Events:
        """Each row of the block without its label, and between them the labels that fall due."""
        count, clock = len(block), self._clock(len(block), times)
        if not count:
            return Events.immediate(block, times)
        self.now = float(clock[-1])
        earlier = self._release(self.now - self.wait)
        held = sum(len(part.block) for part in earlier)
        rows = joined([*(part.block for part in earlier), block]) if earlier else block
        clocks = np.concatenate([*(part.clock for part in earlier), clock])
        # How many of the block's rows are predicted before each label. A row's own comes first, whatever its time.
        predicted_before = np.maximum(clock.searchsorted(clocks + self.wait), np.arange(1 - held, count + 1))
        released = max(int(predicted_before.searchsorted(count)), held)
        predicted_before = np.minimum(predicted_before[:released], count - 1)
        label_places = predicted_before + np.arange(released)
        asked = np.arange(count) + predicted_before.searchsorted(np.arange(count), "right")

        size = count + released
        sources, origins = np.empty((2, size), np.intp)
        sources[asked], sources[label_places] = held + np.arange(count), np.arange(released)
        origins[asked] = asked
        origins[label_places] = np.concatenate([size + np.arange(held), asked[: released - held]])
        table = np.concatenate([forecasts.blank(size, block), *(part.forecasts for part in earlier)])
        events = rows.take(sources)
        events.target[asked] = np.nan

        waiting = slice(released - held, None)
        tally.skip(WAITING, count - released)
        self._pending = block.take(waiting), clock[waiting], asked[waiting]
        if len(self) + len(clock[waiting]) > self.capacity:
            raise delay_too_long(self.capacity)
        times = clocks[sources] if self.by_time else self._event_times(times, asked, size)
        return Events(events, times, LateLabels(table, origins), asked, np.arange(count))

    @staticmethod
    def _event_times(times: np.ndarray | None, asked: np.ndarray, size: int) -> np.ndarray | None:
        """A label arrives at the time of the row that follows it."""
        return None if times is None else times[asked.searchsorted(np.arange(size))]

    def remember(self, events: Events) -> None:
        """Hold the rows of the last `join` whose labels have not come, now that they have their forecasts."""
        if self._pending is not None:
            block, clock, places = self._pending
            self.hold(Delayed(block, clock, events.late.forecasts[places]))
            self._pending = None

    def flush(self, tally: Tally) -> Events | None:
        """All the labels that are still held back, for the end of the input."""
        if not len(self):
            return None
        block, clock, table = together(self._release(np.inf))
        tally.skip(WAITING, -len(block))
        origins = len(block) + np.arange(len(block))
        late = LateLabels(np.concatenate([np.zeros_like(table), table]), origins)
        times = clock if self.by_time else np.full(len(block), np.nan)
        return Events(block, times, late, np.empty(0, np.intp), np.empty(0, np.intp))

    def without_past(self) -> Self:
        return self

    def start_classes(self) -> None:
        """Each row comes with its target, so none was held before that."""

    def swap_classes(self, has_learned: bool) -> None:
        for k, (block, clock, table) in enumerate(list(self.parts)):
            forecasts.swap_classes(table)
            self.parts[k] = Delayed(block.retarget(1 - block.target, block.weights), clock, table)
