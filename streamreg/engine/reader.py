"""A source being read: the first look at its columns, and its pieces as tasks."""

import copy
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from typing import Any, NamedTuple, Self

from streamreg.core.errors import StreamregError
from streamreg.engine import recalling
from streamreg.engine.decoding import Chunk, Decoder, JointDecoder, Purpose
from streamreg.engine.scheduler import Scheduler
from streamreg.features import kinds, repeats, sentinels
from streamreg.features.encoder import Encoder
from streamreg.features.history import History
from streamreg.features.labels import Labels, usual_labels
from streamreg.features.leading import settle
from streamreg.features.schema import Schema
from streamreg.sources.base import Piece, Reading, Request, Source
from streamreg.sources.opening import leading
from streamreg.sources.position import Position


class Arrival(NamedTuple):
    """A piece that a worker has parsed."""

    piece: Piece
    encoder: Encoder  # for whose columns it was parsed
    result: Any  # what `Decoder.parse` gives, or the work that was asked for in its place


def _needs_all_classes(schema: Schema, labels: Labels, every_class: bool) -> bool:
    if schema.takes_any_classes:
        return False
    return labels.is_multiclass or (schema.labels_decide and (every_class or len(labels.names) < 2))


def _label_counts(schema: Schema, request: Request, piece: Piece) -> Counter[str]:
    batch = piece.read(request)
    return Counter() if batch is None else schema.label_counts(batch)


