"""Notes and totals below the data, and a total above it. A line that could be a row is never taken for one."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from streamreg.sources import scan
from streamreg.sources.csv.dialect import Dialect, cells_of, first_rows, looks_numeric, squeezed
from streamreg.sources.csv.records import find_records
from streamreg.sources.csv.totals import adds_up, cannot_be_data, proves_total, sums_up, total_label, towers_over

FOOTER_BYTES = 1 << 14  # at most
_GLANCED_ROWS = 20
_GLANCED_COLUMNS = 30
_REMARK = re.compile(r"^[*©#_†]|: ")
_NUMBER_OR_TIME = re.compile(r"[\d.,:/TZ+-]+( [\d:]+)?")
_ENDS_IN_BLANK_LINE = re.compile(rb"\n[\s,;|]*\n$")
_QUOTED_NOTE = re.compile(rb'"(?:[^"]|"")*"[,;|\t ]*(\r?\n|\Z)')


class Footer(NamedTuple):
    start: int
    kept_label: str | None = None  # of a last row that is named like a total, but is data


def find_footer(data: bytes, dialect: Dialect, opening: bytes, keep_totals: bool = False) -> Footer:
    """Where the footer begins in `data`, the last records of a file. `opening` is the start of its rows.

    With `keep_totals`, a total that can be read as a row is one, even if it adds up.
    """
    width = len(dialect.names)
    if width <= 1:
        return Footer(len(data))
    first_cells = _cells(opening[:FOOTER_BYTES], dialect, most_rows=20)
    rows_start_with_numbers = _start_with_numbers(first_cells)
    footer = end = len(data)
    is_in_doubt = False  # about the lines between this one and the footer
    kept_labels: list[str] = []
    for start, is_broken in reversed(list(_last_records(data, dialect))):
        record, end = data[start:end], start
        if is_broken:
            break
        cells = cells_of(record, dialect)
        if not cells:
            if footer < len(data) and not is_in_doubt and not kept_labels:  # a blank line above a note
                footer = start
            continue
        if len(cells) == width and (label := total_label(cells)):
            if is_in_doubt or label in kept_labels:
                break
            in_footer = cannot_be_data(cells, dialect)
            if not in_footer and not keep_totals:
                is_whole_file = opening == data
                rows = _cells(data[:start] if is_whole_file else opening, dialect, most_rows=len(opening))
                if not is_whole_file:  # a level may first appear late
                    rows += [row for row in _cells_before(data, start, dialect) if total_label(row)]
                in_footer = sums_up(cells, rows, is_whole_file)
            if not in_footer and not keep_totals:  # unless a total stands above it
                kept_labels.append(label)
                continue
        elif kept_labels:
            break
        elif opening == data and not keep_totals and not is_in_doubt and _is_bare_total(cells, data, start, dialect):
            return Footer(start)
        else:
            below_blank_line = bool(_ENDS_IN_BLANK_LINE.search(data[max(start - 256, 0) : start]))
            if dialect.delimiter == " " and rows_start_with_numbers and not any(map(looks_numeric, cells)):
                cells = [" ".join(cells)]  # the words of a note are no fields
            in_footer = _is_note(record, cells, width, below_blank_line, rows_start_with_numbers)
            if not in_footer and _may_continue_note(cells, width):
                is_in_doubt = True
                continue
            if is_in_doubt:  # a lone word may be a broken row, and vouches for nothing below it
                in_footer = in_footer and (below_blank_line or " " in cells[0] or cells[0].endswith(":"))
        if not in_footer:
            break
        is_in_doubt = False
        kept_labels.clear()
        footer = start
    return Footer(footer, kept_labels[0] if kept_labels else None)


def leading_total(opening: bytes, dialect: Dialect, is_whole_file: bool, keep_totals: bool) -> str | None:
    """The label of a first row that sums up the others. `opening` is the start of a file's rows."""
    first_line, _, below = opening.partition(b"\n")
    cells = cells_of(first_line, dialect)
    label = total_label(cells)
    if label is None or len(cells) != len(dialect.names) or len(cells) == 1 or first_line.count(b'"') % 2:
        return None
    if keep_totals and not cannot_be_data(cells, dialect):
        return None
    if is_whole_file:
        below = below[: find_footer(below, dialect, below).start]
    rows = _cells(below, dialect, most_rows=len(below))
    is_level = any(map(total_label, rows))
    return label if rows and not is_level and adds_up(cells, rows, is_whole_file) else None


