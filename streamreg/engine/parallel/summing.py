"""Passes that sum over a source. Each task reads its own pieces, and only sums come back."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from streamreg.core.block import Block
from streamreg.core.errors import StreamregError
from streamreg.core.tally import Tally
from streamreg.engine.decoding import Chunk, Decoder, Purpose
from streamreg.engine.reader import Reader
from streamreg.engine.state import State
from streamreg.exact import folds
from streamreg.exact.accumulator import Accumulator, TooManyTerms
from streamreg.exact.clusters import Influence, Membership, Scores
from streamreg.exact.passes import Reweigh
from streamreg.exact.validation import FoldReweigh
from streamreg.features.encoder import Encoder
from streamreg.features.history import History
from streamreg.features.parse import Parsed
from streamreg.monitor.pace import Pace
from streamreg.sources.base import Piece
from streamreg.sources.position import Position

if TYPE_CHECKING:
    from streamreg.monitor.terminal import Progress

T = TypeVar("T")
_TASK_BYTES, _TASK_PIECES = 24 << 20, 64
CHANGED = "the source has other rows than in the pass before; solve a copy that stays still"


class Bundle(NamedTuple):
    """The pieces of one task."""

    pieces: list[Piece]
    first_row: int  # of the source, if its pieces know their rows


@dataclass
class Sums:
    """Moments, one set for each fold, with the encoder that names their terms."""

    encoder: Encoder
    parts: list[Accumulator]
    tally: Tally = field(default_factory=Tally)

    def copy(self) -> "Sums":
        tally = Tally()
        tally.merge(self.tally)
        return Sums(self.encoder.copy(), [part.copy() for part in self.parts], tally)

    def join(self, other: "Sums") -> None:
        """Add the other's rows, matching terms by name. It is changed too."""
        columns, slots = self.encoder.join(other.encoder, (self.tally.used, other.tally.used))
        with within_limit(self.encoder):
            for mine, theirs in zip(self.parts, other.parts, strict=True):
                mine.extend(len(self.encoder.dense), self.encoder.layout)
                theirs.extend(len(other.encoder.dense), other.encoder.layout)
                mine.absorb(theirs, columns, slots)
        self.tally.merge(other.tally)


@contextmanager
def within_limit(encoder: Encoder) -> Iterator[None]:
    """Name the column that took a design past the limit on terms."""
    try:
        yield
    except TooManyTerms as error:
        raise StreamregError(
            f"{error}, and {encoder.widest()}; leave some out with --drop, or use streamreg fit"
        ) from None


def sum_rows(blank: Sums, decoder: Decoder, bundle: Bundle) -> Sums:
    sums, first_row = blank.copy(), bundle.first_row
    for piece in bundle.pieces:
        decoder = decoder.following(sums.encoder)
        if (chunk := decoder.decode(piece, sums.encoder)) is None:
            continue
        block, parsed = chunk
        sums.encoder.count(block)
        sums.tally.merge(parsed.tally)
        with within_limit(sums.encoder):
            if len(sums.parts) == 1:
                sums.parts[0].add(block)
                continue
            fold = folds_of(parsed, first_row)
            for k, part in enumerate(sums.parts):
                part.add(block.take(fold == k))
        first_row += piece.rows or 0
    return sums


def folds_of(parsed: Parsed, first_row: int) -> np.ndarray:
    """Of the rows that are used. Those that are skipped keep their numbers."""
    fold = folds.assign(first_row, parsed.tally.read)
    return fold if parsed.rows is None else fold[parsed.rows]


def _revisited(encoder: Encoder, decoder: Decoder, bundle: Bundle) -> Iterator[tuple[Chunk, int]]:
    """Each piece's rows, with the number of its first."""
    first_row = bundle.first_row
    for piece in bundle.pieces:
        if (chunk := decoder.decode(piece, encoder)) is None:
            continue
        if chunk.block.slots.min(initial=0) < 0:  # a level that the first pass did not meet
            raise StreamregError(CHANGED)
        yield chunk, first_row
        first_row += piece.rows or 0


def sum_reweighed(encoder: Encoder, reweigh: Reweigh, decoder: Decoder, bundle: Bundle) -> tuple[Accumulator, Any]:
    moments, figures = Accumulator(), np.zeros(1)
    for chunk, _ in _revisited(encoder, decoder, bundle):
        block, more = reweigh(chunk.block)
        moments.add(block)
        figures = figures + more
    return moments, figures


def sum_folds(
    encoder: Encoder, reweigh: FoldReweigh, decoder: Decoder, bundle: Bundle
) -> tuple[list[Accumulator], list[np.ndarray]]:
    moments, figures = [Accumulator() for _ in range(folds.FOLDS)], [np.zeros(1)] * folds.FOLDS
    for (block, parsed), first_row in _revisited(encoder, decoder, bundle):
        for fold, (rows, more) in enumerate(reweigh(block, folds_of(parsed, first_row))):
            moments[fold].add(rows)
            figures[fold] = figures[fold] + more
    return moments, figures


def sum_scores(encoder: Encoder, influence: Influence, decoder: Decoder, bundle: Bundle) -> Scores:
    scores = Scores(influence)
    for chunk, _ in _revisited(encoder, decoder, bundle):
        scores.add(influence, chunk.block, _membership(encoder, chunk))
    return scores


def _membership(encoder: Encoder, chunk: Chunk) -> Membership | None:
    name, clusters = encoder.schema.cluster, chunk.parsed.clusters
    if name is None or clusters is None:
        return None
    if name in encoder.levels:  # its levels are the clusters, and their slots are quicker than names
        slots, codes = np.unique(chunk.block.slots[list(encoder.levels).index(name)], return_inverse=True)
        return Membership(codes, slots.tolist())
    clusters = clusters.take(chunk.parsed.rows)
    return Membership(clusters.codes, clusters.names)