class Reader:
    """Leaving its `with` block closes the source."""

    def __init__(self, source: Source, reading: Reading, paths: Sequence[str] = ()) -> None:
        self.source, self.reading = source, reading
        self.paths = list(paths)  # as they were given, if the source is not in memory
        # By default a bad row stops the run, unless the rows are records of a feed or a list.
        self.skips_bad_rows = source.live if reading.on_error is None else reading.on_error == "skip"

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.callback(self.source.close)
            self.scheduler = stack.enter_context(Scheduler(self.reading.scheduler))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception: Any) -> None:
        self._stack.__exit__(*exception)

    def decoder(self, schema: Schema, purpose: Purpose, keep: tuple[str, ...] = (), in_order: bool = False) -> Decoder:
        """`in_order` promises that one encoder completes all results. A feed's codes are then judged as they come."""
        is_screened = in_order and (self.source.is_feed or self.source.endless)
        codes = None if purpose is Purpose.PREDICT else sentinels.Policy(self.reading.real, {} if is_screened else None)
        with_target = purpose is Purpose.PREDICT and recalling.has_target(self.source, schema)
        return Decoder(schema, purpose, self.skips_bad_rows, keep, codes, with_target)

    def going_on(self, decoder: Decoder | JointDecoder, encoders: Sequence[Encoder]) -> list[History | None]:
        """Copies of fixed models' histories, for the rows of this source."""
        return [
            recalling.going_on(encoder.history, encoder.schema, self.source, decoder.request) for encoder in encoders
        ]

    def first_look(
        self, schema: Schema, is_stopped: Callable[[], bool] = bool, patient: bool = False, every_class: bool = False
    ) -> Encoder:
        """Settle the schema on the leading rows. If `patient`, those of a feed are waited for.

        With `every_class`, a third class is looked for even if the leading rows have only two.
        """
        source = self.source
        batches = leading(source, schema.first_request(), patient or schema.needs_rows, is_stopped)
        if not batches and not is_stopped():
            raise StreamregError(f"{source.name} has no rows; it needs a header and at least one row of data")
        unsettled = copy.deepcopy(schema)
        settle(schema, batches, strict=not source.is_feed)
        if recurring := self._recurring(schema, is_stopped):
            schema = replace(unsettled, recurring=recurring)
            settle(schema, batches, strict=not source.is_feed)
        if schema.wants_time and not schema.time and not source.live:
            raise StreamregError("a window or a delay by duration needs a time column; name it with --time")
        if source.rewindable:
            if schema.labels is not None and _needs_all_classes(schema, schema.labels, every_class):
                self.find_classes(schema, is_stopped)
            self._find_both_classes(schema, is_stopped)
        return Encoder(schema)

    def _recurring(self, schema: Schema, is_stopped: Callable[[], bool]) -> set[str]:
        """The columns that the leading rows made out to be identifiers, and that later rows repeat."""
        identifiers = [name for name, reason in schema.left_out.items() if reason == kinds.IDENTIFIER]
        counts = {name: repeats.Repeats(schema.vocabulary) for name in identifiers if not kinds.is_row_number(name)}
        if not counts or not self.source.rewindable or self.source.endless:
            return set()
        request, rows = Request(tuple(counts), na=schema.vocabulary.na), 0
        # A later file may lack a column that is left out. Any other fault is met again, and told, in its turn.
        with suppress(StreamregError):
            for piece in self.source.pieces(request, Position()):
                if piece is not None and (batch := piece.read(request)) is not None:
                    for name in counts.keys() & batch.columns.keys():
                        counts[name].add(batch.columns[name][: repeats.ROWS - rows])
                    rows += batch.rows
                if rows >= repeats.ROWS or is_stopped():
                    break
        return {name for name, count in counts.items() if count.are_common()}

    def find_classes(self, schema: Schema, is_stopped: Callable[[], bool] = bool) -> None:
        """Read the whole target, so that all its classes are known from the first row on."""
        labels, request = schema.labels, Request((schema.target,), na=schema.vocabulary.na)
        assert labels is not None
        counts, found = Counter[str](), replace(labels, names=list(labels.names), is_open=True)
        pieces = self.source.pieces(replace(request, remote=self.scheduler.remote), Position())
        calls = ((None, (schema, request, piece)) for piece in pieces if piece is not None)
        with closing(self.scheduler.ordered(_label_counts, calls)) as results:
            for _, more in filter(None, results):
                found.meet(list(more), schema.target)
                counts.update(more)
                if is_stopped():
                    break
        if schema.labels_decide and len(found.names) > 2 and (usual := usual_labels(counts)):
            found = replace(found, names=[], is_open=False)
            found.meet([*usual, *counts], schema.target)
        if found.names != labels.names:
            schema.labels = found

    def _find_both_classes(self, schema: Schema, is_stopped: Callable[[], bool]) -> None:
        """Which class is positive depends on both, and the first predictions must already be of that one."""
        labels, request = schema.labels, Request((schema.target,), na=schema.vocabulary.na)
        if labels is None or len(labels.names) >= 2:
            return
        for piece in self.source.pieces(request, Position()):
            if piece is not None and (batch := piece.read(request)) is not None:
                labels.meet(schema.classes_in(batch), schema.target)
            if len(labels.names) >= 2 or is_stopped():
                break

    def pieces(
        self,
        decoder: Decoder | JointDecoder,
        position: Position,
        counted: bool = False,
        histories: Sequence[History | None] = (),
    ) -> Iterator[Piece | None]:
        """The pieces after `position`, or None while a feed is quiet. If `counted`, each knows its rows.

        With `histories`, one for each model, the pieces bring the values of `lag` and `trailing`.
        """
        request = replace(decoder.request, remote=self.scheduler.remote, counted=counted)
        pieces = self.source.pieces(request, position)
        if not any(histories):
            return pieces
        return recalling.with_pasts(pieces, decoder.request, decoder.parsers, histories, self.scheduler)

    def arrivals(
        self,
        decoder: Decoder,
        current_encoder: Callable[[], Encoder],
        position: Position,
        work: Callable[[Decoder, Piece], Any] = Decoder.parse,
    ) -> Generator[Arrival | None, None, None]:
        """The pieces in order, parsed ahead by the workers."""

        def calls(decoder: Decoder) -> Iterator[tuple[tuple[Piece, Encoder], tuple] | None]:
            for piece in self.pieces(decoder, position):
                encoder = current_encoder()
                decoder = decoder.following(encoder)
                yield None if piece is None else ((piece, encoder), (decoder, piece))

        with closing(self.scheduler.ordered(work, calls(decoder))) as results:
            for done in results:
                arrival = None if done is None else Arrival(*done[0], done[1])
                del done  # its buffers must not wait for the next piece
                yield arrival
                del arrival

    def chunks(self, encoder: Encoder, purpose: Purpose) -> Generator[Chunk, None, None]:
        """All the rows in order, for a caller that needs no positions."""
        decoder = self.decoder(encoder.schema, purpose)
        (history,) = self.going_on(decoder, [encoder]) if purpose is Purpose.PREDICT else [History.of(encoder.schema)]
        with closing(self.arrivals(decoder, lambda: encoder, Position())) as arrivals:
            for arrival in filter(None, arrivals):
                if parsed := decoder.complete(arrival.result, encoder, history):
                    yield decoder.encode(parsed, encoder)