def _is_bare_total(cells: list[str], data: bytes, start: int, dialect: Dialect) -> bool:
    """Whether the record at `start` adds up all the rows above it, though no label says so."""
    if len(cells) != len(dialect.names) or not start:
        return False
    # Each test reads more rows than the last, and nearly every file fails the first.
    glanced = cells[:_GLANCED_COLUMNS]
    if not towers_over(glanced, _cells(data[: min(start, FOOTER_BYTES)], dialect, most_rows=_GLANCED_ROWS)):
        return False
    if not towers_over(glanced, _cells_before(data, start, dialect)[-_GLANCED_ROWS:]):
        return False
    return proves_total(cells, _cells(data[:start], dialect, most_rows=start))


def _last_records(data: bytes, dialect: Dialect) -> Iterator[tuple[int, bool]]:
    """Where each record that could be in the footer starts, and whether its quotes are irregular."""
    earliest = max(len(data) - FOOTER_BYTES, 0)
    # Only a scan from a known start can tell a record from a line within quotes.
    offset = 0 if b'"' in data[earliest:] else data.rfind(b"\n", 0, earliest) + 1
    records = find_records(data[offset:], dialect, final=True, find_headers=False)
    is_late = records.starts + offset >= earliest
    note_end = 0
    for start, fields in zip((records.starts[is_late] + offset).tolist(), records.fields[is_late], strict=True):
        if start < note_end:
            continue
        is_broken = fields == scan.UNCLOSED
        if is_broken and (note := _QUOTED_NOTE.match(data, start)):  # one cell of several lines
            is_broken, note_end = False, note.end()
        yield start, is_broken


def _cells(data: bytes, dialect: Dialect, most_rows: int) -> list[list[str]]:
    if dialect.aligned:
        data = squeezed(data, len(dialect.names))
    return [row.cells for row in first_rows(data.decode(errors="replace"), dialect.delimiter, most_rows)]


def _cells_before(data: bytes, end: int, dialect: Dialect) -> list[list[str]]:
    start = data.rfind(b"\n", 0, max(end - FOOTER_BYTES, 0)) + 1
    return _cells(data[start:end], dialect, most_rows=FOOTER_BYTES)


def _start_with_numbers(rows: list[list[str]]) -> bool:
    numeric = [cells for cells in rows if _NUMBER_OR_TIME.fullmatch(cells[0].strip())]
    return 2 * len(numeric) > len(rows)


def _may_continue_note(cells: list[str], width: int) -> bool:
    """Words in the first cell alone, or a numbered footnote. Either is a note only if one stands above it."""
    first, *rest = cells
    if not any(rest):
        return " " in first
    return len(cells) == 2 < width and first.isdecimal() and " " in rest[0]


def _is_note(line: bytes, cells: list[str], width: int, below_blank_line: bool, rows_start_with_numbers: bool) -> bool:
    first = cells[0]
    rest = [cell for cell in cells[1:] if cell]
    if looks_numeric(first):
        return False
    is_remark = _REMARK.search(first) is not None
    has_words = " " in first
    if len(cells) < width:  # it is no whole row, but a last line could be one that was cut off
        is_prose = has_words and not any(map(looks_numeric, rest))
        is_whole = line.endswith(b"\n") or (line.endswith(b'"') and rows_start_with_numbers)
        is_lone_cell = is_whole and not rest
        return below_blank_line or is_remark or is_prose or is_lone_cell
    if rest:
        return False
    return is_remark or (has_words and (below_blank_line or rows_start_with_numbers))
