"""One file's pieces, whatever its format."""

import lzma
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import IO, BinaryIO

import pyarrow as pa

from streamreg.core.errors import StreamregError, excerpt, first_line
from streamreg.sources.base import Piece, Reading, Request
from streamreg.sources.csv.piece import CsvPiece
from streamreg.sources.files.changes import CheckedRange, Guard
from streamreg.sources.files.file import Damaged, File
from streamreg.sources.files.marks import FileMark, Planned
from streamreg.sources.files.remote import can_append
from streamreg.sources.files.text import CHUNK_BYTES, Text
from streamreg.sources.hive import HiveColumns
from streamreg.sources.lines import LinesPiece

# The chunks of an open file that may still grow, with None while it does not.
Tail = Callable[[File, BinaryIO], Iterator[bytes | None]]
_DAMAGE = (OSError, EOFError, pa.ArrowException, zlib.error, lzma.LZMAError, zipfile.BadZipFile)


def plan_file(
    file: File, request: Request, reading: Reading, mark: FileMark | None, tail: Tail | None = None
) -> Iterator[Piece | None]:
    """The pieces after `mark`, each with its own. With `tail`, uncompressed text is followed as it grows."""
    if file.delta and reading.follow:
        raise StreamregError(f"--follow cannot read a Delta table, as {file.name} is part of; run again with --resume")
    try:
        for planned in _plan_by_format(file, request, reading, mark, tail):
            if planned is None:
                yield None
                continue
            piece, after = planned
            after["inode"] = file.inode
            after["size"] = file.size
            after["finished"] = after.get("finished") and file.changed
            piece.marks = {file.key: {**after, "delta": file.delta.table_id} if file.delta else after}
            yield piece
    except (PermissionError, FileNotFoundError) as error:
        raise StreamregError(f"cannot read {file.name}: {first_line(error)}") from None
    except _DAMAGE as error:
        raise Damaged(f"{file.name} is cut off or damaged ({first_line(error)}); copy or write it again") from None


def is_finished(file: File, mark: FileMark | None) -> bool:
    """Whether the file was read to its end, and has not changed since."""
    if mark is None or not file.changed:
        return False
    return mark.get("finished") == file.changed and mark["size"] == file.size


def _plan_by_format(
    file: File, request: Request, reading: Reading, mark: FileMark | None, tail: Tail | None
) -> Iterator[Planned | None]:
    file_format = reading.format or file.format()
    if file_format == "parquet":
        from streamreg.sources.files import parquet  # text alone need not wait for its imports

        return parquet.plan(file, request, reading, mark)
    return _plan_text(file, request, replace(reading, format=file_format), mark, None if file.codec else tail)


def _plan_text(
    file: File, request: Request, reading: Reading, mark: FileMark | None, tail: Tail | None
) -> Iterator[Planned | None]:
    live = tail is not None
    with file.open() as raw:
        chunks = tail(file, raw) if tail else _chunks(file, raw)
        origin = None if file.codec or live or file.download else file
        hive = file.hive_columns()
        text = Text(chunks, reading, live, file.name, hive, origin)
        is_first = True
        for planned in text.pieces(request, mark):
            if planned is not None and isinstance(planned.piece, LinesPiece):
                piece = planned.piece
                assert piece.data is not None
                if hive.values:
                    hive = piece.hive = _not_stored(hive, piece, request, text.buffer.data if is_first else None)
                is_first = False
                if request.remote and piece.byte_range:
                    piece.byte_range = CheckedRange.of(piece.byte_range, piece.data, file.name)
            if planned is not None and not raw.closed:
                planned.piece.progress = min(raw.tell() / max(file.size, 1), 1.0)
                if live:
                    planned.piece.lag = max(os.fstat(raw.fileno()).st_size - planned.mark["offset"], 0)
            yield planned


def _not_stored(hive: HiveColumns, piece: LinesPiece, request: Request, opening: bytes | None) -> HiveColumns:
    """The folders' columns that the text does not hold itself. `opening` comes with the first piece."""
    if isinstance(piece, CsvPiece):
        return hive.without(piece.dialect.names)
    if opening is not None:  # a key may be absent from a small piece
        return hive.without_keys_of(opening, request)
    remaining = hive.without_keys_of(bytes(piece.data or b""), request)
    for key in hive.values:
        if key not in remaining.values and key not in hive.offered:
            raise StreamregError(
                f"{piece.name} has the key {excerpt(key)} only in later records, and the earlier ones took its "
                "value from a folder's name; rename the folder"
            )
    return remaining


def _chunks(file: File, raw: BinaryIO) -> Iterator[bytes]:
    """A file's text. No chunk is given before it is known to be of the same file as the others."""
    guard = Guard(file, raw, may_grow=can_append(file.system))
    with guard.reading():
        stream: IO[bytes] = file.decompressed(raw)
    while True:
        with guard.reading():
            chunk = stream.read(CHUNK_BYTES)
        if not chunk:
            return
        yield chunk
