"""The first epoch of a run that can be resumed: known rows are passed over, and the others are noted."""

from collections import Counter
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streamreg.engine.decoding import Decoder, Purpose
from streamreg.engine.learned.hashing import row_hashes
from streamreg.engine.learned.search import Span, between
from streamreg.engine.learned.survey import TABLE_KEYS, Hashed, Survey, lacks_dask_rows
from streamreg.engine.ledger import Stretch
from streamreg.engine.reader import Arrival, Reader
from streamreg.engine.state import State
from streamreg.features import cells
from streamreg.sources.base import Batch, Piece
from streamreg.sources.position import HELD_LINE, Position


@dataclass
class _Read:
    """What a worker makes of a piece."""

    name: str
    hashes: np.ndarray
    result: Any


def _hash(decoder: Decoder, piece: Piece, then: Callable[[Decoder, Batch], Any] | None = None) -> _Read | None:
    batch = piece.read(decoder.request)
    if batch is None or not batch.rows:
        return None
    hashes = row_hashes(batch, decoder.schema)
    return _Read(batch.name, hashes, then(decoder, batch) if then else None)


def _hash_and_parse(decoder: Decoder, piece: Piece) -> _Read | None:
    return _hash(decoder, piece, Decoder.parse_batch)


def _hash_and_keep(decoder: Decoder, piece: Piece) -> _Read | None:
    return _hash(decoder, piece, lambda _, batch: batch)


class Sieve:
    def __init__(self, reader: Reader, state: State, overlap: str | None, is_stopped: Callable[[], bool]) -> None:
        self.reader = reader
        self.state = state
        self.overlap = overlap
        self.is_stopped = is_stopped
        self._known: dict[str, list[Span]] = {}
        self._rows_seen: Counter[str] = Counter()
        self._open_place: tuple[str, str] | None = None  # where the ledger's last stretch goes on
        self._pending: list[tuple[Hashed, bool]] = []  # and whether rows were passed over before it
        self._passed_over = 0

    def arrivals(self, decoder: Decoder) -> Generator[Arrival | None, None, None]:
        """As the reader's. The caller calls `commit` for each one that it learns."""
        state = self.state
        position = self._survey()
        if self.is_stopped():
            return
        work = _hash_and_keep if self._known else _hash_and_parse
        with closing(self.reader.arrivals(decoder, lambda: state.encoder, position, work)) as arrivals:
            for arrival in arrivals:
                yield None if arrival is None else self._sift(arrival, position)
                del arrival  # its buffers must not wait for the next piece

    def _survey(self) -> Position:
        """Find the known rows. Gives the position to read from."""
        state, ledger = self.state, self.state.ledger
        if state.ended:
            ledger.settled = len(ledger.stretches)
        state.notes.pop("known", None)
        state.read_as = [note for note in state.read_as if note != HELD_LINE]
        position = Position(dict(state.position.marks))
        marked = set(position.marks)
        lacks_rows = lacks_dask_rows(ledger, marked)
        if not ledger.stretches and not lacks_rows:
            return position
        decoder = self.reader.decoder(state.encoder.schema, Purpose.REVISIT)
        intact, rewritten = self.reader.source.check_marks(decoder.request, position)
        if ledger.rows < state.tally.used:
            rewritten = {}  # some rows were learned without a ledger, so such a file stays refused
        position.advance(dict.fromkeys(rewritten))
        survey = Survey(ledger, marked, intact, rewritten, self.overlap)
        if survey.stretches or lacks_rows:
            with suppress(_Stopped):
                self._known = survey.known_rows(self._hashed(position))
        return position

    def _hashed(self, position: Position) -> Iterator[Hashed]:
        state = self.state
        decoder = self.reader.decoder(state.encoder.schema, Purpose.LEARN)
        with closing(self.reader.arrivals(decoder, lambda: state.encoder, position, _hash)) as arrivals:
            for arrival in arrivals:
                if self.is_stopped():
                    raise _Stopped
                if arrival is not None and (read := arrival.result) is not None:
                    yield Hashed(_source_of(arrival.piece), read.name, read.hashes)

    def _sift(self, arrival: Arrival, position: Position) -> Arrival:
        piece, read = arrival.piece, arrival.result
        source = _source_of(piece)
        self._pending = []
        if source.startswith(TABLE_KEYS) and source not in position.marks:  # older files have only the mark
            piece.marks = {}
        if read is None:
            return arrival
        rows, first = len(read.hashes), self._rows_seen[source]
        self._rows_seen[source] += rows
        known = [
            Span(max(start - first, 0), end - first)
            for start, end in self._known.get(source, [])
            if start < first + rows and end > first
        ]
        new = between(known, rows)
        for start, end in new:
            self._pending.append((Hashed(source, read.name, read.hashes[start:end]), start > 0))
        if not known:
            return arrival._replace(result=read.result)
        self._passed_over += rows - sum(end - start for start, end in new)
        self.state.notes["known"] = f"{self._passed_over:,} rows had been learned before, and were passed over"
        if new:
            return arrival._replace(result=_only(read.result, new))
        self._open_place = None
        if known[-1].end > rows:  # from a mark inside them, the rest would not be known again
            piece.marks = {}
        return arrival._replace(result=None)

    def commit(self) -> None:
        """Note the rows of the last arrival."""
        stretches = self.state.ledger.stretches
        for (source, name, hashes), follows_known_rows in self._pending:
            if follows_known_rows or self._open_place != (source, name):
                stretches.append(Stretch(source))
            stretches[-1].extend(hashes)
            self._open_place = source, name
        self._pending = []


class _Stopped(Exception):
    """A signal came during the survey."""


def _source_of(piece: Piece) -> str:
    return next(iter(piece.marks), "")


def _only(batch: Batch, spans: list[Span]) -> Batch:
    is_kept = np.zeros(batch.rows, bool)
    for start, end in spans:
        is_kept[start:end] = True
    kept = np.flatnonzero(is_kept)
    return replace(
        batch,
        columns={name: cells.select(column, is_kept) for name, column in batch.columns.items()},
        rows=len(kept),
        where=lambda row: batch.where(int(kept[row])),
        faults={int(kept.searchsorted(row)): fault for row, fault in batch.faults.items() if is_kept[row]},
    )
