"""From what a user gives to a Source, and a first look at its rows."""

import io
import math
import os
import stat
import time
from collections.abc import Callable, Iterable
from typing import Any

from streamreg.core.errors import StreamregError
from streamreg.sources.base import Batch, Place, Reading, Request, Source
from streamreg.sources.long_text import shortened
from streamreg.sources.tables.convert import as_tables, is_dask, is_table
from streamreg.sources.tables.iterated import Iterated
from streamreg.sources.tables.memory import Tables

LEADING_ROWS = 10_000  # types, identifiers, knots and bandwidths are found in this many
_LEADING_CELLS = 4 << 20
_FEWEST_LEADING_ROWS = 200  # however wide they are
_HELD_BYTES = 32 << 20  # of pieces
# Seconds that the first look waits for more rows, once it has one.
_FEED_PATIENCE = 0.03
_ITERABLE_PATIENCE = 1.0


def open_source(given: Any, reading: Reading, marked: bool = False) -> Source:
    """`marked` asks for positions in tables too, which costs a look at their rows."""
    if paths := paths_in(given):
        return _open_paths(paths, reading)
    if reading.follow:
        raise StreamregError("follow needs a file or a folder")
    if is_dask(given):
        from streamreg.sources.tables.dask_frame import DaskFrame

        return DaskFrame(given, reading)
    given = as_tables(given)
    if is_table(given):
        given = [given]
    if isinstance(given, list | tuple) and all(map(is_table, given)):
        return Tables(given, reading, marked)
    if not isinstance(given, Iterable) or isinstance(given, io.IOBase):
        raise StreamregError(
            f"a source is a path, a table, or an iterable of tables or dicts, not {type(given).__name__}"
        )
    return Iterated(given, reading)


def paths_in(given: Any) -> list[str]:
    """Empty for any other kind of source."""
    parts = given if isinstance(given, list | tuple) else [given]
    return list(map(os.fspath, parts)) if all(map(_is_path, parts)) else []


def _is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def _is_pipe(path: str) -> bool:
    return path == "-" or (os.path.exists(path) and stat.S_ISFIFO(os.stat(path).st_mode))


def _is_topic(url: str) -> bool:
    return url.startswith("kafka://")


def _open_paths(urls: list[str], reading: Reading) -> Source:
    """Each kind is imported when it is needed, so that a table in memory does not wait for fsspec."""
    if len(urls) > 1 and any(_is_topic(url) or _is_pipe(url) for url in urls):
        raise StreamregError("a pipe or a Kafka topic must be the only source; add files with --resume")
    if _is_topic(urls[0]):
        from streamreg.sources.feeds.kafka import Kafka

        return Kafka(urls[0], reading)
    if _is_pipe(urls[0]):
        from streamreg.sources.feeds.pipe import Pipe

        return Pipe(urls[0], reading)
    if reading.follow:
        from streamreg.sources.feeds.follow import Follow

        return Follow(urls, reading)
    from streamreg.sources.files.versioned import VersionedFiles

    return VersionedFiles(urls, reading)


def leading(source: Source, request: Request, patient: bool, stopped: Callable[[], bool] = bool) -> list[Batch]:
    """The first rows. A source that may pause is not waited for, unless `patient`."""
    batches: list[Batch] = []
    rows = 0
    faults = 0
    read_bytes = 0
    wanted = LEADING_ROWS
    may_give_up = not (patient or source.rewindable)
    patience = _FEED_PATIENCE if source.live else _ITERABLE_PATIENCE
    deadline = math.inf
    for piece in source.sample(request, LEADING_ROWS):
        batch = None if piece is None else piece.read(request)
        read_bytes += 0 if piece is None else piece.size
        if batch is not None and batch.rows:
            rows_that_fit = _LEADING_CELLS // max(len(batch.columns), 1)
            wanted = min(wanted, max(rows_that_fit, _FEWEST_LEADING_ROWS))
            _truncate(batch, max(wanted - rows, 0))
            batch = shortened(batch, request)
            if read_bytes > _HELD_BYTES:  # to find a row's line, a batch holds on to its whole piece
                batch.where = Place(batch.name, "row", rows + 1)
            batches.append(batch)
            rows += batch.rows
            faults += len(batch.faults)
            if may_give_up and rows > faults:
                deadline = min(deadline, time.monotonic() + patience)
        feed_is_busy = source.live and piece is not None
        is_overdue = not feed_is_busy and time.monotonic() > deadline
        holds_too_much = may_give_up and read_bytes > _HELD_BYTES and rows >= _FEWEST_LEADING_ROWS
        if rows >= wanted or holds_too_much or stopped() or is_overdue:
            break
    return batches


def _truncate(batch: Batch, most_rows: int) -> None:
    batch.rows = min(batch.rows, most_rows)
    batch.columns = {name: column[: batch.rows] for name, column in batch.columns.items()}
