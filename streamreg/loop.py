"""The one loop of `fit`, for files and feeds alike: read, learn, report, checkpoint."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from streamreg import outputs, starting, store
from streamreg.core.errors import StreamregError
from streamreg.engine.scheduler import Scheduler
from streamreg.features.encoder import Encoder
from streamreg.features.parse import Parser
from streamreg.learning import Learning, equip
from streamreg.online import weights
from streamreg.rejudging import Probation
from streamreg.reporting import Reporter
from streamreg.run import Run, load
from streamreg.settings import Settings, positive
from streamreg.sources.base import Piece, Reading
from streamreg.sources.opening import open_source
from streamreg.sources.position import Position


@dataclass
class Job:
    """What a run is to do beside its model. A resumed run may differ in all of it."""

    epochs: int = 1
    tol: float | None = None
    out: Any = None
    overwrite: bool = False
    resume: bool = False
    checkpoint_every: float = 30.0
    predictions: Any = None
    log: Any = None
    serve: int | str | None = None
    progress: bool = False

    def __post_init__(self) -> None:
        positive("epochs", self.epochs, Integral)
        positive("tol", self.tol or None)
        positive("checkpoint_every", self.checkpoint_every or None)
        if self.resume and self.out is None:
            raise StreamregError("--resume goes on from a checkpoint, so it needs --out")
        if self.out is not None and outputs.is_stream(self.out):
            raise StreamregError("--out must be a file")


class Loop:
    """Iterate over it to run it; it gives each report. `run` is the state so far, and then the result."""

    run: Run

    def __init__(self, source: Any, settings: Settings, reading: Reading, job: Job, watched: bool) -> None:
        weights.check(settings.lr, settings.l1, settings.l2, settings.batch_size)
        self.settings, self.reading, self.job, self.watched = settings, reading, job, watched
        self.schema, self.source = settings.schema(), open_source(source, reading, job.out is not None)
        self.signal: int | None = None  # that stopped the run
        self.files: dict[str, Any] = {}
        self._whole = True  # whether the state lies between two pieces
        self._reports = self._run()

    def __iter__(self) -> "Loop":
        return self

    def __next__(self) -> dict[str, Any]:
        return next(self._reports)

    def close(self) -> None:
        """Stop early, with a checkpoint."""
        self._reports.close()

    def _run(self) -> Any:
        job, source = self.job, self.source
        with ExitStack() as stack:
            stack.callback(source.close)
            if job.epochs > 1 and not source.rewindable:
                raise StreamregError("--epochs needs a source that can be read again, such as a file or a table")
            paths = {"--out": job.out, "--predictions": job.predictions, "--log": job.log}
            outputs.check(paths, source, job.overwrite or job.resume, (self.reading.kafka_config,))
            if job.out is not None:
                stack.enter_context(store.lock(job.out))
            stack.enter_context(self._signals())
            self.scheduler = stack.enter_context(Scheduler(self.reading.scheduler))
            progress, server = self._views(stack)
            self._start()
            self.learning = Learning(self.run, lambda alerts: self.reporter.report(alerts), self.scheduler.threads)
            stack.callback(self.learning.close)
            try:
                self._open_files()
                self.reporter = Reporter(
                    self.run, self.learning.drain, self.files.get("log"), progress, server, self.watched
                )
                self.saved_at = time.monotonic()
                try:
                    yield from self._epochs()
                except GeneratorExit:
                    self._finish(False)
                    raise
                self._finish(self.signal is None)
            except (Exception, KeyboardInterrupt):
                self._abandon()
                raise
        yield from self.reporter.reports

    @contextmanager
    def _signals(self) -> Iterator[None]:
        """The first signal ends the run at the next piece. A second one does not wait."""

        def stop(number: int, _: Any) -> None:
            if self.signal is not None and number == signal.SIGINT:
                raise KeyboardInterrupt
            self.signal = number

        main = threading.current_thread() is threading.main_thread()
        before = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM) if main}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _views(self, stack: ExitStack) -> tuple[Any, Any]:
        progress = server = None
        if self.source.is_feed:
            from streamreg.warming import warm_up

            warm_up(self.settings)
        if self.job.progress:
            from streamreg.monitor.terminal import Progress

            progress = stack.enter_context(Progress())
        if self.job.serve is not None:
            from streamreg.monitor.server import Server

            server = stack.enter_context(Server(self.job.serve))
            if progress:
                progress.console.print(f"serving {server.url}")
        return progress, server

    def _start(self) -> None:
        job, settings = self.job, self.settings
        self.resumed = job.resume and os.path.exists(job.out) and os.path.getsize(job.out) > 0
        if self.resumed:
            self.run = load(job.out)
            if self.run.online is None:
                raise StreamregError(f"{job.out} was solved, so it has no learner to resume; add rows with merge")
            usual = "logistic" if self.run.is_classifier else "lms"
            before, now = (replace(s, model=s.model or usual) for s in (self.run.settings, settings))
            if difference := before.difference(now):
                raise StreamregError(
                    f"{job.out} was fitted with another {difference}; repeat its settings to resume it"
                )
        else:
            self.run = Run(settings, starting.first_look(self.schema, self.source, lambda: self.signal is not None))
            equip(self.run)
        self.run.live = self.source.is_feed
        guessed = self.run.live and not (self.resumed or self.schema.needs_rows)
        self.probation = Probation(settings) if guessed else None

    def _open_files(self) -> None:
        job, marks = self.job, self.run.outputs
        for name, path in ("predictions", job.predictions), ("log", job.log):
            if path is not None:
                if self.resumed and (marks.get(name) or {}).get("path") != os.path.realpath(path):
                    outputs.check({f"--{name}": path}, None, job.overwrite)
                mark, live = marks.get(name), self.run.live
                self.files[name] = (
                    outputs.Output(path, True, mark) if name == "log" else outputs.table(path, live, mark)
                )
        if "predictions" in self.files:
            self.files["predictions"].add(self.learning.columns(np.empty(0), None))
        if self.resumed and any(file.mark is None and not file.stream for file in self.files.values()):
            self._checkpoint()  # so that the next resume knows these files as its own

    def _epochs(self) -> Iterator[dict[str, Any]]:
        run, job = self.run, self.job
        yield from self._pass(run.position, True)
        if self.probation is not None and self.probation.batches:
            self._rejudge(self.probation.pieces, starting.skips(self.source, self.reading))
        assert run.online is not None and run.metrics is not None
        while self.signal is None and len(run.epoch_losses) + 1 < job.epochs and run.tally.used:
            losses = [run.metrics.losses()[0], *run.epoch_losses]
            if job.tol and len(losses) > 1 and abs(losses[-1] - losses[-2]) < job.tol:
                break
            self.reporter.epoch = len(losses) + 1
            if not run.later_position.marks:
                run.online.weights_.close_batch()
            yield from self._pass(run.later_position, False)
            if self.signal is None:
                run.epoch_losses.append(run.epoch_sums[0] / run.epoch_sums[1])
                run.later_position, run.epoch_sums = Position(), [0.0, 0.0]

    def _pass(self, position: Position, first: bool) -> Iterator[dict[str, Any]]:
        run, skip = self.run, starting.skips(self.source, self.reading)

        def calls() -> Iterator[tuple[tuple[Piece, Encoder], tuple] | None]:
            schema = run.encoder.schema
            request = replace(schema.request(True), remote=self.scheduler.remote)
            for piece in self.source.pieces(request, position):
                if schema is not run.encoder.schema:
                    schema, request = run.encoder.schema, run.encoder.schema.request(True)
                yield None if piece is None else ((piece, run.encoder), (Parser(schema, skip), piece, request))

        with closing(self.scheduler.ordered(Parser.__call__, calls())) as results:
            for done in results:
                if done is not None:
                    (piece, encoder), result = done
                    if self.probation is not None and self.probation.admit(piece):
                        self._rejudge(self.probation.pieces[:-1], skip)
                    if self.probation is not None and self.probation.is_over:
                        self.probation = None
                    if encoder is not run.encoder:  # it was parsed before the model started afresh
                        result = self._parse(piece, skip)
                    self._take(piece, result, position, first, skip)
                    del done, piece, result  # their buffers must not wait for the next piece
                self.reporter.tick()
                while self.reporter.reports:
                    yield self.reporter.reports.pop(0)
                if self.signal is not None:
                    return
                if self.job.out is not None and time.monotonic() - self.saved_at >= self.job.checkpoint_every:
                    self._checkpoint()

    def _parse(self, piece: Piece, skip: bool) -> Any:
        schema = self.run.encoder.schema
        return Parser(schema, skip)(piece, schema.request(True))

    def _rejudge(self, learned: list[Piece], skip: bool) -> None:
        run = self.run
        assert self.probation is not None
        if (schema := self.probation.verdict(run.encoder.schema)) is not None:
            self.learning.drain()
            vars(run).update(vars(Run(run.settings, Encoder(schema))), live=True, outputs=run.outputs)
            equip(run)
            files, self.files, self.reporter.muted = self.files, {}, True  # their predictions have been given
            try:
                for piece in learned:
                    self._take(piece, self._parse(piece, skip), run.position, True, skip)
            finally:
                self.files, self.reporter.muted = files, False

    def _take(self, piece: Piece, result: Any, position: Position, first: bool, skip: bool) -> None:
        run, labels = self.run, self.run.encoder.schema.labels
        parsed = result and run.encoder.complete(result, skip)
        self._whole = False
        self.reporter.note(piece, parsed.tally.read if parsed else 0)
        if first:
            starting.account(run, piece)
        else:
            position.advance(piece.marks)
        if parsed and first:
            self.learning.align(None if labels is None else labels.positive)
            run.epoch_losses, run.later_position, run.epoch_sums = [], Position(), [0.0, 0.0]
            if columns := self.learning.learn(parsed, "predictions" in self.files):
                self.files["predictions"].add(columns)
        elif parsed:
            self.learning.relearn(parsed)
        self._whole = True

    def _checkpoint(self) -> None:
        self.learning.drain()
        self.saved_at = time.monotonic()
        if self.job.out is not None and self.run.tally.read:
            self.run.outputs |= {name: file.sync() for name, file in self.files.items()}
            store.write(self.run, self.job.out)
            self.resumed, self.saved_at = True, time.monotonic()

    def _finish(self, complete: bool) -> None:
        run = self.run
        assert run.online is not None
        self.learning.drain()
        if complete and not (run.waiting and run.waiting.cells):
            self._whole = bool(run.tally.used)
            starting.check_used(run)
        run.ended = run.online._ended = complete
        if complete and run.reference is not None and run.reference.unreliable:  # solved now, it is saved too
            from streamreg.solving import refine

            refine(run, self.source, self.reading, self.scheduler)
        if complete or run.live:
            self.reporter.finish()
        self._checkpoint()
        for file in self.files.values():
            file.finish()

    def _abandon(self) -> None:
        try:
            if self._whole and hasattr(self, "reporter"):
                self._checkpoint()
        except StreamregError:  # the error on its way says more than this one
            pass
        finally:
            for file in self.files.values():
                file.abandon(self.resumed)
