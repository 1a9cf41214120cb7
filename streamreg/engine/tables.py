"""Predictions as a CSV or Parquet output, which can be resumed, or rewritten with other columns."""

import csv
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamreg.core import atomic
from streamreg.core.errors import StreamregError, first_line
from streamreg.engine.outputs import Mark, Output, PathLike
from streamreg.features import cells
from streamreg.sources import spelling

Columns = dict[str, pa.Array]

_PARQUET_SUFFIXES = (".parquet", ".pq", ".parq")
_REFUSED_SUFFIXES = (".gz", ".bz2", ".zst", ".xz", ".zip", ".xlsx", ".json", ".jsonl")
_ROW_GROUP_ROWS = 1 << 18
_ROW_GROUP_BATCHES = 10_000  # a feed's batches are tiny, and each costs memory
_FORMULA_START = r"^\s*[=+\-@]|^[\t\r]"
_SIGNED_NUMBER = r"^[+-][\d.,]+([eE][+-]?\d+)?$"
_NEEDS_QUOTES = '[",;\t\r\n]'


def floats(values: np.ndarray, absent: np.ndarray | None = None) -> pa.Array:
    """An Arrow view of the values, null where they are `absent`."""
    validity = None if absent is None else pa.py_buffer(np.packbits(~absent, bitorder="little"))
    data = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.float64(), len(values), [validity, data])


def _csv_cells(column: pa.Array, is_only_column: bool) -> pa.Array:
    text = cells.as_text(cells.plain(column))
    if not cells.is_numeric(column.type):
        text = _quoted(_escape_formulas(text))
    if text.null_count:
        text = text.fill_null('""' if is_only_column else "")  # an empty line is no row
    return text


def _escape_formulas(text: pa.Array) -> pa.Array:
    """A spreadsheet would run a cell that starts like a formula. A signed number is no formula."""
    is_formula = spelling.matching(text, _FORMULA_START) & ~spelling.matching(text, _SIGNED_NUMBER)
    if not is_formula.any():
        return text
    escaped = pc.replace_substring_regex(text, "(?s)^(.*)$", r"'\1")
    return pc.if_else(is_formula, escaped, text)


def _quoted(text: pa.Array) -> pa.Array:
    if not spelling.matching(text, _NEEDS_QUOTES).any():
        return text
    doubled = pc.replace_substring(text, '"', '""')
    return pc.replace_substring_regex(doubled, f"(?s)^(.*{_NEEDS_QUOTES}.*)$", r'"\1"')


def csv_lines(columns: list[pa.Array], delimiter: str) -> pa.Buffer:
    separator, newline, nothing = spelling.texts([delimiter, "\n", ""])
    parts = []
    for column in columns:
        parts += [_csv_cells(column, is_only_column=len(columns) == 1), separator]
    parts[-1] = newline
    lines = pc.binary_join_element_wise(*parts, nothing)
    # Arrow stores strings end to end, so its buffer is already the file's text.
    _, offsets, data = lines.buffers()
    end = np.frombuffer(offsets, np.int32)[len(lines)]
    return data[:end]


class Table(Output):
    names: list[str] | None = None  # of its columns, once it has any
    may_change = False  # whether those may, so that a mark must hold for either form

    def add(self, columns: Columns) -> None:
        raise NotImplementedError

    def rewrite(self, convert: Callable[[Columns], Columns]) -> None:
        """Give the rows so far other columns. The file is replaced at once, so that a crash leaves either form."""
        self.close()
        batches, self.names = self._written(), None
        with atomic.atomic(self.working_path) as self.file:
            self._start_anew()
            for batch in batches:
                self.add(convert(dict(zip(batch.schema.names, batch.columns, strict=True))))
        self.file = open(self.working_path, "ab")  # noqa: SIM115

    def can_rewrite(self) -> bool:
        return not self.stream

    def _written(self) -> Iterator[pa.RecordBatch]:
        """Its rows, in at least one batch."""
        raise NotImplementedError

    def _start_anew(self) -> None:
        raise NotImplementedError


