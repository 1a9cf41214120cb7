"""Where the records of a CSV text lie, and setting the broken ones aside."""

from typing import NamedTuple

import numpy as np

from streamreg.sources import scan
from streamreg.sources.base import Fault, tidy
from streamreg.sources.csv.body import is_comment
from streamreg.sources.csv.dialect import Dialect, squeezed
from streamreg.sources.csv.quotes import requoted

_MOST_HEADER_CHECKS = 1000  # a name that is also a common cell is not worth chasing
_QUOTED_CHARACTERS = 60  # of a broken row, in its message


class Records(NamedTuple):
    starts: np.ndarray
    ends: np.ndarray
    fields: np.ndarray  # how many each has, or one of the codes in `scan`

    def text(self, data: bytes, index: int) -> bytes:
        return data[self.starts[index] : self.ends[index]]


def find_records(data: bytes, dialect: Dialect, final: bool, find_headers: bool = True) -> Records:
    """Unless `final`, more data may complete the last record. With `find_headers`, a repeated header is no row."""
    if not dialect.aligned:
        return _find(data, dialect, final, find_headers)
    plain = squeezed(data, len(dialect.names))
    records = _find(plain, dialect, final, find_headers)
    line_ends = _line_ends(data)
    ends = line_ends[_line_ends(plain).searchsorted(records.ends)]
    return Records(_starts(ends), ends, records.fields)


def _line_ends(data: bytes) -> np.ndarray:
    return np.append(np.flatnonzero(scan.as_array(data) == ord("\n")) + 1, len(data))


def _starts(ends: np.ndarray) -> np.ndarray:
    starts = np.zeros_like(ends)
    starts[1:] = ends[:-1]
    return starts


def _find(data: bytes, dialect: Dialect, final: bool, find_headers: bool) -> Records:
    array = scan.as_array(data)
    width = len(dialect.names)
    ends, fields = scan.records(array, scan.count_lines(array), ord(dialect.delimiter), width, final)
    records = Records(_starts(ends), ends, fields)
    if width > 1 and not dialect.has_hash_rows:
        _mark_comments(data, records, dialect)
    if find_headers and width > 1:
        _mark_repeated_headers(data, records, dialect)
    return records


def _mark_comments(data: bytes, records: Records, dialect: Dialect) -> None:
    """Those that have as many fields as a row. The scan has found the others."""
    starts_with_hash = scan.as_array(data)[records.starts] == ord("#")
    for index in np.flatnonzero(starts_with_hash & (records.fields == len(dialect.names))).tolist():
        line = records.text(data, index)
        if b'"' not in line and is_comment(line.decode(errors="replace"), dialect):
            records.fields[index] = scan.NOT_A_ROW


def _mark_repeated_headers(data: bytes, records: Records, dialect: Dialect) -> None:
    longest_name = max(dialect.names, key=len).encode()
    searched = 0
    for _ in range(_MOST_HEADER_CHECKS):
        found_at = data.find(longest_name, searched)
        index = int(records.ends.searchsorted(found_at, "right"))
        if found_at < 0 or index == len(records.ends):
            return
        cells = records.text(data, index).decode(errors="replace").split(dialect.delimiter)
        names = [tidy(cell).strip('"') for cell in cells]
        if names == dialect.names:
            records.fields[index] = scan.NOT_A_ROW
        elif dialect.numeric and sorted(names) == sorted(dialect.names):
            records.fields[index] = scan.REORDERED_HEADER
        searched = records.ends[index]


def repair(data: bytes, dialect: Dialect) -> tuple[bytes, dict[int, Fault]]:
    """Drop what is no row, and put an empty row, with a fault, in the place of each broken one."""
    width = len(dialect.names)
    records = find_records(data, dialect, final=True)
    is_row = records.fields != scan.NOT_A_ROW
    if not _is_utf8(data):
        rows = np.flatnonzero(is_row).tolist()
        undecodable = [index for index in rows if not _is_utf8(records.text(data, index))]
        records.fields[undecodable] = scan.UNDECODABLE
    row_numbers = np.cumsum(is_row) - 1
    empty_row = b'""' + dialect.delimiter.encode() * (width - 1) + b"\n"
    parts = []
    faults = {}
    copied = 0
    for index in np.flatnonzero(records.fields != width).tolist():
        parts.append(data[copied : records.starts[index]])
        copied = records.ends[index]
        if not is_row[index]:
            continue
        record, fields = records.text(data, index), records.fields[index]
        mended = None if fields == scan.UNDECODABLE else requoted(record, dialect.delimiter.encode(), width)
        parts.append(mended or empty_row)
        if not mended:
            faults[int(row_numbers[index])] = _fault(record, fields, width)
    parts.append(data[copied:])
    # pyarrow would end a record at a lone carriage return too.
    return b"".join(parts).replace(b"\r\n", b"\n").replace(b"\r", b" "), faults


def _fault(record: bytes, fields: int, width: int) -> Fault:
    if fields == scan.UNCLOSED:
        return Fault("unclosed quote", "a quote opens here and is not closed; close it")
    if fields == scan.UNDECODABLE:
        return Fault("undecodable text", "the row is not UTF-8 text; name its --encoding")
    problem = f"the row has {fields} fields and the header has {width}"
    if fields < width and not record.endswith(b"\n"):
        problem += ", so the file looks cut off"
    excerpt = record.decode(errors="replace").strip()[:_QUOTED_CHARACTERS]
    return Fault("wrong number of fields", f"{problem} ({excerpt!r}); mend it")


def _is_utf8(data: bytes) -> bool:
    return data.decode(errors="ignore").encode() == data
