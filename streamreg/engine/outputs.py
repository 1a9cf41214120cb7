"""Prediction files and logs. Neither is left half written, and a resumed run leaves no gap or repeat."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamreg.core import atomic
from streamreg.core.errors import StreamregError, first_line
from streamreg.features import cells
from streamreg.sources import spelling
from streamreg.sources.base import Source


def is_stream(path: Any) -> bool:
    return str(path) == "-" or (os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path))


def check(paths: dict[str, Any], source: Source | None, replace: bool, inputs: tuple[Any, ...] = ()) -> None:
    """Refuse, before any work, outputs that would destroy something. `paths` are named by their flags."""
    taken = {os.path.realpath(path): "an input" for path in inputs if path}
    for flag, path in paths.items():
        if path is None or is_stream(path):
            continue
        real = os.path.realpath(path)
        if clash := taken.get(real) or (
            source is not None and source.holds(real) and "an input, or would be read as one"
        ):
            raise StreamregError(f"{flag} {path} is also {clash}; choose another path")
        if "://" in str(path) or os.path.isdir(real) or not os.path.isdir(os.path.dirname(real)):
            raise StreamregError(f"{flag} {path} must be a local file in a folder that exists")
        if os.path.exists(real) and os.path.getsize(real) and not replace:
            raise StreamregError(f"{flag} {path} exists; pass --overwrite to replace it")
        taken[real] = flag


class Output:
    """An append-only file. Unless `direct`, it grows under a hidden name and gets its own when it is whole.

    `mark` is what `sync` gave at the checkpoint that a run resumes from.
    """

    def __init__(self, path: Any, direct: bool, mark: dict[str, Any] | None = None) -> None:
        self.path, self.stream = path, is_stream(path)
        self.at = Path(path) if direct or self.stream else atomic.beside(path, "partial")
        self.file: BinaryIO
        self.mark = mark if mark and mark["path"] == os.path.realpath(path) and not self.stream else None
        with atomic.writing(path):
            self.file = sys.stdout.buffer if str(path) == "-" else self._open()
        self.fresh = self.stream or not self._size()

    def _open(self) -> BinaryIO:
        if self.mark is not None:
            earlier = atomic.beside(self.path, "partial")
            earlier = earlier if earlier.exists() else Path(self.path)
            if earlier.exists():  # if it was taken away, a new one starts
                return self._reopen(earlier)
        file = open(self.at, "ab")  # noqa: SIM115 - appending, it survives being truncated by a log rotator
        if not self.stream:
            file.truncate(0)
        return file

    def _reopen(self, earlier: Path) -> BinaryIO:
        assert self.mark is not None
        if 0 < earlier.stat().st_size < self.mark["bytes"] and self.at != Path(self.path):
            raise self._too_short()
        os.truncate(earlier, min(self.mark["bytes"], earlier.stat().st_size))
        os.replace(earlier, self.at)
        return open(self.at, "ab")

    def _size(self) -> int:
        return os.fstat(self.file.fileno()).st_size

    def _too_short(self) -> StreamregError:
        return StreamregError(f"{self.path} has less than the checkpoint says was written; move it away to start anew")

    def write(self, data: Any) -> None:
        with atomic.writing(self.path):
            self.file.write(data)
            self.file.flush()

    def sync(self) -> dict[str, Any] | None:
        if self.stream:
            return None
        with atomic.writing(self.path):
            os.fsync(self.file.fileno())
        return {"path": os.path.realpath(self.path), "bytes": self._size()}

    def finish(self) -> None:
        self.close()
        if self.at != Path(self.path):
            with atomic.writing(self.path):
                atomic.publish(self.at, self.path)

    def close(self) -> None:
        if str(self.path) != "-":
            with suppress(OSError):
                self.file.close()

    def abandon(self, resumable: bool) -> None:
        self.close()
        if self.at != Path(self.path) and not resumable:
            self.at.unlink(missing_ok=True)
        elif self.at != Path(self.path) and self.mark is not None and not os.path.exists(self.path):
            self.finish()  # it had its name before this run took it up again


def floats(values: np.ndarray, absent: np.ndarray | None = None) -> pa.Array:
    valid = None if absent is None else pa.py_buffer(np.packbits(~absent, bitorder="little"))
    return pa.Array.from_buffers(pa.float64(), len(values), [valid, pa.py_buffer(np.ascontiguousarray(values))])


def _csv_cells(column: pa.Array, alone: bool) -> pa.Array:
    text = cells.as_text(cells.plain(column))
    if not cells.is_numeric(column.type):
        # A spreadsheet would run a cell that starts like a formula. A signed number is no formula.
        risky = spelling.matching(text, r"^\s*[=+\-@]|^[\t\r]") & ~spelling.matching(
            text, r"^[+-][\d.,]+([eE][+-]?\d+)?$"
        )
        if risky.any():
            text = pc.if_else(risky, pc.replace_substring_regex(text, "(?s)^(.*)$", r"'\1"), text)
        if spelling.matching(text, '[",;\t\r\n]').any():
            text = pc.replace_substring_regex(pc.replace_substring(text, '"', '""'), '(?s)^(.*[",;\t\r\n].*)$', r'"\1"')
    return text.fill_null('""' if alone else "") if text.null_count else text  # an empty line is no row


def csv_lines(columns: list[pa.Array], delimiter: str) -> Any:
    between, end, nothing = spelling.texts([delimiter, "\n", ""])
    parts = [part for column in columns for part in (_csv_cells(column, len(columns) == 1), between)]
    lines = pc.binary_join_element_wise(*parts[:-1], end, nothing)
    return lines.buffers()[2][: np.frombuffer(lines.buffers()[1], np.int32)[len(lines)]]


def prediction_columns(predictions: np.ndarray, ids: Sequence[str], id_name: str | None) -> dict[str, pa.Array]:
    columns = {id_name: spelling.texts(ids)} if id_name else {}
    return columns | {"prediction": floats(predictions)}


class Table(Output):
    def add(self, columns: dict[str, pa.Array]) -> None:
        raise NotImplementedError


class CsvTable(Table):
    def add(self, columns: dict[str, pa.Array]) -> None:
        delimiter = "\t" if str(self.path).lower().endswith(".tsv") else ","
        if self.fresh:
            self.write(csv_lines([spelling.texts([name]) for name in columns], delimiter))
            self.fresh = False
        if len(next(iter(columns.values()))):
            self.write(csv_lines(list(columns.values()), delimiter))


class ParquetTable(Table):
    """Parquet cannot be added to, so rows gather as an Arrow stream, which can be cut back to a checkpoint."""

    rows = 0
    schema: pa.Schema | None = None

    def _batches(self, path: Path) -> Iterator[pa.RecordBatch]:
        import pyarrow.parquet as pq

        with pa.OSFile(str(path)) as file:
            yield from (pq.ParquetFile(file).iter_batches() if path == Path(self.path) else pa.ipc.open_stream(file))

    def _reopen(self, earlier: Path) -> BinaryIO:
        assert self.mark is not None
        with suppress(pa.ArrowException), atomic.atomic(self.at) as self.file:
            batches = self._batches(earlier)
            while self.rows < self.mark["rows"]:
                if (batch := next(batches, None)) is None:
                    raise self._too_short()
                self._append(batch.slice(0, self.mark["rows"] - self.rows))
        if self.rows < self.mark["rows"]:
            raise self._too_short()
        return open(self.at, "ab")

    def add(self, columns: dict[str, pa.Array]) -> None:
        self._append(pa.RecordBatch.from_arrays(list(map(cells.plain, columns.values())), list(columns)))

    def _append(self, batch: pa.RecordBatch) -> None:
        if self.schema is None:
            self.schema = batch.schema
            self.write(self.schema.serialize())
        try:
            batch = batch if batch.schema == self.schema else batch.cast(self.schema)
        except pa.ArrowException as error:
            raise StreamregError(f"a kept column changes its type ({first_line(error)}); write CSV instead") from None
        if batch.num_rows:
            self.write(batch.serialize())
        self.rows += batch.num_rows

    def sync(self) -> dict[str, Any] | None:
        return (super().sync() or {}) | {"rows": self.rows}

    def finish(self) -> None:
        import pyarrow.parquet as pq

        self.close()
        assert self.schema is not None
        packing = {
            field.name: "none" if field.type == cells.FLOAT else "snappy" for field in self.schema
        }  # floats do not shrink
        text = [field.name for field in self.schema if cells.is_text(field.type)]
        with (
            atomic.atomic(self.path, "whole") as file,
            pq.ParquetWriter(file, self.schema, use_dictionary=text, compression=packing) as writer,
        ):
            group: list[pa.RecordBatch] = []
            rows = 0
            for batch in self._batches(self.at):
                group.append(batch)
                if (rows := rows + batch.num_rows) >= 1 << 18 or len(group) > 10_000:
                    writer.write_table(pa.Table.from_batches(group))
                    group, rows = [], 0
            if rows:
                writer.write_table(pa.Table.from_batches(group))
        self.at.unlink()


def table(path: Any, live: bool, mark: dict[str, Any] | None = None) -> Table:
    """CSV or Parquet, by extension. A feed's CSV is written in place, so that it can be read as it grows."""
    suffix = os.path.splitext(str(path))[1].lower()
    if suffix in (".gz", ".bz2", ".zst", ".xz", ".zip", ".xlsx", ".json", ".jsonl"):
        raise StreamregError(f"predictions are written as CSV or Parquet, so {path} should end in .csv or .parquet")
    return ParquetTable(path, False, mark) if suffix in (".parquet", ".pq", ".parq") else CsvTable(path, live, mark)
