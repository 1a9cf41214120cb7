"""What happens to one chunk in `fit`: predict and learn, score, accumulate."""

import functools
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from streamreg.core import forecasts
from streamreg.core.block import Block
from streamreg.core.forecasts import Events, LateLabels
from streamreg.core.linear import Linear
from streamreg.core.terms import Term
from streamreg.engine.decoding import Chunk, Decoder
from streamreg.engine.ordered.summing import BackgroundSums
from streamreg.engine.state import Epochs, Online, State
from streamreg.features.labels import Labels
from streamreg.features.parse import Parsed
from streamreg.monitor.alerts import Alert, drift_alert
from streamreg.monitor.history import FOLLOWED_LEVELS, next_report_row
from streamreg.monitor.holdout import next_segment
from streamreg.monitor.metrics import Metrics
from streamreg.online.weights import Weights
from streamreg.sources.base import Piece

_CHEAP_TERMS = 256  # a reference with more is refitted only once that costs little beside reading the rows


class Answers(NamedTuple):
    """The predictions that a chunk's records asked for."""

    predictions: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    ids: Sequence[str] = ()

    @classmethod
    def without_bounds(cls, predictions: np.ndarray) -> "Answers":
        return cls(predictions, np.empty(0), np.empty(0))


NO_ANSWERS = Answers.without_bounds(np.empty(0))


class _Alarm(NamedTuple):
    row: int  # of the stream
    end: int  # of the block's rows that led to it


class _Stretch(NamedTuple):
    """Rows between two pauses."""

    block: Block
    times: np.ndarray | None
    late: LateLabels | None
    labelled: range | np.ndarray

    def part(self, start: int, end: int, labelled: range | np.ndarray) -> "_Stretch":
        times = None if self.times is None else self.times[start:end]
        late = None if self.late is None else self.late.part(start, end)
        labelled = range(end - start) if isinstance(labelled, range) else labelled - start
        return _Stretch(self.block.take(slice(start, end)), times, late, labelled)