def _bundles(pieces: Iterator[Piece | None]) -> Iterator[Bundle]:
    bundle, rows, size = Bundle([], 0), 0, 0
    most = _TASK_BYTES // 16  # small at first, so that a small source has several tasks
    for piece in filter(None, pieces):
        bundle.pieces.append(piece)
        rows += piece.rows or 0
        size += piece.size
        if size >= most or len(bundle.pieces) >= _TASK_PIECES:
            yield bundle
            bundle, size, most = Bundle([], rows), 0, min(2 * most, _TASK_BYTES)
    if bundle.pieces:
        yield bundle


class Passes:
    def __init__(self, reader: Reader, state: State, terminal: "Progress | None" = None) -> None:
        self.reader, self.state, self.terminal = reader, state, terminal
        self._pace, self._count, self._rows_passed = Pace(), 0, 0

    def results(
        self, task: Callable[..., T], shared: tuple, purpose: Purpose, counted: bool = False
    ) -> Iterator[tuple[Bundle, T]]:
        """One pass: each bundle, with what `task(*shared, decoder, bundle)` made of it."""
        self._count += 1
        decoder = self.reader.decoder(self.state.encoder.schema, purpose)
        history = History.of(decoder.schema)
        bundles = _bundles(self.reader.pieces(decoder, Position(), counted, [history]))
        calls = ((bundle, (*shared, decoder, bundle)) for bundle in bundles)
        for bundle, result in filter(None, self.reader.scheduler.ordered(task, calls)):
            for piece in bundle.pieces:
                self._pace.note(piece.progress, piece.lag)
            yield bundle, result
        if purpose is Purpose.LEARN:
            self.state.encoder.history = history

    def _show(self, rows: int) -> None:
        self._rows_passed += rows
        if self.terminal is not None and self.terminal.is_due():
            pace = self._pace.figures(self._rows_passed)
            self.terminal.show({"rows": self.state.tally.summary(), "epoch": self._count, **pace})

    def first(self, blanks: list[Accumulator], check: Callable[[Encoder], None]) -> list[Accumulator]:
        """Count the rows, meet the levels, and fill one accumulator or one for each fold."""
        state = self.state
        total = Sums(state.encoder, blanks, state.tally)
        blank = total.copy()
        for bundle, sums in self.results(sum_rows, (blank,), Purpose.LEARN, counted=len(blanks) > 1):
            total.join(sums)
            for piece in bundle.pieces:
                state.advance(piece)
            check(state.encoder)
            self._show(sums.tally.read)
        return total.parts

    def in_order(self) -> Iterator[Block]:
        """A first pass in which workers only parse, for sums that are too large to have one for each task."""
        state, encoder = self.state, self.state.encoder
        decoder = self.reader.decoder(encoder.schema, Purpose.LEARN)
        self._count += 1
        with closing(self.reader.arrivals(decoder, lambda: encoder, Position())) as arrivals:
            for arrival in filter(None, arrivals):
                self._pace.note(arrival.piece.progress, arrival.piece.lag)
                if parsed := decoder.complete(arrival.result, encoder):
                    block = decoder.encode(parsed, encoder).block
                    encoder.count(block)
                    state.tally.merge(parsed.tally)
                    yield block
                    self._show(parsed.tally.read)
                state.advance(arrival.piece)

    def reweighed(self, reweigh: Reweigh) -> tuple[Accumulator, np.ndarray]:
        """A later pass: the moments of the reweighed rows, and the sum of their figures."""
        encoder = self.state.encoder
        total, figures = self._blank(), np.zeros(1)
        for _, (moments, more) in self.results(sum_reweighed, (encoder, reweigh), Purpose.REVISIT):
            total.absorb(moments, np.arange(moments.width))
            figures = figures + more
            self._show(int(moments.rows))
        self._check_rows(total.rows)
        return total.named(encoder.terms()), figures

    def by_fold(self, reweigh: FoldReweigh) -> list[tuple[Accumulator, np.ndarray]]:
        """`reweighed` for the training rows of each fold."""
        encoder, uses = self.state.encoder, folds.FOLDS - 1  # of each row
        totals, figures = [self._blank() for _ in range(folds.FOLDS)], [np.zeros(1)] * folds.FOLDS
        for _, (parts, more) in self.results(sum_folds, (encoder, reweigh), Purpose.REVISIT, counted=True):
            for fold, moments in enumerate(parts):
                totals[fold].absorb(moments, np.arange(moments.width))
                figures[fold] = figures[fold] + more[fold]
            self._show(int(sum(moments.rows for moments in parts)) // uses)
        self._check_rows(sum(total.rows for total in totals) / uses)
        terms = encoder.terms()
        return [(total.named(terms), sums) for total, sums in zip(totals, figures, strict=True)]

    def scores(self, influence: Influence) -> Scores:
        """A later pass: the rows' influences, summed over each cluster."""
        total = Scores(influence)
        for _, scores in self.results(sum_scores, (self.state.encoder, influence), Purpose.REVISIT):
            total.join(scores)
            self._show(scores.rows)
        self._check_rows(total.rows)
        return total

    def _blank(self) -> Accumulator:
        encoder = self.state.encoder
        blank = Accumulator(encoder.schema.intercept, self.state.settings.standardize)
        blank.extend(len(encoder.dense), encoder.layout)
        return blank

    def _check_rows(self, rows: float) -> None:
        if rows != self.state.tally.used:
            raise StreamregError(CHANGED)
