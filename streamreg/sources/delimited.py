"""Parsing a piece of CSV. A clean piece goes straight to pyarrow; any other is first put in order."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.csv

from streamreg.core.errors import StreamregError
from streamreg.sources import scan, spelling
from streamreg.sources.base import Batch, Request, match, tidy, whole
from streamreg.sources.dialect import Dialect
from streamreg.sources.stretch import Stretch

_NULLS = sorted({spelt for word in spelling.MISSING for spelt in (word, word.upper())} | {"NaN"})


@dataclass(kw_only=True)
class CsvPiece(Stretch):
    dialect: Dialect
    decimal: str | None
    quoted: bool  # whether it has any quote
    suspect: bool  # the planner saw one that does not close

    def read(self, request: Request) -> Batch:
        dialect, data = self.dialect, self.utf8()
        if dialect.padded and self.quoted:  # pyarrow knows a quote only as a field's first byte
            data = re.sub(rb"(%b) +\"" % re.escape(dialect.delimiter.encode()), rb'\1"', bytes(data))
        places = match(dialect.names, self.without_partition(request), self.name)
        marks = {name: self.decimal or dialect.decimals.get(f"column {i}") for name, i in places.items()}
        # pyarrow takes one decimal mark. A column that has shown none could go either way, so it is
        # tried as integers where a wrong guess could misread it.
        point = "," if "," in marks.values() else "."
        guess = pa.float64() if point == "." and dialect.delimiter != ";" else pa.int64()
        types = {
            i: pa.float64() if marks[name] == point else guess
            for name, i in places.items()
            if name in request.numeric and marks[name] in (point, None)
        }
        faults: dict[int, tuple[str, str]] = {}
        table = None if self.suspect else _parse(data, dialect, places, types, point, self.quoted)
        if table is None or self._may_hold_header(table, types):
            data, faults = self._mended(data)
            table = _parse(data, dialect, places, types, point)
        if table is None:
            table = _parse(data, dialect, places, {}, point)
        if table is None:
            raise StreamregError(f"{self.name} cannot be read as CSV after line {self.line}; check --format")
        table = table.combine_chunks()
        columns = {name: whole(table.column(str(i))) for name, i in places.items()}
        decimals = {name: mark for name, mark in marks.items() if mark}
        unmarked = {n: c for n, c in columns.items() if n in request.numeric - decimals.keys() and c.type == "string"}
        decimals |= spelling.decimal_marks(unmarked, dialect.delimiter)
        batch = Batch(self.name, columns, table.num_rows, self.where, frozenset(columns), False, decimals, faults)
        return self.with_partition(batch, request)

    def _may_hold_header(self, table: pa.Table, types: dict[int, pa.DataType]) -> bool:
        """A repeated header fails the parse of any numeric column. Without one, it has to be looked for."""
        if types or not table.num_columns:
            return False
        name = self.dialect.names[int(table.column_names[0])]
        return bool(spelling.among(whole(table.column(0)), frozenset([name.lower()])).any())

    def _mended(self, data: bytes | memoryview) -> tuple[bytes, dict[int, tuple[str, str]]]:
        """Drop what is no row, and put an empty row, with a fault, in the place of each broken one."""
        data, width = bytes(data), len(self.dialect.names)
        starts, ends, fields = find_records(data, self.dialect, True)
        if not _is_utf8(data):
            fields[[k for k in np.flatnonzero(fields) if not _is_utf8(data[starts[k] : ends[k]])]] = scan.UNDECODABLE
        rows = np.cumsum(fields != scan.NOT_A_ROW) - 1
        parts, faults, done = [], {}, 0
        for k in np.flatnonzero(fields != width).tolist():
            parts.append(data[done : starts[k]])
            done = ends[k]
            if fields[k] == scan.UNCLOSED:
                faults[int(rows[k])] = "unclosed quote", "a quote opens here and is not closed; close it"
            elif fields[k] == scan.UNDECODABLE:
                faults[int(rows[k])] = "undecodable text", "the row is not UTF-8 text; name its --encoding"
            elif fields[k] != scan.NOT_A_ROW:
                cut = not data[starts[k] : ends[k]].endswith(b"\n") and fields[k] < width
                faults[int(rows[k])] = (
                    "wrong number of fields",
                    f"the row has {fields[k]} fields and the header has {width}"
                    + (", so the file looks cut off" if cut else "")
                    + f" ({data[starts[k] : ends[k]].decode(errors='replace').strip()[:60]!r}); mend it",
                )
            if fields[k] != scan.NOT_A_ROW:
                parts.append(b'""' + self.dialect.delimiter.encode() * (width - 1) + b"\n")
        # pyarrow would end a record at a lone carriage return too.
        return b"".join([*parts, data[done:]]).replace(b"\r\n", b"\n").replace(b"\r", b" "), faults

    def where(self, row: int) -> str:
        data = bytes(self.utf8())
        if getattr(self, "_starts", None) is None:
            starts, _, fields = find_records(data, self.dialect, True)
            self._starts = starts[fields != scan.NOT_A_ROW]
        start = self._starts[min(row, len(self._starts) - 1)]
        return f"{self.name}, line {self.line + data.count(10, 0, start)}"


def _is_utf8(data: bytes) -> bool:
    return data.decode(errors="ignore").encode() == data


def find_records(
    data: bytes, dialect: Dialect, final: bool, headers: bool = True
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The start, end and number of fields of each record. With `headers`, a repeated header is no row."""
    array, width = scan.as_array(data), len(dialect.names)
    ends, fields = scan.records(array, scan.count_lines(array), ord(dialect.delimiter), width, final)
    starts = np.concatenate([[0], ends[:-1]])[: len(ends)].astype(np.int64)
    word = max(dialect.names, key=len).encode()
    at = data.find(word) if headers and width > 1 else -1
    for _ in range(1000):  # a name that is also a common cell is not worth chasing
        if at < 0 or (k := int(ends.searchsorted(at, "right"))) == len(ends):
            break
        cells = data[starts[k] : ends[k]].decode(errors="replace").split(dialect.delimiter)
        if [tidy(cell).strip('"') for cell in cells] == dialect.names:
            fields[k] = scan.NOT_A_ROW
        at = data.find(word, ends[k])
    return starts, ends, fields


def _parse(
    data: bytes | memoryview,
    dialect: Dialect,
    places: dict[str, int],
    types: dict[int, pa.DataType],
    point: str,
    quoted: bool = True,
) -> pa.Table | None:
    """The columns at `places`, named by number, as text unless in `types`. None if the piece is not clean."""
    wanted = {str(i): types.get(i, pa.string()) for i in places.values()} or {"0": pa.string()}
    if not len(data):
        return pa.schema(wanted).empty_table()
    # Without quotes pyarrow can split at any newline, and it is faster on blocks that stay in cache.
    width, block = len(dialect.names), len(data) + 1 if quoted else max(1 << 18, len(dialect.names) << 10)
    try:
        return pyarrow.csv.read_csv(
            pa.py_buffer(data),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=block, column_names=list(map(str, range(width)))),
            pyarrow.csv.ParseOptions(
                delimiter=dialect.delimiter, newlines_in_values=quoted, ignore_empty_lines=width > 1
            ),
            pyarrow.csv.ConvertOptions(
                column_types=wanted, include_columns=list(wanted), null_values=_NULLS, decimal_point=point
            ),
        )
    except pa.ArrowInvalid:
        return None