class Learning:
    """`on_report` is called at fixed row counts and with each alert."""

    def __init__(self, state: State, on_report: Callable[[list[Alert]], None], threads: int = 1) -> None:
        self.state, self.on_report = state, on_report
        self.sums = BackgroundSums(state, threads)

    @property
    def online(self) -> Online:
        assert self.state.online is not None
        return self.state.online

    def learn(self, piece: Piece, parsed: Parsed | None, decoder: Decoder) -> Answers:
        """Learn a piece of the first epoch."""
        state = self.state
        state.advance(piece)
        if parsed is None:
            return NO_ANSWERS
        labels_before = state.encoder.schema.labels
        chunk = decoder.encode(parsed, state.encoder)
        self._follow_target(labels_before)
        return self._learn(chunk)

    def _follow_target(self, labels_before: Labels | None) -> None:
        """Catch up with a schema that may just have met the target's first value, or its second class."""
        state, online, labels = self.state, self.online, self.state.encoder.schema.labels
        if state.family != online.weights.family:
            state.start_learning()
            if online.waiting is not None:
                online.waiting.start_classes()
                self.online.waiting = online.waiting
        elif labels and labels_before and labels.positive != labels_before.positive:
            has_learned = online.metrics.rows > 0
            if online.waiting is not None:
                online.waiting.swap_classes(has_learned)
            if has_learned:
                self.sums.wait()
                monitors = online.metrics, online.history, online.holdout, online.spoilage
                for part in online.weights, *monitors, state.reference:
                    if part is not None:
                        part.swap_classes()

    def _learn(self, chunk: Chunk) -> Answers:
        state, waiting, (block, parsed) = self.state, self.online.waiting, chunk
        state.tally.merge(parsed.tally)
        state.solution, state.ended, self.online.epochs = None, False, Epochs()
        times = None
        if state.encoder.schema.wants_time:
            times = np.full(len(block), time.time()) if parsed.times is None else np.ascontiguousarray(parsed.times)
        if waiting is not None:
            events = waiting.join(block, times, parsed, state.tally)
        elif self.online.intervals is not None:
            events = Events.immediate(block, times)
        else:
            return Answers.without_bounds(self._run(block, times, None))
        self._run(events.block, events.times, events.late)
        if waiting is not None:
            waiting.remember(events)
        fields = forecasts.PREDICTION, forecasts.LOWER, forecasts.UPPER
        predictions, lower, upper = (events.late.forecasts[events.asked, field] for field in fields)
        ids = () if parsed.ids is None else np.array(parsed.ids, object)[events.asked_rows].tolist()
        return Answers(predictions, lower, upper, ids)

    def release_labels(self) -> None:
        """At the end of the input, the labels that `--delay` still holds back arrive."""
        waiting = self.online.waiting
        if waiting is not None and (events := waiting.flush(self.state.tally)) is not None:
            self.state.solution = None
            self._run(events.block, events.times, events.late)

    def _run(self, block: Block, times: np.ndarray | None, late: LateLabels | None) -> np.ndarray:
        """Predict, learn and score, pausing for reports and for the holdout's segments."""
        online, metrics = self.online, self.online.metrics
        labelled = range(len(block)) if late is None else np.flatnonzero(np.isfinite(block.target))
        rows = _Stretch(block, times, late, labelled)
        learned = block if len(labelled) == len(block) else block.take(np.asarray(labelled))
        self.state.encoder.count(learned)
        if self.state.reference is not None:
            online.spoilage.keep(learned)
        # Only the segments in the later half of the stream count, so none need start before that.
        half_way = (metrics.rows + len(labelled) - 1) // 2
        terms = functools.cache(self.state.encoder.terms)  # a short input has several segments in its one block
        predictions = np.empty(len(block))
        start = scored = summed = 0
        while start < len(block):
            report_row, segment_row = next_report_row(metrics.rows), next_segment(max(metrics.rows, half_way))
            if summed == scored < len(labelled):
                summed = scored + segment_row - metrics.rows
                self.sums.add(learned.take(slice(scored, summed)))
            until_pause = min(report_row, segment_row) - metrics.rows
            due = labelled[scored : scored + until_pause]
            end = due[-1] + 1 if len(due) == until_pause else len(block)
            predictions[start:end], alerts = self._step(rows.part(start, end, due))
            if metrics.rows == segment_row:
                online.holdout.start_segment(segment_row, metrics.constant, self._reference_weights(terms))
            if metrics.rows == report_row:
                online.history.add(report_row, online.weights.linear(levels=FOLLOWED_LEVELS, tracking=True))
            if alerts or metrics.rows == report_row:
                self.on_report(alerts)
            start, scored = end, scored + len(due)
        return predictions

    def _step(self, rows: _Stretch) -> tuple[np.ndarray, list[Alert]]:
        online, (block, times, late, labelled) = self.online, rows
        rows_before, weights_before = online.metrics.rows, online.weights.snapshot()
        watched, ahead = np.empty(len(block)), np.full(len(block), np.nan)
        predictions = online.weights.learn(block, watched, ahead, late)
        online.metrics.add(block.target, predictions, block.weights, times, late, block.offsets)
        online.holdout.add(block, ahead)
        if online.intervals is not None and late is not None:
            online.intervals.add(block.target, late, rows_before)
        chosen = slice(None) if isinstance(labelled, range) else labelled
        targets, watched = block.target[chosen], watched[chosen]
        if block.offsets is not None:  # more exposure brings larger errors, and that is no drift
            spreads = np.exp(block.offsets[chosen] * (self.state.family.parameter / 2))
            targets, watched = targets / spreads, watched / spreads
        counts = online.drift.add(targets, watched)
        alarms = [_Alarm(rows_before + count, labelled[count - 1] + 1) for count in counts]
        return predictions, self._describe(alarms, rows, weights_before)

    def _reference_weights(self, terms: Callable[[], list[Term]]) -> Linear | None:
        state = self.state
        levels = max(map(len, state.encoder.levels.values()), default=0)
        others = len(state.encoder.dense) + state.encoder.layout.slot_count - levels
        is_cheap = levels + others <= _CHEAP_TERMS or self.online.metrics.rows >= (levels + others) * (others + 64)
        if state.reference is None or not is_cheap:
            return None
        self.sums.wait()
        with self.sums.within_limit():
            if state.reference is not None:  # the sums may have dropped it
                return state.reference.weights_now(terms())
        return None

    def _describe(self, alarms: list[_Alarm], rows: _Stretch, before: dict | None) -> list[Alert]:
        """The learner has gone past the alarms, so a copy from `before` the rows is run up to each again."""
        if not alarms:
            return []
        online, terms = self.online, self.state.encoder.terms(below=FOLLOWED_LEVELS)
        weights = online.weights if before is None else Weights.restored(before)
        alerts, start = [], 0
        for row, end in alarms:
            if before is not None:  # it makes the same forecasts again
                weights.learn(rows.block.take(slice(start, end)), late=rows.late and rows.late.part(start, end))
            start, now = end, weights.linear(levels=FOLLOWED_LEVELS, tracking=True)
            alert = drift_alert(row, now, online.history, terms, weights.scales())
            online.alerts.add(alert)
            alerts.append(alert)
        return alerts

    def relearn(self, piece: Piece, parsed: Parsed | None, decoder: Decoder) -> None:
        """Learn a piece of a later epoch. Its rows have been seen, so they are not counted or scored again."""
        online = self.online
        online.epochs.position.advance(piece.marks)
        if parsed is None:
            return
        block = decoder.encode(parsed, self.state.encoder).block
        metrics = Metrics(self.state.family, 1, 0.0)
        metrics.add(block.target, online.weights.learn(block), block.weights, None)
        loss, weight = metrics.totals()
        online.epochs.loss_sum += loss
        online.epochs.weight_sum += weight
        self.state.ended = False
