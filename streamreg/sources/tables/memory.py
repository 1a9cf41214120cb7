"""Tables in memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xxhash

from streamreg.core.errors import StreamregError
from streamreg.sources.base import CELL_BYTES, Batch, Piece, Reading, Request, Source
from streamreg.sources.position import Position
from streamreg.sources.tables.convert import TABLE_NAME, Table, is_pandas, is_polars, is_table, to_batch

_FINGERPRINT_ROWS = 32


@dataclass(kw_only=True)
class TablePiece(Piece):
    table: Table
    rows_before: int
    name: str = TABLE_NAME

    def read(self, request: Request) -> Batch:
        return to_batch(self.table, request, self.name, self.rows_before)


def slices(table: Table, request: Request, chunk_rows: int | None, rows_before: int, skip: int = 0) -> Iterator[Piece]:
    """A table in pieces, without its first `skip` rows. `rows_before` came from earlier tables."""
    if not is_table(table):
        raise StreamregError(f"a source of tables gave a {type(table).__name__}; give only tables, or only dicts")
    takes_all = request.others or not request.columns
    width = table.shape[1] if takes_all else len(request.columns)
    step = request.chunk_rows(Reading(chunk_rows), width)
    by_position = table.iloc if is_pandas(table) else table
    for start in range(skip, len(table), step):
        part = by_position[start : start + step]
        size = CELL_BYTES * width * len(part)
        yield TablePiece(table=part, rows_before=rows_before + start, rows=len(part), size=size)


class Tables(Source):
    """With `marked`, each piece carries a position, which costs a look at the table's rows."""

    def __init__(self, tables: Sequence[Table], reading: Reading, marked: bool) -> None:
        self.tables = tables
        self.chunk_rows = reading.chunk_rows
        self.marked = marked

    def sample(self, request: Request, rows: int) -> Iterator[Piece | None]:
        for table in self.tables:
            yield from slices(table, request, rows, 0)

    def pieces(self, request: Request, position: Position) -> Iterator[Piece | None]:
        total_rows = sum(map(len, self.tables))
        marks = dict(position.marks)
        used_keys: set[str] = set()
        rows_before = 0
        for table in filter(len, self.tables):
            offset = 0
            if self.marked:
                key = _key(table, marks, used_keys)
                used_keys.add(key)
                digest = _fingerprint(table, len(table))
                offset = marks.get(key, {}).get("offset", 0)
            for piece in slices(table, request, self.chunk_rows, rows_before, skip=offset):
                offset += piece.rows or 0
                piece.progress = (rows_before + offset) / total_rows
                if self.marked:
                    piece.marks = {key: {"length": len(table), "digest": digest, "offset": offset}}
                yield piece
            rows_before += len(table)


def _key(table: Table, marks: dict[str, Any], used_keys: set[str]) -> str:
    """A table is named after its first row. One that only starts like another gets a longer name."""
    key = f"table:{_fingerprint(table, 1)}"
    while key in used_keys or (key in marks and not _extends(table, marks[key])):
        key += "+"
    return key


def _extends(table: Table, mark: dict[str, Any]) -> bool:
    return len(table) >= mark["length"] and _fingerprint(table, mark["length"]) == mark["digest"]


def _fingerprint(table: Table, length: int) -> str:
    """Of some of a table's first `length` rows, so that a resumed run knows it again, grown or not."""
    rows = np.unique(np.linspace(0, length - 1, _FINGERPRINT_ROWS).astype(np.int64)).tolist()
    if is_pandas(table):
        values = table.iloc[rows].to_numpy().tolist()
    elif is_polars(table):
        values = [table.row(row) for row in rows]
    else:
        values = [table.slice(row, 1).to_pylist() for row in rows]
    return xxhash.xxh3_64_hexdigest(repr(values).encode(errors="replace"))
