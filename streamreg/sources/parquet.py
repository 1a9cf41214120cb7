"""Planning and reading Parquet, by row groups where they are small and by batches where they are not."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from streamreg.core.errors import first_line
from streamreg.sources.base import Batch, Piece, Place, Reading, Request, match, whole
from streamreg.sources.listing import Damaged, File
from streamreg.sources.position import Rewritten
from streamreg.sources.stretch import FilePiece

# A row group up to this size in memory is one task. A larger one is streamed. About six are held at once.
_TASK_BYTES, _REMOTE_TASK_BYTES = 28 << 20, 512 << 20
_STREAM_BYTES = 24 << 20
_TAIL = 1 << 18


@contextmanager
def _errors(name: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise Damaged(
            f"{name} is empty, cut off or not Parquet ({first_line(error)}); copy or write it again"
        ) from None


@dataclass(kw_only=True)
class ParquetPiece(FilePiece):
    file: File
    stored: list[str]  # the file's columns that may be needed
    first: int
    groups: list[int]
    metadata: Any = None
    table: Any = None  # if the planner has read it

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"metadata": None}

    def read(self, request: Request) -> Batch:
        places = match(self.stored, self.without_partition(request), self.name)
        names, table = {name: self.stored[i] for name, i in places.items()}, self.table
        if table is None:
            with _errors(self.name), self.file.open() as stream:
                reader = _reader(stream, self.metadata, self.file.local)
                table = reader.read_row_groups(self.groups, list(names.values()), use_threads=False)
        found = dict(zip(table.schema.names, table.columns, strict=True))
        columns = {name: whole(found[stored]) for name, stored in names.items()}
        assert self.rows is not None
        batch = Batch(self.name, columns, self.rows, Place(self.name, "row", self.first + 1))
        return self.with_partition(batch, request)


def _reader(stream: Any, metadata: Any, by_pages: bool) -> pq.ParquetFile:
    """Read by pages, data is decoded while it is in cache. A remote store is better asked for whole columns."""
    return pq.ParquetFile(stream, metadata=metadata, pre_buffer=not by_pages, buffer_size=by_pages << 16)


def plan(
    file: File, request: Request, reading: Reading, mark: dict[str, Any] | None, **shared: Any
) -> Iterator[tuple[Piece, dict[str, Any]]]:
    with _errors(file.name), file.open() as stream:
        reader = pq.ParquetFile(stream)
        metadata, schema = reader.metadata, reader.schema_arrow
        # The footer holds each column chunk's size and range, so it stands for the content.
        stream.seek(max(file.size - max(_TAIL, metadata.serialized_size + 8), 0))
        digest = xxhash.xxh3_64_hexdigest(stream.read(), seed=file.size)
        if mark and mark["digest"] != digest:
            raise Rewritten(file.name)
        stored = [name for name in schema.names if not name.startswith("__index_level_")]
        asked = FilePiece(**shared).without_partition(request)
        names = [stored[i] for i in sorted(match(stored, asked, file.name).values())]
        done, first, total = mark["offset"] if mark else 0, 0, metadata.num_rows
        chunk_rows, row_bytes = request.chunk_rows(reading, len(names)), 8 * max(len(names), 1)
        most = reading.chunk_rows or (_REMOTE_TASK_BYTES if request.remote else _TASK_BYTES) // row_bytes

        def piece(start: int, rows: int, groups: list[int], table: Any = None) -> tuple[Piece, dict[str, Any]]:
            made = ParquetPiece(
                **{"file": file, "stored": names, "first": start, "groups": groups, "metadata": metadata},
                **{"table": table, "rows": rows, "size": rows * row_bytes, **shared},
            )
            made.progress = (start + rows) / max(total, 1)
            return made, {"offset": start + rows, "digest": digest, "start": digest, "finished": start + rows == total}

        sizes = [metadata.row_group(g).num_rows for g in range(metadata.num_row_groups)]
        group = 0
        while group < len(sizes):
            groups, rows = [group], sizes[group]
            if first >= done and rows <= most:
                while groups[-1] + 1 < len(sizes) and rows + sizes[groups[-1] + 1] <= chunk_rows:
                    groups.append(groups[-1] + 1)
                    rows += sizes[groups[-1]]
                yield piece(first, rows, groups)
            elif first + rows > done:
                streamed = _reader(stream, metadata, True)
                at = first
                # In equal parts, and large ones: each costs the columns' threads a meeting.
                parts = -(-rows // (chunk_rows if reading.chunk_rows else max(chunk_rows, _STREAM_BYTES // row_bytes)))
                for batch in streamed.iter_batches(-(-rows // parts), groups, names):
                    skip = min(max(done - at, 0), batch.num_rows)
                    if skip < batch.num_rows:
                        yield piece(at + skip, batch.num_rows - skip, groups, batch.slice(skip))
                    at += batch.num_rows
            group, first = groups[-1] + 1, first + rows
    if done == total:
        yield Piece(), {"offset": total, "digest": digest, "start": digest, "finished": True}