class CsvTable(Table):
    """Rows with other columns get a header of their own, unless the table was rewritten for them."""

    _lines = 0

    @property
    def _delimiter(self) -> str:
        return "\t" if str(self.path).lower().endswith(".tsv") else ","

    def add(self, columns: Columns) -> None:
        if self.fresh or self.names not in (None, list(columns)):
            self._write_lines([spelling.texts([name]) for name in columns])
        self.fresh, self.names = False, list(columns)
        arrays = list(columns.values())
        if len(arrays[0]):
            self._write_lines(arrays)

    def _write_lines(self, columns: list[pa.Array]) -> None:
        lines = csv_lines(columns, self._delimiter)
        self.write(lines)
        if self.may_change:
            self._lines += int(np.count_nonzero(np.frombuffer(lines, np.uint8) == ord("\n")))

    def sync(self) -> Mark | None:
        mark = super().sync()
        if mark is not None and self.may_change:
            mark["header"], mark["lines"] = len(_first_line(self.working_path)), self._lines
        return mark

    def _reopen(self, earlier: Path, mark: Mark) -> BinaryIO:
        if "header" not in mark:
            return super()._reopen(earlier, mark)
        if len(_first_line(earlier)) != mark["header"]:  # it was rewritten after the checkpoint
            with open(earlier, "rb") as file:
                mark = mark | {"bytes": sum(map(len, islice(file, mark["lines"])))}
        reopened = super()._reopen(earlier, mark)
        self._lines = mark["lines"]
        if self._has_header():
            self.names = next(csv.reader([_first_line(self.working_path).decode()], delimiter=self._delimiter))
        return reopened

    def _has_header(self) -> bool:
        """A log rotator may have taken it."""
        return self.working_path.exists() and b"prediction" in _first_line(self.working_path)

    def can_rewrite(self) -> bool:
        return not self.stream and self._has_header()

    def _written(self) -> Iterator[pa.RecordBatch]:
        from pyarrow import csv as arrow_csv

        schema = pa.schema([(name, pa.string()) for name in self.names or []])
        batches = arrow_csv.open_csv(
            self.working_path,
            parse_options=arrow_csv.ParseOptions(delimiter=self._delimiter, newlines_in_values=True),
            convert_options=arrow_csv.ConvertOptions(column_types=schema),
        )
        return chain([_no_rows(schema)], batches)

    def _start_anew(self) -> None:
        self.fresh, self._lines = True, 0


def _first_line(path: Path) -> bytes:
    with open(path, "rb") as file:
        return file.readline()


def _no_rows(schema: pa.Schema) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays([pa.nulls(0, field.type) for field in schema], schema=schema)


class ParquetTable(Table):
    """Parquet cannot be added to, so rows gather as an Arrow stream, which can be cut back to a checkpoint."""

    rows = 0
    schema: pa.Schema | None = None

    def _batches(self, path: Path) -> Iterator[pa.RecordBatch]:
        import pyarrow.parquet as pq

        with pa.OSFile(str(path)) as file:
            if path == Path(self.path):  # only the finished file is Parquet
                yield from pq.ParquetFile(file).iter_batches()
            else:
                yield from pa.ipc.open_stream(file)

    def _reopen(self, earlier: Path, mark: Mark) -> BinaryIO:
        with suppress(pa.ArrowException), atomic.atomic(self.working_path) as self.file:
            batches = self._batches(earlier)
            while self.rows < mark["rows"]:
                if (batch := next(batches, None)) is None:
                    raise self._too_short()
                self._append(batch.slice(0, mark["rows"] - self.rows))
        if self.rows < mark["rows"]:
            raise self._too_short()
        return open(self.working_path, "ab")

    def _written(self) -> Iterator[pa.RecordBatch]:
        return chain([_no_rows(self.schema)], pa.ipc.open_stream(pa.OSFile(str(self.working_path))))

    def _start_anew(self) -> None:
        self.schema, self.rows = None, 0

    def add(self, columns: Columns) -> None:
        self._append(pa.RecordBatch.from_arrays(list(map(cells.plain, columns.values())), list(columns)))

    def _append(self, batch: pa.RecordBatch) -> None:
        if self.schema is None:
            self.schema, self.names = batch.schema, batch.schema.names
            self.write(self.schema.serialize())
        try:
            if batch.schema != self.schema:
                batch = batch.cast(self.schema)
        except pa.ArrowException as error:
            raise StreamregError(f"a kept column changes its type ({first_line(error)}); write CSV instead") from None
        if batch.num_rows:
            self.write(batch.serialize())
        self.rows += batch.num_rows

    def sync(self) -> Mark | None:
        mark = super().sync()
        if mark is not None:
            mark["rows"] = self.rows
        return mark

    def finish(self) -> None:
        import pyarrow.parquet as pq

        self.close()
        assert self.schema is not None
        # Floats do not shrink.
        compression = {field.name: "none" if field.type == cells.FLOAT else "snappy" for field in self.schema}
        text_columns = [field.name for field in self.schema if cells.is_text(field.type)]
        with (
            atomic.atomic(self.path, "whole") as file,
            pq.ParquetWriter(file, self.schema, use_dictionary=text_columns, compression=compression) as writer,
        ):
            for row_group in _row_groups(self._batches(self.working_path)):
                writer.write_table(row_group)
        self.working_path.unlink()


def _row_groups(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.Table]:
    group: list[pa.RecordBatch] = []
    rows = 0
    for batch in batches:
        group.append(batch)
        rows += batch.num_rows
        if rows >= _ROW_GROUP_ROWS or len(group) > _ROW_GROUP_BATCHES:
            yield pa.Table.from_batches(group)
            group, rows = [], 0
    if rows:
        yield pa.Table.from_batches(group)


def table(path: PathLike, live: bool, mark: Mark | None = None) -> Table:
    """CSV or Parquet, by extension. A feed's CSV is written in place, so that it can be read as it grows."""
    suffix = os.path.splitext(str(path))[1].lower()
    if suffix in _REFUSED_SUFFIXES:
        raise StreamregError(f"predictions are written as CSV or Parquet, so {path} should end in .csv or .parquet")
    if suffix in _PARQUET_SUFFIXES:
        return ParquetTable(path, direct=False, mark=mark)
    return CsvTable(path, direct=live, mark=mark)
