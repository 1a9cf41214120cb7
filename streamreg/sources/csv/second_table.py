"""Finding a second table below the first. Its rows would pass for the first's, so no option skips it."""

import re

import numpy as np

from streamreg.core.errors import StreamregError
from streamreg.sources import scan
from streamreg.sources.base import tidy
from streamreg.sources.csv.body import is_gap, is_value, is_word, is_year, with_gaps
from streamreg.sources.csv.dialect import Dialect, cells_of, without_digits
from streamreg.sources.csv.records import Records, find_records

_MOST_CHECKS = 1000
_MOST_TITLES = 5
_NEARBY_ROWS = 50  # on each side


def check_one_table(data: bytes, dialect: Dialect, name: str, first_line: int) -> None:
    if len(dialect.names) <= 1:
        return
    records = find_records(data, dialect, final=True)
    for index in _below_breaks(data, records, dialect)[:_MOST_CHECKS].tolist():
        if _is_new_header(data, records, index, dialect):
            line = first_line + data.count(b"\n", 0, records.starts[index])
            raise StreamregError(
                f"{name}, line {line}: a second table begins, with its header here; save each table as its own file"
            )


def _below_breaks(data: bytes, records: Records, dialect: Dialect) -> np.ndarray:
    """The records that follow a blank line, a title or a comment, and headers in a new order."""
    width = len(dialect.names)
    is_break = records.fields != width
    # A spreadsheet pads blank lines and titles to the table's width.
    padding = re.escape(dialect.delimiter.encode() * (width - 1)) + rb"\r?\n"
    is_break |= np.isin(records.ends, [found.end() for found in re.finditer(padding, data)])
    is_candidate = records.fields == scan.REORDERED_HEADER
    is_candidate[1:] |= is_break[:-1]
    return np.flatnonzero(is_candidate)


def _is_new_header(data: bytes, records: Records, index: int, dialect: Dialect) -> bool:
    if records.fields[index] == scan.REORDERED_HEADER:
        return True
    record = records.text(data, index)
    cells = cells_of(record, dialect)
    if list(map(tidy, cells)) != dialect.names:
        cells = with_gaps(cells, dialect.na)
    named = [cell for cell in cells if not is_gap(cell)]
    is_last = index + 1 == len(records.ends)
    if is_last or len(named) < 2 or record.startswith(b"#"):
        return False
    values = [cell for cell in named if is_value(cell)]
    if not all(map(is_year, values)):
        return False
    above = _lines_between(data, records, index, dialect)
    if values:
        is_below_title = "" in above and any(above)
        return len(values) > 1 and is_below_title and not _is_row(cells, data, records, index, dialect)
    if list(map(tidy, cells)) == dialect.names:  # as in files that were joined, unless it has a new title
        return any(title and title[0] != "#" and title not in dialect.titles for title in above)
    below = cells_of(records.text(data, index + 1), dialect)
    if not above or len(below) != len(cells) or not any(map(is_value, below)):
        return False
    if len(cells) != len(dialect.names):
        return True
    over_numbers = [cells[column] for column in dialect.numeric]
    # One word among numbers may be a bad value, unless the other cells head numbers too or a title stands above.
    words = sum(map(is_word, over_numbers))
    has_names = words > 1 or (words == 1 and (len(above) > 1 or above == [""]))
    return has_names and not _is_row(cells, data, records, index, dialect)


def _is_row(cells: list[str], data: bytes, records: Records, index: int, dialect: Dialect) -> bool:
    """Whether what looks like a header repeats a name, holds a level, or has its years in columns of years."""
    if len(cells) != len(dialect.names):
        return False
    named = {column: cell for column, cell in enumerate(cells) if not is_gap(cell)}
    if len(set(named.values())) < len(named):
        return True
    nearby = range(max(index - _NEARBY_ROWS, 0), min(index + _NEARBY_ROWS, len(records.ends)))
    lines = (with_gaps(cells_of(records.text(data, other), dialect), dialect.na) for other in nearby)
    # Other headers hold the same words, and show nothing.
    rows = [row for row in lines if len(row) == len(cells) and row != cells and _has_only_values(row, dialect)]
    texts = [column for column in named.keys() - dialect.numeric if named[column] != dialect.names[column]]
    if any(row[column] == named[column] for row in rows for column in texts):
        return True
    years = [column for column, cell in named.items() if is_year(cell)]
    year_counts = [sum(is_year(row[column]) for row in rows) for column in years]
    return bool(years) and 2 * min(year_counts) > len(rows)


def _has_only_values(cells: list[str], dialect: Dialect) -> bool:
    return not any(is_word(cells[column]) for column in dialect.numeric)


def _lines_between(data: bytes, records: Records, index: int, dialect: Dialect) -> list[str]:
    """The blank lines, comments and titles just above this record, without their digits."""
    lines = []
    for above in reversed(range(max(index - _MOST_TITLES, 0), index)):
        cells = cells_of(records.text(data, above), dialect)
        is_spaced_title = dialect.delimiter == " " and not any(map(is_value, cells[:1]))
        is_narrow = records.fields[above] != len(dialect.names) and not any(map(is_value, cells))
        is_lone_word = bool(cells) and is_word(cells[0]) and not any(cells[1:])
        if cells and not (is_narrow or is_lone_word or (is_spaced_title and 0 in dialect.numeric)):
            break
        lines.append(without_digits(cells))
    return lines
