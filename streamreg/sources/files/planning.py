"""One file's pieces, whatever its format."""

import lzma
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import BinaryIO

import pyarrow as pa

from streamreg.core.errors import StreamregError, first_line
from streamreg.sources.base import Piece, Reading, Request
from streamreg.sources.files.file import Damaged, File
from streamreg.sources.files.marks import FileMark, Planned
from streamreg.sources.files.text import CHUNK_BYTES, Text

# The chunks of an open file that may still grow, with None while it does not.
Tail = Callable[[File, BinaryIO], Iterator[bytes | None]]
_DAMAGE = (OSError, EOFError, pa.ArrowException, zlib.error, lzma.LZMAError, zipfile.BadZipFile)


def plan_file(
    file: File, request: Request, reading: Reading, mark: FileMark | None, tail: Tail | None = None
) -> Iterator[Piece | None]:
    """The pieces after `mark`, each with its own. With `tail`, uncompressed text is followed as it grows."""
    try:
        for planned in _plan_by_format(file, request, reading, mark, tail):
            if planned is None:
                yield None
                continue
            piece, after = planned
            after["inode"] = file.inode
            after["size"] = file.size
            after["finished"] = after.get("finished") and file.changed
            piece.marks = {file.key: after}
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
        stream = file.decompressed(raw)
        chunks = tail(file, raw) if tail else iter(lambda: stream.read(CHUNK_BYTES), b"")
        origin = None if file.codec or live else file
        text = Text(chunks, reading, live, file.name, file.hive_columns(), origin)
        for planned in text.pieces(request, mark):
            if planned is not None and not raw.closed:
                planned.piece.progress = min(raw.tell() / max(file.size, 1), 1.0)
                if live:
                    planned.piece.lag = max(os.fstat(raw.fileno()).st_size - planned.mark["offset"], 0)
            yield planned
