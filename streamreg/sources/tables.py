"""Sources in Python: pandas, Polars, Arrow and Dask tables, and iterables of tables or of dicts."""

import itertools
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from streamreg.core.errors import StreamregError, first_line
from streamreg.sources.base import Batch, OneShot, Piece, Place, Reading, Request, Source, match, whole
from streamreg.sources.inbox import Inbox
from streamreg.sources.position import Position
from streamreg.sources.records import RecordsPiece, column_of

_NAME = "the table"


def _is(value: Any, module: str, *names: str) -> bool:
    """An instance check that imports nothing: no one holds a frame of a library that is not loaded."""
    return module in sys.modules and isinstance(value, tuple(getattr(sys.modules[module], name) for name in names))


def is_table(value: Any) -> bool:
    frames = _is(value, "pandas", "DataFrame") or _is(value, "polars", "DataFrame")
    return frames or isinstance(value, pa.Table | pa.RecordBatch)


def is_dask(value: Any) -> bool:
    return _is(value, "dask.dataframe", "DataFrame")


def from_mapping(values: Mapping[Any, Any]) -> Any:
    """A dict of columns as a table, or a dict of values as one record."""
    if not all(hasattr(value, "__len__") and not isinstance(value, str) for value in values.values()):
        return [values]
    if len(set(map(len, values.values()))) > 1:
        raise StreamregError("the dict's columns differ in length; give each a value for every row")
    return pa.table({str(name): column_of(column)[0] for name, column in values.items()})


def as_tables(value: Any) -> Any:
    """Lazy tables, as iterables of real ones."""
    if _is(value, "pandas", "Series"):  # one row of a frame
        return [value.to_dict()]
    if _is(value, "polars", "LazyFrame"):
        return value.collect_batches()
    if _is(value, "pyarrow.dataset", "Dataset"):
        return value.to_batches()
    if hasattr(value, "__arrow_c_stream__") and not is_table(value):
        return pa.RecordBatchReader.from_stream(value)
    return value


def _convert(table: Any, request: Request) -> tuple[dict[str, Any], set[str]]:
    """The requested columns in Arrow, and which of them are text of mixed values."""
    if not _is(table, "pandas", "DataFrame"):
        names = table.column_names if isinstance(table, pa.Table | pa.RecordBatch) else table.columns
        columns = {name: table[names[i]] for name, i in match(names, request, _NAME).items()}
        return {name: c.to_arrow() if hasattr(c, "to_arrow") else c for name, c in columns.items()}, set()
    columns, mixed, series = {}, set(), [column for _, column in table.items()]
    for name, i in match(table.columns.tolist(), request, _NAME).items():
        if series[i].dtype == np.float64:  # NaN can stay as it is, so nothing is copied
            columns[name] = pa.array(series[i].to_numpy())
        else:
            columns[name], is_mixed = column_of(series[i])
            mixed |= {name} if is_mixed else set()
    return columns, mixed


@dataclass(kw_only=True)
class TablePiece(Piece):
    table: Any  # or the Dask task that gives it
    first: int
    name: str = _NAME

    def read(self, request: Request) -> Batch:
        table = self.table if is_table(self.table) else _compute(self.table)
        try:
            columns, mixed = _convert(table, request)
        except pa.ArrowException as error:
            raise StreamregError(f"a column has a type that Arrow lacks ({first_line(error)}); convert it") from None
        columns = {name: whole(column) for name, column in columns.items()}
        return Batch(self.name, columns, len(table), Place(self.name, "row", self.first + 1), frozenset(mixed))


def _compute(task: Any) -> Any:
    if "distributed" in sys.modules:
        distributed = sys.modules["distributed"]
        try:
            distributed.get_worker()
        except ValueError:
            return task.compute()
        with distributed.worker_client() as client:
            return client.compute(task).result()
    return task.compute(scheduler="sync")


def _slices(table: Any, request: Request, chunk_rows: int | None, first: int, done: int = 0) -> Iterator[Piece]:
    if not is_table(table):
        raise StreamregError(f"a source of tables gave a {type(table).__name__}; give only tables, or only dicts")
    width = len(request.columns) if request.columns and not request.others else table.shape[1]
    step = request.chunk_rows(Reading(chunk_rows), width)
    for start in range(done, len(table), step):
        part = table.iloc[start : start + step] if hasattr(table, "iloc") else table[start : start + step]
        yield TablePiece(table=part, first=first + start, rows=len(part), size=8 * width * len(part))


