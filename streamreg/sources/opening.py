"""From what a user gives to a Source, and a first look at its rows."""

import io
import os
import stat
import time
from collections.abc import Iterable
from typing import Any

from streamreg.core.errors import StreamregError
from streamreg.sources.base import Batch, Reading, Request, Source
from streamreg.sources.tables.convert import as_tables, is_dask, is_table
from streamreg.sources.tables.iterated import Iterated
from streamreg.sources.tables.memory import Tables

LEADING_ROWS = 10_000  # types, identifiers, knots and bandwidths are found in this many
_LEADING_CELLS = 4 << 20
_FEED_PATIENCE, _ITERABLE_PATIENCE = 0.03, 1.0


def _is_pipe(path: str) -> bool:
    return path == "-" or (os.path.exists(path) and stat.S_ISFIFO(os.stat(path).st_mode))


def open_source(given: Any, reading: Reading, marked: bool = False) -> Source:
    """`marked` asks for positions in tables too, which costs a look at their rows."""
    items = (
        list(given)
        if isinstance(given, list | tuple) and given and isinstance(given[0], str | os.PathLike)
        else [given]
    )
    if all(isinstance(item, str | os.PathLike) for item in items):
        return _open_paths([os.fspath(item) for item in items], reading)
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


def _open_paths(urls: list[str], reading: Reading) -> Source:
    feeds = [url for url in urls if url.startswith("kafka://") or _is_pipe(url)]
    if feeds and len(urls) > 1:
        raise StreamregError("a pipe or a Kafka topic must be the only source; add files with --resume")
    if feeds and feeds[0].startswith("kafka://"):
        from streamreg.sources.kafka import Kafka

        return Kafka(feeds[0], reading)
    if feeds:
        from streamreg.sources.pipe import Pipe

        return Pipe(feeds[0], reading)
    from streamreg.sources.files import Files
    from streamreg.sources.follow import Follow

    return Follow(urls, reading) if reading.follow else Files(urls, reading)


def leading(source: Source, request: Request, patient: bool, stopped: Any = bool) -> list[Batch]:
    """The first rows. A source that may pause is not waited for, unless `patient`."""
    batches: list[Batch] = []
    rows, wanted, deadline = 0, LEADING_ROWS, float("inf")
    for piece in source.sample(request, LEADING_ROWS):
        if piece is not None and (batch := piece.read(request)) is not None and batch.rows:
            wanted = min(wanted, max(_LEADING_CELLS // max(len(batch.columns), 1), 200))
            batch.rows = min(batch.rows, max(wanted - rows, 0))
            batch.columns = {name: column[: batch.rows] for name, column in batch.columns.items()}
            batches.append(batch)
            rows += batch.rows
            if not (patient or source.rewindable) and rows > sum(len(batch.faults) for batch in batches):
                deadline = min(deadline, time.monotonic() + (_FEED_PATIENCE if source.live else _ITERABLE_PATIENCE))
        quiet = piece is None or not source.live
        if rows >= wanted or stopped() or (quiet and time.monotonic() > deadline):
            break
    return batches
