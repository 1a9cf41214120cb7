"""Iterables of tables or of dicts."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from streamreg.core.errors import StreamregError
from streamreg.sources.base import OneShot, Piece, Reading, Request
from streamreg.sources.inbox import LINGER, Inbox
from streamreg.sources.nesting import copied
from streamreg.sources.position import Position
from streamreg.sources.records import CHUNK_RECORDS, RecordsPiece
from streamreg.sources.tables.convert import is_table
from streamreg.sources.tables.memory import slices

_RECORD_BYTES = 1000  # roughly, for a dict


class Iterated(OneShot):
    """An iterable of tables is data that ends. One of dicts is a feed."""

    def __init__(self, items: Iterable[Any], reading: Reading) -> None:
        super().__init__()
        rest = iter(items)
        head = list(itertools.islice(rest, 1))
        self.items = itertools.chain(head, rest)
        self.chunk_rows = reading.chunk_rows
        self.live = bool(head) and not is_table(head[0])
        self.sequence = items if isinstance(items, Sequence) else None
        self.rewindable = self.sequence is not None
        self.inbox: Inbox[Any] | None = None
        if self.is_feed and isinstance(head[0], str | bytes | tuple | np.ndarray):
            raise StreamregError(f"a source's items must be tables or dicts, not {type(head[0]).__name__}")

    @property
    def is_stored(self) -> bool:
        return False

    def sample(self, request: Request, rows: int) -> Iterator[Piece | None]:
        if self.rewindable:
            return self.stream(request, Position())
        return super().sample(request, rows)

    def stream(self, request: Request, position: Position) -> Iterator[Piece | None]:
        return self._record_pieces() if self.live else self._table_pieces(request)

    def _table_pieces(self, request: Request) -> Iterator[Piece]:
        rows_before = 0
        for table in self.items:
            yield from slices(table, request, self.chunk_rows, rows_before)
            rows_before += len(table)

    def _record_pieces(self) -> Iterator[Piece | None]:
        number = 1
        for records in self._record_batches(self.chunk_rows or CHUNK_RECORDS):
            if records:
                yield RecordsPiece(records=records, first=number, rows=len(records), size=_RECORD_BYTES * len(records))
            else:
                yield None
            number += len(records)

    def _record_batches(self, size: int) -> Iterable[Sequence[Any]]:
        if self.sequence is not None:
            return (self.sequence[start : start + size] for start in range(0, len(self.sequence), size))
        # A generator may hand out one dict again and again.
        copies = (copied(record) if isinstance(record, Mapping) else record for record in self.items)
        self.inbox = Inbox(copies, capacity=2 * size)
        return self.inbox.batches(size, linger=LINGER)

    def close(self) -> None:
        if self.inbox is not None:
            self.inbox.close()
