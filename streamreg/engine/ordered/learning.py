"""What happens to one chunk in `fit`: predict and learn, score, accumulate."""

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from streamreg.core.block import Block
from streamreg.engine.decoding import Chunk, Decoder
from streamreg.engine.ordered.summing import BackgroundSums
from streamreg.engine.state import Epochs, Online, State
from streamreg.features.labels import Labels
from streamreg.features.parse import Parsed
from streamreg.features.waiting import Joined
from streamreg.monitor.alerts import Alert, drift_alert
from streamreg.monitor.history import FOLLOWED_LEVELS, next_report_row
from streamreg.monitor.metrics import Metrics
from streamreg.online.weights import Weights
from streamreg.sources.base import Piece


class Answers(NamedTuple):
    """The predictions that a chunk's records asked for."""

    predictions: np.ndarray
    ids: Sequence[str] = ()

    @classmethod
    def none(cls) -> "Answers":
        return cls(np.empty(0))


class _Alarm(NamedTuple):
    row: int  # of the stream
    end: int  # of the block's rows that led to it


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
            return Answers.none()
        labels_before = state.encoder.schema.labels
        chunk = decoder.encode(parsed, state.encoder)
        self._follow_target(labels_before)
        return self._learn(chunk)

    def _follow_target(self, labels_before: Labels | None) -> None:
        """Catch up with a schema that may just have met the target's first value, or its second class."""
        state, online, labels = self.state, self.online, self.state.encoder.schema.labels
        if state.family is not online.weights.family:
            state.start_learning()
            if (waiting := online.waiting) is not None:
                waiting.set_predictions(0.5)  # what a classifier that knew nothing would have said
                self.online.waiting = waiting
        elif labels and labels_before and labels.positive != labels_before.positive and online.metrics.rows:
            self.sums.wait()
            for part in online.weights, online.metrics, online.history, online.waiting, state.reference:
                if part is not None:
                    part.swap_classes()

    def _learn(self, chunk: Chunk) -> Answers:
        state, waiting, (block, parsed) = self.state, self.online.waiting, chunk
        state.tally.merge(parsed.tally)
        state.solution, state.ended, self.online.epochs = None, False, Epochs()
        times = parsed.times
        if state.settings.seconds:
            times = np.full(len(block), time.time()) if times is None else np.ascontiguousarray(times)
        if waiting is None:
            return Answers(self._step(block, times))
        assert parsed.ids is not None and parsed.featureless is not None
        joined = waiting.join(block, parsed.ids, parsed.featureless, state.tally)
        predictions = self._step(joined.block, None if times is None else times[joined.kept], joined)
        waiting.remember(joined, predictions)
        asked = joined.asked()
        return Answers(predictions[asked], np.array(parsed.ids, object)[joined.kept][asked].tolist())

    def _step(self, block: Block, times: np.ndarray | None, joined: Joined | None = None) -> np.ndarray:
        """Predict, learn and score, pausing for each report. With late labels, some rows are only predicted."""
        weights, metrics = self.online.weights, self.online.metrics
        labelled = range(len(block)) if joined is None else np.flatnonzero(np.isfinite(block.target))
        learned = block if len(labelled) == len(block) else block.take(np.asarray(labelled))
        self.state.encoder.count(learned)
        self.sums.add(learned)
        predictions, watched = np.empty((2, len(block)))
        start = scored = 0
        while start < len(block):
            rows_before, report_row = metrics.rows, next_report_row(metrics.rows)
            due = labelled[scored : scored + report_row - rows_before]
            reaches_report = rows_before + len(due) == report_row
            end = due[-1] + 1 if reaches_report else len(block)
            part, weights_before = block.take(slice(start, end)), weights.snapshot()
            predictions[start:end] = weights.learn(part, watched[start:end])

            rows = slice(start, end) if joined is None else np.asarray(due)
            given = predictions[rows] if joined is None else joined.scored(predictions, np.asarray(due))
            row_weights = None if block.weights is None else block.weights[rows]
            metrics.add(block.target[rows], given, row_weights, None if times is None else times[rows])
            counts = self.online.drift.add(block.target[rows], watched[rows])
            alarms = [_Alarm(rows_before + count, due[count - 1] + 1 - start) for count in counts]
            alerts = self._describe(alarms, part, weights_before)
            if reaches_report:
                self.online.history.add(report_row, weights.linear(levels=FOLLOWED_LEVELS))
            if alerts or reaches_report:
                self.on_report(alerts)
            start, scored = end, scored + len(due)
        return predictions

    def _describe(self, alarms: list[_Alarm], block: Block, before: dict | None) -> list[Alert]:
        """The learner has gone past the alarms, so a copy from `before` the block is run up to each again."""
        if not alarms:
            return []
        online, terms = self.online, self.state.encoder.terms(below=FOLLOWED_LEVELS)
        weights = online.weights if before is None else Weights.restored(before)
        alerts, start = [], 0
        for row, end in alarms:
            if before is not None:
                weights.learn(block.take(slice(start, end)))
            start = end
            alert = drift_alert(row, weights.linear(levels=FOLLOWED_LEVELS), online.history, terms, weights.scales())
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
        if online.waiting is not None:
            block = block.take(np.isfinite(block.target))
        metrics = Metrics(self.state.family, 1, 0.0)
        metrics.add(block.target, online.weights.learn(block), block.weights, None)
        loss, weight = metrics.totals()
        online.epochs.loss_sum += loss
        online.epochs.weight_sum += weight
        self.state.ended = False
