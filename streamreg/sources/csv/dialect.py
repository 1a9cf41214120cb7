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
_BETWEEN_GAPS = re.compile(rb"\S+(?: \S+)*")
_PHRASE_OR_WORD = re.compile(rb"[^\s\d]+(?: [^\s\d]+(?!\S))+|\S+")
_TWO_NUMBERS = re.compile(rb"(^| )[-+.\d]+ [-+.\d]+( |$)")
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
    na: frozenset[str] = frozenset()  # the user's own spellings of missing, in lower case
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
        record = squeezed(record, len(dialect.names))
    rows = first_rows(record.decode(errors="replace"), dialect.delimiter, most=1)
    return [cell.strip() for cell in rows[0].cells] if rows else []


def squeezed(data: bytes, width: int | None = None) -> bytes:
    """Aligned columns with one space between them. Each line stays a line.

    In a line of more than `width` words, a cell such as New York is put in quotes.
    """
    has_quotes = b'"' in data
    lines = []
    for line in data.split(b"\n"):
        words = _WORD.findall(line) if has_quotes else list(filter(None, line.rstrip(b"\r").split(b" ")))
        if width and len(words) > width:
            words = _spaced_cells(line, width) or words
        lines.append(b" ".join(words))
    return b"\n".join(lines)


def _spaced_cells(line: bytes, width: int) -> list[bytes] | None:
    """The line's cells, if it shows which `width` they are: by wider gaps, or by numbers between the phrases."""
    if b'"' in line or b"  " not in line or line.startswith(b"#"):
        return None
    by_gaps = _BETWEEN_GAPS.findall(line)
    cells = by_gaps if len(by_gaps) == width else _PHRASE_OR_WORD.findall(line)
    if len(cells) != width or any(_TWO_NUMBERS.search(cell) for cell in cells):
        return None
    return [b'"%b"' % cell if b" " in cell else cell for cell in cells]


def without_digits(cells: list[str]) -> str:
    """A title as it recurs on each page of a report."""
    return re.sub(r"[\d\s]", "", "".join(cells))


def looks_numeric(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None
