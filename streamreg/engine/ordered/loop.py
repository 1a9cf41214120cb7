"""The one loop of `fit`, for files and feeds alike: read, learn, report, checkpoint."""

from collections import deque
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, suppress

from streamreg.core import atomic
from streamreg.core.errors import StreamregError
from streamreg.engine import outputs, rereading
from streamreg.engine.decoding import Decoder, Purpose
from streamreg.engine.learned.sieve import Sieve
from streamreg.engine.ordered.finishing import finish_reference
from streamreg.engine.ordered.hindsight import Hindsight, foresee_labels, tell_if_too_late
from streamreg.engine.ordered.learning import Learning
from streamreg.engine.ordered.reporting import Report, Reporter, Watchers
from streamreg.engine.ordered.saving import Saving
from streamreg.engine.ordered.signals import StopSignal
from streamreg.engine.ordered.starting import Start
from streamreg.engine.ordered.type_check import TypeCheck
from streamreg.engine.reader import Arrival, Reader
from streamreg.engine.settings import Job
from streamreg.engine.state import Epochs, State
from streamreg.features.encoder import Encoder
from streamreg.features.history import History
from streamreg.features.naming import check_bases
from streamreg.sources.base import Piece
from streamreg.sources.position import Position


class Loop:
    """Iterating over `run()` does the work. With `gives_reports`, it yields each report."""

    learning: Learning

    def __init__(self, reader: Reader, start: Start, job: Job, gives_reports: bool) -> None:
        self.reader, self.start, self.job = reader, start, job
        self.watchers = Watchers(reports=deque() if gives_reports else None)
        self.signal = StopSignal()
        self._type_check: TypeCheck | None = None
        self._hindsight: Hindsight | None = None
        self._is_between_pieces = True  # only then can the state be saved

    @property
    def state(self) -> State:
        return self.learning.state

    def run(self) -> Generator[Report, None, None]:
        """Signals are caught only during the work, since the caller may never come back for the next report."""
        reports = self._work()
        try:
            while True:
                with self.signal:
                    report = next(reports, None)
                if report is None:
                    return
                yield report
        finally:
            with self.signal:
                reports.close()

    def _work(self) -> Generator[Report, None, None]:
        with ExitStack() as stack:
            self._prepare(stack)
            self._start()
            stack.callback(lambda: self.learning.sums.close())
            try:
                self.saving.open(self.state)
                self.watchers.log = self.saving.log
                try:
                    yield from self._epochs()
                except GeneratorExit:
                    self._finish(ended=False)
                    raise
                self._finish(ended=not self.signal.has_come())
            except (Exception, KeyboardInterrupt):
                self._abandon()
                raise
        yield from self._new_reports()

    def _prepare(self, stack: ExitStack) -> None:
        job, source = self.job, self.reader.source
        stack.enter_context(self.reader)
        if job.epochs > 1 and not source.rewindable:
            raise StreamregError("--epochs needs a source that can be read again, such as a file or a table")
        paths = {"--out": job.out, "--predictions": job.predictions, "--log": job.log}
        outputs.check(paths, source, job.overwrite or job.resume, (self.reader.reading.kafka_config,))
        self.start.check_outputs(paths)
        if job.out is not None:
            stack.enter_context(atomic.lock(job.out))
        self.start.open()
        if (reader := rereading.with_options(self.reader, self.start.settings.reading)) is not self.reader:
            self.reader = stack.enter_context(reader)
        self.start.settings.reading = rereading.options_of(reader)
        # Each of these imports takes longer than a small fit.
        if source.is_feed:
            from streamreg.engine.ordered.warm_up import warm_up

            warm_up(self.start.settings)
        if job.progress:
            from streamreg.monitor.terminal import Progress

            self.watchers.terminal = stack.enter_context(Progress())
        if job.serve is not None:
            from streamreg.monitor.server import Server

            self.watchers.server = stack.enter_context(Server(job.serve))
            if self.watchers.terminal is not None:
                self.watchers.terminal.console.print(f"serving {self.watchers.server.url}")

    def _start(self) -> None:
        is_feed = self.reader.source.is_feed
        state = self.start.resumed_state(self.reader)
        resumed = state is not None
        if state is None:
            state = self.start.new_state(self.reader, self.signal.has_come)
        state.live = is_feed
        if is_feed and not (resumed or state.origin or state.settings.schema().needs_rows):
            self._type_check = TypeCheck(state.settings)
        if is_feed and not resumed:
            self._hindsight = Hindsight(state)
        elif state.settings.id and self.reader.source.rewindable and not resumed:
            foresee_labels(self.reader, state, self.signal.has_come)
        self.learning = Learning(state, lambda alerts: self.reporter.report(alerts), self.reader.scheduler.threads)
        self.learning.gives_probabilities = self.job.predictions is not None
        self.reporter, self.saving = (
            Reporter(self.learning, self.watchers),
            Saving(self.job, resumed, self.reader.source),
        )

    def _epochs(self) -> Iterator[Report]:
        yield from self._pass(Purpose.LEARN, self.state.position)
        if self._type_check is not None and self._type_check.batches:
            self._check_types(self._type_check, self._type_check.pieces)
        self._type_check, self._hindsight, online = None, None, self.learning.online
        if not self.signal.has_come():
            self._is_between_pieces = False
            self.learning.release_labels()
            self._is_between_pieces = True
        while self._wants_another_epoch():
            self.reporter.epoch = len(online.epochs.losses) + 2
            if not online.epochs.position.marks:
                online.weights.close_batch()
                if (history := self.state.encoder.history) is not None:
                    history.epoch = History(self.state.encoder.schema)
            yield from self._pass(Purpose.REVISIT, online.epochs.position)
            if not self.signal.has_come():
                online.epochs = Epochs([*online.epochs.losses, online.epochs.loss_sum / online.epochs.weight_sum])

    def _wants_another_epoch(self) -> bool:
        online, job = self.learning.online, self.job
        losses = [online.metrics.losses()[0], *online.epochs.losses]
        if self.signal.has_come() or len(losses) >= job.epochs or not self.state.tally.used:
            return False
        return not (job.tol and len(losses) > 1 and abs(losses[-1] - losses[-2]) < job.tol)

    def _pass(self, purpose: Purpose, position: Position) -> Iterator[Report]:
        decoder = self.reader.decoder(self.state.encoder.schema, purpose, in_order=True)
        sieve = None
        if purpose is Purpose.LEARN and self.job.out is not None and self.reader.source.is_stored:
            sieve = Sieve(self.reader, self.state, self.job.overlap, self.signal.has_come)
            arrivals = sieve.arrivals(decoder)
        else:
            arrivals = self.reader.arrivals(decoder, lambda: self.state.encoder, position)
        with closing(arrivals):
            for arrival in arrivals:
                if arrival is not None:
                    self._watch_types(arrival.piece)
                    self._take(arrival, decoder)
                    self._look_back(arrival.piece)
                    if sieve is not None:
                        sieve.commit()
                del arrival  # its buffers must not wait for the next piece
                self.reporter.tick()
                yield from self._new_reports()
                if self.signal.has_come():
                    return
                if self.saving.is_due():
                    self._checkpoint()

    def _new_reports(self) -> Iterator[Report]:
        while self.watchers.reports:
            yield self.watchers.reports.popleft()

    def _take(self, arrival: Arrival, decoder: Decoder) -> None:
        state, (piece, encoder, result) = self.state, arrival
        if encoder is not state.encoder:  # it was parsed before the model started afresh
            result = decoder.following(state.encoder).parse(piece)
        history = state.encoder.history
        if history is not None and decoder.purpose is Purpose.REVISIT:
            history = history.epoch
        parsed = decoder.complete(result, state.encoder, history)
        self._is_between_pieces = False
        self.reporter.note(piece, parsed.tally.read if parsed else 0)
        if decoder.purpose is Purpose.LEARN:
            self.saving.write_answers(self.learning.learn(piece, parsed, decoder), state)
        else:
            self.learning.relearn(piece, parsed, decoder)
        self._is_between_pieces = True

    def _watch_types(self, piece: Piece) -> None:
        if (check := self._type_check) is None:
            return
        check.keep(piece)
        if check.is_due:
            self._check_types(check, check.pieces[:-1])
        if check.is_over:
            self._type_check = None

    def _check_types(self, check: TypeCheck, learned: list[Piece]) -> None:
        """If the types were guessed wrong, learn the same pieces into a new state. Their answers have been given."""
        if (schema := check.better_schema(self.state.encoder.schema)) is None:
            return
        state = State.for_learning(self.state.settings, Encoder(schema))
        if self._hindsight is not None:
            self._hindsight.schema = schema
        self._learn_again(state, learned)
        self._correct()

    def _look_back(self, piece: Piece) -> None:
        if self._hindsight is None:
            tell_if_too_late(self.state)
            return
        self._hindsight.pieces.append(piece)
        self._correct()
        if self._hindsight.is_over(self.state):
            self._hindsight = None

    def _correct(self) -> None:
        if self._hindsight is not None and (state := self._hindsight.better_start(self.state)) is not None:
            self._learn_again(self.start.again(state), self._hindsight.pieces)

    def _learn_again(self, state: State, learned: list[Piece]) -> None:
        state.live, state.outputs = True, self.state.outputs
        learning = Learning(state, lambda alerts: None, self.reader.scheduler.threads)
        decoder = self.reader.decoder(state.encoder.schema, Purpose.LEARN, in_order=True)
        for piece in learned:
            result = decoder.following(state.encoder).parse(piece)
            learning.learn(piece, decoder.complete(result, state.encoder), decoder)
        self.learning.sums.close()
        learning.on_report, learning.gives_probabilities = self.reporter.report, self.learning.gives_probabilities
        self.learning = self.reporter.learning = learning

    def _checkpoint(self) -> None:
        self.learning.sums.wait()
        self.saving.checkpoint(self.state)

    def _finish(self, ended: bool) -> None:
        state = self.state
        self.learning.sums.wait()
        if ended:
            self._is_between_pieces = False  # a run with no usable row leaves no checkpoint
            if not self.learning.online.waiting:
                state.check_used()
            with self.learning.sums.within_limit():
                finish_reference(state, self.reader)
            self._is_between_pieces = True
        state.ended = ended
        if ended or state.live:
            self.reporter.finish()
        self._checkpoint()
        self.saving.finish()
        if ended and state.tally.used:  # after saving, since what was learned holds whatever the base
            check_bases(state.encoder.schema, state.encoder.levels, state.encoder.slopes)

    def _abandon(self) -> None:
        try:
            if self._is_between_pieces:
                with suppress(StreamregError):  # the error on its way says more than this one
                    self._checkpoint()
        finally:
            self.saving.abandon()
