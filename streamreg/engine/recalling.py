"""`lag` and `trailing` in the passes whose tasks work on their own: each piece is first given its past, in order."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np

from streamreg.engine.scheduler import Scheduler
from streamreg.features.history import OPENING_ROWS, History
from streamreg.features.lending import Lent, Recalled
from streamreg.features.parse import Parser
from streamreg.features.schema import Schema
from streamreg.sources.base import Batch, Piece, Request, Source, folded
from streamreg.sources.opening import leading


@dataclass(kw_only=True)
class RecalledPiece(Piece):
    """A piece that has been read."""

    batch: Batch
    recalled: list[Recalled | None]  # for each model

    def read(self, request: Request) -> Batch:
        return self.batch


def recalled_for(piece: Piece, model: int = 0) -> Recalled | None:
    return piece.recalled[model] if isinstance(piece, RecalledPiece) else None


def _lend(request: Request, parsers: Sequence[Parser], piece: Piece) -> tuple[Batch, list[Lent | None]] | None:
    batch = piece.read(request)
    if batch is None or not batch.rows:
        return None
    return batch, [parser.parse(batch).lent if parser.schema.pasts else None for parser in parsers]


def with_pasts(
    pieces: Iterator[Piece | None],
    request: Request,
    parsers: Sequence[Parser],
    histories: Sequence[History | None],
    scheduler: Scheduler,
) -> Iterator[Piece | None]:
    calls = (None if piece is None else (piece, (request, parsers, piece)) for piece in pieces)
    with closing(scheduler.ordered(_lend, calls)) as results:
        for done in results:
            if done is None or done[1] is None:
                yield done and done[0]
                continue
            piece, (batch, lents) = done
            recalled = [
                history and lent and history.advance(lent) for history, lent in zip(histories, lents, strict=True)
            ]
            yield RecalledPiece(
                marks=piece.marks,
                size=piece.size,
                rows=batch.rows,
                progress=piece.progress,
                lag=piece.lag,
                lost=piece.lost,
                notes=piece.notes,
                batch=batch,
                recalled=recalled,
            )


def has_target(source: Source, schema: Schema) -> bool:
    """Whether rows to predict may have targets, which later rows can look back on."""
    if not schema.looks_back_on_target:
        return False
    request = replace(schema.request(learning=False), others=True, new_keys=True, numeric=frozenset())
    batches = leading(source, request, False)
    return any(batch.records or folded(schema.target) in map(folded, batch.columns) for batch in batches)


def going_on(history: History | None, schema: Schema, source: Source, request: Request) -> History | None:
    """A fixed model's history for a new input. Rows without times are taken to follow it, unless they began it."""
    if history is None:
        return None
    if not schema.time:
        batches = leading(source, request, False)
        numbers = {
            name: np.concatenate([[], *(schema.past_numbers(batch, name)[0][:OPENING_ROWS] for batch in batches)])
            for name in history.opening
        }
        if history.opens_with(numbers):
            history = History(schema)
    return history.continued(schema)
