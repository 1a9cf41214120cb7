"""What happens to one parsed batch in `fit`: encode, predict and learn, score, accumulate."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa

from streamreg import outputs
from streamreg.core import limits
from streamreg.core.block import Block
from streamreg.exact.moments import TooManyTerms
from streamreg.exact.reference import Reference
from streamreg.features.parse import Parsed
from streamreg.features.waiting import Joined, Waiting
from streamreg.monitor.drift import Drift
from streamreg.monitor.metrics import Metrics
from streamreg.monitor.trail import LEVELS, Trail, next_mark
from streamreg.online import learners
from streamreg.online.weights import Weights
from streamreg.run import Run
from streamreg.sources import spelling

_LEARNERS = {
    "lms": learners.LMS,
    "ridge": learners.RidgeSGD,
    "logistic": learners.LogisticSGD,
    "huber": learners.HuberSGD,
}
_WORTH_A_THREAD = 1 << 15  # cells


def equip(run: Run) -> None:
    """Give a run that has learned nothing its learner, its monitors and its reference."""
    settings, classes, intercept = run.settings, run.is_classifier, run.encoder.schema.intercept
    model = "logistic" if classes else settings.model or "lms"
    learner = _LEARNERS[model](
        settings.lr, settings.l1, settings.l2, settings.batch_size, settings.standardize, intercept
    )
    learner.weights_, learner._view, run.online = learner.new_weights(), run.encoder, learner
    run.metrics, run.drift, run.trail = (
        Metrics(classes, settings.window, settings.seconds),
        Drift(classes),
        Trail(),
    )
    run.waiting = run.waiting or (Waiting(settings.hold) if settings.id else None)
    if settings.reference:
        loss = model if model in ("logistic", "huber") else "linear"
        run.exact = Reference(loss, settings.l1, settings.l2, intercept, settings.standardize, settings.half_life)


class Learning:
    """`on_report` is called at fixed row counts and with each alert."""

    def __init__(self, run: Run, on_report: Callable[[list[dict[str, Any]]], None], threads: int = 1) -> None:
        self.run, self.on_report, self.threads = run, on_report, threads
        # The reference does not need the learner's results, so it runs beside it: in order on one thread,
        # or on several where the columns are so many that it is most of the work.
        self._ordered, self._any = ThreadPoolExecutor(1), ThreadPoolExecutor(threads)
        self._jobs: deque[Future[Any]] = deque()
        self._divided = False

    def close(self) -> None:
        for pool in self._ordered, self._any:
            pool.shutdown(cancel_futures=True)

    def drain(self, leave: int = 0) -> None:
        """Wait until the reference has all the rows that the learner has."""
        with self._within_limit():
            while len(self._jobs) > leave:
                if (found := self._jobs.popleft().result()) and self.run.exact is not None:
                    self.run.exact.join(*found)

    @contextmanager
    def _within_limit(self) -> Iterator[None]:
        try:
            yield
        except TooManyTerms:
            self._jobs.clear()
            self.run.exact = None
            self.run.notes["reference"] = (
                f"There is no reference: it takes at most {limits.TERMS:,} terms, and {self.run.encoder.widest()}"
            )

    def _accumulate(self, block: Block) -> None:
        if self.run.exact is None:
            return
        large = len(block) * (block.width + 8) >= _WORTH_A_THREAD
        divided = large and self.run.exact.is_divisible(block)
        self.drain(0 if not large or divided != self._divided else self.threads if divided else 1)
        self._divided, exact = divided, self.run.exact
        if exact is not None and large:
            self._jobs.append(
                self._any.submit(exact.apart, block) if divided else self._ordered.submit(exact.add, block)
            )
        elif exact is not None:
            with self._within_limit():
                exact.add(block)

    def align(self, positive: int | None) -> None:
        """Follow a schema that has just met the target's first value, or its second class."""
        run, labels = self.run, self.run.encoder.schema.labels
        assert run.online is not None and run.metrics is not None
        if run.is_classifier != run.metrics.classes:
            equip(run)
            if run.waiting is not None:
                run.waiting.extras[1] = 0.5
        elif labels is not None and labels.positive != positive and run.metrics.rows:
            self.drain()
            parts: list[Any] = [run.online.weights_, run.metrics, run.exact, run.waiting]
            for part in filter(None, parts):
                part.negate()
            run.trail.weights = [weights.negated() for weights in run.trail.weights]

    def learn(self, parsed: Parsed, wanted: bool) -> dict[str, pa.Array] | None:
        """Learn a batch of the first epoch. Returns its predictions, if they are `wanted`."""
        run = self.run
        assert run.online is not None
        block, times, ids = run.encoder.encode(parsed), parsed.times, parsed.ids
        run.tally.merge(parsed.tally)
        run.solution, run.ended, run.online._ended = None, False, False
        if run.settings.seconds:
            times = np.full(len(block), time.time()) if times is None else np.ascontiguousarray(times)
        if run.waiting is None:
            predictions = self._step(block, times)
        else:
            assert ids is not None and parsed.bare is not None
            joined = run.waiting.join(block, ids, parsed.bare, run.tally)
            predictions = self._step(joined.block, None if times is None else times[joined.kept], joined)
            run.waiting.remember(joined, predictions)
            predictions = predictions[joined.asked()]
            ids = np.array(ids, object)[joined.kept][joined.asked()].tolist() if wanted else None
        return self.columns(predictions, ids) if wanted else None

    def columns(self, predictions: np.ndarray, ids: list[str] | None) -> dict[str, pa.Array]:
        name = self.run.encoder.schema.id
        return ({name: spelling.texts(ids or [])} if name else {}) | {"prediction": outputs.floats(predictions)}

    def _step(self, block: Block, times: np.ndarray | None, joined: Joined | None = None) -> np.ndarray:
        """Predict, learn and score, pausing at each mark. With late labels, some rows are only predicted."""
        run = self.run
        assert run.online is not None and run.metrics is not None and run.drift is not None
        weights, metrics = run.online.weights_, run.metrics
        labelled: Any = range(len(block)) if joined is None else np.flatnonzero(np.isfinite(block.target))
        learned = block if len(labelled) == len(block) else block.take(labelled)
        run.encoder.count(learned)
        self._accumulate(learned)
        (predictions, watched), start, done = np.empty((2, len(block))), 0, 0
        while start < len(block):
            first, mark = metrics.rows, next_mark(metrics.rows)
            due = labelled[done : done + mark - first]
            end = due[-1] + 1 if len(due) == mark - first else len(block)
            part, before = block.take(slice(start, end)), weights.snapshot()
            predictions[start:end] = weights.learn(part, watched[start:end])
            rows = slice(start, end) if joined is None else due
            scored = predictions[rows] if joined is None else joined.scored(predictions, due)
            metrics.add(block.target[rows], scored, *(None if a is None else a[rows] for a in (block.weights, times)))
            alarms = [(first + k, due[k - 1] + 1 - start) for k in run.drift.add(block.target[rows], watched[rows])]
            alerts = self._alerts(alarms, part, before)
            if metrics.rows == mark:
                run.trail.note(mark, weights.linear(levels=LEVELS))
            if alerts or metrics.rows == mark:
                self.on_report(alerts)
            start, done = end, done + len(due)
        return predictions

    def _alerts(self, alarms: list[tuple[int, int]], block: Block, before: dict | None) -> list[dict[str, Any]]:
        """Each alarm has its row of the stream and its end in the block. The learner has gone past them, so
        a copy from `before` the block is run up to each again.
        """
        assert self.run.online is not None
        alerts, weights, start = [], self.run.online.weights_, 0
        for row, end in alarms:
            if before is not None:
                weights = weights if start else Weights.restored(before)
                weights.learn(block.take(slice(start, end)))
            terms, start = self.run.encoder.terms(below=LEVELS), end
            alerts.append(self.run.trail.alert(row, weights.linear(levels=LEVELS), terms, weights.scales()))
        return alerts

    def relearn(self, parsed: Parsed) -> None:
        """Learn a batch of a later epoch. Its rows have been seen, so they are not counted or scored again."""
        run = self.run
        assert run.online is not None
        block = run.encoder.encode(parsed, grow=False)
        block = block if run.waiting is None else block.take(np.isfinite(block.target))
        metrics = Metrics(run.is_classifier, 1, 0.0)
        metrics.add(block.target, run.online.weights_.learn(block), block.weights, None)
        run.epoch_sums = np.add(run.epoch_sums, metrics.totals()).tolist()
        run.ended = run.online._ended = False
