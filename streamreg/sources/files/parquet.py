"""Planning and reading Parquet, by row groups where they are small and by batches where they are not."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from streamreg.core.errors import first_line
from streamreg.sources.base import CELL_BYTES, Batch, Piece, Place, Reading, Request, whole
from streamreg.sources.files.changes import Guard
from streamreg.sources.files.file import Damaged, File
from streamreg.sources.files.marks import FileMark, Planned
from streamreg.sources.files.parquet_sizes import text_bytes_per_row
from streamreg.sources.hive import HiveColumns
from streamreg.sources.matching import match
from streamreg.sources.position import Rewritten
from streamreg.sources.structs import flat_names, flattened

# A row group up to this size in memory is one task. A larger one is streamed. About six are held at once.
_TASK_BYTES = 28 << 20
_REMOTE_TASK_BYTES = 512 << 20
_STREAM_BYTES = 24 << 20
_PAGE_BUFFER_BYTES = 1 << 16
_DIGEST_BYTES = 1 << 18  # at least, from the end of the file
_TRAILER_BYTES = 8  # after the footer: its length, and the magic number
# Spark's INT96 times would wrap outside 1677 to 2262 as nanoseconds.
_OPTIONS = {"page_checksum_verification": True, "coerce_int96_timestamp_unit": "us"}


@dataclass(kw_only=True)
class ParquetPiece(Piece):
    file: File
    hive: HiveColumns
    stored_names: list[str]  # the file's columns that may be needed
    constants: dict[str, pa.Scalar]  # those of them that only a Delta table's log holds
    rows_before: int
    groups: list[int]
    metadata: pq.FileMetaData | None
    table: pa.RecordBatch | None  # if the planner has read it

    def __getstate__(self) -> dict[str, Any]:
        """The footer can be larger than the piece, so a worker reads it for itself."""
        file = replace(self.file, inode=None)  # another machine may number it otherwise
        if file.local:
            file.seen = None
        return vars(self) | {"metadata": None, "file": file}

    def read(self, request: Request) -> Batch:
        name = self.file.name
        indices = match(self.stored_names, self.hive.remove_from(request), name)
        stored_as = {column: self.stored_names[index] for column, index in indices.items()}
        table = self.table
        if table is None:
            with _reporting_damage(name), self.file.open() as stream:
                wanted = [stored_name for stored_name in stored_as.values() if stored_name not in self.constants]
                with Guard(self.file, stream, may_grow=False).reading():
                    reader = _reader(stream, self.metadata, by_pages=self.file.local)
                    table = reader.read_row_groups(self.groups, wanted, use_threads=False)
        stored = dict(zip(*flattened(table, Request(tuple(stored_as.values()))), strict=True))
        stored |= {name: pa.repeat(value, self.rows) for name, value in self.constants.items()}
        columns = {column: whole(stored[stored_name]) for column, stored_name in stored_as.items()}
        assert self.rows is not None
        batch = Batch(name, columns, self.rows, Place(name, "row", self.rows_before + 1))
        return self.hive.add_to(batch, request)


def plan(file: File, request: Request, reading: Reading, mark: FileMark | None) -> Iterator[Planned]:
    """Each piece after `mark`, with the mark of the position after it."""
    with _reporting_damage(file.name), file.open() as stream:
        guard = Guard(file, stream, may_grow=False)
        guard.check()
        with guard.reading():
            planner = _Planner(file, stream, request, reading, mark)
        yield from planner.pieces(guard)


class _Planner:
    def __init__(self, file: File, stream: BinaryIO, request: Request, reading: Reading, mark: FileMark | None) -> None:
        self.file = file
        self.stream = stream
        reader = pq.ParquetFile(stream, **_OPTIONS)
        self.metadata = reader.metadata
        self.digest = self._footer_digest()
        if mark and mark["digest"] != self.digest:
            raise Rewritten(file.name)
        self.rows_learned = mark["offset"] if mark else 0

        schema = reader.schema_arrow
        names = [name for name in schema.names if not name.startswith("__index_level_")]
        self.hive = file.hive_columns().without(names)
        constants = {}
        if file.delta:
            self.hive = HiveColumns()
            constants = file.delta.constants(names)
            spelt_as = {name.casefold(): name for name in names}
            names = [name if name in constants else spelt_as[name.casefold()] for name in file.delta.schema.names]
        names = flat_names(schema, names, request)
        indices = match(names, self.hive.remove_from(request), file.name)
        self.names = [names[index] for index in sorted(indices.values())]
        self.constants = {name: constants[name] for name in self.names if name in constants}
        self.row_bytes = CELL_BYTES * max(len(self.names), 1)
        self.chunk_rows = request.chunk_rows(reading, len(self.names))
        text_bytes = text_bytes_per_row(self.metadata, self.names)
        self.row_bytes += text_bytes
        rows_of_text = max(_STREAM_BYTES // max(text_bytes, 1), 1)
        self.chunk_rows = min(self.chunk_rows, rows_of_text)
        if reading.chunk_rows:
            self.task_rows = min(reading.chunk_rows, rows_of_text)
            self.stream_rows = self.chunk_rows
        else:
            task_bytes = _REMOTE_TASK_BYTES if request.remote else _TASK_BYTES
            self.task_rows = task_bytes // self.row_bytes
            self.stream_rows = max(self.chunk_rows, _STREAM_BYTES // self.row_bytes)
        if request.remote and file.download:  # only this process has the copy, so it reads every group
            self.task_rows = 0

    def _footer_digest(self) -> str:
        """The footer holds each column chunk's size and range, so it stands for the content."""
        length = max(_DIGEST_BYTES, self.metadata.serialized_size + _TRAILER_BYTES)
        size = self.file.download.size if self.file.download else self.file.size
        self.stream.seek(max(size - length, 0))
        return xxhash.xxh3_64_hexdigest(self.stream.read(), seed=size)

    def pieces(self, guard: Guard) -> Iterator[Planned]:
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
                yield from self._streamed(group, rows_before, rows, guard)
            group = end
            rows_before += rows
        if self.rows_learned == self.metadata.num_rows:
            yield Planned(Piece(), self._mark(self.rows_learned))

    def _streamed(self, group: int, rows_before: int, rows: int, guard: Guard) -> Iterator[Planned]:
        """A group that is too large for one task, or partly learned."""
        # In equal parts, and large ones: each costs the columns' threads a meeting.
        parts = math.ceil(rows / self.stream_rows)
        reader = _reader(self.stream, self.metadata, by_pages=True)
        stored_names = [name for name in self.names if name not in self.constants]
        batches = reader.iter_batches(math.ceil(rows / parts), [group], stored_names)
        while True:
            with guard.reading():
                batch = next(batches, None)
            if batch is None:
                return
            learned = max(self.rows_learned - rows_before, 0)
            if learned < batch.num_rows:
                yield self._planned(rows_before + learned, batch.num_rows - learned, [group], batch.slice(learned))
            rows_before += batch.num_rows

    def _planned(self, rows_before: int, rows: int, groups: list[int], table: pa.RecordBatch | None = None) -> Planned:
        piece = ParquetPiece(
            file=self.file,
            hive=self.hive,
            stored_names=self.names,
            constants=self.constants,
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
        return pq.ParquetFile(stream, metadata=metadata, pre_buffer=False, buffer_size=_PAGE_BUFFER_BYTES, **_OPTIONS)
    return pq.ParquetFile(stream, metadata=metadata, pre_buffer=True, **_OPTIONS)


@contextmanager
def _reporting_damage(name: str) -> Iterator[None]:
    try:
        yield
    except (PermissionError, FileNotFoundError) as error:
        raise Damaged(f"cannot read {name}: {first_line(error)}") from None
    except (pa.ArrowException, OSError) as error:
        if "checksum" in str(error):
            raise Damaged(f"{name} is damaged: a page fails its checksum; copy or write it again") from None
        raise Damaged(
            f"{name} is empty, cut off or not Parquet ({first_line(error)}); copy or write it again"
        ) from None
