"""What happens to one chunk in `fit`: predict and learn, score, accumulate."""

import functools
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streamreg.core import forecasts
from streamreg.core.block import Block
from streamreg.core.class_forecasts import OUTCOME_FIELDS, cells_of
from streamreg.core.forecasts import Events, LateLabels
from streamreg.core.linear import Linear
from streamreg.core.readings import Readings
from streamreg.core.terms import Term
from streamreg.engine.decoding import Chunk, Decoder
from streamreg.engine.ordered.answers import NO_ANSWERS, Answers
from streamreg.engine.ordered.summing import BackgroundSums
from streamreg.engine.state import Epochs, Online, State
from streamreg.features.labels import Labels
from streamreg.features.parse import Parsed
from streamreg.features.waiting import Waiting
from streamreg.monitor.alerts import Alert, drift_alert
from streamreg.monitor.groups import Alarm
from streamreg.monitor.history import FOLLOWED_LEVELS, next_report_row
from streamreg.monitor.holdout import next_segment
from streamreg.monitor.metrics import Metrics
from streamreg.online.grouped import GroupedWeights
from streamreg.online.softmax import SoftmaxWeights
from streamreg.online.weights import Weights
from streamreg.sources.base import Piece

_CHEAP_TERMS = 256  # a reference with more is refitted only once that costs little beside reading the rows
_CHEAP_GROUPS, _ROWS_FOR_A_REFIT = 128, 256  # likewise, once the groups have so many rows each


class _Alarm(NamedTuple):
    row: int  # of the stream
    end: int  # of the block's rows that led to it


class _Stretch(NamedTuple):
    """Rows between two pauses."""

    block: Block
    times: np.ndarray | None
    late: LateLabels | None
    labelled: range | np.ndarray
    probabilities: np.ndarray | None  # to be filled
    own: np.ndarray | None = None  # with groups, the results of their own learners
    readings: Readings | None = None

    def part(self, start: int, end: int, labelled: range | np.ndarray) -> "_Stretch":
        times = None if self.times is None else self.times[start:end]
        late = None if self.late is None else self.late.part(start, end)
        labelled = range(end - start) if isinstance(labelled, range) else labelled - start
        probabilities = None if self.probabilities is None else self.probabilities[start:end]
        own, readings = (
            None if self.own is None else self.own[start:end],
            self.readings and self.readings.part(start, end),
        )
        return _Stretch(self.block.take(slice(start, end)), times, late, labelled, probabilities, own, readings)


def _learn_rows(
    weights: Weights | SoftmaxWeights | GroupedWeights,
    block: Block,
    watched: np.ndarray | None = None,
    ahead: np.ndarray | None = None,
    late: LateLabels | None = None,
    probabilities: np.ndarray | None = None,
    own: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray | None]:
    """The predictions and, for several classes, their outcomes."""
    if isinstance(weights, Weights):
        return weights.learn(block, watched, ahead, late), None
    if isinstance(weights, GroupedWeights):
        return weights.learn(block, watched, ahead, late, own), None
    outcomes = np.full((len(block), OUTCOME_FIELDS), np.nan)
    return weights.learn(block, watched, ahead, late, outcomes, probabilities), outcomes


