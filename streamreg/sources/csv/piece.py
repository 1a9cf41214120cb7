"""Parsing a piece of CSV. A clean piece goes straight to pyarrow; any other is repaired first."""

import re
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.csv

from streamreg.core.errors import StreamregError, excerpt
from streamreg.sources import scan, spelling
from streamreg.sources.base import Batch, Fault, Request, whole
from streamreg.sources.csv.dialect import Dialect, squeezed
from streamreg.sources.csv.records import find_records, repair
from streamreg.sources.csv.second_table import check_one_table
from streamreg.sources.lines import LinesPiece
from streamreg.sources.matching import match

_NULLS = sorted({spelt for word in spelling.MISSING for spelt in (word, word.upper())} | {"NaN"})
_BLOCK_BYTES = 1 << 18  # pyarrow is faster on blocks that stay in cache
_BLOCK_BYTES_PER_COLUMN = 1 << 10

_Types = dict[int, pa.DataType]  # by the column's index


@dataclass(kw_only=True)
class CsvPiece(LinesPiece):
    dialect: Dialect
    decimal: str | None  # the user's choice
    has_quotes: bool
    has_unclosed_quote: bool
    _row_starts: np.ndarray | None = field(default=None, init=False)

    def read(self, request: Request) -> Batch:
        indices = match(self.dialect.names, self.hive.remove_from(request), self.name)
        decimals = {}
        for name, index in indices.items():
            if mark := self.decimal or self.dialect.decimals.get(index):
                decimals[name] = mark
        point = "," if "," in decimals.values() else "."  # pyarrow takes one mark for all columns
        types = dict.fromkeys(indices.values(), pa.string())
        for name, index in indices.items():
            if name in request.numeric:
                types[index] = self._numeric_type(decimals.get(name), point)

        table, faults = self._table(types, point)
        columns = {name: whole(table.column(str(index))) for name, index in indices.items()}
        unmarked = request.numeric - decimals.keys()
        unparsed = {name: column for name, column in columns.items() if name in unmarked and column.type == "string"}
        decimals |= spelling.decimal_marks(unparsed, self.dialect.delimiter)
        for name in sorted(request.numeric & columns.keys()):
            faults = self._currency_faults(name, columns[name], indices[name]) | faults
        batch = Batch(
            self.name, columns, table.num_rows, self.where, untyped=frozenset(columns), decimals=decimals, faults=faults
        )
        return self.hive.add_to(batch, request)

    def _currency_faults(self, name: str, column: pa.Array, index: int) -> dict[int, Fault]:
        """The rows in another currency than the column's first, which an earlier piece may have shown."""
        if column.type != "string":
            return {}
        first, is_other = spelling.other_currencies(column, self.dialect.currencies.get(index))
        if not is_other.any():
            return {}
        signs = " and ".join(dict.fromkeys([first, *spelling.currencies(column)]))
        fault = Fault("mixed currencies", f"column {excerpt(name)} has amounts in {signs}; convert them to one")
        return dict.fromkeys(np.flatnonzero(is_other).tolist(), fault)

    def _numeric_type(self, mark: str | None, point: str) -> pa.DataType:
        """What pyarrow can safely parse a numeric column as, if it takes `point` for the decimal mark."""
        if mark == point:
            return pa.float64()
        if mark is not None:
            return pa.string()
        # A column that has shown no mark could have either. No guess can misread an integer.
        commas_are_likely = point == "," or self.dialect.delimiter == ";"
        return pa.int64() if commas_are_likely else pa.float64()

    def _table(self, types: _Types, point: str) -> tuple[pa.Table, dict[int, Fault]]:
        """The first that parses: the piece as it is, the piece repaired, the piece repaired and as text."""
        data = self.utf8()
        has_quotes = self.has_quotes
        if self.dialect.aligned:
            data = squeezed(bytes(data), len(self.dialect.names))
            has_quotes = b'"' in data
        if self.dialect.padded and self.has_quotes:  # pyarrow knows a quote only as a field's first byte
            data = re.sub(rb"(%b) +\"" % re.escape(self.dialect.delimiter.encode()), rb'\1"', bytes(data))
        if not self.has_unclosed_quote and not self._may_hold_comment(data):
            table = _parse(data, self.dialect, types, point, has_quotes)
            if table is not None and not self._may_hold_header(table, types):
                return table.combine_chunks(), {}
        if not self.dialect.is_feed:
            check_one_table(bytes(data), self.dialect, self.name, self.first_line)
        data, faults = repair(bytes(data), self.dialect)
        for attempt in types, dict.fromkeys(types, pa.string()):
            table = _parse(data, self.dialect, attempt, point, has_quotes=True)
            if table is not None:
                return table.combine_chunks(), faults
        raise StreamregError(f"{self.name} cannot be read as CSV after line {self.first_line}; check --format")

    def _may_hold_comment(self, data: bytes | memoryview) -> bool:
        """A comment can have as many fields as a row, and parse as one in the columns that are read."""
        if self.dialect.has_hash_rows or not len(data):
            return False
        array = scan.as_array(data)
        hashes = np.flatnonzero(array == ord("#"))
        return bool(array[0] == ord("#") or (array[hashes - 1] == ord("\n")).any())

    def _may_hold_header(self, table: pa.Table, types: _Types) -> bool:
        """A repeated header fails the parse of any numeric column. Without one, it has to be looked for."""
        if not all(map(pa.types.is_string, types.values())):
            return False
        name = self.dialect.names[int(table.column_names[0])]
        return bool(spelling.among(whole(table.column(0)), frozenset([name.lower()])).any())

    def where(self, row: int) -> str:
        data = bytes(self.utf8())
        if self._row_starts is None:
            records = find_records(data, self.dialect, final=True)
            self._row_starts = records.starts[records.fields != scan.NOT_A_ROW]
        start = self._row_starts[min(row, len(self._row_starts) - 1)]
        line = self.first_line + data.count(b"\n", 0, start)
        return f"{self.name}, line {line}"


def _parse(data: bytes | memoryview, dialect: Dialect, types: _Types, point: str, has_quotes: bool) -> pa.Table | None:
    """The columns in `types`, named by their index. None if the data is not clean."""
    wanted = {str(index): kind for index, kind in types.items()}
    if not wanted:  # the rows must still be counted
        wanted = {"0": pa.string()}
    if not len(data):
        return pa.schema(wanted).empty_table()
    width = len(dialect.names)
    # Only without quotes can pyarrow split at any newline.
    block_size = len(data) + 1 if has_quotes else max(_BLOCK_BYTES, width * _BLOCK_BYTES_PER_COLUMN)
    names = [str(index) for index in range(width)]
    try:
        return pyarrow.csv.read_csv(
            pa.py_buffer(data),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=block_size, column_names=names),
            pyarrow.csv.ParseOptions(
                delimiter=dialect.delimiter, newlines_in_values=has_quotes, ignore_empty_lines=width > 1
            ),
            pyarrow.csv.ConvertOptions(
                column_types=wanted, include_columns=list(wanted), null_values=_NULLS, decimal_point=point
            ),
        )
    except pa.ArrowInvalid:
        return None
