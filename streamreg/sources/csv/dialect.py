"""How a CSV file was saved, and a slow reader for the few rows that show it."""

import csv
import io
import itertools
import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

_NUMBER = re.compile(r"[+-]?[\d.,]*\d[\d.,]*([eE][+-]?\d+)?%?")
_WORD = re.compile(rb'"(?:[^"]|"")*"[^ \r]*|[^ \r]+')
_ESCAPED = {"escapechar": "\\", "doublequote": False}


@dataclass
class Dialect:
    delimiter: str
    names: list[str]
    header_lines: int  # up to and including the header, and any units below it
    aligned: bool = False  # whether any run of spaces is one delimiter
    padded: bool = False  # whether spaces stand before quotes
    has_wanted_name: bool = True  # whether the header holds a name that was asked for
    header_is_data: bool = False  # whether the best candidate for a header is a row like the others
    is_feed: bool = False  # which must outlast any line, even one that looks like a new header
    titles: frozenset[str] = frozenset()  # the lines above the header, without their digits
    numeric: frozenset[int] = frozenset()  # the columns whose first rows hold numbers or times
    has_hash_rows: bool = False  # whether rows commonly start with #, which then opens no comment
    currencies: dict[int, str] = field(default_factory=dict)  # each column's first currency sign
    decimals: dict[int, str] = field(default_factory=dict)  # decimal marks, by column
    notes: list[str] = field(default_factory=list)


class Row(NamedTuple):
    last_line: int
    cells: list[str]


def first_rows(text: str, delimiter: str, most: int) -> list[Row]:
    """Of the first `most` rows, those that hold anything. Quotes follow RFC 4180, unless that leaves rows ragged."""
    rows = _read(text, delimiter, most)
    if _count_widths(rows) <= 1:
        return rows
    readings = [rows]
    if '\\"' in text:
        readings.append(_read(text, delimiter, most, **_ESCAPED))
    if delimiter == "\t" and '"' in text:
        literal = _read(text, delimiter, most, quoting=csv.QUOTE_NONE)
        readings.append([Row(row.last_line, [cell.strip('"') for cell in row.cells]) for row in literal])
    return min(readings, key=_count_widths)


def _read(text: str, delimiter: str, most: int, **quoting: Any) -> list[Row]:
    lines = io.StringIO(text, newline="\n")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != " ", **quoting)
    rows = []
    with suppress(csv.Error):  # a very long field: the rows before it must do
        for cells in itertools.islice(reader, most):
            if any(map(str.strip, cells)):
                rows.append(Row(reader.line_num, cells))
    return rows


def _count_widths(rows: list[Row]) -> int:
    return len({len(row.cells) for row in rows})


def cells_of(record: bytes, dialect: Dialect) -> list[str]:
    """One record's trimmed cells, or none if all are empty."""
    if dialect.aligned:
        record = squeezed(record)
    rows = first_rows(record.decode(errors="replace"), dialect.delimiter, most=1)
    return [cell.strip() for cell in rows[0].cells] if rows else []


def squeezed(data: bytes) -> bytes:
    """Aligned columns with one space between them. Each line stays a line."""
    lines = data.split(b"\n")
    if b'"' not in data:
        return b"\n".join(b" ".join(filter(None, line.rstrip(b"\r").split(b" "))) for line in lines)
    return b"\n".join(b" ".join(_WORD.findall(line)) for line in lines)


def without_digits(cells: list[str]) -> str:
    """A title as it recurs on each page of a report."""
    return re.sub(r"[\d\s]", "", "".join(cells))


def looks_numeric(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None