class Learning:
    """`on_report` is called at fixed row counts and with each alert."""

    def __init__(self, state: State, on_report: Callable[[list[Alert]], None], threads: int = 1) -> None:
        self.state, self.on_report = state, on_report
        self.sums = BackgroundSums(state, threads)
        self.gives_probabilities = False  # of each of several classes, which may take much memory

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
        """Catch up with a schema that may just have met the target's first value, or another class."""
        state, online, labels = self.state, self.online, self.state.encoder.schema.labels
        if state.family == online.weights.family:
            if labels and labels_before and not labels.is_multiclass and labels.positive != labels_before.positive:
                self._swap_classes()
                if state.reference is not None and (online.metrics.rows or state.has_carried_reference):
                    state.reference.swap_classes()
        elif labels_before is None:
            state.start_learning()
            if online.waiting is not None:
                online.waiting.start_classes()
                self.online.waiting = online.waiting
        else:
            if labels_before.positive == 0:
                self._swap_classes()
            online.allow_more_classes()
            self.sums.wait()
            with self.sums.within_limit():
                state.reference = state.reference_with_more_classes(labels_before.positive)

    def _swap_classes(self) -> None:
        online = self.online
        has_learned = online.metrics.rows > 0 or self.state.origin is not None
        if online.waiting is not None:
            online.waiting.swap_classes(has_learned)
        if has_learned:
            self.sums.wait()
            for part in online.weights, online.metrics, online.history, online.holdout, online.spoilage:
                part.swap_classes()
            if online.groups is not None:
                online.groups.swap_classes()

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
            probabilities = self._room_for_probabilities(block)
            predictions = self._run(block, times, None, probabilities)
            return Answers.without_bounds(predictions, probabilities)._replace(groups=block.groups)
        probabilities = self._room_for_probabilities(events.block)
        self._run(events.block, events.times, events.late, probabilities)
        if waiting is not None:
            waiting.remember(events)
            self._forget_expired()
        fields = forecasts.PREDICTION, forecasts.LOWER, forecasts.UPPER
        predictions, lower, upper = (events.late.forecasts[events.asked, field] for field in fields)
        ids = () if parsed.ids is None else np.array(parsed.ids, object)[events.asked_rows].tolist()
        probabilities, groups = (None if a is None else a[events.asked] for a in (probabilities, events.block.groups))
        return Answers(predictions, lower, upper, ids, probabilities, groups)

    def _room_for_probabilities(self, block: Block) -> np.ndarray | None:
        is_wanted = self.gives_probabilities and self.state.family.is_multiclass
        return np.empty((len(block), len(self.state.class_names))) if is_wanted else None

    def _forget_expired(self) -> None:
        """Free the classes' forecasts of rows that left without a label, once they are the greater part."""
        weights, waiting = self.online.weights, self.online.waiting
        if (
            isinstance(weights, SoftmaxWeights)
            and isinstance(waiting, Waiting)
            and len(weights.pool) > 2 * len(waiting)
        ):
            weights.pool.keep_only(cells_of(waiting.rows().forecasts))

    def release_labels(self) -> None:
        """At the end of the input, the labels that `--delay` still holds back arrive."""
        waiting = self.online.waiting
        if waiting is not None and (events := waiting.flush(self.state.tally)) is not None:
            self.state.solution = None
            self._run(events.block, events.times, events.late)

    def _run(
        self, block: Block, times: np.ndarray | None, late: LateLabels | None, probabilities: np.ndarray | None = None
    ) -> np.ndarray:
        """Predict, learn and score, pausing for reports and for the holdout's segments."""
        online, metrics = self.online, self.online.metrics
        labelled = range(len(block)) if late is None else np.flatnonzero(np.isfinite(block.target))
        rows = _Stretch(block, times, late, labelled, probabilities)
        if online.groups is not None and isinstance(online.weights, GroupedWeights):
            readings = online.groups.expect(block)
            rows = rows._replace(
                own=online.weights.learn_own(block, late, readings, self.sums.threads), readings=readings
            )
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
                online.holdout.start_segment(segment_row, online.constant, self._reference_weights(terms))
            if metrics.rows == report_row:
                online.history.add(report_row, online.weights.linear(levels=FOLLOWED_LEVELS, tracking=True))
            if alerts or metrics.rows == report_row:
                self.on_report(alerts)
            start, scored = end, scored + len(due)
        return predictions

    def _step(self, rows: _Stretch) -> tuple[np.ndarray, list[Alert]]:
        online, (block, times, late, labelled, probabilities, own, readings) = self.online, rows
        rows_before, weights_before = online.metrics.rows, online.weights.snapshot()
        watched, ahead = np.empty(len(block)), np.full(len(block), np.nan)
        predictions, outcomes = _learn_rows(online.weights, block, watched, ahead, late, probabilities, own)
        online.metrics.add(block.target, predictions, block.weights, times, late, block.offsets, outcomes)
        online.holdout.add(block, ahead)
        if online.intervals is not None and late is not None:
            online.intervals.add(block.target, late, rows_before, block.groups)
        targets = block.target
        if outcomes is not None:  # `watched` is the probability of each row's own class
            targets = np.ones(len(targets))
        elif block.offsets is not None:  # more exposure brings larger errors, and that is no drift
            spreads = np.exp(block.offsets * (self.state.family.parameter / 2))
            targets, watched = targets / spreads, watched / spreads
        if online.groups is not None and readings is not None:
            in_groups = online.groups.add(block, predictions, targets, watched, readings)
            return predictions, self._name_groups(in_groups, rows_before)
        chosen = slice(None) if isinstance(labelled, range) else labelled
        counts = online.drift.add(targets[chosen], watched[chosen])
        alarms = [_Alarm(rows_before + count, labelled[count - 1] + 1) for count in counts]
        return predictions, self._describe(alarms, rows, weights_before)

    def _reference_weights(self, terms: Callable[[], list[Term]]) -> Linear | None:
        state = self.state
        levels = max(map(len, state.encoder.levels.values()), default=0)
        others = len(state.encoder.dense) + state.encoder.layout.slot_count - levels
        is_cheap = levels + others <= _CHEAP_TERMS or self.online.metrics.rows >= (levels + others) * (others + 64)
        if self.online.groups is not None and (groups := self.online.groups.scored()) > _CHEAP_GROUPS:
            is_cheap = is_cheap and self.online.metrics.rows >= _ROWS_FOR_A_REFIT * groups
        if state.reference is None or not is_cheap:
            return None
        self.sums.wait()
        with self.sums.within_limit():
            if state.reference is not None:  # the sums may have dropped it
                return state.reference.weights_now(terms())
        return None

    def _name_groups(self, alarms: list[Alarm], rows_before: int) -> list[Alert]:
        encoder = self.state.encoder
        if not alarms or encoder.groups is None:
            return []
        names, terms = encoder.groups.names_of(np.array([alarm.group for alarm in alarms])), encoder.terms(below=0)
        alerts = [alarm.alert(rows_before, name, terms) for alarm, name in zip(alarms, names, strict=True)]
        for alert in alerts:
            self.online.alerts.add(alert)
        return alerts

    def _describe(self, alarms: list[_Alarm], rows: _Stretch, before: dict | None) -> list[Alert]:
        """The learner has gone past the alarms, so a copy from `before` the rows is run up to each again."""
        if not alarms:
            return []
        online, terms = self.online, self.state.encoder.terms(below=FOLLOWED_LEVELS)
        assert not isinstance(online.weights, GroupedWeights)
        weights = online.weights if before is None else online.weights.restored(before)
        late = rows.late and rows.late._replace(forecasts=rows.late.forecasts.copy())
        alerts, start = [], 0
        for row, end in alarms:
            if before is not None:  # it makes the same forecasts again
                weights.learn(rows.block.take(slice(start, end)), late=late and late.part(start, end))
            start, now = end, weights.linear(levels=FOLLOWED_LEVELS, tracking=True)
            alert = drift_alert(row, now, online.history, terms, weights.scales(), self.state.class_names)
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
        predictions, outcomes = _learn_rows(online.weights, block)
        metrics.add(block.target, predictions, block.weights, None, outcomes=outcomes)
        loss, weight = metrics.totals()
        online.epochs.loss_sum += loss
        online.epochs.weight_sum += weight
        self.state.ended = False