def _fingerprint(table: Any, length: int) -> str:
    """Of some of a table's first `length` rows, so that a resumed run knows it again, grown or not."""
    rows = np.unique(np.linspace(0, length - 1, 32).astype(np.int64)).tolist()
    if hasattr(table, "iloc"):
        values = table.iloc[rows].to_numpy().tolist()
    else:
        values = [table.row(i) if hasattr(table, "row") else table.slice(i, 1).to_pylist() for i in rows]
    return xxhash.xxh3_64_hexdigest(repr(values).encode(errors="replace"))


class Tables(Source):
    def __init__(self, tables: Sequence[Any], reading: Reading, marked: bool) -> None:
        self.tables, self.chunk_rows, self.marked = tables, reading.chunk_rows, marked

    def sample(self, request: Request, rows: int) -> Iterator[Piece | None]:
        for table in self.tables:
            yield from _slices(table, request, rows, 0)

    def pieces(self, request: Request, position: Position) -> Iterator[Piece | None]:
        first, total, marks, keys = 0, sum(map(len, self.tables)), dict(position.marks), set[str]()
        for table in filter(len, self.tables):
            key, done, mark = "", 0, {}
            if self.marked:
                key, mark = (
                    f"table:{_fingerprint(table, 1)}",
                    {"length": len(table), "digest": _fingerprint(table, len(table))},
                )
                while key in keys or (key in marks and not _extends(table, marks[key])):
                    key += "+"
                keys.add(key)
                done = marks.get(key, {}).get("offset", 0)
            for piece in _slices(table, request, self.chunk_rows, first, done):
                done += piece.rows or 0
                piece.marks, piece.progress = {key: mark | {"offset": done}} if key else {}, (first + done) / total
                yield piece
            first += len(table)


def _extends(table: Any, mark: dict[str, Any]) -> bool:
    return len(table) >= mark["length"] and _fingerprint(table, mark["length"]) == mark["digest"]


class DaskTable(Source):
    def __init__(self, frame: Any) -> None:
        self.frame = frame

    def pieces(self, request: Request, position: Position) -> Iterator[Piece | None]:
        frame, key = self.frame, f"dask:{self.frame._name}"
        if not request.others:
            names = frame.columns.tolist()
            frame = frame[[names[i] for i in match(names, request, _NAME).values()]]
        # Unoptimised, the partitions keep their numbers whichever columns are taken.
        tasks = frame.to_delayed(optimize_graph=False)
        counts = frame.map_partitions(len).compute().tolist() if request.counted else [None] * len(tasks)
        for k in range(position.marks.get(key, {}).get("offset", 0), len(tasks)):
            piece = TablePiece(table=tasks[k], first=0, name=f"partition {k}", rows=counts[k], size=1 << 40)
            piece.marks, piece.progress = {key: {"offset": k + 1}}, (k + 1) / len(tasks)
            yield piece


class Iterated(OneShot):
    """An iterable of tables is data that ends. One of dicts is a feed."""

    def __init__(self, items: Iterable[Any], reading: Reading) -> None:
        super().__init__()
        rest = iter(items)
        first = list(itertools.islice(rest, 1))
        self.items, self.chunk_rows = itertools.chain(first, rest), reading.chunk_rows
        self.live = bool(first) and not is_table(first[0])
        self.listed = items if isinstance(items, Sequence) else None
        self.rewindable = self.listed is not None
        self.inbox: Inbox[Any] | None = None
        if self.live and not self.rewindable and isinstance(first[0], str | bytes | tuple | np.ndarray):
            raise StreamregError(f"a source's items must be tables or dicts, not {type(first[0]).__name__}")

    def sample(self, request: Request, rows: int) -> Iterator[Piece | None]:
        return self.stream(request, Position()) if self.rewindable else super().sample(request, rows)

    def stream(self, request: Request, position: Position) -> Iterator[Piece | None]:
        first, step = 0, self.chunk_rows or 4096
        if not self.live:
            for table in self.items:
                yield from _slices(table, request, self.chunk_rows, first)
                first += len(table)
            return
        batches: Iterable[Sequence[Any]]
        if self.listed is not None:
            batches = (self.listed[start : start + step] for start in range(0, len(self.listed), step))
        else:  # copied, since a generator may hand out one dict again and again
            self.inbox = Inbox((dict(r) if isinstance(r, Mapping) else r for r in self.items), 2 * step)
            batches = self.inbox.batches(step, linger=0.002)
        for records in batches:
            size = 1000 * len(records)
            yield (RecordsPiece(records=records, first=first + 1, rows=len(records), size=size) if records else None)
            first += len(records)

    def close(self) -> None:
        if self.inbox is not None:
            self.inbox.close()
