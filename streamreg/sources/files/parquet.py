"""Planning and reading Parquet, by row groups where they are small and by batches where they are not."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from streamreg.core.errors import first_line
from streamreg.sources.base import CELL_BYTES, Batch, Piece, Place, Reading, Request, whole
from streamreg.sources.files.file import Damaged, File
from streamreg.sources.files.marks import FileMark, Planned
from streamreg.sources.hive import HiveColumns
from streamreg.sources.matching import match
from streamreg.sources.position import Rewritten

# A row group up to this size in memory is one task. A larger one is streamed. About six are held at once.
_TASK_BYTES = 28 << 20
_REMOTE_TASK_BYTES = 512 << 20
_STREAM_BYTES = 24 << 20
_PAGE_BUFFER_BYTES = 1 << 16
_DIGEST_BYTES = 1 << 18  # at least, from the end of the file
_TRAILER_BYTES = 8  # after the footer: its length, and the magic number


@dataclass(kw_only=True)
class ParquetPiece(Piece):
    file: File
    hive: HiveColumns
    stored_names: list[str]  # the file's columns that may be needed
    rows_before: int
    groups: list[int]
    metadata: pq.FileMetaData | None
    table: pa.RecordBatch | None  # if the planner has read it

    def __getstate__(self) -> dict[str, Any]:
        """The footer can be larger than the piece, so a worker reads it for itself."""
        return vars(self) | {"metadata": None}

    def read(self, request: Request) -> Batch:
        name = self.file.name
        indices = match(self.stored_names, self.hive.remove_from(request), name)
        stored_as = {column: self.stored_names[index] for column, index in indices.items()}
        table = self.table
        if table is None:
            with _reporting_damage(name), self.file.open() as stream:
                reader = _reader(stream, self.metadata, by_pages=self.file.local)
                table = reader.read_row_groups(self.groups, list(stored_as.values()), use_threads=False)
        stored = dict(zip(table.schema.names, table.columns, strict=True))
        columns = {column: whole(stored[stored_name]) for column, stored_name in stored_as.items()}
        assert self.rows is not None
        batch = Batch(name, columns, self.rows, Place(name, "row", self.rows_before + 1))
        return self.hive.add_to(batch, request)


def plan(file: File, request: Request, reading: Reading, mark: FileMark | None) -> Iterator[Planned]:
    """Each piece after `mark`, with the mark of the position after it."""
    with _reporting_damage(file.name), file.open() as stream:
        yield from _Planner(file, stream, request, reading, mark).pieces()


class _Planner:
    def __init__(self, file: File, stream: BinaryIO, request: Request, reading: Reading, mark: FileMark | None) -> None:
        self.file = file
        self.stream = stream
        self.hive = file.hive_columns()
        reader = pq.ParquetFile(stream)
        self.metadata = reader.metadata
        self.digest = self._footer_digest()
        if mark and mark["digest"] != self.digest:
            raise Rewritten(file.name)
        self.rows_learned = mark["offset"] if mark else 0

        names = [name for name in reader.schema_arrow.names if not name.startswith("__index_level_")]
        indices = match(names, self.hive.remove_from(request), file.name)
        self.names = [names[index] for index in sorted(indices.values())]
        self.row_bytes = CELL_BYTES * max(len(self.names), 1)
        self.chunk_rows = request.chunk_rows(reading, len(self.names))
        if reading.chunk_rows:
            self.task_rows = reading.chunk_rows
            self.stream_rows = self.chunk_rows
        else:
            task_bytes = _REMOTE_TASK_BYTES if request.remote else _TASK_BYTES
            self.task_rows = task_bytes // self.row_bytes
            self.stream_rows = max(self.chunk_rows, _STREAM_BYTES // self.row_bytes)

    def _footer_digest(self) -> str:
        """The footer holds each column chunk's size and range, so it stands for the content."""
        length = max(_DIGEST_BYTES, self.metadata.serialized_size + _TRAILER_BYTES)
        self.stream.seek(max(self.file.size - length, 0))
        return xxhash.xxh3_64_hexdigest(self.stream.read(), seed=self.file.size)

    def pieces(self) -> Iterator[Planned]:
        sizes = [self.metadata.row_group(group).num_rows for group in range(self.metadata.num_row_groups)]
        group = 0
        rows_before = 0
        while group < len(sizes):
            rows = sizes[group]
            end = group + 1
            if rows_before >= self.rows_learned and rows <= self.task_rows:
                while end < len(sizes) and rows + sizes[end] <= self.chunk_rows:  # small groups share a task
                    rows += sizes[end]
                    end += 1
                yield self._planned(rows_before, rows, list(range(group, end)))
            elif rows_before + rows > self.rows_learned:
                yield from self._streamed(group, rows_before, rows)
            group = end
            rows_before += rows
        if self.rows_learned == self.metadata.num_rows:
            yield Planned(Piece(), self._mark(self.rows_learned))

    def _streamed(self, group: int, rows_before: int, rows: int) -> Iterator[Planned]:
        """A group that is too large for one task, or partly learned."""
        # In equal parts, and large ones: each costs the columns' threads a meeting.
        parts = math.ceil(rows / self.stream_rows)
        reader = _reader(self.stream, self.metadata, by_pages=True)
        for batch in reader.iter_batches(math.ceil(rows / parts), [group], self.names):
            learned = max(self.rows_learned - rows_before, 0)
            if learned < batch.num_rows:
                yield self._planned(rows_before + learned, batch.num_rows - learned, [group], batch.slice(learned))
            rows_before += batch.num_rows

    def _planned(self, rows_before: int, rows: int, groups: list[int], table: pa.RecordBatch | None = None) -> Planned:
        piece = ParquetPiece(
            file=self.file,
            hive=self.hive,
            stored_names=self.names,
            rows_before=rows_before,
            groups=groups,
            metadata=self.metadata,
            table=table,
            rows=rows,
            size=rows * self.row_bytes,
            progress=(rows_before + rows) / max(self.metadata.num_rows, 1),
        )
        return Planned(piece, self._mark(rows_before + rows))

    def _mark(self, offset: int) -> FileMark:
        return FileMark(offset=offset, digest=self.digest, start=self.digest, finished=offset == self.metadata.num_rows)


def _reader(stream: BinaryIO, metadata: pq.FileMetaData | None, by_pages: bool) -> pq.ParquetFile:
    """Read by pages, data is decoded while it is in cache. A remote store is better asked for whole columns."""
    if by_pages:
        return pq.ParquetFile(stream, metadata=metadata, pre_buffer=False, buffer_size=_PAGE_BUFFER_BYTES)
    return pq.ParquetFile(stream, metadata=metadata, pre_buffer=True)


@contextmanager
def _reporting_damage(name: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise Damaged(
            f"{name} is empty, cut off or not Parquet ({first_line(error)}); copy or write it again"
        ) from None
